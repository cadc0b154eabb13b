"""What all the rules share while they schedule one computation, and their handle on a loop."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ...ir.inlining import Inliner
from ...ir.operation import Operation
from ...ir.target import Target
from ...ir.tensor import IterVar
from ..relations import Tail
from ..schedule import Schedule
from ..stage import Stage
from .analysis import Access, Sizes, View
from .choices import Choices, Option

# Below this many cycles, handing work to other threads costs more than it saves.
_LEAST_PARALLEL_CYCLES = 20_000
_LAUNCH_CYCLES = 4_000
_TASKS_PER_THREAD = 16
_STREAMING_ALIGNMENT = 16
# Bytes a cycle that one core gets from beyond its own caches.
STREAM_BYTES_PER_CYCLE = 8


def ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def balanced(extent: int, factor: int, unit: int = 1) -> int:
    """The least multiple of `unit` that covers `extent` in as many blocks as `factor` would."""
    return ceiling(ceiling(extent, ceiling(extent, max(factor, unit))), unit) * unit


@dataclass(frozen=True, eq=False)
class Axis:
    """A loop that is still to be scheduled. It steps through memory as `root` does."""

    leaf: IterVar
    root: IterVar
    extent: int
    static: bool
    whole: bool = True  # whether it covers the whole dimension


@dataclass(eq=False)
class Context:
    schedule: Schedule
    target: Target
    threads: int
    choices: Choices
    constants: Collection[Operation] = ()
    sizes: Sizes = field(default_factory=Sizes)
    inliner: Inliner = field(default_factory=Inliner)
    # Stages that an early rule has given their loops, and those that it wants kept in memory.
    scheduled: set[Stage] = field(default_factory=set)
    stored: set[Stage] = field(default_factory=set)

    def pick(self, view: View, name: str, default: Option, others: Iterable[Option] = ()) -> Option:
        return self.choices.pick(f"{view.stage._number}.{name}", default, others)

    def flag(self, view: View, name: str, default: bool) -> bool:
        return self.choices.flag(f"{view.stage._number}.{name}", default)

    def lanes(self, view: View) -> int:
        return max(self.target.vector_bytes // view.itemsize, 1)

    def traffic(self, view: View) -> int:
        """The bytes that a stage reads and writes, each counted once."""
        read = {
            each.tensor: min(
                self.sizes.bytes(each.tensor),
                math.prod(view.extents[x] for x in each.strides) * each.tensor.dtype.itemsize,
            )
            for each in view.reads
        }
        return sum(read.values()) + self.sizes.bytes(view.tensor)

    def streaming_cycles(self, view: View, efficiency: float = 1.0) -> float:
        """The time of a stage that is bound by its instructions or by memory."""
        instructions = view.operations + len(view.reads) + 1
        compute = view.points * instructions / (3 * self.lanes(view) * efficiency)
        traffic = self.traffic(view)
        far = traffic > self.target.cache_bytes[1]
        return max(compute, traffic / (STREAM_BYTES_PER_CYCLE if far else 32))

    def wants_threads(self, view: View, cycles: float) -> bool:
        if _LEAST_PARALLEL_CYCLES / 4 < cycles < _LEAST_PARALLEL_CYCLES * 8:
            return self.flag(view, "threads", cycles > _LEAST_PARALLEL_CYCLES)
        return cycles > _LEAST_PARALLEL_CYCLES

    def stream_stores(self, view: View, row: Axis) -> None:
        """Write past the caches if the result could not stay in them anyway.

        Only an aligned vector can be written so, and a line that gets stores of both kinds is
        slow, so each run along `row` must start aligned.
        """
        size, (_, level_two, last_level) = self.sizes.bytes(view.tensor), self.target.cache_bytes
        is_known = view.static.issuperset(view.spatial)
        is_large = view.stage.is_output and is_known and size > level_two
        run = row.extent * view.tensor.dtype.itemsize
        is_aligned = run % _STREAMING_ALIGNMENT == 0 or run == size
        if is_large and self.flag(view, "non_temporal", is_aligned and 2 * size >= last_level):
            view.stage.store_non_temporal()

    def charge(self, cycles: float, tasks: int = 1) -> None:
        """Add a stage's time to the estimate, when it is cut into so many equal tasks."""
        rounds = ceiling(tasks, self.threads)
        self.choices.cycles += cycles * rounds / tasks + _LAUNCH_CYCLES * (tasks > 1)

    def share(self, stage: Stage, outer: Sequence[Axis]) -> int:
        """Run the fewest of the `outer` loops in parallel that keep every thread busy."""
        tasks, count = 1, 0
        for axis in outer:
            # A symbolic extent may turn out to be 1.
            tasks, count = tasks * (axis.extent if axis.static else min(axis.extent, 4)), count + 1
            if tasks >= _TASKS_PER_THREAD * self.threads:
                break
        if tasks > 1:
            stage.parallel(fuse(stage, outer[:count]).leaf)
        return math.prod(axis.extent for axis in outer[:count])


def axes_of(view: View, roots: Iterable[IterVar]) -> list[Axis]:
    return [Axis(root, root, view.extents[root], root in view.static) for root in roots]


def split(stage: Stage, axis: Axis, factor: int, tail: Tail = "auto") -> tuple[Axis, Axis]:
    if axis.static:
        factor = min(factor, axis.extent)
    if tail == "auto":  # the default is left out, to keep the printed schedule short
        outer, inner = stage.split(axis.leaf, factor)
    else:
        outer, inner = stage.split(axis.leaf, factor, tail=tail)
    return (
        replace(axis, leaf=outer, extent=ceiling(axis.extent, factor), whole=False),
        replace(axis, leaf=inner, extent=factor, static=True, whole=False),
    )


def cut(stage: Stage, axis: Axis, factor: int, tail: Tail = "auto") -> tuple[list[Axis], Axis]:
    """`split`, with no outer loop if the axis is known to fit in one block."""
    if axis.static and axis.extent <= factor:
        return [], axis
    outer, inner = split(stage, axis, factor, tail)
    return [outer], inner


def fuse(stage: Stage, axes: Sequence[Axis]) -> Axis:
    if len(axes) == 1:
        return axes[0]
    order(stage, axes, adjacent=True)
    return Axis(
        stage.fuse(*(axis.leaf for axis in axes)),
        axes[-1].root,
        math.prod(axis.extent for axis in axes),
        all(axis.static for axis in axes),
        all(axis.whole for axis in axes),
    )


def order(stage: Stage, axes: Sequence[Axis], adjacent: bool = False) -> None:
    """Reorder, unless the loops stand so already. `adjacent` also brings them together."""
    leaves, current = [axis.leaf for axis in axes], stage.leaf_iter_vars
    places = sorted(map(current.index, leaves))
    if adjacent:
        leaves += [leaf for leaf in current[places[0] : places[-1]] if leaf not in leaves]
    if [leaf for leaf in current if leaf in leaves] != leaves:
        stage.reorder(*leaves)


def contiguous_runs(
    view: View, axes: Sequence[Axis], accesses: Sequence[Access]
) -> list[list[Axis]]:
    """Group neighbours that every access walks as if they were one axis."""

    def continues(outer: Axis, inner: Axis) -> bool:
        if not inner.whole or {outer.root, inner.root} & (view.tested_axes | view.bounding_axes):
            return False
        if inner.root in view.reduce and not view.is_rectangular:
            return False
        for access in accesses:
            first, second = (access.strides.get(axis.root, 0) for axis in (outer, inner))
            if first is None or second is None or first != second * inner.extent:
                return False
        return True

    runs: list[list[Axis]] = []
    for axis in axes:
        if runs and continues(runs[-1][-1], axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def merged(view: View, axes: Sequence[Axis], accesses: Sequence[Access]) -> list[Axis]:
    """The loops of more than one iteration, with contiguous runs fused."""
    real = [axis for axis in axes if axis.extent > 1 or not axis.static]
    units = [axis for axis in axes if axis not in real]
    if real:
        order(view.stage, [*units, *real])
    return [fuse(view.stage, run) for run in contiguous_runs(view, real, accesses)]

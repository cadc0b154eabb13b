"""The levels that a kernel's members share: their candidates, and the boxes that they leave."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from ..graph.body import Window
from ..graph.footprint import Footprint, footprint_of
from ..graph.kernels import Kernel, Member
from ..graph.sizes import balanced, ceiling
from .machine import Machine
from .plans import WHOLE, Level
from .traffic import bytes_of

Shared = tuple[Level, ...]

# Rows in a strip that one thread slides through, if their number is not known.
_STRIP_ROWS = 64
# A window may move by several rows at once, which then share their loads.
_ROWS_TOGETHER = 4
_MOST_SKEWED_STEPS = 24


class Box(NamedTuple):
    """The part of a member that is computed at once, and how many times that happens."""

    extents: tuple[int, ...]
    runs: float
    stored: tuple[int, ...]  # the extents of what is kept, which for a sliding window are larger


def _sizes(kernel: Kernel, shared: Shared) -> list[int]:
    return [min([extent, *(x.steps[n] for x in shared)]) for n, extent in enumerate(kernel.extents)]


def is_attached(shared: Shared) -> bool:
    """Whether the members run inside the anchor's loops, and store only their boxes."""
    return bool(shared) and not shared[0].skews


def _band(member: Member, rows: int, lean: int) -> Box:
    """The cache holds what a band covers in all its steps, as it moves back by `lean` rows."""
    extents = member.body.extents
    if member.repeats == 1:
        return Box(extents, 1, (1,) * len(extents))
    own, kept = ((1, min(x, extents[1]), *extents[2:]) for x in (rows, rows + lean))
    return Box(own, member.repeats * extents[1] / own[1], kept)


def boxes_of(kernel: Kernel, shared: Shared) -> list[Box]:
    if shared and shared[0].skews:
        steps, rows, *_ = shared[0].steps
        return [_band(member, rows, steps * (kernel.slope or 0)) for member in kernel.members]
    boxes = []
    for place, member in enumerate(kernel.members):
        is_host = kernel.step is not None and kernel.step.member == place
        # Only the reduction and the members that follow it run inside the loop over its steps.
        levels = [x for x in shared if is_host or place in x.placed or not _steps(kernel, x)]
        sizes, extents = _sizes(kernel, tuple(levels)), list(member.body.extents)
        runs = float(math.prod(ceiling(n, x) for n, x in zip(kernel.extents, sizes, strict=True)))
        if kernel.step is not None and is_host:
            extents[kernel.step.axis] = sizes[kernel.step_axis]
        stored = list(extents)
        for axis, reach in enumerate(member.reaches):
            if reach is None or sizes[reach.axis] == kernel.extents[reach.axis]:
                continue
            extents[axis] = stored[axis] = min(reach.elements(sizes[reach.axis]), extents[axis])
            if levels[-1].slides and reach.axis in levels[-1].order and reach.overlaps:
                # Only a strip's first iteration computes the whole window.
                strip = _sizes(kernel, tuple(levels[:-1]))[reach.axis]
                extents[axis] = math.ceil(abs(reach.scale) * sizes[reach.axis])
                rows = min(reach.elements(strip), member.body.extents[axis])
                runs *= rows / extents[axis] / ceiling(strip, sizes[reach.axis])
        boxes.append(Box(tuple(extents), runs * member.repeats, tuple(stored)))
    return boxes


def _steps(kernel: Kernel, level: Level) -> bool:
    return kernel.step_axis in level.order


def window_footprint(machine: Machine, window: Window, extents: Sequence[int]) -> Footprint:
    return footprint_of(window.indices, window.itemsize, extents, machine.line_bytes)


def working_set(machine: Machine, members: Sequence[Member], boxes: Sequence[Box]) -> float:
    """The bytes that all the members touch, while each computes its box once."""
    sizes: dict[int, float] = {}
    for member, box in zip(members, boxes, strict=True):
        if member.repeats == 1 and members[0].repeats > 1:
            continue  # a scan's first rows are made before its steps
        body, own = member.body, dict.fromkeys(member.tensors, 0.0)
        for window in (*body.reads, body.write):
            is_write = window is body.write
            footprint = window_footprint(machine, window, box.stored if is_write else box.extents)
            size = min(bytes_of(footprint, machine.line_bytes), window.tensor_bytes)
            own[member.tensors[window.tensor]] += size * (
                member.rows * window.accesses if is_write else 1
            )
        for tensor, size in own.items():
            sizes[tensor] = max(sizes.get(tensor, 0), size)
    return sum(sizes.values())


class _Candidates:
    def __init__(self, machine: Machine, kernel: Kernel):
        self.machine, self.kernel = machine, kernel
        self.producers = tuple(range(1, len(kernel.members)))
        self.lanes = max(machine.lanes(member.body.itemsize) for member in kernel.members)
        self.reaches = [x for member in kernel.members for x in member.reaches if x is not None]
        anchor = kernel.members[0].body
        self.static = [bool(anchor.static >> axis & 1) for axis in range(kernel.step_axis)]

    def _level(self, steps: dict[int, int], placed: tuple[int, ...], slides: bool = False) -> Level:
        kernel = self.kernel
        cut = {
            axis: step
            for axis, step in sorted(steps.items())
            if step < kernel.extents[axis] or (axis < kernel.step_axis and not self.static[axis])
        }
        sizes = tuple(cut.get(axis, WHOLE) for axis in range(len(kernel.extents)))
        return Level(tuple(cut), sizes, placed, slides=slides)

    def _is_innermost(self, axis: int) -> bool:
        """Whether a member with much of the work is stored along the axis, so has lanes there."""
        most = max(member.body.points * member.repeats for member in self.kernel.members)
        for member in (x for x in self.kernel.members if 16 * x.body.points * x.repeats >= most):
            body = member.body
            terms = [n for n, x in enumerate(body.extents) if n >= body.spatial and x >= self.lanes]
            if any(all(x.strides[n] in (0, 1) for x in body.reads) for n in terms):
                continue  # its lanes can run along the reduction
            real = [x for n, x in enumerate(member.reaches) if body.extents[n] > 4]
            if real and real[-1] is not None and real[-1].axis == axis:
                return True
        return False

    def _overlaps(self, axis: int) -> bool:
        return any(reach.axis == axis and reach.overlaps for reach in self.reaches)

    def _unit(self, axis: int) -> int:
        """The fewest positions for which every member has whole rows or whole vectors."""
        scales = [abs(reach.scale) for reach in self.reaches if reach.axis == axis]
        return max(round(1 / min(scales)), self.lanes if self._is_innermost(axis) else 1)

    def _size(self, shared: Shared) -> float:
        return working_set(self.machine, self.kernel.members, boxes_of(self.kernel, shared))

    def _fitting(self, make: Callable[[int], Shared], axis: int) -> list[int]:
        """The steps along an axis whose tiles fill each of the first two caches."""
        unit, extent = self._unit(axis), self.kernel.extents[axis]
        first, second = self._size(make(unit)), self._size(make(2 * unit))
        steps = []
        for memory, share in zip(self.machine.memories, (0.6, 0.3), strict=False):
            count = int((share * memory.capacity - first) / max(second - first, 1)) + 1
            if count >= 1:
                steps.append(min(count * unit, extent))
        return steps

    def _even(self, axis: int, step: int) -> int:
        unit = self._unit(axis)
        if axis < self.kernel.step_axis and self.static[axis]:
            return balanced(self.kernel.extents[axis], step, unit)
        return ceiling(step, unit) * unit

    def tiles(self) -> Iterator[Shared]:
        """Outer axes one position at a time, then one axis in tiles, and the inner ones whole."""
        kernel, threads = self.kernel, self.machine.threads
        for place, axis in enumerate(kernel.tiled):
            outer, inner = dict.fromkeys(kernel.tiled[:place], 1), kernel.tiled[place + 1 :]
            extent, unit = kernel.extents[axis], self._unit(axis)
            tasks = math.prod(kernel.extents[each] for each in outer)
            most = ceiling(extent, ceiling(2 * threads, tasks))

            def tile(step: int, others: dict[int, int] = outer, axis: int = axis) -> Shared:
                return (self._level(others | {axis: step}, self.producers),)

            steps = [
                *self._fitting(tile, axis),
                *(unit * n for n in ((1, 2, 4, 8) if unit > 1 else (1, 2, 4, self.lanes))),
            ]
            for step in steps:
                yield tile(self._even(axis, min(step, most)))
            if self._overlaps(axis):
                yield from self._windows(outer, axis, inner)

    def _windows(self, outer: dict[int, int], axis: int, inner: Sequence[int]) -> Iterator[Shared]:
        """Strips of rows that a window slides through, cut into columns if they are long."""
        kernel, unit = self.kernel, self._unit(axis)
        if self._is_innermost(axis) or any(member.repeats > 1 for member in kernel.members):
            return
        extent, threads = kernel.extents[axis], self.machine.threads
        parts = {ceiling(n * threads, math.prod(kernel.extents[x] for x in outer)) for n in (1, 4)}
        strips = {ceiling(extent, n) for n in parts} if self.static[axis] else {_STRIP_ROWS}
        for strip, step in itertools.product(sorted(strips), (unit, _ROWS_TOGETHER * unit)):
            if step >= strip:
                continue
            sliding = self._level({axis: step}, self.producers, slides=True)
            rows = outer | {axis: ceiling(strip, step) * step}
            yield self._level(rows, ()), sliding
            for column in inner[:1]:
                columns = partial(self._columns, rows, sliding, column)
                for width in self._fitting(columns, column):
                    if width < kernel.extents[column] or not self.static[column]:
                        yield columns(self._even(column, width))

    def _columns(self, rows: dict[int, int], sliding: Level, axis: int, step: int) -> Shared:
        return self._level(rows | {axis: step}, ()), sliding

    def with_steps(self, shared: Shared) -> Iterator[Shared]:
        """The members that follow a reduction's steps, moved inside its loop."""
        kernel, stepped = self.kernel, tuple(self.kernel.stepped)
        if not stepped or any(level.slides for level in shared):
            return
        outer = tuple(
            x._replace(placed=tuple(n for n in x.placed if n not in stepped)) for x in shared
        )

        def inside(step: int) -> Shared:
            return (*outer, self._level({kernel.step_axis: step}, stepped))

        for step in {self._unit(kernel.step_axis), *self._fitting(inside, kernel.step_axis)}:
            if step < kernel.extents[kernel.step_axis] or step == 1:
                yield inside(step)


def _bands(machine: Machine, kernel: Kernel, slope: int) -> Iterator[Shared]:
    """Time skewing, in bands that stay in each of the first two caches for several steps."""
    update = kernel.members[0]
    size, extent = working_set(machine, kernel.members, boxes_of(kernel, ())), kernel.extents[1]
    unit = 8 * machine.lanes(update.body.itemsize) if update.body.spatial == 2 else 2
    for memory in machine.memories[:2]:
        room = int(0.45 * memory.capacity * extent / size)
        steps = min(room // max(2 * slope, 1), update.repeats, _MOST_SKEWED_STEPS)
        rows = (room - slope * steps) // unit * unit
        if steps >= 4 and rows > 0 and 2 * room < extent:
            sizes = (steps, rows, *[WHOLE] * (len(kernel.extents) - 2))
            yield (Level((0, 1), sizes, skews=True),)


@lru_cache(maxsize=256)
def shared_levels(machine: Machine, kernel: Kernel) -> list[Shared]:
    """The ways to interleave the members. With no level, each is computed whole."""
    if kernel.slope is not None:
        return [(), *_bands(machine, kernel, kernel.slope)]
    if len(kernel.members) == 1 or not (kernel.tiled or kernel.stepped):
        return [()]
    candidates = _Candidates(machine, kernel)
    tiles = [each for each in dict.fromkeys(candidates.tiles()) if each[-1].order]
    stepped = [x for each in tiles for x in candidates.with_steps(each)]
    if len(kernel.stepped) == len(kernel.members) - 1:
        stepped += candidates.with_steps(())
    return list(dict.fromkeys([*tiles, *stepped]))

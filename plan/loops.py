"""A handle on a stage's loops that remembers their extents, for turning plans into primitives."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..graph.sizes import ceiling
from ..graph.views import Access, View
from ..ir.tensor import IterVar
from ..schedule.relations import Tail
from ..schedule.stage import Stage


@dataclass(frozen=True, eq=False)
class Axis:
    """A loop that is still to be scheduled. It steps through memory as `root` does."""

    leaf: IterVar
    root: IterVar
    extent: int
    static: bool
    whole: bool = True  # whether it covers the whole dimension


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
    runs: list[list[Axis]] = []
    for axis in axes:
        if runs and axis.whole and view.continues(runs[-1][-1].root, axis.root, accesses):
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

"""What a body's footprints say of its axes: which are contiguous, and which operands share them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ...graph.body import NO_OPERAND, Body, Window
from ...graph.footprint import Axes
from ..frame import Dimensions
from .machine import Gpu

_FAR = 1 << 62
# Beyond this many instructions for an element, memory is not what a thread waits for.
HEAVY = 200
DIVISION_INSTRUCTIONS = 5
_LEAST_SIDE = 4
_MOST_FACTORS = 4
_SHORTEST_TRANSPOSED_SIDE = 12
# Up to this stride, a warp's access still uses a fair part of each line that it touches.
_NEAR_STRIDE = 8


def mask_of(axes: Iterable[int]) -> Axes:
    return sum(1 << axis for axis in axes)


def extent_of(body: Body, axes: Iterable[int]) -> int:
    return math.prod(body.extents[axis] for axis in axes)


def is_static(body: Body, axes: Iterable[int]) -> bool:
    return not mask_of(axes) & ~body.static


def long_axes(body: Body, axes: Iterable[int]) -> list[int]:
    """Those that may have more than one position."""
    return [axis for axis in axes if body.extents[axis] > 1 or not body.static >> axis & 1]


def free_axes(body: Body) -> tuple[int, ...]:
    """The spatial axes, less those of time in the step of a scan."""
    return tuple(axis for axis in range(body.spatial) if not body.times >> axis & 1)


def reduce_axes(body: Body) -> tuple[int, ...]:
    return tuple(range(body.spatial, len(body.extents)))


def runs_of(body: Body, axes: Iterable[int]) -> list[list[int]]:
    """The long axes, grouped where every access walks them as one."""
    runs: list[list[int]] = []
    for axis in long_axes(body, axes):
        before = [x for x in range(axis) if body.extents[x] > 1][-1:]
        if runs and body.joined >> axis & 1 and runs[-1][-1:] == before:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def instructions(body: Body) -> int:
    """For one point, before any epilogue."""
    own = (work.instructions for work in body.works if not work.is_late)
    return max(round(sum(x.total + DIVISION_INSTRUCTIONS * x.divisions for x in own)), 1)


def aligned_lanes(
    gpu: Gpu, body: Body, windows: Iterable[Window], runs: Sequence[Sequence[int]]
) -> int:
    """How many positions of the last run make one aligned access."""
    sizes = [x.itemsize for x in windows if runs and x.strides[runs[-1][-1]] == 1]
    if not sizes or body.has_vector_dtypes or instructions(body) > HEAVY:
        return 1
    lanes, has_rows = gpu.lanes(max(sizes)), len(runs) > 1 and is_static(body, runs[-1])
    return math.gcd(lanes, extent_of(body, runs[-1])) if has_rows else lanes


def may_share_terms(body: Body) -> bool:
    """Whether threads may each take some of the terms of one result."""
    is_plain = body.is_rectangular and not body.has_vector_dtypes
    return bool(reduce_axes(body)) and is_plain and body.may_reassociate


def _largest_term(body: Body) -> Window | None:
    reads = (x for x in body.reads if x.axes >> body.spatial)
    axes = range(len(body.extents))
    return max(
        reads, key=lambda x: extent_of(body, (n for n in axes if x.axes >> n & 1)), default=None
    )


def terms_of(body: Body) -> tuple[int, ...]:
    """The reduce axes, in the order in which the largest operand is stored."""
    axes, read = reduce_axes(body), _largest_term(body)
    return axes if read is None else tuple(sorted(axes, key=lambda n: -_distance([read], n, 1)))


def has_adjacent_terms(body: Body) -> bool:
    """Whether the terms of one result are closer in memory than those of neighbouring results."""
    read, results = _largest_term(body), [x for x in range(body.spatial) if body.extents[x] > 1]
    if read is None or not results or not read.axes >> results[-1] & 1:
        return True
    step, axis = min((_distance([read], n, 1), n) for n in reduce_axes(body))
    # Windows that overlap are coalesced best by neighbouring results.
    return step * body.extents[axis] <= _distance([read], results[-1], 0)


def _distance(windows: Iterable[Window], axis: int, irregular: int) -> float:
    steps = (abs(x.strides[axis] or irregular) for x in windows if x.axes >> axis & 1)
    return min(steps, default=_FAR)


def windows_of(body: Body, operand: int) -> list[Window]:
    """What an operand reads. Operands that differ by constants share a window, which none owns."""
    axes, early = body.operands[operand].axes, [x for x in body.reads if not x.is_late]
    own = [x for x in early if x.operand == operand]
    return own or [x for x in early if x.operand == NO_OPERAND and x.axes == axes]


def stride_of(body: Body, operand: int, axis: int) -> float:
    """How far a step along the axis moves in memory. An irregular one counts as short."""
    return _distance(windows_of(body, operand), axis, 2)


@lru_cache(maxsize=1024)
def product_dimensions(body: Body) -> Dimensions | None:
    """Batch, rows, columns and depth, if each operand ignores either the rows or the columns."""
    operands, depth = range(len(body.operands)), reduce_axes(body)
    if not may_share_terms(body) or body.in_scan or len(body.accumulators) > 1:
        return None
    fetched = [window for operand in operands for window in windows_of(body, operand)]
    if len(operands) > _MOST_FACTORS or any(not x.is_late and x not in fetched for x in body.reads):
        return None
    spatial = range(body.spatial)
    users = [{n for n in operands if body.operands[n].axes >> axis & 1} for axis in spatial]
    partial = [axis for axis in spatial if 0 < len(users[axis]) < len(operands)]
    if not partial or not all(x.axes >> body.spatial for x in body.operands):
        return None
    columns = tuple(x for x in partial if users[x] == users[partial[-1]])
    rows = tuple(x for x in partial if users[x] == set(operands) - users[partial[-1]])
    if min(extent_of(body, axes) for axes in (rows, columns, depth)) < _LEAST_SIDE:
        return None
    return tuple(x for x in spatial if x not in (*rows, *columns)), rows, columns, depth


def transposed_dimensions(body: Body) -> tuple[Dimensions, tuple[int, ...]] | None:
    """If some operands are stored along another axis than the result is: dimensions, and those."""
    runs = runs_of(body, free_axes(body))
    if len(runs) < 2 or body.in_scan or body.is_scatter or reduce_axes(body):
        return None
    operands, across = range(len(body.operands)), runs[-1]
    far = [n for n in operands if _NEAR_STRIDE < stride_of(body, n, across[-1]) < _FAR]
    for down in runs[:-1]:
        if crossing := tuple(n for n in far if stride_of(body, n, down[-1]) == 1):
            if min(extent_of(body, down), extent_of(body, across)) < _SHORTEST_TRANSPOSED_SIDE:
                return None
            outer = tuple(x for x in free_axes(body) if x not in (*down, *across))
            return (outer, tuple(down), tuple(across), ()), crossing
    return None

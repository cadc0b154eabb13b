"""The parts of large buffers that an iteration of a loop touches and those before it did not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..ir.arith.affine import affine, constant_difference
from ..ir.buffer import Buffer
from ..ir.expr import Const, Expr, Load, Var, operator_of
from ..ir.statement import Store, all_expressions, walk
from ..ir.traverse import memory_nodes, substitute
from .sampled_loops import NotSampled, Numbers, Points, Stretch

# A row of a sliding window is taken to stay in the cache for this many iterations.
_HISTORY = 8
_MOST_ROWS = 256


@dataclass(frozen=True)
class Region:
    """`rows` runs of `length` elements, `pitch` apart. `start` holds in every iteration."""

    buffer: Buffer
    is_written: bool
    start: Expr
    length: int
    step: int  # how far it moves from one iteration to the next
    rows: int = 1
    pitch: int = 0


class _Access(NamedTuple):
    """A load or store that touches `length` elements from each of `starts` in the sample."""

    starts: Numbers
    length: int
    is_written: bool
    first: Expr  # its index when all inner loops are at their starts
    first_value: int
    step: int


def new_regions(
    parts: Sequence[Stretch], var: Var, point: Points, line: int, wanted: Callable[[Buffer], bool]
) -> list[Region]:
    """For the loop over `var` whose iteration at `point` is `parts`, and lines of `line` bytes."""
    following = point.taking(np.zeros(3, np.int64)).binding(var, point.values[var] + np.arange(3))
    accesses: dict[Buffer, list[_Access]] = {}
    for part in parts:
        found: list[Load | Store] = [
            x for x in walk(part.body) if isinstance(x, Store) and not x.non_temporal
        ]
        found += (x for x in memory_nodes(all_expressions(part.body)) if isinstance(x, Load))
        for each in found:
            if wanted(each.buffer) and (access := _sampled(each, part, following, line)):
                accesses.setdefault(each.buffer, []).append(access)
    return [
        region
        for buffer, own in accesses.items()
        for region in _stacked(_new_rows(buffer, own, line // buffer.dtype.itemsize))
    ]


def _sampled(access: Load | Store, part: Stretch, following: Points, line: int) -> _Access | None:
    """Only vectors that use every line that they span count, and only if they move."""
    index = access.indices[0]
    if operator_of(index) != "ramp" or not isinstance(index.operands[1], Const):
        return None
    first, stride = index.operands[0], int(index.operands[1])
    if abs(stride) * access.buffer.dtype.itemsize > line:
        return None
    for loop, _ in reversed(part.levels):
        first = substitute(first, {loop.var: loop.start})
    try:
        starts, firsts = part.points.evaluate(index.operands[0]), following.evaluate(first)
    except NotSampled:
        return None
    # An upsampled row moves in every other iteration.
    span, step = stride * (index.dtype.lanes - 1), max(np.diff(firsts).tolist(), key=abs)
    if not step:
        return None
    is_written = isinstance(access, Store)
    return _Access(starts + min(span, 0), abs(span) + 1, is_written, first, int(firsts[0]), step)


def _merged(starts: Numbers, stops: Numbers, gap: int) -> list[tuple[int, int]]:
    """The ranges in order, joined where they are less than `gap` apart."""
    order = np.argsort(starts)
    starts, stops = starts[order], np.maximum.accumulate(stops[order])
    breaks = np.flatnonzero(starts[1:] - stops[:-1] >= gap)
    return list(zip(starts[[0, *breaks + 1]].tolist(), stops[[*breaks, -1]].tolist(), strict=True))


def _new_rows(buffer: Buffer, accesses: Sequence[_Access], line: int) -> Iterator[Region]:
    starts = np.concatenate([each.starts for each in accesses])
    stops = np.concatenate([each.starts + each.length for each in accesses])
    owners = [each for each in accesses for _ in range(len(each.starts))]
    ranges = _merged(starts, stops, line)
    if len(ranges) > _MOST_ROWS:
        return
    touched, is_written = np.array(ranges), any(each.is_written for each in accesses)
    for start, stop in ranges:
        owner = owners[int(np.argmax(starts == start))]
        earlier = np.concatenate([touched - owner.step * n for n in range(1, _HISTORY + 1)])
        earlier = earlier[(earlier[:, 0] < stop) & (earlier[:, 1] > start)]
        known = _merged(earlier[:, 0], earlier[:, 1], line) if len(earlier) else []
        for old_start, old_stop in (*known, (stop, stop)):
            if old_start - start >= line:
                first = affine(owner.first) + (start - owner.first_value)
                yield Region(buffer, is_written, first.to_expr(), old_start - start, owner.step)
            start = old_stop


def _stacked(rows: Iterator[Region]) -> list[Region]:
    """Rows of one length at equal distances, joined."""
    regions: list[Region] = []
    for row in rows:
        last = regions[-1] if regions and regions[-1].length == row.length else None
        distance = constant_difference(row.start, last.start) if last else None
        if last and distance and (last.rows == 1 or distance == last.rows * last.pitch):
            regions[-1] = replace(last, rows=last.rows + 1, pitch=distance // last.rows)
        else:
            regions.append(row)
    return regions

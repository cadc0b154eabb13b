"""Boxes of a tensor whose corners follow the counters of loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..ir.arith.affine import affine
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.interval import Interval
from ..ir.definition import Dimension
from ..ir.expr import ONE, ZERO, Expr
from ..ir.indexing import to_index
from ..ir.loops import enclosing_loops
from ..ir.operation import IterateOp, Operation, ScanOp
from ..ir.operators import all_of, binary
from ..ir.tensor import IterVar
from . import rewriting

if TYPE_CHECKING:
    from .schedule import Schedule


class Box(NamedTuple):
    """An origin may depend on data, and may then lie outside the tensor."""

    origin: tuple[Expr, ...]
    counts: tuple[Expr, ...]


def known_in_steps(schedule: Schedule) -> dict[Operation, Analyzer]:
    """For each operation in a loop, the ranges of the counters around it, one object to a loop."""
    ops = {stage.origin_op: stage.op for stage in schedule.stages}
    loops, found = enclosing_loops(ops), dict[Operation, Analyzer]()
    inside: dict[Operation, Analyzer] = {}
    for key, loop in loops.items():  # a loop is listed before those inside it
        if loop not in inside:
            op = ops[loop]
            assert isinstance(op, IterateOp)
            outside = found.get(loop, Analyzer())
            inside[loop] = outside.with_range(op.counter.index, ZERO, to_index(op.count))
        found[key] = inside[loop]
    return found


def box_of(intervals: Sequence[Interval], shape: Sequence[Expr], known: Analyzer) -> Box:
    origin: list[Expr] = []
    counts: list[Expr] = []
    for (low, high), extent in zip(intervals, shape, strict=True):
        if low is not None and low is high:
            origin.append(low)
            counts.append(ONE)
            continue
        low, stop = ZERO if low is None else low, extent if high is None else high + ONE
        # An empty range need not be cut, and one that is not keeps the form of its length.
        filled = known.assuming(low < stop)
        start = known.simplify(low if filled.can_prove(low >= ZERO) else binary("max", low, ZERO))
        stop = stop if filled.can_prove(stop <= extent) else binary("min", stop, extent)
        origin.append(start)
        counts.append(known.simplify((affine(stop) - affine(start)).to_expr()))
    return Box(tuple(origin), tuple(counts))


def is_whole(box: Box, shape: Sequence[Expr]) -> bool:
    return all(x is ZERO for x in box.origin) and rewriting.are_same(box.counts, shape)


def axes_of(dimensions: Sequence[Dimension], box: Box) -> list[IterVar]:
    pairs = zip(dimensions, box.counts, strict=True)
    return [rewriting.new_axis(each.axis.name, count) for each, count in pairs]


def indices_of(box: Box, axes: Sequence[IterVar]) -> list[Expr]:
    return [start + axis.var.index for start, axis in zip(box.origin, axes, strict=True)]


def is_inside(box: Box, shape: Sequence[Expr], known: Analyzer) -> Expr:
    """Only a single row can lie outside the tensor: a range is cut to it."""
    rows = [(x, n) for x, count, n in zip(*box, shape, strict=True) if count is ONE]
    sides = (side for row, extent in rows for side in (row >= ZERO, row < extent))
    return all_of(side for side in sides if not known.can_prove(side))


def located(op: Operation, like: Operation) -> Operation:
    op.location = like.location
    return op


def parts_of_scans(schedule: Schedule) -> set[Operation]:
    scans = (stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp))
    return {part for op in scans for part in (*op.cell, *(each.op for each in op.init))}

"""Two steps of detection: dropping boxes that overlap, and closing the gaps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ... import te
from ...ir.dtype import INT32
from ...ir.expr import Expr, Var
from ...ir.operators import cast, select
from ...ir.tensor import Tensor
from ...te import ir_builder
from ..interpolation import working_dtype
from ..scan import cumsum
from ..sort import argsort
from ..stages import picked, stage

# Functions of a row, such as an image or a class, and of a place in it.
Entry = Callable[[Any, Any], Expr]
Box = Callable[[Any, Any], Sequence[Expr]]


def counted(shape: Sequence[Any], holds: Entry, name: str) -> Tensor:
    """For each row, the number of places where a condition holds."""
    k = te.reduce_axis((0, shape[1]), "k")
    return stage(shape[:1], lambda i: te.sum(holds(i[0], k).astype(INT32), axis=k), name)


def ranked(shape: Sequence[Any], score: Entry, competes: Entry, name: str) -> Tensor:
    """The places of each row by falling score. Those that do not compete, and NaNs, come last."""

    def key(indices: list[Var]) -> Expr:
        value = score(*indices)
        value = value.astype(working_dtype(value.dtype))
        return select(competes(*indices) & ~te.isnan(value), value, cast(-math.inf, value.dtype))

    return argsort(stage(shape, key, f"{name}_key"), None, 1, False, "int32")


class Compacted(NamedTuple):
    """For each row, the places where a condition holds, and how many there are."""

    places: Entry  # 0 beyond the count
    counts: Tensor

    def take(self, row: Any, rank: Any, value: Callable[[Expr], Expr], filler: int) -> Expr:
        """`value` of the place of some rank, or `filler` if there are not so many."""
        found = value(self.places(row, rank))
        return te.if_then_else(rank < self.counts(row), found, cast(filler, found.dtype))


def compacted(shape: Sequence[Any], holds: Entry, name: str) -> Compacted:
    rows, length = shape
    seen = cumsum(stage(shape, lambda i: holds(*i).astype(INT32), f"{name}_flags"), 1)
    # The place of rank r follows the last at which r have been seen, so no branch is needed.
    places = te.scatter(
        [rows, length + 1],
        shape,
        lambda r, j: (r, seen[r, j]),
        lambda r, j: cast(j + 1, INT32),
        name=name,
    )
    counts = stage(
        [rows], lambda i: te.if_then_else(length > 0, seen(*i, te.max(length - 1, 0)), 0), "counts"
    )
    return Compacted(lambda row, rank: select(rank < counts(row), places(row, rank), 0), counts)


def upright(box: Sequence[Expr]) -> list[Expr]:
    """The corners of a box, with the lesser of each pair first."""
    return [extreme(box[n], box[n + 2]) for extreme in (te.min, te.max) for n in range(2)]


def overlap(first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
    """The intersection over the union, or 0 if that is empty."""
    height, width = (
        te.max(te.min(first[n + 2], second[n + 2]) - te.max(first[n], second[n]), 0)
        for n in range(2)
    )
    one, other = ((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    union = one + other - height * width
    return select(union > 0, height * width / union, 0)


def suppress(
    shape: Sequence[Any],
    box: Box,
    candidates: Tensor,
    limit: Expr,
    threshold: Expr,
    is_inclusive: bool,
    crosses_classes: bool = False,
) -> tuple[Tensor, Tensor]:
    """Which of the first `candidates` boxes of each row stay, as 1 or 0, and how many do.

    A box stays unless `limit` others have, or an earlier one that stays overlaps it by more than
    `threshold`, or by as much if `is_inclusive`. `box` gives four corners and perhaps a class: a
    box of a negative class suppresses none, and others only their own unless `crosses_classes`.
    """
    sample = box(0, 0)
    dtype, width = working_dtype(sample[0].dtype), len(sample)
    fields = stage(
        [shape[0], width, shape[1]],
        lambda i: picked(i[1], [x.astype(dtype) for x in box(i[0], i[2])], "if_then_else"),
        "nms_boxes",
    )
    most = stage([1], lambda _: limit.astype("int64"), "nms_limit")
    bound = stage([1], lambda _: threshold.astype(dtype), "nms_threshold")

    def body(ins: list[Any], outs: list[Any]) -> Any:
        ib = ir_builder.create()
        boxes, counts, limits, thresholds, stays, totals = map(ib.buffer_ptr, [*ins, *outs])
        with ib.for_range(0, shape[0], "row", kind="parallel") as row:
            count, least = ib.let("count", counts[row]), ib.let("least", thresholds[0])
            total = ib.allocate(INT32, [1], "total", scope="local")
            total[0] = 0
            with ib.for_range(0, shape[1], "j", kind="vectorize") as j:
                stays[row, j] = (j < count).astype(INT32)
            with ib.for_range(0, shape[1], "j") as j:
                with ib.if_scope(total[0].equal(limits[0])):
                    stays[row, j] = 0
                with ib.if_scope(stays[row, j] > 0):
                    total[0] += 1
                    own = [ib.let(f"field{n}", boxes[row, n, j]) for n in range(width)]
                    with ib.for_range(j + 1, te.min(count, shape[1]), "k", kind="vectorize") as k:
                        other = [boxes[row, n, k] for n in range(width)]
                        shared = overlap(own, other)
                        falls = shared >= least if is_inclusive else shared > least
                        if width > 4:
                            falls &= (own[4] >= 0) & (crosses_classes or own[4].equal(other[4]))
                        stays[row, k] = select(falls, 0, stays[row, k])
            totals[row] = total[0]
        return ib.get()

    inputs = [fields, candidates, most, bound]
    stays, totals = te.extern([shape, shape[:1]], inputs, body, "nms", INT32)
    return stays, totals

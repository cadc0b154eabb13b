"""Means, norms and counts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import te
from ..ir.dtype import FLOAT64, INT32, INT64, as_dtype
from ..ir.expr import Expr
from ..ir.operators import cast, select
from ..ir.tensor import Tensor
from ..te.shading import length_from_square
from . import reduction
from .operands import Operands
from .roles import roles
from .stages import elementwise, narrowed, stage, widened
from .summation import IntegerMean, count_of, running_dtype


@roles(attributes="axis")
def mean(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, in the dtype of `data`. Integers round toward zero."""
    operands = Operands("mean", data=data)
    shape = operands.shape("data")
    count = count_of([shape[each] for each in operands.axes("axis", axis, len(shape))])

    def add_up(prepare: Callable[[Expr], Expr]) -> Tensor:
        return reduction.sum(elementwise("mean_terms", prepare, data), axis, keepdims)

    if not data.dtype.part.is_float:
        means = IntegerMean(operands, data.dtype, count, add_up)
        return stage(means.shape, lambda i: means(i, count), "T_mean")
    total = add_up(widened)
    divisor = cast(count, total.dtype)
    return stage(total.shape, lambda i: te.div(total(i), divisor).astype(data.dtype), "T_mean")


def sum_of_squares(data: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """In the dtype that accumulates it."""

    def square(x: Any) -> Expr:
        return square(x.real) + square(x.imag) if x.dtype.is_complex else widened(x) * widened(x)

    squares = elementwise("square", square, data)
    return reduction.sum(squares, axis, keepdims)


@roles(attributes="axis")
def norm(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The square root of the sum of squares over `axis`, in the dtype of `data`.

    That of integers rounds toward zero, and saturates.
    """
    Operands("norm", data=data).shape("data")
    if data.dtype.part.is_float:
        total = sum_of_squares(data, axis, keepdims)
        return stage(
            total.shape, lambda i: length_from_square(total(i)).astype(data.dtype), "T_norm"
        )
    rounded, wrapped = (
        sum_of_squares(data.astype(dtype), axis, keepdims) for dtype in (FLOAT64, INT64)
    )

    def element(indices: list[Any]) -> Expr:
        root = te.sqrt(rounded(indices))
        if data.dtype.bits > 16:
            # Large squares are rounded, but the low bits of their exact sum settle a near miss.
            whole = te.round(root)
            is_short = wrapped(indices) - whole.astype(INT64) * whole.astype(INT64) < 0
            root = select(root < 2.0**48, whole - is_short.astype(FLOAT64), root)
        result: Expr = root.astype(data.dtype)
        return result

    return stage(rounded.shape, element, "T_norm")


@roles()
def bincount(
    data: Tensor, size: Any, weights: Tensor | None = None, dtype: Any = "int32"
) -> Tensor:
    """How often each of range(size) occurs along the last axis, or the sum of its `weights`.

    Greater values are left out, and a negative one raises BoundsError. Counts have `dtype`.
    """
    operands = Operands("bincount", data=data, weights=weights)
    if not (shape := operands.integers("data")):
        raise operands.refuse("data must have a dimension")
    operands.optional(weights=shape)
    if weights is None and as_dtype(dtype) is INT32:
        operands.fits("a count", shape[-1], INT32)

    def weight(*point: Any) -> Expr:
        assert weights is not None
        return weights(*point).astype(running_dtype(weights.dtype, shape[-1]))

    totals = te.scatter(
        [*shape[:-1], *operands.sizes("size", size, 1)],
        shape,
        lambda *point: [*point[:-1], data(*point)],
        te.const(1, INT64) if weights is None else weight,
        te.sum,
        where=lambda *point: data(*point) < size,
        name="T_bincount",
    )
    return narrowed(totals, dtype if weights is None else weights.dtype)


@roles()
def histogram(data: Tensor, low: Any, high: Any, bins: int, dtype: Any = "int32") -> Tensor:
    """How many elements fall in each of `bins` equal parts of the range from `low` to `high`.

    Elements beyond the range count for the nearest part, and NaN for none.
    """
    operands = Operands("histogram", data=data, low=low, high=high)
    shape, count = operands.shape("data"), operands.count("bins", bins)
    first, last = operands.scalar("low", FLOAT64), operands.scalar("high", FLOAT64)

    def place(*point: Any) -> Expr:
        position = (data(*point).astype(FLOAT64) - first) / ((last - first) / count)
        return select(position > 0, te.min(position, count - 1).astype(INT32), 0)

    def is_number(*point: Any) -> Expr:
        return ~te.isnan(data(*point))

    if as_dtype(dtype) is INT32:
        operands.fits("a count", count_of(shape), INT32)
    one = te.const(1, dtype if as_dtype(dtype).is_integer else INT64)
    totals = te.scatter([count], shape, place, one, te.sum, None, is_number, "T_histogram")
    return narrowed(totals, dtype)


@roles()
def in_top_k(scores: Tensor, targets: Tensor, k: Any) -> Tensor:
    """For each row, whether fewer than `k` of its scores exceed that of its target.

    False if the target is out of range, or a score of the row is not finite.
    """
    operands = Operands("in_top_k", scores=scores, targets=targets, k=k)
    rows, classes = operands.shape("scores", 2)
    operands.integers("targets")
    operands.expect("targets", [rows])
    operands.fits("a rank", classes, INT32)
    limit, n = operands.scalar("k", INT64), te.reduce_axis((0, classes), "n")

    def is_known(row: Any) -> Expr:
        return te.all(targets[row] >= 0, targets[row].astype(INT64) < classes)

    def own(i: list[Any]) -> Expr:
        return te.if_then_else(is_known(*i), scores[i[0], targets(i)], cast(0, scores.dtype))

    marks = stage([rows], own, "in_top_k_own")
    ahead = stage(
        [rows], lambda i: te.sum((scores[i[0], n] > marks(i)).astype(INT32), n), "in_top_k_ahead"
    )
    is_finite = reduction.all(elementwise("isfinite", te.isfinite, scores), 1)
    return stage(
        [rows], lambda i: te.all(is_known(*i), is_finite(i), ahead(i) < limit), "T_in_top_k"
    )

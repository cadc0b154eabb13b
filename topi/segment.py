"""Reductions of the slices that share an id: row n of the result folds `data[ids == n]`.

The shape of `ids` begins that of `data`, and they need no order. A negative id drops its slice,
and one of `count` or more raises BoundsError.
"""

from __future__ import annotations

from typing import Any

from .. import te
from ..ir.dtype import INT32
from ..ir.expr import Expr
from ..ir.operators import as_expr, select
from ..ir.tensor import Tensor
from .operands import Operands
from .reduction import product
from .roles import roles
from .stages import by_parts, narrowed, stage, widened
from .summation import IntegerMean, count_of, running_dtype

__all__ = ["max", "mean", "min", "prod", "sizes", "sqrt_n", "sum"]


def _fold(name: str, data: Tensor, ids: Tensor, count: Any, reducer: Any, prepare: Any) -> Tensor:
    operands = Operands(name, data=data, ids=ids)
    shape, extents = operands.shape("data"), operands.integers("ids")
    rank = len(extents)
    operands.same_shape("ids", extents, shape[:rank])
    if isinstance(count, int) and count < 0:
        raise operands.refuse(f"there cannot be {count} segments")
    if data.dtype.is_complex and reducer is te.sum:
        return by_parts(lambda part: _fold(name, part, ids, count, reducer, prepare), data)
    result: Tensor = te.scatter(
        [count, *shape[rank:]],
        shape,
        lambda *point: [ids(*point[:rank]), *point[rank:]],
        lambda *point: prepare(data(*point)),
        reducer,
        where=lambda *point: ids(*point[:rank]) >= 0,
        name=f"T_{name}",
    )
    return result


@roles()
def sizes(ids: Tensor, count: Any) -> Tensor:
    """How many slices each segment has, as int32."""
    operands = Operands("segment.sizes", ids=ids)
    shape = operands.integers("ids")
    operands.fits("a size", count_of(shape), INT32)
    ones = stage(shape, lambda _: te.const(1, INT32), "ones")
    return _fold("segment_sizes", ones, ids, count, te.sum, as_expr)


def _totals(name: str, data: Tensor, ids: Tensor, count: Any) -> Tensor:
    def held(value: Expr) -> Expr:
        return value.astype(running_dtype(value.dtype, count_of(ids.shape)))

    return _fold(name, data, ids, count, te.sum, held)


@roles()
def sum(data: Tensor, ids: Tensor, count: Any) -> Tensor:
    """The sum of each segment."""
    return narrowed(_totals("segment_sum", data, ids, count), data.dtype)


@roles()
def prod(data: Tensor, ids: Tensor, count: Any) -> Tensor:
    """The product of each segment."""
    return narrowed(_fold("segment_prod", data, ids, count, product, widened), data.dtype)


def _extreme(name: str, reducer: Any, data: Tensor, ids: Tensor, count: Any, empty: Any) -> Tensor:
    folded = _fold(name, data, ids, count, reducer, as_expr)
    if empty is None:
        return folded
    members, fill = sizes(ids, count), Operands(name, empty=empty).scalar("empty", data.dtype)
    return stage(folded.shape, lambda i: select(members[i[0]] > 0, folded(i), fill), f"T_{name}_of")


@roles()
def max(data: Tensor, ids: Tensor, count: Any, empty: Any = None) -> Tensor:
    """The greatest of each segment, or NaN. One without slices gets `empty`, or the least value."""
    return _extreme("segment_max", te.max, data, ids, count, empty)


@roles()
def min(data: Tensor, ids: Tensor, count: Any, empty: Any = None) -> Tensor:
    """The least of each segment, or NaN. One without slices gets `empty`, or the greatest value."""
    return _extreme("segment_min", te.min, data, ids, count, empty)


def _normalised(name: str, data: Tensor, ids: Tensor, count: Any, scale: Any) -> Tensor:
    totals, members = _totals(name, data, ids, count), sizes(ids, count)

    def element(i: list[Any]) -> Expr:
        divisor = scale(te.max(members[i[0]], 1).astype(totals.dtype.part))
        total = totals(i)
        quotient = total / divisor if data.dtype.is_complex else te.div(total, divisor)
        return quotient.astype(data.dtype)

    return stage(totals.shape, element, f"T_{name}_of")


@roles()
def mean(data: Tensor, ids: Tensor, count: Any) -> Tensor:
    """The mean of each segment, or 0 for one without slices. Integers round toward zero."""
    name = "segment_mean"
    operands = Operands(name, data=data, ids=ids)
    operands.shape("data")
    if data.dtype.part.is_float:
        return _normalised(name, data, ids, count, as_expr)
    means = IntegerMean(
        operands,
        data.dtype,
        count_of(operands.integers("ids")),
        lambda prepare: _fold(name, data, ids, count, te.sum, prepare),
    )
    members = sizes(ids, count)
    return stage(means.shape, lambda i: means(i, te.max(members[i[0]], 1)), f"T_{name}_of")


@roles()
def sqrt_n(data: Tensor, ids: Tensor, count: Any) -> Tensor:
    """The sum of each segment over the square root of its size, or 0 for one without slices."""
    return _normalised("segment_sqrt_n", data, ids, count, te.sqrt)

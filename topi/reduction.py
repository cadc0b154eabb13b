"""Reductions over some axes of a tensor. `axis=None` means all of them."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import te
from ..ir import operators
from ..ir.complex_tensor import ComplexTensor
from ..ir.dtype import BOOL, INT32, INT64, DType
from ..ir.errors import ExpressionValueError
from ..ir.expr import Expr, constant
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from . import tag, utils
from .broadcast import truth
from .operands import Operands, listed
from .roles import roles
from .stages import narrowed, stage, widened
from .summation import count_of, reduce_over
from .transform import reshape

product = te.comm_reducer(lambda x, y: x * y, lambda dtype: constant(dtype, 1), "prod")
_complex_product = te.comm_reducer(
    lambda x, y: (x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]),
    lambda real, imag: (constant(real, 1), constant(imag, 0)),
    "prod",
)


def _reduce(
    name: str,
    reducer: Callable[..., Any],
    prepare: Callable[[Expr], Expr],
    data: Tensor,
    axis: Any,
    keepdims: bool,
) -> Tensor:
    operands = Operands(name, data=data)
    shape = operands.shape("data")
    result: Tensor = reduce_over(
        f"{data.name}_red",
        shape,
        operands.axes("axis", axis, len(shape)),
        lambda indices, axes: reducer(prepare(data(indices)), axis=axes),
        keepdims,
    )
    return result


@roles(attributes="axis")
def sum(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis` (one, a list, or with None all), in the dtype of `data`."""
    return narrowed(_reduce("sum", te.sum, widened, data, axis, keepdims), data.dtype)


@roles(attributes="target_shape")
def collapse_sum(data: Tensor, target_shape: Any) -> Tensor:
    """`data` summed down to `target_shape`: the reverse of broadcasting from that shape."""
    operands = Operands("collapse_sum", data=data)
    shape = operands.shape("data")
    target = utils.get_const_tuple(listed(target_shape))
    unmatched, axes = list(target), []
    reason = f"the shape {shape} does not sum to {target}"

    def is_kept(wanted: Any, own: Any) -> bool:
        """As in broadcasting, a symbolic extent must equal its counterpart unless that is 1."""
        if utils.equal_const_int(wanted, 1) or utils.equal_const_int(own, 1):
            return isinstance(wanted, int) and isinstance(own, int) and wanted == own
        return operands.holds(exact(wanted) == exact(own), reason)

    for axis in reversed(range(len(shape))):
        if unmatched and is_kept(unmatched[-1], shape[axis]):
            unmatched.pop()
            continue
        axes.append(axis)
        if unmatched and utils.equal_const_int(unmatched[-1], 1):
            unmatched.pop()
    if not builtins.all(utils.equal_const_int(extent, 1) for extent in unmatched):
        raise ExpressionValueError(f"collapse_sum: {reason}")
    return reshape(sum(data, axes), target)


def _parts(value: Any) -> Any:
    return value.real, value.imag


@roles(attributes="axis")
def prod(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The product over `axis`, in the dtype of `data`."""
    if isinstance(data, ComplexTensor):
        parts: Any = _reduce("prod", _complex_product, _parts, data, axis, keepdims)
        return ComplexTensor(*parts)
    return narrowed(_reduce("prod", product, widened, data, axis, keepdims), data.dtype)


@roles(attributes="axis")
def max(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The greatest element over `axis`, or NaN if there is one."""
    return _reduce("max", te.max, operators.as_expr, data, axis, keepdims)


@roles(attributes="axis")
def min(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The least element over `axis`, or NaN if there is one."""
    return _reduce("min", te.min, operators.as_expr, data, axis, keepdims)


def _as_byte(value: Expr) -> Expr:
    """Vectors of bools are no register's type, and would be packed anew at every step."""
    return truth(value).astype("uint8")


@roles(attributes="axis")
def all(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether every element over `axis` is true."""
    return narrowed(_reduce("all", te.min, _as_byte, data, axis, keepdims), BOOL)


@roles(attributes="axis")
def any(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Whether some element over `axis` is true."""
    return narrowed(_reduce("any", te.max, _as_byte, data, axis, keepdims), BOOL)


def _position_reducer(name: str, select_last_index: bool) -> Callable[..., Any]:
    """Ties are settled by position and not by order, so that any schedule gives one answer."""

    def combine(lhs: Sequence[Expr], rhs: Sequence[Expr]) -> list[Expr]:
        (position, value), (other_position, other) = lhs, rhs
        is_better = value > other if name == "argmax" else value < other
        is_tied = value == other
        wins_tie = position > other_position if select_last_index else position < other_position
        wins = is_better | (is_tied & wins_tie) | (te.isnan(value) & (~te.isnan(other) | wins_tie))
        return [operators.select(wins, mine, theirs) for mine, theirs in zip(lhs, rhs, strict=True)]

    def identity(position: DType, value: DType) -> list[Expr]:
        least, greatest = (-math.inf, math.inf) if value.is_float else value.limits
        return [
            constant(position, -1 if select_last_index else position.limits[1]),
            constant(value, least if name == "argmax" else greatest),
        ]

    return te.comm_reducer(combine, identity, name)


def _comparable(value: Expr) -> Expr:
    return _as_byte(value) if value.dtype.is_bool else widened(value)


def _position(name: str, data: Tensor, axis: Any, keepdims: bool, select_last: bool) -> Tensor:
    operands = Operands(name, data=data)
    shape = operands.shape("data")
    axes = sorted(operands.axes("axis", axis, len(shape)))
    extents = [shape[each] for each in axes]
    count = count_of(extents)
    operands.require(count != 0, f"{data.name!r} has no elements along the axes {axes}")
    dtype = INT64 if isinstance(count, int) and count > INT32.limits[1] else INT32
    operands.fits("a position", count - 1, dtype)

    def position(folded: list[Any]) -> Expr:
        return operators.cast(utils.ravel_index([k.astype(dtype) for k in folded], extents), dtype)

    if isinstance(data.op, te.ComputeOp) and data.dtype.is_float:
        # Inlined twice, such a value might round differently, so it is read only once.
        reducer = _position_reducer(name, select_last)
        positions, _ = reduce_over(
            f"{data.name}_red_temp",
            shape,
            axes,
            lambda indices, folded: reducer((position(folded), data(indices)), axis=folded),
            keepdims,
            tag.COMM_REDUCE_IDX,
        )
        return stage(positions.shape, positions, f"T_{name}", tag.COMM_REDUCE_IDX)
    # Two plain reductions take a third of the instructions of one that carries pairs.
    extreme = _reduce(name, te.max if name == "argmax" else te.min, _comparable, data, axes, True)

    def fold(indices: list[Any], folded: list[Any]) -> Any:
        value = _comparable(data(indices))
        best = extreme([0 if axis in axes else index for axis, index in enumerate(indices)])
        missing = constant(dtype, -1 if select_last else dtype.limits[1])
        found = operators.select(value.equal(best) | te.isnan(value), position(folded), missing)
        return (te.max if select_last else te.min)(found, axis=folded)

    result: Tensor = reduce_over(f"T_{name}", shape, axes, fold, keepdims, tag.COMM_REDUCE_IDX)
    return result


@roles(attributes="axis")
def argmax(
    data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
) -> Tensor:
    """The int32 position of the first greatest element or NaN, row-major over the axes."""
    return _position("argmax", data, axis, keepdims, select_last_index)


@roles(attributes="axis")
def argmin(
    data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
) -> Tensor:
    """The int32 position of the first least element or NaN, row-major over the axes."""
    return _position("argmin", data, axis, keepdims, select_last_index)

"""The stages that many operators are made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import te
from ..ir.broadcast import broadcast_element, broadcast_shape
from ..ir.complex_tensor import ComplexTensor
from ..ir.dtype import FLOAT32, DType, as_dtype
from ..ir.expr import Expr, Var
from ..ir.operators import as_expr, binary, select
from ..ir.tensor import Tensor
from . import tag as tags


def stage(
    shape: Sequence[Any],
    element: Callable[[list[Var]], Any],
    name: str,
    tag: str = tags.INJECTIVE,
    axis_names: Sequence[str] | None = None,
) -> Tensor:
    """`te.compute` for a function that takes its indices as one list."""
    names = axis_names or [f"ax{position}" for position in range(len(shape))]
    result: Tensor = te.compute(shape, lambda *i: element(list(i)), name, tag, None, names)
    return result


def elementwise(name: str, function: Callable[..., Any], *operands: Any) -> Any:
    """`function` over tensors and scalars, with broadcasting. Scalars alone give an expression."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    if not tensors:
        return function(*operands)

    def element(indices: list[Var]) -> Any:
        return function(
            *(broadcast_element(x, indices) if isinstance(x, Tensor) else x for x in operands)
        )

    shape = broadcast_shape(name, [each.shape for each in tensors])
    return stage(shape, element, f"T_{name}", tags.BROADCAST if tensors[1:] else tags.ELEMWISE)


def by_parts(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """A function that only moves and adds elements, on the real and on the imaginary parts."""
    whole: list[Any] = [narrowed(each, tensors[0].dtype) for each in tensors]
    return ComplexTensor(function(*(z.real for z in whole)), function(*(z.imag for z in whole)))


def accumulator(dtype: Any) -> DType:
    """The dtype to sum in: 16-bit floats would soon stop growing."""
    checked = as_dtype(dtype)
    return FLOAT32.with_lanes(checked.lanes) if checked.is_float and checked.bits == 16 else checked


def widened(value: Expr) -> Expr:
    return value.astype(accumulator(value.dtype))


def narrowed(total: Tensor, dtype: Any) -> Tensor:
    """A tensor of accumulated values in the dtype of the result."""
    if total.dtype is as_dtype(dtype):
        return total
    name = f"{total.name}_cast"
    return stage(total.shape, lambda i: total(i).astype(dtype), name, tags.ELEMWISE)


def sum_of_products(left: Expr, right: Expr, axes: Any, dtype: Any) -> Any:
    """The reduction of a contraction whose result will have `dtype`."""
    return te.sum(left.astype(accumulator(dtype)) * right.astype(accumulator(dtype)), axis=axes)


def picked(index: Expr, options: Sequence[Any], operator: str = "select") -> Expr:
    """`options[index]`, for a short list."""
    # A Python float stays one, so that it keeps its digits beside a float64.
    result: Expr = options[-1] if options[1:] else as_expr(options[-1])
    for position in reversed(range(len(options) - 1)):
        result = select(index.equal(position), options[position], result, operator)
    return result


def clamped(index: Any, extent: Any) -> Expr:
    """The nearest position in range(extent), at which a read needs no check of its own."""
    return binary("max", binary("min", index, extent - 1), 0)

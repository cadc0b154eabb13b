"""Elementwise operations on whole tensors, with NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .complex_tensor import ComplexTensor
from .complex_value import ComplexValue
from .errors import ExpressionError
from .expr import Const, Expr
from .operand import Operand
from .operation import ComputeOp
from .operators import as_expr, cast
from .overloading import overloaded
from .requirements import exact, require, requiring
from .tensor import Tensor, spatial_axis


def _is_one(extent: Expr) -> bool:
    return isinstance(extent, Const) and extent.value == 1


def broadcast_shape(name: str, shapes: Sequence[Sequence[Expr]]) -> list[Expr]:
    """The shape that all of `shapes` stretch to.

    Only a constant 1 stretches. A symbolic extent is required to equal the others, whatever its
    value, since the loops and the shape of the result are fixed before that is known.
    """

    def mismatch() -> str:
        listed = " and ".join(str(tuple(shape)) for shape in shapes)
        return f"{name}: the shapes {listed} do not broadcast together"

    result = []
    for position in range(-max(map(len, shapes), default=0), 0):
        extents = [shape[position] for shape in shapes if len(shape) >= -position]
        stretched = [extent for extent in extents if not _is_one(extent)] or extents
        constants = [extent for extent in stretched if isinstance(extent, Const)]
        result.append(constants[0] if constants else stretched[0])
        for extent in stretched:
            is_equal = extent is result[-1] or exact(extent) == exact(result[-1])
            if not require(is_equal, lambda: f"{mismatch()} (a symbolic 1 does not stretch)"):
                raise ExpressionError(mismatch())
    return result


def broadcast_element(tensor: Tensor, indices: Sequence[Any]) -> Expr:
    """The element of `tensor` that broadcasting puts at `indices`."""
    own = zip(indices[len(indices) - tensor.ndim :], tensor.shape, strict=True)
    return tensor(*(0 if _is_one(extent) else index for index, extent in own))


@requiring
def elementwise(name: str, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The tensor of `function` on tensors and scalars."""
    shape = broadcast_shape(name, [each.shape for each in operands if isinstance(each, Tensor)])
    axes = [spatial_axis(f"ax{position}", extent) for position, extent in enumerate(shape)]
    value = function(
        *(broadcast_element(each, axes) if isinstance(each, Tensor) else each for each in operands)
    )
    # At rank 0, an operand such as A[i] makes the result an expression in another tensor's body.
    is_scalar = not axes and any(
        isinstance(each, Operand) and not isinstance(each, Tensor | Const) for each in operands
    )
    if is_scalar or value is NotImplemented:
        return value
    tag = "broadcast" if sum(isinstance(each, Tensor) for each in operands) > 1 else "elemwise"
    if type(value) is ComplexValue:
        parts = ComputeOp(f"T_{name}", axes, [value.real, value.imag], tag=tag)
        return ComplexTensor(*parts.outputs)
    return ComputeOp(f"T_{name}", axes, [as_expr(value)], tag=tag).output(0)


def tensor_operator(name: str, operands: Sequence[Any]) -> Any:
    """What a Python operator does when an operand is a whole tensor."""
    return elementwise(name, lambda *values: overloaded(name, values), operands)


def tensor_cast(tensor: Tensor, dtype: Any) -> Any:
    return elementwise("cast", lambda value: cast(value, dtype), [tensor])

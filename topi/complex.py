"""Making complex tensors and taking them apart. Other operators take them as they are."""

from __future__ import annotations

from typing import Any

from ..ir import operators
from ..ir.complex_value import ComplexValue
from ..ir.errors import ExpressionError
from ..ir.expr import Expr
from .roles import roles
from .stages import elementwise

__all__ = ["angle", "conj", "from_parts", "imag", "real"]


def _of_complex(name: str, x: Any, formula: Any, on_reals: Any) -> Any:
    def element(given: Any) -> Any:
        (value,) = operators.promote(given)
        return formula(value) if value.dtype.is_complex else on_reals(value)

    return elementwise(name, element, x)


@roles(operands="x y")
def from_parts(x: Any, y: Any) -> Any:
    """x + iy, with broadcasting: complex128 if either is float64, and otherwise complex64."""

    def element(first: Any, second: Any) -> ComplexValue:
        if operators.is_complex(first, second):
            raise ExpressionError("from_parts: the parts must be real")
        return ComplexValue(first, second)

    return elementwise("from_parts", element, x, y)


@roles(operands="x")
def real(x: Any) -> Any:
    """The real part of each element."""
    return _of_complex("real", x, lambda z: z.real, lambda value: value)


@roles(operands="x")
def imag(x: Any) -> Any:
    """The imaginary part of each element, which is zero for real ones."""
    return _of_complex("imag", x, lambda z: z.imag, lambda value: operators.zero(value.dtype))


@roles(operands="x")
def conj(x: Any) -> Any:
    """Each element with the sign of its imaginary part changed."""
    return _of_complex("conj", x, ComplexValue.conj, lambda value: value)


@roles(operands="x")
def angle(x: Any) -> Any:
    """The argument of each element, from -pi to pi."""

    def of_parts(first: Expr, second: Expr) -> Expr:
        return operators.function("atan2", second, first)

    return _of_complex(
        "angle",
        x,
        lambda z: of_parts(z.real, z.imag),
        lambda v: of_parts(v, operators.zero(v.dtype)),
    )

"""Elementwise operators on the bits and the ranges of integers."""

from __future__ import annotations

from typing import Any

from .. import te
from ..ir.dtype import as_dtype
from ..ir.errors import ExpressionValueError
from ..ir.expr import Expr, constant
from ..ir.operators import as_expr, promote
from .roles import roles
from .stages import elementwise


def saturated(value: Expr, dtype: Any) -> Expr:
    """The integer of `dtype` that is nearest to `value`."""
    result = as_dtype(dtype)
    if value.dtype.is_float:
        value = te.round(value)  # the conversion of a float saturates by itself
    else:
        (own_least, own_greatest), (least, greatest) = value.dtype.limits, result.limits
        if least > own_least:
            value = te.max(value, constant(value.dtype, least))
        if greatest < own_greatest:
            value = te.min(value, constant(value.dtype, greatest))
    return value.astype(result)


@roles(operands="x")
def saturating_cast(x: Any, dtype: Any) -> Any:
    """The nearest value of the integer `dtype`. Ties go to even, and NaN gives 0."""
    if not as_dtype(dtype).is_integer:
        raise ExpressionValueError(f"saturating_cast: {dtype} is no integer dtype", "use `cast`")
    return elementwise("saturating_cast", lambda value: saturated(as_expr(value), dtype), x)


@roles(operands="x")
def clz(x: Any) -> Any:
    """The number of leading zero bits of each integer, as an int32."""
    return elementwise("clz", te.clz, x)


@roles(operands="x y")
def logical_right_shift(x: Any, y: Any) -> Any:
    """x >> y with zeros shifted in, whatever the sign of x."""

    def scalar(*given: Any) -> Expr:
        value, count = promote(*given)
        if not value.dtype.is_integer:
            raise ExpressionValueError(f"logical_right_shift needs integers, not {value.dtype}")
        unsigned = f"uint{value.dtype.bits}"
        return (value.astype(unsigned) >> count.astype(unsigned)).astype(value.dtype)

    return elementwise("logical_right_shift", scalar, x, y)

"""Constants, arithmetic and conditions on scalar expressions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import operators
from ..ir.dtype import BFLOAT16, DType, as_dtype
from ..ir.errors import ExpressionError, ExpressionValueError
from ..ir.expr import Const, Expr, constant
from ..ir.literals import keeping_digits
from .checks import element_dtype

_BFLOAT16_MAX = float.fromhex("0x1.fep127")


def const(value: Any, dtype: Any = ...) -> Expr:
    """A constant of `dtype`. With `dtype=None` it is bool, int32 or float32, unless it needs 64
    bits or is a NumPy scalar. With none given, a whole number is int32, as in TVM.
    """
    number = value.number if isinstance(value, Const) else value
    is_plain = isinstance(number, np.generic) or type(number) is np.ndarray  # a mask would be lost
    if is_plain and number.ndim == 0:
        number = number.item()
    if not isinstance(number, int | float):
        raise ExpressionError(f"a constant must be a number, not {value!r}")
    if dtype is ...:
        dtype = "int32" if isinstance(number, int) or number.is_integer() else None
    if dtype is None and type(value) is float:
        return keeping_digits(operators.as_expr)(value)
    if dtype is None:
        dtype = value.dtype if hasattr(value, "dtype") else operators.literal_dtype(number)
    checked = element_dtype(dtype, "a constant")
    if checked.is_float:
        fits = isinstance(number, float) or number.bit_length() < 1024
    else:
        least, greatest = checked.limits
        is_finite = isinstance(number, int) or math.isfinite(number)
        fits = checked.is_bool or (is_finite and least <= int(number) <= greatest)
    if not fits:
        raise ExpressionValueError(
            f"the constant does not fit in {checked}", "use a wider dtype, or wrap it with astype"
        )
    return constant(checked, number)


def _finite_limits(dtype: DType) -> tuple[float, float]:
    if not dtype.is_float:
        return dtype.limits
    largest = _BFLOAT16_MAX if dtype.scalar is BFLOAT16 else float(np.finfo(dtype.numpy).max)
    return -largest, largest


def min_value(dtype: Any) -> Expr:
    """The least finite value of `dtype`."""
    return const(_finite_limits(as_dtype(dtype))[0], dtype)


def max_value(dtype: Any) -> Expr:
    """The greatest finite value of `dtype`."""
    return const(_finite_limits(as_dtype(dtype))[1], dtype)


def infinity(dtype: Any) -> Expr:
    """Positive infinity, in a float dtype."""
    return const(math.inf, dtype)


def _binary(name: str, operator: str, summary: str) -> Callable[[Any, Any], Expr]:
    def function(a: Any, b: Any) -> Expr:
        return operators.binary(operator, a, b)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function


add = _binary("add", "add", "a + b.")
subtract = _binary("subtract", "sub", "a - b.")
multiply = _binary("multiply", "mul", "a * b.")
div = _binary("div", "div", "a / b; on integers it rounds toward zero.")
floordiv = _binary("floordiv", "floordiv", "The integer quotient, rounded down.")
floormod = _binary("floormod", "floormod", "The integer remainder, with the sign of b.")
truncdiv = _binary("truncdiv", "truncdiv", "The integer quotient, rounded toward zero.")
truncmod = _binary("truncmod", "truncmod", "The integer remainder, with the sign of a.")
shift_left = _binary("shift_left", "shl", "a << b.")
shift_right = _binary("shift_right", "shr", "a >> b.")
bitwise_and = _binary("bitwise_and", "and", "a & b.")
bitwise_or = _binary("bitwise_or", "or", "a | b.")
bitwise_xor = _binary("bitwise_xor", "xor", "a ^ b.")
indexdiv, indexmod = floordiv, floormod


def bitwise_not(x: Any) -> Expr:
    """~x."""
    return operators.unary("not", x)


def ceildiv(a: Any, b: Any) -> Expr:
    """The integer quotient by a positive `b`, rounded up."""
    a, b = operators.promote(a, b)
    return floordiv(a + (b - constant(b.dtype, 1)), b)


def _connected(operator: str, conditions: tuple[Any, ...]) -> Expr:
    if not conditions:
        raise ExpressionValueError("te.all and te.any need at least one condition")
    result, *others = map(keeping_digits(operators.as_condition), conditions)
    for condition in others:
        result = operators.binary(operator, result, condition)
    return result


def all(*conditions: Any) -> Expr:
    """Whether every condition holds. Each of them may be evaluated."""
    return _connected("and", conditions)


def any(*conditions: Any) -> Expr:
    """Whether some condition holds. Each of them may be evaluated."""
    return _connected("or", conditions)


def if_then_else(cond: Any, t: Any, f: Any) -> Expr:
    """`t` where `cond` holds and `f` elsewhere. Only the side that is taken is evaluated."""
    return operators.select(cond, t, f, "if_then_else")

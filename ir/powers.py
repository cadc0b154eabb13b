"""Python's `**`."""

from __future__ import annotations

from typing import Any

from . import operators
from .errors import ExpressionValueError
from .expr import Const, Expr, constant
from .literals import keeping_digits

# Beyond this exponent, repeated squaring of a float loses more accuracy than `pow` does.
_LARGEST_FLOAT_PRODUCT = 4


def _product(base: Expr, exponent: int) -> Expr:
    result = base if exponent else constant(base.dtype, 1)
    for bit in f"{exponent:b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result


@keeping_digits
def power(left: Any, right: Any) -> Expr:
    """As in NumPy, a square is a product, and the power 0.5 a square root."""
    base, exponent = operators.promote(left, right)
    written = right if isinstance(right, complex) else getattr(right, "value", right)
    known = written if isinstance(written, int | float) else None
    if base.dtype.part.is_float:
        if known == 0.5:
            return operators.function("sqrt", base)
        if known == -1:
            return operators.binary("div", 1, base)
        if known is not None and known in range(_LARGEST_FLOAT_PRODUCT + 1):
            return _product(base, int(known))
        return operators.function("pow", base, exponent)
    if not base.dtype.is_integer:
        raise ExpressionValueError(f"** is not defined on {base.dtype}", "convert with astype")
    if known is None:
        return _integer_power(base, exponent, operators.as_expr(right))
    if known < 0:
        raise ExpressionValueError(
            f"an integer cannot be raised to the negative power {known}", "make one side a float"
        )
    return _product(base, int(known))


def _integer_power(base: Expr, exponent: Expr, written: Expr) -> Expr:
    """It wraps. A negative power is rounded toward zero, so it is 0 unless the base is 1 or -1."""
    one = constant(base.dtype, 1)
    if isinstance(base, Const) and base.value == 2:
        return one << exponent
    result, square = one, base
    for place in range(written.dtype.bits):
        is_set = (exponent >> constant(base.dtype, place)) & one
        result = result * operators.select(is_set.equal(one), square, one)
        square = square * square
    vanishes = (written < 0) & (operators.unary("abs", base) != one)
    return operators.select(vanishes, constant(base.dtype, 0), result)

"""Elementwise operators that guard against a loss of digits, a NaN or an overflow."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import te
from ..ir.errors import ExpressionError
from ..ir.expr import Expr, constant
from ..ir.operators import promote, select, zero
from ..ir.stated import differentiated_as, stated
from ..te import tir
from .roles import roles
from .stages import elementwise, widened


@roles(operands="x")
def log1p(x: Any) -> Any:
    """log(1 + x), accurate near zero."""
    return elementwise("log1p", tir.log1p, x)


@roles(operands="x")
def expm1(x: Any) -> Any:
    """exp(x) - 1, accurate near zero."""

    def scalar(given: Any) -> Expr:
        dtype = te.exp(given).dtype
        value = widened(promote(given)[0].astype(dtype))
        half = te.tanh(value / 2)
        # Halving would lose the last bit of a subnormal number.
        small = select(te.abs(value) < 2.0**-60, value, 2 * half / (1 - half))
        plain = te.exp(value) - 1
        return differentiated_as(select(te.abs(value) < 0.7, small, plain), plain).astype(dtype)

    return elementwise("expm1", scalar, x)


@roles(operands="y x")
def atan2(y: Any, x: Any) -> Any:
    """The angle of the point (x, y), from -pi to pi."""
    return elementwise("atan2", tir.atan2, y, x)


@roles(operands="x y")
def nextafter(x: Any, y: Any) -> Any:
    """The float next to x in the direction of y."""
    return elementwise("nextafter", tir.nextafter, x, y)


@roles(operands="x")
def popcount(x: Any) -> Any:
    """How many bits of each integer are set."""
    return elementwise("popcount", te.popcount, x)


@roles(operands="x y")
def logaddexp(x: Any, y: Any) -> Any:
    """log(exp(x) + exp(y)), without overflow."""

    def scalar(first: Any, second: Any) -> Expr:
        a, b = promote(first, second)
        dtype, a, b = te.exp(a).dtype, widened(a), widened(b)
        # Two equal infinities have no difference.
        rest = select(a.equal(b), math.log(2) + zero(a.dtype), tir.log1p(te.exp(-te.abs(a - b))))
        return stated(te.add(te.max(a, b), rest), _logaddexp_slopes, a, b).astype(dtype)

    return elementwise("logaddexp", scalar, x, y)


def _logaddexp_slopes(value: Expr, a: Expr, b: Expr) -> list[Expr]:
    lead = select(a.equal(b) & te.isinf(a), zero(a.dtype), a - b)
    return [te.sigmoid(lead), te.sigmoid(-lead)]


def _or_zero(name: str, formula: Callable[[Expr, Expr], Expr], guard: int, x: Any, y: Any) -> Any:
    def scalar(*given: Any) -> Expr:
        pair = promote(*given)
        value = formula(*map(widened, pair)).astype(pair[0].dtype)
        nought = zero(value.dtype)
        is_zero = pair[guard].equal(nought)
        if not value.dtype.is_float:
            return select(is_zero, nought, value)
        # Where the formula gives zero by itself, it also gives the slopes.
        repaired = select(is_zero & ~te.isfinite(value), nought, value)
        return differentiated_as(select(is_zero, nought, value), repaired)

    return elementwise(name, scalar, x, y)


@roles(operands="x y")
def divide_no_nan(x: Any, y: Any) -> Any:
    """x / y, or 0 where y is 0."""
    return _or_zero("divide_no_nan", te.div, 1, x, y)


@roles(operands="x y")
def multiply_no_nan(x: Any, y: Any) -> Any:
    """x * y, or 0 where y is 0, whatever x is."""
    return _or_zero("multiply_no_nan", te.multiply, 1, x, y)


@roles(operands="x y")
def xdivy(x: Any, y: Any) -> Any:
    """x / y, or 0 where x is 0, whatever y is."""
    return _or_zero("xdivy", te.div, 0, x, y)


@roles(operands="x y")
def xlogy(x: Any, y: Any) -> Any:
    """x * log(y), or 0 where x is 0, whatever y is."""
    return _or_zero("xlogy", lambda a, b: a * te.log(b), 0, x, y)


@roles(operands="x y")
def xlog1py(x: Any, y: Any) -> Any:
    """x * log(1 + y), or 0 where x is 0, whatever y is."""
    return _or_zero("xlog1py", lambda a, b: a * tir.log1p(b), 0, x, y)


@roles(operands="x y")
def integer_power(x: Any, y: Any) -> Any:
    """x to the power y, for integers. It wraps, and a negative power rounds toward zero."""

    def scalar(*given: Any) -> Expr:
        base, exponent = promote(*given)
        dtype = base.dtype
        if not dtype.is_integer:
            raise ExpressionError(f"integer_power needs integers, not {dtype}", "use `power`")
        one = constant(dtype, 1)
        result, square = one, base
        for bit in range(dtype.bits):
            is_set = ((exponent >> constant(dtype, bit)) & one).equal(one)
            result, square = select(is_set, result * square, result), square * square
        is_unit = base.equal(one) | (base + one).equal(zero(dtype))
        return select((exponent < zero(dtype)) & ~is_unit, zero(dtype), result)

    return elementwise("integer_power", scalar, x, y)

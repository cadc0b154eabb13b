"""Elementwise operators on one tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import te
from ..ir import operators
from ..ir.expr import Expr, constant
from ..ir.stated import sign_slope, stated
from ..te import tir
from .integers import saturated
from .roles import roles
from .stages import elementwise


def _operator(scalar: Callable[[Any], Expr]) -> Callable[..., Any]:
    @roles(operands="x")
    def function(x: Any) -> Any:
        return elementwise(scalar.__name__, scalar, x)

    function.__name__ = function.__qualname__ = scalar.__name__
    function.__doc__ = scalar.__doc__
    return function


exp, erf, sigmoid = map(_operator, (te.exp, te.erf, te.sigmoid))
log, log2, log10 = map(_operator, (te.log, te.log2, te.log10))
sqrt, rsqrt, abs = map(_operator, (te.sqrt, te.rsqrt, te.abs))
sin, cos, tan = map(_operator, (te.sin, te.cos, te.tan))
sinh, cosh, tanh = map(_operator, (te.sinh, te.cosh, te.tanh))
asin, acos, atan = map(_operator, (te.asin, te.acos, te.atan))
asinh, acosh, atanh = map(_operator, (te.asinh, te.acosh, te.atanh))
floor, ceil, trunc, round = map(_operator, (te.floor, te.ceil, te.trunc, te.round))
isnan, isinf, isfinite = map(_operator, (te.isnan, te.isinf, te.isfinite))


@roles(operands="x")
def identity(x: Any) -> Any:
    """A copy of x."""
    return elementwise("identity", lambda value: operators.promote(value)[0], x)


@roles(operands="x")
def negative(x: Any) -> Any:
    """Each element with the opposite sign."""
    return elementwise("negative", lambda value: operators.unary("neg", value), x)


@roles(operands="x")
def sign(x: Any) -> Any:
    """-1, 0 or 1, and NaN for NaN. A complex number is divided by its absolute value."""

    def scalar(given: Any) -> Expr:
        (value,) = operators.promote(given)
        if value.dtype.is_complex:
            return operators.select(value == 0, value, value / te.abs(value))
        zero, one, minus_one = (constant(value.dtype, each) for each in (0, 1, -1))
        rest = operators.select(value < zero, minus_one, value)
        return stated(operators.select(value > zero, one, rest), sign_slope, value)

    return elementwise("sign", scalar, x)


@roles(operands="x a_min a_max", compares=True)
def clip(x: Any, a_min: Any, a_max: Any) -> Any:
    """x, limited to the range from `a_min` to `a_max`, in its own dtype."""

    def scalar(given: Any, low: Any, high: Any) -> Expr:
        value = operators.as_expr(given)
        raised = operators.binary("max", value, _bound(low, value))
        return operators.binary("min", raised, _bound(high, value))

    return elementwise("clip", scalar, x, a_min, a_max)


def _bound(bound: Any, value: Expr) -> Expr:
    if isinstance(bound, int) and value.dtype.is_integer:
        least, greatest = value.dtype.limits
        bound = min(max(bound, least), greatest)  # a bound beyond the dtype must not wrap
    elif value.dtype.is_integer and operators.as_expr(bound).dtype.is_integer:
        return saturated(operators.as_expr(bound), value.dtype)
    return operators.cast(bound, value.dtype)


@roles(operands="x")
def cast(x: Any, dtype: Any, span: Any = None) -> Any:
    """x converted to `dtype`. Floats become integers by rounding toward zero. `span` is unused."""
    return elementwise("cast", lambda value: operators.cast(value, dtype), x)


@roles(operands="x")
def reinterpret(x: Any, dtype: Any) -> Any:
    """The bits of x, read as another dtype of the same width."""
    return elementwise("reinterpret", lambda value: operators.reinterpret(value, dtype), x)


@roles(operands="x")
def fast_exp(x: Any) -> Any:
    """The same as `exp`, which is already a vectorised polynomial."""
    return exp(x)


@roles(operands="x")
def fast_tanh(x: Any) -> Any:
    """The same as `tanh`, which is already a vectorised approximation."""
    return tanh(x)


@roles(operands="x")
def fast_erf(x: Any) -> Any:
    """The same as `erf`, which is already a vectorised approximation."""
    return erf(x)


@roles(operands="x")
def ceil_log2(x: Any) -> Any:
    """The least n for which 2 ** n is x or more, in the dtype of x. Integers below 1 give 0."""

    def scalar(given: Any) -> Expr:
        value = operators.as_expr(given)
        if value.dtype.is_float:
            return te.ceil(te.log2(value.astype("float64"))).astype(value.dtype)
        one, bits = constant(value.dtype, 1), constant(value.dtype, value.dtype.bits)
        return bits - tir.clz(operators.binary("max", value, one) - one).astype(value.dtype)

    return elementwise("ceil_log2", scalar, x)

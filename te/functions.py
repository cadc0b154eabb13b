"""The math functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..ir import operators
from ..ir.dtype import BOOL, FLOAT64, INT32
from ..ir.errors import ExpressionError
from ..ir.expr import Expr, apply, broadcast, constant
from ..ir.literals import keeping_digits

Unary = Callable[[Any], Expr]


def _named(name: str, summary: str, function: Any) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function


def _unary(name: str, summary: str) -> Unary:
    function: Unary = _named(name, summary, lambda x: operators.function(name, x))
    return function


def _binary(name: str, summary: str) -> Callable[[Any, Any], Expr]:
    function: Callable[[Any, Any], Expr] = _named(
        name, summary, lambda x, y: operators.function(name, x, y)
    )
    return function


def _rounding(name: str, direction: str) -> Unary:
    @keeping_digits
    def function(x: Any) -> Expr:
        expr = operators.as_expr(x)
        return operators.function(name, expr) if expr.dtype.is_float else expr

    _named(name, f"x rounded {direction}. An integer is returned as it is.", function)
    return function


def _predicate(name: str, summary: str, on_integers: bool) -> Unary:
    @keeping_digits
    def function(x: Any) -> Expr:
        (expr,) = operators.promote(x)
        if expr.dtype.part.is_float:
            return operators.function(name, expr)
        return constant(BOOL.with_lanes(expr.dtype.lanes), on_integers)

    _named(name, summary, function)
    return function


exp = _unary("exp", "e to the power x.")
exp2 = _unary("exp2", "2 to the power x.")
exp10 = _unary("exp10", "10 to the power x.")
log = _unary("log", "The natural logarithm.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
log1p = _unary("log1p", "log(1 + x), accurate near zero.")
erf = _unary("erf", "The error function.")
sqrt = _unary("sqrt", "The square root.")
rsqrt = _unary("rsqrt", "1 / sqrt(x).")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x)).")
sin = _unary("sin", "The sine.")
cos = _unary("cos", "The cosine.")
tan = _unary("tan", "The tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
asin = _unary("asin", "The inverse sine.")
acos = _unary("acos", "The inverse cosine.")
atan = _unary("atan", "The inverse tangent.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")

power = pow = _binary("pow", "x to the power y. One of them must be a float.")
fmod = _binary("fmod", "The float remainder of x / y, with the sign of x.")
atan2 = _binary("atan2", "The angle whose tangent is x / y, in the quadrant of both signs.")
hypot = _binary("hypot", "sqrt(x * x + y * y), without overflow on the way.")
copysign = _binary("copysign", "The magnitude of x with the sign of y.")
nextafter = _binary("nextafter", "The float next to x in the direction of y.")

floor = _rounding("floor", "down")
ceil = _rounding("ceil", "up")
trunc = _rounding("trunc", "toward zero")
round = nearbyint = _rounding("round", "to the nearest integer, ties to even")

isnan = _predicate("isnan", "Whether x is NaN.", on_integers=False)
isinf = _predicate("isinf", "Whether x is an infinity.", on_integers=False)
isfinite = _predicate("isfinite", "Whether x is neither NaN nor an infinity.", on_integers=True)


def abs(x: Any) -> Expr:
    """The absolute value."""
    return operators.unary("abs", x)


def popcount(x: Any) -> Expr:
    """The number of set bits in an integer."""
    return operators.unary("popcount", x)


def clz(x: Any) -> Expr:
    """The number of leading zero bits in an integer, as an int32."""
    count = operators.unary("clz", x)
    return operators.cast(count, INT32.with_lanes(count.dtype.lanes))


@keeping_digits
def ldexp(x1: Any, x2: Any) -> Expr:
    """x1 times 2 to the integer power x2."""
    value, exponent = operators.as_expr(x1), operators.as_expr(x2)
    if not value.dtype.is_float:
        raise ExpressionError(f"ldexp needs a float, but got {value.dtype}", "convert with astype")
    lanes = operators.common_dtype(value.dtype, exponent.dtype).lanes
    if exponent.dtype.is_integer and exponent.dtype.limits[1] > INT32.limits[1]:
        # Through a float, a huge exponent saturates where it would otherwise wrap.
        exponent = operators.cast(exponent, FLOAT64.with_lanes(lanes))
    exponent = operators.cast(exponent, INT32.with_lanes(lanes))
    return operators.fold(apply("ldexp", broadcast(value, lanes), exponent))

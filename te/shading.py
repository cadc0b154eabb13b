"""The functions of OpenCL and the shading languages that the basic operators do not cover.

They keep their operands' dtype. A vector is a list of scalar expressions.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..ir.dtype import FLOAT32, FLOAT64, INT32, as_dtype
from ..ir.errors import ExpressionError
from ..ir.expr import Expr, constant
from ..ir.literals import keeping_digits
from ..ir.operators import as_expr, binary, cast, function, promote, reinterpret, select, unary
from ..ir.stated import differentiated_as, sign_slope, stated

__all__ = [
    "cbrt",
    "clamp",
    "cross",
    "degrees",
    "distance",
    "dot",
    "expm1",
    "fdim",
    "fma",
    "fmax",
    "fmin",
    "fract",
    "frexp",
    "isnormal",
    "length",
    "mix",
    "normalize",
    "radians",
    "reflect",
    "rootn",
    "round_away",
    "sign",
    "smoothstep",
    "step",
]

Vector = Sequence[Any]


def _together(*values: Any) -> list[Expr]:
    """The values in one dtype, which a Python number takes from the others."""
    typed = [each for each in values if not isinstance(each, int | float)]
    dtype = promote(*(typed or values))[0].dtype
    if not dtype.is_float and any(isinstance(each, float) for each in values):
        return promote(*values)
    return [cast(each, dtype) for each in values]


def _floats(name: str, *values: Any) -> list[Expr]:
    exprs = _together(*values)
    if not exprs[0].dtype.is_float:
        raise ExpressionError(f"{name} needs floats, but got {exprs[0].dtype}", "use astype")
    return exprs


def _number(value: float, like: Expr) -> Expr:
    return constant(like.dtype, value)


def _at_least_single(x: Expr) -> Expr:
    return cast(x, FLOAT32.with_lanes(x.dtype.lanes)) if x.dtype.bits == 16 else x


@keeping_digits
def clamp(x: Any, low: Any, high: Any) -> Expr:
    """min(max(x, low), high)."""
    values = _together(x, low, high)
    dtype = values[0].dtype
    if dtype.is_integer:
        # A bound that the dtype cannot hold is compared as it is, and does not wrap.
        given = zip((x, low, high), values, strict=True)
        values = [
            new if isinstance(old, int) and dtype.limits[0] <= old <= dtype.limits[1] else old
            for old, new in given
        ]
    result = binary("min", binary("max", values[0], values[1]), values[2])
    may_wrap = dtype.kind == "uint" and result.dtype.is_signed and not isinstance(high, int)
    return result if may_wrap else cast(result, dtype)


@keeping_digits
def sign(x: Any) -> Expr:
    """-1, 0 or 1. NaN stays NaN."""
    x = as_expr(x)
    zero = _number(0, x)
    rest = select(x < zero, _number(-1, x), unary("abs", x))
    return stated(select(x > zero, _number(1, x), rest), sign_slope, x)


@keeping_digits
def fmax(x: Any, y: Any) -> Expr:
    """The greater, or the one that is not NaN."""
    x, y = _floats("fmax", x, y)
    return select((x > y) | function("isnan", y), x, y)


@keeping_digits
def fmin(x: Any, y: Any) -> Expr:
    """The lesser, or the one that is not NaN."""
    x, y = _floats("fmin", x, y)
    return select((x < y) | function("isnan", y), x, y)


@keeping_digits
def fdim(x: Any, y: Any) -> Expr:
    """x - y where that is positive, and else 0."""
    x, y = _floats("fdim", x, y)
    return select(x <= y, _number(0, x), x - y)


@keeping_digits
def fma(x: Any, y: Any, z: Any) -> Expr:
    """x * y + z, rounded once. Written with operators, the product is rounded too."""
    return function("fma", *_floats("fma", x, y, z))


@keeping_digits
def mix(x: Any, y: Any, amount: Any) -> Expr:
    """x * (1 - amount) + y * amount."""
    x, y, amount = _floats("mix", x, y, amount)
    return binary("add", x * (_number(1, x) - amount), y * amount)


@keeping_digits
def step(edge: Any, x: Any) -> Expr:
    """0 where x < edge, and else 1."""
    edge, x = _floats("step", edge, x)
    return select(x < edge, _number(0, x), _number(1, x))


@keeping_digits
def smoothstep(low: Any, high: Any, x: Any) -> Expr:
    """0 up to `low`, 1 from `high`, and a cubic between."""
    low, high, x = _floats("smoothstep", low, high, x)
    share = clamp((x - low) / (high - low), 0.0, 1.0)
    return share * share * (_number(3, x) - (share + share))


@keeping_digits
def fract(x: Any) -> Expr:
    """x - floor(x)."""
    (x,) = _floats("fract", x)
    return binary("sub", x, function("floor", x))


@keeping_digits
def round_away(x: Any) -> Expr:
    """The nearest integer, with ties away from zero."""
    (x,) = _floats("round_away", x)
    whole = function("trunc", x)
    outward = whole + function("copysign", _number(1, x), x)
    return select(unary("abs", x - whole) >= _number(0.5, x), outward, whole)


@keeping_digits
def degrees(x: Any) -> Expr:
    """An angle in radians, in degrees."""
    (x,) = _floats("degrees", x)
    return binary("mul", x, _number(180 / math.pi, x))


@keeping_digits
def radians(x: Any) -> Expr:
    """An angle in degrees, in radians."""
    (x,) = _floats("radians", x)
    return binary("mul", x, _number(math.pi / 180, x))


def _smallest_normal(x: Expr) -> Expr:
    # bfloat16 has float32's exponents.
    dtype = FLOAT32 if x.dtype.scalar == "bfloat16" else x.dtype
    return _number(float(np.finfo(dtype.numpy).smallest_normal), x)


@keeping_digits
def isnormal(x: Any) -> Expr:
    """Whether x is finite, and neither zero nor subnormal."""
    (x,) = _floats("isnormal", x)
    return function("isfinite", x) & (unary("abs", x) >= _smallest_normal(x))


def frexp(x: Any) -> tuple[Expr, Expr]:
    """(m, e) with x = m * 2**e and 0.5 <= |m| < 1; (x, 0) for zeros, infinities and NaN."""
    (x,) = _floats("frexp", x)
    wide = _at_least_single(x)
    info, integer = np.finfo(wide.dtype.numpy), as_dtype(f"int{wide.dtype.bits}")
    # A subnormal is scaled into the normal range first.
    is_small = unary("abs", wide) < _smallest_normal(wide)
    scaled = select(is_small, wide * _number(2.0**64, wide), wide)
    bits = reinterpret(scaled, integer.with_lanes(x.dtype.lanes))
    place, mask, half = (_number(n, bits) for n in (info.nmant, 2**info.nexp - 1, -info.minexp))
    fraction = reinterpret((bits & ~(mask << place)) | (half << place), wide.dtype)
    exponent = cast(((bits >> place) & mask) - half, INT32.with_lanes(x.dtype.lanes))
    is_plain = function("isfinite", x) & (x != _number(0, x))
    return (
        select(is_plain, cast(fraction, x.dtype), x),
        select(is_plain, exponent - select(is_small, 64, 0), 0),
    )


@keeping_digits
def expm1(x: Any) -> Expr:
    """exp(x) - 1, accurate near zero."""
    (x,) = _floats("expm1", x)
    wide = _at_least_single(x)
    # With t = tanh(x / 2) it is 2t / (1 - t), in which nothing cancels while x is small.
    t, one = function("tanh", wide * _number(0.5, wide)), _number(1, wide)
    near = select(unary("abs", wide) < _number(2.0**-60, wide), wide, (t + t) / (one - t))
    far = function("exp", wide) - one
    value = select(unary("abs", wide) < _number(0.5, wide), near, far)
    return cast(differentiated_as(value, far), x.dtype)


@keeping_digits
def rootn(x: Any, n: Any) -> Expr:
    """The real nth root, for an integer n. It is NaN for a negative x and an even n."""
    (x,), n = _floats("rootn", x), as_expr(n)
    if not n.dtype.is_integer:
        raise ExpressionError(f"rootn needs an integer n, but got {n.dtype}", "use te.power")
    double = FLOAT64.with_lanes(x.dtype.lanes)
    size, degree = unary("abs", cast(x, double)), cast(n, double)
    root = function("pow", size, 1.0 / degree)
    if x.dtype.bits == 64:
        # 1 / n was rounded, which one Newton step makes up for.
        change = (size / function("pow", root, degree - 1.0) / root - 1.0) / degree
        root = select(unary("abs", change) < 1e-9, root + root * change, root)
    root, is_odd = cast(root, x.dtype), (n & _number(1, n)) != _number(0, n)
    undefined = n.equal(_number(0, n)) | (~is_odd & (x < _number(0, x)))
    root = select(is_odd, function("copysign", root, x), root)
    return stated(select(undefined, _number(math.nan, x), root), _root_slopes, x, n)


def _root_slopes(root: Expr, x: Expr, n: Expr) -> list[Expr | None]:
    degree = cast(n, x.dtype)
    return [function("pow", root, _number(1, x) - degree) / degree, None]


@keeping_digits
def cbrt(x: Any) -> Expr:
    """The real cube root."""
    return rootn(_floats("cbrt", x)[0], 3)


def _pairs(name: str, x: Vector, y: Vector, size: int | None = None) -> list[list[Expr]]:
    are_lists = isinstance(x, list | tuple) and isinstance(y, list | tuple)
    if not are_lists or not 0 < len(x) == len(y) == (size or len(x)):
        raise ExpressionError(f"{name} needs lists of {size or 'the same number of'} expressions")
    return [_together(a, b) for a, b in zip(x, y, strict=True)]


def dot(x: Vector, y: Vector) -> Expr:
    """The sum of the products of two vectors."""
    return reduce(lambda left, right: left + right, (a * b for a, b in _pairs("dot", x, y)))


def cross(x: Vector, y: Vector) -> tuple[Expr, ...]:
    """The cross product of two vectors of three."""
    a, b = zip(*_pairs("cross", x, y, 3), strict=True)
    return tuple(a[n - 2] * b[n - 1] - a[n - 1] * b[n - 2] for n in range(3))


def length(x: Vector) -> Expr:
    """sqrt(dot(x, x))."""
    return length_from_square(dot(x, x))


def length_from_square(square: Expr) -> Expr:
    """A square root that has, like `abs`, no slope at the origin."""
    return stated(function("sqrt", square), _length_slope, square)


def _length_slope(value: Expr, square: Expr) -> list[Expr]:
    return [select(value == 0, _number(0, value), _number(0.5, value) / value)]


def distance(x: Vector, y: Vector) -> Expr:
    """length(x - y)."""
    return length([a - b for a, b in _pairs("distance", x, y)])


def normalize(x: Vector) -> tuple[Expr, ...]:
    """x / length(x)."""
    return tuple(each / length(x) for each in x)


def reflect(incident: Vector, normal: Vector) -> tuple[Expr, ...]:
    """incident - 2 * dot(normal, incident) * normal."""
    along = dot(incident, normal)
    return tuple(a - (along + along) * b for a, b in _pairs("reflect", incident, normal))

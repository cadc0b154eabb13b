"""Complex numbers, as pairs of float expressions.

No node of the IR has a complex dtype. The builders of operators.py hand complex operands to the
functions here, which spell each operator out in real arithmetic, so no later pass knows of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from . import operators
from .dtype import COMPLEX64, DType, as_dtype, complex_of
from .errors import ExpressionError
from .expr import Expr, Var
from .operand import Operand
from .operators import COMPLEX_TYPES
from .stated import stated

_REMEDY = "apply it to the parts, `.real` and `.imag`"


class ComplexValue(Operand):
    """An element of a complex tensor."""

    __slots__ = ("dtype", "imag", "readings", "real")

    def __init__(self, real: Any, imag: Any):
        parts = operators.promote(real, imag)
        self.dtype = complex_of(parts[0].dtype)
        self.real, self.imag = (operators.cast(each, self.dtype.part) for each in parts)
        self.readings = None

    @property
    def variables(self) -> frozenset[Var]:
        return self.real.variables | self.imag.variables

    @property
    def reads_memory(self) -> bool:
        return self.real.reads_memory or self.imag.reads_memory

    def conj(self) -> ComplexValue:
        return ComplexValue(self.real, -self.imag)

    def as_expr(self) -> Expr:
        raise ExpressionError(f"this operation is not defined on {self.dtype}", _REMEDY)

    def __bool__(self) -> bool:
        return bool(self.as_expr())

    def __repr__(self) -> str:
        return f"complex({self.real}, {self.imag})"


COMPLEX_TYPES.add(ComplexValue)


def _dtype_of(value: Any) -> DType:
    """As with floats, a literal is narrow beside other values, and keeps its full precision."""
    if isinstance(value, complex):
        return COMPLEX64
    own = value if type(value) in COMPLEX_TYPES else operators.as_expr(value)
    return as_dtype(own.dtype)


def cast(value: Any, dtype: DType) -> Any:
    """To or from a complex dtype. The imaginary part is never dropped without being asked."""
    if type(value) not in COMPLEX_TYPES:
        return ComplexValue(operators.cast(value, dtype.part), operators.zero(dtype.part))
    real, imag = (operators.cast(x, dtype.part) for x in (value.real, value.imag))
    if dtype.is_complex:
        return ComplexValue(real, imag)
    if not dtype.is_bool:
        raise ExpressionError(f"a {_dtype_of(value)} value is used as a {dtype}", _REMEDY)
    return real | imag


def promote(*values: Any) -> list[Any]:
    dtype = reduce(operators.common_dtype, map(_dtype_of, values))
    return [cast(each, dtype) for each in values]


def select(condition: Expr, taken: Any, otherwise: Any, operator: str) -> Any:
    a, b = promote(taken, otherwise)
    pairs = ((a.real, b.real), (a.imag, b.imag))
    return ComplexValue(*(operators.select(condition, *pair, operator) for pair in pairs))


def _quotient(a: ComplexValue, b: ComplexValue) -> ComplexValue:
    """Smith's division, which never squares a part of the divisor."""
    is_flat = _call("abs", b.real) >= _call("abs", b.imag)
    large, small, first, second = (
        operators.select(is_flat, *pair)
        for pair in ((b.real, b.imag), (b.imag, b.real), (a.real, a.imag), (a.imag, a.real))
    )
    ratio = operators.select(large == 0, large, small / large)
    scale = large + small * ratio
    imag = (second - first * ratio) / scale
    return ComplexValue((first + second * ratio) / scale, operators.select(is_flat, imag, -imag))


def binary(operator: str, left: Any, right: Any) -> Any:
    a, b = promote(left, right)
    if operator in ("add", "sub"):
        pairs = ((a.real, b.real), (a.imag, b.imag))
        return ComplexValue(*(operators.binary(operator, *pair) for pair in pairs))
    if operator in ("mul", "div") and type(right) not in COMPLEX_TYPES:
        return ComplexValue(*(operators.binary(operator, x, b.real) for x in (a.real, a.imag)))
    if operator == "mul" and type(left) not in COMPLEX_TYPES:
        return binary(operator, right, left)
    if operator == "mul":
        return ComplexValue(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
    if operator == "div":
        return _quotient(a, b)
    if operator in ("eq", "ne"):
        same = (a.real == b.real) & (a.imag == b.imag)
        return same if operator == "eq" else ~same
    raise ExpressionError(f"{operator} is not defined on {a.dtype}", _REMEDY)


def _call(name: str, *values: Any) -> Expr:
    return operators.unary(name, *values) if name == "abs" else operators.function(name, *values)


def _times_i(z: ComplexValue) -> ComplexValue:
    return ComplexValue(-z.imag, z.real)


def _over_i(z: ComplexValue) -> ComplexValue:
    return ComplexValue(z.imag, -z.real)


def _turned(first: str, second: str, z: ComplexValue) -> ComplexValue:
    """first(x) cos(y) + i second(x) sin(y). On the real axis it stays real, even if infinite."""
    imag = operators.select(z.imag == 0, z.imag, _call(second, z.real) * _call("sin", z.imag))
    return ComplexValue(_call(first, z.real) * _call("cos", z.imag), imag)


def _log(z: ComplexValue) -> ComplexValue:
    return ComplexValue(
        _call("log", _call("hypot", z.real, z.imag)), _call("atan2", z.imag, z.real)
    )


def _log1p(z: ComplexValue) -> ComplexValue:
    far = _log(ComplexValue(z.real + 1, z.imag))
    near = 0.5 * _call("log1p", z.real * (z.real + 2) + z.imag * z.imag)
    is_near = _call("abs", z.real) + _call("abs", z.imag) < 0.5
    return ComplexValue(operators.select(is_near, near, far.real), far.imag)


def _sqrt(z: ComplexValue) -> ComplexValue:
    """The larger part comes from a sum without cancellation, and the other from a division."""
    height = _call("abs", z.imag)
    large = _call("sqrt", 0.5 * _call("abs", z.real) + 0.5 * _call("hypot", z.real, z.imag))
    small = operators.select(height == 0, height, 0.5 * height / large)
    large, small = (operators.select(height == math.inf, height, x) for x in (large, small))
    real, imag = (operators.select(z.real < 0, *x) for x in ((small, large), (large, small)))
    return ComplexValue(real, _call("copysign", imag, z.imag))


def _tanh(z: ComplexValue) -> ComplexValue:
    """From the tangents of the two parts, so that nothing overflows."""
    u, t, inverse = _call("tanh", z.real), _call("tan", z.imag), 1 / _call("cosh", z.real)
    scale = 1 + (u * t) * (u * t)
    return ComplexValue(u * (1 + t * t) / scale, t * inverse * inverse / scale)


def _power(base: ComplexValue, exponent: ComplexValue) -> Any:
    general = _turned("exp", "exp", binary("mul", exponent, _log(base)))
    at_zero = operators.select((base == 0) & (exponent.real > 0), 0, general)
    return operators.select(exponent == 0, 1, at_zero)


def _asinh(z: ComplexValue) -> ComplexValue:
    return _over_i(_asin(_times_i(z)))


def _roots(z: ComplexValue) -> tuple[ComplexValue, ComplexValue]:
    """sqrt(1 - z) and sqrt(1 + z), from which Kahan builds the inverse functions."""
    return _sqrt(ComplexValue(1 - z.real, -z.imag)), _sqrt(ComplexValue(1 + z.real, z.imag))


def _asin(z: ComplexValue) -> ComplexValue:
    a, b = _roots(z)
    real = _call("atan2", z.real, a.real * b.real - a.imag * b.imag)
    return ComplexValue(real, _call("asinh", a.real * b.imag - a.imag * b.real))


def _acos(z: ComplexValue) -> ComplexValue:
    a, b = _roots(z)
    imag = _call("asinh", b.real * a.imag - b.imag * a.real)
    return ComplexValue(2 * _call("atan2", a.real, b.real), imag)


def _acosh(z: ComplexValue) -> ComplexValue:
    angle = _acos(z)
    return ComplexValue(_call("abs", angle.imag), _call("copysign", angle.real, z.imag))


def _atanh(z: ComplexValue) -> Any:
    return (_log1p(z) - _log1p(ComplexValue(-z.real, -z.imag))) * 0.5


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "neg": lambda z: ComplexValue(-z.real, -z.imag),
    "abs": lambda z: _call("hypot", z.real, z.imag),
    "exp": lambda z: _turned("exp", "exp", z),
    "log": _log,
    "log2": lambda z: _log(z) / math.log(2),
    "log10": lambda z: _log(z) / math.log(10),
    "log1p": _log1p,
    "sqrt": _sqrt,
    "rsqrt": lambda z: 1 / _sqrt(z),
    "pow": _power,
    "sinh": lambda z: _turned("sinh", "cosh", z),
    "cosh": lambda z: _turned("cosh", "sinh", z),
    "tanh": _tanh,
    "sin": lambda z: _over_i(_turned("sinh", "cosh", _times_i(z))),
    "cos": lambda z: _turned("cosh", "sinh", _times_i(z)),
    "tan": lambda z: _over_i(_tanh(_times_i(z))),
    "sigmoid": lambda z: _tanh(z * 0.5) * 0.5 + 0.5,
    "asin": _asin,
    "acos": _acos,
    "atan": lambda z: _over_i(_atanh(_times_i(z))),
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "isnan": lambda z: _call("isnan", z.real) | _call("isnan", z.imag),
    "isinf": lambda z: _call("isinf", z.real) | _call("isinf", z.imag),
    "isfinite": lambda z: _call("isfinite", z.real) & _call("isfinite", z.imag),
}

# The formulas above branch on the axes, across which the functions are smooth. From the arguments
# to the derivative for each.
_DERIVATIVES: dict[str, Callable[..., list[Any]]] = {
    "exp": lambda z: [function("exp", z)],
    "sqrt": lambda z: [0.5 / function("sqrt", z)],
    "rsqrt": lambda z: [-0.5 / (z * function("sqrt", z))],
    "pow": lambda z, w: [
        operators.select((w == 0) & (z == 0), 0, w * function("pow", z, w - 1)),
        operators.select((z == 0) & (w.real >= 0), 0, function("pow", z, w) * _log(z)),
    ],
    "sinh": lambda z: [function("cosh", z)],
    "cosh": lambda z: [function("sinh", z)],
    "sin": lambda z: [function("cos", z)],
    "cos": lambda z: [-function("sin", z)],
    "asin": lambda z: [_over_roots(z)],
    "acos": lambda z: [-_over_roots(z)],
    "asinh": lambda z: [_over_roots(_times_i(z))],
    "acosh": lambda z: [function("rsqrt", z - 1) * function("rsqrt", z + 1)],
}


def _over_roots(z: ComplexValue) -> Any:
    return function("rsqrt", ComplexValue(1 - z.real, -z.imag)) * function("rsqrt", z + 1)


@dataclass(frozen=True)
class _Slopes:
    """Those of one part of a function, by the Cauchy-Riemann equations."""

    name: str
    is_imaginary: bool

    def __call__(self, value: Expr, *parts: Expr) -> list[Expr]:
        slopes = _DERIVATIVES[self.name](*map(ComplexValue, parts[::2], parts[1::2]))
        pairs = ((d.imag, d.real) if self.is_imaginary else (d.real, -d.imag) for d in slopes)
        return [each for pair in pairs for each in pair]


def function(name: str, *values: Any) -> Any:
    """A math function, on its principal branch."""
    operands = promote(*values)
    if name not in _FUNCTIONS:
        raise ExpressionError(f"{name} is not defined on {operands[0].dtype}", _REMEDY)
    value = _FUNCTIONS[name](*operands)
    if name not in _DERIVATIVES:
        return value
    parts = [part for each in operands for part in (each.real, each.imag)]
    return ComplexValue(
        stated(value.real, _Slopes(name, False), *parts),
        stated(value.imag, _Slopes(name, True), *parts),
    )

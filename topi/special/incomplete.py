"""The regularised incomplete gamma and beta functions.

Every lane does the same work. Series and continued fractions of a fixed length serve small
parameters and the tails, and Temme's expansion about the peak serves the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from ... import te
from ...ir.expr import Expr, constant
from ...ir.operators import select
from ...ir.stated import differentiated_as
from ...te.error_function import scaled_erfc
from ...te.fitted import at_most, fitted, polynomial
from ..roles import roles
from . import gamma_tables as tables
from .gamma import log_gamma_of_next, positive_log_gamma, stirling_remainder
from .pieces import in_double


class _Lengths(NamedTuple):
    series: int
    alternating: int
    fraction: int
    saddle: int


_LENGTHS = {32: _Lengths(26, 13, 18, 14), 64: _Lengths(44, 22, 60, 30)}
_SADDLE_FROM = 12
# A continued fraction converges slowly for an argument below this.
_FRACTION_FROM = 1.5


def _log_excess(ratio: Expr, excess: Expr, bits: int) -> Expr:
    """excess - log(ratio), where ratio = 1 + excess and both are given accurately."""
    near = excess * excess * fitted(tables.LOG_EXCESS, excess, bits)
    far = excess - te.log(at_most(ratio, 1e308))
    return select(_is_fitted(excess), near, far)


def _is_fitted(excess: Expr) -> Expr:
    return (excess > -0.375) & (excess < 0.625)


def _curvature(ratio: Expr, excess: Expr, bits: int) -> Expr:
    """`_log_excess` over the square of the excess."""
    far = _log_excess(ratio, excess, bits) / (excess * excess)
    return select(_is_fitted(excess), fitted(tables.LOG_EXCESS, excess, bits), far)


def _saddle_tail(
    size: Expr, decay: Expr, signed_root: Expr, is_upper: Expr, terms: Sequence[Any], bits: int
) -> Expr:
    """The mass beyond a point whose density is exp(-decay) of the peak's, away from the peak.

    `signed_root` squares to `decay` and is positive above the peak, through which it is smooth.
    """
    root = differentiated_as(te.sqrt(decay), select(is_upper, signed_root, -signed_root))
    inverse = 1 / size
    distance = differentiated_as(te.sqrt(2 * decay / size), root * te.sqrt(2 * inverse))
    series: list[Any] = [*terms[1:]]
    for m in reversed(range(len(series) - 2)):
        series[m] = inverse * series[m + 2] * (m + 2) + series[m]
    rest = polynomial(select(is_upper, distance, -distance), series)
    rest = rest / ((1 + series[1] * inverse) * te.sqrt(2 * math.pi * size))
    return te.exp(-decay) * (0.5 * scaled_erfc(root, bits) + select(is_upper, rest, -rest))


def _is_near_peak(size: Expr, decay: Expr) -> Expr:
    return (size >= _SADDLE_FROM) & (2 * decay <= size)


def _lower_series(a: Expr, x: Expr, length: int) -> Expr:
    """1 + x / (a + 1) * (1 + x / (a + 2) * ...), as one fraction that is scaled to stay finite."""
    scale = 1 / (a + 1)
    start, step = a * scale, x * scale
    top = bottom = constant(a.dtype, 1)
    for n in range(length, 0, -1):
        bottom = bottom * (scale * n + start)
        top = step * top + bottom
    return top / bottom


def _upper_fraction(a: Expr, x: Expr, length: int) -> Expr:
    """Legendre's 1 / (x + 1 - a + 1 (a - 1) / (x + 3 - a + ...)), in the same way."""
    scale = 1 / x
    start, square = (x - a) * scale, scale * scale
    top, bottom = scale * (2 * length + 1) + start, constant(a.dtype, 1)
    for n in range(length, 0, -1):
        top, bottom = (scale * (2 * n - 1) + start) * top + (a - n) * (square * n) * bottom, top
    return scale * bottom / top


def _small_upper(a: Expr, x: Expr, bits: int) -> Expr:
    """The upper function of small arguments, where 1 - igamma would cancel."""
    exponent = a * te.log(x) - log_gamma_of_next(a, bits)
    power = te.exp(exponent)
    near = exponent * fitted(tables.EXPM1, exponent, bits)
    top, bottom = constant(a.dtype, 0), constant(a.dtype, 1)
    for n in range(_LENGTHS[bits].alternating, 0, -1):
        top, bottom = (bottom * (1 / math.factorial(n)) - x * top * (a + n)), bottom * (a + n)
    return a * power * x * top / bottom - select(te.abs(exponent) < 0.5, near, power - 1)


def _incomplete_gamma(wants_upper: bool, bits: int, a: Expr, x: Expr) -> Expr:
    lengths = _LENGTHS[bits]
    excess = (x - a) / a
    decay = select(excess == math.inf, x, a * _log_excess(x / a, excess, bits))
    density = te.exp(-decay - stirling_remainder(a, bits)) * te.sqrt(a * (0.5 / math.pi))
    terms = [math.fsum(row) for row in tables.SADDLE[: lengths.saddle + 1]]
    is_near = _is_near_peak(a, decay)
    is_upper = (x > a) & (x > _FRACTION_FROM)
    factor = select(
        is_upper, _upper_fraction(a, x, lengths.fraction), _lower_series(a, x, lengths.series) / a
    )
    root = excess * te.sqrt(a * _curvature(x / a, excess, bits))
    tail = select(is_near, _saddle_tail(a, decay, root, is_upper, terms, bits), density * factor)
    if wants_upper:
        is_small = (a < 1) & (x <= _FRACTION_FROM)
        value = select(is_upper, tail, select(is_small, _small_upper(a, x, bits), 1 - tail))
    else:
        value = select(is_upper, 1 - tail, at_most(tail, 1))
    is_none, is_all = (x == 0) | (a == math.inf), (a == 0) | (x == math.inf)
    start = te.power(x, a) * te.exp(-x - positive_log_gamma(a + 1)) * _lower_series(a, x, 3)
    start = select(a == math.inf, 0, start)
    none = differentiated_as(
        constant(a.dtype, int(wants_upper)), 1 - start if wants_upper else start
    )
    value = select(is_none, none, select(is_all, float(not wants_upper), value))
    return select((a >= 0) & (x >= 0) & ~(is_none & is_all), value, math.nan)


def _beta_fraction(a: Expr, b: Expr, x: Expr, y: Expr, lack: Expr, length: int) -> Expr:
    """What divides x**a y**b / B(a, b) to give the lower tail. `lack` is a y - b x."""

    def inverse(n: int) -> Expr:
        return 1 / (a + (2 * n - 1))

    def shared(n: int) -> Expr:
        return (b - n) * x * n * inverse(n)

    def denominator(n: int) -> Expr:
        if not n:
            return a * inverse(1) * (lack + 1)
        return (a + n) * inverse(n + 1) * ((y + 1) * n + (lack + 1)) + (shared(n) + n)

    value = denominator(length)
    for n in range(length, 0, -1):
        numerator = (a + (n - 1)) * inverse(n) * ((a + b + (n - 1)) * x) * shared(n)
        value = numerator / value + denominator(n - 1)
    return value


def _beta_start(a: Expr, b: Expr, x: Expr) -> Expr:
    """The first terms of the series about x = 0."""
    scale = positive_log_gamma(a + b) - positive_log_gamma(a + 1) - positive_log_gamma(b)
    series = 1 + (a + b) / (a + 1) * x * (1 + (a + b + 1) / (a + 2) * x)
    result: Expr = te.power(x, a) * te.power(1 - x, b) * te.exp(scale) * series
    return result


def _incomplete_beta(bits: int, a: Expr, b: Expr, x: Expr) -> Expr:
    lengths, total, y = _LENGTHS[bits], a + b, 1 - x
    size, lack = a * (b / total), a * y - b * x
    decay = a * _log_excess(x * (total / a), -lack / a, bits)
    decay = decay + b * _log_excess(y * (total / b), lack / b, bits)
    remainders = [stirling_remainder(each, bits) for each in (total, a, b)]
    density = te.exp(remainders[0] - remainders[1] - remainders[2] - decay)
    density = density * te.sqrt(size * (0.5 / math.pi))
    skew = (b - a) / total
    terms = [polynomial(skew * skew, row) for row in tables.SADDLE[: lengths.saddle + 1]]
    terms[1::2] = [skew * term for term in terms[1::2]]
    is_near = _is_near_peak(size, decay)
    is_upper = select(is_near, lack < 0, lack < _FRACTION_FROM * (x - y))
    pairs = ((b, a), (a, b), (y, x), (x, y), (-lack, lack))
    first, second, left, right, gap = (select(is_upper, *pair) for pair in pairs)
    far = density / _beta_fraction(first, second, left, right, gap, lengths.fraction)
    curvature = _curvature(x * (total / a), -lack / a, bits) / a
    curvature = curvature + _curvature(y * (total / b), lack / b, bits) / b
    near = _saddle_tail(size, decay, -lack * te.sqrt(curvature), is_upper, terms, bits)
    tail = at_most(select(is_near, near, select(density == 0, density, far)), 1)
    end = differentiated_as(x, select(x == 0, _beta_start(a, b, x), 1 - _beta_start(b, a, y)))
    value = select((x == 0) | (x == 1), end, select(is_upper, 1 - tail, tail))
    return select((a > 0) & (b > 0) & (x >= 0) & (x <= 1), value, math.nan)


@roles(operands="x")
def igamma(a: Any, x: Any) -> Any:
    """The integral of t**(a - 1) exp(-t) from 0 to x, over gamma(a)."""
    return in_double("igamma", partial(_incomplete_gamma, False), a, x)


@roles(operands="x")
def igammac(a: Any, x: Any) -> Any:
    """1 - igamma(a, x), accurate also where it is tiny."""
    return in_double("igammac", partial(_incomplete_gamma, True), a, x)


@roles(operands="x")
def betainc(a: Any, b: Any, x: Any) -> Any:
    """The integral of t**(a - 1) (1 - t)**(b - 1) from 0 to x, over that from 0 to 1."""
    return in_double("betainc", _incomplete_beta, a, b, x)

"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function."""

from __future__ import annotations

import math
from typing import Any

from ... import te
from ...ir.expr import Expr
from ...ir.operators import function, select
from ...te.fitted import fitted
from ..roles import roles
from . import gamma_tables as tables
from .pieces import in_double, of_one

_STIRLING_FROM = 8
_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
# By format: the terms of zeta that are added one by one, and those of the Euler-Maclaurin tail.
_ZETA_TERMS = {32: (4, 6), 64: (9, 12)}


def _sine_over_pi(x: Expr) -> Expr:
    """sin(pi x) / pi, for |x| up to 1/2."""
    return x * fitted(tables.SINE, x * x)


def _small_log_gamma(x: Expr, bits: int | None) -> Expr:
    """lgamma(x) from 1 to 8, and lgamma(1 + x) below 1, with exact factors for the two zeros."""
    below = x < 1
    zeros = (x - 1) * select(below, x, x - 2)
    return zeros * fitted(tables.LOG_GAMMA, select(below, x + 1, x), bits)


def log_gamma_of_next(x: Expr, bits: int) -> Expr:
    """lgamma(1 + x) for x from 0 to 8, without rounding the sum."""
    return _small_log_gamma(x, bits) + select(x < 1, 0, te.log(x))


def _stirling_series(x: Expr, bits: int | None) -> Expr:
    inverse = 1 / x
    return fitted(tables.STIRLING, inverse * inverse, bits) * inverse


def stirling_remainder(x: Expr, bits: int) -> Expr:
    """What Stirling's formula lacks of lgamma(x), for any positive x."""
    power = select(x < 1, x + 0.5, x - 0.5)
    small = _small_log_gamma(x, bits) - power * te.log(x) + (x - _HALF_LOG_TWO_PI)
    return select(x < _STIRLING_FROM, small, _stirling_series(x, bits))


def positive_log_gamma(x: Expr, bits: int | None = None) -> Expr:
    logarithm = te.log(x)
    small = _small_log_gamma(x, bits) - select(x < 1, logarithm, 0)
    large = (x - 0.5) * (logarithm - 1) + (_stirling_series(x, bits) + (_HALF_LOG_TWO_PI - 0.5))
    return select(x < _STIRLING_FROM, small, large)


def _log_gamma(x: Expr) -> Expr:
    size = te.abs(x)
    positive = positive_log_gamma(size)
    # The logarithm is slow at zero, so lanes that need no reflection give it something else.
    sine = select(x < 0, te.abs(_sine_over_pi(size - te.round(size))), 1)
    reflected = -te.log(sine) - (te.log(size) + positive)
    return select(size == math.inf, size, select(x < 0, reflected, positive))


def _digamma(x: Expr, bits: int | None = None) -> Expr:
    size = te.abs(x)
    below, inverse = size < 1, 1 / size
    short, rest = tables.DIGAMMA_ROOT
    from_root = select(below, size - (short - 1), size - short) - rest
    small = from_root * fitted(tables.DIGAMMA_NEAR, select(below, size + 1, size), bits)
    series = fitted(tables.DIGAMMA_FAR, inverse * inverse, bits)
    base = select(size < _STIRLING_FROM, small, te.log(size) - inverse * (series * inverse + 0.5))
    fraction = size - te.round(size)
    cotangent = math.pi * _sine_over_pi(0.5 - te.abs(fraction)) / _sine_over_pi(fraction)
    reflected = select(fraction == 0, math.nan, select(below, base, base + inverse) + cotangent)
    return select(x < 0, reflected, select(below, base - 1 / x, base))


def _scaled_zeta(bits: int, s: Expr, q: Expr, unit: Expr) -> Expr:
    """The sum of ((q + k) / unit) ** -s over all k from 0, for a positive q."""
    direct, corrections = _ZETA_TERMS[bits]
    bases = [(q + k if k else q) / unit for k in range(direct + 1)]
    *terms, last = (te.exp(-s * te.log(x)) if bits == 32 else te.power(x, -s) for x in bases)
    end = q + direct
    inverse = 1 / end
    series: Any = tables.BERNOULLI[corrections - 1]
    for n in reversed(range(1, corrections)):
        growth = (s + (2 * n - 1)) * (s + 2 * n) * (inverse * inverse)
        series = growth * series + tables.BERNOULLI[n - 1]
    total = select(last == 0, last, last * (end / (s - 1) + 0.5 + s * inverse * series))
    for term in reversed(terms):
        total = total + term
    return total


def _zeta(bits: int, s: Expr, q: Expr, unit: Expr) -> Expr:
    """zeta(s, q) * unit ** s. The terms below zero are the difference of two more such sums."""
    fraction, negative = q - te.floor(q), q < 0
    above = _scaled_zeta(bits, s, select(negative, fraction, q), unit)
    nearest = _scaled_zeta(bits, s, te.ceil(q) - q, unit)
    below = nearest - _scaled_zeta(bits, s, te.abs(q) + 1, unit)
    signed = select(te.floor(s * 0.5) * 2 == s, below, -below)
    whole = te.if_then_else(negative, select(te.floor(s) == s, above + signed, math.nan), above)
    is_pole = (s == 1) | ((q <= 0) & (fraction == 0))
    return select(s >= 1, select(is_pole, math.inf, whole), math.nan)


def _polygamma(bits: int, n: Expr, x: Expr) -> Expr:
    # n! goes into each term, as the factorial may overflow, or the sum underflow, on its own.
    s = n + 1
    if bits == 32:
        size = _zeta(bits, s, x, te.exp(positive_log_gamma(s, 64) / s))
    else:
        logarithm = positive_log_gamma(s)
        power = te.round(logarithm / s * (1 / math.log(2)))
        size = _zeta(bits, s, x, function("exp2", power)) * te.exp(
            logarithm - power * s * math.log(2)
        )
    value = select(n == 0, _digamma(x, bits), select(te.floor(n * 0.5) * 2 == n, -size, size))
    return select((n >= 0) & (te.floor(n) == n), value, math.nan)


@roles(operands="x")
def lgamma(x: Any) -> Any:
    """The logarithm of the absolute value of the gamma function."""
    return of_one("lgamma", _log_gamma, x)


@roles(operands="x")
def digamma(x: Any) -> Any:
    """The derivative of `lgamma`. It is NaN at the negative integers."""
    return of_one("digamma", _digamma, x)


@roles(operands="x")
def polygamma(n: Any, x: Any) -> Any:
    """The derivative of order `n` of `digamma`. It is NaN unless `n` is one of 0, 1, 2, ..."""
    return in_double("polygamma", _polygamma, n, x)


@roles(operands="x")
def zeta(x: Any, q: Any = 1.0) -> Any:
    """The sum of (q + k) ** -x over all k from 0, for x above 1: Riemann's function if q is 1.

    A negative `q` needs a whole `x`.
    """
    return in_double("zeta", lambda bits, s, a: _zeta(bits, s, a, te.const(1, s.dtype)), x, q)

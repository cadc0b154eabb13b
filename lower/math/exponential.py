"""Exponentials, and the functions that are made from one."""

from __future__ import annotations

import math

from . import coefficients
from .pairs import Pair, exact_product, ordered_sum
from .value import (
    Value,
    multiply_add,
    nearest_integer,
    odd_series,
    polynomial,
    power_of_two,
    select,
)

_LN2 = math.log(2)


def _saturate(x: Value, per_doubling: float) -> Value:
    """Clamp well past overflow and underflow, but within the reach of `_scale`."""
    limit = (2 * x.format.bias - 8) * per_doubling
    return x.clamp(-limit, limit)


def _scale(x: Value, twice_biased: Value) -> Value:
    """x * 2**n, from n + 2 * bias. With two factors, overflow and subnormals need no test."""
    fraction_bits = x.format.fraction_bits
    first = (twice_biased.reinterpret(f"uint{x.format.bits}") >> 1).as_integer() << fraction_bits
    second = (twice_biased << fraction_bits) - first
    return x * first.as_float() * second.as_float()


def _reduce(x: Value, offset: int) -> tuple[Value, Value]:
    """x - n * log(2), which is small, and an integer that ends in n + offset."""
    doublings, biased = nearest_integer(x, 1 / _LN2, offset)
    for part in x.row(coefficients.LN2):
        x = multiply_add(doublings, -part, x)
    return x, biased


def exp(x: Value, halvings: int = 0) -> Value:
    """exp(x) / 2**halvings, which may be finite when exp(x) is not."""
    rest, biased = _reduce(_saturate(x, _LN2), 2 * x.format.bias - halvings)
    return _scale(polynomial(rest, (1, 1, *x.row(coefficients.EXP))), biased)


def exp_by_ldexp(x: Value) -> Value:
    """The same bits as `exp`, for a processor on which `ldexp` is one instruction."""
    x = _saturate(x, _LN2)
    doublings, _ = nearest_integer(x, 1 / _LN2, 2 * x.format.bias)
    rest, _ = _reduce(x, 2 * x.format.bias)
    # Scaling to zero by underflow takes a hundred cycles, and masked scores do it all the time.
    vanishes = x < -(x.format.bias + x.format.fraction_bits + 1) * _LN2
    mantissa = select(vanishes, 0, polynomial(rest, (1, 1, *x.row(coefficients.EXP))))
    return mantissa.apply("ldexp", doublings.cast("int32"))


def exp2(x: Value) -> Value:
    x = _saturate(x, 1)
    doublings, biased = nearest_integer(x, offset=2 * x.format.bias)
    return _scale(polynomial(x - doublings, (1, *x.row(coefficients.EXP2))), biased)


def exp_of_pair(argument: Pair) -> Value:
    """Accurate enough that a result which the format can hold comes out exactly."""
    x = _saturate(argument.high, _LN2)
    low = select(x.equals(argument.high), argument.low, 0)
    doublings, biased = nearest_integer(x, 1 / _LN2, 2 * x.format.bias)
    ln2_high, ln2_low = x.row(coefficients.LN2)
    rest = ordered_sum(
        multiply_add(doublings, -ln2_high, x), multiply_add(doublings, -ln2_low, low)
    )
    head = ordered_sum(x.like(1), rest.high)
    curve = polynomial(rest.high, x.row(coefficients.EXP))
    tail = multiply_add(rest.high * rest.high, curve, multiply_add(rest.low, head.high, head.low))
    return _scale(head.high + tail, biased)


def exp10(x: Value) -> Value:
    x = _saturate(x, math.log10(2))
    ln10_high, ln10_low = x.row(coefficients.LN10)
    product = exact_product(x, ln10_high)
    return exp_of_pair(Pair(product.high, multiply_add(x, ln10_low, product.low)))


def sigmoid(x: Value) -> Value:
    """1 / (1 + 2**n * exp(r)), where exp(r) = (e + r) / (e - r) for the even e = r * coth(r / 2).

    That needs a third of the terms of exp's polynomial, and the division was due anyway.
    """
    bias, precision = x.format.bias, x.format.precision
    # Shrinking both sides of the quotient keeps the divisor finite while the result is subnormal.
    shrink = 2 * precision + 8
    x = x.clamp(-(bias + 2 * precision) * _LN2, (precision + 4) * _LN2)
    rest, biased = _reduce(-x, bias - shrink)
    terms = [2 * term / 4**power for power, term in enumerate((1, *x.row(coefficients.COTH)))]
    even = polynomial(rest * rest, terms)
    dividend = (even - rest) * 2.0**-shrink
    return dividend / multiply_add(even + rest, power_of_two(biased), dividend)


def tanh(x: Value) -> Value:
    """The addition formula at x = n * log(2) / 2 + r.

    tanh(x - r) is (2**n - 1) / (2**n + 1), and tanh(r) is r / e for the even e = r * coth(r).
    """
    limit = (x.format.precision + 4) * _LN2 / 2
    x = x.clamp(-limit, limit)
    doublings, biased = nearest_integer(x, 2 / _LN2, x.format.bias)
    # One part of log(2) is enough: tanh flattens faster than the error grows.
    rest = multiply_add(doublings, -_LN2 / 2, x)
    even = polynomial(rest * rest, (1, *x.row(coefficients.COTH)))
    if not x.has_fma:  # the products with e would each add a rounding
        rest, even = rest / even, x.like(1)
    power = power_of_two(biased)
    below, above = -(1 - power), power + 1  # the first is -0 for n = 0, which keeps tanh(-0)
    return multiply_add(below, even, above * rest) / multiply_add(above, even, below * rest)


def sinh(x: Value) -> Value:
    magnitude = abs(x)
    half = exp(magnitude, halvings=1)
    small = odd_series(magnitude, coefficients.SINH)
    return select(magnitude < 1, small, half - 0.25 / half).with_sign_of(x)


def cosh(x: Value) -> Value:
    half = exp(abs(x), halvings=1)
    return half + 0.25 / half

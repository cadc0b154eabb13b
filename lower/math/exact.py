"""Functions with one right answer that processors have no instruction for."""

from __future__ import annotations

import math

from .value import Value, multiply_add, nearest_integer, power_of_two, rarely, select


def ldexp(x: Value, exponent: Value) -> Value:
    bits, _, bias = x.format
    known = exponent.known
    if known is not None and -bias < known <= bias:
        return x * math.ldexp(1, int(known))
    # A step down stops short of the subnormals, unless the result is zero anyway, so that only
    # the last product rounds.
    down = 1 - bias + x.format.precision
    for _ in range(2):
        step = select(exponent > bias, bias, select(exponent <= -bias, down, exponent.like(0)))
        x = x * power_of_two((step + bias).cast(f"int{bits}"))
        exponent = exponent - step
    return x * power_of_two((exponent.clamp(1 - bias, bias) + bias).cast(f"int{bits}"))


def step_toward(start: Value, toward: Value, wide_start: Value, wide_toward: Value) -> Value:
    """`nextafter` in any format, given also the same numbers in one that can be compared."""
    pattern = start.as_integer()
    outward = (wide_start < wide_toward).equals(wide_start > 0)
    least = (toward.as_integer() & (1 << (start.expr.dtype.bits - 1))) | 1
    moved = select(wide_start.equals(0), least, select(outward, pattern + 1, pattern - 1))
    result = select(wide_start.is_nan(), start, moved.reinterpret(start.expr.dtype.scalar))
    return select(wide_start.equals(wide_toward) | wide_toward.is_nan(), toward, result)


def nextafter(start: Value, toward: Value) -> Value:
    return step_toward(start, toward, start, toward)


def sum_rounded_to_odd(left: Value, right: Value) -> Value:
    """The sum if it is exact, and otherwise whichever float beside it has an odd last bit.

    That is never a tie of a narrower format, so narrowing it is like rounding the exact sum.
    """
    total = left + right
    from_right = total - left
    error = (left - (total - from_right)) + (right - from_right)  # NaN if the sum is not finite
    pattern = total.as_integer()
    toward_zero = select((error < 0).equals(total < 0), pattern, pattern - 1)
    return select(abs(error) > 0, (toward_zero | 1).as_float(), total)


def fma_through_float64(*operands: Value) -> Value:
    """For targets without the instruction. The product of two float32 values is exact there."""
    left, right, addend = (operand.cast("float64") for operand in operands)
    return sum_rounded_to_odd(left * right, addend).cast("float32")


def _significand_and_exponent(magnitude: Value) -> tuple[Value, Value]:
    """Integers m and e such that the magnitude is m * 2**(e - bias - fraction_bits)."""
    pattern, fraction_bits = magnitude.as_integer(), magnitude.format.fraction_bits
    exponent = (pattern >> fraction_bits).at_least(1)
    return pattern - ((exponent - 1) << fraction_bits), exponent


def _long_remainder(dividend: Value, divisor: Value) -> Value:
    """The remainder of two magnitudes, the larger first, however far apart they are.

    It is that of the significands times a power of two, which repeated squaring finds.
    """
    _, fraction_bits, bias = dividend.format
    float_type = dividend.expr.dtype.scalar
    numerator, high_exponent = _significand_and_exponent(dividend)
    modulus, low_exponent = _significand_and_exponent(divisor)

    def product(left: Value, right: Value) -> Value:
        # The estimated quotient is off by a few at most, so the wrapped difference is the true one.
        estimate = left.cast(float_type) * right.cast(float_type) / modulus.cast(float_type)
        return (left * right - estimate.cast(modulus.expr.dtype.scalar) * modulus) % modulus

    distance = high_exponent - low_exponent
    squarings = (2 * bias // fraction_bits).bit_length()
    power = (distance.like(1) << (distance >> squarings)) % modulus
    for place in reversed(range(squarings)):
        power = product(power, power << ((distance >> place) & 1))
    remainder = product(power, numerator % modulus).cast(float_type)
    result = remainder * 2.0**-fraction_bits * power_of_two(low_exponent)
    return select((dividend < math.inf) & (divisor > 0), result, math.nan)


def fmod(x: Value, y: Value) -> Value:
    dividend, divisor = abs(x), abs(y)
    remainder = _long_remainder(dividend, divisor)
    if x.has_fma:
        quotient = dividend / divisor
        rest = multiply_add(-nearest_integer(quotient)[0], divisor, dividend)
        short = select(rest < 0, rest + divisor, rest)
        remainder = rarely(~(quotient < 2.0 ** (x.format.precision - 2)), remainder, short)
    return select(dividend < divisor, dividend, remainder).with_sign_of(x)

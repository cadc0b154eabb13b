"""The Fourier transform of a length with small prime factors, as passes of butterflies (Stockham).

A pass splits each sequence into `radix` shorter ones, and stores their number as a new dimension.
Its element chooses among the outputs of one butterfly, so unrolling the choice shares their work.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from .. import te
from ..ir import operators
from ..ir.complex_value import ComplexValue
from ..ir.dtype import FLOAT64, INT64, DType
from ..ir.expr import Expr, Var
from ..ir.tensor import Tensor
from ..te.fitted import with_fused_products
from .stages import picked, stage
from .utils import unravel_index

# From (row, part, position) to a value.
Signal = Callable[[Any, Any, Any], Expr]

_RADICES = (8, 4, 2, 13, 11, 7, 5, 3)
# A longer row of rotations is the product of two short ones, which costs less than its cosines.
_LONGEST_DIRECT_ROW = 128


def small_radices(length: int) -> list[int] | None:
    """The radix of each pass, if the length has no other factors. The greatest come first."""
    radices = []
    for radix in _RADICES:
        while length > 1 and length % radix == 0:
            radices.append(radix)
            length //= radix
    if 2 in radices and radices.count(8) > 1:
        radices = [4 if x == 2 else x for x in radices[1:]] + [4]
    return sorted(radices, reverse=True) if length == 1 and radices else None


def unit_root(part: Any, power: Any, order: Any, dtype: DType) -> Expr:
    """A part of exp(-2 pi i power / order)."""
    quarters = (4 * operators.cast(power, INT64) + part * order) % (
        4 * operators.cast(order, INT64)
    )
    turn = quarters.astype(FLOAT64) / operators.cast(order, FLOAT64)
    return te.cos(turn * (math.pi / 2)).astype(dtype)


def rotations(steps: int, count: int, order: int, dtype: DType) -> Callable[[Any, Any], Any]:
    """From (k, p) to exp(-2 pi i (k + 1) p / order), for k below `steps` and p below `count`."""

    def table(extent: int, stride: int, kind: DType) -> Callable[[Any, Any], Any]:
        parts = stage(
            [steps, 2, extent],
            lambda i: unit_root(i[1], (i[0] + 1).astype(INT64) * i[2] * stride, order, kind),
            "dft_turns",
        )
        return lambda k, p: ComplexValue(parts[k, 0, p], parts[k, 1, p])

    if count <= _LONGEST_DIRECT_ROW:
        return table(count, 1, dtype)
    width = 1 << count.bit_length() // 2
    height = -(-count // width)
    coarse, fine = table(height, width, FLOAT64), table(width, 1, FLOAT64)

    def element(i: list[Var]) -> Expr:
        value = coarse(i[0], i[2]) * fine(i[0], i[3])
        return operators.select(i[1] > 0, value.imag, value.real).astype(dtype)

    parts = stage([steps, 2, height, width], element, "dft_turns")
    return lambda k, p: ComplexValue(*(parts[k, x, p // width, p % width] for x in (0, 1)))


def _rotated(value: Any, power: int, order: int) -> Any:
    """value * exp(-2 pi i power / order), for less than half a turn."""
    if 4 * power >= order and order % 4 == 0:
        return _rotated(ComplexValue(value.imag, -value.real), power - order // 4, order)
    if 8 * power == order:
        return ComplexValue(value.real + value.imag, value.imag - value.real) * math.sqrt(0.5)
    return value * cmath.rect(1, -2 * math.pi * power / order) if power else value


def _butterfly(values: Sequence[Any]) -> list[Any]:
    """The transform of a few complex values."""
    count, half = len(values), len(values) // 2
    if count % 2 == 0:
        even, odd = _butterfly(values[::2]), _butterfly(values[1::2])
        pairs = [(even[k], _rotated(odd[k], k, count)) for k in range(half)]
        return [a + b for a, b in pairs] + [a - b for a, b in pairs]
    # Opposite samples meet the same cosine, and opposite sines.
    sums = [values[n] + values[-n] for n in range(1, half + 1)]
    differences = [values[n] - values[-n] for n in range(1, half + 1)]
    results = [reduce(te.add, sums, values[0])] * count
    for k in range(1, half + 1):
        angles = [2 * math.pi * k * n / count for n in range(1, half + 1)]
        even = reduce(te.add, map(te.multiply, sums, map(math.cos, angles)), values[0])
        rest: Any = reduce(te.add, map(te.multiply, differences, map(math.sin, angles)))
        turned = ComplexValue(rest.imag, -rest.real)
        results[k], results[-k] = turned + even, -turned + even
    return results


def _pass(read: Callable[..., Expr], shape: Sequence[Any], dtype: DType) -> Tensor:
    """`shape` is (rows, 2, length of the new sequences, radix, the earlier radices...)."""
    rest, radix = shape[2:4]
    turn = rotations(radix - 1, rest, rest * radix, dtype) if rest > 1 else None

    def element(i: list[Var]) -> Expr:
        row, part, p, k, *digits = i
        places = [q * rest + p for q in range(radix)]
        samples = [ComplexValue(*(read(row, x, j, *digits) for x in (0, 1))) for j in places]
        results = _butterfly(samples)
        if turn is not None:
            results[1:] = [value * turn(n, p) for n, value in enumerate(results[1:])]
        parts = [picked(k, [x.real for x in results]), picked(k, [x.imag for x in results])]
        given = [each for x in samples for each in (x.real, x.imag)]
        return with_fused_products(picked(part, parts), given)

    return stage(shape, element, "dft_pass")


def by_butterflies(signal: Signal, rows: Any, radices: Sequence[int], dtype: DType) -> Signal:
    """The forward transform of each row."""
    read: Callable[..., Expr] = signal
    for done in range(1, len(radices) + 1):
        read = _pass(read, [rows, 2, math.prod(radices[done:]), *radices[:done][::-1]], dtype)
    return lambda row, part, k: read(row, part, 0, *unravel_index(k, radices[::-1]))

"""Reading a tensor between its elements."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import te
from ..ir.dtype import FLOAT32, FLOAT64, DType, as_dtype
from ..ir.expr import Expr
from ..ir.operators import cast, select
from ..ir.requirements import exact
from .integers import saturated
from .operands import Operands
from .stages import accumulator, clamped

# The elements that a coordinate takes along one dimension: an index and a weight for each.
Taps = list[tuple[Expr, Expr]]

# Coordinates beyond this are far outside any image, and neighbours of it do not wrap.
_FARTHEST = 2**30


def working_dtype(dtype: DType) -> DType:
    """The float that values of `dtype` are interpolated in."""
    if dtype.is_float:
        return accumulator(dtype)
    return FLOAT32 if dtype.bits <= 16 else FLOAT64


def converted(value: Expr, dtype: Any) -> Expr:
    """An interpolated value in `dtype`. An integer is the nearest that the dtype has."""
    return saturated(value, dtype) if as_dtype(dtype).is_integer else value.astype(dtype)


def check_pixels(operands: Operands, extent: Any, unless: Any = False) -> None:
    """Require that a dimension has a pixel to take, and none that `as_index` cannot reach."""
    operands.require((exact(extent) > 0) | unless, "data has no pixel to take")
    operands.require(exact(extent) < _FARTHEST, f"an extent must be less than {_FARTHEST}")


def added(terms: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.add, terms)


def weighted(pairs: Sequence[tuple[Expr, Expr]]) -> Expr:
    """The sum of the products of some pairs."""
    total = pairs[0][0] * pairs[0][1]
    for value, weight in pairs[1:]:
        total = te.fma(value, weight, total) if total.dtype.is_float else value * weight + total
    return total


def within(index: Any, extent: Any) -> Expr:
    return te.all(index >= 0, index < extent)


def as_index(whole: Expr) -> Expr:
    """The int32 of a float without a fraction."""
    result: Expr = te.max(te.min(whole.astype("int32"), _FARTHEST), -_FARTHEST)
    return result


def rounded_away(value: Expr) -> Expr:
    """The nearest whole number, with ties away from zero as in C."""
    whole = te.trunc(value)
    return select(te.abs(value - whole) >= 0.5, whole + select(value < 0, -1, 1), whole)


def linear_taps(coordinate: Expr) -> Taps:
    below = te.floor(coordinate)
    fraction = coordinate - below
    return [(as_index(below), 1 - fraction), (as_index(below) + 1, fraction)]


def cubic_taps(coordinate: Expr, alpha: float) -> Taps:
    """The four taps of Keys' cubic convolution, whose slope at a distance of 1 is `alpha`."""
    (index, rest), (_, fraction) = linear_taps(coordinate)
    slope = cast(alpha, coordinate.dtype)

    def near(distance: Expr) -> Expr:
        return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1

    weights = [slope * fraction * rest * rest, near(fraction), near(rest)]
    weights.append(slope * rest * fraction * fraction)
    return [(index + offset, weight) for offset, weight in enumerate(weights, -1)]


def clamped_taps(coordinate: Expr, extent: Any) -> Taps:
    """Linear taps, of which those outside the dimension take its nearest element."""
    return [(clamped(index, extent), weight) for index, weight in linear_taps(coordinate)]


def interpolated(read: Callable[[list[Expr]], Expr], taps: Sequence[Taps]) -> Expr:
    """The weighted sum of `read` over every choice of one tap in each dimension."""

    def along(indices: list[Expr]) -> Expr:
        if len(indices) == len(taps):
            return read(indices)
        return weighted([(along([*indices, index]), x) for index, x in taps[len(indices)]])

    return along([])

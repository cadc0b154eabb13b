"""Quantisation by ranges: the integers of a dtype stand for floats from `least` to `greatest`.

The two are numbers or tensors of one element, or, with `axis`, vectors along that axis. Each step
rounds as TensorFlow's does, so the integers are the same.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import te
from ...ir.dtype import FLOAT32, FLOAT64, INT32, INT64, DType, as_dtype
from ...ir.expr import Expr, Var
from ...ir.operators import cast, select
from ...ir.tensor import Tensor
from .. import tag
from ..interpolation import rounded_away
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, stage, widened

# Where `least` falls: on the lowest integer, on the nearest multiple of a step, or wherever a
# scale without an offset puts it.
_MODES = ("offset", "aligned", "scaled")
_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "away": rounded_away,
    "even": te.round,
    "up": lambda x: te.floor(x + 0.5),
}


def _between(value: Expr, least: Any, greatest: Any) -> Expr:
    result: Expr = te.max(te.min(value, greatest), least)
    return result


class _Ranges:
    """Parameters that are computed once for each range, and the elements that use them."""

    def __init__(
        self, name: str, data: Tensor, least: Any, greatest: Any, axis: Any, dtype: DType = FLOAT32
    ):
        self.operands = operands = Operands(name, data=data, least=least, greatest=greatest)
        self.data, self.dtype, shape = data, dtype, operands.shape("data")
        self.axes = [] if axis is None else [operands.axis("axis", axis, len(shape))]
        self.shape = [shape[each] for each in self.axes]

    def _bound(self, argument: str, place: list[Var]) -> Expr:
        if not self.axes:
            return self.operands.scalar(argument, self.dtype)
        self.operands.expect(argument, self.shape)
        return cast(self.operands.tensors[argument](place), self.dtype)

    def derive(self, names: str, function: Callable[[Expr, Expr], Sequence[Expr]]) -> list[Tensor]:
        def element(place: list[Var], number: int) -> Expr:
            return function(self._bound("least", place), self._bound("greatest", place))[number]

        return [
            stage(self.shape, lambda i: element(i, n), f"{self.operands.name}_{name}")
            for n, name in enumerate(names.split())
        ]

    def apply(self, function: Callable[..., Expr], parameters: Sequence[Tensor]) -> Tensor:
        def element(indices: list[Var]) -> Expr:
            place = [indices[each] for each in self.axes]
            return function(self.data(indices), *(each(place) for each in parameters))

        return stage(self.data.shape, element, self.operands.name, tag.BROADCAST)


def _limits(operands: Operands, dtype: Any) -> tuple[int, int]:
    checked = as_dtype(dtype)
    if not checked.is_integer or checked.bits > 32:
        raise operands.refuse(f"quantised values are integers of up to 32 bits, not {checked}")
    return checked.limits


def _widest_scale(low: int, high: int, least: Expr, greatest: Expr) -> tuple[Expr, Expr]:
    """For each end of a range, the greatest factor that keeps it within the integers."""
    largest = float(np.finfo(least.dtype.numpy).max)
    below, above = (
        select(end * float(limit) > 0, float(limit) / end, largest)
        for limit, end in ((low, least), (high, greatest))
    )
    return below, above


def _steps_per_unit(low: int, high: int, least: Expr, greatest: Expr) -> Expr:
    return select(greatest.equal(least), 0, float(high - low) / (greatest - least).astype(FLOAT64))


@roles(attributes="axis")
def quantize_range(
    data: Tensor,
    least: Any,
    greatest: Any,
    dtype: Any,
    mode: str = "offset",
    rounding: str = "away",
    narrow: bool = False,
    axis: int | None = None,
    minimum_width: float = 0.01,
) -> list[Tensor]:
    """[integers of `dtype`, least, greatest], with the range that the integers stand for.

    The range is first widened to hold zero, and to `minimum_width` times the greater of 1 and its
    ends' magnitudes. With the `mode` "offset" its ends fall on those of the dtype; "aligned"
    shifts it so that zero is exact; "scaled" only multiplies, and leaves out the lowest integer if
    `narrow`. Ties round "away" from zero, to "even" or "up".
    """
    ranges = _Ranges("quantize_range", data, least, greatest, axis)
    ranges.operands.floats("data")
    ranges.operands.choice("mode", mode, _MODES)
    ranges.operands.choice("rounding", rounding, _ROUNDINGS)
    (low, high), nearest = _limits(ranges.operands, dtype), _ROUNDINGS[rounding]

    def parameters(start: Expr, end: Expr) -> list[Expr]:
        size = te.max(te.max(te.abs(start), te.abs(end)), 1)
        start = te.min(start, 0)
        end = te.max(te.max(end, start + size * cast(minimum_width, FLOAT32)), 0)
        if mode != "scaled":
            return [start, end, _steps_per_unit(low, high, start, end).astype(FLOAT32)]
        scale = te.min(*_widest_scale(low + bool(narrow), high, start, end))
        return [float(low + bool(narrow)) / scale, float(high) / scale, scale]

    def element(given: Expr, start: Expr, end: Expr, scale: Expr) -> Expr:
        value = given.astype(FLOAT32)
        if mode == "aligned":
            whole = nearest(value * scale) - (nearest(start * scale) - float(low))
        elif mode == "scaled":
            whole = nearest(_between(value, start, end) * scale)
        else:
            steps = (_between(value, start, end) - start) * scale
            whole = nearest(steps + float(low))
        # The greatest int32 is no float32, so the bound is the float just below it.
        return _between(whole, float(low), float(min(high, 2**31 - 128))).astype(dtype)

    found = ranges.derive("least greatest scale", parameters)
    return [ranges.apply(element, found), *found[:2]]


@roles(attributes="axis")
def dequantize_range(
    data: Tensor,
    least: Any,
    greatest: Any,
    mode: str = "offset",
    narrow: bool = False,
    axis: int | None = None,
    dtype: Any = "float32",
) -> Tensor:
    """The floats that the results of `quantize_range` stand for."""
    ranges = _Ranges("dequantize_range", data, least, greatest, axis)
    ranges.operands.choice("mode", mode, _MODES)
    low, high = _limits(ranges.operands, data.dtype)

    def parameters(start: Expr, end: Expr) -> list[Expr]:
        if mode == "scaled":
            step = end / float(high)
            step = te.max(start / float(low + bool(narrow)), step) if low else step
            return [step, cast(0, FLOAT32)]
        step = (end - start) / float(high - low)
        if mode == "aligned":
            start = select(end.equal(start), start, rounded_away(start / step) * step)
        return [step, start]

    def element(value: Expr, step: Expr, start: Expr) -> Expr:
        steps = value.astype(FLOAT32) - (0.0 if mode == "scaled" else float(low))
        return (steps * step + start).astype(dtype)

    return ranges.apply(element, ranges.derive("step start", parameters))


@roles()
def requantize_range(
    data: Tensor, least: Any, greatest: Any, new_least: Any, new_greatest: Any, dtype: Any = "uint8"
) -> Tensor:
    """int32 values of one range as 8-bit values of another, by way of 16 binary places."""
    ranges = _Ranges("requantize_range", data, least, greatest, None)
    wanted = Operands("requantize_range", new_least=new_least, new_greatest=new_greatest)
    low, high = _limits(ranges.operands, dtype)
    if data.dtype is not INT32 or high - low != 255:
        raise ranges.operands.refuse(f"it narrows int32 to 8 bits, not {data.dtype} to {dtype}")
    new_start, new_end = (wanted.scalar(each, FLOAT32) for each in wanted.tensors)
    unit = 2.0**16

    def in_steps(value: Expr) -> Expr:
        steps = value.astype(FLOAT64) * (255 * unit) / (new_end - new_start).astype(FLOAT64)
        return select(new_end.equal(new_start), 0, steps)

    def parameters(start: Expr, end: Expr) -> list[Expr]:
        scale = _steps_per_unit(low, high, new_start, new_end).astype(FLOAT32)
        middle = ((start + end) * 0.5 * scale * unit).astype(INT64)
        origin = rounded_away(in_steps(new_start)).astype(INT64)
        return [in_steps(end - start).astype(INT64), middle - origin + 2**15]

    def element(value: Expr, factor: Expr, offset: Expr) -> Expr:
        steps = (((value.astype(INT64) * factor) >> 32) + offset) >> 16
        return (_between(steps, 0, 255) + low).astype(dtype)

    return ranges.apply(element, ranges.derive("factor offset", parameters))


@roles(attributes="axis")
def fake_quantize(
    data: Tensor,
    least: Any,
    greatest: Any,
    bits: int = 8,
    narrow: bool = False,
    axis: int | None = None,
) -> Tensor:
    """`data` rounded to the nearest of 2 ** bits floats, or of one fewer if `narrow`.

    They are evenly spaced over the range, which is shifted so that zero is among them.
    """
    return to_levels(data, least, greatest, bits, narrow, axis, divides=False)


def to_levels(
    data: Tensor, least: Any, greatest: Any, bits: int, narrow: bool, axis: Any, divides: bool
) -> Tensor:
    """`fake_quantize`. Whether it `divides` by the step, or multiplies, decides close ties."""
    ranges = _Ranges("fake_quantize", data, least, greatest, axis)
    ranges.operands.floats("data")
    ranges.operands.choice("bits", bits, range(2, 17))
    low, high = float(bool(narrow)), 2.0**bits - 1

    def parameters(start: Expr, end: Expr) -> list[Expr]:
        step, is_empty = (end - start) / (high - low), start.equal(0) & end.equal(0)
        zero = rounded_away(_between(low - start / step, low, high))
        found = [(low - zero) * step, (high - zero) * step, (high - low) / (end - start)]
        return [select(is_empty, 0, each) for each in (*found, zero - low, step)]

    def element(value: Expr, start: Expr, end: Expr, scale: Expr, zero: Expr, step: Expr) -> Expr:
        rise = _between(value.astype(FLOAT32), start, end) - start
        steps = select(step.equal(0), 0, rise / step) if divides else rise * scale
        return cast(te.floor(steps - zero + 0.5) * step, data.dtype)

    return ranges.apply(element, ranges.derive("least greatest scale zero step", parameters))


def fake_quantize_scaled(
    data: Tensor,
    least: Any,
    greatest: Any,
    bits: int = 8,
    signed: bool = True,
    rounding: str = "even",
    narrow: bool = False,
    axis: int | None = None,
    clips: bool = True,
) -> Tensor:
    """`data` rounded to multiples of the least step at which integers of `bits` span the range.

    `narrow` leaves out the lowest signed integer. With `clips`, values stay among those integers.
    """
    dtype = accumulator(data.dtype) if isinstance(data, Tensor) else FLOAT32
    ranges = _Ranges("fake_quantize_scaled", data, least, greatest, axis, dtype)
    ranges.operands.floats("data")
    ranges.operands.choice("rounding", rounding, _ROUNDINGS)
    if ranges.operands.count("bits", bits) > 62:
        raise ranges.operands.refuse(f"bits must be at most 62, not {bits}")
    high = 2 ** (bits - bool(signed)) - 1
    low = -high - (not narrow) if signed else 0

    def parameters(start: Expr, end: Expr) -> list[Expr]:
        below, above = _widest_scale(low, high, start, end)
        by_start = below < above
        step = select(by_start, start / float(low), end / float(high))
        ends = select(by_start, start, step * float(low)), select(by_start, step * float(high), end)
        return [*ends, te.min(below, above), step]

    def element(given: Expr, start: Expr, end: Expr, scale: Expr, step: Expr) -> Expr:
        value = _between(widened(given), start, end) if clips else widened(given)
        return (_ROUNDINGS[rounding](value * scale) * step).astype(data.dtype)

    return ranges.apply(element, ranges.derive("least greatest scale step", parameters))


def zero_point(data: Tensor, least: Any, greatest: Any) -> Tensor:
    """The int32 that stands for zero among the integers `data`. Their dtype need not hold it."""
    ranges = _Ranges("zero_point", data, least, greatest, None)
    low, high = _limits(ranges.operands, data.dtype)

    def point(start: Expr, end: Expr) -> list[Expr]:
        # The range is stretched by one step, and divided among as many as there are integers.
        count = float(high - low + 1)
        scale = count / ((end - start).astype(FLOAT64) * (count / (count - 1)))
        steps = select(end.equal(start), 0, rounded_away(start.astype(FLOAT64) * scale))
        return [(float(low) - steps).astype(INT32)]

    return ranges.derive("value", point)[0]


def product_range(first: Sequence[Any], second: Sequence[Any]) -> list[Tensor]:
    """[least, greatest] for the int32 products of two operands, each (data, least, greatest)."""

    def step(data: Tensor, least: Any, greatest: Any) -> Expr:
        operands = Operands("product_range", least=least, greatest=greatest)
        low, high = _limits(operands, data.dtype)
        start, end = (operands.scalar(each, FLOAT32) for each in operands.tensors)
        return (end - start) / float(high - low)

    unit = step(*first) * step(*second)
    return [stage([], lambda _: unit * float(end), "product_range") for end in INT32.limits]

"""Colours. The last axis holds red, green and blue, or hue, saturation and value.

A hue runs from 0 to 1. An amount is a number or a tensor of one element.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ... import te
from ...ir.dtype import FLOAT32
from ...ir.expr import Expr, Var
from ...ir.operators import cast, select
from ...ir.tensor import Tensor
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, picked, stage, widened
from ..summation import count_of, reduce_over


def _each_pixel(operands: Operands, function: Callable[..., Sequence[Expr]]) -> Tensor:
    """`function` takes the three channels and then the other operands."""
    data, shape = operands.tensors["data"], operands.floats("data")
    operands.expect("data", [*shape[:-1], 3])
    amounts = [operands.scalar(x, accumulator(data.dtype)) for x in [*operands.tensors][1:]]

    def element(indices: list[Var]) -> Expr:
        pixel = [widened(data(*indices[:-1], channel)) for channel in range(3)]
        return picked(indices[-1], function(*pixel, *amounts)).astype(data.dtype)

    return stage(shape, element, operands.name)


def _unit(value: Expr) -> Expr:
    result: Expr = te.min(te.max(value, 0), 1)
    return result


def _hue_chroma_value(red: Expr, green: Expr, blue: Expr) -> tuple[Expr, Expr, Expr]:
    value = te.max(te.max(red, green), blue)
    chroma = value - te.min(te.min(red, green), blue)
    others = select(green.equal(value), blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = select(chroma > 0, select(red.equal(value), green - blue, others) / (6 * chroma), 0)
    return select(hue < 0, hue + 1, hue), chroma, value


def _rgb(hue: Expr, chroma: Expr, value: Expr) -> list[Expr]:
    sixths = 6 * hue
    shares = [te.abs(sixths - 3) - 1, 2 - te.abs(sixths - 2), 2 - te.abs(sixths - 4)]
    return [value - chroma * (1 - _unit(share)) for share in shares]


def _hsv(*pixel: Expr) -> list[Expr]:
    hue, chroma, value = _hue_chroma_value(*pixel)
    return [hue, select(value > 0, chroma / value, 0), value]


@roles()
def rgb_to_hsv(data: Tensor) -> Tensor:
    """The hue, the saturation and the value of each pixel."""
    return _each_pixel(Operands("rgb_to_hsv", data=data), _hsv)


@roles()
def hsv_to_rgb(data: Tensor) -> Tensor:
    """The inverse of `rgb_to_hsv`."""
    return _each_pixel(Operands("hsv_to_rgb", data=data), lambda h, s, v: _rgb(h, s * v, v))


@roles()
def adjust_hue(data: Tensor, delta: Any) -> Tensor:
    """RGB pixels with `delta` added to their hue, which wraps around."""

    def turned(red: Expr, green: Expr, blue: Expr, amount: Expr) -> list[Expr]:
        hue, chroma, value = _hue_chroma_value(red, green, blue)
        return _rgb(hue + amount - te.floor(hue + amount), chroma, value)

    return _each_pixel(Operands("adjust_hue", data=data, delta=delta), turned)


@roles()
def adjust_saturation(data: Tensor, factor: Any) -> Tensor:
    """RGB pixels with their saturation multiplied by `factor`, and kept between 0 and 1."""

    def scaled(red: Expr, green: Expr, blue: Expr, amount: Expr) -> list[Expr]:
        hue, saturation, value = _hsv(red, green, blue)
        return _rgb(hue, _unit(saturation * amount) * value, value)

    return _each_pixel(Operands("adjust_saturation", data=data, factor=factor), scaled)


@roles()
def adjust_contrast(data: Tensor, factor: Any) -> Tensor:
    """(data - mean) * factor + mean, for (..., height, width, channels).

    Each channel of each image has its own mean. Integers give float32.
    """
    operands = Operands("adjust_contrast", data=data, factor=factor)
    shape = operands.shape("data")
    if len(shape) < 3:
        raise operands.refuse("data must have a height, a width and channels")
    wide = accumulator(data.dtype) if data.dtype.is_float else FLOAT32
    axes = [len(shape) - 3, len(shape) - 2]
    total = reduce_over("contrast_sum", shape, axes, lambda i, k: te.sum(data(i).astype(wide), k))

    def element(indices: list[Var]) -> Expr:
        mean = total(*indices[:-3], indices[-1]) / cast(count_of(shape[-3:-1]), wide)
        value = (data(indices).astype(wide) - mean) * operands.scalar("factor", wide) + mean
        return cast(value, data.dtype if data.dtype.is_float else wide)

    return stage(shape, element, operands.name)

"""Operators that read a tensor at shifted places."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import te
from ..ir.expr import Expr, Var
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from .nn.pad import pad
from .operands import Operands, listed
from .roles import roles
from .stages import stage
from .transform import reshape
from .utils import equal_const_int, get_const_tuple, prod


@roles(attributes="axis")
def roll(data: Tensor, shift: Any, axis: Any) -> Tensor:
    """`data` moved `shift` places on along `axis`, with the end coming round to the start.

    Both may be lists, and the shifts of a repeated axis add up.
    """
    operands = Operands("roll", data=data)
    shape, shifts, axes = operands.shape("data"), get_const_tuple(listed(shift)), listed(axis)
    if len(shifts) != len(axes):
        raise operands.refuse(f"shift, {shift}, and axis, {axis}, differ in length")
    totals: list[Any] = [0] * len(shape)
    for amount, each in zip(shifts, axes, strict=True):
        totals[operands.axis("axis", each, len(shape))] += amount
    steps = [0 if equal_const_int(n, 0) else x % n for x, n in zip(totals, shape, strict=True)]

    def element(i: list[Var]) -> Expr:
        rows = [
            x if equal_const_int(step, 0) else (x + (n - step)) % n
            for x, step, n in zip(i[:-1], steps, shape, strict=False)
        ]
        if not shape or equal_const_int(steps[-1], 0):
            return data(*rows, *i[-1:])
        place = i[-1] - steps[-1]  # two runs are faster than a gather
        return te.if_then_else(place < 0, data(*rows, place + shape[-1]), data(*rows, place))

    return stage(shape, element, "T_roll")


@roles(attributes="strides pad_before pad_after")
def extract_patches(
    data: Tensor,
    window: Sequence[int],
    strides: Any = 1,
    dilations: Any = 1,
    pad_before: Any = 0,
    pad_after: Any = 0,
) -> Tensor:
    """Each window of `data`, padded with zeros, as the channels of one pixel.

    `data` is (batch, spatial dimensions, channels), and the new channels are ordered (place in the
    window, channel).
    """
    operands, rank = Operands("extract_patches", data=data), len(listed(window))
    batch, *extents, channels = operands.shape("data", rank + 2)
    sizes, steps = (
        operands.counts("window", window, rank),
        operands.counts("strides", strides, rank),
    )
    gaps = operands.counts("dilations", dilations, rank)
    before = operands.counts("pad_before", pad_before, rank, 0)
    after = operands.counts("pad_after", pad_after, rank, 0)
    padded = pad(data, [0, *before, 0], [0, *after, 0])
    counts = [
        (extents[n] + (before[n] + after[n] - (sizes[n] - 1) * gaps[n] - 1)) // steps[n] + 1
        for n in range(rank)
    ]
    for count in counts:
        operands.require(exact(count) >= 0, f"the window {window} does not fit")

    def element(i: list[Var]) -> Expr:
        places = (i[1 + n] * steps[n] + i[1 + rank + n] * gaps[n] for n in range(rank))
        return padded(i[0], *places, i[-1])

    patches = stage([batch, *counts, *sizes, channels], element, "T_extract_patches")
    return reshape(patches, [batch, *counts, prod(sizes) * channels])

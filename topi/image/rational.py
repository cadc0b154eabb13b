"""Resizing by a ratio of integers, in which every position is exact."""

from __future__ import annotations

from typing import Any

from ...ir.dtype import INT32, INT64
from ...ir.expr import Expr, Var
from ...ir.operators import cast
from ...ir.requirements import exact
from ...ir.tensor import Tensor
from ..dimensions import replaced, spatial_axes
from ..interpolation import interpolated
from ..operands import Operands, listed
from ..roles import roles
from ..stages import accumulator, clamped, stage


@roles()
def resize_rational(
    data: Tensor,
    size: Any,
    numerators: Any,
    denominators: Any,
    offsets: Any = 0,
    method: str = "linear",
    layout: str = "NCHW",
) -> Tensor:
    """An image of `size`, whose pixel i lies at (i * denominator + offset) / numerator of `data`.

    Each argument is (for rows, for columns). The edges repeat. "nearest_neighbor" takes the later
    pixel in a tie. "linear" gives integers exactly, as multiples of one over the product of the
    numerators: in int32 for 8 bits, and else in int64.
    """
    operands = Operands("resize_rational", data=data)
    operands.choice("method", method, ("linear", "nearest_neighbor"))
    axes, shape = spatial_axes(operands, "data", layout, "HW"), operands.shape("data")
    for axis in axes:
        operands.require(exact(shape[axis]) > 0, "data has no pixel to take")
    sizes = dict(zip(axes, operands.sizes("size", size, 2), strict=True))
    units = operands.counts("numerators", numerators, 2)
    steps = operands.counts("denominators", denominators, 2)
    starts = operands.counts("offsets", listed(offsets), 2, INT32.limits[0])
    is_float = data.dtype.is_float
    wide = accumulator(data.dtype) if is_float else INT32 if data.dtype.bits <= 8 else INT64

    def place(indices: list[Var], n: int) -> Expr:
        return indices[axes[n]].astype(INT64) * steps[n] + starts[n]

    def read(indices: list[Var], pixel: list[Expr]) -> Expr:
        inside = {axis: clamped(x, shape[axis]) for axis, x in zip(axes, pixel, strict=True)}
        return data(replaced(indices, inside))

    def nearest(i: list[Var]) -> Expr:
        return read(i, [(place(i, n) + unit // 2) // unit for n, unit in enumerate(units)])

    def linear(i: list[Var]) -> Expr:
        taps = []
        for n, unit in enumerate(units):
            below, rest = place(i, n) // unit, (place(i, n) % unit).astype(wide)
            whole, rest = (cast(1, wide), rest / unit) if is_float else (cast(unit, wide), rest)
            taps.append([(below, whole - rest), (below + 1, rest)])
        value = interpolated(lambda pixel: read(i, pixel).astype(wide), taps)
        return value.astype(data.dtype) if is_float else value

    return stage(replaced(shape, sizes), linear if method == "linear" else nearest, "resize")

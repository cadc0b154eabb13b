"""Sampling an image at the points of a grid, as in spatial transformer networks."""

from __future__ import annotations

from typing import Any

from ... import te
from ...ir.expr import Expr, Var
from ...ir.operators import all_of, cast, select
from ...ir.tensor import Tensor
from ..interpolation import (
    Taps,
    as_index,
    check_pixels,
    converted,
    cubic_taps,
    interpolated,
    linear_taps,
    within,
    working_dtype,
)
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, clamped, stage, widened
from ..summation import count_of


@roles(attributes="target_shape")
def affine_grid(data: Tensor, target_shape: Any) -> Tensor:
    """The grid (batch, 2, height, width) that the matrices (batch, 2, 3) make of (x, y, 1).

    x and y run evenly from -1 to 1 over `target_shape`, (height, width).
    """
    operands = Operands("affine_grid", data=data)
    operands.floats("data")
    batch, _, _ = operands.expect("data", [None, 2, 3])
    height, width = operands.sizes("target_shape", target_shape, 2)
    dtype = accumulator(data.dtype)

    def ramp(size: Any, name: str) -> Tensor:
        steps = cast(te.max(size - 1, 1), dtype)
        return stage([size], lambda i: cast(2 * i[0] - (size - 1), dtype) / steps, name)

    ys, xs = ramp(height, "affine_grid_y"), ramp(width, "affine_grid_x")

    def element(indices: list[Var]) -> Expr:
        n, row, i, j = indices
        a, b, c = (widened(data(n, row, column)) for column in range(3))
        return (a * xs(j) + (b * ys(i) + c)).astype(data.dtype)

    return stage([batch, 2, height, width], element, operands.name)


def _folded(x: Expr, extent: Any, padding_mode: str, align_corners: bool) -> Expr:
    """A coordinate brought into the image, unless what lies outside is zeros."""
    if padding_mode == "reflection":
        edge = 0.0 if align_corners else 0.5
        span = cast(te.max(extent - 1, 1) if align_corners else extent, x.dtype)
        shifted = x + edge
        x = te.abs(shifted - te.round(shifted / (2 * span)) * (2 * span)) - edge
    return x if padding_mode == "zeros" else clamped(x, extent)


@roles()
def grid_sample(
    data: Tensor,
    grid: Tensor,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """NCHW or NCDHW `data` at the points of `grid`, by "nearest", "bilinear" or "bicubic".

    `grid` is (batch, 2, height, width) with x before y, or (batch, 3, depth, height, width). -1 and
    1 are the centres of the outermost pixels if `align_corners` is set, and else their outer edges.
    Beyond them lie "zeros", the "border" or a "reflection", by `padding_mode`.
    """
    operands = Operands("grid_sample", data=data, grid=grid)
    operands.choice("layout", layout, ("NCHW", "NCDHW"))
    operands.choice("method", method, ("nearest", "bilinear", "bicubic"))
    operands.choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    batch, channels, *extents = operands.shape("data", len(layout))
    operands.floats("grid")
    _, _, *sizes = operands.expect("grid", [batch, len(extents), *[None] * len(extents)])
    for extent in extents:
        check_pixels(operands, extent, unless=count_of([batch, channels, *sizes]) == 0)
    dtype = working_dtype(data.dtype)

    def coordinates(axis: int, extent: Any) -> Tensor:
        def element(i: list[Var]) -> Expr:
            share = (grid(i[0], len(extents) - 1 - axis, *i[1:]).astype(dtype) + 1) * 0.5
            x = share * cast(extent - 1, dtype) if align_corners else share * extent - 0.5
            # A cubic folds each of its taps instead.
            return x if method == "bicubic" else _folded(x, extent, padding_mode, align_corners)

        return stage([batch, *sizes], element, f"grid_axis{axis}")

    def taps(x: Expr, extent: Any) -> Taps:
        if method == "bilinear":
            return linear_taps(x)
        return [
            (as_index(_folded(cast(at, dtype), extent, padding_mode, align_corners)), weight)
            if padding_mode == "reflection"
            else (at, weight)
            for at, weight in cubic_taps(x, -0.75)
        ]

    tables = [coordinates(axis, extent) for axis, extent in enumerate(extents)]

    def sample(indices: list[Var]) -> Expr:
        n, c, *place = indices
        point = [table(n, *place) for table in tables]

        def read(pixel: list[Expr]) -> Expr:
            value = data(n, c, *map(clamped, pixel, extents))
            if padding_mode != "zeros":
                return value
            return select(all_of(map(within, pixel, extents)), value, cast(0, data.dtype))

        if method == "nearest":
            return read([as_index(te.round(x)) for x in point])
        value = interpolated(lambda i: read(i).astype(dtype), list(map(taps, point, extents)))
        return converted(value, data.dtype)

    return stage([batch, channels, *sizes], sample, operands.name, operands.name)

"""Warping images by projective maps."""

from __future__ import annotations

from typing import Any

from ... import te
from ...ir.expr import Expr, Var
from ...ir.operators import all_of, cast, select
from ...ir.tensor import Tensor
from ..dimensions import read_layout
from ..interpolation import (
    as_index,
    check_pixels,
    converted,
    interpolated,
    linear_taps,
    rounded_away,
    within,
    working_dtype,
)
from ..operands import Operands
from ..roles import roles
from ..stages import clamped, stage
from ..utils import equal_const_int


def _brought_inside(x: Expr, extent: Any, fill_mode: str) -> Expr:
    if fill_mode == "constant":
        return x
    size, moved = cast(extent, x.dtype), x
    if fill_mode == "reflect":
        rest = x - 2 * size * te.trunc(x / (2 * size))
        before = select(rest < -size, rest + 2 * size, -rest - 1)
        moved = select(x < 0, before, select(rest >= size, 2 * size - rest - 1, rest))
    elif fill_mode == "wrap":
        # TensorFlow counts the turns between the centres of the outermost pixels.
        turns = te.trunc(x / te.max(size - 1, 1))
        moved = select(x < 0, x + size * (1 - turns), select(x > size - 1, x - size * turns, x))
    return clamped(moved, size)


@roles()
def projective_transform(
    data: Tensor,
    transforms: Tensor,
    size: Any,
    layout: str = "NCHW",
    method: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: Any = 0,
) -> Tensor:
    """Images of `size`, (height, width), sampled from `data` by "nearest" or "bilinear".

    `transforms` has a row (a, b, c, d, e, f, g, h) for each image, or one for all. The pixel (x, y)
    comes from ((a x + b y + c) / k, (d x + e y + f) / k), where k = g x + h y + 1. Beyond the image
    lie, by `fill_mode`, the "constant" `fill_value`, the "nearest" pixel, or copies that "reflect"
    or "wrap".
    """
    operands = Operands("projective_transform", data=data, transforms=transforms, fill=fill_value)
    order, given = read_layout(operands, "data", layout, "NCHW", "C")
    operands.choice("method", method, ("nearest", "bilinear"))
    operands.choice("fill_mode", fill_mode, ("constant", "nearest", "reflect", "wrap"))
    is_shared = equal_const_int(operands.floats("transforms", 2)[0], 1)
    count, _ = operands.expect("transforms", [1 if is_shared else given["N"], 8])
    sizes, extents = operands.sizes("size", size, 2), [given["H"], given["W"]]
    for extent in extents:
        check_pixels(operands, extent)
    fill, dtype = operands.scalar("fill", data.dtype), working_dtype(data.dtype)
    precision = working_dtype(transforms.dtype)

    def form(indices: list[Any], first: int) -> Expr:
        n, y, x = indices
        a, b = (
            transforms(n, first + column).astype(precision) * cast(at, precision)
            for column, at in enumerate((x, y))
        )
        return a + b + (1 if first == 6 else transforms(n, first + 2).astype(precision))

    tables = [
        stage(
            [count, *sizes],
            lambda i: _brought_inside(form(i, first) / form(i, 6), extent, fill_mode),
            f"projective_{letter}",
        )
        for letter, first, extent in zip("yx", (3, 0), extents, strict=True)
    ]

    def element(indices: list[Var]) -> Expr:
        at = order.position(indices)
        place = [0 if is_shared else at["N"], at["H"], at["W"]]
        point = [table(place) for table in tables]

        def read(pixel: list[Expr]) -> Expr:
            moved = dict(zip("HW", map(clamped, pixel, extents), strict=True))
            inside = all_of(map(within, pixel, extents))
            return select(inside, data(order.indices(at | moved)), fill)

        if method == "nearest":
            value = read([as_index(rounded_away(x)) for x in point])
        else:
            taps = [linear_taps(x.astype(dtype)) for x in point]
            value = converted(interpolated(lambda i: read(i).astype(dtype), taps), data.dtype)
        return select(form(place, 6).equal(0), fill, value)

    return stage(order.shape(given | dict(zip("HW", sizes, strict=True))), element, operands.name)

"""Resizing by averaging, which does not alias when an image shrinks."""

from __future__ import annotations

from typing import Any

from ... import te
from ...ir.dtype import FLOAT64, as_dtype
from ...ir.expr import Expr, Var
from ...ir.operators import cast, select
from ...ir.requirements import exact
from ...ir.tensor import Tensor
from .. import tag
from ..dimensions import replaced, spatial_axes
from ..interpolation import as_index, check_pixels, converted, working_dtype
from ..operands import Operands
from ..roles import roles
from ..stages import clamped, stage
from ..summation import running_dtype


def _averaged(data: Tensor, axis: int, size: Any, align_corners: bool) -> Tensor:
    extent, name = data.shape[axis], f"resize_area_axis{axis}"
    shift = te.min(te.max(size - 1, 0), 1) if align_corners else 0
    old, new = extent - shift, te.max(size - shift, 1)
    count = (old + new - 1) // new + 1
    dtype = running_dtype(working_dtype(data.dtype), exact(count))

    def edge(index: Any) -> Expr:
        return cast(index, FLOAT64) * cast(old, FLOAT64) / cast(new, FLOAT64)

    def share(indices: list[Var]) -> Expr:
        tap, at = indices
        start, end = edge(at), edge(at + 1)
        pixel = te.floor(start) + cast(tap, FLOAT64)
        covered = te.max(te.min(pixel + 1, end) - te.max(pixel, start), 0)
        return select(end > start, covered / (end - start), cast(tap.equal(0), FLOAT64))

    firsts = stage([size], lambda i: as_index(te.floor(edge(i[0]))), f"{name}_index")
    weights = stage([count, size], lambda i: share(i).astype(dtype), f"{name}_weight")
    k = te.reduce_axis((0, count), "k")

    def element(indices: list[Var]) -> Any:
        at = indices[axis]
        value = data(replaced(indices, {axis: clamped(firsts(at) + k, extent)})).astype(dtype)
        return te.sum(select(weights(k, at) > 0, value * weights(k, at), 0), k)

    return stage(replaced(data.shape, {axis: size}), element, name)


@roles()
def resize_area(
    data: Tensor,
    size: Any,
    layout: str = "NCHW",
    align_corners: bool = False,
    out_dtype: Any = None,
) -> Tensor:
    """`data` resized to `size`, (height, width): each pixel is the mean of the area that it covers.

    With `align_corners` a pixel spans (old - 1) / (new - 1) old ones, and the edge is repeated.
    """
    operands = Operands("resize_area", data=data)
    axes, result = spatial_axes(operands, "data", layout, "HW"), data
    for axis in axes:
        check_pixels(operands, data.shape[axis])
    for axis, extent in zip(axes, operands.sizes("size", size, 2), strict=True):
        result = _averaged(result, axis, extent, align_corners)
    dtype = as_dtype(data.dtype if out_dtype is None else out_dtype)
    if dtype is result.dtype:
        return result
    return stage(result.shape, lambda i: converted(result(i), dtype), "resize_area", tag.ELEMWISE)

"""Resizing by a factor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from ...ir.tensor import Tensor
from ..dimensions import spatial_axes
from ..operands import Operands
from ..resampling import Resampling, resample
from ..roles import roles

_METHODS = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def _scaled(extent: Any, scale: float) -> Any:
    """round(extent * scale) with ties to even, in the integer arithmetic that shapes allow."""
    top, bottom = Fraction(scale).limit_denominator(1 << 16).as_integer_ratio()
    if bottom == 1:
        return extent * top
    return (extent * (2 * top) + (bottom - 1) + extent * top // bottom % 2) // (2 * bottom)


def _upsample(
    name: str, data: Tensor, scales: Sequence[Any], layout: str, how: Resampling, output_shape: Any
) -> Tensor:
    operands = Operands(name, data=data)
    axes = spatial_axes(operands, "data", layout, "DHW"[-len(scales) :])
    shape = operands.shape("data")

    size = None
    if output_shape is None:
        factors = operands.constants("the scales", scales, len(axes))
        if not all(0 <= each < math.inf for each in factors):
            raise operands.refuse(f"the scales must be finite and not negative, not {factors}")
        size = [_scaled(shape[axis], each) for axis, each in zip(axes, factors, strict=True)]
    how = how._replace(method=_METHODS.get(str(how.method), how.method))
    return resample(operands, axes, size, output_shape, how)


@roles(attributes="output_shape")
def upsampling(
    data: Tensor,
    scale_h: float,
    scale_w: float,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
    output_shape: Any = None,
) -> Tensor:
    """`image.resize2d` to the rounded products of the extents and the scales, or to `output_shape`.

    `method` is "nearest_neighbor", "bilinear" or "bicubic". Coordinates are "asymmetric" unless
    `align_corners` is set.
    """
    how = Resampling(method, "align_corners" if align_corners else "asymmetric")
    return _upsample("upsampling", data, (scale_h, scale_w), layout, how, output_shape)


@roles(attributes="output_shape")
def upsampling3d(
    data: Tensor,
    scale_d: float,
    scale_h: float,
    scale_w: float,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
    output_shape: Any = None,
) -> Tensor:
    """`upsampling` along three dimensions. `method` is "nearest_neighbor" or "trilinear"."""
    how = Resampling(method, coordinate_transformation_mode)
    return _upsample("upsampling3d", data, (scale_d, scale_h, scale_w), layout, how, output_shape)

"""Resizing images, and parts of them."""

from __future__ import annotations

from typing import Any

from ...ir.expr import Expr, Var
from ...ir.operators import all_of, cast, select
from ...ir.tensor import Tensor
from ..dimensions import read_layout, spatial_axes
from ..interpolation import (
    as_index,
    check_pixels,
    clamped_taps,
    converted,
    interpolated,
    rounded_away,
    working_dtype,
)
from ..operands import Operands
from ..resampling import Resampling, cropped_coordinate, resample
from ..roles import roles
from ..stages import clamped, stage
from ..summation import count_of


@roles(attributes="output_shape")
def resize1d(
    data: Tensor,
    roi: Any,
    size: Any,
    layout: str = "NCW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    bicubic_alpha: float = -0.5,
    bicubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: Any = None,
    output_shape: Any = None,
) -> Tensor:
    """`resize2d` along one dimension. `roi` is (start, end)."""
    operands = Operands("resize1d", data=data)
    taps = method, coordinate_transformation_mode, rounding_method, bicubic_alpha, bicubic_exclude
    how = Resampling(*taps, extrapolation_value, out_dtype, roi)
    return resample(operands, spatial_axes(operands, "data", layout, "W"), size, output_shape, how)


@roles(attributes="output_shape")
def resize2d(
    data: Tensor,
    roi: Any,
    size: Any,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    bicubic_alpha: float = -0.5,
    bicubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: Any = None,
    output_shape: Any = None,
) -> Tensor:
    """`data` resized to `size`, (height, width), by "nearest_neighbor", "linear" or "cubic".

    `coordinate_transformation_mode` is that of ONNX's Resize: "half_pixel", "align_corners",
    "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn" or "tf_crop_and_resize". Only the
    last reads `roi`, (top, left, bottom, right) as shares of the image, and gives
    `extrapolation_value` outside it.

    `rounding_method` picks the nearest pixel: "floor", "ceil", "round" with ties to even,
    "round_prefer_floor" or "round_prefer_ceil". It is by default "round" for "align_corners", and
    else "floor". `bicubic_alpha` shapes the cubic, and is -0.75 in PyTorch; `bicubic_exclude` gives
    no weight to taps outside the image. Integers are rounded to nearest, and saturate.
    `output_shape`, if given, takes the place of `size`.
    """
    operands = Operands("resize2d", data=data)
    taps = method, coordinate_transformation_mode, rounding_method, bicubic_alpha, bicubic_exclude
    how = Resampling(*taps, extrapolation_value, out_dtype, roi)
    return resample(operands, spatial_axes(operands, "data", layout, "HW"), size, output_shape, how)


@roles(attributes="output_shape")
def resize3d(
    data: Tensor,
    roi: Any,
    size: Any,
    layout: str = "NCDHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    bicubic_alpha: float = -0.5,
    bicubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: Any = None,
    output_shape: Any = None,
) -> Tensor:
    """`resize2d` along three dimensions. `roi` is three starts and then three ends."""
    operands = Operands("resize3d", data=data)
    taps = method, coordinate_transformation_mode, rounding_method, bicubic_alpha, bicubic_exclude
    how = Resampling(*taps, extrapolation_value, out_dtype, roi)
    return resample(
        operands, spatial_axes(operands, "data", layout, "DHW"), size, output_shape, how
    )


@roles()
def crop_and_resize(
    data: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: Any,
    layout: str = "NCHW",
    method: str = "bilinear",
    extrapolation_value: float | None = None,
    out_dtype: Any = None,
) -> Tensor:
    """For each box, that part of image `box_indices[box]` resized to `crop_size`, as in TensorFlow.

    A box is (top, left, bottom, right), with 0 at the first pixel and 1 at the last. `method` is
    "bilinear" or "nearest_neighbor". Outside the image the result is `extrapolation_value`, or 0.
    """
    operands = Operands("crop_and_resize", data=data, boxes=boxes, box_indices=box_indices)
    order, given = read_layout(operands, "data", layout, "NCHW", "C")
    operands.choice("method", method, ("bilinear", "linear", "nearest_neighbor"))
    (count,) = operands.integers("box_indices", 1)
    operands.expect("boxes", [count, 4])
    sizes = dict(zip("HW", operands.sizes("crop_size", crop_size, 2), strict=True))
    dtype, exact = data.dtype if out_dtype is None else out_dtype, working_dtype(data.dtype)

    outside = converted(cast(extrapolation_value or 0, "float64"), dtype)
    for letter in "HW":
        check_pixels(operands, given[letter], unless=count_of([count, *sizes.values()]) == 0)

    def coordinates(letter: str, side: int) -> Tensor:
        def along(i: list[Var]) -> Expr:
            start, end = (boxes(i[0], n).astype("float64") for n in (side, side + 2))
            return cropped_coordinate(i[1], given[letter], sizes[letter], start, end).astype(exact)

        return stage([count, sizes[letter]], along, f"crop_{letter}")

    tables = {letter: coordinates(letter, side) for side, letter in enumerate("HW")}

    def element(indices: list[Var]) -> Expr:
        at = order.position(indices)
        point = [(table(at["N"], at[letter]), given[letter]) for letter, table in tables.items()]

        def read(pixel: list[Expr]) -> Expr:
            moved = {"N": box_indices(at["N"]), "H": pixel[0], "W": pixel[1]}
            return data(order.indices(at | moved))

        if method == "nearest_neighbor":
            value = read([clamped(as_index(rounded_away(x)), extent) for x, extent in point])
        else:
            value = interpolated(lambda i: read(i).astype(exact), [clamped_taps(*x) for x in point])
        inside = all_of((x >= 0) & (x <= extent - 1) for x, extent in point)
        return select(inside, converted(value, dtype), outside)

    return stage(order.shape(given | sizes | {"N": count}), element, operands.name)

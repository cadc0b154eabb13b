"""Colours, resizing and the suppression of boxes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ... import te, topi
from ...ir.tensor import Tensor
from ...topi.interpolation import working_dtype
from ...topi.operands import Operands
from ...topi.resampling import Resampling, resample
from .registry import Indices, op


@op()
def RGBToHSV(images: Tensor) -> Tensor:
    return topi.image.rgb_to_hsv(images)


@op()
def HSVToRGB(images: Tensor) -> Tensor:
    return topi.image.hsv_to_rgb(images)


@op()
def AdjustHue(images: Tensor, delta: Indices) -> Tensor:
    return topi.image.adjust_hue(images, delta)


@op()
def AdjustSaturation(images: Tensor, scale: Indices) -> Tensor:
    return topi.image.adjust_saturation(images, scale)


@op()
def AdjustContrastv2(images: Tensor, contrast_factor: Indices) -> Tensor:
    return topi.image.adjust_contrast(images, contrast_factor)


@op()
def AdjustContrast(
    images: Tensor, contrast_factor: Indices, min_value: Indices, max_value: Indices
) -> Any:
    bounds = Operands("AdjustContrast", min_value=min_value, max_value=max_value)
    adjusted = topi.image.adjust_contrast(topi.cast(images, "float32"), contrast_factor)
    return topi.clip(adjusted, *(bounds.scalar(each, "float32") for each in bounds.tensors))


def _resize(
    name: str, images: Tensor, size: Any, aligned: bool, centred: bool, how: Resampling
) -> Tensor:
    """`how` has the mode for `half_pixel_centers`."""
    operands = Operands(name, data=images)
    operands.shape("data", 4)
    if aligned and centred:
        raise operands.refuse("align_corners and half_pixel_centers exclude each other")
    if not isinstance(size, list | tuple) or len(size) != 2:
        raise operands.refuse(f"size must be a height and a width, not {size!r}")
    mode = how.mode if centred else "align_corners" if aligned else "asymmetric"
    return resample(operands, [1, 2], size, None, how._replace(mode=mode, is_single=True))


@op()
def ResizeBilinear(
    images: Tensor,
    size: Sequence[int],
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Tensor:
    how = Resampling("linear", "half_pixel", dtype="float32")
    return _resize("ResizeBilinear", images, size, align_corners, half_pixel_centers, how)


@op()
def ResizeBicubic(
    images: Tensor,
    size: Sequence[int],
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Tensor:
    alpha = -0.5 if half_pixel_centers else -0.75
    # TensorFlow reads the weights from a table of 1024 phases.
    how = Resampling(
        "cubic", "half_pixel", "", alpha, half_pixel_centers, 0, "float32", phases=1024
    )
    return _resize("ResizeBicubic", images, size, align_corners, half_pixel_centers, how)


@op()
def ResizeNearestNeighbor(
    images: Tensor,
    size: Sequence[int],
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Tensor:
    rounding = "round_prefer_ceil" if align_corners else "floor"
    how = Resampling("nearest_neighbor", "tf_half_pixel_for_nn", rounding)
    return _resize("ResizeNearestNeighbor", images, size, align_corners, half_pixel_centers, how)


@op()
def ResizeArea(images: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    return topi.image.resize_area(images, size, "NHWC", align_corners, "float32")


@op()
def CropAndResize(
    image: Tensor,
    boxes: Indices,
    box_ind: Indices,
    crop_size: Sequence[int],
    method: str = "bilinear",
    extrapolation_value: float = 0,
) -> Tensor:
    Operands("CropAndResize", image=image).choice("method", method, ("bilinear", "nearest"))
    own = "nearest_neighbor" if method == "nearest" else method
    return topi.image.crop_and_resize(
        image, boxes, box_ind, crop_size, "NHWC", own, extrapolation_value, "float32"
    )


@op()
def ImageProjectiveTransformV2(
    images: Tensor,
    transforms: Indices,
    output_shape: Sequence[int],
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Tensor:
    modes = str(interpolation).lower(), str(fill_mode).lower()
    matrices = topi.cast(transforms, "float32")
    # TensorFlow truncates an interpolated integer, which TOPI would round.
    truncates = images.dtype.is_integer and modes[0] == "bilinear"
    data = images.astype(working_dtype(images.dtype)) if truncates else images
    result = topi.image.projective_transform(data, matrices, output_shape, "NHWC", *modes)
    return result.astype(images.dtype) if truncates else result


def _selection(boxes: Tensor, scores: Tensor, most: Any, is_padded: bool, *rules: Any) -> Any:
    operands = Operands("NonMaxSuppression", boxes=boxes, scores=scores)
    room = operands.count("max_output_size", most, 0)
    room = room if is_padded else te.min(room, operands.shape("scores", 1)[0])
    return topi.vision.soft_non_max_suppression(boxes, scores, room, *rules)


def _first(indices: Any, count: Any) -> Any:
    return indices[: int(count)]


def _trimmed(results: int) -> Callable[..., Any]:
    """Buffers that are not to stay padded are followed by their count a second time."""

    def finish(*arrays: Any) -> Any:
        if len(arrays) == results:
            return arrays
        return [*(_first(each, arrays[-1]) for each in arrays[:-2]), arrays[-1]]

    return finish


@op(finish=_first)
def NonMaxSuppression(
    boxes: Tensor, scores: Tensor, max_output_size: int, iou_threshold: float = 0.5
) -> Any:
    return _selection(boxes, scores, max_output_size, False, iou_threshold, -math.inf)[::2]


@op(finish=_first)
def NonMaxSuppressionV2(
    boxes: Tensor, scores: Tensor, max_output_size: int, iou_threshold: Tensor
) -> Any:
    return _selection(boxes, scores, max_output_size, False, iou_threshold, -math.inf)[::2]


@op(finish=_first)
def NonMaxSuppressionV3(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: int,
    iou_threshold: Tensor,
    score_threshold: Tensor,
) -> Any:
    return _selection(boxes, scores, max_output_size, False, iou_threshold, score_threshold)[::2]


@op(outputs="selected_indices valid_outputs", finish=_trimmed(2))
def NonMaxSuppressionV4(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: int,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    pad_to_max_output_size: bool = False,
) -> Any:
    rules = iou_threshold, score_threshold
    found = _selection(boxes, scores, max_output_size, pad_to_max_output_size, *rules)[::2]
    return found if pad_to_max_output_size else [*found, topi.identity(found[-1])]


@op(outputs="selected_indices selected_scores valid_outputs", finish=_trimmed(3))
def NonMaxSuppressionV5(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: int,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    soft_nms_sigma: Tensor,
    pad_to_max_output_size: bool = False,
) -> Any:
    rules = iou_threshold, score_threshold, soft_nms_sigma
    found = _selection(boxes, scores, max_output_size, pad_to_max_output_size, *rules)
    return found if pad_to_max_output_size else [*found, topi.identity(found[-1])]

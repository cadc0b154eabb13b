"""Operators that read an image between its pixels, in NumPy."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .convolutions import Array, each_dimension, pad_widths
from .layers import spatial_axes

# The pixels that a coordinate reads along one dimension, and the weight of each.
Taps = list[tuple[Array, Any]]


def _linear(x: Array) -> Taps:
    low = np.floor(x)
    return [(low, low + 1 - x), (low + 1, x - low)]


def _cubic(x: Array, slope: float) -> Taps:
    """Keys's cubic convolution, whose kernel has `slope` at the distance 1."""

    def weight(d: Array) -> Any:
        near, far = (d - 1) * ((slope + 2) * d**2 - d - 1), slope * (d - 1) * (d - 2) ** 2
        return np.where(d <= 1, near, far)

    return [(pixel, weight(abs(x - pixel))) for pixel in (np.floor(x) + n for n in range(-1, 3))]


def _sample(image: Array, taps: Sequence[Taps]) -> Any:
    """(channel, *points) from (channel, *spatial). Pixels outside the image are zeros."""
    total: Any = 0
    for corner in itertools.product(*taps):
        weight: Any = 1
        pixels: list[Any] = []
        for (pixel, share), extent in zip(corner, image.shape[1:], strict=True):
            weight = weight * np.where((pixel >= 0) & (pixel < extent), share, 0)
            pixels.append(np.clip(pixel, 0, extent - 1).astype(int))
        total = total + image[(slice(None), *pixels)] * weight
    return total


def _resize(data: Array, scale: Sequence[float], layout: str, method: str, mode: str) -> Array:
    result = data.astype("float64")
    for axis, factor in zip(spatial_axes(layout, data.ndim), scale, strict=True):
        extent = data.shape[axis]
        count = round(extent * factor)
        places = np.arange(count)
        x = {
            "half_pixel": (places + 0.5) * (extent / count) - 0.5,
            "align_corners": places * ((extent - 1) / max(count - 1, 1)),
            "asymmetric": places * (extent / count),
        }[mode]
        nearest: Taps = [(np.floor(x + 0.5 * (mode == "align_corners")), 1)]
        taps = {"nearest_neighbor": nearest, "linear": _linear(x), "cubic": _cubic(x, -0.5)}[method]
        rows = np.moveaxis(result, axis, -1)
        terms = [rows.take(pixel.astype(int), -1, mode="clip") * share for pixel, share in taps]
        result = np.moveaxis(np.sum(terms, axis=0), -1, axis)
    return result.astype(data.dtype)


def _resizing(default_layout: str) -> Callable[..., Array]:
    def resize(
        data: Array,
        scale: Sequence[float],
        layout: str = default_layout,
        method: str = "nearest_neighbor",
        coordinate_transformation_mode: str = "align_corners",
    ) -> Array:
        return _resize(data, scale, layout, method, coordinate_transformation_mode)

    return resize


resize1d_python, resize2d_python, resize3d_python = map(_resizing, ("NCW", "NCHW", "NCDHW"))


def affine_grid_python(data: Array, target_shape: Sequence[int]) -> Any:
    y, x = np.meshgrid(*(np.linspace(-1, 1, count) for count in target_shape), indexing="ij")
    return np.tensordot(data, np.stack([x, y, np.ones_like(x)]), 1)


def grid_sample_python(
    data: Array,
    grid: Array,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Array:
    """`grid` is (batch, coordinate, ...), with x first. The channels come before the pixels."""
    margin = 0 if align_corners else 0.5

    def taps_along(coordinate: Array, extent: int) -> Taps:
        span = extent - 1 + 2 * margin

        def inside(x: Array) -> Any:
            if padding_mode == "reflection" and span:
                x = span - abs((x + margin) % (2 * span) - span) - margin
            return x if padding_mode == "zeros" else np.clip(x, 0, extent - 1)

        x = (coordinate.astype("float64") + 1) * span / 2 - margin
        if method == "bicubic":
            return [(inside(pixel), share) for pixel, share in _cubic(x, -0.75)]
        x = inside(x)
        nearest: Taps = [(np.trunc(x + np.copysign(0.5, x)), 1)]
        return {"nearest": nearest, "bilinear": _linear(x)}[method]

    return np.stack(
        [
            _sample(image, list(map(taps_along, points[::-1], image.shape[1:])))
            for image, points in zip(data, grid, strict=True)
        ]
    )


def crop_and_resize_python(
    image: Array,
    boxes: Array,
    box_indices: Array,
    crop_size: Sequence[int],
    layout: str,
    method: str = "bilinear",
    extrapolation_value: float = 0,
) -> Array:
    channel = layout.index("C")
    images, crops = np.moveaxis(image, channel, 1), []
    last = np.subtract(images.shape[2:], 1)
    for box, index in zip(boxes, box_indices, strict=True):
        y, x = np.ix_(*map(np.linspace, box[:2] * last, box[2:] * last, crop_size))
        taps = [_linear(each) if method == "bilinear" else [(each.round(), 1)] for each in (y, x)]
        is_inside = (y >= 0) & (y <= last[0]) & (x >= 0) & (x <= last[1])
        crops.append(np.where(is_inside, _sample(images[index], taps), extrapolation_value))
    return np.moveaxis(np.stack(crops), 1, channel)


def roi_align_nchw_python(
    a_np: Array,
    rois_np: Array,
    pooled_size: Any,
    spatial_scale: float,
    sample_ratio: int,
    mode: Any = b"avg",
) -> Array:
    folds: dict[Any, Any] = dict.fromkeys(("avg", b"avg", 0), np.mean)
    fold = (folds | dict.fromkeys(("max", b"max", 1), np.max))[mode]
    rows, columns = each_dimension(pooled_size, 2)

    def points(start: Any, end: Any, bins: int) -> Array:
        size = max(end - start, 1) / bins
        count = sample_ratio if sample_ratio > 0 else math.ceil(size)
        places: Array = start + (np.arange(bins * count) + 0.5) * size / count
        return places

    def taps_along(x: Array, extent: int) -> Taps:
        is_near = (x >= -1) & (x <= extent)
        return [(pixel, share * is_near) for pixel, share in _linear(np.clip(x, 0, extent - 1))]

    result = np.empty((len(rois_np), a_np.shape[1], rows, columns), a_np.dtype)
    for pooled, roi in zip(result, rois_np, strict=True):
        left, top, right, bottom = roi[1:] * spatial_scale
        y, x = np.ix_(points(top, bottom, rows), points(left, right, columns))
        values = _sample(a_np[int(roi[0])], list(map(taps_along, (y, x), a_np.shape[2:])))
        pooled[:] = fold(values.reshape(len(values), rows, y.size // rows, columns, -1), (2, 4))
    return result


def roi_align_nhwc_python(a_np: Array, *others: Any, **options: Any) -> Array:
    return np.moveaxis(roi_align_nchw_python(np.moveaxis(a_np, 3, 1), *others, **options), 1, 3)


def roi_pool_nchw_python(
    a_np: Array, rois_np: Array, pooled_size: Any, spatial_scale: float
) -> Array:
    def window(first: int, last: int, place: int, bins: int) -> slice:
        size = max(last - first + 1, 1) / bins
        ends = math.floor(place * size), math.ceil((place + 1) * size)
        return slice(*(max(first + each, 0) for each in ends))

    rows, columns = each_dimension(pooled_size, 2)
    result = np.zeros((len(rois_np), a_np.shape[1], rows, columns), a_np.dtype)
    for number, i, j in np.ndindex(len(rois_np), rows, columns):
        left, top, right, bottom = (round(each * spatial_scale) for each in rois_np[number, 1:])
        image = a_np[int(rois_np[number, 0])]
        patch = image[:, window(top, bottom, i, rows), window(left, right, j, columns)]
        if patch.size:
            result[number, :, i, j] = patch.max((1, 2))
    return result


def deformable_conv2d_nchw_python(
    a_np: Array,
    offset_np: Array,
    w_np: Array,
    stride: Any,
    padding: Any,
    dilation: Any,
    deformable_groups: int,
    groups: int,
) -> Array:
    spans, places = w_np.shape[2:], offset_np.shape[2:]
    before = [first for first, _ in pad_widths(padding, spans)]
    grid = np.indices((*spans, *places), offset_np.dtype)
    strides, dilations = each_dimension(stride, 2), each_dimension(dilation, 2)
    plain = [grid[n] * dilations[n] + grid[n + 2] * strides[n] - before[n] for n in range(2)]
    offsets = offset_np.reshape(len(a_np), deformable_groups, *spans, 2, *places)

    def patches(channels: Array, moves: Array) -> Any:
        y, x = (plain[n] + moves[:, :, n] for n in range(2))
        return _sample(channels, [_linear(y), _linear(x)]) * ((y >= 0) & (x >= 0))

    filters, results = w_np.reshape(groups, len(w_np) // groups, -1), []
    for image, moves in zip(a_np.astype("float64"), offsets, strict=True):
        read = np.concatenate(list(map(patches, np.split(image, deformable_groups), moves)))
        results.append((filters @ read.reshape(groups, -1, math.prod(places))).reshape(-1, *places))
    return np.stack(results).astype(a_np.dtype)


def deformable_conv2d_nhwc_python(
    a_np: Array, offset_np: Array, w_np: Array, *others: Any, **options: Any
) -> Array:
    channels_first = functools.partial(np.moveaxis, source=3, destination=1)
    operands = channels_first(a_np), channels_first(offset_np), w_np.transpose(3, 2, 0, 1)
    return np.moveaxis(deformable_conv2d_nchw_python(*operands, *others, **options), 1, 3)

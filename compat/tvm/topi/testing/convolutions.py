"""Convolutions in NumPy. They share no code with `topi`, which they are there to check."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]


def each_dimension(value: Any, count: int) -> list[int]:
    return [int(each) for each in np.broadcast_to(value, count)]


def pad_widths(padding: Any, spans: Any) -> list[tuple[int, int]]:
    """Before and after each spatial dimension."""
    if isinstance(padding, str):
        totals = [{"SAME": span - 1, "VALID": 0}[padding] for span in spans]
        return [(total - total // 2, total // 2) for total in totals]
    count = len(spans)
    widths = (
        each_dimension(padding, 2 * count)
        if np.size(padding) != count
        else each_dimension(padding, count) * 2
    )
    return list(zip(widths[:count], widths[count:], strict=True))


def dilate_python(
    input_np: Array, strides: Any, dilation_value: float = 0.0, out_dtype: Any = None
) -> Array:
    steps = each_dimension(strides, input_np.ndim)
    shape = [(extent - 1) * step + 1 for extent, step in zip(input_np.shape, steps, strict=True)]
    result = np.full(shape, dilation_value, out_dtype or input_np.dtype)
    result[tuple(slice(None, None, step) for step in steps)] = input_np
    return result


def _convolve(data: Array, weights: Array, stride: Any, padding: Any, groups: int = 1) -> Array:
    """`data` is (batch, channel, ...) and `weights` is (output, channel of its group, ...)."""
    spans = weights.shape[2:]
    steps = each_dimension(stride, len(spans))
    padded = np.pad(data.astype("float64"), [(0, 0), (0, 0), *pad_widths(padding, spans)])
    places = [extent - span + 1 for extent, span in zip(padded.shape[2:], spans, strict=True)]
    filters = weights.astype("float64").reshape(groups, -1, *weights.shape[1:])
    total: Any = 0
    for tap in np.ndindex(spans):
        reached: Any = (..., *map(slice, tap, np.add(tap, places), steps))
        window = padded[reached]
        total += filters[(..., *tap)] @ window.reshape(len(data), groups, weights.shape[1], -1)
    result: Array = total.reshape(len(data), len(weights), *window.shape[2:])
    # Integers keep the wide sum, which would overflow their own dtype.
    return result.astype(data.dtype) if data.dtype.kind == "f" else result


def conv2d_nchw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1
) -> Array:
    return _convolve(a_np, w_np, stride, padding, groups)


def conv2d_nhwc_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1
) -> Array:
    data, weights = np.moveaxis(a_np, -1, 1), np.moveaxis(w_np, (-1, -2), (0, 1))
    return np.moveaxis(_convolve(data, weights, stride, padding, groups), 1, -1)


conv3d_ncdhw_python, conv3d_ndhwc_python = conv2d_nchw_python, conv2d_nhwc_python


def conv2d_hwcn_python(a_np: Array, w_np: Array, stride: Any, padding: Any) -> Array:
    return np.moveaxis(conv2d_nhwc_python(np.moveaxis(a_np, 3, 0), w_np, stride, padding), 0, 3)


def group_conv1d_ncw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, dilation: Any, groups: int
) -> Array:
    weights = dilate_python(w_np, (1, 1, *each_dimension(dilation, 1)))
    return _convolve(a_np, weights, stride, padding, groups)


def conv1d_ncw_python(a_np: Array, w_np: Array, stride: Any, padding: Any, dilation: Any) -> Array:
    return group_conv1d_ncw_python(a_np, w_np, stride, padding, dilation, 1)


def depthwise_conv2d_python_nchw(
    input_np: Array, filter_np: Array, stride: Any, padding: Any
) -> Array:
    weights = filter_np.reshape(-1, 1, *filter_np.shape[2:])
    return _convolve(input_np, weights, stride, padding, len(filter_np))


def depthwise_conv2d_python_nhwc(
    input_np: Array, filter_np: Array, stride: Any, padding: Any
) -> Array:
    data, weights = np.moveaxis(input_np, 3, 1), filter_np.transpose(2, 3, 0, 1)
    return np.moveaxis(depthwise_conv2d_python_nchw(data, weights, stride, padding), 1, 3)


def conv2d_transpose_nchw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, output_padding: Any, groups: int = 1
) -> Array:
    spans = w_np.shape[2:]
    spread = dilate_python(a_np, (1, 1, *each_dimension(stride, len(spans))))
    extra = each_dimension(output_padding, len(spans))
    filters = w_np.reshape(groups, -1, *w_np.shape[1:]).swapaxes(1, 2)
    flipped = np.flip(np.concatenate(filters), tuple(range(2, w_np.ndim)))
    margins = [span - 1 for span in spans]
    whole = _convolve(spread, flipped, 1, [*margins, *np.add(margins, extra)], groups)
    kept = [slice(before, -after or None) for before, after in pad_widths(padding, spans)]
    return whole[(..., *kept)]


conv1d_transpose_ncw_python = conv3d_transpose_ncdhw_python = conv2d_transpose_nchw_python
group_conv1d_transpose_ncw_python = conv2d_transpose_nchw_python


def conv2d_transpose_nhwc_python(
    a_nhwc: Array,
    weight: Array,
    weight_format: str,
    stride: Any,
    padding: Any,
    output_padding: Any = (0, 0),
) -> Array:
    data, weights = np.moveaxis(a_nhwc, 3, 1), np.einsum(f"{weight_format}->IOHW", weight)
    result = conv2d_transpose_nchw_python(data, weights, stride, padding, output_padding)
    return np.moveaxis(result, 1, 3)


def depthwise_conv2d_python_nchwc(
    input_np: Array, filter_np: Array, stride: Any, padding: Any
) -> Array:
    """The filter is (channel, multiplier, height, width, multiplier block, channel block)."""
    data = np.moveaxis(input_np, 4, 2).reshape(len(input_np), -1, *input_np.shape[2:4])
    weights = np.einsum("CMHWmc->CcMmHW", filter_np).reshape(
        data.shape[1], -1, *filter_np.shape[2:4]
    )
    result = depthwise_conv2d_python_nchw(data, weights, stride, padding)
    return np.moveaxis(result.reshape(len(data), -1, filter_np.shape[5], *result.shape[2:]), 2, 4)


def conv2d_backward_weight_python(
    dy_np: Array,
    x_np: Array,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    layout: str = "NCHW",
    groups: int = 1,
    channels: int | None = None,
) -> Array:
    """The gradient of the weights, which is OIHW for NCHW data and OHWI for NHWC."""
    heads, data = (np.einsum(f"{layout}->NCHW", each).astype("float64") for each in (dy_np, x_np))
    padded = np.pad(data, [(0, 0), (0, 0), *pad_widths(padding, kernel_size)])
    down, across = each_dimension(stride, 2)
    windows = sliding_window_view(padded, tuple(kernel_size), (2, 3))[:, :, ::down, ::across]
    grouped = (each.reshape(len(each), groups, -1, *each.shape[2:]) for each in (heads, windows))
    gradient = np.concatenate(np.einsum("ngoyx,ngiyxhw->goihw", *grouped))
    result: Array = np.einsum(f"NCHW->{layout}", gradient).astype(dy_np.dtype)
    return result


def correlation_nchw_python(
    data1: Array,
    data2: Array,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    padding: Any,
    is_multiply: bool,
) -> Array:
    widths = [(0, 0), (0, 0), *pad_widths(padding, [kernel_size] * 2)]
    first, second = (np.pad(each.astype("float64"), widths) for each in (data1, data2))
    border = max_displacement + kernel_size // 2
    rows, columns = ((extent - 2 * border) // stride1 for extent in first.shape[2:])
    reach = max_displacement // stride2 * stride2
    moves, box = range(-reach, reach + 1, stride2), np.ones((1, 1, kernel_size, kernel_size))
    planes = []
    for down, across in itertools.product(moves, moves):
        moved = np.roll(second, (-down, -across), (2, 3))
        terms = (first * moved if is_multiply else abs(first - moved)).mean(1, keepdims=True)
        inner = terms[..., max_displacement:, max_displacement:]
        planes.append(_convolve(inner, box / box.size, stride1, 0)[..., :rows, :columns])
    return np.concatenate(planes, 1)

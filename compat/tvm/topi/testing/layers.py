"""The layers of neural networks in NumPy, convolutions apart."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .convolutions import Array


def batch_matmul(
    x: Array, y: Array, out_dtype: Any = None, trans_x: bool = False, trans_y: bool = True
) -> Any:
    left, right = (each.astype(out_dtype or x.dtype) for each in (x, y))
    return (left.swapaxes(1, 2) if trans_x else left) @ (right.swapaxes(1, 2) if trans_y else right)


def dense(
    x: Array,
    y: Array,
    bias: Any,
    use_bias: bool = False,
    use_relu: bool = False,
    out_dtype: Any = None,
) -> Any:
    product = batch_matmul(x[None], y[None], out_dtype)[0] + (bias if use_bias else 0)
    return np.maximum(product, 0) if use_relu else product


def log_softmax_python(a_np: Array, axis: int = 1) -> Any:
    shifted = a_np - a_np.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax_python(a_np: Array, axis: int = 1) -> Any:
    powers = np.exp(a_np - a_np.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def lrn_python(a_np: Array, size: int, axis: int, bias: float, alpha: float, beta: float) -> Any:
    places = np.arange(a_np.shape[axis])
    is_near = abs(places[:, None] - places) <= size // 2
    sums = np.moveaxis(np.moveaxis(a_np**2, axis, -1) @ is_near, -1, axis)
    return a_np / (bias + alpha * sums / size) ** beta


def _standardized(data: Array, axis: Any, epsilon: float) -> Any:
    wide, axes = data.astype("float64"), tuple(np.atleast_1d(axis))
    deviation = np.sqrt(wide.var(axes, keepdims=True) + epsilon)
    return (wide - wide.mean(axes, keepdims=True)) / deviation


def layer_norm_python(data: Array, gamma: Any, beta: Any, axis: Any, epsilon: float = 1e-5) -> Any:
    scaled = _standardized(data, axis, epsilon) * gamma
    return (scaled if beta is None else scaled + beta).astype(data.dtype)


instance_norm_python = layer_norm_python


def rms_norm_python(data: Array, weight: Any, axis: Any, epsilon: float = 1e-5) -> Any:
    wide = data.astype("float64")
    mean_square = (wide**2).mean(tuple(np.atleast_1d(axis)), keepdims=True)
    return (wide * weight / np.sqrt(mean_square + epsilon)).astype(data.dtype)


def spatial_axes(layout: str | None, rank: int) -> list[int]:
    if layout is None:
        return list(range(2, rank))
    return [layout.index(letter) for letter in "DHW" if letter in layout]


def _pool_along(data: Array, axis: int, windows: Sequence[slice], fold: Any) -> Array:
    rows = np.moveaxis(data, axis, 0)
    return np.stack([fold(rows[window], axis=0) for window in windows], axis)


def adaptive_pool(np_data: Array, out_size: Any, pool_type: str, layout: str) -> Array:
    result = np_data.astype("float64")
    for axis, count in zip(spatial_axes(layout, result.ndim), np.atleast_1d(out_size), strict=True):
        extent = result.shape[axis]
        windows = [slice(i * extent // count, -(-(i + 1) * extent // count)) for i in range(count)]
        result = _pool_along(result, axis, windows, {"max": np.max, "avg": np.mean}[pool_type])
    return result.astype(np_data.dtype)


def poolnd_python(
    np_data: Array,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    padding_before: Sequence[int],
    padding_after: Sequence[int],
    pool_type: str,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    dtype: str = "float32",
    layout: str | None = None,
) -> Array:
    """As in TVM's reference, a maximum with `count_include_pad` takes the padding as zeros."""
    fold = {"max": np.max, "avg": np.sum}[pool_type]
    filler = -math.inf if pool_type == "max" and not count_include_pad else 0
    axes, widths = spatial_axes(layout, np_data.ndim), np.zeros((np_data.ndim, 2), int)
    widths[axes] = np.transpose([padding_before, padding_after])
    values = np.pad(np_data.astype("float64"), widths, constant_values=filler)
    counts = np.pad(np.ones(np_data.shape), widths, constant_values=count_include_pad)
    for place, axis in enumerate(axes):
        span, step = (kernel[place] - 1) * dilation[place] + 1, strides[place]
        starts = range(0, values.shape[axis] - span + (step if ceil_mode else 1), step)
        windows = [slice(start, start + span, dilation[place]) for start in starts]
        values = _pool_along(values, axis, windows, fold)
        counts = _pool_along(counts, axis, windows, np.sum)
    return (values / np.maximum(counts, 1) if pool_type == "avg" else values).astype(dtype)


def pool_grad_nchw(
    a_np: Array,
    out_grad_np: Array,
    pool_size: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    pool_type: str,
    ceil_mode: bool,
    count_include_pad: bool = True,
) -> Array:
    """`padding` is (top, left, bottom, right). The shape of `out_grad_np` implies `ceil_mode`."""
    result = np.zeros(a_np.shape)
    for place in np.ndindex(out_grad_np.shape[2:]):
        starts = np.multiply(place, strides) - padding[:2]
        ends = np.minimum(starts + pool_size, np.add(a_np.shape[2:], padding[2:]))
        window: Any = (..., *map(slice, np.maximum(starts, 0), np.maximum(ends, 0)))
        patch = a_np[window]
        if not (count := math.prod(patch.shape[2:])):
            continue
        if pool_type == "max":
            first = patch.reshape(*patch.shape[:2], count).argmax(2)
            share = (np.arange(count) == first[..., None]).reshape(patch.shape)
        else:
            share = 1 / (math.prod(ends - starts) if count_include_pad else count)
        result[window] += share * out_grad_np[(..., *place, None, None)]
    return result


def batch_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    moving_mean: Array,
    moving_var: Array,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
    training: bool = False,
    momentum: float = 0.1,
) -> list[Array]:
    """The result, and the moving mean and variance after this batch."""
    data, mean, variance = np.moveaxis(x, axis, -1), moving_mean, moving_var
    if training:
        rows = data.reshape(-1, data.shape[-1])
        mean, variance = rows.mean(0), rows.var(0)
        moving_mean = moving_mean + momentum * (mean - moving_mean)
        moving_var = moving_var + momentum * (variance - moving_var)
    result = (data - mean) / np.sqrt(variance + epsilon) * (gamma if scale else 1)
    return [np.moveaxis(result + (beta if center else 0), -1, axis), moving_mean, moving_var]


def group_norm_python(
    data: Array,
    gamma: Array,
    beta: Array | None,
    num_groups: int,
    channel_axis: int,
    axes: Sequence[int],
    epsilon: float = 1e-5,
) -> Any:
    groups = np.split(data, num_groups, channel_axis)
    parts = [_standardized(group, (channel_axis, *axes), epsilon) for group in groups]
    scaled = np.moveaxis(np.concatenate(parts, channel_axis), channel_axis, -1) * gamma
    shifted = scaled if beta is None else scaled + beta
    return np.moveaxis(shifted, -1, channel_axis).astype(data.dtype)


def l2_normalize_python(a_np: Array, eps: float, axis: Any = None) -> Any:
    return a_np / np.sqrt(np.maximum((a_np**2).sum(axis, keepdims=True), eps))


def nll_loss(
    predictions: Array,
    targets: Array,
    weights: Array,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Any:
    is_counted = targets != ignore_index
    classes = np.where(is_counted, targets, 0)
    scores = np.moveaxis(predictions.astype("float64"), min(predictions.ndim - 1, 1), -1)
    picked = np.take_along_axis(scores, classes[..., None], -1)[..., 0]
    losses = np.where(is_counted, -picked * weights[classes], 0)
    if reduction == "mean":
        return losses.sum() / (weights[classes] * is_counted).sum()
    return losses.sum() if reduction == "sum" else losses


def lstm_python(
    Xs: Array,
    Wi: Array,
    Wh: Array,
    Bi: Any = None,
    Bh: Any = None,
    h_init: Any = None,
    c_init: Any = None,
    proj: Any = None,
    p_i: Any = None,
    p_f: Any = None,
    p_o: Any = None,
    f_act: str = "sigmoid",
    g_act: str = "tanh",
    h_act: str = "tanh",
    reverse: bool = False,
    weight_layout: str = "IFGO",
) -> tuple[Array, Array]:
    """The hidden and the cell state after each step. `p_i`, `p_f` and `p_o` are peepholes."""
    functions: dict[str, Any] = {"sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2, "tanh": np.tanh}
    gate, candidate, output = (functions[name] for name in (f_act, g_act, h_act))
    Bi, Bh, cell, p_i, p_f, p_o = (0 if x is None else x for x in (Bi, Bh, c_init, p_i, p_f, p_o))
    hidden = np.zeros((Xs.shape[1], Wh.shape[1]), Xs.dtype) if h_init is None else h_init
    hiddens, cells = [], []
    for x in Xs[::-1] if reverse else Xs:
        parts = np.split(x @ Wi.T + Bi + hidden @ Wh.T + Bh, 4, axis=1)
        i, f, g, o = (parts[weight_layout.index(letter)] for letter in "IFGO")
        cell = gate(f + p_f * cell) * cell + gate(i + p_i * cell) * candidate(g)
        hidden = gate(o + p_o * cell) * output(cell)
        hidden = hidden if proj is None else hidden @ proj.T
        hiddens.append(hidden)
        cells.append(cell)
    return np.stack(hiddens), np.stack(cells)


def attention_python(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None,
    qk_scale: Any,
    causal: str,
    window_size: int | None = None,
    layout: str = "BSNH",
) -> Any:
    """`layout` orders batch, sequence, heads and their width. "none" is no scale or no mask."""
    q, k, v = (np.einsum(f"{layout}->BNSH", each) for each in (q, k, v))
    k, v = (each.repeat(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if qk_scale == "none" else qk_scale)
    if bias is not None:
        scores = scores + bias
    if causal != "none":
        rows, columns = np.indices(scores.shape[2:])
        lead = {"TopLeft": 0, "BottomRight": abs(q.shape[2] - k.shape[2])}[causal]
        is_seen = (columns <= rows + lead) & (rows - columns < (window_size or math.inf))
        scores = np.where(is_seen, scores, -math.inf)
    return np.einsum(f"BNSH->{layout}", softmax_python(scores, -1) @ v)

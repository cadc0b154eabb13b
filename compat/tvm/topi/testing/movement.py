"""Operators that pick and move elements, in NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .convolutions import Array


def gather_python(data: Array, axis: int, indices: Array) -> Any:
    places: list[Any] = list(np.indices(indices.shape))
    places[axis] = indices
    return data[tuple(places)]


def gather_nd_python(a_np: Array, indices_np: Array) -> Any:
    return a_np[tuple(indices_np.astype("int64"))]


def _slices(
    rank: int, begin: Any, end: Any, strides: Any, by_size: bool = False, axes: Any = None
) -> tuple[slice, ...]:
    """Each list may stop short of the axes."""
    slices = [slice(None)] * rank
    for place, axis in enumerate(range(rank) if axes is None else axes):
        start, stop, step = (
            each[place] if each is not None and place < len(each) else None
            for each in (begin, end, strides)
        )
        if by_size:
            stop, step = None if stop is None or stop < 0 else (start or 0) + stop, None
        slices[axis] = slice(start, stop, step)
    return tuple(slices)


def strided_slice_python(
    data: Array,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None,
    slice_mode: str = "end",
    axes: Sequence[int] | None = None,
) -> Array:
    return data[_slices(data.ndim, begin, end, strides, slice_mode == "size", axes)]


def strided_set_python(
    data: Array, v: Array, begin: Sequence[int], end: Sequence[int], strides: Sequence[int] | None
) -> Array:
    result = data.copy()
    result[_slices(data.ndim, begin, end, strides)] = v
    return result


def one_hot(
    indices: Array, on_value: Any, off_value: Any, depth: int, axis: int, dtype: Any
) -> Any:
    is_on = np.moveaxis(indices[..., None] == np.arange(depth), -1, axis)
    return np.where(is_on, on_value, off_value).astype(dtype)


def sequence_mask(data: Array, valid_length: Array, mask_value: Any, axis: int) -> Array:
    """`axis` is time, and the other of the first two is the batch."""
    result = data.copy()
    is_beyond = np.arange(data.shape[axis])[:, None] >= valid_length
    result[is_beyond.T if axis else is_beyond] = mask_value
    return result


def depth_to_space_python(data: Array, block_size: int, mode: str = "DCR") -> Array:
    batch, _, height, width = data.shape
    if mode == "DCR":
        blocks = np.moveaxis(data.reshape(batch, block_size, block_size, -1, height, width), 3, 1)
    else:
        blocks = data.reshape(batch, -1, block_size, block_size, height, width)
    shape = (batch, -1, height * block_size, width * block_size)
    return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(shape)


def space_to_depth_python(data: Array, block_size: int) -> Array:
    batch, _, height, width = data.shape
    rows, columns = height // block_size, width // block_size
    blocks = data.reshape(batch, -1, rows, block_size, columns, block_size)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(batch, -1, rows, columns)


def space_to_batch_nd_python(
    data: Array, block_shape: Any, pad_before: Any, pad_after: Any, pad_value: Any = 0
) -> Array:
    widths = np.zeros((data.ndim, 2), int)
    widths[1 : len(block_shape) + 1] = np.transpose([pad_before, pad_after])
    padded = np.pad(data, widths, constant_values=pad_value)
    return np.concatenate([padded[phase] for phase in _phases(block_shape)])


def batch_to_space_nd_python(
    data: Array, block_shape: Any, crop_begin_list: Any, crop_end_list: Any
) -> Array:
    phases, count = _phases(block_shape), len(block_shape)
    extents = np.multiply(data.shape[1 : count + 1], block_shape)
    whole = np.empty((len(data) // len(phases), *extents, *data.shape[count + 1 :]), data.dtype)
    for phase, part in zip(phases, np.split(data, len(phases)), strict=True):
        whole[phase] = part
    return whole[(slice(None), *map(slice, crop_begin_list, extents - crop_end_list))]


def _phases(block_shape: Sequence[int]) -> list[tuple[slice, ...]]:
    """For each place in a block, the elements at that place in every block."""
    return [
        (slice(None), *(slice(at, None, step) for at, step in zip(place, block_shape, strict=True)))
        for place in np.ndindex(*block_shape)
    ]


def reorg_python(a_np: Array, stride: int) -> Array:
    """Darknet's reorg, which reads its input as if it had fewer channels of larger images."""
    batch, _, height, width = a_np.shape
    larger = a_np.reshape(batch, -1, height * stride, width * stride)
    return space_to_depth_python(larger, stride).reshape(
        batch, -1, height // stride, width // stride
    )


def slice_axis_python(data: Array, axis: int, begin: int, end: int | None = None) -> Array:
    """An `end` of 0 is the end of the axis."""
    return data[_slices(data.ndim, [begin], [end or None], None, axes=[axis])]


def matrix_set_diag(
    input_np: Array, diagonal: Array, k: Any = 0, align: str = "RIGHT_LEFT"
) -> Array:
    """`align` says where the short diagonals lie in their rows: those above, then those below."""
    result, (low, high) = input_np.copy(), np.broadcast_to(k, 2)
    diagonals = diagonal.reshape(*input_np.shape[:-2], high - low + 1, -1)
    for offset in range(low, high + 1):
        rows, columns = np.nonzero(np.eye(*input_np.shape[-2:], k=offset))  # type: ignore[call-overload]
        values, is_right = diagonals[..., high - offset, :], align.split("_")[offset < 0] == "RIGHT"
        result[..., rows, columns] = (
            values[..., -len(rows) :] if is_right else values[..., : len(rows)]
        )
    return result


def searchsorted_ref(sorted_sequence: Array, values: Array, right: bool, out_dtype: Any) -> Array:
    rows = np.broadcast_to(sorted_sequence, (*values.shape[:-1], sorted_sequence.shape[-1]))
    result = np.empty(values.shape, out_dtype)
    for row in np.ndindex(values.shape[:-1]):
        result[row] = rows[row].searchsorted(values[row], "right" if right else "left")
    return result

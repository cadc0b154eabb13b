"""Slices, and the masks that TensorFlow describes them with."""

from __future__ import annotations

from typing import Any, NamedTuple

from ... import topi
from ...ir.errors import ExpressionValueError
from ...ir.requirements import exact
from ...ir.tensor import Tensor
from ...topi.operands import Operands, listed
from .registry import op, same_dtype


class _Slices(NamedTuple):
    bounds: list[list[Any]]  # the begins, ends and strides, with one for each dimension
    kept: list[int | None]  # for each dimension of the result, the input's, or None for a new one

    def shape(self, sliced: Tensor) -> list[Any]:
        return [1 if axis is None else sliced.shape[axis] for axis in self.kept]


def _are_lists(length: int, *values: Any) -> bool:
    return all(isinstance(each, list | tuple) and len(each) == length for each in values)


def _slices(input: Tensor, begin: Any, end: Any, strides: Any, *masks: int) -> _Slices:
    operands = Operands("StridedSlice", input=input)
    shape = operands.shape("input")

    def refuse(reason: str) -> ExpressionValueError:
        return ExpressionValueError(f"StridedSlice: {reason}, for an input of shape {shape}")

    if not _are_lists(len(listed(begin)), begin, end, strides):
        raise refuse("begin, end and strides must be vectors of one length")
    flags = [[bool(mask >> n & 1) for mask in masks] for n in range(len(begin))]
    named = sum(not (is_ellipsis or is_new) for _, _, is_ellipsis, is_new, _ in flags)
    if named > len(shape) or sum(each[2] for each in flags) > 1:
        raise refuse("there are too many indices, or several ellipses")
    rows: list[tuple[Any, Any, Any]] = []
    kept: list[int | None] = []

    def take_whole(count: int) -> None:
        kept.extend(range(len(rows), len(rows) + count))
        rows.extend([(None, None, 1)] * count)

    for start, stop, step, flag in zip(begin, end, strides, flags, strict=True):
        no_start, no_stop, is_ellipsis, is_new, is_index = flag
        if is_ellipsis:
            take_whole(len(shape) - named)
        elif is_new:
            kept.append(None)
        elif is_index:
            extent, index = exact(shape[len(rows)]), exact(start)
            reason = f"the index {start} is out of range in dimension {len(rows)}"
            if not operands.holds((-extent <= index) & (index < extent), reason):
                raise refuse(reason)
            rows.append((start, None if start == -1 else start + 1, 1))
        else:
            kept.append(len(rows))
            rows.append((None if no_start else start, None if no_stop else stop, step))
    take_whole(len(shape) - len(rows))
    return _Slices([[row[n] for row in rows] for n in range(3)], kept)


@op()
def StridedSlice(
    input: Tensor,
    begin: Any,
    end: Any,
    strides: Any,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    slices = _slices(input, begin, end, strides, *masks)
    sliced = topi.strided_slice(input, slices.bounds[0], slices.bounds[1], slices.bounds[2])
    if slices.kept == list(range(input.ndim)):
        return sliced
    return topi.reshape(sliced, slices.shape(sliced))


@op()
def TensorStridedSliceUpdate(
    input: Tensor,
    begin: Any,
    end: Any,
    strides: Any,
    value: Tensor,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    same_dtype("TensorStridedSliceUpdate", input, value)
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    slices = _slices(input, begin, end, strides, *masks)
    starts, stops, steps = slices.bounds
    sliced = topi.strided_slice(input, starts, stops, steps)
    value = topi.reshape(topi.broadcast_to(value, slices.shape(sliced)), sliced.shape)
    ends = [
        (0, n) if step > 0 else (-1, -1 - n) for n, step in zip(input.shape, steps, strict=True)
    ]
    starts = [ends[n][0] if each is None else each for n, each in enumerate(starts)]
    stops = [ends[n][1] if each is None else each for n, each in enumerate(stops)]
    return topi.strided_set(input, value, starts, stops, steps)


@op()
def Slice(input: Tensor, begin: Any, size: Any) -> Tensor:
    operands = Operands("Slice", input=input)
    shape = operands.shape("input")
    reason = f"begin {begin} and size {size} do not fit in {shape}"
    operands.require(_are_lists(len(shape), begin, size), reason)
    for bounds in zip(begin, size, shape, strict=True):
        start, length, extent = map(exact, bounds)
        fits = (start >= 0) & (length >= -1) & (start <= extent) & (start + length <= extent)
        operands.require(fits, reason)
    return topi.strided_slice(input, begin, size, slice_mode="size")

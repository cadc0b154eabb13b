"""Ops that make tensors, change their shapes, or move their elements in a fixed pattern."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import te, topi
from ...ir.dtype import as_dtype
from ...ir.errors import ExpressionValueError
from ...ir.expr import constant
from ...ir.operators import select
from ...ir.requirements import exact
from ...ir.stated import frozen
from ...ir.tensor import Tensor
from ...topi.operands import Operands, listed
from ...topi.stages import stage, widened
from .registry import Indices, Known, constant_tensor, op, same_dtype


def _one_each(name: str, role: str, values: Any, count: int) -> list[Any]:
    if not isinstance(values, list) or len(values) != count:
        raise ExpressionValueError(f"{name}: {role} must have {count} entries, not {values}")
    return values


def _sides(name: str, role: str, pairs: Any, count: int) -> tuple[list[Any], list[Any]]:
    """The widths before and after, from a pair for each of `count` dimensions."""
    rows = [_one_each(name, f"a row of {role}", x, 2) for x in _one_each(name, role, pairs, count)]
    if any(isinstance(width, int) and width < 0 for row in rows for width in row):
        raise ExpressionValueError(f"{name}: {role} cannot be negative, as in {pairs}")
    return [row[0] for row in rows], [row[1] for row in rows]


@op()
def Const(value: Known, dtype: Any) -> Tensor:
    array = np.asarray(value.value, as_dtype(dtype).numpy)
    return constant_tensor("Const", array.reshape(value.shape))


@op()
def Fill(dims: Any, value: Tensor) -> Tensor:
    return topi.full(dims, value.dtype, value)


@op()
def OnesLike(x: Tensor) -> Tensor:
    return topi.full_like(x, 1)


@op()
def ZerosLike(x: Tensor) -> Tensor:
    return topi.full_like(x, 0)


@op()
def Range(start: Known, limit: Known, delta: Known) -> Any:
    dtypes = (as_dtype(each.dtype) for each in (start, limit, delta))
    dtype = max(dtypes, key=lambda each: (each.is_float, each.bits))
    if not dtype.is_float:
        known = [each.value for each in (start, limit, delta)]
        if all(isinstance(each, int) for each in known) and (known[1] - known[0]) * known[2] < 0:
            raise ExpressionValueError(
                "Range cannot go from {} to {} in steps of {}".format(*known)
            )
        return topi.arange(start.value, limit.value, delta.value, dtype)
    first, last, step = np.array([start.value, limit.value, delta.value], dtype.numpy)
    with np.errstate(all="ignore"):
        count = float((last - first) / step)  # the length depends on rounding in this very dtype
    if not 0 <= count < math.inf:
        raise ExpressionValueError(f"Range cannot go from {first} to {last} in steps of {step}")
    origin, stride = (widened(constant(dtype, float(each))) for each in (first, step))
    return stage([math.ceil(count)], lambda i: (origin + i[0] * stride).astype(dtype), "T_range")


@op()
def LinSpace(start: Tensor, stop: Tensor, num: int) -> Tensor:
    same_dtype("LinSpace", start, stop)
    if num < 1 or not start.dtype.is_float:
        raise ExpressionValueError(f"LinSpace cannot make {num} elements of {start.dtype}")
    operands = Operands("LinSpace", start=start, stop=stop)
    first, last = (widened(operands.scalar(x, start.dtype)) for x in ("start", "stop"))
    steps = max(num - 1, 1)

    def element(i: list[Any]) -> Any:
        return select(i[0] < steps, first + (last - first) / steps * i[0], last).astype(start.dtype)

    return stage([num], element, "T_linspace")


@op()
def OneHot(
    indices: Indices, depth: int, on_value: Tensor, off_value: Tensor, axis: int = -1
) -> Any:
    same_dtype("OneHot", on_value, off_value)
    return topi.one_hot(indices, on_value, off_value, depth, axis, on_value.dtype)


@op()
def Identity(input: Tensor) -> Any:
    return topi.identity(input)


@op()
def StopGradient(input: Tensor) -> Any:
    return te.compute(input.shape, lambda *i: frozen(input(*i)), "T_stop_gradient")


@op()
def Rank(input: Tensor) -> Tensor:
    return topi.full([], "int32", input.ndim)


@op()
def Shape(input: Tensor, out_type: Any = "int32") -> Tensor:
    return topi.shape(input, out_type)


@op()
def Size(input: Tensor, out_type: Any = "int32") -> Tensor:
    return topi.ndarray_size(input, out_type)


@op()
def Reshape(tensor: Tensor, shape: Any) -> Tensor:
    return topi.reshape(tensor, shape)


@op()
def ExpandDims(input: Tensor, axis: Any) -> Tensor:
    return topi.expand_dims(input, *_one_each("ExpandDims", "axis", listed(axis), 1))


@op()
def Squeeze(input: Tensor, axis: Any = ()) -> Tensor:
    return topi.squeeze(input, listed(axis) or None)


@op()
def BroadcastTo(input: Tensor, shape: Any) -> Tensor:
    return topi.broadcast_to(input, shape)


@op()
def Tile(input: Tensor, multiples: Any) -> Tensor:
    return topi.tile(input, _one_each("Tile", "multiples", multiples, input.ndim))


@op()
def Transpose(x: Tensor, perm: Any) -> Tensor:
    return topi.transpose(x, perm)


@op()
def Reverse(tensor: Tensor, dims: Any) -> Tensor:
    flags = _one_each("Reverse", "dims", dims, tensor.ndim)
    return topi.flip(tensor, [axis for axis, flag in enumerate(flags) if flag])


@op()
def ReverseV2(tensor: Tensor, axis: Any) -> Tensor:
    return topi.flip(tensor, axis)


@op()
def ReverseSequence(input: Tensor, seq_lengths: Indices, seq_dim: int, batch_dim: int = 0) -> Any:
    return topi.reverse_sequence(input, seq_lengths, seq_dim, batch_dim)


@op()
def Roll(input: Tensor, shift: Any, axis: Any) -> Tensor:
    return topi.roll(input, shift, axis)


@op()
def InvertPermutation(x: Indices) -> Tensor:
    return topi.invert_permutation(x)


@op()
def UnravelIndex(indices: Tensor, dims: Tensor) -> Tensor:
    return topi.unravel_index(indices, dims)


@op()
def ConcatV2(values: Sequence[Tensor], axis: int) -> Tensor:
    same_dtype("Concat", *values)
    return topi.concatenate(values, axis)


@op()
def Concat(concat_dim: int, values: Sequence[Tensor]) -> Tensor:
    return ConcatV2(values, concat_dim)


@op()
def Pack(values: Sequence[Tensor], axis: int = 0) -> Tensor:
    same_dtype("Pack", *values)
    return topi.stack(values, axis)


@op()
def Unpack(value: Tensor, num: int, axis: int = 0) -> list[Tensor]:
    operands = Operands("Unpack", value=value)
    at, shape = operands.axis("axis", axis, value.ndim), operands.shape("value")
    operands.same_shape("value", shape, [*shape[:at], num, *shape[at + 1 :]])
    rest = [*shape[:at], *shape[at + 1 :]]
    return [stage(rest, lambda i: value(*i[:at], n, *i[at:]), "T_unpack") for n in range(num)]


@op()
def Split(axis: int, value: Tensor, num_split: int) -> list[Tensor]:
    return topi.split(value, num_split, axis)


@op()
def SplitV(value: Tensor, size_splits: Any, axis: int, num_split: int) -> list[Tensor]:
    operands = Operands("SplitV", value=value)
    extent = operands.shape("value")[operands.axis("axis", axis, value.ndim)]
    given = _one_each("SplitV", "size_splits", size_splits, num_split)
    sizes = [extent - (sum(given) + 1) if size == -1 else size for size in given]
    reason = f"size_splits, {given}, do not make up {extent}"
    operands.require(bool(given) and given.count(-1) <= 1, reason)
    for condition in (sum(map(exact, sizes)) == exact(extent), *(exact(x) >= 0 for x in sizes)):
        operands.require(condition, reason)
    return topi.split(value, list(itertools.accumulate(sizes[:-1])), axis)


@op()
def Pad(input: Tensor, paddings: Any) -> Tensor:
    return topi.nn.pad(input, *_sides("Pad", "paddings", paddings, input.ndim), 0)


@op()
def PadV2(input: Tensor, paddings: Any, constant_values: Tensor) -> Tensor:
    operands = Operands("PadV2", input=input, constant_values=constant_values)
    fill = operands.scalar("constant_values", input.dtype)
    return topi.nn.pad(input, *_sides("PadV2", "paddings", paddings, input.ndim), fill)


@op()
def MirrorPad(input: Tensor, paddings: Any, mode: str) -> Tensor:
    return topi.nn.mirror_pad(input, *_sides("MirrorPad", "paddings", paddings, input.ndim), mode)


@op()
def SpaceToBatchND(input: Tensor, block_shape: Any, paddings: Any) -> Tensor:
    sides = _sides("SpaceToBatch", "paddings", paddings, len(listed(block_shape)))
    return topi.nn.space_to_batch_nd(input, block_shape, *sides, 0)


@op()
def SpaceToBatch(input: Tensor, paddings: Any, block_size: int) -> Tensor:
    return SpaceToBatchND(input, [block_size] * 2, paddings)


@op()
def BatchToSpaceND(input: Tensor, block_shape: Any, crops: Any) -> Tensor:
    sides = _sides("BatchToSpace", "crops", crops, len(listed(block_shape)))
    return topi.nn.batch_to_space_nd(input, block_shape, *sides)


@op()
def BatchToSpace(input: Tensor, crops: Any, block_size: int) -> Tensor:
    return BatchToSpaceND(input, [block_size] * 2, crops)


@op()
def DepthToSpace(input: Tensor, block_size: int, data_format: str = "NHWC") -> Tensor:
    operands = Operands("DepthToSpace", input=input)
    layout = operands.choice("data_format", data_format, ("NHWC", "NCHW"))
    return topi.nn.depth_to_space(input, block_size, layout)


@op()
def SpaceToDepth(input: Tensor, block_size: int, data_format: str = "NHWC") -> Tensor:
    operands = Operands("SpaceToDepth", input=input)
    layout = operands.choice("data_format", data_format, ("NHWC", "NCHW"))
    return topi.nn.space_to_depth(input, block_size, layout)


def _patches(name: str, data: Tensor, rank: int, padding: str, **settings: Any) -> Tensor:
    operands = Operands(name, data=data)
    extents = operands.shape("data", rank + 2)[1:-1]
    for role, values in settings.items():
        if _one_each(name, role, values, rank + 2)[0] != 1 or values[-1] != 1 or min(values) < 1:
            raise operands.refuse(f"{role} must be positive, and 1 at both ends")
    sizes, steps, gaps = (values[1:-1] for values in settings.values())
    totals = [0] * rank
    if operands.choice("padding", padding, ("SAME", "VALID")) == "SAME":
        rows = zip(extents, sizes, steps, gaps, strict=True)
        totals = [max((size - 1) * gap - (n - 1) % step, 0) for n, size, step, gap in rows]
    before, after = [x // 2 for x in totals], [x - x // 2 for x in totals]
    return topi.extract_patches(data, sizes, steps, gaps, before, after)


@op()
def ExtractImagePatches(images: Tensor, ksizes: Any, strides: Any, rates: Any, padding: str) -> Any:
    name = "ExtractImagePatches"
    return _patches(name, images, 2, padding, ksizes=ksizes, strides=strides, rates=rates)


@op()
def ExtractVolumePatches(input: Tensor, ksizes: Any, strides: Any, padding: str) -> Tensor:
    name = "ExtractVolumePatches"
    return _patches(name, input, 3, padding, ksizes=ksizes, strides=strides, rates=[1] * 5)

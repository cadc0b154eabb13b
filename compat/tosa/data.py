"""Operators that move data: layout, gather, scatter and resize."""

from __future__ import annotations

from collections.abc import Sequence

from ... import topi
from ...ir.dtype import INT32
from ...ir.requirements import exact
from ...ir.tensor import Tensor
from ...topi.operands import Operands
from ..adapter import Indices
from .arguments import checked, integers, one_value, op, sides


@op()
def concat(input1: Sequence[Tensor], axis: int) -> Tensor:
    if input1:
        checked("concat", **{f"input1[{n}]": each for n, each in enumerate(input1)})
    return topi.concatenate(input1, axis)


@op()
def pad(input1: Tensor, padding: Sequence[int], pad_const: Tensor | None = None) -> Tensor:
    operands = Operands("pad", input1=input1)
    before, after = sides(operands, "padding", padding, input1.ndim)
    value = one_value(operands, "pad_const", pad_const, input1.dtype)
    return topi.nn.pad(input1, before, after, value)


@op()
def reshape(input1: Tensor, shape: Sequence[int]) -> Tensor:
    return topi.reshape(input1, shape)


@op()
def reverse(input1: Tensor, axis: int) -> Tensor:
    return topi.flip(input1, Operands("reverse", input1=input1).axis("axis", axis, input1.ndim))


@op()
def slice(input1: Tensor, start: Sequence[int], size: Sequence[int]) -> Tensor:
    operands = Operands("slice", input1=input1)
    first = integers(operands, "start", start, input1.ndim)
    counts = integers(operands, "size", size, input1.ndim)
    ends = [at + count for at, count in zip(first, counts, strict=True)]
    for end, extent in zip(ends, operands.shape("input1"), strict=True):
        operands.require(end <= exact(extent), f"a slice of {counts} from {first} passes the end")
    return topi.strided_slice(input1, first, ends)


@op()
def tile(input1: Tensor, multiples: Sequence[int]) -> Tensor:
    operands = Operands("tile", input1=input1)
    return topi.tile(input1, integers(operands, "multiples", multiples, input1.ndim))


@op()
def transpose(input1: Tensor, perms: Sequence[int]) -> Tensor:
    return topi.transpose(input1, perms)


@op()
def gather(values: Tensor, indices: Indices) -> Tensor:
    """An index out of range raises BoundsError."""
    operands = Operands("gather", values=values, indices=indices)
    operands.agree(
        "the batches", operands.shape("values", 3)[0], operands.integers("indices", 2)[0]
    )
    return topi.take(values, indices, 1, 1, "fast")


@op()
def scatter(values_in: Tensor, indices: Indices, input: Tensor) -> Tensor:
    checked("scatter", values_in=values_in, input=input)
    operands = Operands("scatter", values_in=values_in, indices=indices, input=input)
    batch, _, channels = operands.shape("values_in", 3)
    count = operands.integers("indices", 2)[1]
    operands.expect("indices", [batch, count])
    shape = operands.expect("input", [batch, count, channels])
    rows = topi.broadcast_to(topi.expand_dims(indices, 2), shape)
    return topi.scatter_elements(values_in, rows, input, 1)


@op()
def resize(
    input: Tensor, scale: Sequence[int], offset: Sequence[int], border: Sequence[int], mode: str
) -> Tensor:
    """BILINEAR gives int32 for int8, and int48 for int16."""
    operands = checked("resize", "numbers", input=input)
    operands.choice("mode", mode, ("NEAREST", "BILINEAR"))
    units, steps = sides(operands, "scale", scale, 2, 1)
    starts = integers(operands, "offset", offset, 2, INT32.limits[0])
    ends = integers(operands, "border", border, 2, INT32.limits[0])
    extents = operands.shape("input", 4)[1:3]
    size = [((extents[n] - 1) * units[n] - starts[n] + ends[n]) // steps[n] + 1 for n in (0, 1)]
    method = "linear" if mode == "BILINEAR" else "nearest_neighbor"
    return topi.image.resize_rational(input, size, units, steps, starts, method, "NHWC")

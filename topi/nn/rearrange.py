"""Moving elements between the batch, the channels and the spatial dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import te
from ...ir.expr import Expr, Var
from ...ir.requirements import exact
from ...ir.tensor import Tensor
from ..dimensions import read_layout, replaced
from ..operands import Operands, listed
from ..roles import roles
from ..stages import stage
from ..transform import reshape
from ..utils import prod, ravel_index, unravel_index
from .pad import pad


@roles()
def flatten(data: Tensor) -> Tensor:
    """A matrix with a row for each position along the first dimension."""
    operands = Operands("flatten", data=data)
    shape = operands.shape("data")
    if not shape:
        raise operands.refuse("data must have a dimension")
    return reshape(data, [shape[0], prod(shape[1:])])


@roles(attributes="axis")
def fifo_buffer(data: Tensor, buffer: Tensor, axis: int) -> Tensor:
    """`buffer` with `data` appended along `axis`, and as much dropped from its front."""
    operands = Operands("fifo_buffer", data=data, buffer=buffer)
    shape = operands.shape("buffer")
    at = operands.axis("axis", axis, len(shape))
    fresh = operands.expect("data", replaced(shape, {at: None}))[at]
    kept = shape[at] - fresh
    operands.require(exact(kept) >= 0, f"data is longer than buffer along axis {at}")

    def element(indices: list[Var]) -> Expr:
        old = buffer(replaced(indices, {at: indices[at] + fresh}))
        new = data(replaced(indices, {at: indices[at] - kept})).astype(buffer.dtype)
        return te.if_then_else(indices[at] < kept, old, new)

    return stage(shape, element, "new_buffer")


@roles()
def depth_to_space(
    data: Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR"
) -> Tensor:
    """Each pixel spread over a square of `block_size`, which takes its values from the channels.

    The channels are ordered (row, column, channel) in mode "DCR", and (channel, row, column) in
    mode "CDR", which is PyTorch's `pixel_shuffle` and which ONNX spells "CRD".
    """
    operands = Operands("depth_to_space", data=data)
    order, given = read_layout(operands, "data", layout, "NCHW", "")
    operands.choice("mode", mode, ("DCR", "CDR", "CRD"))
    side = operands.count("block_size", block_size)
    channels = operands.quotient("the channels", given["C"], "block_size squared", side * side)

    def element(indices: list[Var]) -> Expr:
        at = order.position(indices)
        place = at["H"] % side * side + at["W"] % side
        channel = place * channels + at["C"] if mode == "DCR" else at["C"] * side * side + place
        return data(order.indices(at | {"C": channel, "H": at["H"] // side, "W": at["W"] // side}))

    extents = given | {"C": channels, "H": given["H"] * side, "W": given["W"] * side}
    return stage(order.shape(extents), element, operands.name)


@roles()
def space_to_depth(data: Tensor, block_size: int, layout: str = "NCHW") -> Tensor:
    """Each square of `block_size` made one pixel, with channels ordered (row, column, channel)."""
    operands = Operands("space_to_depth", data=data)
    order, given = read_layout(operands, "data", layout, "NCHW", "")
    side = operands.count("block_size", block_size)
    extents = {x: operands.quotient(f"the extent {x}", given[x], "block_size", side) for x in "HW"}

    def element(indices: list[Var]) -> Expr:
        at = order.position(indices)
        y, x, channel = unravel_index(at["C"], [side, side, given["C"]])
        moved = {"C": channel, "H": at["H"] * side + y, "W": at["W"] * side + x}
        return data(order.indices(at | moved))

    shape = order.shape(given | extents | {"C": given["C"] * side * side})
    return stage(shape, element, operands.name)


def _blocks(operands: Operands, block_shape: Any, **margins: Any) -> list[list[int]]:
    """The blocks along the dimensions after the batch, and the margins on their two sides."""
    count = len(listed(block_shape))
    if count >= len(operands.shape("data")):
        raise operands.refuse(f"block_shape, {block_shape}, must be shorter than the shape")
    sides = [operands.counts(argument, value, count, 0) for argument, value in margins.items()]
    return [operands.counts("block_shape", block_shape, count), *sides]


@roles(attributes="block_shape pad_before pad_after")
def space_to_batch_nd(
    data: Tensor,
    block_shape: Sequence[int],
    pad_before: Sequence[int],
    pad_after: Sequence[int],
    pad_value: Any = 0.0,
) -> Tensor:
    """The dimensions after the batch padded and cut into blocks, whose places become batches.

    The new batch is ordered (place in the block, old batch), as in TensorFlow.
    """
    operands = Operands("space_to_batch_nd", data=data)
    blocks, before, after = _blocks(
        operands, block_shape, pad_before=pad_before, pad_after=pad_after
    )
    shape, rest = operands.shape("data"), [0] * (data.ndim - len(blocks) - 1)
    source = pad(data, [0, *before, *rest], [0, *after, *rest], pad_value)
    extents = {
        n: operands.quotient(f"padded axis {n}", shape[n] + (front + back), "its block", block)
        for n, (block, front, back) in enumerate(zip(blocks, before, after, strict=True), 1)
    }

    def element(indices: list[Var]) -> Expr:
        *places, batch = unravel_index(indices[0], [*blocks, shape[0]])
        moved = {n: indices[n] * blocks[n - 1] + places[n - 1] for n in extents}
        return source(replaced(indices, {0: batch, **moved}))

    return stage(replaced(shape, {0: shape[0] * prod(blocks), **extents}), element, operands.name)


@roles(attributes="block_shape")
def batch_to_space_nd(
    data: Tensor,
    block_shape: Sequence[int],
    crop_begin_list: Sequence[int],
    crop_end_list: Sequence[int],
) -> Tensor:
    """The inverse of `space_to_batch_nd`: batches interleaved into blocks, and then cropped."""
    operands = Operands("batch_to_space_nd", data=data)
    margins = {"crop_begin_list": crop_begin_list, "crop_end_list": crop_end_list}
    (blocks, before, after), shape = (
        _blocks(operands, block_shape, **margins),
        operands.shape("data"),
    )
    batch = operands.quotient("the batch", shape[0], "the product of block_shape", prod(blocks))
    extents = {
        n: shape[n] * block - (front + back)
        for n, (block, front, back) in enumerate(zip(blocks, before, after, strict=True), 1)
    }
    for extent in extents.values():
        reason = f"the crops {before} and {after} remove more than there is"
        operands.require(exact(extent) >= 0, reason)

    def element(indices: list[Var]) -> Expr:
        whole = [(indices[n] + before[n - 1], blocks[n - 1]) for n in extents]
        source = ravel_index([*(x % block for x, block in whole), indices[0]], [*blocks, batch])
        return data(source, *(x // block for x, block in whole), *indices[len(whole) + 1 :])

    return stage(replaced(shape, {0: batch, **extents}), element, operands.name)

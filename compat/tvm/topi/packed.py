"""Operators on tensors whose channels are cut into blocks, as in NCHW8c.

The shapes of the operands give the blocks, so `layout` and `out_layout` are not read.
"""

from __future__ import annotations

import math
from typing import Any

from .... import topi
from ....ir.tensor import Tensor
from ....topi import nn, tag
from ....topi.dimensions import read_layout
from ....topi.operands import Operands
from ....topi.stages import stage
from .operators import conv

_CPU_BLOCK = 8  # the most that a CPU's operator packs, when its operands come unpacked
_WORD = 4  # bytes


def _unpacked(operands: Operands, argument: str, text: str) -> Tensor:
    """A tensor of the layout `text`, without its blocks. One that has none is left as it is."""
    capitals, tensor = "".join(filter(str.isupper, text)), operands.tensors[argument]
    if len(operands.shape(argument)) != len(capitals):
        layout, extents = read_layout(operands, argument, text, capitals)
        return stage(
            [extents[letter] for letter in capitals],
            lambda i: tensor(layout.indices(dict(zip(capitals, i, strict=True)))),
            f"{argument}_unpacked",
        )
    plain: Tensor = tensor
    return plain


def _channels(plain: Tensor) -> int:
    return topi.get_const_int(plain.shape[1])


def _packed(operands: Operands, result: Tensor, block: Any) -> Tensor:
    operands.quotient("the number of filters", _channels(result), "a block", block)
    return topi.layout_transform(result, "NCHW", f"NCHW{block}c")


def _block(operands: Operands, result: Tensor) -> Any:
    """The block of filters, which is the sixth dimension of a packed kernel."""
    shape = operands.shape("kernel")
    return shape[5] if len(shape) > 5 else math.gcd(_channels(result), _CPU_BLOCK)


def unpack_NCHWc_to_nchw(packed_out: Tensor, out_dtype: Any) -> Tensor:
    operands = Operands("unpack_NCHWc_to_nchw", packed_out=packed_out)
    result: Tensor = topi.cast(_unpacked(operands, "packed_out", "NCHWc"), out_dtype)
    return result


def conv2d_NCHWc(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    layout: Any,
    out_layout: Any,
    out_dtype: Any = "float32",
) -> Tensor:
    """A convolution with an OIHWio kernel, in as many groups as the channels allow."""
    operands = Operands("conv2d_NCHWc", data=data, kernel=kernel)
    images, filters = _unpacked(operands, "data", "NCHWc"), _unpacked(operands, "kernel", "OIHWio")
    channels, inputs = _channels(images), _channels(filters)
    groups = operands.quotient("the channels of the data", channels, "those of a filter", inputs)
    result = conv(images, filters, stride, padding, dilation, groups, "NCHW", "", out_dtype)
    return _packed(operands, result, _block(operands, result))


def conv2d_NCHWc_int8(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    layout: Any,
    out_layout: Any,
    out_dtype: Any = "int32",
    n_elems: int = _WORD,
) -> Tensor:
    """`conv2d_NCHWc` for a kernel whose last dimension holds neighbouring input channels."""
    shape, words = Operands("conv2d_NCHWc_int8", kernel=kernel).shape("kernel"), kernel
    if len(shape) == 7:
        *outer, count, filters, width = shape
        kernel = stage(
            [*outer, count * width, filters],
            lambda i: words(*i[:4], i[4] // width, i[5], i[4] % width),
            "kernel_blocks",
        )
    return conv2d_NCHWc(data, kernel, stride, padding, dilation, layout, out_layout, out_dtype)


def group_conv2d_NCHWc_int8(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    out_dtype: Any = "float32",
) -> Tensor:
    """CUDA's form: the kernel is OIHW4o4i, the result is NCHW4c, and the sums are of int32."""
    operands = Operands("group_conv2d_NCHWc_int8", data=data, kernel=kernel)
    images, filters = _unpacked(operands, "data", "NCHWc"), _unpacked(operands, "kernel", "OIHWoi")
    sums = conv(images, filters, stride, padding, dilation, groups, "NCHW", "", "int32")
    block = operands.shape("kernel")[4] if kernel.ndim == 6 else _WORD
    return _packed(operands, topi.cast(sums, out_dtype), block)


def cuda_conv2d_NCHWc_int8(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    layout: Any,
    out_dtype: Any,
) -> Tensor:
    return group_conv2d_NCHWc_int8(data, kernel, stride, padding, dilation, 1, out_dtype)


def depthwise_conv2d_NCHWc(
    data: Tensor,
    kernel: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    layout: Any,
    out_layout: Any,
    out_dtype: Any = None,
) -> Tensor:
    """The kernel is (channel, multiplier, height, width), and then a block of the second and of
    the first."""
    operands = Operands("depthwise_conv2d_NCHWc", data=data, kernel=kernel)
    images, filters = _unpacked(operands, "data", "NCHWc"), _unpacked(operands, "kernel", "OIHWio")
    result = nn.depthwise_conv2d_nchw(images, filters, strides, padding, dilation, out_dtype)
    return _packed(operands, result, _block(operands, result))


def scale_shift_nchwc(Input: Tensor, Scale: Tensor, Shift: Tensor) -> Tensor:
    """`Scale` and `Shift` are (blocks, channels of a block)."""
    operands = Operands("scale_shift_nchwc", Input=Input, Scale=Scale, Shift=Shift)
    shape = operands.shape("Input", 5)
    operands.optional(Scale=shape[1::3], Shift=shape[1::3])
    return stage(
        shape, lambda i: Input(i) * Scale(i[1::3]) + Shift(i[1::3]), "ScaleShift", tag.BROADCAST
    )


def dense_pack(data: Tensor, weight: Tensor, bias: Any = None, out_dtype: Any = None) -> Tensor:
    """`dense` for weights that are plain, or (blocks, inputs, outputs of a block)."""
    operands = Operands("dense_pack", data=data, weight=weight)
    return nn.dense(data, _unpacked(operands, "weight", "OIo"), bias, out_dtype)


def dense_int8(data: Tensor, weight: Tensor, bias: Any = None, out_dtype: Any = None) -> Tensor:
    """`dense` in int32, for weights in blocks of outputs and then of inputs."""
    operands = Operands("dense_int8", data=data, weight=weight)
    return nn.dense(data, _unpacked(operands, "weight", "OIoi"), bias, "int32")

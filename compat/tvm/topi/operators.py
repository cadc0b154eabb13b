"""TOPI's operators under the other names and signatures that TVM has for them."""

from __future__ import annotations

from typing import Any

import numpy as np

from .... import te
from ....driver.build import build
from ....ir.tensor import Tensor
from ....plan.planner import auto_schedule
from ....runtime import nd
from ....topi import nn
from ....topi.nn.sliding_sum import convolve
from ....topi.operands import Operands

POOL_TYPE_CODE = {"avg": 0, "max": 1}
SQNN_CODE_TO_DTYPE = {code: dtype for dtype, code in nn.SQNN_DTYPE_TO_CODE.items()}
SQNN_DISABLE, SQNN_INT8, SQNN_UINT8, SQNN_INT32 = (
    nn.SQNN_DTYPE_TO_CODE[dtype] for dtype in ("disable", "int8", "uint8", "int32")
)


def _convolution(operator: Any, default_dtype: str | None = None) -> Any:
    def variant(
        data: Tensor,
        kernel: Tensor,
        strides: Any,
        padding: Any,
        dilation: Any,
        out_dtype: Any = default_dtype,
    ) -> Any:
        return operator(data, kernel, strides, padding, dilation, out_dtype=out_dtype)

    variant.__name__ = variant.__qualname__ = operator.__name__
    variant.__doc__ = operator.__doc__
    return variant


conv1d_ncw, conv1d_nwc = map(_convolution, (nn.conv1d_ncw, nn.conv1d_nwc))
conv2d_nchw, conv2d_nhwc = map(_convolution, (nn.conv2d_nchw, nn.conv2d_nhwc))
conv2d_nchw_int8 = _convolution(nn.conv2d_nchw, "int32")
depthwise_conv2d_nchw = _convolution(nn.depthwise_conv2d_nchw)
depthwise_conv2d_nhwc = _convolution(nn.depthwise_conv2d_nhwc)


def conv(
    inp: Tensor,
    filt: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_layout: str,
    kernel_layout: str = "",
    out_dtype: Any = None,
    *hints: Any,
    **named_hints: Any,
) -> Tensor:
    """A convolution in groups, along those of D, H and W that the layout has."""
    letters = "".join(letter for letter in "DHW" if letter in str(data_layout))
    operands, sliding = Operands("conv", inp=inp, filt=filt), (stride, padding, dilation)
    return convolve(operands, letters, (data_layout, kernel_layout), sliding, groups, out_dtype)


def conv2d_transpose_nchw(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    out_dtype: Any,
    output_padding: Any,
    groups: int = 1,
) -> Tensor:
    return nn.group_conv2d_transpose_nchw(
        data, kernel, stride, padding, out_dtype, output_padding, groups
    )


def batch_matmul_tensorcore_cuda(x: Tensor, y: Tensor, out_dtype: Any = None) -> Tensor:
    return nn.batch_matmul(x, y, out_dtype=out_dtype)


def softmax_common(x: Tensor, axis: int, use_fast_exp: bool) -> Tensor:
    return (nn.fast_softmax if use_fast_exp else nn.softmax)(x, axis)


def sparse_dense_sp_lhs(
    data_data: Tensor, data_indices: Tensor, data_indptr: Tensor, weight: Tensor
) -> Tensor:
    return nn.sparse_dense(weight, data_data, data_indices, data_indptr, sparse_lhs=True)


def threefry_test_wrapping(target: Any, device: Any) -> bool:
    """Whether uint64 sums wrap on a device, as the random generator needs."""
    largest = te.placeholder((1,), "uint64")
    total = largest + te.const(1, "uint64")
    arrays = [nd.array(np.full(1, 2**64 - 1, "uint64"), device) for _ in range(2)]
    build(auto_schedule(total, target), [largest, total], target)(*arrays)
    return not arrays[1].numpy().any()

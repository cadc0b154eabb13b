"""Convolutions, which correlate: the filter is not flipped.

`padding` is one width, one for each dimension, those before each followed by those after each,
"VALID" or "SAME". Operands are converted to `out_dtype` before they are multiplied.
"""

from __future__ import annotations

from typing import Any

from ...ir.tensor import Tensor
from ..operands import Operands
from ..roles import roles
from .sliding_sum import convolve


@roles(attributes="strides padding dilation")
def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> Tensor:
    """A convolution along one dimension, in any layout.

    The kernel is by default OIW if the channels come before the width, and else WIO.
    """
    operands = Operands("conv1d", data=data, kernel=kernel)
    return convolve(
        operands, "W", (data_layout, kernel_layout), (strides, padding, dilation), groups, out_dtype
    )


@roles(attributes="strides padding dilation")
def conv1d_ncw(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    out_dtype: Any = None,
) -> Tensor:
    """A convolution of NCW data with an OIW kernel."""
    operands = Operands("conv1d_ncw", data=data, kernel=kernel)
    return convolve(operands, "W", ("NCW", "OIW"), (strides, padding, dilation), 1, out_dtype)


@roles(attributes="strides padding dilation")
def conv1d_nwc(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    out_dtype: Any = None,
) -> Tensor:
    """A convolution of NWC data with a WIO kernel."""
    operands = Operands("conv1d_nwc", data=data, kernel=kernel)
    return convolve(operands, "W", ("NWC", "WIO"), (strides, padding, dilation), 1, out_dtype)


@roles(attributes="strides padding dilation")
def group_conv1d_ncw(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    out_dtype: Any = None,
) -> Tensor:
    """A convolution of NCW data with an OIW kernel, whose I is the channels of one group."""
    operands = Operands("group_conv1d_ncw", data=data, kernel=kernel)
    return convolve(operands, "W", ("NCW", "OIW"), (strides, padding, dilation), groups, out_dtype)


@roles(attributes="strides padding dilation")
def group_conv1d_nwc(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    out_dtype: Any = None,
) -> Tensor:
    """A convolution of NWC data with a WIO kernel, whose I is the channels of one group."""
    operands = Operands("group_conv1d_nwc", data=data, kernel=kernel)
    return convolve(operands, "W", ("NWC", "WIO"), (strides, padding, dilation), groups, out_dtype)


@roles(attributes="strides padding dilation")
def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> Tensor:
    """A convolution along two dimensions, in any layout; the result has that of `input`.

    `padding` is one width, (height, width), (top, left, bottom, right), "VALID" or "SAME". The
    filter is by default OIHW if the channels come before the rows, and else HWIO. Layouts may be
    packed, as NCHW8c and OIHW8i8o are.
    """
    operands = Operands("conv2d", input=input, filter=filter)
    return convolve(
        operands, "HW", (data_layout, kernel_layout), (strides, padding, dilation), 1, out_dtype
    )


@roles(attributes="stride padding dilation")
def conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
) -> Tensor:
    """A convolution of NCHW data with an OIHW filter."""
    operands = Operands("conv2d_nchw", Input=Input, Filter=Filter)
    return convolve(operands, "HW", ("NCHW", "OIHW"), (stride, padding, dilation), 1, out_dtype)


@roles(attributes="stride padding dilation")
def conv2d_hwcn(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
) -> Tensor:
    """A convolution of HWCN data with an HWIO filter."""
    operands = Operands("conv2d_hwcn", Input=Input, Filter=Filter)
    return convolve(operands, "HW", ("HWCN", "HWIO"), (stride, padding, dilation), 1, out_dtype)


@roles(attributes="stride padding dilation meta_schedule_original_shape")
def conv2d_nhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = "float32",
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> Tensor:
    """A convolution of NHWC data with an HWIO filter.

    The last two parameters belong to TVM's tuners, and have no effect.
    """
    operands = Operands("conv2d_nhwc", Input=Input, Filter=Filter)
    return convolve(operands, "HW", ("NHWC", "HWIO"), (stride, padding, dilation), 1, out_dtype)


@roles(attributes="stride padding dilation")
def group_conv2d_nchw(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    out_dtype: Any = None,
) -> Tensor:
    """A convolution of NCHW data with an OIHW filter, whose I is the channels of one group."""
    operands = Operands("group_conv2d_nchw", Input=Input, Filter=Filter)
    return convolve(
        operands, "HW", ("NCHW", "OIHW"), (stride, padding, dilation), groups, out_dtype
    )


@roles(attributes="stride padding dilation")
def group_conv2d_nhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    out_dtype: Any = None,
) -> Tensor:
    """A convolution of NHWC data with an HWIO filter, whose I is the channels of one group."""
    operands = Operands("group_conv2d_nhwc", Input=Input, Filter=Filter)
    return convolve(
        operands, "HW", ("NHWC", "HWIO"), (stride, padding, dilation), groups, out_dtype
    )


@roles(attributes="stride padding dilation")
def conv3d_ncdhw(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    out_dtype: Any = None,
) -> Tensor:
    """A convolution of NCDHW data with an OIDHW filter, whose I is the channels of one group."""
    operands = Operands("conv3d_ncdhw", Input=Input, Filter=Filter)
    return convolve(
        operands, "DHW", ("NCDHW", "OIDHW"), (stride, padding, dilation), groups, out_dtype
    )


@roles(attributes="stride padding dilation meta_schedule_origin_shape")
def conv3d_ndhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    out_dtype: Any = "float32",
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_origin_shape: Any = None,
) -> Tensor:
    """A convolution of NDHWC data with a DHWIO filter, whose I is the channels of one group.

    The last two parameters belong to TVM's tuners, and have no effect.
    """
    operands = Operands("conv3d_ndhwc", Input=Input, Filter=Filter)
    return convolve(
        operands, "DHW", ("NDHWC", "DHWIO"), (stride, padding, dilation), groups, out_dtype
    )

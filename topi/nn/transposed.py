"""Transposed convolutions: each input adds a multiple of the kernel to the result."""

from __future__ import annotations

from typing import Any

from ...ir.expr import Expr
from ...ir.requirements import exact
from ...ir.tensor import Tensor
from ..dimensions import Layout, Named
from ..operands import Operands
from ..roles import roles
from .sliding_sum import Geometry, spread
from .window import Window, pad_widths


def _transposed(
    operands: Operands,
    letters: str,
    stride: Any,
    padding: Any,
    out_dtype: Any,
    output_padding: Any,
    groups: Any = 1,
) -> Tensor:
    (first, data), (second, kernel) = operands.tensors.items()
    count = len(letters)
    batch, channels, *extents = operands.shape(first, count + 2)
    inputs, outputs, *taps = operands.shape(second, count + 2)
    taps = operands.counts(f"the extents of {second}", taps, count)
    channels = operands.agree(f"the channels of {first} and of {second}", channels, inputs)
    groups = operands.count("groups", groups)
    inputs = operands.quotient("the channels", channels, "groups", groups)
    strides = operands.counts("the stride", stride, count)
    extras = operands.counts("output_padding", output_padding, count, 0)
    widths, sliding = pad_widths(operands, padding, taps), {}
    for n, letter in enumerate(letters):
        if extras[n] >= strides[n]:
            raise operands.refuse(f"output_padding, {extras}, must be below the stride, {strides}")
        before, after = widths[n], widths[n + count]
        extent = (extents[n] - 1) * strides[n] + (taps[n] - before - after + extras[n])
        reason = f"the padding, {padding!r}, leaves nothing of the result"
        operands.require(exact(extent) >= 1, reason)
        sliding[letter] = Window(extent, taps[n], strides[n], 1, before, after)

    def weight(tap: Named) -> Expr:
        element: Expr = kernel(tap["G"] * inputs + tap["I"], tap["M"], *(tap[x] for x in letters))
        return element

    geometry = Geometry(Layout(f"NC{letters}"), batch, groups, inputs, outputs, sliding)
    return spread(data, weight, geometry, out_dtype, operands.name)


@roles(attributes="stride padding")
def conv1d_transpose_ncw(
    data: Tensor, kernel: Tensor, stride: Any, padding: Any, out_dtype: Any, output_padding: Any
) -> Tensor:
    """The transposed convolution of NCW data. `kernel` is (inputs, outputs, W).

    An extent n becomes (n - 1) * stride + kernel - padding on both sides + output_padding.
    """
    operands = Operands("conv1d_transpose_ncw", data=data, kernel=kernel)
    return _transposed(operands, "W", stride, padding, out_dtype, output_padding)


@roles(attributes="stride padding")
def group_conv1d_transpose_ncw(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    out_dtype: Any,
    output_padding: Any,
    groups: int,
) -> Tensor:
    """`conv1d_transpose_ncw` in groups. `kernel` is (inputs, outputs / groups, W)."""
    operands = Operands("group_conv1d_transpose_ncw", data=data, kernel=kernel)
    return _transposed(operands, "W", stride, padding, out_dtype, output_padding, groups)


@roles(attributes="strides padding")
def conv2d_transpose_nchw(
    Input: Tensor, Filter: Tensor, strides: Any, padding: Any, out_dtype: Any, output_padding: Any
) -> Tensor:
    """The transposed convolution of NCHW data. `Filter` is (inputs, outputs, H, W).

    An extent n becomes (n - 1) * stride + kernel - padding on both sides + output_padding.
    """
    operands = Operands("conv2d_transpose_nchw", Input=Input, Filter=Filter)
    return _transposed(operands, "HW", strides, padding, out_dtype, output_padding)


@roles(attributes="stride padding")
def group_conv2d_transpose_nchw(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    out_dtype: Any,
    output_padding: Any,
    groups: int,
) -> Tensor:
    """`conv2d_transpose_nchw` in groups. `kernel` is (inputs, outputs / groups, H, W)."""
    operands = Operands("group_conv2d_transpose_nchw", data=data, kernel=kernel)
    return _transposed(operands, "HW", stride, padding, out_dtype, output_padding, groups)


@roles(attributes="strides padding")
def conv3d_transpose_ncdhw(
    Input: Tensor, Filter: Tensor, strides: Any, padding: Any, out_dtype: Any, output_padding: Any
) -> Tensor:
    """The transposed convolution of NCDHW data. `Filter` is (inputs, outputs, D, H, W).

    An extent n becomes (n - 1) * stride + kernel - padding on both sides + output_padding.
    """
    operands = Operands("conv3d_transpose_ncdhw", Input=Input, Filter=Filter)
    return _transposed(operands, "DHW", strides, padding, out_dtype, output_padding)


@roles(attributes="strides padding")
def group_conv3d_transpose_ncdhw(
    data: Tensor,
    kernel: Tensor,
    strides: Any,
    padding: Any,
    out_dtype: Any,
    output_padding: Any,
    groups: int,
) -> Tensor:
    """`conv3d_transpose_ncdhw` in groups. `kernel` is (inputs, outputs / groups, D, H, W)."""
    operands = Operands("group_conv3d_transpose_ncdhw", data=data, kernel=kernel)
    return _transposed(operands, "DHW", strides, padding, out_dtype, output_padding, groups)

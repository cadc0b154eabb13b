"""Convolutions of each channel alone, and their gradients."""

from __future__ import annotations

from typing import Any

from ... import te
from ...ir.expr import Expr, Var
from ...ir.tensor import Tensor
from ..dimensions import Layout, Named, read_layout
from ..operands import Operands
from ..roles import roles
from ..stages import narrowed, stage, sum_of_products
from ..summation import count_of, product_dtype
from .sliding_sum import Geometry, Names, correlate, spread
from .window import windows


def _geometry(
    operands: Operands, layout: Layout, given: Named, kernel: Named, *sliding: Any
) -> Geometry:
    """The kernel has a group G for each channel, of M filters."""
    groups = operands.agree("the channels of the input and of the filter", given["C"], kernel["G"])
    down, across = windows(operands, [given["H"], given["W"]], [kernel["H"], kernel["W"]], *sliding)
    return Geometry(layout, given["N"], groups, None, kernel["M"], {"H": down, "W": across})


def _depthwise(
    operands: Operands, text: str, kernel_layout: Layout, out_dtype: Any, *sliding: Any
) -> Tensor:
    data, weights = operands.tensors.values()
    layout, given = read_layout(operands, "Input", text, "NCHW")
    kernel = kernel_layout.extents(operands.shape("Filter", 4))
    geometry = _geometry(operands, layout, given, kernel, *sliding)
    names = Names("DepthwiseConv2d", operands.name, "PaddedInput", "bcij", ("di", "dj"))
    return correlate(
        data, lambda tap: weights(kernel_layout.indices(tap)), geometry, out_dtype, names
    )


@roles(attributes="stride padding dilation")
def depthwise_conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = None
) -> Tensor:
    """A convolution of each channel alone. The filter is (channels, multiplier, height, width)."""
    operands = Operands("depthwise_conv2d_nchw", Input=Input, Filter=Filter)
    return _depthwise(operands, "NCHW", Layout("GMHW"), out_dtype, stride, padding, dilation)


@roles(attributes="stride padding dilation")
def depthwise_conv2d_nhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    kernel_layout: str = "HWOI",
    out_dtype: Any = None,
) -> Tensor:
    """A convolution of each channel alone, of NHWC data.

    The filter is (height, width, channels, multiplier); "HWIO" exchanges the last two.
    """
    operands = Operands("depthwise_conv2d_nhwc", Input=Input, Filter=Filter)
    if out_dtype is None and str(kernel_layout).startswith(("float", "bfloat", "int", "uint")):
        # TVM programs give the dtype here, as they do to each target's variant of this operator.
        kernel_layout, out_dtype = "HWOI", kernel_layout
    operands.choice("kernel_layout", kernel_layout, ("HWOI", "HWIO"))
    order = Layout("HWGM" if kernel_layout == "HWOI" else "HWMG")
    return _depthwise(operands, "NHWC", order, out_dtype, stride, padding, dilation)


def _forward(
    operands: Operands, ishape: Any, fshape: Any, oshape: Any, stride: Any, padding: Any
) -> Geometry:
    """The convolution whose result has the gradient `Out_grad`."""
    layout = Layout("NHWC")
    given, kernel = layout.extents(ishape), Layout("HWGM").extents(fshape)
    geometry = _geometry(operands, layout, given, kernel, stride, padding, 1)
    positions = [window.positions for window in geometry.sliding.values()]
    operands.expect("Out_grad", operands.sizes("oshape", oshape, 4))
    operands.expect("Out_grad", [given["N"], *positions, geometry.groups * geometry.outputs])
    return geometry


@roles(attributes="oshape ishape stride padding")
def depthwise_conv2d_backward_input_nhwc(
    Filter: Tensor, Out_grad: Tensor, oshape: Any, ishape: Any, stride: Any, padding: Any
) -> Tensor:
    """The gradient of `depthwise_conv2d_nhwc` for its input, whose shape is `ishape`.

    `Out_grad`, of the shape `oshape`, is the gradient for the result.
    """
    operands = Operands("depthwise_conv2d_backward_input_nhwc", Filter=Filter, Out_grad=Out_grad)
    fshape, ishape = operands.shape("Filter", 4), operands.sizes("ishape", ishape, 4)
    operands.counts("the extents of Filter", fshape[:2], 2)
    forward = _forward(operands, ishape, fshape, oshape, stride, padding)

    def weight(tap: Named) -> Expr:
        return Filter(tap["H"], tap["W"], tap["G"], tap["I"])

    backward = forward._replace(inputs=forward.outputs, outputs=1)
    return spread(Out_grad, weight, backward, None, operands.name)


@roles(attributes="oshape fshape stride padding")
def depthwise_conv2d_backward_weight_nhwc(
    Input: Tensor, Out_grad: Tensor, oshape: Any, fshape: Any, stride: Any, padding: Any
) -> Tensor:
    """The gradient of `depthwise_conv2d_nhwc` for its filter, whose shape is `fshape`.

    `Out_grad`, of the shape `oshape`, is the gradient for the result.
    """
    operands = Operands("depthwise_conv2d_backward_weight_nhwc", Input=Input, Out_grad=Out_grad)
    fshape = operands.sizes("fshape", fshape, 4)
    forward = _forward(operands, operands.shape("Input", 4), fshape, oshape, stride, padding)
    source = forward.padded(Input)
    axes = [te.reduce_axis((0, Out_grad.shape[n]), f"d{x}") for n, x in enumerate("bhw")]
    dtype = product_dtype(Input.dtype, count_of(Out_grad.shape[:3]), reuses=False)

    def element(indices: list[Var]) -> Any:
        tap = Layout("HWGM").position(indices)
        value = source(forward.source(Layout("NHWC").position([*axes, tap["G"]]), tap))
        gradient = Out_grad(*axes, tap["G"] * forward.outputs + tap["M"])
        return sum_of_products(gradient, value, axes, dtype)

    return narrowed(stage(fshape, element, operands.name, operands.name), Input.dtype)

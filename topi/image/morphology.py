"""Grey-scale dilation."""

from __future__ import annotations

from typing import Any

from ... import te
from ...ir.expr import Var
from ...ir.operators import all_of, select
from ...ir.tensor import Tensor
from ..dimensions import Layout
from ..interpolation import within
from ..nn.sliding_sum import Geometry
from ..nn.window import lowest, windows
from ..operands import Operands
from ..roles import roles
from ..stages import stage


def dilation(
    operands: Operands, text: str, out_dtype: Any, *sliding: Any, skips_padding: bool = False
) -> Tensor:
    """The dilation of the operand `input` by `filter`, with a stride, a padding and a rate."""
    data, heights = operands.tensors.values()
    layout, order = Layout(text), Layout(text[1:])
    given = layout.extents(operands.shape("input", 4))
    wanted = order.shape({"C": given["C"], "H": None, "W": None})
    kernel = order.extents(operands.expect("filter", wanted))
    found = windows(operands, [given[x] for x in "HW"], [kernel[x] for x in "HW"], *sliding)
    geometry = Geometry(
        layout, given["N"], given["C"], None, 1, dict(zip("HW", found, strict=True))
    )
    source, dtype = geometry.padded(data), data.dtype if out_dtype is None else out_dtype
    taps = {x: te.reduce_axis((0, kernel[x]), name) for x, name in (("H", "ry"), ("W", "rx"))}

    def element(indices: list[Var]) -> Any:
        at = layout.position(indices)
        value = source(geometry.source(at, taps)).astype(dtype)
        value = value + heights(order.indices(at | taps)).astype(dtype)
        if skips_padding:
            inside = all_of(
                within(window.source(at[x], taps[x]) - window.before, window.extent)
                for x, window in geometry.sliding.items()
            )
            value = select(inside, value, lowest(value.dtype))
        return te.max(value, [*taps.values()])

    extents = given | {x: window.positions for x, window in geometry.sliding.items()}
    return stage(layout.shape(extents), element, operands.name, operands.name)


@roles(attributes="stride padding")
def dilation2d_nchw(
    input: Tensor, filter: Tensor, stride: Any, padding: Any, dilations: Any, out_dtype: Any = None
) -> Tensor:
    """The greatest of input + filter over each window of NCHW data, which is padded with zeros.

    The filter is (channels, height, width).
    """
    operands = Operands("dilation2d_nchw", input=input, filter=filter)
    return dilation(operands, "NCHW", out_dtype, stride, padding, dilations)


@roles(attributes="stride padding")
def dilation2d_nhwc(
    input: Tensor, filter: Tensor, stride: Any, padding: Any, dilations: Any, out_dtype: Any = None
) -> Tensor:
    """`dilation2d_nchw` for NHWC data and a filter of (height, width, channels)."""
    operands = Operands("dilation2d_nhwc", input=input, filter=filter)
    return dilation(operands, "NHWC", out_dtype, stride, padding, dilations)

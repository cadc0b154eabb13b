"""The geometry of sliding windows, for convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...ir.dtype import DType
from ...ir.expr import Expr, constant
from ...ir.requirements import exact
from ...ir.tensor import Tensor
from ..operands import Operands, listed
from .pad import pad


class Window(NamedTuple):
    """How a window slides along one dimension of `extent` elements."""

    extent: Any
    taps: Any
    stride: int
    dilation: int
    before: Any
    after: Any

    @property
    def slack(self) -> Any:
        """How far the window can move inside the padded dimension."""
        return self.extent + (self.before + self.after - (self.taps - 1) * self.dilation - 1)

    @property
    def positions(self) -> Any:
        return self.slack // self.stride + 1

    def source(self, position: Any, tap: Any) -> Any:
        """Where a tap falls in the padded dimension."""
        return position * self.stride + tap * self.dilation


def pad_widths(operands: Operands, padding: Any, spans: Sequence[Any]) -> list[Any]:
    """The widths before each dimension, then those after each."""
    count = len(spans)
    if isinstance(padding, str):
        operands.choice("padding", padding, ("SAME", "VALID"))
        totals = [span - 1 if padding == "SAME" else 0 for span in spans]
        return [(total + 1) // 2 for total in totals] + [total // 2 for total in totals]
    given = len(listed(padding))
    if given not in (1, count, 2 * count):
        raise operands.refuse(f"padding must be 1, {count} or {2 * count} widths, not {padding!r}")
    return operands.counts("padding", padding, given, 0) * (2 * count // given)


def windows(
    operands: Operands,
    extents: Sequence[Any],
    kernel: Sequence[Any],
    stride: Any,
    padding: Any,
    dilation: Any,
    overhangs: bool = False,
) -> list[Window]:
    """A window for each dimension. With `overhangs`, one may pass the end by less than a stride."""
    count = len(extents)
    strides = operands.counts("the stride", stride, count)
    dilations = operands.counts("the dilation", dilation, count)
    spans = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilations, strict=True)]
    widths = pad_widths(operands, padding, spans)
    result = list(map(Window, extents, kernel, strides, dilations, widths, widths[count:]))
    for window, span in zip(result, spans, strict=True):
        operands.require(exact(span) >= 1, "the kernel is empty")
        padded_extent = window.extent + (window.before + window.after)
        operands.require(
            exact(window.slack) >= (1 - window.stride) * overhangs,
            f"a window of {span} does not fit in {padded_extent} padded elements",
        )
    return result


def padded(
    data: Tensor, sliding: Mapping[int, Window], value: Any = 0, name: str = "pad_temp"
) -> Tensor:
    """`data` with the padding of the window along each of some axes."""
    before = [sliding[axis].before if axis in sliding else 0 for axis in range(data.ndim)]
    after = [sliding[axis].after if axis in sliding else 0 for axis in range(data.ndim)]
    return pad(data, before, after, value, name)


def lowest(dtype: DType) -> Expr:
    """The value that never wins a maximum."""
    return constant(dtype, -math.inf if dtype.is_float else dtype.limits[0])

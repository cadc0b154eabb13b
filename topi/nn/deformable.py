"""Deformable convolution: each tap reads at its own offset, between the pixels."""

from __future__ import annotations

from typing import Any

from ... import te
from ...ir.expr import Expr, Var
from ...ir.operators import all_of, cast, select
from ...ir.tensor import Tensor
from ..dimensions import Layout, Named, read_layout
from ..interpolation import converted, interpolated, linear_taps, within, working_dtype
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, clamped, narrowed, stage
from .sliding_sum import Names, default_kernel_layout, multiplied, read_geometry, sliding_sum


def _deformable(
    operands: Operands,
    text: str,
    sliding: tuple[Any, Any, Any],
    deformable_groups: int,
    groups: int,
    out_dtype: Any,
) -> Tensor:
    data, offset, weights = operands.tensors.values()
    layout, given = read_layout(operands, "data", text, "NCHW")
    kernel_layout, kernel = read_layout(operands, "kernel", default_kernel_layout(layout), "OIHW")
    geometry = read_geometry(operands, layout, given, kernel, groups, *sliding)
    fields = operands.count("deformable_groups", deformable_groups)
    sharing = operands.quotient("the channels", given["C"], "deformable_groups", fields)
    extents = given | {x: window.positions for x, window in geometry.sliding.items()}
    taps = kernel["H"] * kernel["W"]
    operands.expect("offset", layout.shape(extents | {"C": 2 * fields * taps}))
    dtype, exact = data.dtype if out_dtype is None else out_dtype, working_dtype(data.dtype)
    # Y and X are the place in the window. The order is that of the sum.
    order = Layout("NCYXHW" if text == "NCHW" else "NHWYXC")

    def sample(indices: list[Var]) -> Expr:
        at = order.position(indices)
        field = 0 if fields == 1 else at["C"] // sharing
        first = 2 * (field * taps + at["Y"] * kernel["W"] + at["X"])
        point = [
            cast(window.source(at[x], at[tap]) - window.before, exact)
            + offset(layout.indices(at | {"C": first + n})).astype(exact)
            for n, (x, tap, window) in enumerate(
                zip("HW", "YX", geometry.sliding.values(), strict=True)
            )
        ]
        sizes = given["H"], given["W"]

        def read(pixel: list[Expr]) -> Expr:
            row, column = map(clamped, pixel, sizes)
            element = data(layout.indices(at | {"H": row, "W": column})).astype(exact)
            return select(all_of(map(within, pixel, sizes)), element, te.const(0, exact))

        value = interpolated(read, list(map(linear_taps, point)))
        return select(all_of(map(within, point, sizes)), value, te.const(0, exact))

    samples = stage(
        order.shape(extents | {"Y": kernel["H"], "X": kernel["W"]}), sample, "data_deform"
    )

    def term(at: Named, tap: Named) -> Expr:
        value = samples(order.indices(at | {"Y": tap["H"], "X": tap["W"]}))
        value = converted(value, accumulator(dtype))
        return multiplied(value, weights(kernel_layout.indices(tap)), dtype)

    return narrowed(sliding_sum(geometry, term, Names(operands.name, operands.name)), dtype)


@roles(attributes="strides padding dilation")
def deformable_conv2d_nchw(
    data: Tensor,
    offset: Tensor,
    kernel: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    deformable_groups: int,
    groups: int,
    out_dtype: Any,
) -> Tensor:
    """A convolution of NCHW data with an OIHW kernel, whose taps are moved by `offset`.

    `offset` is (batch, deformable_groups * taps * 2, height, width) over the result, with y before
    x for each tap. Samples are bilinear, with zeros beyond the last pixel. One below 0 is zero.
    """
    operands = Operands("deformable_conv2d_nchw", data=data, offset=offset, kernel=kernel)
    sliding = strides, padding, dilation
    return _deformable(operands, "NCHW", sliding, deformable_groups, groups, out_dtype)


@roles(attributes="strides padding dilation")
def deformable_conv2d_nhwc(
    data: Tensor,
    offset: Tensor,
    kernel: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    deformable_groups: int,
    groups: int,
    out_dtype: Any,
) -> Tensor:
    """`deformable_conv2d_nchw` for NHWC data and offsets, and an HWIO kernel."""
    operands = Operands("deformable_conv2d_nhwc", data=data, offset=offset, kernel=kernel)
    sliding = strides, padding, dilation
    return _deformable(operands, "NHWC", sliding, deformable_groups, groups, out_dtype)

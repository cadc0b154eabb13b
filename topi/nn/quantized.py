"""Products of quantised integers, each of which stands for a multiple of (it - zero point)."""

from __future__ import annotations

from typing import Any

from ...ir.dtype import INT32
from ...ir.tensor import Tensor
from .. import tag
from ..operands import Operands
from ..roles import roles
from ..stages import stage
from .dense import matmul
from .sliding_sum import convolve


def _centred(operands: Operands, argument: str) -> Tensor:
    data, zero = operands.tensors[argument], operands.scalar(f"{argument}_zero", INT32)
    shape = operands.integers(argument)
    return stage(shape, lambda i: data(i).astype(INT32) - zero, f"{argument}_centred", tag.ELEMWISE)


@roles()
def quantized_matmul(
    a: Tensor,
    b: Tensor,
    a_zero: Any = 0,
    b_zero: Any = 0,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """(a - a_zero) @ (b - b_zero) in int32. A zero point is a number or a tensor of one element."""
    operands = Operands("quantized_matmul", a=a, b=b, a_zero=a_zero, b_zero=b_zero)
    left, right = _centred(operands, "a"), _centred(operands, "b")
    return matmul(left, right, None, INT32, transpose_a, transpose_b)


@roles(attributes="strides padding dilation")
def quantized_conv2d(
    data: Tensor,
    kernel: Tensor,
    data_zero: Any = 0,
    kernel_zero: Any = 0,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
) -> Tensor:
    """`conv2d` in int32 of integers less their zero points. The padding stands for zeros."""
    zeros = {"data_zero": data_zero, "kernel_zero": kernel_zero}
    given = Operands("quantized_conv2d", data=data, kernel=kernel, **zeros)
    operands = Operands(given.name, **{x: _centred(given, x) for x in ("data", "kernel")})
    layouts, sliding = (data_layout, kernel_layout), (strides, padding, dilation)
    return convolve(operands, "HW", layouts, sliding, groups, INT32)

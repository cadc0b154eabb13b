"""Activations, and scaling by channel."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ... import te
from ...ir.expr import Expr, Var
from ...ir.operators import as_expr, binary, cast, select, zero
from ...ir.tensor import Tensor
from .. import tag
from ..operands import Operands
from ..roles import roles
from ..stages import elementwise, stage, widened


@roles(operands="x")
def relu(x: Any) -> Any:
    """max(x, 0)."""
    return elementwise("relu", lambda value: binary("max", value, zero(as_expr(value).dtype)), x)


def _leak(value: Expr, slope: Any) -> Expr:
    return select(value > zero(value.dtype), value, value * cast(slope, value.dtype))


@roles(operands="x", scalars="alpha")
def leaky_relu(x: Any, alpha: float) -> Any:
    """x where it is positive, and alpha * x elsewhere."""
    return elementwise("leaky_relu", lambda value: _leak(as_expr(value), alpha), x)


@roles(operands="x", attributes="axis")
def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Tensor:
    """`leaky_relu` with a slope for each position along `axis`."""
    operands = Operands("prelu", x=x, slope=slope)
    shape = operands.shape("x")
    at = operands.axis("axis", axis, len(shape))
    operands.expect("slope", [shape[at]])
    return stage(shape, lambda i: _leak(x(i), slope(i[at])), "T_prelu", tag.BROADCAST)


def _gated(name: str, x: Any, gate: Callable[[Expr], Expr]) -> Any:
    def scalar(given: Any) -> Expr:
        value = as_expr(given)
        if not value.dtype.is_float:
            raise Operands(name, x=x).refuse(f"it needs floats, but x is {value.dtype}")
        return (widened(value) * gate(widened(value))).astype(value.dtype)

    return elementwise(name, scalar, x)


@roles(operands="x")
def gelu(x: Any, approximate: str = "none") -> Any:
    """x times the normal distribution function of x.

    `approximate="tanh"` gives the form with a hyperbolic tangent that GPT-2 uses.
    """
    Operands("gelu", x=x).choice("approximate", approximate, ("none", "tanh"))

    def gate(value: Expr) -> Expr:
        if approximate == "none":
            return 0.5 * (1.0 + te.erf(value * math.sqrt(0.5)))
        # (1 + tanh(y)) / 2 is sigmoid(2 * y), which does not cancel for negative y.
        return te.sigmoid(math.sqrt(8 / math.pi) * value * (1.0 + 0.044715 * value * value))

    return _gated("gelu", x, gate)


@roles(operands="x")
def silu(x: Any) -> Any:
    """x * sigmoid(x), also called swish."""
    return _gated("silu", x, te.sigmoid)


def _scale_shift(name: str, axis: int, data: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    operands = Operands(name, Input=data, Scale=scale, Shift=shift)
    shape = operands.shape("Input", 4)
    operands.expect("Scale", [shape[axis]])
    operands.expect("Shift", [shape[axis]])

    def element(indices: list[Var]) -> Expr:
        return data(indices) * scale(indices[axis]) + shift(indices[axis])

    return stage(shape, element, "ScaleShift", tag.BROADCAST)


@roles()
def scale_shift_nchw(Input: Tensor, Scale: Tensor, Shift: Tensor) -> Tensor:
    """Input * Scale + Shift, with a scale and a shift for each channel of NCHW data."""
    return _scale_shift("scale_shift_nchw", 1, Input, Scale, Shift)


@roles()
def scale_shift_nhwc(Input: Tensor, Scale: Tensor, Shift: Tensor) -> Tensor:
    """Input * Scale + Shift, with a scale and a shift for each channel of NHWC data."""
    return _scale_shift("scale_shift_nhwc", 3, Input, Scale, Shift)

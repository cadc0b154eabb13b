"""Smooth activations, and the gradients that need only a function's result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import te
from ...ir.expr import Expr
from ...ir.operators import select
from ...ir.stated import differentiated_as, stated
from ...ir.tensor import Tensor
from ...te.functions import log1p
from ..operands import Operands
from ..roles import roles
from ..stages import elementwise, widened

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

# Each takes the gradient for the result, and the result.
_FROM_RESULT: dict[str, Callable[[Expr, Expr], Expr]] = {
    "relu": lambda g, y: select(y > 0, g, 0),
    "relu6": lambda g, y: select((y > 0) & (y < 6), g, 0),
    "elu": lambda g, y: select(y < 0, g * (y + 1), g),
    "selu": lambda g, y: g * select(y >= 0, _SELU_SCALE, y + _SELU_SCALE * _SELU_ALPHA),
    "sigmoid": lambda g, y: g * y * (1 - y),
    "tanh": lambda g, y: g * (1 - y * y),
    "sqrt": lambda g, y: 0.5 * g / y,
    "rsqrt": lambda g, y: -0.5 * (g * y) * (y * y),
    "reciprocal": lambda g, y: -g * (y * y),
}


def _of_floats(name: str, x: Tensor, function: Callable[[Expr], Expr]) -> Any:
    Operands(name, x=x).floats("x")
    return elementwise(name, lambda value: function(widened(value)).astype(x.dtype), x)


def _exponential_unit(value: Expr, alpha: float) -> Expr:
    # This form of exp(x) - 1 does not cancel near zero.
    half = te.tanh(0.5 * value)
    below = differentiated_as(2.0 * alpha * half / (1 - half), alpha * (te.exp(value) - 1))
    return select(value < 0, below, value)


@roles(operands="x")
def elu(x: Tensor, alpha: float = 1.0) -> Any:
    """alpha * (exp(x) - 1) where x is negative, and x elsewhere."""
    (factor,) = Operands("elu", x=x).constants("alpha", alpha, 1)
    return _of_floats("elu", x, lambda value: _exponential_unit(value, factor))


@roles(operands="x")
def selu(x: Tensor) -> Any:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return _of_floats("selu", x, lambda value: _SELU_SCALE * _exponential_unit(value, _SELU_ALPHA))


@roles(operands="x")
def softplus(x: Tensor) -> Any:
    """log(1 + exp(x)), without overflow."""

    def scalar(value: Expr) -> Expr:
        # Unlike max and abs, one choice for both terms gives the right gradient at zero.
        rest: Expr = log1p(te.exp(select(value > 0, -value, value)))
        return select(value > 0, value + rest, rest)

    return _of_floats("softplus", x, scalar)


@roles(operands="x")
def softsign(x: Tensor) -> Any:
    """x / (1 + |x|)."""
    return _of_floats("softsign", x, lambda v: stated(v / (1 + te.abs(v)), _softsign_slope, v))


def _softsign_slope(result: Expr, value: Expr) -> list[Expr]:
    """That of the quotient rule would cancel for large values."""
    size: Expr = 1 + te.abs(value)
    return [1 / (size * size)]


def softsign_grad(grads: Tensor, x: Tensor) -> Any:
    """The gradient of `softsign`."""
    operands = Operands("softsign_grad", grads=grads, x=x)
    operands.expect("grads", operands.floats("x"))

    def scalar(head: Expr, value: Expr) -> Expr:
        size: Expr = 1 + te.abs(widened(value))
        return (widened(head) / (size * size)).astype(x.dtype)

    return elementwise(operands.name, scalar, grads, x)


@roles()
def gradient_from_result(grads: Tensor, result: Tensor, function: str) -> Any:
    """The gradient for a function's argument, from its `result` and `grads` for that.

    `function` is "elu", "selu", "sigmoid", "tanh", "sqrt", "rsqrt" or "reciprocal"; or it is "relu"
    or "relu6", which also take integers, and for which the argument serves as well as the result.
    """
    operands = Operands("gradient_from_result", grads=grads, result=result)
    operands.choice("function", function, _FROM_RESULT)
    shape_of = operands.shape if function.startswith("relu") else operands.floats
    shape_of("grads")
    operands.expect("grads", shape_of("result"))

    def scalar(head: Expr, value: Expr) -> Expr:
        return _FROM_RESULT[function](widened(head), widened(value)).astype(result.dtype)

    return elementwise(f"{function}_grad", scalar, grads, result)

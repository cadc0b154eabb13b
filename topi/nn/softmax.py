"""Softmax. The greatest value is subtracted first, so large inputs do not overflow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import te
from ...ir.expr import Expr, Var
from ...ir.stated import frozen
from ...ir.tensor import Tensor
from .. import tag
from ..operands import Operands
from ..roles import roles
from ..stages import stage, widened
from ..summation import reduce_over


def _shifted(name: str, x: Tensor, axis: int) -> Callable[[list[Any]], Expr]:
    """An element of `x`, less the greatest along the axis, on which no result depends."""
    greatest = reduce_over(f"T_{name}_maxelem", x.shape, [axis], lambda i, k: te.max(x(i), k))
    return lambda i: widened(x(i)) - frozen(widened(greatest(_without(i, axis))))


def _without(indices: list[Var], axis: int) -> list[Var]:
    return indices[:axis] + indices[axis + 1 :]


def _checked(name: str, x: Tensor, axis: int) -> tuple[tuple[Any, ...], int]:
    operands = Operands(name, x=x)
    return operands.floats("x"), operands.axis("axis", axis, x.ndim)


@roles(operands="x", attributes="axis")
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along `axis`."""
    shape, at = _checked("softmax", x, axis)
    shifted = _shifted("softmax", x, at)
    powers = stage(shape, lambda i: te.exp(shifted(i)), "T_softmax_exp", tag.BROADCAST)
    total = reduce_over("T_softmax_expsum", shape, [at], lambda i, k: te.sum(powers(i), k))

    def element(indices: list[Var]) -> Any:
        # One division for each row, not for each element.
        return (powers(indices) * (1.0 / total(_without(indices, at)))).astype(x.dtype)

    return stage(shape, element, "T_softmax_norm", "softmax_output")


@roles(operands="x", attributes="axis")
def fast_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The same as `softmax`, whose exponential is already a short polynomial."""
    return softmax(x, _checked("fast_softmax", x, axis)[1])


@roles(operands="x", attributes="axis")
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    shape, at = _checked("log_softmax", x, axis)
    shifted = _shifted("log_softmax", x, at)
    total = reduce_over(
        "T_log_softmax_expsum", shape, [at], lambda i, k: te.sum(te.exp(shifted(i)), k)
    )
    logarithm = stage(total.shape, lambda i: te.log(total(i)), "T_log_softmax_log", tag.ELEMWISE)

    def element(indices: list[Var]) -> Expr:
        return (shifted(indices) - logarithm(_without(indices, at))).astype(x.dtype)

    return stage(shape, element, "T_log_softmax", "log_softmax_output")

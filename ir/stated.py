"""Formulas that state their own derivatives.

A formula that branches, or that fits a polynomial, has the value of its function but not always
the slope: `max(a, b) + log1p(exp(-abs(a - b)))` has two kinks where the function has none.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .expr import Const, Expr, constant, find_interned, remember_interned

# From the value and the arguments to the derivative for each argument, or None for zero. It is
# called only when a gradient is taken, so it may use the function itself. It must be picklable.
Slopes = Callable[..., Sequence[Expr | None]]


class Stated(Expr):
    """A `formula` that `te.gradient` takes for a function of `arguments` with the given `slopes`.

    Front end only: everything else sees just the formula.
    """

    __slots__ = ("slopes",)
    slopes: Slopes

    def __new__(cls, slopes: Slopes, formula: Expr, *arguments: Expr) -> Stated:
        key = (cls, slopes, id(formula), *map(id, arguments))
        node: Stated | None = find_interned(key)
        if node is None:
            node = object.__new__(cls)
            node._initialize(formula.dtype, (formula, *arguments))
            node.slopes = slopes
            remember_interned(key, node)
        return node

    @property
    def formula(self) -> Expr:
        return self.operands[0]

    @property
    def arguments(self) -> tuple[Expr, ...]:
        return self.operands[1:]

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Stated(self.slopes, *operands)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stated, (self.slopes, *self.operands)


def stated(value: Expr, slopes: Slopes, *arguments: Expr) -> Expr:
    """`value`, whose derivatives for the `arguments` are `slopes(value, *arguments)`."""
    is_fixed = all(isinstance(each, Const) for each in arguments)
    return value if is_fixed or not value.dtype.is_float else Stated(slopes, value, *arguments)


def unit_slope(value: Expr, other: Expr) -> list[Expr]:
    return [constant(value.dtype, 1)]


def sign_slope(value: Expr, argument: Expr) -> list[None]:
    """No slope, for the sign of `argument`."""
    return [None]


def _no_slope(value: Expr, argument: Expr) -> list[None]:
    return [None]


def frozen(value: Expr) -> Expr:
    """`value`, which gradients take for a constant."""
    return stated(value, _no_slope, value)


def differentiated_as(value: Expr, other: Expr) -> Expr:
    """`value`, with all the derivatives of `other`, which is another formula for it."""
    return stated(value, unit_slope, other)

"""Functions that are given as tables of fitted polynomials."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir import operators
from ..ir.expr import Expr, constant
from ..ir.operators import select

# By the width of the float, the pieces of a function. A piece is its two ends, then a polynomial,
# lowest power first, in a variable that runs from -1 to 1 between them.
Table = dict[int, tuple[tuple[float, ...], ...]]


def multiply_add(left: Any, right: Any, addend: Any) -> Expr:
    """For approximations, which do not mind whether the product is rounded, and want the speed."""
    return operators.function("fmuladd", left, right, addend)


def polynomial(x: Expr, terms: Sequence[Any]) -> Expr:
    """Horner's rule; the terms come lowest first."""
    total = operators.cast(terms[-1], x.dtype)
    for term in terms[-2::-1]:
        total = multiply_add(total, x, term)
    return total


def fitted(table: Table, x: Expr, bits: int | None = None) -> Expr:
    """The function that a table holds. Outside its pieces the value means nothing."""
    result = None
    for low, high, *terms in table[bits or x.dtype.bits]:
        value = polynomial((x - (high + low) / 2) * (2 / (high - low)), terms)
        result = value if result is None else select(x > low, value, result)
    assert result is not None
    return result


def at_most(x: Expr, limit: float) -> Expr:
    """The lesser, keeping a NaN."""
    return select(x > limit, constant(x.dtype, limit), x)

"""Functions that are given as tables of fitted polynomials."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..ir import operators
from ..ir.expr import Expr, TensorLoad, constant, operator_of
from ..ir.operators import select
from ..ir.traverse import post_order, rebuild, transform

# By the width of the float, the pieces of a function. A piece is its two ends, then a polynomial,
# lowest power first, in a variable that runs from -1 to 1 between them.
Table = dict[int, tuple[tuple[float, ...], ...]]


def multiply_add(left: Any, right: Any, addend: Any) -> Expr:
    """For approximations, which do not mind whether the product is rounded, and want the speed."""
    return operators.function("fmuladd", left, right, addend)


def with_fused_products(value: Expr, operands: Sequence[Expr]) -> Expr:
    """An approximation, with `multiply_add` for each product that only one sum reads.

    Its `operands` stay as they are, since each must keep the value that it has elsewhere.
    """
    outside = set(map(id, operands))

    def is_inside(node: Expr) -> bool:
        return id(node) not in outside and not isinstance(node, TensorLoad)

    nodes = filter(is_inside, post_order([value], is_inside))
    readers = Counter(id(operand) for node in nodes for operand in node.operands)

    def visit(node: Expr, new: Sequence[Expr]) -> Expr:
        operator = operator_of(node)
        if node.dtype.is_float and operator in ("add", "sub"):
            for side, old in enumerate(node.operands):
                if operator_of(old) == "mul" and readers[id(old)] == 1 and is_inside(old):
                    (left, right), addend = new[side].operands, new[1 - side]
                    if operator == "sub":
                        left, addend = (-left, addend) if side else (left, -addend)
                    return multiply_add(left, right, addend)
        return rebuild(node, new)

    return transform([value], visit, is_inside)[0]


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

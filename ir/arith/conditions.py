"""Conditions taken apart into inequalities of the form `form >= 0`, and put together again."""

from __future__ import annotations

from math import gcd

from ..dtype import BOOL, INDEX
from ..expr import FALSE, TRUE, Apply, Expr, operator_of
from .affine import Affine, affine

_OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}


def flatten(operator: str, root: Expr, limit: int | None = None) -> list[Expr]:
    """The distinct operands of a tree of one operator, in order, opening at most `limit` nodes."""
    leaves, seen, stack = [], set(), [root]
    while stack:
        node = stack.pop()
        if id(node) not in seen:
            seen.add(id(node))
            if operator_of(node) == operator and (limit is None or len(seen) <= limit):
                stack.extend(reversed(node.operands))
            else:
                leaves.append(node)
    return leaves


def literals(condition: Expr, holds: bool = True) -> list[tuple[Expr, bool]]:
    """The parts, each with its truth, that together say that `condition` is `holds`."""
    parts, seen, stack = [], set(), [(condition, holds)]
    while stack:
        node, truth = stack.pop()
        if (id(node), truth) in seen:
            continue
        seen.add((id(node), truth))
        operator = operator_of(node)
        if operator == "not":
            stack.append((node.operands[0], not truth))
        elif operator == ("and" if truth else "or"):
            stack += [(operand, truth) for operand in reversed(node.operands)]
        elif node is not (TRUE if truth else FALSE):
            parts.append((node, truth))
    return parts


def as_relation(condition: Expr, holds: bool = True) -> tuple[str, Affine] | None:
    """A comparison of indices as ("ge" | "eq" | "ne", form), which compares the form with 0."""
    if type(condition) is not Apply or condition.operator not in _OPPOSITE:
        return None
    left, right = condition.operands
    if left.dtype is not INDEX:
        return None
    operator = condition.operator if holds else _OPPOSITE[condition.operator]
    if operator in ("lt", "le"):
        left, right = right, left
    form = affine(left) - affine(right)
    if operator in ("eq", "ne"):
        return operator, form
    return "ge", form - 1 if operator in ("lt", "gt") else form


def tighten(form: Affine) -> Affine:
    """The form with the smallest coefficients that is non-negative at the same integers."""
    divisor = gcd(*form.coefficients.values())
    if divisor < 2:
        return form
    reduced = {atom: scale // divisor for atom, scale in form.coefficients.items()}
    return Affine(reduced, form.constant // divisor)


def split_extremum(form: Affine) -> list[Affine] | None:
    """Two forms that are both non-negative exactly when this one is, from a min, max or abs."""
    for atom, scale in form.coefficients.items():
        operator = operator_of(atom) if atom.dtype is INDEX else None
        if operator == ("min" if scale > 0 else "max"):
            return [form.replacing(atom, affine(side)) for side in atom.operands]
        if operator == "abs" and scale < 0:
            return [form.replacing(atom, affine(atom.operands[0]) * sign) for sign in (1, -1)]
    return None


def _sides(form: Affine) -> tuple[Affine, Affine]:
    items = form.coefficients.items()
    return (
        Affine({atom: scale for atom, scale in items if scale > 0}),
        Affine({atom: -scale for atom, scale in items if scale < 0}),
    )


def _compare(operator: str, left: Affine, right: Affine) -> Expr:
    return Apply(operator, BOOL, left.to_expr(), right.to_expr())


def non_negative(form: Affine) -> Expr:
    """The canonical condition for `form >= 0`."""
    form = tighten(form)
    constant = form.constant
    if form.is_constant:
        return TRUE if constant >= 0 else FALSE
    larger, smaller = _sides(form)
    if smaller.is_constant:
        return _compare("ge", larger, smaller - constant)
    if larger.is_constant or constant > 0:
        return _compare("lt", smaller, larger + (constant + 1))
    if constant == 0:
        return _compare("le", smaller, larger)
    return _compare("lt", smaller - (constant + 1), larger)


def compare_with_zero(operator: str, form: Affine) -> Expr:
    """The canonical condition for `form == 0` ("eq") or `form != 0` ("ne")."""
    if form.is_constant or form.constant % gcd(*form.coefficients.values()):
        return TRUE if (form.constant == 0) == (operator == "eq") else FALSE
    form = tighten(form if form.terms[0][1] > 0 else -form)
    left, right = _sides(form)
    return _compare(operator, left, right - form.constant)


def negate(condition: Expr) -> Expr:
    """`not condition`, as a comparison where that is exact (with floats it is not)."""
    if condition is TRUE or condition is FALSE:
        return FALSE if condition is TRUE else TRUE
    if operator_of(condition) == "not":
        return condition.operands[0]
    if relation := as_relation(condition, holds=False):
        kind, form = relation
        return non_negative(form) if kind == "ge" else compare_with_zero(kind, form)
    return Apply("not", condition.dtype, condition)

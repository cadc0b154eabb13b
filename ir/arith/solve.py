"""Solving conditions for one variable."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ..dtype import INDEX
from ..expr import TRUE, Apply, Const, Expr, Var, operator_of
from .affine import Affine, affine
from .conditions import as_relation, literals, negate, non_negative, split_extremum

_MOST_PARTS = 32

if TYPE_CHECKING:
    from .analyzer import Analyzer


class Interval(NamedTuple):
    """The integers from `low` to `high`, inclusive. None means unbounded."""

    low: Expr | None
    high: Expr | None


def conjuncts(condition: Expr) -> list[Expr]:
    """Conditions that all hold exactly when this one does. TRUE has none."""
    return [part if truth else negate(part) for part, truth in literals(condition)]


def inequalities(condition: Expr) -> list[Expr]:
    """`conjuncts`, with a bound on a min, a max or an abs split in two where both must hold.

    `abs(i - k) <= 3` gives `i - k <= 3` and `k - i <= 3`, which can each be solved for k.
    """
    parts: list[Expr] = []
    pending = conjuncts(condition)[::-1]
    while pending:
        part = pending.pop()
        relation = None if part.reads_memory else as_relation(part)
        may_split = relation and relation[0] == "ge" and len(parts) + len(pending) < _MOST_PARTS
        if relation and may_split and (cases := split_extremum(relation[1])):
            pending += map(non_negative, reversed(cases))
        elif part is not TRUE:
            parts.append(part)
    return parts


def solve_for(var: Var, comparison: Expr, analyzer: Analyzer) -> Interval | None:
    """Exactly the values of `var` for which a comparison of indices holds, if that can be found.

    The bounds are free of `var` and read no memory.
    """
    parts = literals(comparison)
    relation = as_relation(*parts[0]) if len(parts) == 1 else None
    if relation is None or relation[0] == "ne" or comparison.reads_memory:
        return None
    kind, form = relation
    ends: list[Expr | None] = [None, None]
    for inequality in (form, -form) if kind == "eq" else (form,):
        solution = _isolate(var, inequality)
        if solution is None:
            return None
        is_upper, bound = solution
        ends[is_upper] = analyzer.simplify(bound.to_expr())
    return Interval(*ends)


def _isolate(var: Var, form: Affine) -> tuple[bool, Affine] | None:
    """Turn `form >= 0` into `var <= bound` (True) or `var >= bound` (False)."""
    while True:
        atoms = [atom for atom in form.coefficients if var in atom.variables]
        if len(atoms) != 1:
            return None
        atom = atoms[0]
        scale, rest = form.coefficient(atom), form.without(atom)
        bound = _divided(rest, -scale) if scale < 0 else _divided(scale - 1 - rest, scale)
        if atom is var:
            return scale < 0, bound
        if operator_of(atom) != "floordiv":
            return None
        value, divisor = map(affine, atom.operands)
        if not divisor.is_constant or (by := divisor.constant) <= 0:
            return None
        form = bound * by + (by - 1) - value if scale < 0 else value - bound * by


def _divided(form: Affine, divisor: int) -> Affine:
    if divisor == 1:
        return form
    return affine(Apply("floordiv", INDEX, form.to_expr(), Const(INDEX, divisor)))

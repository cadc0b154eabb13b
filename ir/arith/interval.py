"""Symbolic bounds on an index, or on a condition, while some variables sweep their ranges.

Variables are eliminated one at a time, innermost first, so that a range that depends on an outer
variable cancels against it. Results never read memory, and say nothing if a range is empty.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from ..dtype import INDEX
from ..expr import FALSE, Apply, Checked, Expr, Var, operator_of
from ..operators import all_of, any_of
from .affine import Affine, affine, cofactor, factors
from .analyzer import Analyzer
from .conditions import as_relation, literals, negate, non_negative
from .solve import Interval, conjuncts, solve_for

__all__ = ["Interval", "holds_everywhere", "holds_somewhere", "relax", "union"]

_DEPTH = 24
_CASES = 32  # times that one sweep may look at the sides of a min, a max or a choice separately
_WIDE = (1 << 31) - 1  # a bound this large comes from a dtype alone, and is of no use

Bound = Affine | None
Ends = tuple[Bound, Bound]


def _binary(operator: str, left: Affine, right: Affine) -> Affine:
    return affine(Apply(operator, INDEX, left.to_expr(), right.to_expr()))


def _extreme(operator: str, bounds: Sequence[Bound], is_upper: bool) -> Bound:
    """The min or max of upper or lower bounds, in which None is the infinity on that side."""
    known = [bound for bound in bounds if bound is not None]
    if not known or (len(known) < len(bounds) and is_upper == (operator == "max")):
        return None
    return reduce(lambda left, right: _binary(operator, left, right), known)


def _hull(bounds: Sequence[Bound], is_upper: bool) -> Bound:
    return _extreme("max" if is_upper else "min", bounds, is_upper)


class _Sweep:
    """Bounds that are free of memory and of one variable, which lies between two ends."""

    def __init__(self, inside: Analyzer, var: Var | None, ends: Ends, cases: list[int]):
        self.inside = inside
        self.var = var
        self.ends = ends
        self.cases = cases
        self.known: dict[tuple[Expr, bool], Bound] = {}

    def varies(self, node: Expr) -> bool:
        return node.reads_memory or self.var in node.variables

    def bound(self, form: Affine, is_upper: bool, depth: int = _DEPTH) -> Bound:
        varying = [atom for atom in form.coefficients if self.varies(atom)]
        if len(varying) > 1 and self.cases[0] > 0:
            # The other terms may cancel against one side, as in `i + min(8, n - i)`.
            for atom in varying:
                if (operator := operator_of(atom)) in ("min", "max"):
                    self.cases[0] -= 1
                    sides = [form.replacing(atom, affine(side)) for side in atom.operands]
                    is_min = (operator == "min") == (form.coefficient(atom) > 0)
                    bounds = [self.bound(side, is_upper, depth - 1) for side in sides]
                    return _extreme("min" if is_min else "max", bounds, is_upper)
        weights: dict[Expr, Affine] = {}
        for atom in varying:
            moving = [part for part in factors(atom) if self.varies(part)]
            part = moving[0] if len(moving) == 1 else atom
            weight = cofactor(atom, factors(part))
            assert weight is not None
            weights[part] = weights.get(part, Affine()).plus(weight, form.coefficient(atom))
            form = form.without(atom)
        for part, weight in weights.items():
            term = self._term(part, weight, is_upper, depth)
            if term is None:
                return None
            form += term
        return form

    def _term(self, atom: Expr, weight: Affine, is_upper: bool, depth: int) -> Bound:
        if self.inside.prover.non_negative(weight):
            sides = [is_upper]
        else:
            sides = [not is_upper] if self.inside.prover.non_negative(-weight) else [False, True]
        ends = [self._atom(atom, side, depth) for side in sides]
        return _hull([end and end.times(weight) for end in ends], is_upper)

    def _atom(self, atom: Expr, is_upper: bool, depth: int) -> Bound:
        if atom is self.var and self.ends[is_upper] is not None:
            return self.ends[is_upper]
        key = (atom, is_upper)
        if key not in self.known:
            bound = self._from_operands(atom, is_upper, depth - 1) if depth > 0 else None
            if bound is None:
                constant = self.inside.prover.bounds(affine(atom))[is_upper]
                bound = Affine(None, int(constant)) if abs(constant) < _WIDE else None
            self.known[key] = bound
        return self.known[key]

    def _both(self, form: Affine, depth: int) -> Ends:
        return self.bound(form, False, depth), self.bound(form, True, depth)

    def _from_operands(self, atom: Expr, is_upper: bool, depth: int) -> Bound:
        operator = operator_of(atom)
        if isinstance(atom, Checked):
            index, extent = map(affine, atom.operands)
            sides = [index, extent - 1 if is_upper else Affine()]
            bounds = [self.bound(side, is_upper, depth) for side in sides]
            return _extreme("min" if is_upper else "max", bounds, is_upper)
        if operator in ("select", "if_then_else"):
            return self._choice(atom, is_upper, depth)
        if operator == "abs":
            value = affine(atom.operands[0])
            bounds = [self.bound(side, is_upper, depth) for side in (value, -value)]
            return _extreme("max", bounds if is_upper else [*bounds, Affine()], is_upper)
        if operator not in ("min", "max", "mul", "floordiv", "floormod", "truncdiv", "truncmod"):
            return None
        left, right = map(affine, atom.operands)
        if operator in ("min", "max"):
            bounds = [self.bound(side, is_upper, depth) for side in (left, right)]
            return _extreme(operator, bounds, is_upper)
        if operator == "mul":
            ends, other_ends = self._both(left, depth), self._both(right, depth)
            corners = [one and other and one.times(other) for one in ends for other in other_ends]
            return _hull(corners, is_upper)
        if operator.endswith("mod"):
            return self._remainder(operator, left, right, is_upper, depth)
        proves = self.inside.prover.non_negative
        if self.varies(atom.operands[1]):
            return self.bound(left, True, depth) if is_upper and proves(left) else None
        sides_taken = [is_upper] if proves(right) else [False, True]
        values = [self.bound(left, side, depth) for side in sides_taken]
        return _hull([value and _binary(operator, value, right) for value in values], is_upper)

    def _remainder(
        self, operator: str, value: Affine, divisor: Affine, is_upper: bool, depth: int
    ) -> Bound:
        proves = self.inside.prover.non_negative
        if not proves(divisor):
            return None
        if operator == "floormod" and not self.varies(divisor.to_expr()):
            low, high = self._both(value, depth)
            if low and high:
                laps = _binary("floordiv", low, divisor) - _binary("floordiv", high, divisor)
                if proves(affine(self.inside.simplify(laps.to_expr()))):
                    return _binary(operator, high if is_upper else low, divisor)
        if not is_upper:
            return None
        last = self.bound(divisor - 1, True, depth)
        return last if proves(divisor - 1) else _hull([last, Affine()], True)

    def _choice(self, atom: Expr, is_upper: bool, depth: int) -> Bound:
        condition, *sides = atom.operands
        return _hull(
            [
                self._narrowed(condition, holds).bound(affine(side), is_upper, depth)
                for holds, side in zip((True, False), sides, strict=True)
            ],
            is_upper,
        )

    def _narrowed(self, condition: Expr, holds: bool) -> _Sweep:
        """The sweep over the part of the range where `condition` is `holds`."""
        if self.var not in condition.variables or self.cases[0] <= 0:
            return self
        self.cases[0] -= 1
        low, high = self.ends
        for part, truth in literals(condition, holds):
            solution = solve_for(self.var, part if truth else negate(part), self.inside)
            if solution is not None and solution.low is not None:
                low = _extreme("max", [low, affine(solution.low)], False)
            if solution is not None and solution.high is not None:
                high = _extreme("min", [high, affine(solution.high)], True)
        return _Sweep(self.inside, self.var, (low, high), self.cases)


class _Relaxation:
    """The sweeps of all the variables that some expressions depend on."""

    def __init__(self, ranges: Mapping[Var, Interval], analyzer: Analyzer, roots: Iterable[Expr]):
        needed = set().union(*(root.variables for root in roots))
        for var in reversed(list(ranges)):
            if var in needed:
                needed.update(*(end.variables for end in ranges[var] if end is not None))
        self.ranges = {var: interval for var, interval in ranges.items() if var in needed}
        self.outside = self.inside = analyzer
        for var, (low, high) in self.ranges.items():
            stop = None if high is None else (affine(high) + 1).to_expr()
            self.inside = self.inside.with_range(var, low, stop)
        self.memory = _Sweep(self.inside, None, (None, None), [_CASES])

    def bound(self, form: Affine, is_upper: bool) -> Expr | None:
        if any(type(atom) is not Var for atom in form.coefficients):
            form = affine(self.inside.simplify(form.to_expr()))
        result: Bound = form
        for var in reversed(self.ranges):
            if result is not None and result.uses(var):
                low, high = (
                    None if end is None else self.memory.bound(affine(end), side)
                    for side, end in zip((False, True), self.ranges[var], strict=True)
                )
                result = _Sweep(self.inside, var, (low, high), [_CASES]).bound(result, is_upper)
        result = result and self.memory.bound(result, is_upper)
        return None if result is None else self.outside.simplify(result.to_expr())

    def sufficient(self, condition: Expr, holds: bool, splits: list[int]) -> Expr:
        """A condition free of the variables under which `condition` is always `holds`."""
        needs = []
        for part, truth in literals(condition, holds):
            if not part.reads_memory and self.ranges.keys().isdisjoint(part.variables):
                needs.append(part if truth else negate(part))
            elif relation := as_relation(part, truth):
                kind, form = relation
                if kind == "ne":
                    needs.append(any_of(map(self._never_negative, (form - 1, -1 - form))))
                else:
                    needs += map(self._never_negative, (form, -form) if kind == "eq" else (form,))
            elif operator_of(part) in ("and", "or") and splits[0] > 0:
                splits[0] -= 1
                needs.append(any_of(self.sufficient(each, truth, splits) for each in part.operands))
            else:
                return FALSE
        return all_of(needs)

    def _never_negative(self, form: Affine) -> Expr:
        low = self.bound(form, False)
        return FALSE if low is None else non_negative(affine(low))


def relax(expr: Expr, ranges: Mapping[Var, Interval], analyzer: Analyzer) -> Interval:
    """Bounds on an index, free of the variables in `ranges`, for all their values.

    A range may use the variables that come before it.
    """
    relaxation, form = _Relaxation(ranges, analyzer, [expr]), affine(expr)
    return Interval(relaxation.bound(form, False), relaxation.bound(form, True))


def union(intervals: Iterable[Interval], analyzer: Analyzer) -> Interval:
    """The smallest interval that holds one or more intervals."""
    ends: list[Expr | None] = []
    for operator, bounds in zip(("min", "max"), zip(*intervals, strict=True), strict=True):
        end = bounds[0]
        for bound in bounds[1:]:
            if end is None or bound is None:
                end = None
            elif bound is not end:
                end = analyzer.simplify(Apply(operator, INDEX, end, bound))
        ends.append(end)
    return Interval(*ends)


def holds_everywhere(condition: Expr, ranges: Mapping[Var, Interval], analyzer: Analyzer) -> Expr:
    """A condition free of the variables that implies `condition` for all their values."""
    relaxation = _Relaxation(ranges, analyzer, [condition])
    return analyzer.simplify(relaxation.sufficient(condition, True, [_CASES]))


def holds_somewhere(condition: Expr, ranges: Mapping[Var, Interval], analyzer: Analyzer) -> Expr:
    """A condition free of the variables that is true if `condition` is for any of their values."""
    relaxation = _Relaxation(ranges, analyzer, [condition])
    never = relaxation.sufficient(condition, False, [_CASES])
    return analyzer.simplify(all_of(conjuncts(negate(never))))

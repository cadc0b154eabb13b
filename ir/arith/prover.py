"""Proves inequalities between indices from a set of facts, by Fourier-Motzkin elimination.

Atoms are ordered: inner variables above outer ones, and a node above its operands. Each fact,
`form >= 0`, is filed under its highest atom, and what it implies about lower atoms is filed when
it is added. A proof then replaces the goal's highest atom by a bound until constant bounds
settle it. Every search is limited by fuel and depth, so a failure means only "not proved".
"""

from __future__ import annotations

from collections.abc import Iterator
from math import gcd, inf

from ..dtype import INDEX
from ..expr import Apply, Checked, Const, Expr, Var, operator_of
from . import ranges
from .affine import Affine, affine, cofactor, factors, long_division, rank
from .conditions import as_relation, literals, split_extremum, tighten
from .ranges import Range

_FUEL = 64  # eliminations per question
_DEPTH = 20
_FACTS_PER_ASSUMPTION = 32
_FACTS_PER_ATOM = 16


class Prover:
    """Facts, and the answers found from them so far. Only a new prover is given more facts."""

    def __init__(self, parent: Prover | None = None):
        self._facts: dict[Expr, tuple[Affine, ...]] = dict(parent._facts) if parent else {}
        self._levels: dict[Var, int] = parent._levels if parent else {}
        # The conditions that are not inequalities, by id.
        self._truths: dict[int, tuple[Expr, bool]] = parent._truths if parent else {}
        self.impossible: bool = parent.impossible if parent else False
        self._ranges: dict[Expr, Range] = {}
        self._proved: dict[object, bool] = {}
        self._cases: dict[tuple[int, bool], tuple[Expr, Prover]] = {}
        self._fuel = 0
        # The outermost level at which it knows more than its parent.
        self.first_news: float = inf

    def with_range(self, var: Var, start: Expr | None, stop: Expr | None) -> Prover:
        """A prover in which `var` is the innermost variable, and lies in range(start, stop)."""
        child = Prover(self)
        child._levels = self._levels | {var: len(self._levels)}
        if type(start) is type(stop) and isinstance(start, Const) and var not in self._facts:
            assert isinstance(stop, Const)
            child._facts[var] = Affine({var: 1}, -start.value), Affine({var: -1}, stop.value - 1)
            child.impossible |= stop.value <= start.value
            child.first_news = child._levels[var]
            return child
        if start is not None:
            child._learn(affine(var) - affine(start))
        if stop is not None:
            child._learn(affine(stop) - affine(var) - 1)
        return child

    def assuming(self, condition: Expr, holds: bool = True) -> Prover:
        """A prover that also knows `condition` to be `holds`."""
        key = (id(condition), holds)
        if key not in self._cases:
            child = Prover(self)
            if condition.dtype.lanes == 1:
                child._assume(literals(condition, holds))
            self._cases[key] = condition, child
        return self._cases[key][1]

    def _assume(self, parts: list[tuple[Expr, bool]]) -> None:
        truths = {}
        for part, truth in parts:
            kind, form = as_relation(part, truth) or (None, Affine())
            if kind in ("ge", "eq"):
                self._learn(form)
                if kind == "eq":
                    self._learn(-form)
            elif isinstance(part, Const):
                self.impossible = True
            elif not part.reads_memory:
                truths[id(part)] = part, truth
                for side in (form, -form) if kind == "ne" else ():
                    if self.bounds(side)[0] >= 0 or self._has_fact(side):
                        self._learn(side - 1)
        if truths:
            self._truths = self._truths | truths
            self.first_news = min(
                self.first_news, *(self.level(part) for part, _ in truths.values())
            )

    def _has_fact(self, form: Affine) -> bool:
        return not form.is_constant and any(
            fact.coefficients == form.coefficients and fact.constant <= form.constant
            for fact in self._facts.get(self._highest(form), ())
        )

    def _learn(self, fact: Affine) -> None:
        pending = [fact]
        for _ in range(_FACTS_PER_ASSUMPTION):
            if not pending:
                break
            fact = tighten(pending.pop(0))
            if fact.is_constant:
                self.impossible |= fact.constant < 0
            elif (cases := split_extremum(fact)) is not None:
                pending += cases
            elif fact.reads_memory:
                pending += self._without_memory(fact)
            elif not self._has_fact(fact) and self.bounds(fact)[0] < 0:
                pending += self._file(fact)
        self._ranges.clear()
        self._proved.clear()

    def _without_memory(self, fact: Affine) -> list[Affine]:
        """Memory may change, but not beyond what its dtype or a check allows."""
        atom = next(atom for atom in fact.coefficients if atom.reads_memory)
        is_upper = fact.coefficients[atom] > 0
        if is_upper and isinstance(atom, Checked):
            return [fact.replacing(atom, affine(atom.operands[1]) - 1)]
        bound = self._range(atom, _DEPTH)[is_upper]
        return [] if abs(bound) == inf else [fact.replacing(atom, Affine(None, int(bound)))]

    def _file(self, fact: Affine) -> list[Affine]:
        """Keep a fact, and return what follows from it about lower atoms."""
        atom = self._highest(fact)
        scale = fact.coefficients[atom]
        known = self._facts.get(atom, ())
        kept = [each for each in known if each.coefficients != fact.coefficients]
        self._facts[atom] = (fact, *kept[: _FACTS_PER_ATOM - 1])
        self.first_news = min(self.first_news, self.level(atom))
        self._ranges.clear()
        implied = [
            _eliminate(fact, other, atom)
            for other in (*known, *self._structure(atom))
            if other.coefficient(atom) * scale < 0
        ]
        parts = factors(atom)
        if len(parts) > 1:
            if self._range(atom, _DEPTH)[0] > 0 and all(
                self._range(part, _DEPTH)[0] >= 0 for part in parts
            ):
                implied += [affine(part) - 1 for part in parts]
        elif operator_of(atom) in ("min", "max"):
            # It holds for one side or the other, so if not for this one then for that.
            cases = [fact.replacing(atom, affine(side)) for side in atom.operands]
            implied += [cases[1 - at] for at in (0, 1) if self.bounds(cases[at])[1] < 0]
        return implied

    def _highest(self, form: Affine) -> Expr:
        if len(form.coefficients) == 1:
            return next(iter(form.coefficients))
        return max(form.coefficients, key=self._order)

    def level(self, expr: Expr) -> int:
        """The depth of the innermost loop that an expression depends on, or -1."""
        levels, innermost = self._levels, -1
        for var in expr.variables:
            if (level := levels.get(var, -1)) > innermost:
                innermost = level
        return innermost

    def _order(self, atom: Expr) -> tuple[int, ...]:
        if type(atom) is Var:
            return self._levels.get(atom, -1), 0, 0, atom.serial
        height, *rest = rank(atom)
        return self.level(atom), height, operator_of(atom) == "floormod", *rest

    def _structure(self, atom: Expr) -> list[Affine]:
        """The linear facts that follow from what an atom is."""
        this = Affine({atom: 1})
        if type(atom) is Var:
            return [this] if atom.is_size else []
        if atom.dtype is not INDEX:
            return []
        if isinstance(atom, Checked):
            return [this, affine(atom.operands[1]) - this - 1]
        operator = operator_of(atom)
        if operator == "min":
            return [affine(side) - this for side in atom.operands]
        if operator == "max":
            return [this - affine(side) for side in atom.operands]
        if operator == "abs":
            return [this - affine(atom.operands[0]), this + affine(atom.operands[0])]
        if operator in ("floordiv", "floormod"):
            value, divisor = map(affine, atom.operands)
            if divisor.is_constant and divisor.constant > 0:
                quotient = affine(Apply("floordiv", INDEX, *atom.operands))
                remainder = value.plus(quotient, -divisor.constant)
                if operator == "floordiv":
                    return [remainder, divisor - remainder - 1]
                return [this, divisor - this - 1, remainder - this, this - remainder]
        return []

    def bounds(self, form: Affine, depth: int = _DEPTH) -> Range:
        """Constant bounds on a form, taking its atoms to vary independently."""
        low: float = form.constant
        high = low
        for atom, scale in form.coefficients.items():
            least, greatest = self._ranges.get(atom) or self._range(atom, depth)
            if scale < 0:
                least, greatest = greatest, least
            low += least * scale
            high += greatest * scale
        return low, high

    def _range(self, atom: Expr, depth: int) -> Range:
        known = self._ranges.get(atom)
        if known is not None:
            return known
        if not (atom.dtype.is_integer or atom.dtype.is_bool):
            return ranges.EVERYTHING
        if depth <= 0:
            return ranges.within_dtype(atom, ranges.EVERYTHING)
        if type(atom) is Var:
            low, high = ranges.within_dtype(atom, ranges.EVERYTHING)
            low = 0 if atom.is_size else low
        elif len(parts := factors(atom)) > 1:
            low, high = self._range(parts[0], depth - 1)
            for part in parts[1:]:
                low, high = ranges.multiply((low, high), self._range(part, depth - 1))
        else:
            low, high = ranges.of_node(atom, lambda node: self.bounds(affine(node), depth - 1))
        for fact in self._facts.get(atom, ()):
            scale = fact.coefficients[atom]
            rest: float = fact.constant
            if len(fact.coefficients) > 1:
                rest = self.bounds(fact.without(atom), depth - 1)[1]
            if rest == inf:
                continue
            if scale > 0:
                low = max(low, -(rest // scale))
            else:
                high = min(high, rest // -scale)
        known = self._ranges[atom] = ranges.moderated((low, high))
        return known

    def non_negative(self, form: Affine) -> bool:
        """Whether `form >= 0` is proved."""
        low, high = self.bounds(form)
        if low >= 0 or high < 0:
            return low >= 0
        key = frozenset(form.coefficients.items()), form.constant
        if key not in self._proved:
            self._fuel = _FUEL
            self._proved[key] = self._search(form, _DEPTH)
        return self._proved[key]

    def _search(self, goal: Affine, depth: int) -> bool:
        low, high = self.bounds(goal)
        if low >= 0 or high < 0 or depth <= 0 or self._fuel <= 0:
            return low >= 0
        self._fuel -= 1
        goal, depth = tighten(goal), depth - 1
        if (cases := split_extremum(goal)) is not None:
            return all(self._search(case, depth) for case in cases)
        atom = self._highest(goal)
        for weaker in self._weaken(goal, atom, depth):
            if self._search(weaker, depth):
                return True
        if operator_of(atom) in ("select", "if_then_else") and atom.dtype is INDEX:
            return self._search_sides(goal, atom, depth)
        return False

    def positive(self, form: Affine) -> bool:
        """Whether a divisor is proved to be at least 1."""
        return self.non_negative(form - 1) or (self.non_negative(form) and self._is_not_zero(form))

    def _search_positive(self, form: Affine, depth: int) -> bool:
        if self._search(form - 1, depth):
            return True
        return self._is_not_zero(form) and self._search(form, depth)

    def _is_not_zero(self, form: Affine) -> bool:
        """Whether a zero would falsify a fact about a product, as in `(n - 2) * (m - 2) > 0`."""
        if len(form.coefficients) != 1:
            return False
        ((part, scale),) = form.coefficients.items()
        if form.constant % scale:
            return True
        root = -form.constant // scale
        products = (atom for atom in self._facts if cofactor(atom, [part]) and atom is not part)
        for fact in (fact for atom in products for fact in self._facts[atom]):
            at_root = fact
            for atom, weight in fact.coefficients.items():
                if (rest := cofactor(atom, [part])) is not None:
                    at_root = at_root.plus(rest * root - affine(atom), weight)
            if self.bounds(at_root)[1] < 0:
                return True
        return False

    def _search_sides(self, goal: Affine, choice: Expr, depth: int) -> bool:
        condition, *sides = choice.operands
        for holds, side in zip((True, False), sides, strict=True):
            case = self.assuming(condition, holds)
            case._fuel = self._fuel - 4  # building a prover is worth several eliminations
            proved = case.impossible or case._search(goal.replacing(choice, affine(side)), depth)
            self._fuel = case._fuel
            if not proved:
                return False
        return True

    def _weaken(self, goal: Affine, atom: Expr, depth: int) -> Iterator[Affine]:
        """Goals without `atom`, each of which implies this one."""
        scale = goal.coefficients[atom]
        bound = self._range(atom, _DEPTH)[scale < 0]
        for fact in self._bounding(atom, depth):
            if fact.coefficient(atom) * scale > 0 and len(fact.coefficients) > 1:
                yield _reduce(goal, fact, atom)
        if abs(bound) != inf:
            yield goal.replacing(atom, Affine(None, int(bound)))
        if _divides_by_symbol(atom, "floordiv"):
            # For a positive m, goal >= 0 is goal * m > -m, in which the quotient is times m.
            value, divisor = map(affine, atom.operands)
            if self._search_positive(divisor, depth):
                multiple = value if scale < 0 else value - divisor + 1
                yield (goal.without(atom) + 1).times(divisor).plus(multiple, scale) - 1

    def _bounding(self, atom: Expr, depth: int) -> Iterator[Affine]:
        """The facts that may bound `atom`, those that need a proof of their own last."""
        yield from self._facts.get(atom, ())
        yield from self._structure(atom)
        parts = factors(atom)
        if len(parts) > 1:
            for part in parts:
                if _divides_by_symbol(part, "floordiv"):
                    yield from self._division_facts(atom, part, depth)
            part = max(parts, key=self._order)
            rest = cofactor(atom, [part])
            assert rest is not None
            if self._search(rest, depth):
                low, high = self._range(part, _DEPTH)
                for fact in self._bounding(part, depth - 1):
                    if len(fact.coefficients) > 1:
                        yield fact.times(rest)
                if low != -inf:
                    yield (affine(part) - int(low)).times(rest)
                if high != inf:
                    yield (int(high) - affine(part)).times(rest)
        elif _divides_by_symbol(atom, "floormod") or _divides_by_symbol(atom, "floordiv"):
            value, divisor = map(affine, atom.operands)
            if operator_of(atom) == "floormod" and self._search_positive(divisor, depth):
                yield divisor - affine(atom) - 1
            if operator_of(atom) == "floordiv" and not value.is_constant:
                yield from self._quotient_limits(atom, depth)
            if self._search(value, depth):
                yield value - affine(atom)

    def _quotient_limits(self, quotient: Expr, depth: int) -> Iterator[Affine]:
        """`f // m < n` from `f < n * m`, which is what a fused loop knows."""
        value, divisor = map(affine, quotient.operands)
        atom = self._highest(value)
        for fact in self._bounding(atom, depth - 1) if depth > 0 else ():
            if fact.coefficient(atom) == -value.coefficient(atom):
                whole, rest = long_division(fact + value + 1, divisor)
                if (
                    rest.is_constant
                    and rest.constant <= 0
                    and self._search_positive(divisor, depth)
                ):
                    yield whole - affine(quotient) - 1

    def _division_facts(self, atom: Expr, quotient: Expr, depth: int) -> Iterator[Affine]:
        """Bounds on a product that holds both a quotient and its divisor."""
        value, divisor = map(affine, quotient.operands)
        leading = divisor.terms[0][0]
        rest = cofactor(atom, [quotient, *factors(leading)])
        if rest and self._search_positive(divisor, depth) and self._search(rest, depth):
            remainder = value - affine(quotient).times(divisor)
            yield remainder.times(rest)
            yield (divisor - remainder - 1).times(rest)

    def truth(self, condition: Expr) -> bool | None:
        """The value of a condition that is not an inequality, if it was assumed."""
        known = self._truths.get(id(condition))
        return None if known is None else known[1]

    def proves(self, condition: Expr, holds: bool = True) -> bool:
        """Whether `condition` is proved to be `holds`."""
        return self._proves(condition, holds, [_FUEL // 2])

    def _proves(self, condition: Expr, holds: bool, splits: list[int]) -> bool:
        if self.impossible:
            return True
        for part, truth in literals(condition, holds):
            if self.truth(part) is truth:
                continue
            if relation := as_relation(part, truth):
                if not self.proves_relation(*relation):
                    return False
            elif operator_of(part) in ("and", "or") and splits[0] > 0:
                splits[0] -= 1
                first, second = part.operands
                if not (
                    self.assuming(first, not truth)._proves(second, truth, splits)
                    or self._proves(first, truth, splits)
                ):
                    return False
            else:
                return False
        return True

    def proves_relation(self, kind: str, form: Affine) -> bool:
        if kind == "ne":
            if form.constant % (gcd(*form.coefficients.values()) or abs(form.constant) + 1):
                return True
            return self.non_negative(form - 1) or self.non_negative(-1 - form)
        return self.non_negative(form) and (kind == "ge" or self.non_negative(-form))


def _divides_by_symbol(atom: Expr, operator: str) -> bool:
    if operator_of(atom) != operator or atom.dtype is not INDEX:
        return False
    return not affine(atom.operands[1]).is_constant


def _eliminate(first: Affine, second: Affine, atom: Expr) -> Affine:
    """What two facts that bound `atom` from opposite sides say without it."""
    return (first * abs(second.coefficients[atom])).plus(second, abs(first.coefficients[atom]))


def _reduce(goal: Affine, fact: Affine, atom: Expr) -> Affine:
    """A goal without `atom` that, with a fact that bounds it on the same side, implies `goal`."""
    weight = abs(fact.coefficients[atom])
    # An integer is non-negative as soon as it is above -1, which leaves `weight - 1` to spare.
    return (goal * weight).plus(fact, -abs(goal.coefficients[atom])) + (weight - 1)

"""Indices that are affine except near the ends of their range: clamps, mirrors and wraps.

Such an index has an *interior*, the points at which every min, max, abs, remainder and choice in
it takes its usual side. There it is a plain affine form, and elsewhere it stays close to that form.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf

from ..dtype import INDEX
from ..expr import Apply, Expr, Var, operator_of
from .affine import Affine, affine, rank
from .analyzer import Analyzer
from .conditions import as_relation, non_negative

# How far past an end an index may reach and still count as a border: a window and a vector's tail.
_WIDEST_BORDER = 512
# A remainder by less than this is a digit of a split axis, or is wrapped too often to matter.
_SHORTEST_WRAP = 16
_MOST_CASES = 1024
_MOST_LINES = 4


def usually_non_negative(form: Affine, analyzer: Analyzer) -> bool | None:
    """Whether `form >= 0` holds, or fails, at all but a border of its range. None if neither."""
    low, high = analyzer.prover.bounds(form)
    if -inf < low and high < inf:
        return True if high >= -3 * low else False if -low > 3 * high else None
    is_floored = analyzer.prover.non_negative(form + _WIDEST_BORDER)
    is_capped = analyzer.prover.non_negative(_WIDEST_BORDER - form)
    return None if is_floored == is_capped else is_floored


def usually_holds(condition: Expr, analyzer: Analyzer) -> bool | None:
    relation = None if condition.reads_memory else as_relation(condition)
    return usually_non_negative(relation[1], analyzer) if relation and relation[0] == "ge" else None


def unwrapped(value: Affine, divisor: Affine, analyzer: Analyzer) -> Affine | None:
    """What `value % divisor` is away from the ends, if the value stays near one lap."""
    if divisor.is_constant and divisor.constant < _SHORTEST_WRAP:
        return None
    for laps in (0, 1, -1):
        inside = value.plus(divisor, -laps)
        if all(usually_non_negative(x, analyzer) for x in (inside, divisor - inside - 1)):
            return inside
    return None


def as_extremum(node: Expr, analyzer: Analyzer) -> Expr:
    """A choice between indices as the min or max that it is, if it is: `0 if i < 0 else i`."""
    if operator_of(node) not in ("select", "if_then_else") or node.dtype is not INDEX:
        return node
    condition, taken, otherwise = node.operands
    if node.reads_memory or as_relation(condition) is None:
        return node
    inside, outside = (analyzer.prover.assuming(condition, holds) for holds in (True, False))
    for operator, sign in (("max", 1), ("min", -1)):
        lead = (affine(taken) - affine(otherwise)) * sign
        if inside.non_negative(lead) and outside.non_negative(-lead):
            return Apply(operator, INDEX, taken, otherwise)
    return node


class Interior:
    """The usual values of some indices, and the inequalities under which they have them.

    `depth` tells how fast an expression moves. In the interior a clamp gives its faster side.
    """

    def __init__(self, analyzer: Analyzer, depth: Callable[[Expr], int]):
        self.analyzer, self.depth = analyzer, depth
        self._usual: dict[Expr, Affine] = {}
        self._limits: dict[frozenset[tuple[Expr, int]], Affine] = {}

    def conditions(self) -> list[Expr]:
        return list(map(non_negative, self._limits.values()))

    def require(self, form: Affine) -> None:
        """Add `form >= 0`. Of the taps of a window, only the outermost matter."""
        key = frozenset(form.coefficients.items())
        if key and (key not in self._limits or form.constant < self._limits[key].constant):
            self._limits[key] = form

    def usual(self, index: Expr) -> Affine:
        """`index` in the interior, as far as the nodes visited so far say."""
        form = affine(index)
        for atom in form.coefficients:
            if atom in self._usual:
                form = form.replacing(atom, self._usual[atom])
        return form

    def usual_side(self, condition: Expr) -> bool | None:
        """Whether an inequality holds in the interior, which from now on it must, if either."""
        relation = None if condition.reads_memory else as_relation(condition)
        if relation is None or relation[0] != "ge":
            return None
        form = self.usual(relation[1].to_expr())
        if (holds := usually_non_negative(form, self.analyzer)) is not None:
            self.require(form if holds else -1 - form)
        return holds

    def visit(self, node: Expr) -> bool:
        """Take in a node, after its operands. Returns whether it is a border of an index."""
        if node.dtype is not INDEX or node.reads_memory or self.depth(node) < 0:
            return False
        if (value := self._usual_value(node)) is not None:
            self._usual[node] = value
        return value is not None

    def _usual_value(self, node: Expr) -> Affine | None:
        operator = operator_of(node)
        if operator in ("min", "max"):
            limit, moving = sorted(node.operands, key=self.depth)
            if self.depth(moving) == self.depth(limit):
                return None
            value = self.usual(moving)
            self.require((self.usual(limit) - value) * (1 if operator == "min" else -1))
            return value
        if operator == "abs":
            value = self.usual(node.operands[0])
            value = -value if usually_non_negative(value, self.analyzer) is False else value
            self.require(value)
            return value
        if operator in ("select", "if_then_else"):
            holds = self.usual_side(node.operands[0])
            return None if holds is None else self.usual(node.operands[1 if holds else 2])
        if operator == "floormod" and self.depth(node.operands[1]) < 0:
            divisor = affine(node.operands[1])
            inside = unwrapped(self.usual(node.operands[0]), divisor, self.analyzer)
            if inside is not None:
                self.require(inside)
                self.require(divisor - inside - 1)
            return inside
        return None


def _cases(form: Affine) -> tuple[bool, list[Affine]] | None:
    """Forms that `form` is the least of (True) or the greatest of, by a min, max or abs in it."""
    atoms = [atom for atom in form.coefficients if operator_of(atom) in ("min", "max", "abs")]
    if not atoms:
        return None
    atom = max(atoms, key=rank)
    sides = list(map(affine, atom.operands))
    sides += [-sides[0]] if operator_of(atom) == "abs" else []
    is_least = (operator_of(atom) == "min") == (form.coefficient(atom) > 0)
    return is_least, [form.replacing(atom, side) for side in sides]


def _pieces(form: Affine, budget: list[int]) -> Iterator[Affine]:
    budget[0] -= 1
    if (cases := _cases(form)) is None:
        yield form
    elif budget[0] > 0:
        for case in cases[1]:
            yield from _pieces(case, budget)


def _least(form: Affine, analyzer: Analyzer, budget: list[int]) -> float:
    """A lower bound on `form`, case by case, in which terms can cancel."""
    budget[0] -= 1
    if budget[0] > 0 and (cases := _cases(form)) is not None:
        return (min if cases[0] else max)(_least(case, analyzer, budget) for case in cases[1])
    prover = analyzer.prover
    low = prover.bounds(form)[0]
    if low >= 0 or len(form.coefficients) < 2:
        return low
    # The atoms are related, as a row is to the height, so the bound is sought by bisection.
    proved, doubted = int(max(low, -_WIDEST_BORDER)), 1
    if not prover.non_negative(form - proved):
        return low
    while doubted - proved > 1:
        middle = (proved + doubted) // 2
        proved, doubted = (
            (middle, doubted) if prover.non_negative(form - middle) else (proved, middle)
        )
    return proved


def straightened(
    low: Expr, high: Expr, analyzer: Analyzer, is_moving: Callable[[Var], bool]
) -> tuple[Expr, int] | None:
    """The start and constant width of a range around one whose ends are clamped or mirrored.

    From `max(y - 3, 0)` to `min(y + 3, n - 1)` lies within the 7 that start at `y - 3`.
    """
    first, last = affine(low), affine(high)
    if _cases(first) is None and _cases(last) is None:
        return None
    lines: dict[frozenset[tuple[Expr, int]], Affine] = {}
    for piece in _pieces(first, [_MOST_CASES]):
        if any(is_moving(var) for atom in piece.coefficients for var in atom.variables):
            lines.setdefault(frozenset(piece.coefficients.items()), piece - piece.constant)
    best, narrowest = None, inf
    for line in list(lines.values())[:_MOST_LINES]:
        below = _least(first - line, analyzer, [_MOST_CASES])
        above = -_least(line - last, analyzer, [_MOST_CASES]) if below > -inf else inf
        if above - below < narrowest:
            narrowest = above - below
            best = (line + int(below)).to_expr(), max(int(narrowest) + 1, 0)
    return best

"""Which side of a kink to differentiate, where an argument lies exactly on it.

Kinks may cancel: `max(x, 0) + log1p(exp(-abs(x)))` is smooth at 0. Its derivatives come out
right, to any order, if every branch on the sign of x takes the same side. So branches are grouped
by the quantity whose sign they test, across stages, and each group has one side.

Indices are left out of that comparison. Branches that are grouped by mistake still get a
one-sided derivative.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from ...ir.arith.affine import affine
from ...ir.expr import Const, Expr, TensorLoad, operator_of
from ...ir.operation import ComputeOp, Operation, ScatterOp
from ...ir.stated import Stated, sign_slope, stated, unit_slope
from ...ir.tensor import Tensor

# A sum of numbered terms with their coefficients. Term 0 is the constant 1.
Form = dict[int, float]

_MOST_TERMS = 8
# At a tie, a comparison goes as if its first operand were the greater (1) or the lesser (-1).
_COMPARISONS = {"lt": 1, "ge": 1, "gt": -1, "le": -1}
_INCREASING: dict[str | None, Callable[[float], float]] = {
    "exp": math.log,
    "exp2": math.log2,
    "log": math.exp,
    "log1p": math.expm1,
    "tanh": math.atanh,
    "sqrt": lambda y: math.sqrt(y) ** 4,
    "sigmoid": lambda y: math.log(y / (1 - y)),
}
# Who decides the side of a group, from the most binding.
_EARLIER_GRADIENT, _COMPARISON, _CONSTANT, _SIGN = range(4)


class Side(NamedTuple):
    """Whether to take a kink's first operand for the greater, and whether anything asks for it."""

    is_above: bool
    is_binding: bool


def _one_sided(value: Expr, other: Expr) -> Sequence[Expr]:
    return unit_slope(value, other)


def evenly(value: Expr, choice: Expr) -> Expr:
    """The mean of a kink's two slopes. Its own derivatives are those of the side in `choice`."""
    return stated(value, _one_sided, choice)


def _sum(*scaled: tuple[float, Form]) -> Form:
    total: Form = {}
    for factor, form in scaled:
        for term, coefficient in form.items():
            total[term] = total.get(term, 0) + factor * coefficient
    return {term: x for term, x in total.items() if x}


def _number(form: Form) -> float | None:
    return form.get(0, 0) if form.keys() <= {0} else None


def _differentiated(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes below the roots, operands first, but for indices and the formulas of `Stated`."""
    order: list[Expr] = []
    seen: set[int] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif id(node) not in seen:
            seen.add(id(node))
            stack += [(node, True), *((each, False) for each in reversed(arguments_of(node)))]
    return order


def arguments_of(node: Expr) -> Sequence[Expr]:
    if isinstance(node, TensorLoad):
        return ()
    return node.arguments if isinstance(node, Stated) else node.operands


class Ties:
    """The branches of some operations, given producers first, and of some other expressions."""

    def __init__(self, ops: Sequence[Operation], roots: Sequence[Expr] = ()):
        self._ops, self._roots = ops, roots
        self._terms: dict[Hashable, int] = {}
        self._meanings: dict[int, tuple[Hashable, list[Form]]] = {}
        self._forms: dict[int, Form] = {}
        self._stages: dict[Tensor, Form] = {}

    def side(self, kink: Expr) -> Side:
        """For an `abs`, a `min` or a `max`."""
        sides = self._sides
        key, orientation = self._switch(*(self._forms[id(each)] for each in kink.operands))
        if key in sides:
            return Side(sides[key][1] * orientation > 0, True)
        if (side := _side_of_constant(kink)) is not None:
            return Side(side > 0, True)
        return Side(orientation > 0, False)

    def sign_at_zero(self, node: Expr, source: Expr) -> int | None:
        """If `node` gives a function of abs(x) the sign of x, from `source`: that on x's side."""
        sides = self._sides
        switch = self._odd_switch(node, source)
        return None if switch is None else sides[switch[0]][1] * switch[1]

    @cached_property
    def _sides(self) -> dict[Hashable, tuple[int, int]]:
        """For each quantity that is tested: who decided on its sign at zero, and that sign."""
        nodes: list[Expr] = []
        for op in self._ops:
            if isinstance(op, ComputeOp | ScatterOp):
                definition = op.definition_with_slopes
                roots = [definition.condition, *definition.values, *definition.initial]
                nodes += self._numbered(roots)
                if isinstance(op, ComputeOp) and op.reduction is None:
                    for tensor, value in zip(op.outputs, definition.values, strict=True):
                        self._stages[tensor] = self._forms[id(value)]
        nodes += self._numbered(self._roots)
        sides: dict[Hashable, tuple[int, int]] = {}
        for node in nodes:
            for rank, (key, orientation), side in self._demands(node):
                if key is not None and (key not in sides or rank < sides[key][0]):
                    sides[key] = rank, side * orientation
        return sides

    def _demands(self, node: Expr) -> Iterator[tuple[int, tuple[Hashable, int], int]]:
        rank = _COMPARISON
        if isinstance(node, Stated) and node.slopes is _one_sided:
            rank, node = _EARLIER_GRADIENT, next(iter(node.arguments[0].operands), node)
        operator = operator_of(node)
        if operator is None or not node.operands[0].dtype.is_float:
            return
        forms = [self._forms[id(each)] for each in node.operands]
        if operator in _COMPARISONS:
            yield rank, self._switch(*forms), _COMPARISONS[operator]
        elif (side := _side_of_constant(node)) is not None:
            yield _CONSTANT, self._switch(*forms), side
        elif operator in ("mul", "fma", "fmuladd", "copysign"):
            for source in node.operands[:2]:
                if (switch := self._odd_switch(node, source)) is not None:
                    yield _SIGN, switch, 1

    def _odd_switch(self, node: Expr, source: Expr) -> tuple[Hashable, int] | None:
        first, second = node.operands[:2]
        sign, size = (self._forms[id(x)] for x in (source, first if source is second else second))
        if operator_of(node) == "copysign":
            if source is not second:
                return None
        elif list(sign.values()) == [1] and 0 not in sign:
            function, arguments = self._meanings[next(iter(sign))]
            if function is not sign_slope:
                return None
            sign = arguments[0]
        else:
            return None
        switch = self._switch(sign)
        return switch if self._holds_abs(size, switch[0]) else None

    def _holds_abs(self, form: Form, key: Hashable) -> bool:
        pending, seen = list(form), {0}
        while pending and key is not None:
            if (term := pending.pop()) not in seen:
                seen.add(term)
                function, arguments = self._meanings[term]
                if function == "abs" and self._switch(*arguments)[0] == key:
                    return True
                pending += [each for argument in arguments for each in argument]
        return False

    def _switch(self, first: Form, second: Form | None = None) -> tuple[Hashable, int]:
        """A name for `first - second` that ignores its scale, and the sign of that scale."""
        form, orientation = _sum((1, first), (-1, second or {})), 1
        while terms := sorted(form.keys() - {0}):
            scale = form[terms[0]]
            orientation *= 1 if scale > 0 else -1
            function, arguments = self._meanings[terms[0]]
            if len(terms) == 1 and isinstance(function, str) and function in _INCREASING:
                try:
                    root = _INCREASING[function](-form.get(0, 0) / scale)
                except (ArithmeticError, ValueError):
                    return None, 1
                form = _sum((1, arguments[0]), (-root, {0: 1}))
            else:
                return tuple((x, f"{form[x] / scale:.5e}") for x in sorted(form)), orientation
        return None, 1

    def _numbered(self, roots: Sequence[Expr]) -> list[Expr]:
        nodes = _differentiated(roots)
        for node in nodes:
            operands = [self._forms[id(each)] for each in arguments_of(node)]
            self._forms[id(node)] = self._form(node, operands)
        return nodes

    def _form(self, node: Expr, operands: list[Form]) -> Form:
        operator = operator_of(node)
        if isinstance(node, Const) and math.isfinite(node.value):
            return _sum((float(node.value), {0: 1}))
        if isinstance(node, TensorLoad):
            offsets = tuple(affine(each).constant for each in node.operands)
            if node.tensor in self._stages and not any(offsets):
                return self._stages[node.tensor]
            return self._term((id(node.tensor), offsets), [])
        if isinstance(node, Stated):
            is_same = node.slopes in (unit_slope, _one_sided)
            return operands[0] if is_same else self._term(node.slopes, operands)
        if operator is None:
            return self._term(id(node), [])
        linear = _linear(operator, operands) if node.operands[0].dtype.is_float else None
        if linear is not None and len(linear) <= _MOST_TERMS and node.dtype.is_float:
            return linear
        return self._term(operator, operands)

    def _term(self, function: Hashable, arguments: list[Form]) -> Form:
        parts = [tuple(sorted(each.items())) for each in arguments]
        key = (function, *(sorted(parts) if function in ("mul", "min", "max") else parts))
        term = self._terms.setdefault(key, len(self._terms) + 1)
        self._meanings[term] = function, arguments
        return {term: 1}


def _side_of_constant(kink: Expr) -> int | None:
    """A constant wins its ties, so that relu and clip have no slope at their corners."""
    if operator_of(kink) in ("min", "max"):
        for operand, side in zip(kink.operands, (1, -1), strict=True):
            if isinstance(operand, Const):
                return side if operator_of(kink) == "max" else -side
    return None


def _linear(operator: str, operands: Sequence[Form]) -> Form | None:
    first, last = operands[0], operands[-1]
    if operator in ("add", "sub"):
        total = _sum((1, first), (1 if operator == "add" else -1, last))
        # Terms that cancel may be different elements, as in x[i] - x[j].
        return total if first.keys() - {0} <= total.keys() else None
    if operator in ("cast", "neg"):
        return _sum((1 if operator == "cast" else -1, first))
    if operator == "div" and (divisor := _number(last)):
        return _sum((1 / divisor, first))
    if operator in ("mul", "fma"):
        for one, other in (operands[:2], operands[1::-1]):
            if (factor := _number(one)) is not None:
                return _sum((factor, other), (1, last if operator == "fma" else {}))
    return None

"""A proof that a reducer gives the same result when its two sides change places.

Each comparison in the reducer is split into less, equal and greater, and in the equal case one
term stands for the other. What is left of each case has no branches. Its two sides are compared as
functions over a large prime field, at a pseudo-random point: arithmetic is the field's own, and any
other operator is a hash of its operands. Different functions agree there with a chance near 2**-60.

So the proof is about real numbers. It says nothing of rounding, NaN or the sign of zero.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

import numpy as np

from ..ir.expr import Apply, Const, Expr, Var, operator_of
from ..ir.semantics import COMPARISONS, evaluate_operator
from ..ir.tensor import Reducer
from ..ir.traverse import post_order

_COMMUTATIVE = frozenset(("add", "mul", "min", "max", "and", "or", "xor", "hypot"))
_PRIME = (1 << 61) - 1
_MOST_STEPS = 200_000


class _Undecided(Exception):
    """The case must be split on the order of the two values in `args`."""


def _hashed(*parts: object) -> int:
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=16).digest(), "little") % _PRIME


@dataclass(frozen=True)
class _Case:
    less: frozenset[tuple[int, int]] = frozenset()
    same: Mapping[int, int] = field(default_factory=dict)

    def split(self, left: int, right: int) -> list[_Case]:
        # Constants are mostly small numbers, and are better kept than replaced.
        kept, replaced = sorted((left, right))
        return [
            _Case(self.less | {(left, right)}, self.same),
            _Case(self.less | {(right, left)}, self.same),
            _Case(self.less, {**self.same, replaced: kept}),
        ]

    def evaluate(self, nodes: Sequence[Expr], variables: Sequence[Var]) -> dict[int, int]:
        """The value of each node by its id. A variable's value follows from its position."""
        positions = {id(var): position for position, var in enumerate(variables)}
        values: dict[int, int] = {}
        for node in nodes:
            operands = [values[id(operand)] for operand in node.operands]
            if isinstance(node, Var):
                value = _hashed(positions.get(id(node), -node.serial))
            elif isinstance(node, Const):
                value = _constant(node.value)
            else:
                assert isinstance(node, Apply)
                value = self._apply(node, operands)
            while value in self.same:
                value = self.same[value]
            values[id(node)] = value
        return values

    def _sign(self, left: int, right: int) -> int:
        if left == right:
            return 0
        if (left, right) in self.less or (right, left) in self.less:
            return -1 if (left, right) in self.less else 1
        raise _Undecided(left, right)

    def _is_true(self, value: int) -> bool:
        return value == 1 or self._sign(value, 0) != 0

    def _apply(self, node: Apply, operands: Sequence[int]) -> int:
        operator, first, last = node.operator, operands[0], operands[-1]
        if operator in COMPARISONS:
            return int(COMPARISONS[operator](self._sign(first, last), 0))
        if operator in ("select", "if_then_else"):
            return operands[1] if self._is_true(first) else last
        if operator == "isnan":
            return 0
        if node.operands[0].dtype.is_bool:
            one, other = self._is_true(first), self._is_true(last)
            logic = {"and": one & other, "or": one | other, "xor": one ^ other, "not": not one}
            if operator in logic or operator == "cast":
                return int(logic.get(operator, one))
        elif (result := _arithmetic(operator, operands)) is not None:
            return result % _PRIME
        if max(operands) <= 1:  # as in exp(x - y), where the two are tied
            pairs = zip(operands, node.operands, strict=True)
            arrays = (np.asarray(value, each.dtype.numpy) for value, each in pairs)
            return _constant(evaluate_operator(operator, node.dtype, *arrays).item())
        if operator == "abs":
            operands = [min(first, -first % _PRIME)]
        ordered = sorted(operands) if operator in _COMMUTATIVE else operands
        if operator in ("min", "max") and first == last:
            return first
        return _hashed(operator, str(node.dtype), *ordered)


def _constant(value: float) -> int:
    if not math.isfinite(value):
        return _hashed(value)
    numerator, denominator = (value, 1) if isinstance(value, int) else value.as_integer_ratio()
    residue: int = numerator * pow(denominator, -1, _PRIME) % _PRIME
    # The field would take 2**61 for 1.
    return residue if max(abs(numerator), denominator) < 1 << 60 else _hashed(value)


def _arithmetic(operator: str, operands: Sequence[int]) -> int | None:
    match operator, operands:
        case "add", [left, right]:
            return left + right
        case "sub", [left, right]:
            return left - right
        case "mul", [left, right]:
            return left * right
        case "neg", [value]:
            return -value
        case "div", [left, right] if right:
            return left * pow(right, -1, _PRIME)
        case "fma", [left, right, addend]:
            return left * right + addend
    return None


def commutes(reducer: Reducer) -> bool:
    """Whether it is proved. False means only that no proof was found."""
    nodes = post_order(reducer.result)
    if not all(isinstance(x, Var | Const) or operator_of(x) for x in nodes):
        return False
    cases = [_Case()]
    for _ in range(_MOST_STEPS // len(nodes)):
        case = cases.pop()
        try:
            straight = case.evaluate(nodes, (*reducer.lhs, *reducer.rhs))
            swapped = case.evaluate(nodes, (*reducer.rhs, *reducer.lhs))
        except _Undecided as undecided:
            cases += case.split(*undecided.args)
            continue
        if any(straight[id(result)] != swapped[id(result)] for result in reducer.result):
            return False
        if not cases:
            return True
    return False

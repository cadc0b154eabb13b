"""Divide vectors through the reciprocal of a divisor that several quotients share, bit for bit.

Requires explicit vectors. With r = 1 / b correctly rounded, q = a * r and the remainder
e = a - b * q from a fused multiply-add, q + e * r rounds to a / b (Brisebarre, Muller and Raina,
"Accelerating correctly rounded floating-point division when the divisor is known in advance").
That holds while nothing overflows or underflows, so a vector with an extreme lane is divided as
written. It is done only where the divider would bound a loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import frexp

from ..ir.dtype import FLOAT32, FLOAT64
from ..ir.expr import Expr, Load, Shuffle, Var, broadcast, operator_of
from ..ir.statement import (
    Bind,
    For,
    Function,
    Statement,
    Store,
    While,
    all_expressions,
    map_children,
    walk,
)
from ..ir.target import Target
from ..ir.traverse import memory_nodes, post_order, rebuild
from .math.value import Value, rarely
from .straight_runs import (
    PORTS,
    Run,
    arithmetic_instructions,
    certain_nodes,
    map_runs,
    registers,
    rewritten,
)

_INSTRUCTIONS_OF_A_QUOTIENT = 12
_INSTRUCTIONS_OF_A_RECIPROCAL = 6
_ROOT_OVER_DIVISION = 1.5
_LEAST_GAIN = 1.2


def _is_extreme(x: Value, exponent: int) -> Value:
    """Whether |x| lies outside [2**-exponent, 2**exponent), or is a NaN."""
    bits, fraction_bits, bias = x.format
    doubled = x.reinterpret(f"uint{bits}") << 1
    return doubled - ((bias - exponent) << fraction_bits + 1) >= 2 * exponent << fraction_bits + 1


def _quotient(dividend: Value, divisor: Value) -> Value:
    # The quotient and the remainder, 2 * precision bits below the dividend, stay normal numbers.
    _, fraction_bits, bias = dividend.format
    dividend_range = bias // 2 + 1
    divisor_range = bias - dividend_range - 4
    assert dividend_range + 2 * (fraction_bits + 1) < bias
    lanes, single = divisor.expr.dtype.lanes, divisor
    if operator_of(divisor.expr) == "broadcast":
        single = Value(divisor.expr.operands[0], True)
    # Testing the reciprocal, not the divisor, also has it computed once, before any branch.
    reciprocal = 1 / single
    is_wild = _is_extreme(reciprocal, divisor_range)
    reciprocal, is_wild = (Value(broadcast(x.expr, lanes), True) for x in (reciprocal, is_wild))
    estimate = dividend * reciprocal
    remainder = (-divisor).apply("fma", estimate, dividend)
    # The last sum would lose the sign of a zero.
    refined = remainder.apply("fma", reciprocal, estimate).with_sign_of(estimate)
    is_outside = _is_extreme(dividend, dividend_range) & dividend.apply("ne", 0)
    return rarely(is_outside | is_wild, dividend / divisor, refined)


def _uses_divider(node: Expr) -> bool:
    is_vector = node.dtype.lanes > 1 and node.dtype.scalar in (FLOAT32, FLOAT64)
    if not is_vector or operator_of(node) not in ("div", "sqrt"):
        return False
    # LLVM multiplies instead of dividing by a power of two.
    known = Value(node.operands[-1], True).known
    return known is None or abs(frexp(known)[0]) != 0.5


class _Loop:
    """The divisions of an innermost loop."""

    def __init__(self, loop: For | While, inner: Sequence[Statement], target: Target):
        self.target = target
        self.local: set[Var] = {x.var for x in (loop, *inner) if isinstance(x, For | Bind)}
        self.written = {x.buffer for x in inner if isinstance(x, Store)}
        self.nodes = post_order(all_expressions(loop.children()[0]))

    def _is_invariant(self, value: Expr) -> bool:
        loads = (node for node in memory_nodes([value]) if isinstance(node, Load))
        return self.local.isdisjoint(value.variables) and all(
            x.buffer not in self.written for x in loads
        )

    def _divider_cycles(self, node: Expr) -> float:
        cycles = self.target.processor.division_cycles[node.dtype.scalar is FLOAT64]
        cycles *= node.dtype.lanes * node.dtype.itemsize / self.target.vector_bytes
        return cycles * (_ROOT_OVER_DIVISION if operator_of(node) == "sqrt" else 1)

    def worth_replacing(self) -> set[int]:
        slow = [x for x in self.nodes if _uses_divider(x) and not self._is_invariant(x)]
        divisions = [node for node in slow if operator_of(node) == "div"]
        uses = Counter(id(node.operands[1]) for node in divisions)
        chosen = [
            x for x in divisions if uses[id(x.operands[1])] > 1 or self._is_invariant(x.operands[1])
        ]
        if not chosen:
            return set()
        divisors = {id(x.operands[1]): x for x in chosen if not self._is_invariant(x.operands[1])}
        divider = sum(map(self._divider_cycles, slow))
        others = arithmetic_instructions(self.nodes, self.target)
        others += sum(registers(x.dtype, self.target) for x in self.nodes if type(x) is Shuffle)
        # Without mask registers, the tests of two operands take longer to join.
        joins = 3 * (bool(divisors) and not self.target.has_feature("avx512f"))
        before = max(divider, others / PORTS)
        for nodes, sign, instructions in (
            (chosen, -1, _INSTRUCTIONS_OF_A_QUOTIENT + joins),
            (list(divisors.values()), 1, _INSTRUCTIONS_OF_A_RECIPROCAL),
        ):
            divider += sign * sum(map(self._divider_cycles, nodes))
            others += instructions * sum(registers(node.dtype, self.target) for node in nodes)
        return (
            set(map(id, chosen)) if before > _LEAST_GAIN * max(divider, others / PORTS) else set()
        )


def share_divisors(function: Function, target: Target) -> Function:
    def visit(statement: Statement) -> Statement:
        if not isinstance(statement, For | While):
            return map_children(statement, visit)
        inner = list(walk(statement.children()[0]))
        if any(isinstance(each, For | While) for each in inner):
            return map_children(statement, visit)
        chosen = _Loop(statement, inner, target).worth_replacing()

        def rewrite(run: Run) -> Run:
            # Branches do not nest, since the nodes that they share would be emitted in each.
            certain = chosen.intersection(map(id, certain_nodes(run)))

            def divide(node: Expr, operands: Sequence[Expr]) -> Expr:
                if id(node) not in certain:
                    return rebuild(node, operands)
                return _quotient(*(Value(operand, True) for operand in operands)).expr

            return rewritten(run, divide)

        return map_runs(statement, rewrite) if chosen else statement

    if not target.has_fma or not any(
        map(_uses_divider, post_order(all_expressions(function.body)))
    ):
        return function
    return function.with_body(visit(function.body))

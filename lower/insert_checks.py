"""Turn `Checked` indices into assertions.

Requires scalar loop IR. Afterwards no `Checked` is left, and each statement that held one follows
assertions that fail exactly when evaluating the statement would have met an index out of range.
The assertions go in the order of evaluation, so none of them reads out of bounds itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..ir.arith.analyzer import Analyzer
from ..ir.errors import ExpressionError
from ..ir.expr import FALSE, TRUE, ZERO, Call, Checked, Expr, apply, index_constant, operator_of
from ..ir.statement import Assert, Block, Function, Statement, While, all_expressions, block
from ..ir.traverse import memory_nodes, rebuild


class _Outcome(NamedTuple):
    """Whether the checks in an expression pass; if not, what the first to fail has to say."""

    passes: Expr
    message: Expr  # a position in the statement's list of messages
    value: Expr
    extent: Expr


_PASSES = _Outcome(TRUE, ZERO, ZERO, ZERO)


def _lazy(condition: Expr, taken: Expr, otherwise: Expr) -> Expr:
    if taken is otherwise and not taken.reads_memory:
        return taken
    return apply("if_then_else", condition, taken, otherwise)


def _then(first: _Outcome, second: _Outcome) -> _Outcome:
    """`second` is looked at only once `first` has passed, since it may read what that guards."""
    if first is _PASSES or first is second:
        return second
    if second is _PASSES:
        return first
    failed = first._replace(passes=FALSE)
    return _Outcome(*(_lazy(first.passes, *pair) for pair in zip(second, failed, strict=True)))


def _given(condition: Expr, holds: bool, outcome: _Outcome) -> _Outcome:
    """`outcome`, unless the condition under which it is met settles it."""
    if outcome is _PASSES or outcome.passes.reads_memory:
        return outcome
    return _PASSES if Analyzer().assuming(condition, holds).can_prove(outcome.passes) else outcome


def _either(condition: Expr, taken: _Outcome, otherwise: _Outcome) -> _Outcome:
    if taken is not otherwise:
        taken, otherwise = _given(condition, True, taken), _given(condition, False, otherwise)
    if taken is otherwise:
        return taken
    return _Outcome(*(_lazy(condition, *pair) for pair in zip(taken, otherwise, strict=True)))


def _in_range(index: Expr, extent: Expr) -> Expr:
    return apply("and", apply("ge", index, ZERO), apply("lt", index, extent))


def _always_evaluated(roots: Sequence[Expr], nodes: Sequence[Expr]) -> set[int]:
    always = set(map(id, roots))
    for node in reversed(nodes):
        if id(node) in always:
            is_lazy = operator_of(node) == "if_then_else"
            always.update(map(id, node.operands[:1] if is_lazy else node.operands))
    return always


def _assertions(outcome: _Outcome, messages: Mapping[str, int]) -> Iterator[Assert]:
    for message, position in messages.items():
        condition = outcome.passes
        if len(messages) > 1:
            condition = condition | apply("ne", outcome.message, index_constant(position))
        yield Assert(condition, "BoundsError", message, (outcome.value, outcome.extent))


def extract_checks(roots: Sequence[Expr]) -> tuple[list[Statement], Sequence[Expr]]:
    """The assertions for a statement's expressions, and those expressions without checks."""
    nodes = memory_nodes(roots)
    if not any(isinstance(node, Checked) for node in nodes):
        return [], roots
    always = _always_evaluated(roots, nodes)
    assertions: list[Statement] = []
    plain: dict[int, Expr] = {}
    outcomes: dict[int, _Outcome] = {}
    messages: dict[str, int] = {}
    for node in nodes:
        operands = [plain.get(id(operand), operand) for operand in node.operands]
        inner = [outcomes.get(id(operand), _PASSES) for operand in node.operands]
        if operator_of(node) == "if_then_else":
            inner[1:] = [_either(operands[0], *inner[1:])]
        outcome = _PASSES
        for each in inner:
            outcome = _then(outcome, each)
        plain[id(node)] = operands[0] if isinstance(node, Checked) else rebuild(node, operands)
        if isinstance(node, Checked) and id(node) in always:
            assertions.append(
                Assert(_in_range(*operands), "BoundsError", node.message, (*operands,))
            )
        elif isinstance(node, Checked):
            position = index_constant(messages.setdefault(node.message, len(messages)))
            outcomes[id(node)] = _then(outcome, _Outcome(_in_range(*operands), position, *operands))
        elif id(node) not in always:
            outcomes[id(node)] = outcome
        elif outcome is not _PASSES:
            held = (each for each in memory_nodes([node]) if id(each) in outcomes)
            own = {each.message: messages[each.message] for each in held if type(each) is Checked}
            assertions += _assertions(outcome, own)
    _refuse_repeated_calls(assertions)
    return assertions, [plain.get(id(root), root) for root in roots]


def _refuse_repeated_calls(assertions: Sequence[Statement]) -> None:
    for node in memory_nodes(expr for each in assertions for expr in each.expressions()):
        if isinstance(node, Call) and node.kind != "pure_extern":
            raise ExpressionError(
                f"an index depends on a call of {node.name!r}, which checking it would repeat",
                "store the result of the call first, or declare it with call_pure_extern",
            )


def _visit(statement: Statement) -> list[Statement]:
    if isinstance(statement, Block):
        inner = [each for child in statement.statements for each in _visit(child)]
        return [block(inner, statement.buffers)]
    assertions, exprs = extract_checks(statement.expressions())
    children = [block(_visit(child)) for child in statement.children()]
    if isinstance(statement, While):
        children = [block([*children, *assertions])]
    return [*assertions, statement.rebuilt(exprs, children)]


def insert_checks(function: Function) -> Function:
    if not any(isinstance(node, Checked) for node in memory_nodes(all_expressions(function.body))):
        return function
    return function.with_body(block(_visit(function.body)))

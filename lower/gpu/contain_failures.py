"""Turn `Checked` indices into assertions that a thread survives.

A thread that stopped would leave the others waiting at a barrier. So inside a kernel an Assert only
records its error, and afterwards nothing that relied on it is evaluated unless it held. It also
ends the `While` loops around it, whose tests might otherwise never fail.
"""

from __future__ import annotations

from dataclasses import replace

from ...ir.buffer import Buffer
from ...ir.dtype import BOOL
from ...ir.expr import FALSE, TRUE, Checked, Expr, Load
from ...ir.operators import select, zero
from ...ir.statement import (
    Assert,
    Bind,
    Block,
    Function,
    If,
    Statement,
    Store,
    While,
    all_expressions,
    block,
    buffers_used,
    map_children,
    walk,
)
from ...ir.traverse import memory_nodes
from ..insert_checks import extract_checks
from .statements import Barrier, is_hardware_loop


def _when(condition: Expr, value: Expr, otherwise: Expr) -> Expr:
    return select(condition, value, otherwise, "if_then_else")


def _has_checks(exprs: list[Expr] | tuple[Expr, ...]) -> bool:
    return any(isinstance(node, Checked) for node in memory_nodes(exprs))


def _visit_block(statement: Block) -> Statement:
    rest: list[Statement] = []
    for child in reversed(statement.statements):
        *checks, last = _visit(child)
        if isinstance(last, Assert) and not any(type(x) is Barrier for x in walk(block(rest))):
            rest = [If(last.condition, block(rest))]
        rest = [*checks, last, *rest]
    return block(rest, statement.buffers)


def _visit(statement: Statement) -> list[Statement]:
    if isinstance(statement, Block):
        return [_visit_block(statement)]
    assertions, exprs = extract_checks(statement.expressions())
    children = [block(_visit(child)) for child in statement.children()]
    passes: Expr = TRUE
    checks: list[Statement] = []
    for each in assertions:
        assert isinstance(each, Assert)
        details = tuple(_when(passes, x, zero(x.dtype)) for x in each.details)
        checks.append(replace(each, condition=_when(passes, each.condition, TRUE), details=details))
        passes = _when(passes, each.condition, FALSE)
    result = statement.rebuilt(exprs, children)
    if not checks:
        return [result]
    # Zero stands in for a value, so that what reads it later reads nothing undefined.
    if isinstance(result, While):
        result = While(_when(passes, result.condition, FALSE), block([result.body, *checks]))
    elif isinstance(result, Bind):
        result = Bind(result.var, _when(passes, result.value, zero(result.value.dtype)))
    elif type(statement) is Store and not _has_checks(statement.indices):
        assert isinstance(result, Store)
        result = replace(result, value=_when(passes, result.value, zero(result.value.dtype)))
    else:
        result = If(passes, result)
    return [*checks, result]


def _ending_loops(statement: Statement, is_sound: Buffer, is_in_loop: bool) -> Statement:
    if isinstance(statement, Assert) and is_in_loop:
        return block([statement, If(~statement.condition, Store(is_sound, (), FALSE))])
    if isinstance(statement, While) and any(isinstance(x, Assert) for x in walk(statement)):
        condition = _when(Load(is_sound, ()), statement.condition, FALSE)
        return While(condition, _ending_loops(statement.body, is_sound, True))
    return map_children(statement, lambda child: _ending_loops(child, is_sound, is_in_loop))


def _contained(kernel: Statement) -> Statement:
    if is_hardware_loop(kernel):
        return map_children(kernel, _contained)
    body, is_sound = block(_visit(kernel)), Buffer("is_sound", BOOL, (), "local")
    ending = _ending_loops(body, is_sound, False)
    is_needed = is_sound in buffers_used(ending)
    return block([Store(is_sound, (), TRUE), ending], [is_sound]) if is_needed else body


def contain_failures(function: Function) -> Function:
    def visit(statement: Statement) -> Statement:
        if not is_hardware_loop(statement):
            return map_children(statement, visit)
        may_fail = _has_checks(all_expressions(statement)) or any(
            isinstance(each, Assert) for each in walk(statement)
        )
        return _contained(statement) if may_fail else statement

    return function.with_body(visit(function.body))

"""Drop each bounds check that an earlier one in the same Block has already made.

Requires explicit vectors. The unrolled copies of a gather repeat its check, and would otherwise
not be one run of statements that can share loads and stores.
"""

from __future__ import annotations

from ..ir.buffer import Buffer
from ..ir.expr import FALSE, Expr, Load
from ..ir.statement import (
    NOTHING,
    Assert,
    Block,
    Function,
    If,
    Statement,
    block,
    buffers_used,
    map_children,
)
from ..ir.traverse import memory_nodes
from .loop_tools import has_effects


def _test(statement: Statement) -> tuple[Expr, bool] | None:
    """What a check tests, and the outcome with which the program goes on."""
    if isinstance(statement, Assert):
        return statement.condition, True
    if isinstance(statement, If) and statement.otherwise is NOTHING:
        fails = isinstance(statement.then, Assert) and statement.then.condition is FALSE
        return (statement.condition, False) if fails else None
    return None


def drop_repeated_checks(function: Function) -> Function:
    overwritten = {function.parameters[position] for position, _ in function.in_place}

    def visit(statement: Statement) -> Statement:
        statement = map_children(statement, visit)
        if not isinstance(statement, Block) or sum(1 for x in statement.statements if _test(x)) < 2:
            return statement
        written: set[Buffer] = {x for x, writes in buffers_used(statement).items() if writes}
        passed: set[tuple[int, bool]] = set()
        kept = []
        for each in statement.statements:
            test = _test(each)
            if test is not None and (id(test[0]), test[1]) in passed:
                continue
            kept.append(each)
            if test is not None and not has_effects(test[:1]):
                read = {x.buffer for x in memory_nodes(test[:1]) if isinstance(x, Load)}
                if read.isdisjoint(written) and read.isdisjoint(overwritten):
                    passed.add((id(test[0]), test[1]))
        return block(kept, statement.buffers)

    return function.with_body(visit(function.body))

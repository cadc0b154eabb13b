"""Checking in a loop's first step alone the indices that are the same in every step.

A sparse matrix's columns, say, need not be looked over again at each product with it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...ir.buffer import Buffer
from ...ir.expr import ZERO, Call, Checked, Expr, Load, Var, operator_of
from ...ir.statement import (
    Bind,
    Block,
    For,
    If,
    Statement,
    While,
    all_expressions,
    map_children,
    map_expressions,
    walk,
)
from ...ir.traverse import memory_nodes, rebuild, transform


def _repeats_its_checks(nest: Statement, counter: Var, fixed: Collection[Buffer]) -> bool:
    """Whether it has checks, and nothing that changes decides what they test or when they run."""
    nodes, inner = memory_nodes(all_expressions(nest)), list(walk(nest))
    deciding = [x for node in nodes if isinstance(node, Checked) for x in node.operands]
    if not deciding or any(isinstance(each, While) for each in inner):
        return False
    deciding += (node.operands[0] for node in nodes if operator_of(node) == "if_then_else")
    deciding += (x for each in inner if isinstance(each, For | If) for x in each.expressions())
    changing = {counter, *(each.var for each in inner if isinstance(each, Bind))}
    return all(changing.isdisjoint(each.variables) for each in deciding) and not any(
        isinstance(node, Call) or (isinstance(node, Load) and node.buffer not in fixed)
        for node in memory_nodes(deciding)
    )


def _unchecked(exprs: Sequence[Expr]) -> list[Expr]:
    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        return operands[0] if isinstance(node, Checked) else rebuild(node, operands)

    return transform(exprs, visit, lambda node: node.reads_memory)


def check_first_step_only(step: Statement, counter: Var, fixed: Collection[Buffer]) -> Statement:
    """`fixed` are the buffers that no step writes. The counter must start at zero."""
    if isinstance(step, Block) and not any(isinstance(each, Bind) for each in step.statements):
        return map_children(step, lambda each: check_first_step_only(each, counter, fixed))
    if isinstance(step, For) and _repeats_its_checks(step, counter, fixed):
        return If(counter.equal(ZERO), step, map_expressions(step, _unchecked))
    return step

"""Runs of statements without control flow, within which vector work can be shared."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from ..ir.dtype import INDEX, DType
from ..ir.expr import Apply, Expr, operator_of
from ..ir.semantics import APPROXIMATE, LANE_WISE
from ..ir.statement import Bind, Block, Prefetch, Statement, Store, block, map_children
from ..ir.target import Target
from ..ir.traverse import post_order, rebuild, transform

Run = Sequence[Statement]

# Vector instructions in one cycle, of which one may be a shuffle.
PORTS = 2
_INSTRUCTIONS_OF_A_MATH_FUNCTION = 16


def _is_straight(statement: Statement) -> bool:
    return isinstance(statement, Store | Bind | Prefetch)


def map_runs(statement: Statement, rewrite: Callable[[Run], Run]) -> Statement:
    """`statement` with each longest run replaced by `rewrite(run)`."""
    if isinstance(statement, Store):
        return block(rewrite([statement]))
    if not isinstance(statement, Block):
        return map_children(statement, lambda child: map_runs(child, rewrite))
    results: list[Statement] = []
    for is_straight, group in groupby(statement.statements, _is_straight):
        run = list(group)
        results += rewrite(run) if is_straight else (map_runs(each, rewrite) for each in run)
    if results == list(statement.statements):
        return statement
    return block(results, statement.buffers)


def expressions_of(run: Run) -> list[Expr]:
    return [expr for statement in run for expr in statement.expressions()]


def certain_nodes(run: Run) -> list[Expr]:
    """The nodes that are evaluated whenever the run is, operands first."""
    nodes = post_order(expressions_of(run), lambda node: operator_of(node) != "if_then_else")
    conditions = [node.operands[0] for node in nodes if operator_of(node) == "if_then_else"]
    if not conditions:
        return nodes
    roots = [*conditions, *expressions_of(run)]
    return post_order(roots, lambda node: operator_of(node) != "if_then_else")


def rewritten(run: Run, visit: Callable[[Expr, Sequence[Expr]], Expr]) -> Run:
    """The run with its expressions transformed in one walk, since they share nodes."""
    exprs = iter(transform(expressions_of(run), visit))
    return [each.rebuilt([next(exprs) for _ in each.expressions()], ()) for each in run]


def with_replaced(run: Run, replacements: Mapping[int, Expr]) -> Run:
    """The run with other expressions in place of the nodes of some ids."""
    if not replacements:
        return run

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        return replacements[id(node)] if id(node) in replacements else rebuild(node, operands)

    return rewritten(run, visit)


def registers(dtype: DType, target: Target) -> int:
    return -(-dtype.lanes * dtype.itemsize // target.vector_bytes)


def arithmetic_instructions(nodes: Sequence[Expr], target: Target) -> int:
    """Roughly how many vector instructions some nodes take, loads and shuffles aside."""
    total = 0
    for node in nodes:
        if type(node) is Apply and node.dtype.lanes > 1 and node.dtype.scalar is not INDEX:
            count = registers(node.operands[-1].dtype, target)
            if node.operator in APPROXIMATE:
                total += count * _INSTRUCTIONS_OF_A_MATH_FUNCTION
            elif node.operator == "cast":
                total += max(count, registers(node.dtype, target))
            elif node.operator in LANE_WISE:
                is_fused = node.operator == "accumulate" and operator_of(node.operands[1]) == "mul"
                total += 0 if is_fused else count
    return total

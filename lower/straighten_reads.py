"""Read a vector contiguously whenever its lanes do not meet the wrap or clamp that data places.

Requires masks in place of lazy evaluation, and indices by dimension. `A[(x - shift[k]) % n]` is a
gather, and no cut of the loop over x helps if k runs inside it. But all the lanes share the shift,
so one scalar test tells whether they are adjacent, and they are in all but one vector of a row.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.arith.affine import Affine, affine
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.conditions import non_negative
from ..ir.dtype import INDEX
from ..ir.expr import Expr, Load, Var, apply, operator_of
from ..ir.operators import all_of, select
from ..ir.statement import (
    Bind,
    Block,
    For,
    Function,
    If,
    Statement,
    all_expressions,
    map_children,
    map_expressions,
    walk,
)
from ..ir.traverse import memory_nodes, rebuild, transform
from .loop_tools import constant_extent, enter_loop, entry_facts

# In a row of fewer vectors, too many hold its end for the test to pay.
_FEWEST_VECTORS = 3
_DEEPEST_CLAMP = 4


def _is_bend(node: Expr) -> bool:
    return node.dtype is INDEX and operator_of(node) in ("floormod", "min", "max")


class _Straightener:
    def __init__(self, loop: For, analyzer: Analyzer):
        self.loop, self.analyzer = loop, analyzer
        self.lanes = constant_extent(loop) or 0
        self.varying = {each.var for each in walk(loop) if isinstance(each, For | Bind)}

    def visit(self, node: Expr, operands: Sequence[Expr]) -> Expr:
        node = rebuild(node, operands)
        if not isinstance(node, Load) or not node.indices:
            return node
        *rows, column = node.indices
        if not column.reads_memory or not all(map(self._is_uniform, rows)):
            return node
        limits: list[Affine] = []
        line = self._line(affine(column), limits, _DEEPEST_CLAMP)
        if line is None or not limits or abs(line.coefficient(self.loop.var)) != 1:
            return node
        is_straight = all_of(non_negative(self._least(limit)) for limit in limits)
        straight = Load(node.buffer, [*rows, line.to_expr()], node.mask)
        return apply("if_then_else", is_straight, straight, node)

    def _is_uniform(self, node: Expr) -> bool:
        return self.varying.isdisjoint(node.variables)

    def _least(self, form: Affine) -> Affine:
        """The least value of a line among the lanes."""
        var, first = self.loop.var, affine(self.loop.start)
        return form.replacing(var, first if form.coefficient(var) > 0 else first + (self.lanes - 1))

    def _line(self, form: Affine, limits: list[Affine], depth: int) -> Affine | None:
        """What `form` is wherever the lines that this adds to `limits` are not negative."""
        for atom in form.coefficients:
            if atom is self.loop.var or self._is_uniform(atom):
                continue
            if not depth or not _is_bend(atom):
                return None
            moving, fixed = atom.operands
            if operator_of(atom) != "floormod" and self._is_uniform(moving):
                moving, fixed = fixed, moving
            line = self._line(affine(moving), limits, depth - 1)
            if line is None or not self._is_uniform(fixed):
                return None
            if operator_of(atom) == "floormod":
                if (line := self._unwrapped(line, fixed, limits)) is None:
                    return None
            else:
                limits.append((affine(fixed) - line) * (1 if operator_of(atom) == "min" else -1))
            form = form.replacing(atom, line)
        return form

    def _unwrapped(self, line: Affine, period: Expr, limits: list[Affine]) -> Affine | None:
        longest = self.analyzer.constant_bounds(period)[1]
        if longest is not None and longest < _FEWEST_VECTORS * self.lanes:
            return None
        first = self._least(line)
        result = line - first + affine(self._remainder(first, period))
        limits.append(affine(period) - result - 1)
        return result

    def _remainder(self, value: Affine, period: Expr) -> Expr:
        """`value % period`, if possible with only the data divided, which is loop-invariant."""
        data = Affine({x: scale for x, scale in value.coefficients.items() if x.reads_memory})
        position = (value - data).to_expr()
        if not self.analyzer.can_prove((position >= 0) & (position < period)):
            return value.to_expr() % period
        total = position + data.to_expr() % period
        return select(total < period, total, total - period)


def _moved_by_data(root: Statement) -> set[Var]:
    nodes = memory_nodes(all_expressions(root))
    return {var for node in nodes if _is_bend(node) for var in node.variables}


def straighten_reads(function: Function) -> Function:
    suspects = _moved_by_data(function.body)

    def visit(statement: Statement, analyzer: Analyzer) -> Statement:
        if isinstance(statement, If):
            sides = zip(statement.children(), (True, False), strict=True)
            children = [visit(x, analyzer.assuming(statement.condition, y)) for x, y in sides]
            return statement.rebuilt(statement.expressions(), children)
        if not isinstance(statement, For):
            return map_children(statement, lambda child: visit(child, analyzer))
        if statement.kind != "vectorized":
            return map_children(statement, lambda x: visit(x, enter_loop(analyzer, statement)))
        # Scratch inside the loop differs between lanes, though its indices need not.
        has_scratch = any(isinstance(x, Block) and x.buffers for x in walk(statement))
        if statement.var not in suspects or has_scratch:
            return statement
        rewrite = _Straightener(statement, analyzer).visit
        return map_expressions(statement, lambda x: transform(x, rewrite, lambda y: y.reads_memory))

    return function.with_body(visit(function.body, entry_facts(function))) if suspects else function

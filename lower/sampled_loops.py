"""Run the loops and branches of a statement on numbers, without its loads and stores.

Clamped rows, ragged tiles and fused axes have no simple closed form, but one typical iteration is
easy to list. What is learnt so holds for that iteration alone: it may guide hints, never results.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..ir.expr import Apply, Const, Expr, Var
from ..ir.semantics import LANE_WISE, evaluate_operator
from ..ir.statement import Block, For, If, Statement, While, block
from ..ir.traverse import post_order

Numbers = NDArray[np.int64]

_MOST_POINTS = 1 << 14


class NotSampled(Exception):
    """A value depends on memory or on an unknown variable, or there are too many iterations."""


@dataclass(frozen=True)
class Points:
    """`count` values of each variable."""

    values: Mapping[Var, Numbers]
    count: int = 1

    def can_evaluate(self, expr: Expr) -> bool:
        return not expr.reads_memory and expr.variables <= self.values.keys()

    def evaluate(self, expr: Expr) -> Numbers:
        known: dict[int, Any] = {}
        for node in post_order([expr]):
            operands = [known[id(each)] for each in node.operands]
            if isinstance(node, Const):
                known[id(node)] = node.value
            elif isinstance(node, Var) and node in self.values:
                known[id(node)] = self.values[node]
            elif isinstance(node, Apply) and node.operator in LANE_WISE:
                known[id(node)] = evaluate_operator(node.operator, node.dtype, *operands)
            else:
                raise NotSampled
        return np.full(self.count, known[id(expr)], np.int64)

    def taking(self, positions: Numbers) -> Points:
        return Points({var: each[positions] for var, each in self.values.items()}, len(positions))

    def binding(self, var: Var, values: Numbers) -> Points:
        return Points({**self.values, var: values}, self.count)


class Level(NamedTuple):
    loop: For
    extent: int  # the largest, if it varies


class Stretch(NamedTuple):
    """Code with no loop in it, the loops around it, and the points at which it runs."""

    body: Statement
    levels: tuple[Level, ...]
    points: Points

    @property
    def is_whole_loop(self) -> bool:
        return bool(self.levels) and self.levels[-1].loop.body is self.body


def has_loop(statement: Statement) -> bool:
    return isinstance(statement, For | While) or any(map(has_loop, statement.children()))


def stretches(root: Statement, points: Points, levels: tuple[Level, ...] = ()) -> Iterator[Stretch]:
    """The parts of `root` that run at any of the points."""
    if not points.count:
        return
    if isinstance(root, Block):
        for each in root.statements:
            if each.children():
                yield from stretches(each, points, levels)
        yield Stretch(block(x for x in root.statements if not x.children()), levels, points)
    elif isinstance(root, If) and (has_loop(root) or points.can_evaluate(root.condition)):
        holds = points.evaluate(root.condition)
        yield from stretches(root.then, points.taking(np.flatnonzero(holds)), levels)
        yield from stretches(root.otherwise, points.taking(np.flatnonzero(holds == 0)), levels)
    elif isinstance(root, For):
        starts = points.evaluate(root.start)
        extents = np.maximum(points.evaluate(root.stop) - starts, 0)
        if extents.sum() > _MOST_POINTS:
            raise NotSampled
        owners = np.repeat(np.arange(points.count), extents)
        values = np.arange(len(owners)) + (starts + extents - np.cumsum(extents))[owners]
        inner = points.taking(owners).binding(root.var, values)
        levels = (*levels, Level(root, int(extents.max())))
        if has_loop(root.body):
            yield from stretches(root.body, inner, levels)
        elif inner.count:
            yield Stretch(root.body, levels, inner)
    elif has_loop(root):
        raise NotSampled
    else:
        yield Stretch(root, levels, points)

"""Footprints: the box of a tensor that some reads touch while variables sweep their ranges.

A box may hold more than is read, never less. An end that is None is unknown.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from ..ir.arith.analyzer import Analyzer
from ..ir.arith.borders import as_extremum
from ..ir.arith.interval import Interval, relax, union
from ..ir.dtype import INDEX
from ..ir.expr import ONE, ZERO, Const, Expr, TensorLoad, Var, operator_of
from ..ir.operators import binary, select
from ..ir.tensor import Tensor
from ..ir.traverse import memory_nodes, post_order, rebuild, substitute_all, transform

# Computing a shorter row whole, in loops of constant extent, costs less than finding its ends.
_SHORTEST_LONG_ROW = 64

Box = list[Interval]


def loads_of(exprs: Iterable[Expr], tensors: Collection[Tensor]) -> list[TensorLoad]:
    return [x for x in memory_nodes(exprs) if isinstance(x, TensorLoad) and x.tensor in tensors]


def footprint(
    indices: Sequence[Expr],
    ranges: Mapping[Var, Interval],
    analyzer: Analyzer,
    values: Mapping[Var, Expr] | None = None,
) -> Box:
    """The box of one access. `values` give its variables in terms of those in `ranges`."""

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        node = as_extremum(rebuild(node, operands), analyzer)
        return _within_lap(node, ranges, analyzer) if operator_of(node) == "floormod" else node

    indices = substitute_all(indices, values) if values else indices
    return [relax(index, ranges, analyzer) for index in transform(indices, visit)]


def hull(boxes: Iterable[Box], analyzer: Analyzer) -> Box:
    """The box around all of `boxes`. It has no dimensions if there are none."""
    return [union(intervals, analyzer) for intervals in zip(*boxes, strict=True)]


def _within_lap(remainder: Expr, ranges: Mapping[Var, Interval], analyzer: Analyzer) -> Expr:
    """An equal expression, whose bounds are tight in the iterations in which it does not wrap.

    A short run of a fused loop seldom holds the end of a row, so it need not compute whole rows.
    """
    value, divisor = remainder.operands
    if remainder.dtype is not INDEX or remainder.reads_memory:
        return remainder
    # The rows of outer dimensions, which are quotients, multiply those of the inner ones.
    is_inner = all(operator_of(node) != "floordiv" for node in post_order([value]))
    is_short = is_inner and isinstance(divisor, Const) and divisor.value < _SHORTEST_LONG_ROW
    if is_short or ranges.keys() & divisor.variables or not ranges.keys() & value.variables:
        return remainder
    low, high = relax(value, ranges, analyzer)
    if low is None or high is None or not analyzer.can_prove(divisor >= ZERO):
        return remainder
    is_one_lap = analyzer.simplify((low // divisor).equal(high // divisor))
    if isinstance(is_one_lap, Const) or analyzer.can_prove((high - low + ONE) * 2 > divisor):
        return remainder
    first = select(is_one_lap, low % divisor, ZERO)
    last = select(is_one_lap, high % divisor, binary("max", divisor - ONE, ZERO))
    return binary("min", binary("max", remainder, first), last)

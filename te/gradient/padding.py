"""Zero padding, on both sides of a sum of products.

A padded operand is looked through, so that no adjoint is computed for its padding. And a guard
that only keeps a factor in bounds is replaced by padding that factor, which leaves a dense sum.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ...ir.arith.affine import affine, constant_difference
from ...ir.arith.analyzer import Analyzer
from ...ir.arith.conditions import as_relation, flatten
from ...ir.expr import ONE, TRUE, ZERO, Const, Expr, TensorLoad, Var, operator_of
from ...ir.indexing import to_index
from ...ir.operation import ComputeOp
from ...ir.operators import all_of
from ...ir.tensor import Tensor
from ...ir.traverse import rewrite, substitute, substitute_all
from .contributions import Contribution, Guard, Span, guarded, within
from .derivatives import guards_of
from .stages import STAND_IN, Stages

Widths = tuple[tuple[int, int], ...]

# A sum that is mostly padding is better left with its guards.
_MOST_GROWTH = 16


def unpadded(read: TensorLoad) -> tuple[TensorLoad, tuple[Guard, ...]] | None:
    """If a read is of a tensor with a constant border: the read inside it, and where that is."""
    op = read.tensor.op
    if not isinstance(op, ComputeOp) or op.reduction is not None or STAND_IN in op.attrs:
        return None
    definition = op.definition_with_slopes
    value, condition = definition.values[read.tensor.value_index], TRUE
    if operator_of(value) == "if_then_else" and isinstance(value.operands[2], Const):
        condition, value = value.operands[:2]  # type: ignore[assignment]
    axes = [each.var for each in definition.elements]
    if (
        not isinstance(value, TensorLoad)
        or condition.reads_memory
        or len(axes) != value.tensor.ndim
    ):
        return None
    if any(constant_difference(x, y) is None for x, y in zip(value.operands, axes, strict=True)):
        return None
    values: dict[Var, Expr] = dict(zip(axes, read.operands, strict=True))
    inner = TensorLoad(value.tensor, substitute_all(value.operands, values))
    return inner, guards_of(substitute(condition, values))


class Padder:
    """Pads a tensor once for the contributions that it is given together."""

    def __init__(self, stages: Stages, facts: Analyzer):
        self._stages, self._facts = stages, facts

    def padded(self, given: Sequence[tuple[Contribution, Sequence[Guard]]]) -> list[Contribution]:
        """Each contribution comes with those of its guards that only protect its reads."""
        plans = [self._plan(*each) for each in given]
        widths: dict[Tensor, Widths] = {}
        for _, needs in plans:
            for read, own in needs:
                pairs = zip(widths.get(read.tensor, own), own, strict=True)
                widths[read.tensor] = tuple((max(a, c), max(b, d)) for (a, b), (c, d) in pairs)
        copies = {tensor: self._copy(tensor, each) for tensor, each in widths.items()}
        results = []
        for contribution, needs in plans:
            reads: dict[int, Expr] = {}
            for read, _ in needs:
                shifts = zip(read.operands, widths[read.tensor], strict=True)
                index = [affine(x + front).to_expr() for x, (front, _) in shifts]
                reads[id(read)] = TensorLoad(copies[read.tensor], index)
            value = rewrite(contribution.value, lambda node: reads.get(id(node), node))
            results.append(replace(contribution, value=value))
        return results

    def _plan(
        self, given: Contribution, spare: Sequence[Guard]
    ) -> tuple[Contribution, list[tuple[TensorLoad, Widths]]]:
        """The contribution without the guards that padding replaces, and the padding."""
        context = within(given.domain, self._facts)
        if not given.guards or (reads := factors(value := context.simplify(given.value))) is None:
            return given, []
        edges = [
            edge
            for read in reads
            for index, extent in zip(read.operands, read.tensor.shape, strict=True)
            for edge in (index, to_index(extent) - ONE - index)
        ]
        needed = (guard for guard in given.guards if not any(guard is each for each in spare))
        if not all(_is_among(guard.condition, edges) for guard in needed):
            return given, []
        needs = []
        for read in reads:
            widths = []
            for index, extent in zip(read.operands, read.tensor.shape, strict=True):
                ends = (index, to_index(extent) - ONE - index)
                front, back = (context.constant_bounds(each)[0] for each in ends)
                if front is None or back is None:
                    return given, []
                widths.append((max(-front, 0), max(-back, 0)))
            if any(map(any, widths)):
                if _growth(read.tensor, widths) > _MOST_GROWTH:
                    return given, []
                needs.append((read, tuple(widths)))
        return replace(given, guards=(), value=value), needs

    def _copy(self, tensor: Tensor, widths: Widths) -> Tensor:
        spans, index, inside = [], [], []
        for n, (size, (front, back)) in enumerate(zip(tensor.shape, widths, strict=True)):
            var, extent = Var(f"ax{n}"), to_index(size)
            spans.append(Span(var, affine(extent + (front + back)).to_expr()))
            index.append(var - front)
            inside += [var >= front] * (front > 0) + [var < extent + front] * (back > 0)
        value = guarded([Guard(all_of(inside))], TensorLoad(tensor, index))
        return self._stages.compute(f"{tensor.name}.padded", spans, value)[0]


def _growth(tensor: Tensor, widths: Sequence[tuple[int, int]]) -> float:
    pairs = zip(tensor.shape, widths, strict=True)
    return math.prod(1 + sum(pad) / max(x.value, 1) for x, pad in pairs if isinstance(x, Const))


def factors(value: Expr) -> list[TensorLoad] | None:
    """The reads of a product of plain reads and constants."""
    while operator_of(value) == "cast":
        value = value.operands[0]
    reads = []
    for factor in flatten("mul", value):
        while operator_of(factor) == "cast":
            factor = factor.operands[0]
        if isinstance(factor, TensorLoad) and not any(x.reads_memory for x in factor.operands):
            reads.append(factor)
        elif not isinstance(factor, Const):
            return None
    return reads


def _is_among(condition: Expr, edges: Sequence[Expr]) -> bool:
    """Whether the condition says just that one of the edges is not negative."""
    relation = as_relation(condition)
    if relation is None or relation[0] != "ge":
        return False
    return any((relation[1] - affine(edge)).to_expr() is ZERO for edge in edges)

"""The operations that a schedule makes of a scan's step.

A step is written for all rows, though `state[t - 1]` means nothing in the first. The rows that are
needed have been checked on what the user wrote. A cache or a pack may mix the time axis with
others, so there each read gives zero wherever it would leave its tensor.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...ir.definition import Definition
from ...ir.expr import ZERO, Expr, TensorLoad
from ...ir.indexing import to_index
from ...ir.operation import Operation, topological_order
from ...ir.traverse import rebuild, transform
from ...schedule.frozen import FrozenSchedule
from ...schedule.rewriting import only_where, unproved


def rewritten_in_steps(schedule: FrozenSchedule, steps: Collection[Operation]) -> set[Operation]:
    """What now computes the operations `steps`, and the stages that were added to feed them."""
    if not steps:
        return set()
    written, found = set(topological_order(schedule.outputs)), set(steps)
    for stage in reversed(schedule.stages):
        if stage.origin_op in found:
            found.add(stage.op)
            found.update(x.op for x in stage.op.input_tensors if x.op not in written)
    return found - written


def clip_reads(definition: Definition) -> Definition:
    axes = [each.axis for each in definition.elements]

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        read = rebuild(node, operands)
        if not isinstance(node, TensorLoad):
            return read
        limits = [
            limit
            for index, extent in zip(operands, node.tensor.shape, strict=True)
            if not index.reads_memory
            for limit in (index >= ZERO, index < to_index(extent))
        ]
        return only_where(unproved(limits, axes), read)

    return definition.map(lambda exprs: transform(exprs, visit, lambda node: node.reads_memory))

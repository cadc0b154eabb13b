"""`absorb`: a reduction takes the expression of an elementwise producer as its own.

An inlined producer is one operand of its reader, which a pack replaces whole. Once it is absorbed,
what it reads are operands themselves: the two factors of a broadcast product can be packed apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..ir.definition import Definition
from ..ir.expr import ZERO, Expr, TensorLoad
from ..ir.operation import ComputeOp, Operation
from ..ir.traverse import memory_nodes, rebuild, substitute, transform
from . import rewriting

if TYPE_CHECKING:
    from .stage import Stage


def reads_of(exprs: Sequence[Expr], producer: Operation) -> list[TensorLoad]:
    return [x for x in memory_nodes(exprs) if isinstance(x, TensorLoad) and x.tensor.op is producer]


def is_inside(load: TensorLoad, reader: ComputeOp, producer: Definition) -> bool:
    """Whether a read needs no bounds check, which would be lost with the read."""
    pairs = zip(load.operands, producer.elements, strict=True)
    inside = [(index >= ZERO) & (index < each.extent) for index, each in pairs]
    known = rewriting.within([*reader.axis, *reader.reduce_axis])
    return not any(x.reads_memory for x in load.operands) and all(map(known.can_prove, inside))


def with_values_of(exprs: Sequence[Expr], producer: Stage) -> list[Expr]:
    assert isinstance(producer.op, ComputeOp)
    definition = producer.op.definition

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if not isinstance(node, TensorLoad) or node.tensor.op is not producer.origin_op:
            return rebuild(node, operands)
        indices = dict(zip((each.var for each in definition.elements), operands, strict=True))
        return substitute(definition.values[node.tensor.value_index], indices)

    return transform(exprs, visit, lambda node: node.reads_memory)


def absorb(stage: Stage, producer: Stage) -> None:
    op = rewriting.unscheduled_reduction(stage, "absorb")
    assert isinstance(op, ComputeOp)
    source, action = producer.op, f"absorb {producer.name!r}"
    if not isinstance(source, ComputeOp) or source.reduction is not None:
        stage.refuse(action, "that is not an elementwise stage", "give one")
    reads = reads_of(op.definition.values, producer.origin_op)
    if not reads:
        stage.refuse(action, "its terms do not read that stage", "give one that they read")
    if not all(is_inside(load, op, source.definition) for load in reads):
        stage.refuse(action, "a read of it is not proved to be in range", "inline it instead")
    values = with_values_of(op.definition.values, producer)
    result = rewriting.with_domain(op, op.reduce_axis, values, op.definition.condition)
    stage.replace_op(result, keep_loops=True)

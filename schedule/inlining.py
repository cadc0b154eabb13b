"""Inlining every stage that is cheap to recompute."""

from __future__ import annotations

from ..ir.definition import is_own_element
from ..ir.expr import TensorLoad
from ..ir.operation import ComputeOp, ExternOp, IterateOp, ScanOp
from ..ir.traverse import memory_nodes
from .schedule import Schedule
from .stage import Stage

__all__ = ["AutoInlineElemWise", "AutoInlineInjective"]


def inlinable_stages(schedule: Schedule) -> list[Stage]:
    """The stages that may be inlined and that nothing has been said about."""
    stored = {
        schedule[tensor]
        for stage in schedule.stages
        if isinstance(stage.op, ScanOp | IterateOp | ExternOp)
        for tensor in stage.op.input_tensors
    }
    return [
        stage
        for stage in schedule.stages
        if isinstance(stage.op, ComputeOp)
        and stage.op.reduction is None
        and not (stage.is_output or stage in stored or stage.relations or stage.loops.kinds)
        and stage.loops.tensorization is None
        and stage.storage.computed_at is None
    ]


def AutoInlineInjective(sch: Schedule) -> None:
    """Inline each unscheduled stage that is neither an output nor a reduction."""
    for stage in inlinable_stages(sch):
        stage.compute_inline()


def AutoInlineElemWise(sch: Schedule) -> None:
    """Inline those of them that read their inputs only at their own indices."""
    for stage in inlinable_stages(sch):
        assert isinstance(stage.op, ComputeOp)
        definition = stage.op.definition
        loads = [node for node in memory_nodes(definition.values) if isinstance(node, TensorLoad)]
        if all(is_own_element(load, definition.elements) for load in loads):
            stage.compute_inline()

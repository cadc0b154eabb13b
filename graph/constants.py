"""The stages that depend on constants alone, and so can be computed while compiling."""

from __future__ import annotations

from collections.abc import Collection

from ..ir.operation import ComputeOp, IterateOp, Operation
from ..ir.tensor import Tensor
from ..schedule.relations import Split
from ..schedule.schedule import Schedule


def constant_operations(schedule: Schedule, constants: Collection[Tensor]) -> set[Operation]:
    """The given placeholders and the stages that read nothing else, unless a size is symbolic."""
    tensors = (each for each in constants if isinstance(each, Tensor))
    known = {tensor.op for tensor in tensors if not any(x.variables for x in tensor.shape)}
    loops = (stage.op for stage in schedule.stages if isinstance(stage.op, IterateOp))
    updates = {update.op for loop in loops for update in loop.update}
    for stage in schedule.stages if known else ():
        inputs, is_result = stage.op.input_tensors, stage.is_output or stage.origin_op in updates
        if isinstance(stage.op, ComputeOp) and not is_result and inputs:
            definition = stage.op.definition
            axes = {each.var for each in definition.domain}
            splits = (each for each in stage.relations if isinstance(each, Split))
            sizes = [x for each in splits for x in (each.factor, each.nparts) if x is not None]
            is_static = all(x.variables <= axes for x in (*definition.expressions(), *sizes))
            if is_static and all(tensor.op in known for tensor in inputs):
                known.add(stage.origin_op)
    return known

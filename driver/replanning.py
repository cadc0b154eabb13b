"""Planning a computation again for arguments with strides, where that cannot change a bit."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.expr import Apply, Const, Var
from ..ir.operation import ComputeOp, Operation, ScatterOp
from ..ir.strides import Patterns
from ..ir.target import Target
from ..ir.tensor import Tensor
from ..ir.traverse import post_order
from ..plan.planner import plan_computation
from ..schedule.schedule import Schedule

_SELECTING = ("min", "max", "select", "if_then_else")
_SHORTEST_STREAMED_ROW = 2048  # in bytes


def _rounds_in_groups(op: Operation) -> bool:
    """Whether it folds floats with arithmetic, whose rounding follows the plan."""
    reducer = op.definition.reducer if isinstance(op, ComputeOp | ScatterOp) else None
    return reducer is not None and any(
        isinstance(node, Apply) and node.dtype.is_float and node.operator not in _SELECTING
        for node in post_order(reducer.result)
    )


def _has_long_rows(tensor: Tensor) -> bool:
    row = tensor.shape[-1]
    return isinstance(row, Const) and row.value * tensor.dtype.itemsize >= _SHORTEST_STREAMED_ROW


def replanned(
    schedule: Schedule,
    arguments: Sequence[Tensor | Var],
    target: Target,
    threads: int,
    patterns: Patterns,
) -> Schedule | None:
    """A schedule for arguments with these patterns, or None if `schedule` must serve them."""
    pairs = zip(arguments, patterns, strict=False)
    strided = {x: pattern for x, pattern in pairs if pattern and isinstance(x, Tensor)}
    has_lanes = any(tensor.dtype.lanes > 1 for tensor in strided)
    if has_lanes or any(_rounds_in_groups(stage.op) for stage in schedule.stages):
        return None
    planned = plan_computation(
        list(schedule.outputs), target, (), threads, strided=strided
    ).schedule
    # The planner streams only rows that it knows to be aligned, but `align_streams` will see to it.
    if all(x.steps[-1] in (0, 1) and list(x.order) == sorted(x.order) for x in strided.values()):
        for op in schedule.outputs:
            if schedule[op].storage.non_temporal and _has_long_rows(op.output(0)):
                planned[op].store_non_temporal()
    return planned

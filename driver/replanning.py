"""Planning a computation again for arguments with strides, where that cannot change a bit."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..ir.expr import Apply, IntConst, Var
from ..ir.operation import ComputeOp, ScatterOp
from ..ir.strides import Patterns, StridePattern
from ..ir.target import Target
from ..ir.tensor import Tensor
from ..ir.traverse import post_order
from ..plan.planner import plan_computation
from ..schedule.schedule import Schedule

_SELECTING = ("min", "max", "select", "if_then_else")
_SHORTEST_STREAMED_ROW = 512  # in bytes


def _rounds_in_groups(schedule: Schedule) -> bool:
    """Whether it folds floats with arithmetic, whose rounding follows the plan."""
    ops = (stage.op for stage in schedule.stages)
    reducers = (op.definition.reducer for op in ops if isinstance(op, ComputeOp | ScatterOp))
    return any(
        isinstance(node, Apply) and node.dtype.is_float and node.operator not in _SELECTING
        for node in post_order([x for reducer in reducers if reducer for x in reducer.result])
    )


def _row_bytes(tensor: Tensor, views: Collection[StridePattern]) -> int:
    """Of the last dimensions of a result, as far as no view has a gap in them."""
    count = 1
    for place in range(-1, -tensor.ndim - 1, -1):
        if any(x.steps[place] not in (0, count) for x in views if len(x.steps) >= -place):
            break
        count *= int(extent) if isinstance(extent := tensor.shape[place], IntConst) else 1
    return count * tensor.dtype.itemsize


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
    if any(tensor.dtype.lanes > 1 for tensor in strided) or _rounds_in_groups(schedule):
        return None
    planning = plan_computation(list(schedule.outputs), target, (), threads, strided=strided)
    planned = planning.schedule
    # The planner streams only rows that it knows to be aligned, but `align_streams` will see to it.
    for op in schedule.outputs:
        is_long = _row_bytes(op.output(0), strided.values()) >= _SHORTEST_STREAMED_ROW
        if is_long and schedule[op].storage.non_temporal and isinstance(planned[op].op, ComputeOp):
            planned[op].store_non_temporal()
    return None if _rounds_in_groups(planned) else planned  # a scan may have become a fold

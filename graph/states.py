"""Letting the step of a scan or a loop overwrite its state, which halves the memory it moves.

An update that reads only its own element of the previous row is stored in that element's place.
If its other reads of the state are of a single row or column, as in an elimination, those are
copied out before the step.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.changes import copied_tensor, have_one_form
from ..ir.operation import ComputeOp, IterateOp, ScanOp, ScatterOp
from ..ir.tensor import Tensor
from ..schedule.packing import accesses
from ..schedule.scans import live_rows
from ..schedule.stage import Stage
from .context import Context
from .views import loads_of

# How much smaller than a state a stage must be, to be stored so that the state is not copied.
_LEAST_SAVING = 4


def update_states_in_place(context: Context) -> None:
    schedule = context.schedule
    # In a nested scan, a copy would hide that the rows of the outer one are independent.
    nested = {x for each in schedule.stages if isinstance(each.op, ScanOp) for x in each.op.cell}
    for stage in list(schedule.stages):
        if isinstance(op := stage.op, ScanOp):
            is_single = len(op.update) == len(op.cell) == 1 and isinstance(op.cell[0], ComputeOp)
            if is_single and op not in nested and live_rows(schedule, op) == 2:
                _copy_slices(context, schedule[op.update[0]], op.state_placeholder[0], op.dimension)
        elif isinstance(op, IterateOp) and stage not in context.in_blocks:
            for state in op.state_placeholder:
                # A row that was copied out must not be inlined again.
                readers = schedule.readers_of(schedule[state])
                context.stored.update(x for x in readers if 0 < x.op.output(0).ndim < state.ndim)
        elif isinstance(op, ScatterOp) and context.loops_around(stage):
            context.stored.update(_early_readers(context, stage))
        elif isinstance(op, ComputeOp) and stage not in context.in_blocks:
            for tensor in _changing_inputs(context, stage):
                if have_one_form(tensor, op.output(0)):
                    _copy_slices(context, stage, tensor, None)
                elif stage in context.stored:
                    _copy_columns(context, stage, tensor)


def _early_readers(context: Context, scatter: Stage) -> list[Stage]:
    """Small stages that read a scatter's init, for a stage that must run after the scatter.

    Inlined there, they would keep the init from being overwritten.
    """
    schedule, op = context.schedule, scatter.op
    assert isinstance(op, ScatterOp)
    base = copied_tensor(op.definition.initial[0], op.definition.elements, op.output(0))
    if base is None:
        return []
    later = {scatter.origin_op}
    for stage in schedule.stages:
        if any(tensor.op in later for tensor in stage.op.input_tensors):
            later.add(stage.origin_op)
    later.remove(scatter.origin_op)
    hosted = {schedule[each] for each in later}
    for stage in reversed(schedule.stages):
        if stage in hosted and isinstance(stage.op, ComputeOp | ScatterOp):
            inputs = (schedule[tensor] for tensor in stage.op.input_tensors)
            hosted.update(
                x for x in inputs if isinstance(x.op, ComputeOp) and x not in context.stored
            )
    return [
        each
        for each in schedule.readers_of(schedule[base])
        if each in hosted
        and each.origin_op not in later
        and context.sizes.bytes(each.op.output(0)) * _LEAST_SAVING <= context.sizes.bytes(base)
    ]


def _changing_inputs(context: Context, stage: Stage) -> list[Tensor]:
    loops, schedule = context.loops_around(stage), context.schedule
    inputs = stage.op.input_tensors if loops and not stage.op.reduce_axis else ()
    return [tensor for tensor in inputs if context.loops_around(schedule[tensor]) == loops]


def _copy_columns(context: Context, stage: Stage, tensor: Tensor) -> None:
    """A patch is stored in the tensor that it reads, so no gather can be moved out of its loops."""
    op = stage.op
    assert isinstance(op, ComputeOp)
    axes = [each.var for each in op.definition.elements]
    loads = [load for load in loads_of(op.definition.values) if load.tensor is tensor]
    if axes and len(accesses(op, tensor)) == len(loads):
        columns = [
            place
            for place, load in enumerate(loads)
            if any(axes[-1] in index.variables for index in load.operands[:-1])
            and not load.variables.issuperset(axes[:-1])
            and not any(index.reads_memory for index in load.operands)
        ]
        _copy_out(context, stage, tensor, columns)


def _copy_slices(context: Context, stage: Stage, state: Tensor, time: int | None) -> None:
    """`time` is the dimension of a scan's steps."""
    op = stage.op
    assert isinstance(op, ComputeOp)
    definition = op.definition
    loads = [load for load in loads_of(definition.values) if load.tensor is state]
    if definition.reducer is not None or len(accesses(op, state)) != len(loads):
        return
    row = context.sizes.bytes(state) // (1 if time is None else context.sizes.shape(state)[time])
    own = {each.var: n for n, each in enumerate(definition.elements) if n != time}
    others = [
        place
        for place, load in enumerate(loads)
        if any(load.operands[n] is not var for var, n in own.items())
    ]
    are_slices = all(
        not loads[place].variables.issuperset(own)
        and not any(index.reads_memory for index in loads[place].operands)
        for place in others
    )
    if are_slices and len(others) < len(loads) and 2 * row > context.target.cache_bytes[0]:
        _copy_out(context, stage, state, others)


def _copy_out(context: Context, stage: Stage, state: Tensor, places: Sequence[int]) -> None:
    for place in reversed(places):
        copy = context.schedule[stage.pack(state, access=place)]
        if len(copy.op.axis) > 1:
            copy.vectorize(copy.op.axis[-1])
        context.scheduled.add(copy)
        context.stored.add(copy)

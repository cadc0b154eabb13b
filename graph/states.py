"""Letting the step of a scan or a loop overwrite its state, which halves the memory it moves.

An update that reads only its own element of the previous row is stored in that element's place.
If its other reads of the state are of a single row or column, as in an elimination, those are
copied out before the step.
"""

from __future__ import annotations

import math

from ..ir.operation import ComputeOp, IterateOp, ScanOp
from ..ir.tensor import Tensor
from ..schedule.packing import accesses
from ..schedule.scans import live_rows
from ..schedule.stage import Stage
from .context import Context
from .views import loads_of


def update_states_in_place(context: Context) -> None:
    schedule = context.schedule
    for stage in list(schedule.stages):
        if isinstance(op := stage.op, ScanOp):
            if len(op.update) == 1 and len(op.cell) == 1 and live_rows(schedule, op) == 2:
                _copy_slices(context, schedule[op.update[0]], op.state_placeholder[0], 1)
        elif isinstance(op, IterateOp) and stage not in context.in_blocks:
            for state, update in zip(op.state_placeholder, op.update, strict=True):
                readers = schedule.readers_of(schedule[state])
                # A row that was copied out must not be inlined again.
                context.stored.update(x for x in readers if 0 < x.op.output(0).ndim < state.ndim)
                if isinstance(schedule[update].op, ComputeOp):
                    _copy_slices(context, schedule[update], state, 0)


def _copy_slices(context: Context, stage: Stage, state: Tensor, first: int) -> None:
    """The dimensions before `first` are time."""
    op = stage.op
    assert isinstance(op, ComputeOp)
    definition = op.definition
    loads = [load for load in loads_of(definition.values) if load.tensor is state]
    if definition.reducer is not None or len(accesses(op, state)) != len(loads):
        return
    row = context.sizes.bytes(state) // math.prod(context.sizes.shape(state)[:first])
    own = [each.var for each in definition.elements[first:]]
    others = [
        place
        for place, load in enumerate(loads)
        if any(index is not var for index, var in zip(load.operands[first:], own, strict=True))
    ]
    are_slices = all(
        not loads[place].variables.issuperset(own)
        and not any(index.reads_memory for index in loads[place].operands)
        for place in others
    )
    if not are_slices or 2 * row <= context.target.cache_bytes[0]:
        return
    for place in reversed(others):
        copy = context.schedule[stage.pack(state, access=place)]
        last = copy.op.axis[-1]
        if len(copy.op.axis) > 1:
            copy.vectorize(last)
        context.scheduled.add(copy)
        context.stored.add(copy)

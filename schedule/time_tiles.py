"""`tile_time`: a loop whose every step does the work of several, as a chain of stages.

The stages can then be attached to the last and slid, like any pipeline of stencils, so that the
state passes through memory once for all those steps. Neighbouring tiles overlap, and each
computes what it needs of the earlier steps for itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..ir.cloning import clone_compute, counter_values
from ..ir.expr import ONE, TRUE, Const, Expr, TensorLoad, Var, index_constant, operator_of
from ..ir.indexing import to_index
from ..ir.loops import counters_of, enclosing_loops, step_requirements
from ..ir.operation import ComputeOp, IterateOp, PlaceholderOp
from ..ir.operators import binary, select
from ..ir.tensor import Tensor, spatial_axis
from ..ir.traverse import memory_nodes
from . import rewriting
from .relations import ceiling_quotient
from .unwrapping import unwrapped

if TYPE_CHECKING:
    from .stage import Stage

MOST_STEPS = 64


def step_stages(stage: Stage) -> list[Stage]:
    """The stages of a loop's own step, producers first."""
    stages = stage.schedule.stages
    loops = enclosing_loops({each.origin_op: each.op for each in stages})
    inside = (each for each in stages if loops.get(each.origin_op) is stage.origin_op)
    return [each for each in inside if not isinstance(each.op, PlaceholderOp)]


def objection(stage: Stage, cell: Sequence[Stage]) -> str | None:
    """Why a loop's steps cannot be chained."""
    op, origin = stage.op, stage.origin_op
    if not (isinstance(op, IterateOp) and isinstance(origin, IterateOp)):
        return "it is not made by te.iterate"
    if op.stop is not None:
        return "`until` must be tested after every step"
    if not all(isinstance(each.op, ComputeOp) for each in cell):
        return "its step holds more than computes"
    extents = (extent for each in cell for extent in each.op.outputs[0].shape)
    if step_requirements(origin) or any(x.variables.intersection(counters_of(op)) for x in extents):
        return "a shape in its step depends on the counter"
    return None


def _gathered(
    name: str, new: Sequence[Tensor], old: Sequence[Tensor], runs: Expr | None
) -> ComputeOp:
    """A stage that has the `new` tensors' values, or the `old` ones' unless the step `runs`."""
    axes = [spatial_axis(f"ax{place}", extent) for place, extent in enumerate(new[0].shape)]
    body = [tensor(*axes) for tensor in new]
    if runs is not None:
        body = [select(runs, x, y(*axes), "if_then_else") for x, y in zip(body, old, strict=True)]
    return ComputeOp(name, axes, body)


def _reads_by_data(op: ComputeOp) -> bool:
    """Whether data decides what it reads, which only a real step need keep in range."""
    definition = op.definition
    deciding = [definition.condition, *(x.start + x.extent for x in definition.domain)]
    for node in memory_nodes(definition.expressions()):
        if isinstance(node, TensorLoad):
            deciding += node.operands
        elif operator_of(node) == "if_then_else":
            deciding.append(node.operands[0])
    return any(each.reads_memory for each in deciding)


def tile_time(stage: Stage, steps: int) -> list[Tensor]:
    schedule, op, cell = stage.schedule, stage.op, step_stages(stage)
    if reason := objection(stage, cell):
        stage.refuse("tile_time", reason, "leave the loop as it is")
    assert isinstance(op, IterateOp)
    for each in cell:
        rewriting.unscheduled(each, "tile_time")
    count, width = to_index(op.count), index_constant(steps)
    # In the last tile, the steps beyond the count leave the state as it is.
    certain = (int(count) % steps or steps) if isinstance(count, Const) else 1
    counter = Var(op.counter.name, op.counter.dtype, is_size=True)
    made: list[ComputeOp] = []
    states = list(op.state_placeholder)
    for step in range(steps):
        number = counter.index * width + step
        runs = None if step < certain else number < count
        # Even a step that does not count is computed, so it must read what a real one may.
        values = counter_values(
            op.counter, number if runs is None else binary("min", number, count - ONE)
        )
        tensors = dict(zip(op.state_placeholder, states, strict=True))
        for each in cell:
            assert isinstance(each.op, ComputeOp)
            guard = runs if runs is not None and _reads_by_data(each.op) else TRUE
            made.append(clone_compute(each.op, f"{each.name}.{step}", tensors, values, guard))
            tensors.update(zip(each.origin_op.outputs, made[-1].outputs, strict=True))
        later = [tensors[update] for update in op.update]
        for place, (new, old) in enumerate(zip(later, states, strict=True)):
            if runs is not None and new is not old:
                made.append(_gathered(f"{new.name}.kept", [new], [old], runs))
                later[place] = made[-1].output(0)
        states = later
    # One stage for the states of each shape gives the chain a single end to be attached to.
    groups: dict[tuple[int, ...], list[int]] = {}
    for place, state in enumerate(states):
        if not isinstance(state.op, PlaceholderOp):
            shape = (id(to_index(extent)) for extent in state.shape)
            groups.setdefault((state.dtype.lanes, *shape), []).append(place)
    for places in (each for each in groups.values() if len(each) > 1):
        made.append(_gathered(f"{op.name}.states", [states[n] for n in places], (), None))
        for place, tensor in zip(places, made[-1].outputs, strict=True):
            states[place] = tensor
    made, renamed = unwrapped(made, states)
    states = [renamed.get(state, state) for state in states]
    tiled = IterateOp(
        op.name, counter, ceiling_quotient(count, width), op.init, states, op.state_placeholder
    )
    tiled.location = op.location
    for each_op in made:
        schedule.insert(each_op, stage, False, "")
    stage.replace_op(tiled, keep_loops=True)
    schedule.remove(cell)
    return [tensor for each_op in made for tensor in each_op.outputs]

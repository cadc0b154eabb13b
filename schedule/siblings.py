"""`merge_reductions`: independent reductions or scatters over one domain, in one loop nest."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from ..ir.definition import Definition, Dimension
from ..ir.expr import Expr, Reduce, TensorLoad, Var
from ..ir.loops import enclosing_loops
from ..ir.operation import ComputeOp, Operation, ScatterOp
from ..ir.tensor import IterVar, Reducer, Tensor, spatial_axis
from ..ir.traverse import substitute_all
from . import rewriting

if TYPE_CHECKING:
    from .schedule import Schedule
    from .stage import Stage

_ACTION = "merge_reductions"


def dimensions_of(definition: Definition) -> list[Dimension]:
    """The elements of a scatter and then its domain, or the domain of a compute."""
    return list({each.var: each for each in (*definition.elements, *definition.domain)}.values())


def renamed(definition: Definition, variables: Sequence[Var]) -> Definition:
    """The definition with `variables` in its expressions, for its dimensions in order."""
    names = dict(zip((each.var for each in dimensions_of(definition)), variables, strict=False))
    return definition.map(lambda exprs: substitute_all(exprs, names))


def domain_key(op: Operation, definition: Definition) -> Hashable:
    """Equal for two renamed definitions that visit the same points and write the same elements."""
    bounds = [bound for each in definition.domain for bound in (each.start, each.extent)]
    shape = [each.extent for each in definition.elements]
    return (
        isinstance(op, ScatterOp),
        definition.reducer is None,
        tuple(each.axis.iter_type for each in definition.domain),
        tuple(map(id, shape)),
        tuple(map(id, (*bounds, *definition.write_index, definition.condition))),
    )


def _joined(reducers: Sequence[Reducer]) -> Reducer:
    lhs: list[Var] = []
    rhs: list[Var] = []
    results: list[Expr] = []
    for reducer in reducers:
        # Two stages may share one reducer, and with it its variables.
        running, new = ([Var(x.name, x.dtype) for x in side] for side in (reducer.lhs, reducer.rhs))
        results += reducer.combine(running, new)
        lhs += running
        rhs += new
    name = "_".join(dict.fromkeys(reducer.name for reducer in reducers))
    identity = tuple(each for reducer in reducers for each in reducer.identity_element)
    return Reducer(name, tuple(lhs), tuple(rhs), tuple(results), identity)


def _merged(ops: Sequence[ComputeOp | ScatterOp], definitions: Sequence[Definition]) -> Operation:
    """One operation over the axes of the first, in whose variables `definitions` are written."""
    first, name = ops[0], f"{ops[0].name}.merged"
    values = [value for each in definitions for value in each.values]
    initial = [value for each in definitions for value in each.initial]
    reducers = [each.reducer for each in definitions if each.reducer is not None]
    condition, index = definitions[0].condition, definitions[0].write_index
    if isinstance(first, ScatterOp):
        combiner = _joined(reducers) if reducers else None
        return ScatterOp(
            name, first.elements, initial, first.axis, index, values, condition, combiner, first.tag
        )
    reducer = _joined(reducers)
    init = () if rewriting.are_same(initial, reducer.identity_element) else initial
    body = [
        Reduce(reducer, values, first.reduce_axis, condition, init, place)
        for place in range(len(values))
    ]
    return ComputeOp(name, first.axis, body, first.tag)


def _copy(op: Operation, results: Sequence[Tensor]) -> ComputeOp:
    own: Sequence[IterVar] = op.elements if isinstance(op, ScatterOp) else op.axis
    axes = [spatial_axis(each.name, each.range.extent) for each in own]
    copy = ComputeOp(op.name, axes, [TensorLoad(x, [each.var for each in axes]) for x in results])
    copy.location = op.location
    return copy


def _readers_between(schedule: Schedule, stages: Sequence[Stage], span: slice) -> set[Stage]:
    """`stages` and those in `span` that depend on them. Refuses if one depends on another."""
    found: set[Stage] = set()
    for stage in schedule.stages[span]:
        depends = any(schedule.stage_map.get(x.op) in found for x in stage.op.input_tensors)
        if depends and stage in stages:
            reason = "it needs the result of another of them"
            stage.refuse(_ACTION, reason, "merge only independent stages")
        if depends or stage in stages:
            found.add(stage)
    return found


def scan_states(schedule: Schedule) -> dict[Stage, frozenset[Operation]]:
    """For each stage that runs in the step of a scan or a loop, those that it depends on."""
    from_state: dict[Operation, frozenset[Operation]] = {
        state.op: frozenset([stage.op])
        for stage in schedule.stages
        for state in getattr(stage.op, "state_placeholder", ())
    }
    found: dict[Stage, frozenset[Operation]] = {}
    for stage in schedule.stages if from_state else ():
        inputs = (found.get(schedule[tensor], ()) for tensor in stage.op.input_tensors)
        if scans := from_state.get(stage.op, frozenset()).union(*inputs) - {stage.op}:
            found[stage] = scans
    for op, loop in enclosing_loops({x.origin_op: x.op for x in schedule.stages}).items():
        found[schedule[op]] = found.get(schedule[op], frozenset()) | {loop}
    return found


def merge_reductions(schedule: Schedule, stages: Sequence[Stage]) -> tuple[Tensor, ...]:
    ops = [rewriting.unscheduled_reduction(stage, _ACTION, scatters=True) for stage in stages]
    if len(stages) < 2:
        stages[0].refuse(_ACTION, "there is nothing to merge it with", "give two or more tensors")
    variables = [each.var for each in dimensions_of(ops[0].definition)]
    definitions = [renamed(op.definition, variables) for op in ops]
    scans = scan_states(schedule)
    for stage, op, definition in zip(stages, ops, definitions, strict=True):
        if domain_key(op, definition) != domain_key(ops[0], definitions[0]):
            reason = f"its shape, ranges, condition or index differ from those of {ops[0].name!r}"
            stage.refuse(_ACTION, reason, "merge only stages over one domain")
        if scans.get(stage) != scans.get(stages[0]):
            reason = f"it does not run in the same scan as {ops[0].name!r}"
            stage.refuse(_ACTION, reason, "merge only stages of one step")
    places = [schedule.stages.index(stage) for stage in stages]
    span = slice(min(places), max(places) + 1)
    later = _readers_between(schedule, stages, span)
    merged = _merged(ops, definitions)
    merged.location = ops[0].location
    # The merged stage must follow the producers of all, and precede the readers of any.
    order = list(schedule.stages)
    order[span] = sorted(order[span], key=lambda stage: stage in later)
    schedule.stages = order
    schedule.insert(merged, order[span.stop - len(later)], after=False, scope="")
    results = iter(merged.outputs)
    for stage, op in zip(stages, ops, strict=True):
        stage.replace_op(_copy(op, [next(results) for _ in op.outputs]), keep_loops=False)
    if any(stage.origin_op in schedule.incomplete for stage in stages):
        schedule.incomplete.add(merged)
    return merged.outputs

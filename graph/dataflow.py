"""The stages that have loops, and which of them read which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..ir.expr import ONE, ZERO
from ..ir.operation import ComputeOp, ScanOp, ScatterOp
from ..schedule.schedule import Schedule
from ..schedule.stage import Stage
from ..te.recurrence import rows_per_step
from .context import Context
from .views import View, loads_of


def _time_dimensions(schedule: Schedule) -> dict[Stage, set[int]]:
    """For each stage in the step of a scan, the dimensions along which it computes one position."""
    found: dict[Stage, set[int]] = defaultdict(set)
    for scan in (stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp)):
        for op, rows in rows_per_step(scan).items():
            found[schedule[op]].add(0 if rows is None else rows.dimension)
    return found


def views_of(context: Context) -> dict[Stage, View]:
    cell, views = _time_dimensions(context.schedule), {}
    for stage in context.schedule.stages:
        has_loops = not stage.is_inlined and stage not in context.scheduled
        if isinstance(stage.op, ComputeOp | ScatterOp) and has_loops:
            view = views[stage] = context.view_of(stage)
            view.in_scan = stage in cell
            for dimension in cell.get(stage, ()) if view.definition.elements else ():
                if (place := view.definition.axis_along(dimension)) is not None:
                    view.extents[axis := view.definition.domain[place].axis] = 1
                    view.static.add(axis)
                    view.times.add(axis)
    return views


def readers_of(schedule: Schedule) -> dict[Stage, list[Stage]]:
    """For each stage, those whose loops read it."""
    readers: dict[Stage, list[Stage]] = defaultdict(list)
    for stage in reversed(schedule.stages):
        hosts = readers[stage] if stage.is_inlined else [stage]
        for tensor in stage.op.input_tensors:
            producer = schedule[tensor]
            readers[producer] = list(dict.fromkeys([*readers[producer], *hosts]))
    return readers


def epilogue_of(view: View, readers: Sequence[Stage], views: Mapping[Stage, View]) -> View | None:
    """The only reader, if each of its elements needs just the same element of `view`."""
    reader = views.get(readers[0]) if len(readers) == 1 else None
    if reader is None or view.stage.is_output or reader.definition.reducer or reader.in_scan:
        return None
    if reader.is_scatter or view.is_scatter or reader.splits or view.splits:
        return None
    own, its = view.definition.elements, reader.definition.elements
    if [id(each.extent) for each in own] != [id(each.extent) for each in its]:
        return None
    loads = [x for x in loads_of(reader.definition.values) if x.tensor.op is view.tensor.op]
    pairs = (pair for load in loads for pair in zip(load.operands, its, strict=True))
    matches = all(x is each.var or (x is ZERO and each.extent is ONE) for x, each in pairs)
    return reader if matches and loads else None

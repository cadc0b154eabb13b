"""The stages that have loops, and which of them read which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..ir.expr import ONE, ZERO
from ..ir.operation import ComputeOp, ScanOp, ScatterOp
from ..schedule.schedule import Schedule
from ..schedule.stage import Stage
from .context import Context
from .views import View, loads_of


def _cell_stages(schedule: Schedule) -> set[Stage]:
    scans = [stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp)]
    return {schedule[op] for scan in scans for op in scan.cell}


def views_of(context: Context) -> dict[Stage, View]:
    cell, views = _cell_stages(context.schedule), {}
    for stage in context.schedule.stages:
        has_loops = not stage.is_inlined and stage not in context.scheduled
        if isinstance(stage.op, ComputeOp | ScatterOp) and has_loops:
            view = views[stage] = context.view_of(stage)
            if stage in cell:
                view.in_scan = True
                if view.spatial:  # it computes one row at a time
                    view.extents[view.spatial[0]] = 1
                    view.static.add(view.spatial[0])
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

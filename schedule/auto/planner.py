"""`auto_schedule`: the rules, in order."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...ir.operation import ComputeOp, Operation, ScatterOp
from ...ir.tensor import IterVar, Tensor
from ...runtime.device_limits import resolve_target
from ...runtime.threads import get_num_threads
from ..relations import Split
from ..schedule import Schedule, create_schedule
from ..stage import Stage
from .analysis import View
from .choices import Choices
from .context import Axis, Context, axes_of
from .contraction_model import Contraction, Tiling
from .contractions import choose_tiling, schedule_contraction
from .dataflow import epilogue_of, readers_of, views_of
from .elementwise import schedule_elementwise
from .groups import Group, tile_group
from .inlining import inline_stages, view_of
from .layouts import choose_layouts
from .pipelines import nest_pipelines
from .reductions import factor_for_threads, schedule_reduction
from .winograd import SWITCH, use_winograd

__all__ = ["auto_schedule"]


def auto_schedule(
    outputs: Any, target: Any = None, *, constants: Collection[Tensor] = (), winograd: bool = False
) -> Schedule:
    """A fast schedule for one or more tensors, chosen from their structure and the machine.

    `constants` are the placeholders whose values are fixed, so that packing them costs nothing.
    `winograd=True` allows Winograd's method, which rounds differently from the direct sum.
    """
    return plan_schedule(outputs, target, constants, get_num_threads(), Choices({SWITCH: winograd}))


def constant_operations(schedule: Schedule, constants: Collection[Tensor]) -> set[Operation]:
    """The given placeholders and the stages that read nothing else, unless a size is symbolic."""
    tensors = (each for each in constants if isinstance(each, Tensor))
    known = {tensor.op for tensor in tensors if not any(x.variables for x in tensor.shape)}
    for stage in schedule.stages if known else ():
        inputs = stage.op.input_tensors
        if isinstance(stage.op, ComputeOp) and not stage.is_output and inputs:
            definition = stage.op.definition
            axes = {each.var for each in definition.domain}
            splits = (each for each in stage.relations if isinstance(each, Split))
            sizes = [x for each in splits for x in (each.factor, each.nparts) if x is not None]
            is_static = all(x.variables <= axes for x in (*definition.expressions(), *sizes))
            if is_static and all(tensor.op in known for tensor in inputs):
                known.add(stage.origin_op)
    return known


def plan_schedule(
    outputs: Any, target: Any, constants: Collection[Tensor], threads: int, choices: Choices
) -> Schedule:
    """The schedule that `choices` selects, for so many threads."""
    machine, schedule = resolve_target(target), create_schedule(outputs)
    context = Context(schedule, machine, threads, choices, constant_operations(schedule, constants))
    if machine.is_gpu:
        from .gpu.planner import plan_kernels

        plan_kernels(context)
        return schedule
    use_winograd(context)
    context.constants = constant_operations(schedule, constants)
    inline_stages(context)
    views = views_of(context)
    if nest_pipelines(context, views, readers_of(schedule), _schedule_loops):
        views = views_of(context)
    if [view for view in list(views.values()) if factor_for_threads(context, view)]:
        views = views_of(context)
    readers = readers_of(schedule)
    if choose_layouts(context, views, readers, lambda x: epilogue_of(x, readers[x.stage], views)):
        views, readers = views_of(context), readers_of(schedule)
    contractions = _contractions(context, views)
    epilogues = {view: epilogue_of(view, readers[view.stage], views) for view in contractions}
    fixed: set[View] = set(contractions)
    for view, (model, tiling) in contractions.items():
        epilogue = epilogues[view]
        if epilogue is None or epilogue in fixed or not context.flag(view, "epilogue", True):
            schedule_contraction(model, tiling, None)
        else:
            fixed.add(epilogue)
            schedule_contraction(model, tiling, epilogue.tensor)
    loose = [view for view in views.values() if view not in fixed]
    for group in _groups(context, loose, readers, views):
        if not group.members:
            _schedule_loops(
                context, group.anchor, axes_of(group.anchor, group.anchor.spatial), True
            )
            continue
        for view, axes in tile_group(context, group).items():
            _schedule_loops(context, view, axes, False)
    for stage in schedule.stages:
        if isinstance(stage.op, ScatterOp):
            _schedule_scatter(context, view_of(context, stage))
    return schedule


def _contractions(
    context: Context, views: Mapping[Stage, View]
) -> dict[View, tuple[Contraction, Tiling]]:
    found = {}
    for view in views.values():
        if view.reduce and not view.in_scan:
            model = Contraction(context, view)
            if (tiling := choose_tiling(model)) is not None:
                found[view] = (model, tiling)
    return found


def _groups(
    context: Context,
    loose: Sequence[View],
    readers: Mapping[Stage, Sequence[Stage]],
    views: Mapping[Stage, View],
) -> list[Group]:
    groups: dict[Stage, Group] = {}
    for view in reversed(loose):
        stage = view.stage
        homes = {groups.get(reader) for reader in readers[stage]}
        home = homes.pop() if len(homes) == 1 else None
        joins = (
            home is not None
            and not (stage.is_output or view.in_scan or home.anchor.in_scan)
            and stage.origin_op not in context.constants
            and home.admit(context, view, [views[reader] for reader in readers[stage]])
        )
        groups[stage] = home if joins and home is not None else Group.around(view)
    return list(dict.fromkeys(groups.values()))


def _schedule_loops(context: Context, view: View, axes: Sequence[Axis], is_root: bool) -> None:
    if view.in_scan:
        axes = axes[1:]
    before = context.choices.cycles
    if view.definition.reducer is None:
        schedule_elementwise(context, view, axes, is_root)
    else:
        schedule_reduction(context, view, axes, is_root)
    if view.stage.origin_op in context.constants:
        context.choices.cycles = before  # it runs once, while compiling


def _schedule_scatter(context: Context, view: View) -> None:
    """Independent axes give threads where they lead, and lanes where they come last."""
    stage = view.stage
    axes = axes_of(view, [each.axis for each in view.definition.domain])
    free = [axis for axis in axes if axis.root.iter_type == IterVar.DataPar]
    cycles = 4.0 * view.points
    if free and free[-1] is axes[-1] and view.write.is_contiguous(axes[-1].root):
        stage.vectorize(stage.split(free.pop().leaf, 4 * context.lanes(view))[1])
    leading = [axis for axis, own in zip(free, axes, strict=False) if axis is own]
    context.charge(
        cycles, context.share(stage, leading) if context.wants_threads(view, cycles) else 1
    )

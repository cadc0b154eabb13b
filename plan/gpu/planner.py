"""The rules for a GPU, in order. Each stage that they leave at the root is one launch."""

from __future__ import annotations

from collections.abc import Mapping

from ...graph.context import Context
from ...graph.dataflow import epilogue_of, readers_of, views_of
from ...graph.inlining import inline_stages
from ...graph.views import View
from ...ir.operation import ComputeOp, ScanOp, ScatterOp
from ...schedule.binding import thread_from_data
from ...schedule.inlining import inlinable_stages
from ...schedule.stage import Stage
from .contraction_shapes import as_contraction, choose_tiling
from .contractions import schedule_contraction, split_depth
from .elementwise import schedule_elementwise
from .reductions import factor_reduction, schedule_reduction
from .rows import find_row_groups, schedule_row_group
from .scatters import schedule_scatter
from .transpositions import schedule_transposition

# The instructions that the fetch of a tile may spend on each element: enough for padding.
_CHEAP_OPERAND = 24


def plan_kernels(context: Context) -> None:
    inline_stages(context)
    views = _compute_views(context)
    if _inline_operands(context, views):
        views = _compute_views(context)
    if [view for view in views.values() if _factor(context, view)]:
        views = _compute_views(context)
    readers, fixed = readers_of(context.schedule), set[View]()
    for view in views.values():
        contraction = as_contraction(context, view)
        if contraction is None or (tiling := choose_tiling(context, contraction)) is None:
            continue
        epilogue = epilogue_of(view, readers[view.stage], views)
        if epilogue is None or epilogue in fixed or not context.flag(view.stage, "epilogue", True):
            epilogue = None
        fixed.update([view] if epilogue is None else [view, epilogue])
        schedule_contraction(context, contraction, tiling, epilogue.tensor if epilogue else None)
    for group in find_row_groups(context, [x for x in views.values() if x not in fixed], readers):
        if group.members:
            schedule_row_group(context, group)
        elif group.anchor.definition.reducer is not None:
            schedule_reduction(context, group.anchor)
        elif not schedule_transposition(context, group.anchor):
            schedule_elementwise(context, group.anchor)
    for stage in context.schedule.stages:
        if isinstance(stage.op, ScatterOp):
            schedule_scatter(context, context.view_of(stage))
        elif isinstance(stage.op, ScanOp):
            stage.env_threads(thread_from_data("blockIdx.x", None))


def _factor(context: Context, view: View) -> bool:
    contraction = as_contraction(context, view)
    if contraction is None:
        return factor_reduction(context, view)
    return split_depth(context, contraction)


def _inline_operands(context: Context, views: Mapping[Stage, View]) -> bool:
    """A contraction evaluates an operand once for each tile, not for each term."""
    schedule, readers = context.schedule, readers_of(context.schedule)
    candidates, is_changed = set(inlinable_stages(schedule)) - context.stored, False
    for view in views.values():
        if as_contraction(context, view) is None:
            continue
        for tensor in view.stage.op.input_tensors:
            stage = schedule[tensor]
            producer, op = views.get(stage), stage.op
            if (
                producer is not None
                and stage in candidates
                and isinstance(op, ComputeOp)
                and op not in context.constants
                and readers[stage] == [view.stage]
                and len(producer.reads) == 1
                and producer.operations <= _CHEAP_OPERAND
                and context.flag(producer.stage, "gather", True)
            ):
                stage.compute_inline()
                context.inliner.definitions.update(dict.fromkeys(op.outputs, op.definition))
                is_changed = True
    return is_changed


def _compute_views(context: Context) -> dict[Stage, View]:
    return {stage: view for stage, view in views_of(context).items() if not view.is_scatter}

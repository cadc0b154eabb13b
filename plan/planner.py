"""`auto_schedule`: from a computation to its kernels, and from each kernel to its best plan."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..graph.body import Node, node_of
from ..graph.canonical import canonicalize
from ..graph.choices import Choices
from ..graph.constants import constant_operations
from ..graph.context import Context
from ..graph.dataflow import epilogue_of, readers_of, views_of
from ..graph.inlining import inline_stages
from ..graph.kernels import Group, alone, cut_into_kernels
from ..graph.layouts import choose_layouts
from ..graph.states import update_states_in_place
from ..graph.views import View
from ..graph.winograd import use_winograd
from ..ir.tensor import IterVar, Tensor
from ..runtime.device_limits import resolve_target
from ..runtime.threads import get_num_threads
from ..schedule.schedule import Schedule, create_schedule
from ..schedule.stage import Stage
from .apply import apply_plan
from .explain import explain_plan
from .exploring import explored
from .factoring import factor_for_threads
from .kernels import best_plans, jobs_of, kernel_cycles, plan_price
from .machine import Machine, machine_of
from .search import ranked_starts

__all__ = ["auto_schedule"]


@dataclass(eq=False)
class Planning:
    """A schedule, with the cycles that it is expected to take and the reasons for it."""

    schedule: Schedule
    cycles: float = 0
    reasons: list[Callable[[], Iterator[str]]] = field(default_factory=list)

    def explanation(self) -> str:
        return "\n\n".join("\n".join(lines()) for lines in self.reasons)


def auto_schedule(
    outputs: Any, target: Any = None, *, constants: Collection[Tensor] = (), winograd: bool = False
) -> Schedule:
    """A fast schedule for one or more tensors, chosen from their structure and the machine.

    `constants` are the placeholders whose values are fixed, so that packing them costs nothing.
    `winograd=True` allows Winograd's method, which rounds differently from the direct sum.
    """
    return plan_computation(outputs, target, constants, get_num_threads(), None, winograd).schedule


def plan_computation(
    outputs: Any,
    target: Any,
    constants: Collection[Tensor],
    threads: int,
    choices: Choices | None = None,
    winograd: bool = False,
) -> Planning:
    """The plans that `choices` selects, or else the cheapest, for so many threads."""
    target, schedule = resolve_target(target), create_schedule(outputs)
    canonicalize(schedule)
    context = Context(schedule, target, threads, choices, constant_operations(schedule, constants))
    if target.is_gpu:
        from .gpu.planner import plan_kernels

        plan_kernels(context)
        return Planning(schedule, context.cycles)
    if winograd:
        use_winograd(context)
        context.constants = constant_operations(schedule, constants)
    machine, planning = machine_of(target, threads), Planning(schedule)
    for group in reversed(_groups(context, machine)):
        plan, cycles = next(iter(best_plans(machine, group.kernel).items()))
        if choices is not None:
            plan = explored(context, machine, group, plan)
            cycles = plan_price(machine, group.kernel, plan).cycles
        apply_plan(context, machine, group, plan)
        if group.nodes[0].result.stage.origin_op not in context.constants:
            planning.cycles += cycles
            planning.reasons.append(partial(explain_plan, machine, group, plan))
    return planning


def _groups(context: Context, machine: Machine) -> list[Group]:
    """The kernels, once the graph has been inlined, factored and laid out."""

    def cut(views: Mapping[Stage, View]) -> list[Group]:
        nodes = _nodes(context, machine, views)
        return cut_into_kernels(context, nodes, partial(kernel_cycles, machine))

    def prices(view: View) -> dict[IterVar, float]:
        ((job, _),) = jobs_of(machine, alone(node_of(context, view).body), ())
        return {
            view.axes[nest.dimensions[nest.vector][-1]]: cycles
            for nest, cycles in reversed(list(ranked_starts(job).items()))
            if nest.vector is not None
        }

    update_states_in_place(context)
    inline_stages(context)
    views = views_of(context)
    if [view for view in views.values() if factor_for_threads(context, view)]:
        views = views_of(context)
    # Layouts are chosen stage by stage, for tensors that are stored whole. Products that run
    # together in the cache as they were written, like those of attention, are left so.
    fusible = [
        view
        for view in views.values()
        if view.is_contraction and not any(x.tensor.op in context.constants for x in view.reads)
    ]
    groups = cut(views) if fusible else []
    fused = (
        x.nodes for x in groups if len(x.nodes) > 1 and any(y.view.is_contraction for y in x.nodes)
    )
    kept = {view.stage for nodes in fused for node in nodes for view in (node.view, node.result)}
    loose = {stage: view for stage, view in views.items() if stage not in kept}
    if choose_layouts(context, loose, readers_of(context.schedule), prices):
        return cut(views_of(context))
    return groups or cut(views)


def _nodes(context: Context, machine: Machine, views: Mapping[Stage, View]) -> list[Node]:
    """A reduction takes its elementwise reader as an epilogue, wherever that costs less."""

    def cycles(node: Node) -> float:
        return kernel_cycles(machine, alone(node.body))

    readers, nodes = readers_of(context.schedule), []
    epilogues: set[View] = set()
    for view in (each for each in views.values() if each not in epilogues):
        may_fuse = view.reduce and view.may_reassociate and not view.in_scan
        reader = epilogue_of(view, readers[view.stage], views) if may_fuse else None
        if reader is not None and reader not in epilogues:
            fused = node_of(context, view, reader)
            pays = view.is_contraction or cycles(fused) <= sum(
                cycles(node_of(context, each)) for each in (view, reader)
            )
            if context.flag(view.stage, "epilogue", pays):
                epilogues.add(reader)
                nodes.append(fused)
                continue
        nodes.append(node_of(context, view))
    return nodes

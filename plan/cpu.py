"""The strategy for a CPU: tiles that stages share in a cache, and a nest for each stage."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

from ..graph.body import Node, node_of
from ..graph.context import Context
from ..graph.dataflow import readers_of, views_of
from ..graph.inlining import inline_stages
from ..graph.kernels import Group, Kernel, alone
from ..graph.layouts import apply_layouts, choose_layouts
from ..graph.periods import split_periods
from ..graph.states import update_states_in_place
from ..graph.views import View
from ..ir.tensor import IterVar
from .apply import apply_plan
from .cost import Price
from .describe import describe_nest, describe_shared
from .exploring import MOST_OPTIONS, chosen, moved
from .factoring import factor_for_threads
from .frame import frame_of
from .kernels import (
    best_nest,
    best_plans,
    jobs_of,
    kernel_cycles,
    plan_price,
    planned,
    sketches,
)
from .machine import machine_of
from .moves import all_moves, neighbours
from .plans import Job, Nest, Plan
from .prefixes import schedule_prefix
from .private_copies import privatize
from .search import best_nests, cycles_of, finished, ranked_starts
from .strategy import Views

_WORTH_A_ROOT = 1.5
_WORTH_A_LAYOUT = 1.15


class CpuStrategy:
    def __init__(self, context: Context):
        self.context, self.machine = context, machine_of(context.target, context.threads)

    def inline(self) -> None:
        update_states_in_place(self.context)
        inline_stages(self.context)

    def factor(self, view: View) -> bool:
        if view.stage.loops.carries:
            schedule_prefix(self.context, view)
            return True
        return (privatize if view.is_scatter else factor_for_threads)(self.context, view)

    def _with_periods(self, view: View) -> View:
        """A stage with split axes runs at the root, so it must gain more than fusing might."""
        if (split := split_periods(view)) is None:
            return view
        whole, parted = (self.cycles(alone(node_of(self.context, x).body)) for x in (view, split))
        pays = parted * (1 if view.stage.is_output else _WORTH_A_ROOT) < whole
        return split if self.context.flag(view.stage, "periods", pays) else view

    def cycles(self, kernel: Kernel) -> float:
        # Stages gain from running together only if they can do so a part at a time.
        has_parts = kernel.tiled or len(kernel.stepped) >= len(kernel.members) - 1
        is_scan = kernel.members[0].body.in_scan
        return kernel_cycles(self.machine, kernel) if has_parts or is_scan else math.inf

    def groups(self, views: Views, cut: Callable[[Views], list[Group]]) -> list[Group]:
        def kernels(views: Views) -> list[Group]:
            return cut({stage: self._with_periods(view) for stage, view in views.items()})

        # Layouts are chosen stage by stage, for tensors that are stored whole. Products that run
        # together in the cache as they were written, like those of attention, are left so.
        context = self.context
        fusible = [
            view
            for view in views.values()
            if view.is_contraction and not any(x.tensor.op in context.constants for x in view.reads)
        ]
        groups = kernels(views) if fusible else []
        fused = (
            x.nodes
            for x in groups
            if len(x.nodes) > 1 and any(y.view.is_contraction for y in x.nodes)
        )
        kept = {view.stage for nodes in fused for x in nodes for view in (x.view, x.result)}
        loose = {stage: view for stage, view in views.items() if stage not in kept}
        count = len(context.schedule.stages)
        choose_layouts(context, loose, readers_of(context.schedule), self._vector_prices)
        if not (orders := context.sizes.orders):
            return groups or kernels(views)
        laid_out = kernels(views_of(context))
        if count == len(context.schedule.stages) and not any(
            x.is_contraction for x in loose.values()
        ):
            # Their prices were not consulted, and the stages may gain more from running together.
            context.sizes.orders = {}
            groups = kernels(views_of(context))
            if self._total(groups) <= _WORTH_A_LAYOUT * self._total(laid_out):
                return groups
            context.sizes.orders = orders
        apply_layouts(context)
        return laid_out

    def _total(self, groups: list[Group]) -> float:
        return sum(self.cycles(group.kernel) for group in groups)

    def _vector_prices(self, view: View) -> dict[IterVar, float]:
        ((job, _),) = jobs_of(self.machine, alone(node_of(self.context, view).body), ())
        return {
            view.axes[nest.dimensions[nest.vector][-1]]: cycles
            for nest, cycles in reversed(list(ranked_starts(job).items()))
            if nest.vector is not None
        }

    def best(self, kernel: Kernel) -> Plan:
        return next(iter(best_plans(self.machine, kernel)))

    def explored(self, group: Group, plan: Plan) -> Plan:
        """The choices are the shared levels, then each member's starting point and moves."""
        machine, kernel = self.machine, group.kernel
        others = {
            describe_shared(group, x.shared, False): x.shared for x in sketches(machine, kernel)
        }
        shared = chosen(self.context, group.units[0].stage, "tiles", plan.shared, others)
        if shared != plan.shared:
            plan, _ = planned(machine, kernel, shared, best_nest)
        members = zip(group.nodes, jobs_of(machine, kernel, plan.shared), plan.nests, strict=True)
        nests = tuple(self._explored_nest(node, job, nest) for node, (job, _), nest in members)
        return plan._replace(nests=nests)

    def _explored_nest(self, node: Node, job: Job, nest: Nest) -> Nest:
        stage, starts = node.view.stage, list(ranked_starts(job))
        # The best start with each vector axis and each set of packs comes first, at any price.
        kinds = {(x.dimensions, x.vector, x.packed): x for x in reversed(starts)}
        starts.sort(key=lambda each: each not in kinds.values())
        rivals = [*best_nests(job), *(finished(job, each) for each in starts[:MOST_OPTIONS])]
        named = {describe_nest(node, job, x, False): x for x in rivals}
        nest = chosen(self.context, stage, "nest", nest, named)
        moves = all_moves(frame_of(job, nest.dimensions))
        own = {name: partial(neighbours, job, move=move) for name, move in moves.items()}
        return moved(self.context, stage, nest, own)

    def price(self, kernel: Kernel, plan: Plan) -> Price:
        return plan_price(self.machine, kernel, plan)

    def apply(self, group: Group, plan: Plan) -> None:
        apply_plan(self.context, self.machine, group, plan)

    def describe(self, group: Group, plan: Plan) -> Iterator[str]:
        if plan.shared:
            yield f"shared: {describe_shared(group, plan.shared)}"
        jobs = jobs_of(self.machine, group.kernel, plan.shared)
        for node, (job, _), nest in zip(group.nodes, jobs, plan.nests, strict=True):
            epilogue = f", then {node.epilogue.name}" if node.epilogue else ""
            yield f"{node.view.name}{epilogue}: {describe_nest(node, job, nest)}"

    def rivals(self, group: Group, plan: Plan) -> dict[str, float]:
        if plan.shared:
            others = sketches(self.machine, group.kernel).items()
            return {
                describe_shared(group, x.shared): y for x, y in others if x.shared != plan.shared
            }
        if len(group.nodes) > 1:
            return {}
        ((job, _),), (node,) = jobs_of(self.machine, group.kernel, ()), group.nodes
        nests = (finished(job, nest) for nest in ranked_starts(job))
        return {
            describe_nest(node, job, x): cycles_of(job, x) for x in nests if x not in plan.nests
        }

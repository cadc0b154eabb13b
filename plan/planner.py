"""`auto_schedule`: from a computation to its kernels, and from each kernel to its best plan."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..graph.body import Node, node_of
from ..graph.canonical import canonicalize, mirror_symmetric
from ..graph.choices import Choices
from ..graph.constants import constant_operations
from ..graph.context import Context
from ..graph.dataflow import epilogue_of, readers_of, views_of
from ..graph.kernels import Group, alone, cut_into_kernels
from ..graph.loops import assume_counters, likely_in_blocks, run_in_blocks, tile_time
from ..graph.partial_updates import isolate_partial_updates, merge_large_scatters
from ..graph.prefixes import carry_prefixes
from ..graph.sizes import Sizes
from ..graph.views import View
from ..graph.wavefronts import reserve_wavefronts, use_wavefronts
from ..graph.winograd import use_winograd
from ..ir.strides import StridePattern
from ..ir.tensor import Tensor
from ..runtime.device_limits import resolve_target
from ..runtime.garbage import fewer_collections
from ..runtime.threads import get_num_threads
from ..schedule.schedule import Schedule, create_schedule
from .beam import Point
from .cpu import CpuStrategy
from .explain import explain_plan, explain_stage
from .sharing import Changes, KernelChoices, SharedPlans
from .strategy import Strategy, Views

__all__ = ["auto_schedule", "explain"]


@dataclass(eq=False)
class Planning:
    """A schedule, with the cycles that it is expected to take and the reasons for it."""

    schedule: Schedule
    cycles: float = 0
    reasons: list[Callable[[], Iterator[str]]] = field(default_factory=list)
    changes: Changes = field(default_factory=Changes)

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


def explain(
    outputs: Any, target: Any = None, *, constants: Collection[Tensor] = (), winograd: bool = False
) -> str:
    """Why `auto_schedule` gives what it does: each kernel's plan, its cost and its rivals."""
    threads = get_num_threads()
    return plan_computation(outputs, target, constants, threads, None, winograd).explanation()


@fewer_collections()
def plan_computation(
    outputs: Any,
    target: Any,
    constants: Collection[Tensor],
    threads: int,
    choices: Choices | None = None,
    winograd: bool = False,
    recorded: KernelChoices | None = None,
    strided: Mapping[Tensor, StridePattern] | None = None,
) -> Planning:
    """The plans that `choices` selects, else the `recorded` ones, else the cheapest.

    `strided` has the inputs and outputs that will be views.
    """
    target, schedule = resolve_target(target), create_schedule(outputs)
    context = Context(schedule, target, threads, choices, sizes=Sizes(strided))
    assume_counters(context)
    merge_large_scatters(context)
    feeding = reserve_wavefronts(context)
    in_blocks = likely_in_blocks(context) | context.in_blocks
    isolate_partial_updates(context, in_blocks)
    tile_time(context, in_blocks)
    assume_counters(context)
    carry_prefixes(context, feeding)
    canonicalize(schedule)
    if not target.is_gpu:
        mirror_symmetric(schedule)
    run_in_blocks(context)
    context.constants = constant_operations(schedule, constants)
    if target.is_gpu:
        from .gpu.strategy import GpuStrategy

        return _plan(context, GpuStrategy(context), recorded or {})
    if winograd:
        use_winograd(context)
        context.constants = constant_operations(schedule, constants)
    return _plan(context, CpuStrategy(context), recorded or {})


def _plan(context: Context, strategy: Strategy[Point], recorded: KernelChoices) -> Planning:
    def cut(views: Views) -> list[Group]:
        return cut_into_kernels(context, _nodes(context, strategy, views), strategy.cycles)

    strategy.inline()
    use_wavefronts(context)
    views = views_of(context)
    if [view for view in views.values() if strategy.factor(view)]:
        views = views_of(context)
    plans = SharedPlans(context, strategy, recorded)
    planning = Planning(context.schedule, changes=plans.changes)
    for stage, (words, cycles) in context.priced.items():
        if stage not in context.unread and stage.origin_op not in context.constants:
            planning.cycles += cycles * context.repeats(stage)
            planning.reasons.append(partial(explain_stage, stage.name, words, cycles))
    for group in reversed(strategy.groups(views, cut)):
        plan, cycles = plans.plan(group), 0.0
        strategy.apply(group, plan)
        if group.nodes[0].result.stage.origin_op not in context.constants:
            cycles = strategy.price(group.kernel, plan).cycles
            cycles *= context.repeats(group.units[0].stage)
            planning.reasons.append(partial(explain_plan, strategy, group, plan))
        planning.cycles += cycles
        plans.count(group, cycles)
    return planning


def _run_together(context: Context, first: View, second: View) -> bool:
    return context.loops_around(first.stage) == context.loops_around(second.stage)


def _nodes(context: Context, strategy: Strategy[Point], views: Views) -> list[Node]:
    """A reduction takes its elementwise reader as an epilogue, wherever that costs less."""

    def cycles(node: Node) -> float:
        return strategy.cycles(alone(node.body))

    readers, nodes = readers_of(context.schedule), []
    epilogues: set[View] = set()
    for view in (each for each in views.values() if each not in epilogues):
        may_fuse = view.reduce and view.may_reassociate and not view.in_scan
        # A reduction of constants is done while compiling, unless it is tied to what is not.
        if may_fuse and view.stage.origin_op in context.constants:
            may_fuse = all(x.origin_op in context.constants for x in readers[view.stage])
        reader = epilogue_of(view, readers[view.stage], views) if may_fuse else None
        if reader is not None and reader not in epilogues and _run_together(context, view, reader):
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

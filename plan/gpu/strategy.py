"""The strategy for a GPU: each kernel is a launch, whose blocks and threads share its axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from ...graph.body import Node, node_of
from ...graph.context import Context
from ...graph.dataflow import readers_of, views_of
from ...graph.inlining import inline_stages
from ...graph.kernels import Group, Kernel
from ...graph.views import View
from ...ir.operation import ComputeOp, ScanOp
from ...schedule.binding import thread_from_data
from ...schedule.inlining import inlinable_stages
from ..cost import Price
from ..exploring import chosen, moved
from ..strategy import Views
from .apply import apply_launch
from .axes import product_dimensions
from .cost import launch_price
from .describe import describe_launch
from .factoring import factor_for_blocks
from .jobs import Job, jobs_of
from .machine import gpu_of
from .moves import all_moves
from .plans import Launch, Plan
from .prefixes import launch_prefix
from .search import best_launch, first_launch, kind_of, ranked_starts

# The instructions that the fetch of a tile may spend on each element: enough for padding.
_CHEAP_OPERAND = 24


class GpuStrategy:
    def __init__(self, context: Context):
        self.context, self.gpu = context, gpu_of(context.target)

    def inline(self) -> None:
        """A product evaluates an operand once for each tile, so a cheap one is inlined too."""
        context, schedule = self.context, self.context.schedule
        inline_stages(context)
        views, readers = views_of(context), readers_of(schedule)
        candidates = set(inlinable_stages(schedule)) - context.stored
        for stage, view in views.items():
            reader = views.get(readers[stage][0]) if len(readers[stage]) == 1 else None
            if (
                stage in candidates
                and isinstance(op := stage.op, ComputeOp)
                and op not in context.constants
                and reader is not None
                and view.tensor in reader.stage.op.input_tensors
                and len(view.reads) == 1
                and view.operations <= _CHEAP_OPERAND
                and reader.reduce
                and product_dimensions(node_of(context, reader).body)
                and context.flag(stage, "gather", True)
            ):
                stage.compute_inline()
                context.inliner.definitions.update(dict.fromkeys(op.outputs, op.definition))

    def factor(self, view: View) -> bool:
        if view.stage.loops.carries:
            launch_prefix(self.context, view)
            return True
        return factor_for_blocks(self.context, self.gpu, view)

    def cycles(self, kernel: Kernel) -> float:
        jobs = jobs_of(self.gpu, kernel)
        return sum(launch_price(job, first_launch(job)).cycles for job in jobs) or math.inf

    def groups(self, views: Views, cut: Callable[[Views], list[Group]]) -> list[Group]:
        return cut(views)

    def best(self, kernel: Kernel) -> Plan:
        return tuple(map(best_launch, jobs_of(self.gpu, kernel)))

    def _launches(self, group: Group, plan: Plan) -> Iterator[tuple[Job, Sequence[Node], Launch]]:
        nodes = iter(group.nodes)
        for job, launch in zip(jobs_of(self.gpu, group.kernel), plan, strict=True):
            yield job, [next(nodes) for _ in job.members], launch

    def explored(self, group: Group, plan: Plan) -> Plan:
        """The choices are each launch's starting point, and then its moves."""
        found = []
        for job, (node, *_), launch in self._launches(group, plan):
            starts = list(ranked_starts(job))
            # The best start of each kind comes first, at any price.
            kinds = {kind_of(job, each): each for each in reversed(starts)}
            starts.sort(key=lambda each: each not in kinds.values())
            named = {describe_launch(node, each, False): each for each in starts}
            start = chosen(self.context, node.view.stage, "launch", launch, named)
            found.append(moved(self.context, node.view.stage, start, all_moves(job)))
        return tuple(found)

    def price(self, kernel: Kernel, plan: Plan) -> Price:
        terms: dict[str, float] = {}
        for price in map(launch_price, jobs_of(self.gpu, kernel), plan):
            terms |= {name: terms.get(name, 0) + cycles for name, cycles in price.terms.items()}
        return Price(sum(terms.values()), terms)

    def apply(self, group: Group, plan: Plan) -> None:
        for job, nodes, launch in self._launches(group, plan):
            apply_launch(self.context.schedule, job, nodes, launch)
        if isinstance((stage := group.units[0].stage).op, ScanOp):
            for scan in (*stage.op.nested_scans, stage.op):
                self.context.schedule[scan].env_threads(thread_from_data("blockIdx.x", None))

    def describe(self, group: Group, plan: Plan) -> Iterator[str]:
        for _, (node, *producers), launch in self._launches(group, plan):
            epilogue = f", then {node.epilogue.name}" if node.epilogue else ""
            yield f"{node.view.name}{epilogue}: {describe_launch(node, launch)}"
            if producers:
                yield f"in each row: {', '.join(x.result.name for x in reversed(producers))}"

    def rivals(self, group: Group, plan: Plan) -> dict[str, float]:
        if len(plan) > 1:
            return {}
        starts = ranked_starts(jobs_of(self.gpu, group.kernel)[0]).items()
        return {describe_launch(group.nodes[0], x): y for x, y in starts if x not in plan}

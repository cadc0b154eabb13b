"""Why a plan was chosen: its price, term by term, and the prices of the plans that lost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..graph.kernels import Group
from .describe import describe_nest, describe_shared
from .kernels import jobs_of, plan_price, sketches
from .machine import Machine
from .plans import Plan
from .search import cycles_of, finished, ranked_starts

_RIVALS = 3
_LEAST_SHARE = 0.01


def shares(terms: Mapping[str, float]) -> str:
    """The terms that matter, from the largest."""
    total, ranked = sum(terms.values()) or 1, sorted(terms.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{name} {x / total:.0%}" for name, x in ranked if x / total >= _LEAST_SHARE)


def explain_plan(machine: Machine, group: Group, plan: Plan) -> Iterator[str]:
    """The lines for one kernel."""
    kernel, nodes = group.kernel, group.nodes
    price, jobs = plan_price(machine, kernel, plan), jobs_of(machine, kernel, plan.shared)
    yield f"kernel {group.units[0].nodes[0].result.name}: {price.cycles:,.0f} cycles"
    yield f"  cost: {shares(price.terms)}"
    if plan.shared:
        yield f"  shared: {describe_shared(group, plan.shared)}"
    for node, (job, _), nest in zip(nodes, jobs, plan.nests, strict=True):
        epilogue = f", then {node.epilogue.name}" if node.epilogue else ""
        yield f"  {node.view.name}{epilogue}: {describe_nest(node, job, nest)}"
    rivals: dict[str, float] = {}
    if plan.shared:
        others = {x: y for x, y in sketches(machine, kernel).items() if x.shared != plan.shared}
        rivals = {describe_shared(group, x.shared): cycles for x, cycles in others.items()}
    elif len(nodes) == 1:
        job = jobs[0][0]
        nests = (finished(job, nest) for nest in ranked_starts(job))
        rivals = {
            describe_nest(nodes[0], job, x): cycles_of(job, x) for x in nests if x not in plan.nests
        }
    for text, cycles in sorted(rivals.items(), key=lambda pair: pair[1])[:_RIVALS]:
        yield f"  rejected at {cycles / price.cycles:.2f}x: {text}"

"""Offering a kernel's other plans as choices, so that the tuner and the fuzzer can take them.

They choose the shared levels, then each member's starting point, and then any of the moves.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from ..graph.body import Node
from ..graph.context import Context
from ..graph.kernels import Group
from ..schedule.stage import Stage
from .describe import describe_nest, describe_shared
from .frame import frame_of
from .kernels import best_nest, jobs_of, planned, serial, sketches
from .machine import Machine
from .moves import all_moves, neighbours
from .plans import Job, Nest, Plan
from .search import best_nests, finished, ranked_starts

Item = TypeVar("Item")

_MOST_OPTIONS = 10
_UNCHANGED = "as planned"


def _chosen(
    context: Context, stage: Stage, name: str, default: Item, others: Mapping[str, Item]
) -> Item:
    options = [key for key, each in others.items() if each != default][:_MOST_OPTIONS]
    return others.get(context.pick(stage, name, _UNCHANGED, options), default)


def explored(context: Context, machine: Machine, group: Group, best: Plan) -> Plan:
    kernel, plan = group.kernel, best
    others = {describe_shared(group, x.shared, False): x.shared for x in sketches(machine, kernel)}
    shared = _chosen(context, group.units[0].stage, "tiles", best.shared, others)
    if shared != best.shared:
        plan = planned(machine, kernel, serial(shared), best_nest)
    members = zip(group.nodes, jobs_of(machine, kernel, plan.shared), plan.nests, strict=True)
    nests = tuple(_explored_nest(context, node, job, nest) for node, (job, _), nest in members)
    return plan._replace(nests=nests)


def _explored_nest(context: Context, node: Node, job: Job, nest: Nest) -> Nest:
    stage, starts = node.view.stage, list(ranked_starts(job))
    # The best start with each vector axis and each set of packs comes first, however it is priced.
    kinds = {(x.dimensions, x.vector, x.packed): x for x in reversed(starts)}
    starts.sort(key=lambda each: each not in kinds.values())
    rivals = [*best_nests(job), *(finished(job, each) for each in starts[:_MOST_OPTIONS])]
    nest = _chosen(
        context, stage, "nest", nest, {describe_nest(node, job, x, False): x for x in rivals}
    )
    for name, move in all_moves(frame_of(job, nest.dimensions)).items():
        options = {label: moved for moved, label in neighbours(job, nest, move).items()}
        nest = _chosen(context, stage, name, nest, options)
    return nest

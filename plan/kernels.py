"""The price of a whole kernel, and the search for its plan."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from ..graph.kernels import Kernel, kernel_of
from ..graph.sizes import ceiling
from .cost import LEAST_PARALLEL_CYCLES, Price, nest_price, on_threads, overlapping
from .machine import Machine
from .plans import Job, Nest, Plan
from .search import best_nests, cycles_of, first_nest
from .tiling import Box, Shared, boxes_of, is_attached, shared_levels, working_set
from .transfers import transfers_of

# A nest for a job, and its cycles.
Search = Callable[[Job], tuple[Nest, float]]

# Cycles to find a box's bounds and enter its loops.
_BOX_CYCLES = 12
_STORE_FORWARDING = 5
# A sketch takes the side of a box that is cut as one of these.
_ROUGH_EXTENTS = (1, 2, 4, 16, 64, 512)
# A large kernel should have tasks, in case it is called with more threads than it is planned for.
_NO_TASKS = 1.03
_FINALISTS = 2
_CLOSE = 1.15
# A kind of tiling that costs this much more than the best is not tried with more members.
_OUTCLASSED = 1.3


@lru_cache(maxsize=4096)
def jobs_of(machine: Machine, kernel: Kernel, shared: Shared) -> list[tuple[Job, Box]]:
    boxes, has_scratch = boxes_of(kernel, shared), is_attached(shared)
    level, jobs = machine.level_of(working_set(machine, kernel.members, boxes)), []
    cut = {axis for each in shared for axis in each.order}
    shapes = {}
    for member, box in list(zip(kernel.members, boxes, strict=True))[:0:-1] if has_scratch else ():
        shape = list(box.stored[: member.body.spatial] or box.stored[:1])
        if member.repeats > 1:
            shape[member.time] = member.rows
        shapes[member.tensors[-1]] = tuple(shape)
    for place, (member, box) in enumerate(zip(kernel.members, boxes, strict=True)):
        axes = sum(1 << n for n, x in enumerate(member.reaches) if x is not None and x.axis in cut)
        if kernel.step is not None and kernel.step.member == place and kernel.step_axis in cut:
            axes |= 1 << kernel.step.axis
        if shared and shared[0].skews and member.repeats > 1:
            axes = 0b10
        # The anchor's tiles have a constant size. Those of the others are for lowering to find.
        is_anchor = has_scratch and not place
        static = member.body.static | axes if is_anchor else member.body.static & ~axes
        whole = (1 << len(box.extents)) - 1 & ~axes
        scratch = tuple((n, shapes[x]) for n, x in enumerate(member.tensors) if x in shapes)
        job = Job(machine, member.body, box.extents, static, whole, level, not has_scratch, scratch)
        jobs.append((job, box))
    return jobs


def _box_cycles(job: Job, cycles: float) -> float:
    """A box waits for the one before it, which for a scan is the same elements' previous step."""
    if job.body.in_scan:
        return overlapping(cycles, job.body.latency + _STORE_FORWARDING)
    return cycles + _BOX_CYCLES + job.body.latency / 2


def _work(
    machine: Machine, kernel: Kernel, plan: Plan, cycles: Sequence[float]
) -> tuple[float, float]:
    """From the cycles of each member's box: those of all the boxes, and what transfers add."""
    jobs = jobs_of(machine, kernel, plan.shared)
    transfers = transfers_of(machine, kernel, plan.shared, [x for _, x in jobs], jobs[0][0].level)
    own = [_box_cycles(job, each) * box.runs for (job, box), each in zip(jobs, cycles, strict=True)]
    moving = [
        each / machine.threads if nest.blocks.is_parallel else each
        for each, nest in zip(transfers.moving, plan.nests, strict=True)
    ]
    in_turn, together = sum(map(overlapping, own, moving)), overlapping(sum(own), sum(moving))
    total = transfers.waiting + in_turn + transfers.hidden * (together - in_turn)
    return sum(own), total - sum(own)


def _elapsed(machine: Machine, kernel: Kernel, shared: Shared, work: float) -> float:
    if not (shared and shared[0].is_parallel):
        is_large = is_attached(shared) and work > LEAST_PARALLEL_CYCLES
        return work * _NO_TASKS if is_large else work
    tasks = math.prod(ceiling(kernel.extents[n], shared[0].steps[n]) for n in shared[0].order)
    return on_threads(machine, work, tasks, any(x.body.is_uneven for x in kernel.members))


@lru_cache(maxsize=1024)
def plan_price(machine: Machine, kernel: Kernel, plan: Plan) -> Price:
    terms: dict[str, float] = defaultdict(float)
    cycles = []
    for (job, box), nest in zip(jobs_of(machine, kernel, plan.shared), plan.nests, strict=True):
        price = nest_price(job, nest)
        cycles.append(price.cycles)
        for name, each in price.terms.items():
            terms[name] += each * box.runs
        terms["latency"] += (_box_cycles(job, price.cycles) - price.cycles) * box.runs
    work, terms["inputs and results"] = _work(machine, kernel, plan, cycles)
    return Price(_elapsed(machine, kernel, plan.shared, work + terms["inputs and results"]), terms)


def _rough(extent: int) -> int:
    return next((x for x in _ROUGH_EXTENTS if extent < 2 * x), _ROUGH_EXTENTS[-1])


def _typical(job: Job) -> Job:
    """A map's best start hardly depends on its box, so one search serves most of them."""
    if job.body.accumulators or job.body.in_scan:
        return job
    extents = tuple(
        x if job.whole >> axis & 1 or x == 1 else 64 if x >= 16 else 4
        for axis, x in enumerate(job.extents)
    )
    return job._replace(extents=extents, level=0, scratch=())


def _sketch(job: Job) -> tuple[Nest, float]:
    """The best start for a box of roughly this size, so that the search is seldom repeated."""
    if job.is_root:
        return (nest := first_nest(job)), cycles_of(job, nest)
    extents = tuple(x if job.whole >> axis & 1 else _rough(x) for axis, x in enumerate(job.extents))
    # Rows of scratch are close together, whatever their exact length.
    kept = {x for axis, x in enumerate(job.extents) if job.whole >> axis & 1}
    scratch = tuple(
        (tensor, tuple(x if x in kept else _rough(x) for x in shape))
        for tensor, shape in job.scratch
    )
    rough = job._replace(extents=extents, static=job.static & job.whole, scratch=scratch)
    cycles = cycles_of(rough, nest := first_nest(_typical(rough)))
    for place, axes in enumerate(nest.dimensions):
        step = nest.tiles.steps[place]
        step = min(step, job.machine.lanes(job.body.itemsize)) if place == nest.vector else step
        real, taken = (math.prod(each.extents[axis] for axis in axes) for each in (job, rough))
        cycles *= ceiling(real, step) / ceiling(taken, step)
    return nest, cycles


def best_nest(job: Job) -> tuple[Nest, float]:
    return next(iter(best_nests(job).items()))


def planned(machine: Machine, kernel: Kernel, shared: Shared, search: Search) -> tuple[Plan, float]:
    """The plan with these shared levels, on threads if it is worth them, and its cycles."""
    shared = tuple(level._replace(is_parallel=False) for level in shared)
    nests, cycles = zip(*(search(job) for job, _ in jobs_of(machine, kernel, shared)), strict=True)
    work = sum(_work(machine, kernel, Plan(shared, nests), cycles))
    has_tasks = is_attached(shared) and shared[0].order and kernel.step_axis not in shared[0].order
    if has_tasks and work > LEAST_PARALLEL_CYCLES:
        shared = (shared[0]._replace(is_parallel=True), *shared[1:])
    return Plan(shared, nests), _elapsed(machine, kernel, shared, work)


def _ranked(plans: Iterable[tuple[Plan, float]]) -> dict[Plan, float]:
    return dict(sorted(plans, key=lambda pair: pair[1]))


def _kind(shared: Shared) -> tuple[tuple[int, ...], ...]:
    return tuple(level.order for level in shared)


@lru_cache(maxsize=1024)
def sketches(machine: Machine, kernel: Kernel) -> Mapping[Plan, float]:
    """A plan for each way to interleave the members, from the cheapest to the dearest."""
    candidates = shared_levels(machine, kernel)
    if len(kernel.members) > 3 and all(x.repeats == 1 for x in kernel.members) and not kernel.step:
        fewer = kernel_of(kernel.members[:-1], None, None)
        if fewer.tiled == kernel.tiled and not any(x.body.in_scan for x in kernel.members):
            known, limit = sketches(machine, fewer), _OUTCLASSED * kernel_cycles(machine, fewer)
            lost = {_kind(x) for x in shared_levels(machine, fewer)}
            lost -= {_kind(plan.shared) for plan, cycles in known.items() if cycles <= limit}
            candidates = [each for each in candidates if _kind(each) not in lost] or candidates
    return _ranked(planned(machine, kernel, each, _sketch) for each in candidates)


def kernel_cycles(machine: Machine, kernel: Kernel) -> float:
    return next(iter(sketches(machine, kernel).values()), math.inf)


@lru_cache(maxsize=1024)
def best_plans(machine: Machine, kernel: Kernel) -> Mapping[Plan, float]:
    """The leading sketches with their nests searched in full, cheapest first."""
    limit = _CLOSE * kernel_cycles(machine, kernel)
    close = [plan for plan, cycles in sketches(machine, kernel).items() if cycles <= limit]
    return _ranked(planned(machine, kernel, x.shared, best_nest) for x in close[:_FINALISTS])

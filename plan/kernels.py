"""The price of a whole kernel, and the search for its plan."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from ..graph.body import Window
from ..graph.kernels import Kernel
from ..graph.sizes import ceiling
from .cost import LEAST_PARALLEL_CYCLES, Price, nest_price, on_threads, overlapping
from .machine import Machine
from .plans import WHOLE, Job, Nest, Plan
from .search import best_nests, cycles_of, first_nest
from .tiling import Box, Shared, boxes_of, shared_levels, window_footprint, working_set
from .traffic import bytes_of, restart_cycles

# Cycles to find a box's bounds and enter its loops.
_BOX_CYCLES = 12
_STORE_FORWARDING = 5
_PREFETCHED_CYCLES = 3000
_ROUGH_EXTENT = 64
_FINALISTS = 2
_CLOSE = 1.15


@lru_cache(maxsize=4096)
def jobs_of(machine: Machine, kernel: Kernel, shared: Shared) -> list[tuple[Job, Box]]:
    boxes = boxes_of(kernel, shared)
    level, jobs = machine.level_of(working_set(machine, kernel.members, boxes)), []
    cut = {axis for each in shared for axis in each.order}
    shapes = {
        member.tensors[-1]: (member.rows, *box.stored[1 : member.body.spatial])
        if member.repeats > 1
        else box.stored[: member.body.spatial]
        for member, box in reversed(list(zip(kernel.members, boxes, strict=True))[1:])
        if shared
    }
    for place, (member, box) in enumerate(zip(kernel.members, boxes, strict=True)):
        axes = sum(1 << n for n, x in enumerate(member.reaches) if x is not None and x.axis in cut)
        if kernel.step is not None and kernel.step.member == place and kernel.step_axis in cut:
            axes |= 1 << kernel.step.axis
        # The anchor's tiles have a constant size. Those of the others are for lowering to find.
        static = member.body.static & ~axes if place else member.body.static | axes
        whole = (1 << len(box.extents)) - 1 & ~axes
        scratch = tuple((n, shapes[x]) for n, x in enumerate(member.tensors) if x in shapes)
        job = Job(machine, member.body, box.extents, static, whole, level, not shared, scratch)
        jobs.append((job, box))
    return jobs


def _fetching(machine: Machine, kernel: Kernel, shared: Shared) -> list[tuple[float, float]]:
    """For each member, the cycles to move the kernel's own inputs and results, and to wait."""
    if not shared and all(member.repeats == 1 for member in kernel.members):
        return [(0, 0)] * len(kernel.members)  # their nests have paid for it
    jobs, line = jobs_of(machine, kernel, shared), machine.line_bytes
    made = {member.tensors[-1] for member in kernel.members[bool(shared) :]}
    # A scan's rows pass through memory too, if it keeps them all.
    inside = made if shared else {x.tensors[-1] for x in kernel.members if x.rows < x.repeats}
    # Each tensor is fetched by the earliest of the members that read the most of it.
    first: dict[int, tuple[int, Window]] = {}
    totals: dict[int, float] = {}
    for place, (member, (_, box)) in enumerate(zip(kernel.members, jobs, strict=True)):
        for window in (member.body.write, *member.body.reads):
            if (tensor := member.tensors[window.tensor]) not in inside:
                size = box.runs * bytes_of(window_footprint(machine, window, box.extents), line)
                if (size := min(size, window.tensor_bytes)) >= 0.9 * totals.get(tensor, 0):
                    first[tensor], totals[tensor] = (place, window), size
    far, near = machine.level_of(sum(totals.values())), jobs[0][0].level
    cycles = [(0.0, 0.0)] * len(jobs)
    for tensor, (place, window) in first.items() if far > near else ():
        size, box = totals[tensor], jobs[place][1]
        footprint = window_footprint(machine, window, box.extents)
        size *= 1.4 * window.accesses if window is kernel.members[place].body.write else 1
        moving = size / machine.memories[far].bytes_per_cycle
        # The next tile continues a single run, but rows that were cut start afresh.
        is_continued = footprint.rows <= 32 and (footprint.run >= size / box.runs / 1.5)
        is_whole_row = footprint.run >= window.itemsize * (
            window.indices[-1].extent if window.indices else 1
        )
        waiting = (
            0 if is_continued and is_whole_row else size * restart_cycles(machine, far, footprint)
        )
        if place in kernel.stepped and kernel.step_axis in shared[-1].order:
            # Every tile goes through all the steps again, by when the first have left the cache.
            outer = boxes_of(kernel, (*shared[:-1], shared[-1].with_step(kernel.step_axis, WHOLE)))
            own = bytes_of(window_footprint(machine, window, outer[place].extents), line)
            if (middle := machine.level_of(2 * own)) > near:
                again = box.runs * bytes_of(footprint, line) - size
                moving += max(again, 0) / machine.memories[middle].bytes_per_cycle
        cycles[place] = (cycles[place][0] + moving, cycles[place][1] + waiting)
    return cycles


def _tasks(kernel: Kernel, shared: Shared) -> int:
    level = shared[0]
    return math.prod(
        ceiling(kernel.extents[n], level.steps[n]) for n in level.order if n != kernel.step_axis
    )


def _box_cycles(job: Job, cycles: float) -> float:
    """A box waits for the one before it, which for a scan is the same elements' previous step."""
    if job.body.in_scan:
        return overlapping(cycles, job.body.latency + _STORE_FORWARDING)
    return cycles + _BOX_CYCLES + job.body.latency / 2


def _cycles(machine: Machine, kernel: Kernel, plan: Plan) -> tuple[float, float]:
    """The kernel's time, and the part of its work that goes on its own inputs and results."""
    jobs, fetching = jobs_of(machine, kernel, plan.shared), _fetching(machine, kernel, plan.shared)
    work = in_turn = all_moving = all_waiting = 0.0
    for (job, box), nest, (moving, waiting) in zip(jobs, plan.nests, fetching, strict=True):
        own = _box_cycles(job, cycles_of(job, nest)) * box.runs
        if nest.blocks.is_parallel:
            moving, waiting = moving / machine.threads, waiting / machine.threads
        work, in_turn = work + own, in_turn + overlapping(own, moving)
        all_moving, all_waiting = all_moving + moving, all_waiting + waiting
    # Prefetchers run a little ahead, so one member's transfers overlap the work of the others only
    # as far as a tile's share of them is small.
    burst = all_moving / min(box.runs for _, box in jobs)
    ahead = _PREFETCHED_CYCLES / (_PREFETCHED_CYCLES + burst)
    total = all_waiting + in_turn + ahead * (overlapping(work, all_moving) - in_turn)
    memory = total - work
    if plan.shared and plan.shared[0].is_parallel:
        is_uneven = any(member.body.is_uneven for member in kernel.members)
        total = on_threads(machine, total, _tasks(kernel, plan.shared), is_uneven)
    return total, memory


def plan_price(machine: Machine, kernel: Kernel, plan: Plan) -> Price:
    terms: dict[str, float] = defaultdict(float)
    for (job, box), nest in zip(jobs_of(machine, kernel, plan.shared), plan.nests, strict=True):
        price = nest_price(job, nest)
        for name, cycles in price.terms.items():
            terms[name] += cycles * box.runs
        terms["latency"] += (_box_cycles(job, price.cycles) - price.cycles) * box.runs
    cycles, terms["inputs and results"] = _cycles(machine, kernel, plan)
    return Price(cycles, terms)


def _sketch(job: Job) -> Nest:
    """A good nest, found for a box of roughly this size so that the search is seldom repeated."""
    if job.is_root:
        return first_nest(job)

    def rough(extent: int) -> int:
        return min(1 << (extent.bit_length() - 1), _ROUGH_EXTENT)

    extents = tuple(x if job.whole >> axis & 1 else rough(x) for axis, x in enumerate(job.extents))
    # Rows of scratch are short and close together, whatever their exact length.
    kept = {x for axis, x in enumerate(job.extents) if job.whole >> axis & 1}
    scratch = tuple(
        (tensor, tuple(x if x in kept else rough(x) for x in shape))
        for tensor, shape in job.scratch
    )
    static, level = job.static & job.whole, min(job.level, 1)
    return first_nest(job._replace(extents=extents, static=static, level=level, scratch=scratch))


def best_nest(job: Job) -> Nest:
    return next(iter(best_nests(job)))


def planned(
    machine: Machine, kernel: Kernel, shared: Shared, search: Callable[[Job], Nest]
) -> Plan:
    """The plan with these shared levels, on threads if it is worth them."""
    plan = Plan(shared, tuple(search(job) for job, _ in jobs_of(machine, kernel, shared)))
    if not shared or not set(shared[0].order) - {kernel.step_axis}:
        return plan
    if _cycles(machine, kernel, plan)[0] <= LEAST_PARALLEL_CYCLES:
        return plan
    return plan._replace(shared=(shared[0]._replace(is_parallel=True), *shared[1:]))


def _ranked(machine: Machine, kernel: Kernel, plans: Sequence[Plan]) -> dict[Plan, float]:
    prices = ((plan, _cycles(machine, kernel, plan)[0]) for plan in plans)
    return dict(sorted(prices, key=lambda pair: pair[1]))


@lru_cache(maxsize=1024)
def sketches(machine: Machine, kernel: Kernel) -> Mapping[Plan, float]:
    """A plan for each way to interleave the members, from the cheapest to the dearest."""
    candidates = shared_levels(machine, kernel)
    return _ranked(machine, kernel, [planned(machine, kernel, x, _sketch) for x in candidates])


def kernel_cycles(machine: Machine, kernel: Kernel) -> float:
    return next(iter(sketches(machine, kernel).values()), math.inf)


def serial(shared: Shared) -> Shared:
    return tuple(level._replace(is_parallel=False) for level in shared)


@lru_cache(maxsize=1024)
def best_plans(machine: Machine, kernel: Kernel) -> Mapping[Plan, float]:
    """The leading sketches with their nests searched in full, cheapest first."""
    limit = _CLOSE * kernel_cycles(machine, kernel)
    close = [plan for plan, cycles in sketches(machine, kernel).items() if cycles <= limit]
    plans = [planned(machine, kernel, serial(x.shared), best_nest) for x in close[:_FINALISTS]]
    return _ranked(machine, kernel, plans)

"""The cost function: the cycles that a plan takes, term by term."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from ..graph.sizes import ceiling
from .frame import Frame, Loops, frame_of
from .issue import Issue
from .legality import LARGEST_BODY
from .machine import Machine
from .plans import Job, Nest
from .traffic import traffic_of

# Below this many cycles, handing work to other threads costs more than it saves.
LEAST_PARALLEL_CYCLES = 20_000
_LAUNCH_CYCLES = 4_000
_TASK_CYCLES = 20
# Longer code takes longer to compile and to fetch, so it must win by this much an instruction,
# and by several times that in a stage that is over in fewer cycles than these.
_CODE_SIZE = 1e-4
_BRIEF_CYCLES = 1_000_000
# Cycles to store a vector of a pack, and to transpose one.
_PACKED_VECTOR = 1
_TRANSPOSED_VECTOR = 4
# How well computing and waiting overlap. These were fitted to measured plans.
_SHARPNESS = 2.2
_FURTHER_ROW = 0.06
_HIDDEN_WAIT = 0.5
_EXPOSED_WORK = 0.15


class Price(NamedTuple):
    """`terms` add up to the work of all threads, and `cycles` is the time until the last ends."""

    cycles: float
    terms: Mapping[str, float]


def overlapping(*cycles: float) -> float:
    """The time of things that go on at once, which is somewhat more than that of the slowest."""
    return float(sum(each**_SHARPNESS for each in cycles) ** (1 / _SHARPNESS))


def on_threads(machine: Machine, cycles: float, tasks: int, is_uneven: bool) -> float:
    """The time until the last of so many tasks ends."""
    if machine.threads == 1:
        # The kernel may be called with more threads than it was planned for.
        return cycles * (1 + 0.01 / tasks) + _TASK_CYCLES * tasks
    # Threads never run quite alike, so the last task ends late by a part of its length.
    rounds = ceiling(tasks, machine.threads) + (0.6 if is_uneven else 0.05)
    return (cycles / tasks + _TASK_CYCLES) * min(rounds, tasks) + _LAUNCH_CYCLES


def _packing_cycles(frame: Frame, nest: Nest, loops: Loops, operand: int) -> float:
    """The instructions that fill a pack, whose innermost dimension is that of the tile."""
    if frame.body.operands[operand].is_constant and operand in nest.packed_ahead:
        return 0
    used, tile = frame.operands[operand], nest.tiles.steps
    depth = loops.blocks if operand in nest.blocks.placed else 0
    elements = loops.runs[depth] * math.prod(loops.sizes[depth][n] for n in used)
    last = nest.vector if nest.vector in used else max(used, key=tile.__getitem__, default=None)
    if last is None:
        return 0
    work = sum(x.instructions.total for x in frame.body.works if x.operand == operand) / 2
    lanes = min(frame.machine.lanes(frame.body.operands[operand].itemsize), tile[last], 16)
    cycles = (_PACKED_VECTOR + work) / lanes
    for stream in (x for x in frame.reads if x.window.operand == operand):
        stride = stream.strides[last]
        if stride is not None and abs(stride) <= 4:
            cycles += (1 + max(abs(stride), 1)) / lanes
        else:
            cycles += (
                _TRANSPOSED_VECTOR / lanes if any(stream.strides[n] == 1 for n in used) else 1.5
            )
    return elements * cycles


def _code_size(frame: Frame, nest: Nest, instructions: float, cycles: float) -> float:
    """Each border and each ragged end has its own copy of the loop's body."""
    job, copies = frame.job, 1.0
    for n, mask in enumerate(frame.masks):
        if job.body.bordered & mask:
            copies += 2 if n == nest.vector else 1
        elif frame.extents[n] % nest.tiles.steps[n] or not frame.static[n]:
            copies += 0.5 * (nest.tiles.steps[n] > 1)
    whole = math.inf if job.body.in_scan else cycles * job.body.points / math.prod(job.extents)
    instructions = min(instructions, LARGEST_BODY)  # only one with no shorter form is longer
    return cycles * _CODE_SIZE * instructions * copies * min(1 + _BRIEF_CYCLES / (whole + 1), 4)


def nest_price(job: Job, nest: Nest, limit: float = math.inf) -> Price:
    """If its instructions alone take more than `limit` cycles, the other terms are left out."""
    frame = frame_of(job, nest.dimensions)
    loops = frame.loops(nest)
    issue = Issue(frame, nest, loops)
    terms = issue.terms()
    if (computing := sum(terms.values())) > limit:
        return Price(computing, terms)
    traffic = traffic_of(frame, nest, loops)
    # Each further row that a sweep writes at once is another stream for the prefetchers to keep up.
    rows = math.prod(nest.tiles.steps[n] for n in frame.spatial[:-1] if n != nest.vector)
    crowding = (
        1 if loops.barrier < len(loops.dimensions) or rows > 4 else 1 + _FURTHER_ROW * (rows - 1)
    )
    near, *far = (cycles * crowding for cycles in traffic.overlapped)
    # A core works ahead while it waits for the start of a run, if it has anything to do.
    hidden = min(traffic.stalls, computing) * _HIDDEN_WAIT
    # Fewer instructions for each line let a core keep more lines in flight.
    waiting = (
        overlapping(computing, near, sum(far))
        - computing
        + _EXPOSED_WORK * min(computing, sum(far))
    )
    if moved := near**3 + sum(far) ** 3:
        terms[job.machine.memories[1].name] = waiting * near**3 / moved
        for memory, cycles in zip(job.machine.memories[2:], far, strict=True):
            terms[memory.name] = waiting * sum(far) ** 2 * cycles / moved
    terms["short runs"] = traffic.stalls - hidden
    packing = sum(_packing_cycles(frame, nest, loops, operand) for operand in nest.packed)
    terms["packing"] = overlapping(packing, traffic.packing) * 1.2
    terms["code size"] = _code_size(frame, nest, issue.inner.total / issue.iterations, computing)
    cycles = sum(terms.values())
    if nest.blocks.is_parallel:
        cycles = on_threads(job.machine, cycles, frame.tasks(nest), job.body.is_uneven)
    return Price(cycles, terms)

"""The cost function's second half: what a nest moves between the levels of memory.

Data is reused across the iterations of a loop if one iteration's footprint fits in the cache. What
misses is then the footprint of that loop, once for each time that the loop runs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..graph.body import NO_OPERAND
from ..graph.footprint import Footprint
from .frame import Frame, Loops, Stream
from .machine import Machine, Memory
from .plans import Nest

# The prefetchers follow this many runs at once.
_FOLLOWED_RUNS = 32
_MISSES_IN_FLIGHT = 8
# A core's own window of instructions reaches about this many lines ahead.
_LINES_AHEAD = 16
_PAGE_BYTES = 4096
# What a run loses beyond the memory's latency: in a new page, and for each doubling of its length.
_NEW_PAGE = 4
_RAMP = 0.45
# A line that is written is first read, though the two overlap in part.
WRITE_ALLOCATION = 1.4
# Passes over memory for a whole copy, whose last lines are still at hand when it is read.
_COPY = 2
# A cache starts to miss when it is this full, and keeps nothing at twice that.
_FULL = 0.6


class Flow(NamedTuple):
    """One tensor's footprint at each depth, and the depths between which the loops touch it."""

    footprints: Sequence[Footprint]
    weight: float = 1
    first: int = 0  # outside this depth it is scratch, which is made again in the same place
    is_cold: bool = False  # whether it starts beyond the second level, wherever the others do
    is_packed: bool = False  # whether a pack reads it, at the depth of its last footprint


class Traffic(NamedTuple):
    overlapped: list[float]  # cycles of each memory beyond the first, while the loops compute
    stalls: float
    packing: float  # cycles while the packs wait for their sources


def bytes_of(footprint: Footprint, line: int) -> float:
    """In whole cache lines. A run starts anywhere in its first."""
    return footprint.rows * max(footprint.run + line / 2, line)


def restart_cycles(machine: Machine, level: int, footprint: Footprint) -> float:
    """For each byte. A longer run loses more at its start, as the prefetchers speed up, and the
    waits of runs that start together overlap."""
    lines = max(footprint.run / machine.line_bytes, 1)
    ramp = 1 + _RAMP * min(math.log2(lines), 3) if level > 1 else 1
    # The prefetchers and address translation follow only so many pages.
    if footprint.rows > _FOLLOWED_RUNS and footprint.pitch >= _PAGE_BYTES * (level - 0.5):
        ramp = max(ramp, _NEW_PAGE / level**0.5 / max(lines / 4, 1))
    together = min(footprint.rows * max(_LINES_AHEAD / lines, 1), _MISSES_IN_FLIGHT)
    return machine.memories[level].latency * ramp / (together * lines * machine.line_bytes)


def _occupied(footprint: Footprint, memory: Memory, line: int) -> float:
    """Rows a power of two apart crowd into few sets, and count as the room that they block."""
    spacing = (
        math.gcd(footprint.pitch, memory.way_bytes) if footprint.pitch and memory.way_bytes else 0
    )
    if footprint.rows <= 8:
        spacing = 0
    return footprint.rows * max(footprint.run + line / 2, line, spacing)


def _flows(frame: Frame, nest: Nest, loops: Loops) -> list[Flow]:
    flows, body = [], frame.body

    def walk(stream: Stream, sizes: Sequence[Sequence[float]]) -> list[Footprint]:
        return [frame.footprint(stream, each) for each in sizes]

    for stream in frame.reads:
        operand = stream.window.operand
        if operand in nest.blocks.placed:
            flows.append(Flow(walk(stream, loops.sizes[: loops.blocks + 1]), is_packed=True))
        elif operand in nest.packed_ahead:
            if not body.operands[operand].is_constant:
                flows.append(Flow(walk(stream, loops.sizes[:1]), _COPY, is_packed=True))
        else:
            last = loops.barrier if stream.window.is_late else len(loops.sizes)
            is_cold = operand != NO_OPERAND and body.operands[operand].is_cold
            flows.append(Flow(walk(stream, loops.sizes[: last + 1]), is_cold=is_cold))
    for operand in nest.packed:
        first = loops.blocks if operand in nest.blocks.placed else 0
        used, itemsize = frame.operands[operand], body.operands[operand].itemsize
        sizes = [loops.sizes[max(depth, first)] for depth in range(len(loops.sizes))]
        runs = [Footprint(1, itemsize * math.prod([x[n] for n in used])) for x in sizes]
        first += operand in nest.blocks.placed
        flows.append(Flow(runs, first=first, is_cold=body.operands[operand].is_cold))
    last = loops.barrier if body.may_accumulate else len(loops.sizes)
    weight = frame.write.window.accesses * (1 if nest.streams else WRITE_ALLOCATION)
    return [*flows, Flow(walk(frame.write, loops.sizes[: last + 1]), weight)]


def _reuse(flows: Sequence[Flow], depths: int, memory: Memory, line: int) -> list[float]:
    """For each depth, the share of the accesses for which it is the outermost that fits."""
    shares, kept = [], 0.0
    for depth in range(depths):
        size = 0.0
        for flow in flows:
            if depth < len(flow.footprints):
                size += _occupied(flow.footprints[depth], memory, line)
        fits = min(2 - size / (_FULL * memory.capacity), 1)
        shares.append(max(fits - kept, 0))
        if (kept := max(fits, kept)) >= 1:
            return shares
    return [*shares, 1 - kept]  # not even the innermost loop reuses a line


def _followed(flow: Flow) -> Footprint:
    """The runs as the prefetchers see them."""
    followed = flow.footprints[-1]
    for footprint in reversed(flow.footprints):
        if footprint.rows > _FOLLOWED_RUNS:
            is_short = followed.run <= _LINES_AHEAD * 32
            return footprint._replace(run=followed.run) if is_short else followed
        followed = footprint
    return followed


def _evictions(frame: Frame, nest: Nest, loops: Loops) -> float:
    """A block's source passes through the second level, and pushes out a pack that is too large."""
    _, second, third, *_ = frame.machine.memories
    size = sum(
        frame.body.operands[n].itemsize
        * math.prod(loops.sizes[loops.blocks][x] for x in frame.operands[n])
        for n in nest.blocks.placed
    )
    lost = min(max(2 * size / (_FULL * second.capacity) - 1, 0), 1)
    return lost * size * loops.runs[loops.blocks] * (1 + WRITE_ALLOCATION) / third.bytes_per_cycle


def traffic_of(frame: Frame, nest: Nest, loops: Loops) -> Traffic:
    machine, flows = frame.machine, _flows(frame, nest, loops)
    memories, line = machine.memories, machine.line_bytes
    reuse = [_reuse(flows, len(loops.sizes), memory, line) for memory in memories[:-1]]
    overlapped, stalls, packing = [0.0] * (len(memories) - 1), 0.0, 0.0
    for flow in flows:
        footprints, last, misses = flow.footprints, len(flow.footprints) - 1, []
        start = max(frame.job.level, 2 * flow.is_cold)
        for level, shares in enumerate(reuse):
            total = 0.0
            for depth, share in enumerate(shares):
                if share and depth >= flow.first and (depth or start > level):
                    outer = min(max(depth - 1, 0), last)
                    total += share * bytes_of(footprints[outer], line) * loops.runs[outer]
            misses.append(total * flow.weight)
        if not misses[0]:
            continue
        runs = _followed(flow)
        # Everything passes through the second level; the others serve what they hold.
        served = [misses[0], *(a - b for a, b in zip(misses[1:], [*misses[2:], 0], strict=True))]
        for level, size in enumerate(served, 1):
            if size > 0:
                cycles = size / memories[level].bytes_per_cycle
                stalls += size / flow.weight * restart_cycles(machine, level, runs)
                if flow.is_packed:
                    packing += cycles * (level > 1)
                else:
                    overlapped[level - 1] += cycles
    return Traffic(overlapped, stalls, packing + _evictions(frame, nest, loops))

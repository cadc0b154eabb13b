"""What a kernel's own inputs and results cost it, beyond the work of its members in the cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..graph.body import Window
from ..graph.kernels import Kernel
from .machine import Machine
from .plans import WHOLE
from .tiling import Box, Shared, boxes_of, is_attached, window_footprint
from .traffic import WRITE_ALLOCATION, bytes_of, restart_cycles


class Transfers(NamedTuple):
    moving: Sequence[float]  # cycles for each member
    waiting: float  # cycles lost where runs start
    hidden: float  # how far one member's transfers overlap the work of the others


def _external(
    machine: Machine, kernel: Kernel, shared: Shared, boxes: Sequence[Box]
) -> list[tuple[int, Window, float]]:
    """For each tensor outside the kernel: the earliest of the members that touch the most of it,
    that member's window, and the bytes."""
    if is_attached(shared):
        inside = {member.tensors[-1] for member in kernel.members[1:]}
    else:  # a scan's state stays put, unless all its rows are kept or a band leaves it
        inside = {x.tensors[-1] for x in kernel.members if x.rows < x.repeats and not shared}
    found: dict[int, tuple[int, Window, float]] = {}
    for place, (member, box) in enumerate(zip(kernel.members, boxes, strict=True)):
        for window in (member.body.write, *member.body.reads):
            if (tensor := member.tensors[window.tensor]) not in inside:
                footprint = window_footprint(machine, window, box.extents)
                size = box.runs * bytes_of(footprint, machine.line_bytes)
                if shared and shared[0].skews and member.repeats > 1:
                    size /= shared[0].steps[0] if member.rows < member.repeats else 1
                else:
                    size = min(size, window.tensor_bytes)
                if tensor not in found or size >= 0.9 * found[tensor][2]:
                    found[tensor] = place, window, size
    return list(found.values())


def _hidden(machine: Machine, size: float) -> float:
    """Lowering prefetches the next tile's lines during this one, if both fit in a cache."""
    first, second = (memory.capacity / 2 for memory in machine.memories[:2])
    return 1 if size <= first else 0.4 if size <= second else 0


def transfers_of(
    machine: Machine, kernel: Kernel, shared: Shared, boxes: Sequence[Box], level: int
) -> Transfers:
    """`level` is the memory in which the members' nests take their data to be."""
    moving, waiting = [0.0] * len(boxes), 0.0
    if not shared and all(member.repeats == 1 for member in kernel.members):
        return Transfers(moving, 0, 0)  # their nests have paid for it
    external, line = _external(machine, kernel, shared, boxes), machine.line_bytes
    total = sum(size for _, _, size in external)
    if (far := machine.level_of(total)) <= level:
        return Transfers(moving, 0, 0)
    hidden = _hidden(machine, total / boxes[0].runs) if is_attached(shared) else 0
    for place, window, size in external:
        footprint = window_footprint(machine, window, boxes[place].extents)
        is_written = window is kernel.members[place].body.write
        weight = WRITE_ALLOCATION * window.accesses if is_written else 1
        moving[place] += weight * size / machine.memories[far].bytes_per_cycle
        # The next tile continues whole rows, but rows that were cut start afresh.
        if window.indices and footprint.run < window.itemsize * window.indices[-1].extent:
            waiting += size * restart_cycles(machine, far, footprint) * (1 - 0.75 * hidden)
        if place in kernel.stepped and kernel.step_axis in shared[-1].order:
            # Every tile goes through all the steps again, by when the first have left the cache.
            outer = boxes_of(kernel, (*shared[:-1], shared[-1].with_step(kernel.step_axis, WHOLE)))
            own = bytes_of(window_footprint(machine, window, outer[place].extents), line)
            if (middle := machine.level_of(2 * own)) > level:
                again = boxes[place].runs * bytes_of(footprint, line) - size
                moving[place] += max(again, 0) / machine.memories[middle].bytes_per_cycle
    return Transfers(moving, waiting, hidden)

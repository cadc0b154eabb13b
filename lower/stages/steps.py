"""A loop's step as a program over slots of memory: one for each state, and some spare ones.

A step leaves each new state in the slot of an old one that it overwrote, or in a spare slot. Seen
from the next step, the slots have moved along cycles. Those of small states are moved back by
copying. The others stay where they are, and the next step is given them in another order.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...ir.changes import copied_tensor
from ...ir.definition import Definition
from ...ir.expr import Const
from ...ir.operation import IterateOp, ScanOp, tensors_read
from ...ir.requirements import Requirement
from ...ir.tensor import Tensor
from ...schedule.independence import Places
from .graph import Graph

# A state of at most this size may live in registers, where copying it is free.
_LARGEST_COPIED_BYTES = 1024
# Each order of the slots is a call of its own.
_LONGEST_PERIOD = 24


class Slots(NamedTuple):
    """States are numbered as in their loop, and the spare slots after them."""

    spares: Mapping[int, int]  # the state that each takes
    # In a cycle, each slot's state is found after the step in the slot that follows it.
    copied_back: Sequence[Sequence[int]]
    rotated: Sequence[Sequence[int]]

    @property
    def period(self) -> int:
        return math.lcm(*map(len, self.rotated))


@dataclass(eq=False)
class Step:
    op: IterateOp
    graph: Graph
    starts: Mapping[int, Definition]  # the first value of each state that is carried
    updates: Mapping[int, Tensor]
    slots: Slots
    # For each dimension that is cut into blocks: their size, and the tensors that follow it.
    blocks: Mapping[int, tuple[int, Places]]
    requirements: Sequence[Requirement]

    def captured(self) -> list[Tensor]:
        """What the steps read from outside."""
        own = {*self.op.state_placeholder, *(x for node in self.graph.nodes for x in node.outputs)}
        scans = (x.stage.op for x in self.graph.nodes if isinstance(x.stage.op, ScanOp))
        own.update(state for scan in scans for state in scan.state_placeholder)
        read = (tensor for node in self.graph.nodes for tensor in node.inputs())
        return [tensor for tensor in dict.fromkeys(read) if tensor not in own]

    def inputs(self) -> list[Tensor]:
        first = tensors_read(value for start in self.starts.values() for value in start.values)
        return list(dict.fromkeys([*first, *self.captured()]))

    def stored_init(self, place: int) -> Tensor | None:
        """The tensor in memory that a state starts as, if there is one."""
        if (start := self.starts.get(place)) is None:
            return None
        return copied_tensor(start.values[0], start.elements, self.op.outputs[place])

    def is_read_in_place(self, place: int) -> bool:
        """Whether the first step can read the state's init itself, as it writes nothing there."""
        state, overwritten = self.op.state_placeholder[place], self.graph.overwrites.bases.values()
        is_first = any(x[0] == place and x[-1] in self.slots.spares for x in self.slots.rotated)
        return is_first and self.op.stop is None and state not in set(overwritten)

    def shared_init(self, place: int) -> Tensor | None:
        """The init that the state could be kept in, since the loop has no other use for it."""
        init = self.stored_init(place)
        if init is None or self.blocks or self.is_read_in_place(place):
            return None
        others = [x.values[0] for n, x in self.starts.items() if n != place]
        return None if init in {*tensors_read(others), *self.captured()} else init


def _is_small(state: Tensor) -> bool:
    extents = [int(extent) for extent in state.shape if isinstance(extent, Const)]
    size = math.prod(extents) * state.dtype.itemsize * state.dtype.lanes
    return len(extents) == state.ndim and size <= _LARGEST_COPIED_BYTES


def assign_slots(
    op: IterateOp, graph: Graph, updates: Mapping[int, Tensor], rotates: bool, copies_small: bool
) -> Slots:
    states = {op.state_placeholder[place]: place for place in updates}
    following: dict[int, int] = {}
    spares: dict[int, int] = {}
    for place, update in updates.items():
        if (first := graph.overwrites.first(update)) in states:
            following[place] = states[first]
        else:
            following[place] = len(op.outputs) + len(spares)
            spares[following[place]] = place
    reached, seen = set(following.values()), set[int]()
    copied_back: list[list[int]] = []
    rotated: list[list[int]] = []
    # A chain that ends in a spare slot starts at one that the step has freed.
    for start in sorted(following, key=lambda slot: slot in reached):
        cycle = [] if start in seen else [start]
        while cycle and following.get(cycle[-1], start) != start:
            cycle.append(following[cycle[-1]])
        seen.update(cycle)
        if len(cycle) > 1:
            is_tested = op.stop in cycle or op.frozen in cycle
            is_cheap = copies_small and _is_small(op.outputs[start])
            is_long = math.lcm(len(cycle), *map(len, rotated)) > _LONGEST_PERIOD
            is_copied = is_tested or is_cheap or is_long or not rotates
            (copied_back if is_copied else rotated).append(cycle)
    return Slots(spares, copied_back, rotated)

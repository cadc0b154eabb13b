"""The cost function's first half: the cycles that a nest's instructions take, with data at hand.

A value is computed in the innermost loop that it varies with, once for each unrolled copy and
each vector that it varies with. That one rule gives the reuse in a register tile, the sharing of
a stencil's loads between rows, and the work that channels have in common.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..graph.body import NO_OPERAND
from ..graph.footprint import extent_of
from ..graph.sizes import ceiling
from .accesses import Tile, vector_cost
from .frame import Frame, Loops, Stream
from .plans import Nest

# Instructions in flight, among which those of later iterations can hide a chain's latency.
_WINDOW = 120
# A branch predictor learns the end of a loop up to this many iterations long.
_LEARNED_TRIPS = 32
_MISPREDICTION = 14
_LOOP_ENTRY = 3
_ROW_BOUNDS = 10
_SCALAR_DIVISION = 4
# Cycles lost in each iteration for a register that is not there.
_SPILL = 2.5
# The share of its time that a register tile still takes for vectors that it leaves out.
_PADDED_SHARE = 0.5
# Shares of a chain's latency that go unfilled, and of the work outside the innermost loop.
_LONE_VECTOR = 0.12
_OUTER_LOOPS = 1.2
_EXTRA_ROW = 0.3
_SHARPNESS = 8
# Beyond this many rows there are no registers left to address them.
_ADDRESSED_ROWS = 8
_WAITING_TAPS = 4
# An unknown number of rows may be small. Each row of a tile beyond these is then often idle.
_SAFE_ROWS = 6
_IDLE_ROW = 0.025


class Mix:
    """Instructions, by the part of the core that they keep busy."""

    __slots__ = ("arithmetic", "divider", "loads", "other", "shuffles", "stores")

    def __init__(self) -> None:
        self.arithmetic = self.divider = self.loads = self.stores = 0.0
        self.shuffles = self.other = 0.0

    @property
    def total(self) -> float:
        return self.arithmetic + self.shuffles + self.loads + self.stores + self.other


class Issue:
    def __init__(self, frame: Frame, nest: Nest, loops: Loops):
        self.frame, self.nest, self.loops = frame, nest, loops
        self.body, self.core = frame.body, frame.machine.core
        self.vector, self.tile, self.packed = nest.vector, nest.tiles.steps, nest.packed
        self.unrolled = [n for n, step in enumerate(self.tile) if step > 1 and n != self.vector]
        self.innermost, self.iterations = len(loops.dimensions), loops.runs[-1]
        self.inner, self.outer = Mix(), Mix()
        self.registers = 1.0  # that stay live through the innermost loop
        self.reduces = bool(frame.reduce) and self.body.may_accumulate
        self.accumulators = self._accumulators()
        self.invariants = sum(x.window.accesses for x in frame.reads if not x.used)
        self._count_arithmetic()
        self._count_reads()
        self._count_write_back()

    def _copies(self, used: Sequence[int]) -> int:
        copies = 1
        for n in self.unrolled:
            if n in used:
                copies *= self.tile[n]
        return copies

    def _vectors(self, itemsize: int) -> float:
        """The registers across a tile. The last tile is cut short."""
        if (vector := self.vector) is None:
            return 1
        lanes, width = self.frame.machine.lanes(itemsize), self.tile[vector]
        full = ceiling(width, lanes) * max(itemsize / self.frame.machine.vector_bytes, 1)
        whole, rest = divmod(self.frame.extents[vector], width)
        if not (rest and self.frame.static[vector]):
            return full
        last: float = ceiling(rest, lanes)
        last += (full - last) * (_PADDED_SHARE if self.reduces else 0)
        return (whole * full + last) / (whole + 1)

    def _accumulators(self) -> float:
        if not self.reduces:
            return 0
        frame, width = self.frame, 1 if self.vector is None else self.tile[self.vector]
        vectors = sum(ceiling(width, frame.machine.lanes(x)) for x in self.body.accumulators)
        return self._copies(frame.spatial) * vectors

    def _place(self, used: Sequence[int], is_late: bool) -> tuple[Mix, float]:
        """Where an instruction runs, and how often."""
        loops = self.loops
        depth = loops.depth_of(used)
        if is_late and self.frame.reduce:
            depth = min(depth, loops.barrier)
        return self.inner if depth == self.innermost else self.outer, loops.runs[depth]

    def _count_arithmetic(self) -> None:
        scale = 0.25 if takes_pairs(self.frame, self.nest) else 1
        for work, used in self.frame.works:
            if work.operand in self.packed:
                continue
            mix, count = self._place(used, work.is_late)
            count *= self._copies(used) * (1 if work.is_late else scale)
            divider: float = _SCALAR_DIVISION
            if self.vector in used:
                count *= self._vectors(work.itemsize)
                width = min(self.tile[self.vector] * work.itemsize, self.frame.machine.vector_bytes)
                full = self.core.division_cycles[work.itemsize > 4]
                divider = max(full * width / self.frame.machine.vector_bytes, divider)
            mix.arithmetic += count * work.instructions.total
            mix.divider += count * work.instructions.divisions * divider

    def _distinct(self, stream: Stream) -> float:
        """The loads of a window in all the unrolled copies, which share those that coincide."""
        copies = self._copies(stream.used)
        if copies == 1:
            return stream.window.accesses
        counts: list[float] = [1] * len(self.body.extents)
        for n in self.unrolled:
            counts[self.frame.dimensions[n][-1]] = self.tile[n]
        shared = math.prod(extent_of(index, counts)[0] for index in stream.window.indices)
        is_plain = all(len(self.frame.dimensions[n]) == 1 for n in self.unrolled)
        # A map finishes one copy before the next, so what they share must wait in registers.
        waiting = stream.window.accesses * self._vectors(stream.window.itemsize) + self.invariants
        is_kept = (
            self.reduces or stream.window.accesses == 1 or waiting < self.frame.machine.registers
        )
        return min(stream.window.accesses * copies, shared if is_plain and is_kept else math.inf)

    def _count_reads(self) -> None:
        frame, hoisted = self.frame, []
        reads = [
            (x.used, self._distinct(x), x.window.itemsize, x.window.is_late, x)
            for x in frame.reads
            if x.window.operand == NO_OPERAND or x.window.operand not in self.packed
        ]
        packs = [(frame.operands[n], self.body.operands[n].itemsize) for n in self.packed]
        rows = self._copies(frame.spatial)
        for used, count, itemsize, is_late, stream in (
            *reads,
            *((used, self._copies(used), itemsize, False, None) for used, itemsize in packs),
        ):
            mix, runs = self._place(used, is_late)
            held = count * (self._vectors(itemsize) if self.vector in used else 1)
            if mix is self.outer and not is_late:
                hoisted.append(held)
            elif self.reduces and self.vector in used and not is_late:
                # Vectors that several rows of the tile use wait in registers.
                is_shared = self._copies([n for n in used if n in frame.spatial]) < rows
                self.registers += self._vectors(itemsize) * is_shared
            if stream is None or self.vector not in used:
                mix.loads += runs * held
            else:
                self._access(mix, stream, runs, count)
        # What does not fit beside the rest is loaded again in each iteration.
        free = frame.machine.registers - self.accumulators - self.registers
        self.inner.loads += self.iterations * max(sum(hoisted) - max(free, 0), 0)

    def _access(self, mix: Mix, stream: Stream, runs: float, count: float) -> None:
        """Count `count` accesses that are each a row of the tile."""
        assert self.vector is not None
        frame, width = self.frame, self.tile[self.vector]
        along = [n for n in self.unrolled if stream.strides[n] in (1, -1)]
        last = stream.window.indices[-1]
        taps = last.taps if last.high - last.low < 2 * last.taps else 1
        adjacent = min(taps + sum(self.tile[n] - 1 for n in along), count)
        unrolled = max((self.tile[n] for n in along if n in frame.spatial), default=1)
        cost = vector_cost(frame, stream, Tile(self.vector, width, count, adjacent, unrolled))
        total = runs * count * self._vectors(stream.window.itemsize)
        is_cut = stream.strides[self.vector] == 1 and cost.shuffles
        if is_cut and self.loops.barrier < self.innermost:
            # The taps that are cut from shared loads are made early, and wait in registers.
            self.registers += self._vectors(stream.window.itemsize) * min(adjacent, _WAITING_TAPS)
        mix.shuffles += total * cost.shuffles
        if stream.is_write:
            mix.stores += total * cost.accesses
        else:
            mix.loads += total * cost.accesses
        # An access that straddles two lines is still one instruction.
        mix.other -= total * max(cost.accesses - 1, 0) * (stream.strides[self.vector] in (1, -1))

    def _count_write_back(self) -> None:
        frame, loops, write = self.frame, self.loops, self.frame.write
        depth = loops.barrier if self.reduces else self.innermost
        mix, runs = self.inner if depth == self.innermost else self.outer, loops.runs[depth]
        count = self._copies(frame.spatial) * write.window.accesses
        stores = mix.stores
        if self.vector in frame.spatial:
            self._access(mix, write, runs, count)
        else:
            mix.stores += runs * count
        passes = math.prod(frame.extents[n] / loops.sizes[depth][n] for n in frame.reduce)
        is_resumed = passes > 1 or frame.depth() < math.prod(self.body.extents[self.body.spatial :])
        if self.body.accumulators and (is_resumed or not self.reduces):
            mix.loads += mix.stores - stores
            mix.arithmetic += runs * self.accumulators
        mix.other += runs * self.accumulators
        if self.vector in frame.reduce:
            halvings = math.log2(min(self.tile[self.vector], frame.lanes))
            mix.arithmetic += runs * (self.accumulators + count * halvings)
            mix.shuffles += runs * count * halvings

    def _busy(self, mix: Mix) -> dict[str, float]:
        core = self.core
        ports = 2 if self.reduces and self.vector is not None else core.vector_ports
        return {
            "arithmetic": (mix.arithmetic + mix.shuffles) / ports,
            "shuffles": mix.shuffles,
            "divisions": mix.divider,
            "loads": mix.loads / core.load_ports,
            "stores": mix.stores / core.store_ports,
            "decoding": mix.total / core.issue_width,
        }

    def _chains(self) -> float:
        """The cycles that the innermost loop needs for its dependent instructions."""
        frame, loops, body = self.frame, self.loops, self.body
        size = self.inner.total / self.iterations
        cycles = body.latency * size / (_WINDOW + size)
        if body.accumulators:
            step = body.combine_latency * self._copies(frame.reduce)
            if takes_pairs(frame, self.nest):
                step /= 2
            # The chains of several short tiles are in flight at once.
            tile = size * self.iterations / loops.runs[loops.barrier]
            cycles = max(cycles, (step + 0.5) * tile / (tile + _WINDOW))
        return cycles * self.iterations

    def _overhead(self) -> float:
        frame, loops = self.frame, self.loops
        cycles = 0.0
        for depth, n in enumerate(loops.dimensions):
            trips = loops.runs[depth + 1] / loops.runs[depth]
            is_learned = trips <= _LEARNED_TRIPS and (
                self.body.is_rectangular or n in frame.spatial
            )
            cycles += loops.runs[depth] * (_LOOP_ENTRY + _MISPREDICTION * (not is_learned))
            if not frame.is_contiguous(n):  # each row's place takes a division
                cycles += 6 * loops.runs[depth + 1] * (1 + self._copies([n]) * (n in self.unrolled))
        rows = self._copies(frame.spatial)
        if self.reduces and rows > _ADDRESSED_ROWS:
            cycles += _EXTRA_ROW * (rows - _ADDRESSED_ROWS) * self.iterations
        if self.vector is not None:
            cycles += self._edges(self.vector)
        if self.vector in frame.reduce:
            cycles += loops.runs[loops.barrier] * 2 * self.body.combine_latency
        return cycles

    def _edges(self, vector: int) -> float:
        """Each row of vectors has a masked tail, and a slower step at each border."""
        frame, job, mask = self.frame, self.frame.job, self.frame.masks[vector]
        extent, width = frame.extents[vector], self.tile[vector]
        steps = ceiling(extent, width)
        is_bordered = bool(self.body.bordered & mask)
        slow_steps = 0.3 * bool(frame.is_unknown(vector) or extent % frame.lanes)
        slow_steps += 1.5 * is_bordered + (vector in frame.reduce and not self.body.is_rectangular)
        cycles = min(slow_steps, steps) * self.inner.total / self.core.issue_width / steps
        if mask & ~job.whole and not self.body.in_scan:
            # The ends of a whole row are at known places. Those of a tile's must be worked out.
            whole = math.prod(self.body.extents[axis] for axis in frame.dimensions[vector])
            at_borders = is_bordered * min(2 * extent / whole, 1)
            each = _ROW_BOUNDS * (not frame.static[vector]) + at_borders * self.core.border_cycles
            cycles += each * self.loops.runs[self.loops.barrier] / steps
        # A lone vector leaves the scheduler no second chain to fill its gaps with.
        is_lone = width <= frame.lanes < extent
        return cycles + is_lone * _LONE_VECTOR * self.body.latency * self.iterations

    def terms(self) -> dict[str, float]:
        """Cycles by cause. The innermost loop is bound by one part of the core, which is named."""
        frame, inner = self.frame, self.inner
        operations = sum(work.instructions.total for work in self.body.works if not work.is_late)
        temporaries = min(operations - 1, 1 if self.body.is_narrow_product else 4)
        excess = self.accumulators + self.registers + max(temporaries, 0) - frame.machine.registers
        # The copies of an unrolled window start their loads early.
        excess = (excess + 2 * (self._copies(frame.reduce) > 1)) * self.reduces
        loop = 1.5 * self.iterations * bool(self.innermost)
        inner.other += loop
        busy = self._busy(inner) | {"latency": self._chains()}
        bound = max(busy, key=busy.__getitem__)
        # The other parts never overlap it entirely.
        overlapped = sum(x**_SHARPNESS for x in busy.values()) ** (1 / _SHARPNESS)
        unknown = self._copies([n for n in frame.spatial if frame.is_unknown(n)])
        return {
            bound: overlapped + 0.02 * inner.loads + 0.06 * loop,
            "outer loops": _OUTER_LOOPS * max(self._busy(self.outer).values()),
            "spills": _SPILL * max(excess, 0) * self.iterations * self._copies(frame.reduce),
            "loop overhead": self._overhead(),
            "idle rows": _IDLE_ROW * max(unknown - _SAFE_ROWS, 0) * overlapped * self.reduces,
        }


def takes_pairs(frame: Frame, nest: Nest) -> bool:
    """Whether two steps of a narrow product are one instruction, from a pack that pairs them."""
    if not (frame.body.is_narrow_product and frame.reduce and nest.vector in frame.spatial):
        return False
    last = frame.reduce[-1]
    if nest.tiles.steps[last] != 2:
        return False
    return all(
        x.window.operand in nest.packed if nest.vector in x.used else x.strides[last] == 1
        for x in frame.reads
        if not x.window.is_late
    )

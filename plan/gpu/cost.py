"""The cost function: the cycles that a launch takes, term by term. It is not calibrated.

A multiprocessor works through its share of the blocks. Meanwhile main memory moves each tensor
once, and each block waits for one load after another. The slowest of the three sets the time.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from ...graph.body import Body, Window
from ...graph.footprint import Axes, footprint_of, members_of
from ...graph.sizes import ceiling
from ..cost import Price, overlapping
from ..frame import Dimensions
from .axes import DIVISION_INSTRUCTIONS, extent_of, is_static, mask_of, windows_of
from .jobs import Job
from .machine import Gpu
from .plans import ACROSS, DEPTH, EVERY, Launch
from .tiles import MOST_FETCHES, fetches, full_depth, tiles_of

# Instructions for one access to global memory, with its address, and for a thread's own indices.
_ACCESS_INSTRUCTIONS = 8
_INDEX_INSTRUCTIONS = 8
# For each halving of a team's partial results, and once more if they pass through shared memory.
_EXCHANGE_INSTRUCTIONS, _EXCHANGE_CYCLES = 5, 30
_BARRIER_EXCHANGES = 3
_LOADS_IN_FLIGHT = 4
# The part of the transfers from the second-level cache that other work does not hide.
_EXPOSED = 0.5
# Sums and tiles take so many registers and so much shared memory that few blocks fit at once.
_RESIDENT_PRODUCTS = 2
_BUSY_THREADS = 256
# What tiles cost on top, if shared memory has no room for them at their full depth.
_SHALLOW_TILES = 0.2
# One block's share of the first-level cache.
_NEAR_BYTES = 32 << 10


class _Block:
    """One member's part of one block."""

    def __init__(self, gpu: Gpu, body: Body, dimensions: Dimensions, launch: Launch):
        self.gpu, self.body, self.dimensions, self.launch = gpu, body, dimensions, launch
        self.masks = [mask_of(axes) for axes in dimensions]
        self.extents = [extent_of(body, axes) for axes in dimensions]
        self.cuts = cuts = [launch.cut(n) for n in EVERY]
        if not launch.packed and is_static(body, dimensions[ACROSS]):
            needed = ceiling(self.extents[ACROSS], cuts[ACROSS].run)
            cuts[ACROSS] = cuts[ACROSS]._replace(threads=min(cuts[ACROSS].threads, needed))
        step = (launch.blocks if launch.packed else launch.rounds).steps[DEPTH]
        self.steps = ceiling(self.extents[DEPTH], step)
        # The elements that each worker has along each dimension, with those past the end.
        self.own = [cut.rounds * cut.run for cut in cuts[:DEPTH]]
        self.own.append(self.steps * step // cuts[DEPTH].threads)
        self.serial = (1 << len(body.extents)) - 1 & ~sum(self.masks)
        self.workers = math.prod(cut.threads for cut in cuts)
        if not launch.precision:
            self.workers = ceiling(self.workers, gpu.warp) * gpu.warp

    def each(self, axes: Axes) -> int:
        """How many times a worker needs a value that varies with these axes."""
        own = math.prod(x for x, mask in zip(self.own, self.masks, strict=True) if mask & axes)
        return own * extent_of(self.body, members_of(axes & self.serial))

    def _pieces(self, window: Window, sizes: Sequence[float], serial: Axes, piece: int) -> float:
        """The sectors or lines that a window touches in a tile."""
        extents = self.body.extents
        counts: list[float] = [x if serial >> axis & 1 else 1 for axis, x in enumerate(extents)]
        for axes, size in zip(self.dimensions, sizes, strict=True):
            for axis in reversed(axes):
                counts[axis] = min(size, extents[axis])
                size /= counts[axis]
        rows, run, _ = footprint_of(window.indices, window.itemsize, counts, self.gpu.sector_bytes)
        # A footprint takes indices that depend on data to be independent, and so overcounts.
        elements = window.accesses * math.prod(counts[axis] for axis in members_of(window.axes))
        return min(rows * math.ceil(run / piece), elements)

    def sector_bytes(self, window: Window) -> float:
        """What it moves from or to the second-level cache, where every update of a scatter goes."""
        sector = self.gpu.sector_bytes
        sizes = [*self.launch.blocks.steps[:DEPTH], self.extents[DEPTH]]
        size = sector * self._pieces(window, sizes, self.serial, sector)
        if self.body.is_scatter and window is self.body.write:
            return max(size, self.workers * self.each(-1) * window.itemsize)
        return size

    def accesses(self, window: Window) -> tuple[float, float]:
        """The cycles to issue a window's accesses, and those lost where a warp's lie far apart."""
        gpu, launch = self.gpu, self.launch
        vector = ACROSS if launch.packed or self.cuts[ACROSS].run > 1 else DEPTH
        last = [x for x in self.dimensions[vector] if self.body.extents[x] > 1][-1:]
        run = 2 if launch.precision else self.cuts[vector].run
        lanes = run if last and window.strides[last[0]] == 1 else 1
        count = self.workers * self.each(window.axes) * window.accesses / lanes
        issuing = count * _ACCESS_INSTRUCTIONS / gpu.each.lanes
        if launch.packed:
            return issuing, 0
        sizes, threads = [1] * len(EVERY), gpu.warp
        for n in reversed(launch.threads.order):
            sizes[n] = min(threads, self.cuts[n].threads) * self.cuts[n].run
            threads = max(threads // self.cuts[n].threads, 1)
        # The first-level cache looks up one line in a cycle.
        one_tap = tuple(x._replace(high=x.low, taps=1) for x in window.indices)
        single = window._replace(indices=one_tap, accesses=1)
        lines = count / gpu.warp * self._pieces(single, sizes, 0, gpu.line_bytes)
        issuing = max(issuing, min(lines, count * lanes * window.itemsize / gpu.line_bytes))
        return issuing, max(lines - issuing, 0)

    def instructions(self) -> float:
        """Those of all its threads, but for the work of the tensor cores."""
        launch, total = self.launch, self.workers * _INDEX_INSTRUCTIONS * 1.0
        for axes, itemsize, operand, is_late, own in self.body.works:
            each = (own.total + DIVISION_INSTRUCTIONS * own.divisions) * max(itemsize / 4, 1)
            if operand in launch.packed:  # as its tile is fetched
                used = self.body.operands[operand].axes
                sharing = math.prod(self.cuts[n].threads for n in EVERY if self.masks[n] & used)
                total += each * self.each(used) * sharing
            elif is_late or not launch.precision:
                total += each * self.each(axes) * self.workers
        return total

    def exchanges(self) -> float:
        """The steps in which a team combines its partial results."""
        size = self.cuts[DEPTH].threads
        if size == 1 or not self.body.accumulators:
            return 0
        is_in_a_warp = size <= self.gpu.warp and self.launch.threads.order[-1] == DEPTH
        return math.log2(size) + (0 if is_in_a_warp else _BARRIER_EXCHANGES)

    def waits(self) -> float:
        """How many loads a thread waits for, one after another."""
        if self.launch.packed:
            return 1 + (self.steps - 1) / max(self.launch.copies - 1, 1)
        loads = self.steps * extent_of(self.body, members_of(self.serial))
        return ceiling(loads, _LOADS_IN_FLIGHT)


def _add_tiles(job: Job, block: _Block, terms: dict[str, float]) -> None:
    """Fetching tiles into shared memory, and reading them from there."""
    gpu, launch, tiles = job.gpu, block.launch, tiles_of(job, block.launch)
    accesses = fetches(job, launch)
    terms["loads and stores"] += block.steps * accesses * _ACCESS_INSTRUCTIONS / gpu.each.lanes
    size = sum(tile.elements(launch) * tile.itemsize for tile in tiles)
    terms["L2"] += block.steps * size / gpu.each.second_level_bytes * _EXPOSED
    read = block.workers * sum(block.own[x.outer] * block.own[x.inner] * x.itemsize for x in tiles)
    # Neighbours in a product share most of what they read. A transposition writes as much again.
    share = 2 if not launch.is_product else 0.5 if launch.precision else 0.25
    terms["shared memory"] = share * read / gpu.line_bytes
    if launch.precision:
        pairs = block.workers * math.prod(block.own) * max(tile.itemsize for tile in tiles)
        terms["tensor cores"] = pairs / gpu.each.matrix_bytes
    if launch.is_product and launch.blocks.steps[DEPTH] < full_depth(job, launch):
        terms["barriers"] = _SHALLOW_TILES * sum(terms.values())
    if launch.is_product and accesses > MOST_FETCHES * launch.block_threads:
        terms["spills"] = sum(terms.values())


def _block_cycles(job: Job, blocks: Sequence[_Block]) -> tuple[dict[str, float], float]:
    """The cycles for which a block occupies a multiprocessor, and those for which it waits."""
    each, launch = job.gpu.each, blocks[0].launch
    terms: dict[str, float] = defaultdict(float)
    in_registers, waiting = {member.tensors[-1] for member in job.members[1:]}, 0.0
    readers: dict[int, _Block] = {}
    fetched = [x for operand in launch.packed for x in windows_of(job.anchor, operand)]
    for member, block in zip(job.members, blocks, strict=True):
        body, exchanges = member.body, block.exchanges()
        terms["arithmetic"] += block.instructions() / each.lanes
        combining = exchanges * len(body.accumulators) * _EXCHANGE_INSTRUCTIONS
        terms["combining"] += combining * block.workers / each.lanes
        for window in (*body.reads, body.write):
            if (tensor := member.tensors[window.tensor]) in in_registers or window in fetched:
                continue
            issuing, lost = block.accesses(window)
            terms["loads and stores"] += issuing
            terms["uncoalesced accesses"] += lost
            # A row that another member reads too stays in registers or in the nearest cache.
            size = block.sector_bytes(window)
            if readers.setdefault(tensor, block) is block or size > _NEAR_BYTES:
                terms["L2"] += size / each.second_level_bytes * _EXPOSED
        waiting += exchanges * _EXCHANGE_CYCLES
        if not in_registers.issuperset(member.tensors):
            waiting += block.waits() * each.memory_latency
    if launch.packed:
        _add_tiles(job, blocks[0], terms)
    return terms, waiting


@lru_cache(maxsize=1024)
def _memory_cycles(job: Job) -> float:
    gpu, sector, sizes = job.gpu, job.gpu.sector_bytes, defaultdict[int, float](float)
    for member in job.members:
        body, own = member.body, defaultdict[int, float](float)
        for window in (*body.reads, body.write):
            rows, run, _ = footprint_of(window.indices, window.itemsize, body.extents, sector)
            size = own[window.tensor] + rows * max(run, sector)
            own[window.tensor] = min(size, window.tensor_bytes)
        own[body.write.tensor] *= body.write.accesses
        for tensor, size in own.items():
            sizes[member.tensors[tensor]] = max(sizes[member.tensors[tensor]], size)
    for member in job.members[1:]:
        del sizes[member.tensors[-1]]
    return sum(sizes.values()) / (gpu.each.memory_bytes * gpu.multiprocessors)


def _launches(job: Job) -> int:
    """A scan takes a launch for each step, unless no thread needs another's part of the state."""
    body, tensors, _, repeats, _, time = job.members[0]
    columns = [n for n in range(len(body.write.indices)) if n != time]
    states = [x for x in body.reads if tensors[x.tensor] == tensors[-1]]
    is_private = all(x.indices[n] == body.write.indices[n] for x in states for n in columns)
    return 1 if states and is_private else repeats


@lru_cache(maxsize=16384)
def launch_price(job: Job, launch: Launch) -> Price:
    gpu, members = job.gpu, zip(job.members, job.dimensions(launch), strict=True)
    blocks = [_Block(gpu, member.body, dimensions, launch) for member, dimensions in members]
    own, waiting = _block_cycles(job, blocks)
    count = math.prod(map(ceiling, blocks[0].extents[:DEPTH], launch.blocks.steps))
    share = count / gpu.multiprocessors
    terms = {name: cycles * share for name, cycles in own.items()}
    # The true number of multiprocessors may differ, so a last round that is part empty counts half.
    rounds = (max(share, 1) + math.ceil(share)) / 2
    threads = launch.block_threads if launch.precision else blocks[0].workers
    resident = min(gpu.each.resident_threads // threads, gpu.each.resident_blocks)
    at_once = min(rounds, _RESIDENT_PRODUCTS if launch.is_product else max(resident, 1))
    busy = rounds * sum(own.values()) / math.sqrt(min(at_once * threads / _BUSY_THREADS, 1))
    terms["idle threads"] = busy - sum(terms.values())
    delays = {"main memory": _memory_cycles(job), "latency": waiting * rounds / at_once}
    delay, weight = overlapping(busy, *delays.values()) - busy, sum(x**3 for x in delays.values())
    terms |= {name: delay * cycles**3 / weight for name, cycles in delays.items()}
    terms = {name: cycles * job.members[0].repeats for name, cycles in terms.items()}
    terms["launches"] = gpu.each.launch * _launches(job)
    return Price(sum(terms.values()), terms)

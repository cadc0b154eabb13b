"""Tiles of operands in shared memory: how each lies there, and what it takes to fetch it.

A tile keeps the order that its source has, which lets the hardware copy it unaided.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from ...graph.body import Body
from ...graph.footprint import members_of
from ...schedule.tensor_cores import DEPTHS
from ..frame import Dimensions
from .axes import extent_of, is_static, mask_of, stride_of, windows_of
from .jobs import Job
from .machine import Gpu, power_above, power_below
from .plans import ACROSS, DEPTH, DOWN, Launch

_LEAST_DEPTH = 4
# A thread keeps an address in registers for each access with which it fetches a tile.
MOST_FETCHES = 16


class Tile(NamedTuple):
    """It is stored in rows along the dimension `inner`, which is contiguous in its source."""

    outer: int
    inner: int
    itemsize: int
    lanes: int  # the elements that one aligned access can fetch

    def spans(self, dimension: int) -> bool:
        return dimension in (self.outer, self.inner)

    def elements(self, launch: Launch) -> int:
        return launch.blocks.steps[self.outer] * launch.blocks.steps[self.inner]


@lru_cache(maxsize=1024)
def tile_of(gpu: Gpu, body: Body, dimensions: Dimensions, operand: int) -> Tile:
    axes, itemsize, *_ = body.operands[operand]
    if not dimensions[DEPTH]:
        return Tile(ACROSS, DOWN, itemsize, 1)
    side = ACROSS if axes & mask_of(dimensions[ACROSS]) else DOWN
    last = {n: [x for x in dimensions[n] if body.extents[x] > 1][-1] for n in (side, DEPTH)}
    inner, outer = sorted(last, key=lambda n: stride_of(body, operand, last[n]))
    windows, lanes = windows_of(body, operand), 1
    if sum(x.accesses for x in windows) == 1 and windows[0].strides[last[inner]] in (1, -1):
        others = (windows[0].strides[x] for x in members_of(windows[0].axes) if x != last[inner])
        steps = [1 if not step or step % 1 else int(step) for step in others]
        # The host checks symbolic strides before the launch, and estimates of them are odd.
        is_known, widest = is_static(body, members_of(axes)), gpu.lanes(itemsize)
        lanes = math.gcd(widest, *(step for step in steps if is_known or step < widest))
    return Tile(outer, inner, itemsize, lanes)


def tiles_of(job: Job, launch: Launch) -> list[Tile]:
    return [tile_of(job.gpu, job.anchor, launch.dimensions, n) for n in launch.packed]


def padding_of(gpu: Gpu, launch: Launch, tile: Tile) -> int:
    """Threads that read different rows at once need those to start in different banks."""
    if not launch.is_product:
        return max(gpu.bank_bytes // tile.itemsize, 1)
    widest = gpu.lanes(tile.itemsize)
    reads_rows = launch.precision is not None or tile.outer == ACROSS
    if not reads_rows or launch.blocks.steps[tile.inner] % (2 * widest):
        return 0
    # With tf32, eight threads read along a row in each of four rows.
    return 2 * widest if launch.precision == "tf32" and tile.outer == DEPTH else widest


def shared_bytes(job: Job, launch: Launch) -> int:
    """A bound on one copy of the tiles, with their padding."""
    steps, total = launch.blocks.steps, 0
    for tile in tiles_of(job, launch):
        usual = max(steps[tile.outer], steps[tile.inner]) * job.gpu.access_bytes
        padding = steps[tile.outer] * padding_of(job.gpu, launch, tile) * tile.itemsize
        total += tile.elements(launch) * tile.itemsize + max(usual, padding)
    return total


def fetches(job: Job, launch: Launch) -> float:
    """The accesses with which a block fills its tiles once."""
    return sum(tile.elements(launch) / tile.lanes for tile in tiles_of(job, launch))


def least_depth(launch: Launch) -> int:
    return DEPTHS[launch.precision] if launch.precision else _LEAST_DEPTH


def full_depth(job: Job, launch: Launch) -> int:
    """A whole row of banks is stored and read without conflicts, whichever way a tile lies."""
    banks = job.gpu.line_bytes // max(tile.itemsize for tile in tiles_of(job, launch))
    each = fetches(job, launch) / launch.blocks.steps[DEPTH]
    affordable = power_below(int(MOST_FETCHES * launch.block_threads / each))
    terms = power_above(extent_of(job.anchor, launch.dimensions[DEPTH]))
    return max(min(banks, terms, affordable), least_depth(launch))

"""A job as the dimensions of a nest see it: their extents, and the footprints of their tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ..graph.body import Window
from ..graph.footprint import Axes, Footprint, footprint_of, members_of
from ..graph.sizes import ceiling
from .plans import WHOLE, Job, Nest

Dimensions = tuple[tuple[int, ...], ...]


class Stream(NamedTuple):
    """A window, with the dimensions that move it and its stride along each dimension."""

    window: Window
    used: tuple[int, ...]
    strides: tuple[float | None, ...]
    is_write: bool


class Loops(NamedTuple):
    """A nest's serial loops. Depth n is the inside of the first n of them."""

    dimensions: list[int]
    sizes: list[tuple[float, ...]]  # of the tile at each depth, on average
    runs: list[float]  # how often each depth is entered
    blocks: int  # the depth inside the blocks, where packs are made
    barrier: int  # the depth at which a register tile starts and is written back

    def depth_of(self, used: Sequence[int]) -> int:
        """The outermost depth at which a value that varies with these dimensions is known."""
        depth = len(self.dimensions)
        while depth and self.dimensions[depth - 1] not in used:
            depth -= 1
        return depth


class Frame:
    def __init__(self, job: Job, dimensions: Dimensions):
        self.job, self.dimensions = job, dimensions
        self.body, self.machine = body, machine = job.body, job.machine
        self.masks = [sum(1 << axis for axis in axes) for axes in dimensions]
        self.extents = [math.prod(job.extents[axis] for axis in axes) for axes in dimensions]
        self.static = [not mask & ~job.static for mask in self.masks]
        self.spatial = [n for n, axes in enumerate(dimensions) if axes[0] < body.spatial]
        self.reduce = [n for n, axes in enumerate(dimensions) if axes[0] >= body.spatial]
        self.scratch = dict(job.scratch)
        self.lanes = machine.lanes(body.itemsize)
        self.reads = [self._stream(window, False) for window in body.reads]
        self.write = self._stream(body.write, True)
        self.works = [(work, self.used(work.axes)) for work in body.works]
        self.operands = [self.used(operand.axes) for operand in body.operands]
        self._footprints: dict[tuple[float, ...], Footprint] = {}

    def used(self, axes: Axes) -> tuple[int, ...]:
        return tuple(n for n, mask in enumerate(self.masks) if mask & axes)

    def _stream(self, window: Window, is_write: bool) -> Stream:
        if (shape := self.scratch.get(window.tensor)) is not None:
            pairs = zip(window.indices, shape, strict=False)
            window = window._replace(indices=tuple(x._replace(extent=n) for x, n in pairs))
        strides = tuple(window.strides[axes[-1]] for axes in self.dimensions)
        return Stream(window, self.used(window.axes), strides, is_write)

    def accesses_to(self, tensor: int, stream: Stream) -> int:
        """How many windows walk a tensor, which for the result is one."""
        return 1 if stream.is_write else sum(x.window.tensor == tensor for x in self.reads)

    def is_contiguous(self, dimension: int) -> bool:
        """Whether the accesses walk all the axes of a dimension as one."""
        return all(self.body.joined >> axis & 1 for axis in self.dimensions[dimension][1:])

    def is_unknown(self, dimension: int) -> bool:
        """Whether its extent is a symbolic size, and so only a guess."""
        return bool(self.masks[dimension] & self.job.whole & ~self.job.static)

    def depth(self) -> int:
        """The terms in each result."""
        return math.prod(self.extents[n] for n in self.reduce)

    def footprint(self, stream: Stream, sizes: Sequence[float]) -> Footprint:
        key = (id(stream.window), *[sizes[n] for n in stream.used])
        if (found := self._footprints.get(key)) is None:
            counts: list[float] = [1] * len(self.job.extents)
            for n in stream.used:
                size = sizes[n]
                for axis in reversed(self.dimensions[n]):
                    counts[axis] = min(size, self.job.extents[axis])
                    size /= counts[axis]
            window, line = stream.window, self.machine.line_bytes
            found = footprint_of(window.indices, window.itemsize, counts, line)
            if window.rows < math.prod(index.taps for index in window.indices[:-1]):
                # The arms of a star touch far fewer rows than the box around them.
                arm = [x._replace(high=x.low, taps=1) for x in window.indices[:-1]]
                own = footprint_of([*arm, window.indices[-1]], window.itemsize, counts, line)
                most = window.rows * own.rows * own.run / found.run
                found = found._replace(rows=min(found.rows, max(most, 1)))
            self._footprints[key] = found
        return found

    def has_block_loop(self, nest: Nest, dimension: int) -> bool:
        return nest.blocks.steps[dimension] < self._bound(dimension)

    def has_tile_loop(self, nest: Nest, dimension: int) -> bool:
        return nest.tiles.steps[dimension] < min(
            nest.blocks.steps[dimension], self._bound(dimension)
        )

    def _bound(self, dimension: int) -> int:
        return self.extents[dimension] if self.static[dimension] else WHOLE

    def loops(self, nest: Nest) -> Loops:
        """The loops that run more than once."""
        counts = [1] * len(self.extents)
        sizes: list[float] = list(self.extents)
        dimensions: list[int] = []
        tiles, runs, ends = [tuple(sizes)], [1.0], []
        for level in (nest.blocks, nest.tiles):
            for n in level.order:
                if (count := ceiling(self.extents[n], level.steps[n])) > counts[n]:
                    runs.append(runs[-1] * count / counts[n])
                    counts[n], sizes[n] = count, self.extents[n] / count
                    dimensions.append(n)
                    tiles.append(tuple(sizes))
            ends.append(len(dimensions))
        barrier = len(dimensions)
        while barrier > ends[0] and dimensions[barrier - 1] in self.reduce:
            barrier -= 1
        return Loops(dimensions, tiles, runs, ends[0], barrier)

    def tasks(self, nest: Nest) -> int:
        return math.prod(ceiling(self.extents[n], nest.blocks.steps[n]) for n in self.spatial)


frame_of = lru_cache(maxsize=512)(Frame)


def natural_dimensions(job: Job) -> Dimensions:
    """The axes of more than one position, fused wherever every access walks them as one."""
    dimensions: list[tuple[int, ...]] = []
    # An extent that only seems to be 1 keeps its place among the loops whose order matters.
    unknown = job.whole & ~job.static & (job.body.ordered | -1 << job.body.spatial)
    for axis in members_of(unknown | sum(1 << n for n, x in enumerate(job.extents) if x > 1)):
        # The axis before it in the body may be one that this box cuts to a single position.
        follows = dimensions and all(
            x == 1 for x in job.body.extents[dimensions[-1][-1] + 1 : axis]
        )
        if follows and (job.body.joined & job.whole) >> axis & 1:
            dimensions[-1] += (axis,)
        else:
            dimensions.append((axis,))
    return tuple(dimensions)

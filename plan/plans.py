"""Plans: how a kernel runs, as immutable values.

    shared levels    tiles of the anchor's axes, with producers computed or slid inside them
    and in each stage, its nest:
        blocks       for the caches and the threads, with operands packed inside them
        tiles        of the registers: the spatial loops, and inside them those that reduce
        registers    unrolled loops around one loop of lanes

A loop exists only where a level's step is smaller than that of the level outside it.
"""

from __future__ import annotations

from typing import NamedTuple

from ..graph.body import Body
from ..graph.footprint import Axes
from .machine import Machine

# The step of a dimension that a level does not cut, however large it turns out to be.
WHOLE = 1 << 62


class Level(NamedTuple):
    order: tuple[int, ...]  # its loops, from the outermost
    steps: tuple[int, ...]  # for every dimension, the elements in one iteration
    # The members that are computed inside its loops, or in a nest the operands that are packed.
    placed: tuple[int, ...] = ()
    is_parallel: bool = False
    slides: bool = False
    skews: bool = False  # whether it runs several steps of a scan on one band of its state

    def with_step(self, dimension: int, step: int) -> Level:
        return self._replace(steps=(*self.steps[:dimension], step, *self.steps[dimension + 1 :]))


class Nest(NamedTuple):
    """The loops of one stage. Each dimension is one of its axes, or several fused."""

    dimensions: tuple[tuple[int, ...], ...]
    blocks: Level
    tiles: Level
    vector: int | None  # the dimension of the lanes
    packed_ahead: tuple[int, ...] = ()  # operands that are packed whole, before the loops
    streams: bool = False  # whether the result is stored past the caches
    prefetches: bool = False

    @property
    def packed(self) -> tuple[int, ...]:
        return (*self.blocks.placed, *self.packed_ahead)


class Plan(NamedTuple):
    shared: tuple[Level, ...]
    nests: tuple[Nest, ...]  # one for each member


class Job(NamedTuple):
    """What a nest is planned for: a box of a body's domain, whose data starts in memory `level`."""

    machine: Machine
    body: Body
    extents: tuple[int, ...]
    static: Axes  # those whose extents are constants
    whole: Axes  # those that the box does not cut
    level: int
    is_root: bool  # whether it may use threads
    # For each tensor that is stored only a box at a time, its number and that box's extents.
    scratch: tuple[tuple[int, tuple[int, ...]], ...] = ()

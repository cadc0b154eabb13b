"""The search for a job's best nest: its starting points and moves, given to the beam."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial

from .beam import improved, leaders, ranked
from .cost import LEAST_PARALLEL_CYCLES, nest_price
from .frame import frame_of
from .moves import layout_moves, may_stream, neighbours, use_threads
from .plans import Job, Nest
from .starts import starting_nests

# A nest this close to the peak of the arithmetic has too little left to gain.
_NEAR_THE_PEAK = 1.16
# The cost function is not exact, so a move must promise this much to be taken.
_LEAST_GAIN = 1.03
# What tasks may cost a plan for one thread, in case it is called with more.
_SPARE_TASKS = 1.008
_RUNNERS_UP = 4


@lru_cache(maxsize=16384)
def cycles_of(job: Job, nest: Nest) -> float:
    return nest_price(job, nest).cycles


def _priced(job: Job, nests: Iterable[Nest]) -> dict[Nest, float]:
    """From the cheapest to the dearest."""
    return dict(sorted(((x, cycles_of(job, x)) for x in nests), key=lambda pair: pair[1]))


def _bounded_cycles(job: Job, nest: Nest, limit: float) -> float:
    return nest_price(job, nest, limit).cycles


@lru_cache(maxsize=2048)
def ranked_starts(job: Job) -> Mapping[Nest, float]:
    return ranked(starting_nests(job), partial(_bounded_cycles, job))


def _least_cycles(job: Job) -> float:
    """The time of the arithmetic that no nest can share, with every lane and port busy."""
    every = sum(1 << axis for axis, extent in enumerate(job.body.extents) if extent > 1)
    own = (x for x in job.body.works if x.axes == every and not x.is_late)
    each = sum(x.instructions.total / job.machine.lanes(x.itemsize) for x in own)
    return math.prod(job.extents) * each / job.machine.core.vector_ports


def _improved(job: Job, nest: Nest) -> Nest:
    frame = frame_of(job, nest.dimensions)
    if nest.packed and not frame.reduce:
        return nest  # all its work is in filling the pack, whose loops are priced only roughly
    moves = [x for name, x in layout_moves(frame).items() if frame.reduce or "pack" not in name]
    own = [partial(neighbours, job, move=move) for move in moves]
    good_enough = _least_cycles(job) * _NEAR_THE_PEAK
    return improved(nest, own, partial(_bounded_cycles, job), _LEAST_GAIN, good_enough)


def finished(job: Job, nest: Nest) -> Nest:
    """The nest with its threads, and with the hints that large tensors call for."""
    frame, memories = frame_of(job, nest.dimensions), job.machine.memories
    # In a tile, or beside much arithmetic, lines that are prefetched for writing arrive in time.
    is_copy = job.is_root and not job.body.has_math and may_stream(frame, nest)
    if is_copy and job.body.write.tensor_bytes >= memories[-2].capacity:
        is_long = nest.vector is not None and frame.extents[nest.vector] >= 16 * frame.lanes
        unrolled = [n for n in frame.spatial if nest.tiles.steps[n] > 1 and n != nest.vector]
        nest = nest._replace(streams=is_long and not unrolled)
    if nest.packed and frame.depth() >= 64:
        nest = nest._replace(prefetches=True)
    # Lowering prefetches a fused kernel's next tile only if it knows the length of the rows.
    is_unknown = nest.vector is not None and frame.is_unknown(nest.vector)
    if is_unknown and job.body.has_math and not job.is_root:
        nest = nest._replace(prefetches=True)
    if job.is_root and cycles_of(job, nest) > LEAST_PARALLEL_CYCLES:
        threaded = [x for x in neighbours(job, nest, use_threads) if x.blocks.is_parallel]
        best = min(threaded, key=lambda each: cycles_of(job, each), default=nest)
        if cycles_of(job, best) < cycles_of(job, nest) * _SPARE_TASKS:
            return best
    return nest


@lru_cache(maxsize=2048)
def first_nest(job: Job) -> Nest:
    """The best starting point, which is good enough to compare ways of cutting a graph."""
    return finished(job, next(iter(ranked_starts(job))))


@lru_cache(maxsize=2048)
def best_nests(job: Job) -> Mapping[Nest, float]:
    """The best nest from each of the leading starting points, cheapest first."""
    starts = leaders(ranked_starts(job), lambda x: x.vector is None or x.dimensions[x.vector])
    nests = [finished(job, _improved(job, nest)) for nest in starts]
    if job.machine.threads > 1 and not any(nest.blocks.is_parallel for nest in nests):
        # A tile that holds all the rows leaves nothing to share out, where a smaller one would.
        others = (finished(job, nest) for nest in list(ranked_starts(job))[:_RUNNERS_UP])
        nests += [nest for nest in others if nest.blocks.is_parallel]
    return _priced(job, nests)

"""Starting points: the launches that usually serve each structure. They compete on cost."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from ...graph.sizes import ceiling
from ...schedule.tensor_cores import DEPTHS
from ..frame import Dimensions
from ..plans import WHOLE
from .axes import (
    HEAVY,
    extent_of,
    has_adjacent_terms,
    instructions,
    is_static,
    mask_of,
    product_dimensions,
    transposed_dimensions,
)
from .jobs import Job
from .legality import MOST_COPIES, is_legal
from .machine import power_above, power_below
from .plans import ACROSS, DEPTH, DOWN, Cut, Launch, launch_of
from .tiles import full_depth, least_depth, shared_bytes, tile_of

# The accesses that a thread should make to pay for its part in combining the team's results.
ROUNDS = 4
_THREAD_SIDES = (4, 8, 16, 32, 64, 128)
_THREAD_PARTS = ((8, 8), (4, 8), (4, 4), (2, 4), (2, 2), (1, 2), (1, 1))
_WARP_SIDES = (8, 16, 32, 64, 128, 256)
_WARP_PARTS = ((64, 64), (64, 32), (32, 32), (16, 32), (32, 16), (16, 16), (16, 8))
_SUMS_OF_A_SMALL_BLOCK = 64 << 10


def plain_launch(job: Job) -> Launch:
    """A thread for each row, which every job may have."""
    cuts = Cut(), Cut(threads=job.gpu.usual_threads), Cut(WHOLE)
    return launch_of(job.teamed[0], cuts, (DEPTH, ACROSS))


def _maps(job: Job) -> Iterator[Launch]:
    """A small stage has more to gain from more threads than from wider ones."""
    gpu, body, plain = job.gpu, job.anchor, plain_launch(job)
    is_large = body.points >= gpu.filling_threads // 4 or not is_static(body, job.rows)
    if job.lanes > 1 and is_large:
        yield plain.with_cut(ACROSS, Cut(1, gpu.usual_threads, job.lanes))
    elif body.points >= ROUNDS * gpu.filling_threads and instructions(body) <= HEAVY:
        # Narrow accesses keep memory busy only if each thread has several in flight.
        yield plain.with_cut(ACROSS, Cut(ROUNDS, gpu.usual_threads))


def _teams(job: Job) -> Iterator[Launch]:
    """A team of threads for each row, laid out so that neighbours read neighbours."""
    gpu, rows, is_along = job.gpu, extent_of(job.anchor, job.rows), has_adjacent_terms(job.leader)
    lanes = job.lanes if is_along else 1
    accesses, room = ceiling(job.length, lanes), power_below(job.most_teamed_threads)
    if is_along:
        size = max(power_above(ceiling(accesses, ROUNDS)), min(power_below(accesses // 2), 8))
        limit = gpu.most_threads if rows < gpu.multiprocessors else gpu.usual_threads
    else:
        size = min(power_above(ceiling(gpu.filling_threads, rows)), power_below(accesses // ROUNDS))
        limit = max(gpu.usual_threads // min(power_above(rows), gpu.warp), 1)
    size = 1 if job.length <= 2 * ROUNDS else min(size, limit, room)
    teams = max(min(gpu.usual_threads, room) // size, 1)
    cuts = Cut(), Cut(threads=teams), Cut(WHOLE, size, lanes)
    order = (ACROSS, DEPTH) if is_along and size > 1 else (DEPTH, ACROSS)
    yield launch_of(job.teamed[0], cuts, order)._replace(unrolls=size * lanes > 1)


def _transpositions(job: Job) -> Iterator[Launch]:
    """Square tiles pass through shared memory, so that reads and writes both coalesce."""
    if (found := transposed_dimensions(job.anchor)) is None:
        return
    (dimensions, crossing), width = found, min(job.gpu.warp, job.gpu.usual_threads)
    height = job.gpu.usual_threads // width
    shortest = min(extent_of(job.anchor, dimensions[n]) for n in (DOWN, ACROSS))
    for side in (2 * width, width) if shortest >= 8 * width else (width,):
        cuts = Cut(side // height, height), Cut(side // width, width), Cut()
        yield launch_of(dimensions, cuts, (DOWN, ACROSS), crossing)


def _pipelined(job: Job, launch: Launch) -> Launch:
    """The deepest tiles of which two fit in shared memory, and as many copies as are of use."""
    limit, run, depth = job.gpu.shared_bytes, launch.cut(DEPTH).run, full_depth(job, launch)
    while True:
        launch = launch.with_cut(DEPTH, Cut(depth // run, 1, run))
        if 2 * (size := shared_bytes(job, launch)) <= limit or depth == least_depth(launch):
            break
        depth //= 2
    steps = ceiling(extent_of(job.anchor, launch.dimensions[DEPTH]), depth)
    sums = launch.blocks.steps[DOWN] * launch.blocks.steps[ACROSS] * job.anchor.accumulators[0]
    # If registers allow two blocks on a multiprocessor, one computes while the other waits.
    blocks = 2 if sums <= _SUMS_OF_A_SMALL_BLOCK else 1
    return launch._replace(copies=min(max(limit // (blocks * size), 2), steps, MOST_COPIES))


def _precision(job: Job, dimensions: Dimensions) -> str | None:
    """The format in which the tensor cores can take the factors, if they can."""
    body = job.anchor
    if body.factors is None or body.conditioned & mask_of((*dimensions[DOWN], *dimensions[ACROSS])):
        return None
    precision = body.factors if body.factors in DEPTHS else "tf32"
    return precision if precision in job.gpu.matrix_formats else None


def _products(job: Job, dimensions: Dimensions, precision: str | None) -> Iterator[Launch]:
    """Tiles of the operands in shared memory, and a tile of sums for each thread or each warp."""
    gpu, operands = job.gpu, tuple(range(len(job.anchor.operands)))
    tiles = [tile_of(gpu, job.anchor, dimensions, n) for n in operands]
    widest = min(gpu.lanes(x.itemsize) for x in tiles if x.spans(ACROSS))
    # Neighbouring threads have the same rows, and neighbouring vectors of columns.
    lanes = 1 if any(x.outer == ACROSS for x in tiles) else widest
    # A run is as deep as one read of a tile that lies along the depth.
    depth = Cut(run=DEPTHS[precision] if precision else min(widest, 4))
    sides, parts = (_WARP_SIDES, _WARP_PARTS) if precision else (_THREAD_SIDES, _THREAD_PARTS)
    heights, widths = (
        [x for x in sides if x <= max(power_above(extent_of(job.anchor, dimensions[n])), 16)]
        for n in (DOWN, ACROSS)
    )
    most = gpu.usual_threads // (gpu.warp if precision else 1)
    for height, width, (rows, columns) in product(heights, widths, parts):
        if 0 < (height // rows) * (width // columns) <= most:
            run = columns if precision else min(columns, lanes)
            cuts = Cut(1, height // rows, rows), Cut(columns // run, width // columns, run), depth
            launch = launch_of(dimensions, cuts, (DOWN, ACROSS), operands)
            yield _pipelined(job, launch._replace(precision=precision))


@lru_cache(maxsize=1024)
def starting_launches(job: Job) -> list[Launch]:
    """From the kind that makes most use of the hardware, to the plain launch."""
    found: list[Launch] = []
    if len(job.members) == 1 and (dimensions := product_dimensions(job.anchor)):
        for precision in dict.fromkeys((_precision(job, dimensions), None)):
            found += _products(job, dimensions, precision)
    if job.is_map:
        found += [*_transpositions(job), *_maps(job)]
    if job.length > 1:
        found += _teams(job)
    return list(dict.fromkeys([*(x for x in found if is_legal(job, x)), plain_launch(job)]))

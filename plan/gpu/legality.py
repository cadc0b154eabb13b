"""Which launches a job may have. Every starting point and every move is checked here."""

from __future__ import annotations

from ...graph.sizes import ceiling
from ...schedule.tensor_cores import FRAGMENT_COLUMNS, FRAGMENT_ROWS
from ..plans import WHOLE
from .axes import extent_of
from .jobs import Job
from .machine import power_above
from .plans import ACROSS, DEPTH, DOWN, Cut, Launch
from .tiles import full_depth, least_depth, shared_bytes, tiles_of

MOST_COPIES = 4
_MOST_ROUNDS = 8
_MOST_TRANSPOSED_ELEMENTS = 32
_LEAST_SIDE = 4
_WIDEST_FRAGMENTS = 64


def _may_team(job: Job, launch: Launch) -> bool:
    across, depth = launch.cut(ACROSS), launch.cut(DEPTH)
    if launch.cut(DOWN) != Cut() or depth.rounds != WHOLE:
        return False
    if job.is_map:
        if across.rounds > _MOST_ROUNDS or across.run > job.lanes:
            return False
    elif across.rounds * across.run > 1 or depth.run > job.lanes:
        return False
    if job.length == 1:
        return depth.threads * depth.run == 1 and not launch.unrolls
    fits = depth.threads == 1 or launch.workers <= job.most_teamed_threads
    return fits and depth.threads <= power_above(job.length)


def _may_transpose(job: Job, launch: Launch) -> bool:
    down, across = launch.cut(DOWN), launch.cut(ACROSS)
    return (
        launch.cut(DEPTH) == Cut()
        and down.run == across.run == 1
        and down.rounds * across.rounds <= _MOST_TRANSPOSED_ELEMENTS
        and 2 * shared_bytes(job, launch) <= job.gpu.shared_bytes
    )


def _has_fitting_parts(job: Job, launch: Launch) -> bool:
    """Whether the sums of one thread, or of one warp, stay in registers."""
    gpu, (down, across, depth) = job.gpu, map(launch.cut, (DOWN, ACROSS, DEPTH))
    if launch.precision:
        return (
            down.rounds == across.rounds == 1
            and FRAGMENT_ROWS <= down.run <= _WIDEST_FRAGMENTS
            and FRAGMENT_COLUMNS <= across.run <= _WIDEST_FRAGMENTS
            and depth.run == least_depth(launch)
        )
    sums = down.rounds * down.run * across.rounds * across.run
    widest = min(gpu.lanes(x.itemsize) for x in tiles_of(job, launch) if x.spans(ACROSS))
    fits = sums * max(*job.anchor.accumulators, 4) <= gpu.sum_bytes
    return fits and across.run <= widest and depth.run <= _MOST_ROUNDS


def _may_multiply(job: Job, launch: Launch) -> bool:
    gpu, tile = job.gpu, launch.blocks.steps
    _, rows, columns, terms = (extent_of(job.anchor, axes) for axes in launch.dimensions)
    rows, columns = power_above(rows), power_above(columns)
    least = (FRAGMENT_ROWS, FRAGMENT_COLUMNS) if launch.precision else (_LEAST_SIDE, _LEAST_SIDE)
    return (
        least[0] <= tile[DOWN] <= max(rows, least[0])
        and least[1] <= tile[ACROSS] <= max(columns, least[1])
        and min(gpu.warp, rows * columns) <= launch.block_threads <= gpu.usual_threads
        and launch.cut(DEPTH).threads == 1
        and _has_fitting_parts(job, launch)
        and least_depth(launch) <= tile[DEPTH] <= full_depth(job, launch)
        and launch.copies <= min(ceiling(terms, tile[DEPTH]), MOST_COPIES)
        and max(launch.copies, 2) * shared_bytes(job, launch) <= gpu.shared_bytes
    )


def is_legal(job: Job, launch: Launch) -> bool:
    if launch.block_threads > job.gpu.most_threads:
        return False
    if not launch.packed:
        return _may_team(job, launch)
    return _may_multiply(job, launch) if launch.is_product else _may_transpose(job, launch)

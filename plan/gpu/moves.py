"""Moves: small functions from a launch to its neighbours. None knows anything of operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from ..beam import Neighbours
from ..plans import WHOLE
from .jobs import Job
from .legality import MOST_COPIES, is_legal
from .plans import ACROSS, DEPTH, DOWN, Cut, Launch

# Each gives its neighbours with a name for the change.
Move = Callable[[Launch], Iterable[tuple[str, Launch]]]

_NAMES = {DOWN: "down", ACROSS: "across", DEPTH: "deep"}


def _around(count: int) -> list[int]:
    return [x for x in (count // 2, 2 * count, count // 4, 4 * count) if x and count != WHOLE]


def resize(level: str, dimension: int, launch: Launch) -> Iterator[tuple[str, Launch]]:
    """Change the number of rounds, of threads or of elements in a run, and with it the tile."""
    cut = launch.cut(dimension)
    for count in _around(getattr(cut, level)):
        yield str(count), launch.with_cut(dimension, cut._replace(**{level: count}))


def regroup(launch: Launch) -> Iterator[tuple[str, Launch]]:
    """Divide a block's threads into larger or smaller teams."""
    across, depth = launch.cut(ACROSS), launch.cut(DEPTH)
    for size in _around(depth.threads):
        teams = across._replace(threads=max(launch.workers // size, 1))
        yield (
            str(size),
            launch.with_cut(DEPTH, depth._replace(threads=size)).with_cut(ACROSS, teams),
        )


def swap_threads(launch: Launch) -> Iterator[tuple[str, Launch]]:
    """Put neighbouring threads in one team, or give them neighbouring rows."""
    if launch.cut(DEPTH).threads > 1:
        threads = launch.threads._replace(order=launch.threads.order[::-1])
        yield _NAMES[threads.order[-1]], launch._replace(threads=threads)


def pipeline(launch: Launch) -> Iterator[tuple[str, Launch]]:
    for copies in range(1, MOST_COPIES + 1) if launch.is_product else ():
        yield str(copies), launch._replace(copies=copies)


def unroll(launch: Launch) -> Iterator[tuple[str, Launch]]:
    if launch.cut(DEPTH).rounds > 1 and not launch.precision:
        yield "off" if launch.unrolls else "on", launch._replace(unrolls=not launch.unrolls)


def _neighbours(job: Job, move: Move, launch: Launch) -> dict[Launch, str]:
    return {moved: name for name, moved in move(launch) if moved != launch and is_legal(job, moved)}


def priced_moves(job: Job) -> dict[str, Neighbours[Launch]]:
    """The moves whose effect the cost function knows, by name."""
    moves: dict[str, Move] = {"team": regroup, "neighbours": swap_threads}
    for dimension, name in _NAMES.items():
        moves |= {f"{level} {name}": partial(resize, level, dimension) for level in Cut._fields}
    return {name: partial(_neighbours, job, move) for name, move in moves.items()}


def all_moves(job: Job) -> dict[str, Neighbours[Launch]]:
    hints = {"copies": pipeline, "unroll": unroll}
    return priced_moves(job) | {name: partial(_neighbours, job, x) for name, x in hints.items()}

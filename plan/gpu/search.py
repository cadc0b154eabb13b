"""The search for a job's best launch: its starting points and moves, given to the beam."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from functools import lru_cache, partial

from ..beam import improved, ranked
from .axes import is_static
from .cost import launch_price
from .jobs import Job
from .moves import priced_moves
from .plans import Launch
from .starts import plain_launch, starting_launches

# The cost function is not calibrated, so it must promise this much to overrule what usually works:
# to make a move, or to give up tensor cores, tiles, vectors or teams for something plainer.
_LEAST_GAIN = 1.25


def _cycles(job: Job, launch: Launch, limit: float = math.inf) -> float:
    return launch_price(job, launch).cycles


def kind_of(job: Job, launch: Launch) -> Hashable:
    return launch.precision, launch.packed, launch == plain_launch(job)


@lru_cache(maxsize=1024)
def ranked_starts(job: Job) -> Mapping[Launch, float]:
    return ranked(starting_launches(job), partial(_cycles, job))


@lru_cache(maxsize=1024)
def first_launch(job: Job) -> Launch:
    """The best starting point, which is good enough to compare ways of cutting a graph."""
    prices = ranked_starts(job)
    limit = _LEAST_GAIN * min(prices.values())
    kind = next(kind_of(job, each) for each in starting_launches(job) if prices[each] <= limit)
    return next(each for each in prices if kind_of(job, each) == kind)


@lru_cache(maxsize=1024)
def best_launch(job: Job) -> Launch:
    """The estimate of a symbolic size is too rough to fit a launch to it."""
    if not all(is_static(x.body, range(len(x.body.extents))) for x in job.members):
        return first_launch(job)
    moves = list(priced_moves(job).values())
    return improved(first_launch(job), moves, partial(_cycles, job), _LEAST_GAIN)

"""The search that every target shares: a bounded beam from starting points, through moves."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

Point = TypeVar("Point")
# A point's cycles. If they are above the limit that is given, a lower bound above it will do.
Pricing = Callable[[Point, float], float]
# The legal results of one move from a point, each with a name for the change.
Neighbours = Callable[[Point], Mapping[Point, str]]

_BEAM_WIDTH = 2
_ROUNDS = 4
# A starting point that costs this much more than the best is not worth improving.
_HOPELESS = 1.35


def ranked(points: Iterable[Point], cycles: Pricing[Point]) -> dict[Point, float]:
    """Cheapest first. The figure of a hopeless one is only a lower bound."""
    prices, best = {}, math.inf
    for point in points:
        prices[point] = cycles(point, best * _HOPELESS)
        best = min(best, prices[point])
    return dict(sorted(prices.items(), key=lambda pair: pair[1]))


def leaders(starts: Mapping[Point, float], kind: Callable[[Point], Hashable]) -> list[Point]:
    """Of ranked starting points, the best of each leading kind."""
    found: dict[Hashable, Point] = {}
    limit = _HOPELESS * min(starts.values())
    for point, cycles in starts.items():
        if len(found) < _BEAM_WIDTH and cycles <= limit:
            found.setdefault(kind(point), point)
    return list(found.values())


def improved(
    point: Point,
    moves: Sequence[Neighbours[Point]],
    cycles: Pricing[Point],
    least_gain: float,
    good_enough: float = 0,
) -> Point:
    """Take each move that divides the cycles by `least_gain`, until none does."""
    best, seen, idle = cycles(point, math.inf), {point}, 0
    for move in [*moves] * _ROUNDS:
        if idle == len(moves) or best < good_enough:
            break
        idle += 1
        for moved in [x for x in move(point) if x not in seen]:
            seen.add(moved)
            if (other := cycles(moved, best / least_gain)) < best / least_gain:
                point, best, idle = moved, other, 0
    return point

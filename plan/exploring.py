"""Offering other plans as choices, so that the tuner and the fuzzer can take them."""

from __future__ import annotations

from collections.abc import Mapping

from ..graph.context import Context
from ..schedule.stage import Stage
from .beam import Neighbours, Point

MOST_OPTIONS = 10
_MOST_REPEATS = 3
_UNCHANGED = "as planned"


def chosen(
    context: Context, stage: Stage, name: str, default: Point, others: Mapping[str, Point]
) -> Point:
    options = [key for key, each in others.items() if each != default][:MOST_OPTIONS]
    return others.get(context.pick(stage, name, _UNCHANGED, options), default)


def moved(
    context: Context, stage: Stage, point: Point, moves: Mapping[str, Neighbours[Point]]
) -> Point:
    """Each move is a choice among the neighbours of what the choices before it gave. One that
    goes to the next size is offered again once it is taken, so that it can go further."""
    for name, move in moves.items():
        seen = {point}
        for repeat in range(_MOST_REPEATS):
            others = {label: each for each, label in move(point).items() if each not in seen}
            before, point = point, chosen(context, stage, name + " again" * repeat, point, others)
            if point == before or not any(map(str.isdigit, others)):
                break
            seen.update(others.values())
    return point

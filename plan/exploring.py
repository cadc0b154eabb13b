"""Offering other plans as choices, so that the tuner and the fuzzer can take them."""

from __future__ import annotations

from collections.abc import Mapping

from ..graph.context import Context
from ..schedule.stage import Stage
from .beam import Neighbours, Point

MOST_OPTIONS = 10
_UNCHANGED = "as planned"


def chosen(
    context: Context, stage: Stage, name: str, default: Point, others: Mapping[str, Point]
) -> Point:
    options = [key for key, each in others.items() if each != default][:MOST_OPTIONS]
    return others.get(context.pick(stage, name, _UNCHANGED, options), default)


def moved(
    context: Context, stage: Stage, point: Point, moves: Mapping[str, Neighbours[Point]]
) -> Point:
    """Each move is one choice, among the neighbours of what the choices before it gave."""
    for name, move in moves.items():
        point = chosen(context, stage, name, point, {y: x for x, y in move(point).items()})
    return point

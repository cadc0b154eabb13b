"""Keeping faster forms of constants from taking much more memory than the constants did."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from ..ir.operation import PlaceholderOp
from .context import Context

Key = TypeVar("Key")

# Constants may grow by this share, which leaves room for scratch memory within twice their size.
_MOST_GROWTH = 0.4
_FREE_BYTES = 16 << 20


class Cost(NamedTuple):
    cycles: float
    growth: float  # bytes beyond those of the constants


def affordable(context: Context, options: Mapping[Key, Mapping[int, Cost]]) -> dict[Key, int]:
    """The fastest option for each key, dropping the lowest speedup per byte until within budget.

    Each key must have an option that does not grow.
    """
    given = (op.output(0) for op in context.constants if isinstance(op, PlaceholderOp))
    budget = max(_MOST_GROWTH * sum(map(context.sizes.bytes, given)), _FREE_BYTES)
    chosen = {key: min(costs, key=costs.__getitem__) for key, costs in options.items()}
    excess = sum(options[key][option].growth for key, option in chosen.items()) - budget
    while excess > 0:
        steps = [
            ((cost.cycles - now.cycles) / saved, saved, key, option)
            for key, costs in options.items()
            for now in [costs[chosen[key]]]
            for option, cost in costs.items()
            if (saved := now.growth - cost.growth) > 0
        ]
        _, saved, key, option = min(steps, key=lambda step: step[0])
        chosen[key], excess = option, excess - saved
    return chosen

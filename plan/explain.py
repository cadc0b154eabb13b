"""Why a plan was chosen: its price, term by term, and the prices of the plans that lost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..graph.kernels import Group
from .beam import Point
from .strategy import Strategy

_RIVALS = 3
_LEAST_SHARE = 0.01


def shares(terms: Mapping[str, float]) -> str:
    """The terms that matter, from the largest."""
    total, ranked = sum(terms.values()) or 1, sorted(terms.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{name} {x / total:.0%}" for name, x in ranked if x / total >= _LEAST_SHARE)


def explain_plan(strategy: Strategy[Point], group: Group, plan: Point) -> Iterator[str]:
    """The lines for one kernel."""
    price = strategy.price(group.kernel, plan)
    yield f"kernel {group.nodes[0].result.name}: {price.cycles:,.0f} cycles"
    yield f"  cost: {shares(price.terms)}"
    yield from (f"  {line}" for line in strategy.describe(group, plan))
    rivals = strategy.rivals(group, plan)
    for text, cycles in sorted(rivals.items(), key=lambda pair: pair[1])[:_RIVALS]:
        yield f"  rejected at {cycles / price.cycles:.2f}x: {text}"


def explain_stage(name: str, words: str, cycles: float) -> Iterator[str]:
    """The lines for a stage that has no rival plans."""
    yield f"kernel {name}: {cycles:,.0f} cycles"
    yield f"  {name}: {words}"

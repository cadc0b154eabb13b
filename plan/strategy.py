"""What the planner asks of a kind of machine. The steps, and their order, are the same for all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from ..graph.kernels import Group, Kernel
from ..graph.views import View
from ..schedule.stage import Stage
from .beam import Point
from .cost import Price

Views = Mapping[Stage, View]


class Strategy(Protocol[Point]):
    """Its points are the plans of whole kernels."""

    def inline(self) -> None:
        """Decide which stages are stored at all."""

    def factor(self, view: View) -> bool:
        """Give a reduction partial results or a scatter private copies, if that occupies more
        threads, or give a carried prefix its loops. Whether it did."""

    def cycles(self, kernel: Kernel) -> float:
        """A quick figure for a good plan, by which the graph is cut. Infinite if there is none."""

    def groups(self, views: Views, cut: Callable[[Views], list[Group]]) -> list[Group]:
        """The kernels that `cut` gives, once the tensors have their layouts."""

    def best(self, kernel: Kernel) -> Point: ...

    def explored(self, group: Group, plan: Point) -> Point:
        """The plan that the context's choices lead to from this one."""

    def price(self, kernel: Kernel, plan: Point) -> Price: ...

    def apply(self, group: Group, plan: Point) -> None: ...

    def describe(self, group: Group, plan: Point) -> Iterable[str]:
        """The plan in words, a line for each part."""

    def rivals(self, group: Group, plan: Point) -> Mapping[str, float]:
        """Other plans in words, with their cycles."""

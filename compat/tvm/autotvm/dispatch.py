"""Which configuration a template gets: the innermost context that has one for it decides."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, ClassVar, Self

from ....ir.target import Target, as_target
from .measure import MeasureInput, MeasureResult
from .space import ConfigSpace, FallbackConfigEntity

__all__ = [
    "ApplyConfig",
    "ApplyHistoryBest",
    "DispatchContext",
    "FallbackContext",
    "apply_history_best",
]


class DispatchContext:
    current: ClassVar[DispatchContext]
    _outer: DispatchContext | None = None

    def _query_inside(self, target: Target, workload: Any) -> ConfigSpace | None:
        return None

    def query(self, target: Any, workload: Any) -> ConfigSpace:
        """The configuration for a template's name and arguments, or else a fallback."""
        context: DispatchContext | None = self
        while context is not None:
            if (config := context._query_inside(as_target(target), workload)) is not None:
                return config
            context = context._outer
        return FallbackConfigEntity()

    def __enter__(self) -> Self:
        self._outer, DispatchContext.current = DispatchContext.current, self
        return self

    def __exit__(self, *exception: object) -> None:
        DispatchContext.current, self._outer = self._outer or FallbackContext(), None


class FallbackContext(DispatchContext):
    silent = False


DispatchContext.current = FallbackContext()


class ApplyConfig(DispatchContext):
    """Gives every template the same configuration."""

    def __init__(self, config: ConfigSpace):
        self._config = config

    def _query_inside(self, target: Target, workload: Any) -> ConfigSpace:
        return self._config


class ApplyHistoryBest(DispatchContext):
    """Gives a template its fastest record. `records` is a log, pairs of an input and a result,
    or a list of either."""

    def __init__(self, records: Any):
        self._best: dict[Any, tuple[float, ConfigSpace]] = {}
        self.load(() if records is None else records)

    def load(self, records: Any) -> None:
        from .record import load_from_file

        for each in [records] if isinstance(records, str | bytes | os.PathLike) else records:
            if isinstance(each, str | bytes | os.PathLike):
                self._add(load_from_file(each))
            elif isinstance(each, tuple | list) and each and isinstance(each[0], MeasureInput):
                self._add([each])  # type: ignore[list-item]
            else:
                self._add(each)

    def _add(self, pairs: Iterable[tuple[MeasureInput, MeasureResult]]) -> None:
        for given, result in pairs:
            if result.error_no == 0:
                given.config.cost = cost = result.mean
                for key in target_keys(given.target):
                    best = self._best.get((key, given.task.workload))
                    if best is None or cost < best[0]:
                        self._best[key, given.task.workload] = cost, given.config

    def _query_inside(self, target: Target, workload: Any) -> ConfigSpace | None:
        found = (self._best.get((key, workload)) for key in target_keys(target))
        return next((each[1] for each in found if each is not None), None)


def target_keys(target: Target) -> list[str]:
    """What a record and a target may have in common, most telling first."""
    model = target.attrs.get("model", "unknown")
    processor = [target.attrs.get(name) for name in ("mtriple", "mcpu", "mattr", "arch")]
    same = f"{target.kind.name} {model} {processor}"
    return [same, *[f"model {model}"] * (model != "unknown"), *target.keys]


apply_history_best = ApplyHistoryBest

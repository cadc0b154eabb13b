"""Which configuration a template gets: the innermost context that has one for it decides."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from ....ir.target import Target, as_target
from .space import ConfigSpace, FallbackConfigEntity

__all__ = ["ApplyConfig", "DispatchContext", "FallbackContext"]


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

"""What `build` needs from the profiler, which itself builds kernels. See `ir.hooks`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..ir.hooks import Hooks

if TYPE_CHECKING:
    from .profiling import profile


class _Profilers(Hooks):
    Profiler: type[profile.Profiler]


profilers = _Profilers()

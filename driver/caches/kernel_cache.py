"""Keeping built kernels on disk, under a key that is known before anything is lowered."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from ...ir.errors import Error, ScheduleError
from ...ir.fingerprint import Fingerprints
from ...ir.operation import topological_order
from ...ir.target import Target
from ...lower.passes import is_watched
from ...runtime import disk_cache
from ...runtime.module import Module
from ...runtime.serialize import module_from_bytes, module_to_bytes
from ...schedule.schedule import Schedule

# A smaller computation is scheduled in about the time that looking it up would take.
_FEWEST_CACHED_STAGES = 16
_COMPILER_PACKAGES = ("ir", "runtime", "schedule", "lower", "backends", "graph", "plan", "driver")


def _source_files(directory: str) -> Iterator[tuple[str, int, int]]:
    for entry in os.scandir(directory):
        if entry.name.endswith((".py", ".ll")):
            status = entry.stat()
            yield entry.name, status.st_size, status.st_mtime_ns
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _source_files(entry.path)


@cache
def _compiler_version() -> str:
    """Installs from git share a version number, so the source files are a part of the version."""
    import llvmlite

    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    files = sorted(x for name in _COMPILER_PACKAGES for x in _source_files(f"{root}/{name}"))
    version = getattr(sys.modules[__name__.partition(".")[0]], "__version__", "")
    return hashlib.sha256(repr([version, llvmlite.__version__, files]).encode()).hexdigest()


def _keys(
    schedule: Schedule, computation: Fingerprints, options: Sequence[Any], target: Target
) -> list[str]:
    """A key for kernels whose messages quote no source line, and one for those that may."""
    try:
        trace, version = schedule.trace(), _compiler_version()
    except (ScheduleError, OSError):
        return []
    imports = [stage.imports for stage in schedule.stages]
    extra = [options, repr(trace), imports, target, version]
    key = computation.digest(extra, with_names=True)
    lines = ascii([stage.origin_op.location for stage in schedule.stages])
    return [key, hashlib.sha256((key + lines).encode()).hexdigest()]


def cached_build(
    schedule: Schedule,
    computation: Fingerprints,
    options: Sequence[Any],
    target: Target,
    build: Callable[[Schedule], Module],
    copy: Callable[[], Schedule],
) -> Module:
    """`build(schedule)`, or what it gave in any process for the same program and `options`.

    The cache holds no source code, so a `copy` of the schedule is built if that is asked for.
    """
    rebuilt = cache(lambda: build(copy()))
    keys = _keys(schedule, computation, options, target)
    for key in () if is_watched() else keys:
        if (data := disk_cache.load(key)) is not None:
            try:
                return module_from_bytes(data, lambda fmt: rebuilt().generate_source(fmt))
            except Error:
                break
    module = build(schedule)
    if keys:
        checks = [check for signature in module.signatures for check in signature.checks]
        quotes_lines = any("\n  at " in check.message for check in checks)
        disk_cache.store(keys[quotes_lines], module_to_bytes(module))
    return module


def cached_schedule(
    computation: Fingerprints, options: Sequence[Any], target: Target, plan: Callable[[], Schedule]
) -> Schedule:
    """`plan()`, or a replay of what it gave in any process for the same program and `options`."""
    if len(topological_order(computation.outputs)) < _FEWEST_CACHED_STAGES:
        return plan()
    try:
        extra = ["schedule", options, target, _compiler_version()]
    except OSError:
        return plan()
    key = computation.digest(extra, with_names=False)
    if (data := disk_cache.load(key)) is not None:
        with contextlib.suppress(ValueError, Error):
            schedule = Schedule(computation.outputs)
            schedule.replay(json.loads(data))
            return schedule
    schedule = plan()
    with contextlib.suppress(ScheduleError):  # a step may hold what JSON cannot
        disk_cache.store(key, json.dumps(schedule.trace()).encode())
    return schedule

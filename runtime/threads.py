"""How many threads a parallel loop uses."""

from __future__ import annotations

import contextlib
import ctypes
import math
import numbers
import os
from collections.abc import Iterator
from pathlib import Path

from ..ir.errors import ArgumentError

__all__ = ["get_num_threads", "set_num_threads"]

MAXIMUM_THREADS = 512
_VARIABLES = ("TILEWRIGHT_NUM_THREADS", "TVM_NUM_THREADS", "OMP_NUM_THREADS")

# The native pool reads this word at each launch. Zero means that it is not chosen yet.
_count = ctypes.c_int64(0)


def get_num_threads() -> int:
    """The number of threads that a parallel loop uses, the calling one included."""
    if not (count := _count.value):
        count = _count.value = min(_requested_threads() or available_cpus(), MAXIMUM_THREADS)
    return count


def set_num_threads(count: int) -> None:
    """Use `count` threads in the parallel loops that start from now on, in every thread."""
    if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= MAXIMUM_THREADS:
        raise ArgumentError(
            f"the number of threads must be an integer from 1 to {MAXIMUM_THREADS}, not {count!r}"
        )
    _count.value = int(count)


def thread_count_address() -> int:
    """Where native code finds the thread count."""
    get_num_threads()
    return ctypes.addressof(_count)


def _requested_threads() -> int | None:
    for variable in _VARIABLES:
        # OpenMP allows a list, with one count for each level of nesting.
        text = os.environ.get(variable, "").partition(",")[0]
        with contextlib.suppress(ValueError):
            if int(text) > 0:
                return int(text)
    return None


def available_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cpus or 1, *cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def cgroup_limits(membership: Path, root: Path) -> Iterator[int]:
    """The CPU quota, rounded up, of each control group that holds this process."""
    try:
        groups = [line.split(":", 2)[-1] for line in membership.read_text().splitlines()]
    except (OSError, ValueError):
        return
    paths = [Path(group.lstrip("/")) for group in groups]
    for group in {ancestor for path in paths for ancestor in (path, *path.parents)}:
        version_2 = [root / group / "cpu.max"]
        version_1 = [root / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in (version_2, version_1):
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0 and period > 0:
                    yield math.ceil(quota / period)

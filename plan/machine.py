"""The machine as data: what the cost function knows of a processor."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ..ir.target import Target


class Core(NamedTuple):
    """Throughputs are for each cycle, and every other figure is in cycles."""

    vector_ports: float  # of which two multiply
    load_ports: float
    store_ports: float
    issue_width: float
    lane_cycles: float  # to move one element in or out of a vector
    record_shuffles: float  # to take one field from pairs
    shifts_vectors: bool  # whether one instruction cuts a vector from two
    second_level_bytes: float
    border_cycles: float  # for a row whose masks are not constants
    # These are filled in from the processor.
    split_access: float = 1  # the accesses that one across two cache lines is worth
    division_cycles: tuple[float, float] = (4, 5)  # for a vector of float32, and of float64


# By architecture and bytes in a vector.
_CORES = {
    ("x86_64", 16): Core(2.5, 2, 1, 4, 1.3, 1, False, 24, 250),
    ("x86_64", 32): Core(2.5, 2, 1, 4, 1.3, 1.2, False, 28, 250),
    ("x86_64", 64): Core(2, 2, 1, 3.5, 1.7, 1, True, 40, 50),
    ("aarch64", 16): Core(2.5, 2, 1, 4, 1.1, 0.7, False, 24, 250),
}


class Memory(NamedTuple):
    name: str
    capacity: float
    bytes_per_cycle: float
    # Cycles lost where a run of consecutive lines starts, before the prefetchers catch up.
    latency: float
    # Addresses this many bytes apart compete for one set.
    way_bytes: int = 0


@dataclass(frozen=True, eq=False)
class Machine:
    vector_bytes: int
    registers: int
    line_bytes: int
    core: Core
    memories: tuple[Memory, ...]  # from the first-level cache outward
    threads: int

    def level_of(self, size: float) -> int:
        """The nearest memory in which so many bytes stay from one pass over them to the next."""
        # Beyond the first level, pages land in sets at random, and some sets fill early.
        rooms = (memory.capacity * (0.6 if n else 0.8) for n, memory in enumerate(self.memories))
        return next(level for level, room in enumerate(rooms) if size <= room)

    def lanes(self, itemsize: int) -> int:
        return max(self.vector_bytes // itemsize, 1)


_machine = lru_cache(maxsize=64)(Machine)


def machine_of(target: Target, threads: int) -> Machine:
    processor, (first, second, last) = target.processor, target.cache_bytes
    core = _CORES[target.architecture, target.vector_bytes]
    core = core._replace(
        split_access=processor.split_load_cycles * core.load_ports,
        division_cycles=processor.division_cycles,
    )
    memories = (
        Memory("L1", first, 128, 0, min(4096, first // 8)),
        Memory("L2", second, core.second_level_bytes, 12, second // 16),
        # Other cores use the last level too.
        Memory("L3", max(last // 2, second), 9, 64),
        Memory("main memory", float("inf"), 7, 128),
    )
    registers, line = target.vector_registers, target.cache_line_bytes
    return _machine(target.vector_bytes, registers, line, core, memories, threads)

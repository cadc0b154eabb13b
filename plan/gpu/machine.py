"""A GPU as data. The figures come from data sheets, and none has been measured on a device."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ...ir.target import Target
from ...schedule.tensor_cores import DEPTHS


class Multiprocessor(NamedTuple):
    """Throughputs are for each cycle, and latencies are in cycles."""

    lanes: int
    matrix_bytes: int  # tensor cores multiply this many bytes of pairs
    second_level_bytes: float
    memory_bytes: float  # its share of the bandwidth of main memory
    memory_latency: float
    resident_threads: int
    resident_blocks: int
    launch: float


# By the kind of target. Nothing is known of a Vulkan device, so it counts as a middling one.
_MULTIPROCESSORS = {
    "cuda": Multiprocessor(128, 2048, 32, 12, 400, 2048, 32, 4000),
    "vulkan": Multiprocessor(128, 0, 32, 8, 400, 1536, 16, 8000),
}


@dataclass(frozen=True, eq=False)
class Gpu:
    multiprocessors: int
    each: Multiprocessor
    most_threads: int  # in a block
    shared_bytes: int  # for a block
    matrix_formats: tuple[str, ...]
    atomic_itemsizes: tuple[int, ...]
    # So many neighbouring threads make one access to memory, whatever the true size of a warp.
    warp: int = 32
    access_bytes: int = 16  # the most that a thread moves at once
    sector_bytes: int = 32  # the least that a cache moves
    line_bytes: int = 128  # also one row of shared memory's banks
    bank_bytes: int = 4
    sum_bytes: int = 256  # a quarter of a thread's registers, which it can spare for sums

    @property
    def usual_threads(self) -> int:
        """Enough warps to keep the arithmetic busy, and to leave each thread all its registers."""
        return min(256, self.most_threads)

    @property
    def filling_threads(self) -> int:
        """How many threads must be in flight to keep memory busy."""
        return self.multiprocessors * 1024

    def lanes(self, itemsize: int) -> int:
        return max(self.access_bytes // itemsize, 1)


def power_below(value: int) -> int:
    return 1 << (max(value, 1).bit_length() - 1)


def power_above(value: int) -> int:
    return 1 << (max(value, 1) - 1).bit_length()


_gpu = lru_cache(maxsize=64)(Gpu)


def gpu_of(target: Target) -> Gpu:
    formats = (x for x in DEPTHS if target.has_tensor_cores and (x != "tf32" or target.allows_tf32))
    return _gpu(
        target.multiprocessors,
        _MULTIPROCESSORS["cuda" if target.is_cuda else "vulkan"],
        power_below(target.max_num_threads),
        target.max_shared_memory_per_block,
        tuple(formats),
        tuple(size for size in (4, 8) if target.has_atomic_updates(f"int{8 * size}")),
    )

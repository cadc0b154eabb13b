"""What the runtime needs from a GPU, whichever driver is behind it.

An accelerator does its work in the order in which it was asked. Memory is known by address; a
driver that has no addresses makes up some that tell its buffers apart.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray as NumpyArray

from ..ir.errors import TargetError
from .device import Device
from .signature import Machine

Extents = tuple[int, int, int]


@dataclass(frozen=True)
class Properties:
    name: str
    compute_version: str
    warp_size: int
    max_threads_per_block: int
    max_shared_memory_per_block: int
    multi_processor_count: int
    max_block: Extents
    max_grid: Extents


class Memory:
    """Device memory, which lasts as long as `owner`.

    For memory of another library, `foreign_stream()` is the stream that it is now working on, or
    None if that cannot be known, and `tensor` is that library's object.
    """

    __slots__ = ("accelerator", "address", "foreign_stream", "owner", "tensor")

    def __init__(
        self,
        accelerator: Accelerator,
        address: int,
        owner: object,
        foreign_stream: Callable[[], int | None] | None = None,
        tensor: object = None,
    ):
        self.accelerator = accelerator
        self.address = address
        self.owner = owner
        self.foreign_stream = foreign_stream
        self.tensor = tensor


class Kernel(Protocol):
    def __call__(
        self,
        grid: Extents,
        block: Extents,
        shared_bytes: int,
        words: Sequence[int],
        labels: Sequence[str] = (),
    ) -> None:
        """Launch. Each word holds an argument's bits; `labels` has the name of each buffer."""


class Accelerator(abc.ABC):
    is_emulator = False
    properties: Properties

    def __init__(self, device: Device):
        self.device = device

    @abc.abstractmethod
    def allocate(self, size: int) -> Memory:
        """Bytes that start on a multiple of 256. Raises MemoryError if there is no room."""

    @abc.abstractmethod
    def upload(self, address: int, data: NumpyArray[Any]) -> None:
        """Copy from a compact array, which may be changed as soon as this returns."""

    @abc.abstractmethod
    def download(self, data: NumpyArray[Any], address: int) -> None:
        """Fill a compact array, after all earlier work."""

    @abc.abstractmethod
    def copy(self, target: int, source: int, size: int) -> None:
        """Copy between two ranges that do not overlap."""

    @abc.abstractmethod
    def zero(self, address: int, size: int) -> None:
        """Clear a range."""

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Wait for all earlier work."""

    @abc.abstractmethod
    def measure(self, work: Callable[[], None]) -> float:
        """The seconds that the device takes over what `work` asks of it."""

    @abc.abstractmethod
    def load(self, code: bytes, machine: Machine) -> Callable[[str], Kernel]:
        """Load a module's code. The result gives its kernels by name."""

    # A device that can share memory with other libraries has streams, numbered as in DLPack.

    @property
    def stream(self) -> int:
        """The stream that the work goes to."""
        raise self._has_no_streams()

    def use_stream(self, stream: int | None) -> None:
        """Send later work to another stream, or None for the default, after the work so far."""
        raise self._has_no_streams()

    def order_streams(self, first: int, second: int) -> None:
        """Make what `second` is given from now on wait for what `first` has been given."""
        raise self._has_no_streams()

    def synchronize_streams(self) -> None:
        """Wait for the work on every stream, whichever library gave it."""
        raise self._has_no_streams()

    def lend(self, memory: Memory) -> None:
        """Note that another library may use some memory on streams of its own."""
        raise self._has_no_streams()

    def _has_no_streams(self) -> TargetError:
        return TargetError(
            f"{self.device} ({self.properties.name}) cannot share streams or memory with other "
            "libraries",
            "copy the data with nd.array and numpy()",
        )

"""Devices: where an array lives and a kernel runs."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..ir.errors import TargetError
from .hooks import gpu_drivers

if TYPE_CHECKING:
    from .accelerator import Accelerator, Properties

__all__ = ["Device", "cpu", "cuda", "device", "enabled", "gpu", "vulkan"]

# The numbers are DLPack's.
_TYPES = {"cpu": 1, "cuda": 2, "opencl": 4, "vulkan": 7, "metal": 8, "rocm": 10}
_TYPES |= {"ext_dev": 12, "webgpu": 15, "hexagon": 16}
_NAMES = {number: name for name, number in _TYPES.items()}
_ALIASES = {"llvm": "cpu", "c": "cpu", "stackvm": "cpu", "gpu": "cuda", "nvptx": "cuda"}
# TVM programs name these before they ask whether there is one.
_ALIASES |= dict.fromkeys(("cl", "sdaccel", "aocl", "aocl_sw_emu"), "opencl")


@dataclass(frozen=True, repr=False)
class Device:
    """A device. Naming one that is absent is not an error: ask `exist`."""

    device_type: int
    device_id: int = 0

    @property
    def exist(self) -> bool:
        try:
            self.require()
        except TargetError:
            return False
        return True

    @property
    def is_host(self) -> bool:
        return self.device_type == _TYPES["cpu"]

    @property
    def is_emulator(self) -> bool:
        """Whether the PTX emulator stands in for this GPU, so that timings mean nothing."""
        return not self.is_host and self.exist and self.accelerator().is_emulator

    def require(self) -> None:
        """Raise TargetError, which says what is missing, if the device is absent."""
        if not self.is_host:
            self.accelerator()

    def sync(self, stream: None = None) -> None:
        """Wait for the device's work. A CPU kernel has finished when its call returns."""
        if not self.is_host:
            self.accelerator().synchronize()

    def set_raw_stream(self, stream: int | None) -> None:
        """Send a GPU's later work to the stream with this handle, or None for the default one."""
        if self.is_host:
            raise TargetError(f"{self} has no streams")
        self.accelerator().use_stream(stream)

    @property
    def compute_version(self) -> str | None:
        """Such as "8.0". None, as are a GPU's other properties, for a CPU or an absent device."""
        return facts.compute_version if (facts := self._properties()) else None

    @property
    def device_name(self) -> str | None:
        return facts.name if (facts := self._properties()) else None

    @property
    def max_threads_per_block(self) -> int | None:
        return facts.max_threads_per_block if (facts := self._properties()) else None

    @property
    def max_shared_memory_per_block(self) -> int | None:
        return facts.max_shared_memory_per_block if (facts := self._properties()) else None

    @property
    def multi_processor_count(self) -> int | None:
        return facts.multi_processor_count if (facts := self._properties()) else None

    @property
    def warp_size(self) -> int | None:
        return facts.warp_size if (facts := self._properties()) else None

    def _properties(self) -> Properties | None:
        return self.accelerator().properties if self.exist and not self.is_host else None

    def accelerator(self) -> Accelerator:
        return gpu_drivers.open_device(self)

    def __repr__(self) -> str:
        return f"{_NAMES.get(self.device_type, self.device_type)}({self.device_id})"


def cpu(dev_id: int = 0) -> Device:
    """The host."""
    return Device(_TYPES["cpu"], dev_id)


def cuda(dev_id: int = 0) -> Device:
    """An NVIDIA GPU."""
    return Device(_TYPES["cuda"], dev_id)


gpu = cuda


def vulkan(dev_id: int = 0) -> Device:
    """A GPU of any vendor. Discrete ones come first, and those that run on the CPU last."""
    return Device(_TYPES["vulkan"], dev_id)


def device(dev_type: Any, dev_id: int = 0) -> Device:
    """The device for a Device, a DLPack number, a name such as "cuda:1", or a target."""
    if isinstance(dev_type, Device):
        return dev_type
    if isinstance(dev_type, numbers.Integral) and int(dev_type) in _NAMES:
        return Device(int(dev_type), dev_id)
    name, colon, index = str(dev_type).strip().partition(" ")[0].partition(":")
    name = _ALIASES.get(name, name)
    if name not in _TYPES or (colon and not index.isdecimal()):
        raise TargetError(f"{dev_type!r} is not a device", 'use "cpu", or a target such as "llvm"')
    return Device(_TYPES[name], int(index) if colon else dev_id)


def enabled(target: Any) -> bool:
    """Whether kernels for a target or device can run here."""
    try:
        return device(target).exist
    except TargetError:
        return False

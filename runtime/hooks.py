"""What devices and host arrays need from the GPU code above them. See `ir.hooks`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..ir.hooks import Hooks

if TYPE_CHECKING:
    from . import device_array
    from .accelerator import Accelerator
    from .device import Device


class _Drivers(Hooks):
    open_device: Callable[[Device], Accelerator]


class _GpuArrays(Hooks):
    DeviceArray: type[device_array.DeviceArray]
    as_device_array: Callable[..., device_array.DeviceArray | None]


gpu_drivers = _Drivers()
gpu_arrays = _GpuArrays()

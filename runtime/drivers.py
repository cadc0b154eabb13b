"""Opening a GPU with the driver for its kind. A driver is imported when it is first needed."""

from __future__ import annotations

import functools
import os
import threading

from ..ir.errors import TargetError
from .accelerator import Accelerator
from .device import Device, cuda, vulkan

_opening = threading.Lock()


def open_device(device: Device) -> Accelerator:
    """The one accelerator for a device. Raises TargetError, which says why, if it is absent."""
    emulated = os.environ.get("TILEWRIGHT_CUDA_EMULATOR", "") not in ("", "0")
    with _opening:
        return _open(device, emulated and device.device_type == cuda().device_type)


@functools.cache
def _open(device: Device, emulated: bool) -> Accelerator:
    if device.device_type not in (cuda().device_type, vulkan().device_type):
        raise TargetError(f"the device {device} does not exist", "use cpu(0), cuda(0) or vulkan(0)")
    if not emulated:
        try:
            if device.device_type == vulkan().device_type:
                from .vulkan.gpu import VulkanGpu

                return VulkanGpu(device)
            from .cuda_driver import CudaGpu

            return CudaGpu(device)
        except TargetError as error:
            raise TargetError(f"the device {device} does not exist: {error}") from None
    if device.device_id != 0:
        raise TargetError(f"the device {device} does not exist: the emulator is only cuda(0)")
    from .emulator.gpu import EmulatedGpu

    return EmulatedGpu(device)

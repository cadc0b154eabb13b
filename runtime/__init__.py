"""Loading and calling compiled kernels. Knows nothing of the compiler."""

from __future__ import annotations

import os

from . import hooks
from . import nd as ndarray

# Importing a package binds its name here. That must happen before `vulkan` becomes the function.
from . import vulkan as _vulkan_package  # noqa: F401
from .device import Device, cpu, cuda, device, enabled, gpu, vulkan
from .emulator import EmulatorError
from .module import Module
from .nd import NDArray
from .threads import get_num_threads as num_threads

__all__ = [
    "Device",
    "EmulatorError",
    "Module",
    "NDArray",
    "cpu",
    "cuda",
    "device",
    "enabled",
    "gpu",
    "load_module",
    "ndarray",
    "num_threads",
    "vulkan",
]


@hooks.gpu_drivers.provided_by
def _gpu_drivers() -> object:
    from . import drivers

    return drivers


@hooks.gpu_arrays.provided_by
def _gpu_arrays() -> object:
    from . import device_array

    return device_array


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Module:
    """Open what `export_library` or `save` wrote. The contents tell the format, so `fmt` is unused.

    Raises TargetError if the file is damaged, or was built for a CPU unlike this one.
    """
    from .loading import load

    return load(path)

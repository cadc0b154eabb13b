"""The kinds of arrays that users pass: quick views of them, and new results of the same kind."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..ir.dtype import BFLOAT16, DType
from ..ir.target import Target
from ..runtime.device_array import DeviceArray, as_device_array
from ..runtime.nd import ALIGNMENT, NDArray, view_of
from ..runtime.nd import is_array as is_array
from ..runtime.pytorch import is_tensor
from ..runtime.pytorch import note_written as note_written

Shape = tuple[int, ...]

# Smaller results are not aligned: that costs about a microsecond, more than it saves.
_LEAST_ALIGNED_BYTES = 1 << 14


def _inner(array: NDArray) -> Any:
    return np.asarray(array) if array._dtype.scalar is BFLOAT16 else array._data


# Fast paths to a NumPy view, by exact type. If one raises TypeError or RuntimeError, `view` falls
# back to DLPack, which is many times slower.
QUICK_VIEWS: dict[type, Callable[[Any], Any]] = {NDArray: _inner}


def view(value: Any, what: str) -> Any:
    """The memory of an array, as a NumPy array or a DeviceArray. None if it is not an array."""
    quick = QUICK_VIEWS.get(type(value))
    if quick is None and is_tensor(value):
        torch = sys.modules["torch"]
        QUICK_VIEWS[torch.Tensor] = QUICK_VIEWS[torch.nn.Parameter] = quick = torch.Tensor.numpy
    if quick is not None:
        try:
            return quick(value)
        except (TypeError, RuntimeError):
            pass
    return as_device_array(value, what) or view_of(value, what)


def on_host(value: Any) -> Any:
    """An array as a NumPy array: a copy if it is on a device."""
    array = view(value, "an argument")
    return array if isinstance(array, np.ndarray) else array.numpy()


def converter(model: Any, dtype: DType, on_device: bool) -> Callable[[Any], Any]:
    """How to give a new NumPy array or DeviceArray the kind that `model` is, with no copy."""
    if isinstance(model, NDArray) and not on_device:
        return lambda array: NDArray(array, dtype)
    if not is_tensor(model):
        return lambda array: array
    torch = sys.modules["torch"]
    if dtype.scalar is BFLOAT16 and not on_device:
        return lambda array: torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    convert: Callable[[Any], Any] = torch.from_dlpack if on_device else torch.from_numpy
    return convert


def allocator(shape: Shape, dtype: np.dtype[Any], beside: Any = None) -> Callable[[], Any]:
    """A maker of uninitialised arrays, on the device of `beside` if that is a DeviceArray."""
    if isinstance(beside, DeviceArray):
        return partial(DeviceArray.empty, beside.memory.accelerator, shape, dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < _LEAST_ALIGNED_BYTES:
        return partial(np.empty, shape, dtype)

    def aligned() -> Any:
        block: Any = np.empty(size + ALIGNMENT, np.uint8)
        address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        return np.ndarray(shape, dtype, block, -address % ALIGNMENT)

    return aligned


def reshaped_on_device(array: DeviceArray, shape: Shape) -> DeviceArray:
    """The same elements with another shape: a copy, unless they are compact."""
    if not array.is_compact:
        array = DeviceArray.copy_of(array, array.memory.accelerator)
    return DeviceArray(array.memory, array.layout._replace(shape=shape))


def target_for(array: Any) -> Target:
    """The machine that an array lies on. A `with Target` block decides if it is of that kind."""
    device = array.device if isinstance(array, DeviceArray) else None
    kind = "llvm" if device is None else "vulkan" if "vulkan" in str(device) else "cuda"
    if (current := Target.current()) is not None and current.kind.name == kind:
        return current
    return Target(f"{kind} -from_device={device.device_id}" if device else kind)

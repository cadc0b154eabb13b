"""A compiled function whose results and constants live on a GPU."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from ..runtime.accelerator import Accelerator
from ..runtime.device_array import DeviceArray, device_of
from ..runtime.drivers import open_device
from ..runtime.nd import NDArray
from .arrays import note_written
from .kernel import Kernel, like


class DeviceKernel(Kernel):
    """New results are of the kind of the first input on the GPU, or else as on the CPU.

    The constants go to a device at the first call there.
    """

    def __call__(self, *arguments: Any, out: Any = None) -> Any:
        results = self._given_results(arguments, out)
        model, accelerator = self._placement([*arguments, *(results or ())])
        constants = self._constants_on(accelerator)
        if results is not None:
            self._run(*arguments, *results, *constants)
            for each in results:
                note_written(each)
        else:
            plan = self._plan(arguments)
            results = [_empty(model, accelerator, shape, dtype) for _, shape, dtype in plan]
            self._run(*arguments, *results, *constants)
            if model is not None:
                results = [_like_on_device(model, each) for each in results]
            else:
                first = None if self._first_array is None else arguments[self._first_array]
                results = [like(first, each.numpy()) for each in results]
        return tuple(results) if self._returns_tuple else results[0]

    def _placement(self, values: list[Any]) -> tuple[Any, Accelerator]:
        """The first value that is on a GPU, if any is, and where the kernel is to run."""
        for value in values:
            if isinstance(value, DeviceArray):
                return value, value.memory.accelerator
            if place := device_of(value):
                return value, open_device(place)
        return None, open_device(self.module.device)

    @functools.cached_property
    def _uploaded(self) -> dict[Accelerator, list[Any]]:
        return {}

    def _constants_on(self, accelerator: Accelerator) -> list[Any]:
        if accelerator not in self._uploaded:
            self._uploaded[accelerator] = [
                DeviceArray.copy_of(each, accelerator) if isinstance(each, np.ndarray) else each
                for each in self.constant_arguments
            ]
        return self._uploaded[accelerator]


def _empty(model: Any, accelerator: Accelerator, shape: tuple[int, ...], dtype: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.Tensor):
        # Results use PyTorch's allocator, which can reuse its blocks without synchronising.
        return model.new_empty(shape, dtype=getattr(torch, dtype.name))
    return DeviceArray.empty(accelerator, shape, dtype)


def _like_on_device(model: Any, result: Any) -> Any:
    if isinstance(model, NDArray) or not isinstance(result, NDArray):
        return result
    if hasattr(model, "__array_namespace__"):
        return model.__array_namespace__().from_dlpack(result)
    library = sys.modules.get(type(model).__module__.partition(".")[0])
    return library.from_dlpack(result) if library and hasattr(library, "from_dlpack") else result

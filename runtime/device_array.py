"""Arrays in the memory of a GPU, our own and those that other libraries share through DLPack."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from ..ir.dtype import BFLOAT16, DType, as_dtype
from ..ir.errors import ArgumentError
from . import dlpack, pytorch
from .accelerator import Accelerator, Memory
from .device import Device, cuda
from .dlpack import Layout
from .drivers import open_device
from .nd import ArrayValueError, NDArray, array

_LEGACY_STREAM, _NO_STREAM = 1, -1  # in DLPack


class DeviceArray(NDArray):
    """`layout` describes the NumPy form, and `memory.address` is that of the first element."""

    __slots__ = ("is_compact", "layout", "memory")

    def __init__(self, memory: Memory, layout: Layout, dtype: DType | None = None):
        self.memory, self.layout = memory, layout
        self.is_compact = layout.strides is None and memory.address % layout.dtype.itemsize == 0
        self._dtype = dtype or as_dtype(layout.dtype)

    @staticmethod
    def empty(
        accelerator: Accelerator, shape: Sequence[int], form: Any, dtype: DType | None = None
    ) -> DeviceArray:
        layout = Layout(tuple(shape), np.dtype(form))
        return DeviceArray(accelerator.allocate(layout.nbytes), layout, dtype)

    @staticmethod
    def over(memory: Memory, shape: tuple[int, ...], dtype: DType, writable: bool) -> DeviceArray:
        return DeviceArray(memory, Layout(shape, dtype.numpy, None, writable))

    @staticmethod
    def copy_of(
        source: DeviceArray | NumpyArray[Any], accelerator: Accelerator, dtype: DType | None = None
    ) -> DeviceArray:
        form = source.layout if isinstance(source, DeviceArray) else source
        copy = DeviceArray.empty(accelerator, form.shape, form.dtype.newbyteorder("="), dtype)
        copy.assign(source)
        return copy

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape if self._dtype.lanes == 1 else self.layout.shape[:-1]

    @property
    def device(self) -> Device:
        return self.memory.accelerator.device

    ctx = context = device

    @property
    def _shared_tensor(self) -> object:
        return self.memory.tensor

    def numpy(self) -> NumpyArray[Any]:
        """A copy in the host's memory, made after all earlier work on the device."""
        _, view = self._download()
        return view if self.layout.strides is None else view.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> NDArray:
        if not self.layout.writable:
            raise ArrayValueError("cannot copy into an array that is read-only")
        source = as_device_array(source_array, "the array")
        if source is not None and source.layout[:2] == self.layout[:2]:
            self.assign(source)
        else:
            staged = NDArray(np.empty(self.layout.shape, self.layout.dtype), self._dtype)
            self.assign(staged.copyfrom(source_array)._data)
        return self

    def assign(self, source: DeviceArray | NumpyArray[Any]) -> None:
        """Take the values of an array of the same shape and dtype."""
        accelerator, address = self.memory.accelerator, self.memory.address
        if not self.layout.nbytes:
            return
        pytorch.note_written(self)
        if isinstance(source, DeviceArray):
            is_direct = source.memory.accelerator is accelerator and not self.may_overlap(source)
            if is_direct and self.layout.strides is None and source.layout.strides is None:
                with borrowed([self, source]):
                    accelerator.copy(address, source.memory.address, self.layout.nbytes)
                return
            source = source.numpy()
        if self.layout.strides is None:
            data = np.ascontiguousarray(source, self.layout.dtype)
        else:
            data, view = self._download()
            view[...] = source
        with borrowed([self]):
            accelerator.upload(address + self.layout.bounds[0], data)

    def may_overlap(self, other: DeviceArray) -> bool:
        (begin, end), (first, last) = self.layout.bounds, other.layout.bounds
        distance = other.memory.address - self.memory.address
        return max(begin, first + distance) < min(end, last + distance)

    def is_alias(self, other: DeviceArray) -> bool:
        same_start = self.memory.address == other.memory.address
        same_size = self.layout.nbytes == other.layout.nbytes
        return same_start and same_size and self.is_compact and other.is_compact

    def footprint(self) -> dlpack.Memory:
        """The array's addresses, for NumPy to compare with another's. They cannot be read."""
        return dlpack.describe(self.memory.address, self.layout, self.memory)

    def _download(self) -> tuple[NumpyArray[Any], NumpyArray[Any]]:
        """All bytes from the first element to the last, and the elements as a view of them."""
        (begin, end), layout = self.layout.bounds, self.layout
        data = np.empty(end - begin, np.uint8)
        if len(data):
            with borrowed([self]):
                self.memory.accelerator.download(data, self.memory.address + begin)
        return data, np.ndarray(layout.shape, layout.dtype, data, -begin, layout.strides)

    @property
    def _form_shape(self) -> tuple[int, ...]:
        return self.layout.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NumpyArray[Any]:
        if copy is False:
            raise ArrayValueError(f"NumPy cannot view an array on {self.device} without a copy")
        return np.asarray(self.numpy().view(self._dtype.numpy), dtype)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
        **options: Any,
    ) -> Any:
        accelerator = self.memory.accelerator
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False or dl_device[0] != 1:
                raise BufferError(f"an array on {self.device} cannot be shared with another device")
            return NDArray(self.numpy(), self._dtype).__dlpack__(max_version=max_version)
        shared = DeviceArray.copy_of(self, accelerator) if copy else self
        accelerator.lend(shared.memory)
        if stream != _NO_STREAM:
            with borrowed([shared]):
                accelerator.order_streams(accelerator.stream, stream or _LEGACY_STREAM)
        is_bfloat = self._dtype.scalar is BFLOAT16
        place = self.__dlpack_device__()
        return dlpack.export_from_device(shared.footprint(), is_bfloat, place, max_version)

    def __reduce__(self) -> tuple[Any, ...]:
        return array, (NDArray(self.numpy(), self._dtype), self.device)

    def __repr__(self) -> str:
        return f"<tilewright.nd.NDArray shape={self.shape}, {self.device}>\n{self.numpy()!r}"

    def __str__(self) -> str:
        return str(self.numpy())


class borrowed:
    """Work on arrays, some perhaps of other libraries, in order with those libraries' own.

    DLPack orders streams only at the moment of an exchange, and only one way; a bare capsule
    orders nothing. But the owner will go on to write what a kernel reads, to read what it wrote,
    or to reuse what it is still reading. Where its stream is unknown, the host waits instead.
    """

    def __init__(self, values: Iterable[Any]):
        self._streams = {
            (each.memory.accelerator, each.memory.foreign_stream())
            for each in values
            if isinstance(each, DeviceArray) and each.memory.foreign_stream
        }

    def __enter__(self) -> None:
        for accelerator, stream in self._streams:
            if stream is None:
                accelerator.synchronize_streams()
            else:
                accelerator.order_streams(stream, accelerator.stream)

    def __exit__(self, *exception: object) -> None:
        for accelerator, stream in self._streams:
            if stream is None:
                accelerator.synchronize()
            else:
                accelerator.order_streams(accelerator.stream, stream)


def device_of(value: Any) -> Device | None:
    """The GPU that a tensor is on, or None if `value` is anything else."""
    if isinstance(value, NDArray):
        return value.device if isinstance(value, DeviceArray) else None
    if isinstance(value, np.ndarray) or not dlpack.is_dlpack(value):
        return None
    number = dlpack.cuda_device_of(value)
    return None if number is None else cuda(number)


def as_device_array(value: Any, what: str, source: Any = None) -> DeviceArray | None:
    """A view of a tensor in a GPU's memory, or None if `value` is anything else.

    `source` is the tensor that `value` was made from, if that is a capsule.
    """
    if isinstance(value, DeviceArray):
        return value
    if (place := device_of(value)) is None:
        return None
    accelerator = open_device(place)
    address, layout, owner = dlpack.import_from_device(value, accelerator.stream, what)
    if math.prod(layout.shape) and not address:
        raise ArgumentError(f"{what} has elements but no memory")
    tensor = value if source is None else source
    memory = Memory(accelerator, address, owner, _current_stream(tensor, place.device_id), tensor)
    return DeviceArray(memory, layout)


def _current_stream(tensor: Any, device_id: int) -> Callable[[], int | None]:
    """How to ask a tensor's library for the stream that it works on."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(tensor, torch.Tensor):
        return lambda: torch.cuda.current_stream(device_id).cuda_stream or _LEGACY_STREAM
    if cupy and isinstance(tensor, cupy.ndarray):
        return lambda: cupy.cuda.get_current_stream(device_id).ptr or _LEGACY_STREAM
    return lambda: None

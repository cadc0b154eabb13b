"""TVM's array type, `tilewright.nd`. Kernels take NumPy arrays and DLPack tensors as well."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from ..ir.dtype import BFLOAT16, DType, as_dtype
from ..ir.errors import ArgumentError
from . import dlpack, pytorch
from .device import Device, cpu, cuda, device, gpu, vulkan
from .dlpack import is_dlpack
from .hooks import gpu_arrays
from .masks import refuse_mask, unmasked

__all__ = ["NDArray", "array", "cpu", "cuda", "device", "empty", "from_dlpack", "gpu", "vulkan"]

ALIGNMENT = 64


class ArrayValueError(ArgumentError, ValueError):
    """An ArgumentError where TVM programs catch ValueError."""


class NDArray:
    """An array on a device. Make one with `array`, `empty` or `from_dlpack`.

    The lanes of a vector dtype are a trailing dimension of the NumPy form, and are not in `shape`.
    """

    # The native gate reads `_data`, and needs it to be the first slot in sorted order.
    __slots__ = ("__weakref__", "_data", "_dtype")

    def __init__(self, data: NumpyArray[Any], dtype: DType | None = None):
        self._data = data
        self._dtype = dtype or as_dtype(data.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self._data.shape
        return shape if self._dtype.lanes == 1 else shape[:-1]

    @property
    def dtype(self) -> str:
        return str(self._dtype)

    @property
    def device(self) -> Device:
        return cpu(0)

    ctx = context = device

    def numpy(self) -> NumpyArray[Any]:
        """A copy as a NumPy array."""
        return self._data.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> NDArray:
        """Fill this array from another of its shape, casting the values. Returns this array.

        uint16 values that go into a bfloat16 array are taken as its bits.
        """
        source, target = _as_numpy(source_array), self._data
        if source.shape != target.shape:
            raise ArrayValueError(
                f"cannot copy an array of shape {source.shape} into one of shape {target.shape}"
            )
        if self._dtype.scalar is BFLOAT16:
            target = target.view(np.uint16 if source.dtype == np.uint16 else BFLOAT16.numpy)
        try:
            # Converting first leaves this array as it was if some value is not a number.
            target[...] = source.astype(target.dtype, copy=False)
        except (TypeError, ValueError) as error:
            raise ArrayValueError(f"cannot copy into a {self.dtype} array: {error}") from None
        pytorch.note_written(self)
        return self

    def copyto(self, target: NDArray | Device, mem_scope: str | None = None) -> NDArray:
        """Copy into another array, or into a new one on a device. Returns that array."""
        if isinstance(target, Device):
            return array(self, target, mem_scope)
        if not isinstance(target, NDArray):
            raise ArrayValueError(f"cannot copy to a {type(target).__name__}", "give an NDArray")
        return target.copyfrom(self)

    @property
    def _form_shape(self) -> tuple[int, ...]:
        return tuple(self._data.shape)

    def same_as(self, other: object) -> bool:
        return self is other

    def __setitem__(self, key: Any, value: Any) -> None:
        if key is not Ellipsis and not (isinstance(key, slice) and key == slice(None)):
            raise ArrayValueError("an NDArray is assigned only as a whole", "write a[:] = values")
        self.copyfrom(np.full(self._form_shape, value) if np.isscalar(value) else value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NumpyArray[Any]:
        return np.array(self._data.view(self._dtype.numpy), dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if self._dtype.scalar is BFLOAT16:
            return dlpack.export_bfloat16(self._data, **options)
        return self._data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.device_type, self.device.device_id

    def to_dlpack(self) -> Any:
        """A DLPack capsule that shares this array's memory."""
        return self.__dlpack__()

    def __repr__(self) -> str:
        return f"<tilewright.nd.NDArray shape={self.shape}, {self.device}>\n{self._data!r}"

    def __str__(self) -> str:
        return str(self._data)


class _TensorArray(NDArray):
    """The memory of a PyTorch tensor. The native gate declines a subclass, so a kernel's write to
    one goes through Python, which tells autograd."""

    __slots__ = ("_shared_tensor",)

    def __init__(self, data: NumpyArray[Any], tensor: Any):
        super().__init__(data)
        self._shared_tensor = tensor

    def __copy__(self) -> NDArray:
        return _TensorArray(self._data, self._shared_tensor)

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArray, (self._data,)


def empty(
    shape: Any,
    dtype: Any = "float32",
    device: Device | None = None,
    mem_scope: str | None = None,
    *,
    ctx: Device | None = None,
) -> NDArray:
    """An uninitialised array, aligned to 64 bytes. `shape` may be a tensor's.

    As in TVM, the NumPy form of an array of "bfloat16" is its bits, as uint16.
    """
    place = _place(ctx or device, mem_scope)
    element = as_dtype(dtype)
    try:
        extents = [operator.index(n) for n in (shape if isinstance(shape, Iterable) else [shape])]
    except (TypeError, ValueError, RuntimeError):
        raise ArrayValueError(f"the shape {shape} is not made of constant integers") from None
    if any(extent < 0 for extent in extents):
        raise ArrayValueError(f"the shape {tuple(extents)} has a negative extent")
    if element.lanes > 1:
        extents.append(element.lanes)
    as_bits = element.scalar is BFLOAT16 and isinstance(dtype, str)
    form = np.uint16 if as_bits else element.numpy
    if place.is_host:
        return NDArray(aligned_empty(extents, form), element)
    return gpu_arrays.DeviceArray.empty(place.accelerator(), extents, form, element)


def array(
    arr: Any,
    device: Device | None = None,
    mem_scope: str | None = None,
    *,
    ctx: Device | None = None,
) -> NDArray:
    """A copy of `arr` with the same dtype, aligned to 64 bytes."""
    place = _place(ctx or device, mem_scope)
    source = _on_gpu(arr) or (arr if isinstance(arr, NDArray) else NDArray(_as_numpy(arr)))
    if not place.is_host:
        kind = gpu_arrays.DeviceArray
        contents = source if isinstance(source, kind) else source._data
        return kind.copy_of(contents, place.accelerator(), source._dtype)
    values = source._data if source.device.is_host else source.numpy()
    data = aligned_empty(values.shape, values.dtype.newbyteorder("="))
    data[...] = values
    return NDArray(data, source._dtype)


def from_dlpack(dltensor: Any) -> NDArray:
    """An array that shares the memory of a DLPack tensor or capsule."""
    return share(dltensor, getattr(dltensor, "_shared_tensor", dltensor))


def share(dltensor: Any, source: Any) -> NDArray:
    """`from_dlpack` of a tensor or capsule that was made from the tensor `source`."""
    if shared := gpu_arrays.as_device_array(dltensor, "the array", source):
        return shared
    if not is_dlpack(dltensor):
        raise ArgumentError(f"a {type(dltensor).__name__} is not a DLPack tensor", "use nd.array")
    if pytorch.is_tensor(source):
        return _TensorArray(_as_numpy(dltensor), source)
    if isinstance(dltensor, NDArray):
        return NDArray(dltensor._data, dltensor._dtype)
    return NDArray(_as_numpy(dltensor))


def aligned_empty(shape: Iterable[int], dtype: Any) -> NumpyArray[Any]:
    """An uninitialised NumPy array that starts on a cache line."""
    extents = tuple(shape)
    block = np.empty(math.prod(extents) * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(extents, dtype, block, -block.ctypes.data % ALIGNMENT)


def is_array(value: Any) -> bool:
    return issubclass(type(value), np.ndarray) or is_dlpack(value)


def view_of(value: Any, what: str) -> NumpyArray[Any] | None:
    """A NumPy view of the memory of any kind of array, or None if `value` is not one."""
    if isinstance(value, NDArray):
        if type(value) is not NDArray and not value.device.is_host:
            raise ArgumentError(
                f"{what} is on {value.device}, but is needed on the CPU",
                "copy it with numpy(), or build for the GPU",
            )
        return value._data
    if isinstance(value, np.ndarray):
        refuse_mask(value, what)
        return np.asarray(value)
    return dlpack.import_tensor(value, what) if is_dlpack(value) else None


def _on_gpu(value: Any) -> NDArray | None:
    return gpu_arrays.as_device_array(value, "the array")


def _as_numpy(value: Any) -> NumpyArray[Any]:
    value = _on_gpu(value) or value
    view = None if isinstance(value, NDArray) else view_of(value, "the array")
    return unmasked(value, "the array") if view is None else view


def _place(given: Device | None, mem_scope: str | None) -> Device:
    if mem_scope not in (None, "", "global"):
        raise ArgumentError(f"an array cannot be allocated in the scope {mem_scope!r}")
    return cpu(0) if given is None else device(given)

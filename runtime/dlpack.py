"""Sharing memory with other libraries through DLPack.

NumPy does the exchange. This adds what it lacks: bfloat16, bare capsules, writing to tensors from
producers older than DLPack 1.0, and GPU memory. For that, NumPy is told that the memory is the
host's, and the view that it makes is never read and never leaves this module.
"""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray as NumpyArray

from ..ir.dtype import BFLOAT16
from ..ir.errors import ArgumentError
from . import pytorch

_UNSIGNED, _BFLOAT = 1, 4  # DLDataTypeCode
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}  # of that code, by capsule name
_DEVICE_BEFORE_CODE = 12  # bytes
_FLAGS_OFFSET, _IS_COPIED = 24, 2  # in a versioned capsule
_HOST, _CUDA, _CUDA_MANAGED = 1, 2, 13  # DLDeviceType
_FAILURES = (BufferError, RuntimeError, TypeError, ValueError)

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Layout(NamedTuple):
    """What NumPy knows about an array, but for its address. Compact arrays have no strides."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None = None
    writable: bool = True

    @staticmethod
    def of(array: NumpyArray[Any]) -> Layout:
        flags = array.flags
        strides = None if flags.c_contiguous else array.strides
        return Layout(array.shape, array.dtype, strides, flags.writeable)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def bounds(self) -> tuple[int, int]:
        """The range of bytes that the elements lie in, from the address of the first."""
        if self.strides is None:
            return 0, self.nbytes
        reaches = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(n, 0) for n in reaches), sum(max(n, 0) for n in reaches)
        return below, above + self.dtype.itemsize


class _Producer:
    """Hands NumPy a capsule that has already been exported."""

    def __init__(self, capsule: Any):
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


class Memory:
    """Memory for `np.asarray` to view. The view keeps `owner` alive."""

    def __init__(self, interface: dict[str, Any], owner: Any = None):
        self.__array_interface__ = interface
        self.owner = owner


def is_dlpack(value: object) -> bool:
    """Whether `value` is a DLPack producer or a capsule."""
    return hasattr(type(value), "__dlpack__") or type(value).__name__ == "PyCapsule"


def import_tensor(value: Any, what: str) -> NumpyArray[Any]:
    """A NumPy view of a DLPack tensor. `what` names it in an error."""
    try:
        return _view(_export(value), value)
    except _FAILURES as error:
        raise ArgumentError(
            f"{what} cannot be shared through DLPack: {error}",
            "pass a dense tensor in CPU memory that needs no gradient",
        ) from error


def export_bfloat16(array: NumpyArray[Any], **options: Any) -> Any:
    """A capsule of bfloat16 values, from an array that holds their bits."""
    capsule = array.view(np.uint16).__dlpack__(**options)
    _type_code(capsule, _capsule_name(capsule)).value = _BFLOAT
    return capsule


def cuda_device_of(value: Any) -> int | None:
    """The number of the NVIDIA GPU that a producer or capsule is on, if it is on one."""
    try:
        is_capsule = not hasattr(value, "__dlpack__")
        kind, number = _device(value)[:] if is_capsule else value.__dlpack_device__()
    except (*_FAILURES, AttributeError):
        return None
    return int(number) if kind in (_CUDA, _CUDA_MANAGED) else None


def import_from_device(value: Any, stream: int, what: str) -> tuple[int, Layout, object]:
    """The address, layout and owner of a tensor on a GPU, made ready for use on `stream`."""
    try:
        capsule = _export(value, stream=stream)
        device = _device(capsule)
        kind, device[0] = device[0], _HOST
        try:
            owner = Memory({}, _view(capsule, value))
        finally:
            device[0] = kind
    except _FAILURES as error:
        raise ArgumentError(
            f"{what} cannot be shared through DLPack: {error}",
            "pass a dense tensor that needs no gradient",
        ) from None
    return owner.owner.ctypes.data, Layout.of(owner.owner), owner


def describe(address: int, layout: Layout, owner: object) -> Memory:
    """Memory at any address. Elements of bfloat16 appear as their bits."""
    kind = "u" if layout.dtype.kind == "V" else layout.dtype.kind
    interface = {
        "version": 3,
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": f"<{kind}{layout.dtype.itemsize}",
        "data": (address, not layout.writable),
    }
    return Memory(interface, owner)


def export_from_device(
    memory: Memory, is_bfloat: bool, device: tuple[int, int], max_version: tuple[int, int] | None
) -> Any:
    """A capsule that keeps the memory's owner alive."""
    capsule = np.asarray(memory).__dlpack__(max_version=max_version)
    _device(capsule)[:] = device
    if is_bfloat:
        _type_code(capsule, _capsule_name(capsule)).value = _BFLOAT
    return capsule


def _export(value: Any, **options: Any) -> Any:
    """The capsule of a producer, or a capsule as it is."""
    if not hasattr(value, "__dlpack__"):
        return value
    if pytorch.is_tensor(value):
        with pytorch.exportable(value) as tensor:
            return _newest_capsule(tensor, options)
    return _newest_capsule(value, options)


def _newest_capsule(producer: Any, options: dict[str, Any]) -> Any:
    try:
        return producer.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        return producer.__dlpack__(**options)


def _device(capsule: Any) -> Any:
    """The type and number of a capsule's device, which can be assigned."""
    code = _type_code(capsule, _capsule_name(capsule))
    return (ctypes.c_int32 * 2).from_address(ctypes.addressof(code) - _DEVICE_BEFORE_CODE)


def _type_code(capsule: Any, name: bytes) -> ctypes.c_uint8:
    if name not in _CODE_OFFSETS:
        raise ValueError("its capsule holds no tensor, or was used before")
    return ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _CODE_OFFSETS[name])


def _is_mutable(value: Any) -> bool:
    """Whether a producer lets its elements be assigned. JAX has the method only to refuse."""
    kind = type(value)
    return hasattr(kind, "__setitem__") and not kind.__module__.startswith(("jax.", "jaxlib."))


def _view(capsule: Any, value: Any) -> NumpyArray[Any]:
    """The tensor in the capsule of `value`. It is read-only unless a write is safe and is seen."""
    name = _capsule_name(capsule)
    code = _type_code(capsule, name)
    is_bfloat = code.value == _BFLOAT
    if is_bfloat:
        code.value = _UNSIGNED
    is_versioned = name != b"dltensor"
    flags_at = _capsule_pointer(capsule, name) + _FLAGS_OFFSET
    is_copy = is_versioned and ctypes.c_uint64.from_address(flags_at).value & _IS_COPIED
    producer: Any = _Producer(capsule)
    array = np.from_dlpack(producer)
    if is_copy:
        array.flags.writeable = False
    elif not is_versioned:
        # Such a capsule has no read-only flag. Whoever passes a bare one vouches for it.
        is_writable = value is capsule or _is_mutable(value)
        interface = {**array.__array_interface__, "data": (array.ctypes.data, not is_writable)}
        array = np.asarray(Memory(interface, array))
    return array.view(BFLOAT16.numpy) if is_bfloat else array

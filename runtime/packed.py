"""Python functions that kernels call by name."""

from __future__ import annotations

import ctypes
import numbers
import struct
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from ..ir.dtype import as_dtype
from ..ir.errors import ArgumentError
from .arguments import signed_word
from .dlpack import Memory
from .nd import NDArray
from .signature import ArrayParameter, PackedCall, ScalarParameter

__all__ = ["get_global_func", "list_global_func_names", "register_func", "remove_global_func"]

_functions: dict[str, Callable[..., Any]] = {}


class RegistryError(ArgumentError, ValueError):
    """An ArgumentError where TVM programs catch ValueError."""


def register_func(
    func_name: str | Callable[..., Any], f: Callable[..., Any] | None = None, override: bool = False
) -> Any:
    """Make `f` callable from kernels as `func_name`. Also a decorator, with or without a name."""
    if callable(func_name):
        return register_func(func_name.__name__, func_name, override)
    if not isinstance(func_name, str):
        raise RegistryError(f"a function is registered under a string, not {func_name!r}")

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function):
            raise RegistryError(
                f"cannot register {function!r} as {func_name!r}: it is not callable"
            )
        if func_name in _functions and not override:
            raise RegistryError(f"{func_name!r} is already registered", "pass override=True")
        _functions[func_name] = function
        return function

    return register if f is None else register(f)


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    """The function registered as `name`; None if there is none and that is allowed."""
    if name not in _functions and not allow_missing:
        raise RegistryError(f"no function is registered as {name!r}", "call register_func first")
    return _functions.get(name)


def list_global_func_names() -> list[str]:
    """The names of all registered functions."""
    return list(_functions)


def remove_global_func(name: str) -> None:
    """Forget a registered function."""
    get_global_func(name)
    del _functions[name]


def dispatch(sites: Sequence[PackedCall], position: int, address: int) -> None:
    """Serve a packed call of a kernel, on whichever thread makes it. Its slots are at `address`."""
    site, slots = sites[position], ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))
    function = get_global_func(site.name)
    words = (slots[index] for index in count())
    arguments = [_decode(parameter, words) for parameter in site.arguments]
    lent = [weakref.ref(argument) for argument in arguments if isinstance(argument, NDArray)]
    try:
        slots[0] = _encode(function(*arguments), site.result_dtype)
    finally:
        # The kernel is about to free this memory, so an array that the function or a traceback
        # has kept gets a copy of its own.
        del arguments
        for reference in lent:
            if (kept := reference()) is not None:
                kept._data = kept._data.copy()


def _decode(parameter: ArrayParameter | ScalarParameter | str, words: Iterator[int]) -> Any:
    if isinstance(parameter, str):
        return parameter
    dtype, word = as_dtype(parameter.dtype), next(words)
    if isinstance(parameter, ArrayParameter):
        shape = tuple(next(words) for _ in parameter.shape)
        if 0 in shape:
            return NDArray(np.empty(shape, dtype.numpy))
        memory = Memory(
            {
                "version": 3,
                "shape": shape,
                "typestr": f"<u{dtype.itemsize}",
                "data": (word, not parameter.written),
            }
        )
        return NDArray(np.asarray(memory).view(dtype.numpy))
    if dtype.is_float:
        return struct.unpack("d", struct.pack("q", word))[0]
    if dtype.is_bool:
        return bool(word)
    return word if dtype.is_signed else word % 2**64


def _encode(result: Any, dtype: str) -> int:
    """A result that is not a number counts as zero: most functions are called for their effect."""
    if not isinstance(result, numbers.Real | np.generic):
        return 0
    number: Any = result
    if as_dtype(dtype).is_float:
        return int(struct.unpack("q", struct.pack("d", float(number)))[0])
    return int(bool(number)) if as_dtype(dtype).is_bool else signed_word(int(number))

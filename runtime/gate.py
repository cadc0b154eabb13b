"""Callables for kernels, made from the native gate (native/gate.ll) and a plan for each.

A plan is an array of int64:

    entry, the function for packed calls, repeats, nanoseconds taken, parameters, slots, pairs
    for each parameter, a rule that starts with its own length:
        length, ARRAY, type number, other type number, flags, itemsize, rank, extents (-1: any)
        length, INTEGER, least, greatest
        length, FLOAT
    for each pair of arrays that must not overlap: position, position, whether they may be one
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ..ir.dtype import INT64, as_dtype
from ..ir.errors import InternalError, TargetError
from .arguments import Converter, conflicts, numpy_types
from .jit import LinkedObject, find_symbol
from .machine import host_machine, llvm_lock
from .native import compile_text, runtime_text
from .nd import NDArray
from .packed import dispatch
from .signature import OUT_OF_MEMORY, ArrayParameter, ScalarParameter, Signature, failure
from .threads import thread_count_address

_REPEATS, _NANOSECONDS = 2, 3
_ARRAY, _INTEGER, _FLOAT = range(3)
_CONTIGUOUS, _ALIGNED, _WRITABLE = 0x1, 0x100, 0x400  # NumPy's flags

_main_thread = ctypes.c_uint64()

_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class Launcher:
    """Runs one linked kernel. Whatever it hands out keeps the kernel's code alive."""

    def __init__(self, signature: Signature, code: LinkedObject):
        self._signature = signature
        self._code = code
        self._dispatch = functools.partial(dispatch, signature.packed_calls)
        self._report = functools.partial(_report, signature)
        self._converted: Callable[..., None] | None = None

    @functools.cached_property
    def converter(self) -> Converter:
        return Converter(self._signature)

    def function(self) -> Callable[..., None]:
        """The kernel as a built-in function, which takes arguments of every accepted kind."""
        return self._gate(self._plan(converted=False), self._call_slowly)

    def stopwatch(self) -> Callable[[list[Any], int], float]:
        """A function of (converted arguments, number of calls) that gives the seconds taken."""
        plan = self._plan(converted=True)
        gate = self._gate(plan, _declined_twice)

        def measure(values: list[Any], number: int) -> float:
            plan[_REPEATS] = number
            gate(*values)
            return int(plan[_NANOSECONDS]) * 1e-9

        return measure

    def timer(self, arguments: Sequence[Any]) -> tuple[Callable[[int], float], Callable[[], None]]:
        """A function that gives the seconds for a number of calls, and one to call at the end."""
        values, stand_ins = self.converter.convert(arguments)

        def copy_back() -> None:
            for output, stand_in in stand_ins:
                output[...] = stand_in

        return functools.partial(self.stopwatch(), values), copy_back

    def _call_slowly(self, *arguments: Any) -> None:
        values, stand_ins = self.converter.convert(arguments)
        if self._converted is None:
            self._converted = self._gate(self._plan(converted=True), _declined_twice)
        self._converted(*values)
        for output, stand_in in stand_ins:
            output[...] = stand_in

    def _gate(self, plan: Any, fallback: Callable[..., None]) -> Callable[..., None]:
        definition = _runtime_address("tilewright_gate_definition")
        state = (plan, fallback, self._report, self._code, self._dispatch)
        function: Callable[..., None] = _new_function(definition, state, None)
        return function

    def _plan(self, converted: bool) -> Any:
        parameters, pairs = self._signature.parameters, conflicts(self._signature)
        shapes = [p.shape for p in parameters if isinstance(p, ArrayParameter)]
        slots = len(parameters) + sum(isinstance(n, str) for shape in shapes for n in shape)
        words = [
            self._code.address(self._signature.symbol),
            id(self._dispatch),
            *(0, 0, len(parameters), slots, len(pairs)),
        ]
        for parameter in parameters:
            rule = _rule(parameter, converted)
            words += [len(rule) + 1, *rule]
        return np.array(words + [word for pair in pairs for word in pair], np.int64)


def _rule(parameter: ArrayParameter | ScalarParameter, converted: bool) -> list[int]:
    dtype = as_dtype(parameter.dtype)
    if isinstance(parameter, ArrayParameter):
        usual, other = numpy_types(dtype)
        flags = _CONTIGUOUS | _ALIGNED | (_WRITABLE if parameter.written else 0)
        extents = [-1 if isinstance(extent, str) else extent for extent in parameter.shape]
        return [_ARRAY, usual.num, other.num, flags, dtype.itemsize, len(extents), *extents]
    if dtype.is_float:
        return [_FLOAT]
    # A converted integer has been checked, and a large uint64 has become negative.
    least, greatest = (INT64 if converted else dtype).limits
    return [_INTEGER, least, min(greatest, INT64.limits[1])]


def _declined_twice(*arguments: Any) -> NoReturn:
    raise InternalError("the argument gate declined arguments that had been converted for it")


def _report(signature: Signature, status: int, *details: int) -> NoReturn:
    if status == OUT_OF_MEMORY:
        amount = f"{details[0]} bytes" if details[0] >= 0 else "more than 2**63 bytes"
        raise MemoryError(f"{signature.name} could not allocate {amount} of scratch memory")
    raise failure(signature, status, details)


def _runtime_address(symbol: str) -> int:
    _runtime_object()
    with llvm_lock():  # so that two first calls do not make two thread pools
        return linked_runtime().address(symbol)


@functools.cache
def _runtime_object() -> bytes:
    triple = host_machine().triple
    return compile_text(runtime_text(triple, "gate"), triple)


@functools.cache
def linked_runtime() -> LinkedObject:
    """The gate, the thread pool and the allocator. They stay for the life of the process."""
    _check_object_layout()
    runtime = LinkedObject(
        _runtime_object(),
        exports=[
            "tilewright_gate_definition",
            "tilewright_initialize",
            "tilewright_forget_workers",
            "tilewright_free_scratch",
        ],
        imports={
            "thread_count": thread_count_address(),
            "main_thread": ctypes.addressof(_main_thread),
            "numpy_array_type": id(np.ndarray),
            "own_array_type": id(NDArray),
        },
    )
    forget_workers = ctypes.PYFUNCTYPE(None)(runtime.address("tilewright_forget_workers"))

    def after_fork() -> None:
        forget_workers()
        _main_thread.value = threading.get_ident()

    _main_thread.value = threading.main_thread().ident or 0
    os.register_at_fork(after_in_child=after_fork)
    ctypes.PYFUNCTYPE(None)(runtime.address("tilewright_initialize"))()
    return runtime


def return_free_memory() -> None:
    """Give the system the scratch blocks that are kept between calls, and the heap's free pages."""
    ctypes.CFUNCTYPE(None)(_runtime_address("tilewright_free_scratch"))()
    if trim := find_symbol("malloc_trim"):  # only glibc has it
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t)(trim)(0)


def _check_object_layout() -> None:
    """The gate reads objects directly, which is several times faster than the buffer protocol."""

    def field(value: object, offset: int, kind: Any = ctypes.c_int64) -> int:
        return int(kind.from_address(id(value) + offset).value)

    array = np.zeros((2, 3), np.int16)
    found = (
        *(field(array, offset) for offset in (8, 16, 56)),
        *(field(array, offset, ctypes.c_int32) for offset in (24, 64)),
        field(array.dtype, 28, ctypes.c_int32),
        field(NDArray(array), 16),
    )
    expected = (id(np.ndarray), array.ctypes.data, id(array.dtype), 2, array.flags.num)
    if found != (*expected, array.dtype.num, id(array)):
        raise TargetError(
            "this Python or NumPy lays out its objects in a way that Tilewright does not know",
            "use NumPy 2 on a 64-bit CPython with the GIL",
        )

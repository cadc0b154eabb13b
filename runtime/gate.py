"""Callables for kernels, made from the native gate (native/gate.ll) and a plan for each.

A plan is an array of int64:

    entry, the function for packed calls, repeats, nanoseconds taken, parameters, slots, pairs
    for each parameter, a rule that starts with its own length:
        length, ARRAY, type number, other type number, flags, itemsize, rank, extents (-1: any)
        length, STRIDED, the same, and for each dimension from the shortest step to the longest:
            its number, its step (-1: any long one), its sign, how many slots further that goes
        length, INTEGER, least, greatest
        length, FLOAT
    for each pair of arrays that must not overlap: position, position, whether they may be one,
        and then if their steps in these slots agree: first slot, first slot, count
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from ..ir.dtype import INT64, as_dtype
from ..ir.errors import InternalError, TargetError
from ..ir.strides import Patterns, StridePattern
from .arguments import Converter, StandIns, conflicts, numpy_types
from .jit import LinkedObject, find_symbol
from .machine import host_machine, llvm_lock
from .native import compile_text, runtime_text
from .nd import NDArray
from .packed import dispatch
from .signature import OUT_OF_MEMORY, ArrayParameter, ScalarParameter, Signature, failure
from .threads import thread_count_address
from .variants import Variants

_REPEATS, _NANOSECONDS = 2, 3
_ARRAY, _INTEGER, _FLOAT, _STRIDED = range(4)
_CONTIGUOUS, _ALIGNED, _WRITABLE = 0x1, 0x100, 0x400  # NumPy's flags
# Copies that take less than this share of a call are not worth a compile.
_NEGLIGIBLE = 0.02

_main_thread = ctypes.c_uint64()

_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _Route:
    """Where a gate sends the calls that it declines. Calling it adds no Python frame."""

    __slots__ = ("__weakref__", "target")
    target: Callable[..., None]
    __call__: Any = property(operator.attrgetter("target"))


class Launcher:
    """Runs one linked kernel. Whatever it hands out keeps the kernel's code alive.

    A call passes from the kernel's gate to those of its `variants`, and from the last to Python.
    A variant has `patterns`, and its gate fills the parameters that hold their steps.
    """

    def __init__(
        self,
        signature: Signature,
        code: LinkedObject,
        variants: Variants[Launcher] | None = None,
        patterns: Patterns = (),
    ):
        self._patterns = patterns or (None,) * len(signature.parameters)
        self._signature = replace(signature, parameters=signature.parameters[: len(self._patterns)])
        self._code, self._variants = code, variants
        self._dispatch = functools.partial(dispatch, signature.packed_calls)
        self._report = functools.partial(_report, signature)
        # They refer to this launcher, whose code must be freed without waiting for a collection.
        self._routes: weakref.WeakSet[_Route] = weakref.WeakSet()

    @functools.cached_property
    def converter(self) -> Converter:
        return Converter(self._signature)

    def function(self) -> Callable[..., None]:
        """The kernel as a built-in function, which takes arguments of every accepted kind."""
        route = _Route()
        route.target = self._chain()
        self._routes.add(route)
        return self._gate(self._plan(converted=False), route)

    def _chain(self) -> Callable[..., None]:
        call: Callable[..., None] = self._call_slowly
        for variant in reversed(self._variants.made.values()) if self._variants else ():
            call = variant._gate(variant._plan(converted=False), call)
        return call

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
        checked, unusual = self.converter.checked(arguments)
        chosen, copied = self._choose(checked, unusual)
        values, stand_ins = chosen.converter.convert(checked, copied)
        return functools.partial(chosen.stopwatch(), values), lambda: _copy_back(stand_ins)

    def _choose(self, values: Sequence[Any], unusual: list[int]) -> tuple[Launcher, list[int]]:
        """What to run, and the positions of the arrays that must be copied for it."""
        variants = self._variants
        if variants is None or not unusual:
            return self, unusual
        count = len(variants.made)
        is_due = variants.tally.add(sum([values[place].nbytes for place in unusual]))
        if not (is_due or count):
            return self, unusual
        found = variants.find(self.converter.usable_views(values, unusual), is_due)
        if len(variants.made) > count:
            for route in list(self._routes):
                route.target = self._chain()
        if found is None:
            return self, unusual
        return found[1], [place for place in unusual if found[0][place] is None]

    @functools.cached_property
    def _converted(self) -> Callable[..., None]:
        return self._gate(self._plan(converted=True), _declined_twice)

    def _call_slowly(self, *arguments: Any) -> None:
        checked, unusual = self.converter.checked(arguments)
        if not (unusual and self._variants):
            values, stand_ins = self.converter.convert(checked, unusual)
            self._converted(*values)
        else:
            chosen, copied = self._choose(checked, unusual)
            start = time.perf_counter()
            values, stand_ins = chosen.converter.convert(checked, copied)
            middle = time.perf_counter()
            chosen._converted(*values)
            if middle - start < _NEGLIGIBLE * (time.perf_counter() - middle):
                self._variants.tally.withdraw()
        if stand_ins:
            _copy_back(stand_ins)

    def _gate(self, plan: Any, fallback: Callable[..., None]) -> Callable[..., None]:
        definition = _runtime_address("tilewright_gate_definition")
        state = (plan, fallback, self._report, self._code, self._dispatch)
        function: Callable[..., None] = _new_function(definition, state, None)
        return function

    def _plan(self, converted: bool) -> Any:
        parameters, patterns = self._signature.parameters, self._patterns
        counts = [pattern.steps.count(None) if pattern else 0 for pattern in patterns]
        own = list(itertools.accumulate(map(_slot_count, parameters), initial=0))
        steps = list(itertools.accumulate(counts, initial=own[-1]))
        # The gate compares spans. Python has compared elements, and lets views interleave.
        pairs = [] if converted and any(patterns) else conflicts(self._signature)
        words = [
            self._code.address(self._signature.symbol),
            id(self._dispatch),
            *(0, 0, len(parameters), steps[-1], len(pairs)),
        ]
        for place, (parameter, pattern) in enumerate(zip(parameters, patterns, strict=True)):
            rule = _rule(parameter, converted)
            if pattern is not None:
                rule = _strided_rule(rule, pattern, steps[place] - own[place])
            words += [len(rule) + 1, *rule]
        for i, j, in_place in pairs:
            words += i, j, in_place and patterns[i] == patterns[j], steps[i], steps[j], counts[i]
        return np.array(words, np.int64)


def _copy_back(stand_ins: StandIns) -> None:
    for output, stand_in in stand_ins:
        output[...] = stand_in


def _slot_count(parameter: ArrayParameter | ScalarParameter) -> int:
    shape = parameter.shape if isinstance(parameter, ArrayParameter) else ()
    return 1 + sum(isinstance(extent, str) for extent in shape)


def _strided_rule(compact: list[int], pattern: StridePattern, distance: int) -> list[int]:
    """The first of the steps that are not constants goes `distance` slots after the address."""
    _, usual, other, flags, *rest = compact
    rule = [_STRIDED, usual, other, flags & ~_CONTIGUOUS, *rest]
    for place in reversed(pattern.order):
        step, slot = pattern.steps[place], distance + pattern.steps[:place].count(None)
        rule += place, -1 if step is None else step, -1 if pattern.backward[place] else 1, slot
    return rule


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
        ctypes.c_int64.from_address(field(array, 40)).value,
        *(field(array, offset, ctypes.c_int32) for offset in (24, 64)),
        field(array.dtype, 28, ctypes.c_int32),
        field(NDArray(array), 16),
    )
    expected = (id(np.ndarray), array.ctypes.data, id(array.dtype), 6, 2, array.flags.num)
    if found != (*expected, array.dtype.num, id(array)):
        raise TargetError(
            "this Python or NumPy lays out its objects in a way that Tilewright does not know",
            "use NumPy 2 on a 64-bit CPython with the GIL",
        )

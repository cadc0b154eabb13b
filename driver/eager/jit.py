"""`jit`: a function of tensors, traced and compiled for the arrays that it is called on."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable
from inspect import isfunction
from typing import Any

import numpy as np

from ...ir import target as targets
from ...ir.errors import ArgumentError, user_location
from ...ir.tensor import Tensor
from ...runtime.threads import get_num_threads
from ..arrays import QUICK_VIEWS, is_array, note_written
from ..caches.memory_cache import LocalTable, remember
from ..compile import Path
from .call_keys import PLAIN, Symbolic, add_array, describe
from .guards.watcher import never
from .tracing import (
    Call,
    Options,
    beyond_limits,
    is_number,
    name_of,
    parameter_names,
    trace,
    with_constant_attributes,
)

__all__ = ["jit"]

_MOST_NUMBERS = 64  # of a function's positional arguments, those that may be run-time numbers
_MOST_TRACES = 8  # for one key, each under a guard of its own


def on_arrays(function: Callable[..., Any], options: Options, always: bool) -> Callable[..., Any]:
    """`function`, made to run at once when it is given arrays, or `always` but for tensors."""
    calls: dict[Hashable, list[Call]] = LocalTable()  # the latest first
    kernels: dict[Hashable, Callable[..., None]] = LocalTable()
    numbers: set[int | str] = {*options.promoted, *options.converted}
    if numbers:
        names = itertools.islice(parameter_names(function), _MOST_NUMBERS)
        numbers |= {place for place, name in enumerate(names) if name in numbers}
    ndarray = np.ndarray

    def call(*arguments: Any, out: Any = None, **keywords: Any) -> Any:
        key: list[Any] = [*keywords]
        operands: list[Any] = []
        model = kind = None
        known: Any
        labelled: Any = enumerate(arguments)
        try:
            for label, value in [*labelled, *keywords.items()] if keywords else labelled:
                kind = type(value)
                if kind is ndarray:
                    key += value.shape, value.dtype
                    operands.append(value)
                elif kind is Tensor:
                    break
                elif label in numbers and (kind is float or kind is int or is_number(value)):
                    key.append(kind)
                    operands.append(value)
                    continue
                elif kind in PLAIN:
                    key += kind, value
                    continue
                elif kind in QUICK_VIEWS:
                    try:
                        operands.append(array := QUICK_VIEWS[kind](value))
                        key += kind, array.shape, array.dtype
                    except (TypeError, RuntimeError):
                        describe(value, key, operands)
                else:
                    value = describe(value, key, operands)
                if model is None:
                    model = value
                elif type(model) is ndarray and not model.ndim and value is not None:
                    model = value  # a 0-d array does not decide the kind of the results
        except Symbolic:
            kind = Tensor
        if kind is Tensor:
            if out is not None:
                reason = f"{call.__name__}: `out` needs arrays for inputs, not tensors"
                raise ArgumentError(reason, None, user_location())
            return function(*arguments, **keywords)
        if out is None:
            if model is None and not always:
                return function(*arguments, **keywords)
            results = None
        elif type(out) is ndarray:
            results = [out]
            key += "out", out.shape, out.dtype
        elif out is model and arguments and out is arguments[0]:
            results = operands[:1]
            key.append("in place")
        else:
            results = _out_arrays(out, key)
        # Looked up in its module: cloudpickle copies this function's globals, but no ContextVar.
        key += get_num_threads(), targets.current_target_key()
        while True:
            traces = calls.get(whole := tuple(key))
            known = traces and traces[0]
            if not known or ((guard := known.guard) is not None and not guard()):
                known = traces and _promote_valid(traces)
            if not known:
                if plain := with_constant_attributes(function, arguments, keywords, options):
                    return call(*plain[0], out=out, **plain[1])
                known = trace(
                    function, arguments, keywords, operands, results, model, options, kernels
                )
                if known.guard is not never:
                    remember(calls, whole, [known, *(traces or ())][:_MOST_TRACES])
            if not known.limits or _fit(known, operands, key, call.__name__, options):
                break
        results = known.run(operands, results)
        if out is not None:
            if type(out) is not ndarray:
                return _written(out, known.several)
        elif type(model) is not ndarray:
            if not known.several:
                return known.converters[0](results[0])
            results = [convert(x) for convert, x in zip(known.converters, results, strict=True)]
        return tuple(results) if known.several else results[0]

    call.__name__ = call.__qualname__ = name_of(function)
    # The attributes of a callable object change, so they are not copied as a function's are.
    return functools.update_wrapper(call, function, updated=["__dict__"] * isfunction(function))


def _promote_valid(traces: list[Call]) -> Call | None:
    """An earlier trace whose guard holds, which becomes the first."""
    first, *others = traces
    for each in others:
        if each.guard is None or each.guard():
            traces[:] = each, first, *(x for x in others if x is not each)
            return each
    return None


def _fit(call: Call, operands: list[Any], key: list[Any], name: str, options: Options) -> bool:
    """Make the integer operands ready for the kernel. False if that has changed the key."""
    for place, least, greatest in call.limits:
        if not least <= (number := operands[place]) <= greatest:
            operands[place] = beyond_limits(name, number, least, greatest, options)
            key += place, float
            return False
    for place in call.floats:
        operands[place] = float(operands[place])
    return True


def _out_arrays(out: Any, key: list[Any]) -> list[Any]:
    results: list[Any] = []
    key.append("out")
    for each in out if isinstance(out, (list, tuple)) else (out,):
        if type(each) is np.ndarray:
            key += each.shape, each.dtype
            results.append(each)
        elif type(each) in QUICK_VIEWS or is_array(each):
            add_array(each, key, results)
        else:
            reason = f"out must be an array or a list of them, not a {type(each).__name__}"
            raise ArgumentError(reason, None, user_location())
    return results


def _written(out: Any, several: bool) -> Any:
    if not isinstance(out, (list, tuple)):
        note_written(out)
        return (out,) if several else out
    for each in out:
        if type(each) is not np.ndarray:
            note_written(each)
    return tuple(out) if several else out[0]


def jit(
    function: Callable[..., Any] | None = None,
    *,
    target: Any = None,
    records: Path | None = None,
    winograd: bool = False,
) -> Any:
    """Decorate a function of tensors so that it runs on arrays, compiled once for each set of
    shapes and dtypes. Use it as `@jit` or `@jit(target=...)`.

    Arrays become placeholders, also inside lists, dicts and dataclasses. Every other argument is a
    constant of the trace, as is all that the function reads from outside: a change traces again.
    """
    machine = None if target is None else targets.as_target(target)
    if function is None:
        return lambda function: jit(function, target=machine, records=records, winograd=winograd)
    if not callable(function):
        raise ArgumentError(f"jit needs a function, but got {function!r}", "give `target=` by name")
    options = Options(machine, records, winograd)
    if isinstance(function, functools.partial):
        arrays: list[Any] = []
        with contextlib.suppress(Symbolic):
            describe([function.args, function.keywords], [], arrays)
        if arrays:  # they are arguments like any others
            inner = on_arrays(function.func, options, always=True)
            return functools.partial(inner, *function.args, **function.keywords)
    return on_arrays(function, options, always=True)

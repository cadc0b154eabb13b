"""`jit`: a function of tensors, traced and compiled for the arrays that it is called on."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..ir.errors import ArgumentError, user_location
from ..ir.expr import Const
from ..ir.operand import Operand
from ..ir.target import as_target, current_target_key
from ..ir.tensor import Tensor
from ..runtime.threads import get_num_threads
from .arrays import QUICK_VIEWS, note_written, view
from .compile import Path
from .memory_cache import remember
from .tracing import (
    Call,
    Options,
    beyond_limits,
    is_array,
    is_number,
    parameter_names,
    parts_of,
    trace,
    with_constant_attributes,
)

__all__ = ["jit"]

_PLAIN = frozenset((int, bool, str, type(None)))
_SEQUENCES = frozenset((list, tuple))
_MOST_NESTING = 32
_MOST_NUMBERS = 64  # of a function's positional arguments, those that may be run-time numbers


class _Symbolic(Exception):
    """An argument is a tensor or an expression, so the call is part of a larger computation."""


def _add_array(value: Any, key: list[Any], operands: list[Any]) -> None:
    operands.append(array := view(value, "an argument"))
    key += type(value), array.shape, array.dtype
    if type(array) is not np.ndarray:
        key.append(array.memory.accelerator)


def _describe(value: Any, key: list[Any], operands: list[Any], depth: int = 0) -> Any:
    """Add to a key that is equal for arguments that trace alike; 1, 1.0 and True do not, nor do
    0.0 and -0.0. Gives the first array that the value holds."""
    kind = type(value)
    if kind in _PLAIN:
        key += kind, value
    elif kind is np.ndarray:
        key += value.shape, value.dtype
        operands.append(value)
        return value
    elif kind is float:
        key += kind, value or repr(value) if value == value else "nan"
    elif kind not in _SEQUENCES and is_array(value):
        _add_array(value, key, operands)
        return value
    elif (
        parts := value if kind in _SEQUENCES else parts_of(value)
    ) is not None and depth < _MOST_NESTING:
        key += kind, tuple(value) if kind is dict else len(parts)
        first = None
        for part in parts:
            if type(part) is int:
                key += int, part
            elif type(part) is np.ndarray:
                key += part.shape, part.dtype
                operands.append(part)
                first = part if first is None else first
            elif (found := _describe(part, key, operands, depth + 1)) is not None and first is None:
                first = found
        return first
    elif isinstance(value, Const):
        key += kind, value.dtype, repr(value.value)
    elif isinstance(value, Operand):
        raise _Symbolic
    elif isinstance(value, Hashable) and parts is None:
        key += kind, repr(value) if isinstance(value, np.floating) else value
    else:
        raise ArgumentError(
            f"a {kind.__name__} is neither an array nor a hashable constant",
            "pass arrays, numbers, strings and tuples",
            user_location(),
        )
    return None


def on_arrays(function: Callable[..., Any], options: Options, always: bool) -> Callable[..., Any]:
    """`function`, made to run at once when it is given arrays, or `always` but for tensors."""
    calls: dict[Hashable, Call] = {}
    numbers: set[int | str] = {*options.promoted, *options.converted}
    if numbers:
        names = itertools.islice(parameter_names(function), _MOST_NUMBERS)
        numbers |= {place for place, name in enumerate(names) if name in numbers}
    ndarray = np.ndarray

    @functools.wraps(function)
    def call(*arguments: Any, out: Any = None, **keywords: Any) -> Any:
        key: list[Any] = [*keywords]
        operands: list[Any] = []
        model = kind = None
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
                elif kind in _PLAIN:
                    key += kind, value
                    continue
                elif kind in QUICK_VIEWS:
                    try:
                        operands.append(array := QUICK_VIEWS[kind](value))
                        key += kind, array.shape, array.dtype
                    except (TypeError, RuntimeError):
                        _describe(value, key, operands)
                else:
                    value = _describe(value, key, operands)
                if model is None:
                    model = value
                elif type(model) is ndarray and not model.ndim and value is not None:
                    model = value  # a lone number does not decide the kind of the results
        except _Symbolic:
            kind = Tensor
        if kind is Tensor:
            if out is not None:
                reason = f"{function.__name__}: `out` needs arrays for inputs, not tensors"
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
        key += get_num_threads(), current_target_key()
        while True:
            known = calls.get(whole := tuple(key))
            if known is None:
                if plain := with_constant_attributes(function, arguments, keywords, options):
                    return call(*plain[0], out=out, **plain[1])
                known = trace(function, arguments, keywords, operands, results, model, options)
                remember(calls, whole, known)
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

    return call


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
        if type(each) not in QUICK_VIEWS and not is_array(each):
            reason = f"out must be an array or a list of them, not a {type(each).__name__}"
            raise ArgumentError(reason, None, user_location())
        _add_array(each, key, results)
    return results


def _written(out: Any, several: bool) -> Any:
    if not isinstance(out, (list, tuple)):
        note_written(out)
        return (out,) if several else out
    for each in out:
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

    Arrays become placeholders, also inside lists. Every other argument is a constant of the trace.
    """
    machine = None if target is None else as_target(target)
    if function is None:
        return lambda function: jit(function, target=machine, records=records, winograd=winograd)
    if not callable(function):
        raise ArgumentError(f"jit needs a function, but got {function!r}", "give `target=` by name")
    return on_arrays(function, Options(machine, records, winograd), always=True)

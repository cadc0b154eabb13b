"""From a function of tensors, and one call of it on arrays, to a function that makes such calls."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ... import te
from ...ir.dtype import BOOL, COMPLEX128, FLOAT64, INT64, DType, as_dtype
from ...ir.errors import ArgumentError, ExpressionError, user_location
from ...ir.expr import Const, Expr, Var
from ...ir.fingerprint import fingerprint
from ...ir.operators import cast, common_dtype
from ...ir.target import Target
from ...ir.tensor import Tensor
from ...runtime.device_array import DeviceArray
from ...runtime.threads import get_num_threads
from ...runtime.variants import Tally
from ..arrays import Shape, allocator, converter, is_array, on_host, reshaped_on_device, target_for
from ..caches.memory_cache import remember
from ..compile import Path, compile
from ..complex_arrays import has_complex, real_arrays, real_tensors
from .containers import container_for
from .guards.watcher import Watcher
from .pointwise import Pointwise, breaks, pointwise, shape_of

_LARGEST_FLOAT = int(sys.float_info.max)
# A call on smaller arrays would be slowed by a look at their strides, so reshaping copies them.
_LEAST_VIEW_BYTES = 1 << 16


class Options(NamedTuple):
    target: Target | None = None  # by default, that of the arrays
    records: Path | None = None
    winograd: bool = False
    any_shape: bool = False  # whether elementwise computations share a kernel between shapes
    # Numbers given for these parameters are arguments of the kernel. Those of `promoted` take
    # their dtype from the arrays among them, by NumPy's rule. The function converts the others.
    promoted: frozenset[str] = frozenset()
    converted: frozenset[str] = frozenset()
    attributes: frozenset[str] = frozenset()  # arrays given for these are constants
    saturates: bool = False  # whether an integer beyond the dtype acts as an infinity


# Takes the arrays and run-time numbers, and the arrays for the results or None. Gives the results.
Run = Callable[[list[Any], list[Any] | None], list[Any]]


class Call(NamedTuple):
    run: Run
    several: bool
    limits: list[tuple[int, int, int]]  # of the integer operands: place, least, greatest
    floats: list[int]  # the places of integer operands that the kernel takes as floats
    converters: list[Callable[[Any], Any]]  # of each new result, to the kind of the first array
    guard: Callable[[], bool] | None  # whether all that the trace read is as it was


_ANY_ARGUMENTS = inspect.signature(lambda *arguments, **keywords: None)


def name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return _ANY_ARGUMENTS


def parameter_names(function: Callable[..., Any]) -> Iterator[str]:
    """The name of each positional argument. Those that `*name` takes share it."""
    for each in _signature(function).parameters.values():
        while each.kind is each.VAR_POSITIONAL:
            yield each.name
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield each.name


def is_number(value: Any) -> bool:
    is_other = isinstance(value, str | bytes | np.complexfloating)
    return isinstance(value, int | float | np.generic) and not is_other


def _form(array: Any) -> tuple[Shape, DType]:
    return tuple(array.shape), as_dtype(array.dtype)


def _number_dtype(number: Any, beside: DType | None) -> DType:
    """NumPy's rule: a Python number takes the arrays' dtype, unless it is of a higher kind."""
    if isinstance(number, np.generic):
        own = as_dtype(number.dtype)
        return own if beside is None else as_dtype(np.result_type(own.numpy, beside.numpy))
    if isinstance(number, bool):
        return beside or BOOL
    if isinstance(number, float):
        return beside if beside is not None and beside.is_float else FLOAT64
    return INT64 if beside is None or beside.is_bool else beside


def traced(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    operands: Sequence[Any],
    options: Options,
) -> tuple[list[Tensor | Var], Any, Callable[[], bool] | None]:
    """The inputs, in the order of the operands; what the function makes of them; and a guard."""
    try:
        _signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise ArgumentError(f"{name_of(function)}: {error}", None, user_location()) from None
    named = [*zip(parameter_names(function), arguments, strict=False), *keywords.items()]
    inputs: list[Any] = []
    numbers: dict[int, tuple[int, Any]] = {}
    given: list[Any] = [function]  # what the function gets that its arguments' key does not cover

    def stand_in(name: str, value: Any, within: tuple[int, ...] = ()) -> Any:
        if is_array(value):
            inputs.append(te.placeholder(*_form(operands[len(inputs)]), name))
            return inputs[-1]
        if (container := container_for(type(value))) is None or id(value) in within:
            given.append(value)
            return value
        (_, keys, parts), count, inner = container.parts(value), len(inputs), (*within, id(value))
        given.extend((type(value), *keys))
        new = [stand_in(f"{name}[{n}]", part, inner) for n, part in enumerate(parts)]
        return value if len(inputs) == count else container.rebuilt(value, new)

    values: list[Any] = []
    for name, value in named:
        if is_number(value) and name in options.promoted | options.converted:
            numbers[len(values)] = (len(inputs), operands[len(inputs)])
            inputs.append(None)
        values.append(stand_in(name, value))
    pairs = zip(named, values, strict=True)
    tensors = [x for (name, _), x in pairs if name in options.promoted and isinstance(x, Tensor)]
    dtypes = [each.dtype.part for each in tensors]
    for position, (place, number) in numbers.items():
        name = named[position][0]
        beside = reduce(common_dtype, dtypes) if dtypes and name in options.promoted else None
        values[position] = inputs[place] = te.var(name, _number_dtype(number, beside))
    if dtypes and not reduce(common_dtype, dtypes).is_float:
        for position, (name, value) in enumerate(named):
            if type(value) is complex and name in options.promoted:
                values[position] = cast(value, COMPLEX128)  # NumPy's choice beside integers
    by_name = dict(zip(keywords, values[len(arguments) :], strict=True))
    watcher = Watcher()
    results = watcher.run(lambda: function(*values[: len(arguments)], **by_name), given)
    return inputs, results, watcher.guard()


def with_constant_attributes(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    options: Options,
) -> tuple[list[Any], dict[str, Any]] | None:
    """The arguments with lists in place of the arrays that are attributes, if there are any."""
    named = [*zip(parameter_names(function), arguments, strict=False), *keywords.items()]
    is_attribute = [name in options.attributes and is_array(value) for name, value in named]
    if len(named) < len(arguments) + len(keywords) or not any(is_attribute):
        return None
    values = [
        on_host(value).tolist() if wanted else value
        for (_, value), wanted in zip(named, is_attribute, strict=True)
    ]
    return values[: len(arguments)], dict(zip(keywords, values[len(arguments) :], strict=True))


def _as_tensor(name: str, result: Any) -> Tensor:
    if isinstance(result, Expr):
        result = te.compute((), lambda: result, name)
    if not isinstance(result, Tensor):
        raise ExpressionError(
            f"{name} returned a {type(result).__name__}", "return a tensor, or a tuple of them"
        )
    if not all(isinstance(extent, Const) for extent in result.shape):
        raise ExpressionError(
            f"{name} returned the shape {tuple(result.shape)}, which the arrays do not fix",
            "give numbers for its extents",
        )
    return result


def _check_out(name: str, outputs: Sequence[Tensor], out: Sequence[Any]) -> None:
    wanted, given = (
        ", ".join(f"{dtype}{list(shape)}" for shape, dtype in forms)
        for forms in ([(shape_of(x), x.dtype) for x in outputs], map(_form, out))
    )
    if wanted != given:
        reason = f"{name}: out must be {wanted}, but is {given or 'empty'}"
        raise ArgumentError(reason, None, user_location())


def trace(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    operands: Sequence[Any],
    out: Sequence[Any] | None,
    model: Any,
    options: Options,
    kernels: dict[Hashable, Callable[..., None]],
) -> Call:
    """`operands` are views of the arrays among the arguments, and the run-time numbers.

    `kernels` holds those of the function's earlier traces, since a new one may come to the same.
    """
    name = name_of(function)
    arrays = [each for each in (*operands, *(out or ())) if not is_number(each)]
    places = {str(x.device) if isinstance(x, DeviceArray) else "the CPU" for x in arrays}
    if len(places) > 1:
        reason = f"{name}: the arrays are on {' and '.join(sorted(places))}"
        raise ArgumentError(reason, "copy them to one device", user_location())
    beside = arrays[0] if arrays else None
    inputs, results, guard = traced(function, arguments, keywords, operands, options)
    several = isinstance(results, list | tuple)
    outputs = [_as_tensor(name, each) for each in (results if several else [results])]
    if out is not None:
        _check_out(name, outputs, out)
    target = options.target or target_for(beside)
    shapes = [(*shape_of(x), *[x.dtype.lanes] * (x.dtype.lanes > 1)) for x in outputs]
    makers = [allocator(n, x.dtype.numpy, beside) for n, x in zip(shapes, outputs, strict=True)]
    limits = [
        (place, *each.dtype.limits)
        for place, each in enumerate(inputs)
        if isinstance(each, Var) and each.dtype.is_integer
    ]
    floats = [n for n, x in enumerate(operands) if type(x) is int and inputs[n].dtype.is_float]
    limits += [(place, -_LARGEST_FLOAT, _LARGEST_FLOAT) for place in floats]
    is_real = not has_complex(inputs, outputs)
    is_shared = options.any_shape and outputs and is_real
    general = pointwise(inputs, outputs, target) if is_shared else None
    if general is None:
        entry = _entry(inputs, outputs, target, options, kernels)
        tensors = [*inputs, *outputs]
        run = _runner(entry if is_real else lambda *x: entry(*real_arrays(tensors, x)), makers)
    else:
        given = [*(getattr(each, "shape", None) for each in operands), *shapes]
        plan = partial(pointwise, inputs, outputs, target)
        size = math.prod(shapes[0]) * outputs[0].dtype.itemsize
        run = _pointwise_runner(general, plan, given, size, makers, beside)
    converters = [converter(model, x.dtype, isinstance(beside, DeviceArray)) for x in outputs]
    return Call(run, several, limits, floats, converters, guard)


def _entry(
    inputs: Sequence[Tensor | Var],
    outputs: Sequence[Tensor],
    target: Target,
    options: Options,
    kernels: dict[Hashable, Callable[..., None]],
) -> Callable[..., None]:
    given, results = real_tensors(inputs), real_tensors(outputs)
    key = fingerprint([x.op for x in results], [given, results], True), target, get_num_threads()
    if (known := kernels.get(key)) is not None:
        return known
    kernel = compile(inputs, outputs, target, records=options.records, winograd=options.winograd)
    entry: Callable[..., None] = kernel.module.entry_func
    remember(kernels, key, entry)
    return entry


def _runner(entry: Callable[..., None], makers: Sequence[Callable[[], Any]]) -> Run:
    first, is_alone = makers[0], len(makers) == 1

    def run(operands: list[Any], results: list[Any] | None) -> list[Any]:
        if results is None:
            results = [first()] if is_alone else [make() for make in makers]
        entry(*operands, *results)
        return results

    return run


def _pointwise_runner(
    general: Pointwise,
    plan: Callable[[frozenset[int]], Any],
    given: Sequence[Shape | None],
    size: int,
    makers: Sequence[Callable[[], Any]],
    beside: Any,
) -> Run:
    def runner(kernel: Pointwise, keeps_strides: bool) -> Run:
        changes = [(n, x) for n, x in enumerate(kernel.shapes) if x not in (None, given[n])]
        return _reshaping_runner(kernel.run, makers, changes, beside, keeps_strides)

    if size < _LEAST_VIEW_BYTES or isinstance(beside, DeviceArray):
        return runner(general, False)
    if all(x is None or len(x) >= len(y or ()) for x, y in zip(general.shapes, given, strict=True)):
        return runner(general, True)
    return _view_runner(runner(general, False), lambda apart: runner(plan(apart), True), size)


def _reshaping_runner(
    entry: Callable[..., None],
    makers: Sequence[Callable[[], Any]],
    changes: Sequence[tuple[int, Shape]],
    beside: Any,
    keeps_strides: bool,
) -> Run:
    """It `keeps_strides` if every array that it is given can be reshaped with no copy."""
    if not changes:
        return _runner(entry, makers)
    first, is_alone, is_on_host = makers[0], len(makers) == 1, not isinstance(beside, DeviceArray)
    reshape: Any = np.ndarray.reshape if is_on_host else reshaped_on_device

    def run(operands: list[Any], results: list[Any] | None) -> list[Any]:
        if results is None:
            results = [first()] if is_alone else [make() for make in makers]
        elif not keeps_strides:
            for each in results:
                if not (each.flags.c_contiguous if is_on_host else each.is_compact):
                    return _copied(run(operands, None), results)
        values = operands + results
        for place, shape in changes:
            values[place] = reshape(values[place], shape)
        entry(*values)
        return results

    return run


def _view_runner(compact: Run, make: Callable[[frozenset[int]], Run], size: int) -> Run:
    """`make` gives a runner that leaves apart the dimensions which only a copy could merge."""
    runners: dict[frozenset[int], Run] = {}
    tally, ndarray = Tally(), np.ndarray

    def run(operands: list[Any], results: list[Any] | None) -> list[Any]:
        values = operands + results if results else operands
        for each in values:
            if type(each) is ndarray and not each.flags.c_contiguous:
                break
        else:
            return compact(operands, results)
        apart = breaks(each for each in values if type(each) is ndarray)
        if apart not in runners and tally.add(size):
            runners[apart] = make(apart)
        return runners.get(apart, compact)(operands, results)

    return run


def _copied(sources: Sequence[Any], results: list[Any]) -> list[Any]:
    for source, result in zip(sources, results, strict=True):
        if isinstance(result, DeviceArray):
            result.copyfrom(source)
        elif not result.flags.writeable or 0 in np.compress(
            np.greater(result.shape, 1), result.strides
        ):
            raise ArgumentError(
                "out must be writable, with distinct elements", None, user_location()
            )
        else:
            result[...] = source
    return results


def beyond_limits(name: str, number: int, least: int, greatest: int, options: Options) -> float:
    """What to call with in place of an integer that does not fit the arrays' dtype."""
    if options.saturates:
        return math.inf if number > greatest else -math.inf
    shown = number if int(number).bit_length() < 256 else "the integer"
    raise ArgumentError(
        f"{name}: {shown} is outside the range of the array's dtype, {least:g} to {greatest:g}",
        "convert the array to a wider dtype",
        user_location(),
    )

"""The steps of a GPU function, worked out for given sizes: actions with no formula left."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..ir.dtype import as_dtype
from ..ir.errors import ArgumentError
from . import device_program as program
from .accelerator import Extents, Properties
from .device_program import BUFFER, STATUS, STATUS_BYTES, DeviceFunction, Formula, Step
from .signature import ArrayParameter, ScalarParameter, failure

# A plan takes some 300 bytes for each launch that differs from the one before.
_MOST_PLANNED_REPEATS = 1 << 18
_FEWEST_HOISTED = 8  # iterations


def _wrap(value: int, bits: int, signed: int) -> int:
    half = 1 << bits - 1 if signed else 0
    return (value + half) % (1 << bits) - half


_OPERATORS: dict[Any, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "not": operator.not_,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": lambda a, b: a << b if 0 <= b < 64 else 0,
    ">>": lambda a, b: a >> (b if b >= 0 else 64),
    "select": lambda condition, a, b: a if condition else b,
    "wrap": _wrap,
    "aligned": lambda buffer, size: buffer.low_bits % size == 0,
    "same": lambda source, target: source.twin == target.position,
}


class Given(NamedTuple):
    """A buffer or a float, which may differ between calls: its position among a call's values."""

    position: int
    low_bits: int = 0  # of a buffer's address
    twin: int | None = None  # the position of the output that this input is, too


class Launch(NamedTuple):
    kernel: str
    grid: Extents
    block: Extents
    shared_bytes: int
    words: list[int]
    blanks: list[tuple[int, int, str]]  # a word to fill in, the value for it, and its dtype
    labels: list[str]


class Zero(NamedTuple):
    buffer: Given
    size: int


class Call(NamedTuple):
    site: int
    slots: list[Any]


def word_of(value: float, dtype: str) -> int:
    """The bits of a number as a kernel's argument."""
    element = as_dtype(dtype)
    if element.is_float:
        with np.errstate(over="ignore"):
            return int.from_bytes(np.array(float(value)).astype(element.numpy).tobytes(), "little")
    return int(bool(value)) if element.is_bool else int(value) % (1 << element.bits)


class Reserve(NamedTuple):
    """From here on, a scratch buffer needs this many bytes."""

    buffer: Given
    size: int


class Read(NamedTuple):
    """The walk needs this number among its names before it goes on."""

    name: str
    buffer: Given
    size: int


class Repeats(NamedTuple):
    """The loops that are now open will run their innermost body about so many times."""

    times: int


Action = Launch | Zero | Call
# Those of a call's slots, with each address cut to its low 8 bits and each float left out as None.
Key = tuple[int | None, ...]
# The positions of the slots that are one array with another, and of that other.
Aliases = tuple[tuple[int, int], ...]


class Plan(NamedTuple):
    actions: list[Action]
    scratch: list[int]  # the bytes of each buffer
    status: Given | None


def plan_of(walk: Walk) -> Plan | None:
    """All the actions of a call, unless they depend on data or are too many to keep."""
    actions: list[Action] = []
    scratch: dict[int, int] = {}
    for event in walk:
        if isinstance(event, Reserve):
            scratch[event.buffer.position] = event.size
        elif isinstance(event, Action):
            actions.append(event)
        elif isinstance(event, Read) or event.times > _MOST_PLANNED_REPEATS:
            return None
    return Plan(actions, list(scratch.values()), walk.names.get(STATUS))


def _names_in(formula: Formula) -> Iterator[str]:
    if isinstance(formula, tuple):
        for operand in formula[1:]:
            yield from _names_in(operand)
    elif isinstance(formula, str):
        yield formula


def _assigned(steps: Sequence[Step]) -> Iterator[str]:
    """A name for each step that sets one, at any depth."""
    for step in steps:
        if isinstance(step, program.Let | program.Read | program.Loop):
            yield step.name
        elif isinstance(step, program.Allocate):
            yield step.buffer
        elif isinstance(step, program.If):
            yield from _assigned((*step.then, *step.otherwise))
        if isinstance(step, program.Loop | program.While):
            yield from _assigned(step.body)


def _is_whole(dtype: str) -> bool:
    return dtype != BUFFER and not as_dtype(dtype).is_float


class _LastLaunch:
    """What a step came to the last time. In a loop, often only some integers change."""

    def __init__(self, step: program.Launch):
        numbers = {n: x for n, x in enumerate(step.arguments) if _is_whole(x.dtype)}
        others = (x.value for n, x in enumerate(step.arguments) if n not in numbers)
        shape = (*step.grid, *step.block, step.shared_bytes, *others)
        self.shape_names = list({name for formula in shape for name in _names_in(formula)})
        self.numbers = list(numbers.items())
        self.shape: list[Any] | None = None
        self.values: list[Any] = []
        self.launch: Launch | None = None


class Walk:
    """One pass through the steps, which gives each action as it is reached.

    The values of a call are its slots, followed by the addresses of its scratch buffers.
    """

    def __init__(self, function: DeviceFunction, key: Key, aliases: Aliases, device: Properties):
        self.names: dict[str, Any] = {}
        self._steps, self._signature, self._device = function.steps, function.signature, device
        self._slots, self._first_scratch = function.slots, len(key)
        self._scratch: dict[str, Reserve] = {}
        self._labels: dict[int, str] = {}
        self._launches: dict[int, _LastLaunch] = {}
        slots, twins = enumerate(zip(function.slots, key, strict=True)), dict(aliases)
        for parameter in function.signature.parameters:
            position, (name, value) = next(slots)
            if isinstance(parameter, ScalarParameter):
                self.names[name] = Given(position) if value is None else value
                continue
            self.names[name] = Given(position, value or 0, twins.get(position))
            self._labels[position] = parameter.name
            self.names.update(next(slots)[1] for _ in dynamic_axes(parameter))

    def __iter__(self) -> Iterator[Action | Reserve | Read | Repeats]:
        return self._follow(self._steps, 1)

    def _follow(
        self, steps: Sequence[Step], repeats: int
    ) -> Iterator[Action | Reserve | Read | Repeats]:
        for step in steps:
            match step:
                case program.Launch():
                    yield from self._launch(step)
                case program.Let(name, value):
                    self.names[name] = self._evaluate(value)
                case program.If(condition, then, otherwise):
                    taken = then if self._evaluate(condition) else otherwise
                    yield from self._follow(taken, repeats)
                case program.Require(condition, check, details):
                    if not self._evaluate(condition):
                        numbers = [int(self._evaluate(detail)) for detail in details]
                        raise failure(self._signature, check + 1, numbers)
                case program.Allocate(buffer, size):
                    yield from self._reserve(buffer, buffer, self._evaluate(size))
                case program.Zero(buffer, size):
                    if (count := self._evaluate(size)) > 0:
                        yield Zero(self._evaluate(buffer), count)
                case program.Loop(name, begin, extent, body):
                    first, count = self._evaluate(begin), self._evaluate(extent)
                    yield Repeats(repeats * count)
                    body = self._hoisted(step) if count >= _FEWEST_HOISTED else body
                    for self.names[name] in range(first, first + count):
                        yield from self._follow(body, repeats * count)
                case program.While(condition, body):
                    count, body = 0, self._hoisted(step)
                    while self._evaluate(condition):
                        count += 1
                        yield Repeats(repeats * count)
                        yield from self._follow(body, repeats * count)
                case program.Read(name, buffer, size):
                    yield Read(name, self._evaluate(buffer), size)
                case program.CallPacked(site, slots):
                    yield Call(site, list(map(self._evaluate, slots)))

    def _evaluate(self, formula: Formula) -> Any:
        if isinstance(formula, tuple):
            return _OPERATORS[formula[0]](*map(self._evaluate, formula[1:]))
        return self.names[formula] if isinstance(formula, str) else formula

    def _reserve(self, name: str, label: str, size: int) -> Iterator[Reserve]:
        old = self._scratch.get(name)
        given = old.buffer if old else Given(self._first_scratch + len(self._scratch))
        self.names[name] = given
        if old is None or old.size < size:
            self._scratch[name], self._labels[given.position] = Reserve(given, max(size, 0)), label
            yield self._scratch[name]

    def _hoisted(self, loop: program.Loop | program.While) -> tuple[Step, ...]:
        """The body of a loop that starts now, less its invariant steps, which are done here."""
        varying = Counter(_assigned([loop]))

        def is_invariant(formula: Formula) -> bool:
            return all(x in self.names and x not in varying for x in _names_in(formula))

        def rest(steps: Sequence[Step]) -> Iterator[Step]:
            for step in steps:
                match step:
                    case program.Let(name, value) if self._times_set[name] == 1:
                        if is_invariant(value):
                            self.names[name] = self._evaluate(value)
                            del varying[name]
                        else:
                            yield step
                    case program.If(condition, then, otherwise):
                        if is_invariant(condition):
                            yield from rest(then if self._evaluate(condition) else otherwise)
                        else:
                            yield program.If(condition, (*rest(then),), (*rest(otherwise),))
                    case _:
                        yield step

        return tuple(rest(loop.body))

    @cached_property
    def _times_set(self) -> Counter[str]:
        return Counter([*self._slots, *_assigned(self._steps)])

    def _launch(self, step: program.Launch) -> Iterator[Launch | Reserve]:
        if (last := self._launches.get(id(step))) is None:
            last = self._launches[id(step)] = _LastLaunch(step)
            if STATUS in last.shape_names:
                yield from self._reserve(STATUS, "the status", STATUS_BYTES)
        shape = [self.names[name] for name in last.shape_names]
        values = [self._evaluate(argument.value) for _, argument in last.numbers]
        if shape != last.shape:
            last.launch = self._worked_out(step)
        elif last.launch and values != last.values:
            words = last.launch.words.copy()
            for (place, argument), new, old in zip(last.numbers, values, last.values, strict=True):
                if new is not old:
                    words[place] = word_of(new, argument.dtype)
            last.launch = last.launch._replace(words=words)
        last.shape, last.values = shape, values
        if last.launch:
            yield last.launch

    def _worked_out(self, step: program.Launch) -> Launch | None:
        grid, block = (
            (int(self._evaluate(x)), int(self._evaluate(y)), int(self._evaluate(z)))
            for x, y, z in (step.grid, step.block)
        )
        if min(*grid, *block) < 1:
            return None
        self._check_limits(grid, block)
        launch = Launch(step.kernel, grid, block, self._evaluate(step.shared_bytes), [], [], [])
        for place, argument in enumerate(step.arguments):
            value = self._evaluate(argument.value)
            if isinstance(value, Given):
                launch.blanks.append((place, value.position, argument.dtype))
            launch.words.append(0 if isinstance(value, Given) else word_of(value, argument.dtype))
            launch.labels.append(self._labels[value.position] if argument.dtype == BUFFER else "")
        return launch

    def _check_limits(self, grid: Extents, block: Extents) -> None:
        device = self._device
        needs = [
            *zip((f"blocks along {x}" for x in "xyz"), grid, device.max_grid, strict=True),
            *zip((f"threads along {x}" for x in "xyz"), block, device.max_block, strict=True),
            ("threads in a block", math.prod(block), device.max_threads_per_block),
        ]
        for what, count, limit in needs:
            if count > limit:
                raise ArgumentError(
                    f"with these arguments {self._signature.name} needs {count} {what}, "
                    f"and the device ({device.name}) allows {limit}",
                    "split the axis, and bind a smaller part of it",
                )


def dynamic_axes(parameter: ArrayParameter) -> list[int]:
    return [axis for axis, extent in enumerate(parameter.shape) if isinstance(extent, str)]

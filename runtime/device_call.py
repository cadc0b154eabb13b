"""Calling a GPU function: check the arguments, bring them to the device and run the plan."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..ir.dtype import as_dtype
from ..ir.errors import ArgumentError
from .accelerator import Accelerator, Kernel, Memory
from .arguments import Converter
from .device import Device
from .device_array import DeviceArray, as_device_array, borrowed
from .device_plan import (
    Action,
    Aliases,
    Call,
    Given,
    Key,
    Launch,
    Read,
    Reserve,
    Walk,
    dynamic_axes,
    plan_of,
    word_of,
)
from .device_program import BUFFER, STATUS, STATUS_BYTES, DeviceFunction
from .drivers import open_device
from .packed import get_global_func
from .signature import ArrayParameter, Machine, ScalarParameter, failure

_PLANS_KEPT = 64
# A look at the status waits for the device, so a long loop takes one after this many actions.
_ACTIONS_BETWEEN_CHECKS = 256


class Image:
    """A module's code, which is loaded onto each device once."""

    def __init__(self, code: bytes, machine: Machine, default_device: Device):
        self.default_device = default_device
        self._code, self._machine = code, machine
        self._loaded: weakref.WeakKeyDictionary[Accelerator, Callable[[str], Kernel]]
        self._loaded = weakref.WeakKeyDictionary()

    def kernels(self, accelerator: Accelerator) -> Callable[[str], Kernel]:
        if accelerator not in self._loaded:
            load = accelerator.load(self._code, self._machine)
            self._loaded[accelerator] = functools.cache(load)
        return self._loaded[accelerator]


class _Arguments:
    """The arguments of one call, as compact arrays on one device and numbers."""

    def __init__(self, accelerator: Accelerator):
        self.accelerator = accelerator
        self.values: list[Any] = []
        self.stand_ins: list[tuple[Any, DeviceArray]] = []  # outputs, and what is written instead

    def copy_back(self) -> None:
        for output, stand_in in self.stand_ins:
            if isinstance(output, DeviceArray):
                output.assign(stand_in)
            else:
                output[...] = stand_in.numpy()


class DeviceLauncher:
    def __init__(self, function: DeviceFunction, image: Image):
        self._signature, self._image = function.signature, image
        self._converter = Converter(function.signature)
        self._axes = [
            dynamic_axes(each) if isinstance(each, ArrayParameter) else None
            for each in function.signature.parameters
        ]
        starts = list(accumulate((1 + len(axes or ()) for axes in self._axes), initial=0))
        self._in_place = [(starts[x], starts[y]) for x, y in function.signature.in_place]

        def walk(key: Key, aliases: Aliases, accelerator: Accelerator) -> Walk:
            return Walk(function, key, aliases, accelerator.properties)

        self._walk = walk
        self._plan = functools.lru_cache(_PLANS_KEPT)(lambda *call: plan_of(walk(*call)))

    def function(self) -> Callable[..., None]:
        return self._call

    def timer(self, given: Sequence[Any]) -> tuple[Callable[[int], float], Callable[[], None]]:
        """A function that gives the seconds for a number of calls, and one to call at the end."""
        arguments = self._convert(given)

        def measure(number: int) -> float:
            with borrowed(arguments.values):
                run = self._prepare(arguments)
                seconds = arguments.accelerator.measure(lambda: run.repeat(number))
                run.check_status()
            return seconds

        return measure, arguments.copy_back

    def _call(self, *given: Any) -> None:
        arguments = self._convert(given)
        with borrowed(arguments.values):
            run = self._prepare(arguments)
            run.repeat(1)
            run.check_status()
        arguments.copy_back()

    def _convert(self, given: Sequence[Any]) -> _Arguments:
        converter, parameters = self._converter, self._signature.parameters
        converter.check_count(given)
        values = list(given)
        for position, parameter in enumerate(parameters):
            value = values[position]
            if isinstance(parameter, ScalarParameter):
                values[position] = converter.scalar(position, value)
            elif (array := as_device_array(value, converter.labels[position])) is not None:
                values[position] = array
                converter.check_layout(position, array.layout)
            else:
                values[position] = converter.array(position, value)
        arguments = _Arguments(self._accelerator(values))
        arguments.values = values
        copied = set()
        for i, j, in_place in converter.conflicts:
            first, second = values[i], values[j]
            if isinstance(first, DeviceArray) and isinstance(second, DeviceArray):
                if not first.may_overlap(second) or (in_place and first.is_alias(second)):
                    continue
                first, second = first.footprint(), second.footprint()
            elif isinstance(first, DeviceArray) or isinstance(second, DeviceArray):
                continue
            if _is_written(parameters[i]):
                converter.require_disjoint(i, j, {i: first, j: second})
            copied.add(i)
        for position, value in enumerate(values):
            is_ready = isinstance(value, DeviceArray) and value.is_compact
            if self._axes[position] is not None and (position in copied or not is_ready):
                # Outputs are copied in too: a kernel may read them, or write only a part.
                values[position] = DeviceArray.copy_of(value, arguments.accelerator)
                if _is_written(parameters[position]):
                    arguments.stand_ins.append((value, values[position]))
        converter.note_outputs(given)
        return arguments

    def _accelerator(self, values: Sequence[Any]) -> Accelerator:
        found = {each.memory.accelerator for each in values if isinstance(each, DeviceArray)}
        if len(found) > 1:
            devices = ", ".join(sorted(f"{x.device} ({x.properties.name})" for x in found))
            raise ArgumentError(
                f"the arguments of {self._signature.name} are on several devices: {devices}",
                "move them to one with copyto",
            )
        default = self._image.default_device
        accelerator = found.pop() if found else open_device(default)
        if accelerator.device.device_type != default.device_type:
            raise ArgumentError(
                f"{self._signature.name} was built for {default}, but its arguments are on "
                f"{accelerator.device}",
                "move them with copyto",
            )
        return accelerator

    def _prepare(self, arguments: _Arguments) -> _Run:
        slots: list[Any] = []
        key: list[int | None] = []
        owners = {}
        parameters = self._signature.parameters
        for value, axes, parameter in zip(arguments.values, self._axes, parameters, strict=True):
            if axes is None:
                value = value % 2**64 if parameter.dtype == "uint64" else value
                slots.append(value)
                key.append(None if isinstance(value, float) else value)
                continue
            owners[len(slots)] = value.memory
            extents = [value.layout.shape[axis] for axis in axes]
            slots += [value.memory.address, *extents]
            key += [value.memory.address & 255, *extents]
        aliases = [pair for pair in self._in_place if slots[pair[0]] == slots[pair[1]]]
        return _Run(self, (tuple(key), tuple(aliases), arguments.accelerator), slots, owners)


class _Run:
    """The values and the memory of one call, with its plan if it can have one."""

    def __init__(
        self,
        launcher: DeviceLauncher,
        call: tuple[Key, Aliases, Accelerator],
        values: list[Any],
        owners: dict[int, Memory],
    ):
        self._launcher, self._call, self._accelerator = launcher, call, call[-1]
        self._plan = plan = launcher._plan(*call)
        self._signature, self._kernels = launcher._signature, launcher._image.kernels(call[-1])
        self._values, self._owners = values, owners
        self._status = plan.status if plan else None
        for size in plan.scratch if plan else ():
            memory = owners[len(values)] = self._accelerator.allocate(size)
            values.append(memory.address)
        if self._status:
            self._accelerator.zero(values[self._status.position], STATUS_BYTES)

    def repeat(self, number: int) -> None:
        values, plan = self._values, self._plan
        for _ in range(number):
            actions: Iterable[Action] = plan.actions if plan else self._as_they_come()
            for action in actions:
                if isinstance(action, Launch):
                    kernel, grid, block, shared_bytes, words, blanks, labels = action
                    words = words.copy()
                    for place, position, dtype in blanks:
                        value = values[position]
                        words[place] = value if dtype == BUFFER else word_of(value, dtype)
                    self._kernels(kernel)(grid, block, shared_bytes, words, labels)
                elif isinstance(action, Call):
                    self._call_packed(action)
                else:
                    self._accelerator.zero(values[action.buffer.position], action.size)

    def _as_they_come(self) -> Iterator[Action]:
        """Memory that a larger buffer replaces is reused only by work that comes after its own."""
        self.check_status()  # of the repetition before
        walk, values, taken = self._launcher._walk(*self._call), self._values, 0
        self._status = None
        for event in walk:
            if isinstance(event, Action):
                yield event
                taken += 1
                if taken % _ACTIONS_BETWEEN_CHECKS == 0:
                    self.check_status()
            elif isinstance(event, Read):
                self.check_status()
                data = np.empty(event.size, np.uint8)
                self._accelerator.download(data, values[event.buffer.position])
                walk.names[event.name] = int.from_bytes(data.tobytes(), "little")
            elif isinstance(event, Reserve):
                position = event.buffer.position
                memory = self._owners[position] = self._accelerator.allocate(event.size)
                values[position : position + 1] = [memory.address]
                if event.buffer is walk.names.get(STATUS):
                    self._status = event.buffer
                    self._accelerator.zero(memory.address, STATUS_BYTES)

    def check_status(self) -> None:
        if self._status:
            words = np.empty(STATUS_BYTES // 8, np.int64)
            self._accelerator.download(words, self._values[self._status.position])
            if words[0]:
                raise failure(self._signature, int(words[0]), words[1:].tolist())

    def _call_packed(self, call: Call) -> None:
        self.check_status()
        site, slots = self._signature.packed_calls[call.site], iter(call.slots)
        arguments: list[Any] = []
        for parameter in site.arguments:
            if isinstance(parameter, str):
                arguments.append(parameter)
                continue
            value, dtype = next(slots), as_dtype(parameter.dtype)
            if isinstance(parameter, ArrayParameter):
                shape = tuple(next(slots) for _ in parameter.shape)
                memory = self._owners[value.position]
                arguments.append(DeviceArray.over(memory, shape, dtype, parameter.written))
            else:
                value = self._values[value.position] if isinstance(value, Given) else value
                arguments.append(
                    (float if dtype.is_float else bool if dtype.is_bool else int)(value)
                )
        get_global_func(site.name)(*arguments)


def _is_written(parameter: ArrayParameter | ScalarParameter) -> bool:
    return isinstance(parameter, ArrayParameter) and parameter.written

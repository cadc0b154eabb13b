"""Statements as closures, and the binding of a function's arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..buffer import Buffer
from ..dtype import INDEX
from ..errors import ArgumentError, BoundsError
from ..expr import Const, Var
from ..semantics import cast
from ..statement import (
    Assert,
    Bind,
    Block,
    For,
    Function,
    If,
    Invoke,
    Statement,
    Store,
    While,
    called_functions,
    walk,
)
from .expressions import Action, Machine, active_lanes, decided
from .memory import Concurrent, Memory
from .values import UNDEFINED

_CONCURRENT = ("parallel", "vectorized")


def _compact_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[position + 1 :]) for position in range(len(shape))]


class _Program(Machine):
    def __init__(self, function: Function):
        super().__init__()
        loops = [s for s in walk(function.body) if isinstance(s, For) and s.kind in _CONCURRENT]
        stores = (each for loop in loops for each in walk(loop) if isinstance(each, Store))
        self.contended = {store.buffer for store in stores}
        self.called = {each: _Program(each) for each in called_functions(function.body)}
        self.stored = {each.buffer for each in walk(function.body) if isinstance(each, Store)}
        for call in (each for each in walk(function.body) if isinstance(each, Invoke)):
            inner = self.called[call.function]
            for place, buffer in call.buffers().items():
                if call.function.parameters[place] in inner.stored:
                    self.stored.add(buffer)
                    self.contended.add(buffer)

    def memory(self, buffer: Buffer, extents: Sequence[int], cells: list[Any] | None) -> Memory:
        """`extents` are the shape and then any strides. Without `cells`, it is scratch."""
        shape = [max(decided(each, "a shape"), 0) for each in extents[: len(buffer.shape)]]
        strides = extents[len(shape) :] or _compact_strides(shape)
        is_parameter = cells is not None
        if cells is None:
            cells = [UNDEFINED] * (shape[0] * strides[0] if shape else 1)
        times = [0] * len(cells) if buffer in self.contended else []
        return Memory(buffer.name, shape, strides, cells, is_parameter, times, times.copy())

    def compiled(self, statement: Statement) -> list[Action]:
        if isinstance(statement, Block):
            actions = [each for buffer in statement.buffers for each in self._allocate(buffer)]
            return actions + [
                each for inner in statement.statements for each in self.compiled(inner)
            ]
        if isinstance(statement, Invoke):
            return [self._invoke(statement)]
        before = self.actions(statement.expressions())
        operands = [self.register(each) for each in statement.expressions()]
        match statement:
            case Store():
                return [*before, self._store(statement, operands)]
            case For():
                return [*before, self._loop(statement, *operands)]
            case Bind():
                registers, var = self.registers, self.register(statement.var)
                return [*before, lambda: registers.__setitem__(var, registers[operands[0]])]
            case If():
                return [*before, self._if(statement, *operands)]
            case While():
                return [*before, self._while(self.compiled(statement.body) + before, *operands)]
            case Assert():
                return [*before, self._assert(statement, operands)]
        return before  # a prefetch or an evaluation has no further effect

    def _invoke(self, call: Invoke) -> Action:
        inner, buffers = self.called[call.function], call.buffers()
        inner.clock = self.clock

        def run() -> None:
            for place, parameter in enumerate(call.function.parameters):
                if place in buffers:
                    value = self.registers[self.register(buffers[place])]
                else:
                    (value,) = self.evaluate([call.arguments[place]])
                inner.registers[inner.register(parameter)] = value
            for action in inner.compiled(call.function.body):
                action()

        return run

    def _allocate(self, buffer: Buffer) -> list[Action]:
        registers, home, extents = (
            self.registers,
            self.register(buffer),
            buffer.shape + buffer.strides,
        )
        positions = [self.register(extent) for extent in extents]

        def allocate() -> None:
            registers[home] = self.memory(buffer, [registers[each] for each in positions], None)

        return [*self.actions(extents), allocate]

    def _store(self, store: Store, operands: list[int]) -> Action:
        registers, clock, home = self.registers, self.clock, self.register(store.buffer)
        (*indices, value, mask), lanes = operands, store.value.dtype.lanes

        def scalar() -> None:
            if registers[mask] is True or decided(registers[mask], "a mask"):
                memory: Memory = registers[home]
                cell = memory.locate([registers[index] for index in indices])
                memory.store(cell, registers[value], clock)

        def vector() -> None:
            memory: Memory = registers[home]
            active = active_lanes(registers[mask], lanes)
            for index, lane, on in zip(
                registers[indices[0]], registers[value], active, strict=True
            ):
                if on:
                    memory.store(memory.locate((index,)), lane, clock)

        return scalar if lanes == 1 else vector

    def _loop(self, loop: For, start: int, stop: int) -> Action:
        registers, clock, var = self.registers, self.clock, self.register(loop.var)
        body = self.compiled(loop.body)

        def iterations() -> range:
            return range(decided(registers[start], "a loop"), decided(registers[stop], "a loop"))

        def serial() -> None:
            for registers[var] in iterations():
                for action in body:
                    action()

        def concurrent() -> None:
            running = Concurrent(f"the {loop.kind} loop over {loop.var.name}", clock.now + 1, 0)
            clock.loops.append(running)
            for registers[var] in iterations():
                clock.now = running.iteration_began = clock.now + 1
                for action in body:
                    action()
            clock.loops.pop()

        return concurrent if loop.kind in _CONCURRENT else serial

    def _if(self, branch: If, condition: int) -> Action:
        registers, then, otherwise = self.registers, *map(self.compiled, branch.children())

        def run() -> None:
            for action in then if decided(registers[condition], "a branch") else otherwise:
                action()

        return run

    def _while(self, body: list[Action], condition: int) -> Action:
        def run() -> None:
            while decided(self.registers[condition], "a loop"):
                for action in body:
                    action()

        return run

    def _assert(self, check: Assert, operands: list[int]) -> Action:
        registers = self.registers

        def run() -> None:
            if not decided(registers[operands[0]], "an assertion"):
                error = BoundsError if check.error == "BoundsError" else ArgumentError
                raise error(check.message.format(*(registers[each] for each in operands[1:])))

        return run

    def bind_scalar(self, var: Var, argument: Any) -> None:
        value = Const(var.dtype, np.asarray(argument).item()).value
        self.registers[self.register(var)] = value
        if var.dtype is not INDEX and (var.dtype.is_integer or var.dtype.is_bool):
            index = cast(np.asarray(value, var.dtype.numpy), INDEX).item()
            self.registers[self.register(var.index)] = index

    def bind_sizes(self, buffer: Buffer, array: Any) -> None:
        if not isinstance(array, np.ndarray) or array.dtype != buffer.dtype.numpy:
            raise ArgumentError(f"{buffer.name} must be a NumPy array of {buffer.dtype}")
        if array.ndim != len(buffer.shape):
            raise ArgumentError(f"{buffer.name} must have {len(buffer.shape)} dimensions")
        sizes = (*array.shape, *_compact_strides(array.shape))
        for extent, size in zip(buffer.shape + buffer.strides, sizes, strict=False):
            if isinstance(extent, Var) and self.registers[self.register(extent)] is UNDEFINED:
                self.registers[self.register(extent)] = size

    def bind_array(self, buffer: Buffer, array: Any, same: Memory | None) -> Memory:
        extents = self.evaluate(buffer.shape + buffer.strides)
        if any(extent is UNDEFINED for extent in extents):
            raise ArgumentError(f"no argument determines the shape of {buffer.name}")
        memory = self.memory(buffer, extents, array.ravel().tolist())
        if tuple(memory.shape) != array.shape:
            raise ArgumentError(f"{buffer.name} has shape {array.shape}, not {tuple(memory.shape)}")
        if same is not None:
            memory = replace(memory, cells=same.cells, written=same.written, read=same.read)
        self.registers[self.register(buffer)] = memory
        return memory


def interpret(function: Function, *arguments: Any) -> None:
    """Run early or final loop IR on NumPy arrays and scalars, writing into its outputs.

    The program's own checks raise their errors. InvalidProgramError is raised for an access
    outside any dimension; for an uninitialised value that reaches a parameter, an address or a
    branch; and for an element that one iteration of a parallel or vectorized loop writes and
    another touches.
    """
    if len(arguments) != len(function.parameters):
        raise ArgumentError(
            f"{function.name} takes {len(function.parameters)} arguments, not {len(arguments)}"
        )
    program = _Program(function)
    arrays: dict[Buffer, Any] = {}
    for parameter, argument in zip(function.parameters, arguments, strict=True):
        if isinstance(parameter, Var):
            program.bind_scalar(parameter, argument)
        else:
            arrays[parameter] = argument
    for buffer, array in arrays.items():
        program.bind_sizes(buffer, array)
    contended = {id(array) for buffer, array in arrays.items() if buffer in program.contended}
    program.contended.update(buffer for buffer, array in arrays.items() if id(array) in contended)
    memories: dict[int, Memory] = {}
    for buffer, array in arrays.items():
        memories[id(array)] = program.bind_array(buffer, array, memories.get(id(array)))
    for action in program.compiled(function.body):
        action()
    for buffer in program.stored:
        if (array := arrays.get(buffer)) is not None:
            array[...] = np.array(memories[id(array)].cells, array.dtype).reshape(array.shape)

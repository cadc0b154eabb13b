"""The statements of a loop: its first state, its steps, and the test that ends it.

Where slots rotate (see steps.py), the step is a function, called with them in each order. The last
state of a loop that runs all its steps then lands in the result by itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Protocol

from ...ir.arith.analyzer import Analyzer
from ...ir.buffer import Buffer
from ...ir.dtype import BOOL, INDEX, INT64
from ...ir.expr import ONE, TRUE, ZERO, Address, Const, Expr, Load, Var, index_constant
from ...ir.indexing import to_index
from ...ir.loops import within_steps
from ...ir.operators import all_of, cast
from ...ir.statement import (
    NOTHING,
    Bind,
    For,
    If,
    Invoke,
    LoopKind,
    Origin,
    Statement,
    Store,
    While,
    block,
    map_children,
    walk,
)
from ...ir.target import Target
from ...ir.tensor import Tensor
from ...schedule.relations import ceiling_quotient
from ..bind_arguments import internal_function
from ..loop_tools import substitute_statement
from .first_step_checks import check_first_step_only
from .graph import Graph, Node
from .levels import only_if
from .spans import Span, whole_span
from .storage import Storage, resolve, write

_FEWEST_TASKS = 8
_FEWEST_SHARED_ELEMENTS = 1 << 16

# For each tensor of which only a block is computed, that block's span along some dimensions.
Boxes = Mapping[Tensor, Mapping[int, Span]]


class Host(Protocol):
    """The generator of the program that holds the loop."""

    storages: dict[Tensor, Storage]
    target: Target
    sizes: Analyzer
    boxes: Boxes
    graph: Graph

    def step_statement(
        self, graph: Graph, storages: Mapping[Tensor, Storage], sizes: Analyzer, boxes: Boxes
    ) -> Statement: ...

    def elementwise(self, nest: Statement, origin: Origin, may_use_threads: bool) -> Statement: ...


class Move(NamedTuple):
    target: Storage
    value: Callable[[Sequence[Expr]], Expr]


def _from(source: Storage) -> Callable[[Sequence[Expr]], Expr]:
    return lambda indices: source.element(indices).load()


def is_array(storage: Storage) -> bool:
    """Whether it holds a whole tensor, compact and in order."""
    is_whole = all(span.base is ZERO and not span.folded for span in storage.spans)
    return is_whole and storage.layout is None and not (storage.buffer.strides or storage.is_part)


def spans_of(tensor: Tensor, boxes: Boxes) -> list[Span]:
    box = boxes.get(tensor, {})
    return [box.get(n) or whole_span(to_index(x)) for n, x in enumerate(tensor.shape)]


class Iteration:
    """`needed` are the places of the results that anything reads."""

    def __init__(self, host: Host, node: Node, needed: Collection[int]):
        assert node.step is not None
        self.host, self.node, self.step, self.needed = host, node, node.step, needed
        self.op, self.slots = node.step.op, node.step.slots
        self.origin = Origin(node.name, node.stage.origin_op.location)
        self.counter, self.count = self.op.counter.index, to_index(self.op.count)
        self.sizes, self.boxes = host.sizes, dict(host.boxes)
        self.block_loops = [self._cut(dimension) for dimension in self.step.blocks]
        self.buffers: list[Buffer] = []
        self.memory = {place: self._home(place) for place in self.step.starts}
        self.memory |= {slot: self._scratch(x, ".spare") for slot, x in self.slots.spares.items()}

    def _cut(self, dimension: int) -> tuple[Var, Expr]:
        size, places = self.step.blocks[dimension]
        var, width = Var(f"block{dimension}"), index_constant(size)
        count = ceiling_quotient(to_index(self.node.outputs[0].shape[dimension]), width)
        span = Span(var * width, width, width, var * width, width)
        for tensor, place in places.items():
            self.boxes[tensor] = {**self.boxes.get(tensor, {}), place: span}
        self.sizes = self.sizes.with_range(var, ZERO, count)
        return var, count

    def _scratch(self, place: int, suffix: str) -> Storage:
        result = self.node.outputs[place]
        spans = spans_of(result, self.boxes)
        storage = Storage(f"{result.name}{suffix}", result.dtype, spans, None, sizes=self.sizes)
        self.buffers.append(storage.buffer)
        return storage

    def _home(self, place: int) -> Storage:
        result = self.host.storages[self.node.outputs[place]]
        is_fit = is_array(result) or self.node.outputs[place] in self.host.boxes
        return result if is_fit and not self.step.blocks else self._scratch(place, ".state")

    def _at_phase(self, phase: int) -> dict[int, Storage]:
        """The memory of each slot, so many steps after one at which the states are at home."""
        memory = dict(self.memory)
        for cycle in self.slots.rotated:
            memory |= {x: self.memory[cycle[(n + phase) % len(cycle)]] for n, x in enumerate(cycle)}
        return memory

    def _by_phase(self, steps_done: Expr, statement: Callable[[int], Statement]) -> Statement:
        period = self.slots.period
        phase, result = (steps_done - self.count) % index_constant(period), statement(period - 1)
        for value in reversed(range(period - 1)):
            result = If(phase.equal(index_constant(value)), statement(value), result)
        return result

    # ------------------------------------------------------------------ copies

    def _over(self, place: int, body: Callable[[list[Expr]], Statement]) -> Statement:
        """Loops over the elements of a state, as far as the block has them."""
        state = self.node.outputs[place]
        spans = spans_of(state, self.boxes)
        variables = [Var(f"ax{dimension}") for dimension in range(state.ndim)]
        indices = [span.origin + var for span, var in zip(spans, variables, strict=True)]
        cut = self.boxes.get(state, {})
        inside = all_of(indices[n] < to_index(state.shape[n]) for n in cut)
        nest = only_if(inside, body(indices), likely=True)
        for var, span in zip(reversed(variables), reversed(spans), strict=True):
            nest = For(var, ZERO, span.count, nest, origin=self.origin)
        return nest

    def _move(self, place: int, moves: Iterable[Move], is_once: bool = True) -> Statement:
        """Store values of the shape of a state, each read before any is stored."""
        if not (listed := list(moves)):
            return NOTHING

        def body(indices: list[Expr]) -> Statement:
            targets = [move.target.element(indices) for move in listed]
            return write(targets, [move.value(indices) for move in listed])

        is_outermost = is_once and self.host.graph.known is TRUE and not self.step.blocks
        return self.host.elementwise(self._over(place, body), self.origin, is_outermost)

    def _start(self, place: int, target: Storage) -> list[Move]:
        start, init = self.step.starts[place], self.step.stored_init(place)
        if init is not None and self.host.storages[init].buffer is target.buffer:
            return []

        def value(indices: Sequence[Expr]) -> Expr:
            values = {each.var: x for each, x in zip(start.elements, indices, strict=True)}
            return resolve(start.values, values, self.host.storages)[0]

        return [Move(target, value)]

    def _readable_inits(self) -> dict[int, Storage]:
        """The inits that the first step reads where they are."""
        places = filter(self.step.is_read_in_place, self.step.starts)
        inits = {place: x for place in places if (x := self.step.stored_init(place)) is not None}
        return {
            n: self.host.storages[x] for n, x in inits.items() if is_array(self.host.storages[x])
        }

    def _first_step(self) -> Expr:
        place = self.op.resume
        return ZERO if place is None else cast(self.memory[place].element(()).load(), INDEX)

    def _first_states(self) -> Statement:
        readable, statements = self._readable_inits(), []
        turning = {slot for cycle in self.slots.rotated for slot in cycle}
        for place in (x for x in self.step.starts if x not in turning):
            statements.append(self._move(place, self._start(place, self.memory[place])))

        def rotated(phase: int) -> Statement:
            memory, moved = self._at_phase(phase), []
            for cycle in self.slots.rotated:
                places = (x for x in cycle if x in self.step.starts and x not in readable)
                moved.append(
                    self._move(cycle[0], (x for n in places for x in self._start(n, memory[n])))
                )
            return block(moved)

        statements.append(self._by_phase(self._first_step(), rotated))
        unread = [self._move(place, self._start(place, self.memory[place])) for place in readable]
        return block([*statements, If(self.count <= ZERO, block(unread))])

    def _send_home(self, phase: int) -> Statement:
        memory = self._at_phase(phase)
        return block(
            self._move(
                cycle[0],
                (Move(self.memory[x], _from(memory[x])) for x in cycle if x in self.step.starts),
            )
            for cycle in self.slots.rotated
            if phase % len(cycle)
        )

    def _results(self) -> Statement:
        results = {place: self.host.storages[self.node.outputs[place]] for place in self.needed}
        return block(
            self._move(place, [Move(result, _from(self.memory[place]))])
            for place, result in results.items()
            if self.memory.get(place, result) is not result
        )

    # ------------------------------------------------------------------ one step

    def _body(self, memory: Mapping[int, Storage]) -> Statement:
        step, slots, graph = self.step, self.slots, self.step.graph
        storages = {tensor: self.host.storages[tensor] for tensor in step.captured()}
        storages |= {self.op.state_placeholder[place]: memory[place] for place in step.starts}
        storages |= {step.updates[place]: memory[slot] for slot, place in slots.spares.items()}
        sizes = self.sizes.with_range(self.counter, ZERO, self.count)
        statement = self.host.step_statement(graph, storages, sizes, self.boxes)
        requirements = [each.assertion() for each in step.requirements]
        checks = {id(each.condition): each for each in (*requirements, *graph.entry_checks)}
        self.host.graph.faults += graph.faults
        moves = [
            self._move(cycle[0], self._back(cycle, memory), False) for cycle in slots.copied_back
        ]
        body = block([*checks.values(), statement, *moves])
        counter = self.op.counter
        body = substitute_statement(body, {counter: cast(self.counter, counter.dtype)})
        # A GPU runs on after a check has failed, and a loop that resumes may have no step 0.
        if self.host.target.is_gpu or self.op.resume is not None:
            return body
        fixed = {self.host.storages[tensor].buffer for tensor in step.captured()}
        return check_first_step_only(body, self.counter, fixed)

    def _back(self, cycle: Sequence[int], memory: Mapping[int, Storage]) -> Iterator[Move]:
        for slot, following in zip(cycle, [*cycle[1:], cycle[0]], strict=True):
            if slot in self.step.starts:
                yield Move(memory[slot], _from(memory[following]))

    def _steps(self) -> Statement:
        """The step whose number is the counter."""
        if not self.slots.rotated:
            return self._body(self.memory)
        own = {slot: copy(storage) for slot, storage in self.memory.items()}
        for storage in own.values():
            storage.buffer = replace(storage.buffer)
        captured = {self.host.storages[tensor].buffer: None for tensor in self.step.captured()}
        body = If(self.step.graph.known, self._body(own))
        slots = [storage.buffer for storage in own.values()]
        function = internal_function(f"{self.node.name}.step", [*slots, *captured], body, slots)
        scalars = [each for each in function.parameters if isinstance(each, Var)]

        def call(memory: Mapping[int, Storage]) -> Statement:
            buffers = [*(memory[slot].buffer for slot in own), *captured]
            return Invoke(function, (*(Address(buffer, ZERO) for buffer in buffers), *scalars))

        def in_order(phase: int) -> Statement:
            memory, readable = self._at_phase(phase), self._readable_inits()
            later = call(memory)
            return (
                If(self.counter.equal(ZERO), call(memory | readable), later) if readable else later
            )

        return self._by_phase(self.counter, in_order)

    # ------------------------------------------------------------------ the loop

    def _repeat(self, steps: Statement, first: Expr, last: Expr) -> Statement:
        """The steps in range(first, last), as far as `until` lets them run."""
        if self.op.stop is None:
            return For(self.counter, first, last, steps, origin=self.origin)
        test: Statement = NOTHING
        if self.op.stop in self.memory:
            is_over = self.memory[self.op.stop].element(()).load()
        else:
            assert self.op.frozen is not None
            self.buffers.append(flag := Buffer(f"{self.node.name}.stop", BOOL, ()))
            is_over, frozen = Load(flag, ()), _from(self.memory[self.op.frozen])
            each = self._over(self.op.frozen, lambda at: Store(flag, (), is_over & frozen(at)))
            test = block([Store(flag, (), TRUE), each])
        self.buffers.append(taken := Buffer(f"{self.node.name}.steps", INT64, (), "local"))
        so_far = cast(Load(taken, ()), INDEX)
        body = [
            Bind(self.counter, so_far),
            If(within_steps(self.op), steps),
            Store(taken, (), cast(self.counter + ONE, INT64)),
            test,
        ]
        loop = While((so_far < last) & ~is_over, block(body))
        home = self._by_phase(so_far, self._send_home)
        return block([Store(taken, (), cast(first, INT64)), test, loop, home])

    def statement(self) -> Statement:
        steps = self._repeat(self._steps(), self._first_step(), self.count)
        body = block([self._first_states(), steps, self._results()], self.buffers)
        blocks = self.node.stage.loops.blocks
        many = [var for var, count in self.block_loops if not _is_below(count, _FEWEST_TASKS)]
        threaded = [*many, *(var for var, count in self.block_loops if count is not ONE)][:1]
        for var, count in reversed(self.block_loops):
            is_parallel = blocks is not None and blocks.is_parallel and var in set(threaded)
            body = For(var, ZERO, count, body, "parallel" if is_parallel else "serial", self.origin)
        return body


def _is_below(extent: Expr, limit: int) -> bool:
    return isinstance(extent, Const) and extent.value < limit


def in_vectors(nest: Statement, may_use_threads: bool) -> Statement:
    """Perfectly nested loops over independent elements, as a CPU should run them."""
    loops = [each for each in walk(nest) if isinstance(each, For)]
    if not loops or loops[-1].kind == "vectorized":  # the elements are vectors themselves
        return nest
    size = math.prod((loop.stop for loop in loops), start=ONE)
    kinds: dict[Statement, LoopKind] = {loops[-1]: "vectorized"}
    if may_use_threads and not _is_below(size, _FEWEST_SHARED_ELEMENTS):
        kinds.setdefault(loops[0], "parallel")

    def visit(statement: Statement) -> Statement:
        result = map_children(statement, visit)
        return (
            replace(result, kind=kinds.get(statement, "serial"))
            if isinstance(result, For)
            else result
        )

    return visit(nest)

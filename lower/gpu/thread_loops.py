"""A loop in blocks: a thread runs all the steps on each block of the state, in memory of its own.

Nothing can interrupt a kernel, and some drivers end one that runs long. So a launch takes a bounded
run of steps. If the loop has more, the threads save their states and the host launches them again.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ...ir.buffer import Buffer
from ...ir.dtype import BOOL, INDEX, INT32, INT64
from ...ir.expr import ONE, TRUE, ZERO, Const, Expr, Load, Var, index_constant
from ...ir.operators import binary, cast
from ...ir.semantics import INDEX_LIMIT
from ...ir.statement import (
    NOTHING,
    Bind,
    For,
    If,
    Origin,
    Prefetch,
    Statement,
    Store,
    While,
    block,
    map_children,
)
from ...schedule.binding import is_virtual
from ...schedule.relations import ceiling_quotient
from ..stages.generate import Generator
from ..stages.graph import Node
from ..stages.iterations import Iteration, Move
from ..stages.storage import Storage
from .grid import spread
from .statements import AtomicStore, declared_buffers
from .thread_nest import bindings

# Of all the loops of a thread, in one launch. lavapipe allows twice as many.
_MOST_ITERATIONS = 1 << 15
_ASSUMED_EXTENT = 64


class _SerialGenerator(Generator):
    def elementwise(self, nest: Statement, origin: Origin, may_use_threads: bool) -> Statement:
        return nest

    def _shape_steps(self, scan: Node) -> None:
        """A thread has no lanes for a scan's step."""


def _in_one_thread(statement: Statement) -> Statement:
    if isinstance(statement, Prefetch):
        return NOTHING
    result = map_children(statement, _in_one_thread)
    is_parallel = isinstance(result, For) and result.kind == "parallel"
    return replace(result, kind="serial") if isinstance(result, For) and is_parallel else result


def _inside(loop: Node) -> Iterator[Node]:
    for node in loop.step.graph.nodes if loop.step else ():
        yield node
        yield from _inside(node)


def _iterations(statement: Statement, assumed: int) -> int:
    inner = sum(_iterations(child, assumed) for child in statement.children())
    if not isinstance(statement, For | While):
        return inner
    extent = statement.stop - statement.start if isinstance(statement, For) else None
    count = int(extent) if isinstance(extent, Const) else assumed
    return count * (inner + 1) if count > 1 else inner


def _check(loop: Node) -> None:
    assert loop.stage.loops.blocks is not None
    location = loop.stage.loops.blocks.location
    for node in _inside(loop):
        for axis, tag in bindings(node).items():
            if not is_virtual(tag):
                reason = f"one thread runs a block, but {node.name!r} binds {axis.name!r} to {tag}"
                remedy = "leave the stages of its step unbound, or leave out block"
                loop.refuse("run in blocks", reason, remedy, location)
        count = node.step.op.count if node.step else None
        if isinstance(count, Const) and count.value == INDEX_LIMIT:
            reason = f"the loop {node.name!r} in its step has no count, so a kernel might never end"
            remedy = "give that loop a count, or run it in blocks instead"
            loop.refuse("run in blocks", reason, remedy, location)


class ThreadIteration(Iteration):
    def __init__(self, outer: Generator, node: Node, needed: Collection[int]):
        _check(node)
        host = _SerialGenerator(outer.graph, outer.storages, outer.sizes, outer.target)
        host.check_bounds = outer.check_bounds
        super().__init__(host, node, needed)

    def _home(self, place: int) -> Storage:
        home, stage = self._scratch(place, ".state"), self.node.stage
        if not isinstance(size := home.buffer.size(), Const):
            assert stage.loops.blocks is not None
            reason = f"a thread would hold `{size}` elements of a state, which is no constant"
            remedy = "give a size for each symbolic dimension, or leave out block"
            stage.refuse("run in blocks", reason, remedy, stage.loops.blocks.location)
        return home

    def _saved(self, place: int) -> Storage:
        return self.host.storages[self.node.outputs[place]]

    def _copy(self, place: int, target: Storage, source: Storage) -> Statement:
        def value(indices: Sequence[Expr]) -> Expr:
            return source.element(indices).load()

        return self._move(place, [Move(target, value)])

    def _kernel(self, statements: Sequence[Statement]) -> Statement:
        body = _in_one_thread(block(statements, self.buffers))
        for buffer in declared_buffers(body):
            buffer.scope = "local"
        for var, count in reversed(self.block_loops):
            body = For(var, ZERO, count, body)
        return spread(body, self.origin, len(self.block_loops))

    def _steps_in_a_launch(self, steps: Statement) -> int:
        counts = (x.step.op.count for x in _inside(self.node) if x.step)
        assumed = max([_ASSUMED_EXTENT, *(int(x) for x in counts if isinstance(x, Const))])
        return max(_MOST_ITERATIONS // (_iterations(steps, assumed) + 1), 1)

    def _launch(
        self, steps: Statement, run: Expr, most: Expr | None, report: Statement
    ) -> Statement:
        """Take one run of the steps, or all. If more follow, save every state and `report`."""
        own = [(place, self.memory[place], self._saved(place)) for place in self.step.starts]
        resume = block(self._copy(place, state, saved) for place, state, saved in own)
        save = [self._copy(n, saved, state) for n, state, saved in own if n not in self.needed]
        start = If(run.equal(ZERO), self._first_states(), resume)
        first, last = self._first_step(), self.count
        if most is not None:
            first += run * most
            last = binary("min", first + most, last)
        pause = If(last < self.count, block([*save, report]))
        return self._kernel([start, self._repeat(steps, first, last), self._results(), pause])

    def _while_unfinished(
        self, launch: Callable[[Statement], Statement], run: Var, runs: Expr
    ) -> Statement:
        name, tested = self.node.name, self.op.stop if self.op.frozen is None else self.op.frozen
        assert tested is not None
        unfinished = Buffer(f"{name}.unfinished", INT32, ())
        taken = Buffer(f"{name}.launches", INT64, (), "local")
        goes_on = Buffer(f"{name}.goes_on", BOOL, (), "local")
        flag = Load(unfinished, ())
        raised = AtomicStore(unfinished, (), binary("max", flag, Const(INT32, 1)))
        is_over = self.memory[tested].element
        report = self._over(tested, lambda at: If(~is_over(at).load(), raised))
        has_more = run + ONE < runs
        body = [
            Bind(run, cast(Load(taken, ()), INDEX)),
            If(has_more, spread(Store(unfinished, (), Const(INT32, 0)), self.origin)),
            launch(report),
            Store(taken, (), cast(run + ONE, INT64)),
            Store(goes_on, (), has_more),
            If(has_more, Store(goes_on, (), cast(flag, BOOL))),
        ]
        start = [Store(taken, (), cast(ZERO, INT64)), Store(goes_on, (), TRUE)]
        return block([*start, While(Load(goes_on, ()), block(body))], [unfinished, taken, goes_on])

    def statement(self) -> Statement:
        steps = self._steps()
        most = index_constant(self._steps_in_a_launch(steps))
        if self.sizes.can_prove(self.count <= most):
            return self._launch(steps, ZERO, None, NOTHING)
        run, runs = Var("run"), binary("max", ceiling_quotient(self.count, most), ONE)
        launch = partial(self._launch, steps, run, most)
        if self.op.stop is not None:
            return self._while_unfinished(launch, run, runs)
        return For(run, ZERO, runs, launch(NOTHING), origin=self.origin)

"""One kernel of final loop IR as LLVM functions that follow `runtime.signature`.

The entry unpacks the slots and calls the body. The body, each parallel loop and, in a long
pipeline, each loop nest is a function of its own whose buffers are `noalias` parameters: that is
how LLVM learns that they do not overlap, and it keeps compile time linear in the number of stages.
An internal function is emitted once, however often it is called.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...ir.buffer import Buffer
from ...ir.dtype import INDEX, INT64
from ...ir.errors import InternalError
from ...ir.expr import Call, Const, Expr, Var
from ...ir.operators import cast
from ...ir.statement import (
    IS_SAME_ARRAY,
    Block,
    For,
    Function,
    Invoke,
    Statement,
    Store,
    While,
    all_expressions,
    walk,
)
from ...ir.target import Target
from ...ir.traverse import post_order
from ...runtime import signature
from ...runtime.signature import Check, PackedCall, Signature
from ..llvm.emitter import Emitter
from ..llvm.memory import Pointer
from ..llvm.text import (
    LOOP_AS_WRITTEN,
    LOOP_MAY_UNROLL,
    LOOP_MAY_VECTORIZE,
    LOOP_UNROLLED,
    Builder,
    ModuleText,
    value_type,
)
from ..llvm.usage import Usages
from ..signatures import describe_parameters
from .calls import Prototype, call_extern, call_packed
from .context import Context, context_field
from .scratch import ALIGNMENT, Scratch, size_factors
from .slots import from_slot
from .work import PERIOD, SMALL, Work, trip_count

# Every function carries this attribute group, which `compile` defines for the target.
ATTRIBUTES = "#0"

# With more nests than this in a row, each becomes a function. Inside a loop the limit is higher,
# because a call there costs time and forces register tiles into memory.
_MOST_NESTS = 6
_MOST_NESTS_IN_A_LOOP = 48
# LLVM may unroll a loop this short, which can put a tile in registers.
_SHORT_LOOP = 16
# The time that LLVM's vectorizer takes grows with the square of a loop's nodes.
_LARGEST_VECTORIZED_BY_LLVM = 1000
# Optimising a list of calls takes LLVM about a millisecond for each, and saves a few instructions.
# It is left out for so many calls, if they take so many steps on average.
_FEWEST_UNOPTIMIZED_CALLS = 32
_STEPS_THAT_HIDE_A_CALL = 1 << 13
# A scalar loop of so few nodes spends much of its time on counting.
_LARGEST_UNROLLED = 16


def _scatters(loop: For) -> bool:
    """Whether data says where a loop writes, so that LLVM cannot vectorize it."""
    stores = (each for each in walk(loop.body) if isinstance(each, Store))
    return any(
        x.reads_memory and loop.var in x.variables for store in stores for x in store.indices
    )


def _fills_registers(loop: For, target: Target) -> bool:
    """Whether a loop's accumulators leave no room for what unrolled copies of it would share."""
    stores = (each for each in walk(loop.body) if isinstance(each, Store))
    held = {
        (id(store.buffer), *map(id, store.indices)): store.value.dtype
        for store in stores
        if not any(loop.var in index.variables for index in store.indices)
    }
    size = sum(dtype.itemsize * dtype.lanes for dtype in held.values())
    return 4 * size >= 3 * target.vector_registers * target.vector_bytes


@dataclass
class _Kernel:
    """What the LLVM functions of one kernel share."""

    function: Function
    module: ModuleText
    target: Target
    imported: Mapping[str, Prototype]
    work: Work
    usages: Usages = field(default_factory=Usages)
    checks: dict[Check, int] = field(default_factory=dict)
    packed_calls: list[PackedCall] = field(default_factory=list)
    called: dict[Function, _Outlined] = field(default_factory=dict)

    def __post_init__(self) -> None:
        parameters = enumerate(self.function.parameters)
        self.arrays = {each for place, each in parameters if place not in self.function.aligned}
        # For each buffer, those that may be the very same array.
        self.aliases: defaultdict[Buffer, set[Buffer]] = defaultdict(set)
        for positions in self.function.in_place:
            first, second = (self.function.parameters[position] for position in positions)
            assert isinstance(first, Buffer) and isinstance(second, Buffer)
            self.aliases[first].add(second)
            self.aliases[second].add(first)

    def attributes(self, body: Statement) -> str:
        """Those of a function that runs `body`, and that is never inlined."""
        nests = self.usages[body].nests
        is_list = (
            nests >= _FEWEST_UNOPTIMIZED_CALLS
            and self.work[body] >= nests * _STEPS_THAT_HIDE_A_CALL
            and nests == sum(isinstance(each, Invoke) for each in walk(body))
        )
        return f"noinline {'optnone ' * is_list}{ATTRIBUTES}"

    def pointer_type(self, buffer: Buffer, others: Mapping[Buffer, None]) -> str:
        if buffer not in self.arrays:
            return f"ptr noalias align {ALIGNMENT}"
        return "ptr noalias" if self.aliases[buffer].isdisjoint(others) else "ptr"


class _Outlined(NamedTuple):
    name: str
    arguments: list[tuple[str, str]]  # the type and the caller's value of each
    may_fail: bool

    def call(self, builder: Builder, values: Sequence[str], *more: str) -> str:
        typed = (
            f"{type_} {value}" for (type_, _), value in zip(self.arguments, values, strict=True)
        )
        return builder.let(f"call i32 {self.name}({', '.join(['ptr %context', *typed, *more])})")


class _Frame(Emitter):
    """One LLVM function of a kernel."""

    def __init__(self, kernel: _Kernel):
        super().__init__(kernel.module, kernel.target)
        self.kernel = kernel
        self.context = Context(self.builder)
        self.scratch = Scratch(self, self.context)
        self._loop_depth = 0
        self.written: set[Buffer] = set()  # by the innermost open loop, or else by the function
        self._crowded = False
        # Whether loops count their steps here. Inside one that is counted as a whole, none does.
        self._counts = kernel.work[kernel.function.body] > PERIOD

    def require(self, condition: str, check: Check, details: Sequence[str]) -> None:
        checks = self.kernel.checks
        self.context.require(condition, checks.setdefault(check, len(checks) + 1), details)

    def call(self, call: Call, operands: Sequence[str]) -> str:
        if call.name == IS_SAME_ARRAY:
            return self.builder.let(f"icmp eq ptr {', '.join(operands)}")
        if call.kind == "packed":
            self.fence()
            return call_packed(self, self.context, call, operands, self.kernel.packed_calls)
        return call_extern(self, call, operands, self.kernel.imported)

    def is_scratch(self, buffer: Buffer) -> bool:
        return buffer not in self.kernel.function.parameters

    def may_change(self, buffer: Buffer) -> bool:
        return buffer in self.written or not self.written.isdisjoint(self.kernel.aliases[buffer])

    def fence(self) -> None:
        """Make streaming stores visible to other threads, which x86's usual order does not."""
        streams = self.kernel.usages[self.kernel.function.body].has_streaming_stores
        if streams and self.target.architecture == "x86_64":
            self.builder.call("void", "llvm.x86.sse.sfence")

    def statement(self, statement: Statement) -> None:
        if not isinstance(statement, Invoke):
            super().statement(statement)
            return
        kernel, function = self.kernel, statement.function
        if function not in kernel.called:
            kernel.called[function] = _internal_function(replace(kernel, function=function))
        called, buffers = kernel.called[function], statement.buffers()
        values = [
            self.pointers[buffers[place]].value if place in buffers else self.values([each])[0]
            for place, each in enumerate(statement.arguments)
        ]
        status = called.call(self.builder, values)
        if called.may_fail:
            self.context.propagate(status)
        if self._counts and kernel.work[statement] >= SMALL:
            self.context.count(str(kernel.work.of_whole(statement)))

    def block(self, block: Block) -> None:
        usages = self.kernel.usages
        own = {buffer for buffer in block.buffers if buffer not in self.pointers}
        used = [
            [buffer for buffer in usages[statement].buffers if buffer in own] if own else []
            for statement in block.statements
        ]
        last_use = {buffer: position for position, each in enumerate(used) for buffer in each}
        crowded = self._crowded
        most = _MOST_NESTS_IN_A_LOOP if self._loop_depth else _MOST_NESTS
        self._crowded |= usages[block].nests > most
        arena = None
        if self._crowded and not self._loop_depth:
            # Each nest is a function then, so LLVM still knows that its buffers do not overlap.
            first_use = {x: place for place, each in reversed([*enumerate(used)]) for x in each}
            arena = self.scratch.acquire_together(
                {x: (first_use[x], y) for x, y in last_use.items()}
            )
        for position, statement in enumerate(block.statements):
            for buffer in used[position]:
                if buffer not in self.pointers:
                    self.scratch.acquire(buffer)
            self.statement(statement)
            for buffer in used[position]:
                if last_use[buffer] == position and not (arena and buffer in arena.buffers):
                    self.scratch.release(buffer)
        if arena is not None:
            self.scratch.release_together(arena)
        self._crowded = crowded

    def loop(self, loop: For) -> None:
        count = trip_count(loop)
        if loop.kind not in ("serial", "parallel"):
            raise InternalError(f"a {loop.kind} loop reached the backend")
        if count is not None and count <= 0:
            return
        work, counts = self.kernel.work, self._counts
        self._counts = counts and work[loop] > PERIOD
        is_parallel = loop.kind == "parallel" and count != 1
        counts_itself = self._counts and not (is_parallel or self._crowded)
        if is_parallel:
            self._launch(loop)
        elif self._crowded:
            nest = self.outline("nest", loop, lambda frame: frame.statement(loop))
            status = nest.call(self.builder, [value for _, value in nest.arguments])
            if nest.may_fail:
                self.context.propagate(status)
        else:
            start, stop = self.values([loop.start, loop.stop])
            self._iterate(loop, start, stop, count)
        if counts and not counts_itself and work[loop] >= SMALL:
            self.context.count(str(work.of_whole(loop)))
        self._counts = counts

    def while_body(self, loop: While) -> None:
        super().while_body(loop)
        self.context.count(str(self.kernel.work.of_iteration(loop)))

    def _iterate(self, loop: For, start: str, stop: str, count: int | None) -> None:
        if count is not None:
            self._repeat(loop, start, stop, count)
            return
        with self.builder.when(self.builder.let(f"icmp slt i64 {start}, {stop}")), self.scope():
            self._repeat(loop, start, stop, count)

    def _repeat(self, loop: For, start: str, stop: str, count: int | None) -> None:
        usage = self.kernel.usages[loop.body]
        hoisted = [
            buffer
            for buffer in usage.scratch
            if buffer not in self.pointers
            and all(map(self._is_invariant, size_factors(buffer)))
            and not self.scratch.on_stack(buffer)
        ]
        for buffer in hoisted:
            self.scratch.acquire(buffer)
        is_short = count is not None and count <= _SHORT_LOOP and not usage.nests
        if is_short and not (usage.has_vectors and _fills_registers(loop, self.target)):
            hint = LOOP_MAY_UNROLL if usage.has_vectors else ""
        else:
            hint = LOOP_AS_WRITTEN if usage.has_vectors or usage.nests else LOOP_MAY_VECTORIZE
        is_scalar = not (usage.nests or usage.has_vectors)
        size = len(post_order(all_expressions(loop.body))) if is_scalar else 0
        is_scatter = is_scalar and _scatters(loop)
        if size > _LARGEST_VECTORIZED_BY_LLVM:
            hint = LOOP_AS_WRITTEN
        elif is_scatter and size <= _LARGEST_UNROLLED and not is_short:
            hint = LOOP_UNROLLED
        self.operators.may_branch = is_scatter
        written, self.written = self.written, usage.written
        with self._counted(loop, start, stop, hint) as counter, self.scope():
            self._loop_depth += 1
            self.define(loop.var, counter)
            counts = self._counts
            self._counts = counts and self.kernel.work[loop.body] > PERIOD
            self.statement(loop.body)
            self._counts = counts
            self._loop_depth -= 1
        self.written, self.operators.may_branch = written, False
        for buffer in hoisted:
            self.scratch.release(buffer)

    @contextmanager
    def _counted(self, loop: For, start: str, stop: str, hint: str) -> Iterator[str]:
        """The loop, giving its counter, and counting its steps if it may run for long."""
        builder, work = self.builder, self.kernel.work
        steps = work.of_iteration(loop)
        # LLVM takes half as long again over a loop in strips, which one pass does not repay.
        counts = self._counts and (self._loop_depth or not work.is_stream(loop))
        if not counts or work[loop.body] >= SMALL:
            with builder.repeat(start, stop, hint) as counter:
                yield counter
                if counts:
                    self.context.count(str(steps))
            return
        # A short body stays free of calls: the count is made after each strip of iterations.
        scale = steps.bit_length() - 1
        with ExitStack() as strips:
            if not (self._loop_depth and work.is_row(loop)):
                start, stop = strips.enter_context(builder.strips(start, stop, PERIOD >> scale))
            with builder.repeat(start, stop, hint) as counter:
                yield counter
            iterations = builder.let(f"sub i64 {stop}, {start}")
            self.context.count(builder.let(f"shl i64 {iterations}, {scale}"))

    def _is_invariant(self, extent: Expr) -> bool:
        return not extent.reads_memory and all(map(self.is_bound, extent.variables))

    def outline(
        self, stem: str, statement: Statement, emit: Callable[[_Frame], None], *more: str
    ) -> _Outlined:
        """A function of what `statement` uses, and of the parameters `more`, filled by `emit`."""
        kernel, usage = self.kernel, self.kernel.usages[statement]
        # A speculated load is kept inside its buffer, and so needs the buffer's size.
        sizes = (factor.variables for buffer in usage.buffers for factor in size_factors(buffer))
        needed = filter(self.is_bound, usage.variables.union(*sizes))
        variables = sorted(needed, key=lambda var: var.serial)
        frame = _Frame(kernel)
        frame.written, frame._counts = usage.written, self._counts
        arguments, parameters = [], ["ptr %context"]
        # Names go by position, so that stages which differ only in their buffers share their code.
        for position, buffer in enumerate(usage.buffers):
            frame.pointers[buffer] = Pointer(f"%buffer{position}")
            parameters.append(f"{kernel.pointer_type(buffer, usage.buffers)} %buffer{position}")
            arguments.append(("ptr", self.pointers[buffer].value))
        for position, (var, value) in enumerate(
            zip(variables, self.values(variables), strict=True)
        ):
            frame.define(var, f"%variable{position}")
            parameters.append(f"{value_type(var.dtype)} %variable{position}")
            arguments.append((value_type(var.dtype), value))
        emit(frame)
        return frame.finish(stem, statement, [*parameters, *more], arguments)

    def finish(
        self,
        stem: str,
        body: Statement,
        parameters: Sequence[str],
        arguments: list[tuple[str, str]],
    ) -> _Outlined:
        self.builder.do("ret i32 0")
        self.context.finish()
        text = f"({', '.join(parameters)}) {self.kernel.attributes(body)} {self.builder.text()}"
        name = self.kernel.module.function(stem, "i32", text)
        return _Outlined(name, arguments, self.context.may_fail)

    def _launch(self, loop: For) -> None:
        builder = self.builder
        start, stop = self.values([loop.start, loop.stop])
        part = self.outline(
            "parallel",
            loop.body,
            lambda frame: frame._iterate(loop, "%begin", "%end", None),
            "i64 %begin",
            "i64 %end",
        )
        captured = [*part.arguments, ("i64", start)]
        layout = f"{{ {', '.join(type_ for type_, _ in captured)} }}"
        closure = builder.stack(layout, 8)
        task = _Frame(self.kernel)
        loaded = []
        for position, (type_, value) in enumerate(captured):
            address = builder.let(f"getelementptr {layout}, ptr {closure}, i32 0, i32 {position}")
            builder.do(f"store {type_} {value}, ptr {address}, align 1")
            address = task.builder.let(
                f"getelementptr {layout}, ptr %closure, i32 0, i32 {position}"
            )
            loaded.append(task.builder.let(f"load {type_}, ptr {address}, align 1"))
        first = loaded.pop()
        bounds = (task.builder.let(f"add nsw i64 {first}, %{each}") for each in ("begin", "end"))
        status = part.call(task.builder, loaded, *(f"i64 {bound}" for bound in bounds))
        task.fence()
        task.builder.do(f"ret i32 {status}")
        heading = f"(ptr %context, ptr %closure, i64 %begin, i64 %end) {ATTRIBUTES}"
        name = builder.module.function("task", "i32", f"{heading} {task.builder.text()}")
        count = builder.let(f"sub nsw i64 {stop}, {start}")
        with builder.when(builder.let(f"icmp sgt i64 {count}, 0")):
            self.fence()
            service = self.context.service(signature.PARALLEL_FOR)
            arguments = f"ptr %context, ptr {name}, ptr {closure}, i64 {count}"
            status = builder.let(f"call i32 {service}({arguments})")
            if part.may_fail:
                self.context.propagate(status)


def _internal_function(kernel: _Kernel) -> _Outlined:
    function, frame = kernel.function, _Frame(kernel)
    buffers = {each: None for each in function.parameters if isinstance(each, Buffer)}
    arguments, parameters = [], ["ptr %context"]
    for position, each in enumerate(function.parameters):
        name = f"%parameter{position}"
        if isinstance(each, Buffer):
            frame.pointers[each] = Pointer(name)
            parameters.append(f"{kernel.pointer_type(each, buffers)} {name}")
            arguments.append(("ptr", name))
        else:
            frame.define(each, name)
            parameters.append(f"{value_type(each.dtype)} {name}")
            arguments.append((value_type(each.dtype), name))
    frame.written = kernel.usages[function.body].written
    frame.statement(function.body)
    frame.fence()
    return frame.finish("kernel", function.body, parameters, arguments)


def _unpack(entry: _Frame, parameters: Sequence[Buffer | Var]) -> None:
    builder, used = entry.builder, 0

    def next_slot(type_: str) -> str:
        nonlocal used
        address = builder.let(f"getelementptr i64, ptr %slots, i64 {used}")
        used += 1
        return builder.let(f"load {type_}, ptr {address}")

    for parameter in parameters:
        if isinstance(parameter, Var):
            slot = Var("slot", INT64)
            entry.define(slot, next_slot("i64"))
            entry.define(parameter, *entry.values([from_slot(slot, parameter.dtype)]))
            if parameter.dtype.is_integer or parameter.dtype.is_bool:
                entry.define(parameter.index, *entry.values([cast(parameter, INDEX)]))
            continue
        entry.pointers[parameter] = Pointer(next_slot("ptr"))
        for extent in parameter.shape:
            if isinstance(extent, Var):
                entry.define(extent, next_slot("i64"))
            elif not isinstance(extent, Const):
                raise InternalError(f"the dimension `{extent}` reached the backend unbound")


def emit_kernel(
    function: Function,
    symbol: str,
    module: ModuleText,
    target: Target,
    imported: Mapping[str, Prototype],
) -> Signature:
    """Add the kernel to `module`, with `symbol` as its entry."""
    kernel = _Kernel(function, module, target, imported, Work(function.body))
    entry = _Frame(kernel)
    builder = entry.builder
    _unpack(entry, function.parameters)
    body = entry.outline("body", function.body, lambda frame: frame.statement(function.body))
    body.call(builder, [value for _, value in body.arguments])
    entry.fence()
    status = builder.let(f"load i32, ptr {context_field(builder, signature.STATUS)}")
    builder.do(f"ret i32 {status}")
    heading = f"define i32 @{symbol}(ptr %slots, ptr %context) {ATTRIBUTES}"
    module.definitions.append(f"{heading} {builder.text()}")
    return Signature(
        function.name,
        symbol,
        describe_parameters(function),
        tuple(kernel.checks),
        tuple(kernel.packed_calls),
        tuple(sorted(function.in_place)),
    )

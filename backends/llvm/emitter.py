"""The part of emitting final loop IR that is the same on every LLVM target.

A backend subclasses `Emitter`, one instance for each LLVM function, and supplies what depends on
its runtime: scratch memory, parallel loops, failures and calls.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...ir.buffer import Buffer
from ...ir.dtype import FLOAT32, INDEX, INT32
from ...ir.errors import InternalError, ScheduleError
from ...ir.evaluation_order import evaluation_order, speculate
from ...ir.expr import (
    ZERO,
    Address,
    Apply,
    Call,
    Checked,
    Const,
    Expr,
    Load,
    Text,
    Var,
    apply,
    broadcast,
    index_constant,
    operator_of,
)
from ...ir.semantics import COMPARISONS
from ...ir.statement import (
    NOTHING,
    Assert,
    Bind,
    Block,
    Evaluate,
    For,
    If,
    Prefetch,
    Statement,
    Store,
    While,
)
from ...ir.target import Target
from ...runtime.signature import Check
from .gathers import Gather, Gatherer, spill, spilled, spilled_lane
from .lanes import constant_of, difference
from .memory import Access, Pointer, Transfer, stored_dtype
from .operators import Operators
from .text import LIKELY, UNLIKELY, Builder, ModuleText, literal, value_type

Plan = Access | Gather | Expr | None


def _narrowed(node: Apply) -> Expr | None:
    """A comparison of index vectors, as in a mask, done in 32-bit lanes: half the registers."""
    pattern = difference(*node.operands)
    if pattern is None or max(map(abs, pattern.offsets)) >= 1 << 30:
        return None
    # base + offset ? 0 is base ? -offset, and a base far outside the offsets may be clamped.
    base = apply("max", pattern.base, index_constant(-max(pattern.offsets) - 1))
    base = apply("min", base, index_constant(-min(pattern.offsets) + 1))
    lanes = node.dtype.lanes
    limits = Apply("vector", INT32.with_lanes(lanes), *(Const(INT32, -x) for x in pattern.offsets))
    return apply(node.operator, broadcast(Apply("cast", INT32, base), lanes), limits)


def _packs(node: Expr) -> bool:
    """Whether `node` converts floats to integers of 8 or 16 bits."""
    is_narrow = node.dtype.is_integer and node.dtype.bits <= 16
    return is_narrow and operator_of(node) == "cast" and node.operands[0].dtype.scalar is FLOAT32


def _saturated(node: Apply) -> Expr | None:
    """Such a conversion without the clamps that it implies, and with its rounding built in."""
    if not _packs(node):
        return None
    (least, greatest), value = node.dtype.limits, node.operands[0]
    while (operator := operator_of(value)) in ("min", "max"):
        inner, limit = sorted(value.operands, key=lambda x: constant_of(x) is not None)
        bound = constant_of(limit)
        if bound is None or not (bound >= greatest if operator == "min" else bound <= least):
            break
        value = inner
    if operator == "round":
        return Apply("cast_to_nearest", node.dtype, *value.operands)
    return None if value is node.operands[0] else node.with_operands([value])


def _shuffled(node: Expr) -> list[Expr]:
    """The vectors whose lanes `node` rearranges, if that is all it does."""
    if operator_of(node) != "vector" or any(operator_of(x) != "extract" for x in node.operands):
        return []
    sources = list({id(x.operands[0]): x.operands[0] for x in node.operands}.values())
    return sources if len({source.dtype for source in sources}) == 1 else []


def _is_step_of_a_gather(node: Expr) -> bool:
    """Whether `node` makes an index of one lane of a vector, as it does of all the others."""
    if node.dtype is not INDEX or operator_of(node) != "cast":
        return False
    return operator_of(node.operands[0]) == "extract" and node.operands[0].dtype is INT32


def _flat(indices: Sequence[Expr]) -> Expr:
    if len(indices) > 1:
        raise InternalError("an access with several indices reached the backend")
    return indices[0] if indices else ZERO


class Emitter(ABC):
    def __init__(self, module: ModuleText, target: Target):
        self.builder = Builder(module)
        self.target = target
        self.operators = Operators(self.builder, target)
        self.pointers: dict[Buffer, Pointer] = {}
        # Values that dominate the current block, by the id of their node, and in what order
        # they came. The list also keeps the nodes alive, and so their ids valid.
        self._values: dict[int, str] = {}
        self._defined: list[Expr] = []
        self._plans: dict[int, tuple[Expr, Plan]] = {}

    @abstractmethod
    def block(self, block: Block) -> None:
        """Emit the statements, with memory for the buffers."""

    @abstractmethod
    def loop(self, loop: For) -> None: ...

    @abstractmethod
    def require(self, condition: str, check: Check, details: Sequence[str]) -> None:
        """End the kernel with that error unless `condition` holds."""

    @abstractmethod
    def call(self, call: Call, operands: Sequence[str]) -> str: ...

    @abstractmethod
    def may_change(self, buffer: Buffer) -> bool:
        """Whether `buffer` may be written before the innermost open loop's iteration ends."""

    def define(self, node: Expr, value: str) -> None:
        self._values[id(node)] = value
        self._defined.append(node)

    def is_bound(self, var: Var) -> bool:
        return id(var) in self._values

    def _forget(self, mark: int) -> None:
        for node in self._defined[mark:]:
            self._values.pop(id(node), None)
        del self._defined[mark:]

    @contextmanager
    def scope(self) -> Iterator[None]:
        mark = len(self._defined)
        yield
        self._forget(mark)

    def _plan(self, node: Expr) -> Plan:
        """How a load reaches its lanes, or a cheaper expression for the same value."""
        if id(node) not in self._plans:
            plan: Plan = None
            if isinstance(node, Load):
                index = _flat(node.indices)
                plan = Gather.of(node, self.target) or Access.of(index, node.mask)
            elif isinstance(node, Apply) and node.operator in COMPARISONS:
                plan = _narrowed(node)
            elif isinstance(node, Apply) and self.target.architecture == "x86_64":
                plan = None if self.target.is_gpu else _saturated(node)
            self._plans[id(node)] = node, plan
        return self._plans[id(node)][1]

    def _operands(self, node: Expr) -> Sequence[Expr]:
        if type(node) is Load or (node.dtype.lanes > 1 and (node.dtype.is_bool or _packs(node))):
            plan = self._plan(node)
            if plan is not None:
                return plan.operands if isinstance(plan, Access | Gather) else (plan,)
        if operator_of(node) == "ldexp" and operator_of(node.operands[1]) == "cast":
            return node.operands[0], node.operands[1].operands[0]  # the instruction takes a float
        if _is_step_of_a_gather(node):
            return [spilled(node.operands[0].operands[0])]
        return (node.dtype.lanes > 1 and _shuffled(node)) or node.operands

    def values(self, roots: Sequence[Expr]) -> list[str]:
        """Evaluate expressions. What cannot change is kept for later statements."""
        steps = evaluation_order(roots, self._operands, self._values)
        if steps is None:
            roots = speculate(roots)
            steps = evaluation_order(roots, self._operands, self._values)
        if steps is None:
            raise ScheduleError(
                "an expression nests too many conditions around checked reads or external calls",
                "give some of the inlined stages storage of their own, with compute_root",
            )
        builder, values, start = self.builder, self._values, len(self._defined)
        branches: list[tuple[int, str, list[str]]] = []
        for kind, node in steps:
            if kind == "value":
                operands = [values[id(operand)] for operand in self._operands(node)]
                self.define(node, self._value(node, operands))
            elif kind == "then":
                if node.operands[0].dtype.lanes > 1:
                    raise InternalError("a branch on a vector reached the backend")
                label = builder.name("choice")
                # The unwritten lanes of a padded tile may feed the condition.
                condition = builder.let(f"freeze i1 {values[id(node.operands[0])]}")
                # Only the rare cases of the math library branch on all the lanes at once.
                hint = UNLIKELY * (operator_of(node.operands[0]) == "any_lane")
                builder.do(f"br i1 {condition}, label %{label}.then, label %{label}.else{hint}")
                builder.start(f"{label}.then")
                branches.append((len(self._defined), label, []))
            else:
                mark, label, incoming = branches[-1]
                side = node.operands[1 + len(incoming)]
                incoming.append(f"[{values[id(side)]}, %{builder.block}]")
                self._forget(mark)
                builder.do(f"br label %{label}.merge")
                builder.start(f"{label}.{kind}")
                if kind == "merge":
                    merged = f"phi {value_type(node.dtype)} {', '.join(branches.pop()[2])}"
                    self.define(node, builder.let(merged))
        results = [values[id(root)] for root in roots]
        for node in self._defined[start:]:
            if node.reads_memory and not self._lasts(node):
                del values[id(node)]
        return results

    def _lasts(self, node: Expr) -> bool:
        if type(node) is Apply or (type(node) is Load and not self.may_change(node.buffer)):
            return all(id(operand) in self._values for operand in self._operands(node))
        return False

    def _value(self, node: Expr, operands: Sequence[str]) -> str:
        if type(node) is Apply:
            if node.operator == "vector" and (sources := _shuffled(node)):
                return self._shuffle(node, sources, operands)
            if node.operator == "spilled":
                return spill(self.builder, node.operands[0].dtype, operands[0])
            if _is_step_of_a_gather(node):
                lane = constant_of(node.operands[0].operands[1])
                step = spilled_lane(self.builder, INT32, operands[0], lane)
                return self.builder.let(f"sext i32 {step} to i64")
            if isinstance(self._plans.get(id(node), (node, None))[1], Expr):
                return operands[0]  # a cheaper expression stands in for it
            return self.operators.emit(node, operands)
        match node:
            case Const():
                return literal(node.dtype, node.value)
            case Load():
                access = self._plan(node)
                if isinstance(access, Gather):
                    pointer = self.pointers[node.buffer].value
                    return access.method(
                        Gatherer(self.builder, self.target, pointer, node), *operands
                    )
                assert isinstance(access, Access)
                return self._transfer(node.buffer, access, operands).load()
            case Checked():
                index, extent = operands
                extent = self.builder.intrinsic("smax", INDEX, extent, "0")
                inside = self.builder.let(f"icmp ult i64 {index}, {extent}")
                self.require(inside, Check("BoundsError", node.message), operands)
                return index
            case Call():
                return self.call(node, operands)
            case Text():
                return self.builder.module.string(node.value)
            case Address():
                return self._address(node.buffer, operands[0])
        raise InternalError(f"`{node}` has no value in the backend: it is unbound or not lowered")

    def _shuffle(self, node: Apply, sources: Sequence[Expr], values: Sequence[str]) -> str:
        # LLVM would find a shuffle in extracts and inserts too, but a far longer one.
        width = sources[0].dtype.lanes
        starts = {id(source): place * width for place, source in enumerate(sources)}
        picks = [starts[id(x.operands[0])] + int(x.operands[1]) for x in node.operands]  # type: ignore[call-overload]
        is_rotation = len(sources) == 2 and picks == list(range(picks[0], picks[0] + width))
        if is_rotation and node.dtype.is_float and width * node.dtype.itemsize == 64:
            return self.operators.rotate(node.dtype, values, picks)
        return self.builder.joined(value_type(node.dtype.scalar), width, values, picks)

    def _address(self, buffer: Buffer, index: str) -> str:
        element, pointer = value_type(stored_dtype(buffer.dtype)), self.pointers[buffer].value
        return self.builder.let(f"getelementptr {element}, ptr {pointer}, i64 {index}")

    def _transfer(self, buffer: Buffer, access: Access, operands: Sequence[str]) -> Transfer:
        dtype = buffer.dtype.with_lanes(access.lanes)
        return Transfer(self.builder, self.target, self.pointers[buffer], dtype, access, operands)

    def scoped(self, statement: Statement) -> None:
        with self.scope():
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Store():
                access = Access.of(_flat(statement.indices), statement.mask)
                value, *operands = self.values([statement.value, *access.operands])
                transfer = self._transfer(statement.buffer, access, operands)
                transfer.store(value, statement.non_temporal)
            case Block():
                with self.scope():
                    self.block(statement)
            case For():
                self.loop(statement)
            case Bind():
                self.define(statement.var, *self.values([statement.value]))
            case If():
                self._branch(statement)
            case While():
                self._while(statement)
            case Assert():
                condition, *details = self.values(statement.expressions())
                self.require(condition, Check(statement.error, statement.message), details)
            case Evaluate():
                self.values([statement.value])
            case Prefetch():
                self._prefetch(statement)
            case _:
                raise InternalError(f"the backend cannot emit a {type(statement).__name__}")

    def _branch(self, branch: If) -> None:
        (condition,), hint = self.values([branch.condition]), LIKELY * branch.likely
        if branch.otherwise is NOTHING:
            with self.builder.when(condition, hint):
                self.scoped(branch.then)
        else:
            sides = lambda: self.scoped(branch.then), lambda: self.scoped(branch.otherwise)
            self.builder.choose(condition, *sides, hint=hint)

    def _while(self, loop: While) -> None:
        builder = self.builder
        head, body, end = builder.name("while"), builder.name("body"), builder.name("end")
        builder.do(f"br label %{head}")
        builder.start(head)
        (condition,) = self.values([loop.condition])
        builder.do(f"br i1 {condition}, label %{body}, label %{end}")
        builder.start(body)
        self.while_body(loop)
        builder.do(f"br label %{head}")
        builder.start(end)

    def while_body(self, loop: While) -> None:
        self.scoped(loop.body)

    def _prefetch(self, prefetch: Prefetch) -> None:
        index = _flat(prefetch.indices)
        first = self.builder.lane(index.dtype, self.values([index])[0], 0)
        # The arguments after the address: writing, kept in every level of cache, data.
        options = [("i32", str(each)) for each in (int(prefetch.for_writing), 3, 1)]
        address = self._address(prefetch.buffer, first)
        self.builder.call("void", "llvm.prefetch.p0", ("ptr", address), *options)

"""The part of emitting final loop IR that is the same on every LLVM target.

A backend subclasses `Emitter`, one instance for each LLVM function, and supplies what depends on
its runtime: scratch memory, parallel loops, failures and calls.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...ir.buffer import Buffer
from ...ir.dtype import INDEX, INT32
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
    Shuffle,
    Text,
    Var,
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
from .idioms import narrowed_comparison, simplified_packing, widened_fields
from .lanes import constant_of, pattern_of, without_constant
from .memory import Access, Pointer, Transfer, stored_dtype
from .operators import Operators
from .text import LIKELY, UNLIKELY, Builder, ModuleText, literal, value_type

Plan = Access | Gather | Expr | None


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

    def is_scratch(self, buffer: Buffer) -> bool:
        """Whether `buffer` is known to be the kernel's own, not an argument."""
        return False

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
                plan = Gather.of(node, self.is_scratch(node.buffer), self.target) or Access.of(
                    index, node.mask
                )
            elif isinstance(node, Apply) and node.operator in COMPARISONS:
                plan = narrowed_comparison(node)
            elif isinstance(node, Apply) and self.target.architecture == "x86_64":
                plan = None if self.target.is_gpu else simplified_packing(node)
                plan = widened_fields(node) if plan is None else plan
            self._plans[id(node)] = node, plan
        return self._plans[id(node)][1]

    def _operands(self, node: Expr) -> Sequence[Expr]:
        is_vector = node.dtype.lanes > 1
        if type(node) is Load or (
            is_vector and (node.dtype.is_bool or operator_of(node) == "cast")
        ):
            plan = self._plan(node)
            if plan is not None:
                return plan.operands if isinstance(plan, Access | Gather) else (plan,)
        if operator_of(node) == "ldexp" and operator_of(node.operands[1]) == "cast":
            return node.operands[0], node.operands[1].operands[0]  # the instruction takes a float
        if _is_step_of_a_gather(node):
            return [spilled(node.operands[0].operands[0])]
        return node.operands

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
        is_fixed = isinstance(node, Load | Address) and not self.may_change(node.buffer)
        if is_fixed or type(node) in (Apply, Shuffle):
            return all(id(operand) in self._values for operand in self._operands(node))
        return False

    def _value(self, node: Expr, operands: Sequence[str]) -> str:
        if type(node) is Apply:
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
            case Shuffle():
                return self.operators.shuffle(node, operands)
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
        pattern = pattern_of(index)
        base, offsets = without_constant(pattern) if pattern else (index, (0,))
        first = self.builder.lane(base.dtype, self.values([base])[0], 0)
        # Prefetches share the address of their base, as LLVM would take long to find out.
        start, size = self._address(prefetch.buffer, first), prefetch.buffer.dtype.itemsize
        address = self.builder.let(f"getelementptr i8, ptr {start}, i64 {offsets[0] * size}")
        # The arguments after the address: writing, kept in every level of cache, data.
        options = [("i32", str(each)) for each in (int(prefetch.for_writing), 3, 1)]
        self.builder.call("void", "llvm.prefetch.p0", ("ptr", address), *options)

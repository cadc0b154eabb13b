"""One LLVM function's dealings with the runtime's context: failing, polling, and heap memory.

Every heap pointer is also kept in a table on the stack. A failure, wherever it happens, leaves
through one block that releases what the table holds, so error paths add no code per buffer.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...runtime import signature
from ..llvm.text import LIKELY, LOOP_AS_WRITTEN, UNLIKELY, Builder
from .work import PERIOD

_TABLE = "%held"
_DETAILS = 4


def context_field(builder: Builder, *path: int) -> str:
    steps = "".join(f", i32 {step}" for step in path)
    return builder.let(f"getelementptr {signature.CONTEXT_TYPE}, ptr %context, i32 0{steps}")


class Context:
    def __init__(self, builder: Builder):
        self.builder = builder
        self.may_fail = False
        self._reports: list[tuple[str, Sequence[str]]] = []
        self._table_size = 0
        self._vacant: list[int] = []
        self._steps_left = ""

    def service(self, field: int) -> str:
        return self.builder.let(f"load ptr, ptr {context_field(self.builder, field)}")

    def _leave_unless(self, condition: str, exit_label: str) -> None:
        following = self.builder.name("ok")
        self.builder.do(f"br i1 {condition}, label %{following}, label %{exit_label}{LIKELY}")
        self.builder.start(following)
        self.may_fail = True

    def require(self, condition: str, code: int, details: Sequence[str] = ()) -> None:
        """Report a failure and leave, unless `condition` holds."""
        padding = ["0"] * (_DETAILS - len(details))
        self._reports.append((self.builder.block, [str(code), *details, *padding]))
        self._leave_unless(condition, "report")

    def propagate(self, status: str) -> None:
        """Leave if a call failed. It has reported why."""
        self._leave_unless(self.builder.let(f"icmp eq i32 {status}, 0"), "failed")

    def count(self, steps: str) -> None:
        """Count work done, and after each period of it leave if the runtime says so."""
        builder = self.builder
        if not self._steps_left:
            self._steps_left = builder.stack("i64", 8)
            builder.prologue.append(f"store i64 {PERIOD}, ptr {self._steps_left}")
        before = builder.let(f"load i64, ptr {self._steps_left}")
        left = builder.let(f"sub i64 {before}, {steps}")
        builder.do(f"store i64 {left}, ptr {self._steps_left}")
        with builder.when(builder.let(f"icmp slt i64 {left}, 0"), UNLIKELY):
            builder.do(f"store i64 {PERIOD}, ptr {self._steps_left}")
            poll = self.service(signature.PARALLEL_FOR)
            self.propagate(builder.let(f"call i32 {poll}(ptr %context, ptr null, ptr null, i64 0)"))

    def _table_entry(self, position: int | str) -> str:
        return self.builder.let(f"getelementptr ptr, ptr {_TABLE}, i64 {position}")

    def allocate(self, size: str) -> tuple[str, int]:
        """A pointer to `size` bytes, and the ticket that releases them."""
        builder = self.builder
        service = self.service(signature.ALLOCATE)
        pointer = builder.let(f"call noalias align 64 ptr {service}(i64 {size})")
        self.require(builder.let(f"icmp ne ptr {pointer}, null"), signature.OUT_OF_MEMORY, [size])
        if not self._vacant:
            self._vacant.append(self._table_size)
            self._table_size += 1
        ticket = self._vacant.pop()
        builder.do(f"store ptr {pointer}, ptr {self._table_entry(ticket)}")
        return pointer, ticket

    def release(self, pointer: str, ticket: int) -> None:
        self.builder.do(f"call void {self.service(signature.RELEASE)}(ptr {pointer})")
        self.builder.do(f"store ptr null, ptr {self._table_entry(ticket)}")
        self._vacant.append(ticket)

    def finish(self) -> None:
        """Emit the blocks that failures branch to."""
        builder = self.builder
        if self._reports:
            self._report()
        if self.may_fail:
            builder.start("failed")
            if self._table_size:
                self._release_all()
            builder.do("ret i32 1")

    def _report(self) -> None:
        builder = self.builder
        builder.start("report")
        code, *details = (
            builder.let(f"phi i64 {', '.join(f'[{v[n]}, %{block}]' for block, v in self._reports)}")
            for n in range(1 + _DETAILS)
        )
        status = context_field(builder, signature.STATUS)
        swapped = builder.let(f"cmpxchg ptr {status}, i64 0, i64 {code} seq_cst seq_cst")
        with builder.when(builder.let(f"extractvalue {{ i64, i1 }} {swapped}, 1")):
            for position, detail in enumerate(details):
                field = context_field(builder, signature.DETAILS, position)
                builder.do(f"store i64 {detail}, ptr {field}")
        builder.do("br label %failed")

    def _release_all(self) -> None:
        builder, table = self.builder, f"[{self._table_size} x ptr]"
        builder.prologue.append(f"{_TABLE} = alloca {table}, align 8")
        builder.prologue.append(f"store {table} zeroinitializer, ptr {_TABLE}")
        with builder.repeat("0", str(self._table_size), LOOP_AS_WRITTEN) as position:
            pointer = builder.let(f"load ptr, ptr {self._table_entry(position)}")
            builder.do(f"call void {self.service(signature.RELEASE)}(ptr {pointer})")

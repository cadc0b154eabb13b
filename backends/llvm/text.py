"""LLVM assembly as strings: types, constants, and functions built an instruction at a time.

Strings are some 25 times quicker to build than `llvmlite.ir` objects. The 16-bit floats are held
as `i16`, because LLVM would convert them through helper functions that a process may lack.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np

from ...ir.dtype import DType

# A function's own names hold a dot, so no C function can collide with one.
PRIVATE_PREFIX = "tw."


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def value_type(dtype: DType) -> str:
    if dtype.kind == "handle":
        element = "ptr"
    elif dtype.is_float and dtype.bits > 16:
        element = "float" if dtype.bits == 32 else "double"
    else:
        element = f"i{dtype.bits}"
    return vector_type(element, dtype.lanes)


@cache
def suffix(dtype: DType) -> str:
    """How a type is spelled in the name of an overloaded intrinsic."""
    element = f"{'f' if dtype.is_float and dtype.bits > 16 else 'i'}{dtype.bits}"
    element = "p0" if dtype.kind == "handle" else element
    return element if dtype.lanes == 1 else f"v{dtype.lanes}{element}"


def literal(dtype: DType, value: float) -> str:
    """A constant in every lane of `dtype`."""
    if dtype.lanes > 1:
        return f"splat ({value_type(dtype.scalar)} {literal(dtype.scalar, value)})"
    if dtype.is_bool:
        return "true" if value else "false"
    if dtype.kind == "handle":
        return f"inttoptr (i64 {int(value)} to ptr)"
    if not dtype.is_float:
        half = 1 << (dtype.bits - 1)
        return str((int(value) + half) % (2 * half) - half)
    if dtype.bits == 16:
        return str(np.asarray(value, dtype.numpy).view("int16"))
    return f"0x{struct.pack('>d', value).hex()}"


def vector_literal(dtype: DType, values: Sequence[float]) -> str:
    if len(values) == 1:
        return literal(dtype.scalar, values[0])
    element = value_type(dtype.scalar)
    return f"<{', '.join(f'{element} {literal(dtype.scalar, value)}' for value in values)}>"


class ModuleText:
    """The definitions of one module. Equal constants and equal functions are kept once."""

    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.definitions: list[str] = []
        self._names: dict[str, str] = {}

    def _private(self, stem: str, key: str, define: Callable[[str], str]) -> str:
        if key not in self._names:
            self._names[key] = f"@{PRIVATE_PREFIX}{stem}.{len(self._names)}"
            self.definitions.append(define(self._names[key]))
        return self._names[key]

    def constant(self, typed_value: str) -> str:
        return self._private(
            "constant", typed_value, lambda name: f"{name} = private constant {typed_value}"
        )

    def string(self, value: str) -> str:
        data = value.encode(errors="backslashreplace") + b"\0"
        escaped = "".join(f"\\{byte:02x}" for byte in data)
        return self.constant(f'[{len(data)} x i8] c"{escaped}"')

    def function(self, stem: str, result: str, rest: str) -> str:
        """The name of an internal function; `rest` is its text from the parameters on."""
        return self._private(stem, rest, lambda name: f"define internal {result} {name}{rest}")

    def text(self) -> str:
        return "\n".join([*self.definitions, *self.declarations.values(), ""])


class Builder:
    """The body of one function. A value is its name, or the text of a constant."""

    def __init__(self, module: ModuleText):
        self.module = module
        self.block = "entry"
        self.prologue: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def name(self, stem: str = "v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def stack(self, type_: str, alignment: int) -> str:
        name = f"%{self.name('stack')}"
        self.prologue.append(f"{name} = alloca {type_}, align {alignment}")
        return name

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def text(self) -> str:
        return "\n".join(["{\nentry:", *self.prologue, *self._lines, "}"])

    def call(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        """Call an intrinsic on (type, value) pairs."""
        if name not in self.module.declarations:
            types = ", ".join(type_.partition(" align")[0] for type_, _ in arguments)
            self.module.declarations[name] = f"declare {result} @{name}({types})"
        call = f"call {result} @{name}({', '.join(map(' '.join, arguments))})"
        if result == "void":
            self.do(call)
            return ""
        return self.let(call)

    def intrinsic(self, name: str, dtype: DType, *operands: str, flag: bool = False) -> str:
        """A lane-wise intrinsic. `flag` adds the `false` that makes `abs` and `ctlz` total."""
        type_ = value_type(dtype)
        arguments = [(type_, operand) for operand in operands] + [("i1", "false")] * flag
        return self.call(type_, f"llvm.{name}.{suffix(dtype)}", *arguments)

    def select(self, condition: str, dtype: DType, taken: str, otherwise: str) -> str:
        type_ = value_type(dtype)
        truth = vector_type("i1", dtype.lanes)
        return self.let(f"select {truth} {condition}, {type_} {taken}, {type_} {otherwise}")

    def shuffle(
        self, element: str, width: int, first: str, second: str, lanes: Sequence[int]
    ) -> str:
        """Pick lanes from two vectors of `width` lanes. A vector of one lane is a scalar."""
        type_ = f"<{width} x {element}>"
        if list(lanes) == list(range(width)):
            return first
        if width == 1:
            first, second = (
                self.let(f"insertelement {type_} poison, {element} {each}, i32 0")
                for each in (first, second)
            )
        if len(lanes) == 1:
            side, lane = divmod(lanes[0], width)
            return self.let(f"extractelement {type_} {second if side else first}, i32 {lane}")
        picks = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.let(
            f"shufflevector {type_} {first}, {type_} {second}, <{len(lanes)} x i32> <{picks}>"
        )

    def broadcast(self, dtype: DType, value: str) -> str:
        """The scalar `value` in every lane of `dtype`."""
        if dtype.lanes == 1:
            return value
        type_, element = value_type(dtype), value_type(dtype.scalar)
        if value[0] not in "%@i":
            return f"splat ({element} {value})"
        first = self.let(f"insertelement {type_} poison, {element} {value}, i32 0")
        return self.let(
            f"shufflevector {type_} {first}, {type_} poison, <{dtype.lanes} x i32> zeroinitializer"
        )

    def gather_lanes(self, dtype: DType, lanes: Sequence[str]) -> str:
        """A value of `dtype` from its scalars."""
        if dtype.lanes == 1:
            return lanes[0]
        type_, element = value_type(dtype), value_type(dtype.scalar)
        known = (f"{element} {'poison' if lane[0] == '%' else lane}" for lane in lanes)
        result = f"<{', '.join(known)}>"
        for position, lane in enumerate(lanes):
            if lane[0] == "%":
                result = self.let(
                    f"insertelement {type_} {result}, {element} {lane}, i32 {position}"
                )
        return result

    def joined(self, element: str, width: int, parts: Sequence[str], picks: Sequence[int]) -> str:
        """Pick lanes from any number of vectors of `width` lanes."""
        while len(parts) > 2:
            pairs = zip(parts[::2], [*parts[1::2], "poison"], strict=False)
            parts = [self.shuffle(element, width, *two, range(2 * width)) for two in pairs]
            width *= 2
        first, second, *_ = (*parts, "poison")
        return self.shuffle(element, width, first, second, picks)

    def by_parts(
        self, dtype: DType, width: int, emit: Callable[..., str], *operands: tuple[str, str]
    ) -> str:
        """A lane-wise operation that takes `width` lanes at a time, padded with zeros.

        Each operand is the type of its elements and its value.
        """
        lanes, parts = dtype.lanes, []
        for first in range(0, lanes, width):
            picks = [min(lane, lanes) for lane in range(first, first + width)]
            parts.append(
                emit(*(self.shuffle(x, lanes, y, "zeroinitializer", picks) for x, y in operands))
            )
        return self.joined(value_type(dtype.scalar), width, parts, range(lanes))

    def lane(self, dtype: DType, value: str, lane: int) -> str:
        return self.shuffle(value_type(dtype.scalar), dtype.lanes, value, "poison", [lane])

    @contextmanager
    def when(self, condition: str, hint: str = "") -> Iterator[None]:
        then, end = self.name("then"), self.name("end")
        self.do(f"br i1 {condition}, label %{then}, label %{end}{hint}")
        self.start(then)
        yield
        self.do(f"br label %{end}")
        self.start(end)

    def choose(
        self,
        condition: str,
        taken: Callable[[], str | None],
        otherwise: Callable[[], str | None],
        type_: str | None = None,
        hint: str = "",
    ) -> str:
        """Emit both sides of a branch; with a `type_`, return the value of the one that ran."""
        labels, end = (self.name("then"), self.name("else")), self.name("end")
        self.do(f"br i1 {condition}, label %{labels[0]}, label %{labels[1]}{hint}")
        incoming = []
        for label, side in zip(labels, (taken, otherwise), strict=True):
            self.start(label)
            value = side()
            incoming.append(f"[{value}, %{self.block}]")
            self.do(f"br label %{end}")
        self.start(end)
        return self.let(f"phi {type_} {', '.join(incoming)}") if type_ else ""

    @contextmanager
    def repeat(self, start: str, stop: str, hint: str = "", type_: str = "i64") -> Iterator[str]:
        """A loop that runs at least once, giving its counter."""
        head, latch, end = self.name("loop"), self.name("latch"), self.name("end")
        following = f"%{self.name()}"
        before = self.block
        self.do(f"br label %{head}")
        self.start(head)
        counter = self.let(f"phi {type_} [{start}, %{before}], [{following}, %{latch}]")
        yield counter
        self.do(f"br label %{latch}")
        self.start(latch)
        self.do(f"{following} = add nsw {type_} {counter}, 1")
        more = self.let(f"icmp slt {type_} {following}, {stop}")
        self.do(f"br i1 {more}, label %{head}, label %{end}{hint}")
        self.start(end)

    @contextmanager
    def strips(self, start: str, stop: str, length: int) -> Iterator[tuple[str, str]]:
        """A loop over the pieces of a range that is not empty, giving the ends of each."""
        head, latch, end = self.name("strip"), self.name("latch"), self.name("end")
        following, before = f"%{self.name()}", self.block
        self.do(f"br label %{head}")
        self.start(head)
        # Each piece starts where the last one ended, which LLVM analyses faster than a multiple.
        first = self.let(f"phi i64 [{start}, %{before}], [{following}, %{latch}]")
        left = self.let(f"sub nsw i64 {stop}, {first}")
        size = self.call("i64", "llvm.smin.i64", ("i64", left), ("i64", str(length)))
        self.do(f"{following} = add nsw i64 {first}, {size}")
        yield first, following
        self.do(f"br label %{latch}")
        self.start(latch)
        more = self.let(f"icmp slt i64 {following}, {stop}")
        self.do(f"br i1 {more}, label %{head}, label %{end}{LOOP_AS_WRITTEN}")
        self.start(end)


# Suffixes for branches and stores, and the metadata that every module therefore ends with.
LIKELY = ", !prof !0"
UNLIKELY = ", !prof !9"
NON_TEMPORAL = ", !nontemporal !1"
LOOP_AS_WRITTEN = ", !llvm.loop !2"
LOOP_MAY_UNROLL = ", !llvm.loop !3"
LOOP_MAY_VECTORIZE = ", !llvm.loop !4"
LOOP_UNROLLED = ", !llvm.loop !10"
METADATA = """
!0 = !{!"branch_weights", i32 2000, i32 1}
!1 = !{i32 1}
!2 = distinct !{!2, !5, !6}
!3 = distinct !{!3, !5, !7}
!4 = distinct !{!4, !6, !8}
!5 = !{!"llvm.loop.isvectorized", i32 1}
!6 = !{!"llvm.loop.unroll.disable"}
!7 = !{!"llvm.loop.unroll.runtime.disable"}
!8 = !{!"llvm.loop.interleave.count", i32 2}
!9 = !{!"branch_weights", i32 1, i32 100000}
!10 = distinct !{!10, !5, !11}
!11 = !{!"llvm.loop.unroll.count", i32 4}
"""

"""A CPU's loads from a scalar base plus a vector of steps, in the cheapest of three ways.

A small table is held in registers, and permuted. A gather instruction is used where the processor
has a fast one, or a mask would need branches. Otherwise each lane is a scalar load.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...ir.dtype import BOOL, HANDLE, INT32, UINT32, DType, as_dtype
from ...ir.expr import TRUE, Apply, Const, Expr, Load, apply, broadcast, constant
from ...ir.target import Target
from ...lower.lane_patterns import split_gather
from .lanes import constant_of
from .text import Builder, literal, value_type, vector_type

_ZERO = "zeroinitializer"
_MOST_PERMUTES = 4
_WORD = 4
# Steps of 32 bits reach this far with room to spare.
_REACH = 1 << 30


def spilled(vector: Expr) -> Apply:
    """A node for the address of a copy of `vector` on the stack.

    Loading a lane from there costs a quarter of what extracting it from a register does.
    """
    return Apply("spilled", HANDLE, vector)


def spill(builder: Builder, dtype: DType, vector: str) -> str:
    slot = builder.stack(
        value_type(dtype), min(64, dtype.itemsize << (dtype.lanes - 1).bit_length())
    )
    builder.do(f"store {value_type(dtype)} {vector}, ptr {slot}, align {dtype.itemsize}")
    return slot


def spilled_lane(builder: Builder, dtype: DType, slot: str, lane: int) -> str:
    element = value_type(dtype.scalar)
    address = builder.let(f"getelementptr {element}, ptr {slot}, i64 {lane}")
    # LLVM would turn any other load back into an extraction.
    return builder.let(f"load volatile {element}, ptr {address}")


def _permute_span(dtype: DType, target: Target) -> int:
    """From how many elements one instruction can pick each lane of a register. 0 if none can."""
    needed = {1: "avx512vbmi", 2: "avx512bw"}.get(dtype.itemsize, "avx512f")
    if target.has_feature(needed):
        return 2 * target.lanes(dtype)
    return {1: 16, 4: 8}.get(dtype.itemsize, 0) if target.has_feature("avx2") else 0


def _confined(steps: Expr, base: int, count: int) -> Expr:
    """The same steps where they lead into a buffer of `count` elements, and others that do."""
    unsigned, start = UINT32.with_lanes(steps.dtype.lanes), constant(steps.dtype, base)
    position = Apply("cast", unsigned, apply("add", steps, start))
    inside = apply("min", position, constant(unsigned, count - 1))
    return apply("sub", Apply("cast", steps.dtype, inside), start)


class Gather(NamedTuple):
    """How to emit one load, worked out before any code is."""

    method: Callable[..., str]
    operands: tuple[Expr, ...]

    @staticmethod
    def of(load: Load, target: Target) -> Gather | None:
        dtype, size = load.dtype, load.buffer.size()
        parts = split_gather(load.indices[0]) if dtype.lanes > 1 and not target.is_gpu else None
        if parts is None or dtype.is_bool or dtype.kind == "handle":
            return None
        base, steps = parts
        operands = (base, steps, broadcast(load.mask, dtype.lanes))
        count = int(size) if isinstance(size, Const) and isinstance(base, Const) else 0
        is_narrow = steps.dtype.scalar is INT32
        longest = min(_MOST_PERMUTES * _permute_span(dtype, target), 1 << dtype.bits)
        if is_narrow and 1 < count <= longest:
            return Gather(Gatherer.from_registers, operands)
        is_masked, is_fast = load.mask is not TRUE, target.processor.has_fast_gathers
        has_instruction = is_narrow and target.has_feature("avx2") and dtype.lanes >= 4
        is_small = is_narrow and _WORD <= count * dtype.itemsize < _REACH
        if has_instruction and is_fast and is_small and dtype.itemsize < _WORD:
            return Gather(Gatherer.by_words, operands)
        if is_masked and is_small:
            steps = _confined(steps, constant_of(base), count)
        elif is_masked and is_narrow:
            # The step of an unwanted lane may be uninitialised, and must be what its mask tested.
            steps = Apply("cast", steps.dtype, load.indices[0].operands[1])
        needs_branches = is_masked and not is_small
        if dtype.itemsize >= _WORD and (is_fast or needs_branches):
            operands = (base, steps, operands[2])
            return Gather(Gatherer.by_instruction, operands) if has_instruction else None
        if needs_branches:
            return None
        return Gather(Gatherer.by_lanes, (base, spilled(steps), operands[2]))


class Gatherer:
    """Emits one load, given the values of `Gather.operands`."""

    def __init__(self, builder: Builder, target: Target, pointer: str, load: Load):
        self.builder, self.target, self.pointer, self.load = builder, target, pointer, load
        self.dtype, self.lanes = load.dtype, load.dtype.lanes
        self.element, self.steps_dtype = value_type(load.dtype.scalar), INT32.with_lanes(self.lanes)

    def _address(self, start: str, index: str | int) -> str:
        return self.builder.let(f"getelementptr {self.element}, ptr {start}, i64 {index}")

    def _binary(self, instruction: str, dtype: DType, left: str, right: str | int) -> str:
        right = literal(dtype, right) if isinstance(right, int) else right
        return self.builder.let(f"{instruction} {value_type(dtype)} {left}, {right}")

    def _converted(self, value: str, source: DType, dtype: DType) -> str:
        if value_type(source) == value_type(dtype):
            return value
        resize = "trunc" if source.bits > dtype.bits else "sext"
        instruction = "bitcast" if source.bits == dtype.bits else resize
        return self.builder.let(
            f"{instruction} {value_type(source)} {value} to {value_type(dtype)}"
        )

    def _integers(self, lanes: int) -> DType:
        return as_dtype(f"int{self.dtype.bits}").with_lanes(lanes)

    def by_lanes(self, base: str, slot: str, mask: str) -> str:
        builder, start = self.builder, self._address(self.pointer, base)
        parts = split_gather(self.load.indices[0])
        assert parts is not None
        step_dtype, elements = parts[1].dtype.scalar, []
        for lane in range(self.lanes):
            step = spilled_lane(builder, step_dtype, slot, lane)
            address = self._address(start, self._converted(step, step_dtype, as_dtype("int64")))
            elements.append(
                builder.let(f"load {self.element}, ptr {address}, align {self.dtype.itemsize}")
            )
        result = builder.gather_lanes(self.dtype, elements)
        return builder.select(mask, self.dtype, result, _ZERO)

    def by_instruction(self, base: str, steps: str, mask: str) -> str:
        dtype, start = self._integers(self.lanes), self._address(self.pointer, base)
        return self._converted(
            self._gathered(dtype, start, steps, dtype.itemsize, mask), dtype, self.dtype
        )

    def by_words(self, base: str, steps: str, mask: str) -> str:
        """Gather 32 bits around each narrow element, moved where need be to lie inside the buffer.

        Gathers of adjacent elements come to the same words, and LLVM keeps only one of them.
        """
        builder, dtype, size = self.builder, self.steps_dtype, self.dtype.itemsize
        offset, last = int(base) * size, int(self.load.buffer.size()) * size - _WORD  # type: ignore[call-overload]
        wanted = self._binary(
            "add", dtype, self._binary("mul", dtype, steps, size), offset - offset % _WORD
        )
        start = builder.intrinsic("smax", dtype, wanted, _ZERO)
        start = builder.intrinsic("smin", dtype, start, literal(dtype, last))
        skipped = self._binary(
            "add", dtype, self._binary("sub", dtype, wanted, start), offset % _WORD
        )
        # The mask keeps the shift defined in a lane that is off.
        shift = self._binary("and", dtype, self._binary("shl", dtype, skipped, 3), 31)
        words = self._gathered(dtype, self.pointer, start, 1, mask)
        return self._converted(
            self._binary("lshr", dtype, words, shift), dtype, self._integers(self.lanes)
        )

    def _gathered(self, dtype: DType, start: str, steps: str, scale: int, mask: str) -> str:
        """LLVM's own gather would widen the steps, and take it apart for some processors."""
        builder, is_long = self.builder, dtype.bits == 64
        is_avx512 = self.target.has_feature("avx512f") and dtype.lanes * dtype.itemsize > 32
        part = dtype.with_lanes((64 if is_avx512 else 32) // dtype.itemsize)
        type_, truth = value_type(part), BOOL.with_lanes(part.lanes)

        def gather(steps: str, mask: str) -> str:
            arguments = (type_, _ZERO), ("ptr", start), (vector_type("i32", part.lanes), steps)
            if is_avx512:
                name = f"llvm.x86.avx512.mask.gather.dp{'q' if is_long else 'i'}.512"
                return builder.call(
                    type_, name, *arguments, (value_type(truth), mask), ("i32", str(scale))
                )
            name, signs = (
                f"llvm.x86.avx2.gather.d.{'q' if is_long else 'd'}.256",
                self._converted(mask, truth, part),
            )
            return builder.call(type_, name, *arguments, (type_, signs), ("i8", str(scale)))

        return builder.by_parts(dtype, part.lanes, gather, ("i32", steps), ("i1", mask))

    def from_registers(self, base: str, steps: str, mask: str) -> str:
        builder, dtype = self.builder, self._integers(self.lanes)
        span = _permute_span(dtype, self.target)
        has_pairs = span * dtype.itemsize > self.target.vector_bytes
        width = span // 2 if has_pairs else span
        part = self._integers(width if has_pairs else 32 // dtype.itemsize)
        count = int(self.load.buffer.size())  # type: ignore[call-overload]
        table = [self._table_part(first, width, count, part) for first in range(0, count, width)]

        def look_up(positions: str) -> str:
            # Each permute ignores the high bits of a position, which choose among their results.
            found = [
                self._permuted(part, table[first : first + span // width], positions)
                for first in range(0, len(table), span // width)
            ]
            bit = span
            while len(found) > 1:
                is_odd = self._binary("icmp ne", part, self._binary("and", part, positions, bit), 0)
                pairs = zip(found[::2], [*found[1::2], found[-1]], strict=False)
                found, bit = (
                    [builder.select(is_odd, part, odd, even) for even, odd in pairs],
                    2 * bit,
                )
            return found[0]

        positions = self._binary("add", self.steps_dtype, steps, int(base))
        positions = self._converted(positions, self.steps_dtype, dtype)
        result = builder.by_parts(dtype, part.lanes, look_up, (value_type(dtype.scalar), positions))
        return self._converted(builder.select(mask, dtype, result, _ZERO), dtype, self.dtype)

    def _table_part(self, first: int, width: int, count: int, part: DType) -> str:
        """`width` elements of the table, as far as it has them, repeated to fill a register."""
        element, present = value_type(part.scalar), min(width, count - first)
        address = self._address(self.pointer, first)
        loaded = self.builder.let(
            f"load {vector_type(element, present)}, ptr {address}, align {part.itemsize}"
        )
        picks = [min(lane % width, present) for lane in range(part.lanes)]
        return self.builder.shuffle(element, present, loaded, _ZERO, picks)

    def _permuted(self, part: DType, sources: Sequence[str], positions: str) -> str:
        type_ = value_type(part)
        if part.lanes * part.itemsize == 32:
            name = "llvm.x86.avx2." + ("permd" if part.bits == 32 else "pshuf.b")
        else:
            single, double = {8: ("qi", "qi"), 16: ("hi", "hi"), 32: ("si", "d"), 64: ("di", "q")}[
                part.bits
            ]
            kind = f"permvar.{single}" if len(sources) == 1 else f"vpermi2var.{double}"
            name = f"llvm.x86.avx512.{kind}.512"
        return self.builder.call(
            type_, name, *((type_, each) for each in (sources[0], positions, *sources[1:]))
        )

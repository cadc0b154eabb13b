"""A CPU's loads from a scalar base plus a vector of steps, in the cheapest way.

A small table is held in registers, and permuted. So is the part of a row that a resampling reads,
if the lanes turn out to be near each other. A gather instruction is used where the processor has a
fast one, or a mask would need branches. Otherwise each lane is a scalar load.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ...ir.dtype import BOOL, HANDLE, INT32, INT64, UINT32, DType, as_dtype
from ...ir.expr import (
    ONE,
    TRUE,
    Address,
    Apply,
    Const,
    Expr,
    Load,
    apply,
    broadcast,
    constant,
    operator_of,
)
from ...ir.target import Target
from ...lower.lane_patterns import is_resampling, split_gather
from .lanes import constant_of
from .text import LIKELY, Builder, literal, value_type, vector_type

_ZERO = "zeroinitializer"
_MOST_PERMUTES = 4
# How the names of AVX-512's permutes of one register, and of two, spell each size of element.
_PERMUTES = {8: ("qi", "qi"), 16: ("hi", "hi"), 32: ("si", "d"), 64: ("di", "q")}
_WORD = 4
# A load waits far longer for the second half of a wider store.
_FORWARDED_BYTES = 32
# Steps of 32 bits reach this far with room to spare.
_REACH = 1 << 30


def spilled(vector: Expr) -> Apply:
    """A node for the address of a copy of `vector` on the stack.

    Loading a lane from there costs a quarter of what extracting it from a register does.
    """
    return Apply("spilled", HANDLE, vector)


def spill(builder: Builder, dtype: DType, vector: str) -> str:
    element, slot = value_type(dtype.scalar), builder.stack(value_type(dtype), _FORWARDED_BYTES)
    width = _FORWARDED_BYTES // dtype.itemsize
    for first in range(0, dtype.lanes, width):
        lanes = range(first, min(first + width, dtype.lanes))
        part = builder.shuffle(element, dtype.lanes, vector, "poison", lanes)
        address = builder.let(f"getelementptr {element}, ptr {slot}, i64 {first}")
        typed = f"{vector_type(element, len(lanes))} {part}"
        builder.do(f"store volatile {typed}, ptr {address}, align {_FORWARDED_BYTES}")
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


def _window(dtype: DType, target: Target) -> int:
    """How many elements two registers hold, if their permutes are cheap. Else 0."""
    lanes = target.lanes(dtype)
    return 2 * lanes if dtype.lanes > 4 and _permute_span(dtype, target) >= lanes else 0


def _confined(steps: Expr, base: int, count: int) -> Expr:
    """The same steps where they lead into a buffer of `count` elements, and others that do."""
    unsigned, start = UINT32.with_lanes(steps.dtype.lanes), constant(steps.dtype, base)
    position = Apply("cast", unsigned, apply("add", steps, start))
    inside = apply("min", position, constant(unsigned, count - 1))
    return apply("sub", Apply("cast", steps.dtype, inside), start)


def _stored(steps: Expr) -> Load | None:
    """The contiguous load that gives the steps, if they lie in memory as they are."""
    source = steps.operands[0] if operator_of(steps) == "cast" else steps
    is_exact = source is steps or (source.dtype.is_integer and source.dtype.bits < steps.dtype.bits)
    if not (isinstance(source, Load) and source.mask is TRUE and is_exact):
        return None
    (index,) = source.indices
    return source if operator_of(index) == "ramp" and index.operands[1] is ONE else None


class Gather(NamedTuple):
    """How to emit one load, worked out before any code is."""

    method: Callable[..., str]
    operands: tuple[Expr, ...]

    @staticmethod
    def of(load: Load, is_scratch: bool, target: Target) -> Gather | None:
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
        window = _window(dtype, target)
        if is_small and 0 < window <= count and is_resampling(load, is_scratch):
            return Gather(Gatherer.from_windows, (base, steps, operands[2]))
        needs_branches = is_masked and not is_small
        if dtype.itemsize >= _WORD and (is_fast or needs_branches):
            operands = (base, steps, operands[2])
            return Gather(Gatherer.by_instruction, operands) if has_instruction else None
        if needs_branches:
            return None
        place: Expr = spilled(steps)
        if (table := _stored(steps)) is not None:
            steps, place = table, Address(table.buffer, table.indices[0].operands[0])
        method = partial(Gatherer.by_lanes, step_dtype=steps.dtype.scalar)
        return Gather(method, (base, place, operands[2]))


class Gatherer:
    """Emits one load, given the values of `Gather.operands`."""

    def __init__(self, builder: Builder, target: Target, pointer: str, load: Load):
        self.builder, self.target, self.pointer, self.load = builder, target, pointer, load
        self.dtype, self.lanes = load.dtype, load.dtype.lanes
        self.element, self.steps_dtype = value_type(load.dtype.scalar), INT32.with_lanes(self.lanes)

    @property
    def count(self) -> int:
        """The size of a buffer for which it is a constant."""
        return int(constant_of(self.load.buffer.size()))

    def _address(self, start: str, index: str | int) -> str:
        return self.builder.let(f"getelementptr {self.element}, ptr {start}, i64 {index}")

    def _binary(self, instruction: str, dtype: DType, left: str, right: str | int) -> str:
        right = literal(dtype, right) if isinstance(right, int) else right
        return self.builder.let(f"{instruction} {value_type(dtype)} {left}, {right}")

    def _converted(self, value: str, source: DType, dtype: DType) -> str:
        if value_type(source) == value_type(dtype):
            return value
        resize = (
            "trunc" if source.bits > dtype.bits else "zext" if source.kind == "uint" else "sext"
        )
        instruction = "bitcast" if source.bits == dtype.bits else resize
        return self.builder.let(
            f"{instruction} {value_type(source)} {value} to {value_type(dtype)}"
        )

    def _integers(self, lanes: int) -> DType:
        return as_dtype(f"int{self.dtype.bits}").with_lanes(lanes)

    def by_lanes(self, base: str, steps: str, mask: str, step_dtype: DType = INT32) -> str:
        """`steps` is their address."""
        builder, start, elements = self.builder, self._address(self.pointer, base), []
        for lane in range(self.lanes):
            step = spilled_lane(builder, step_dtype, steps, lane)
            address = self._address(start, self._converted(step, step_dtype, INT64))
            elements.append(
                builder.let(f"load {self.element}, ptr {address}, align {self.dtype.itemsize}")
            )
        return builder.select(mask, self.dtype, builder.gather_lanes(self.dtype, elements), _ZERO)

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
        offset, last = int(base) * size, self.count * size - _WORD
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
        positions = self._binary("add", self.steps_dtype, steps, int(base))
        return self._looked_up(lambda _: self.pointer, self.count, positions, mask)

    def from_windows(self, base: str, steps: str, mask: str) -> str:
        """Each register of lanes from a window that starts at its first, if they all lie in it."""
        builder, window = self.builder, _window(self.dtype, self.target)
        places = self._binary("add", self.steps_dtype, steps, int(base))
        places = builder.let(f"freeze {value_type(self.steps_dtype)} {places}")
        # LLVM tests the lanes of part of a register one by one, so the last is repeated.
        dtype = INT32.with_lanes(1 << (self.lanes - 1).bit_length())
        picks = [min(lane, self.lanes - 1) for lane in range(dtype.lanes)]
        places = builder.shuffle("i32", self.lanes, places, "poison", picks)
        starts = []

        def within_window(part: str) -> str:
            lanes = dtype.with_lanes(window // 2)
            last = literal(INT32, self.count - window)
            starts.append(builder.intrinsic("umin", INT32, builder.lane(lanes, part, 0), last))
            return self._binary("sub", lanes, part, builder.broadcast(lanes, starts[-1]))

        def start_of(register: int) -> str:
            return self._address(self.pointer, builder.let(f"zext i32 {starts[register]} to i64"))

        positions = builder.by_parts(dtype, window // 2, within_window, ("i32", places))
        inside = self._binary("icmp ult", dtype, positions, window)
        bits = builder.let(f"bitcast <{dtype.lanes} x i1> {inside} to i{dtype.lanes}")
        positions = builder.shuffle("i32", dtype.lanes, positions, "poison", range(self.lanes))
        return builder.choose(
            builder.let(f"icmp eq i{dtype.lanes} {bits}, -1"),
            lambda: self._looked_up(start_of, window, positions, mask),
            lambda: self.by_lanes(base, spill(builder, self.steps_dtype, steps), mask),
            value_type(self.dtype),
            LIKELY,
        )

    def _looked_up(self, table: Callable[[int], str], count: int, positions: str, mask: str) -> str:
        """`table(n)` is the address of the `count` elements that register n picks from."""
        builder, dtype = self.builder, self._integers(self.lanes)
        span = _permute_span(dtype, self.target)
        part = self._integers(
            self.target.lanes(dtype) if span > self.target.lanes(dtype) else 32 // dtype.itemsize
        )
        width, numbers = min(span, part.lanes), itertools.count()

        def look_up(positions: str) -> str:
            start = table(next(numbers))
            pieces = [
                self._piece(start, first, min(width, count - first), width, part)
                for first in range(0, count, width)
            ]
            # Each permute ignores the high bits of a position, which choose among their results.
            found = [
                self._permuted(part, pieces[first : first + span // width], positions)
                for first in range(0, len(pieces), span // width)
            ]
            bit = span
            while len(found) > 1:
                is_odd = self._binary("icmp ne", part, self._binary("and", part, positions, bit), 0)
                pairs = zip(found[::2], [*found[1::2], found[-1]], strict=False)
                found = [builder.select(is_odd, part, odd, even) for even, odd in pairs]
                bit *= 2
            return found[0]

        positions = self._converted(positions, self.steps_dtype, dtype)
        result = builder.by_parts(dtype, part.lanes, look_up, (value_type(dtype.scalar), positions))
        return self._converted(builder.select(mask, dtype, result, _ZERO), dtype, self.dtype)

    def _piece(self, start: str, first: int, count: int, width: int, part: DType) -> str:
        """`count` elements of a table, padded to `width` and repeated to fill a register."""
        element, address = value_type(part.scalar), self._address(start, first)
        loaded = self.builder.let(
            f"load {vector_type(element, count)}, ptr {address}, align {part.itemsize}"
        )
        picks = [min(lane % width, count) for lane in range(part.lanes)]
        return self.builder.shuffle(element, count, loaded, _ZERO, picks)

    def _permuted(self, part: DType, sources: Sequence[str], positions: str) -> str:
        type_ = value_type(part)
        if part.lanes * part.itemsize == 32:
            name = "llvm.x86.avx2." + ("permd" if part.bits == 32 else "pshuf.b")
        else:
            single, double = _PERMUTES[part.bits]
            kind = f"permvar.{single}" if len(sources) == 1 else f"vpermi2var.{double}"
            name = f"llvm.x86.avx512.{kind}.512"
        return self.builder.call(
            type_, name, *((type_, each) for each in (sources[0], positions, *sources[1:]))
        )

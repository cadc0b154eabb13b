"""Loads and stores, as the widest accesses that their lanes and masks allow.

A load may read the elements between its first and last active lanes, and nothing outside them. A
store writes its active lanes and nothing else. Only element alignment is assumed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...ir.dtype import BOOL, INDEX, DType, as_dtype
from ...ir.expr import TRUE, Const, Expr, operator_of
from ...ir.target import Target
from .lanes import by_lane, constant_lanes, pattern_of, without_constant
from .text import (
    LIKELY,
    LOOP_AS_WRITTEN,
    NON_TEMPORAL,
    Builder,
    suffix,
    value_type,
    vector_literal,
    vector_type,
)

_BYTE = as_dtype("uint8")
_ZERO = "zeroinitializer"
# Beyond this stride, shuffling wide accesses costs more than touching the lanes one by one.
_WIDEST_STRIDE = 4
_MOST_SHARING = 4
# LLVM spends a branch on each lane of a masked access that the CPU lacks, and minutes on a
# thousand of them. More lanes than this go through a loop.
_MOST_BRANCHES = 16


class Pointer(NamedTuple):
    """Where a buffer is. `private` counts the elements of a stack buffer that is not shared."""

    value: str
    private: int = 0


@dataclass(slots=True)
class Access:
    """How to reach the lanes of one load or store, worked out before any code is emitted."""

    lanes: int
    # One scalar that `offsets` are added to; else one scalar per lane; else one vector.
    indices: Sequence[Expr]
    offsets: Sequence[int] | None
    # The lanes that a constant mask leaves, or else the mask to test at run time.
    active: Sequence[int]
    mask: Expr | None

    @staticmethod
    def of(index: Expr, mask: Expr) -> Access:
        lanes = index.dtype.lanes
        active: Sequence[int] = range(lanes)
        tested: Expr | None = None
        if mask is not TRUE:
            mask = mask.operands[0] if operator_of(mask) == "broadcast" else mask
            if (known := constant_lanes(mask)) is None:
                tested = mask
            else:
                active = [lane for lane in active if known[lane % len(known)]]
        if pattern := pattern_of(index):
            base, offsets = without_constant(pattern)
            return Access(lanes, [base], offsets, active, tested)
        scalars = by_lane(index) if tested is None or tested.dtype is BOOL else None
        return Access(lanes, scalars or [index], None, active, tested)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (*self.indices, *([] if self.mask is None else [self.mask]))


def stored_dtype(dtype: DType) -> DType:
    return _BYTE.with_lanes(dtype.lanes) if dtype.is_bool else dtype


class Transfer:
    """One load or store, given the values of `access.operands`."""

    def __init__(
        self,
        builder: Builder,
        target: Target,
        pointer: Pointer,
        dtype: DType,
        access: Access,
        operands: Sequence[str],
    ):
        self.builder, self.target, self.pointer, self.access = builder, target, pointer, access
        self.logical, self.dtype = dtype, stored_dtype(dtype)
        self.type, self.element = value_type(self.dtype), value_type(self.dtype.scalar)
        self.indices = operands[: len(access.indices)]
        self.mask = "" if access.mask is None else operands[-1]
        self.truth = BOOL.with_lanes(access.lanes)
        self.scalar_mask = access.mask is not None and access.mask.dtype is BOOL
        self.streaming = False

    def load(self) -> str:
        builder = self.builder
        if not self.mask:
            value = self._load_active()
        elif self._is_register_tile():
            mask = builder.broadcast(self.truth, self.mask) if self.scalar_mask else self.mask
            value = builder.select(mask, self.dtype, self._load_active(), _ZERO)
        elif self.scalar_mask:
            value = builder.choose(self.mask, self._load_active, lambda: _ZERO, self.type)
        elif self.access.offsets is None or self._loads_masked():
            value = self._load_masked()
        else:
            value = builder.choose(self._all(), self._load_active, self._load_masked, self.type)
        if self.logical.is_bool:
            return builder.let(f"icmp ne {self.type} {value}, {_ZERO}")
        return value

    def store(self, value: str, non_temporal: bool) -> None:
        builder, self.streaming = self.builder, non_temporal
        if self.logical.is_bool:
            value = builder.let(f"zext {value_type(self.logical)} {value} to {self.type}")
        if not self.mask:
            self._store_active(value)
        elif self._is_register_tile():
            mask = builder.broadcast(self.truth, self.mask) if self.scalar_mask else self.mask
            self._store_active(builder.select(mask, self.dtype, value, self._load_active()))
        elif self.scalar_mask:
            with builder.when(self.mask):
                self._store_active(value)
        elif self.access.offsets is None or (self._stores_masked() and not non_temporal):
            self._store_masked(value)
        else:
            builder.choose(
                self._all(), lambda: self._store_active(value), lambda: self._store_masked(value)
            )

    def _is_register_tile(self) -> bool:
        """Whether blending can stand in for the mask, which would pin the buffer in memory."""
        base, offsets = self.access.indices[0], self.access.offsets
        if not self.pointer.private or offsets is None or not isinstance(base, Const):
            return False
        inside = base.value + min(offsets) >= 0 and base.value + max(offsets) < self.pointer.private
        return inside and len(set(offsets)) == len(offsets)

    def _has_masked(self) -> bool:
        target = self.target
        return target.has_feature("avx512bw") or (target.has_masked_memory and self.dtype.bits > 16)

    def _stores_masked(self) -> bool:
        """Whether a masked store is as quick as a plain one. Under AVX2 it is far slower."""
        return self.target.has_feature("avx512f") and self._has_masked() and self._is_dense()

    def _loads_masked(self) -> bool:
        """Whether one masked load serves the lanes, of which a few may share each element."""
        most_sharing = min(_MOST_SHARING, max(self.access.lanes - 1, 1))
        return self._has_masked() and self._is_dense(most_sharing)

    def _is_dense(self, most_sharing: int = 1) -> bool:
        offsets = self.access.offsets
        if offsets is None or max(Counter(offsets).values()) > most_sharing:
            return False
        return max(offsets) - min(offsets) < _WIDEST_STRIDE * len(offsets)

    def _all(self) -> str:
        lanes = self.access.lanes
        bits = self.builder.let(f"bitcast <{lanes} x i1> {self.mask} to i{lanes}")
        return self.builder.let(f"icmp eq i{lanes} {bits}, -1")

    def _address(self, index: str, offset: int = 0, inside: bool = True) -> str:
        if offset:
            index = self.builder.let(f"add nsw i64 {index}, {offset}")
        promise = "inbounds " * inside
        return self.builder.let(
            f"getelementptr {promise}{self.element}, ptr {self.pointer.value}, i64 {index}"
        )

    def _read(self, lanes: int, address: str) -> str:
        type_ = vector_type(self.element, lanes)
        return self.builder.let(f"load {type_}, ptr {address}, align {self.dtype.itemsize}")

    def _write(self, lanes: int, address: str, value: str) -> None:
        builder, size = self.builder, self.dtype.itemsize
        store = f"store {vector_type(self.element, lanes)} {value}, ptr {address}, align "
        alignment = self.target.processor.streaming_alignment if self.streaming else 16
        if self.target.vector_bytes < alignment or lanes * size % alignment:
            alignment = 16
        if self.streaming and lanes * size % alignment == 0:
            bits = builder.let(f"ptrtoint ptr {address} to i64")
            rest = builder.let(f"and i64 {bits}, {alignment - 1}")
            builder.choose(
                builder.let(f"icmp eq i64 {rest}, 0"),
                lambda: builder.do(f"{store}{alignment}{NON_TEMPORAL}"),
                lambda: builder.do(f"{store}{size}"),
                hint=LIKELY,
            )
        else:
            builder.do(f"{store}{size}")

    def _load_active(self) -> str:
        access = self.access
        if not access.active:
            return _ZERO
        if self._is_ragged_run():
            return self._load_spread(self._constant_mask())
        if access.offsets is not None:
            return self._load_offsets({lane: access.offsets[lane] for lane in access.active})
        if len(self.indices) < access.lanes:
            return self._gather(self._constant_mask())
        read = {lane: self._read(1, self._address(self.indices[lane])) for lane in access.active}
        lanes = [read.get(lane, _ZERO) for lane in range(access.lanes)]
        return self.builder.gather_lanes(self.dtype, lanes)

    def _is_ragged_run(self) -> bool:
        """Whether some lanes of a contiguous vector are wanted that no one plain load gives."""
        access, count = self.access, len(self.access.active)
        if access.offsets is None or count == access.lanes or count.bit_count() == 1:
            return False
        in_order = all(offset == access.offsets[0] + n for n, offset in enumerate(access.offsets))
        return in_order and self._has_masked() and not self.pointer.private

    def _load_offsets(self, offsets: dict[int, int]) -> str:
        builder, lanes, base = self.builder, range(self.access.lanes), self.indices[0]
        wanted = sorted(set(offsets.values()))
        first, span = wanted[0], wanted[-1] - wanted[0] + 1
        width, starts = span, [first]
        # LLVM would put together a span of awkward length from scalars, only to shuffle it.
        is_awkward = span.bit_count() > 1 and 4 < span < len(offsets)
        if span > len(wanted) or is_awkward:
            # Whole vectors, of which the last steps back so as to end at the last element.
            width = min(1 << (span.bit_length() - 1), self.target.lanes(self.dtype))
            starts = []
            for offset in wanted:
                if not starts or offset >= starts[-1] + width:
                    starts.append(min(offset, wanted[-1] - width + 1))
            if 2 * len(starts) > len(wanted) or self.dtype.kind == "handle":
                read = {each: self._read(1, self._address(base, each)) for each in wanted}
                scalars = [read[offsets[lane]] if lane in offsets else _ZERO for lane in lanes]
                return builder.gather_lanes(self.dtype, scalars)
        pieces = [self._read(width, self._address(base, start)) for start in starts]
        places = {
            start + lane: number * width + lane
            for number, start in enumerate(starts)
            for lane in range(width)
        }
        while len(pieces) > 1:
            pairs = zip(pieces[::2], [*pieces[1::2], "poison"], strict=False)
            pieces = [builder.shuffle(self.element, width, *two, range(2 * width)) for two in pairs]
            width *= 2
        picks = [places[offsets[lane]] if lane in offsets else width for lane in lanes]
        return builder.shuffle(self.element, width, pieces[0], _ZERO, picks)

    def _store_active(self, value: str) -> None:
        builder, access = self.builder, self.access
        if access.offsets is None and len(self.indices) < access.lanes:
            self._scatter(value, self._constant_mask())
        elif access.offsets is None:
            for lane in access.active:
                scalar = builder.lane(self.dtype, value, lane)
                self._write(1, self._address(self.indices[lane]), scalar)
        else:
            # Of several lanes that share an element, the last one wins.
            writers = {access.offsets[lane]: lane for lane in access.active}
            runs: list[list[int]] = []
            for offset in sorted(writers):
                if runs and runs[-1][-1] == offset - 1:
                    runs[-1].append(offset)
                else:
                    runs.append([offset])
            if len(runs) > 2 and self._stores_masked() and not self.pointer.private:
                self._store_spread(value, self._constant_mask())
                return
            if self.element == "i8" and self.target.architecture == "aarch64":
                # LLVM 22 aborts on a store of three bytes that were narrowed from 64 bits.
                runs = [x for run in runs for x in ([run[:2], run[2:]] if len(run) == 3 else [run])]
            for run in runs:
                picks = [writers[offset] for offset in run]
                part = builder.shuffle(self.element, access.lanes, value, "poison", picks)
                self._write(len(run), self._address(self.indices[0], run[0]), part)

    def _constant_mask(self) -> str:
        active = set(self.access.active)
        return vector_literal(BOOL, [lane in active for lane in range(self.access.lanes)])

    def _spread(self) -> tuple[int, list[int]]:
        """The least offset, and the lane at each element from there; one too many in the gaps."""
        assert self.access.offsets is not None
        lanes = {offset: lane for lane, offset in enumerate(self.access.offsets)}
        first, span = min(lanes), max(lanes) - min(lanes) + 1
        span += -span % min(1 << (span - 1).bit_length(), self.target.lanes(self.dtype))
        return first, [lanes.get(first + place, self.access.lanes) for place in range(span)]

    def _masked_name(self, kind: str, lanes: int) -> str:
        return f"llvm.masked.{kind}.v{lanes}{suffix(self.dtype.scalar)}.p0"

    def _load_masked(self) -> str:
        if self._loads_masked():
            return self._load_spread(self.mask)
        return self._gather(self.mask)

    def _load_spread(self, mask: str) -> str:
        builder, lanes = self.builder, self.access.lanes
        first, owners = self._spread()
        width, wanted = len(owners), builder.shuffle("i1", lanes, mask, _ZERO, owners)
        offsets = self.access.offsets or ()
        # An element is read if any of its lanes is active.
        others = [lane for lane, offset in enumerate(offsets) if owners[offset - first] != lane]
        is_shared = bool(others)
        while others:
            some = {offsets[lane] - first: lane for lane in others}
            more = builder.shuffle(
                "i1", lanes, mask, _ZERO, [some.get(x, lanes) for x in range(width)]
            )
            wanted = builder.let(f"or {vector_type('i1', width)} {wanted}, {more}")
            others = [lane for lane in others if some[offsets[lane] - first] != lane]
        if mask == self.mask and not self.target.has_feature("avx512f"):
            wanted = self._opaque(wanted, width)
        wide = builder.call(
            vector_type(self.element, width),
            self._masked_name("load", width),
            (f"ptr align {self.dtype.itemsize}", self._address(self.indices[0], first, False)),
            (vector_type("i1", width), wanted),
            (vector_type(self.element, width), _ZERO),
        )
        # LLVM 22 merges a masked load into a later select with the same mask, at the place of the
        # select, even if the memory has been written or released in between.
        wide = builder.let(f"freeze {vector_type(self.element, width)} {wide}")
        value = builder.shuffle(self.element, width, wide, "poison", [x - first for x in offsets])
        return builder.select(mask, self.dtype, value, _ZERO) if is_shared else value

    def _opaque(self, mask: str, lanes: int) -> str:
        """A mask that is known only at run time, behind a fence that LLVM cannot see through.

        AVX reads only the sign bit of each lane of a mask, so instruction selection lets the other
        bits be anything. If it then finds one register of a load's mask to be constant, it takes
        any nonzero lane for true, and reads lanes that are off. Stores and gathers have no such
        step, and the masks of AVX-512 have one bit to a lane.
        """
        builder, floats = self.builder, as_dtype(f"float{self.dtype.bits}").with_lanes(lanes)
        integers = vector_type(f"i{self.dtype.bits}", lanes)
        signs = builder.let(f"sext {vector_type('i1', lanes)} {mask} to {integers}")
        signs = builder.let(f"bitcast {integers} {signs} to {value_type(floats)}")
        signs = builder.intrinsic("arithmetic.fence", floats, signs)
        signs = builder.let(f"bitcast {value_type(floats)} {signs} to {integers}")
        return builder.let(f"icmp slt {integers} {signs}, {_ZERO}")

    def _store_masked(self, value: str) -> None:
        if self._has_masked() and self._is_dense():
            self._store_spread(value, self.mask)
        else:
            self._scatter(value, self.mask)

    def _store_spread(self, value: str, mask: str) -> None:
        builder, lanes = self.builder, self.access.lanes
        first, owners = self._spread()
        width = len(owners)
        wide = builder.shuffle(self.element, lanes, value, "poison", owners)
        builder.call(
            "void",
            self._masked_name("store", width),
            (vector_type(self.element, width), wide),
            (f"ptr align {self.dtype.itemsize}", self._address(self.indices[0], first, False)),
            (vector_type("i1", width), builder.shuffle("i1", lanes, mask, _ZERO, owners)),
        )

    def _addresses(self) -> tuple[str, str]:
        lanes, offsets = self.access.lanes, self.access.offsets
        start, steps = self.pointer.value, self.indices[0]
        if offsets is not None:
            start = self._address(self.indices[0], inside=False)
            steps = f"<{', '.join(f'i64 {offset}' for offset in offsets)}>"
        addresses = f"getelementptr {self.element}, ptr {start}, <{lanes} x i64> {steps}"
        return f"<{lanes} x ptr> align {self.dtype.itemsize}", self.builder.let(addresses)

    def _lane_by_lane(self, mask: str, stored: str | None) -> str:
        """Load the active lanes, or store those of `stored`, through arrays on the stack."""
        builder, lanes, offsets = self.builder, self.access.lanes, self.access.offsets
        flags = builder.let(f"zext {value_type(self.truth)} {mask} to <{lanes} x i8>")
        steps = self.indices[0] if offsets is None else vector_literal(INDEX, offsets)
        contents = [("i8", flags), ("i64", steps), (self.element, stored or _ZERO)]
        arrays = [builder.stack(f"[{lanes} x {element}]", 8) for element, _ in contents]
        for array, (element, value) in zip(arrays, contents, strict=True):
            builder.call("void", "llvm.lifetime.start.p0", ("ptr", array))
            builder.do(f"store <{lanes} x {element}> {value}, ptr {array}, align 8")
        with builder.repeat("0", str(lanes), LOOP_AS_WRITTEN) as lane:
            flag, step, held = (
                builder.let(f"getelementptr {element}, ptr {array}, i64 {lane}")
                for array, (element, _) in zip(arrays, contents, strict=True)
            )
            with builder.when(builder.let(f"icmp ne i8 {builder.let(f'load i8, ptr {flag}')}, 0")):
                index = builder.let(f"load i64, ptr {step}")
                if offsets is not None:
                    index = builder.let(f"add nsw i64 {self.indices[0]}, {index}")
                element = self._address(index)
                source, destination = (element, held) if stored is None else (held, element)
                self._write(1, destination, self._read(1, source))
        result = self._read(lanes, arrays[-1])
        for array in arrays:
            builder.call("void", "llvm.lifetime.end.p0", ("ptr", array))
        return result

    def _gather(self, mask: str) -> str:
        if self.access.lanes > _MOST_BRANCHES and self.mask and not self.scalar_mask:
            return self._lane_by_lane(mask, None)
        name = f"llvm.masked.gather.{suffix(self.dtype)}.v{self.access.lanes}p0"
        arguments = self._addresses(), (value_type(self.truth), mask), (self.type, _ZERO)
        return self.builder.call(self.type, name, *arguments)

    def _scatter(self, value: str, mask: str) -> None:
        if self.access.lanes > _MOST_BRANCHES and self.mask and not self.scalar_mask:
            self._lane_by_lane(mask, value)
            return
        name = f"llvm.masked.scatter.{suffix(self.dtype)}.v{self.access.lanes}p0"
        arguments = (self.type, value), self._addresses(), (value_type(self.truth), mask)
        self.builder.call("void", name, *arguments)

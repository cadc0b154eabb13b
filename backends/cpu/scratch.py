"""Memory for the scratch buffers of one LLVM function: on the stack if small, else on the heap."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...ir.buffer import Buffer, ViewBuffer
from ...ir.dtype import INDEX
from ...ir.expr import Const, Expr
from ..llvm.emitter import Emitter
from ..llvm.memory import Pointer, stored_dtype
from ..llvm.text import value_type
from .arena import Lifetime, plan_arena
from .context import Context

ALIGNMENT = 64
_LARGEST_ON_STACK = 32 << 10
_FRAME_BYTES = 256 << 10
# A buffer this small may be a register tile, so it goes on the stack however full the frame is.
_LARGEST_TILE = 2 << 10
# The runtime keeps no larger block between calls.
_LARGEST_ARENA = (256 << 20) - ALIGNMENT
_LARGEST_SIZE = (1 << 63) - 1


def size_factors(buffer: Buffer) -> Sequence[Expr]:
    """The extents whose product is the number of elements that a buffer spans."""
    if isinstance(buffer, ViewBuffer):
        return (buffer.size(),)
    return (buffer.shape[0], buffer.strides[0]) if buffer.strides else buffer.shape


def _constant_bytes(buffer: Buffer) -> int | None:
    factors = size_factors(buffer)
    known = [max(factor.value, 0) for factor in factors if isinstance(factor, Const)]
    return math.prod(known) * buffer.dtype.itemsize if len(known) == len(factors) else None


class Arena(NamedTuple):
    block: str
    ticket: int
    buffers: frozenset[Buffer]


class Scratch:
    def __init__(self, emitter: Emitter, context: Context):
        self.emitter = emitter
        self.context = context
        self._stack: dict[Buffer, Pointer | None] = {}
        self._frame_bytes = 0
        self._tickets: dict[Buffer, int] = {}

    def on_stack(self, buffer: Buffer) -> Pointer | None:
        if buffer not in self._stack:
            self._stack[buffer] = None
            size = _constant_bytes(buffer)
            room = min(_LARGEST_ON_STACK, _FRAME_BYTES - self._frame_bytes)
            if size is not None and size <= max(room, _LARGEST_TILE):
                self._frame_bytes += size
                # Whole cache lines, so that a masked vector at the end of a tile still fits.
                count = max(size + -size % ALIGNMENT, ALIGNMENT) // buffer.dtype.itemsize
                array = f"[{count} x {value_type(stored_dtype(buffer.dtype))}]"
                self._stack[buffer] = Pointer(self.emitter.builder.stack(array, ALIGNMENT), count)
        return self._stack[buffer]

    def acquire_together(self, spans: Mapping[Buffer, tuple[int, int]]) -> Arena | None:
        """Place the buffers of known size in one block, given the first and last use of each."""
        lifetimes = {
            buffer: Lifetime(size + -size % ALIGNMENT, *span)
            for buffer, span in spans.items()
            if (size := _constant_bytes(buffer)) and size > _LARGEST_ON_STACK
        }
        offsets, total = plan_arena(lifetimes)
        if len(offsets) < 2 or total > _LARGEST_ARENA:
            return None
        block, ticket = self.context.allocate(str(total))
        for buffer, offset in offsets.items():
            place = self.emitter.builder.let(f"getelementptr i8, ptr {block}, i64 {offset}")
            self.emitter.pointers[buffer] = Pointer(place)
        return Arena(block, ticket, frozenset(offsets))

    def release_together(self, arena: Arena) -> None:
        for buffer in arena.buffers:
            del self.emitter.pointers[buffer]
        self.context.release(arena.block, arena.ticket)

    def acquire(self, buffer: Buffer) -> None:
        if pointer := self.on_stack(buffer):
            self.emitter.builder.call("void", "llvm.lifetime.start.p0", ("ptr", pointer.value))
        else:
            value, self._tickets[buffer] = self.context.allocate(self._bytes(buffer))
            pointer = Pointer(value)
        self.emitter.pointers[buffer] = pointer

    def release(self, buffer: Buffer) -> None:
        pointer = self.emitter.pointers.pop(buffer)
        if pointer.private:
            self.emitter.builder.call("void", "llvm.lifetime.end.p0", ("ptr", pointer.value))
        else:
            self.context.release(pointer.value, self._tickets.pop(buffer))

    def _bytes(self, buffer: Buffer) -> str:
        """At least one byte; a size that overflows becomes one that no allocator grants."""
        if (known := _constant_bytes(buffer)) is not None:
            return str(min(max(known, 1), _LARGEST_SIZE))
        builder, size = self.emitter.builder, str(buffer.dtype.itemsize)
        for factor in self.emitter.values(size_factors(buffer)):
            factor = builder.intrinsic("smax", INDEX, factor, "0")
            product = builder.call(
                "{ i64, i1 }", "llvm.smul.with.overflow.i64", ("i64", size), ("i64", factor)
            )
            exact, overflowed = (
                builder.let(f"extractvalue {{ i64, i1 }} {product}, {part}") for part in (0, 1)
            )
            size = builder.select(overflowed, INDEX, str(_LARGEST_SIZE), exact)
        return builder.intrinsic("smax", INDEX, size, "1")

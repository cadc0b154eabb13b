"""Prefetch ahead of the innermost loops that sweep large buffers from end to end.

Requires explicit vectors and flat indices. A processor's own prefetcher stops at each page and
fills only the second-level cache. A buffer that a loop nest prefetches already is left alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..ir.arith.affine import Affine, affine
from ..ir.buffer import Buffer, ViewBuffer
from ..ir.expr import ONE, TRUE, ZERO, Const, Expr, Load, Var, apply, index_constant, operator_of
from ..ir.statement import (
    Bind,
    For,
    Function,
    Prefetch,
    Statement,
    Store,
    While,
    all_expressions,
    block,
    map_children,
    walk,
)
from ..ir.target import Target
from ..ir.traverse import memory_nodes
from .loop_tools import constant_extent

_DISTANCE_BYTES = 2048
_SMALLEST_BUFFER_BYTES = 256 << 10
# What is fetched beyond the end of a sweep this long hardly counts.
_LONG_SWEEP_BYTES = 8 * _DISTANCE_BYTES
_SHORTEST_ROW_BYTES = 512
_MOST_LINES = 32


@dataclass
class _Stream:
    """Accesses to `buffer` at `base` plus some constants."""

    buffer: Buffer
    base: Affine
    lengths: dict[int, int] = field(default_factory=dict)  # by where each access starts
    is_written: bool = False

    def covered(self) -> Iterator[tuple[int, int]]:
        """The ranges of elements that one iteration touches."""
        start = stop = min(self.lengths)
        for first, length in sorted(self.lengths.items()):
            if first > stop:
                yield start, stop
                start = first
            stop = max(stop, first + length)
        yield start, stop


def is_large(buffer: Buffer, least_bytes: int = _SMALLEST_BUFFER_BYTES) -> bool:
    size = math.prod(buffer.shape, start=ONE) if isinstance(buffer, ViewBuffer) else buffer.size()
    return isinstance(size, Const) and int(size) * buffer.dtype.itemsize >= least_bytes


def _streams(loop: For, inner: list[Statement]) -> list[_Stream]:
    bound = {each.var for each in inner if isinstance(each, Bind)}
    accesses: list[Load | Store] = [x for x in inner if isinstance(x, Store) and not x.non_temporal]
    if not any(is_large(store.buffer) for store in accesses):
        return []
    accesses += (x for x in memory_nodes(all_expressions(loop.body)) if isinstance(x, Load))
    streams: dict[object, _Stream] = {}
    for access in accesses:
        index: Expr = access.indices[0]
        if operator_of(index) != "ramp" or index.operands[1] is not ONE or access.mask is not TRUE:
            continue
        if is_large(access.buffer) and bound.isdisjoint(index.variables):
            form = affine(index.operands[0])
            key = (access.buffer, frozenset((id(x), y) for x, y in form.coefficients.items()))
            stream = streams.setdefault(key, _Stream(access.buffer, form - form.constant))
            known = stream.lengths.get(form.constant, 0)
            stream.lengths[form.constant] = max(known, index.dtype.lanes)
            stream.is_written |= isinstance(access, Store)
    return list(streams.values())


def _prefetches(stream: _Stream, loop: For, outer: Var | None, line: int) -> Iterator[Prefetch]:
    buffer, base, size = stream.buffer, stream.base, stream.buffer.dtype.itemsize
    step, row = base.coefficient(loop.var), buffer.shape[-1]
    if step <= 0 or base.without(loop.var).uses(loop.var) or base.reads_memory:
        return
    sweep = step * (constant_extent(loop) or _longest(loop))
    # What follows a whole row is the next row, but what follows the row of a tile is another tile.
    is_row = isinstance(row, Const) and sweep + 2 * step >= int(row)
    if sweep * size < (_SHORTEST_ROW_BYTES if is_row else _LONG_SWEEP_BYTES):
        return
    ranges = [(start, stop) for start, stop in stream.covered() if stop - start >= step]
    down = base.coefficient(outer) if outer is not None else 0
    for start, _ in ranges:
        # A stencil finds in the cache each row that it read as a lower one before.
        if not any(down > step and abs(other - start - down) < step for other, _ in ranges):
            for offset in range(0, step, line // size):
                ahead: Expr = index_constant(start + offset + _DISTANCE_BYTES // size)
                if is_row and (gap := _gap(buffer)) is not None:
                    column = loop.var * step + (offset + _DISTANCE_BYTES // size)
                    ahead = ahead + column // row * gap
                yield Prefetch(buffer, (apply("add", base.to_expr(), ahead),), stream.is_written)


def _gap(buffer: Buffer) -> Expr | None:
    """The elements between one row of a slice and the next."""
    if not isinstance(buffer, ViewBuffer) or len(buffer.shape) < 2 or any(buffer.backward):
        return None
    pitch, step = buffer.strides[-2:]
    return pitch - buffer.shape[-1] if step is ONE and pitch is not ZERO else None


def _longest(loop: For) -> int:
    """The trip count of a loop that is cut short only at a border or a tile's edge, or else 0."""
    limits = loop.stop.operands if operator_of(loop.stop) == "min" else ()
    stops = [int(each) for each in limits if isinstance(each, Const)]
    limits = loop.start.operands if operator_of(loop.start) == "max" else (loop.start,)
    starts = [int(each) for each in limits if isinstance(each, Const)]
    return stops[0] - starts[0] if stops and starts else 0


def prefetch_streams(function: Function, target: Target) -> Function:
    # Narrower loads need the load ports themselves while their data is in the second-level cache.
    least = _SMALLEST_BUFFER_BYTES * (1 if target.vector_bytes >= target.cache_line_bytes else 4)

    def visit(statement: Statement, outer: Var | None, fetched: set[Buffer]) -> Statement:
        if not isinstance(statement, For):
            return map_children(statement, lambda child: visit(child, outer, fetched))
        inner = list(walk(statement.body))
        if any(isinstance(each, For | While | Prefetch) for each in inner):
            known = fetched | {each.buffer for each in inner if isinstance(each, Prefetch)}
            return map_children(statement, lambda child: visit(child, statement.var, known))
        line = target.cache_line_bytes
        streams = [each for each in _streams(statement, inner) if each.buffer not in fetched]
        added = [x for stream in streams for x in _prefetches(stream, statement, outer, line)]
        # A loop that only reads already has as many misses in flight as the processor allows.
        if len(added) > _MOST_LINES or not any(
            x.for_writing and is_large(x.buffer, least) for x in added
        ):
            return statement
        return replace(statement, body=block([*added, statement.body]))

    if target.architecture != "x86_64":
        return function
    return function.with_body(visit(function.body, None, set()))

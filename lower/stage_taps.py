"""Read the taps that are written out, at an edge whose place is known, from one padded row.

Requires shaped loops, from whose steady state the edges have been cut. In `A[clamp(x - 2)] +
A[clamp(x - 1)]`, with the lanes x at a fixed place, the elements that each tap reads are a list of
constants. The lists overlap, so they are slices of one. That is copied into a small buffer by a few
plain loads and broadcasts. Each tap would otherwise be a wide shuffle, which is slow to compile.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..ir.arith.affine import Affine, affine
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.conditions import negate
from ..ir.arith.solve import conjuncts
from ..ir.buffer import Buffer
from ..ir.dtype import INDEX
from ..ir.expr import TRUE, ZERO, Apply, Const, Expr, Load, Var, index_constant
from ..ir.operators import all_of
from ..ir.semantics import evaluate_operator
from ..ir.statement import (
    Bind,
    For,
    Statement,
    Store,
    all_expressions,
    block,
    buffers_used,
    map_expressions,
    walk,
)
from ..ir.target import Target
from ..ir.traverse import memory_nodes, post_order, rebuild, substitute, transform
from .border_reads import is_slow_at_border, read_safely
from .loop_tools import constant_extent
from .simplify_loops import Scope, Simplifier

# Beyond so many straight runs for each tap, the index is a permutation rather than a border.
_MOST_RUNS_PER_TAP = 3
_RADIX = 1 << 65


@dataclass(eq=False)
class _Row:
    """Offsets into a buffer, and where among them each tap starts."""

    offsets: list[int]
    taps: list[tuple[Expr, int]] = field(default_factory=list)

    def take(self, load: Expr, offsets: list[int]) -> bool:
        """Add a tap, if at least half its lanes overlap the row."""
        row, lanes = self.offsets, len(offsets)
        spare = len(row) - lanes
        beyond = (x for n in range(1, lanes // 2 + 1) for x in (spare + n, -n))
        for start in (*range(spare + 1), *beyond):
            before = max(-start, 0)
            shared = row[start + before : start + lanes]
            if shared == offsets[before : before + len(shared)]:
                self.offsets = offsets[:before] + row + offsets[before + len(shared) :]
                self.taps = [(x, at + before) for x, at in (*self.taps, (load, start))]
                return True
        return False

    def runs(self, lanes: int) -> Iterator[tuple[Expr, int, range]]:
        """Parts of the row with one stride, each with a tap that holds it and that tap's start."""
        row, first = self.offsets, 0
        while first < len(row):
            load, start = max((x for x in self.taps if x[1] <= first), key=lambda tap: tap[1])
            stop = min(first + 2, start + lanes)
            while stop < start + lanes and row[stop] - row[stop - 1] == row[first + 1] - row[first]:
                stop += 1
            yield load, start, range(first, stop)
            first = stop


def _in_each_lane(expr: Expr, var: Var, lanes: range) -> list[int]:
    values = {id(var): np.asarray(lanes)}
    for node in post_order([expr]):
        if isinstance(node, Const):
            values[id(node)] = np.asarray(node.value, node.dtype.numpy)
        elif isinstance(node, Apply):
            operands = (values[id(each)] for each in node.operands)
            values[id(node)] = evaluate_operator(node.operator, node.dtype, *operands)
    return list(np.broadcast_to(values[id(expr)], len(lanes)).tolist())


def _lane_offsets(tap: Expr, var: Var, lanes: range) -> tuple[Hashable, list[int]] | None:
    """What all the lanes of a read or a guarded read share, and a constant offset for each."""
    load, shared, tests = tap, [], []
    if not isinstance(tap, Load):
        condition, load, otherwise = tap.operands
        if not isinstance(load, Load):
            condition, load, otherwise = negate(condition), otherwise, load
        tests = [part for part in conjuncts(condition) if var in part.variables]
        shared = [otherwise, *(x for x in conjuncts(condition) if var not in x.variables)]
    if not isinstance(load, Load) or any(x.reads_memory for x in (*load.operands, *shared, *tests)):
        return None
    if load.mask is not TRUE or len(load.indices) != len(load.buffer.shape):
        return None
    forms = list(map(affine, load.indices))
    bases = [
        {x: n for x, n in each.coefficients.items() if var not in x.variables} for each in forms
    ]
    moving = [(form - Affine(base)).to_expr() for form, base in zip(forms, bases, strict=True)]
    if any(x.variables - {var} for x in (*moving, *tests)) or any(
        var in x.variables for x in shared
    ):
        return None
    # The indices are digits of one number, so that equal offsets mean equal indices.
    offsets = [0] * len(lanes)
    for index in moving:
        digits = _in_each_lane(index, var, lanes)
        offsets = [offset * _RADIX + digit for offset, digit in zip(offsets, digits, strict=True)]
    is_read = _in_each_lane(all_of(tests), var, lanes)
    outside = _RADIX ** len(moving)
    key = load.buffer, *(frozenset(base.items()) for base in bases), *map(id, shared)
    return key, [
        offset if reads else outside for offset, reads in zip(offsets, is_read, strict=True)
    ]


def _rows(var: Var, lanes: range, taps: Sequence[Expr]) -> Iterator[_Row]:
    families: dict[Hashable, list[_Row]] = defaultdict(list)
    for tap in taps:
        if (found := _lane_offsets(tap, var, lanes)) is not None:
            rows, offsets = families[found[0]], found[1]
            if not any(row.take(tap, offsets) for row in rows):
                rows.append(_Row(offsets, [(tap, 0)]))
    return (row for rows in families.values() for row in rows)


def _copies(
    buffer: Buffer, load: Expr, var: Var, shift: int, run: range, most: int
) -> Iterator[For]:
    """Vectors that fill `run` from the lanes of `load` that are `shift` further on.

    Their lengths are one power of two, so the last steps back.
    """
    width, lane = min(1 << (len(run).bit_length() - 1), most), Var("lane", INDEX)
    for first in (*run[:-width:width], run.stop - width):
        value = read_safely(substitute(load, {var: lane + (first + shift)}))
        store = Store(buffer, (lane + first,), value)
        yield For(lane, ZERO, index_constant(width), store, "vectorized")


def stage_taps(loop: For, analyzer: Analyzer, target: Target) -> Statement:
    """The vectorized `loop`, after the copies that its taps now read."""
    nodes = memory_nodes(all_expressions(loop.body))
    taps = [node for node in nodes if is_slow_at_border(node, loop.var, target)]
    if not taps or (count := constant_extent(loop) or 0) < 4:
        return loop
    inner = {each.var for each in walk(loop.body) if isinstance(each, For | Bind)}
    written = buffers_used(loop.body)
    movable = [
        tap
        for tap in taps
        if inner.isdisjoint(tap.variables)
        and not any(isinstance(x, Load) and written[x.buffer] for x in (tap, *tap.operands))
    ]
    first = affine(loop.start).constant
    reads: dict[int, Expr] = {}
    buffers: list[Buffer] = []
    fills: list[For] = []
    for row in _rows(loop.var, range(first, first + count), movable):
        dtype, runs = row.taps[0][0].dtype, list(row.runs(count))
        register = target.lanes(dtype)
        if len(runs) > _MOST_RUNS_PER_TAP * len(row.taps):
            continue
        buffers.append(Buffer("border", dtype, (index_constant(len(row.offsets)),), "local"))
        for load, start, run in runs:
            fills += _copies(buffers[-1], load, loop.var, first - start, run, register)
        reads |= {id(x): Load(buffers[-1], [loop.var + (at - first)]) for x, at in row.taps}
    if not reads:
        return loop

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        return reads[id(node)] if id(node) in reads else rebuild(node, operands)

    body = map_expressions(loop.body, lambda exprs: transform(exprs, visit))
    filled = Simplifier().visit(block(fills), Scope(analyzer, {}))
    return block([filled, replace(loop, body=body)], buffers)

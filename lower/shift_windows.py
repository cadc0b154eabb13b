"""Cut the taps of a window (`A[x]`, `A[x + 1]`, `A[x + 2]`) from fewer loads, by shuffles.

Requires explicit vectors and flat indices. Where a vector is as long as a cache line, nearly every
load straddles two lines, and such loads, not the arithmetic, bound a stencil.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..ir.expr import Expr, Load, operator_of
from ..ir.statement import Function
from ..ir.target import Target
from .lane_patterns import picked_lanes
from .load_families import Family, find_families
from .loop_tools import has_effects
from .shuffle_networks import block_lanes, joined
from .straight_runs import (
    PORTS,
    Run,
    arithmetic_instructions,
    certain_nodes,
    expressions_of,
    map_runs,
    registers,
    with_replaced,
)


class _Window(NamedTuple):
    taps: Family
    saved_loads: float
    shuffle_cycles: int


def _windows(run: Run, nodes: Sequence[Expr], target: Target) -> Iterator[_Window]:
    casts = (node for node in nodes if operator_of(node) == "cast")
    # A load that is widened is made one narrow part at a time.
    widened = {id(x.operands[0]) for x in casts if x.dtype.bits > x.operands[0].dtype.bits}
    for family in find_families(run, nodes):
        dtype, width = family.dtype, target.lanes(family.dtype)
        is_whole = dtype.lanes % width == 0 and block_lanes(dtype, target) == width
        # A constant base is that of a register tile.
        if family.stride != 1 or not is_whole or not family.base.variables:
            continue
        for taps in family.clusters(dtype.lanes):
            first = min(taps.loads)
            starts = {x + y - first for x in taps.loads for y in range(0, dtype.lanes, width)}
            saved = len(starts) - 1 - max(starts) / width
            if saved > 0.5 and widened.isdisjoint(map(id, taps.loads.values())):
                shuffles = sum(start % width > 0 for start in starts)
                yield _Window(taps, saved, shuffles * (1 if dtype.bits > 16 else 2))


def _shifted(taps: Family, width: int) -> Iterator[tuple[int, Expr]]:
    first, stop = min(taps.loads), max(taps.loads) + taps.dtype.lanes
    whole, rest = divmod(stop - first, width)
    pieces: list[Expr] = [taps.row(first + piece * width, width) for piece in range(whole)]
    # The last few elements are repeated across a vector, which the load itself can do.
    short = 1 << max(rest - 1, 0).bit_length()
    tail = taps.row(stop - short, short)
    pieces.append(picked_lanes((tail, lane % short) for lane in range(width)))

    def place(position: int) -> tuple[Expr, int]:
        piece, lane = divmod(position, width)
        return pieces[piece], lane + (short - rest if piece == whole else 0)

    def part(start: int) -> Expr:
        if start % width == 0:
            return pieces[start // width]
        return picked_lanes(map(place, range(start, start + width)))

    for offset, load in taps.loads.items():
        starts = range(offset - first, offset - first + taps.dtype.lanes, width)
        yield id(load), joined([part(start) for start in starts])


def shift_windows(function: Function, target: Target) -> Function:
    def rewrite(run: Run) -> Run:
        nodes = certain_nodes(run)
        windows = list(_windows(run, nodes, target))
        if not windows or has_effects(expressions_of(run)):
            return run
        vectors = (node for node in nodes if type(node) is Load and node.dtype.lanes > 1)
        loads = sum(registers(x.dtype, target) for x in vectors if x.variables)
        arithmetic = arithmetic_instructions(nodes, target)

        def cycles(chosen: Sequence[_Window]) -> float:
            left = loads - sum(window.saved_loads for window in chosen)
            shuffles = sum(window.shuffle_cycles for window in chosen)
            loading = left * target.processor.split_load_cycles
            return max(loading, shuffles, (arithmetic + shuffles) / PORTS)

        if cycles(windows) >= cycles([]):
            return run
        pairs = (_shifted(x.taps, target.lanes(x.taps.dtype)) for x in windows)
        return with_replaced(run, dict(pair for each in pairs for pair in each))

    if target.vector_bytes < target.cache_line_bytes:
        return function
    return function.with_body(map_runs(function.body, rewrite))

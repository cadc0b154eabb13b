"""Giving a long reduction with few results some partial results, so that threads can share it."""

from __future__ import annotations

import math

from ..graph.body import node_of
from ..graph.context import Context
from ..graph.kernels import alone
from ..graph.sizes import ceiling
from ..graph.views import View
from .kernels import kernel_cycles
from .loops import axes_of, merged, split
from .machine import machine_of

_LEAST_CYCLES = 100_000
_MOST_PIECES = 64
_POINTS_IN_A_PIECE = 32_768


def factor_for_threads(context: Context, view: View) -> bool:
    if not (view.may_reassociate and view.is_rectangular and view.reduce) or view.in_scan:
        return False
    if view.stage in context.in_blocks:
        return False
    results = math.prod(view.extents[axis] for axis in view.spatial)
    if not view.static.issuperset(view.spatial) or view.points // results < _MOST_PIECES * results:
        return False
    contiguous = any(read.is_contiguous(axis) for read in view.reads for axis in view.spatial)
    if results // (64 * context.lanes(view) if contiguous else 4) >= 2 * context.threads:
        return False
    if view.static.issuperset(view.reduce):
        kernel = alone(node_of(context, view).body)
        if kernel_cycles(machine_of(context.target, 1), kernel) <= _LEAST_CYCLES:
            return False
    if not context.flag(view.stage, "partial_results", True):
        return False
    first = merged(view, axes_of(view, view.reduce), view.reads)[0]
    # The pieces do not depend on the number of threads, so neither does the rounding.
    even = ceiling(first.extent, _MOST_PIECES) if first.static else 0
    size = max(even, _POINTS_IN_A_PIECE * first.extent // view.points, 1)
    piece, _ = split(view.stage, first, ceiling(size, 64) * 64 if size > 64 else size)
    context.schedule.rfactor(view.tensor, piece.leaf)
    return True

"""Transpositions: square tiles pass through shared memory, so that reads and writes both coalesce.

A tile's rows are one bank longer than a whole number of banks, which spreads a column over all.
"""

from __future__ import annotations

import math

from ...graph.context import Context
from ...graph.views import View
from ...ir.tensor import IterVar
from ..loops import contiguous_runs, fuse, order, split
from .threads import NEIGHBOURS, bind, flattened, free_axes, usual_threads
from .tiles import Operand, TileShape, operands_of, share_tile

_SHORTEST_SIDE = 12
_BANK_BYTES = 4


def schedule_transposition(context: Context, view: View) -> bool:
    """False if no operand is read across its rows."""
    axes = [axis for axis in free_axes(view) if axis.extent > 1 or not axis.static]
    runs = contiguous_runs(view, axes, [view.write, *view.reads])
    if len(runs) < 2 or view.in_scan:
        return False
    last, stage = runs[-1][-1].root, view.stage

    def crosses(operand: Operand, root: IterVar) -> bool:
        is_across = operand.stride(last) > NEIGHBOURS // 4 and last in operand.axes
        return is_across and root in operand.axes and operand.is_contiguous(root)

    operands = operands_of(context, view)
    found = [run for run in runs[:-1] if any(crosses(each, run[-1].root) for each in operands)]
    if not found or any(
        math.prod(x.extent for x in run) < _SHORTEST_SIDE for run in (found[0], runs[-1])
    ):
        return False
    crossing = [each for each in operands if crosses(each, found[0][-1].root)]
    room = context.target.max_shared_memory_per_block // (2 * sum(x.itemsize for x in crossing))
    sides = [side for side in (2 * NEIGHBOURS, NEIGHBOURS) if side * (side + _BANK_BYTES) <= room]
    if not sides or not context.flag(view.stage, "transpose", True):
        return False
    is_large = all(math.prod(x.extent for x in run) >= 4 * sides[0] for run in (found[0], runs[-1]))
    side = context.pick(view.stage, "side", sides[0] if is_large else sides[-1], sides)
    outer = [
        axis
        for axis in free_axes(view)
        if not any(axis.root is x.root for x in (*found[0], *runs[-1]))
    ]
    row_tiles, rows = split(stage, fuse(stage, found[0]), side)
    column_tiles, columns = split(stage, fuse(stage, runs[-1]), side)
    order(stage, [*outer, row_tiles, column_tiles, rows, columns])
    height = usual_threads(context.target) // NEIGHBOURS
    block = {"threadIdx.x": NEIGHBOURS, "threadIdx.y": height}
    # A pack takes its read out of the expression, so later reads of that tensor go first.
    for operand in sorted(crossing, key=lambda each: -each.number):
        shape = TileShape(columns, rows, 1, max(_BANK_BYTES // operand.itemsize, 1))
        share_tile(context, view, operand, column_tiles, shape, block)
    bind(stage, flattened(stage, [*outer, row_tiles, column_tiles]), "blockIdx.x")
    row_steps, row = split(stage, rows, height)
    column_steps, column = split(stage, columns, NEIGHBOURS)
    order(stage, [row, column, row_steps, column_steps])
    bind(stage, row, "threadIdx.y", height)
    bind(stage, column, "threadIdx.x", NEIGHBOURS)
    stage.unroll(row_steps.leaf)
    stage.unroll(column_steps.leaf)
    return True

"""Write neighbouring columns of a matrix as short rows, transposed in registers.

Requires explicit vectors and flat indices. A register tile whose lanes run across the rows of its
result, as over the channels of an image, would otherwise be stored one element at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from ..ir.arith.affine import constant_difference
from ..ir.dtype import INDEX
from ..ir.expr import ONE, TRUE, Apply, Const, Expr, Load, Var, index_constant, operator_of
from ..ir.statement import Bind, Block, Function, Statement, Store, block, map_children
from ..ir.traverse import memory_nodes
from .lane_patterns import picked_lanes
from .loop_tools import has_effects
from .shuffle_networks import SHUFFLE_BYTES, interleaved

_LEAST_STRIDE = 8


def _stride(statement: Statement) -> int:
    """The stride of a plain store down a column, or 0."""
    if not isinstance(statement, Store) or statement.mask is not TRUE:
        return 0
    (index,) = statement.indices
    if operator_of(index) != "ramp" or index.reads_memory or statement.value.dtype.is_bool:
        return 0
    stride = index.operands[1]
    return stride.value if isinstance(stride, Const) and stride.value >= _LEAST_STRIDE else 0


def _offsets(stores: Sequence[Store]) -> list[int] | None:
    """Where each store starts, if they are alike and no two touch the same element."""
    first, offsets = stores[0], []
    elements: set[int] = set()
    for store in stores:
        offset = constant_difference(store.indices[0].operands[0], first.indices[0].operands[0])
        if offset is None or store.buffer is not first.buffer or _stride(store) != _stride(first):
            return None
        own = {offset + lane * _stride(store) for lane in range(store.value.dtype.lanes)}
        if own & elements:
            return None
        elements |= own
        offsets.append(offset)
    return offsets


def _rows(first: Store, columns: list[Var]) -> list[Statement]:
    side, (base, stride) = len(columns), first.indices[0].operands
    vectors = interleaved(columns, side)
    stores: list[Statement] = []
    for lane in range(first.value.dtype.lanes):
        start: Expr = base + stride * index_constant(lane)
        square, row = lane - lane % side, vectors[lane % side]
        value = picked_lanes((row, square + at) for at in range(side))
        stores.append(
            Store(first.buffer, (Apply("ramp", INDEX.with_lanes(side), start, ONE),), value)
        )
    return stores


def _transpose_run(run: Sequence[Statement]) -> Sequence[Statement]:
    stores = [each for each in run if isinstance(each, Store)]
    offsets = _offsets(stores) if len(stores) > 1 else None
    if offsets is None:
        return run
    nodes = memory_nodes(expr for statement in run for expr in statement.expressions())
    # The stores will move behind all the values.
    if has_effects(nodes) or any(
        isinstance(x, Load) and x.buffer is stores[0].buffer for x in nodes
    ):
        return run
    values = {store: Var(store.buffer.name, store.value.dtype) for store in stores}
    results: list[Statement] = [
        Bind(values[each], each.value) if isinstance(each, Store) else each for each in run
    ]
    waiting = dict(sorted(zip(offsets, stores, strict=True), key=lambda pair: pair[0]))
    while waiting:
        start, first = next(iter(waiting.items()))
        dtype, side = first.value.dtype, SHUFFLE_BYTES // first.value.dtype.itemsize
        while side > 1 and (
            dtype.lanes % side
            or any(
                x not in waiting or waiting[x].value.dtype is not dtype
                for x in range(start, start + side)
            )
        ):
            side //= 2
        columns = [values[waiting.pop(start + at)] for at in range(side)]
        results += (
            _rows(first, columns) if side > 1 else [Store(first.buffer, first.indices, columns[0])]
        )
    return results


def _visit(statement: Statement) -> Statement:
    statement = map_children(statement, _visit)
    if not isinstance(statement, Block) or not any(map(_stride, statement.statements)):
        return statement
    results: list[Statement] = []
    runs = groupby(statement.statements, lambda each: isinstance(each, Bind) or _stride(each) > 0)
    for fits, run in runs:
        results += _transpose_run(list(run)) if fits else run
    return block(results, statement.buffers)


def transpose_stores(function: Function) -> Function:
    return function.with_body(_visit(function.body))

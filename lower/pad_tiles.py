"""Pad the rows of register tiles, and the vectors that compute them, to whole registers.

Requires shaped loops and buffers that are not flattened. An accumulator of 14 lanes costs
shuffles at every step of its reduction; one of 16 lanes, two of them idle, costs nothing.
"""

from __future__ import annotations

from dataclasses import replace

from ..ir.buffer import Buffer
from ..ir.expr import ZERO, Address, Const, Expr, Load, Var, index_constant
from ..ir.operators import zero
from ..ir.statement import (
    Block,
    For,
    Function,
    If,
    Prefetch,
    Statement,
    Store,
    all_expressions,
    map_children,
    walk,
)
from ..ir.target import Target
from ..ir.traverse import memory_nodes
from .loop_tools import is_register_tile, replace_buffers


def _writes_rows(loop: Statement, tile: Buffer) -> bool:
    """Whether `loop` is a vector across the whole width of `tile` that writes rows of it."""
    if not isinstance(loop, For) or loop.kind != "vectorized":
        return False
    stores = [each for each in walk(loop.body) if isinstance(each, Store)]
    return (
        loop.start is ZERO
        and loop.stop is tile.shape[-1]
        and any(store.buffer is tile for store in stores)
        and all(store.indices and store.indices[-1] is loop.var for store in stores)
    )


def _has_fixed_layout(tile: Buffer, scope: Statement) -> bool:
    for access in (*walk(scope), *memory_nodes(all_expressions(scope))):
        if not isinstance(access, Address | Load | Store | Prefetch) or access.buffer is not tile:
            continue
        if isinstance(access, Address) or len(access.indices) != len(tile.shape):
            return True
    return bool(tile.strides)


def _padded(scope: Statement, tile: Buffer, target: Target) -> Statement:
    if not tile.shape or not is_register_tile(tile, target):
        return scope
    width = tile.shape[-1]
    if not isinstance(width, Const) or int(width) < 3:
        return scope
    multiple = min(target.lanes(tile.dtype), 1 << (int(width) - 1).bit_length())
    padded = index_constant(int(width) + -int(width) % multiple)
    if padded is width:
        return scope

    def widen(statement: Statement) -> Statement:
        if isinstance(statement, For) and _writes_rows(statement, tile):
            return replace(statement, stop=padded, body=If(statement.var < width, statement.body))
        return map_children(statement, widen)

    widened = widen(scope)
    if widened is scope or _has_fixed_layout(tile, scope):
        return scope
    wider = replace(tile, shape=(*tile.shape[:-1], padded))
    result = replace_buffers(widened, {tile: wider})
    if not tile.dtype.is_float or _accumulates(tile, scope):
        return result
    # Stray bits in idle lanes are often subnormal, which makes a product 50 times slower on Intel.
    assert isinstance(result, Block)
    return replace(result, statements=(_zero_padding(wider, width), *result.statements))


def _accumulates(tile: Buffer, scope: Statement) -> bool:
    stores = (each for each in walk(scope) if isinstance(each, Store) and each.buffer is tile)
    nodes = memory_nodes(each.value for each in stores)
    return any(isinstance(node, Load) and node.buffer is tile for node in nodes)


def _zero_padding(tile: Buffer, width: Expr) -> Statement:
    *rows, lane = indices = tuple(Var("padding") for _ in tile.shape)
    store = Store(tile, indices, zero(tile.dtype))
    nest = For(lane, width, tile.shape[-1], store, "vectorized")
    for row, extent in reversed([*zip(rows, tile.shape, strict=False)]):
        nest = For(row, ZERO, extent, nest)
    return nest


def pad_tiles(function: Function, target: Target) -> Function:
    def visit(statement: Statement) -> Statement:
        statement = map_children(statement, visit)
        for buffer in statement.buffers if isinstance(statement, Block) else ():
            statement = _padded(statement, buffer, target)
        return statement

    return function.with_body(visit(function.body))

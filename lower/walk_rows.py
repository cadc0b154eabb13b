"""Run a vector over fused axes once for each row of a view that it meets, under a mask.

Requires early loop IR. The rows of a compact array continue each other, so a schedule may fuse
their axes for nothing. In a view they have gaps, and `A[f // n, f % n]` would be a gather. Each
lane still runs once, so a sum keeps its grouping.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..ir.arith.affine import linear_in
from ..ir.arith.analyzer import Analyzer
from ..ir.buffer import ViewBuffer
from ..ir.expr import ONE, ZERO, Const, Expr, Load, Var
from ..ir.operators import binary
from ..ir.statement import (
    Bind,
    For,
    Function,
    If,
    Statement,
    Store,
    block,
    buffers_used,
    map_called,
    map_children,
    map_expressions,
    walk,
)
from ..ir.traverse import rebuild, substitute, transform
from .loop_tools import constant_extent, enter_loop, entry_facts
from .row_ends import Row, find_rows

_MOST_LANES = 256
_MOST_ROWS_IN_A_VECTOR = 4
_SHORTEST_ROW = 8


def _row_of(loop: For, analyzer: Analyzer) -> Row | None:
    lanes = constant_extent(loop)
    views = [each for each in buffers_used(loop.body) if isinstance(each, ViewBuffer)]
    if not views or lanes is None or lanes > _MOST_LANES or loop.start is not ZERO:
        return None
    inner = {each.var for each in walk(loop.body) if isinstance(each, For | Bind)}
    rows = [x for x in find_rows(loop, analyzer) if inner.isdisjoint(x.offset.variables)]
    if fixed := [(int(x.length), x) for x in rows if isinstance(x.length, Const)]:
        length, row = min(fixed, key=lambda each: each[0])
        return row if length >= max(_SHORTEST_ROW, lanes // _MOST_ROWS_IN_A_VECTOR) else None
    # A view is never empty, so its extents are positive.
    return next((x for x in rows if any(x.length is view.shape[-1] for view in views)), None)


def _in_row(loop: For, row: Row, number: Expr, column: Expr, analyzer: Analyzer) -> Statement:
    """The body, for the lanes at which `offset + lane` is `number * length + column`."""
    quotient, remainder = Var("row"), Var("column")
    inside = analyzer.with_range(remainder, ZERO, row.length)
    lane = quotient * row.length + remainder - row.offset

    def moved(indices: Sequence[Expr]) -> tuple[Expr, ...]:
        split = (inside.simplify(substitute(x, {loop.var: lane})) for x in indices)
        back = (substitute(x, {quotient: number, remainder: column}) for x in split)
        return tuple(x if x.reads_memory else y for x, y in zip(indices, back, strict=True))

    def visit_node(node: Expr, operands: Sequence[Expr]) -> Expr:
        if isinstance(node, Load) and isinstance(node.buffer, ViewBuffer):
            return Load(node.buffer, moved(operands[:-1]), operands[-1])
        return rebuild(node, operands)

    def visit(statement: Statement) -> Statement:
        if isinstance(statement, Store) and isinstance(statement.buffer, ViewBuffer):
            return replace(statement, indices=moved(statement.indices))
        return map_children(statement, visit)

    return visit(map_expressions(loop.body, lambda exprs: transform(exprs, visit_node)))


def _in_pieces(loop: For, row: Row, analyzer: Analyzer) -> Statement:
    first, start = analyzer.simplify_all([row.offset // row.length, row.offset % row.length])
    piece = Var("piece")
    column = start + loop.var - piece * row.length
    body = _in_row(loop, row, first + piece, column, analyzer)
    masked = replace(loop, body=If((column >= ZERO) & (column < row.length), body))
    return For(piece, ZERO, (start + loop.stop - ONE) // row.length + ONE, masked)


def _tested(loop: For, row: Row, analyzer: Analyzer) -> Statement:
    """The vector, in pieces only if it holds the end of a row."""
    first, start = analyzer.simplify_all([row.offset // row.length, row.offset % row.length])
    within = replace(loop, body=_in_row(loop, row, first, start + loop.var, analyzer))
    is_within = analyzer.simplify(start + loop.stop <= row.length)
    return If(is_within, within, _in_pieces(loop, row, analyzer))


def _swept(sweep: For, analyzer: Analyzer) -> Statement | None:
    """A loop over consecutive vectors as a loop over rows, which divides once for each row."""
    loop, inside = sweep.body, enter_loop(analyzer, sweep)
    if not (isinstance(loop, For) and loop.kind == "vectorized" and sweep.kind == "serial"):
        return None
    row = _row_of(loop, inside)
    line = row and linear_in(row.offset, sweep.var)
    if not (row and line and line[1] is loop.stop) or sweep.var in row.length.variables:
        return None
    if sweep.start.reads_memory or sweep.stop.reads_memory:
        return None
    (base, lanes), number = line, Var("row")

    def vectors_before(position: Expr) -> Expr:
        return (position - base + lanes - ONE) // lanes

    begin, end = number * row.length, (number + ONE) * row.length
    start = binary("max", sweep.start, vectors_before(begin))
    middle = binary("min", sweep.stop, (end - base) // lanes)
    within = _in_row(loop, row, number, row.offset + loop.var - begin, inside)
    loops = [
        replace(sweep, start=start, stop=middle, body=replace(loop, body=within)),
        replace(
            sweep,
            start=binary("max", start, middle),
            stop=binary("min", sweep.stop, vectors_before(end)),
            body=_in_pieces(loop, row, inside),
        ),
    ]
    first, last = ((base + x * lanes) // row.length for x in (sweep.start, sweep.stop - ONE))
    return For(number, analyzer.simplify(first), analyzer.simplify(last + ONE), block(loops))


def walk_rows(function: Function) -> Function:
    def visit(statement: Statement, analyzer: Analyzer) -> Statement:
        if not isinstance(statement, For):
            return map_children(statement, lambda child: visit(child, analyzer))
        if statement.kind == "vectorized":
            row = _row_of(statement, analyzer)
            return statement if row is None else _tested(statement, row, analyzer)
        inside = enter_loop(analyzer, statement)
        return _swept(statement, analyzer) or map_children(statement, lambda x: visit(x, inside))

    function = map_called(function, walk_rows)
    return function.with_body(visit(function.body, entry_facts(function)))

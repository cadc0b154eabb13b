"""Start the streaming stores of each row on a cache line, wherever the row itself starts.

Requires early loop IR. Only whole aligned lines go past the caches, and the rows of a view seldom
start on one. The elements before a row's first line get a masked vector of their own.
"""

from __future__ import annotations

from dataclasses import replace

from ..ir.arith.affine import linear_in
from ..ir.arith.analyzer import Analyzer
from ..ir.buffer import Buffer
from ..ir.dtype import INDEX, INT64
from ..ir.expr import ONE, ZERO, Address, Apply, Const, Expr, Var, index_constant
from ..ir.operators import binary, cast
from ..ir.statement import (
    NOTHING,
    Bind,
    For,
    Function,
    If,
    Statement,
    Store,
    all_expressions,
    block,
    map_called,
    map_children,
)
from ..ir.target import Target
from ..ir.traverse import substitute, substitute_all
from .loop_tools import constant_extent, substitute_statement
from .pipeline import tidy


def _streaming_store(row: For) -> tuple[For, Store] | None:
    """The lanes and the store of a loop that only cuts one long row into vectors."""
    lanes = row.body
    if not (isinstance(lanes, For) and lanes.kind == "vectorized" and row.kind == "serial"):
        return None
    store = lanes.body
    while isinstance(store, If) and store.otherwise is NOTHING:
        store = store.then
    are_counted = row.start is ZERO and lanes.start is ZERO and constant_extent(lanes)
    if not (are_counted and isinstance(store, Store) and store.non_temporal):
        return None
    exprs, analyzer = all_expressions(lanes.body), Analyzer()
    moved = substitute_all(exprs, {row.var: row.var + ONE, lanes.var: lanes.var - lanes.stop})
    pairs = zip(analyzer.simplify_all(exprs), analyzer.simplify_all(moved), strict=True)
    is_even = all(one is other for one, other in pairs) and not row.stop.reads_memory
    return (lanes, store) if is_even else None


def align_streams(function: Function, target: Target) -> Function:
    function = map_called(function, lambda called: align_streams(called, target))
    phases: dict[Buffer, Var] = {}  # each buffer's address, in elements

    def visit(statement: Statement) -> Statement:
        found = _streaming_store(statement) if isinstance(statement, For) else None
        if found is None or found[1].buffer not in function.outputs:
            return map_children(statement, visit)
        assert isinstance(statement, For)
        lanes, store = found
        flat = substitute(store.buffer.flat_index(store.indices), {statement.var: ZERO})
        line = None if flat.reads_memory else linear_in(Analyzer().simplify(flat), lanes.var)
        count = index_constant(target.cache_line_bytes // store.buffer.dtype.itemsize)
        if line is None or line[1] is not ONE or (constant_extent(lanes) or 1) % int(count):
            return statement
        phase = phases.setdefault(store.buffer, Var(f"{store.buffer.name}.phase"))
        head, lane, length = -(phase + line[0]) % count, Var("lane"), statement.stop * lanes.stop
        step = statement.var

        def vector(start: Expr, stop: Expr) -> Statement:
            body = substitute_statement(lanes.body, {step: ZERO, lanes.var: start + lane})
            return For(lane, ZERO, count, If(start + lane < stop, body, likely=True), "vectorized")

        # A vector is one line, so that only the last line of a row is left out by its mask.
        lines = replace(statement, stop=length // count, body=vector(head + step * count, length))
        return block([vector(ZERO, binary("min", head, length)), lines])

    body = visit(function.body)
    bindings = []
    for buffer, phase in phases.items():
        address = Apply("reinterpret", INT64, Address(buffer, ZERO))
        bindings.append(Bind(phase, cast(address // Const(INT64, buffer.dtype.itemsize), INDEX)))
    return tidy(function.with_body(block([*bindings, body]))) if phases else function

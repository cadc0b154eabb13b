"""Inputs that are read along their rows, as fields of their own.

A vector of one element from each row would be a gather. A staged input is copied into a transposed
tile instead, once for all its reads at nearby columns.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from ...ir.arith.affine import affine, constant_difference
from ...ir.expr import ZERO, Expr, TensorLoad
from ...ir.indexing import to_index
from ...ir.operators import all_of
from ...ir.traverse import rebuild, transform
from .tables import FURTHEST, Field, Table, lazy, within


def _column_step(table: Table, load: TensorLoad) -> int:
    """1 or -1 if each row of the table reads along a row of the tensor, and else 0."""
    if any(x.reads_memory or table.reads.keys() & x.variables for x in load.operands):
        return 0
    follows_row = [table.row in index.variables for index in load.operands]
    moved = [index for index in load.operands if table.column in index.variables]
    if not any(follows_row[:-1]) or len(moved) != 1 or moved[0] is not load.operands[-1]:
        return 0
    step = affine(moved[0]).coefficient(table.column)
    rest = affine(moved[0] - table.column * step).to_expr()
    return step if abs(step) == 1 and table.column not in rest.variables else 0


def with_staged_inputs(table: Table) -> tuple[Table, list[Field]]:
    """An equal table whose first fields are the staged inputs, and those fields."""
    fields = {each: copy(each) for each in table.fields}
    table = replace(
        table,
        fields=list(fields.values()),
        reads={
            var: x._replace(field=fields[x.field])
            for var, x in table.reads.items()
            if x.field in fields
        },
        outputs=[each._replace(field=fields[each.field]) for each in table.outputs],
    )
    start, stop = table.columns
    staged: list[tuple[TensorLoad, Field]] = []

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if not (isinstance(node, TensorLoad) and (step := _column_step(table, node))):
            return rebuild(node, operands)
        for load, field in (pair for pair in staged if pair[0].tensor is node.tensor):
            pairs = zip(node.operands, load.operands, strict=True)
            *outer, last = (constant_difference(one, other) for one, other in pairs)
            if set(outer) == {0} and last is not None and abs(last) <= FURTHEST:
                return table.read(field, 0, last * step)
        field = Field(node.tensor.name, node.dtype, table.first_row, (start, stop))
        pairs = zip(node.operands, map(to_index, node.tensor.shape), strict=True)
        field.value = lazy(all_of(within(index, (ZERO, n)) for index, n in pairs), node)
        staged.append((node, field))
        return table.read(field, 0, 0)

    for each in table.fields:
        (each.value,) = transform([each.value], visit, lambda node: node.reads_memory)
    inputs = [field for _, field in staged]
    for each in inputs:
        aheads = [read.ahead for read in table.reads.values() if read.field is each]
        each.columns = start + min(aheads), stop + max(aheads)
    table.fields[:0] = inputs
    return table, inputs

"""States of a loop that hold a whole table, of which each step replaces one row.

The rows that earlier steps replaced are cells of a field. The others are those of the first state.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...ir.arith.affine import affine
from ...ir.arith.analyzer import Analyzer
from ...ir.changes import changed_paths, inside_of
from ...ir.definition import Definition
from ...ir.expr import ZERO, Expr, TensorLoad, operator_of
from ...ir.indexing import to_index
from ...ir.operation import ScanOp
from ...ir.operators import all_of, binary
from ...ir.tensor import Tensor
from ...ir.traverse import post_order
from .cells import Cells, Direction, Roles, at, gathered, indices_of, is_scatter
from .tables import Field, NoTableError, Output, Rest, lazy, within


class Grid(NamedTuple):
    dimension: int  # of its rows
    roles: Roles
    start: Definition
    update: Tensor

    def original(self, indices: Sequence[Expr]) -> Expr:
        return at(self.start, indices)


def _tested_rows(value: Expr, body: Definition, rows: Direction) -> Iterator[tuple[int, Direction]]:
    """Each dimension whose index is compared with one that the steps move one at a time."""
    for test in post_order([value]):
        if operator_of(test) not in ("eq", "ne") or test.operands[0].dtype is not ZERO.dtype:
            continue
        form = affine(test.operands[0] - test.operands[1])
        for place, each in enumerate(body.elements):
            if abs(sign := form.coefficient(each.var)) == abs(form.coefficient(rows.var)) == 1:
                moved = replace(rows, reverse=sign == form.coefficient(rows.var))
                shift = affine(each.var - form.to_expr() * sign - moved.index).to_expr()
                axes = {rows.var, *(x.var for x in body.elements)}
                if not shift.reads_memory and axes.isdisjoint(shift.variables):
                    yield place, replace(moved, shift=shift)


def grid_of(
    cells: Cells,
    roles: Roles,
    state: Tensor,
    start: Definition,
    update: Tensor,
    body: Definition | ScanOp | None,
) -> Grid:
    """`roles` are those of a row, and `body` computes the state's `update`."""
    if isinstance(body, Definition) and is_scatter(body):
        body = gathered(update.name, body)
    if isinstance(body, Definition) and body.reducer is None:
        value = cells.expanded(body.values[update.value_index])
        inside = inside_of(body.elements, Analyzer())
        paths = [
            inside.assuming(all_of(each for each in path if not each.reads_memory))
            for path in changed_paths(value, body.elements, state, inside)
        ]
        for place, rows in _tested_rows(value, body, cells.rows):
            if all(path.can_prove(body.elements[place].var.equal(rows.index)) for path in paths):
                return Grid(place, [*roles[:place], rows, *roles[place:]], start, update)
    raise NoTableError(f"a step does not replace just the next row of {state.name!r}")


def add_grids(cells: Cells, grids: Sequence[tuple[Grid, Field, Tensor]]) -> None:
    """Define the field of each grid, and store it in that result."""
    table = cells.table

    def define(grid: Grid, field: Field, given: int) -> None:
        indices, field.first_row = indices_of(grid.roles), -given
        exists = within(
            indices[grid.dimension], (ZERO, to_index(grid.update.shape[grid.dimension]))
        )
        old, new = (
            lazy(exists, grid.original(indices)),
            lazy(exists, TensorLoad(grid.update, indices)),
        )
        cells.define(field, table.row, given, old, new)

    for grid, field, _ in grids:
        define(grid, field, 1)
    for grid, field, result in grids:
        # The first steps read rows from before their own, which no step has replaced.
        if (
            given := max((x.back for x in table.reads.values() if x.field is field), default=1)
        ) > 1:
            define(grid, field, given)
        rows, own = grid.roles[grid.dimension], grid.start.elements[grid.dimension]
        assert rows is not None
        first, last = rows.positions(ZERO, own.extent)
        stored = binary("max", first, ZERO), binary("min", last, table.rows)
        table.outputs.append(Output(result, field, indices_of(grid.roles), stored, field.columns))
        is_replaced = within(rows.position(own.var), (ZERO, table.rows))
        table.rests.append(Rest(result, grid.start, ~is_replaced))

"""A wavefront on a GPU: a launch for each time, with a thread for each row of each table.

The cells that later ones read are kept in a ring of diagonals, so memory is linear in the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ...ir.buffer import Buffer
from ...ir.expr import ONE, ZERO, Expr, Load, Var, index_constant
from ...ir.operators import binary, zero
from ...ir.statement import Bind, For, If, Origin, Statement, Store, block
from ...ir.tensor import Tensor
from ...ir.traverse import substitute_all
from ..loop_tools import substitute_statement
from ..stages.storage import Storage, resolve, write
from .tables import Field, Table, within


def diagonals(
    table: Table,
    storages: Mapping[Tensor, Storage],
    origin: Origin,
    launch: Callable[[Statement], Statement],
) -> Statement:
    """`launch` gives a thread to each iteration of perfectly nested loops."""
    timing, time, lane = table.timing(), Var("time"), Var("lane")
    reads = [(reader, read) for reader in table.fields for _, read in table.reads_of(reader)]
    earlier = [(read, age) for reader, read in reads if (age := timing.age(reader, read))]
    depth = max((read.back for read, _ in earlier), default=0)
    ring = index_constant(1 + max((age for _, age in earlier), default=0))
    lanes = binary("max", table.rows - table.first_row, ZERO)
    batch = {var: binary("max", extent, ZERO) for var, extent in table.batch.items()}
    fronts = {
        field: Buffer(
            f"{field.name}.front", field.dtype, (ring, *batch.values(), lanes + depth), "global"
        )
        for field in dict.fromkeys(read.field for read, _ in earlier)
    }
    now = {field: Var(field.name, field.dtype) for field in table.fields}

    def kept(age: int, back: int) -> tuple[Expr, ...]:
        return (time - age) % ring, *batch, lane + (depth - back)

    def place(field: Field) -> dict[Var, Expr]:
        column = time - lane * timing.slope - timing.lags[field]
        return {table.row: lane + table.first_row, table.column: column}

    def threads(loops: Mapping[Var, Expr], body: Statement) -> Statement:
        own: dict[Var, Expr] = {}
        for var, extent in reversed(list(loops.items())):
            own[var] = copy = Var(var.name)
            body = For(copy, ZERO, extent, body, origin=origin)
        return launch(substitute_statement(body, own))

    step: list[Statement] = []
    for field in table.fields:
        values = place(field)
        for var, read in table.reads_of(field):
            age = timing.age(field, read)
            values[var] = Load(fronts[read.field], kept(age, read.back)) if age else now[read.field]
        step.append(Bind(now[field], resolve([table.cell(field)], values, storages)[0]))
    step += [Store(front, kept(0, 0), now[field]) for field, front in fronts.items()]
    for tensor, field, indices, rows, columns in table.outputs:
        inside = within(table.row, rows) & within(table.column, columns)
        inside, *indices = substitute_all([inside, *indices], place(field))
        step.append(If(inside, write([storages[tensor].element(indices)], [now[field]])))
    slot, (start, stop) = Var("slot"), table.columns
    cleared = block(Store(x, (slot, *batch, lane), zero(x.dtype)) for x in fronts.values())
    stop += (lanes - ONE) * timing.slope + max(timing.lags.values())
    sweep = For(time, start, stop, threads({**batch, lane: lanes}, block(step)), origin=origin)
    return block(
        [threads({slot: ring, **batch, lane: lanes + depth}, cleared), sweep], fronts.values()
    )

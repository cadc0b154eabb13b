"""The table of a scan or of a loop.

A loop, or a scan that holds another, gives the rows, and the scans in its step give the columns.
A scan that holds none gives the columns itself, and one of its other dimensions the rows.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ...ir.cloning import counter_values
from ...ir.definition import Definition
from ...ir.expr import ONE, ZERO, Const, TensorLoad, Var
from ...ir.indexing import to_index
from ...ir.operation import IterateOp, PlaceholderOp, ScanOp, tensors_read
from ...ir.operators import binary
from ...ir.tensor import Tensor
from ...schedule.rewriting import are_same
from ...schedule.scans import distance_from_end
from ..footprints import loads_of
from .cells import Cells, Direction, Roles, Source, at, gathered, indices_of, is_scatter, unrolled
from .folds import Fold, is_exact_in_any_order
from .grids import Grid, add_grids, grid_of
from .tables import FURTHEST, Field, NoTableError, Output, Range, Table

# What a symbolic extent counts as.
_ASSUMED_EXTENT = 1024


class Part(NamedTuple):
    """A stage that is not inlined. Its `body` is None if it is neither a scan nor a definition."""

    outputs: Sequence[Tensor]
    body: Definition | ScanOp | None
    inputs: Sequence[Tensor]
    # Whether a scan that feeds the step, or a reduction of its result, may run in the wavefront.
    may_join: bool = False


class Described(NamedTuple):
    table: Table
    parts: list[Part]  # those whose work the table does


def _given(op: ScanOp) -> int:
    if not isinstance(op.given_rows, Const):
        raise NoTableError(f"the init of {op.name!r} has no fixed number of rows")
    return int(op.given_rows)


class _Describer:
    """Makes fields of the scans and the reductions among `parts`, and inlines the other stages."""

    def __init__(self, parts: Sequence[Part], rows: Direction, row_place: int | None):
        """`row_place` is the dimension of rows in the scans' tensors, if they have one."""
        self.parts = parts
        scans = [part.body for part in parts if isinstance(part.body, ScanOp)]
        if not scans:
            raise NoTableError("its step holds no scan")
        scan, first = scans[0], scans[0].update[0]
        if any((x.dimension, x.reverse) != (scan.dimension, scan.reverse) for x in scans):
            raise NoTableError("the scans in its step run in different directions")
        if row_place == scan.dimension or (row_place or 0) >= first.ndim:
            raise NoTableError(f"{scan.name!r} has no dimension for the rows")
        columns = Direction(Var("column"), scan.rows, scan.reverse)
        directions = {row_place: rows, scan.dimension: columns}
        self.roles = [
            directions.get(place) or Direction(Var(f"ax{place}"), to_index(extent))
            for place, extent in enumerate(first.shape)
        ]
        self.cells = Cells(rows, columns, [x for x in self.roles if x not in (rows, columns)])

    def roles_of(self, tensor: Tensor) -> Roles:
        """A value for each row has no dimension of columns, or one with a single element."""
        columns = self.cells.columns
        if tensor.ndim != len(self.roles):
            return [role for role in self.roles if role is not columns]
        is_single = to_index(tensor.shape[self.roles.index(columns)]) is ONE is not columns.extent
        return [None if is_single and role is columns else role for role in self.roles]

    def declare(
        self, tensors: Sequence[Tensor], roles: Roles, first_row: int, **source: Any
    ) -> Field:
        """A field whose cells are the elements of each of `tensors`."""
        tensor = tensors[0]
        field = Field(tensor.name, tensor.dtype, first_row, self.cells.columns_of(tensor, roles))
        self.cells.sources |= dict.fromkeys(tensors, Source(field, roles, **source))
        return field

    def add_step(self, first_row: int, whole: Collection[ScanOp] = ()) -> None:
        """The `whole` scans have all the rows, and the others those from `first_row` on."""
        cells = self.cells
        for outputs, body, *_ in self.parts:
            name = outputs[0].name
            if isinstance(body, ScanOp):
                first = 0 if body in whole else first_row
                fields = [
                    self.declare(pair, self.roles, first, has_past=first == 0)
                    for pair in zip(outputs, body.state_placeholder, strict=True)
                ]
                self.define_scan(body, fields, cells.columns)
            elif body is None:
                raise NoTableError(f"{name!r} in its step is neither a compute nor a scan")
            elif is_scatter(body):
                cells.inliner.definitions |= dict.fromkeys(outputs, gathered(name, body))
            elif body.reducer is None:
                cells.inliner.definitions |= dict.fromkeys(outputs, body)
            elif not self._add_fold(outputs, body, first_row):
                cells.inliner.definitions |= dict.fromkeys(outputs, unrolled(name, body))

    def _add_fold(self, outputs: Sequence[Tensor], body: Definition, first_row: int) -> bool:
        """Make fields of a reduction, if it is one of the columns of the row at hand."""
        cells, roles, reducer = self.cells, self.roles_of(outputs[0]), body.reducer
        assert reducer is not None
        # A start such as the best score so far is at hand only in the last column.
        is_late = any(x.reads_memory for x in body.initial) and is_exact_in_any_order(body)
        own = replace(body, initial=reducer.identity_element) if is_late else body
        try:
            fold = Fold(cells, outputs, own)
        except NoTableError:
            return False
        indices = [fold.values[each.var] for each in body.elements]
        if fold.reduced != [cells.columns] or not are_same(indices, indices_of(roles)):
            return False
        folded = outputs
        if is_late:
            folded = [PlaceholderOp(x.name, x.shape, x.dtype).output(0) for x in outputs]
            values = reducer.combine(
                body.initial, [TensorLoad(x, body.write_index) for x in folded]
            )
            cells.inliner.definitions |= dict.fromkeys(outputs, replace(body, values=tuple(values)))
        for tensor, field in zip(folded, fold.fields(first_row), strict=True):
            cells.sources[tensor] = Source(field, roles, has_past=False)
        return True

    def define_scan(self, op: ScanOp, fields: Sequence[Field], time: Direction) -> None:
        for field, init, update in zip(fields, op.init, op.update, strict=True):
            roles = self.roles_of(update)
            if roles[op.dimension] is not time:
                raise NoTableError(f"{update.name!r} differs in shape from the other states")
            indices, first = indices_of(roles), indices_of(roles)
            first[op.dimension] -= op.first_given_row
            self.cells.define(
                field, time.var, _given(op), TensorLoad(init, first), TensorLoad(update, indices)
            )
        self.cells.table.fields += fields


def _step_of(scans: Sequence[ScanOp], parts: Sequence[Part], op: ScanOp) -> list[Part]:
    """The parts before that of `op` which run in the steps of `scans`, or are their inits."""
    inside = {x for scan in scans for x in (*scan.state_placeholder, *scan.init, *scan.update)}
    changing, found = inside.difference(*(scan.init for scan in scans)), []
    for part in parts:
        if part.body is op:
            break
        if not changing.isdisjoint(part.inputs):
            changing.update(part.outputs)
        if not (inside.isdisjoint(part.outputs) and changing.isdisjoint(part.outputs)):
            found.append(part)
    return found


def _feeding_scans(op: ScanOp, parts: Sequence[Part], kept: Collection[Tensor]) -> list[ScanOp]:
    """Scans along a later dimension that only the step reads, as in a table of summed areas."""
    step = {x for part in _step_of([op, *op.nested_scans], parts, op) for x in part.outputs}
    return [
        scan
        for outputs, scan, _, may_join in parts
        if isinstance(scan, ScanOp) and may_join and scan.dimension > op.dimension
        if step.isdisjoint(outputs) and not any(x in kept for x in outputs)
        for readers in [[x for x in parts if set(outputs).intersection(x.inputs)]]
        if readers and all(step.issuperset(x.outputs) for x in readers)
    ]


def _dimension_of_rows(op: ScanOp) -> int:
    """The last, whose elements are adjacent, or if that is time, the longest of the others."""
    shape = [to_index(extent) for extent in op.outputs[0].shape]
    lengths = {n: int(x) if isinstance(x, Const) else _ASSUMED_EXTENT for n, x in enumerate(shape)}
    if not (others := [n for n in reversed(lengths) if n != op.dimension]):
        raise NoTableError("it has one dimension, and its step holds no scan")
    later = (n for n in others if n > op.dimension and lengths[n] > 1)
    return next(later, max(others, key=lengths.__getitem__))


def describe_scan(own: Part, parts: Sequence[Part], kept: Collection[Tensor]) -> Described:
    """`parts` has the program's stages, producers first. All of each `kept` tensor is needed."""
    op = own.body
    assert isinstance(op, ScanOp)
    if feeding := _feeding_scans(op, parts, kept):
        with suppress(NoTableError):
            return _describe_scan(own, op, feeding, parts, kept)
    return _describe_scan(own, op, [], parts, kept)


def _describe_scan(
    own: Part, op: ScanOp, feeding: list[ScanOp], parts: Sequence[Part], kept: Collection[Tensor]
) -> Described:
    inner = [*feeding, *op.nested_scans]
    step = _step_of([op, *inner], parts, op)
    if inner:
        describer = _Describer(step, Direction(Var("row"), op.rows, op.reverse), op.dimension)
        pairs = zip(own.outputs, op.state_placeholder, strict=True)
        fields = [describer.declare(x, describer.roles_of(x[0]), 0) for x in pairs]
        describer.add_step(_given(op), feeding)
        describer.define_scan(op, fields, describer.cells.rows)
    else:
        place = _dimension_of_rows(op)
        rows = Direction(Var("row"), to_index(op.outputs[0].shape[place]))
        describer = _Describer([*step, own], rows, place)
        describer.add_step(0)
    describer.cells.table.timing()
    readers = [x for x in parts if set(own.outputs).intersection(x.inputs)]
    position = next(place for place, part in enumerate(parts) if part is own)
    later = {x for part in parts[position + 1 :] for x in part.outputs}
    folds = [x for x in readers if later.isdisjoint(x.inputs) and _folds(describer.cells, x)]
    others = [part.body for part in readers if not any(part is x for x in folds)]
    for result in own.outputs:
        _store(describer.cells, result, None if result in kept else others)
    return Described(describer.cells.table, [*step, own, *folds])


def _folds(cells: Cells, reader: Part) -> bool:
    """Add a reader to the table, if it is a reduction that can run along with it."""
    body, table = reader.body, cells.table
    if not (reader.may_join and isinstance(body, Definition) and body.reducer):
        return False
    count = len(table.fields)
    try:
        if is_scatter(body) or any(x in cells.sources for x in tensors_read(body.initial)):
            return False
        outputs = Fold(cells, reader.outputs, body).results()
        table.timing()
    except NoTableError:
        del table.fields[count:]
        return False
    table.outputs += outputs
    return True


def _store(
    cells: Cells, result: Tensor, readers: Sequence[Definition | ScanOp | None] | None
) -> None:
    """Store the cells of a result: only the last rows or columns, if no reader needs more."""
    source, table = cells.sources[result], cells.table
    ranges: dict[Var, Range] = {table.row: (ZERO, table.rows), table.column: source.field.columns}
    definitions = [x for x in readers or () if isinstance(x, Definition)]
    if readers is not None and len(definitions) == len(readers):
        loads = [(x, y) for x in definitions for y in loads_of(x.expressions(), {result})]
        if not loads:
            table.rings[result] = 0, 0
            return
        for place, role in enumerate(source.roles):
            if role and role.var in ranges and result not in table.rings:
                start, stop = ranges[role.var]
                ends = [
                    distance_from_end(stop, role.position(y.operands[place]), x) for x, y in loads
                ]
                count = max(FURTHEST + 1 if end is None else end for end in ends)
                if 0 < count <= FURTHEST:
                    ranges[role.var] = binary("max", start, stop - count), stop
                    table.rings[result] = place, count
    indices = indices_of(source.roles)
    table.outputs.append(Output(result, source.field, indices, *ranges.values()))


def describe_loop(
    op: IterateOp,
    outputs: Sequence[Tensor],
    starts: Sequence[Definition],
    updates: Sequence[Tensor],
    step: Sequence[Part],
) -> Table:
    """Row t is the state after step t. `starts` are the first values of the states."""
    if op.stop is not None:
        raise NoTableError("it has `until`")
    rows = Direction(Var("row"), to_index(op.count))
    describer = _Describer(step, rows, None)
    cells, states = describer.cells, op.state_placeholder
    cells.values = counter_values(op.counter, rows.var)
    grids: dict[int, Grid] = {}
    fields = []
    for place, (state, update) in enumerate(zip(states, updates, strict=True)):
        if state.ndim > len(describer.roles):
            body = next((part.body for part in step if update in set(part.outputs)), None)
            grids[place] = grid = grid_of(
                cells, describer.roles, state, starts[place], update, body
            )
            fields.append(describer.declare([state], grid.roles, -1, original=grid.original))
        else:
            fields.append(describer.declare([state], describer.roles_of(state), -1, back=1))
    describer.add_step(0)
    for place, (field, state, update) in enumerate(zip(fields, states, updates, strict=True)):
        indices = indices_of(cells.sources[state].roles)
        if place not in grids:
            cells.define(
                field, rows.var, 1, at(starts[place], indices), TensorLoad(update, indices)
            )
            last = rows.extent - ONE, rows.extent
            cells.table.outputs.append(Output(outputs[place], field, indices, last, field.columns))
    add_grids(cells, [(grid, fields[place], outputs[place]) for place, grid in grids.items()])
    cells.table.fields += fields
    cells.table.timing()
    return cells.table

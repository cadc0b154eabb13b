"""A wavefront on a CPU: strips of rows, one in each lane, swept from the first column to the last.

The cells that later ones read stay in registers. Those of the row above are the same vector moved
by one lane, and the first lane takes its own from a row that the previous strip left in memory.
The strips end at the last row, so only the first has idle lanes.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from ...ir.arith.affine import constant_difference
from ...ir.arith.analyzer import Analyzer
from ...ir.buffer import Buffer
from ...ir.expr import ONE, ZERO, Const, Expr, Load, Var, index_constant
from ...ir.operators import binary, select, zero
from ...ir.statement import For, If, LoopKind, Origin, Statement, Store, block
from ...ir.target import Target
from ...ir.tensor import Tensor
from ...ir.traverse import substitute_all
from ...schedule.frozen import Wavefront
from ...schedule.relations import ceiling_quotient
from ..shuffle_networks import SHUFFLE_BYTES
from ..stages.storage import Storage, resolve, write
from .staging import with_staged_inputs
from .tables import Field, Output, Range, Table, is_short, within

# A skewed strip has a slow tile at each end, so its tiles are smaller.
_TILE_BYTES, _SKEWED_TILE_BYTES = 8192, 4096
_FEWEST_TASKS = 8
# Transposing a tile for fewer rows than this takes longer than running each by itself.
_FEWEST_ROWS = 4


class _Strips:
    def __init__(
        self,
        table: Table,
        request: Wavefront,
        storages: Mapping[Tensor, Storage],
        target: Target,
        origin: Origin,
    ):
        table, staged = with_staged_inputs(table) if request.rows > 1 else (table, [])
        self.table, self.staged = table, staged
        self.request, self.storages, self.target, self.origin = request, storages, target, origin
        self.timing = table.timing()
        self.slope, self.lags = self.timing
        # For each field and each number of rows back, the age of the oldest vector that is read.
        self.ages: dict[tuple[Field, int], int] = {(each, 0): 0 for each in table.fields}
        for reader in table.fields:
            for _, read in table.reads_of(reader):
                for back in range(read.back + 1):
                    age = self.timing.age(reader, read) if back == read.back else 0
                    self.ages[read.field, back] = max(self.ages.get((read.field, back), 0), age)
        self._sort_outputs()
        self.height = max([request.rows, *self.depths.values()])
        self.fronts = {
            (field, back, age): self._buffer(field, f"front{back}.{age}", self.height)
            for (field, back), oldest in self.ages.items()
            for age in range(oldest + 1)
        }
        start, stop = table.columns
        lead = self.slope * max(self.depths.values(), default=0)
        trail = self.slope * (self.height - 1) + max(self.lags.values())
        self.times = start - lead, stop + trail
        # A row in memory has room for the columns that a lane passes outside the table.
        self.first_column = start - lead - trail
        width = binary("max", stop - start + 2 * (lead + trail), ZERO)
        self.above = {x: self._buffer(x, "above", rows, width) for x, rows in self.depths.items()}
        tiled = [*staged, *(each.field for each in self.tiled)]
        widest = max((each.dtype.itemsize for each in tiled), default=1)
        unit = max((target.lanes(each.dtype) for each in tiled), default=1)
        size = _SKEWED_TILE_BYTES if self.slope else _TILE_BYTES
        self.width = max(size // (widest * self.height * unit), 1) * unit
        self.tiles = {each: self._buffer(each, "tile", self.width, self.height) for each in tiled}

    def _sort_outputs(self) -> None:
        """A few rows are stored at the end, long rows by tiles, and the rest as it is computed."""
        self.direct: list[Output] = []
        self.final: list[Output] = []
        self.tiled: list[Output] = []
        # How many of a strip's last rows are left in memory.
        self.depths: dict[Field, int] = defaultdict(int)
        for field, back in (key for key in self.ages if key[1]):
            self.depths[field] = max(self.depths[field], back)
        for each in self.table.outputs:
            is_last = constant_difference(each.rows[1], self.table.rows) == 0 and is_short(
                each.rows
            )
            if is_last and (self.depths or not is_short(each.columns)):
                self.final.append(each)
                rows = Analyzer().constant_bounds(each.rows[1] - each.rows[0])[1] or 0
                self.depths[each.field] = max(self.depths[each.field], rows)
            else:
                is_tiled = self.table.runs_along_columns(each.indices) and not is_short(
                    each.columns
                )
                (self.tiled if is_tiled and self.request.rows > 1 else self.direct).append(each)

    @staticmethod
    def _buffer(field: Field, suffix: str, *shape: int | Expr) -> Buffer:
        extents = tuple(index_constant(x) if isinstance(x, int) else x for x in shape)
        return Buffer(f"{field.name}.{suffix}", field.dtype, extents)

    def _loop(
        self, name: str, count: int | Expr, kind: LoopKind, body: Callable[[Var], Statement]
    ) -> Statement:
        stop = index_constant(count) if isinstance(count, int) else count
        return For(var := Var(name), ZERO, stop, body(var), kind, self.origin)

    def _fill(self, front: Buffer, value: Callable[[Var], Expr]) -> Statement:
        return self._loop("lane", self.height, "vectorized", lambda x: Store(front, (x,), value(x)))

    def _column(self, field: Field, time: Expr, lane: Expr | int) -> Expr:
        return time - lane * self.slope - self.lags[field]

    def _place(self, field: Field, top: Expr, time: Expr, lane: Expr) -> dict[Var, Expr]:
        return {self.table.row: top + lane, self.table.column: self._column(field, time, lane)}

    def _cell(self, field: Field, top: Expr, time: Expr, lane: Expr) -> Expr:
        values = self._place(field, top, time, lane)
        for var, read in self.table.reads_of(field):
            front = self.fronts[read.field, read.back, self.timing.age(field, read)]
            values[var] = Load(front, [lane])
        return resolve([self.table.cell(field)], values, self.storages)[0]

    def _store(self, output: Output, place: Mapping[Var, Expr], value: Expr) -> Statement:
        inside = within(self.table.row, output.rows) & within(self.table.column, output.columns)
        inside, *indices = substitute_all([inside, *output.indices], place)
        return If(
            inside, write([self.storages[output.tensor].element(indices)], [value]), likely=True
        )

    # ------------------------------------------------------------------ one time

    def _advance(self, field: Field, top: Expr, time: Expr, slot: Expr) -> Iterator[Statement]:
        """Compute a field's vector at one time, and pass it on. `slot` is its place in a tile."""
        now, last = self.fronts[field, 0, 0], self.height - 1
        if field in self.staged:
            yield self._fill(now, lambda lane: Load(self.tiles[field], [slot, lane]))
        else:
            yield self._fill(now, lambda lane: self._cell(field, top, time, lane))

        def above(back: int, lane: int) -> tuple[Expr, Expr]:
            return index_constant(back), self._column(field, time, lane) - self.first_column

        for back in (back for own, back in sorted(self.ages, key=lambda x: x[1]) if own is field):
            if back:
                entering = Load(self.above[field], above(back - 1, -back))
                source = self.fronts[field, back - 1, 0]
                yield self._fill(
                    self.fronts[field, back, 0],
                    lambda lane: select(
                        lane < ONE, entering, Load(source, [binary("max", lane - 1, ZERO)])
                    ),
                )
        for back in range(self.depths.get(field, 0)):
            yield Store(
                self.above[field],
                above(back, last - back),
                Load(now, [index_constant(last - back)]),
            )
        if any(each.field is field for each in self.tiled):
            tile = self.tiles[field]
            yield self._loop(
                "lane", self.height, "vectorized", lambda x: Store(tile, (slot, x), Load(now, [x]))
            )
        for each in (each for each in self.direct if each.field is field):
            is_passed = (self._column(field, time, 0) >= each.columns[0]) & (
                self._column(field, time, last) < each.columns[1]
            )
            stores = self._loop(
                "lane",
                self.height,
                "vectorized",
                lambda x: self._store(each, self._place(field, top, time, x), Load(now, [x])),
            )
            yield If(is_passed, stores)

    def _step(self, top: Expr, time: Expr, slot: Expr = ZERO) -> Statement:
        statements = [
            x for field in self.table.fields for x in self._advance(field, top, time, slot)
        ]
        for (field, back), oldest in self.ages.items():
            for age in reversed(range(oldest)):
                younger = self.fronts[field, back, age]
                statements.append(
                    self._fill(self.fronts[field, back, age + 1], lambda x: Load(younger, [x]))
                )
        return block(statements)

    # ------------------------------------------------------------------ tiles

    def _across_tile(self, field: Field, body: Callable[[Expr, Expr], Statement]) -> Statement:
        """Vectors along a few rows at once, which later passes transpose in registers."""
        rows = math.gcd(SHUFFLE_BYTES // field.dtype.itemsize, self.height)
        lanes = self.target.lanes(field.dtype)

        def square(group: Var, run: Var) -> Statement:
            def row(place: Var) -> Statement:
                lane = group * rows + place
                return self._loop(
                    "slot", lanes, "vectorized", lambda x: body(run * lanes + x, lane)
                )

            return self._loop("row", rows, "unrolled", row)

        def runs(group: Var) -> Statement:
            return self._loop("run", self.width // lanes, "serial", lambda run: square(group, run))

        return self._loop("rows", self.height // rows, "serial", runs)

    def _tile(self, top: Expr, first: Expr) -> Statement:
        """The steps of one tile, between the copies into it and out of it."""

        def fetch(field: Field) -> Statement:
            def body(slot: Expr, lane: Expr) -> Statement:
                value = self._cell(field, top, first + slot, lane)
                return Store(self.tiles[field], (slot, lane), value)

            return self._across_tile(field, body)

        def flush(output: Output) -> Statement:
            def body(slot: Expr, lane: Expr) -> Statement:
                place = self._place(output.field, top, first + slot, lane)
                return self._store(output, place, Load(self.tiles[output.field], [slot, lane]))

            return self._across_tile(output.field, body)

        count = binary("min", self.times[1] - first, index_constant(self.width))
        steps = self._loop(
            "slot", count, "serial", lambda slot: self._step(top, first + slot, slot)
        )
        return block([*map(fetch, self.staged), steps, *map(flush, self.tiled)])

    # ------------------------------------------------------------------ the table

    def _strip(self, top: Expr) -> Statement:
        start, stop = self.times
        if self.tiles:
            count = ceiling_quotient(stop - start, index_constant(self.width))
            sweep = self._loop(
                "tile", count, "serial", lambda x: self._tile(top, start + x * self.width)
            )
        else:
            sweep = self._loop("time", stop - start, "serial", lambda x: self._step(top, start + x))
        cleared = [self._fill(x, lambda _: zero(x.dtype)) for x in self.fronts.values()]
        return block([*cleared, sweep], [*self.fronts.values(), *self.tiles.values()])

    def _over_rows(
        self, field: Field, ends: Range, body: Callable[[Expr, Expr], Statement]
    ) -> Statement:
        def row(back: Var) -> Statement:
            return self._loop(
                "column", ends[1] - ends[0], "vectorized", lambda x: body(back, ends[0] + x)
            )

        return self._loop("back", self.depths[field], "serial", row)

    def _table(self, kind: LoopKind) -> Statement:
        table, height = self.table, index_constant(self.height)

        def clear(field: Field) -> Statement:
            row, value = self.above[field], zero(field.dtype)
            return self._over_rows(field, (ZERO, row.shape[1]), lambda *at: Store(row, at, value))

        def finish(output: Output) -> Statement:
            def body(back: Expr, column: Expr) -> Statement:
                value = Load(self.above[output.field], [back, column - self.first_column])
                place = {table.row: table.rows - ONE - back, table.column: column}
                return self._store(output, place, value)

            return self._over_rows(output.field, output.columns, body)

        count = ceiling_quotient(table.rows - table.first_row, height)
        strips = self._loop(
            "strip", count, kind, lambda x: self._strip(table.rows - (count - x) * height)
        )
        return block(
            [*map(clear, self.above), strips, *map(finish, self.final)], self.above.values()
        )

    def statement(self) -> Statement:
        batch, shared = self.table.batch, self.request.is_parallel
        count = math.prod(batch.values(), start=ONE)
        # Threads take whole tables if there are several, and else strips that need no row above.
        is_single = isinstance(count, Const) and int(count) < _FEWEST_TASKS
        by_strips = shared and is_single and not self.above
        body = self._table("parallel" if by_strips else "serial")
        longest = max(
            batch,
            key=lambda x: int(n) if isinstance(n := batch[x], Const) else math.inf,
            default=None,
        )
        for var, extent in reversed(list(batch.items())):
            is_shared = shared and not by_strips and var is longest
            body = For(var, ZERO, extent, body, "parallel" if is_shared else "serial", self.origin)
        return body


def strips(
    table: Table,
    request: Wavefront,
    storages: Mapping[Tensor, Storage],
    target: Target,
    origin: Origin,
) -> Statement:
    """Independent rows whose number is not known get a plain loop too, in case they are few."""
    wide = _Strips(table, request, storages, target, origin)
    if not table.rows.variables or wide.above or not wide.tiles or request.rows <= _FEWEST_ROWS:
        return wide.statement()
    plain = _Strips(table, replace(request, rows=1), storages, target, origin)
    return If(table.rows < _FEWEST_ROWS, plain.statement(), wide.statement())

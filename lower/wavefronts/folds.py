"""Reductions of a table, as further fields that carry the running result along it.

The best score of an alignment then needs no more memory than its last row does.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NoReturn

from ...ir.arith.affine import constant_difference
from ...ir.arith.analyzer import Analyzer
from ...ir.definition import Definition, Dimension
from ...ir.expr import ONE, ZERO, Expr, TensorLoad, Var, operator_of
from ...ir.operators import all_of
from ...ir.tensor import Tensor
from ...ir.traverse import memory_nodes, post_order, substitute_all
from ...schedule.reassociation import may_reassociate
from .cells import Cells, Direction
from .tables import Field, NoTableError, Output, Range, lazy, within

_EXACT_ON_FLOATS = (None, "min", "max", "select", "if_then_else")


def is_exact_in_any_order(definition: Definition) -> bool:
    assert definition.reducer is not None
    floats = (node for node in post_order(definition.reducer.result) if node.dtype.is_float)
    is_exact = all(operator_of(node) in _EXACT_ON_FLOATS for node in floats)
    return is_exact and may_reassociate(definition)


class Fold:
    """A reduction whose axes follow the table's, as they do in one of its reads."""

    def __init__(self, cells: Cells, outputs: Sequence[Tensor], definition: Definition):
        self.cells, self.outputs, self.definition = cells, outputs, definition
        # For each axis: the direction that it follows, and its value at a cell.
        self.roles: dict[Var, Direction] = {}
        self.values: dict[Var, Expr] = {}
        self._follow(map(cells.expanded, definition.values))
        reduced = definition.domain[len(definition.elements) :]
        self.reduced = [self.roles[x.var] for x in reduced if x.var in self.roles]
        followed = (each for each in definition.domain if each.var in self.roles)
        self.ranges = {self.roles[each.var]: self._range(each) for each in followed}
        is_in_order = len(self.reduced) == 1 and not self.reduced[0].reverse
        if (
            not self.reduced
            or set(self.reduced) & set(cells.batch)
            or not (is_in_order or is_exact_in_any_order(definition))
        ):
            self._refuse()

    def _refuse(self) -> NoReturn:
        name = self.outputs[0].name
        raise NoTableError(f"the reduction {name!r} does not follow the cells in their order")

    def _follow(self, values: Iterable[Expr]) -> None:
        axes = {each.var for each in self.definition.domain}
        for load in (node for node in memory_nodes(values) if isinstance(node, TensorLoad)):
            source = self.cells.sources.get(load.tensor)
            for role, index in zip(source.roles, load.operands, strict=True) if source else ():
                for var in (axes & index.variables).difference(self.roles):
                    offset = constant_difference(index, var)
                    if role and offset is not None and role not in self.roles.values():
                        self.roles[var], self.values[var] = role, role.index - offset
        for each in self.definition.domain:
            if each.extent is ONE and each.start is ZERO:
                self.values.setdefault(each.var, ZERO)
        known = {self.cells.rows, self.cells.columns, *self.cells.batch}
        if (
            self.values.keys() != axes
            or not set(self.cells.batch) <= set(self.roles.values()) <= known
        ):
            self._refuse()

    def _range(self, axis: Dimension) -> Range:
        """The positions that an axis runs through, which must all be in the table."""
        role = self.roles[axis.var]
        start = axis.start + role.index - self.values[axis.var]
        first, last = role.positions(start, start + axis.extent)
        variables = sorted(role.extent.variables, key=lambda var: var.serial)
        sizes = Analyzer().assuming(all_of(var >= ZERO for var in variables))
        limits = [first >= ZERO, last <= role.extent, role.extent >= ZERO]
        if last.reads_memory or first.reads_memory or not all(map(sizes.can_prove, limits)):
            self._refuse()
        is_whole = first is ZERO and constant_difference(last, role.extent) == 0
        if role in self.cells.batch and not is_whole:
            self._refuse()
        if self.values.keys() & (first.variables | last.variables):
            self._refuse()
        return first, last

    def _inside(self, directions: Iterable[Direction]) -> Expr:
        return all_of(within(x.var, self.ranges[x]) for x in directions if x in self.ranges)

    def _carried(
        self,
        along: Direction,
        first_row: int,
        columns: Range,
        initial: Sequence[Expr],
        counts: Expr,
        terms: Sequence[Expr],
    ) -> list[Field]:
        """Fields that start from `initial`, one cell before the table does."""
        cells, table, reducer = self.cells, self.cells.table, self.definition.reducer
        assert reducer is not None
        is_down = along is cells.rows
        fields = [Field(x.name, x.dtype, first_row, columns) for x in self.outputs]
        before = [table.read(each, int(is_down), is_down - 1) for each in fields]
        combined = reducer.combine(before, terms)
        for own, start, old, new in zip(fields, initial, before, combined, strict=True):
            cells.define(own, along.var, 1, start, lazy(counts, new, old))
        table.fields += fields
        return fields

    def fields(self, first_row: int = 0) -> list[Field]:
        """Add the fields. Their last cells along the reduced directions have the results."""
        cells, definition, width = self.cells, self.definition, self.cells.columns.extent
        assert definition.reducer is not None
        where, *terms = substitute_all([definition.condition, *definition.values], self.values)
        counts = lazy(self._inside([cells.rows, cells.columns]), where)
        is_element = self._inside(x for x in (cells.rows, cells.columns) if x not in self.reduced)
        initial = [lazy(is_element, x) for x in substitute_all(definition.initial, self.values)]
        if cells.columns not in self.reduced:
            return self._carried(cells.rows, -1, (ZERO, width), initial, counts, terms)
        is_whole = cells.rows in self.reduced
        starts = definition.reducer.identity_element if is_whole else initial
        rows = self._carried(cells.columns, first_row, (-ONE, width), starts, counts, terms)
        if not is_whole:
            return rows
        totals, last = [cells.table.read(each, 0, 0) for each in rows], (width - ONE, width)
        return self._carried(cells.rows, -1, last, initial, self._inside([cells.rows]), totals)

    def results(self) -> list[Output]:
        """Add the fields of a reduction that reads the finished table, and give its outputs."""
        directions = self.cells.rows, self.cells.columns
        if not self.ranges.keys() >= set(directions):
            self._refuse()
        rows, columns = (
            (x.extent - ONE, x.extent) if x in self.reduced else self.ranges[x] for x in directions
        )
        indices = [self.values[each.var] for each in self.definition.elements]
        pairs = zip(self.outputs, self.fields(), strict=True)
        return [Output(tensor, field, indices, rows, columns) for tensor, field in pairs]

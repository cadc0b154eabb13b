"""Writing the stages of a loop's step as expressions of one cell of a table.

Scans and states become fields. Every other stage is put in place of its reads, which changes no
value. What is left must read the fields only at cells near its own.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

from ...ir.arith.affine import affine, constant_difference
from ...ir.definition import Definition
from ...ir.expr import ONE, ZERO, Checked, Const, Expr, TensorLoad, Var, index_constant
from ...ir.indexing import to_index
from ...ir.inlining import Inliner
from ...ir.operators import all_of, cast, zero
from ...ir.tensor import Tensor
from ...ir.traverse import memory_nodes, rebuild, substitute, substitute_all, transform
from ..loop_tools import has_effects
from ..scopes import Scope, memory_scopes
from .tables import FURTHEST, Field, NoTableError, Range, Table, lazy, within

_LONGEST_UNROLLED = 32


@dataclass(frozen=True, eq=False)
class Direction:
    """The rows, the columns or an axis of the batch, as the indices of a tensor follow them.

    In `reverse` the indices run down from `extent`. They are all moved by `shift`.
    """

    var: Var
    extent: Expr
    reverse: bool = False
    shift: Expr = ZERO

    @property
    def index(self) -> Expr:
        return (self.extent - ONE - self.var if self.reverse else self.var) + self.shift

    def position(self, index: Expr) -> Expr:
        return self.extent - ONE - index + self.shift if self.reverse else index - self.shift

    def positions(self, start: Expr, stop: Expr) -> Range:
        """Those of a range of indices."""
        first = self.position(stop - ONE if self.reverse else start)
        return affine(first).to_expr(), affine(first + stop - start).to_expr()


# What each dimension of a tensor follows. With None, it has one element.
Roles = Sequence[Direction | None]


class Source(NamedTuple):
    """A tensor whose elements are the cells of a field."""

    field: Field
    roles: Roles
    # Whether the field has the rows before the reader's, and which one it is without a row's index.
    has_past: bool = True
    back: int = 0
    # For a state of which each step replaces one row: the elements that are not yet replaced.
    original: Callable[[Sequence[Expr]], Expr] | None = None


def indices_of(roles: Roles) -> list[Expr]:
    return [role.index if role else ZERO for role in roles]


def at(definition: Definition, indices: Sequence[Expr], place: int = 0) -> Expr:
    own = {each.var: index for each, index in zip(definition.elements, indices, strict=True)}
    return substitute(definition.values[place], own)


def _unchecked(index: Expr) -> Expr:
    return index.operands[0] if isinstance(index, Checked) else index


def unrolled(name: str, definition: Definition) -> Definition:
    """A short reduction as one expression, which folds its terms in the same order."""
    assert definition.reducer is not None
    axes = definition.domain[len(definition.elements) :]
    extents = [int(each.extent) for each in axes if isinstance(each.extent, Const)]
    if len(extents) < len(axes) or math.prod(extents) > _LONGEST_UNROLLED:
        raise NoTableError(f"each cell of {name!r} is a long reduction")
    running = list(definition.initial)
    for point in itertools.product(*map(range, extents)):
        values: dict[Var, Expr] = {}
        for each, position in zip(axes, point, strict=True):
            values[each.var] = substitute(each.start, values) + position
        counts, *terms = substitute_all([definition.condition, *definition.values], values)
        combined = definition.reducer.combine(running, terms)
        running = [lazy(counts, new, old) for new, old in zip(combined, running, strict=True)]
    return replace(definition, domain=definition.elements, values=tuple(running), reducer=None)


def is_scatter(definition: Definition) -> bool:
    return not {x.var for x in definition.domain}.issuperset(
        x.var for x in definition.elements
    ) or (definition.reducer is None and bool(definition.initial))


def gathered(name: str, definition: Definition) -> Definition:
    """A scatter that moves a box to an offset, as the value of each element."""
    axes = {each.var: each for each in definition.domain}
    points: dict[Var, Expr] = {}
    tests = []
    for element, index in zip(definition.elements, definition.write_index, strict=True):
        var = next((x for x in axes if x in index.variables and x not in points), None)
        offset = affine(index if var is None else index - var).to_expr()
        if offset.reads_memory or not axes.keys().isdisjoint(offset.variables):
            break
        if var is None:
            tests.append(element.var.equal(offset))
        else:
            points[var] = element.var - offset
            tests.append(within(points[var], (axes[var].start, axes[var].start + axes[var].extent)))
    if definition.reducer or len(tests) < len(definition.elements) or len(points) < len(axes):
        raise NoTableError(f"the scatter {name!r} does more than move a box")
    inside, counts, *sent = substitute_all(
        [all_of(tests), definition.condition, *definition.values], points
    )
    pairs = zip(sent, definition.initial, strict=True)
    values = tuple(lazy(inside, lazy(counts, new, old), old) for new, old in pairs)
    return replace(definition, domain=definition.elements, values=values, initial=())


class Cells:
    """Builds the fields of a table. `values` gives the counter of a loop, in terms of the row."""

    def __init__(self, rows: Direction, columns: Direction, batch: Sequence[Direction]):
        self.rows, self.columns, self.batch = rows, columns, batch
        self.table = Table(rows.var, columns.var, rows.extent, {x.var: x.extent for x in batch})
        self.inliner = Inliner()
        self.sources: dict[Tensor, Source] = {}
        self.values: dict[Var, Expr] = {}
        self.scope = Scope()
        self._fixed: Mapping[Var, Expr] = {}  # the directions along which a field has one cell
        for each in batch:
            self.scope = self.scope.loop(each.var, ZERO, each.extent)

    def columns_of(self, tensor: Tensor, roles: Roles) -> Range:
        """A tensor with no dimension of columns has its values in the last."""
        if len(roles) != tensor.ndim or tensor.dtype.lanes > 1:
            raise NoTableError(f"{tensor.name!r} does not have one number for each cell")
        ends = self.columns.extent - ONE, self.columns.extent
        for role, extent in zip(roles, map(to_index, tensor.shape), strict=True):
            if role is None or role.var is self.rows.var:
                continue
            excess = constant_difference(extent, role.extent)
            if excess is None or abs(excess) > (FURTHEST if role is self.columns else 0):
                raise NoTableError(f"{tensor.name!r} differs in shape from the other states")
            if role is self.columns:
                ends = role.positions(ZERO, extent)
        return ends

    def define(self, own: Field, position: Var, count: int, given: Expr, value: Expr) -> None:
        """Give a field its values: `given` in its first `count` rows or columns."""
        rows: Range = index_constant(own.first_row), self.table.rows
        ranges = {self.rows.var: rows, self.columns.var: own.columns}
        first, last = ranges[position]
        own.is_given = position < first + count
        if count == 1:  # the lanes of a row's border then read along that row
            given = substitute(self.expanded(given), {position: first})
        own.given = self.resolved(given, ranges | {position: (first, first + count)})
        own.value = self.resolved(value, ranges | {position: (first + count, last)})

    def expanded(self, value: Expr) -> Expr:
        def too_large() -> NoReturn:
            raise NoTableError("its step is too large as one expression")

        return substitute(self.inliner.expand([value], too_large)[0], self.values)

    def resolved(self, value: Expr, ranges: Mapping[Var, Range]) -> Expr:
        """An expression for the cells in `ranges`, with variables in place of reads of fields."""
        scope, value = self.scope, self.expanded(value)
        for var, ends in ranges.items():
            scope = scope.loop(var, *ends)
        self._fixed = {x: y for x, (y, stop) in ranges.items() if constant_difference(stop, y) == 1}
        if scope.analyzer.is_impossible:
            return zero(value.dtype)
        value = scope.analyzer.simplify(value)
        if has_effects(memory_nodes([value])):
            raise NoTableError("its step calls a function whose order of calls may matter")
        places = {id(node): scopes for node, scopes in memory_scopes([(value, scope)])}

        def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
            if node.dtype.lanes > 1:
                raise NoTableError("its step works on vector dtypes")
            if not (isinstance(node, TensorLoad) and node.tensor in self.sources):
                return rebuild(node, operands)
            reached = [each for each in places[id(node)] if not each.analyzer.is_impossible]
            cell = self._cell(node, reached) if reached else zero(node.dtype)
            # An index that could not be proved in range is still tested.
            for index in (each for each in operands if isinstance(each, Checked)):
                is_inside = within(index.operands[0], (ZERO, index.operands[1]))
                cell = lazy(is_inside, cell, cast(index, node.dtype))
            return cell

        return transform([value], visit, lambda node: node.reads_memory)[0]

    def _cell(self, load: TensorLoad, scopes: Sequence[Scope]) -> Expr:
        """The value of a load. One that is clamped chooses among the cells that it may read."""
        source, indices = self.sources[load.tensor], list(map(_unchecked, load.operands))
        back: Expr = index_constant(source.back)
        ahead = source.field.columns[1] - ONE - self.columns.var
        for role, index in zip(source.roles, indices, strict=True):
            if role is None:
                continue
            if role is self.columns:
                ahead = role.position(index) - role.var
            elif role.var is self.rows.var:
                back = role.var - role.position(index)
            elif self._distances(load, index - role.var, scopes) != range(1):
                raise NoTableError(f"{load.tensor.name!r} is read across its other dimensions")
        if source.original and all(x.analyzer.can_prove(back <= ZERO) for x in scopes):
            return source.original(indices)
        backs = self._distances(load, back, scopes)
        if not (source.original or (backs.start >= 0 and (source.has_past or backs == range(1)))):
            raise NoTableError(f"{load.tensor.name!r} is read in rows that are not at hand")

        def in_row(rows: int) -> Expr:
            if source.original and rows <= 0:
                return source.original(indices)
            aheads = self._distances(load, ahead, scopes)
            return _chosen(ahead, {n: self.table.read(source.field, rows, n) for n in aheads})

        return _chosen(back, {rows: in_row(rows) for rows in backs})

    def _distances(self, load: TensorLoad, distance: Expr, scopes: Sequence[Scope]) -> range:
        distance = substitute(distance, self._fixed)
        ends = [end for each in scopes for end in each.analyzer.constant_bounds(distance)]
        near = [end for end in ends if end is not None and abs(end) <= FURTHEST]
        if len(near) < len(ends) or distance.reads_memory:
            raise NoTableError(f"`{load}` is not within {FURTHEST} cells of its reader")
        return range(min(near), max(near) + 1)


def _chosen(distance: Expr, options: Mapping[int, Expr]) -> Expr:
    """The option that is listed for the value of `distance`."""
    *others, (_, result) = sorted(options.items(), key=lambda item: abs(item[0]))
    for value, option in others:
        result = lazy(distance.equal(index_constant(value)), option, result)
    return result

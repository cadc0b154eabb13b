"""A recurrence as a table: values at each row and column, made from those of nearby cells.

Rows and columns count in the order in which the loops visit them. A wavefront computes cell
(row, column) of a field at time `column + slope * row + lag`, so the cells of one time need nothing
of one another and can be the lanes of a vector, or the threads of a launch.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import NamedTuple

from ...ir.arith.analyzer import Analyzer
from ...ir.definition import Definition
from ...ir.dtype import DType
from ...ir.expr import FALSE, Expr, Var
from ...ir.operation import tensors_read
from ...ir.operators import all_of, binary, select, zero
from ...ir.tensor import Tensor
from ...schedule.skewing import Constraint, least_skew

# Each row and column of distance keeps another vector in the registers.
FURTHEST = 8

# From the first position to the one after the last.
Range = tuple[Expr, Expr]


class NoTableError(Exception):
    """The reason why a loop is not a recurrence over nearby cells."""


def within(position: Expr, ends: Range) -> Expr:
    return all_of([position >= ends[0], position < ends[1]])


def is_short(ends: Range) -> bool:
    longest = Analyzer().constant_bounds(ends[1] - ends[0])[1]
    return longest is not None and longest <= FURTHEST


def lazy(condition: Expr, taken: Expr, otherwise: Expr | None = None) -> Expr:
    return select(
        condition, taken, zero(taken.dtype) if otherwise is None else otherwise, "if_then_else"
    )


@dataclass(eq=False)
class Field:
    """One value of each cell: `given` at the border where `is_given` holds, and else `value`."""

    name: str
    dtype: DType
    first_row: int
    columns: Range
    value: Expr = field(init=False)
    given: Expr = field(init=False)
    is_given: Expr = FALSE

    def __post_init__(self) -> None:
        self.value = self.given = zero(self.dtype)


class Read(NamedTuple):
    """A field, so many rows `back` and so many columns `ahead` of the reader's own cell."""

    field: Field
    back: int
    ahead: int


class Output(NamedTuple):
    """The cells of a field that are stored in a tensor, at `indices`."""

    tensor: Tensor
    field: Field
    indices: Sequence[Expr]
    rows: Range
    columns: Range


class Rest(NamedTuple):
    """The elements of an output that no cell gives: those at which `where` holds."""

    tensor: Tensor
    definition: Definition
    where: Expr


@dataclass(eq=False)
class Table:
    row: Var
    column: Var
    rows: Expr  # the one after the last
    batch: Mapping[Var, Expr]  # the axes of independent tables, with their extents
    # A field reads its own cell only in those before it.
    fields: list[Field] = field(default_factory=list)
    # The variables that stand for reads in the fields' expressions.
    reads: dict[Var, Read] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    rests: list[Rest] = field(default_factory=list)
    # For a result of which only the last rows are stored: that dimension, and how many.
    rings: dict[Tensor, tuple[int, int]] = field(default_factory=dict)

    def read(self, source: Field, back: int, ahead: int) -> Var:
        wanted = Read(source, back, ahead)
        var = next((var for var, read in self.reads.items() if read == wanted), None)
        self.reads[var := Var(source.name, source.dtype) if var is None else var] = wanted
        return var

    def reads_of(self, reader: Field) -> Iterator[tuple[Var, Read]]:
        used = reader.value.variables | reader.given.variables
        return ((var, read) for var, read in self.reads.items() if var in used)

    def cell(self, own: Field) -> Expr:
        """The field at any row below `rows` and any column. Outside its range, nothing is read."""
        inside = all_of([self.row >= own.first_row, within(self.column, own.columns)])
        return lazy(inside, lazy(own.is_given, own.given, own.value))

    def runs_along_columns(self, indices: Sequence[Expr]) -> bool:
        """Whether the cells of one row lie side by side in a tensor, at these indices."""
        moving = [
            x.variables for x in indices if not x.variables.isdisjoint((self.row, self.column))
        ]
        return bool(moving) and self.column in moving[-1]

    def inputs(self) -> list[Tensor]:
        exprs = [expr for each in self.fields for expr in (each.given, each.value)]
        exprs += [value for rest in self.rests for value in rest.definition.values]
        return list(dict.fromkeys(tensors_read(exprs)))

    @property
    def first_row(self) -> int:
        return min(each.first_row for each in self.fields)

    @property
    def columns(self) -> Range:
        starts, stops = zip(*(each.columns for each in self.fields), strict=True)
        start, stop = reduce(partial(binary, "min"), starts), reduce(partial(binary, "max"), stops)
        return Analyzer().simplify(start), Analyzer().simplify(stop)

    def timing(self) -> Timing:
        """The least slope and lags at which every read finds its cell computed."""
        constraints = [
            Constraint(
                reader, source, back, ahead + (back > 0 or source not in self.fields[:place])
            )
            for place, reader in enumerate(self.fields)
            for _, (source, back, ahead) in self.reads_of(reader)
        ]
        if (found := least_skew(self.fields, constraints)) is None:
            raise NoTableError("a cell depends on later columns of its own row")
        return Timing(*found)


class Timing(NamedTuple):
    slope: int
    lags: Mapping[Field, int]

    def age(self, reader: Field, read: Read) -> int:
        """How long before the reader's own cell the one that it reads was computed."""
        return self.lags[reader] - self.lags[read.field] - read.ahead + self.slope * read.back

"""Index vectors of the form "one scalar plus a constant in each lane".

Such a vector needs no vector arithmetic, and a backend can see which elements it addresses.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd
from typing import NamedTuple

from ..ir.arith.affine import affine
from ..ir.arith.analyzer import Analyzer
from ..ir.dtype import BOOL, INDEX, INT32, DType
from ..ir.expr import (
    Apply,
    Const,
    Expr,
    Load,
    Shuffle,
    apply,
    broadcast,
    constant,
    index_constant,
    operator_of,
)
from ..ir.operators import binary, cast
from ..ir.semantics import COMPARISONS
from ..ir.traverse import memory_nodes, post_order

_LONGEST_ROW = 16384


def constant_vector(dtype: DType, values: list[int] | tuple[int, ...]) -> Expr:
    """The given lanes, or a scalar if they are all the same."""
    if len(set(values)) == 1:
        return Const(dtype, values[0])
    return Apply("vector", dtype.with_lanes(len(values)), *(Const(dtype, each) for each in values))


def picked_lanes(lanes: Iterable[tuple[Expr, int]]) -> Expr:
    """A vector made of one lane of each of some vectors, which have one dtype."""
    sources: list[Expr] = []
    starts: dict[int, int] = {}
    picks = []
    for source, lane in lanes:
        if id(source) not in starts:
            starts[id(source)] = len(sources) * source.dtype.lanes
            sources.append(source)
        picks.append(starts[id(source)] + lane)
    return Shuffle(sources, tuple(picks))


def is_widening(node: Expr) -> bool:
    """Whether `node` converts integers of 8 or 16 bits to a wider type."""
    source = node.operands[0].dtype if operator_of(node) == "cast" else node.dtype
    return source.is_integer and source.bits <= 16 and source.bits < node.dtype.bits


def split_gather(index: Expr) -> tuple[Expr, Expr] | None:
    """The scalar base and the steps from it, of an index that `shape_gathers` has shaped."""
    if operator_of(index) != "add" or operator_of(index.operands[0]) != "broadcast":
        return None
    (base,), steps = index.operands[0].operands, index.operands[1]
    if not (steps.variables or steps.reads_memory):
        return None
    is_narrow = operator_of(steps) == "cast" and steps.operands[0].dtype.scalar is INT32
    return base, steps.operands[0] if is_narrow else steps


def is_resampling(gather: Load, is_scratch: bool) -> bool:
    """Whether the lanes may well be near each other, and in order, as when a row is resized.

    Their steps are not scaled much. They come from a formula, from a table that serves many rows,
    or from a table of indices into a scratch buffer that may hold one row.
    """
    (index,), size = gather.indices, gather.buffer.size()
    is_row = is_scratch and isinstance(size, Const) and int(size) <= _LONGEST_ROW
    for table in memory_nodes([index]):
        is_own = (
            isinstance(table, Load) and table.dtype.lanes > 1 and table.variables >= index.variables
        )
        if is_own and not (is_row and table.dtype.is_integer and table.dtype.bits >= 32):
            return False
    terms = post_order([index], lambda node: operator_of(node) in ("add", "min", "max", "cast"))
    products = (node for node in terms if operator_of(node) == "mul" and node.dtype.is_integer)
    factors = (x.operands[1] for x in products if operator_of(x.operands[1]) == "broadcast")
    return all(factor is constant(factor.dtype, 2) for factor in factors)


def fits_in_int32(low: int | None, high: int | None) -> bool:
    least, greatest = INT32.limits
    return low is not None and high is not None and least <= low and high <= greatest


class Pattern(NamedTuple):
    base: Expr
    offsets: tuple[int, ...]

    @staticmethod
    def of(index: Expr) -> Pattern | None:
        """The inverse of `to_expr`. A scalar is a pattern of one lane."""
        lanes, operator = index.dtype.lanes, operator_of(index)
        if lanes == 1:
            return Pattern(index, (0,))
        if operator == "broadcast":
            return Pattern(index.operands[0], (0,) * lanes)
        if operator == "ramp" and isinstance(stride := index.operands[1], Const):
            return Pattern(index.operands[0], tuple(int(stride) * lane for lane in range(lanes)))
        if operator == "add" and list(map(operator_of, index.operands)) == ["broadcast", "vector"]:
            offsets = [int(each) for each in index.operands[1].operands if isinstance(each, Const)]
            if len(offsets) == lanes:
                return Pattern(index.operands[0].operands[0], tuple(offsets))
        return None

    def to_expr(self) -> Expr:
        lanes, first = len(self.offsets), self.offsets[0]
        stride = self.offsets[1] - first
        if all(offset == first + stride * lane for lane, offset in enumerate(self.offsets)):
            base = self.base + first if first else self.base
            return Apply("ramp", INDEX.with_lanes(lanes), base, index_constant(stride))
        return apply("add", broadcast(self.base, lanes), constant_vector(INDEX, self.offsets))

    def plus(self, other: Pattern, sign: int = 1) -> Pattern:
        offsets = (a + sign * b for a, b in zip(self.offsets, other.offsets, strict=True))
        return Pattern(binary("add" if sign == 1 else "sub", self.base, other.base), tuple(offsets))

    def times(self, factor: int) -> Pattern:
        return Pattern(self.base * factor, tuple(offset * factor for offset in self.offsets))

    def wrapped_to(self, dtype: DType) -> Expr:
        """The lanes as integers of `dtype`, in which the sum wraps just as its terms do."""
        return binary("add", cast(self.base, dtype), constant_vector(dtype, self.offsets))

    def divided_by(self, divisor: int, analyzer: Analyzer) -> tuple[Pattern, Pattern] | None:
        """The floored quotient and remainder, if the lanes carry into the quotient alike."""
        form = affine(self.base)
        alignment = gcd(divisor, *(coefficient for _, coefficient in form.terms))
        shifted = [form.constant % alignment + offset for offset in self.offsets]
        base = self.base - form.constant % alignment
        if alignment == divisor:
            quotients, remainders = zip(*(divmod(each, divisor) for each in shifted), strict=True)
            quotient = analyzer.simplify(base // divisor)
            return Pattern(quotient, quotients), Pattern(index_constant(0), remainders)
        least = min(shifted) // alignment * alignment
        if max(shifted) - least >= alignment:
            return self.within_one_row(index_constant(divisor), analyzer)
        first = base + least
        quotient, remainder = analyzer.simplify_all([first // divisor, first % divisor])
        offsets = tuple(each - least for each in shifted)
        return Pattern(quotient, (0,) * len(offsets)), Pattern(remainder, offsets)

    def within_one_row(self, length: Expr, analyzer: Analyzer) -> tuple[Pattern, Pattern] | None:
        """The floored quotient and remainder, if all the lanes provably share the quotient."""
        least = min(self.offsets)
        first = self.base + least
        quotient, remainder = analyzer.simplify_all([first // length, first % length])
        offsets = tuple(offset - least for offset in self.offsets)
        if not analyzer.can_prove(remainder + max(offsets) < length):
            return None
        return Pattern(quotient, (0,) * len(offsets)), Pattern(remainder, offsets)

    def compared_with_zero(self, operator: str, analyzer: Analyzer) -> Expr | None:
        """The mask of a comparison, from 32-bit lanes, which are twice as fast."""
        low, high = min(self.offsets) - 1, max(self.offsets) + 1
        if not fits_in_int32(low, high):
            return None
        limit = analyzer.simplify(-self.base)
        least, greatest = analyzer.constant_bounds(limit)
        if least is not None and least == greatest:
            holds = [int(COMPARISONS[operator](offset, least)) for offset in self.offsets]
            return constant_vector(BOOL, holds)
        if not fits_in_int32(least, greatest):
            limit = binary("min", binary("max", limit, low), high)
        return binary(operator, constant_vector(INT32, self.offsets), cast(limit, INT32))

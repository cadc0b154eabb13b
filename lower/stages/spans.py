"""The box that an attached stage computes, and the storage that holds it."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from ...ir.arith.affine import affine
from ...ir.arith.analyzer import Analyzer
from ...ir.arith.borders import straightened
from ...ir.arith.interval import Interval
from ...ir.expr import ONE, ZERO, Const, Expr, Var, index_constant, operator_of
from ...ir.operators import all_of, binary, select
from ...schedule.relations import non_negative
from ...schedule.scans import Series

# With a symbolic shape, a bound above this is more likely a dtype's limit than a tile's size.
_LARGEST_USEFUL_BOUND = 1 << 16
_DIFFERENCE_OF_QUOTIENTS = [("floordiv", -1), ("floordiv", 1)]


@dataclass(frozen=True, eq=False)
class Span:
    """One dimension of a box: `count` elements from `origin`, less those outside the tensor.

    Loops are laid out for `extent`, which is at least `count` and a constant where possible.
    Element i is stored at i - `base`, or at i % `size` if the span is folded. `size` does not
    depend on any loop, so the storage may be allocated at any level. With `limits`, only the
    elements in range(*limits) are computed. In a folded span, the elements that are `kept` have
    places of their own, after the ring that the others share.
    """

    origin: Expr
    count: Expr
    extent: Expr
    base: Expr
    size: Expr
    folded: bool = False
    limits: tuple[Expr, Expr] | None = None
    kept: tuple[Series, ...] = ()
    shift: Expr = ZERO  # added to an index before it is folded

    @property
    def ring(self) -> Expr:
        if not self.kept:
            return self.size
        return affine(self.size - sum((series.size for series in self.kept), ZERO)).to_expr()

    def is_whole(self, shape: Expr) -> bool:
        return self.origin is ZERO and self.count is shape and self.extent is shape

    def from_element(self, first: Expr) -> Span:
        """The same storage, for a tensor whose element 0 is element `first` of this one."""
        if self.folded:
            return replace(self, shift=self.shift + first)
        return replace(self, base=self.base - first)

    def position(self, index: Expr) -> Expr:
        """Where an element is stored."""
        if not self.folded:
            return index - self.base
        start, index = self.ring, index + self.shift
        position = ZERO if start is ONE else index % start
        for first, stride, size in self.kept:
            place = (index - first) // stride
            is_kept = all_of([((index - first) % stride).equal(ZERO), place >= ZERO, place < size])
            position, start = select(is_kept, start + place, position), start + size
        return position


def whole_span(shape: Expr) -> Span:
    return Span(ZERO, shape, shape, ZERO, shape)


def _largest(count: Expr, analyzer: Analyzer) -> int | None:
    """A bound on a count, which may be that of the rows that a run of a fused loop touches."""
    bound, form = analyzer.constant_bounds(count)[1], affine(count)
    quotients = sorted(form.terms, key=lambda term: term[1])
    if [(operator_of(atom), scale) for atom, scale in quotients] != _DIFFERENCE_OF_QUOTIENTS:
        return bound
    (low, divisor), (high, other) = (atom.operands for atom, _ in quotients)
    run = analyzer.constant_bounds(high - low)[1]
    if run is None or other is not divisor or not isinstance(divisor, Const) or divisor.value < 1:
        return bound
    rows = int(-(-run // divisor.value) + form.constant)
    return rows if bound is None else min(rows, bound)


def fit_span(needed: Interval, shape: Expr, analyzer: Analyzer, loops: Set[Var]) -> Span:
    """The span that covers `needed`, where `loops` are the variables of all loops."""
    last = shape - ONE
    low = ZERO if needed.low is None else needed.low
    high = last if needed.high is None else needed.high
    count = analyzer.simplify(high - low + ONE)
    whole = whole_span(shape)
    if loops.isdisjoint(count.variables):
        if analyzer.can_prove(count >= shape):
            return whole
        count = non_negative(count, Analyzer())
        return Span(low, count, count, low, count)
    if analyzer.can_prove(low <= ZERO) and analyzer.can_prove(high >= last):
        return whole
    bound = _largest(count, analyzer)
    limit = shape.value if isinstance(shape, Const) else _LARGEST_USEFUL_BOUND
    # A box that follows a clamp or a mirror moves evenly if it may stick out of the tensor.
    if even := straightened(low, high, analyzer, loops.__contains__):
        start, width = even
        if width < (limit if bound is None else min(bound, limit)):
            size = index_constant(width)
            return Span(start, size, size, start, size)
    if bound is not None and bound < limit:
        size = index_constant(max(bound, 0))
        return Span(low, count, size, low, size)
    low, high = analyzer.simplify_all([binary("max", low, ZERO), binary("min", high, last)])
    count = non_negative(analyzer.simplify(high - low + ONE), analyzer)
    return Span(low, count, count, ZERO, shape)


def within_tensor(spans: Sequence[Span], whole: Sequence[Span], analyzer: Analyzer) -> list[Span]:
    """The spans, with no more storage than the tensor has along each dimension.

    A tile of 4,096 rows of unknown length must not take room for them all if there is only one.
    Storage of a constant size is left alone, since it may live in registers or on the stack.
    """
    if all(isinstance(span.size, Const) for span in spans):
        return list(spans)

    def trimmed(span: Span, shape: Expr) -> Span:
        is_tile = isinstance(span.size, Const) and span.size.value > 1 and not span.folded
        if not is_tile or isinstance(shape, Const) or not analyzer.can_prove(span.base >= ZERO):
            return span
        return replace(span, size=binary("min", span.size, shape))

    return [trimmed(span, each.size) for span, each in zip(spans, whole, strict=True)]

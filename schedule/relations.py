"""How a stage's loops derive from its operation's axes, and the arithmetic along those links.

A *position* counts an axis's iterations from zero. All expressions here have dtype `index`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ..ir.arith.analyzer import Analyzer
from ..ir.errors import Location
from ..ir.expr import ONE, ZERO, Const, Expr, Var
from ..ir.operators import as_expr, binary
from ..ir.tensor import IterVar, spatial_axis

Tail = Literal["auto", "guard", "partition", "pad", "shift", "balance", "round_up"]
# Fusing the parts of a split doubles the name.
_LONGEST_NAME = 200


@dataclass(frozen=True, eq=False)
class Split:
    """parent = outer * (extent of inner) + inner. One of `factor` and `nparts` is given."""

    parent: IterVar
    outer: IterVar
    inner: IterVar
    factor: Expr | None
    nparts: Expr | None = None
    tail: Tail = "auto"
    location: Location | None = None
    # A layout keeps its factor even where that is more than the extent.
    exact: bool = False

    @property
    def sources(self) -> tuple[IterVar, ...]:
        return (self.parent,)

    @property
    def results(self) -> tuple[IterVar, ...]:
        return (self.outer, self.inner)


@dataclass(frozen=True, eq=False)
class Fuse:
    """fused = outer * (extent of inner) + inner."""

    outer: IterVar
    inner: IterVar
    fused: IterVar

    @property
    def sources(self) -> tuple[IterVar, ...]:
        return (self.outer, self.inner)

    @property
    def results(self) -> tuple[IterVar, ...]:
        return (self.fused,)


@dataclass(frozen=True, eq=False)
class Singleton:
    """A loop of one iteration."""

    iter: IterVar

    @property
    def sources(self) -> tuple[IterVar, ...]:
        return ()

    @property
    def results(self) -> tuple[IterVar, ...]:
        return (self.iter,)


Relation = Split | Fuse | Singleton


def split_axis(
    parent: IterVar,
    factor: Expr | None,
    nparts: Expr | None = None,
    tail: Tail = "auto",
    location: Location | None = None,
) -> Split:
    outer, inner = (
        IterVar(None, Var(f"{parent.name}.{part}", parent.dtype), parent.iter_type)
        for part in ("outer", "inner")
    )
    return Split(parent, outer, inner, factor, nparts, tail, location)


def fuse_axes(outer: IterVar, inner: IterVar) -> Fuse:
    var = Var(f"{outer.name}.{inner.name}"[:_LONGEST_NAME] + ".fused", outer.dtype)
    return Fuse(outer, inner, IterVar(None, var, max(outer.iter_type, inner.iter_type)))


def unit_loop() -> Singleton:
    return Singleton(spatial_axis("singleton", as_expr(1)))


def with_relation(leaves: Sequence[IterVar], relation: Relation) -> list[IterVar]:
    """The loops, with the relation's results in place of its sources, which are adjacent."""
    sources = relation.sources
    place = leaves.index(sources[0]) if sources else 0
    return [*leaves[:place], *relation.results, *leaves[place + len(sources) :]]


def ceiling_quotient(dividend: Expr, divisor: Expr) -> Expr:
    return (dividend + (divisor - ONE)) // divisor


def non_negative(extent: Expr, analyzer: Analyzer) -> Expr:
    if isinstance(extent, Const):
        return extent if extent.value >= 0 else ZERO
    return analyzer.simplify(binary("max", extent, ZERO))


def derive_extents(
    relations: Iterable[Relation], roots: Mapping[IterVar, Expr], analyzer: Analyzer
) -> dict[IterVar, Expr]:
    """The extent of every axis, from those of the operation's own."""
    extents = dict(roots)
    for relation in relations:
        if not all(source in extents for source in relation.sources):
            continue
        if isinstance(relation, Split):
            outer, inner = _split_extents(relation, extents[relation.parent], analyzer)
            extents[relation.outer], extents[relation.inner] = outer, inner
        elif isinstance(relation, Fuse):
            # Two negative extents mean no iterations, though their product is positive.
            outer, inner = (non_negative(extents[axis], analyzer) for axis in relation.sources)
            extents[relation.fused] = analyzer.simplify(outer * inner)
        else:
            extents[relation.iter] = ONE
    return extents


def _split_extents(split: Split, extent: Expr, analyzer: Analyzer) -> tuple[Expr, Expr]:
    given = split.nparts if split.factor is None else split.factor
    assert given is not None
    keeps_size = split.exact or split.tail == "round_up"
    if isinstance(extent, Const) and isinstance(given, Const) and not keeps_size:
        given = given if given.value <= extent.value else binary("max", extent, ONE)
    other = analyzer.simplify(ceiling_quotient(extent, given))
    if split.factor is None:
        return given, other
    if split.tail == "balance":
        given = analyzer.simplify(ceiling_quotient(extent, binary("max", other, ONE)))
    return other, given


def compose_positions(
    relations: Sequence[Relation],
    extents: Mapping[IterVar, Expr],
    known: Mapping[IterVar, Expr],
    *,
    shift: bool = False,
    clamped: Collection[Split] = (),
) -> tuple[dict[IterVar, Expr], dict[Split, Expr]]:
    """The positions that follow from `known` ones, and for each split the condition under which
    its parent is in range.

    With `shift`, a split whose tail is "shift" moves its last tile back inside the parent. The
    parent of a `clamped` split stops at its last position.
    """
    positions = dict(known)
    conditions: dict[Split, Expr] = {}
    for relation in reversed(relations):
        if not all(result in positions for result in relation.results):
            continue
        if isinstance(relation, Fuse):
            fused, extent = positions[relation.fused], extents[relation.inner]
            # The overrun of a later split must not reach the next row, as of a scan's state.
            is_single = extents[relation.outer] is ONE
            positions.setdefault(relation.outer, ZERO if is_single else fused // extent)
            positions.setdefault(relation.inner, fused % extent)
        elif isinstance(relation, Split) and relation.parent not in positions:
            extent, width = extents[relation.parent], extents[relation.inner]
            base = positions[relation.outer] * width
            if shift and relation.tail == "shift":
                base = binary("min", base, binary("max", extent - width, ZERO))
            position = base + positions[relation.inner]
            conditions[relation] = position < extent
            if relation in clamped:
                position = binary("min", position, extent - ONE)
            positions[relation.parent] = position
    return positions, conditions


def decompose_positions(
    relations: Iterable[Relation], extents: Mapping[IterVar, Expr], roots: Mapping[IterVar, Expr]
) -> dict[IterVar, Expr]:
    """The position of every derived axis, from those of the operation's own."""
    positions = dict(roots)
    for relation in relations:
        if not all(source in positions for source in relation.sources):
            continue
        if isinstance(relation, Split):
            parent, width = positions[relation.parent], extents[relation.inner]
            positions[relation.outer], positions[relation.inner] = parent // width, parent % width
        elif isinstance(relation, Fuse):
            outer, inner = positions[relation.outer], positions[relation.inner]
            positions[relation.fused] = outer * extents[relation.inner] + inner
        else:
            positions[relation.iter] = ZERO
    return positions


def find_roots(
    relations: Iterable[Relation], roots: Iterable[IterVar]
) -> dict[IterVar, frozenset[IterVar]]:
    """For every axis, the operation's axes that it is made from."""
    found = {root: frozenset([root]) for root in roots}
    for relation in relations:
        sources = frozenset(root for source in relation.sources for root in found[source])
        found.update(dict.fromkeys(relation.results, sources))
    return found


def find_leaves(
    relations: Sequence[Relation], leaves: Sequence[IterVar]
) -> dict[IterVar, frozenset[int]]:
    """For every axis, the places in `leaves` of the loops that its position depends on."""
    found = {leaf: frozenset([place]) for place, leaf in enumerate(leaves)}
    for relation in reversed(relations):
        results = frozenset(place for result in relation.results for place in found[result])
        found.update(dict.fromkeys(relation.sources, results))
    return found

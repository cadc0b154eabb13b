"""`rectangularize`: a reduction's bounds as fixed ranges and one condition on its indices.

A range that depends on other axes, a `where` and a term `if_then_else(condition, x, identity)` all
say which points count. Packs and register tiles need fixed ranges, and lowering finds the loops'
bounds again from the condition.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ..ir.arith.affine import affine
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.conditions import flatten, negate
from ..ir.arith.interval import Interval, relax
from ..ir.arith.solve import inequalities, solve_for
from ..ir.definition import Definition, Dimension
from ..ir.expr import ONE, TRUE, ZERO, Const, Expr, TensorLoad, Var, operator_of
from ..ir.operation import ComputeOp
from ..ir.operators import all_of
from ..ir.traverse import substitute, substitute_all
from . import rewriting
from .reassociation import is_plain

if TYPE_CHECKING:
    from .stage import Stage

# A range that starts no later than this is extended to 0, which keeps its vectors aligned.
_LONGEST_EXTENSION = 8
# A band this narrow is taken to be shorter than a range of unknown length.
_NARROW_BAND = 64


class Band(NamedTuple):
    """A range of fixed width, whose start follows other axes."""

    start: Expr
    width: Expr


def reduce_dimensions(definition: Definition) -> Sequence[Dimension]:
    return definition.domain[len(definition.elements) :]


def has_varying_bounds(dimension: Dimension, definition: Definition) -> bool:
    used = dimension.start.variables | dimension.extent.variables
    return any(each.var in used for each in definition.domain)


def _chosen_side(term: Expr, identity: Expr) -> tuple[Expr, Expr] | None:
    """The index condition under which `term` is not the identity, and its value there."""
    if operator_of(term) not in ("select", "if_then_else"):
        return None
    condition, taken, otherwise = term.operands
    if condition.reads_memory or condition.dtype.lanes > 1:
        return None
    if otherwise is identity:
        return condition, taken
    return (negate(condition), otherwise) if taken is identity else None


def _masked_by_producer(term: Expr, identity: Expr) -> Expr | None:
    """The condition under which a read of a masked tensor, such as a triangle, is not the identity.

    A padded tensor does not count: its border is too thin to be worth a condition.
    """
    if not isinstance(term, TensorLoad) or not isinstance(op := term.tensor.op, ComputeOp):
        return None
    if op.reduction is not None or any(index.reads_memory for index in term.operands):
        return None
    side = _chosen_side(op.definition.values[term.tensor.value_index], identity)
    indices = {x.var: index for x, index in zip(op.definition.domain, term.operands, strict=True)}
    parts = inequalities(side[0]) if side else []
    coupling = [part for part in parts if len(part.variables & indices.keys()) > 1]
    return substitute(all_of(coupling), indices) if coupling else None


def with_terms_as_conditions(definition: Definition) -> Definition:
    """The definition without the terms that an index condition makes the identity."""
    reducer = definition.reducer
    assert reducer is not None
    identities = reducer.identity_element
    # Only a fold that starts from the identity is sure not to change by meeting it again.
    if not is_plain(reducer) or not rewriting.are_same(definition.initial, identities):
        return definition
    values, found = definition.values, []
    while True:
        sides = [side for side in map(_chosen_side, values, identities) if side is not None]
        if len(sides) < len(values) or any(side[0] is not sides[0][0] for side in sides):
            break
        found.append(sides[0][0])
        values = tuple(value for _, value in sides)
    if len(values) == 1 and (mask := _masked_by_producer(values[0], identities[0])) is not None:
        known = {id(part) for part in inequalities(definition.condition)}
        found += [part for part in inequalities(mask) if id(part) not in known]
    if not found:
        return definition
    return replace(definition, values=values, condition=all_of([definition.condition, *found]))


def _limits(dimension: Dimension) -> tuple[list[Expr], list[Expr]]:
    """The inclusive lower and upper bounds that a range sets on its axis."""
    last = Analyzer().simplify(dimension.start + dimension.extent - ONE)
    var = dimension.var
    parts = inequalities(all_of([var >= dimension.start, var <= last]))
    solved = [each for part in parts if (each := solve_for(var, part, Analyzer())) is not None]
    lows = [each.low for each in solved if each.low is not None]
    highs = [each.high for each in solved if each.high is not None]
    return lows or flatten("max", dimension.start), highs or flatten("min", last)


def find_band(dimension: Dimension, definition: Definition) -> Band | None:
    """The narrowest band that the range and the condition confine a reduce axis to."""
    place = definition.domain.index(dimension)
    axes = {each.var for each in definition.domain}
    later = {each.var for each in definition.domain[place + 1 :]}
    own_lows, own_highs = _limits(dimension)
    lows, highs = list(own_lows), list(own_highs)
    for part in inequalities(definition.condition):
        if dimension.var in part.variables and later.isdisjoint(part.variables):
            low, high = solve_for(dimension.var, part, Analyzer()) or (None, None)
            lows += [] if low is None else [low]
            highs += [] if high is None else [high]
    fixed = [
        (low, width)
        for low in lows
        for high in highs
        if axes.isdisjoint((width := (affine(high) - affine(low) + 1).to_expr()).variables)
    ]
    known = [(low, width) for low, width in fixed if isinstance(width, Const)]
    # Of equal widths, one that stands still comes first.
    known.sort(key=lambda pair: (affine(pair[1]).constant, not axes.isdisjoint(pair[0].variables)))
    is_narrow = bool(known) and affine(known[0][1]).constant <= _NARROW_BAND
    if known and (is_narrow or len(known) == len(fixed) or isinstance(dimension.extent, Const)):
        low, width = known[0]
    elif fixed:
        low, width = fixed[0]  # the range's own bounds, if they are a pair
    else:
        return None
    return None if axes.isdisjoint(low.variables) else Band(low, width)


def _hull(dimension: Dimension, ranges: Mapping[Var, Interval]) -> Band | None:
    low = relax(dimension.start, ranges, Analyzer()).low
    stop = relax(dimension.start + dimension.extent, ranges, Analyzer()).high
    if low is None or stop is None:
        return None
    if isinstance(low, Const) and 0 < low.value <= _LONGEST_EXTENSION:
        low = ZERO
    return Band(low, Analyzer().simplify(stop - low))


def rectangular(op: ComputeOp, bands: bool) -> ComputeOp | None:
    """The same reduction over fixed ranges, or None if a range has no bound that is fixed."""
    definition = with_terms_as_conditions(op.definition)
    ranges = {each.var: Interval(ZERO, each.extent - ONE) for each in definition.elements}
    axes, limits = [], []
    moved: dict[Var, Expr] = {}
    for each in reduce_dimensions(definition):
        if each.start.reads_memory or each.extent.reads_memory:
            return None
        band = find_band(each, definition) if bands else None
        if band is None and not has_varying_bounds(each, definition):
            axes.append(each.axis)
        elif (band := band or _hull(each, ranges)) is None:
            return None
        else:
            axes.append(rewriting.new_axis(each.axis.name, band.width, each.axis.iter_type))
            moved[each.var] = substitute(band.start, moved) + axes[-1].var.index
            limits += [each.var >= each.start, each.var < each.start + each.extent]
        ranges[each.var] = Interval(each.start, each.start + each.extent - ONE)
    given, *values = substitute_all([definition.condition, *definition.values], moved)
    known = rewriting.within([*op.axis, *axes])
    inside = known.simplify(all_of(inequalities(substitute(all_of(limits), moved))))
    parts = inequalities(given)
    on_indices = known.simplify(all_of([inside, *(x for x in parts if not x.reads_memory)]))
    on_data = all_of(part for part in parts if part.reads_memory)
    if on_data is not TRUE:  # its reads are safe only inside the original ranges
        on_data = rewriting.only_where(inside, on_data)
    condition = all_of([on_indices, on_data])
    return rewriting.with_domain(op, axes, values, condition)


def rectangularize(stage: Stage, bands: bool) -> None:
    op = rewriting.unscheduled_reduction(stage, "rectangularize")
    assert isinstance(op, ComputeOp)
    result = rectangular(op, bands)
    if result is None:
        reason = "the bounds of a reduce axis depend on data, or have no fixed limit"
        stage.refuse("rectangularize", reason, "leave this reduction as it is")
    stage.replace_op(result, keep_loops=False)
    stage.aliases = dict(zip(op.reduce_axis, result.reduce_axis, strict=True))

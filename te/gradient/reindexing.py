"""Changes of variables that turn a contribution from a scatter into a gather.

Afterwards the domain is a box, and the variables that the index uses can be read back from the
index. The others are summed over. Windows that overlap, as in `x = stride * o + k`, become
`x = stride * u + phase` with a sum over `t`, where `o = u - t` and `k = stride * t + phase`: the
sum has no division in it, and visits only the taps that reach x.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...ir.arith.affine import affine, constant_difference, linear_in
from ...ir.arith.analyzer import Analyzer
from ...ir.arith.solve import conjuncts, solve_for
from ...ir.expr import FALSE, ONE, ZERO, Const, Expr, Var, apply, index_constant, operator_of
from ...ir.indexing import to_index
from ...ir.traverse import post_order, substitute
from .contributions import Contribution, Guard, Span, variables, within

_MOST_CHANGES = 64
_MOST_PHASES = 16
# Phases share one stage, which pads the shorter ones, unless that multiplies the work by more.
_MOST_WASTE = 4 / 3
_ASSUMED_SIZE = index_constant(1009)


class Term(NamedTuple):
    span: Span
    stride: Expr


class Solution(NamedTuple):
    """For each dimension, in the order in which to solve them: its new variables, by stride."""

    contribution: Contribution
    steps: list[tuple[int, list[Term]]]


class _Irregular(Exception):
    """The index is not of a form that can be solved."""


def solve(contribution: Contribution, facts: Analyzer) -> list[Solution] | None:
    """Solutions whose sum is the contribution, or None if it has to be scattered."""
    solutions: list[Solution] = []
    try:
        pending = [(_boxed(contribution, facts), 0)]
        while pending:
            current, changes = pending.pop()
            if changes > _MOST_CHANGES or len(pending) + len(solutions) > _MOST_PHASES:
                return None
            if (tidy := _tidied(current, facts)) is None:
                continue
            result = _step(tidy, within(tidy.domain, facts), facts)
            if isinstance(result, Solution):
                solutions.append(result)
            else:
                pending += [(each, changes + 1) for each in reversed(result)]
    except _Irregular:
        return None
    return solutions


def _estimate(expr: Expr) -> int:
    value = Analyzer().simplify(substitute(expr, dict.fromkeys(expr.variables, _ASSUMED_SIZE)))
    return int(value) if isinstance(value, Const) else int(_ASSUMED_SIZE)


def size_of(extents: Iterable[Expr]) -> int:
    """The number of elements in a box, with a large number for each symbolic size."""
    return math.prod(max(_estimate(to_index(extent)), 0) for extent in extents)


def _count(extent: Expr, facts: Analyzer) -> Expr:
    return facts.simplify(apply("max", extent, ZERO))


def _boxed(contribution: Contribution, facts: Analyzer) -> Contribution:
    """The same sum over a box that starts at zero. Ranges that vary become guards."""
    axes, context = set(variables(contribution.domain)), facts
    values: dict[Var, Expr] = {}
    box, conditions = [], []
    for var, extent, start in contribution.domain:
        low, stop = start, start + extent
        if low.reads_memory or stop.reads_memory:
            raise _Irregular
        if axes & (low.variables | stop.variables):
            least, most = context.constant_bounds(low)[0], context.constant_bounds(stop)[1]
            if least is None or most is None:
                raise _Irregular
            conditions += [var >= low, var < stop]
            low, stop = index_constant(least), index_constant(most)
        context = context.with_range(var, start, start + extent)
        box.append(Span(var, _count(stop - low, facts)))
        if low is not ZERO:
            values[var] = var + low
    result = replace(contribution, guards=(*map(Guard, conditions), *contribution.guards))
    return replace(result.changed(values, []) if values else result, domain=tuple(box))


def _tidied(contribution: Contribution, facts: Analyzer) -> Contribution | None:
    """Simplified, in the smallest box that its guards are known to allow. None if it is empty."""
    while True:
        if any(span.extent is ZERO for span in contribution.domain):
            return None
        if units := {span.var: ZERO for span in contribution.domain if span.extent is ONE}:
            contribution = contribution.changed(units, [])
        context = within(contribution.domain, facts)
        guards = tuple(
            Guard(part, guard.protective)
            for guard in contribution.guards
            for part in conjuncts(context.simplify(guard.condition))
        )
        if any(guard.condition is FALSE for guard in guards):
            return None
        index = tuple(context.simplify_all(contribution.index))
        contribution = replace(contribution, index=index, guards=guards)
        if (narrower := _narrowed(contribution, facts)) is None:
            return contribution
        contribution = narrower


def _narrowed(contribution: Contribution, facts: Analyzer) -> Contribution | None:
    """With one guard on a single variable made a part of that variable's range."""
    for guard in contribution.guards:
        spans = [span for span in contribution.domain if span.var in guard.condition.variables]
        if len(spans) != 1 or not (bounds := solve_for(spans[0].var, guard.condition, facts)):
            continue
        var, extent, _ = spans[0]
        low = ZERO if bounds.low is None else bounds.low
        stop = extent if bounds.high is None else bounds.high + ONE
        if facts.can_prove(low >= ZERO) and facts.can_prove(stop <= extent):
            rest = replace(
                contribution, guards=tuple(x for x in contribution.guards if x is not guard)
            )
            return rest.changed({var: var + low}, [Span(var, _count(stop - low, facts))])
    return None


def _step(
    contribution: Contribution, context: Analyzer, facts: Analyzer
) -> Solution | list[Contribution]:
    """The solution, or else contributions that are nearer to having one."""
    if any(index.reads_memory for index in contribution.index):
        raise _Irregular
    if (undivided := _without_a_division(contribution, context, facts)) is not None:
        return [undivided]
    unknown = {span.var: span for span in contribution.domain}
    dimensions, steps = dict(enumerate(contribution.index)), []
    while dimensions:
        place = min(dimensions, key=lambda n: len(dimensions[n].variables & unknown.keys()))
        terms = _terms(dimensions.pop(place), list(unknown.values()))
        if (flipped := _flipped(contribution, terms, context)) is not None:
            return [flipped]
        reach: Expr = ZERO
        for span, stride in reversed(terms):
            if not context.can_prove(reach < stride):
                return list(_merged(contribution, terms, facts))
            reach = reach + stride * (span.extent - ONE)
            del unknown[span.var]
        steps.append((place, terms))
    return Solution(contribution, steps)


def _terms(index: Expr, spans: Sequence[Span]) -> list[Term]:
    """The spans that a linear index follows, from the largest stride to the smallest."""
    terms, axes = [], set(variables(spans))
    for span in spans:
        line = linear_in(index, span.var)
        if line is None or axes & line[1].variables:
            raise _Irregular
        if line[1] is not ZERO:
            terms.append(Term(span, line[1]))
    return sorted(terms, key=lambda term: -abs(_estimate(term.stride)))


def _flipped(
    contribution: Contribution, terms: Sequence[Term], context: Analyzer
) -> Contribution | None:
    for span, stride in terms:
        if context.can_prove(stride < ZERO):
            return contribution.changed({span.var: span.extent - ONE - span.var}, [span])
        if not context.can_prove(stride > ZERO):
            raise _Irregular
    return None


def _without_a_division(
    contribution: Contribution, context: Analyzer, facts: Analyzer
) -> Contribution | None:
    """With one dividend in the index made a quotient and a remainder, which are new variables."""
    axes = set(variables(contribution.domain))
    divisions = [
        node
        for node in post_order(contribution.index)
        if operator_of(node) in ("floordiv", "floormod") and axes & node.variables
    ]
    if not divisions:
        return None
    # The first is innermost. Of the divisions of one value, the coarsest goes first.
    dividend = divisions[0].operands[0]
    divisors = [node.operands[1] for node in divisions if node.operands[0] is dividend]
    divisor = max(divisors, key=_estimate)
    if axes & divisor.variables or not context.can_prove(divisor > ZERO):
        raise _Irregular
    if not (terms := _terms(dividend, contribution.domain)):
        raise _Irregular
    if (flipped := _flipped(contribution, terms, context)) is not None:
        return flipped
    count: Expr = ONE
    for span, stride in reversed(terms):
        if constant_difference(stride, count) != 0:
            raise _Irregular
        count = count * span.extent
    offset = substitute(dividend, {term.span.var: ZERO for term in terms})
    skipped, whole = facts.simplify_all([offset % divisor, affine(count).to_expr()])
    name = terms[0].span.var.name
    quotients = _count((skipped + whole + divisor - ONE) // divisor, facts)
    outer, inner = Span(Var(f"{name}.outer"), quotients), Span(Var(f"{name}.inner"), divisor)
    flat = outer.var * divisor + inner.var - skipped
    values = {span.var: flat // stride % span.extent for span, stride in terms[1:]}
    values[terms[0].span.var] = flat // terms[0].stride
    # The simplifier need not rediscover that these values add up to the dividend.
    changed = contribution.changed(values, [outer, inner], [flat >= ZERO, flat < whole])
    alone = {term.span.var: ZERO for term in terms[:-1]} | {terms[-1].span.var: flat}
    is_inside = _only_inside(contribution.index, dividend, terms)
    index = tuple(substitute(each, alone) for each in contribution.index)
    return replace(changed, index=index) if is_inside else changed


def _only_inside(index: Sequence[Expr], dividend: Expr, terms: Sequence[Term]) -> bool:
    used = {id(node) for node in post_order(index, lambda node: node is not dividend)}
    return not any(id(term.span.var) in used for term in terms)


def _merged(
    contribution: Contribution, terms: Sequence[Term], facts: Analyzer
) -> Iterator[Contribution]:
    """With the longest of some overlapping terms, and another, made one."""
    position, *rest = sorted(terms, key=lambda term: -_estimate(term.span.extent))
    tap = min(rest, key=lambda term: _estimate(term.stride))
    if not (isinstance(position.stride, Const) and isinstance(tap.stride, Const)):
        raise _Irregular
    common = math.gcd(position.stride.value, tap.stride.value)
    stride, dilation = position.stride.value // common, tap.stride.value // common
    (o, positions, _), (k, taps, _) = position.span, tap.span

    def with_phase(phase: Expr, count: Expr, spans: list[Span]) -> Contribution:
        steps = Span(Var(k.name), _count((count + (stride - 1)) // stride, facts))
        reach = _count(positions + (steps.extent - ONE) * dilation, facts)
        merged = Span(Var(o.name), reach)
        # Steps count down, so that the sum reads its window forwards.
        step = steps.extent - ONE - steps.var
        values = {o: merged.var - step * dilation, k: step * stride + phase}
        inside = [values[o] >= ZERO, values[o] < positions, values[k] < taps]
        changed = contribution.changed({o: values[o]}, [*spans, merged])
        return changed.changed({k: values[k]}, [steps], inside)

    if stride == 1:
        yield with_phase(ZERO, taps, [])
    elif dilation == 1 and not _is_wasteful(contribution, taps, stride):
        phase = Span(Var(f"{k.name}.phase"), index_constant(stride))
        yield with_phase(phase.var, taps, [phase])
    elif stride <= _MOST_PHASES:
        yield from (with_phase(index_constant(n), taps - n, []) for n in range(stride))
    else:
        raise _Irregular


def _is_wasteful(contribution: Contribution, taps: Expr, stride: int) -> bool:
    """Whether to give each phase a stage. Other dimensions are taken to be like this one."""
    if not isinstance(taps, Const):
        return False
    axes = set(variables(contribution.domain))
    windows = sum(len(axes & index.variables) > 1 for index in contribution.index)
    padded = -(-taps.value // stride) * stride
    return bool((padded / taps.value) ** 2 > _MOST_WASTE and stride**windows <= _MOST_PHASES)

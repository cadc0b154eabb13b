"""Skipping the work at which a reduction's index condition fails throughout.

The update itself stays under the exact condition. What is added here only follows from it: guards
at outer levels, which later become loop bounds, and guards on the packs of a block.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...ir.arith.analyzer import Analyzer
from ...ir.arith.interval import Interval, holds_somewhere
from ...ir.arith.solve import inequalities, solve_for
from ...ir.expr import TRUE, Expr, Var
from ...ir.operators import all_of, binary
from ...ir.traverse import substitute
from .nest import Nest

# A shorter range is better computed whole, in loops of constant extent.
_SHORTEST_CUT = 32


def is_conditional(nest: Nest) -> bool:
    """Whether it has a condition, and no intrinsic that must match its loops as they are."""
    loops = nest.stage.loops
    is_replaced = loops.tensorization is not None or loops.fragments is not None
    return nest.definition.condition is not TRUE and not is_replaced


def holds_inside(nest: Nest, level: int) -> Expr:
    """A condition that fails only if no point counts while the loops inside `level` run."""
    if not is_conditional(nest):
        return TRUE
    ranges = nest.lockstep_ranges() | nest.loop_ranges(level)
    parts = inequalities(substitute(nest.definition.condition, nest.values))
    return all_of(holds_somewhere(x, ranges, nest.outside) for x in parts if not x.reads_memory)


def skipping_guards(nest: Nest) -> Iterator[tuple[Expr, int]]:
    """Conditions, each with its level, for the loops that follow the initialisation.

    A vectorized or unrolled loop has none inside it: a tile runs or is skipped as a whole.
    """
    if not is_conditional(nest) or nest.barrier >= len(nest.loops):
        return
    # Each bound is approximate, and the update must not run where a pack outside was skipped.
    for level in range(nest.barrier + 1):
        yield holds_inside(nest, level), nest.barrier + 1
    for level, loop in enumerate(nest.loops[nest.barrier : -1], nest.barrier + 1):
        if loop.emitted and loop.kind in ("serial", "parallel"):
            yield holds_inside(nest, level), level


def counted_ranges(
    nest: Nest, values: Mapping[Var, Expr], ranges: Mapping[Var, Interval], analyzer: Analyzer
) -> dict[Var, Interval]:
    """The `ranges` of a sweep, with each long reduce axis cut to where the condition can hold.

    A pack or a producer then covers a triangle or a band, as it would under a varying range.
    """
    condition, result = nest.definition.condition, dict(ranges)
    # What the condition itself reads is needed at every point, and a GPU's tiles have fixed sizes.
    if not is_conditional(nest) or condition.reads_memory or nest.lockstep_ranges():
        return result
    reduced = {each.var for each in nest.domain[len(nest.definition.elements) :]}
    swept = {var for each in reduced for var in values[each].variables}
    for part in inequalities(condition):
        moved = substitute(part, values)
        for var in (x for x in ranges if x in swept and not reduced.isdisjoint(part.variables)):
            low, high = result[var]
            if low is None or high is None or var not in moved.variables:
                continue
            if analyzer.can_prove(high - low < _SHORTEST_CUT):
                continue
            others = {x: ends for x, ends in ranges.items() if x is not var}
            limits = solve_for(var, holds_somewhere(moved, others, analyzer), analyzer)
            first, last = limits or (None, None)
            # A constant limit saves little, and would misalign the producer's vectors.
            if first is not None and first.variables:
                low = binary("max", low, first)
            if last is not None and last.variables:
                high = binary("min", high, last)
            result[var] = Interval(low, high)
    return result

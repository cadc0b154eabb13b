"""Skipping the work at which a reduction's index condition fails throughout.

The update itself stays under the exact condition. What is added here only follows from it: guards
at outer levels, which later become loop bounds, and guards on the packs of a block.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...ir.arith.interval import holds_somewhere
from ...ir.arith.solve import inequalities
from ...ir.expr import TRUE, Expr
from ...ir.operators import all_of
from ...ir.traverse import substitute
from .nest import Nest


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

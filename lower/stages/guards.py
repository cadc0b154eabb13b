"""The conditions that keep a node's loops inside its domain, each as far out as it can go."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...ir.arith.analyzer import Analyzer
from ...ir.arith.interval import holds_somewhere
from ...ir.arith.solve import conjuncts
from ...ir.expr import ZERO, Expr
from ...ir.statement import If, Statement
from ...ir.tensor import IterVar
from ...ir.traverse import substitute
from ...schedule.relations import Split
from .conditions import skipping_guards
from .nest import Loop, Nest


@dataclass(frozen=True, eq=False)
class Guard:
    condition: Expr
    level: int  # one more than the number of loops if it guards the innermost statement alone
    reduces: bool
    split: Split | None = None
    # A guard at an outer level skips the iterations in which its `source` fails throughout.
    source: Guard | None = None

    def around(self, body: Statement) -> Statement:
        return If(self.condition, body, likely=self.split is None or self.split.tail != "guard")


class Guards:
    """A nest's guards, and what is known at each of its levels."""

    def __init__(self, nest: Nest):
        self.nest = nest
        self.at: list[list[Guard]] = [[] for _ in range(len(nest.loops) + 2)]
        everywhere = nest.outside
        for loop in nest.loops:
            if loop.emitted and not loop.reduces:
                everywhere = everywhere.with_range(loop.var, ZERO, loop.extent)
        for guard in _exact_guards(nest):
            if not everywhere.can_prove(guard.condition):
                self._add(guard)
        for condition, level in skipping_guards(nest):
            self.at[level].append(Guard(condition, level, True))
        self.contexts: list[Analyzer] = []
        self._drop_implied()

    def _add(self, guard: Guard) -> None:
        nest = self.nest
        earliest = nest.barrier + 1 if guard.reduces else 0
        used = [n + 1 for n, loop in enumerate(nest.loops) if loop.var in guard.condition.variables]
        guard = replace(guard, level=max(guard.level, earliest, *used))
        self.at[guard.level].append(guard)
        if guard.condition.reads_memory:
            return
        for level in used[:-1]:
            if level >= earliest:
                somewhere = holds_somewhere(guard.condition, nest.loop_ranges(level), nest.outside)
                self.at[level].append(
                    replace(guard, condition=somewhere, level=level, source=guard)
                )

    def _drop_implied(self) -> None:
        nest = self.nest
        # Initialisation and write-back run without the reduce loops, so cannot rely on them.
        full = spatial = nest.outside
        for level, guards in enumerate(self.at):
            loop = nest.loops[level - 1] if 0 < level <= len(nest.loops) else None
            apart = level > nest.barrier and not nest.initializes_apart
            if loop is not None and loop.emitted:
                full = full.with_range(loop.var, ZERO, loop.extent)
                if apart and not loop.reduces:
                    spatial = spatial.with_range(loop.var, ZERO, loop.extent)
            kept = []
            for guard in guards:
                alone = apart and not guard.reduces
                if (spatial if alone else full).can_prove(guard.condition):
                    continue
                kept.append(guard)
                if alone:
                    spatial = spatial.assuming(guard.condition)
                # A padded tile runs its reduce loops without its spatial guards.
                if not (alone and nest.is_tiled):
                    full = full.assuming(guard.condition)
            if not apart:
                spatial = full
            self.at[level] = kept
            self.contexts.append(full)

    def spatial_nest(
        self, body: Statement, outermost: int | None = None, innermost: int | None = None
    ) -> Statement:
        """`body` inside the spatial loops and guards between two levels: by default, all that
        follow the nest's barrier."""
        nest = self.nest
        start = len(nest.loops) if innermost is None else innermost
        for level in range(start, nest.barrier if outermost is None else outermost, -1):
            body = guarded((guard for guard in self.at[level] if not guard.reduces), body)
            if not nest.loops[level - 1].reduces:
                body = nest.loops[level - 1].around(body)
        return body


def guarded(guards: Iterable[Guard], body: Statement) -> Statement:
    for guard in reversed(list(guards)):
        body = guard.around(body)
    return body


def inside(loops: Sequence[Loop], body: Statement) -> Statement:
    for loop in reversed(loops):
        body = loop.around(body)
    return body


def _exact_guards(nest: Nest) -> Iterator[Guard]:
    """Spatial ones first, and then in the order of the domain: a later one may read memory at
    an index that the earlier ones keep in range."""
    protects = any(x.start.reads_memory or x.extent.reads_memory for x in nest.domain)
    for condition in nest.forced if protects else ():
        yield Guard(condition, 0, True)
    for condition, level, reduces in nest.overhangs():
        yield Guard(condition, level, reduces)
    remainders = dict(nest.remainders)
    for place, each in enumerate(nest.domain):
        position, value = nest.positions[each.axis], nest.values[each.var]
        found: list[tuple[Expr, IterVar, Split | None]] = [
            (remainders.pop(split), split.parent, split)
            for split in list(remainders)
            if nest.leaves[split.parent] <= nest.leaves[each.axis]
        ]
        is_cut = place < len(nest.spans) and not nest.spans[place].is_whole(each.extent)
        if is_cut and not nest.fills_box:
            span = nest.spans[place]
            limits = [value >= ZERO, value < each.extent]
            if span.count is not span.extent:
                limits.append(position < span.count)
            found += [(condition, each.axis, None) for condition in limits]
        if place < len(nest.spans) and (ends := nest.spans[place].limits) is not None:
            found += [(value >= ends[0], each.axis, None), (value < ends[1], each.axis, None)]
        if each in nest.relaxed:
            found.append((position < each.extent, each.axis, None))
        for condition, axis, split in found:
            condition = substitute(condition, nest.values)
            level = max(nest.needs[each.var]) + 1 if condition.reads_memory else 0
            yield Guard(condition, level, axis.iter_type != IterVar.DataPar, split)
    for split, condition in remainders.items():
        yield Guard(condition, 0, False, split)
    for condition in conjuncts(nest.node.changes):
        yield Guard(substitute(condition, nest.values), 0, False)
    # Last and innermost, because the guards of a split usually imply them.
    for condition in () if protects else nest.forced:
        yield Guard(condition, len(nest.loops), True)

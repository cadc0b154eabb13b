"""The loops of one node: their variables and extents, and the value of each axis inside them.

Level n is the inside of the first n loops. A reduction starts at level `barrier`: the loops that
reduce within it, and every guard on a reduce axis, come after its initialisation.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...ir.arith.analyzer import Analyzer
from ...ir.arith.interval import Interval, relax
from ...ir.definition import Definition, Dimension
from ...ir.expr import ONE, ZERO, Const, Expr, TensorLoad, Var
from ...ir.operation import ComputeOp
from ...ir.operators import binary
from ...ir.statement import For, LoopKind, Origin, Statement
from ...ir.tensor import IterVar
from ...ir.traverse import rebuild, substitute, transform
from ...schedule.reassociation import REMEDY, Change, keeps_order, objection
from ...schedule.relations import Split, compose_positions, derive_extents, find_leaves, find_roots
from .graph import Node
from .spans import Span

# Partial results that a vectorized reduce axis may keep for the spatial loops inside it.
_LARGEST_IMPLIED_TILE = 256
_LARGEST_AUTOMATIC_UNROLL = 256


@dataclass(frozen=True, eq=False)
class Loop:
    axis: IterVar
    var: Var
    extent: Expr
    kind: LoopKind
    origin: Origin
    # A loop of one iteration is left out, so that long chains of attachments stay shallow.
    emitted: bool

    @property
    def position(self) -> Expr:
        return self.var if self.emitted else ZERO

    @property
    def reduces(self) -> bool:
        return self.axis.iter_type == IterVar.CommReduce

    def around(self, body: Statement) -> Statement:
        return (
            For(self.var, ZERO, self.extent, body, self.kind, self.origin) if self.emitted else body
        )


def zero_based(extent: Expr) -> Interval:
    return Interval(ZERO, None if extent.reads_memory else extent - ONE)


class Nest:
    # The places of the loops that no sweep runs through, because the hardware fixes them.
    pinned: frozenset[int] = frozenset()
    # Whether it writes all of its box, even the elements that lie outside its tensor.
    fills_box = False
    # The part of its result that it computes. For a compute, that is also its `spans`.
    box: Sequence[Span] = ()

    def __init__(self, node: Node, spans: Sequence[Span], outside: Analyzer, shared: Sequence[Var]):
        """`spans` restrict the first dimensions; `shared` are the first loops' variables."""
        assert node.definition is not None
        self.node, self.stage, self.spans, self.outside = node, node.stage, spans, outside
        self.leaves = find_leaves(self.stage.relations, self.stage.leaf_iter_vars)
        self.definition = self._with_direct_packs(node.definition)
        self.domain = self.definition.domain
        self.starts = [span.origin for span in spans] + [x.start for x in self.domain[len(spans) :]]
        # The dimensions whose loops run to a bound on their true extent, under a guard.
        self.relaxed: list[Dimension] = []
        self.extents = derive_extents(self.stage.relations, self._root_extents(), outside)
        loops = [
            self._loop(axis, shared[place:]) for place, axis in enumerate(self.stage.leaf_iter_vars)
        ]
        self.positions, self.remainders = self.compose({x.axis: x.position for x in loops})
        self.values = self.axis_values(self.positions, self.starts)
        self.loops = [replace(x, extent=substitute(x.extent, self.values)) for x in loops]
        # Guards on the reduce loops that were given one iteration where they might have none.
        self.forced: list[Expr] = []
        self._place_reduction()
        self._check_order()
        self._check_shifts()

    def _loop(self, axis: IterVar, shared: Sequence[Var]) -> Loop:
        plan = self.stage.loops
        kind, location = plan.kinds.get(axis, ("serial", None))
        var, extent = shared[0] if shared else Var(axis.name), self.extents[axis]
        emitted = bool(shared) or extent is not ONE
        return Loop(axis, var, extent, kind, Origin(self.node.name, location), emitted)

    def _with_direct_packs(self, definition: Definition) -> Definition:
        """Index each pack by the loops themselves, where they count as they did when it was made.

        The general form divides the axes again, which is right only inside the tail guards.
        """
        packs, relations = self.stage.loops.packs, self.stage.relations
        if not packs or any(isinstance(x, Split) and x.tail == "shift" for x in relations):
            return definition
        pairs = zip(definition.domain, self.spans, strict=False)
        cut = {each.axis for each, span in pairs if not span.is_whole(each.extent)}
        own = [each.axis for each in definition.domain]
        roots = find_roots(relations, own)

        def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
            if isinstance(node, TensorLoad) and node.tensor in packs:
                operands = [
                    index if axis in own or roots[axis] & cut else axis.var.index
                    for axis, index in zip(packs[node.tensor], operands, strict=True)
                ]
            return rebuild(node, operands)

        return definition.map(lambda exprs: transform(exprs, visit))

    def _root_extents(self) -> dict[IterVar, Expr]:
        extents: dict[IterVar, Expr] = {}
        ranges: dict[Var, Interval] = {}
        # For each dimension, the loops that fix its value.
        self.needs: dict[Var, frozenset[int]] = {}
        for place, each in enumerate(self.domain):
            extent = self.spans[place].extent if place < len(self.spans) else each.extent
            own, uses = self.leaves[each.axis], each.start.variables | extent.variables
            earlier = frozenset().union(*(self.needs[var] for var in uses if var in self.needs))
            self.needs[each.var] = own | earlier
            if extent.variables & ranges.keys() and max(earlier) >= min(own):
                bound = relax(extent, ranges, self.outside).high
                if bound is None:
                    self.node.refuse(
                        f"run axis {each.axis.name!r} outside or fused with the axes that bound it",
                        f"its extent `{extent}` has no upper bound without them",
                        "keep it inside those axes",
                        self.stage.origin_op.location,
                    )
                self.relaxed.append(each)
                extent = bound
            extents[each.axis] = extent
            start = self.starts[place]
            known = not (start.reads_memory or extent.reads_memory)
            ranges[each.var] = (
                Interval(start, start + extent - ONE) if known else Interval(None, None)
            )
        return extents

    def compose(
        self, known: Mapping[IterVar, Expr], clamped: Collection[Split] = ()
    ) -> tuple[dict[IterVar, Expr], dict[Split, Expr]]:
        relations = self.stage.relations
        return compose_positions(relations, self.extents, known, shift=True, clamped=clamped)

    def axis_values(
        self, positions: Mapping[IterVar, Expr], starts: Sequence[Expr]
    ) -> dict[Var, Expr]:
        """What the variables of the definition stand for, when the axes are at `positions`."""
        values = {axis.var.index: position for axis, position in positions.items()}
        for each, start in zip(self.domain, starts, strict=True):
            values[each.var] = start + positions[each.axis]
        # Bounds may use other axes, whose values may use such bounds in turn.
        variables = {each.var for each in self.domain}
        while any(not variables.isdisjoint(value.variables) for value in values.values()):
            values = {var: substitute(value, values) for var, value in values.items()}
        return values

    def _place_reduction(self) -> None:
        """Find where the reduction starts, and whether it accumulates in a tile."""
        loops, accumulator = self.loops, self.stage.loops.accumulator
        reducing = [place for place, loop in enumerate(loops) if loop.reduces]
        self.first_reduce = self.barrier = reducing[0] if reducing else len(loops)
        is_compute = isinstance(self.stage.op, ComputeOp)
        mixed = self.stage.mixed_axes() if is_compute and reducing else []
        self.initializes_apart = bool(mixed) or not is_compute
        if self.initializes_apart:
            self.barrier = 0
        vectors = [x for x in reducing if loops[x].kind == "vectorized" and loops[x].emitted]
        for place in vectors[:-1]:
            loops[place] = replace(loops[place], kind="serial")
        self.lanes = loops[vectors[-1]] if vectors else None
        self.is_tiled = bool(vectors) or accumulator is not None
        if not self.is_tiled:
            return
        location = accumulator.location if accumulator else loops[vectors[-1]].origin.location
        action = "accumulate in a tile" if accumulator else "vectorize a reduce axis"
        if mixed:
            reason = f"axis {mixed[0].name!r} fuses a spatial axis with a reduce axis"
            self.node.refuse(action, reason, "fuse axes of one kind", location)
        if accumulator is None:
            self.barrier = self._implied_tile_level(vectors[-1])
        else:
            axis = self.stage.current_loop(accumulator.axis)
            assert axis is not None
            self.barrier = self.stage.leaf_iter_vars.index(axis) + 1
            if vectors and vectors[-1] < self.barrier:
                reason = f"the vectorized axis {loops[vectors[-1]].axis.name!r} is outside it"
                self.node.refuse(action, reason, "put the tile further out", location)
        # Each element must meet a first and a last iteration of the reduce loops outside the tile.
        for place in reducing:
            loop = loops[place]
            if loop.extent.reads_memory and self._bound_by_reduce_loop(loop):
                reason = f"the bounds of {loop.axis.name!r} are read at another reduce axis"
                self.node.refuse(action, reason, "leave this reduction as it is", location)
            if place < self.barrier and not self.outside.can_prove(loop.extent >= ONE):
                self.forced.append(loop.var < loop.extent)
                loops[place] = replace(loop, extent=binary("max", loop.extent, ONE))

    def _check_order(self) -> None:
        """Refuse loops that fold a reducer in an order which changes its result."""
        if self.definition.reducer is None:
            return
        plan, loops = self.stage.loops, [x for x in self.loops if x.reduces and x.emitted]
        roots = [each.axis for each in self.domain if each.axis.iter_type == IterVar.CommReduce]
        is_scatter = not isinstance(self.stage.op, ComputeOp)
        concurrent = [
            x for x in loops if x.axis in plan.threads or x.kind in ("parallel", "vectorized")
        ]
        merges = any(x.reduces and x.emitted for x in self.loops[: self.barrier]) or any(
            value.reads_memory for value in self.definition.initial
        )
        change: Change
        location = self.stage.origin_op.location
        if concurrent:
            is_team = not is_scatter and all(x.axis in plan.threads for x in concurrent)
            change = "interleave" if is_team else "reorder"
            action = f"run the iterations of axis {concurrent[0].axis.name!r} side by side"
            location = concurrent[0].origin.location or location
        elif not keeps_order(roots, self.stage.relations, self.stage.leaf_iter_vars, self.extents):
            change, action = "reorder", "change the order of its reduce loops"
        elif plan.accumulator is not None and merges:
            change, action = "regroup", "accumulate part of the reduction in a tile"
            location = plan.accumulator.location
        else:
            return
        if reason := objection(self.definition, change):
            self.node.refuse(action, reason, REMEDY, location)

    def _bound_by_reduce_loop(self, loop: Loop) -> bool:
        outer = self.loops[: self.barrier]
        return any(each.reduces and each.var in loop.extent.variables for each in outer)

    def _implied_tile_level(self, vector: int) -> int:
        """The outermost level whose spatial loops make a small tile, but outside `vector`."""
        size, level = 1, len(self.loops)
        for place in reversed(range(self.first_reduce, len(self.loops))):
            loop = self.loops[place]
            if not loop.reduces:
                extent = loop.extent
                size *= extent.value if isinstance(extent, Const) else _LARGEST_IMPLIED_TILE + 1
            if size > _LARGEST_IMPLIED_TILE and place < vector:
                break
            if loop.reduces:
                level = place
        return level

    def _check_shifts(self) -> None:
        for split in self.remainders:
            if split.tail != "shift":
                continue
            whole = self.extents[split.outer] * self.extents[split.inner]
            if self.outside.can_prove(whole <= self.extents[split.parent]):
                continue
            action = f"shift the tail of axis {split.parent.name!r}"
            for place in self.leaves[split.outer]:
                is_initialized = self.initializes_apart or place >= self.first_reduce
                if is_initialized and self.definition.reducer is not None:
                    reason = "inside the reduction, the repeated elements would accumulate twice"
                    self.node.refuse(action, reason, 'use tail="auto"', split.location)
            # An inner loop meets a repeated element too, if it holds a part of the outer one.
            last = max(self.leaves[split.outer])
            for loop in (self.loops[x] for x in sorted(self.leaves[split.parent]) if x <= last):
                if loop.kind in ("parallel", "vectorized"):
                    reason = f"{loop.axis.name!r} is {loop.kind}, so its last two tiles would race"
                    self.node.refuse(action, reason, 'use tail="auto"', split.location)

    def unroll_within_budgets(self, deepest_attachment: int) -> None:
        """Carry out `auto_unroll_max_step` on the innermost loops."""
        budgets = self.stage.loops.unroll_budgets
        for axis, budget in budgets.items():
            steps = 1
            outermost = min(self.leaves[axis])
            for place in reversed(range(max(outermost, deepest_attachment), len(self.loops))):
                loop = self.loops[place]
                if loop.kind == "vectorized":
                    continue
                steps *= loop.extent.value if isinstance(loop.extent, Const) else budget + 1
                if loop.kind == "parallel" or steps > min(budget, _LARGEST_AUTOMATIC_UNROLL):
                    break
                self.loops[place] = replace(loop, kind="unrolled")

    def overhangs(self) -> Sequence[tuple[Expr, int, bool]]:
        """For each loop that may run past its axis: its guard, its level and whether it reduces."""
        return ()

    def loop_ranges(self, start: int, stop: int | None = None) -> dict[Var, Interval]:
        return {x.var: zero_based(x.extent) for x in self.loops[start:stop] if x.emitted}

    def lockstep_ranges(self) -> dict[Var, Interval]:
        """The hardware indices whose threads must all skip the same work."""
        return {}

    @cached_property
    def _swept(self) -> dict[IterVar, Var]:
        ordered = sorted(self.leaves, key=lambda axis: min(self.leaves[axis]))
        return {axis: Var(axis.name) for axis in ordered}

    def sweep(
        self, level: int, spans: Sequence[Span] | None = None
    ) -> tuple[dict[Var, Expr], dict[Var, Interval]]:
        """The axes' values and the ranges of their variables, as the loops inside `level` run.

        An axis that lies wholly inside gets a variable of its own, which is more exact than its
        parts would be. At level 0, `spans` may stand in for the node's own.
        """
        spans = self.spans if spans is None else spans
        counts = {each.axis: span.count for each, span in zip(self.domain, spans, strict=False)}
        inner = {
            axis: (var, counts.get(axis, self.extents[axis]))
            for axis, var in self._swept.items()
            if min(self.leaves[axis]) >= level and self.pinned.isdisjoint(self.leaves[axis])
        }
        fixed = [*self.loops[:level], *(self.loops[place] for place in self.pinned)]
        known = {loop.axis: loop.position for loop in fixed}
        known |= {axis: ZERO if count is ONE else var for axis, (var, count) in inner.items()}
        starts = [span.origin for span in spans] + self.starts[len(spans) :]
        values = self.axis_values(self.compose(known)[0], starts)
        return values, {var: zero_based(substitute(count, values)) for var, count in inner.values()}

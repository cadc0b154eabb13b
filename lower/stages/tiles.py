"""The statements of a reduction that accumulates in a tile.

The tile has a dimension for each spatial loop inside it, and one for the lanes of a vectorized
reduce axis. It starts as the identity; afterwards its lanes are combined pairwise, and it is
folded into the result, or into what earlier iterations of the outer reduce loops left there.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence, Set
from dataclasses import replace

from ...ir.arith.solve import conjuncts
from ...ir.expr import FALSE, ONE, TRUE, ZERO, Call, Checked, Expr, Load, Var, index_constant
from ...ir.operators import all_of, any_of, select
from ...ir.statement import If, Statement
from ...ir.traverse import memory_nodes, substitute_all
from ...schedule.relations import Split, non_negative
from .conditions import holds_inside, is_conditional
from .guards import Guard, inside
from .levels import Outline, only_if
from .nest import Loop
from .statements import Writer
from .storage import Element, Storage, new_buffer, write


def outer_reduce_loops(loops: Sequence[Loop], barrier: int) -> list[Loop]:
    return [loop for loop in loops[:barrier] if loop.reduces and loop.emitted]


class _Tile:
    def __init__(self, writer: Writer, loop_variables: Set[Var]):
        nest = self.nest = writer.nest
        self.writer, self.loop_variables = writer, loop_variables
        assert nest.definition.reducer is not None
        self.reducer = nest.definition.reducer
        spatial = [x for x in nest.loops[nest.barrier :] if x.emitted and not x.reduces]
        self.spatial = [self._bounded(loop) for loop in spatial]
        self.lanes = [self._bounded(nest.lanes)] if nest.lanes else []
        # Vector lanes must be adjacent in the tile, wherever their loop is.
        self.sides = sorted(self.spatial, key=lambda loop: loop.kind == "vectorized")
        accumulator = nest.stage.loops.accumulator
        scope = accumulator.scope if accumulator else "local"
        shape = [loop.extent for loop in (*self.sides, *self.lanes)]
        self.dtypes = [value.dtype for value in nest.definition.values]
        self.buffers = [new_buffer(f"{nest.node.name}.tile", x, shape, scope) for x in self.dtypes]

    def _bounded(self, loop: Loop) -> Loop:
        """`loop`, over an extent that the tile can have."""
        extent, is_lanes = loop.extent, loop.reduces
        if not is_lanes and self.loop_variables.isdisjoint(extent.variables):
            return replace(loop, extent=non_negative(extent, self.nest.outside))
        bound = self.writer.guards.contexts[-1].constant_bounds(extent)[1]
        if bound is None or (extent.reads_memory and bound > 1 << 16):
            accumulator = self.nest.stage.loops.accumulator
            self.nest.node.refuse(
                f"{'vectorize' if is_lanes else 'keep a tile over'} axis {loop.axis.name!r}",
                f"its extent `{extent}` has no constant upper bound",
                "split the axis by a constant factor and use the inner part",
                accumulator.location if accumulator and not is_lanes else loop.origin.location,
            )
        return replace(loop, extent=index_constant(max(bound, 1)))

    def elements(self, *lane: Expr) -> list[Element]:
        indices = (*(loop.var for loop in self.sides), *lane)
        return [
            Element(x, indices, t.lanes) for x, t in zip(self.buffers, self.dtypes, strict=True)
        ]

    def combine_lanes(self) -> list[Statement]:
        """Halve the lanes until one is left."""
        steps = []
        for lanes in self.lanes:
            width = int(lanes.extent)  # type: ignore[call-overload]
            while width > 1:
                pairs, width = width // 2, width - width // 2
                low, high = self.elements(lanes.var), self.elements(lanes.var + width)
                values = self.reducer.combine([x.load() for x in low], [x.load() for x in high])
                loops = [*self.spatial, replace(lanes, extent=index_constant(pairs))]
                steps.append(inside(loops, write(low, values)))
        return steps


def tiled_outline(
    writer: Writer,
    partials: Sequence[Storage],
    loop_variables: Set[Var],
    has_inner_stages: bool,
    may_pad: bool = True,
    across_threads: Callable[[Sequence[Element]], Statement] | None = None,
) -> Outline:
    """`partials` hold unfinished results, where the outputs' own storage cannot.

    `across_threads` combines an element of the tile with its counterparts in other threads. The
    write-back is the last statement after the tile's loops.
    """
    nest, tile = writer.nest, _Tile(writer, loop_variables)
    kept, values = _pad(writer, has_inner_stages) if may_pad else (writer.guards.at, nest.values)
    counts = _defer_condition(writer, kept, values) if may_pad and not has_inner_stages else TRUE
    every = tile.elements(*(loop.var for loop in tile.lanes))
    outline = writer.outline(kept, writer.update(every, values))
    outer = outer_reduce_loops(outline.loops, nest.barrier)
    initial = writer.resolve(nest.definition.initial)
    identity = tile.reducer.identity_element
    is_partial = outer or tile.lanes or across_threads
    starts_whole = not (is_partial or any(value.reads_memory for value in initial))
    level = outline.levels[nest.barrier]
    level.tiles += tile.buffers
    start = write(every, initial if starts_whole else identity)
    level.before.append(inside([*tile.spatial, *tile.lanes], start))
    level.after += tile.combine_lanes()
    first_lane = tile.elements(*(ZERO for _ in tile.lanes))
    if across_threads is not None:
        level.after.append(inside(tile.spatial, across_threads(first_lane)))

    indices = writer.resolve(nest.definition.write_index)
    targets = writer.targets(indices)
    running = [storage.element(indices) for storage in partials] or targets
    untouched = zip(first_lane, initial if starts_whole else identity, strict=True)
    results = [select(counts, each.load(), value) for each, value in untouched]
    is_first = all_of(loop.var.equal(ZERO) for loop in outer)
    if outer:
        pairs = zip(initial, running, strict=True)
        earlier = [select(is_first, value, each.load(), "if_then_else") for value, each in pairs]
        results = writer.combine(earlier, results)
    elif not starts_whole and any(a is not b for a, b in zip(initial, identity, strict=True)):
        results = writer.combine(initial, results)
    non_temporal = writer.non_temporal and not outer
    # Between the first block and the last, a tile to which nothing was added changes nothing.
    changes = any_of([holds_inside(nest, nest.barrier), is_first]) if outer else TRUE
    if (epilogue := nest.node.epilogue) is None:
        write_back = writer.guards.spatial_nest(write(targets, results, non_temporal))
        level.after.append(only_if(changes, write_back))
        return outline
    given = dict(zip(epilogue.variables, results, strict=True))
    finished = substitute_all(writer.resolve(epilogue.values), given)
    last = writer.guards.spatial_nest(write(targets, finished, non_temporal))
    if outer:
        is_last = all_of(loop.var.equal(loop.extent - ONE) for loop in outer)
        unfinished = writer.guards.spatial_nest(write(running, results))
        last = If(is_last, last, only_if(changes, unfinished))
    level.after.append(last)
    return outline


def _pad(writer: Writer, has_inner_stages: bool) -> tuple[list[list[Guard]], dict[Var, Expr]]:
    """The guards that the accumulation needs, and the values of its axes.

    A spatial guard is dropped where the reads stay inside their storage without it: the extra
    elements of the tile are never written back. With tail="pad", an axis stops at its last
    position to keep them inside.
    """
    nest, kept, values = writer.nest, writer.guards.at, writer.nest.values
    inner = [guard for guards in kept[nest.barrier + 1 :] for guard in guards if not guard.reduces]
    variables = {loop.var for loop in nest.loops[nest.barrier :]}
    if any(x.extent.reads_memory or x.extent.variables & variables for x in nest.loops):
        return kept, values
    clamped: list[Split] = []
    for source in dict.fromkeys(guard.source or guard for guard in inner):
        split = source.split
        if split is not None and split.tail in ("guard", "partition"):
            continue
        fewer = [
            [x for x in guards if x not in inner or (x.source or x) is not source]
            for guards in kept
        ]
        if _reads_inside(writer, fewer, values):
            kept = fewer
        elif split is not None and split.tail == "pad" and not has_inner_stages:
            if any(nest.loops[place].kind == "vectorized" for place in nest.leaves[split.parent]):
                continue  # clamped lanes would be gathered; a mask is cheaper
            stopped = _clamped_values(writer, [*clamped, split])
            if _reads_inside(writer, fewer, stopped):
                kept, values = fewer, stopped
                clamped.append(split)
    return kept, values


def _defer_condition(
    writer: Writer, guards: Sequence[Sequence[Guard]], values: dict[Var, Expr]
) -> Expr:
    """Take from the update the parts of its condition that pick elements of the tile, not terms.

    Returns them for the write-back to test. A tile on a diagonal then accumulates like any other.
    """
    nest, whole = writer.nest, writer.condition
    if not is_conditional(nest) or whole.reads_memory:
        return TRUE
    reduced = {each.var for each in nest.domain[len(nest.definition.elements) :]}
    inner = {loop.var for loop in nest.loops[nest.barrier :]}
    deferred, kept = [], []
    for part in conjuncts(whole):
        (resolved,) = writer.resolve([part])
        if reduced.isdisjoint(part.variables) and not inner.isdisjoint(resolved.variables):
            deferred.append(resolved)
        else:
            kept.append(part)
    writer.condition = all_of(kept)
    if deferred and _reads_inside(writer, guards, values):
        return all_of(deferred)
    writer.condition = whole
    return TRUE


def _clamped_values(writer: Writer, splits: Collection[Split]) -> dict[Var, Expr]:
    nest = writer.nest
    positions = nest.compose({loop.axis: loop.position for loop in nest.loops}, splits)[0]
    return nest.axis_values(positions, nest.starts)


def _reads_inside(
    writer: Writer, guards: Sequence[Sequence[Guard]], values: dict[Var, Expr]
) -> bool:
    nest = writer.nest
    analyzer = writer.guards.contexts[-1]
    for guard in (each for level in guards[nest.barrier + 1 :] for each in level):
        if guard.condition.reads_memory:
            return False
        if not guard.reduces:
            analyzer = analyzer.assuming(guard.condition)
    exprs = writer.resolve([writer.condition, *nest.definition.values], values)
    if not exprs[0].reads_memory:
        analyzer = analyzer.assuming(exprs[0])
    for node in memory_nodes(exprs):
        if isinstance(node, Checked | Call):
            return False
        if isinstance(node, Load):
            for index, extent in zip(node.indices, node.buffer.shape, strict=True):
                within = TRUE if index.dtype.lanes > 1 else all_of([index >= ZERO, index < extent])
                if not analyzer.can_prove(FALSE if index.reads_memory else within):
                    return False
    return True

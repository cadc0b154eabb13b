"""The loops of a node inside a kernel.

A bound loop is not written out. Its position is the hardware's index, which holds throughout the
kernel. Where it is longer than the launch is wide, it becomes a serial loop of whole steps.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

from ...ir.arith.analyzer import Analyzer
from ...ir.arith.interval import Interval
from ...ir.expr import ONE, ZERO, Const, Expr, Var, index_constant
from ...ir.operation import ComputeOp
from ...ir.operators import all_of
from ...ir.statement import Origin
from ...ir.tensor import IterVar
from ...ir.traverse import substitute
from ...schedule.binding import fixed_width, is_virtual
from ...schedule.relations import Split, ceiling_quotient, compose_positions
from ..stages.graph import Node
from ..stages.nest import Loop, Nest, zero_based
from ..stages.spans import Span
from .grid import BLOCK_TAGS, THREAD_TAGS, Grid

_MOST_BLOCKS = {"blockIdx.x": 2**31 - 1, "blockIdx.y": 65535, "blockIdx.z": 65535}
# The width for a loop of unknown extent, by how many thread indices its stage uses.
_ASSUMED_THREADS = {1: 256, 2: 16, 3: 4}
_ASSUMED_BLOCKS = 128
_MOST_VIRTUAL_THREADS = 64


def bindings(node: Node) -> dict[IterVar, str]:
    """The tag of each of the node's loops that is bound."""
    threads = node.stage.loops.threads
    return {x: threads[x][0].thread_tag for x in node.stage.leaf_iter_vars if x in threads}


@dataclass(frozen=True, eq=False)
class BoundLoop(Loop):
    """`var` and `extent` count its steps, and `count` its iterations."""

    tag: str
    lane: Expr
    width: Expr
    count: Expr

    @property
    def position(self) -> Expr:
        return self.var * self.width + self.lane if self.emitted else self.lane


class ThreadNest(Nest):
    _sweeps_grid = False

    def __init__(
        self, node: Node, spans: Sequence[Span], outside: Analyzer, grid: Grid, loops: set[Var]
    ):
        """`loops` are the variables of all the loops so far."""
        self.grid, self.tags, self._outer_variables = grid, bindings(node), loops
        super().__init__(node, spans, outside, ())
        bound = [place for place, x in enumerate(self.loops) if isinstance(x, BoundLoop)]
        self.pinned = frozenset(bound)
        self.fills_box = self._can_fill_box()

    def bound_loops(self, tags: Collection[str]) -> dict[int, BoundLoop]:
        loops = enumerate(self.loops)
        return {place: x for place, x in loops if isinstance(x, BoundLoop) and x.tag in tags}

    def _loop(self, axis: IterVar, shared: Sequence[Var]) -> Loop:
        loop, tag = super()._loop(axis, shared), self.tags.get(axis)
        if tag is None:
            return replace(loop, kind="serial") if loop.kind == "parallel" else loop
        thread, location = self.stage.loops.threads[axis]
        origin, extent = Origin(self.node.name, location), loop.extent
        if is_virtual(tag):
            is_short = isinstance(extent, Const) and 0 < extent.value <= _MOST_VIRTUAL_THREADS
            if not is_short or loop.reduces or not isinstance(self.stage.op, ComputeOp):
                return replace(loop, kind="serial")
            return replace(loop, kind="vthread", origin=origin)
        grid = self.grid
        if tag not in grid.variables:
            width = self._width(tag, extent, fixed_width(thread))
            if width is not ONE:
                self._outer_variables.add(grid.add(tag, width, origin))
                self.outside = grid.enter(self.outside, tag)
        lane, width = grid.variables.get(tag, ZERO), grid.widths.get(tag, ONE)
        steps: Expr = ONE
        if extent is not width and not self.outside.can_prove(extent <= width):
            steps = self.outside.simplify(ceiling_quotient(extent, width))
        var, emitted = Var(f"{axis.name}.step"), steps is not ONE
        return BoundLoop(axis, var, steps, "serial", origin, emitted, tag, lane, width, extent)

    def _width(self, tag: str, extent: Expr, given: int | None) -> Expr:
        size = given or (max(int(extent), 1) if isinstance(extent, Const) else None)
        if tag in BLOCK_TAGS:
            if size is not None:
                return index_constant(min(size, _MOST_BLOCKS[tag]))
            varying = self._outer_variables | {each.var for each in self.domain}
            on_host = not extent.reads_memory and varying.isdisjoint(extent.variables)
            return extent if on_host else index_constant(_ASSUMED_BLOCKS)
        if size is None:
            size = _ASSUMED_THREADS[len(set(self.tags.values()) & set(THREAD_TAGS))]
            bound = self.outside.constant_bounds(extent)[1]
            size = size if bound is None else max(min(size, bound), 1)
        return index_constant(size)

    def overhangs(self) -> Sequence[tuple[Expr, int, bool]]:
        found = []
        for place, loop in enumerate(self.loops):
            if isinstance(loop, BoundLoop):
                inside = loop.position < substitute(loop.count, self.values)
                is_spatial = loop.axis.iter_type == IterVar.DataPar
                found.append((inside, place + 1 if inside.reads_memory else 0, not is_spatial))
        return found

    def compose(
        self, known: Mapping[IterVar, Expr], clamped: Collection[Split] = ()
    ) -> tuple[dict[IterVar, Expr], dict[Split, Expr]]:
        # A shifted tail would have two threads write one element, so it gets a guard instead.
        return compose_positions(self.stage.relations, self.extents, known, clamped=clamped)

    def _check_shifts(self) -> None:
        """No tail is shifted."""

    # ------------------------------------------------------------------ reductions

    @cached_property
    def shared_reduce_loops(self) -> dict[int, BoundLoop]:
        """The reduce loops whose iterations are in different threads."""
        loops = self.bound_loops((*BLOCK_TAGS, *THREAD_TAGS))
        return {place: x for place, x in loops.items() if x.reduces and x.width is not ONE}

    @property
    def reduces_across_threads(self) -> bool:
        return bool(self.shared_reduce_loops) and isinstance(self.stage.op, ComputeOp)

    def _implied_tile_level(self, vector: int) -> int:
        is_across = self.reduces_across_threads
        return self.first_reduce if is_across else super()._implied_tile_level(vector)

    def _place_reduction(self) -> None:
        super()._place_reduction()
        if not self.reduces_across_threads:
            return
        place, loop = next(iter(self.shared_reduce_loops.items()))
        action, location = f"bind axis {loop.axis.name!r} to {loop.tag}", loop.origin.location
        for mixed in self.stage.mixed_axes():
            reason = f"axis {mixed.name!r} fuses a spatial axis with a reduce axis"
            self.node.refuse(action, reason, "fuse axes of one kind", location)
        if place < self.barrier:
            reason = "it is outside the tile of cache_write, so threads would race to update it"
            self.node.refuse(action, reason, "put the tile further out", location)
        if any(value.dtype.lanes > 1 for value in self.definition.values):
            reason = "its values are vectors"
            self.node.refuse(action, reason, "make their lanes an axis of the tensor", location)
        self.is_tiled = True

    # ------------------------------------------------------------------ regions

    def _can_fill_box(self) -> bool:
        """A tile that is written whole can be read with no guard, even at the tensor's edge."""
        own = {each.var for each in self.domain}
        bounds = [bound for each in self.domain for bound in (each.start, each.extent)]
        return (
            self.node.site is not None
            and self.node.parent is not self.node.scan
            and not (self.is_tiled or self.initializes_apart)
            and self.node.result.storage.layout is None
            and self.stage.loops.tensorization is None
            and all(x.count is x.size and x.base is x.origin for x in self.spans)
            and not any(x.reads_memory for x in (*bounds, *self.definition.initial))
            and all(own.isdisjoint(bound.variables) for bound in bounds)
        )

    def inside_tensor(self) -> Expr:
        """Whether the current element of the box is one of the tensor's."""
        return all_of(
            limit
            for each, span in zip(self.domain, self.spans, strict=False)
            if not span.is_whole(each.extent)
            for limit in (self.values[each.var] >= ZERO, self.values[each.var] < each.extent)
        )

    def sweep(
        self, level: int, spans: Sequence[Span] | None = None
    ) -> tuple[dict[Var, Expr], dict[Var, Interval]]:
        values, ranges = super().sweep(level, spans)
        stepping = [self.loops[place] for place in sorted(self.pinned) if place >= level]
        steps = {loop.var: zero_based(loop.extent) for loop in stepping if loop.emitted}
        # A count of steps may use the axes outside it, which have variables of their own here.
        inner = {loop.var for loop in self.loops[level:]}
        for var, (_, high) in steps.items():
            if high is not None and not inner.isdisjoint(high.variables):
                steps[var] = Interval(ZERO, None)
        return values, self._hardware_ranges() | steps | ranges

    def loop_ranges(self, start: int, stop: int | None = None) -> dict[Var, Interval]:
        return self._hardware_ranges() | super().loop_ranges(start, stop)

    def lockstep_ranges(self) -> dict[Var, Interval]:
        threads = {x: zero_based(self.grid.widths[tag]) for tag, x in self.grid.threads.items()}
        return threads | {x.var: zero_based(x.extent) for x in self.loops if x.kind == "vthread"}

    def _hardware_ranges(self) -> dict[Var, Interval]:
        variables = self.grid.variables if self._sweeps_grid else {}
        return {var: zero_based(self.grid.widths[tag]) for tag, var in variables.items()}

    @cached_property
    def across_grid(self) -> ThreadNest:
        """The same nest, whose sweeps cover what the whole launch does."""
        nest = copy(self)
        nest.pinned, nest._sweeps_grid = frozenset(), True
        return nest

    @cached_property
    def across_threads(self) -> ThreadNest:
        """The same nest, whose sweeps cover what all the threads of a block do."""
        nest = copy(self)
        nest.pinned = frozenset(self.bound_loops(BLOCK_TAGS))
        return nest

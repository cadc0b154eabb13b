"""Turning a plan into a schedule, through the public primitives."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..graph.body import Node
from ..graph.context import Context
from ..graph.kernels import Group
from ..graph.sizes import ceiling
from ..ir.tensor import IterVar
from .frame import frame_of
from .issue import takes_pairs
from .kernels import jobs_of
from .loops import Axis, cut, fuse, order, split
from .machine import Machine
from .packs import PackLoop, schedule_pack
from .plans import Job, Nest, Plan
from .tiling import is_attached

_MOST_ROW_TILES_THAT_WAIT = 64


def apply_plan(context: Context, machine: Machine, group: Group, plan: Plan) -> None:
    kernel, nodes = group.kernel, group.nodes
    jobs = [job for job, _ in jobs_of(machine, kernel, plan.shared)]
    # The loops of each member that are still free, and those that it shares with others.
    free = [_axes(node, job) for node, job in zip(nodes, jobs, strict=True)]
    sites: dict[int, tuple[Node, IterVar, int | None]] = {}
    shared: list[list[Axis]] = [[] for _ in nodes]
    if plan.shared and plan.shared[0].skews:
        group.units[0].stage.skew(*plan.shared[0].steps[:2])
    for depth, level in enumerate(plan.shared if is_attached(plan.shared) else ()):
        host, loops = 0, []
        for axis in level.order:
            step, is_last = (
                level.steps[axis],
                all(axis not in x.order for x in plan.shared[depth + 1 :]),
            )
            if kernel.step is not None and axis == kernel.step_axis:
                host, axis = kernel.step
            if step == 1 and is_last:
                loops.append(free[host].pop(axis))
            else:
                whole = replace(free[host][axis], static=False)
                outer, inner = split(nodes[host].view.stage, whole, step)
                loops.append(outer)
                free[host][axis] = inner
        stage = nodes[host].view.stage
        order(stage, [*shared[host], *loops, *free[host].values()])
        if level.is_parallel:
            stage.parallel((loops := [fuse(stage, loops)])[0].leaf)
        shared[host] += loops
        for member in level.placed:
            sites[member] = nodes[host], loops[-1].leaf, level.order[-1] if level.slides else None
    _attach(group, sites)
    for place, (node, job, nest) in enumerate(zip(nodes, jobs, plan.nests, strict=True)):
        loops_of = _Loops(context, node, job, nest, free[place], shared[place])
        loops_of.apply()


def _axes(node: Node, job: Job) -> dict[int, Axis]:
    leaves = {root: root for root in node.view.axes}
    for root, (outer, inner, period) in node.view.splits.items():
        leaves[outer], leaves[inner] = node.view.stage.split(root, period)
    return {
        n: Axis(leaf, root, job.extents[n], bool(job.static >> n & 1), bool(job.whole >> n & 1))
        for n, (root, leaf) in enumerate(leaves.items())
    }


def _attach(group: Group, sites: Mapping[int, tuple[Node, IterVar, int | None]]) -> None:
    place = len(group.units[0].nodes)
    for unit in group.units[1:]:
        host, loop, sliding = sites[place]
        unit.stage.compute_at(host.view.stage, loop)
        reaches = group.kernel.members[place].reaches
        if any(x is not None and x.axis == sliding and x.overlaps for x in reaches):
            unit.nodes[0].result.stage.slide()
        place += len(unit.nodes)


class _Loops:
    """The loops of one nest, as they are made."""

    def __init__(
        self,
        context: Context,
        node: Node,
        job: Job,
        nest: Nest,
        axes: Mapping[int, Axis],
        shared: Sequence[Axis],
    ):
        self.context, self.node, self.job, self.nest = context, node, job, nest
        self.stage, self.frame = node.view.stage, frame_of(job, nest.dimensions)
        self.blocks: dict[int, Axis] = {}
        self.tiles: dict[int, Axis] = {}
        self.registers: dict[int, Axis] = {}
        fused = {axis for dimension in nest.dimensions for axis in dimension}
        units = {place: axis for place, axis in axes.items() if place not in fused}
        self.outside = [*shared, *(x for place, x in units.items() if place < job.body.spatial)]
        # Reduce loops of one iteration go inside the tile, where they cost no second pass.
        self.units = [axis for place, axis in units.items() if place >= job.body.spatial]
        self.is_stepped = any(axis.root in node.view.reduce for axis in shared)
        for place, dimension in enumerate(nest.dimensions):
            self._cut(place, fuse(self.stage, [axes[axis] for axis in dimension]))

    def _cut(self, dimension: int, axis: Axis) -> None:
        frame, nest = self.frame, self.nest
        tile, block = nest.tiles.steps[dimension], nest.blocks.steps[dimension]
        rest = [axis]
        if tile > 1:
            # Rows past the end repeat the last one, so that a ragged tile runs the same code.
            is_row = frame.reduce and dimension in frame.spatial and dimension != nest.vector
            rest, self.registers[dimension] = cut(
                self.stage, axis, tile, "pad" if is_row else "auto"
            )
        if not rest:
            return
        if not frame.has_block_loop(nest, dimension):
            self.tiles[dimension] = rest[0]
        elif block == tile:
            self.blocks[dimension] = rest[0]
        else:
            whole = replace(rest[0], static=False)
            self.blocks[dimension], self.tiles[dimension] = split(self.stage, whole, block // tile)

    def _before(self, outer: Sequence[Axis]) -> IterVar:
        """The loop that holds all that follows these, made if there is none."""
        if not outer and not self.outside:
            unit = self.stage.fuse()
            self.outside.append(Axis(unit, unit, 1, True))
        return [*self.outside, *outer][-1].leaf

    def apply(self) -> None:
        frame, nest, stage = self.frame, self.nest, self.stage
        blocks = [self.blocks[n] for n in nest.blocks.order if n in self.blocks]
        tiles, depth = (
            [self.tiles[n] for n in nest.tiles.order if n in self.tiles and n in kind]
            for kind in (frame.spatial, frame.reduce)
        )
        window, rows = (
            [self.registers[n] for n in kind if n in self.registers and n != nest.vector]
            for kind in (frame.reduce, frame.spatial)
        )
        lanes = [] if nest.vector is None else [self.registers[nest.vector]]
        if nest.packed:
            self._pack(blocks, tiles, depth, rows, lanes)
        if takes_pairs(frame, nest):
            window, rows = window[:-1], [*rows, window[-1]]
        order(stage, [*self.outside, *blocks, *tiles, *self.units, *depth, *window, *rows, *lanes])
        for axis in (*window, *rows):
            stage.unroll(axis.leaf)
        for axis in lanes:
            stage.vectorize(axis.leaf)
        body, epilogue = self.job.body, self.node.epilogue
        may_tile = body.may_reassociate if self.is_stepped else body.may_accumulate
        if epilogue is not None or (frame.reduce and may_tile and (rows or lanes or depth)):
            keywords = {} if epilogue is None else {"epilogue": epilogue.tensor}
            at = self._before([*blocks, *tiles])
            self.context.schedule.cache_write(self.node.view.tensor, "local", at=at, **keywords)
            is_far = body.write.tensor_bytes > self.job.machine.memories[1].capacity / 2
            if nest.prefetches and is_far and lanes and frame.write.strides[nest.vector or 0] == 1:
                stage.prefetch(self.node.view.tensor, at, 0)
        if nest.prefetches and not (nest.packed or self.job.is_root):
            self._prefetch_next_box()
        if nest.streams:
            self.node.result.stage.store_non_temporal()
        if nest.blocks.is_parallel:
            tasks = [
                self.blocks[n] for n in nest.blocks.order if n in self.blocks and n in frame.spatial
            ]
            if tasks:
                stage.parallel(fuse(stage, tasks).leaf)

    def _prefetch_next_box(self) -> None:
        """The inputs that the lanes sweep are fetched one box ahead, behind the arithmetic."""
        frame, vector = self.frame, self.nest.vector
        if vector is None or vector not in self.tiles:
            return
        steps = ceiling(math.prod(frame.extents), self.nest.tiles.steps[vector])
        swept = (x for x in frame.reads if x.strides[vector] == 1 and len(x.window.indices) > 1)
        for place in dict.fromkeys(x.window.tensor for x in swept):
            if place not in frame.scratch:
                self.stage.prefetch(self.node.tensors[place], self.tiles[vector].leaf, steps)

    def _pack(
        self,
        blocks: Sequence[Axis],
        tiles: Sequence[Axis],
        depth: Sequence[Axis],
        rows: Sequence[Axis],
        lanes: Sequence[Axis],
    ) -> None:
        """A pack takes the order that the loops have as it is made. Its reduce loops keep the
        order of the source, so that they can be copied in one run."""
        frame, nest, stage = self.frame, self.nest, self.stage
        reduce = [
            loops[n]
            for n in frame.reduce
            for loops in (self.tiles, self.registers)
            if n in loops and loops[n] not in lanes
        ]
        pair = [reduce.pop()] if takes_pairs(frame, nest) else []
        order(stage, [*self.outside, *blocks, *tiles, *self.units, *reduce, *rows, *lanes, *pair])
        at = self._before(blocks)
        loops = {
            axis.leaf: PackLoop(n, steps[n], is_block)
            for axes, steps, is_block in (
                (self.blocks, nest.blocks.steps, True),
                (self.tiles, nest.tiles.steps, False),
                (self.registers, (1,) * len(frame.extents), False),
            )
            for n, axis in axes.items()
        }
        # A pack takes its read out of the expression, so later reads of that tensor go first.
        for operand in sorted(nest.packed, key=lambda n: -self.node.operands[n][1]):
            (tensor, access), is_ahead = self.node.operands[operand], operand in nest.packed_ahead
            packed = stage.pack(tensor, None if is_ahead else at, access=access)
            if not frame.body.operands[operand].is_constant:
                own = [loops.get(leaf) for leaf in stage.pack_loops(packed)]
                schedule_pack(self.context.schedule[packed], frame, nest, operand, own)
            elif nest.prefetches and depth and self._is_streamed(operand):
                stage.prefetch(packed, at, 1, spread=depth[0].leaf)

    def _is_streamed(self, operand: int) -> bool:
        """Whether a constant comes from far away, and is used too briefly to hide the wait."""
        frame, nest, uses = self.frame, self.nest, 1
        for n, extent in enumerate(frame.extents):
            if n not in frame.operands[operand]:
                if n in self.blocks:
                    return False
                uses *= ceiling(extent, nest.tiles.steps[n])
        return frame.body.operands[operand].is_cold and 1 < uses <= _MOST_ROW_TILES_THAT_WAIT

"""The ways to map a contraction onto registers and caches, and what each would cost.

A contraction is a reduction in which one operand ignores a spatial axis that another follows,
and the other way round. Whatever the operators, it runs as a tile of `rows` by `vectors`
accumulators: operands that follow the vector axis are loaded as vectors, from a pack if that
pays, and the others are broadcast from where they lie.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...ir.expr import TRUE
from ...ir.operation import ComputeOp
from ...ir.tensor import IterVar, Tensor
from ..packing import accesses
from .analysis import Access, View, loads_of
from .context import (
    STREAM_BYTES_PER_CYCLE,
    Axis,
    Context,
    axes_of,
    balanced,
    ceiling,
    contiguous_runs,
)
from .inlining import expanded

Run = Sequence[Axis]

_LATENCY = 4  # cycles from one update of an accumulator to the next
_OPEN_LINES = 32  # rows of a result that can be written a little at a time and stay in cache
_FOLLOWED_ROWS = 32  # rows that the prefetchers can follow at once
_NEW_ROW = 30  # cycles lost where the writing of a large result jumps to another row
_PORTS = 2  # vector operations, and vector loads, in one cycle


def extent_of(runs: Sequence[Run]) -> int:
    return math.prod(axis.extent for run in runs for axis in run)


@dataclass(frozen=True, eq=False)
class Operand:
    """One read in the stage's own expression, which `pack` can replace."""

    tensor: Tensor
    access: int
    axes: frozenset[IterVar]
    reads: Sequence[Access]  # what it comes to after inlining
    is_constant: bool
    can_pack: bool

    def uses(self, run: Run) -> bool:
        return run[-1].root in self.axes

    def is_contiguous(self, run: Run) -> bool:
        root = run[-1].root
        return all(read.is_contiguous(root) or not read.uses(root) for read in self.reads)


@dataclass(frozen=True, eq=False)
class Roles:
    """The spatial axes, by the operands that follow them. The last of each is tiled."""

    batch: Sequence[Run]
    rows: Sequence[Run]
    columns: Sequence[Run]
    streamed: Sequence[Operand]  # the operands that are loaded as vectors
    place: int  # of the vector axis among the stage's own


@dataclass(frozen=True, eq=False)
class Tiling:
    roles: Roles
    rows: int
    vectors: int
    fuses_rows: bool  # whether a tile's rows may run on into the next outer index
    packed: bool
    row_tiles: int
    column_tiles: int

    @property
    def name(self) -> str:
        packed = "packed" if self.packed else "direct"
        return (
            f"{self.rows}x{self.vectors}{'f' * self.fuses_rows} {packed} along {self.roles.place}"
        )


@dataclass(frozen=True)
class Blocks:
    depth: int  # iterations of the outermost reduce loop in a block
    columns: int  # tiles
    rows: int  # tiles


class Contraction:
    def __init__(self, context: Context, view: View):
        self.context, self.view, self.lanes = context, view, context.lanes(view)
        real = [x for x in axes_of(view, view.extents) if x.extent > 1 or not x.static]
        walks = [*view.reads, view.write]
        self.spatial = contiguous_runs(view, [x for x in real if x.root in view.spatial], walks)
        self.reduce = contiguous_runs(view, [x for x in real if x.root in view.reduce], view.reads)
        self.depth = extent_of(self.reduce)
        self.operands = list(self._operands())

    def _operands(self) -> Iterator[Operand]:
        view, op = self.view, self.view.stage.op
        assert isinstance(op, ComputeOp)
        direct = loads_of(op.definition.values)
        for tensor in dict.fromkeys(load.tensor for load in direct):
            loads = [load for load in direct if load.tensor is tensor]
            for place, load in enumerate(loads):
                axes = frozenset(view.variables[x] for x in load.variables & view.variables.keys())
                is_plain = not any(x.reads_memory for x in load.operands) and not any(
                    load is inner for other in direct for inner in loads_of(other.operands)
                )
                can_pack = is_plain and len(accesses(op, tensor)) == len(loads)
                reads = view.accesses(expanded(self.context, [load]))
                yield Operand(
                    tensor, place, axes, reads, tensor.op in self.context.constants, can_pack
                )

    def roles(self) -> Iterator[Roles]:
        view = self.view
        if not (view.is_rectangular and view.may_reassociate and self.depth >= 4):
            return
        if view.definition.condition is not TRUE and view.definition.condition.reads_memory:
            return
        for vector in reversed(self.spatial):
            streamed = [each for each in self.operands if each.uses(vector)]
            others = [each for each in self.operands if each not in streamed]
            followed = [run for run in self.spatial if any(each.uses(run) for each in streamed)]
            rows = [run for run in self.spatial if run not in followed]
            batch = [run for run in followed if any(each.uses(run) for each in others)]
            columns = [run for run in followed if run not in batch and run is not vector]
            if streamed and any(each.uses(run) for each in others for run in rows):
                place = view.spatial.index(vector[-1].root)
                yield Roles(batch, rows, [*columns, vector], streamed, place)

    def tilings(self) -> Iterator[Tiling]:
        view = self.view
        # The expression's own temporaries need registers too.
        temporaries = 1 if view.is_narrow_product else min(view.operations - 1, 4)
        registers = self.context.target.vector_registers - temporaries
        for roles in self.roles():
            width, height = extent_of(roles.columns[-1:]), extent_of(roles.rows[-1:])
            is_direct = all(each.is_contiguous(roles.columns[-1]) for each in roles.streamed)
            is_packable = all(each.can_pack for each in roles.streamed)
            for vectors in range(1, min(ceiling(width, self.lanes), 6) + 1):
                free = registers - vectors * len(roles.streamed) - 1
                most = min(max(free // (vectors * len(view.definition.values)), 1), 12)
                column_tiles = extent_of(roles.columns[:-1]) * ceiling(width, vectors * self.lanes)
                for fuses in (False, True) if len(roles.rows) > 1 else (False,):
                    length = extent_of(roles.rows) if fuses else height
                    for rows in {balanced(length, n) for n in range(max(most - 2, 1), most + 1)}:
                        row_tiles = extent_of(roles.rows) // length * ceiling(length, rows)
                        for packed in [True] * is_packable + [False] * is_direct:
                            yield Tiling(
                                roles, rows, vectors, fuses, packed, row_tiles, column_tiles
                            )

    def writes_vectors(self, tiling: Tiling) -> bool:
        return self.view.write.is_contiguous(tiling.roles.columns[-1][-1].root)

    def takes_pairs(self, tiling: Tiling) -> bool:
        """Whether two steps at a time can be one instruction, given a pack that pairs them."""
        broadcast = [each for each in self.operands if each not in tiling.roles.streamed]
        in_order = all(each.is_contiguous(self.reduce[-1]) for each in broadcast)
        is_long = extent_of(self.reduce[-1:]) >= 8
        return self.view.is_narrow_product and tiling.packed and in_order and is_long

    def crossed(self, roles: Roles) -> list[Operand]:
        """The broadcast operands that lie the wrong way, so that a tile would take a few elements
        from each of many distant lines. They are worth a pack, read along their rows."""
        level_one, line = self.context.target.cache_bytes[0], self.context.target.cache_line_bytes
        if len(roles.rows) != 1 or len(self.reduce) != 1:
            return []
        return [
            each
            for each in self.operands
            if each not in roles.streamed
            and each.can_pack
            and each.uses(roles.rows[0])
            and each.is_contiguous(roles.rows[0])
            and self._step_bytes(each) >= 2 * line
            and self.context.sizes.bytes(each.tensor) > 2 * level_one * extent_of(roles.batch)
        ]

    def _step_bytes(self, operand: Operand) -> int:
        """How far one step of the innermost reduce loop moves through memory."""
        axis = self.reduce[-1][-1].root
        steps = (abs(x.strides.get(axis) or 0) * x.tensor.dtype.itemsize for x in operand.reads)
        return max(steps, default=0)

    def streams(self, tiling: Tiling, operand: Operand) -> bool:
        """Whether a pack comes from far away and is used too briefly to hide the wait."""
        far = self.context.sizes.bytes(operand.tensor) > self.context.target.cache_bytes[1]
        return far and operand.is_constant and tiling.packed and 1 < tiling.row_tiles <= 64

    def _panel_bytes(self, tiling: Tiling) -> int:
        """What one column tile loads for one point of the reduction."""
        itemsizes = sum(each.tensor.dtype.itemsize for each in tiling.roles.streamed)
        return tiling.vectors * self.lanes * itemsizes

    def depth_block(self, tiling: Tiling) -> int:
        """How much of the outermost reduce loop a tile covers before it is written back."""
        first, (level_one, level_two, _) = (
            extent_of(self.reduce[:1]),
            self.context.target.cache_bytes,
        )
        panel = self._panel_bytes(tiling)
        if not self.writes_vectors(tiling):
            points = 3 * level_two // (4 * panel)
        elif tiling.packed or self.depth * panel * tiling.column_tiles <= level_two // 2:
            # The broadcast rows fit the first-level cache; each pass over the result costs more
            # than the narrower block of panels that a long one leaves room for.
            points = min(
                3 * level_one // (4 * tiling.rows * self.view.itemsize), level_two // (8 * panel)
            )
            if self._column_walk(tiling.roles, points) > 1:
                # Each step takes a cache line of its own, and the strip must still fit.
                points = min(points, 3 * level_one // (8 * self.context.target.cache_line_bytes))
        else:
            points = 16  # rows of an operand that is read in place, and hardly reused
        return balanced(first, max(points * first // self.depth, 1), 1 + self.takes_pairs(tiling))

    def blocks(self, tiling: Tiling, depth: int, threads: int) -> Blocks:
        """The cut into tasks that finishes soonest."""
        points = depth * self.depth // extent_of(self.reduce[:1])
        widest = max(
            self.context.target.cache_bytes[1] // (2 * points * self._panel_bytes(tiling)), 1
        )
        if any(self.streams(tiling, each) for each in tiling.roles.streamed):
            widest = max(widest // 2, 1)  # the next block arrives while this one is in use
        fewest = ceiling(tiling.column_tiles, widest)
        counts = sorted({1, 2, 3, 4, *(threads * n // 2 for n in (1, 2, 4, 8, 16))} - {0})
        rounded = ceiling(fewest, threads) * threads
        candidates = {
            Blocks(depth, ceiling(tiling.column_tiles, across), ceiling(tiling.row_tiles, down))
            for across in {
                fewest,
                rounded,
                ceiling(tiling.column_tiles, 2),
                *(n for n in counts if n > fewest),
            }
            for down in (counts if threads > 1 else [1])
        }
        ordered = sorted(candidates, key=lambda each: (-each.columns, -each.rows))
        return min(ordered, key=lambda each: self.elapsed(tiling, each, threads))

    def tasks(self, tiling: Tiling, blocks: Blocks) -> int:
        across = ceiling(tiling.column_tiles, blocks.columns)
        return extent_of(tiling.roles.batch) * across * ceiling(tiling.row_tiles, blocks.rows)

    def cycles(self, tiling: Tiling) -> float:
        """On one thread, in the blocks that suit it."""
        return self.elapsed(tiling, self.blocks(tiling, self.depth_block(tiling), 1), 1)

    def elapsed(self, tiling: Tiling, blocks: Blocks, threads: int) -> float:
        """Cycles until the last task ends."""
        tasks = self.tasks(tiling, blocks)
        each = self.task_cycles(tiling, blocks)
        turned = sum(self.context.sizes.bytes(x.tensor) for x in self.crossed(tiling.roles))
        # A pack that outgrows the cache is written to memory, and read back.
        trips = 3 if turned > self.context.target.cache_bytes[1] else 1
        before = trips * turned / (STREAM_BYTES_PER_CYCLE * threads)
        if threads == 1:
            share = tiling.column_tiles * tiling.row_tiles / (blocks.columns * blocks.rows)
            return before + each * share * extent_of(tiling.roles.batch)
        # Threads never run quite alike, and the last task's lateness is everyone's.
        return before + each * (ceiling(tasks, threads) + 0.05)

    def task_cycles(self, tiling: Tiling, blocks: Blocks) -> float:
        view, roles, caches = self.view, tiling.roles, self.context.target.cache_bytes
        rows, vectors, panel = tiling.rows, tiling.vectors, self._panel_bytes(tiling)
        accumulators = rows * vectors
        loads = vectors * len(roles.streamed) + rows * (len(self.operands) - len(roles.streamed))
        step = max(accumulators * view.operations / _PORTS, loads / _PORTS, _LATENCY + 0.5)
        if self.takes_pairs(tiling):
            step = (2 * accumulators + 2 * rows + vectors) / (4 * _PORTS)
        # More rows than a cache has ways, or than there are registers to address them, do badly.
        step += 0.04 * loads + 0.1 + 0.3 * max(rows - 8, 0)
        passes = ceiling(extent_of(self.reduce[:1]), blocks.depth)
        block_bytes = blocks.columns * panel * self.depth // passes
        if block_bytes > caches[0] // 2:
            step = max(step, panel / 24)
        if not tiling.packed and block_bytes > caches[0] // 2:
            step *= 1.25  # strided rows compete for cache sets, and straddle lines
        if block_bytes > 3 * caches[1] // 4:
            step = max(step, panel / STREAM_BYTES_PER_CYCLE)
        step *= self._column_walk(roles, self.depth // passes)
        stores = accumulators * (2 if self.writes_vectors(tiling) else 0.8 * self.lanes)
        if not self.writes_vectors(tiling) and blocks.columns * vectors * self.lanes > _OPEN_LINES:
            stores += 6 * vectors * self.lanes
        elif self.context.sizes.bytes(view.tensor) > caches[1] and (
            blocks.columns < tiling.column_tiles
        ):
            stores += _NEW_ROW * rows / blocks.columns
        tile = self.depth * step + passes * (stores + 30 + 6 * rows * tiling.fuses_rows)
        broadcast = {
            x.tensor for each in self.operands if each not in roles.streamed for x in each.reads
        }
        size = sum(map(self.context.sizes.bytes, broadcast)) / extent_of(roles.batch)
        fetch = (
            size / tiling.row_tiles / (2 * STREAM_BYTES_PER_CYCLE) if size > caches[1] / 4 else 0
        )
        unpacked = [x for x in self.operands if x not in (*roles.streamed, *self.crossed(roles))]
        fetch += self._cold_walk(roles, unpacked) / tiling.row_tiles
        cycles = blocks.rows * (blocks.columns * tile + fetch) + 100
        if not tiling.packed and self.depth // passes > _FOLLOWED_ROWS:
            cycles += self._cold_walk(roles, roles.streamed) * blocks.columns / tiling.column_tiles
        elements = blocks.columns * vectors * self.lanes * self.depth
        for operand in roles.streamed:
            cycles += elements * self._packing_cost(operand, roles.columns[-1], tiling.packed)
        return cycles

    def _column_walk(self, roles: Roles, points: int) -> float:
        """The slowdown where a broadcast operand moves to a new cache line at every step."""
        level_one, level_two, _ = self.context.target.cache_bytes
        line, slowdown = self.context.target.cache_line_bytes, 1.0
        packed = [*roles.streamed, *self.crossed(roles)]
        for stride in (self._step_bytes(each) for each in self.operands if each not in packed):
            if stride >= line:
                # Lines a power of two apart crowd into few sets of a cache.
                spacing = max(math.gcd(stride, level_two // 8), line)
                if points * spacing > level_two:
                    slowdown = max(slowdown, 2.5)
                elif points * min(spacing, level_one // 8) > level_one:
                    slowdown = max(slowdown, 1.08)
        return slowdown

    def _cold_walk(self, roles: Roles, operands: Sequence[Operand]) -> float:
        """Cycles that one batch waits on walking down columns that come from far away."""
        target = self.context.target
        sizes = [
            self.context.sizes.bytes(each.tensor)
            for each in operands
            if self._step_bytes(each) >= target.cache_line_bytes
        ]
        far = sum(size for size in sizes if size > 4 * target.cache_bytes[1])
        return 2 * far / (STREAM_BYTES_PER_CYCLE * extent_of(roles.batch))

    def _packing_cost(self, operand: Operand, vector: Run, packed: bool) -> float:
        """Cycles to bring one element in."""
        size = operand.tensor.dtype.itemsize
        far = self.context.sizes.bytes(operand.tensor) > self.context.target.cache_bytes[1]
        arrival = size / STREAM_BYTES_PER_CYCLE if far else 0
        if not packed or operand.is_constant:
            return arrival * (0.2 if packed else 0.8)
        if operand.is_contiguous(vector):
            return arrival + 1.5 / self.lanes
        return arrival + (5 / self.lanes if operand.is_contiguous(self.reduce[-1]) else 1.5)

    def dot_product_cycles(self) -> float:
        """The cost if the lanes run along the innermost reduce loop instead."""
        last = self.reduce[-1]
        if not all(each.is_contiguous(last) for each in self.operands):
            return math.inf
        steps = extent_of(self.reduce[:-1]) * ceiling(extent_of([last]), self.lanes)
        arrival = self.context.traffic(self.view) / STREAM_BYTES_PER_CYCLE / 2
        return extent_of(self.spatial) * (steps * 1.7 * self.view.operations / _PORTS + 8) + arrival

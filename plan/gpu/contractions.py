"""Scheduling a contraction: tiles in shared memory, and sums in registers.

    for (batch, row block, column block) in blocks:
        for depth block:
            fetch both operands' tiles for a later depth block
            each thread, or each warp on the tensor cores, accumulates its part
        write back, through the epilogue

The axes of each role are fused, so a convolution is a product whose tiles are gathered as they are
fetched. A tile keeps the order that its source has, which lets the hardware copy it unaided. Tiles
are padded with zeros, so a ragged edge needs a guard only when it is fetched and written back.
"""

from __future__ import annotations

import math

from ...graph.context import Context
from ...graph.sizes import balanced, ceiling
from ...ir.tensor import Tensor
from ...schedule.stage import Stage
from ...schedule.tensor_cores import WARP
from ..loops import Axis, axes_of, fuse, order, split
from .contraction_shapes import (
    ACCESS_BYTES,
    Contraction,
    Tiling,
    full_depth,
    least_depth,
    tile_bytes,
)
from .threads import bind, power_below
from .tiles import Block, Operand, TileShape, share_tile

_DEPTH_CHUNK = 128
_CHUNKS_IN_A_PART = 4
_LEAST_TILE = 32
_MOST_COPIES = 4
_SUMS_OF_A_SMALL_BLOCK = 64 << 10


def split_depth(context: Context, contraction: Contraction) -> bool:
    """Give each of several blocks a part of the sums, if the result has too few tiles for all."""
    view, stage = contraction.view, contraction.view.stage
    sides = (contraction.extent(x) for x in (contraction.rows, contraction.columns))
    tiles = contraction.extent(contraction.batch) * math.prod(
        ceiling(x, _LEAST_TILE) for x in sides
    )
    chunks = contraction.depth // (_DEPTH_CHUNK * _CHUNKS_IN_A_PART)
    parts = power_below(min(2 * context.target.multiprocessors // tiles, chunks))
    if parts < 4 or not view.may_reassociate or not view.static.issuperset(view.extents):
        return False
    if (parts := context.pick(view.stage, "parts", parts, (1, parts // 2, parts * 2))) == 1:
        return False
    length = balanced(contraction.depth, ceiling(contraction.depth, parts), _DEPTH_CHUNK)
    outer, _ = split(stage, fuse(stage, axes_of(view, view.reduce)), length)
    context.schedule.rfactor(view.tensor, outer.leaf)
    return True


def _choose_pipeline(context: Context, contraction: Contraction, tiling: Tiling) -> tuple[int, int]:
    """The depth of a tile, and how many copies of it are in flight."""
    view, target = contraction.view, context.target
    limit, full = target.max_shared_memory_per_block, full_depth(contraction, tiling)
    depths = [
        depth
        for depth in (full, full // 2, full // 4, full // 8)
        if depth >= least_depth(tiling) and 2 * tile_bytes(contraction, tiling, depth) <= limit
    ]
    depth = context.pick(view.stage, "depth", depths[0], depths)
    size = tile_bytes(contraction, tiling, depth)
    most = min(limit // size, ceiling(contraction.depth, depth), _MOST_COPIES)
    # If registers allow two blocks on a multiprocessor, one computes while the other waits.
    blocks = 2 if tiling.rows * tiling.columns * view.itemsize <= _SUMS_OF_A_SMALL_BLOCK else 1
    usual = min(max(target.max_shared_memory_per_block // (blocks * size), 2), most)
    return depth, context.pick(view.stage, "copies", usual, range(1, most + 1))


def _tile_shape(
    contraction: Contraction, tiling: Tiling, operand: Operand, side: Axis, depth: Axis
) -> TileShape:
    along_depth = contraction.lies_along_depth(operand)
    down, across = (side, depth) if along_depth else (depth, side)
    widest = max(ACCESS_BYTES // operand.itemsize, 1)
    lanes = math.gcd(contraction.lanes(operand), across.extent)
    while lanes > 1 and down.extent * across.extent < lanes * tiling.threads:
        lanes //= 2
    # Threads that read different rows at once need those to start in different banks.
    reads_rows = tiling.precision is not None or (along_depth and operand in contraction.right)
    is_even = across.extent % (2 * widest) == 0
    padding = widest if reads_rows and is_even else 0
    if tiling.precision == "tf32" and not along_depth and padding:
        padding *= 2  # eight threads read along a row, in each of four rows
    return TileShape(down, across, lanes, padding)


def schedule_contraction(
    context: Context, contraction: Contraction, tiling: Tiling, epilogue: Tensor | None
) -> None:
    view, stage = contraction.view, contraction.view.stage
    size, copies = _choose_pipeline(context, contraction, tiling)
    roles = [axes_of(view, x) for x in (contraction.rows, contraction.columns, view.reduce)]
    batch = axes_of(view, contraction.batch)
    order(stage, [*batch, *(axis for role in roles for axis in role)])
    # A tile keeps its size where the tensor is smaller, so that it divides among the threads.
    (row_blocks, rows), (column_blocks, columns), (depth_blocks, depth) = (
        _split_exactly(stage, fuse(stage, role), factor)
        for role, factor in zip(roles, (tiling.rows, tiling.columns, size), strict=True)
    )
    order(stage, [row_blocks, column_blocks, depth_blocks, rows, columns, depth])
    down, across = tiling.parts
    block: Block = {"threadIdx.x": across, "threadIdx.y": down}
    if tiling.precision:
        block = {"threadIdx.x": WARP, "threadIdx.y": across, "threadIdx.z": down}
    # A pack takes its read out of the expression, so later reads of that tensor go first.
    for operand in sorted(contraction.operands, key=lambda each: -each.number):
        side = rows if operand in contraction.left else columns
        shape = _tile_shape(contraction, tiling, operand, side, depth)
        tile = share_tile(context, view, operand, depth_blocks, shape, block)
        if copies > 1:
            context.schedule[tile].double_buffer(copies)
    bind(stage, fuse(stage, [*batch, row_blocks, column_blocks]), "blockIdx.x")
    arrange = _on_tensor_cores if tiling.precision else _on_threads
    home = arrange(context, contraction, tiling, rows, columns, depth_blocks, depth)
    keywords = {} if epilogue is None else {"epilogue": epilogue}
    context.schedule.cache_write(view.tensor, "local", at=home.leaf, **keywords)


def _split_exactly(stage: Stage, axis: Axis, factor: int) -> tuple[Axis, Axis]:
    if not axis.static or axis.extent >= factor:
        return split(stage, axis, factor)
    outer, inner = stage.split(axis.leaf, factor, tail="round_up")
    return Axis(outer, axis.root, 1, True, False), Axis(inner, axis.root, factor, True, False)


def _on_threads(
    context: Context,
    contraction: Contraction,
    tiling: Tiling,
    rows: Axis,
    columns: Axis,
    depth_blocks: Axis,
    depth: Axis,
) -> Axis:
    """Neighbouring threads have the same rows, and neighbouring vectors of columns."""
    stage, (down, across) = contraction.view.stage, tiling.parts
    widest = max(ACCESS_BYTES // max(each.itemsize for each in contraction.right), 1)
    lanes = min(tiling.part_columns, widest)
    if any(map(contraction.lies_along_depth, contraction.right)):
        lanes = 1
    vectors, lane = split(stage, columns, lanes)
    column_steps, column = split(stage, vectors, across)
    row, own_rows = split(stage, rows, tiling.part_rows)
    # A step is as deep as one read of a tile that lies along the depth.
    depth_steps, step = split(stage, depth, min(widest, 4))
    order(stage, [row, column, depth_blocks, depth_steps, step, own_rows, column_steps, lane])
    bind(stage, row, "threadIdx.y", down)
    bind(stage, column, "threadIdx.x", across)
    if context.flag(contraction.view.stage, "unroll", False):
        stage.unroll(depth_steps.leaf)
    for axis in (step, own_rows, column_steps):
        stage.unroll(axis.leaf)
    stage.vectorize(lane.leaf)
    return column


def _on_tensor_cores(
    context: Context,
    contraction: Contraction,
    tiling: Tiling,
    rows: Axis,
    columns: Axis,
    depth_blocks: Axis,
    depth: Axis,
) -> Axis:
    stage, (down, across) = contraction.view.stage, tiling.parts
    row, rows = split(stage, rows, tiling.part_rows)
    column, columns = split(stage, columns, tiling.part_columns)
    order(stage, [row, column, depth_blocks, rows, columns, depth])
    bind(stage, row, "threadIdx.z", down)
    bind(stage, column, "threadIdx.y", across)
    keywords = {"tf32": True} if tiling.precision == "tf32" else {}
    stage.unroll(stage.use_tensor_cores(rows.leaf, columns.leaf, depth.leaf, **keywords))
    return column

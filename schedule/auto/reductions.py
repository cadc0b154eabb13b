"""Reductions that have too little reuse to be worth packing: sums, windows and dot products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .analysis import Access, View
from .context import Axis, Context, axes_of, balanced, ceiling, cut, merged, order, split
from .elementwise import vector_efficiency

# A reduction over at most this many points is a window, and is unrolled.
_LARGEST_WINDOW = 25
# Independent chains of operations that keep a core's vector units busy.
_CHAINS = 8


def _lane_cost(reads: Sequence[Access], axis: Axis, lanes: int) -> float:
    """Instructions for each element if the lanes run along `axis`."""
    cost = 1.0
    for read in reads:
        stride = read.strides.get(axis.root, 0)
        cost += 2 * lanes if stride is None else min(max(2 * abs(stride) - 1, 0.5), 2 * lanes)
    return cost / (lanes * vector_efficiency(axis.extent, lanes))


def schedule_reduction(context: Context, view: View, axes: Sequence[Axis], is_root: bool) -> None:
    """`axes` are the innermost spatial loops. A root stage may use threads."""
    lanes, reads = context.lanes(view), view.reads
    spatial = merged(view, axes, [*reads, view.write])
    reduce = merged(view, axes_of(view, view.reduce), reads)
    depth = math.prod(axis.extent for axis in reduce)
    costs: dict[Axis, float] = {}
    for axis in reversed(spatial):
        if view.shares_bounds(axis.root, 2 * lanes):
            stores = 0 if view.write.is_contiguous(axis.root) else 2 / depth
            costs[axis] = _lane_cost(reads, axis, lanes) + stores
    if view.may_reassociate:
        for axis in reduce if view.is_rectangular else reduce[-1:]:
            costs[axis] = _lane_cost(reads, axis, lanes) + 2 * math.log2(2 * lanes) / depth
    ranked = sorted(costs, key=costs.__getitem__)
    close = [n for n, axis in enumerate(ranked) if costs[axis] <= 3 * costs[ranked[0]]]
    vector = ranked[context.pick(view, "vector_axis", 0, close)] if ranked else None
    efficiency = 1 / lanes if vector is None else min(1, (1 + len(reads)) / lanes / costs[vector])
    cycles = context.streaming_cycles(view, efficiency)
    threaded = is_root and context.wants_threads(view, cycles)
    if vector is None:
        outer = spatial
    elif vector in reduce:
        outer = along_reduce_axis(context, view, spatial, reduce, vector)
    else:
        outer = _along_spatial_axis(context, view, spatial, reduce, vector, threaded)
    context.charge(cycles, context.share(view.stage, outer) if threaded else 1)


def along_reduce_axis(
    context: Context, view: View, spatial: Sequence[Axis], reduce: Sequence[Axis], vector: Axis
) -> list[Axis]:
    """Each lane keeps a partial result, for a few outputs at once. Returns the outer loops."""
    stage, lanes = view.stage, context.lanes(view)
    registers = context.target.vector_registers // len(view.definition.values)
    free = [x for x in spatial if x.root not in view.bounding_axes] if view.is_rectangular else []
    sides = free[-1:]
    # A second axis pays if some operand ignores it and not the first, as in a matrix product.
    for axis in reversed(free[:-1]):
        if any(x.uses(sides[0].root) and not x.uses(axis.root) for x in view.reads) and any(
            x.uses(axis.root) and not x.uses(sides[0].root) for x in view.reads
        ):
            sides.insert(0, axis)
            break
    # Beside the accumulators, the inner side's loads and one of the outer side's stay in registers.
    held = max(math.isqrt(max(registers - 1, 0)), 1)
    two_sides = [max((registers - 1 - held) // held, 1), held]
    wanted = two_sides if len(sides) == 2 else [4 if view.operations < 8 else 1]
    outer, steps, tile = [axis for axis in spatial if axis not in sides], [], []
    for place, (axis, default) in enumerate(zip(sides, wanted, strict=False)):
        default = balanced(axis.extent, default) if len(sides) == 2 else default
        count = context.pick(view, f"rows{place}", default, (1, 2, 3, 4, 8))
        parts, inner = cut(stage, axis, count, "pad")
        if place == 0 and len(sides) == 2 and parts:
            # These rows are read again for every step of the other side, so must stay cached.
            depth = math.prod(x.extent for x in reduce) * view.itemsize
            rows = max(context.target.cache_bytes[1] // (2 * depth * count), 1)
            parts, step = cut(stage, parts[0], balanced(parts[0].extent, rows))
            steps.append(step)
        outer += parts
        tile.append(inner)
    chains = math.prod(axis.extent for axis in tile)
    default = max(min(min(_CHAINS, registers // 2) // chains, 4, vector.extent // (4 * lanes)), 1)
    if view.operations > 30:
        default = min(default, 2)
    parts, inner = cut(stage, vector, lanes * context.pick(view, "vectors", default, (1, 2, 4, 8)))
    if not view.is_rectangular and not parts:
        outer_part, inner = split(stage, inner, inner.extent)
        parts = [outer_part]
    others = [axis for axis in reduce if axis is not vector]
    order(stage, [*outer, *steps, *others, *parts, *tile, inner])
    for axis in tile:
        stage.unroll(axis.leaf)
    stage.vectorize(inner.leaf)
    if tile:
        accumulate_inside(context, view, [*others, *parts, *tile])
    return outer


def accumulate_inside(context: Context, view: View, inner: Sequence[Axis]) -> None:
    """Keep the results of the loops from `inner[0]` inward in registers."""
    if not view.may_accumulate:
        return
    stage = view.stage
    place = stage.leaf_iter_vars.index(inner[0].leaf)
    at = stage.leaf_iter_vars[place - 1] if place else stage.fuse()
    context.schedule.cache_write(view.tensor, "local", at=at)


def _along_spatial_axis(
    context: Context,
    view: View,
    spatial: Sequence[Axis],
    reduce: Sequence[Axis],
    vector: Axis,
    threaded: bool,
) -> list[Axis]:
    """Each lane owns an output. Returns the outer loops."""
    stage, lanes = view.stage, context.lanes(view)
    outer = [axis for axis in spatial if axis is not vector]
    most = max(min(_CHAINS, context.target.vector_registers // 2) // len(view.definition.values), 1)
    depth = math.prod(axis.extent for axis in reduce)
    is_window = depth <= _LARGEST_WINDOW and all(axis.static for axis in reduce)
    if view.operations > 8 or any(
        abs(x.strides.get(vector.root, 0) or 2) > 1 for x in view.reads if x.uses(vector.root)
    ):
        most = min(most, 4 if view.operations <= 8 else 2)
    needed = ceiling(vector.extent, lanes)
    vectors = context.pick(view, "vectors", balanced(needed, most), (1, 2, 4, 8))
    blocks: list[Axis] = []
    outside: list[Axis] = []
    row_bytes = vector.extent * view.itemsize
    if not is_window and view.may_reassociate and view.is_rectangular and needed > 4 * vectors:
        # Walking down a narrow column defeats the prefetchers; take a few long rows at a time.
        budget = context.target.cache_bytes[0] // 2
        count = ceiling(row_bytes, budget)
        if threaded and math.prod(axis.extent for axis in outer) < context.threads:
            count = ceiling(count, context.threads) * context.threads
        size = balanced(vector.extent, ceiling(vector.extent, count), vectors * lanes)
        blocks, vector = cut(stage, vector, size)
        parts, rows = cut(stage, reduce[-1], context.pick(view, "rows", 8, (2, 4, 16, 32)))
        outside, reduce = [*reduce[:-1], *parts], [rows]
    steps, inner = cut(stage, vector, vectors * lanes)
    order(stage, [*outer, *blocks, *outside, *steps, *reduce, inner])
    stage.vectorize(inner.leaf)
    if is_window and context.flag(view, "unroll", depth * view.operations * vectors <= 400):
        for axis in reduce:
            stage.unroll(axis.leaf)
    accumulate_inside(context, view, [*reduce, inner])
    if not outside and vector.extent >= 16 * lanes:
        context.stream_stores(view, vector)
    return [*outer, *blocks, *([] if outside else steps)]


def factor_for_threads(context: Context, view: View) -> bool:
    """Give a long reduction with few outputs partial results, one for each task."""
    if not (view.may_reassociate and view.is_rectangular and view.reduce):
        return False
    outputs = math.prod(view.extents[axis] for axis in view.spatial)
    depth = view.points // outputs
    if any(axis not in view.static for axis in view.spatial) or depth < 64 * outputs:
        return False
    contiguous = any(read.is_contiguous(axis) for read in view.reads for axis in view.spatial)
    tasks = outputs // (64 * context.lanes(view) if contiguous else 4)
    cycles = context.streaming_cycles(view)
    is_symbolic = not view.static.issuperset(view.reduce)
    if tasks >= 2 * context.threads or not (cycles > 100_000 or is_symbolic):
        return False
    if not context.flag(view, "partial_results", True):
        return False
    first = merged(view, axes_of(view, view.reduce), view.reads)[0]
    # The pieces do not depend on the number of threads, so neither does the rounding.
    size = max(
        ceiling(first.extent, 64) if first.static else 0, 32_768 * first.extent // view.points, 1
    )
    piece, _ = split(view.stage, first, ceiling(size, 64) * 64 if size > 64 else size)
    context.schedule.rfactor(view.tensor, piece.leaf)
    return True

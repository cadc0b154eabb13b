"""When Winograd's method pays, and the loops of its transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..ir.definition import Dimension
from ..ir.expr import Const
from ..ir.operation import ComputeOp, tensors_read
from ..ir.tensor import IterVar
from ..schedule.stage import Stage
from ..schedule.winograd import Correlation, Stages, find_correlation
from .context import Context
from .memory_budget import Cost, affordable
from .sizes import ceiling

# Bytes a cycle that one core gets from beyond its own caches.
_STREAM_BYTES_PER_CYCLE = 8
# It must win by this much to be worth its rounding and its compile time.
_LEAST_GAIN = 1.25
# Cycles for each vector of a transformed tile: two passes, and a trip through the caches.
_TRANSFORM_CYCLES = 7
# Cycles for each transformed weight, whose taps are gathered.
_WEIGHT_CYCLES = 3


def use_winograd(context: Context) -> None:
    """Weights that are not constants are transformed at each call, which few tiles do not repay."""
    options: dict[tuple[Stage, Correlation], dict[int, Cost]] = {}
    for stage in context.schedule.stages:
        op = stage.op
        if not isinstance(op, ComputeOp) or len(op.reduce_axis) < 3 or op in context.constants:
            continue
        found = find_correlation(op)
        if found is None or not all(isinstance(x.extent, Const) for x in found.channels):
            continue
        weights = tensors_read([found.weights])
        if not weights:
            continue
        costs = {tile: _cycles(context, found, tile) for tile in (0, 2, 4)}
        costs[0] /= _LEAST_GAIN
        pairs = _count(context, [*found.channels, *found.filters])
        if any(tensor.op not in context.constants for tensor in weights):
            for tile in (2, 4):
                costs[tile] += pairs * (tile + 2) ** 2 * _WEIGHT_CYCLES
        tap = pairs * found.data.dtype.itemsize
        options[stage, found] = {
            tile: Cost(cycles, tap * max((tile + 2) ** 2 - 9, 0)) for tile, cycles in costs.items()
        }
    for (stage, found), best in affordable(context, options).items():
        own, op = options[stage, found], stage.op
        close = [tile for tile in own if own[tile].cycles < 1.5 * own[best].cycles]
        if tile := context.pick(stage, "winograd", best, close):
            _schedule_transforms(
                context, found, context.schedule.winograd(op.output(0), tile), tile
            )


def _count(context: Context, dimensions: Sequence[Dimension]) -> int:
    return math.prod(context.sizes.estimate(each.extent) for each in dimensions)


def _cycles(context: Context, found: Correlation, tile: int) -> float:
    """The time with tiles of that size, or with 0 the time of the direct sum."""
    dtype = found.data.dtype
    lanes = context.target.lanes(dtype)
    channels, filters = _count(context, found.channels), _count(context, found.filters)
    pixels = _count(context, [*found.batch, *found.positions])
    step = channels * ceiling(filters, lanes) * 0.56
    if not tile:
        return 9 * pixels * step
    counts = (ceiling(_count(context, [each]), tile) for each in found.positions)
    tiles, basis = _count(context, found.batch) * math.prod(counts), (tile + 2) ** 2
    weights = basis * channels * filters * dtype.itemsize
    products = max(basis * tiles * step, 1.3 * weights / _STREAM_BYTES_PER_CYCLE)
    vectors = ceiling(channels, lanes) + ceiling(filters, lanes)
    return products + vectors * (basis * tiles * _TRANSFORM_CYCLES + pixels * 6)


def _schedule_transforms(context: Context, found: Correlation, stages: Stages, tile: int) -> None:
    """Each tile makes its first pass into a small buffer, and its second from there."""
    schedule, count = context.schedule, len(found.batch)
    lanes = context.target.lanes(found.data.dtype)

    def one_pass(
        stage: Stage, outer: Sequence[IterVar], along: IterVar, rest: Sequence[IterVar]
    ) -> None:
        steps, vector = stage.split(rest[-1], lanes)
        stage.reorder(*outer, *rest[:-1], steps, along, vector)
        stage.unroll(along)
        stage.vectorize(vector)

    data, result = schedule[stages.data], schedule[stages.result]
    u, v, *axes = data.op.axis
    data_tiles = axes[: count + 2]
    one_pass(data, [*data_tiles, u], v, axes[count + 2 :])
    *batch, y, x = result.op.axis[: count + 2]
    tile_y, tile_x, y, x = result.tile(y, x, tile, tile)
    result_tiles = [*batch, tile_y, tile_x]
    one_pass(result, [*result_tiles, y], x, result.op.axis[count + 2 :])
    for second, tiles, first in (
        (data, data_tiles, schedule[stages.data_down]),
        (result, result_tiles, schedule[stages.result_down]),
    ):
        along, other, *rest = first.op.axis[count + 2 :]
        one_pass(first, [other], along, rest)
        first.compute_at(second, tiles[-1])
        second.parallel(second.fuse(*tiles[:-1]))
        context.scheduled |= {first, second}
    # Planes a power of two apart would all fall in the same few sets of a cache.
    line = context.target.cache_line_bytes // found.data.dtype.itemsize
    for stage in (data, schedule[stages.products]):
        stage.storage_align(stage.op.axis[1], 64 * line, 4 * line)
    context.stored.add(schedule[stages.padded])

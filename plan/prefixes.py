"""The loops of a carried prefix on a CPU: lanes along it or across it, and tasks or blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..graph.context import Context
from ..graph.dataflow import epilogue_of, readers_of, views_of
from ..graph.sizes import balanced, ceiling
from ..graph.views import View
from ..schedule.prefixes import prefix_of
from ..schedule.reassociation import may_regroup
from .cost import LEAST_PARALLEL_CYCLES
from .loops import Axis, axes_of, cut, fuse, order, split
from .machine import machine_of

# Running values side by side. Rows of this many bytes stream well, and the tile stays in the cache.
_WIDEST_TILE, _NARROWEST_TILE = 8192, 1024
_SHORTEST_IN_LANES = 4
_ENOUGH_TASKS = 64
# With fewer blocks, going over each twice costs more than a second thread saves.
_LEAST_BLOCKS = 12
_TWO_PASSES = 1.5


def fuse_epilogue(context: Context, view: View) -> None:
    """Compute the only reader from the running values, if it is elementwise."""
    stage, constants = view.stage, context.constants
    readers = [x for x in readers_of(context.schedule)[stage] if x not in context.unread]
    reader = None if view.in_scan else epilogue_of(view, readers, views_of(context))
    if reader is None or (stage.origin_op in constants) != (reader.stage.origin_op in constants):
        return
    is_beside = context.loops_around(stage) == context.loops_around(reader.stage)
    if is_beside and all(x.dtype.lanes == 1 for x in reader.stage.op.outputs):
        at = stage.leaf_iter_vars[-2]
        context.schedule.cache_write(view.tensor, "local", at=at, epilogue=reader.tensor)
        context.scheduled.add(reader.stage)


def schedule_prefix(context: Context, view: View) -> None:
    stage, prefix = view.stage, prefix_of(view.definition)
    assert prefix is not None
    axes, terms = axes_of(view, view.spatial), axes_of(view, view.reduce)
    place = view.spatial.index(prefix.axis.axis)
    along, outer = axes[place], axes[:place]
    inner = [x for x in axes[place + 1 :] if x.extent > 1 or not x.static]
    outer += [x for x in axes[place + 1 :] if x not in inner]
    elements = math.prod(axis.extent for axis in axes)
    cycles = elements * max(view.operations * view.itemsize / 32, 0.5)
    is_large = cycles > 2 * LEAST_PARALLEL_CYCLES or not all(axis.static for axis in axes)
    rows, threads = math.prod(axis.extent for axis in outer), context.threads
    tiles, tile = _tile(view, inner, ceiling(threads, rows) if is_large else 1)
    outer += tiles
    order(stage, [*outer, along, *tile, *terms])
    tasks, regroups = math.prod(axis.extent for axis in outer), may_regroup(view.definition)
    width = math.prod(axis.extent for axis in tile)
    length = max(_block_bytes(context) // (width * view.itemsize), 1)
    is_long = not along.static or along.extent >= _LEAST_BLOCKS * length
    has_blocks = regroups and tasks < threads and is_long
    words = [f"carried along {along.root.name}"]
    if has_blocks and context.flag(stage, "blocks", True):
        rounds, along = split(stage, _unbounded(along), length)
        stage.parallel(split(stage, rounds, threads)[1].leaf)
        words.append(f"threads take blocks of {length:,}")
        cycles *= _TWO_PASSES / threads
    elif is_large and tasks > 1:
        count = next(
            (n for n in range(1, len(outer)) if _count(outer[:n]) >= _ENOUGH_TASKS), len(outer)
        )
        stage.parallel(fuse(stage, outer[:count]).leaf)
        words.append("threads take rows")
        cycles /= min(tasks, threads)
    if tile:
        stage.vectorize(tile[-1].leaf)
        words.append(f"lanes across {tile[-1].root.name}")
    elif regroups and context.flag(stage, "lanes", along.extent >= _SHORTEST_IN_LANES):
        stage.vectorize(along.leaf)
        words.append("lanes along it")
    fuse_epilogue(context, view)
    context.scheduled.add(stage)
    context.priced[stage] = ", ".join(words), cycles


def _count(axes: Sequence[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def _unbounded(axis: Axis) -> Axis:
    """The axis, to be split by a factor that its extent does not limit."""
    return Axis(axis.leaf, axis.root, axis.extent, False)


def _block_bytes(context: Context) -> int:
    """A block's terms should still be in the second-level cache when it is gone over again."""
    capacity = int(machine_of(context.target, 1).memories[1].capacity)
    return 1 << (capacity // 8).bit_length() - 1


def _tile(view: View, inner: Sequence[Axis], tasks: int) -> tuple[list[Axis], list[Axis]]:
    """Of the axes after the prefix's own, the loops that go outside it and those that go inside."""
    room = ceiling(_count(inner), tasks) * view.itemsize
    room = min(max(room, _NARROWEST_TILE), _WIDEST_TILE) // view.itemsize
    for place in reversed(range(len(inner))):
        axis = inner[place]
        if axis.extent > room or not axis.static:
            if room == 1:
                return list(inner[: place + 1]), list(inner[place + 1 :])
            unit = 64 if place == len(inner) - 1 else 1
            tiles, part = cut(
                view.stage, axis, balanced(axis.extent, room, unit) if axis.static else room
            )
            return [*inner[:place], *tiles], [part, *inner[place + 1 :]]
        room //= axis.extent
    return [], list(inner)

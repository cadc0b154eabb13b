"""Moves: small functions from a nest to its neighbours. None knows anything of operators.

The search takes the neighbour that costs least, the tuner the one that measures best, and the
fuzzer any.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from ..graph.sizes import balanced, ceiling
from .frame import Frame, frame_of
from .legality import is_legal
from .plans import WHOLE, Job, Level, Nest

# Each gives its neighbours with a name for the change.
Move = Callable[[Frame, Nest], Iterable[tuple[str, Nest]]]

_COPIES = (1, 2, 3, 4, 6, 8, 12, 16)
_VECTORS = (1, 2, 3, 4, 6, 8)
_LONGEST_UNROLLED = 32
_TASK_POINTS = 8192


def plain_nest(frame: Frame) -> Nest:
    """The loops as they were written, which every job may have."""
    order = tuple(range(len(frame.extents)))
    choosing = [bool(frame.masks[n] & frame.body.choosing) and frame.static[n] for n in order]
    tile = tuple(frame.extents[n] if choosing[n] else 1 for n in order)
    return Nest(frame.dimensions, Level(order, (WHOLE,) * len(order)), Level(order, tile), None)


def with_tile(frame: Frame, nest: Nest, dimension: int, step: int) -> Nest:
    is_cut = frame.masks[dimension] & ~frame.job.whole
    if frame.static[dimension] or (is_cut and dimension != nest.vector):
        step = min(step, frame.extents[dimension])
    block, old = nest.blocks.steps[dimension], nest.tiles.steps[dimension]
    nest = nest._replace(tiles=nest.tiles.with_step(dimension, step))
    return with_block(frame, nest, dimension, step if block == old else block)


def with_block(frame: Frame, nest: Nest, dimension: int, step: int) -> Nest:
    """Blocks are whole tiles, and as equal as they can be."""
    extent, tile = frame.extents[dimension], nest.tiles.steps[dimension]
    if step != WHOLE and (frame.static[dimension] or frame.masks[dimension] & ~frame.job.whole):
        step = balanced(extent, step, tile)
        step = WHOLE if step >= extent else step
    elif step != WHOLE:
        step = ceiling(max(step, 1), tile) * tile
    return nest._replace(blocks=nest.blocks.with_step(dimension, step))


def with_lanes(frame: Frame, nest: Nest, dimension: int, vectors: int) -> Nest:
    return with_tile(frame, nest._replace(vector=dimension), dimension, vectors * frame.lanes)


def with_order(frame: Frame, level: Level, order: Sequence[int]) -> Level:
    """The spatial loops of a level always come before those that reduce."""
    return level._replace(order=tuple(sorted(order, key=frame.reduce.__contains__)))


def with_pack(frame: Frame, nest: Nest, operand: int, is_ahead: bool = False) -> Nest:
    nest = without_pack(nest, operand)
    if frame.body.operands[operand].is_constant or (is_ahead and frame.job.is_root):
        return nest._replace(packed_ahead=tuple(sorted((*nest.packed_ahead, operand))))
    placed = tuple(sorted((*nest.blocks.placed, operand)))
    return nest._replace(blocks=nest.blocks._replace(placed=placed))


def without_pack(nest: Nest, operand: int) -> Nest:
    placed, ahead = (
        tuple(x for x in each if x != operand) for each in (nest.blocks.placed, nest.packed_ahead)
    )
    return nest._replace(blocks=nest.blocks._replace(placed=placed), packed_ahead=ahead)


def _around(options: Sequence[int], value: int) -> list[int]:
    """The next smaller and the next larger option."""
    return [x for x in options if x < value][-1:] + [x for x in options if x > value][:1]


def resize_tile(dimension: int, frame: Frame, nest: Nest) -> Iterator[tuple[str, Nest]]:
    """Run more or fewer vectors at once, or unroll a dimension more or less."""
    extent, step, is_static = (
        frame.extents[dimension],
        nest.tiles.steps[dimension],
        frame.static[dimension],
    )
    if dimension == nest.vector:
        steps = _around([count * frame.lanes for count in _VECTORS], step)
    else:
        counts = sorted({balanced(extent, x) if is_static else x for x in _COPIES})
        steps = [*_around(counts, step), 1, *[extent] * (is_static and extent <= _LONGEST_UNROLLED)]
    for each in steps:
        yield str(each), with_tile(frame, nest, dimension, each)


def resize_block(dimension: int, frame: Frame, nest: Nest) -> Iterator[tuple[str, Nest]]:
    """Tile a dimension for a level of memory."""
    step = nest.blocks.steps[dimension]
    if step == WHOLE:
        steps = [ceiling(frame.extents[dimension], parts) for parts in (2, 8, 64)]
    else:
        steps = [step // 2, 3 * step // 2, 2 * step + 1, WHOLE]
    for each in steps:
        moved = with_block(frame, nest, dimension, each)
        size = moved.blocks.steps[dimension]
        yield "whole" if size == WHOLE else str(size), moved


def reorder(name: str, frame: Frame, nest: Nest) -> Iterator[tuple[str, Nest]]:
    """Make one of a level's loops the innermost of its kind."""
    level: Level = getattr(nest, name)
    has_loop = frame.has_tile_loop if name == "tiles" else frame.has_block_loop
    for kind in (frame.spatial, frame.reduce):
        for dimension in [n for n in level.order if n in kind and has_loop(nest, n)][:-1]:
            order = with_order(frame, level, sorted(level.order, key=dimension.__eq__))
            yield f"{dimension} innermost", nest._replace(**{name: order})  # type: ignore[arg-type]


def pack(operand: int, frame: Frame, nest: Nest) -> Iterator[tuple[str, Nest]]:
    """Copy an operand into the order in which the tiles read it, or stop doing so."""
    yield "in place", without_pack(nest, operand)
    yield "in each block", with_pack(frame, nest, operand)
    yield "ahead", with_pack(frame, nest, operand, is_ahead=True)


def stream(frame: Frame, nest: Nest) -> Iterator[tuple[str, Nest]]:
    if may_stream(frame, nest):
        yield "off" if nest.streams else "on", nest._replace(streams=not nest.streams)


def prefetch(frame: Frame, nest: Nest) -> Iterator[tuple[str, Nest]]:
    if frame.reduce and frame.job.level > 1:
        yield "off" if nest.prefetches else "on", nest._replace(prefetches=not nest.prefetches)


def use_threads(frame: Frame, nest: Nest) -> Iterator[tuple[str, Nest]]:
    """Cut the blocks into more tasks, along the outermost dimensions or along any one."""
    if not frame.job.is_root:
        return
    yield "serial", nest._replace(blocks=nest.blocks._replace(is_parallel=False))
    nest = nest._replace(blocks=nest.blocks._replace(is_parallel=True))
    free = [n for n in nest.tiles.order if n in frame.spatial]
    free = [n for n in free if not frame.masks[n] & frame.body.ordered]
    threads = frame.machine.threads
    if any(frame.has_block_loop(nest, n) for n in free):
        yield "each block", nest
    if threads == 1 and nest.packed:
        return  # its blocks are those in which the packs are reused
    for place, first in enumerate(free):
        for tasks in dict.fromkeys((16 * threads, 4 * threads, 2 * threads, threads)):
            moved = _into_tasks(frame, nest, [first, *free[:place], *free[place + 1 :]], tasks)
            if any(frame.has_block_loop(moved, n) for n in free):
                yield f"{tasks} tasks from {first}", moved


def _into_tasks(frame: Frame, nest: Nest, dimensions: Sequence[int], wanted: int) -> Nest:
    def counts(current: Nest) -> list[int]:
        # A symbolic extent may turn out to be 1, so other dimensions are cut too.
        steps = current.blocks.steps
        found = [(ceiling(frame.extents[n], steps[n]), frame.static[n]) for n in dimensions]
        return [count if is_static else min(count, 4) for count, is_static in found]

    threads = frame.machine.threads
    for place, n in enumerate(dimensions):
        own = counts(nest)
        if (tasks := math.prod(own)) >= wanted and (tasks % threads == 0 or tasks > 8 * threads):
            break
        others = tasks // own[place]
        parts = max(ceiling(wanted, others), own[place])
        parts += -parts % threads if others % threads else 0
        step = ceiling(frame.extents[n], parts)
        if not frame.static[n] and not nest.packed:
            # Its size is a guess, so a task is given enough elements to be worth handing out.
            inner = math.prod(
                frame.extents[x] for x in nest.tiles.order[nest.tiles.order.index(n) + 1 :]
            )
            step = ceiling(_TASK_POINTS, inner)
        nest = with_block(frame, nest, n, min(step, nest.blocks.steps[n]))
    return nest


def may_stream(frame: Frame, nest: Nest) -> bool:
    """Only aligned vectors can be stored past the caches, and only once for each element."""
    body, vector = frame.body, nest.vector
    if vector is None or not body.is_output or body.is_scatter or frame.write.strides[vector] != 1:
        return False
    size, row = body.write.tensor_bytes, body.write.indices[-1].extent * body.write.itemsize
    is_static = not ((1 << body.spatial) - 1) & ~body.static
    is_aligned = row % 16 == 0 or frame.extents[vector] * body.write.itemsize == size
    is_final = not any(frame.has_block_loop(nest, n) for n in frame.reduce)
    return is_static and is_aligned and is_final and size > frame.machine.memories[1].capacity


def layout_moves(frame: Frame) -> dict[str, Move]:
    """The moves whose effect the cost function knows, by name."""
    moves: dict[str, Move] = {}
    for n in range(len(frame.extents)):
        moves[f"tile {n}"] = partial(resize_tile, n)
        if len(frame.extents) > 1:
            moves[f"block {n}"] = partial(resize_block, n)
    moves |= {f"order of {name}": partial(reorder, name) for name in ("tiles", "blocks")}
    if len(frame.extents) > 1:
        moves |= {f"pack {n}": partial(pack, n) for n in range(len(frame.operands))}
    return moves


def all_moves(frame: Frame) -> dict[str, Move]:
    return layout_moves(frame) | {"threads": use_threads, "stream": stream, "prefetch": prefetch}


def neighbours(job: Job, nest: Nest, move: Move) -> dict[Nest, str]:
    """The distinct legal results of a move, with their names."""
    frame, found = frame_of(job, nest.dimensions), {}
    for name, moved in move(frame, nest):
        moved = moved._replace(streams=moved.streams and may_stream(frame, moved))
        if moved != nest and moved not in found and is_legal(frame, moved):
            found[moved] = name
    return found

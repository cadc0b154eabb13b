"""Which nests a job may have. Every starting point and every move is checked here."""

from __future__ import annotations

import math

from ..graph.sizes import ceiling
from .frame import Frame
from .plans import WHOLE, Nest

# Nodes in the unrolled body of a loop, beyond which compiling it takes too long.
LARGEST_BODY = 1200
_MOST_COPIES = 64
_LONG_EXPRESSION = 66
# A reduction over at most this many points is a window.
LARGEST_WINDOW = 25
# Rows of a map that are written side by side. More only crowd the cache.
_MOST_ROWS = 4
_MOST_CHANNELS = 12


def may_vectorize(frame: Frame, dimension: int) -> bool:
    body = frame.body
    if frame.masks[dimension] & (body.ordered | body.choosing):
        return False
    if dimension in frame.reduce:
        return body.may_reassociate and (body.is_rectangular or dimension == frame.reduce[-1])
    return widest_tile(frame, dimension) > 1


def widest_tile(frame: Frame, dimension: int) -> int:
    """The positions of a tile share their reduce loops, so they must agree on the bounds."""
    if not frame.reduce:  # the loop over the steps is outside, and its bound is a guard here
        return WHOLE
    return min(frame.body.widest[axis] or WHOLE for axis in frame.dimensions[dimension])


def may_pack(frame: Frame, operand: int) -> bool:
    """A pack is indexed by the stage's own loops, so they must not move with a tile outside."""
    job = frame.job
    cut = sum(1 << axis for axis, extent in enumerate(job.extents) if extent > 1) & ~job.whole
    return (
        not frame.body.operands[operand].axes & cut
        and bool(frame.operands[operand])
        and not (frame.body.ordered or frame.body.in_scan)
        and any(stream.window.operand == operand for stream in frame.reads)
    )


def _keeps_order(frame: Frame, nest: Nest, dimensions: list[int]) -> bool:
    """Whether these dimensions are visited in the order that was written."""
    if [n for n in nest.tiles.order if n in dimensions] != dimensions:
        return False
    if any(frame.has_block_loop(nest, n) for n in dimensions):
        return False
    unrolled = [n for n in dimensions if nest.tiles.steps[n] > 1 and n != nest.vector]
    inner = dimensions[dimensions.index(unrolled[0]) + 1 :] if unrolled else []
    return not any(frame.has_tile_loop(nest, n) or n == nest.vector for n in inner)


def _fits(frame: Frame, nest: Nest) -> bool:
    body, tile = frame.body, nest.tiles.steps
    free = [n for n in range(len(tile)) if n != nest.vector and not frame.masks[n] & body.choosing]
    copies = math.prod(tile[n] for n in free)
    vectors = 1 if nest.vector is None else ceiling(tile[nest.vector], frame.lanes)
    size = sum(work.instructions.total for work in body.works if not work.is_late)
    if size > _LONG_EXPRESSION and not frame.reduce:
        # It has chains enough of its own, and no registers for more than one vector of results.
        if vectors > min(max(body.itemsize // body.write.itemsize, 1), 2):
            return False
        vectors = 1
    size += sum(window.accesses for window in body.reads) + 1
    if copies * vectors > 1 and (copies > _MOST_COPIES or copies * vectors * size > LARGEST_BODY):
        return False
    for operand in nest.blocks.placed:
        steps = [(n, nest.blocks.steps[n]) for n in frame.operands[operand]]
        if any(step == WHOLE and not frame.static[n] for n, step in steps):
            return False
        # A block that is packed must stay in a cache.
        elements = math.prod(min(step, frame.extents[n]) for n, step in steps)
        if elements * body.operands[operand].itemsize > 0.75 * frame.machine.memories[1].capacity:
            return False
    if not frame.reduce and nest.vector is not None:
        strides, vector = frame.write.strides, nest.vector
        apart = [n for n in free if abs(strides[n] or 0) >= frame.extents[vector] > 1]
        is_turned = any(
            x.strides[n] == 1 for x in frame.reads if abs(x.strides[vector] or 0) > 4 for n in apart
        )
        is_short = math.prod(frame.extents[n] for n in apart if tile[n] > 1) <= _MOST_CHANNELS
        if math.prod(tile[n] for n in apart) > _MOST_ROWS and not (is_turned or is_short):
            return False
    # Lowering runs a longer vector loop in steps, unless it fills a register tile.
    return vectors <= (
        8 if frame.depth() > LARGEST_WINDOW else 6 if frame.reduce else 2 if body.has_math else 4
    )


def is_legal(frame: Frame, nest: Nest) -> bool:
    body, tile, vector = frame.body, nest.tiles.steps, nest.vector
    if vector is not None and not (may_vectorize(frame, vector) and tile[vector] > 1):
        return False
    for n, mask in enumerate(frame.masks):
        if mask & body.choosing and frame.static[n] and tile[n] < frame.extents[n]:
            return False
        if tile[n] > 1 and widest_tile(frame, n) != WHOLE and widest_tile(frame, n) % tile[n]:
            return False
    is_free = body.may_reassociate and body.is_rectangular
    if not (is_free or _keeps_order(frame, nest, frame.reduce)):
        return False
    if not body.is_rectangular:
        if any(tile[n] > 1 and n != vector for n in frame.reduce):
            return False
        if vector in frame.reduce and any(tile[n] > 1 for n in frame.spatial):
            return False
    ordered = [n for n in frame.spatial if frame.masks[n] & body.ordered]
    if ordered and not _keeps_order(frame, nest, ordered):
        return False
    if body.is_scatter and not body.is_rectangular:
        if nest.tiles.order != tuple(frame.spatial) or max(tile, default=1) > 1:
            return False
        if any(frame.has_block_loop(nest, n) for n in frame.spatial):
            return False
    return all(may_pack(frame, operand) for operand in nest.packed) and _fits(frame, nest)

"""Giving a long reduction with few results some partial results, so that blocks can share it."""

from __future__ import annotations

from ...graph.body import Body, node_of
from ...graph.context import Context
from ...graph.sizes import balanced, ceiling
from ...graph.views import View
from ..frame import Dimensions
from ..loops import axes_of, fuse, split
from .apply import merged_loops
from .axes import (
    extent_of,
    has_adjacent_terms,
    is_static,
    may_share_terms,
    product_dimensions,
    terms_of,
)
from .machine import Gpu, power_above, power_below
from .starts import ROUNDS

# A second launch pays only if it shortens each thread's loop by many steps.
_CHUNKS_WORTH_A_LAUNCH = 16
_LEAST_PARTS = 4
_UNKNOWN_LENGTH = 1 << 22
_DEPTH_CHUNK = 128
_CHUNKS_IN_A_PART = 4
_LEAST_TILE = 32


def factor_for_blocks(context: Context, gpu: Gpu, view: View) -> bool:
    if view.in_scan or not view.reduce or not may_share_terms(body := node_of(context, view).body):
        return False
    if dimensions := product_dimensions(body):
        return _split_depth(context, gpu, view, body, dimensions)
    return _deal_chunks(context, gpu, view, body)


def _parts(context: Context, view: View, most: int) -> int:
    if (parts := power_below(most)) < _LEAST_PARTS:
        return 1
    return context.pick(view.stage, "parts", parts, (1, parts // 2, parts * 2))


def _split_depth(
    context: Context, gpu: Gpu, view: View, body: Body, dimensions: Dimensions
) -> bool:
    """Each part is a product of its own, if the result has too few tiles for all the blocks."""
    if not view.static.issuperset(view.extents):
        return False
    batch, rows, columns, depth = (extent_of(body, axes) for axes in dimensions)
    tiles = batch * ceiling(rows, _LEAST_TILE) * ceiling(columns, _LEAST_TILE)
    most = min(2 * gpu.multiprocessors // tiles, depth // (_DEPTH_CHUNK * _CHUNKS_IN_A_PART))
    if (parts := _parts(context, view, most)) == 1:
        return False
    length = balanced(depth, ceiling(depth, parts), _DEPTH_CHUNK)
    outer, _ = split(view.stage, fuse(view.stage, axes_of(view, view.reduce)), length)
    context.schedule.rfactor(view.tensor, outer.leaf)
    return True


def _deal_chunks(context: Context, gpu: Gpu, view: View, body: Body) -> bool:
    """Blocks take the chunks in turn, so that each starts on an aligned element at any length."""
    stage, terms, is_along = view.stage, terms_of(body), has_adjacent_terms(body)
    rows, length = extent_of(body, range(body.spatial)), extent_of(body, terms)
    if not is_static(body, terms) and is_static(body, range(body.spatial)):
        length = max(length, _UNKNOWN_LENGTH // rows)
    team = max(gpu.usual_threads // (1 if is_along else min(power_above(rows), gpu.warp)), 1)
    chunk = team * ROUNDS * (gpu.lanes(view.itemsize) if is_along else 1)
    most = min(power_below(gpu.filling_threads // (rows * team)) * 2, length // chunk)
    if length < chunk * _CHUNKS_WORTH_A_LAUNCH or (parts := _parts(context, view, most)) == 1:
        return False
    chunks, _ = split(stage, fuse(stage, merged_loops(view, body, terms)), chunk)
    context.schedule.rfactor(view.tensor, split(stage, chunks, parts)[1].leaf, -is_along)
    return True

"""Merge strided vector stores that fill each other's gaps into contiguous stores.

Requires explicit vectors and flat indices. An unrolled loop over a short last axis (colour
channels, the rows of a packed panel) around a vectorized loop makes such stores.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..ir.arith.affine import affine, constant_difference
from ..ir.dtype import INDEX, MAXIMUM_LANES
from ..ir.expr import ONE, TRUE, Apply, Const, Expr, Var, operator_of
from ..ir.statement import Bind, Function, Statement, Store
from ..ir.target import Target
from ..ir.traverse import memory_nodes
from .lane_patterns import picked_lanes
from .loop_tools import has_effects
from .shuffle_networks import block_lanes, interleaved, lanes_from
from .straight_runs import Run, map_runs

_LARGEST_STRIDE = 16


def _stride(statement: Statement) -> int:
    """The stride of a plain vector store, or 0."""
    if not isinstance(statement, Store) or statement.mask is not TRUE:
        return 0
    (index,) = statement.indices
    if operator_of(index) != "ramp" or index.reads_memory:
        return 0
    stride = index.operands[1]
    return int(stride) if isinstance(stride, Const) else 0


def _dense_group(run: Run, position: int) -> list[Store]:
    """The stores from `position` on, by address, if they cover a range and may all wait."""
    stride = _stride(run[position])
    if not 1 < stride <= _LARGEST_STRIDE:
        return []
    following = run[position : position + stride]
    group = [each for each in following if isinstance(each, Store) and _stride(each) == stride]
    first = group[0]
    if len(group) < stride or first.value.dtype.lanes * stride > MAXIMUM_LANES:
        return []
    fields = {}
    for store in group:
        distance = constant_difference(store.indices[0].operands[0], first.indices[0].operands[0])
        if distance is None or (store.buffer, store.value.dtype) != (
            first.buffer,
            first.value.dtype,
        ):
            return []
        fields[distance] = store
    if len(fields) < stride or max(fields) - min(fields) >= stride:
        return []
    reads = memory_nodes(store.value for store in group)
    if has_effects(reads) or any(getattr(node, "buffer", None) is first.buffer for node in reads):
        return []
    return [fields[distance] for distance in sorted(fields)]


def _records(planes: Sequence[Expr], is_streamed: bool, target: Target) -> list[Expr]:
    """The values to store, one after another."""
    dtype = planes[0].dtype
    width, block = min(dtype.lanes, target.lanes(dtype)), block_lanes(dtype, target)
    # LLVM turns this form into NEON's interleaving stores, and rotates three planes of bytes.
    is_native = target.architecture == "aarch64" and len(planes) <= 4
    is_native |= len(planes) == 3 and dtype.itemsize == 1 and block < width
    if is_native or len(planes) == 2 or dtype.lanes.bit_count() > 1 or dtype.is_bool:
        return [picked_lanes((plane, lane) for lane in range(dtype.lanes) for plane in planes)]
    parts = []
    for first in range(0, dtype.lanes, width):
        rows = interleaved([lanes_from(plane, first, width) for plane in planes], block)
        parts += [(row, start) for start in range(0, width, block) for row in rows]
    if is_streamed:
        return [picked_lanes((row, start + lane) for row, start in parts for lane in range(block))]
    return [lanes_from(row, start, block) for row, start in parts]


def _is_better_transposed(group: list[Store], target: Target) -> bool:
    """Whether records are so long that `transpose_stores` needs fewer shuffles."""
    dtype = group[0].value.dtype
    is_in_blocks = block_lanes(dtype, target) < min(dtype.lanes, target.lanes(dtype))
    return is_in_blocks and dtype.itemsize == 4 and len(group) % 8 == 0 and dtype.lanes % 4 == 0


def _merged(group: list[Store], target: Target) -> list[Statement]:
    first = group[0]
    planes = [Bind(Var(first.buffer.name, store.value.dtype), store.value) for store in group]
    results: list[Statement] = [*planes]
    start = affine(first.indices[0].operands[0])
    for value in _records([plane.var for plane in planes], first.non_temporal, target):
        index = Apply("ramp", INDEX.with_lanes(value.dtype.lanes), start.to_expr(), ONE)
        results.append(replace(first, indices=(index,), value=value))
        start += value.dtype.lanes
    return results


def interleave_stores(function: Function, target: Target) -> Function:
    def rewrite(run: Run) -> Run:
        results: list[Statement] = []
        position = 0
        while position < len(run):
            group = _dense_group(run, position)
            if group and not _is_better_transposed(group, target):
                results += _merged(group, target)
            else:
                results += run[position : position + (len(group) or 1)]
            position += len(group) or 1
        return results

    return function.with_body(map_runs(function.body, rewrite))

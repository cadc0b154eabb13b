"""Let strided loads and gathers at nearby offsets share contiguous loads, by way of shuffles.

Requires explicit vectors, flat indices and shaped gathers. Within a run of statements, the fields
of short records (`A[x * 3 + c]`) are read as whole vectors and de-interleaved. Neighbouring columns
of a matrix, and gathers of adjacent elements, are read as a short row for each lane and transposed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

from ..ir.buffer import Buffer
from ..ir.expr import Const, Expr, Load
from ..ir.statement import Function
from ..ir.target import Target
from .lane_patterns import is_resampling, is_widening, picked_lanes
from .load_families import Family, find_families
from .loop_tools import has_effects, replace_buffers
from .shuffle_networks import (
    SHUFFLE_BYTES,
    block_lanes,
    deinterleaved,
    interleaved,
    joined,
    lanes_from,
)
from .straight_runs import (
    Run,
    certain_nodes,
    expressions_of,
    map_runs,
    with_replaced,
)

_LONGEST_RECORD = 16

# A load, and an expression of the same value.
Replacement = tuple[Load, Expr]


def _row_up_to(family: Family, start: int, width: int, last: int) -> Expr:
    """`width` elements from `start`, of which those beyond `last` are not read, and arbitrary."""
    beyond = max(start + width - 1 - last, 0)
    row = family.row(start - beyond, width)
    return picked_lanes((row, (lane + beyond) % width) for lane in range(width)) if beyond else row


def _planes(
    family: Family, length: int, block_at: Callable[[int, int], Expr], target: Target
) -> list[Expr]:
    """The fields of a record of `length` for each lane.

    `block_at(first, count)` gives some elements of all the records, taken end to end.
    """
    dtype, parts = family.dtype, []
    width, block = min(dtype.lanes, target.lanes(dtype)), block_lanes(dtype, target)
    for first in range(0, dtype.lanes * length, width * length):
        starts = range(first, first + width * length, block * length)
        rows = [joined([block_at(x + row * block, block) for x in starts]) for row in range(length)]
        parts.append(deinterleaved(rows, block))
    return [joined(planes) for planes in zip(*parts, strict=True)]


def _fields(family: Family, stride: int, is_widened: bool, target: Target) -> Iterator[Replacement]:
    lanes, waiting = family.dtype.lanes, dict(family.loads)
    least, greatest = min(waiting), max(waiting)
    last = greatest + stride * (lanes - 1)
    while waiting:
        start = max(min(min(waiting), greatest + 1 - stride), least)
        is_whole = start + stride <= greatest + 1
        # LLVM turns this form into NEON's de-interleaving loads. On x86, fields that are widened
        # come out of it by shifts and masks.
        if stride <= 4 and (is_whole if target.architecture == "aarch64" else is_widened):
            width = min(lanes, target.lanes(family.dtype))
            pieces = (
                _row_up_to(family, start + x, width, last) for x in range(0, lanes * stride, width)
            )
            whole = family.row(start, lanes * stride) if is_whole else joined(list(pieces))
            planes = [
                picked_lanes((whole, x * stride + y) for x in range(lanes)) for y in range(stride)
            ]
        else:
            planes = _planes(
                family, stride, lambda x, n: _row_up_to(family, start + x, n, last), target
            )
        for offset, plane in enumerate(planes, start):
            if offset in waiting:
                yield waiting.pop(offset), plane


def _transposed(family: Family, start: int, length: int, target: Target) -> list[Expr]:
    """The `length` columns from `start` on."""
    lanes, side = family.dtype.lanes, 1 << (length - 1).bit_length()
    rows: list[Expr] = [family.row(start, length, lane) for lane in range(lanes)]
    if length < side:
        rows = [picked_lanes((row, at % length) for at in range(side)) for row in rows]
    if side * family.dtype.itemsize < SHUFFLE_BYTES and lanes.bit_count() == 1:
        return _planes(family, side, lambda x, n: joined(rows[x // side : (x + n) // side]), target)
    # Each vector holds one row of several squares, which are all transposed at once.
    rows += rows[-1:] * (-lanes % side)
    columns = interleaved([joined(rows[row::side]) for row in range(side)], side)
    return [lanes_from(column, 0, lanes) for column in columns]


def _columns(family: Family, may_overrun: bool, target: Target) -> Iterator[Replacement]:
    """With `may_overrun`, a row may take in one element that no load asks for."""
    dtype, waiting = family.dtype, dict(family.loads)
    longest = min(SHUFFLE_BYTES // dtype.itemsize, 1 << (dtype.lanes - 1).bit_length())
    shortest = 2 if family.is_gather else min(4, SHUFFLE_BYTES // dtype.itemsize)
    while waiting:
        start = min(waiting)
        length = next(n for n in count(1) if n == longest or start + n not in waiting)
        if not (family.is_gather and length == 3 and (may_overrun or dtype.itemsize == 4)):
            length = 1 << (length.bit_length() - 1)
        group = [waiting.pop(start + at) for at in range(length)]
        # Rows that overlap are a window, which needs fewer loads than this.
        overlap = family.stride is not None and abs(family.stride) < max(length, 4)
        if length >= shortest and not overlap:
            read = 4 if length == 3 and may_overrun else length
            yield from zip(group, _transposed(family, start, read, target), strict=False)


def _is_of_records(family: Family, is_input: bool) -> bool:
    stride, dtype, offsets = family.stride or 0, family.dtype, family.loads
    if not 1 < stride <= _LONGEST_RECORD or dtype.lanes.bit_count() > 1 or dtype.lanes < 4:
        return False
    if stride % 8 == 0 and dtype.itemsize >= 4:
        return False  # transposing needs fewer shuffles
    is_dense = max(offsets) - min(offsets) + 1 == len(offsets) >= stride
    # What lies between the fields of any other buffer may be unwritten, or another thread's.
    return is_dense or (is_input and len(offsets) > 1 and 2 * len(offsets) >= stride)


def _is_left_to_backend(family: Family, is_scratch: bool, target: Target) -> bool:
    """Whether gathers will be permutes of registers, or share one gather of words."""
    size, dtype = family.buffer.size(), family.dtype
    if not (family.is_gather and isinstance(size, Const)):
        return False
    is_table = int(size) * dtype.itemsize <= 4 * target.vector_bytes and target.has_feature("avx2")
    is_window = target.has_feature("avx512f") and is_resampling(
        next(iter(family.loads.values())), is_scratch
    )
    return is_table or is_window or (target.processor.has_fast_gathers and dtype.itemsize < 4)


def share_loads(function: Function, target: Target) -> Function:
    parameters = {each for each in function.parameters if isinstance(each, Buffer)}
    inputs = parameters - function.outputs
    padded: dict[Buffer, Buffer] = {}

    def replacements(family: Family, widened: set[int]) -> Iterator[Replacement]:
        buffer, stride = family.buffer, family.stride
        if stride in (-1, 0, 1) or _is_left_to_backend(family, buffer not in parameters, target):
            return
        for cluster in family.clusters(abs(stride or 1)):
            if stride and _is_of_records(cluster, buffer in inputs):
                is_widened = stride % 2 == 0 and widened.issuperset(map(id, cluster.loads.values()))
                yield from _fields(cluster, stride, is_widened, target)
                continue
            # The three channels of a pixel are read as four, if the buffer is ours to lengthen.
            overruns = family.is_gather and len(cluster.loads) == 3 and buffer not in parameters
            if overruns and buffer not in padded:
                padded[buffer] = replace(buffer, shape=(buffer.size() + 1,), strides=())
            yield from _columns(cluster, overruns, target)

    def rewrite(run: Run) -> Run:
        nodes = certain_nodes(run)
        families = find_families(run, nodes)
        if all(len(family.loads) == 1 for family in families) or has_effects(expressions_of(run)):
            return run
        widened = {id(node.operands[0]) for node in nodes if is_widening(node)}
        found = (pair for family in families for pair in replacements(family, widened))
        return with_replaced(run, {id(load): value for load, value in found})

    return function.with_body(replace_buffers(map_runs(function.body, rewrite), padded))

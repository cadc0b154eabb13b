"""Which reductions and scans are carried along their axis, at a cost linear in its length.

Requires a fresh schedule. A transposition, a flip or a shift that follows the prefix is folded into
it, so that it is computed in the order in which it is finally stored.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from ..ir.definition import is_own_element
from ..ir.expr import Const
from ..ir.operation import ComputeOp, ScanOp
from ..schedule import absorption
from ..schedule.carrying import has_private_cell, regroups, reindexed, scan_stages, sole_readers
from ..schedule.prefix_blocks import may_have_blocks
from ..schedule.prefixes import as_prefix, prefix_of
from ..schedule.reassociation import may_regroup
from ..schedule.scans import live_rows
from ..schedule.stage import Stage
from ..te.recurrence import rows_per_step
from .context import Context
from .views import operation_count

# A shorter triangle is a few unrolled vectors, which its readers can share.
_SHORTEST_RANGE = 12
_SHORTEST_ROW_BYTES = 32
_MOST_STAGES_FOLDED = 8
_MOST_OPERATIONS_IN_LANES = 8
# The elements that one thread of a GPU takes, unless there are so many rows.
_GPU_BLOCK, _GPU_ROWS = 32, 8192
# A length that is not known is cut into blocks, and those into blocks again.
_UNKNOWN_LEVELS = 2


def carry_prefixes(context: Context, skipped: Collection[Stage] = ()) -> None:
    schedule, seen, depth = context.schedule, set(skipped), 0
    # Carrying may add a stage that is a prefix too: of other reduce axes, or of a GPU's blocks.
    while pending := [stage for stage in schedule.stages if stage not in seen]:
        seen.update(pending)
        for stage in pending:
            is_fold = isinstance(stage.op, ScanOp) or stage.op.reduce_axis
            if is_fold and not stage.loops.carries and (op := as_prefix(stage.op)) is not None:
                _carry(context, stage, op, depth)
        depth += 1


def _carry(context: Context, stage: Stage, op: ComputeOp, depth: int) -> None:
    """`depth` counts the rewrites that have led to this stage."""
    schedule, in_scans = context.schedule, scan_stages(context.schedule)
    prefix, is_scan = prefix_of(op.definition), isinstance(stage.op, ScanOp)
    assert prefix is not None
    if (is_scan or regroups(op.definition, prefix)) and not may_regroup(op.definition):
        return
    if is_scan and (stage in in_scans or not has_private_cell(stage)):
        return
    if not (is_scan or _beats_reduction(context, stage, op, stage in in_scans)):
        return
    reader, keywords = None, dict[str, Any]()
    if context.target.is_gpu:
        if stage not in in_scans and _lacks_threads(context, op, depth):
            keywords["block"] = _GPU_BLOCK
    elif stage not in in_scans:
        reader, op = _last_reindexing(context, stage, op, in_scans)
        keywords = {} if reader is None else {"reader": reader.origin_op.output(0)}
    if is_scan and not _beats_scan(context, stage, op, bool(keywords)):
        return
    if context.flag(stage, "carry", True):
        schedule.carry(stage.origin_op.output(0), **keywords)
        context.unread.update([] if reader is None else [stage])


def _lacks_threads(context: Context, op: ComputeOp, depth: int) -> bool:
    """Whether a GPU has too little to do with a thread for each row."""
    prefix = prefix_of(op.definition)
    assert prefix is not None
    length = context.sizes.estimate(prefix.axis.extent)
    is_long = depth < _UNKNOWN_LEVELS if prefix.axis.extent.variables else length > 4 * _GPU_BLOCK
    return (
        is_long
        and _size(context, op) // length < _GPU_ROWS
        and may_have_blocks(op.definition, prefix)
        and may_regroup(op.definition)
    )


def _size(context: Context, op: ComputeOp) -> int:
    return math.prod(context.sizes.shape(op.output(0)))


def _last_reindexing(
    context: Context, stage: Stage, op: ComputeOp, in_scans: set[Stage]
) -> tuple[Stage | None, ComputeOp]:
    """The last reader that moves the elements and can be folded in, and the prefix in its order."""
    found: tuple[Stage | None, ComputeOp] = None, op
    earlier = stage
    for reader in sole_readers(stage)[:_MOST_STAGES_FOLDED] if len(op.reduce_axis) == 1 else ():
        last = reader.op
        if reader in in_scans or not isinstance(last, ComputeOp):
            break
        if context.loops_around(reader) != context.loops_around(stage):
            break
        reads = absorption.reads_of(last.definition.values, earlier.origin_op)
        shapes = zip(last.output(0).shape, earlier.op.output(0).shape, strict=False)
        is_own = all(is_own_element(load, last.definition.elements) for load in reads)
        if not is_own or any(one is not other for one, other in shapes):
            moved = reindexed(stage, op, reader)
            if moved is None or 2 * _size(context, moved[0]) < _size(context, op):
                break
            found = reader, moved[0]
        earlier = reader
    return found


def _beats_reduction(context: Context, stage: Stage, op: ComputeOp, in_scan: bool) -> bool:
    prefix = prefix_of(op.definition)
    assert prefix is not None
    if in_scan and (context.target.is_gpu or len(op.reduce_axis) > 1):
        return False
    if in_scan and op.definition.elements.index(prefix.axis) in _time_dimensions(context, stage):
        return False
    length = context.sizes.estimate(prefix.axis.extent)
    # The terms that all elements share are folded one by one.
    is_led = isinstance(prefix.lead, Const) and prefix.lead.value > length * length // 16
    return (length >= _SHORTEST_RANGE or bool(prefix.axis.extent.variables)) and not is_led


def _time_dimensions(context: Context, stage: Stage) -> set[int]:
    """Those along which a stage in a scan's step computes one position at a time."""
    scans = (x.op for x in context.schedule.stages if isinstance(x.op, ScanOp))
    needs = (rows_per_step(scan).get(stage.origin_op) for scan in scans)
    return {rows.dimension for rows in needs if rows is not None}


def _beats_scan(context: Context, stage: Stage, op: ComputeOp, is_rearranged: bool) -> bool:
    """A scan keeps its own loops if few of its rows are read, or if it has a row for each lane."""
    scan, prefix, reducer = stage.op, prefix_of(op.definition), op.definition.reducer
    assert isinstance(scan, ScanOp) and prefix is not None and reducer is not None
    if live_rows(context.schedule, scan) is not None:
        return False
    if context.target.is_gpu:
        return is_rearranged
    shape, place = context.sizes.shape(op.output(0)), op.definition.elements.index(prefix.axis)
    lanes = context.target.vector_bytes // op.output(0).dtype.itemsize
    if math.prod(shape[place + 1 :]) >= lanes:
        return is_rearranged
    if math.prod(shape) // shape[place] < lanes // 2:
        return True
    # Lanes along a row apply the reducer several times over, and lanes across rows transpose.
    is_costly = operation_count(reducer.result) > _MOST_OPERATIONS_IN_LANES
    is_short = shape[place] * op.output(0).dtype.itemsize < _SHORTEST_ROW_BYTES
    return not (is_costly or is_short or _is_consumed_in_tiles(context, stage, is_rearranged))


def _is_consumed_in_tiles(context: Context, stage: Stage, is_rearranged: bool) -> bool:
    """Whether a large scan can run inside its reader, where a prefix would be stored whole."""
    size, schedule = context.sizes.bytes(stage.op.output(0)), context.schedule
    last = [stage, *sole_readers(stage)][-1]
    if size <= context.target.cache_bytes[1]:
        return False
    readers = schedule.readers_of(last)
    if not scan_stages(schedule).isdisjoint([last, *readers]):
        return not is_rearranged
    is_reduced = any(reader.op.reduce_axis for reader in readers)
    return is_reduced or 8 * context.sizes.bytes(last.op.output(0)) < size

"""Giving a scatter whose points collide a copy of its result for each task, and a merge."""

from __future__ import annotations

import math

from ..graph.body import node_of
from ..graph.context import Context
from ..graph.kernels import alone
from ..graph.sizes import ceiling
from ..graph.views import View
from ..ir.expr import Const
from ..ir.operation import ScatterOp
from ..ir.tensor import IterVar, Tensor
from .cost import LEAST_PARALLEL_CYCLES
from .kernels import kernel_cycles
from .loops import Axis, axes_of, fuse, split
from .machine import Machine, machine_of

_MOST_PIECES = 64
_POINTS_IN_A_PIECE = 65_536
# The share of the scatter's time that clearing and merging copies may take. It is small unless
# the threads that the kernel is planned for need the copies, since a call may have only one.
_SPARE_SHARE, _NEEDED_SHARE = 0.02, 0.4
# An update waits for the last one of the same element. So many copies, taken in turn, hide that.
_INTERLEAVED = 4
_MISSES_AT_ONCE = 8
# Processors fetch lines in pairs, so two threads should not write within one pair.
_APART_BYTES = 128


def privatize(context: Context, view: View) -> bool:
    """Whether it did. The pieces are fixed here, so no call's threads change the rounding."""
    if not (view.may_reassociate and view.is_rectangular) or view.in_scan:
        return False
    if view.stage in context.in_blocks:
        return False
    colliding = [x for x in view.spatial if x.iter_type == IterVar.CommReduce]
    colliding = [x for x in colliding if view.extents[x] > 1]
    apart = [x for x in view.spatial if x.iter_type == IterVar.DataPar]
    outputs = view.stage.op.outputs
    if not colliding or not all(isinstance(x, Const) and x.value for x in view.tensor.shape):
        return False
    results = math.prod(view.extents[axis] for axis in apart)
    is_row = any(view.write.is_contiguous(axis) for axis in apart)
    has_tasks = results // (64 * context.lanes(view) if is_row else 1) >= 2 * context.threads
    machine = machine_of(context.target, 1)
    size = sum(map(context.sizes.bytes, outputs))
    work = kernel_cycles(machine, alone(node_of(context, view).body))
    if not is_row:  # that price takes the elements that data picks to be in the cache
        work += view.points * machine.memories[machine.level_of(size)].latency / _MISSES_AT_ONCE
    is_known = view.static.issuperset(colliding)
    if is_known:
        pieces = 1 if has_tasks else _pieces(machine, work, size, context.threads)
        copying = _copy_cycles(machine, size, pieces * _INTERLEAVED) * pieces * _INTERLEAVED
        is_light = copying <= _SPARE_SHARE * work
    elif has_tasks or machine.level_of(size * _INTERLEAVED):
        return False  # the copies must cost little, however few the points turn out to be
    else:
        pieces, is_light = _MOST_PIECES, False
    # Half of the cache is left for the points that stream through it.
    fits = not is_row and size // results * _INTERLEAVED <= machine.memories[0].capacity / 2
    interleaves = is_light and fits and view.spatial[-1] is colliding[-1]
    if pieces == 1 and not interleaves:
        return False
    if not context.flag(view.stage, "private_copies", True):
        return False
    tensor = view.tensor
    if pieces > 1:
        tensor = _factor_tasks(context, view, colliding, pieces if is_known else None)
    if interleaves and context.flag(view.stage, "interleaved_copies", True):
        tensor = _factor_turns(context, tensor, pieces > 1)
    elif pieces == 1:
        return False
    _schedule_copies(context, tensor, pieces > 1, is_row)
    copies = math.prod(context.sizes.shape(tensor)) // math.prod(context.sizes.shape(view.tensor))
    threads = min(pieces * results, context.threads)
    context.priced[context.schedule[tensor]] = f"{copies} private copies", work / threads
    return True


def _copy_cycles(machine: Machine, size: int, copies: int) -> float:
    """To clear one of so many copies, to fetch it for its task, and to merge it."""
    memory = machine.memories[max(machine.level_of(size * copies), 1)]
    return 3 * size / memory.bytes_per_cycle


def _pieces(machine: Machine, work: float, size: int, threads: int) -> int:
    def are_cheap(copies: int, share: float) -> bool:
        has_work = work >= copies * LEAST_PARALLEL_CYCLES
        return has_work and copies * _copy_cycles(machine, size, copies) <= share * work

    counts = range(2, _MOST_PIECES + 1)
    spare = [n for n in counts if not n & (n - 1) and are_cheap(n, _SPARE_SHARE / _INTERLEAVED)]
    needed = [n for n in counts if n <= threads and are_cheap(n, _NEEDED_SHARE)]
    return max([1, *spare, *needed])


def _factor_tasks(
    context: Context, view: View, colliding: list[IterVar], pieces: int | None
) -> Tensor:
    """Cut the outermost colliding axes into `pieces`, or with None into pieces of a fixed size."""
    stage, axes = view.stage, axes_of(view, colliding)
    count = 1
    while pieces and count < len(axes) and math.prod(x.extent for x in axes[:count]) < pieces:
        count += 1
    first = fuse(stage, axes[:count])
    if pieces:
        length = ceiling(first.extent, pieces)
    else:
        length = ceiling(_POINTS_IN_A_PIECE * first.extent, view.points)
    piece, _ = split(stage, first, ceiling(length, 64) * 64 if length > 1024 else length)
    stage.reorder(piece.leaf, *(x for x in stage.leaf_iter_vars if x is not piece.leaf))
    return _first(context.schedule.rfactor(view.tensor, piece.leaf))


def _factor_turns(context: Context, tensor: Tensor, has_tasks: bool) -> Tensor:
    stage = context.schedule[tensor]
    _, turn = stage.split(stage.leaf_iter_vars[-1], _INTERLEAVED)
    place = max(tensor.ndim - 1, int(has_tasks))  # the copies of a row lie together
    return _first(context.schedule.rfactor(tensor, turn, place))


def _first(tensors: Tensor | list[Tensor]) -> Tensor:
    return tensors[0] if isinstance(tensors, list) else tensors


def _schedule_copies(context: Context, tensor: Tensor, has_tasks: bool, is_row: bool) -> None:
    stage = context.schedule[tensor]
    op = stage.op
    assert isinstance(op, ScatterOp)
    if has_tasks:
        stage.storage_align(op.axis[0], max(_APART_BYTES // tensor.dtype.itemsize, 1), 0)
    view = context.view_of(stage)
    *outer, last = axes_of(view, op.axis)
    if outer and outer[0].leaf.iter_type == IterVar.DataPar and view.points > _POINTS_IN_A_PIECE:
        stage.parallel(outer[0].leaf)
    elif has_tasks:
        stage.parallel(op.axis[0])
    _schedule_innermost(context, view, last, is_row)
    context.scheduled.add(stage)


def _schedule_innermost(context: Context, view: View, axis: Axis, is_row: bool) -> None:
    if axis.leaf.iter_type == IterVar.DataPar and is_row:
        view.stage.vectorize(axis.leaf)
    elif axis.static and axis.extent <= _INTERLEAVED:
        view.stage.unroll(axis.leaf)
    elif axis.leaf is not view.axes[0]:
        view.stage.unroll(split(view.stage, axis, _INTERLEAVED)[1].leaf)

"""Giving a scatter whose points collide a copy of its result for each task, and a merge."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..graph.body import node_of
from ..graph.context import Context
from ..graph.kernels import alone
from ..graph.sizes import ceiling
from ..graph.views import View
from ..ir.expr import Const
from ..ir.tensor import IterVar, Tensor
from ..schedule.stage import Stage
from .cost import LEAST_PARALLEL_CYCLES
from .kernels import kernel_cycles
from .loops import Axis, axes_of, contiguous_runs, cut, fuse, order, split
from .machine import Machine, machine_of

_MOST_PIECES = 64
_POINTS_IN_A_PIECE = 65_536
# The share of the scatter's time that clearing and merging copies may take. It is small unless
# the threads that the kernel is planned for need the copies, since a call may have only one.
_SPARE_SHARE, _NEEDED_SHARE = 0.02, 0.25
# An update waits for the last one of the same element. So many copies, taken in turn, hide that.
_TURNS = 4
_MISSES_AT_ONCE = 8
# Processors fetch lines in pairs, so two threads should not write within one pair.
_APART_BYTES = 128
# Threads can share a row of the result, with no copies, if each gets so many vectors of it.
_VECTORS_IN_A_TASK = 64


def privatize(context: Context, view: View) -> bool:
    """Whether it did. The pieces are fixed here, so no call's threads change the rounding."""
    if not (view.may_reassociate and view.is_rectangular) or view.in_scan:
        return False
    is_fixed = all(isinstance(extent, Const) and extent.value for extent in view.tensor.shape)
    axes = [axis for axis in axes_of(view, view.spatial) if axis.extent > 1]
    colliding = [axis for axis in axes if axis.leaf.iter_type == IterVar.CommReduce]
    apart = [axis for axis in axes if axis not in colliding]
    if not (colliding and is_fixed) or view.stage in context.in_blocks:
        return False
    if _has_tasks(context, view, apart):
        return False
    machine = machine_of(context.target, 1)
    size = sum(map(context.sizes.bytes, view.stage.op.outputs))
    work = kernel_cycles(machine, alone(node_of(context, view).body))
    is_row = any(view.write.is_contiguous(axis.leaf) for axis in apart)
    if not is_row:  # that price takes the elements which data picks to be in the cache
        work += view.points * machine.memories[machine.level_of(size)].latency / _MISSES_AT_ONCE
    follows_data = any(index.reads_memory for index in view.definition.write_index)
    # Half of the cache is left for the points that stream through it.
    is_small = follows_data and size * _TURNS <= machine.memories[0].capacity / 2
    if all(axis.static for axis in colliding):
        pieces = _pieces(machine, work, size, context.threads, follows_data)
        outer = _enough(colliding, pieces)
        length = ceiling(_count(outer), pieces)
        is_cheap = _copying(machine, size, pieces * _TURNS) <= _SPARE_SHARE * work
        takes_turns = is_small and is_cheap and not apart
    else:
        # Copies must cost little however few the points turn out to be, and be few beside them.
        pieces, takes_turns = _MOST_PIECES, False
        outer, *others = contiguous_runs(
            view, colliding, view.accesses(view.definition.expressions())
        )
        if not is_small or not all(axis.static for run in others for axis in run):
            return False
        length = ceiling(_POINTS_IN_A_PIECE * _count(outer), view.points)
    if not ((pieces > 1 or takes_turns) and context.flag(view.stage, "private_copies", True)):
        return False
    order(view.stage, [*(x for x in axes_of(view, view.spatial) if x.extent == 1), *axes])
    tensor = _factor_tasks(context, view, outer, length) if pieces > 1 else view.tensor
    if takes_turns and (pieces == 1 or context.flag(view.stage, "turns", True)):
        tensor = _factor_turns(context, tensor, pieces > 1)
    stage = context.schedule[tensor]
    if pieces > 1:
        stage.storage_align(stage.op.axis[0], max(_APART_BYTES // tensor.dtype.itemsize, 1), 0)
    is_long = view.write.is_contiguous(axes[-1].leaf) and axes[-1].extent > 4 * context.lanes(view)
    if not apart or (is_long and axes[-1] in apart):  # there is then no other nest to search for
        _schedule_copies(context, stage, pieces > 1)
        copies = context.sizes.bytes(tensor) // context.sizes.bytes(view.tensor)
        cycles = work / min(pieces, context.threads)
        context.priced[stage] = f"{copies} private copies", cycles
    return True


def _count(axes: Sequence[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def _has_tasks(context: Context, view: View, apart: Sequence[Axis]) -> bool:
    """Whether the axes along which no points meet are enough for the threads."""
    last = view.definition.write_index[-1:]
    is_along_rows = any(index is axis.leaf.var.index for index in last for axis in apart)
    tasks = _count(apart) // (_VECTORS_IN_A_TASK * context.lanes(view) if is_along_rows else 1)
    return tasks >= 2 * context.threads


def _copying(machine: Machine, size: int, copies: int) -> float:
    """The cycles to clear so many copies, to fetch each for its task, and to merge them."""
    memory = machine.memories[max(machine.level_of(size * copies), 1)]
    return 3 * size * copies / memory.bytes_per_cycle


def _pieces(machine: Machine, work: float, size: int, threads: int, has_spare: bool) -> int:
    def are_cheap(copies: int, share: float) -> bool:
        has_work = work >= copies * LEAST_PARALLEL_CYCLES
        return has_work and _copying(machine, size, copies) <= share * work

    powers = [1 << n for n in range(1, _MOST_PIECES.bit_length())] if has_spare else []
    spare = [n for n in powers if are_cheap(n, _SPARE_SHARE / _TURNS)]
    needed = [n for n in range(2, min(threads, _MOST_PIECES) + 1) if are_cheap(n, _NEEDED_SHARE)]
    return max([1, *spare, *needed])


def _enough(axes: Sequence[Axis], pieces: int) -> list[Axis]:
    """The outermost axes, as few as can be cut into so many pieces of about one size."""
    counts = range(1, len(axes))
    is_even = (n for n in counts if _count(axes[:n]) >= 4 * pieces or not _count(axes[:n]) % pieces)
    return list(axes[: next(is_even, len(axes))])


def _factor_tasks(context: Context, view: View, outer: Sequence[Axis], length: int) -> Tensor:
    stage = view.stage
    piece, _ = split(
        stage, fuse(stage, outer), ceiling(length, 64) * 64 if length > 1024 else length
    )
    stage.reorder(piece.leaf, *(leaf for leaf in stage.leaf_iter_vars if leaf is not piece.leaf))
    return _first(context.schedule.rfactor(view.tensor, piece.leaf))


def _factor_turns(context: Context, tensor: Tensor, has_tasks: bool) -> Tensor:
    stage = context.schedule[tensor]
    _, turn = stage.split(stage.leaf_iter_vars[-1], _TURNS)
    return _first(context.schedule.rfactor(tensor, turn, int(has_tasks)))


def _first(tensors: Tensor | list[Tensor]) -> Tensor:
    return tensors[0] if isinstance(tensors, list) else tensors


def _schedule_copies(context: Context, stage: Stage, has_tasks: bool) -> None:
    view = context.view_of(stage)
    (last,) = axes_of(view, view.axes[-1:])
    if has_tasks:
        stage.parallel(view.axes[0])
    if last.leaf.iter_type == IterVar.DataPar and last.extent > _TURNS:
        stage.vectorize(last.leaf)
    else:
        stage.unroll(cut(stage, last, _TURNS)[1].leaf)
    context.scheduled.add(stage)

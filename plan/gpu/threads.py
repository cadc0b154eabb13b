"""Sharing loops out among blocks and threads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...graph.context import Context
from ...graph.views import View
from ...ir.target import Target
from ...schedule.binding import thread_from_data
from ...schedule.stage import Stage
from ..loops import Axis, axes_of, fuse, order, split

# Enough warps to hide latency, and few enough that several blocks share a multiprocessor.
_USUAL_THREADS = 256
# The threads that a multiprocessor needs in flight to keep memory busy.
_RESIDENT_THREADS = 1024
# This many neighbouring threads fill a memory transaction, whatever the size of a warp.
NEIGHBOURS = 32


def power_below(value: int) -> int:
    return 1 << (max(value, 1).bit_length() - 1)


def power_above(value: int) -> int:
    return 1 << (max(value, 1) - 1).bit_length()


def most_threads(target: Target) -> int:
    return power_below(target.max_num_threads)


def usual_threads(target: Target) -> int:
    return min(_USUAL_THREADS, most_threads(target))


def filling_threads(target: Target) -> int:
    """How many threads it takes to occupy the whole device."""
    return target.multiprocessors * _RESIDENT_THREADS


def block_size(context: Context, view: View) -> int:
    usual = usual_threads(context.target)
    others = (
        x for x in (usual // 4, usual // 2, usual * 2) if 1 <= x <= most_threads(context.target)
    )
    return context.pick(view.stage, "threads", usual, others)


def bind(stage: Stage, axis: Axis, tag: str, width: int | None = None) -> None:
    stage.bind(axis.leaf, thread_from_data(tag, width))


def flattened(stage: Stage, axes: Sequence[Axis]) -> Axis:
    """One loop for all of `axes`, even if there are none."""
    if axes:
        return fuse(stage, axes)
    unit = stage.fuse()
    return Axis(unit, unit, 1, True)


def free_axes(view: View) -> list[Axis]:
    """The spatial loops, less that over time in the step of a scan."""
    return axes_of(view, view.spatial[view.in_scan :])


def spread(stage: Stage, axis: Axis, threads: int, tag: str = "threadIdx.x") -> tuple[Axis, Axis]:
    """A thread for each iteration. Returns the loops over blocks and over threads."""
    blocks, inner = split(stage, axis, threads)
    bind(stage, blocks, "blockIdx.x")
    bind(stage, inner, tag)
    return blocks, inner


@dataclass(frozen=True)
class Teams:
    """A block has `count` teams of `size` threads, and each team works on one row."""

    count: int
    size: int
    lanes: int  # the adjacent elements of its row that a thread takes at once
    # Whether neighbouring threads are in one team. If not, they have neighbouring rows.
    is_along_rows: bool

    @property
    def tags(self) -> tuple[str, str]:
        """The index of the team, and that of the thread in it."""
        if self.is_along_rows and self.size > 1:
            return "threadIdx.y", "threadIdx.x"
        return "threadIdx.x", "threadIdx.y"

    def take_rows(self, stage: Stage, rows: Axis) -> Axis:
        """Returns the loop inside which a team has one row."""
        return spread(stage, rows, self.count, self.tags[0])[1]

    def take_row(self, stage: Stage, axes: Sequence[Axis], most_unrolled: int) -> None:
        """Share the loops over a row among the threads of a team."""
        if not axes or (self.size == 1 and self.lanes == 1):
            return
        *outer, last = axes
        vector = []
        if self.lanes > 1 and (last.extent >= self.lanes or not last.static):
            last, lane = split(stage, last, self.lanes)
            stage.vectorize(lane.leaf)
            vector = [lane]
        steps = fuse(stage, [*outer, last])
        if self.size > 1:
            steps, member = split(stage, steps, self.size)
            order(stage, [member, steps, *vector])
            bind(stage, member, self.tags[1], self.size)
        if steps.static and 1 < steps.extent <= most_unrolled:
            stage.unroll(steps.leaf)
        elif steps.extent > 1 and most_unrolled >= 4:  # several loads are then in flight
            stage.unroll(split(stage, steps, 4)[1].leaf)

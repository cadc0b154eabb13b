"""The launch of a carried prefix: a thread for each row, which goes along it."""

from __future__ import annotations

from ...graph.context import Context
from ...graph.views import View
from ...schedule.binding import thread_from_data
from ...schedule.prefixes import prefix_of
from ..loops import Axis, axes_of, fuse, order, split
from ..prefixes import fuse_epilogue

_THREADS = 128
_CYCLES_OF_A_STEP = 40


def launch_prefix(context: Context, view: View) -> None:
    stage, prefix = view.stage, prefix_of(view.definition)
    assert prefix is not None
    rows = axes_of(view, [axis for axis in view.spatial if axis is not prefix.axis.axis])
    order(stage, [*rows, *axes_of(view, [prefix.axis.axis])])
    if not rows:
        unit = stage.fuse()
        rows = [Axis(unit, unit, 1, True)]
    blocks, threads = split(stage, fuse(stage, rows), _THREADS)
    stage.bind(blocks.leaf, thread_from_data("blockIdx.x", None))
    stage.bind(threads.leaf, thread_from_data("threadIdx.x", None))
    fuse_epilogue(context, view)
    context.scheduled.add(stage)
    length = view.extents[prefix.axis.axis]
    words = f"carried along {prefix.axis.axis.name}, a thread for each row"
    context.priced[stage] = words, length * _CYCLES_OF_A_STEP

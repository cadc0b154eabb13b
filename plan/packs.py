"""The loops that fill a pack, which read its source in the order in which that lies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..ir.expr import Const
from ..schedule.stage import Stage
from .accesses import TRANSPOSED_BYTES
from .frame import Frame
from .issue import takes_pairs
from .loops import Axis, fuse, order, split
from .plans import Nest

# Rows of the source that are copied side by side when each gives less than a cache line.
_ROWS_IN_A_SWEEP = 8


class PackLoop(NamedTuple):
    """The reader's loop that one of a pack's axes stands for."""

    dimension: int
    step: int
    is_block: bool


def schedule_pack(
    stage: Stage, frame: Frame, nest: Nest, operand: int, loops: Sequence[PackLoop | None]
) -> None:
    """`loops` has None for an axis of one position."""
    source = max(
        (stream for stream in frame.reads if stream.window.operand == operand),
        key=lambda stream: stream.window.tensor_bytes,
    )
    is_ahead, strides = operand in nest.packed_ahead, {}
    for root, loop in zip(stage.op.axis, loops, strict=True):
        if loop is not None and (is_ahead or not loop.is_block):
            extent = root.range.extent
            size = int(extent) if isinstance(extent, Const) else 4
            axis = Axis(root, root, size, isinstance(extent, Const))
            stride = source.strides[loop.dimension]
            strides[axis] = float("inf") if stride is None else abs(stride) * loop.step
    if not strides:
        return
    *outer, last = strides
    itemsize, is_static = source.window.itemsize, all(frame.static[n] for n in source.used)
    if takes_pairs(frame, nest) and nest.vector in source.used:
        # The pair is the last dimension. Stores of its two halves merge into whole vectors.
        order(stage, [last, lanes := outer.pop()])
        stage.unroll(last.leaf)
        stage.vectorize(lanes.leaf)
    elif strides[last] <= 4:
        inner = []
        if outer and last.extent * itemsize < frame.machine.line_bytes:
            sweeps, rows = split(stage, outer[-1], _ROWS_IN_A_SWEEP)
            strides[sweeps] = strides[outer[-1]] * _ROWS_IN_A_SWEEP
            outer[-1], inner = sweeps, [rows]
        outer.sort(key=lambda axis: -strides[axis])
        order(stage, [*outer, *inner, last])
    elif (run := _contiguous_run(outer, strides)) and (is_static or not frame.reduce):
        # Square blocks of it are transposed in registers.
        side = frame.lanes if frame.reduce else max(TRANSPOSED_BYTES // itemsize, 2)
        steps, unrolled = split(stage, fuse(stage, run), side)
        outer = [*(axis for axis in outer if axis not in run), steps]
        order(stage, [*outer, unrolled, last])
        stage.unroll(unrolled.leaf)
    tasks = [axis for axis in outer if axis.extent > 1][:2]
    if is_ahead and nest.blocks.is_parallel and tasks:
        stage.parallel(fuse(stage, tasks).leaf)


def _contiguous_run(axes: Sequence[Axis], strides: dict[Axis, float]) -> list[Axis]:
    """The neighbouring axes that together walk the source one element at a time."""
    run: list[Axis] = []
    wanted = 1
    for axis in reversed(axes):
        if strides[axis] == wanted and axis.static:
            run.insert(0, axis)
            wanted *= axis.extent
        elif run:
            break
    return run

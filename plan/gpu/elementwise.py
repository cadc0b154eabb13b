"""A stage with no reduction: a thread for each element, or for each widest access."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...graph.context import Context
from ...graph.views import Access, View
from ..loops import Axis, merged, order, split
from .threads import bind, block_size, filling_threads, flattened, free_axes, spread

# Beyond this many instructions for an element, memory is not what a thread waits for.
_HEAVY = 200


def vector_lanes(context: Context, view: View, axes: Sequence[Axis], used: Sequence[Access]) -> int:
    """How many iterations of the last of `axes` can make one aligned access."""
    last = axes[-1]
    sizes = [x.tensor.dtype.itemsize for x in used if x.strides.get(last.root) == 1]
    if not sizes or view.operations > _HEAVY or any(x.tensor.dtype.lanes > 1 for x in used):
        return 1
    lanes = max(context.target.vector_bytes // max(sizes), 1)
    return math.gcd(lanes, last.extent) if last.static and len(axes) > 1 else lanes


def schedule_elementwise(context: Context, view: View) -> None:
    stage, accesses = view.stage, [view.write, *view.reads]
    axes, threads = merged(view, free_axes(view), accesses), block_size(context, view)
    # A small stage has more to gain from more threads than from wider ones.
    is_large = view.points >= filling_threads(context.target) // 4 or not all(
        x.static for x in axes
    )
    lanes = vector_lanes(context, view, axes, accesses) if axes else 1
    if lanes > 1 and context.flag(view.stage, "vectorize", is_large):
        axes[-1], lane = split(stage, axes[-1], lanes)
        stage.vectorize(lane.leaf)
        spread(stage, flattened(stage, axes), threads)
        return
    whole = flattened(stage, axes)
    is_long = view.points >= 4 * filling_threads(context.target) and view.operations <= _HEAVY
    if not is_long or (steps := context.pick(view.stage, "steps", 4, (1, 2, 8))) == 1:
        spread(stage, whole, threads)
        return
    # Narrow accesses keep memory busy only if each thread has several in flight.
    rest, thread = split(stage, whole, threads)
    blocks, step = split(stage, rest, steps)
    order(stage, [blocks, thread, step])
    stage.unroll(step.leaf)
    bind(stage, blocks, "blockIdx.x")
    bind(stage, thread, "threadIdx.x")

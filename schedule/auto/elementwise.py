"""Stages without a reduction: maps and stencils."""

from __future__ import annotations

from collections.abc import Sequence

from .analysis import View
from .context import Axis, Context, ceiling, cut, merged, order
from .transpositions import schedule_transposition, transposed_axis

# Elements in one task of a long loop.
_TASK_ELEMENTS = 8192
_STRIP_ELEMENTS = 64


def vector_efficiency(extent: int, lanes: int) -> float:
    return extent / (ceiling(extent, lanes) * lanes)


def schedule_elementwise(context: Context, view: View, axes: Sequence[Axis], is_root: bool) -> None:
    """`axes` are the innermost loops. A root stage may use threads."""
    stage, lanes = view.stage, context.lanes(view)
    unrolled = [x for x in axes if x.root in view.choosing and x.static and x.whole]
    loops = merged(view, [x for x in axes if x not in unrolled], [*view.reads, view.write])
    if not loops:
        return
    across = None if unrolled else transposed_axis(context, view, loops)
    if across is not None:
        schedule_transposition(context, view, axes, loops, across, is_root)
        return
    *outer, last = loops
    if outer and last.static and 2 * last.extent <= lanes <= outer[-1].extent:
        # A few interleaved channels: the lanes run over the axis outside them.
        unrolled, last = [*unrolled, last], outer.pop()
    row = last
    default = 1 if unrolled or view.operations > 100 else 2 if view.operations > 8 else 4
    width = lanes * context.pick(view, "vectors", default, (1, 2, 4, 8))
    cycles = context.streaming_cycles(view, vector_efficiency(last.extent, lanes))
    threaded = is_root and context.wants_threads(view, cycles)
    if unrolled and (across := transposed_axis(context, view, [*outer, last])) is not None:
        # Channels rule out register blocks, but a strip still uses up the lines that it reads.
        strips, last = cut(stage, last, max(_STRIP_ELEMENTS, width))
        outer = [*(axis for axis in outer if axis is not across), *strips, across]
    elif threaded and (last.extent > 2 * _TASK_ELEMENTS or not outer or not last.static):
        size = min(
            _TASK_ELEMENTS, ceiling(last.extent, 2 * context.threads) if last.static else 1 << 30
        )
        blocks, last = cut(stage, last, ceiling(size, width) * width)
        outer += blocks
    steps, vector = cut(stage, last, width)
    order(stage, [*outer, *steps, *unrolled, vector])
    stage.vectorize(vector.leaf)
    for axis in unrolled:
        stage.unroll(axis.leaf)
    if steps and view.lookahead:
        for read in dict.fromkeys(x.tensor for x in view.reads if x.is_contiguous(last.root)):
            # Between a forward and a backward read lies a whole row, to be fetched at every step.
            is_one_way = (
                len({x.strides.get(last.root) for x in view.reads if x.tensor is read}) == 1
            )
            if is_one_way and context.sizes.bytes(read) > context.target.cache_bytes[1]:
                stage.prefetch(read, steps[0].leaf, ceiling(view.lookahead, width))
    context.charge(cycles, context.share(stage, outer) if threaded else 1)
    if last.extent >= 16 * lanes:
        context.stream_stores(view, row)

"""Plans in words, for `tilewright show --explain` and as the names of the tuner's options."""

from __future__ import annotations

from collections.abc import Sequence

from ..graph.body import Node
from ..graph.kernels import Group
from .frame import frame_of
from .plans import Job, Nest
from .tiling import Shared


def describe_nest(node: Node, job: Job, nest: Nest, by_name: bool = True) -> str:
    """Such as `blocks j 512, k 256; tile i 6; lanes j 64; packs B`."""
    frame, axes = frame_of(job, nest.dimensions), node.view.axes
    names = [
        "*".join(axes[x].name if by_name else str(x) for x in each) for each in nest.dimensions
    ]
    blocks, tile = nest.blocks.steps, nest.tiles.steps
    parts = {
        "parallel blocks" if nest.blocks.is_parallel else "blocks": [
            f"{names[n]} {blocks[n]}" for n in nest.blocks.order if frame.has_block_loop(nest, n)
        ],
        "loops": [names[n] for n in nest.tiles.order if frame.has_tile_loop(nest, n)],
        "unrolled": [f"{names[n]} {x}" for n, x in enumerate(tile) if x > 1 and n != nest.vector],
        "lanes": [] if nest.vector is None else [f"{names[nest.vector]} {tile[nest.vector]}"],
        "packs": [
            (node.operands[n][0].name if by_name else str(n)) + " ahead" * (n in nest.packed_ahead)
            for n in nest.packed
        ],
        "stores": ["past the caches"] * (nest.streams and by_name),
    }
    return "; ".join(f"{key} {', '.join(x)}" for key, x in parts.items() if x) or "one element"


def describe_shared(group: Group, shared: Shared, by_name: bool = True) -> str:
    kernel, nodes = group.kernel, group.nodes
    axes: Sequence[str] = [axis.name for axis in nodes[0].view.spatial]
    if kernel.step is not None:
        axes = [*axes, nodes[kernel.step.member].view.axes[kernel.step.axis].name]
    parts = []
    for level in (each for each in shared if each.order):
        kind = "parallel tiles" if level.is_parallel else "sliding" if level.slides else "tiles"
        kind = "skewed bands" if level.skews else kind
        steps = (f"{axes[n] if by_name else n} {level.steps[n]}" for n in level.order)
        parts.append(f"{kind} {', '.join(steps)}")
    return "; ".join(parts) or "each stage whole"

"""Launches in words, for the explanation of a plan and as the names of the tuner's options."""

from __future__ import annotations

from ...graph.body import Node
from ..plans import WHOLE
from .axes import long_axes
from .plans import ACROSS, DEPTH, DOWN, Launch


def describe_launch(node: Node, launch: Launch, by_name: bool = True) -> str:
    """Such as `blocks i 128, j 128, k 32; threads i 16, j 16; runs i 8, j 4, k 4; shared A, B`."""
    axes, tile = node.view.axes, launch.blocks.steps
    names = [
        "*".join(axes[x].name if by_name else str(x) for x in long_axes(node.body, own)) or "row"
        for own in launch.dimensions
    ]
    cuts = {n: launch.cut(n) for n in (DOWN, ACROSS, DEPTH)}
    parts = {
        "blocks": [f"{names[n]} {tile[n]}" for n in cuts if 1 < tile[n] < WHOLE],
        f"{launch.precision} warps" if launch.precision else "threads": [
            f"{names[n]} {cuts[n].threads}" for n in launch.threads.order if cuts[n].threads > 1
        ],
        "runs": [f"{names[n]} {cut.run}" for n, cut in cuts.items() if cut.run > 1],
        "shared": [node.operands[n][0].name if by_name else str(n) for n in launch.packed],
        "copies": [str(launch.copies)] * (launch.copies > 1),
    }
    return "; ".join(f"{key} {', '.join(x)}" for key, x in parts.items() if x) or "one thread"

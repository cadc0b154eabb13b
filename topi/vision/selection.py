"""Picking boxes one by one, while the scores of those that they overlap fade."""

from __future__ import annotations

import math
from typing import Any

from ... import te
from ...ir.dtype import INT32
from ...ir.operators import cast, select
from ...ir.tensor import Tensor
from ...te import ir_builder
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, narrowed, picked, stage
from .suppression import overlap, upright


@roles()
def soft_non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    sigma: Any = 0.0,
) -> list[Tensor]:
    """[indices, scores, count] of up to `max_output_size` of `boxes`, (boxes, 4), best first.

    The first box of the greatest score is picked, as long as that is above `score_threshold`. With
    a positive `sigma`, every other score is then multiplied by exp(-iou ** 2 / (2 * sigma)), where
    iou is the intersection over union of the two boxes. Otherwise, boxes with an iou above
    `iou_threshold` are dropped. The last three may be tensors. Unused places hold zeros.
    """
    scalars = {"iou_threshold": iou_threshold, "score_threshold": score_threshold, "sigma": sigma}
    operands = Operands("soft_non_max_suppression", boxes=boxes, scores=scores, **scalars)
    (count,), dtype = operands.floats("scores", 1), accumulator(scores.dtype)
    operands.expect("boxes", [count, 4])
    (room,) = operands.sizes("max_output_size", max_output_size, 1)
    settings = stage(
        [3], lambda i: picked(i[0], [operands.scalar(x, dtype) for x in scalars]), "nms_settings"
    )
    corners = stage(
        [4, count],
        lambda i: picked(i[0], upright([boxes(i[1], n).astype(dtype) for n in range(4)])),
        "nms_corners",
    )
    gone = cast(-math.inf, dtype)

    def body(ins: list[Any], outs: list[Any]) -> Any:
        ib = ir_builder.create()
        corner, given, setting, indices, kept, total = map(ib.buffer_ptr, [*ins, *outs])
        most, least, width = (ib.let(name, setting[n]) for n, name in enumerate(scalars))
        live = ib.allocate(dtype, [count], "live")
        best, place = ib.allocate(dtype, [1], "best"), ib.allocate(INT32, [1], "place")
        with ib.for_range(0, count, "j", kind="vectorize") as j:
            live[j] = given[j].astype(dtype)
        total[0] = 0
        with ib.for_range(0, room, "rank") as rank:
            indices[rank], kept[rank] = 0, cast(0, dtype)
            with ib.if_scope(total[0].equal(rank)):
                best[0], place[0] = least, -1
                with ib.for_range(0, count, "j") as j, ib.if_scope(live[j] > best[0]):
                    best[0], place[0] = live[j], j.astype(INT32)
                with ib.if_scope(place[0] >= 0):
                    at = ib.let("at", place[0])
                    indices[rank], kept[rank], live[at] = at, best[0], gone
                    total[0] += 1
                    own = [ib.let(f"corner{n}", corner[n, at]) for n in range(4)]
                    with ib.for_range(0, count, "k", kind="vectorize") as k:
                        iou = overlap(own, [corner[n, k] for n in range(4)])
                        faded = live[k] * te.exp(-0.5 / width * iou * iou)
                        value = select(width > 0, faded, select(iou > most, gone, live[k]))
                        live[k] = select(live[k] > least, value, gone)
        return ib.get()

    shapes, inputs = [[room], [room], [1]], [corners, scores, settings]
    indices, kept, total = te.extern(shapes, inputs, body, "soft_nms", [INT32, dtype, INT32])
    return [indices, narrowed(kept, scores.dtype), stage([], lambda _: total(0), "nms_count")]

"""Picking boxes one by one, while the scores of those that they overlap fade."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ... import te
from ...ir.dtype import INT32
from ...ir.expr import Expr, Var
from ...ir.operators import cast, select, zero
from ...ir.tensor import Tensor
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, clamped, narrowed, picked, stage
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
    gone, (most, least, width) = cast(-math.inf, dtype), (settings[n] for n in range(3))
    k = te.reduce_axis((0, count), "k")

    def if_live(score: Expr) -> Expr:
        return select(score > least, score, gone)

    def pick(rank: Expr, state: Sequence[Tensor]) -> tuple[Tensor, ...]:
        live, indices, kept, total, _ = state
        best = stage([], lambda _: te.max(live[k], axis=k), "nms_best")
        first = stage([], lambda _: te.min(k, axis=k, where=live[k].equal(best())), "nms_first")
        is_found = best() > gone

        def faded(i: list[Var]) -> Expr:
            own, other = ([corners[n, j] for n in range(4)] for j in (clamped(first(), count), *i))
            iou = overlap(own, other)
            soft = live(i) * te.exp(-0.5 / width * iou * iou)
            value = select(width > 0, soft, select(iou > most, gone, live(i)))
            return select(i[0].equal(first()) | live(i).equal(gone), gone, if_live(value))

        def recorded(old: Tensor, new: Tensor) -> Tensor:
            value = select(is_found, new().astype(old.dtype), zero(old.dtype))
            return stage([room], lambda i: select(i[0].equal(rank), value, old(i)), "nms_picks")

        return (
            stage([count], faded, "nms_live"),
            recorded(indices, first),
            recorded(kept, best),
            stage([], lambda _: total() + is_found.astype(INT32), "nms_count"),
            stage([], lambda _: ~is_found, "nms_done"),
        )

    live = stage([count], lambda i: if_live(scores(i).astype(dtype)), "nms_scores")
    indices = stage([room], lambda _: zero(INT32), "nms_indices")
    kept = stage([room], lambda _: zero(dtype), "nms_kept")
    state = te.iterate(
        pick, (live, indices, kept, 0, False), room, lambda s: s[-1], name="soft_nms"
    )
    return [state[1], narrowed(state[2], scores.dtype), state[3]]

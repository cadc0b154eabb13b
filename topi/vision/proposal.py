"""The region proposals of Faster R-CNN. A box includes its last pixel: a side is x2 - x1 + 1."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import te
from ...ir.expr import TRUE, Expr, Var
from ...ir.operators import as_expr, cast, select
from ...ir.tensor import Tensor
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, clamped, picked, stage
from ..utils import unravel_index
from .suppression import compacted, ranked, suppress


def _anchor_sides(base: int, ratio: float, scale: float) -> tuple[float, float]:
    """The width and the height, which are whole numbers before they are scaled."""
    width = math.floor(math.sqrt(math.floor(base * base / ratio)) + 0.5)
    return width * scale, math.floor(width * ratio + 0.5) * scale


@roles()
def proposal(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    scales: Sequence[float],
    ratios: Sequence[float],
    feature_stride: int,
    threshold: float,
    rpn_pre_nms_top_n: int,
    rpn_post_nms_top_n: int,
    rpn_min_size: int,
    iou_loss: bool,
) -> Tensor:
    """`rpn_post_nms_top_n` rows of (image, left, top, right, bottom) for each image.

    Each pixel has an anchor for each ratio and scale. `cls_prob` is (batch, 2 * anchors, height,
    width), with the scores in its second half. `bbox_pred` is (batch, 4 * anchors, height, width):
    changes of the centre and the logarithm of the size, or with `iou_loss` of the corners.
    `im_info` is (batch, 3) of (height, width, scale). Boxes are clipped to the image; one smaller
    than `rpn_min_size` times the scale is widened and scores -1. The best `rpn_pre_nms_top_n`, or
    all if that is not positive, are suppressed above `threshold`, and repeated to fill the rows.
    """
    operands = Operands("proposal", cls_prob=cls_prob, bbox_pred=bbox_pred, im_info=im_info)
    stride = operands.count("feature_stride", feature_stride)
    wanted = operands.count("rpn_post_nms_top_n", rpn_post_nms_top_n)
    scales, ratios = operands.constants("scales", scales), operands.constants("ratios", ratios)
    if min(ratios) <= 0:
        raise operands.refuse(f"ratios must be positive, not {ratios}")
    sides = [_anchor_sides(stride, ratio, scale) for ratio in ratios for scale in scales]
    batch, _, height, width = operands.expect("cls_prob", [None, 2 * len(sides), None, None])
    operands.floats("bbox_pred")
    operands.expect("bbox_pred", [batch, 4 * len(sides), height, width])
    operands.expect("im_info", [batch, 3])
    dtype, grid = accumulator(bbox_pred.dtype), [height, width, len(sides)]

    def decoded(b: Var, kind: Var, y: Var, x: Var) -> list[Expr]:
        """The corners and the score."""
        info = [im_info(b, n).astype(dtype) for n in range(3)]
        lows, highs, is_outside = [], [], []
        for n, (position, extent) in enumerate(((x, info[1]), (y, info[0]))):
            side = picked(kind, [cast(each[n], dtype) for each in sides])
            centre = cast(position * stride, dtype) + (stride - 1) / 2
            first, second = (bbox_pred(b, 4 * kind + n + k, y, x).astype(dtype) for k in (0, 2))
            if not iou_loss:
                centre, side = centre + first * side, te.exp(second) * side
                first = second = cast(0, dtype)
            lows.append(clamped(centre - (side - 1) / 2 + first, extent))
            highs.append(clamped(centre + (side - 1) / 2 + second, extent))
            is_outside.append(position >= (extent / stride).astype("int32"))
        least = info[2] * rpn_min_size
        is_small = te.any(*(high - low + 1 < least for low, high in zip(lows, highs, strict=True)))
        margin, score = select(is_small, least / 2, 0), cls_prob(b, len(sides) + kind, y, x)
        score = select(te.any(is_small, *is_outside), -1, score.astype(dtype))
        return [*(low - margin for low in lows), *(high + margin for high in highs), score]

    fields = te.compute([batch, len(sides), height, width], decoded, "proposal_boxes")

    def field(n: int, b: Expr, j: Expr) -> Expr:
        y, x, kind = unravel_index(j, grid)
        value: Expr = fields[n](b, kind, y, x)
        return value

    count = math.prod(grid)
    order = ranked([batch, count], lambda b, j: field(4, b, j), lambda *_: TRUE, "proposal")
    shape = [batch, te.min(count, rpn_pre_nms_top_n) if rpn_pre_nms_top_n > 0 else count]
    stays, _ = suppress(
        shape,
        lambda b, j: [field(n, b, order(b, j)) + n // 2 for n in range(4)],
        stage([batch], lambda _: shape[1], "proposal_candidates"),
        as_expr(wanted),
        cast(threshold, dtype),
        False,
    )
    kept = compacted(shape, lambda b, j: stays(b, j) > 0, "proposal_kept")

    def element(indices: list[Var]) -> Expr:
        b, rank = indices[0] // wanted, indices[0] % wanted
        j = order(b, kept.places(b, rank % kept.counts(b)))
        row = picked(indices[1], [cast(b, dtype), *(field(n, b, j) for n in range(4))])
        return te.if_then_else(kept.counts(b) > 0, row, 0).astype(bbox_pred.dtype)

    return stage([batch * wanted, 5], element, operands.name)

"""The boxes of the single-shot detector. Coordinates are shares of the image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ... import te
from ...ir.dtype import FLOAT32
from ...ir.expr import TRUE, Expr, Var
from ...ir.operators import cast, select
from ...ir.requirements import exact
from ...ir.tensor import Tensor
from ..operands import Operands
from ..reduction import argmax
from ..roles import roles
from ..stages import picked, stage, widened
from ..utils import equal_const_int, unravel_index
from .nms import non_max_suppression
from .suppression import compacted

__all__ = ["multibox_detection", "multibox_prior", "multibox_transform_loc"]


def _corner(field: Expr, centre: Expr, half: Expr, clip: bool) -> Expr:
    value = centre + select(field < 2, -half, half)
    return te.max(te.min(value, 1), 0) if clip else value


@roles()
def multibox_prior(
    data: Tensor,
    sizes: Sequence[float] = (1,),
    ratios: Sequence[float] = (1,),
    steps: Sequence[float] = (-1, -1),
    offsets: Sequence[float] = (0.5, 0.5),
    clip: bool = False,
) -> Tensor:
    """The float32 anchors of an NCHW feature map: (1, anchors, 4) of (left, top, right, bottom).

    Each pixel has a square for each size, and a box of the first size for each ratio but the first.
    Its centre is (position + offset) * step, with y before x; a step that is not positive divides
    the image evenly. `clip` keeps the corners between 0 and 1.
    """
    operands = Operands("multibox_prior", data=data)
    _, _, height, width = operands.shape("data", 4)
    sizes, ratios = operands.constants("sizes", sizes), operands.constants("ratios", ratios)
    steps, offsets = (
        operands.constants("steps", steps, 2),
        operands.constants("offsets", offsets, 2),
    )
    if min(ratios) <= 0:
        raise operands.refuse(f"ratios must be positive, not {ratios}")
    shapes = [(size, size) for size in sizes]
    shapes += [(sizes[0] * math.sqrt(x), sizes[0] / math.sqrt(x)) for x in ratios[1:]]
    extents = [cast(height, FLOAT32), cast(width, FLOAT32)]

    def element(indices: list[Var]) -> Expr:
        *pixel, kind = unravel_index(indices[1], [height, width, len(shapes)])
        y, x = (
            (cast(at, FLOAT32) + offset) * (step if step > 0 else 1 / extent)
            for at, offset, step, extent in zip(pixel, offsets, steps, extents, strict=True)
        )
        across, down = (picked(cast(kind, "int32"), side) / 2 for side in zip(*shapes, strict=True))
        is_y = (indices[2] % 2).equal(1)
        half = select(is_y, down, across * extents[0] / extents[1])
        return _corner(indices[2], select(is_y, y, x), half, clip)

    return stage([1, height * width * len(shapes), 4], element, operands.name)


def _decode(
    operands: Operands, clip: bool, threshold: float, variances: Any, keep_background: bool
) -> list[Tensor]:
    cls_prob, loc_pred, anchor = operands.tensors.values()
    batch, classes, count = operands.floats("cls_prob", 3)
    operands.floats("loc_pred")
    operands.expect("loc_pred", [batch, 4 * count])
    is_shared = equal_const_int(operands.shape("anchor", 3)[0], 1)
    operands.expect("anchor", [1 if is_shared else batch, count, 4])
    scales, first = operands.constants("variances", variances, 4), int(not keep_background)
    operands.require(exact(classes) > first, "cls_prob has no class to detect")
    rivals = stage(
        [batch, classes - first, count], lambda i: cls_prob(i[0], i[1] + first, i[2]), "classes"
    )
    best = argmax(rivals, 1)

    def score(b: Any, j: Any) -> Expr:
        return rivals(b, best(b, j), j)

    def is_weak(b: Any, j: Any) -> Expr:
        return ~(score(b, j) >= threshold)

    def field(b: Var, j: Expr, n: Var) -> Expr:
        side = n % 2
        low, high = (widened(anchor(0 if is_shared else b, j, side + each)) for each in (0, 2))
        shift, growth = (
            widened(loc_pred(b, 4 * j + side + each)) * picked(side, scales[each : each + 2])
            for each in (0, 2)
        )
        centre, half = (low + high) / 2 + shift * (high - low), te.exp(growth) * (high - low) / 2
        values = [
            select(is_weak(b, j), 0, best(b, j)),
            score(b, j),
            _corner(n - 2, centre, half, clip),
        ]
        return picked(n, [value.astype(loc_pred.dtype) for value in values])

    kept = compacted(
        [batch, count], lambda b, j: TRUE if keep_background else ~is_weak(b, j), "valid_count"
    )
    boxes = stage(
        [batch, count, 6],
        lambda i: kept.take(i[0], i[1], lambda j: field(i[0], j, i[2]), -1),
        "multibox_transform_loc",
    )
    return [boxes, kept.counts]


@roles()
def multibox_transform_loc(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    clip: bool = True,
    threshold: float = 0.01,
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    keep_background: bool = False,
) -> list[Tensor]:
    """[boxes, counts]: each anchor moved by `loc_pred`, with its most likely class.

    `cls_prob` is (batch, classes, anchors), whose class 0 is the background, and `loc_pred` is
    (batch, anchors * 4), scaled by `variances`. `anchor` is (1 or batch, anchors, 4). A box is
    (class, score, left, top, right, bottom), with the classes counted from the first after the
    background. Those that score below `threshold` are left out, and the rest are followed by -1.
    With `keep_background` the background is a class like the others, and is given to those boxes.
    """
    operands = Operands(
        "multibox_transform_loc", cls_prob=cls_prob, loc_pred=loc_pred, anchor=anchor
    )
    return _decode(operands, clip, threshold, variances, keep_background)


@roles()
def multibox_detection(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    clip: bool = True,
    threshold: float = 0.01,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Tensor:
    """`multibox_transform_loc` and then `non_max_suppression`: (batch, anchors, 6) by score."""
    operands = Operands("multibox_detection", cls_prob=cls_prob, loc_pred=loc_pred, anchor=anchor)
    boxes, counts = _decode(operands, clip, threshold, variances, False)
    result: Tensor = non_max_suppression(
        boxes, counts, counts, -1, nms_threshold, force_suppress, nms_topk, return_indices=False
    )
    return result

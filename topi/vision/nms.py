"""Non-maximum suppression. A result has room for every box, and a count says how many it holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ... import te
from ...ir.dtype import FLOAT32, INT32, INT64
from ...ir.expr import TRUE, Expr, Var
from ...ir.operators import as_expr, cast, select
from ...ir.requirements import exact
from ...ir.tensor import Tensor
from ..operands import Operands
from ..roles import roles
from ..stages import picked, stage
from ..utils import unravel_index
from .suppression import compacted, counted, ranked, suppress, upright


def _field(operands: Operands, argument: str, index: int, least: int = 0, width: int = 1) -> int:
    """The place of `width` fields in a box of the operand `data`."""
    first, fields = operands.count(argument, index, least), operands.shape("data", 3)[2]
    reason = f"{argument}, {index}, is out of range for boxes of {fields} fields"
    operands.require(first + width <= exact(fields), reason)
    return first


@roles()
def get_valid_counts(
    data: Tensor, score_threshold: Any = 0, id_index: int = 0, score_index: int = 1
) -> list[Tensor]:
    """[counts, boxes, indices] of the valid boxes in `data`, (batch, boxes, fields).

    A box is valid if its score is above `score_threshold`, a number or a tensor, and its class is
    not negative; `id_index=-1` means that there is no class. The valid boxes and their positions
    keep their order, and are followed by -1.
    """
    operands = Operands("get_valid_counts", data=data, score_threshold=score_threshold)
    shape = operands.floats("data", 3)
    score, label = (
        _field(operands, "score_index", score_index),
        _field(operands, "id_index", id_index, -1),
    )
    threshold = operands.scalar("score_threshold", data.dtype)

    def is_valid(b: Var, j: Var) -> Expr:
        return (data(b, j, score) > threshold) & (TRUE if label < 0 else data(b, j, label) >= 0)

    valid = compacted(shape[:2], is_valid, "valid_counts")
    boxes = stage(
        shape, lambda i: valid.take(i[0], i[1], lambda j: data(i[0], j, i[2]), -1), "valid_boxes"
    )
    indices = stage(shape[:2], lambda i: valid.take(i[0], i[1], as_expr, -1), "valid_indices")
    return [valid.counts, boxes, indices]


@roles()
def non_max_suppression(
    data: Tensor,
    valid_count: Tensor,
    indices: Tensor,
    max_output_size: Any = -1,
    iou_threshold: Any = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Any:
    """The first `valid_count` boxes of each image by falling score, less those that overlap.

    `data` is (batch, boxes, fields), with two corners from `coord_start`. Only the `top_k` best
    boxes compete, if that is positive. One is dropped if its intersection over union with a better
    one of its class, or of any class with `force_suppress`, reaches `iou_threshold`, or if
    `max_output_size` are kept already. Those two may be tensors. A box whose score is not positive
    is not compared, and a threshold that is not positive leaves the valid boxes as they are.

    The result has the shape of `data` and -1 for each dropped box; `invalid_to_bottom` moves those
    last. With `return_indices` it is instead the list of the kept boxes' `indices`, followed by -1,
    and of their counts, (batch, 1).
    """
    scalars = {"max_output_size": max_output_size, "iou_threshold": iou_threshold}
    operands = Operands(
        "non_max_suppression", data=data, valid_count=valid_count, indices=indices, **scalars
    )
    shape = operands.floats("data", 3)[:2]
    operands.integers("valid_count")
    operands.expect("valid_count", shape[:1])
    corner = _field(operands, "coord_start", coord_start, 0, 4)
    score, label = (
        _field(operands, "score_index", score_index),
        _field(operands, "id_index", id_index, -1),
    )
    limit, threshold = (
        operands.scalar("max_output_size", INT64),
        operands.scalar("iou_threshold", data.dtype),
    )
    is_active = threshold > 0

    def considered(b: Var) -> Expr:
        count = valid_count(b)
        return select(is_active, te.min(count, top_k), count) if top_k > 0 else count

    order = ranked(
        shape, lambda b, j: data(b, j, score), lambda b, j: is_active & (j < valid_count(b)), "nms"
    )

    def box(b: Var, j: Var) -> list[Expr]:
        corners = upright([data(b, order(b, j), corner + n) for n in range(4)])
        return corners if label < 0 else [*corners, data(b, order(b, j), label)]

    candidates = counted(
        shape,
        lambda b, j: is_active & (j < considered(b)) & (data(b, order(b, j), score) > 0),
        "nms_candidates",
    )
    stays, totals = suppress(shape, box, candidates, limit, threshold, True, bool(force_suppress))

    def is_kept(b: Var, j: Var) -> Expr:
        has_room = ~(is_active & totals(b).equal(limit))
        return (stays(b, j) > 0) | (has_room & (j >= candidates(b)) & (j < considered(b)))

    if return_indices:
        operands.expect("indices", shape)
        kept = compacted(shape, is_kept, "nms_kept")

        def index(i: list[Var]) -> Expr:
            return kept.take(i[0], i[1], lambda j: indices(i[0], order(i[0], j)).astype(INT32), -1)

        counts = stage([shape[0], 1], lambda i: kept.counts(i[0]), "nms_count")
        return [stage(shape, index, "nms_indices"), counts]
    if invalid_to_bottom:
        kept = compacted(
            shape, lambda b, j: is_kept(b, j) & (data(b, order(b, j), 0) >= 0), "nms_kept"
        )

    def element(i: list[Var]) -> Expr:
        b, j, field = i
        if invalid_to_bottom:
            return kept.take(b, j, lambda place: data(b, order(b, place), field), -1)
        return select(is_kept(b, j), data(b, order(b, j), field), cast(-1, data.dtype))

    return stage(data.shape, element, "nms_boxes")


class _Classes(NamedTuple):
    """The outcome for each class of each image: its boxes by falling score, and which stay."""

    extents: Sequence[Any]
    order: Tensor
    stays: Tensor

    def place(self, flat: Any) -> tuple[Any, Any]:
        """The row and the rank at a row-major position in (images, classes, boxes)."""
        row, rank = unravel_index(flat, self.order.shape)
        return row, rank

    def is_kept(self, flat: Any) -> Expr:
        return self.stays(self.place(flat)) > 0

    def detection(self, flat: Any) -> list[Any]:
        """The image, the class and the box."""
        row, rank = self.place(flat)
        return [*unravel_index(row, self.extents[:2]), self.order(row, rank)]


def _each_class(
    extents: Sequence[Any],
    score: Callable[..., Expr],
    passes: Callable[[Expr], Expr],
    box: Callable[[Any, Any], Sequence[Expr]],
    *options: Any,
) -> _Classes:
    """`score` takes an image, a class and a box, and `box` takes an image and a box."""
    shape = [extents[0] * extents[1], extents[2]]

    def own(row: Var, j: Var) -> Expr:
        return score(*unravel_index(row, extents[:2]), j)

    def competes(row: Var, j: Var) -> Expr:
        return passes(own(row, j))

    order, count = ranked(shape, own, competes, "nms"), counted(shape, competes, "nms_candidates")
    stays, _ = suppress(shape, lambda r, j: box(r // extents[1], order(r, j)), count, *options)
    return _Classes(extents, order, stays)


@roles()
def all_class_non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Any,
    iou_threshold: Any,
    score_threshold: Any,
    output_format: str = "onnx",
) -> list[Tensor]:
    """Suppression within each class, for `scores` (batch, classes, boxes) and `boxes` of 4 fields.

    A box needs a score above `score_threshold`, and is dropped when its intersection over union
    with a better one reaches `iou_threshold`. A limit that is not positive means none. The three
    may be tensors. The detections are ordered by image, by class and by falling score.

    "onnx" gives [rows of (image, class, box), their number (1,)]. "tensorflow" gives, for each
    image, [rows of (class, box), their scores, their number]. Indices and numbers are int64, and
    unused rows are zeros.
    """
    operands = Operands(
        "all_class_non_max_suppression",
        boxes=boxes,
        scores=scores,
        max_output_boxes_per_class=max_output_boxes_per_class,
        iou_threshold=iou_threshold,
        score_threshold=score_threshold,
    )
    operands.choice("output_format", output_format, ("onnx", "tensorflow"))
    batch, classes, count = extents = operands.floats("scores", 3)
    operands.expect("boxes", [batch, count, 4])
    limit = operands.scalar("max_output_boxes_per_class", INT64)
    least = operands.scalar("score_threshold", scores.dtype)
    found = _each_class(
        extents,
        scores,
        lambda score: score > least,
        lambda b, j: upright([boxes(b, j, n) for n in range(4)]),
        select(limit > 0, limit, -1),
        operands.scalar("iou_threshold", "float64"),
        True,
    )
    rows, room = (
        (1, batch * classes * count) if output_format == "onnx" else (batch, classes * count)
    )
    kept = compacted([rows, room], lambda row, j: found.is_kept(row * room + j), "nms_kept")
    totals = stage([rows], lambda i: kept.counts(i).astype(INT64), "nms_count")

    def take(row: Any, rank: Var, value: Callable[[list[Any]], Expr]) -> Expr:
        return kept.take(row, rank, lambda j: value(found.detection(row * room + j)), 0)

    def index(row: Any, rank: Var, field: Expr) -> Expr:
        return take(row, rank, lambda parts: picked(field, [cast(x, INT64) for x in parts]))

    if output_format == "onnx":
        return [stage([room, 3], lambda i: index(0, i[0], i[1]), "nms_indices"), totals]
    indices = stage([rows, room, 2], lambda i: index(i[0], i[1], i[2] + 1), "nms_indices")
    return [indices, stage([rows, room], lambda i: take(i[0], i[1], scores), "nms_scores"), totals]


@roles()
def regular_non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_detections_per_class: int,
    max_detections: int,
    num_classes: int,
    iou_threshold: float,
    score_threshold: float,
) -> list[Tensor]:
    """TensorFlow Lite's suppression within each class, and then the best `max_detections` of all.

    `boxes` is (batch, boxes, 4), and `scores` is (batch, boxes, background classes + classes). A
    box needs a score of at least `score_threshold`, and is dropped when its intersection over union
    with a better one exceeds `iou_threshold`. The result is [boxes, classes as float32, scores,
    counts], by falling score; unused rows are zeros.
    """
    scalars = {"iou_threshold": iou_threshold, "score_threshold": score_threshold}
    operands = Operands("regular_non_max_suppression", boxes=boxes, scores=scores, **scalars)
    batch, count, labels = operands.floats("scores", 3)
    operands.expect("boxes", [batch, count, 4])
    classes, most = (
        operands.count("num_classes", num_classes),
        operands.count("max_detections", max_detections, 0),
    )
    operands.require(
        exact(labels) >= classes, f"scores has fewer classes than num_classes, {classes}"
    )
    least, room = operands.scalar("score_threshold", scores.dtype), classes * count

    def score(b: Any, label: Any, j: Any) -> Expr:
        return scores(b, j, label + (labels - classes))

    found = _each_class(
        [batch, classes, count],
        score,
        lambda value: value >= least,
        lambda b, j: [boxes(b, j, n) for n in range(4)],
        as_expr(operands.count("max_detections_per_class", max_detections_per_class, 0)),
        operands.scalar("iou_threshold", "float64"),
        False,
    )
    kept = compacted([batch, room], lambda b, j: found.is_kept(b * room + j), "nms_kept")
    finalists = te.min(room, classes * max_detections_per_class)

    def detection(b: Var, rank: Expr) -> list[Any]:
        return found.detection(b * room + kept.places(b, rank))

    best = ranked(
        [batch, finalists],
        lambda b, j: score(*detection(b, j)),
        lambda b, j: j < kept.counts(b),
        "best",
    )
    totals = stage([batch], lambda i: te.min(kept.counts(i), most).astype(INT32), "num_detections")

    def result(name: str, value: Callable[..., Expr], *fields: int) -> Tensor:
        def element(i: list[Var]) -> Expr:
            taken = value(*detection(i[0], best(i[0], i[1])), *i[2:])
            is_used = (i[1] < finalists) & (i[1] < totals(i[0]))
            return te.if_then_else(is_used, taken, cast(0, taken.dtype))

        return stage([batch, most, *fields], element, f"detection_{name}")

    return [
        result("boxes", lambda b, _, j, field: boxes(b, j, field), 4),
        result("classes", lambda _, label, __: cast(label, FLOAT32)),
        result("scores", score),
        totals,
    ]

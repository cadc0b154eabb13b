"""Making a step that changes a part of its state cost only that part."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from ..ir.arith.analyzer import Analyzer
from ..ir.changes import copied_tensor, have_one_form
from ..ir.expr import Expr
from ..ir.operation import ComputeOp, Operation, PlaceholderOp, ScatterOp
from ..ir.tensor import Tensor
from ..schedule import patches
from ..schedule.boxes import known_in_steps, parts_of_scans
from ..schedule.changed_boxes import changed_boxes, shifted_box
from ..schedule.cropping import read_box
from ..schedule.stage import Stage
from .context import Context
from .views import loads_of

# A patch may have to be copied, so it must be well under the whole. An estimate is that of the
# step halfway through a loop.
_LARGEST_SHARE = 0.6
# Outside a loop, the rest of an argument is copied unless the caller gives it as `out`.
_LARGEST_SHARE_OF_AN_ARGUMENT = 0.01
_FEWEST_ELEMENTS = 256


def merge_large_scatters(context: Context) -> None:
    """A box that is most of the state, as for the interior of a stencil, is no partial update."""
    schedule = context.schedule
    known, in_scans = known_in_steps(schedule), parts_of_scans(schedule)
    for stage in schedule.stages:
        op, inside = stage.op, known.get(stage.origin_op)
        if inside is None or not isinstance(op, ScatterOp) or stage.origin_op in in_scans:
            continue
        if patches.is_inside_its_init(op, inside):
            sent = math.prod(context.sizes.extents(op.definition).values())
            is_most = sent > _LARGEST_SHARE * math.prod(context.sizes.shape(op.output(0)))
            if context.flag(stage, "merge", is_most):
                schedule.merge_changes(stage.origin_op.output(0))


def isolate_partial_updates(context: Context, skipped: Collection[Stage]) -> None:
    schedule, made = context.schedule, set[Stage]()
    known, in_scans = known_in_steps(schedule), parts_of_scans(schedule)
    for stage in list(schedule.stages):
        inside = known.get(stage.origin_op)
        if (
            stage in skipped
            or stage.origin_op in in_scans
            or (inside is None and not stage.is_output)
        ):
            continue
        pays = _pays(context, stage, known)
        if pays is not None and context.flag(stage, "isolate", pays):
            made.update(schedule[x] for x in schedule.isolate_changes(stage.origin_op.output(0)))
    context.stored |= made
    if made and known:
        _crop_producers(context, made)


def _elements(context: Context, extents: Sequence[Expr]) -> int:
    return math.prod(map(context.sizes.estimate, extents))


def _pays(context: Context, stage: Stage, known: Mapping[Operation, Analyzer]) -> bool | None:
    """None if there is nothing to isolate."""
    op, inside = stage.op, known.get(stage.origin_op)
    if isinstance(op, ScatterOp):
        return True if inside is not None and _is_worth_a_patch(op) else None
    if not isinstance(op, ComputeOp):
        return None
    if inside is None and not any(
        isinstance(x.op, PlaceholderOp) and have_one_form(x, op.output(0)) for x in op.input_tensors
    ):
        return None
    if (found := changed_boxes(stage, known)) is None:
        return None
    whole = math.prod(context.sizes.shape(op.output(0)))
    share = sum(_elements(context, box.counts) for box in found[1]) / whole
    limit = _LARGEST_SHARE_OF_AN_ARGUMENT if inside is None else _LARGEST_SHARE
    return share <= limit and whole >= _FEWEST_ELEMENTS


def _is_worth_a_patch(op: ScatterOp) -> bool:
    """Whether it could not overwrite its init, or writes a box that a compute would do faster."""
    definition = op.definition
    if shifted_box(op) is not None:
        return True
    pairs = zip(definition.initial, op.outputs, strict=True)
    bases = {copied_tensor(value, definition.elements, result) for value, result in pairs}
    reads = any(_reads_any(load.tensor, bases) for load in loads_of(definition.values))
    return reads and patches.has_fixed_domain(definition)


def _reads_any(tensor: Tensor, bases: Collection[Tensor | None]) -> bool:
    return tensor in bases or any(each in bases for each in tensor.op.input_tensors)


def _crop_producers(context: Context, parts: set[Stage]) -> None:
    """Readers first, so that each box is known before those that it needs."""
    schedule = context.schedule
    known = known_in_steps(schedule)
    for stage in schedule.stages[::-1]:
        inside, readers = known.get(stage.origin_op), schedule.readers_of(stage)
        if inside is None or stage in parts or not parts.issuperset(readers):
            continue
        is_level = all(known.get(reader.origin_op) is inside for reader in readers)
        if is_level and (box := read_box(stage, readers, inside)) is not None:
            whole = math.prod(context.sizes.shape(stage.op.output(0)))
            if context.flag(stage, "crop", _elements(context, box.counts) < whole):
                part = schedule.crop(stage.origin_op.output(0))
                stage = schedule[part if isinstance(part, Tensor) else part[0]]
                known = known_in_steps(schedule)
        parts.add(stage)

"""`isolate_changes` and `merge_changes`: between a tensor that changes in part, and that part.

A patch is an ordinary compute of the shape of a box, so every primitive applies to it. A scatter
pastes it into the old tensor, and lowering stores both in that tensor's memory where it can.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ..ir.arith.analyzer import Analyzer
from ..ir.changes import inside_of
from ..ir.definition import Definition, Dimension
from ..ir.expr import TRUE, ZERO, Const, Expr, operator_of
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp, Operation, ScatterOp
from ..ir.operators import select
from ..ir.tensor import Range, Tensor, spatial_axis
from ..ir.traverse import rebuild, substitute, substitute_all, transform
from . import rewriting
from .boxes import Box, axes_of, indices_of, is_inside, located, parts_of_scans
from .changed_boxes import changed_boxes, shifted_box, with_masks

if TYPE_CHECKING:
    from .stage import Stage


def _paste(like: Operation, base: Tensor, patch: Tensor, box: Box, inside: Expr) -> ScatterOp:
    elements = [rewriting.new_axis(f"ax{n}", to_index(x)) for n, x in enumerate(base.shape)]
    for axis, extent in zip(elements, like.outputs[0].shape, strict=True):
        axis.dom = Range(axis.range.min, extent)
    axes = [rewriting.new_axis(f"ax{place}", count) for place, count in enumerate(box.counts)]
    old, new = (
        x(*(axis.var.index for axis in own)) for x, own in ((base, elements), (patch, axes))
    )
    index = indices_of(box, axes)
    op = ScatterOp(like.name, elements, [old], axes, index, [new], inside, None, like.tag)
    op.location = like.location
    return op


def _replace_by_patches(
    stage: Stage,
    base: Tensor,
    dimensions: Sequence[Dimension],
    boxes: Sequence[Box],
    value: Callable[[Sequence[Expr]], Expr],
    guard: Callable[[Box], Expr],
) -> list[Tensor]:
    schedule, op, patches = stage.schedule, stage.op, []
    for box in boxes:
        axes = axes_of(dimensions, box)
        body = rewriting.only_where(guard(box), value(indices_of(box, axes)))
        patch = located(ComputeOp(f"{op.name}.changed", axes, [body]), op)
        patches.append(schedule.insert(patch, stage, False, "").op.output(0))
    for box, tensor in zip(boxes[:-1], patches, strict=False):
        paste = _paste(op, base, tensor, box, guard(box))
        base = schedule.insert(paste, stage, False, "").op.output(0)
    stage.replace_op(_paste(op, base, patches[-1], boxes[-1], guard(boxes[-1])), keep_loops=False)
    return patches


def has_fixed_domain(definition: Definition) -> bool:
    variables = {each.var for each in definition.domain}
    bounds = (bound for each in definition.domain for bound in (each.start, each.extent))
    return not any(bound.reads_memory or bound.variables & variables for bound in bounds)


def _sent_to(definition: Definition, base: Tensor, box: Box, indices: Sequence[Expr]) -> Expr:
    """What a scatter of a box leaves in one of that box's elements."""
    points = {
        each.var: index - start + each.start
        for written, index, start in zip(definition.write_index, indices, box.origin, strict=True)
        for each in definition.domain
        if each.var in written.variables
    }
    new = substitute_all(definition.values, points)
    return (definition.reducer.combine([base(*indices)], new) if definition.reducer else new)[0]


def is_inside_its_init(op: ScatterOp, known: Analyzer) -> bool:
    """Whether a scatter sends a box, and is sure not to write out of bounds."""
    inside, pairs = (
        inside_of(op.definition.domain, known),
        zip(op.definition.write_index, op.definition.elements, strict=True),
    )
    return shifted_box(op) is not None and all(
        not index.reads_memory and inside.can_prove((index >= ZERO) & (index < each.extent))
        for index, each in pairs
    )


def merge_changes(stage: Stage, steps: Mapping[Operation, Analyzer]) -> None:
    op, known = (
        rewriting.unscheduled(stage, "merge_changes"),
        steps.get(stage.origin_op, Analyzer()),
    )
    found = shifted_box(op) if isinstance(op, ScatterOp) and is_inside_its_init(op, known) else None
    if found is None or stage.origin_op in parts_of_scans(stage.schedule):
        reason = "it is not a scatter of a box to an offset inside its init, outside all scans"
        stage.refuse("merge_changes", reason, "leave it as it is")
    base, box = found
    axes = [spatial_axis(f"ax{place}", extent) for place, extent in enumerate(op.output(0).shape)]
    indices = [axis.var.index for axis in axes]
    sides = zip(indices, *box, strict=True)
    inside = rewriting.unproved((x for i, low, n in sides for x in (i >= low, i < low + n)), axes)
    value = select(
        inside, _sent_to(op.definition, base, box, indices), base(*indices), "if_then_else"
    )
    stage.replace_op(located(ComputeOp(op.name, axes, [value], op.tag), op), keep_loops=False)


def _isolate_scatter(stage: Stage, op: ScatterOp) -> list[Tensor]:
    definition = op.definition
    if (found := shifted_box(op)) is not None:
        base, box = found

        value = partial(_sent_to, definition, base, box)
        return _replace_by_patches(stage, base, definition.elements, [box], value, lambda _: TRUE)
    if not has_fixed_domain(definition):
        stage.refuse("isolate_changes", "the bounds of its domain vary", "leave it as it is")
    axes = [rewriting.new_axis(each.axis.name, each.extent) for each in definition.domain]
    pairs = list(zip(definition.domain, axes, strict=True))
    guarded = [rewriting.only_where(definition.condition, x) for x in definition.values]
    body = substitute_all(guarded, {x.var: x.start + axis.var.index for x, axis in pairs})
    values = located(ComputeOp(f"{op.name}.changed", axes, body), op)
    stage.schedule.insert(values, stage, False, "")
    sent = [tensor(*(x.var - x.start for x, _ in pairs)) for tensor in values.outputs]
    parts = op.elements, op.init, op.axis, op.index, sent, op.condition, op.combiner
    stage.replace_op(located(ScatterOp(op.name, *parts, op.tag, op.attrs), op), keep_loops=True)
    return list(values.outputs)


def _decided(exprs: Sequence[Expr], inside: Analyzer) -> list[Expr]:
    """The values without the choices that the box has settled. Indices keep their form."""

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if operator_of(node) not in ("select", "if_then_else") or operands[0].reads_memory:
            return rebuild(node, operands)
        condition, taken, other = inside.simplify(operands[0]), *operands[1:]
        if isinstance(condition, Const):
            return taken if condition.value else other
        return rebuild(node, [condition, taken, other])

    return transform(exprs, visit)


def isolate_changes(stage: Stage, steps: Mapping[Operation, Analyzer]) -> list[Tensor]:
    known = steps.get(stage.origin_op, Analyzer())
    action, op = "isolate_changes", rewriting.unscheduled(stage, "isolate_changes")
    if stage.origin_op in parts_of_scans(stage.schedule):
        stage.refuse(action, "it is a part of a scan", "write the loop with te.iterate")
    if isinstance(op, ScatterOp):
        return _isolate_scatter(stage, op)
    if (found := changed_boxes(stage, steps)) is None:
        reason = "no box is found outside which it is a copy of one tensor"
        stage.refuse(action, reason, "choose between new and old by comparing the indices")
    definition, shape = op.definition, [each.extent for each in op.definition.elements]

    def value(indices: Sequence[Expr]) -> Expr:
        points = {x.var: index for x, index in zip(definition.elements, indices, strict=True)}
        return substitute(with_masks(definition.values[0]), points)

    base, boxes = found
    patches = _replace_by_patches(
        stage, base, definition.elements, boxes, value, lambda box: is_inside(box, shape, known)
    )
    for patch in (stage.schedule[each] for each in patches):
        assert isinstance(patch.op, ComputeOp)
        inside = inside_of(patch.op.definition.elements, known)
        simpler = rewriting.rewrite_values(patch.op, partial(_decided, inside=inside))
        patch.replace_op(simpler, keep_loops=True)
    return patches

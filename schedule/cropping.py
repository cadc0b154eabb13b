"""`crop`: computing only the box of a tensor that is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..ir.arith.affine import affine
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.interval import Interval, relax, union
from ..ir.definition import Definition
from ..ir.expr import ONE, TRUE, Expr, TensorLoad
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp, Operation, ScatterOp
from ..ir.tensor import Tensor
from ..ir.traverse import memory_nodes, rebuild, transform
from . import rewriting
from .boxes import Box, axes_of, box_of, indices_of, is_inside, is_whole, located, parts_of_scans

if TYPE_CHECKING:
    from .stage import Stage


def _footprints(definition: Definition, op: Operation, known: Analyzer) -> Iterator[list[Interval]]:
    ranges = {
        each.var: Interval(None, None)
        if each.start.reads_memory or each.extent.reads_memory
        else Interval(each.start, each.start + each.extent - ONE)
        for each in dict.fromkeys((*definition.elements, *definition.domain))
    }

    def ends(index: Expr) -> Interval:
        for var in index.variables & ranges.keys():
            offset, (low, high) = affine(index) - affine(var), ranges[var]
            # Written in the reader's own terms, the box has the very same extent as the reader.
            if (
                low is not None
                and high is not None
                and not any(map(offset.uses, ranges))
                and (low + high).variables.isdisjoint(ranges)
            ):
                return Interval((offset + affine(low)).to_expr(), (offset + affine(high)).to_expr())
        return relax(index, ranges, known)

    for load in memory_nodes(definition.expressions()):
        if isinstance(load, TensorLoad) and load.tensor.op is op:
            yield [Interval(None, None) if x.reads_memory else ends(x) for x in load.operands]


def read_box(stage: Stage, readers: Sequence[Stage], known: Analyzer) -> Box | None:
    """The box that holds all that is read of a stage, if that is not all of it."""
    op, boxes = stage.op, list[list[Interval]]()
    if not isinstance(op, ComputeOp) or stage.is_output or not readers:
        return None
    if stage.origin_op in parts_of_scans(stage.schedule):
        return None
    for reader in (each.op for each in readers):
        if not isinstance(reader, ComputeOp | ScatterOp):
            return None
        if any(x.start.reads_memory or x.extent.reads_memory for x in reader.definition.domain):
            return None
        boxes += _footprints(reader.definition, stage.origin_op, known)
    shape = [each.extent for each in op.definition.elements]
    sides = [union(each, known) for each in zip(*boxes, strict=True)]
    box = box_of(sides, shape, known)
    return None if is_whole(box, shape) or is_inside(box, shape, known) is not TRUE else box


def crop(stage: Stage, known: dict[Operation, Analyzer]) -> tuple[Tensor, ...]:
    schedule, op = stage.schedule, rewriting.unscheduled(stage, "crop")
    readers = schedule.readers_of(stage)
    # A box that follows the counter of a loop further in would draw the stage into that loop.
    is_level = all(known.get(x.origin_op) is known.get(stage.origin_op) for x in readers)
    box = read_box(stage, readers, known.get(stage.origin_op, Analyzer())) if is_level else None
    if box is None or not isinstance(op, ComputeOp):
        stage.refuse("crop", "no smaller box is found that holds all its reads", "leave it whole")
    axes = axes_of(op.definition.elements, box)
    moved = dict(zip(op.axis, indices_of(box, axes), strict=True))
    rewrite = rewriting.substitution(rewriting.axis_values(op, moved))
    if (reduction := op.reduction) is None:
        body = list(rewrite(op.body))
    else:
        condition, *source = rewrite([reduction.condition, *reduction.source])
        reduce_axes, init = rewriting.rewrite_axes(reduction.axis, rewrite), rewrite(reduction.init)
        body = rewriting.reduction_body(reduction, source, reduce_axes, condition, init)
    part = located(ComputeOp(f"{op.name}.part", axes, body, op.tag), op)
    schedule.insert(part, stage, False, stage.scope)

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if not (isinstance(node, TensorLoad) and node.tensor.op is stage.origin_op):
            return rebuild(node, operands)
        local = [to_index(index) - start for index, start in zip(operands, box.origin, strict=True)]
        return TensorLoad(part.output(node.tensor.value_index), Analyzer().simplify_all(local))

    for reader in readers:
        assert isinstance(reader.op, ComputeOp | ScatterOp)
        redirected = rewriting.rewrite_values(reader.op, lambda exprs: transform(exprs, visit))
        reader.replace_op(redirected, keep_loops=True)
    schedule.remove([stage])
    return part.outputs

"""`cache_read` and `cache_write`: staging a tensor through a copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..ir.expr import TRUE, Expr, TensorLoad
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp, ExternOp, Operation, ScanOp, ScatterOp, tensors_read
from ..ir.operators import all_of
from ..ir.tensor import IterVar, Tensor, spatial_axis
from ..ir.traverse import substitute_all
from . import rewriting
from .relations import compose_positions, decompose_positions

if TYPE_CHECKING:
    from .stage import Stage


def cache_read(source: Stage, tensor: Tensor, scope: str, readers: Sequence[Stage]) -> Tensor:
    axes = [spatial_axis(f"ax{place}", extent) for place, extent in enumerate(tensor.shape)]
    copy = ComputeOp(f"{tensor.name}.{scope}", axes, [tensor(*axes)])
    redirect = rewriting.redirect(tensor, copy.output(0))
    replacements: dict[Stage, Operation] = {}
    for reader in readers:
        op, action = reader.op, f"read {tensor.name!r} through a cache"
        if tensor not in set(op.input_tensors):
            names = ", ".join(each.name for each in op.input_tensors) or "nothing"
            reader.refuse(action, f"it reads {names}", "list the stages that read it directly")
        if isinstance(op, ExternOp):
            inputs = [copy.output(0) if each is tensor else each for each in op.inputs]
            buffers = op.input_placeholders, op.output_placeholders
            replacements[reader] = ExternOp(op.name, inputs, *buffers, op.body, op.tag, op.attrs)
        elif isinstance(op, ComputeOp | ScatterOp):
            if tensor not in set(tensors_read(op.body if isinstance(op, ComputeOp) else [])):
                _require_scatter(reader, action)
            replacements[reader] = rewriting.rewrite_values(op, redirect)
        else:
            reader.refuse(
                action, "a scan or a loop has no body of its own", "list its init or update"
            )
    cache = source.schedule.insert(copy, source, after=True, scope=scope)
    cache.group = readers[0].group
    for reader, replacement in replacements.items():
        reader.replace_op(replacement, keep_loops=True)
    return copy.output(0)


def _require_scatter(reader: Stage, action: str) -> None:
    if not isinstance(reader.op, ScatterOp):
        reader.refuse(action, "it is read only by the bounds of a reduce axis", "leave it uncached")


def _cache_scan(stage: Stage, op: ScanOp, scope: str) -> tuple[Tensor, ...]:
    if len({tuple(id(to_index(extent)) for extent in each.shape) for each in op.outputs}) > 1:
        reason = "its states differ in shape, so one stage cannot copy them"
        stage.refuse("cache_write", reason, "copy each result with te.compute")
    parts = op.init, op.update, op.state_placeholder, op.inputs
    order = op.dimension, op.reverse
    cached = ScanOp(f"{op.name}.{scope}", op.scan_axis, *parts, op.tag, op.attrs, *order)
    cached.location = op.location
    stage.schedule.insert(cached, stage, after=False, scope=scope)
    axes = [spatial_axis(f"ax{place}", extent) for place, extent in enumerate(op.outputs[0].shape)]
    copy = ComputeOp(op.name, axes, [each(*axes) for each in cached.outputs], op.tag, op.attrs)
    stage.replace_op(copy, keep_loops=False)
    return cached.outputs


def cache_write(stage: Stage, scope: str) -> tuple[Tensor, ...]:
    if isinstance(stage.op, ScanOp):
        return _cache_scan(stage, stage.op, scope)
    op = stage.require_compute("cache_write")
    for axis in stage.mixed_axes():
        stage.refuse(
            "cache_write",
            f"axis {axis.name!r} fuses a spatial axis with a reduce axis",
            "call cache_write first, and fuse the axes of the cache",
        )
    extents = rewriting.full_extents(stage, op)
    leaves = [leaf for leaf in stage.leaf_iter_vars if leaf.iter_type == IterVar.DataPar]
    axes = [
        spatial_axis(f"{leaf.name}.c", leaf.range.extent)
        if leaf in op.axis
        else rewriting.new_axis(f"{leaf.name}.c", extents[leaf])
        for leaf in leaves
    ]
    known = {leaf: axis.var.index for leaf, axis in zip(leaves, axes, strict=True)}
    positions, conditions = compose_positions(stage.relations, extents, known)
    values = rewriting.axis_values(op, positions)
    # The remainder of an earlier split leaves elements in the cache that stand for nothing.
    inside = rewriting.unproved(conditions.values(), axes)

    def move(exprs: Sequence[Expr]) -> list[Expr]:
        moved = substitute_all(exprs, values)
        return [rewriting.only_where(inside, x) if x.reads_memory else x for x in moved]

    if (reduction := op.reduction) is None:
        body, reduce_axes = move(op.body), []
    else:
        reduce_axes = rewriting.rewrite_axes(reduction.axis, move)
        condition, *source = substitute_all([reduction.condition, *reduction.source], values)
        if inside is not TRUE and condition.reads_memory:
            condition = rewriting.only_where(inside, condition)
        condition = all_of([inside, condition])
        body = rewriting.reduction_body(
            reduction, source, reduce_axes, condition, move(reduction.init)
        )
    cached = ComputeOp(f"{op.name}.{scope}", axes, body, op.tag, op.attrs)
    cached.location = op.location
    cache = stage.schedule.insert(cached, stage, after=False, scope=scope)
    cache.aliases = dict(zip(op.reduce_axis, reduce_axes, strict=True))
    digits = decompose_positions(stage.relations, extents, rewriting.own_positions(op))
    copies = [TensorLoad(each, [digits[leaf] for leaf in leaves]) for each in cached.outputs]
    stage.replace_op(ComputeOp(op.name, op.axis, copies, op.tag, op.attrs), keep_loops=False)
    return cached.outputs

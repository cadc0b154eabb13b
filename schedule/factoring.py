"""`rfactor`: turning one loop of a reduction into a dimension of partial results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..ir.expr import TRUE, TensorLoad, Var
from ..ir.operation import ComputeOp
from ..ir.operators import all_of, select, zero
from ..ir.tensor import IterVar, Range, Tensor, spatial_axis
from ..ir.traverse import substitute_all
from . import rewriting
from .reassociation import REMEDY, keeps_order, objection
from .relations import compose_positions

if TYPE_CHECKING:
    from .stage import Stage


def rfactor(stage: Stage, axis: IterVar, factor_axis: Any) -> tuple[Tensor, ...]:
    op = stage.require_compute("rfactor")
    axis = stage.require_leaf(axis, "rfactor")
    action = f"rfactor axis {axis.name!r}"
    if (reduction := op.reduction) is None or axis.iter_type != IterVar.CommReduce:
        stage.refuse(action, "it is not a reduce axis", "give a reduce axis or a part of one")
    for mixed in stage.mixed_axes():
        reason = f"axis {mixed.name!r} fuses a spatial axis with a reduce axis"
        stage.refuse(action, reason, "call rfactor before that fuse")
    rank = len(op.axis)
    if not isinstance(factor_axis, int) or not -rank - 1 <= factor_axis <= rank:
        stage.refuse(action, f"factor_axis is {factor_axis!r}", f"give {-rank - 1} to {rank}")
    extents = rewriting.full_extents(stage, op)
    _require_fixed_bounds(stage, op, axis, extents[axis], action)

    leaves = [leaf for leaf in stage.leaf_iter_vars if leaf.iter_type == IterVar.CommReduce]
    is_in_order = keeps_order(
        op.reduce_axis, stage.relations, [axis, *(x for x in leaves if x is not axis)], extents
    )
    if fault := objection(op.definition, "regroup" if is_in_order else "interleave"):
        stage.refuse(action, fault, REMEDY)

    def domain(leaf: IterVar) -> Range:
        """From zero, and with the extent as the user wrote it if there is one."""
        if leaf in op.reduce_axis:
            return Range(zero(leaf.dtype), leaf.range.extent)
        return rewriting.new_axis(leaf.name, extents[leaf]).range

    def counterpart(name: str, iter_type: int) -> IterVar:
        return IterVar(domain(axis), Var(name, domain(axis).min.dtype), iter_type)

    factor = counterpart(axis.name, IterVar.DataPar)
    copies = {
        leaf: factor if leaf is axis else IterVar(domain(leaf), leaf.var, leaf.iter_type)
        for leaf in leaves
        if leaf is axis or leaf not in op.reduce_axis
    }
    known = {leaf: copy.var.index for leaf, copy in copies.items()}
    positions, conditions = compose_positions(stage.relations, extents, known)
    values = rewriting.axis_values(op, positions)
    remaining = [copies.get(leaf, leaf) for leaf in leaves if leaf is not axis]
    inside = rewriting.unproved(conditions.values(), [*op.axis, factor, *remaining])
    condition, *source = substitute_all([reduction.condition, *reduction.source], values)
    if condition.reads_memory:
        condition = rewriting.only_where(inside, condition)
    condition = all_of([inside, condition])
    if remaining:
        # Programs index `reduce_axis` by position, and in TVM the unsplit axes come first.
        listed = sorted(remaining, key=lambda each: each not in op.reduce_axis)
        body = rewriting.reduction_body(reduction, source, listed, condition, ())
    else:  # each partial result is one term, so the stage can be inlined like any other
        pairs = zip(source, reduction.combiner.identity_element, strict=True)
        body = [select(condition, term, identity, "if_then_else") for term, identity in pairs]
    place = factor_axis % (rank + 1)
    partial = ComputeOp(f"{op.name}.rf", [*op.axis[:place], factor, *op.axis[place:]], body)
    partial.location = op.location

    axes = [spatial_axis(each.name, each.range.extent) for each in op.axis]
    across = counterpart(f"{axis.name}.v", IterVar.CommReduce)
    index = [each.var for each in (*axes[:place], across, *axes[place:])]
    moved = {old: new.var.index for old, new in zip(op.axis, axes, strict=True)}
    init = substitute_all(reduction.init, rewriting.axis_values(op, moved))
    loads = [TensorLoad(each, index) for each in partial.outputs]
    final = rewriting.reduction_body(reduction, loads, [across], TRUE, init)

    added = stage.schedule.insert(partial, stage, after=False, scope="")
    added.aliases, added.leaf_iter_vars = copies, [*partial.axis, *remaining]
    stage.replace_op(ComputeOp(f"{op.name}.repl", axes, final, op.tag, op.attrs), keep_loops=False)
    return partial.outputs


def _require_fixed_bounds(
    stage: Stage, op: ComputeOp, axis: IterVar, extent: Any, action: str
) -> None:
    domain = op.definition.domain
    if extent.reads_memory or extent.variables & {each.var for each in domain}:
        stage.refuse(
            action,
            f"its extent `{extent}` varies, so it cannot be a dimension",
            "split it, and rfactor the part of fixed size",
        )
    reduced = {each.var.index for each in op.reduce_axis}
    for each in domain:
        if (each.start.variables | each.extent.variables) & reduced:
            stage.refuse(
                action,
                f"the bounds of {each.axis.name!r} depend on another reduce axis",
                "give it fixed bounds and a `where` condition",
            )

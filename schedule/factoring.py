"""`rfactor`: turning one loop of a reduction or a scatter into a dimension of partial results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..ir.expr import TRUE, Expr, Reduce, TensorLoad, Var
from ..ir.operation import ComputeOp, ScatterOp
from ..ir.operators import all_of, cast, select, zero
from ..ir.tensor import IterVar, Range, Tensor, spatial_axis
from ..ir.traverse import substitute, substitute_all
from . import rewriting
from .reassociation import REMEDY, Change, keeps_order, objection
from .relations import compose_positions

if TYPE_CHECKING:
    from .stage import Stage


def rfactor(stage: Stage, axis: IterVar, factor_axis: Any) -> tuple[Tensor, ...]:
    op = stage.op if isinstance(stage.op, ScatterOp) else stage.require_compute("rfactor")
    axis = stage.require_leaf(axis, "rfactor")
    action = f"rfactor axis {axis.name!r}"
    if op.definition.reducer is None or axis.iter_type != IterVar.CommReduce:
        stage.refuse(action, "it is not a reduce axis", "give a reduce axis or a part of one")
    for mixed in stage.mixed_axes():
        reason = f"axis {mixed.name!r} fuses a spatial axis with a reduce axis"
        stage.refuse(action, reason, "call rfactor before that fuse")
    rank = len(op.definition.elements)
    if not isinstance(factor_axis, int) or not -rank - 1 <= factor_axis <= rank:
        stage.refuse(action, f"factor_axis is {factor_axis!r}", f"give {-rank - 1} to {rank}")
    extents = rewriting.full_extents(stage, op)
    _require_fixed_bounds(stage, op, axis, extents[axis], action)

    roots = [each for each in stage.root_axes if each.iter_type == IterVar.CommReduce]
    leaves = [leaf for leaf in stage.leaf_iter_vars if leaf.iter_type == IterVar.CommReduce]
    is_in_order = keeps_order(
        roots, stage.relations, [axis, *(x for x in leaves if x is not axis)], extents
    )
    reordering: Change = "reorder" if isinstance(op, ScatterOp) else "interleave"
    if fault := objection(op.definition, "regroup" if is_in_order else reordering):
        stage.refuse(action, fault, REMEDY)

    def domain(leaf: IterVar) -> Range:
        """From zero, and with the extent as the user wrote it if there is one."""
        if leaf in stage.root_axes:
            return Range(zero(leaf.dtype), leaf.range.extent)
        return rewriting.new_axis(leaf.name, extents[leaf]).range

    def counterpart(name: str, iter_type: int) -> IterVar:
        return IterVar(domain(axis), Var(name, domain(axis).min.dtype), iter_type)

    factor, place = counterpart(axis.name, IterVar.DataPar), factor_axis % (rank + 1)
    # A scatter keeps all its loops, since their order is all that says which points are near.
    kept = stage.leaf_iter_vars if isinstance(op, ScatterOp) else leaves
    copies = {
        leaf: factor if leaf is axis else IterVar(domain(leaf), leaf.var, leaf.iter_type)
        for leaf in kept
        if leaf is axis or leaf not in stage.root_axes
    }
    known = {leaf: copy.var.index for leaf, copy in copies.items()}
    positions, conditions = compose_positions(stage.relations, extents, known)
    values = rewriting.axis_values(op, positions)
    loops = [copies.get(leaf, leaf) for leaf in kept]
    partial: ComputeOp | ScatterOp
    if isinstance(op, ScatterOp):
        inside = rewriting.unproved(conditions.values(), loops)
        partial = _private_copies(op, loops, factor, place, values, inside)
    else:
        remaining = [each for each in loops if each is not factor]
        inside = rewriting.unproved(conditions.values(), [*op.axis, factor, *remaining])
        partial = _partial_results(op, remaining, factor, place, values, inside)
        loops = [*partial.axis, *remaining]
    partial.location = op.location
    added = stage.schedule.insert(partial, stage, after=False, scope="")
    added.aliases, added.leaf_iter_vars = copies, loops
    across = counterpart(f"{axis.name}.v", IterVar.CommReduce)
    stage.replace_op(_merge(op, partial.outputs, across, place), keep_loops=False)
    return partial.outputs


def _within(inside: Expr, condition: Expr) -> Expr:
    if condition.reads_memory:
        condition = rewriting.only_where(inside, condition)
    return all_of([inside, condition])


def _partial_results(
    op: ComputeOp,
    remaining: Sequence[IterVar],
    factor: IterVar,
    place: int,
    values: Mapping[Var, Expr],
    inside: Expr,
) -> ComputeOp:
    reduction = op.reduction
    assert reduction is not None
    condition, *source = substitute_all([reduction.condition, *reduction.source], values)
    condition = _within(inside, condition)
    if remaining:
        # Programs index `reduce_axis` by position, and in TVM the unsplit axes come first.
        listed = sorted(remaining, key=lambda each: each not in op.reduce_axis)
        body = rewriting.reduction_body(reduction, source, listed, condition, ())
    else:  # each partial result is one term, so the stage can be inlined like any other
        pairs = zip(source, reduction.combiner.identity_element, strict=True)
        body = [select(condition, term, identity, "if_then_else") for term, identity in pairs]
    return ComputeOp(f"{op.name}.rf", [*op.axis[:place], factor, *op.axis[place:]], body)


def _private_copies(
    op: ScatterOp,
    loops: Sequence[IterVar],
    factor: IterVar,
    place: int,
    values: Mapping[Var, Expr],
    inside: Expr,
) -> ScatterOp:
    assert op.combiner is not None
    index, body = substitute_all(op.index, values), substitute_all(op.body, values)
    copy = spatial_axis("copy", factor.range.extent)
    return ScatterOp(
        f"{op.name}.rf",
        [*op.elements[:place], copy, *op.elements[place:]],
        op.combiner.identity_element,
        loops,
        [*index[:place], factor.var, *index[place:]],
        body,
        _within(inside, substitute(op.condition, values)),
        op.combiner,
    )


def _merge(
    op: ComputeOp | ScatterOp, partials: Sequence[Tensor], across: IterVar, place: int
) -> ComputeOp:
    """The reduction that folds the partial results into the initial values of `op`."""
    own: Sequence[IterVar]
    if isinstance(op, ScatterOp):
        assert op.combiner is not None
        own, reducer = op.elements, op.combiner
        start: Sequence[Expr] = (
            () if rewriting.are_same(op.init, reducer.identity_element) else op.init
        )
    else:
        assert op.reduction is not None
        own, reducer, start = op.axis, op.reduction.combiner, op.reduction.init
    axes = [spatial_axis(each.name, each.range.extent) for each in own]
    moved: dict[Var, Expr] = {}
    for old, new in zip(own, axes, strict=True):
        moved |= {old.var: cast(new.var.index, old.dtype), old.var.index: new.var.index}
    index = [each.var for each in (*axes[:place], across, *axes[place:])]
    loads, init = [TensorLoad(each, index) for each in partials], substitute_all(start, moved)
    body = [Reduce(reducer, loads, [across], TRUE, init, n) for n in range(len(loads))]
    return ComputeOp(f"{op.name}.repl", axes, body, op.tag, op.attrs)


def _require_fixed_bounds(
    stage: Stage, op: ComputeOp | ScatterOp, axis: IterVar, extent: Any, action: str
) -> None:
    domain = op.definition.domain
    if extent.reads_memory or extent.variables & {each.var for each in domain}:
        stage.refuse(
            action,
            f"its extent `{extent}` varies, so it cannot be a dimension",
            "split it, and rfactor the part of fixed size",
        )
    # The loops of a scatter become its axes in their present order, so none may bound another.
    reduced = {
        each.var.index for each in (op.axis if isinstance(op, ScatterOp) else op.reduce_axis)
    }
    for each in domain:
        if (each.start.variables | each.extent.variables) & reduced:
            stage.refuse(
                action,
                f"the bounds of {each.axis.name!r} depend on another reduce axis",
                "give it fixed bounds and a `where` condition",
            )

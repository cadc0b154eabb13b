"""Building the operations that `cache_read`, `cache_write`, `rfactor` and `pack` put in a
schedule. Their bodies mix the front end's dtypes with `index` arithmetic on the new axes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ..ir import operators
from ..ir.arith.analyzer import Analyzer
from ..ir.dtype import INT32, INT64
from ..ir.expr import Const, Expr, Let, Reduce, TensorLoad, Var
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp, Operation, ScatterOp
from ..ir.tensor import IterVar, Range, Tensor
from ..ir.traverse import rebuild, substitute, substitute_all, transform
from .relations import derive_extents

if TYPE_CHECKING:
    from .stage_state import StageState

Rewrite = Callable[[Sequence[Expr]], Sequence[Expr]]


def full_extents(stage: StageState, op: ComputeOp | ScatterOp) -> dict[IterVar, Expr]:
    """The extent of each of a stage's axes when it computes its whole tensor."""
    roots = {each.axis: each.extent for each in op.definition.domain}
    return derive_extents(stage.relations, roots, Analyzer())


def new_axis(name: str, extent: Expr, iter_type: int = IterVar.DataPar) -> IterVar:
    """An axis over range(extent), for an extent of dtype `index`."""
    dtype = INT32 if isinstance(extent, Const) and extent.value < 2**31 else INT64
    front_end = operators.cast(extent, dtype) if isinstance(extent, Const) else extent
    return IterVar(Range(operators.zero(dtype), front_end), Var(name, dtype), iter_type)


def axis_values(op: ComputeOp | ScatterOp, positions: Mapping[IterVar, Expr]) -> dict[Var, Expr]:
    """The substitution that puts the operation's axes at `positions`."""
    values: dict[Var, Expr] = {}
    for dimension in op.definition.domain:
        if dimension.axis in positions:
            value = substitute(dimension.start, values) + positions[dimension.axis]
            values[dimension.axis.var] = operators.cast(value, dimension.axis.dtype)
            values[dimension.var] = value
    return values


def own_positions(op: ComputeOp) -> dict[IterVar, Expr]:
    return {each.axis: each.var - each.start for each in op.definition.domain}


def within(axes: Iterable[IterVar]) -> Analyzer:
    """What is known inside the ranges of `axes`."""
    analyzer = Analyzer()
    for axis in axes:
        start = to_index(axis.range.min)
        analyzer = analyzer.with_range(axis.var.index, start, start + to_index(axis.range.extent))
    return analyzer


def unproved(conditions: Iterable[Expr], axes: Iterable[IterVar]) -> Expr:
    """The conjunction of those conditions that may fail somewhere in the ranges of `axes`."""
    analyzer = within(axes)
    return operators.all_of(each for each in conditions if not analyzer.can_prove(each))


def only_where(condition: Expr, value: Expr) -> Expr:
    """`value`, which is not evaluated and is zero where `condition` fails."""
    return operators.select(condition, value, operators.zero(value.dtype), "if_then_else")


def reduction_body(
    like: Reduce,
    source: Sequence[Expr],
    axes: Sequence[IterVar],
    condition: Expr,
    init: Sequence[Expr],
) -> list[Expr]:
    return [
        Reduce(like.combiner, source, axes, condition, init, place) for place in range(len(source))
    ]


def are_same(exprs: Sequence[Expr], others: Sequence[Expr]) -> bool:
    return list(map(id, exprs)) == list(map(id, others))


def with_domain(
    op: ComputeOp, axes: Sequence[IterVar], values: Sequence[Expr], condition: Expr
) -> ComputeOp:
    """The reduction `op`, of other values over other reduce axes and under another condition."""
    assert op.reduction is not None
    body = reduction_body(op.reduction, values, axes, condition, op.reduction.init)
    result = ComputeOp(op.name, op.axis, body, op.tag, op.attrs)
    result.location = op.location
    return result


def unscheduled_reduction(
    stage: StageState, action: str, scatters: bool = False
) -> ComputeOp | ScatterOp:
    """The operation of a stage whose loops are about to be replaced."""
    op = stage.op if scatters and isinstance(stage.op, ScatterOp) else stage.require_compute(action)
    if isinstance(op, ComputeOp) and op.reduction is None:
        stage.refuse(action, "it is not a reduction", "give a reduction")
    return unscheduled(stage, action)


def unscheduled(stage: StageState, action: str) -> ComputeOp | ScatterOp:
    """The same for any compute or scatter."""
    op = stage.op if isinstance(stage.op, ScatterOp) else stage.require_compute(action)
    is_reordered = any(
        x is not y for x, y in zip(stage.leaf_iter_vars, stage.root_axes, strict=False)
    )
    loops = stage.loops
    if stage.relations or is_reordered or stage.iter_var_attrs or loops.packs or loops.accumulator:
        stage.refuse(action, "its loops are scheduled already", f"call {action} first")
    return op


def rewrite_axes(axes: Sequence[IterVar], rewrite: Rewrite) -> list[IterVar]:
    """Reduce axes with their bounds rewritten. One whose bounds stay is the same object."""
    result = []
    for axis in axes:
        start, extent = rewrite([axis.range.min, axis.range.extent])
        same = start is axis.range.min and extent is axis.range.extent
        result.append(axis if same else IterVar(Range(start, extent), axis.var, axis.iter_type))
    return result


def substitution(values: Mapping[Var, Expr]) -> Rewrite:
    return lambda exprs: substitute_all(exprs, values)


def expand_lets(exprs: Sequence[Expr]) -> list[Expr]:
    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if isinstance(node, Let):
            return substitute(operands[1], {node.var: operands[0]})
        return rebuild(node, operands)

    return transform(exprs, visit)


def redirect(old: Tensor, new: Tensor) -> Rewrite:
    """The rewrite that reads `new` in place of `old`."""

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if isinstance(node, TensorLoad) and node.tensor is old:
            return TensorLoad(new, operands)
        return rebuild(node, operands)

    return lambda exprs: transform(exprs, visit, lambda node: node.reads_memory)


def rewrite_values(op: ComputeOp | ScatterOp, rewrite: Rewrite) -> Operation:
    """An operation over the same axes, with everything but their bounds rewritten."""
    result: Operation
    if isinstance(op, ScatterOp):
        init, index, body = rewrite(op.init), rewrite(op.index), rewrite(op.body)
        (condition,) = rewrite([op.condition])
        result = ScatterOp(
            op.name,
            op.elements,
            init,
            op.axis,
            index,
            body,
            condition,
            op.combiner,
            op.tag,
            op.attrs,
        )
    else:
        result = ComputeOp(op.name, op.axis, rewrite(op.body), op.tag, op.attrs)
    result.location = op.location
    return result

"""Copies of operations that read other tensors, with other values for some variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .expr import Expr, Reduce, TensorLoad, Var
from .operation import ComputeOp
from .operators import cast
from .tensor import IterVar, Range, Tensor
from .traverse import rebuild, transform


def counter_values(counter: Var, value: Expr) -> dict[Var, Expr]:
    """The substitution that gives a loop's counter a `value` of dtype `index`."""
    return {counter.index: value, counter: cast(value, counter.dtype)}


def clone_compute(
    op: ComputeOp, name: str, tensors: Mapping[Tensor, Tensor], values: Mapping[Var, Expr]
) -> ComputeOp:
    """The copy has axes of its own, and the values that `op` has for the same inputs."""
    replaced = dict(values)

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if isinstance(node, TensorLoad):
            return TensorLoad(tensors.get(node.tensor, node.tensor), operands)
        return replaced.get(node, node) if type(node) is Var else rebuild(node, operands)

    axes = []
    for each in (definition := op.definition).domain:
        is_fixed = not (each.start.variables or each.extent.variables)
        bounds = each.axis.range
        if not is_fixed:
            bounds = Range(*transform([each.start, each.extent], visit))
        axes.append(IterVar(bounds, Var(each.axis.name, each.axis.dtype), each.axis.iter_type))
        replaced[each.var] = axes[-1].var.index
    rank = len(op.axis)
    for axis, own in zip(axes, op.axis, strict=False):
        if own.range.extent.variables.isdisjoint(values):
            axis.dom = own.range
    condition, *body = transform([definition.condition, *definition.values], visit)
    if (reduction := op.reduction) is not None:
        init = transform(definition.initial, visit) if reduction.init else []
        places = range(len(body))
        body = [Reduce(reduction.combiner, body, axes[rank:], condition, init, n) for n in places]
    result = ComputeOp(name, axes[:rank], body, op.tag)
    result.location = op.location
    return result

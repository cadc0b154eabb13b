"""A prefix in blocks that are independent, so that a GPU can give each a thread."""

from __future__ import annotations

from ..ir.arith.affine import affine
from ..ir.definition import Definition
from ..ir.expr import ONE, TRUE, ZERO, Const, Expr, TensorLoad, index_constant
from ..ir.operation import ComputeOp
from ..ir.operators import all_of
from ..ir.tensor import IterVar
from ..ir.traverse import substitute_all
from . import rewriting
from .prefixes import Prefix, neutral_values, prefix_of, reduce_axis
from .reassociation import is_plain
from .relations import ceiling_quotient


def may_have_blocks(definition: Definition, prefix: Prefix) -> bool:
    assert definition.reducer is not None
    return (
        isinstance(prefix.lead, Const)
        and prefix.lead.value <= 1
        and len(definition.domain) == len(definition.elements) + 1
        and (prefix.appends or is_plain(definition.reducer))
        and not any(prefix.axis.var in value.variables for value in definition.initial)
    )


def in_blocks(op: ComputeOp, size: int) -> tuple[ComputeOp, ComputeOp, ComputeOp]:
    """The prefix within each block, the prefix of the blocks before each, and the two joined."""
    definition, prefix, reduction = op.definition, prefix_of(op.definition), op.reduction
    assert prefix is not None and reduction is not None and definition.reducer is not None
    place, length = definition.elements.index(prefix.axis), index_constant(size)
    others = [each.var for each in definition.elements]

    def axes(*own: IterVar) -> list[IterVar]:
        return [*op.axis[:place], *own, *op.axis[place + 1 :]]

    def loads(source: ComputeOp, *own: Expr) -> list[Expr]:
        return [
            TensorLoad(x, [*others[:place], *own, *others[place + 1 :]]) for x in source.outputs
        ]

    block = rewriting.new_axis("block", ceiling_quotient(prefix.axis.extent, length))
    position = rewriting.new_axis(prefix.axis.axis.name, length)
    terms = reduce_axis(prefix.terms.axis.name, ZERO, position.var.index + ONE)
    step = block.var.index * length + terms.var
    count = affine(step + prefix.lead - ONE).to_expr()
    exists = all_of([count >= ZERO, step < prefix.axis.extent])
    moved = {prefix.terms.var: prefix.term(count)}
    condition, *values = substitute_all([definition.condition, *definition.values], moved)
    if condition.reads_memory:
        condition = rewriting.only_where(exists, condition)
    neutral = neutral_values(definition.reducer)
    body = rewriting.reduction_body(
        reduction, values, [terms], all_of([exists, condition]), neutral
    )
    within = ComputeOp(f"{op.name}.within", axes(block, position), body)

    earlier = reduce_axis("earlier", ZERO, block.var.index)
    totals = loads(within, earlier.var, length - ONE)
    body = rewriting.reduction_body(reduction, totals, [earlier], TRUE, definition.initial)
    before = ComputeOp(f"{op.name}.before", axes(block), body)

    own = prefix.element(prefix.axis.var)
    values = definition.reducer.combine(
        loads(before, own // length), loads(within, own // length, own % length)
    )
    joined = ComputeOp(op.name, op.axis, values, op.tag, op.attrs)
    within.location = before.location = joined.location = op.location
    return within, before, joined

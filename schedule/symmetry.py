"""`mirror`: a symmetric reduction computes one triangle, and the other is copied from it.

Symmetry is proved from the expression: with two axes swapped, it must be the same but for the order
of commutative operands, and of a difference whose sign is lost. Neither changes a rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import TYPE_CHECKING

from ..ir.definition import Definition
from ..ir.expr import Apply, Call, Const, Expr, TensorLoad, operator_of
from ..ir.operation import ComputeOp
from ..ir.operators import all_of, select
from ..ir.tensor import Tensor, spatial_axis
from ..ir.traverse import memory_nodes, post_order, rebuild, substitute, substitute_all, transform
from . import rewriting
from .domains import reduce_dimensions
from .siblings import scan_states

if TYPE_CHECKING:
    from .stage import Stage

_COMMUTATIVE = ("add", "mul", "and", "or", "xor", "eq", "ne")
# How far elementwise producers are followed.
_MOST_LEVELS = 4
_MOST_NODES = 500


def _sorted(node: Expr) -> Expr:
    return rebuild(node, sorted(node.operands, key=id))


def _up_to_sign(root: Expr) -> Expr:
    """One expression for all of those that differ from `root` at most in their sign."""

    def keeps_magnitude(node: Expr) -> bool:
        is_float = all(each.dtype.is_float for each in (node, *node.operands))
        return operator_of(node) in (("sub", "mul", "div", "cast") if is_float else ("sub", "mul"))

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if operator_of(node) == "sub":
            return _sorted(node)
        node = rebuild(node, operands)
        return _sorted(node) if operator_of(node) == "mul" else node

    return transform([root], visit, keeps_magnitude)[0]


def _ordered(node: Expr, operands: Sequence[Expr]) -> Expr:
    """One of the spellings of a node that have the same value."""
    node, operator = rebuild(node, operands), operator_of(node)
    if not isinstance(node, Apply):
        return node
    first, last = operands[0], operands[-1]
    if operator == "mul" and first is last:
        return rebuild(node, [_up_to_sign(first)] * 2)
    is_square = operator == "pow" and isinstance(last, Const) and last.value == 2
    if is_square or (operator == "abs" and (node.dtype.is_float or node.dtype.is_signed)):
        return rebuild(node, [_up_to_sign(first), *operands[1:]])
    # Of two zeros with different signs, a min or a max may give either.
    commutes = operator in _COMMUTATIVE or (operator in ("min", "max") and node.dtype.is_integer)
    return _sorted(node) if commutes else node


def _inlined(exprs: Sequence[Expr], wanted: Callable[[Expr], bool]) -> list[Expr]:
    """`exprs` with the values of the elementwise producers that are `wanted` for their reads."""

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if isinstance(node, TensorLoad) and isinstance(op := node.tensor.op, ComputeOp):
            value = op.definition.values[node.tensor.value_index]
            if op.reduction is None and wanted(value):
                axes = (each.var for each in op.definition.elements)
                return substitute(value, dict(zip(axes, operands, strict=True)))
        return rebuild(node, operands)

    return transform(exprs, visit, lambda node: node.reads_memory)


def _spellings(definition: Definition) -> Iterator[list[Expr]]:
    """All that an element depends on, with more and more of its producers inlined."""
    bounds = [x for each in reduce_dimensions(definition) for x in (each.start, each.extent)]
    exprs = [*definition.values, *definition.initial, definition.condition, *bounds]
    for _ in range(_MOST_LEVELS):
        # Copies go first, so that `X` and its transpose end at the same depth.
        for _ in range(_MOST_LEVELS):
            exprs = _inlined(exprs, lambda value: isinstance(value, TensorLoad))
        has_effects = any(
            isinstance(x, Call) and x.kind != "pure_extern" for x in memory_nodes(exprs)
        )
        if has_effects or len(post_order(exprs)) > _MOST_NODES:
            return
        yield exprs
        if rewriting.are_same(exprs, deeper := _inlined(exprs, lambda _: True)):
            return
        exprs = deeper


def symmetric_axes(definition: Definition) -> Iterator[tuple[int, int]]:
    """The pairs of dimensions that a reduction's elements are proved to be symmetric in."""
    for (first, one), (second, other) in combinations(enumerate(definition.elements), 2):
        for exprs in _spellings(definition) if one.extent is other.extent else ():
            swapped = substitute_all(exprs, {one.var: other.var, other.var: one.var})
            forms = transform([*exprs, *swapped], _ordered)
            if rewriting.are_same(forms[: len(exprs)], forms[len(exprs) :]):
                yield first, second
                break


def mirror(stage: Stage, first: int, second: int) -> tuple[Tensor, ...]:
    op = rewriting.unscheduled_reduction(stage, "mirror")
    assert isinstance(op, ComputeOp)
    if (first, second) not in symmetric_axes(op.definition):
        reason = f"it is not proved to be symmetric in dimensions {first!r} and {second!r}"
        stage.refuse("mirror", reason, "give, in order, two that can be swapped in its expression")
    if stage in scan_states(stage.schedule):
        stage.refuse("mirror", "it runs in the step of a scan", "leave this reduction as it is")
    row, column = (op.definition.elements[place].var for place in (first, second))
    condition = all_of([column <= row, op.definition.condition])
    lower = rewriting.with_domain(op, op.reduce_axis, op.definition.values, condition)
    triangle = ComputeOp(f"{op.name}.triangle", op.axis, lower.body, op.tag, op.attrs)
    axes = [spatial_axis(each.name, each.range.extent) for each in op.axis]
    own = [each.var for each in axes]
    swapped = list(own)
    swapped[first], swapped[second] = own[second], own[first]
    values = [
        select(
            own[second] <= own[first], TensorLoad(x, own), TensorLoad(x, swapped), "if_then_else"
        )
        for x in triangle.outputs
    ]
    whole = ComputeOp(op.name, axes, values)
    triangle.location = whole.location = op.location
    stage.schedule.insert(triangle, stage, after=False, scope="")
    stage.schedule.incomplete.add(triangle)
    stage.replace_op(whole, keep_loops=False)
    return triangle.outputs

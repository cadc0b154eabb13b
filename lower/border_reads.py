"""What the passes that cut and stage borders need to know of a read."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.arith.affine import linear_in
from ..ir.arith.analyzer import Analyzer
from ..ir.dtype import DType
from ..ir.expr import ZERO, Expr, Load, Var, operator_of
from ..ir.operators import all_of, select, zero
from ..ir.target import Target
from ..ir.traverse import rebuild, transform


def is_gather(node: Expr, var: Var) -> bool:
    """Whether `node` is a read whose index bends as `var` runs, though it depends on no data."""
    if not isinstance(node, Load) or any(index.reads_memory for index in node.indices):
        return False
    if all(linear_in(index, var) for index in node.indices):
        return False
    # The quotient and the remainder of a fused axis add up to a contiguous index again.
    return linear_in(Analyzer().simplify(node.buffer.flat_index(node.indices)), var) is None


def has_masked_loads(dtype: DType, target: Target) -> bool:
    """Whether a guarded read costs about as little as a plain one, or has few lanes."""
    return dtype.bits >= 32 or target.has_feature("avx512bw")


def is_slow_at_border(node: Expr, var: Var, target: Target) -> bool:
    """Whether `node` is a gather, or a guarded read that cannot be masked, as `var` runs."""
    if operator_of(node) != "if_then_else" or var not in node.operands[0].variables:
        return is_gather(node, var)
    return not node.operands[0].reads_memory and not has_masked_loads(node.dtype, target)


def read_safely(value: Expr) -> Expr:
    """`value`, in which a read outside its buffer gives zero. No tap uses that value."""

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        node = rebuild(node, operands)
        if not isinstance(node, Load):
            return node
        pairs = zip(node.indices, node.buffer.shape, strict=True)
        inside = all_of(limit for i, extent in pairs for limit in (i >= ZERO, i < extent))
        return select(inside, node, zero(node.dtype), "if_then_else")

    return transform([value], visit, lambda node: node.reads_memory)[0]

"""Expressions that have a cheaper form than LLVM would find."""

from __future__ import annotations

from ...ir.dtype import FLOAT32, INT32
from ...ir.expr import Apply, Const, Expr, apply, broadcast, index_constant, operator_of
from .lanes import constant_of, difference


def narrowed_comparison(node: Apply) -> Expr | None:
    """A comparison of index vectors, as in a mask, done in 32-bit lanes: half the registers."""
    pattern = difference(*node.operands)
    if pattern is None or max(map(abs, pattern.offsets)) >= 1 << 30:
        return None
    # base + offset ? 0 is base ? -offset, and a base far outside the offsets may be clamped.
    base = apply("max", pattern.base, index_constant(-max(pattern.offsets) - 1))
    base = apply("min", base, index_constant(-min(pattern.offsets) + 1))
    lanes = node.dtype.lanes
    limits = Apply("vector", INT32.with_lanes(lanes), *(Const(INT32, -x) for x in pattern.offsets))
    return apply(node.operator, broadcast(Apply("cast", INT32, base), lanes), limits)


def packs_floats(node: Expr) -> bool:
    """Whether `node` converts floats to integers of 8 or 16 bits."""
    is_narrow = node.dtype.is_integer and node.dtype.bits <= 16
    return is_narrow and operator_of(node) == "cast" and node.operands[0].dtype.scalar is FLOAT32


def simplified_packing(node: Apply) -> Expr | None:
    """Such a conversion without the clamps that it implies, and with its rounding built in."""
    if not packs_floats(node):
        return None
    (least, greatest), value = node.dtype.limits, node.operands[0]
    while (operator := operator_of(value)) in ("min", "max"):
        inner, limit = sorted(value.operands, key=lambda x: constant_of(x) is not None)
        bound = constant_of(limit)
        if bound is None or not (bound >= greatest if operator == "min" else bound <= least):
            break
        value = inner
    if operator == "round":
        return Apply("cast_to_nearest", node.dtype, *value.operands)
    return None if value is node.operands[0] else node.with_operands([value])

"""Expressions that have a cheaper form than LLVM would find."""

from __future__ import annotations

from ...ir.dtype import FLOAT32, INT32, as_dtype
from ...ir.expr import (
    Apply,
    Const,
    Expr,
    Shuffle,
    apply,
    broadcast,
    constant,
    index_constant,
    operator_of,
)
from ...lower.lane_patterns import is_widening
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


def _packs_floats(node: Expr) -> bool:
    """Whether `node` converts floats to integers of 8 or 16 bits."""
    is_narrow = node.dtype.is_integer and node.dtype.bits <= 16
    return is_narrow and operator_of(node) == "cast" and node.operands[0].dtype.scalar is FLOAT32


def simplified_packing(node: Apply) -> Expr | None:
    """Such a conversion without the clamps that it implies, and with its rounding built in."""
    if not _packs_floats(node):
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


def widened_fields(node: Apply) -> Expr | None:
    """Narrow lanes that are picked and then widened, as a shift and a mask of wider lanes."""
    picked = node.operands[0]
    if not (is_widening(node) and isinstance(picked, Shuffle) and len(picked.operands) == 1):
        return None
    (source,), narrow = picked.operands, picked.dtype
    for ratio in (4, 2):
        bits, fields = narrow.bits * ratio, {pick % ratio for pick in picked.picks}
        if (
            bits <= min(node.dtype.bits, 32)
            and len(fields) == 1
            and source.dtype.lanes % ratio == 0
        ):
            scalar = as_dtype(f"{narrow.kind}{bits}")
            words = Apply("reinterpret", scalar.with_lanes(source.dtype.lanes // ratio), source)
            value: Expr = Shuffle([words], tuple(pick // ratio for pick in picked.picks))
            value = apply(
                "shl", value, constant(value.dtype, bits - narrow.bits * (min(fields) + 1))
            )
            value = apply("shr", value, constant(value.dtype, bits - narrow.bits))
            return Apply("cast", node.dtype, value)
    return None

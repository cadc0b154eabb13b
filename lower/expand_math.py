"""Expand floating-point operators into those that every backend has an instruction for.

Requires final loop IR, of scalars and explicit vectors. Guarantees that afterwards:

- each `accumulate` is a `fmuladd` if its term is a product, and otherwise an `add`;
- no math function remains, so no kernel calls a C library, but for AVX-512 an `ldexp` of whole
  registers, whose exponent is a cast of a whole number of the same float type;
- float16 and bfloat16 values are only moved (loaded, stored, selected, reinterpreted, put into
  and taken from vectors), but for casts between float16 and float32 on a target that has them.
  Their arithmetic is done in float32 and rounded after every operator, as NumPy does.

A lane's result depends on that lane's operands alone, and is the same for any number of lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..ir.dtype import FLOAT16
from ..ir.expr import Apply, Expr, apply, broadcast, operator_of
from ..ir.statement import Function, all_expressions, map_expressions
from ..ir.traverse import post_order, rebuild
from .math import error_function, exact, exponential, logarithm, power, rounding, trigonometric
from .math.half_precision import is_half, narrow, widen
from .math.value import Value

if TYPE_CHECKING:
    from ..ir.target import Target

_LIBRARY: dict[str, Callable[..., Value]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "exp10": exponential.exp10,
    "sigmoid": exponential.sigmoid,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "erf": error_function.erf,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "pow": power.power,
    "rsqrt": power.rsqrt,
    "hypot": power.hypot,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "atan2": trigonometric.atan2,
    "fmod": exact.fmod,
    "ldexp": exact.ldexp,
    "nextafter": exact.nextafter,
}

# LLVM would call the C library for these on an x86 processor without SSE4.1.
_ROUNDINGS: dict[str, Callable[..., Value]] = {
    "round": rounding.nearest,
    "floor": rounding.floor,
    "ceil": rounding.ceil,
    "trunc": rounding.trunc,
}

_MOVES = frozenset(
    ("reinterpret", "select", "if_then_else", "broadcast", "vector", "extract", "lookup")
)


def expand_math(function: Function, target: Target) -> Function:
    # One walk over the whole function, because its statements share expressions.
    replaced: dict[int, Expr] = {}
    for node in post_order(all_expressions(function.body)):
        new = node
        if replaced and node.operands:
            new = rebuild(node, [replaced.get(id(operand), operand) for operand in node.operands])
        if type(new) is Apply and (new.dtype.is_float or new.operands[0].dtype.is_float):
            new = _expand(new, node.operands, target)
        if new is not node:
            replaced[id(node)] = new
    if not replaced:
        return function
    body = map_expressions(function.body, lambda old: [replaced.get(id(one), one) for one in old])
    return function.with_body(body)


def _expand(node: Apply, written: Sequence[Expr], target: Target) -> Expr:
    """`written` are the node's operands as they were before their own expansion."""
    if node.operator in _MOVES:
        return node
    if is_half(node.dtype) or is_half(node.operands[0].dtype):
        return _through_float32(node, target).expr
    if node.operator == "accumulate":
        running, term = node.operands
        # The product that ends an expansion may overflow or underflow on purpose.
        if operator_of(written[1]) == "mul":
            return apply("fmuladd", *term.operands, running)
        # A product that all the lanes share must round as it would if they did not.
        if operator_of(written[1]) == "broadcast" and operator_of(written[1].operands[0]) == "mul":
            factors = (broadcast(each, node.dtype.lanes) for each in term.operands[0].operands)
            return apply("fmuladd", *factors, running)
        return apply("add", running, term)
    fills_registers = node.dtype.lanes * node.dtype.itemsize % 64 == 0
    if (
        node.operator == "exp"
        and fills_registers
        and target.has_feature("avx512f")
        and not target.is_gpu
    ):
        return exponential.exp_by_ldexp(Value(node.operands[0], True)).expr
    if definition := _definition(node.operator, node.dtype.bits, target):
        return definition(*(Value(operand, target.has_fma) for operand in node.operands)).expr
    return node


def _definition(operator: str, bits: int, target: Target) -> Callable[..., Value] | None:
    if operator == "fma" and bits == 32 and not target.has_fma:
        return exact.fma_through_float64
    if operator in _ROUNDINGS:
        native = target.is_gpu or target.has_feature("sse4.1") or target.has_feature("neon")
        return None if native else _ROUNDINGS[operator]
    return _LIBRARY.get(operator)


def _through_float32(node: Apply, target: Target) -> Value:
    native = target.has_float16_conversion
    operands = [Value(operand, target.has_fma) for operand in node.operands]
    wide = [widen(value, native) if is_half(value.expr.dtype) else value for value in operands]
    if node.operator == "nextafter":
        return exact.step_toward(*operands, *wide)
    if node.operator == "cast":
        result = wide[0]
    elif node.operator == "fma" and node.dtype.scalar is FLOAT16:
        result = exact.sum_rounded_to_odd(wide[0] * wide[1], wide[2])
    elif definition := _definition(node.operator, 32, target):
        result = definition(*wide)
    else:
        result = wide[0].apply(node.operator, *wide[1:])
    if is_half(node.dtype):
        return narrow(result, node.dtype.scalar, native)
    return result.cast(node.dtype.scalar)

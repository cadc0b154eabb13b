"""Comparisons, minima and maxima whose operands no common dtype holds."""

from __future__ import annotations

import math
from typing import Any

from . import operators
from .dtype import INDEX, as_dtype
from .expr import Const, Expr, Var, constant
from .semantics import COMPARISONS

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_ROUNDED = {"lt": math.ceil, "ge": math.ceil, "le": math.floor, "gt": math.floor}
ORDERING = frozenset((*COMPARISONS, "min", "max"))


def exactly(operator: str, left: Any, right: Any) -> Expr | None:
    """The mathematical answer, where converting to a common dtype could give another."""
    sides = ((operator, left, right), (_MIRRORED.get(operator, operator), right, left))
    for name, first, second in sides:
        own, other = operators.as_expr(first), operators.as_expr(second)
        if not own.dtype.is_integer:
            continue
        if isinstance(second, float) and name in COMPARISONS and math.isfinite(second):
            return _with_fraction(name, first, second)
        loses_sign = other.dtype.kind == "uint" and other.dtype.bits >= own.dtype.bits
        if loses_sign and _may_be_negative(own):
            return _with_unsigned(name, first, second)
    return None


def _may_be_negative(value: Expr) -> bool:
    if isinstance(value, Const):
        return bool(value.value < 0)
    is_size = isinstance(value, Var) and value.is_size
    return value.dtype.is_signed and value.dtype.scalar is not INDEX and not is_size


def _with_fraction(operator: str, integer: Any, number: float) -> Expr:
    if (operator in _ROUNDED or number.is_integer()) and -(2**63) <= number < 2**64:
        return operators.binary(operator, integer, _ROUNDED.get(operator, int)(number))
    lanes = operators.as_expr(integer).dtype.lanes
    holds = ("ne", "lt", "le") if number > 0 else ("ne", "gt", "ge")  # for every integer
    return constant(as_dtype("bool").with_lanes(lanes), operator in holds)


def _with_unsigned(operator: str, signed: Any, unsigned: Any) -> Expr:
    """A maximum fits in the unsigned dtype, and a minimum in the signed one of that width."""
    binary, cast = operators.binary, operators.cast
    own = operators.as_expr(signed).dtype
    common = operators.common_dtype(own, operators.as_expr(unsigned).dtype)
    zero = operators.zero(own)
    if operator == "max":
        return binary("max", cast(binary("max", signed, zero), common), unsigned)
    if operator == "min":
        result = as_dtype(f"int{common.bits}").with_lanes(common.lanes)
        held = binary("min", unsigned, constant(common, result.limits[1]))
        return binary("min", signed, cast(held, result))
    compared = binary(operator, cast(signed, common), unsigned)
    if operator in ("lt", "le", "ne"):
        return binary("or", binary("lt", signed, zero), compared)
    return binary("and", binary("ge", signed, zero), compared)

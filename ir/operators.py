"""Checked construction of expressions: literals, type promotion and constant folding."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from operator import add, mul, sub
from typing import Any

import numpy as np

from .dtype import BOOL, FLOAT32, FLOAT64, INDEX, INT32, INT64, UINT64, DType, as_dtype, complex_of
from .errors import ExpressionError
from .expr import FALSE, TRUE, Apply, Const, Expr, IntConst, Var, apply, broadcast, constant
from .hooks import complex_arithmetic
from .literals import keeping_digits
from .operand import Operand
from .semantics import COMPARISONS, LANE_WISE, evaluate_operator

LITERALS = (bool, int, float, np.generic)
# `complex_value` adds its own class.
COMPLEX_TYPES: set[type] = {complex, np.complex64, np.complex128}
_INTEGERS_ONLY = {
    "floordiv": "//", "floormod": "%", "truncdiv": "truncdiv", "truncmod": "truncmod",
    "shl": "<<", "shr": ">>", "and": "&", "or": "|", "xor": "^",
}  # fmt: skip
_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_ON_INDICES = {"add": add, "sub": sub, "mul": mul}  # much quicker than through NumPy
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1, "truncdiv": 1, "shl": 0, "shr": 0}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_ROUNDED = {"lt": math.ceil, "ge": math.ceil, "le": math.floor, "gt": math.floor}
_ORDERING = frozenset((*COMPARISONS, "min", "max"))


def is_complex(*values: Any) -> bool:
    """Whether any of the values is a complex number, or an element of a complex tensor."""
    return not COMPLEX_TYPES.isdisjoint(map(type, values))


def literal_dtype(value: Any) -> DType:
    """The dtype of a Python or NumPy number: 32 bits wide unless it does not fit."""
    if isinstance(value, np.generic):
        return as_dtype(value.dtype)
    if isinstance(value, bool):
        return BOOL
    if isinstance(value, float):
        return FLOAT64 if float(np.finfo("float32").max) < abs(value) < np.inf else FLOAT32
    for dtype in (INT32, INT64, UINT64):
        if dtype.limits[0] <= value <= dtype.limits[1]:
            return dtype
    raise ExpressionError(f"an integer of {value.bit_length()} bits does not fit in any dtype")


def as_expr(value: Any) -> Expr:
    """The expression for a number, an axis, a tensor element or an expression."""
    if isinstance(value, Operand):
        return value.as_expr()
    value = as_scalar(value)
    if isinstance(value, np.int64 | np.float64):
        value = value.item()  # what np.prod or np.sqrt makes of Python numbers is still a literal
    if isinstance(value, LITERALS) and not is_complex(value):
        return Const(literal_dtype(value), _plain(value))
    if type(value) is np.ndarray:
        raise ExpressionError(
            "a NumPy array cannot be used in an expression",
            "make it an argument of the jit function, or a placeholder among compile's `constants`",
        )
    raise ExpressionError(
        f"a {type(value).__name__} cannot be used in an expression",
        "use a number, an axis, a variable or an element of a tensor",
    )


def as_scalar(value: Any) -> Any:
    return value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def fold(expr: Expr) -> Expr:
    """The value of a lane-wise operator on constants; any other expression is returned as is."""
    if type(expr) is not Apply or expr.dtype.lanes > 1:
        return expr
    constants = [operand for operand in expr.operands if isinstance(operand, Const)]
    if len(constants) < len(expr.operands):
        return expr
    if expr.dtype is INDEX and (exact := _ON_INDICES.get(expr.operator)):
        number = exact(*(each.value for each in constants))
        if abs(number) < 1 << 63:
            return Const(INDEX, number)
    values = [np.asarray(each.value, each.dtype.numpy) for each in constants]
    result = evaluate_operator(expr.operator, expr.dtype, *values).item()
    if expr.operator == "reinterpret" and result != result:
        return expr  # a constant would lose the payload of the NaN
    return Const(expr.dtype, result)


def cast(value: Any, dtype: Any) -> Expr:
    """Convert to `dtype`. A Python number is converted from its full value."""
    return _cast(value, as_dtype(dtype))


@keeping_digits
def _cast(value: Any, dtype: DType) -> Expr:
    if dtype.is_complex or is_complex(value):
        return complex_arithmetic.cast(value, dtype)
    if isinstance(value := as_scalar(value), float):
        value = Const(FLOAT64, value)
    expr = as_expr(value)
    if expr.dtype.lanes not in (1, dtype.lanes):
        raise ExpressionError(f"cannot convert {expr.dtype} to {dtype}: the lanes differ")
    if expr.dtype.scalar is not dtype.scalar:
        if "handle" in (expr.dtype.kind, dtype.kind):
            raise ExpressionError(f"cannot convert {expr.dtype} to {dtype}")
        if isinstance(expr, IntConst) and dtype.is_integer:
            expr = Const(dtype.scalar, int(expr.value))
        else:
            expr = fold(Apply("cast", dtype.with_lanes(expr.dtype.lanes), expr))
    return broadcast(expr, dtype.lanes)


def reinterpret(value: Any, dtype: Any) -> Expr:
    """The same bits, read as another dtype of the same width."""
    expr, dtype = as_expr(value), as_dtype(dtype)
    if (expr.dtype.bits, expr.dtype.lanes) != (dtype.bits, dtype.lanes):
        raise ExpressionError(f"cannot reinterpret {expr.dtype} as {dtype}: the widths differ")
    return expr if expr.dtype is dtype else fold(Apply("reinterpret", dtype, expr))


def common_dtype(left: DType, right: DType) -> DType:
    """Float wins over integer, then the wider type, then unsigned."""
    if left is right:
        return left
    if left.is_complex or right.is_complex:
        return complex_of(common_dtype(left.part, right.part))
    lanes = max(left.lanes, right.lanes)
    if min(left.lanes, right.lanes) not in (1, lanes) or "handle" in (left.kind, right.kind):
        raise ExpressionError(f"cannot combine {left} with {right}")
    left, right = left.scalar, right.scalar
    if left.is_float and right.is_float and left.bits == right.bits and left is not right:
        return FLOAT32.with_lanes(lanes)  # neither 16-bit format holds the other
    winner = max(left, right, key=lambda t: (t.is_float, t is INDEX, t.bits, t.kind == "uint"))
    return winner.with_lanes(lanes)


def promote(*values: Any) -> list[Expr]:
    """The values, converted to their common dtype."""
    if is_complex(*values):
        return complex_arithmetic.promote(*values)
    exprs = [as_expr(value) for value in values]
    dtype = reduce(common_dtype, (expr.dtype for expr in exprs))
    return [
        expr if expr.dtype is dtype else _cast(value, dtype)
        for value, expr in zip(values, exprs, strict=True)
    ]


def binary(operator: str, left: Any, right: Any) -> Expr:
    """An arithmetic, bitwise or comparison operator on promoted operands."""
    may_differ = operator in _ORDERING and not is_complex(left, right)
    if may_differ and (result := _exactly(operator, left, right)) is not None:
        return result
    return _binary(operator, left, right)


def _exactly(operator: str, left: Any, right: Any) -> Expr | None:
    """The mathematical comparison, minimum or maximum, where promotion could give another."""
    sides = ((operator, left, right), (_MIRRORED.get(operator, operator), right, left))
    for name, first, second in sides:
        own, other = as_expr(first), as_expr(second)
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
        return binary(operator, integer, _ROUNDED.get(operator, int)(number))
    lanes = as_expr(integer).dtype.lanes
    holds = ("ne", "lt", "le") if number > 0 else ("ne", "gt", "ge")  # for every integer
    return constant(as_dtype("bool").with_lanes(lanes), operator in holds)


def _with_unsigned(operator: str, signed: Any, unsigned: Any) -> Expr:
    """A maximum fits in the unsigned dtype, and a minimum in the signed one of that width."""
    own = as_expr(signed).dtype
    common = common_dtype(own, as_expr(unsigned).dtype)
    origin = zero(own)
    if operator == "max":
        return binary("max", cast(binary("max", signed, origin), common), unsigned)
    if operator == "min":
        result = as_dtype(f"int{common.bits}").with_lanes(common.lanes)
        held = binary("min", unsigned, constant(common, result.limits[1]))
        return binary("min", signed, cast(held, result))
    compared = binary(operator, cast(signed, common), unsigned)
    if operator in ("lt", "le", "ne"):
        return binary("or", binary("lt", signed, origin), compared)
    return binary("and", binary("ge", signed, origin), compared)


@keeping_digits
def _binary(operator: str, left: Any, right: Any) -> Expr:
    if is_complex(left, right):
        return complex_arithmetic.binary(operator, left, right)
    return binary_of_one_dtype(operator, *promote(left, right))


def binary_of_one_dtype(operator: str, first: Expr, second: Expr) -> Expr:
    dtype = first.dtype
    if dtype.kind == "handle":
        raise ExpressionError(f"an address or a string cannot be an operand of {operator}")
    if dtype.is_float and operator in _INTEGERS_ONLY:
        raise ExpressionError(
            f"{_INTEGERS_ONLY[operator]} needs integers, but got {dtype}",
            "for floats, use te.floor(a / b) or te.fmod(a, b), or convert with astype",
        )
    if dtype.is_bool:
        operator = _ON_BOOLS.get(operator, operator)
        if operator not in ("and", "or", "xor", *COMPARISONS):
            raise ExpressionError(f"{operator} is not defined on bool", "convert with astype")
        if operator in ("and", "or"):
            return _connect(operator, first, second)
    if operator == "div" and not dtype.is_float:
        operator = "truncdiv"
    if dtype.is_integer:
        # No identity holds for floats: x * 0 and x + 0 depend on NaN and the sign of zero.
        if isinstance(second, Const) and _RIGHT_IDENTITY.get(operator) == second.value:
            return first
        is_whole = isinstance(second, Const) and second.value == 1 and not first.reads_memory
        if is_whole and operator in ("floormod", "truncmod"):
            return zero(dtype)
        if isinstance(first, Const) and (operator, first.value) in (("add", 0), ("mul", 1)):
            return second
    return fold(apply(operator, first, second))


def _connect(operator: str, first: Expr, second: Expr) -> Expr:
    neutral = TRUE if operator == "and" else FALSE
    if first is neutral or first is second:
        return second
    if second is neutral or isinstance(first, Const):
        return first
    return second if isinstance(second, Const) else apply(operator, first, second)


@keeping_digits
def unary(operator: str, value: Any) -> Expr:
    """`neg`, `not`, `abs`, `popcount` or `clz`."""
    if is_complex(value):
        return complex_arithmetic.function(operator, value)
    expr = as_expr(value)
    dtype = expr.dtype
    allowed = dtype.is_integer or (
        operator in ("neg", "abs") if dtype.is_float else dtype.is_bool and operator == "not"
    )
    if operator == "abs" and dtype.kind in ("uint", "bool"):
        return expr
    if not allowed:
        raise ExpressionError(f"{operator} is not defined on {dtype}", "convert with astype")
    return fold(apply(operator, expr))


@keeping_digits
def function(name: str, *values: Any) -> Expr:
    """A math function on floats, with promoted operands."""
    assert name in LANE_WISE, name
    if is_complex(*values):
        return complex_arithmetic.function(name, *values)
    operands = promote(*values)
    if not operands[0].dtype.is_float:
        raise ExpressionError(
            f"{name} needs a float, but got {operands[0].dtype}", 'convert with astype("float32")'
        )
    return fold(apply(name, *operands))


def as_condition(value: Any) -> Expr:
    expr = as_expr(value)
    if not expr.dtype.is_bool:
        raise ExpressionError(f"a condition must be bool, but `{expr}` is {expr.dtype}")
    return expr


@keeping_digits
def select(condition: Any, taken: Any, otherwise: Any, operator: str = "select") -> Expr:
    """`select` or `if_then_else` on promoted sides."""
    condition = as_condition(condition)
    if is_complex(taken, otherwise):
        return complex_arithmetic.select(condition, taken, otherwise, operator)
    sides = promote(taken, otherwise)
    if isinstance(condition, Const):
        return sides[0] if condition.value else sides[1]
    lanes = common_dtype(condition.dtype, sides[0].dtype).lanes
    return apply(operator, *(broadcast(operand, lanes) for operand in (condition, *sides)))


def all_of(conditions: Iterable[Expr]) -> Expr:
    result: Expr = TRUE
    for condition in conditions:
        result = _connect("and", result, condition)
    return result


def any_of(conditions: Iterable[Expr]) -> Expr:
    result: Expr = FALSE
    for condition in conditions:
        result = _connect("or", result, condition)
    return result


def zero(dtype: DType) -> Expr:
    return constant(dtype, 0)

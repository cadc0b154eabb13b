"""Operators on two tensors or scalars, with NumPy's broadcasting and `te`'s type promotion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from .. import te
from ..ir import operators
from ..ir.broadcast import broadcast_element
from ..ir.expr import Expr, constant
from ..ir.requirements import exact
from ..ir.stated import differentiated_as
from ..ir.tensor import Tensor
from ..te import tir
from . import tag
from .operands import Operands, listed
from .roles import roles
from .stages import elementwise, stage, widened
from .utils import equal_const_int, get_const_tuple


@roles(attributes="shape")
def broadcast_to(data: Tensor, shape: Any) -> Tensor:
    """`data` stretched to `shape`."""
    operands = Operands("broadcast_to", data=data)
    own, target = operands.shape("data"), get_const_tuple(listed(shape))
    reason = f"the shape {own} does not stretch to {target}"
    operands.require(len(own) <= len(target), reason)
    for mine, wanted in zip(own[::-1], target[::-1], strict=False):
        operands.require(equal_const_int(mine, 1) or exact(mine) == exact(wanted), reason)
    return stage(target, partial(broadcast_element, data), "T_broadcast_to", tag.BROADCAST)


def _operator(
    name: str, rule: str | Callable[[Any, Any], Expr], summary: str, compares: bool = False
) -> Callable[..., Any]:
    scalar = partial(operators.binary, rule) if isinstance(rule, str) else rule

    @roles(operands="lhs rhs", compares=compares)
    def function(lhs: Any, rhs: Any) -> Any:
        return elementwise(name, scalar, lhs, rhs)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary}\n\nEach side is a tensor or a scalar, and the shapes broadcast."
    return function


def _mod(lhs: Any, rhs: Any) -> Expr:
    a, b = operators.promote(lhs, rhs)
    return te.fmod(a, b) if a.dtype.is_float else te.truncmod(a, b)


def _power(lhs: Any, rhs: Any) -> Expr:
    general = te.power(lhs, rhs)
    a, b = operators.promote(lhs, rhs)
    if b.reads_memory or not b.variables:
        return general
    return te.if_then_else(b == 2, a * a, general)  # an argument of the kernel: one test for all


def _has_wrong_sign(remainder: Expr, divisor: Expr) -> Expr:
    return te.all(remainder != 0, (remainder < 0) != (divisor < 0))


def _floor_mod(lhs: Any, rhs: Any) -> Expr:
    a, b = operators.promote(lhs, rhs)
    if not a.dtype.is_float:
        return a % b
    remainder = te.fmod(a, b)
    signed = differentiated_as(tir.copysign(remainder, b), remainder)  # only a zero changes
    return operators.select(_has_wrong_sign(remainder, b), remainder + b, signed)


def _floor_divide(lhs: Any, rhs: Any) -> Expr:
    a, b = operators.promote(lhs, rhs)
    if not a.dtype.is_float:
        return a // b
    # floor(a / b) is one too large where the quotient rounds up to an integer, as 1 / 0.1 does.
    dtype, a, b = a.dtype, widened(a), widened(b)
    remainder = te.fmod(a, b)
    quotient = te.round((a - remainder) / b) - _has_wrong_sign(remainder, b).astype(a.dtype)
    quotient = operators.select(b == constant(b.dtype, 0), a / b, tir.copysign(quotient, a / b))
    return quotient.astype(dtype)


def _logical(operator: str) -> Callable[[Any, Any], Expr]:
    return lambda lhs, rhs: operators.binary(operator, truth(lhs), truth(rhs))


def truth(value: Any) -> Expr:
    """Whether a value is not zero."""
    expr = operators.as_expr(value)
    return expr if expr.dtype.is_bool else expr != constant(expr.dtype, 0)


add = _operator("add", "add", "lhs + rhs.")
subtract = _operator("subtract", "sub", "lhs - rhs.")
multiply = _operator("multiply", "mul", "lhs * rhs.")
divide = _operator("divide", "div", "lhs / rhs; on integers it rounds toward zero.")
floor_divide = _operator("floor_divide", _floor_divide, "lhs / rhs, rounded down.")
mod = _operator("mod", _mod, "The remainder, with the sign of lhs.")
floor_mod = _operator("floor_mod", _floor_mod, "The remainder, with the sign of rhs.")
maximum = _operator("maximum", "max", "The greater of the two, or NaN if either is.")
minimum = _operator("minimum", "min", "The lesser of the two, or NaN if either is.")
power = _operator("power", _power, "lhs to the power rhs. One of them must be a float.")
left_shift = _operator("left_shift", "shl", "lhs << rhs.")
right_shift = _operator("right_shift", "shr", "lhs >> rhs.")
equal = _operator("equal", "eq", "lhs == rhs.", compares=True)
not_equal = _operator("not_equal", "ne", "lhs != rhs.", compares=True)
less = _operator("less", "lt", "lhs < rhs.", compares=True)
less_equal = _operator("less_equal", "le", "lhs <= rhs.", compares=True)
greater = _operator("greater", "gt", "lhs > rhs.", compares=True)
greater_equal = _operator("greater_equal", "ge", "lhs >= rhs.", compares=True)
logical_and = _operator("logical_and", _logical("and"), "Whether both are true.", compares=True)
logical_or = _operator("logical_or", _logical("or"), "Whether either is true.", compares=True)
logical_xor = _operator(
    "logical_xor", _logical("xor"), "Whether exactly one is true.", compares=True
)
bitwise_and = _operator("bitwise_and", "and", "lhs & rhs.")
bitwise_or = _operator("bitwise_or", "or", "lhs | rhs.")
bitwise_xor = _operator("bitwise_xor", "xor", "lhs ^ rhs.")


@roles()
def logical_not(data: Any) -> Any:
    """Whether each element is false."""
    return elementwise("logical_not", lambda value: ~truth(value), data)


@roles()
def bitwise_not(data: Any) -> Any:
    """Each integer with its bits inverted."""
    return elementwise("bitwise_not", tir.bitwise_not, data)


@roles(operands="x y", scalars="condition")
def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where `condition` is not zero and `y` elsewhere, with broadcasting."""
    return elementwise("where", lambda c, t, f: operators.select(truth(c), t, f), condition, x, y)


@roles()
def elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    """The sum of a list of tensors, element by element, with broadcasting."""
    Operands("elemwise_sum", xs=xs).shapes("xs")

    def added(*given: Any) -> Any:
        terms = operators.promote(*given)
        return reduce(te.add, map(widened, terms)).astype(terms[0].dtype)

    total: Tensor = elementwise("elemwise_sum", added, *xs)
    return total

"""TVM's names for expression nodes. Each builds its node when called, and serves `isinstance`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir import expr as ir
from ..ir import operators, statement
from ..ir import tensor as ir_tensor
from ..ir.dtype import as_dtype
from ..ir.errors import ExpressionError
from ..ir.literals import keeping_digits
from . import axes
from .buffers import ramp
from .checks import check_name, register_axis
from .intrinsics import call_intrin
from .scalars import const


class _NodeKind(type):
    build: Callable[..., Any]
    matches: Callable[[Any], bool]

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        return cls.build(*arguments, **options)

    def __instancecheck__(cls, value: Any) -> bool:
        return cls.matches(value)


def _kind(name: str, build: Callable[..., Any], matches: Callable[[Any], bool]) -> Any:
    return _NodeKind(name, (), {"build": build, "matches": matches, "__doc__": build.__doc__})


def _of_class(name: str, build: Callable[..., Any], node_class: type) -> Any:
    return _kind(name, build, lambda value: isinstance(value, node_class))


def _of_operator(name: str, build: Callable[..., Any], *names: str) -> Any:
    return _kind(name, build, lambda value: ir.operator_of(value) in names)


def _binary(name: str, operator: str, *aliases: str) -> Any:
    return _of_operator(name, lambda a, b: operators.binary(operator, a, b), operator, *aliases)


def _immediate(is_float: bool) -> Callable[[Any, Any], ir.Expr]:
    def build(dtype: Any, value: Any) -> ir.Expr:
        if as_dtype(dtype).is_float != is_float:
            raise ExpressionError(f"{'FloatImm' if is_float else 'IntImm'} cannot be {dtype}")
        return const(value, dtype)

    return build


@keeping_digits
def _select(condition: Any, true_value: Any, false_value: Any) -> ir.Expr:
    """One of two values of the same dtype. It guards reads as `if_then_else` does."""
    sides = [operators.as_expr(true_value), operators.as_expr(false_value)]
    if sides[0].dtype is not sides[1].dtype:
        raise ExpressionError(
            f"the sides of a Select are {sides[0].dtype} and {sides[1].dtype}",
            "convert one with astype, or use if_then_else",
        )
    # TVM programs guard reads with it, and get away with reading the other side out of bounds.
    is_guard = any(side.reads_memory for side in sides)
    return operators.select(condition, sides[0], sides[1], "if_then_else" if is_guard else "select")


def _let(var: Any, value: Any, body: Any) -> ir.Expr:
    """`body`, in which `var` stands for `value`."""
    bound = operators.as_expr(value)
    if not isinstance(var, ir.Var) or var.dtype is not bound.dtype:
        raise ExpressionError(f"Let needs a variable of its value's dtype, {bound.dtype}")
    return ir.Let(var, bound, operators.as_expr(body))


def _call(dtype: Any, op: str, args: Sequence[Any]) -> ir.Expr:
    """A built-in function by name, as `call_intrin` gives."""
    return call_intrin(dtype, op, *args)


def _broadcast(value: Any, lanes: int) -> ir.Expr:
    """A scalar in every lane."""
    scalar = operators.as_expr(value)
    return operators.cast(scalar, scalar.dtype.with_lanes(int(lanes)))


def _axis(dom: Any, var: Any, iter_type: int, thread_tag: str = "") -> ir_tensor.IterVar:
    """An axis over `dom` = (begin, end), for a variable or a name."""
    name = var.name if isinstance(var, ir.Var) else check_name(var)
    bounds = None if dom is None else axes.as_range(dom, name)
    if not isinstance(var, ir.Var):
        var = axes.var(name, "int32" if bounds is None else bounds.extent.dtype)
    return register_axis(ir_tensor.IterVar(bounds, var, iter_type, thread_tag))


Var = _of_class("Var", axes.var, ir.Var)
SizeVar = _kind("SizeVar", axes.size_var, lambda value: isinstance(value, ir.Var) and value.is_size)
IntImm = _of_class("IntImm", _immediate(is_float=False), ir.IntConst)
FloatImm = _of_class("FloatImm", _immediate(is_float=True), ir.FloatConst)
StringImm = _of_class("StringImm", lambda value: ir.Text(check_name(value)), ir.Text)
Let = _of_class("Let", _let, ir.Let)
Call = _of_class("Call", _call, ir.Call)
Evaluate = _of_class(
    "Evaluate", lambda value: statement.Evaluate(operators.as_expr(value)), statement.Evaluate
)
IterVar = _of_class("IterVar", _axis, ir_tensor.IterVar)
for _name, _value in vars(ir_tensor.IterVar).items():
    if _name[0].isupper():
        setattr(IterVar, _name, _value)

Cast = _of_operator("Cast", lambda dtype, value: operators.cast(value, dtype), "cast")
Select = _of_operator("Select", _select, "select", "if_then_else")
Ramp = _of_operator("Ramp", ramp, "ramp")
Broadcast = _of_operator("Broadcast", _broadcast, "broadcast")
Not = _of_operator("Not", lambda a: operators.unary("not", operators.as_condition(a)), "not")
Add, Sub, Mul = _binary("Add", "add"), _binary("Sub", "sub"), _binary("Mul", "mul")
Div, Mod = _binary("Div", "div", "truncdiv"), _binary("Mod", "truncmod")
FloorDiv, FloorMod = _binary("FloorDiv", "floordiv"), _binary("FloorMod", "floormod")
Min, Max = _binary("Min", "min"), _binary("Max", "max")
EQ, NE = _binary("EQ", "eq"), _binary("NE", "ne")
LT, LE, GT, GE = _binary("LT", "lt"), _binary("LE", "le"), _binary("GT", "gt"), _binary("GE", "ge")
And, Or = _binary("And", "and"), _binary("Or", "or")

"""The elementwise functions of Poplar's popops, in snake_case, over TOPI.

On arrays a function runs at once, and `out=` names where the result goes: an operand, to work in
place. On tensors or expressions it gives a tensor or an expression. Any operand may be a scalar,
which must fit the dtype of the others.
"""

from __future__ import annotations

import builtins
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import te, topi
from ..driver.arrays import is_array, view
from ..driver.compile import compile
from ..driver.eager.jit import on_arrays
from ..driver.eager.tracing import Options, is_number, traced
from ..ir import operators
from ..ir.dtype import BFLOAT16, as_dtype
from ..ir.errors import ArgumentError, user_location
from ..ir.expr import Const, Expr, Var
from ..ir.operand import Operand
from ..ir.requirements import requiring
from ..ir.tensor import Tensor
from ..te import tir
from ..topi.mistakes import explaining
from ..topi.stages import elementwise, widened

__all__ = [
    "abs",
    "add",
    "asin",
    "atan2",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xnor",
    "bitwise_xor",
    "cbrt",
    "ceil",
    "check_types",
    "clamp",
    "cos",
    "count_leading_zeros",
    "div",
    "eq",
    "erf",
    "exp",
    "expm1",
    "floor",
    "gelu_erf",
    "gt",
    "gteq",
    "inv",
    "inv_std_dev_to_variance",
    "is_finite",
    "log",
    "log1p",
    "logical_and",
    "logical_not",
    "logical_or",
    "lt",
    "lteq",
    "map",
    "max",
    "min",
    "mul",
    "neg",
    "neq",
    "output_generated_codelet",
    "popcount",
    "pow",
    "rem",
    "round",
    "rsqrt",
    "select",
    "shift_left",
    "shift_right",
    "shift_right_sign_extend",
    "sigmoid",
    "signum",
    "sin",
    "sqrt",
    "square",
    "sub",
    "tan",
    "tanh",
    "variance_to_inv_std_dev",
]

_OPTIONS = Options(
    any_shape=True, promoted=frozenset(("a", "b", "lower", "upper", "epsilon", "operands"))
)
_LARGEST_HALF = float(np.finfo("float16").max)
_LARGEST_BFLOAT = float.fromhex("0x1.fep127")


def check_types(dtype: Any, scalar: Any) -> None:
    """Raise ArgumentError unless `scalar` fits `dtype`: its kind and its range, not its digits."""
    checked = as_dtype(dtype).part
    if not is_number(scalar):
        fits = False
    elif checked.is_float:
        largest = _LARGEST_BFLOAT if checked is BFLOAT16 else float(np.finfo(checked.numpy).max)
        value = scalar.item() if isinstance(scalar, np.generic) else scalar
        fits = not largest < builtins.abs(value) < math.inf
    else:
        least, greatest = checked.limits
        fits = isinstance(scalar, int | np.integer | np.bool_) and least <= int(scalar) <= greatest
    if not fits:
        raise ArgumentError(
            f"the scalar {scalar!r} does not fit the dtype {checked}",
            "convert the scalar, or the tensor",
            user_location(),
        )


def _conformed(name: str, operands: dict[str, Any]) -> list[Any]:
    """The operands, with the scalars among them in the dtype of the first that is not one."""
    own = [x for key, x in operands.items() if key != "condition" and isinstance(x, Operand)]
    dtype = next((x.dtype for x in own if not isinstance(x, Var)), None)  # type: ignore[attr-defined]
    dtype = dtype and dtype.part  # a real number beside complex ones stays real
    values = []
    for key, value in operands.items():
        if dtype is not None and key != "condition":
            if is_number(value):
                check_types(dtype, value)
                value = Const(dtype, value if dtype.is_float else int(value))
            elif isinstance(value, Var) and value.name == key:  # a number, known at run time
                if not dtype.is_float and value.dtype is not dtype:
                    reason = f"{name}: a scalar of {value.dtype} does not fit the dtype {dtype}"
                    raise ArgumentError(reason, "convert the scalar", user_location())
                value = value.astype(dtype)
        values.append(value)
    return values


def _function(name: str, scalar: Callable[..., Any], summary: str, parameters: str) -> Any:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(x, kind) for x in parameters.split()])

    def define(*given: Any, **named: Any) -> Any:
        return elementwise(
            name, scalar, *_conformed(name, signature.bind(*given, **named).arguments)
        )

    define.__name__ = define.__qualname__ = name
    define.__doc__, define.__signature__ = summary, signature  # type: ignore[attr-defined]
    run = on_arrays(explaining(name, define), _OPTIONS, always=False)

    @functools.wraps(define)
    def checked(*given: Any, **named: Any) -> Any:
        for value in (*given, *named.values()) if named else given:
            kind = type(value)
            if (kind is float or kind is int) and not -_LARGEST_HALF <= value <= _LARGEST_HALF:
                operands = {**dict(zip(signature.parameters, given, strict=False)), **named}
                arrays = (x for role, x in operands.items() if role != "condition")
                if (array := next(filter(is_array, arrays), None)) is not None:
                    check_types(str(array.dtype).removeprefix("torch."), value)
        return run(*given, **named)

    return checked


def _unary(name: str, scalar: Callable[..., Any], summary: str) -> Any:
    return _function(name, scalar, summary, "a")


def _binary(name: str, scalar: Callable[..., Any], summary: str) -> Any:
    return _function(name, scalar, summary, "a b")


def _in_float32(scalar: Callable[..., Expr]) -> Callable[..., Expr]:
    """A formula of several steps, on floats, which rounds to 16 bits only at its end."""

    def wide(*given: Any) -> Expr:
        values = operators.promote(*given)
        operators.function("sqrt", values[0])  # refuses integers
        return scalar(*builtins.map(widened, values)).astype(values[0].dtype)

    return wide


def _cube_root(x: Expr) -> Expr:
    guess = tir.copysign(tir.exp2(te.log2(te.abs(x)) / 3), x)
    refined = guess - (guess - x / guess / guess) / 3
    return operators.select(te.isfinite(x) & (x != 0), refined, x)


def _round_away(x: Any) -> Expr:
    value = operators.as_expr(x)
    if not value.dtype.is_float:
        return value
    whole = te.trunc(value)
    further = whole + tir.copysign(Const(value.dtype, 1), value)
    return operators.select(te.abs(value - whole) >= 0.5, further, whole)


def _right_shift(kind: str) -> Callable[[Any, Any], Expr]:
    def shift(a: Any, b: Any) -> Expr:
        value, count = operators.promote(a, b)
        operators.binary("shr", value, count)  # refuses floats
        dtype = f"{kind}{value.dtype.bits}"
        return (value.astype(dtype) >> count.astype(dtype)).astype(value.dtype)

    return shift


abs = _unary("abs", topi.abs, "The absolute value.")
asin = _unary("asin", topi.asin, "The inverse sine.")
bitwise_not = _unary("bitwise_not", topi.bitwise_not, "~a.")
cbrt = _unary("cbrt", _in_float32(_cube_root), "The cube root.")
ceil = _unary("ceil", topi.ceil, "Rounded up.")
cos = _unary("cos", topi.cos, "The cosine.")
count_leading_zeros = _unary(
    "count_leading_zeros", lambda a: operators.unary("clz", a), "The zero bits above the top one."
)
erf = _unary("erf", topi.erf, "The error function.")
exp = _unary("exp", topi.exp, "e to the power a.")
expm1 = _unary(
    "expm1",
    _in_float32(lambda a: te.tanh(a / 2) * (te.exp(a) + 1)),
    "exp(a) - 1, accurate near zero.",
)
floor = _unary("floor", topi.floor, "Rounded down.")
gelu_erf = _unary("gelu_erf", topi.nn.gelu, "a * (1 + erf(a / sqrt(2))) / 2.")
inv = _unary("inv", _in_float32(lambda a: 1 / a), "1 / a.")
is_finite = _unary("is_finite", topi.isfinite, "Whether a is neither NaN nor an infinity.")
log = _unary("log", topi.log, "The natural logarithm.")
log1p = _unary("log1p", tir.log1p, "log(1 + a), accurate near zero.")
logical_not = _unary("logical_not", topi.logical_not, "Whether a is false.")
neg = _unary("neg", topi.negative, "-a.")
popcount = _unary("popcount", te.popcount, "The number of set bits.")
round = _unary("round", _round_away, "The nearest integer; ties go away from zero.")
rsqrt = _unary("rsqrt", topi.rsqrt, "1 / sqrt(a).")
sigmoid = _unary("sigmoid", topi.sigmoid, "1 / (1 + exp(-a)).")
signum = _unary("signum", topi.sign, "-1, 0 or 1.")
sin = _unary("sin", topi.sin, "The sine.")
sqrt = _unary("sqrt", topi.sqrt, "The square root.")
square = _unary("square", lambda a: topi.multiply(a, a), "a * a.")
tan = _unary("tan", topi.tan, "The tangent.")
tanh = _unary("tanh", topi.tanh, "The hyperbolic tangent.")

add = _binary("add", topi.add, "a + b.")
atan2 = _binary("atan2", tir.atan2, "The angle of the point (b, a).")
bitwise_and = _binary("bitwise_and", topi.bitwise_and, "a & b.")
bitwise_or = _binary("bitwise_or", topi.bitwise_or, "a | b.")
bitwise_xnor = _binary("bitwise_xnor", lambda a, b: ~topi.bitwise_xor(a, b), "~(a ^ b).")
bitwise_xor = _binary("bitwise_xor", topi.bitwise_xor, "a ^ b.")
div = _binary("div", topi.divide, "a / b; on integers it rounds toward zero.")
eq = _binary("eq", topi.equal, "a == b.")
gt = _binary("gt", topi.greater, "a > b.")
gteq = _binary("gteq", topi.greater_equal, "a >= b.")
logical_and = _binary("logical_and", topi.logical_and, "Whether both are true.")
logical_or = _binary("logical_or", topi.logical_or, "Whether either is true.")
lt = _binary("lt", topi.less, "a < b.")
lteq = _binary("lteq", topi.less_equal, "a <= b.")
max = _binary("max", topi.maximum, "The greater of the two, or NaN if either is.")
min = _binary("min", topi.minimum, "The lesser of the two, or NaN if either is.")
mul = _binary("mul", topi.multiply, "a * b.")
neq = _binary("neq", topi.not_equal, "a != b.")
pow = _binary("pow", topi.power, "a to the power b, for floats.")
rem = _binary("rem", topi.mod, "The remainder, with the sign of a.")
shift_left = _binary("shift_left", topi.left_shift, "a << b.")
shift_right = _binary("shift_right", _right_shift("uint"), "a >> b, which brings in zeros.")
shift_right_sign_extend = _binary(
    "shift_right_sign_extend", _right_shift("int"), "a >> b, which repeats the top bit."
)
sub = _binary("sub", topi.subtract, "a - b.")

clamp = _function("clamp", topi.clip, "a, limited to the range of the bounds.", "a lower upper")
select = _function(
    "select",
    lambda a, b, condition: topi.where(condition, a, b),
    "a where the condition holds, and b elsewhere.",
    "a b condition",
)
inv_std_dev_to_variance = _function(
    "inv_std_dev_to_variance",
    _in_float32(lambda a, epsilon: 1 / (a * a) - epsilon),
    "1 / a ** 2 - epsilon.",
    "a epsilon",
)
variance_to_inv_std_dev = _function(
    "variance_to_inv_std_dev",
    _in_float32(lambda a, epsilon: te.rsqrt(a + epsilon)),
    "1 / sqrt(a + epsilon).",
    "a epsilon",
)


@requiring
def _map(function: Callable[..., Any], *operands: Any) -> Any:
    """One fused kernel: `function` of an element of each operand, with broadcasting."""
    if not callable(function):
        reason = f"map needs a function of elements, not a {type(function).__name__}"
        raise ArgumentError(reason, None, user_location())
    return elementwise("map", function, *operands)


_map.__name__ = _map.__qualname__ = "map"
map = on_arrays(_map, _OPTIONS, always=False)


def output_generated_codelet(function: Callable[..., Any], *operands: Any, fmt: str = "ll") -> str:
    """The source of a kernel for `map` on these arrays or placeholders: "ll" or "asm"."""
    given = [view(x, "an operand") if is_array(x) else x for x in operands]
    known = [x for x in given if not isinstance(x, Operand)]
    inputs, result, _ = traced(_map, (function, *given), {}, known, _OPTIONS)
    inputs += [x for x in given if isinstance(x, Tensor | Var)]
    return compile(inputs, result, "llvm").get_source(fmt)

"""Expressions from SymPy formulas."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..ir import operators
from ..ir.dtype import FLOAT32, DType, as_dtype
from ..ir.errors import ExpressionError
from ..ir.expr import Expr, constant
from ..ir.stated import sign_slope, stated
from . import functions, scalars

_SAME_NAME = "exp log sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh atan2 erf floor"
_FUNCTIONS: dict[str, Any] = {name: getattr(functions, name) for name in _SAME_NAME.split()} | {
    "ceiling": functions.ceil,
    "Abs": functions.abs,
    "Not": scalars.bitwise_not,
    "cot": lambda x: constant(x.dtype, 1) / functions.tan(x),
    "Mod": lambda x, y: x - y * functions.floor(x / y),
    "ITE": scalars.if_then_else,
}
_FOLDED = {
    "Add": "add", "Mul": "mul", "Max": "max", "Min": "min", "And": "and", "Or": "or", "Xor": "xor",
    "Equality": "eq", "Unequality": "ne", "StrictLessThan": "lt", "LessThan": "le",
    "StrictGreaterThan": "gt", "GreaterThan": "ge",
}  # fmt: skip
# Beyond this exponent, repeated squaring loses more accuracy than `pow` does.
_LARGEST_PRODUCT = 16


def from_sympy(formula: Any, values: Mapping[Any, Any] | None = None, dtype: Any = None) -> Expr:
    """The expression for a SymPy formula, with `values[symbol]` in place of each symbol.

    A key is a symbol or its name. All arithmetic is done in one float `dtype`: by default the
    widest among the values, or float32.

        x = sympy.Symbol("x")
        slope = te.compute(A.shape, lambda i: te.from_sympy(sympy.tanh(x).diff(x), {x: A[i]}))
    """
    import sympy

    if not isinstance(formula, sympy.Basic):
        raise ExpressionError(
            f"from_sympy needs a SymPy expression, not a {type(formula).__name__}"
        )
    given = dict(values or {})
    if dtype is None:
        dtypes = [operators.as_expr(v).dtype for v in given.values() if not isinstance(v, float)]
        floats = [each for each in dtypes if each.is_float] or [FLOAT32]
        dtype = functools.reduce(operators.common_dtype, floats)
    dtype = as_dtype(dtype)
    if not dtype.is_float:
        raise ExpressionError(f"from_sympy computes in a float dtype, not in {dtype}")

    done: dict[Any, Expr] = {}
    stack = [formula]
    while stack:
        node = stack[-1]
        if waiting := [part for part in _parts(node) if part not in done]:
            stack += waiting
            continue
        stack.pop()
        if node.is_Symbol:
            done[node] = _symbol(node, given, dtype)
        else:
            done[node] = _convert(node, [done[part] for part in _parts(node)], dtype)
    return done[formula]


def _parts(node: Any) -> Sequence[Any]:
    if node.is_Piecewise:
        return [part for piece in node.args for part in piece.args]
    if node.is_Mul:
        # x * y**-1 is a division, which rounds once.
        return [1 / part if _is_divisor(part) else part for part in node.args]
    name = type(node).__name__
    is_known = name in _FUNCTIONS or name in _FOLDED or name in ("Pow", "sign", "Heaviside")
    return node.args if is_known else ()


def _is_divisor(node: Any) -> bool:
    return bool(node.is_Pow and node.exp.is_Integer and node.exp < 0)


def _symbol(symbol: Any, given: Mapping[Any, Any], dtype: DType) -> Expr:
    value = given.get(symbol, given.get(symbol.name))
    if value is None:
        raise ExpressionError(f"the symbol {symbol.name!r} has no value", "add it to the values")
    expr = operators.as_expr(value)
    return expr if expr.dtype.is_bool else operators.cast(value, dtype)


def _convert(node: Any, parts: list[Expr], dtype: DType) -> Expr:
    name = type(node).__name__
    zero, one = constant(dtype, 0), constant(dtype, 1)
    if node.is_Mul:
        result = None
        for factor, part in sorted(
            zip(node.args, parts, strict=True), key=lambda p: _is_divisor(p[0])
        ):
            if _is_divisor(factor):
                result = (one if result is None else result) / part
            else:
                result = part if result is None else result * part
        return operators.as_expr(result)
    if name in _FOLDED:
        return functools.reduce(functools.partial(operators.binary, _FOLDED[name]), parts)
    if name in _FUNCTIONS:
        return operators.as_expr(_FUNCTIONS[name](*parts))
    if node.is_Pow:
        return _power(parts[0], parts[1], node.exp)
    if node.is_Piecewise:
        chosen = constant(dtype, math.nan)
        for value, condition in zip(parts[-2::-2], parts[::-2], strict=True):
            chosen = scalars.if_then_else(condition, value, chosen)
        return chosen
    if name in ("sign", "Heaviside"):
        below, at_zero = (-one, parts[0]) if name == "sign" else (zero, parts[1])
        rest = operators.select(parts[0] < zero, below, at_zero)
        value = operators.select(parts[0] > zero, one, rest)
        return stated(value, sign_slope, parts[0]) if name == "sign" else value
    if name in ("BooleanTrue", "BooleanFalse"):
        return operators.as_expr(bool(node))
    if getattr(node, "is_number", False) and (node.is_extended_real or name == "NaN"):
        return constant(dtype, float(node))
    raise ExpressionError(
        f"from_sympy cannot translate {name}, in `{node}`",
        "rewrite the formula with elementary real functions, for example with doit() or rewrite()",
    )


def _power(base: Expr, exponent: Expr, exact: Any) -> Expr:
    if exact.is_Rational and exact.q == 2 and abs(exact.p) == 1:
        return functions.sqrt(base) if exact.p > 0 else functions.rsqrt(base)
    if not (exact.is_Integer and 0 < abs(exact) <= _LARGEST_PRODUCT):
        return functions.power(base, exponent)
    result = base
    for bit in f"{abs(int(exact)):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result if exact > 0 else constant(base.dtype, 1) / result

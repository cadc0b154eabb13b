"""What the special functions are made of: their dtypes, and a few elementary parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from ... import te
from ...ir import operators
from ...ir.dtype import FLOAT32, FLOAT64
from ...ir.errors import ExpressionError
from ...ir.expr import Expr
from ...ir.operators import select
from ...ir.tensor import Tensor
from ...te.fitted import with_fused_products
from ..stages import elementwise, widened


def float_dtype(name: str, operands: Sequence[Any]) -> Any:
    """The dtype of the result. Numbers adapt to the tensors beside them."""
    tensors = [x.dtype for x in operands if isinstance(x, Tensor)]
    others = (operators.as_expr(x).dtype for x in operands if not isinstance(x, Tensor))
    floats = [x for x in tensors if x.is_float] or [x for x in others if x.is_float]
    if any(each.is_complex for each in tensors):
        raise ExpressionError(f"{name} is not defined on complex tensors")
    if not floats:
        raise ExpressionError(f"{name} needs floats", 'convert with astype("float32")')
    return reduce(operators.common_dtype, floats)


def of_one(name: str, formula: Callable[[Expr], Expr], x: Any) -> Any:
    """`formula` of each element. 16-bit floats are computed in float32."""
    dtype = float_dtype(name, [x])

    def element(value: Any) -> Expr:
        wide = widened(operators.cast(value, dtype))
        return with_fused_products(formula(wide), [wide]).astype(dtype)

    return elementwise(name, element, x)


def in_double(name: str, formula: Callable[..., Expr], *operands: Any) -> Any:
    """`formula(bits, *elements)` in float64, where `bits` is the format that it must satisfy."""
    dtype = float_dtype(name, operands)

    def element(*values: Any) -> Expr:
        wide = [operators.cast(each, FLOAT64) for each in values]
        value = formula(max(dtype.bits, FLOAT32.bits), *wide)
        return with_fused_products(value, wide).astype(dtype)

    return elementwise(name, element, *operands)


def with_sign_of(magnitude: Expr, x: Expr) -> Expr:
    return operators.function("copysign", magnitude, x)


def times_exp(factor: Expr, exponent: Expr) -> Expr:
    """factor * exp(exponent), which overflows only if the product does."""
    half = te.exp(exponent * 0.5)
    return select(half == math.inf, with_sign_of(half, factor), half * factor * half)

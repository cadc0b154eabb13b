"""What every operator means, as NumPy code.

The constant folder, the evaluator and the interpreter call `evaluate_operator`; the backends are
tested against it. Every operator is total: none traps, whatever its operands.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .dtype import BFLOAT16, INDEX, DType

Array = Any

# A 64-bit value that becomes an index saturates here, far outside any tensor, so that index
# arithmetic on wild data cannot overflow.
INDEX_LIMIT = 1 << 48


def _truncated_quotient(left: Array, right: Array) -> Array:
    inexact = (np.mod(left, right) != 0) & ((left < 0) != (right < 0))
    return np.floor_divide(left, right) + inexact.astype(left.dtype)


def _unsigned(value: Array) -> Array:
    return value.view(f"uint{value.dtype.itemsize * 8}")


def _leading_zeros(value: Array) -> Array:
    smeared = _unsigned(value)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> shift)
    return np.bitwise_count(~smeared)


def _in_double(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *values: function(*(value.astype("float64") for value in values))


def _next_after(start: Array, toward: Array) -> Array:
    # On a tie C returns the second operand (a zero's sign may differ); NumPy's float16 does not.
    return np.where(start == toward, toward, np.nextafter(start, toward))


@cache
def _c_fused_multiply_add(dtype: str) -> Callable[..., Array]:
    name, number = ("fma", ctypes.c_double) if dtype == "float64" else ("fmaf", ctypes.c_float)
    function = ctypes.PYFUNCTYPE(number, number, number, number)((name, ctypes.CDLL("libm.so.6")))
    return np.vectorize(function, otypes=[dtype])


def _fused_multiply_add(*operands: Array) -> Array:
    # NumPy has none. In float64, a float16 result never comes near enough to a tie to round twice.
    dtype = "float64" if operands[0].dtype.name in ("float16", "float64") else "float32"
    return _c_fused_multiply_add(dtype)(*(operand.astype(dtype) for operand in operands))


COMPARISONS: dict[str, Callable[..., Array]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}

# Float to bool.
PREDICATES: dict[str, Callable[..., Array]] = {
    "isnan": np.isnan,
    "isinf": np.isinf,
    "isfinite": np.isfinite,
}

# One right answer each. The operands and the result share a dtype, except for the condition of
# `select` and `if_then_else` and the int32 exponent of `ldexp`.
EXACT: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,  # floats only
    "floordiv": np.floor_divide,  # integers only, as are the next three; x / 0 and x % 0 are 0
    "floormod": np.mod,
    "truncdiv": _truncated_quotient,
    "truncmod": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "and": np.bitwise_and,  # on bool, these four are the logical operators
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,  # a negative count, or the width or more, shifts everything out
    "shr": np.right_shift,
    "popcount": lambda value: np.bitwise_count(_unsigned(value)),
    "clz": _leading_zeros,
    "select": np.where,
    "if_then_else": np.where,  # evaluates only the side it takes
    "sqrt": np.sqrt,
    "fma": _fused_multiply_add,  # a * b + c, rounded once
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "copysign": np.copysign,
    "fmod": np.fmod,
    "nextafter": _next_after,
    "ldexp": lambda value, exponent: np.ldexp(value.astype("float64"), exponent),
}

# The math library comes within a stated number of ULPs of these.
APPROXIMATE: dict[str, Callable[..., Array]] = {
    name: _in_double(function)
    for name, function in dict[str, Callable[..., Array]](
        exp=np.exp,
        exp2=np.exp2,
        exp10=lambda value: np.power(10.0, value),
        log=np.log,
        log2=np.log2,
        log10=np.log10,
        log1p=np.log1p,
        erf=np.vectorize(math.erf, otypes=["float64"]),
        rsqrt=lambda value: 1 / np.sqrt(value),
        sigmoid=lambda value: np.exp(np.minimum(value, 0)) / (1 + np.exp(-np.abs(value))),
        sin=np.sin,
        cos=np.cos,
        tan=np.tan,
        sinh=np.sinh,
        cosh=np.cosh,
        tanh=np.tanh,
        asin=np.arcsin,
        acos=np.arccos,
        atan=np.arctan,
        asinh=np.arcsinh,
        acosh=np.arccosh,
        atanh=np.arctanh,
        atan2=np.arctan2,
        hypot=np.hypot,
        pow=np.power,
    ).items()
}

# The only sums that take a product unrounded, on a target where that is faster.
MAY_FUSE: dict[str, Callable[..., Array]] = {
    "fmuladd": _in_double(lambda left, right, addend: left * right + addend),
    "accumulate": np.add,  # a reduction's running sum, and its next term
}

LANE_WISE = COMPARISONS | PREDICATES | EXACT | APPROXIMATE | MAY_FUSE


def cast(value: Array, dtype: DType) -> Array:
    """Convert with one rounding. Float to integer truncates and saturates, and NaN gives 0."""
    value = np.asarray(value)
    if value.dtype.name == "bfloat16":
        value = value.astype("float32")
    with np.errstate(all="ignore"):
        if dtype.is_integer and value.dtype.kind == "f":
            least, greatest = dtype.limits
            value = np.nan_to_num(value.astype("float64"), nan=0.0)
            too_large = value >= float(greatest)
            inside = np.where(too_large, 0, np.maximum(value, float(least))).astype(dtype.numpy)
            return np.where(too_large, dtype.numpy.type(greatest), inside)
        if dtype.scalar is INDEX and value.dtype.itemsize == 8:
            least = 0 if value.dtype.kind == "u" else -INDEX_LIMIT
            return np.asarray(np.clip(value, least, INDEX_LIMIT)).astype("int64")
        if dtype.scalar is BFLOAT16:
            # As in ml_dtypes and PyTorch, every source rounds to float32 first.
            value = value.astype("float32")
        return value.astype(dtype.numpy)


def evaluate_operator(operator: str, dtype: DType, *operands: Array) -> Array:
    """Apply a lane-wise operator to NumPy operands that broadcast together."""
    arrays = [np.asarray(operand) for operand in operands]
    if operator == "cast":
        return cast(arrays[0], dtype)
    if operator == "reinterpret":
        return arrays[0].view(dtype.numpy)
    with np.errstate(all="ignore"):
        return np.asarray(LANE_WISE[operator](*arrays)).astype(dtype.numpy, copy=False)

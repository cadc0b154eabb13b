"""Floating-point results that NumPy does not give with a single rounding."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ..machine import host_machine
from ..module import Module
from ..native import compile_text
from ..signature import ArrayParameter, Signature
from .operation import F32, F64, TYPES, U16, U32, U64, Array, Type

# NumPy has no fused multiply-add. Each operand is the address of its data and then its length.
_OPERAND = """
  %{0}.at = getelementptr i64, ptr %slots, i64 {1}
  %{0} = load ptr, ptr %{0}.at
  %{0}.length.at = getelementptr i64, ptr %{0}.at, i64 1
  %{0}.length = load i64, ptr %{0}.length.at
  %{0}.varies = icmp ne i64 %{0}.length, 1
  %{0}.step = zext i1 %{0}.varies to i64"""
_ELEMENT = """
  %{0}.index = mul i64 %i, %{0}.step
  %{0}.element = getelementptr {1}, ptr %{0}, i64 %{0}.index
  %{0}.value = load {1}, ptr %{0}.element"""
_FUSED = """define i32 @fused(ptr %slots, ptr %context) "target-features"="{features}" {{
entry:{operands}
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]{elements}
  %sum = call {type} @llvm.fma({type} %a.value, {type} %b.value, {type} %c.value)
  %out = getelementptr {type}, ptr %d, i64 %i
  store {type} %sum, ptr %out
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %d.length
  br i1 %more, label %loop, label %done
done:
  ret i32 0
}}"""


@functools.cache
def fused_multiply_add(dtype: Type) -> Callable[[Array, Array, Array], Array]:
    """a * b + c with one rounding, for float32 or float64."""
    machine, name = host_machine(), "float" if dtype == F32 else "double"
    text = _FUSED.format(
        features=machine.features,
        type=name,
        operands="".join(_OPERAND.format(each, 2 * n) for n, each in enumerate("abcd")),
        elements="".join(_ELEMENT.format(each, name) for each in "abc"),
    )
    parameters = tuple(ArrayParameter(each, dtype.name, ("n",), each == "d") for each in "abcd")
    signature = Signature("fused", "fused", parameters)
    kernel = Module(compile_text(text, machine.triple), [signature], machine).entry_func

    def fused(a: Array, b: Array, c: Array) -> Array:
        result = np.empty(max(len(a), len(b), len(c)), dtype)
        kernel(a, b, c, result)
        return result

    return fused


def widen(value: Array, kind: str) -> Array:
    """A float of a PTX type as a float64."""
    return ((value.astype(U32) << 16).view(F32) if kind == "bf16" else value).astype(F64)


def narrow(value: Array, kind: str, mode: str = "rn") -> Array:
    """A float64 rounded once to a PTX type: to nearest, zero ("rz"), -inf ("rm") or inf ("rp")."""
    if kind == "bf16":
        single = value.astype(F32)
        bits = _to_odd(single, value - single).view(U32)
        rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
        result = np.where(np.isnan(value), 0x7FFF, rounded).astype(U16)
    else:
        result = value.astype(TYPES[kind])
    if mode == "rn":
        return result
    size, wanted = abs(widen(result, kind)), abs(value)
    outward = (np.signbit(value) == (mode == "rm")) & (mode != "rz")
    bits = result.view(f"u{result.itemsize}")
    stepped: Array = bits + (outward & (size < wanted)) - (~outward & (size > wanted))
    return stepped.view(result.dtype)


def sticky_sum(a: Array, b: Array) -> Array:
    """a + b as a float64 that rounds to a narrower type just as the exact sum would."""
    total = a + b
    part = total - a
    return _to_odd(total, (a - (total - part)) + (b - part))


def sticky_float(value: Array) -> Array:
    """An integer as a float64 that rounds to a narrower type just as the integer would."""
    if value.dtype.itemsize == 8:
        low = value & 0x7FF
        coarse = (value - low) | (low != 0).astype(value.dtype) << 11
        value = np.where(abs(value.astype(F64)) < 2.0**53, value, coarse)
    return value.astype(F64)


def flush(value: Array) -> Array:
    """Subnormal numbers as zeros of the same sign."""
    return np.where(abs(value) < np.finfo(value.dtype).smallest_normal, value * 0, value)


def saturate(value: Array) -> Array:
    """Clamped to [0, 1], with 0 for NaN."""
    return np.where(value > 0, np.minimum(value, 1), 0).astype(value.dtype)


def _to_odd(rounded: Array, error: Array) -> Array:
    """Of the two floats around an inexact value, the one whose last bit is set."""
    bits = rounded.view(U32 if rounded.dtype == F32 else U64)
    inexact = (error != 0) & np.isfinite(rounded)
    too_far = inexact & (np.signbit(error) != np.signbit(rounded))
    odd: Array = (bits - too_far) | inexact
    return odd.view(rounded.dtype)

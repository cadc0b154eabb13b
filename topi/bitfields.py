"""Regrouping the bits of a tensor."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

from ..ir.dtype import as_dtype
from ..ir.expr import Expr, Var, constant
from ..ir.operators import reinterpret
from ..ir.tensor import Tensor
from .broadcast import truth
from .operands import Operands
from .roles import roles
from .stages import stage


@roles()
def bitcast(data: Tensor, dtype: Any) -> Tensor:
    """The bytes of `data` read as `dtype`, the least significant first.

    A narrower dtype adds a last dimension for the parts, and a wider one consumes it.
    """
    operands, result = Operands("bitcast", data=data), as_dtype(dtype)
    shape, own = operands.shape("data"), data.dtype
    if own.is_bool or result.is_bool:
        raise operands.refuse("bool has no fixed bits")
    source, target = as_dtype(f"uint{own.bits}"), as_dtype(f"uint{result.bits}")
    if result.bits == own.bits:
        return stage(shape, lambda i: reinterpret(data(i), result), "T_bitcast")
    if result.bits < own.bits:

        def part(i: list[Var]) -> Expr:
            bits = reinterpret(data(i[:-1]), source) >> (i[-1] * result.bits).astype(source)
            return reinterpret(bits.astype(target), result)

        return stage([*shape, own.bits // result.bits], part, "T_bitcast")
    count = result.bits // own.bits
    operands.expect("data", [*shape[:-1], count])

    def whole(i: list[Var]) -> Expr:
        parts = [reinterpret(data(*i, n), source).astype(target) for n in range(count)]
        placed = (each << constant(target, n * own.bits) for n, each in enumerate(parts))
        return reinterpret(reduce(operator.or_, placed), result)

    return stage(shape[:-1], whole, "T_bitcast")


@roles()
def packbits(data: Tensor) -> Tensor:
    """Each 8 truth values along the last axis as a uint8, the first in its highest bit."""
    operands = Operands("packbits", data=data)
    if not (shape := operands.shape("data")):
        raise operands.refuse("data must have a dimension")
    count = operands.quotient("the last extent", shape[-1], "the bits of a byte", 8)

    def byte(i: list[Var]) -> Expr:
        bits = [truth(data(*i[:-1], i[-1] * 8 + n)).astype("uint8") for n in range(8)]
        return reduce(lambda high, low: high + high + low, bits)

    return stage([*shape[:-1], count], byte, "T_packbits")

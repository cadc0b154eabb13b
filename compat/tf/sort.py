"""Ops that order and search."""

from __future__ import annotations

import math
from typing import Any

from ... import te, topi
from ...ir.errors import ExpressionValueError
from ...ir.expr import Expr, constant
from ...ir.operators import select
from ...ir.tensor import Tensor
from ...topi.operands import Operands
from ...topi.sort import ordering_key
from ...topi.stages import stage
from .registry import Indices, define, op, same_dtype


@op(outputs="values indices")
def TopKV2(input: Tensor, k: int, sorted: bool = True, index_type: Any = "int32") -> Any:
    """The results are in order whatever `sorted` is."""
    operands = Operands("TopK", input=input)
    operands.axis("axis", -1, input.ndim)
    if not isinstance(k, int) or k > 0:
        return topi.topk(input, k, dtype=index_type)
    if k < 0:
        raise operands.refuse(f"k cannot be {k}")
    return [topi.full([*input.shape[:-1], 0], dtype, 0) for dtype in (input.dtype, index_type)]


@op(outputs="values indices")
def TopK(input: Tensor, k: int, sorted: bool = True) -> Any:
    return TopKV2(input, k)


@op()
def NthElement(input: Tensor, n: int, reverse: bool = False) -> Tensor:
    if n < 0:
        raise ExpressionValueError(f"NthElement: n cannot be {n}")
    leading = topi.topk(input, n + 1, ret_type="values", is_ascend=not reverse)
    return stage(input.shape[:-1], lambda i: leading(*i, n), "T_nth_element")


@op()
def InTopKV2(predictions: Tensor, targets: Indices, k: Indices) -> Tensor:
    return topi.in_top_k(predictions, targets, k)


define("InTopK", InTopKV2)


def _bound(name: str, right: bool) -> None:
    def function(sorted_inputs: Tensor, values: Tensor, out_type: Any = "int32") -> Any:
        same_dtype(name, sorted_inputs, values)
        places = topi.searchsorted(sorted_inputs, values, right, out_type)
        # No element is less than NaN, so that is its lower bound.
        return (
            places if right else topi.where(topi.isnan(values), constant(places.dtype, 0), places)
        )

    define(name, function)


_bound("LowerBound", False)
_bound("UpperBound", True)


def _unique(x: Tensor, out_idx: Any) -> list[Tensor]:
    """The elements, each one's place among them, their counts, and how many there are."""
    operands = Operands("Unique", x=x)
    shape, keys = operands.shape("x", 1), x
    operands.fits("a count", shape[0], out_idx)
    if x.dtype.is_float:
        above_all = ordering_key(constant(x.dtype, math.nan)).astype("int64")

        def key(i: list[Any]) -> Expr:  # to TensorFlow no two NaNs are the same
            return select(te.isnan(x(i)), above_all + i[0], ordering_key(x(i)).astype("int64"))

        keys = stage(shape, key, "unique_keys")
    _, firsts, places, number, counts = topi.unique(keys, is_sorted=False, return_counts=True)
    elements = topi.where(topi.less(firsts, shape[0]), topi.take(x, firsts), constant(x.dtype, 0))
    return [elements, topi.cast(places, out_idx), topi.cast(counts, out_idx), number]


def _trimmed(y: Any, idx: Any, *rest: Any) -> list[Any]:
    *counts, number = rest
    return [y[: int(number[0])], idx, *(each[: int(number[0])] for each in counts)]


@op(outputs="y idx", finish=_trimmed)
def Unique(x: Tensor, out_idx: Any = "int32") -> Any:
    """On tensors `y` is as long as `x`, and a last result holds how many elements count."""
    elements, places, _, number = _unique(x, out_idx)
    return elements, places, number


@op(outputs="y idx count", finish=_trimmed)
def UniqueWithCounts(x: Tensor, out_idx: Any = "int32") -> Any:
    """On tensors `y` and `count` are as long as `x`, and a last result holds how many count."""
    return _unique(x, out_idx)

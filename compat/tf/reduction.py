"""Reductions, running totals and counts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ... import te, topi
from ...ir.expr import constant
from ...ir.tensor import Tensor
from ...topi.operands import Operands
from ...topi.scan import Fold, running_fold
from ...topi.statistics import sum_of_squares
from ...topi.utils import equal_const_int, prod
from .registry import Indices, define, op


def _reduction(name: str, operator: Callable[..., Tensor]) -> None:
    def function(input: Tensor, axis: Any, keep_dims: bool = False) -> Tensor:
        return operator(input, axis, keep_dims)

    define(name, function)


def _position(name: str, operator: Callable[..., Tensor], beats: Any, start: Any) -> None:
    def function(input: Tensor, dimension: int, output_type: Any = "int64") -> Any:
        if input.dtype.is_float:  # TensorFlow starts from a finite number, and passes over NaN
            input = topi.where(beats(input, start(input.dtype)), input, start(input.dtype))
        positions = operator(input, [dimension])
        Operands(name, input=input).fits("a position", input.shape[dimension] - 1, output_type)
        return topi.cast(positions, output_type)

    define(name, function)


def _running(name: str, combine: Callable[..., Any], identity: float) -> None:
    def function(x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
        fold = Fold(name, combine, identity, is_sum=combine is not topi.multiply)
        totals = running_fold(topi.flip(x, axis) if reverse else x, fold, axis, None, exclusive)
        return topi.flip(totals, axis) if reverse else totals

    define(name, function)


_reduction("All", topi.all)
_reduction("Any", topi.any)
_reduction("EuclideanNorm", topi.norm)
_reduction("Max", topi.max)
_reduction("Mean", topi.mean)
_reduction("Min", topi.min)
_reduction("Prod", topi.prod)
_reduction("Sum", topi.sum)
_position("ArgMax", topi.argmax, topi.greater, te.min_value)
_position("ArgMin", topi.argmin, topi.less, te.max_value)
_running("Cumprod", topi.multiply, 1)
_running("Cumsum", topi.add, 0)
_running("CumulativeLogsumexp", topi.logaddexp, -math.inf)


@op()
def L2Loss(t: Tensor) -> Any:
    total = sum_of_squares(t, None, False)
    return topi.cast(topi.divide(total, constant(total.dtype, 2)), t.dtype)


def _is_empty(weights: Tensor) -> bool:
    return equal_const_int(prod(weights.shape), 0)


@op()
def DenseBincount(input: Indices, size: int, weights: Tensor, binary_output: bool = False) -> Any:
    """Empty `weights` count each value once, in their dtype."""
    if binary_output:
        return topi.cast(topi.greater(topi.bincount(input, size), 0), weights.dtype)
    return topi.bincount(input, size, None if _is_empty(weights) else weights, weights.dtype)


@op()
def Bincount(arr: Indices, size: int, weights: Tensor) -> Any:
    """Empty `weights` count each value once, in their dtype."""
    operands = Operands("Bincount", arr=arr, weights=weights)
    if not _is_empty(weights):
        operands.expect("weights", operands.shape("arr"))
    flat_values, flat_weights = (topi.reshape(x, [prod(x.shape)]) for x in (arr, weights))
    return DenseBincount(flat_values, size, flat_weights)


@op()
def HistogramFixedWidth(
    values: Tensor, value_range: Tensor, nbins: int, dtype: Any = "int32"
) -> Tensor:
    name = "HistogramFixedWidth"
    operands = Operands(name, values=values, value_range=value_range)
    operands.expect("value_range", [2])
    return topi.histogram(values, value_range(0), value_range(1), nbins, dtype)

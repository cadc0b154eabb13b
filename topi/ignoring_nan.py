"""Extremes that pass over NaN, and give it only where there is nothing else."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import te
from ..ir.expr import Expr, constant
from ..ir.operators import promote, select
from ..ir.tensor import Tensor
from . import reduction
from .broadcast import maximum
from .operands import Operands
from .roles import roles
from .stages import elementwise


@roles(operands="x y")
def fmax(x: Any, y: Any) -> Any:
    """The greater of the two, or the one that is not NaN."""
    return elementwise("fmax", lambda *pair: _extreme(te.fmax, te.max, pair), x, y)


@roles(operands="x y")
def fmin(x: Any, y: Any) -> Any:
    """The lesser of the two, or the one that is not NaN."""
    return elementwise("fmin", lambda *pair: _extreme(te.fmin, te.min, pair), x, y)


def _extreme(of_floats: Callable[..., Any], of_integers: Callable[..., Any], pair: Any) -> Any:
    return (of_floats if promote(*pair)[0].dtype.is_float else of_integers)(*pair)


def _separated(data: Tensor, loser: float) -> tuple[Tensor, Tensor]:
    """`data` with `loser` for each NaN, and a byte that is 1 for every other element."""

    def filled(value: Expr) -> Expr:
        return select(te.isnan(value), constant(value.dtype, loser), value)

    is_number = elementwise("is_number", lambda value: (~te.isnan(value)).astype("uint8"), data)
    return elementwise("without_nan", filled, data), is_number


def over_numbers(
    data: Tensor,
    greatest: Callable[[Tensor], Tensor],
    least: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """`greatest` of `data`, or `least` over the same groups if given, with NaN passed over."""
    extreme = least or greatest
    if not data.dtype.is_float:
        return extreme(data)
    values, is_number = _separated(data, math.inf if least else -math.inf)
    nan = constant(data.dtype, math.nan)
    result: Tensor = elementwise(
        "or_nan", lambda x, found: select(found > 0, x, nan), extreme(values), greatest(is_number)
    )
    return result


@roles(attributes="axis")
def nanmax(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The greatest element over `axis` that is not NaN, or NaN if there is none."""
    Operands("nanmax", data=data).shape("data")
    return over_numbers(data, lambda x: reduction.max(x, axis, keepdims))


@roles(attributes="axis")
def nanmin(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The least element over `axis` that is not NaN, or NaN if there is none."""
    Operands("nanmin", data=data).shape("data")
    return over_numbers(
        data, lambda x: reduction.max(x, axis, keepdims), lambda x: reduction.min(x, axis, keepdims)
    )


@roles(attributes="axis")
def nanargmax(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The int32 position of the first greatest element that is not NaN, or 0 if there is none."""
    Operands("nanargmax", data=data).shape("data")
    if not data.dtype.is_float:
        return reduction.argmax(data, axis, keepdims)
    # A NaN wins the first search only if the greatest is -inf: then the first number is wanted.
    searches = (reduction.argmax(x, axis, keepdims) for x in _separated(data, -math.inf))
    result: Tensor = maximum(*searches)
    return result

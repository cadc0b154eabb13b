"""Bessel functions of the orders 0 and 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ... import te
from ...ir.expr import Expr
from ...ir.operators import select
from ...te.fitted import fitted
from ..roles import roles
from . import bessel_tables as tables
from .pieces import of_one, times_exp, with_sign_of


def _fit(name: str, order: int, x: Expr) -> Expr:
    return fitted(getattr(tables, name.format(order)), x)


def _scaled_i(order: int, x: Expr) -> Expr:
    size = te.abs(x)
    near, inverse = _fit("I{}_NEAR", order, size), 1 / size
    far = _fit("I{}_FAR", order, inverse) / te.sqrt(size)
    return (
        select(size < 8, x * near, with_sign_of(far, x)) if order else select(size < 8, near, far)
    )


def _i(order: int, x: Expr) -> Expr:
    return times_exp(_scaled_i(order, x), te.abs(x))


def _k(order: int, x: Expr, scaled: bool = False) -> Expr:
    rest = _fit("K{}_NEAR", order, x * x)
    singular = te.log(x) * _fit("I{}_SERIES", order, x * x)
    near = select(x == 0, math.inf, rest / x + x * singular) if order else rest - singular
    far = _fit("K{}_FAR", order, 1 / x) / te.sqrt(x)
    if scaled:
        return select(x < 1, near * te.exp(x), far)
    return select(x < 1, near, far * te.exp(-x))


def _waves(order: int, x: Expr) -> tuple[Expr, Expr]:
    """J and Y from 4 on. The sine and cosine take x itself, so no phase is lost in a sum."""
    inverse = 1 / x
    real = _fit("HANKEL{}_REAL", order, inverse * inverse)
    imaginary = _fit("HANKEL{}_IMAGINARY", order, inverse * inverse) * inverse
    plus, minus = te.sin(x) + te.cos(x), te.sin(x) - te.cos(x)
    cosine, sine = (minus, -plus) if order else (plus, minus)
    root = te.sqrt(x)
    return (real * cosine - imaginary * sine) / root, (real * sine + imaginary * cosine) / root


def _j(order: int, x: Expr) -> Expr:
    size = te.abs(x)
    near, far = _fit("J{}_NEAR", order, x * x), _waves(order, size)[0]
    if order:
        near, far = x * near, select(x < 0, -far, far)
    return select(size < 4, near, far)


def _y(order: int, x: Expr) -> Expr:
    near = _fit("Y{}_NEAR", order, x * x) + 2 / math.pi * te.log(x) * _fit("J{}_NEAR", order, x * x)
    if order:
        near = select(x == 0, -math.inf, x * near - 2 / math.pi / x)
    return select(x < 4, near, _waves(order, x)[1])


def _orders(name: str, formula: Callable[..., Expr], summary: str) -> list[Callable[[Any], Any]]:
    def of_order(order: int) -> Callable[[Any], Any]:
        @roles(operands="x")
        def function(x: Any) -> Any:
            return of_one(name.format(order), partial(formula, order), x)

        function.__name__ = function.__qualname__ = name.format(order)
        function.__doc__ = summary.format(order)
        return function

    return [of_order(0), of_order(1)]


j0, j1 = _orders("j{}", _j, "The Bessel function of the first kind, of order {}.")
y0, y1 = _orders("y{}", _y, "The Bessel function of the second kind, of order {}.")
i0, i1 = _orders("i{}", _i, "The modified Bessel function of the first kind, of order {}.")
k0, k1 = _orders("k{}", _k, "The modified Bessel function of the second kind, of order {}.")
i0e, i1e = _orders("i{}e", _scaled_i, "i{}(x) * exp(-abs(x)), which does not overflow.")
k0e, k1e = _orders("k{}e", partial(_k, scaled=True), "k{}(x) * exp(x), which does not underflow.")

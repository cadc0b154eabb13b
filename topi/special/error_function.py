"""The relatives of the error function."""

from __future__ import annotations

import math
from typing import Any

from ... import te
from ...ir.expr import Expr
from ...ir.operators import select
from ...te.fitted import fitted
from ..roles import roles
from . import integral_tables as tables
from .pieces import of_one


def _inverse(x: Expr, complement: Expr) -> Expr:
    """erfinv(x), given 1 - x**2 without cancellation."""
    w = -te.log(complement)
    root = te.sqrt(w)
    far = select(complement == 0, root, root * fitted(tables.ERFINV_FAR, root))
    return x * select(w < 6.25, fitted(tables.ERFINV_NEAR, w), far)


def _dawson(x: Expr) -> Expr:
    size, inverse = te.abs(x), 1 / x
    far = fitted(tables.DAWSON_FAR, inverse * inverse)
    outer = inverse * select(size < 6.5, fitted(tables.DAWSON_MIDDLE, size), far)
    return select(size < 1.5, x * fitted(tables.DAWSON_NEAR, x * x), outer)


@roles(operands="x")
def erfc(x: Any) -> Any:
    """1 - erf(x), accurate also where it is tiny."""
    return of_one("erfc", te.erfc, x)


@roles(operands="x")
def erfinv(x: Any) -> Any:
    """The inverse of `erf`, from -1 to 1."""
    return of_one("erfinv", lambda v: _inverse(v, (1 - v) * (1 + v)), x)


@roles(operands="x")
def ndtri(x: Any) -> Any:
    """The quantile of the standard normal distribution at the probability x."""
    return of_one("ndtri", lambda p: math.sqrt(2) * _inverse(2 * p - 1, 4 * p * (1 - p)), x)


@roles(operands="x")
def dawsn(x: Any) -> Any:
    """Dawson's integral: exp(-x**2) times the integral of exp(t**2) from 0 to x."""
    return of_one("dawsn", _dawson, x)

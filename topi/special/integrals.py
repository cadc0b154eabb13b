"""The exponential integral, Fresnel's integrals and the dilogarithm."""

from __future__ import annotations

import math
from typing import Any

from ... import te
from ...ir.expr import Expr
from ...ir.operators import function, select
from ...te.fitted import at_most, fitted
from ..roles import roles
from . import integral_tables as tables
from .pieces import of_one, times_exp, with_sign_of


def _exponential_integral(x: Expr) -> Expr:
    near = te.log(te.abs(x)) + fitted(tables.EXPINT_NEAR, x)
    far = times_exp(fitted(tables.EXPINT_FAR, 1 / x) / x, x)
    return select((x > -1) & (x < 2), near, far)


def _fresnel(x: Expr, is_sine: bool) -> Expr:
    size, square = at_most(te.abs(x), 2.0**60), x * x
    # The phase is x**2 / 2 half turns. Of a whole number's square, only the parity counts.
    whole = te.round(size)
    fraction = size - whole
    turns = (whole * 0.5 - te.floor(whole * 0.5)) + fraction * (whole + fraction * 0.5)
    angle = (turns - 2 * te.round(turns * 0.5)) * math.pi
    sine, cosine, inverse = te.sin(angle), te.cos(angle), 1 / size
    f, g = (fitted(x, inverse * inverse) for x in (tables.FRESNEL_F, tables.FRESNEL_G))
    if is_sine:
        near = x * square * fitted(tables.FRESNEL_SIN, square * square)
        far = 0.5 - inverse * (f * cosine + g * sine)
    else:
        near = x * fitted(tables.FRESNEL_COS, square * square)
        far = 0.5 + inverse * (f * sine - g * cosine)
    return select(size < 1.6, near, with_sign_of(far, x))


def _spence(x: Expr) -> Expr:
    """Inversion brings x below 1, and reflection above 1/2."""
    logarithm, low = te.abs(te.log(x)), select(x > 1, 1 / x, x)
    is_reflected = low < 0.5
    u = select(is_reflected, -function("log1p", -at_most(low, 0.5)), logarithm)
    series = u * fitted(tables.DILOGARITHM, u)
    reflected = math.pi**2 / 6 - select(low == 0, low, logarithm * u) - series
    below = select(is_reflected, reflected, series)
    return select(x > 1, -0.5 * logarithm * logarithm - below, below)


@roles(operands="x")
def expint(x: Any) -> Any:
    """The exponential integral Ei: that of exp(t) / t up to x."""
    return of_one("expint", _exponential_integral, x)


@roles(operands="x")
def fresnel_sin(x: Any) -> Any:
    """The integral of sin(pi t**2 / 2) from 0 to x."""
    return of_one("fresnel_sin", lambda value: _fresnel(value, True), x)


@roles(operands="x")
def fresnel_cos(x: Any) -> Any:
    """The integral of cos(pi t**2 / 2) from 0 to x."""
    return of_one("fresnel_cos", lambda value: _fresnel(value, False), x)


@roles(operands="x")
def spence(x: Any) -> Any:
    """The integral of log(t) / (1 - t) from 1 to x, which is the dilogarithm of 1 - x."""
    return of_one("spence", _spence, x)

"""The complementary error function."""

from __future__ import annotations

import math
from typing import Any

from ..ir.dtype import FLOAT32
from ..ir.errors import ExpressionError
from ..ir.expr import Expr
from ..ir.literals import keeping_digits
from ..ir.operators import as_expr, select
from ..ir.stated import stated
from .error_tables import ERFCX
from .fitted import at_most, fitted
from .functions import abs, exp, round


def scaled_erfc(x: Expr, bits: int | None = None) -> Expr:
    """exp(x**2) erfc(x), for x from 0."""
    u = 3 / (x + 3)
    return u * fitted(ERFCX, u, bits)


@keeping_digits
def erfc(x: Any) -> Expr:
    """1 - erf(x), accurate also where it is tiny."""
    x = as_expr(x)
    if not x.dtype.is_float:
        raise ExpressionError(f"erfc needs a float, but got {x.dtype}", "use astype")
    if x.dtype.bits == 16:
        return erfc(x.astype(FLOAT32.with_lanes(x.dtype.lanes))).astype(x.dtype)
    size = at_most(abs(x), 30)
    # The square of a short part is exact. Rounding the whole square would cost x**2 ULP.
    short = round(size * 128) * (1 / 128)
    upper = scaled_erfc(size) * exp((short - size) * (short + size)) * exp(-(short * short))
    return stated(select(x < 0, 2 - upper, upper), _erfc_slope, x)


def _erfc_slope(value: Expr, x: Expr) -> list[Expr]:
    return [exp(-(x * x)) * (-2 / math.sqrt(math.pi))]

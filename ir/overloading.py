"""What Python's operators do on scalars."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from . import powers
from .dtype import INDEX
from .errors import ExpressionError
from .expr import Const, Expr
from .operand import Operand
from .operators import LITERALS, as_expr, as_scalar, binary, binary_of_one_dtype, is_complex, unary
from .operators import cast as cast


def _as_index(value: Any) -> Expr | None:
    if type(value) is int:
        return Const(INDEX, value) if value.bit_length() < 64 else None
    is_index = isinstance(value, Expr) and value.dtype is INDEX and value.readings is None
    return value if is_index else None


def overloaded(operator: str, values: Sequence[Any]) -> Expr:
    """What a Python operator does. An operand that we do not know gets its own turn."""
    if len(values) == 2 and operator != "pow" and operator != "div":
        # Most of the compiler's own arithmetic is on indices, which need no promotion.
        first, second = map(_as_index, values)
        if first is not None and second is not None:
            return binary_of_one_dtype(operator, first, second)
    values = list(map(as_scalar, values))
    for value in values:
        known = isinstance(value, (Operand, complex, *LITERALS))
        known = known and not getattr(value, "ndim", 0)
        is_foreign = operator in ("eq", "ne") and not isinstance(value, np.ndarray | Number)
        if not known and (is_foreign or hasattr(value, "value_index")):
            return NotImplemented  # type: ignore[no-any-return]
    if len(values) == 1:
        return unary(operator, values[0])
    if operator == "pow":
        return powers.power(*values)
    is_real_division = operator == "div" and not is_complex(*values)
    if is_real_division and all(as_expr(value).dtype.is_signed for value in values):
        raise ExpressionError(
            "`/` on two signed integers is ambiguous",
            "use // or te.floordiv to round down, te.truncdiv to round toward zero, "
            "or convert one side to a float",
        )
    return binary(operator, *values)

"""NumPy's functions on tensors and expressions, which they would take for single objects."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .errors import ExpressionTypeError

# NumPy calls these for `array + operand` and the like.
_OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "power": "pow",
    "floor_divide": "floordiv", "remainder": "floormod", "left_shift": "shl", "right_shift": "shr",
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "equal": "eq",
    "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge",
}  # fmt: skip


def refusal(function: str) -> ExpressionTypeError:
    return ExpressionTypeError(
        f"{function} cannot take a tensor or an expression, whose values are not known yet",
        "use the function of topi on whole tensors, or that of te on their elements",
    )


def known_arguments(
    function: np.ufunc, values: Sequence[Any], options: Mapping[str, Any]
) -> list[Any] | None:
    """The numbers in a call such as `np.sqrt(x.shape[0])`. Operators on them stay expressions."""
    is_plain = function.__name__ not in _OPERATORS and not options
    if is_plain and all(hasattr(type(each), "__float__") for each in values):
        return [getattr(each, "number", each) for each in values]
    return None


def operator_for(function: np.ufunc, method: str, options: Mapping[str, Any]) -> str:
    if method != "__call__" or options or function.__name__ not in _OPERATORS:
        raise refusal(f"np.{function.__name__}" + f".{method}" * (method != "__call__"))
    return _OPERATORS[function.__name__]


def call(
    function: Callable[..., Any], values: Sequence[Any], named: Mapping[str, Any], is_known: bool
) -> Any:
    """`is_known` says that the operands are constants, such as the extents of a fixed shape."""
    is_about_shape = function in (np.shape, np.ndim)
    if not (is_known or is_about_shape):
        raise refusal(f"np.{function.__name__}")
    return function.__wrapped__(*values, **named)  # type: ignore[attr-defined]

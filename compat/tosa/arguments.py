"""Registering TOSA's operators, and reading the arguments that many of them share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ... import topi
from ...ir.dtype import DType, as_dtype
from ...ir.errors import ExpressionValueError
from ...ir.tensor import Tensor
from ...topi.operands import Operands
from ..adapter import op_in

OPS: dict[str, Callable[..., Any]] = {}
op = functools.partial(op_in, __package__, OPS)

_TYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "int48": "int64"}


def read_type(value: Any) -> DType:
    """A dtype, which may have TOSA's name."""
    if isinstance(value, str):
        value = _TYPES.get(value.lower(), value.lower())
    return as_dtype(value)


def checked(name: str, kind: str = "", /, **tensors: Tensor) -> Operands:
    """Operands of one dtype, which is among the "floats", "integers", "numbers" or "bools"."""
    dtype, *others = dtypes = dict.fromkeys(each.dtype for each in tensors.values())
    own = "bools" if dtype.is_bool else "floats" if dtype.is_float else "integers"
    if others:
        reason = f"{' and '.join(tensors)} must have one dtype, not {' and '.join(dtypes)}"
    elif kind not in ("", own) and (kind != "numbers" or dtype.is_bool):
        reason = f"it needs {kind}, not {dtype}"
    else:
        return Operands(name, **tensors)
    raise ExpressionValueError(f"{name}: {reason}", "convert with `cast`")


def ignores_nan(operands: Operands, nan_mode: str) -> bool:
    operands.choice("nan_mode", nan_mode, ("PROPAGATE", "IGNORE"))
    return nan_mode == "IGNORE"


def integers(operands: Operands, role: str, value: Any, count: int, least: int = 0) -> list[int]:
    """A list of exactly `count` integers."""
    if not isinstance(value, list | tuple) or len(value) != count:
        raise operands.refuse(f"{role} must be a list of {count} integers, not {value!r}")
    return operands.counts(role, value, count, least) if count else []


def sides(
    operands: Operands, role: str, value: Sequence[int], rank: int, least: int = 0
) -> tuple[list[int], list[int]]:
    """The widths before and those after, from TOSA's (before, after) for each dimension in turn."""
    widths = integers(operands, role, value, 2 * rank, least)
    return widths[::2], widths[1::2]


def one_value(operands: Operands, role: str, value: Tensor | None, dtype: Any) -> Any:
    """The value of an operand of one element, such as a zero point. By default it is 0."""
    return Operands(operands.name, **{role: 0 if value is None else value}).scalar(role, dtype)


def centred(operands: Operands, role: str, zero_point: Tensor | None, dtype: Any) -> Tensor:
    """An operand less its zero point, in the dtype that accumulates it."""
    data: Tensor = operands.tensors[role]
    if data.dtype != dtype:
        data = topi.cast(data, dtype)
    if zero_point is not None:
        data = topi.subtract(data, one_value(operands, f"{role}_zp", zero_point, dtype))
    return data

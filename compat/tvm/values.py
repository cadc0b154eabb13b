"""TVM's constructors of constants, ranges, dtypes and devices."""

from __future__ import annotations

import numbers
from functools import partial
from typing import Any

from ...ir import operators, tensor
from ...ir.dtype import as_dtype
from ...runtime.device import device
from ...te.axes import as_range

__all__ = ["DataType", "Range", "const", "convert", "metal", "opencl", "rocm"]

DataType = as_dtype

metal = partial(device, "metal")
opencl = partial(device, "opencl")
rocm = partial(device, "rocm")


class _RangeKind(type):
    def __call__(cls, begin: Any, end: Any = None) -> Any:
        return as_range((0, begin) if end is None else (begin, end), "range")

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, tensor.Range)


class Range(metaclass=_RangeKind):
    """`Range(end)` or `Range(begin, end)`: the domain of an axis."""

    @staticmethod
    def from_min_extent(min_value: Any, extent: Any) -> tensor.Range:
        return as_range((min_value, min_value + extent), "range")


def const(value: Any, dtype: Any = None) -> Any:
    """A constant expression."""
    return operators.as_expr(value) if dtype is None else operators.cast(value, dtype)


def convert(value: Any) -> Any:
    """Numbers as constant expressions, also inside lists, tuples and dicts. The rest is kept."""
    if isinstance(value, list | tuple):
        return [convert(item) for item in value]
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    return const(value) if isinstance(value, numbers.Real) else value

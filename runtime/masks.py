"""Refusing masked arrays, whose hidden elements a kernel would read like any others."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from ..ir.errors import ArgumentError, user_location


def refuse_mask(value: Any, what: str) -> None:
    # astropy's masked arrays do not derive from NumPy's, but have the same method.
    if isinstance(value, np.ndarray) and hasattr(value, "filled"):
        reason = f"{what} is a masked array, whose mask a kernel would ignore"
        raise ArgumentError(reason, "pass its `.filled(value)`", user_location())


def unmasked(value: Any, what: str) -> NumpyArray[Any]:
    """`np.asarray`, unless that would drop the mask of the value or of a part of a nested list."""
    pending, seen = [value], set()
    while pending:
        if not isinstance(part := pending.pop(), list | tuple):
            refuse_mask(part, what if part is value else f"a part of {what}")
        elif id(part) not in seen and not set(map(type, part)) <= {int, float}:
            seen.add(id(part))
            pending += part
    refuse_mask(array := np.asanyarray(value), what)  # `__array__` may give a masked array
    return np.asarray(array)

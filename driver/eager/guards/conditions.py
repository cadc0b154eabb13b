"""Conditions on Python objects, and the straight-line function that checks them all."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from operator import is_
from types import CodeType
from typing import Any

import numpy as np

FILE_NAME = "<guard>"
MISSING: Any = object()

_COMPARED = frozenset((int, str, bytes))


def bits_of(number: Any) -> bytes:
    """What tells apart numbers of one type. `==` confuses 0.0 with -0.0, and fails on NaN."""
    if isinstance(number, np.generic):
        return number.tobytes()
    return struct.pack("dd", number.real, number.imag)


def same(now: Any, then: Any) -> bool:
    """Whether one value can stand for another in a trace. 1, 1.0 and True cannot."""
    if now is then:
        return True
    if (kind := type(then)) is not type(now):
        return False
    if kind is float or kind is complex or issubclass(kind, np.number):
        return bits_of(now) == bits_of(then)
    return same_items(now, then) if kind is tuple else kind in _COMPARED and now == then


def same_items(now: Sequence[Any], then: Sequence[Any]) -> bool:
    return len(now) == len(then) and (all(map(is_, now, then)) or all(map(same, now, then)))


@functools.lru_cache(maxsize=64)
def _compiled(tests: str) -> CodeType:
    text = f"def holds():\n try:\n  return {tests}\n except Exception:\n  return False"
    return compile(text, FILE_NAME, "exec")


class Conditions:
    """Each is a Python expression with a `{}` for each of its objects, which it keeps alive."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._objects: dict[str, Any] = {}
        self._tests: dict[str, None] = {}

    def __len__(self) -> int:
        return len(self._tests)

    def _name(self, value: Any) -> str:
        name = self._names.setdefault(id(value), f"v{len(self._names)}")
        self._objects[name] = value
        return name

    def add(self, test: str, *objects: Any) -> str:
        self._tests[text := test.format(*map(self._name, objects))] = None
        return text

    def add_value(self, place: str, value: Any, *objects: Any) -> str:
        """The expression `place` must still give `value`, or a number or a string equal to it."""
        kind = type(value)
        if kind not in (*_COMPARED, float, complex, tuple) and not issubclass(kind, np.number):
            return self.add(f"{place} is {{}}", *objects, value)
        test = f"((now := {place}) is {{}} or {{}}(now, {{}}))"
        return self.add(test, *objects, value, same, value)

    def remove(self, text: str) -> None:
        self._tests.pop(text, None)

    def function(self) -> Callable[[], bool] | None:
        """A function that says whether all of them hold, or None if there are none."""
        if not self._tests:
            return None
        namespace = {**self._objects, "__name__": __name__}
        exec(_compiled(" and ".join(self._tests)), namespace)
        holds: Callable[[], bool] = namespace["holds"]
        return holds

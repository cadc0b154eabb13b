"""Bounded tables, whose hits are plain look-ups in a dict."""

from __future__ import annotations

import contextlib
from typing import Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

MOST_ENTRIES = 256


class LocalTable(dict[Key, Value]):
    """A table of what holds only in this process, such as linked code. A copy of it is empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalTable, ()


def remember(table: dict[Key, Value], key: Key, value: Value) -> None:
    """Add an entry, and drop the oldest if the table is full."""
    if len(table) >= MOST_ENTRIES:
        with contextlib.suppress(RuntimeError, KeyError):  # another thread is doing the same
            for old in list(table)[: 1 - MOST_ENTRIES]:
                del table[old]
    table[key] = value

"""The key of a call on arrays: a flat list, equal for two calls whose arguments trace alike."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, user_location
from ...ir.expr import Const
from ...ir.operand import Operand
from ..arrays import is_array, view
from ..caches.memory_cache import remember
from .containers import Container, container_for, has_own_equality
from .guards.conditions import bits_of
from .guards.libraries import native_base

PLAIN = frozenset((int, bool, str, type(None)))
_SEQUENCES = frozenset((list, tuple))
_STRINGS = frozenset((str,))
_MOST_NESTING = 32
_attribute_of = object.__getattribute__


class Symbolic(Exception):
    """An argument is a tensor or an expression, so the call is part of a larger computation."""


def add_array(value: Any, key: list[Any], operands: list[Any]) -> None:
    operands.append(array := view(value, "an argument"))
    key += type(value), array.shape, array.dtype
    if type(array) is not np.ndarray:
        key.append(array.memory.accelerator)


class _Identity:
    """Stands in a key for an object that cannot, or whose equals may trace differently."""

    __slots__ = ("value",)

    def __init__(self, value: Any):
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.value is self.value


def _add_container(container: Container, value: Any, key: list[Any]) -> list[Any]:
    count, names, parts = container.parts(value)
    key += type(value), count
    if _STRINGS.issuperset(map(type, names)):
        key.append(tuple(names))
    else:
        describe(names, key, [])
    return parts


def _add_record(value: Any, key: list[Any]) -> Any:
    """A quicker `_add_container`, for the objects that hold a program's settings."""
    own = _attribute_of(value, "__dict__")
    key += type(value), tuple(own)
    return own.values()


def _add_symbolic(value: Any, key: list[Any]) -> None:
    if not isinstance(value, Const):
        raise Symbolic
    key += type(value), value.dtype, repr(value.value)


def _add_number(value: Any, key: list[Any]) -> None:
    is_binary = isinstance(value, float | complex | np.generic)
    key += type(value), bits_of(value) if is_binary else str(value)


def _add_hashable(value: Any, key: list[Any]) -> None:
    key += type(value), value


def _add_identity(value: Any, key: list[Any]) -> None:
    key.append(_Identity(value))


def _add_slice(value: slice, key: list[Any]) -> None:
    key.append(slice)
    describe((value.start, value.stop, value.step), key, [])


# By type, the function that adds a value to a key and gives its parts.
# Guards cover what an object holds.
_adders: dict[type, Callable[..., Any]] = {}


def _adder_for(value: Any) -> Callable[..., Any]:
    kind = type(value)
    add: Callable[..., Any]
    if is_array(value):
        add = add_array
    elif issubclass(kind, Operand):
        add = _add_symbolic
    elif (container := container_for(kind)) is not None:
        add = _add_record if container.has_only_attributes else partial(_add_container, container)
    elif kind is slice:
        add = _add_slice
    elif kind.__hash__ is None or has_own_equality(kind):
        add = _add_identity
    elif issubclass(kind, complex | np.number | Decimal):
        add = _add_number
    elif native_base(kind) in (int, float, str, bytes):  # a subclass, which may have attributes
        add = _add_identity
    else:
        add = _add_hashable
    remember(_adders, kind, add)
    return add


def describe(value: Any, key: list[Any], operands: list[Any], within: tuple[int, ...] = ()) -> Any:
    """Add to a key that is equal for arguments that trace alike; 1, 1.0 and True do not, nor do
    0.0 and -0.0. Gives the first array that the value holds. `within` are its containers' ids."""
    kind = type(value)
    parts: Any = value
    if kind in PLAIN:
        key += kind, value
        return None
    if kind is float:
        key += kind, value if value and value == value else bits_of(value)
        return None
    if kind in _SEQUENCES:
        key += kind, len(value)
    elif kind is dict and _STRINGS.issuperset(map(type, value)):
        key += kind, tuple(value)
        parts = value.values()
    elif (add := _adders.get(kind) or _adder_for(value)) is add_array:
        add_array(value, key, operands)
        return value
    elif (parts := add(value, key)) is None:
        return None
    inner, first = None, None
    for part in parts:
        if (kind := type(part)) in PLAIN or (kind is float and part and part == part):
            key += kind, part
        elif kind is np.ndarray:
            key += part.shape, part.dtype
            operands.append(part)
            first = part if first is None else first
        elif id(part) in (inner := inner or (*within, id(value))):
            key += "outer", inner.index(id(part))
        elif len(within) > _MOST_NESTING:
            reason = f"an argument is nested more than {_MOST_NESTING} deep"
            raise ArgumentError(reason, "flatten it", user_location())
        elif (found := describe(part, key, operands, inner)) is not None and first is None:
            first = found
    return first

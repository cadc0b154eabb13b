"""The arguments that are taken apart, because arrays may be among their parts."""

from __future__ import annotations

import dataclasses
from collections import defaultdict, deque
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from ..caches.memory_cache import remember
from .guards.conditions import MISSING
from .guards.libraries import STANDARD, is_native, is_trusted, native_base, package_of
from .guards.state import attributes_of, slot_value, slots_of

_COLLECTIONS = (list, tuple, dict, deque, set, frozenset)


class Container:
    """How to take apart and rebuild the instances of one class, with none of its code run."""

    def __init__(self, kind: type):
        self._kind, self._base = kind, native_base(kind)
        self._slots = slots_of(kind)
        self._is_dict = issubclass(self._base, dict)
        self._is_collection = issubclass(self._base, _COLLECTIONS)
        self._has_attributes = bool(kind.__dictoffset__)
        self.has_only_attributes = self._has_attributes and not (self._is_collection or self._slots)

    def parts(self, value: Any) -> tuple[int, list[Any], list[Any]]:
        """The number of elements; their keys, then the attributes' names; the values of both."""
        base = self._base
        if self._is_dict:
            keys, parts = [*base.keys(value)], [*base.values(value)]
        else:
            keys, parts = [], [*base.__iter__(value)] if self._is_collection else []
        count = len(parts)
        if self._has_attributes and (own := attributes_of(value, base)) and own is not value:
            keys += own
            parts += own.values()
        for name, slot in self._slots.items():
            if (part := slot_value(slot, value)) is not MISSING:
                keys.append(name)
                parts.append(part)
        if base is defaultdict or base is deque:
            keys.append(name := "maxlen" if base is deque else "default_factory")
            parts.append(getattr(value, name))
        return count, keys, parts

    def rebuilt(self, value: Any, parts: Sequence[Any]) -> Any:
        """A copy of `value` with other parts. `__init__` might change them, so it is not run."""
        base, (count, keys, _) = self._base, self.parts(value)
        elements, names = parts[:count], keys[count:] if self._is_dict else keys
        attributes = dict(zip(names, parts[count:], strict=True))
        if issubclass(base, tuple | frozenset):
            new = base.__new__(self._kind, elements)
        else:
            new = base.__new__(self._kind)
        if self._is_dict:
            for key, element in zip(keys, elements, strict=False):
                base.__setitem__(new, key, element)
        elif base is deque:
            deque.__init__(new, elements, attributes.pop("maxlen"))
        elif base in (list, set):
            base.__init__(new, elements)
        if attributes_of(value, base) is value:  # a dict whose entries are its attributes
            base.__setattr__(new, "__dict__", new)
        for name, part in attributes.items():
            if name in self._slots or (base is defaultdict and name == "default_factory"):
                base.__setattr__(new, name, part)
            else:
                attributes_of(new, base)[name] = part
        return new


def has_own_equality(kind: type) -> bool:
    """Whether `==` is the user's, who may leave out of it what a trace reads."""
    owner = next(each for each in kind.__mro__ if "__eq__" in vars(each))
    is_library = is_trusted(owner.__module__) or package_of(owner.__module__) in STANDARD
    return not (is_library or is_native(owner))


_containers: dict[type, Container | None] = {}


def container_for(kind: type) -> Container | None:
    """None unless the class is a collection, a dataclass, or a record that compares by value."""
    try:
        return _containers[kind]
    except KeyError:
        base = native_base(kind)
        is_record = (
            dataclasses.is_dataclass(kind)
            or (kind.__hash__ is None and not is_trusted(kind.__module__))
            or has_own_equality(kind)
        )
        is_open = issubclass(base, _COLLECTIONS) or (
            is_record and base in (object, SimpleNamespace)
        )
        remember(_containers, kind, container := Container(kind) if is_open else None)
        return container

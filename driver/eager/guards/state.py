"""The state of objects as a trace first found it, and the conditions that it is still so.

A trace may change what it reads, as `self.step += 1; x * self.step` does. Its conditions speak of
the values from before, so they fail at the next call, which traces again as Python would run again.
"""

from __future__ import annotations

import contextlib
import gc
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import CellType, MemberDescriptorType
from typing import Any

import numpy as np

from ....ir.errors import Error
from ....ir.tensor import Tensor
from ....runtime.pytorch import is_tensor
from ...arrays import on_host
from .conditions import MISSING, Conditions, same_items
from .libraries import is_native, native_base

CONTAINERS = (dict, list, set, deque)

_MOST_UNROLLED = 16
# Comparing more than this at each call is slower than tracing again.
_MOST_COMPARED_BYTES = 4 << 20


class Unguardable(Exception):
    """No condition can say that a value is unchanged, so every call must trace."""


def attributes_of(value: Any, base: Any) -> Any:
    """An object's own `__dict__` or None, with none of its code run. `base` is its native class."""
    try:
        return base.__getattribute__(value, "__dict__")
    except AttributeError:
        return None


def slots_of(kind: type) -> dict[str, Any]:
    classes = (each for each in kind.__mro__[::-1] if not is_native(each))
    members = (pair for each in classes for pair in vars(each).items())
    return {name: slot for name, slot in members if type(slot) is MemberDescriptorType}


def slot_value(slot: Any, value: Any) -> Any:
    try:
        return slot.__get__(value)
    except AttributeError:
        return MISSING


def _items(container: Any, base: Any) -> list[Any]:
    if issubclass(base, dict):
        return [*base.keys(container), *base.values(container)]
    return [*base.__iter__(container)]


def _cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _host_array(value: Any) -> Any:
    return (
        value
        if isinstance(value, np.ndarray | np.void)
        else on_host(value.detach() if is_tensor(value) else value)
    )


def _form(array: Any) -> tuple[Any, ...]:
    return type(array), array.shape, array.dtype


def _array_state(value: Any) -> tuple[Any, ...]:
    array = _host_array(value)
    return array.shape, array.dtype, array.tobytes()


def cached_values(function: Any) -> list[Any]:
    """What a function under `functools.lru_cache` holds, its results included."""
    groups = (x.values() if type(x) is dict else [x] for x in gc.get_referents(function))
    return [value for group in groups for value in group]


def _still_holds(function: Any, identities: set[int], kept: Any) -> bool:
    return identities.issubset(map(id, cached_values(function)))


class State:
    """Each `guard` method adds conditions, and gives what they hold fixed."""

    def __init__(self) -> None:
        self.conditions = Conditions()
        self._first: dict[tuple[int, Any], tuple[Any, Any]] = {}
        self._tensors: list[tuple[str, Any, Any, Tensor]] = []
        self._compared_bytes = 0

    def _once(self, owner: Any, aspect: Any, read: Callable[[], Any]) -> Any:
        if (key := (id(owner), aspect)) not in self._first:
            self._first[key] = owner, read()
        return self._first[key][1]

    def class_namespace(self, kind: type) -> Any:
        return self._once(kind, "namespace", lambda: vars(kind))

    def entries(self, mapping: Mapping[Any, Any]) -> Any:
        read: Any = dict.items if isinstance(mapping, dict) else type(mapping).items
        return self._once(mapping, "entries", lambda: dict(read(mapping)))

    def items(self, container: Any) -> list[Any]:
        """The elements of a container. Those of a dict are its keys and then its values."""
        base = native_base(type(container))
        if issubclass(base, dict):
            self.entries(container)
        found: list[Any] = self._once(container, "items", lambda: _items(container, base))
        return found

    def cell(self, cell: CellType) -> Any:
        return self._once(cell, "cell", lambda: _cell_value(cell))

    def slot(self, value: Any, slot: Any) -> Any:
        return self._once(value, slot, lambda: slot_value(slot, value))

    def guard_entry(self, mapping: Mapping[Any, Any], key: Any) -> Any:
        value = self.entries(mapping).get(key, MISSING)
        if value is MISSING:
            self.conditions.add("{} not in {}", key, mapping)
        elif type(mapping) is dict or not isinstance(mapping, dict):
            text = self.conditions.add_value("{}[{}]", value, mapping, key)
            if type(value) is Tensor:
                self._tensors.append((text, mapping, key, value))
        else:  # a subclass's own `[]` may run code, or add the key
            self.conditions.add_value("dict.get({}, {}, {})", value, mapping, key, MISSING)
        return value

    def guard_classes(self, classes: Sequence[type]) -> None:
        """A class that gains a name, such as `__bool__` or a property, changes its instances."""
        for each in classes:
            namespace = self.class_namespace(each)
            self.conditions.add("len({}) == {}", namespace, len(self.entries(namespace)))
        if classes:
            self.conditions.add("{}.__mro__ is {}", classes[0], classes[0].__mro__)

    def guard_form(self, array: Any, place: str, *objects: Any) -> None:
        """The expression `place` must give an array of this one's class, shape and dtype."""
        test = f"type(now := {place}) is {{}} and now.shape == {{}} and now.dtype == {{}}"
        self.conditions.add(test, *objects, *self._once(array, "form", lambda: _form(array)))

    def guard_cell(self, cell: CellType) -> Any:
        if (value := self.cell(cell)) is MISSING:
            self.conditions.add("{}({}) is {}", _cell_value, cell, MISSING)
        else:
            self.conditions.add_value("{}.cell_contents", value, cell)
        return value

    def guard_slot(self, owner: Any, slot: Any) -> Any:
        self.conditions.add_value(
            "{}({}, {})", value := self.slot(owner, slot), slot_value, slot, owner
        )
        return value

    def guard_items(self, container: Any) -> list[Any]:
        items, kind, add = self.items(container), type(container), self.conditions.add
        is_short = len(items) <= _MOST_UNROLLED
        if is_short and kind is list:
            add("len({}) == {}", container, len(items))
            for place, item in enumerate(items):
                self.conditions.add_value("{}[{}]", item, container, place)
        elif is_short and kind is dict and set(map(type, self.entries(container))) <= {str}:
            add("[*{}] == {}", container, [*self.entries(container)])
            for key in self.entries(container):
                self.guard_entry(container, key)
        else:
            add("{}({}({}, {}), {})", same_items, _items, container, native_base(kind), items)
        return items

    def guard_array(self, value: Any) -> list[Any]:
        """Gives the objects that the array holds."""
        try:
            array = _host_array(value)
        except Error:
            raise Unguardable from None
        self._count_bytes(array.nbytes)
        if type(value) is np.ndarray:
            test = "{0}.tobytes() == {1} and {0}.shape == {2} and {0}.dtype is {3}"
            self.conditions.add(test, array, array.tobytes(), array.shape, array.dtype)
        else:
            self.conditions.add("{}({}) == {}", _array_state, value, _array_state(array))
        return list(array.flat) if array.dtype.hasobject else []

    def guard_buffer(self, value: Any) -> None:
        with contextlib.suppress(TypeError, ValueError), memoryview(value) as memory:
            self._count_bytes(memory.nbytes)
            self.conditions.add("memoryview({}).tobytes() == {}", value, memory.tobytes())
            return
        raise Unguardable

    def _count_bytes(self, count: int) -> None:
        self._compared_bytes += count
        if self._compared_bytes > _MOST_COMPARED_BYTES:
            raise Unguardable

    def guard_cache(self, function: Any) -> list[Any]:
        """More results may be added, but one that is dropped would be computed afresh."""
        kept = cached_values(function)
        self.conditions.add("{}({}, {}, {})", _still_holds, function, set(map(id, kept)), kept)
        return kept

    def forget_replaced_tensors(self) -> None:
        """A tensor that an earlier trace left in an attribute can be no part of this one."""
        for text, mapping, key, tensor in self._tensors:
            if type(now := mapping.get(key)) is Tensor and now is not tensor:
                self.conditions.remove(text)

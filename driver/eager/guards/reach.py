"""Finding the values from outside that a trace can read, and guarding each on the way.

A path from a global or a closure is followed step by step, so `CONFIG["gain"]` guards one entry.
The value at its end *escapes*: the code may pass it anywhere. An escaped container or array is
guarded whole. An escaped object is guarded on each path that any code of the trace takes from a
local value, such as `.scale` in `self.scale`. What the trace makes itself is never reached.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from enum import Enum
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ...arrays import is_array
from . import libraries
from .bytecode import COMPARED, IS_NONE, LENGTH, Path, Step
from .conditions import MISSING, same
from .libraries import (
    STANDARD,
    dotted_name,
    is_native,
    is_reflective,
    is_setting,
    is_trusted,
    is_volatile,
    native_base,
    package_of,
)
from .state import CONTAINERS, State, Unguardable, attributes_of, cached_values, slots_of

Steps = tuple[Step, ...]

ATOMS = frozenset((type(None), bool, int, float, complex, str, bytes))

# Checking more than this at each call is slower than tracing again.
_MOST_CONDITIONS = 5000
_GIVING_ANY_ATTRIBUTE = frozenset(("__dict__", "__getattribute__", "__getstate__"))
_OF_DEFINITIONS = frozenset(("__name__", "__qualname__", "__defaults__", "__kwdefaults__"))
_DICTS = (dict, OrderedDict, defaultdict)


def _is_special(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def _reads_only_form(value: Any, steps: Steps) -> bool:
    if not (steps and is_array(value) and hasattr(value, "shape") and hasattr(value, "dtype")):
        return False
    first = steps[0]
    return (
        first is IS_NONE
        or first is LENGTH
        or (not first.is_item and first.key in libraries.ABOUT_FORM)
    )


def _own_classes(kind: type) -> list[type]:
    return [x for x in kind.__mro__ if not (is_native(x) or is_trusted(x.__module__))]


class Reach:
    """Its methods raise Unguardable if they meet a value that no condition can hold fixed."""

    def __init__(self) -> None:
        self.state = State()
        self._pending: deque[Callable[[], None]] = deque()
        self._escaped: dict[int, Any] = {}
        self._objects: list[Any] = []  # the escaped values that have attributes
        self._local_paths: dict[tuple[str, bool], tuple[Steps, bool]] = {}
        self._reads_any_attribute = False
        self._cells: dict[str, list[CellType]] = defaultdict(list)
        self._cell_paths: dict[str, list[Path]] = defaultdict(list)
        self._caches: list[Any] = []
        # By the id of code: whether it has run, or else what to guard if it does.
        self._has_run: dict[int, CodeType] = {}
        self._if_run: dict[int, list[Callable[[], None]]] = {}

    @property
    def is_empty(self) -> bool:
        """Whether nothing that escaped can lead to the user's code or state."""
        return not (self._objects or self._if_run or len(self.state.conditions))

    def has_run(self, code: CodeType) -> bool:
        return id(code) in self._has_run

    def leads_to(self, code: CodeType) -> bool:
        return id(code) in self._if_run

    def add_values(self, values: Iterable[Any]) -> None:
        self._escape_all(values)
        self._settle()

    def add_frame(self, frame: FrameType) -> None:
        """Note that code is about to run."""
        code = self._has_run[id(frame.f_code)] = frame.f_code
        self._pending += self._if_run.pop(id(code), [])
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                self._if_run.setdefault(id(inner), [])
        self.state.entries(frame.f_globals)
        self._settle()

    def add_paths(self, frame: FrameType, paths: Iterable[Path]) -> None:
        """Guard what a frame is about to read."""
        for path in paths:
            if path.scope == "global":
                self._follow_global(frame, path)
            elif path.scope == "cell":
                self._cell_paths[path.name].append(path)
                for cell in self._cells[path.name]:
                    self._follow_cell(cell, path)
            elif path.scope == "import":
                self._follow_import(frame.f_globals.get("__package__"), path.name)
            # Any step may start from an escaped object: one that a call or a new object gave.
            for place, step in enumerate(path.steps):
                if not step.is_item:
                    self._add_local_path(path.steps[place:], path.is_read)
        self._settle()

    def finish(self) -> Callable[[], bool] | None:
        for function in self._caches:  # with the results that the trace has added
            self._escape_all(self.state.guard_cache(function))
            self._settle()
        self.state.forget_replaced_tensors()
        return self.state.conditions.function()

    def _settle(self) -> None:
        while self._pending:
            self._pending.popleft()()
            if len(self.state.conditions) > _MOST_CONDITIONS:
                raise Unguardable

    def _later(self, action: Callable[..., None], *arguments: Any) -> None:
        self._pending.append(functools.partial(action, *arguments))

    def _once_run(self, code: CodeType, action: Callable[..., Any], *arguments: Any) -> None:
        waiting = self._pending if self.has_run(code) else self._if_run.setdefault(id(code), [])
        waiting.append(functools.partial(action, *arguments))

    # Where paths start

    def _follow_global(self, frame: FrameType, path: Path) -> None:
        for namespace in frame.f_globals, frame.f_builtins:
            self._follow_entry(namespace, path.name, path.steps, path.is_read)
            if path.name in self.state.entries(namespace):
                return

    def _follow_cell(self, cell: CellType, path: Path) -> None:
        value = self.state.guard_cell(cell) if path.is_read else self.state.cell(cell)
        self._follow(value, path.steps, path.is_read)

    def _follow_import(self, package: Any, name: str) -> None:
        if package or not name.startswith("."):
            whole = importlib.util.resolve_name(name, package)
            for each in whole, package_of(whole):
                self._escape(self.state.guard_entry(sys.modules, each))

    def _add_local_path(self, steps: Steps, is_read: bool) -> None:
        if (key := (repr(steps), is_read)) not in self._local_paths:
            self._local_paths[key] = steps, is_read
            for each in self._objects:
                self._later(self._follow_attribute, each, steps, is_read, False)

    # Steps

    def _follow_entry(self, mapping: Any, key: Any, steps: Steps, is_read: bool) -> None:
        value = self.state.entries(mapping).get(key, MISSING)
        if is_read and type(mapping) is dict and _reads_only_form(value, steps):
            # Training replaces an array at each step with another of the same form.
            return self.state.guard_form(value, "{}[{}]", mapping, key)
        if is_read:
            self.state.guard_entry(mapping, key)
        self._follow(value, steps, is_read)

    def _follow(self, value: Any, steps: Steps, is_read: bool) -> None:
        """A path that is only written guards nothing, but notes what is there before the write."""
        kind = type(value)
        if kind in ATOMS or value is MISSING:
            return
        if not steps:
            return self._escape(value) if is_read else None
        if steps[0] is IS_NONE:
            return
        if is_array(value):
            return self._follow_array(value, steps, is_read)
        if issubclass(kind, CONTAINERS):
            self.state.items(value)
        step = steps[0]
        if kind in _DICTS and len(steps) > 1 and steps[1].is_item and steps[1].is_optional:
            step, steps = steps[1], steps[1:]  # `.get(key)`
        if not step.is_item:
            if not (kind in (*CONTAINERS, *_DICTS) and step.key in libraries.ONLY_WRITING):
                self._follow_attribute(value, steps, is_read, True)
        elif kind in _DICTS and type(step.key) in ATOMS:
            self._follow_entry(value, step.key, steps[1:], is_read)
        elif kind in (list, tuple) and type(step.key) is int:
            items = value if kind is tuple else self.state.items(value)
            if not -len(items) <= step.key < len(items):
                return self._escape(value)
            if is_read and kind is list:
                self.state.conditions.add_value("{}[{}]", items[step.key], value, step.key)
            self._follow(items[step.key], steps[1:], is_read)
        elif is_read or len(steps) > 1 or not issubclass(kind, CONTAINERS):
            self._escape(value)

    def _follow_array(self, array: Any, steps: Steps, is_read: bool) -> None:
        add, step = self.state.conditions.add, steps[0]
        if is_read and _reads_only_form(array, steps):
            return self.state.guard_form(array, "{}", array)
        if is_read and step.is_item and type(array) is np.ndarray:
            with contextlib.suppress(IndexError, TypeError, ValueError):
                if isinstance(element := array[step.key], np.number):
                    add("{}({}[{}], {})", same, array, step.key, element)
                    return
        self._escape(array)

    def _namespaces(self, value: Any) -> list[Any]:
        """Where the attributes of a value are looked up: its own, and then those of classes."""
        kind = type(value)
        if issubclass(kind, type):
            return list(map(self.state.class_namespace, _own_classes(value)))
        own = attributes_of(value, native_base(kind))
        classes = map(self.state.class_namespace, _own_classes(kind))
        return [*([own] if isinstance(own, dict) else []), *classes]

    def _guard_namespaces(self, value: Any, namespaces: list[Any]) -> None:
        self.state.guard_classes(
            _own_classes(value if issubclass(type(value), type) else type(value))
        )
        if type(value) is not ModuleType and not issubclass(type(value), type):
            self.state.conditions.add("type({}) is {}", value, type(value))
            if namespaces and isinstance(namespaces[0], dict):
                self.state.conditions.add("{}.__dict__ is {}", value, namespaces[0])

    def _follow_attribute(self, value: Any, steps: Steps, is_read: bool, is_sure: bool) -> None:
        """`is_sure` is false if the path starts at a local variable that only may be `value`."""
        name, rest, kind = steps[0].key, steps[1:], type(value)
        if is_trusted(kind.__module__) and not issubclass(kind, type):
            libraries.guard_trusted_attribute(value, name, self.state.conditions)
            return self._escape(value)
        if name in _GIVING_ANY_ATTRIBUTE or (
            steps[0] is COMPARED and issubclass(kind, types.SimpleNamespace)
        ):
            if rest and rest[0].is_item and isinstance(rest[0].key, str):
                return self._follow_attribute(value, (Step(rest[0].key), *rest[1:]), is_read, True)
            self._escape(value)
            return self._follow_every_attribute(value)
        namespaces = self._namespaces(value)
        entries = list(map(self.state.entries, namespaces))
        holders = [place for place, each in enumerate(entries) if name in each]
        if not holders:
            return self._follow_absent(value, namespaces, steps, is_read, is_sure)
        if is_read:
            self._guard_namespaces(value, namespaces)
        if any("__getattribute__" in each for each in entries):
            self._escape(value)
        # `super()` and the class itself reach what the first holder hides.
        for namespace in namespaces[: holders[-1] + 1]:
            found = self.state.entries(namespace).get(name)
            if isinstance(namespace, dict) or not hasattr(type(found), "__get__"):
                self._follow_entry(namespace, name, rest, is_read)
                continue
            if is_read:
                self.state.guard_entry(namespace, name)
            if type(found) is types.MemberDescriptorType and not issubclass(kind, type):
                read = self.state.guard_slot if is_read else self.state.slot
                self._follow(read(value, found), rest, is_read)
            else:  # a method or a property, which is given the object
                self._escape_all((found, value))

    def _follow_absent(
        self, value: Any, namespaces: list[Any], steps: Steps, is_read: bool, is_sure: bool
    ) -> None:
        """The attribute is a native class's, or is made on demand, or does not exist."""
        name, kind = steps[0].key, type(value)
        if name == "__class__":
            return self._escape_all((value, kind))
        if name == "__subclasses__":
            raise Unguardable
        if is_read and name in _OF_DEFINITIONS and issubclass(kind, type | FunctionType):
            found = getattr(value, name, MISSING)
            self.state.conditions.add_value("getattr({}, {}, {})", found, value, name, MISSING)
            self._escape(found)
        if is_read and (
            held := libraries.guard_tensor_attribute(value, name, self.state.conditions)
        ):
            return self._escape_all(held)
        if issubclass(kind, ModuleType):
            if "__getattr__" in vars(value) and is_volatile(f"{value.__name__}.{name}"):
                raise Unguardable
            if is_trusted(value.__name__):
                return
        is_native_member = issubclass(kind, type) and is_native(value) and hasattr(value, name)
        if is_native_member and is_volatile(f"{dotted_name(value)}.{name}"):
            raise Unguardable
        if is_read and namespaces and (is_sure or steps[0].is_optional):
            self._guard_namespaces(value, namespaces)
            for namespace in namespaces:
                self.state.guard_entry(namespace, name)
        if is_read or len(steps) > 1:
            self._escape(value)

    def _follow_every_attribute(self, value: Any) -> None:
        if issubclass(type(value), ModuleType) and (
            is_trusted(value.__name__) or package_of(value.__name__) in STANDARD
        ):
            return
        if not (namespaces := self._namespaces(value)):
            return
        self._guard_namespaces(value, namespaces)
        for namespace in namespaces:
            names = [*self.state.entries(namespace)]
            self.state.conditions.add("[*{}] == {}", namespace, names)
            for name in names:
                if not _is_special(name):
                    self._later(self._follow_attribute, value, (Step(name),), True, False)

    # Escapes

    def _escape(self, value: Any) -> None:
        if type(value) not in ATOMS and value is not MISSING and id(value) not in self._escaped:
            self._escaped[id(value)] = value
            self._later(self._open, value)

    def _escape_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self._escape(value)

    def _open(self, value: Any) -> None:
        kind = type(value)
        if libraries.needs_no_guard(value):
            return
        is_definition = issubclass(kind, type | FunctionType | types.BuiltinFunctionType)
        definition = value if is_definition else kind
        if is_volatile(name := dotted_name(definition)):
            raise Unguardable
        if is_reflective(name) and not self._reads_any_attribute:
            self._reads_any_attribute = True
            for each in self._objects:
                self._later(self._follow_every_attribute, each)
        if kind is FunctionType:
            self._open_function(value)
        elif issubclass(kind, types.BuiltinFunctionType):
            if is_setting(name):
                self.state.conditions.add("{}() == {}", value, value())
            elif not isinstance(value.__self__, ModuleType):
                self._follow(value.__self__, (Step(value.__name__),), True)
        elif issubclass(kind, type):
            self._open_class(value)
        elif libraries.has_elements(value):
            self._escape_all(self.state.guard_array(value))
            if _own_classes(kind):
                self._add_object(value)
        elif libraries.holds_data(kind):
            self._escape(attributes_of(value, native_base(kind)))
        elif is_trusted(kind.__module__):
            self._escape_callables((attributes_of(value, native_base(kind)) or {}).values())
        else:
            self._open_instance(value)

    def _escape_callables(self, values: Iterable[Any]) -> None:
        """A library's object or closure may hold the user's functions, as `jit`'s own does."""
        for value in values:
            is_fixed = type(value) is functools.partial and not value.keywords
            if is_fixed and ATOMS.issuperset(map(type, value.args)):
                value = value.func  # as in many operators, whose calls then need no guard
            if callable(value) and not issubclass(type(value), type):
                self._escape(value)

    def _open_function(self, function: FunctionType) -> None:
        cells = [self.state.cell(each) for each in function.__closure__ or ()]
        if is_trusted(function.__globals__.get("__name__")):
            self._escape_callables(cells)
        else:
            self._once_run(function.__code__, self._guard_function, function)
        if vars(function).keys() - {"__wrapped__"}:
            self._add_object(function)

    def _guard_function(self, function: FunctionType) -> None:
        self.state.conditions.add("{}.__code__ is {}", function, function.__code__)
        for name in "__defaults__", "__kwdefaults__":
            if defaults := getattr(function, name):
                self.state.conditions.add_value(f"{{}}.{name}", defaults, function)
                self._escape(defaults)
        names = function.__code__.co_freevars
        for name, cell in zip(names, function.__closure__ or (), strict=True):
            self._cells[name].append(cell)
            for path in self._cell_paths[name]:
                self._follow_cell(cell, path)

    def _open_class(self, kind: type) -> None:
        if not _own_classes(kind):
            return
        self.state.guard_classes(_own_classes(kind))
        self._escape(type(kind))
        self._add_object(kind)
        for namespace in self._namespaces(kind):
            # Python calls these with no name in the code.
            for name, method in self.state.entries(namespace).items():
                if _is_special(name) and hasattr(type(method), "__get__"):
                    self._escape(method)
                    follow = self._follow_attribute, kind, (Step(name),), True, True
                    if type(method) is not FunctionType or is_trusted(
                        method.__globals__.get("__name__")
                    ):
                        if callable(method):
                            self._later(*follow)
                    else:
                        self._once_run(method.__code__, *follow)

    def _open_instance(self, value: Any) -> None:
        kind, state = type(value), self.state
        base = native_base(kind)
        if issubclass(base, CONTAINERS):
            self._escape_all(state.guard_items(value))
            self._escape(value.default_factory if base is defaultdict else None)
        elif base is libraries.CACHED_FUNCTION:
            self._caches.append(value)
            return self._escape_all(cached_values(value))
        elif (held := libraries.guard_native(value, base, state.conditions)) is not None:
            self._escape_all(held)
        else:
            state.guard_buffer(value)
        if issubclass(kind, Enum):
            self._escape(value._value_)
        if self._namespaces(value):
            self._escape(kind)
            self._add_object(value)

    def _add_object(self, value: Any) -> None:
        for namespace in self._namespaces(value):
            self.state.entries(namespace)
        for slot in slots_of(type(value)).values():
            self.state.slot(value, slot)
        self._objects.append(value)
        for steps, is_read in self._local_paths.values():
            self._later(self._follow_attribute, value, steps, is_read, False)
        if self._reads_any_attribute:
            self._later(self._follow_every_attribute, value)

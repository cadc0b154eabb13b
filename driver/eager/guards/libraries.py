"""What guards know about libraries: which code is pure, and what state native objects keep."""

from __future__ import annotations

import functools
import gc
import operator
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from inspect import GEN_CREATED, getgeneratorstate
from logging import Logger
from typing import Any

import numpy as np

from ...arrays import is_array
from .conditions import MISSING, Conditions

# These compute from their arguments alone, and may call the user's functions.
PURE = frozenset(("tilewright", "numpy", "ml_dtypes", "enum", "copy"))
# These packages, and the code that they call, cannot affect a traced value.
UNRELATED = frozenset((
    "importlib", "_frozen_importlib", "_frozen_importlib_external", "logging", "warnings", "re",
    "typing", "abc", "inspect", "traceback", "linecache", "pdb", "bdb", "_pytest",
    "llvmlite", "islpy",
))  # fmt: skip
STANDARD = sys.stdlib_module_names

# These read clocks, files, random generators, or other state that cannot be guarded.
_VOLATILE = re.compile(
    r"""(time | posix(?!\.(fspath|_path_\w+)$) | _?io | _?socket | _?random | numpy\.random
    | torch\._C\.Generator | _thread\.start_\w+ | _?queue | concurrent
    | datetime\.\w+\.(now|utcnow|today)
    | builtins\.(input|globals|__import__) | importlib\.import_module
    | numpy\.(load|loadtxt|genfromtxt|fromfile|memmap)
    | torch\.(\w+\.)*(rand\w*|normal|bernoulli|multinomial|poisson)
    )(\.|$)""",
    re.VERBOSE,
)
# These read attributes whose names are not in the code.
_REFLECTIVE = re.compile(
    r"""builtins\.(getattr|hasattr|vars|dir) | operator\.(attrgetter|methodcaller)
    | inspect\.(getmembers|getattr)\w*""",
    re.VERBOSE,
)
# These take no arguments, and give a setting that native code keeps.
_SETTINGS = re.compile(r"torch\.(_C\.)?(is_\w+_enabled|get_default_dtype)")
# Native types whose instances hold nothing that a trace could find changed.
_STATELESS = re.compile(
    r"""builtins\.(object|function|module|type|ellipsis|NotImplementedType|\w+_descriptor)
    | types\.SimpleNamespace | _thread\.(_local|lock|RLock) | (_?collections|_abc)\._\w+
    | functools\._lru_list_elem | operator\.\w+
    | (torch | _json | _cython\w+ | pybind11_builtins)\..+""",
    re.VERBOSE,
)
# Methods of containers whose effect does not reach a value.
ONLY_WRITING = frozenset(("append", "appendleft", "extend", "insert", "add", "update", "clear"))
# Attributes of NumPy's and PyTorch's arrays that depend only on the shape and the dtype.
ABOUT_FORM = frozenset(("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "dim", "numel"))
# Attributes of PyTorch's tensors that do not depend on the elements.
_BESIDE_ELEMENTS = frozenset(("grad", "requires_grad", "is_leaf", "device", "is_cuda"))
_ABOUT_LEVEL = frozenset(("level", "isEnabledFor", "getEffectiveLevel"))
_DICT_VIEWS = (type({0: 0}.keys()), type({0: 0}.values()), type({0: 0}.items()))
CACHED_FUNCTION = type(functools.cache(abs))
# Native classes whose instances never change, and what they hold.
_HELD: dict[type, Callable[[Any], Iterable[Any]]] = {
    functools.partial: lambda x: (x.func, x.args, x.keywords),
    types.MethodType: lambda x: (x.__func__, x.__self__),
    types.MethodWrapperType: lambda x: [x.__self__],
    property: lambda x: (x.fget, x.fset),
    staticmethod: lambda x: [x.__func__],
    classmethod: lambda x: [x.__func__],
    frozenset: frozenset.__iter__,
    operator.methodcaller: gc.get_referents,
    **dict.fromkeys((slice, types.MappingProxyType, *_DICT_VIEWS), gc.get_referents),
}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def package_of(module: Any) -> str:
    if not isinstance(module, str):
        return ""
    # `namedtuple` runs the code that it generates under such a name.
    return "collections" if module.startswith("namedtuple_") else module.partition(".")[0]


def is_trusted(module: Any) -> bool:
    """Whether the code and the objects of a module need no guards."""
    return (package := package_of(module)) in PURE or package in UNRELATED


def dotted_name(definition: Any) -> str:
    """That of a function or a class."""
    return f"{definition.__module__}.{definition.__qualname__}"


def is_volatile(name: str) -> bool:
    return _VOLATILE.match(name) is not None


def is_reflective(name: str) -> bool:
    return _REFLECTIVE.fullmatch(name) is not None


def is_setting(name: str) -> bool:
    return _SETTINGS.fullmatch(name) is not None


def hidden_random_state() -> Any:
    """That of PyTorch, which any of its native functions may draw from, as dropout does."""
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    return generator and generator.get_state().tolist()


def is_native(kind: type) -> bool:
    """Whether a class is written in C, and so may keep state outside its attributes."""
    is_open = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    return not is_open or isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)


def native_base(kind: type) -> Any:
    return next(filter(is_native, kind.__mro__))


def _is_stateless(base: type) -> bool:
    """Whether a native class has no such state. One that hashes by value does not change."""
    hashes_by_value = vars(base).get("__hash__") is not None
    is_known = is_trusted(base.__module__) or _STATELESS.fullmatch(dotted_name(base))
    return bool(hashes_by_value or is_known)


def needs_no_guard(value: Any) -> bool:
    """NumPy's scalars never change, and the standard streams are only written."""
    is_stream = value is sys.stdout or value is sys.stderr
    return is_stream or issubclass(type(value), np.number | np.bool_)


def has_elements(value: Any) -> bool:
    """Whether it is an array, or a NumPy record, which is a view of its array."""
    return is_array(value) or type(value) is np.void


def holds_data(kind: type) -> bool:
    """Whether a trusted class keeps the user's data in attributes, as NumPy's polynomials do."""
    return package_of(kind.__module__) == "numpy" and not is_native(kind)


def guard_trusted_attribute(value: Any, name: str, conditions: Conditions) -> None:
    """Of the state of trusted objects, only a logger's level can steer the user's code."""
    if issubclass(type(value), Logger) and name in _ABOUT_LEVEL:
        conditions.add("{}.getEffectiveLevel() == {}", value, value.getEffectiveLevel())


def guard_tensor_attribute(value: Any, name: str, conditions: Conditions) -> list[Any] | None:
    """Guard an attribute such as `.grad`, and give its value in a list. None for any other."""
    if not (name in _BESIDE_ELEMENTS and is_array(value) and hasattr(type(value), name)):
        return None
    found = getattr(value, name)
    conditions.add(f"{{}}.{name} {'is' if name == 'grad' else '=='} {{}}", value, found)
    return [found]


def guard_native(value: Any, base: type, conditions: Conditions) -> Iterable[Any] | None:
    """Guard the state that the native class `base` keeps, and give the values in it.

    None if the class is not a known one.
    """
    if issubclass(base, tuple):
        return tuple.__iter__(value)
    if base in _HELD:
        return _HELD[base](value)
    if issubclass(base, weakref.ref):
        conditions.add("{}({}) is {}", weakref.ref.__call__, value, target := value())
        return [target]
    if base is ContextVar:
        conditions.add_value("{}.get({})", held := value.get(MISSING), value, MISSING)
        return [held, *gc.get_referents(value)]  # the referents include its default
    if base is types.GeneratorType and getgeneratorstate(value) == GEN_CREATED:
        # A context manager that decorates a function holds a generator, and never starts it.
        conditions.add("{}({}) == {}", getgeneratorstate, value, GEN_CREATED)
        return []
    return [] if _is_stateless(base) else None

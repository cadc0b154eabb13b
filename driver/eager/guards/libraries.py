"""What guards take for granted about libraries, by the names of their modules and functions."""

from __future__ import annotations

import re
import sys
from types import BuiltinFunctionType
from typing import Any

# These compute from their arguments alone, and may call the user's functions.
PURE = frozenset(("tilewright", "numpy", "ml_dtypes", "enum", "copy"))
# Nothing that these read reaches a value, nor does anything that they call.
UNRELATED = frozenset((
    "importlib", "_frozen_importlib", "_frozen_importlib_external", "logging", "warnings", "re",
    "typing", "abc", "inspect", "traceback", "linecache", "pdb", "bdb", "_pytest",
    "llvmlite", "islpy",
))  # fmt: skip
STANDARD = sys.stdlib_module_names

# These read clocks, files, generators of random numbers, or what no path leads to.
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
    return not is_open or isinstance(vars(kind).get("__new__"), BuiltinFunctionType)


def native_base(kind: type) -> Any:
    return next(filter(is_native, kind.__mro__))


def is_stateless(base: type) -> bool:
    """Whether a native class has no such state. One that hashes by value does not change."""
    hashes_by_value = vars(base).get("__hash__") is not None
    is_known = is_trusted(base.__module__) or _STATELESS.fullmatch(dotted_name(base))
    return bool(hashes_by_value or is_known)

"""Serving the tables in `names` and `topi.names` to attribute look-ups and to import statements.

An alias is always the very same object as what it stands for, so no module is ever loaded twice.
"""

from __future__ import annotations

import builtins
import importlib
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any, TypeVar

from ...ir.errors import Error
from .names import ABSENT, ALIASES, EXPLAINED, PACKAGES
from .topi.names import FILES, MEANINGS, VENDORS
from .topi.names import look_up as look_up_in_topi

_ROOT = __name__.partition(".")[0]
Value = TypeVar("Value")


class MissingAttributeError(Error, AttributeError):
    """A TVM name that is not offered was used as an attribute."""


class MissingModuleError(Error, ModuleNotFoundError):
    """A TVM name that is not offered was imported."""


def _real_name(path: str) -> str:
    """The full name of the module that a TVM program knows as `tvm.path`."""
    real, known = _ROOT, ""
    for part in filter(None, path.split(".")):
        known = f"{known}.{part}" if known else part
        real = f"{_ROOT}.{ALIASES[known]}" if known in ALIASES else f"{real}.{part}"
    return real


def _by_place(table: Mapping[str, Value]) -> dict[tuple[str, str], Value]:
    """The table by (real name of the parent module, last part of the name)."""
    parts = ((path.rpartition("."), value) for path, value in table.items())
    return {(_real_name(parent), name): value for (parent, _, name), value in parts}


_ALIASES, _ABSENT = _by_place(ALIASES), _by_place(ABSENT)
_PARENTS = {path.rpartition(".")[0] for path in (*ALIASES, *ABSENT)}.union(EXPLAINED, MEANINGS)
# Each of TOPI's files offers all the names of its package. Where Tilewright has no file of that
# name, it is the package itself.
_FILES = {_real_name(path): files for path, files in FILES.items()}
_PACKAGE_OF = {f"{package}.{file}": package for package, files in _FILES.items() for file in files}
# The modules that answer for missing names, and what TVM calls each.
_EXTENDED = {f"{_real_name(path)}.{x}": f"{path}.{x}" for path in FILES for x in FILES[path]} | {
    _real_name(path): path for path in sorted(_PARENTS, key=len, reverse=True)
}
# These have no file: all that they hold is in the table.
_VENDORS = {_real_name(f"topi.{vendor}") for vendor in VENDORS}


def _explain(parent: str, name: str) -> tuple[str, str]:
    path = ".".join(filter(None, ["tvm", _EXTENDED.get(parent, parent.partition(".")[2]), name]))
    if (parent, name) in _ABSENT:
        what, remedy = _ABSENT[parent, name]
        return f"Tilewright does not offer {path}, which belongs to {what}", remedy
    reason = f"Tilewright does not offer {path}: there is no {name!r} in the module {parent!r}"
    return reason, "check the spelling; docs/migration.md lists the parts of TVM that are offered"


def _load(target: str) -> Any:
    path, _, name = target.partition(":")
    module = importlib.import_module(f"{_ROOT}.{path}")
    return getattr(module, name) if name else module


def _find(parent: str, name: str) -> Any:
    if (parent, name) in _ALIASES:
        return _load(_ALIASES[parent, name])
    if (value := look_up_in_topi(_EXTENDED.get(parent, ""), name)) is not None:
        return value
    if any(file.rpartition(".")[2] == name for file in _FILES.get(parent, ())):
        return sys.modules[parent]
    if parent not in _PACKAGE_OF:
        return None
    package, own = sys.modules[_PACKAGE_OF[parent]], vars(sys.modules[parent])
    if name == "__all__":  # `import *` must not hide `sum` or `max` unless this file defines it
        return [each for each in package.__all__ if each in own or not hasattr(builtins, each)]
    return None if name.startswith("__") else getattr(package, name, None)


def attribute(parent: str, name: str) -> Any:
    """What TVM has under `name` in a module that has no such attribute of its own."""
    if (value := _find(parent, name)) is None:
        raise MissingAttributeError(*_explain(parent, name))
    setattr(sys.modules[parent], name, value)
    return value


def _extend(module: ModuleType) -> None:
    own = vars(module).get("__getattr__")

    def look_up(name: str) -> Any:
        if own is not None:
            try:
                return own(name)
            except AttributeError as error:
                if error.name not in (None, name):  # a fault inside the module's own look-up
                    raise
        return attribute(module.__name__, name)

    vars(module)["__getattr__"] = look_up
    # Without a path, `import module.name` fails before any finder is asked.
    vars(module).setdefault("__path__", [])
    _register_files(module.__name__, module)


class _ExtendingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _extend(module)


class _VendorLoader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names = sorted(x for x in MEANINGS[_EXTENDED[module.__name__]] if not x.startswith("_"))
        vars(module).update(__all__=names, __dir__=names.copy)
        _extend(module)


class _AliasLoader:
    def __init__(self, real: str):
        self.real = real

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _register(module.__name__, importlib.import_module(self.real))


def _register(alias: str, module: ModuleType) -> None:
    sys.modules[alias] = module
    # Importing `topi.nn.pad` afresh would bind the module over the function of that name.
    for name, child in list(sys.modules.items()):
        parent, _, last = name.rpartition(".")
        if parent == module.__name__ and child not in (module, vars(module).get(last, child)):
            _register(f"{alias}.{last}", child)
    _register_files(alias, module)


def _register_files(name: str, package: ModuleType) -> None:
    """Enter TVM's files as if imported, so that none is bound over a function of its name."""
    for file in _FILES.get(package.__name__, ()):
        own = sys.modules.get(f"{package.__name__}.{file}", package)
        sys.modules.setdefault(f"{name}.{file}", own)


class _Finder:
    """Answers only for names under Tilewright's root and, once installed, under TVM's."""

    def __init__(self) -> None:
        self.roots = {_ROOT}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in self.roots or name == _ROOT:
            return None
        given, _, last = name.rpartition(".")
        if not given:
            return self._alias(name, _real_name(PACKAGES[name]))
        parent = sys.modules[given].__name__
        real, alias = f"{parent}.{last}", _ALIASES.get((parent, last), ":")
        if ":" not in alias and f"{_ROOT}.{alias}" != name:
            return self._alias(name, f"{_ROOT}.{alias}")
        if name in _VENDORS:
            return ModuleSpec(name, _VendorLoader())  # type: ignore[arg-type]
        if real == name and parent not in _EXTENDED and real not in _EXTENDED:
            return None
        spec = self._find_elsewhere(real, path)
        if spec is None:
            raise MissingModuleError(*_explain(parent, last))
        if real != name:
            return self._alias(name, real)
        if name in _EXTENDED and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _ExtendingLoader(name, spec.loader.path)
        return spec

    def _alias(self, name: str, real: str) -> ModuleSpec:
        return ModuleSpec(name, _AliasLoader(real))  # type: ignore[arg-type]

    def _find_elsewhere(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        others = (x for x in sys.meta_path if x is not self and hasattr(x, "find_spec"))
        return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)


_finder = _Finder()


def add_names() -> None:
    """Give Tilewright's own modules TVM's names. The root module asks `attribute` itself."""
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
        for name in _EXTENDED.keys() & sys.modules.keys() - {_ROOT}:
            _extend(sys.modules[name])


def install() -> None:
    """Make `import tvm` and `import topi` give Tilewright, in this process only.

    It takes the place of a TVM that is installed, but not of one that is already imported.
    """
    for name in PACKAGES.keys() & sys.modules.keys():
        if getattr(sys.modules[name], "__name__", None) != _real_name(PACKAGES[name]):
            raise Error(
                f"another module named {name!r} is already imported",
                f"call install() before the first `import {name}`",
            )
    _finder.roots.update(PACKAGES)
    _load(ALIASES["contrib.cblas"])  # programs call its packed functions by name

"""Making every exported operator run at once when it is called on arrays.

This is the only module of TOPI that uses the driver. The definitions do not depend on it.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ..driver.eager.jit import on_arrays
from ..driver.eager.tracing import Options
from .mistakes import explaining
from .roles import roles_of


def exported_functions(module: ModuleType) -> Iterator[tuple[ModuleType, str, Callable[..., Any]]]:
    """Each function that a module or its exported modules export: where, its name, and itself."""
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, ModuleType):
            yield from exported_functions(value)
        elif inspect.isfunction(value):
            yield module, name, value


def operators_of(module: ModuleType) -> Iterator[tuple[ModuleType, str, Callable[..., Any]]]:
    """Those of the exported functions that declare their `roles`."""
    return (each for each in exported_functions(module) if roles_of(inspect.unwrap(each[2])))


def run_on_arrays(package: str) -> None:
    for module, name, function in list(exported_functions(sys.modules[package])):
        if (roles := roles_of(function)) is None:
            continue
        options = Options(
            any_shape=True,
            promoted=roles.operands,
            converted=roles.scalars,
            attributes=roles.attributes,
            saturates=roles.compares,
        )
        operator = on_arrays(explaining(name, function), options, always=False)
        operator.__module__ = module.__name__
        operator.__name__ = operator.__qualname__ = name
        setattr(module, name, operator)

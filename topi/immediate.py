"""Making every exported operator run at once when it is called on arrays."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ..driver.eager.jit import on_arrays
from ..driver.eager.tracing import Options
from .mistakes import explaining

# Numbers given for parameters of these names are operands: a new value needs no new kernel.
_OPERANDS = frozenset(("lhs", "rhs", "x", "y", "a_min", "a_max"))
_CONVERTED = {"leaky_relu": "alpha", "where": "condition"}
# These only compare their operands, so an integer beyond the arrays' dtype is no mistake.
_COMPARING = ("equal", "not_equal", "less", "greater", "logical_", "clip")
# Arrays given for parameters of these names are constants, as in `reshape(a, np.array([2, 3]))`.
_ATTRIBUTES = re.compile(r"ax[ie]s|\w*shape|reps|pad_\w+|padding|strides?|dilation|begin|end")
_WITH_TENSOR_BOUNDS = ("dynamic_strided_slice", "strided_set", "unravel_index")
_HELPERS = ("utils", "tag", "placeholder")


def operators_of(module: ModuleType) -> Iterator[tuple[ModuleType, str, Callable[..., Any]]]:
    """Each operator that a module or its exported modules export: where, its name, and itself."""
    for name in module.__all__:
        value = getattr(module, name)
        if name in _HELPERS:
            continue
        if isinstance(value, ModuleType):
            yield from operators_of(value)
        elif inspect.isfunction(value) and value.__module__.rpartition(".")[2] not in _HELPERS:
            yield module, name, value


def _converted(module: ModuleType, name: str, function: Callable[..., Any]) -> frozenset[str]:
    if module.__name__.endswith(".optim"):  # every setting, as a schedule changes them at each step
        return frozenset(x for x, kind in function.__annotations__.items() if kind == "Any")
    return frozenset([_CONVERTED[name]] if name in _CONVERTED else [])


def _attributes(name: str, function: Callable[..., Any]) -> frozenset[str]:
    kinds = {} if name in _WITH_TENSOR_BOUNDS else function.__annotations__
    roles = (role for role, kind in kinds.items() if "Tensor" not in kind and role != "pad_value")
    return frozenset(filter(_ATTRIBUTES.fullmatch, roles))


def run_on_arrays(package: str) -> None:
    for module, name, function in list(operators_of(sys.modules[package])):
        options = Options(
            any_shape=True,
            promoted=_OPERANDS | {"fill_value"} if name == "full_like" else _OPERANDS,
            attributes=_attributes(name, function),
            converted=_converted(module, name, function),
            saturates=name.startswith(_COMPARING),
        )
        operator = on_arrays(explaining(name, function), options, always=False)
        operator.__module__ = module.__name__
        operator.__name__ = operator.__qualname__ = name
        setattr(module, name, operator)

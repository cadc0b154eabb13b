"""Tilewright: a tensor-expression compiler. Describe an operator, schedule it, get native code."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from . import compat

# Importing a package binds its name here. That must happen before `lower` becomes the function.
from . import lower as _lower_package  # noqa: F401
from . import tune as _tune_package  # noqa: F401
from .compat.tvm import importing as _tvm
from .ir.errors import (
    ArgumentError,
    BoundsError,
    Error,
    ExpressionError,
    InternalError,
    ScheduleError,
    TargetError,
)

if TYPE_CHECKING:
    from . import runtime, te, topi
    from .driver.build import IRModule, build, lower
    from .driver.compile import compile
    from .driver.eager.jit import jit
    from .driver.reference.evaluate import evaluate
    from .ir.target import Target
    from .lower.passes import watch_passes
    from .plan.planner import auto_schedule, explain
    from .runtime import nd
    from .runtime.device import cpu, cuda, device, gpu, vulkan
    from .runtime.packed import get_global_func, register_func
    from .runtime.threads import get_num_threads, set_num_threads
    from .te import tir
    from .tune.tuner import tune

__version__ = "0.1.0"

TVMError = Error

__all__ = [
    "ArgumentError",
    "BoundsError",
    "Error",
    "ExpressionError",
    "IRModule",
    "InternalError",
    "ScheduleError",
    "TVMError",
    "Target",
    "TargetError",
    "auto_schedule",
    "build",
    "compat",
    "compile",
    "cpu",
    "cuda",
    "device",
    "evaluate",
    "explain",
    "get_global_func",
    "get_num_threads",
    "gpu",
    "jit",
    "lower",
    "nd",
    "register_func",
    "runtime",
    "set_num_threads",
    "te",
    "tir",
    "topi",
    "tune",
    "vulkan",
    "watch_passes",
]

# Imported on first use, so that a program that only loads saved kernels loads no compiler.
_MODULES = {
    "driver": ".driver",
    "nd": ".runtime.nd",
    "schedule": ".schedule",
    "runtime": ".runtime",
    "te": ".te",
    "tir": ".te.tir",
    "topi": ".topi",
}
_HOMES = {
    name: module
    for module, names in {
        ".driver.build": "IRModule build lower",
        ".driver.compile": "compile",
        ".driver.reference.evaluate": "evaluate",
        ".driver.eager.jit": "jit",
        ".ir.target": "Target",
        ".lower.passes": "watch_passes",
        ".runtime.device": "cpu cuda device gpu vulkan",
        ".runtime.packed": "get_global_func register_func",
        ".runtime.threads": "get_num_threads set_num_threads",
        ".plan.planner": "auto_schedule explain",
        ".tune.tuner": "tune",
    }.items()
    for name in names.split()
}
del globals()["lower"], globals()["tune"]  # the packages, which would hide the functions


def __getattr__(name: str) -> Any:
    value: Any
    if name in _MODULES:
        value = importlib.import_module(_MODULES[name], __name__)
        if name == "te":
            # Whoever describes a computation will build it, and a cached build should be instant.
            importlib.import_module(".driver", __name__)
    elif name in _HOMES:
        value = getattr(importlib.import_module(_HOMES[name], __name__), name)
    else:
        return _tvm.attribute(__name__, name)  # TVM's other names are in compat/tvm/names.py
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__


_tvm.add_names()

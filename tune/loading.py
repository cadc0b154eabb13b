"""Finding the workload that a command line names: a built-in one, or FILE.py:FUNCTION."""

from __future__ import annotations

import ast
import contextlib
import difflib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ..ir.errors import ArgumentError, Error, Location
from ..ir.expr import Var
from ..ir.tensor import Tensor
from ..runtime.paths import user_path
from .problem import Problem, make_problem, split_arguments
from .workloads import WORKLOADS


def _suggest(name: str, known: Iterable[str]) -> str:
    names = list(known)
    close = difflib.get_close_matches(name[:64], names, 2)
    return f"did you mean {' or '.join(close)}?" if close else f"use one of {', '.join(names)}"


@contextlib.contextmanager
def _users_code(what: str, file: str) -> Iterator[None]:
    """Turn a fault in the user's code into a message, and keep its prints out of our output."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except Error:
        raise
    except SyntaxError as error:
        where = Location(error.filename or file, error.lineno or 1)
        raise ArgumentError(f"{what}: SyntaxError: {error.msg}", None, where) from None
    except (Exception, SystemExit) as error:
        lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == file]
        location = Location(file, lines[-1] or 1) if lines else None
        raise ArgumentError(f"{what}: {type(error).__name__}: {error}", None, location) from None


def _from_file(file: str, name: str) -> Callable[..., Any]:
    file = str(user_path(file))
    try:
        source = Path(file).read_bytes()
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot read {file}: {getattr(error, 'strerror', error)}") from None
    module = sys.modules["__workload__"] = ModuleType("__workload__")
    module.__file__ = file
    sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
    with _users_code(f"{file} failed", file):
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        own = [
            key for key, x in vars(module).items() if getattr(x, "__module__", 0) == module.__name__
        ]
        raise ArgumentError(
            f"{file} has no function {name!r}", _suggest(name, own) if own else None
        )
    return function


def literal(word: str) -> Any:
    try:
        return ast.literal_eval(word)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return word


def _usage(workload: str, signature: inspect.Signature) -> str:
    words = [
        name.upper() if each.default is each.empty else f"[{name.upper()}={each.default}]"
        for name, each in signature.parameters.items()
    ]
    return " ".join([workload, *words])


def describe_workloads() -> list[str]:
    """The built-in workloads, each with its arguments."""
    return [_usage(name, inspect.signature(function)) for name, function in WORKLOADS.items()]


def load_workload(
    workload: str,
    words: Sequence[str] = (),
    target: Any = None,
    sizes: Mapping[Var | str, float] | None = None,
) -> Problem:
    """The problem that a workload gives for `words`, which are Python literals or else strings."""
    file, colon, name = workload.rpartition(":")
    if colon:
        function = _from_file(file, name)
    elif workload in WORKLOADS:
        function = WORKLOADS[workload]
    elif workload.endswith(".py"):
        raise ArgumentError(f"{workload} names no function", f"write {workload}:FUNCTION")
    else:
        remedy = _suggest(workload, [*WORKLOADS, "FILE.py:FUNCTION"])
        raise ArgumentError(f"there is no workload {workload!r}", remedy)
    values = [literal(word) for word in words]
    label = " ".join([workload, *words])
    with _users_code(f"{label} failed", file):
        signature = inspect.signature(function)
        usage = f"write {_usage(workload, signature)}"
        try:
            bound = signature.bind(*values)
        except TypeError as error:
            raise ArgumentError(f"{workload}: {error}", usage) from None
        if not colon:
            if wrong := [value for value in values if type(value) is not int]:
                raise ArgumentError(f"{workload} takes integers, not {wrong[0]!r}", usage)
            bound.apply_defaults()
            label = " ".join([workload, *map(str, bound.args)])
        tensors = function(*values)
    if not (
        isinstance(tensors, list | tuple)
        and all(isinstance(each, Tensor | Var) for each in tensors)
        and split_arguments(tensors)[1]
    ):
        raise ArgumentError(
            f"{workload} returned {tensors!r:.200}",
            "return a list of the placeholders and then the tensors computed from them",
        )
    return make_problem(*split_arguments(tensors), target, sizes=sizes, name=label)

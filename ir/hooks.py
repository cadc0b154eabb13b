"""Interfaces through which a basic class calls code that is built on top of it.

`a + b` and `repr(a)` must be methods of a node, but they need the modules that construct and
print nodes. So the node's module calls an interface, and the package's `__init__` registers the
provider. A provider is loaded at the first call, and later calls cost one attribute look-up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .dtype import DType
    from .expr import Expr
    from .statement import Function, Statement


class Hooks:
    """A subclass annotates the functions that its provider must have."""

    def provided_by(self, load: Callable[[], object]) -> None:
        self._load = load

    if not TYPE_CHECKING:  # so that mypy still refuses a name that is not annotated

        def __getattr__(self, name):
            if name not in type(self).__annotations__:
                raise AttributeError(name)
            vars(self)[name] = function = getattr(self._load(), name)
            return function


class _Operators(Hooks):
    overloaded: Callable[[str, Sequence[Any]], Expr]
    cast: Callable[[Any, Any], Expr]


class _TensorOperators(Hooks):
    tensor_operator: Callable[[str, Sequence[Any]], Any]
    tensor_cast: Callable[[Any, Any], Any]


class _ComplexArithmetic(Hooks):
    ComplexValue: Callable[[Any, Any], Expr]
    cast: Callable[[Any, DType], Expr]
    promote: Callable[..., list[Expr]]
    binary: Callable[[str, Any, Any], Expr]
    function: Callable[..., Expr]
    select: Callable[[Expr, Any, Any, str], Expr]


class _Printing(Hooks):
    format_expression: Callable[[Expr], str]
    format_statement: Callable[[Statement], str]
    format_function: Callable[[Function, bool], str]


scalar_operators = _Operators()
tensor_operators = _TensorOperators()
complex_arithmetic = _ComplexArithmetic()
printing = _Printing()

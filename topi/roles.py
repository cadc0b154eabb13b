"""What each argument of an operator is when the operator is called on arrays.

By default an array becomes a tensor, and any other value is compiled in as a constant. An operator
declares its exceptions with `@roles`, which also marks it as an operator.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ..ir.errors import InternalError

Operator = TypeVar("Operator", bound=Callable[..., Any])


class Roles(NamedTuple):
    operands: frozenset[str]
    scalars: frozenset[str]
    attributes: frozenset[str]
    compares: bool


_declared: dict[Callable[..., Any], Roles] = {}


def roles(
    *, operands: str = "", scalars: str = "", attributes: str = "", compares: bool = False
) -> Callable[[Operator], Operator]:
    """Each string lists names of parameters.

    - `operands`: a number is an argument of the kernel, so a new value needs no new kernel. It
      takes its dtype from the arrays among the operands, by NumPy's rule.
    - `scalars`: a number is an argument of the kernel too, and the operator converts it.
    - `attributes`: an array is a constant, as in `reshape(a, np.array([2, 3]))`.
    - `compares`: the operands are only compared, so an integer may lie beyond their dtype.
    """
    groups = [frozenset(names.split()) for names in (operands, scalars, attributes)]

    def declare(function: Operator) -> Operator:
        code = function.__code__
        parameters = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        for group in groups:
            if unknown := group - parameters:
                raise InternalError(
                    f"{function.__name__} has no parameter {min(unknown)!r}, or gives it two roles"
                )
            parameters -= group
        _declared[function] = Roles(groups[0], groups[1], groups[2], compares)
        return function

    return declare


def roles_of(function: Callable[..., Any]) -> Roles | None:
    """None for a function that is not an operator."""
    return _declared.get(function)

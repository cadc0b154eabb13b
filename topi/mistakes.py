"""Making a mistake in any call of an operator name the operator and its arguments.

`Operands` does that for what an operator checks itself. The other mistakes come to light deep in
an expression, where neither is known.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import reprlib
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..ir.errors import ExpressionError
from ..ir.expr import Expr
from ..ir.requirements import requiring
from ..ir.tensor import Tensor
from ..runtime.nd import is_array

# By a parameter's annotation: what to call its values, and their types.
SCALARS: dict[str, tuple[str, Any]] = {
    "int": ("an integer", (int, np.integer, Expr)),
    "float": ("a number", (int, float, np.number, Expr)),
    "bool": ("True or False", (int, np.bool_)),
    "str": ("a string", str),
}
# What Python raises where a definition works on an argument of the wrong kind.
_SYMPTOMS = (TypeError, ValueError, AttributeError, ZeroDivisionError)
_CALL = "  given: "
_MOST_LISTED = 8


def _shown(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
    if isinstance(value, list | tuple) and any(isinstance(each, Tensor) for each in value):
        more = ", ..." * (len(value) > _MOST_LISTED)
        return f"[{', '.join(map(_shown, value[:_MOST_LISTED]))}{more}]"
    return "an array" if is_array(value) else reprlib.repr(value)


def _misfit(signature: inspect.Signature, given: Mapping[str, Any]) -> str | None:
    """What is wrong with the first argument that its parameter's annotation rules out."""
    for role, value in given.items():
        parameter = signature.parameters[role]
        kinds = {**SCALARS, "Tensor": ("a tensor", Tensor)}
        wanted, types = kinds.get(parameter.annotation, ("", object))
        if parameter.kind is not parameter.VAR_POSITIONAL and not isinstance(value, types):
            return f"{role} must be {wanted}, not {_shown(value)}"
    return None


def _is_ours(error: Exception) -> bool:
    """False if the error came from a function that the user passed."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith("tilewright.")


def explaining(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, whose errors start with `name` and list what it was given.

    Its results keep its rules for symbolic extents, whose breach shows only when a kernel runs.
    """
    checked = requiring(function)

    @functools.wraps(function)
    def definition(*arguments: Any, **keywords: Any) -> Any:
        try:
            return checked(*arguments, **keywords)
        except (ExpressionError, *_SYMPTOMS) as error:
            signature, given = inspect.signature(function), None
            with contextlib.suppress(TypeError):  # then Python's own message is the clearest
                given = signature.bind(*arguments, **keywords).arguments
            if given is None or not _is_ours(error):
                raise
            if isinstance(error, ExpressionError):
                _reword(error, name, given)
                raise
            refusal = ExpressionError(_misfit(signature, given) or str(error))
            _reword(refusal, name, given)
            raise refusal from error

    return definition


def _reword(error: ExpressionError, name: str, given: Mapping[str, Any]) -> None:
    # An operator that this one calls has given its own name, and arguments that the user never saw.
    first, *details = (line for line in str(error).split("\n") if not line.startswith(_CALL))
    opening = re.match(rf"(?:\w+\.)?{name}\b", first)
    reason = first if opening else f"{name}: " + re.sub(r"^[\w.]+: ", "", first)
    if not opening or " has the shape" not in reason:
        details.insert(0, _CALL + ", ".join(f"{x}={_shown(value)}" for x, value in given.items()))
    error.args = ("\n".join([reason, *details]),)

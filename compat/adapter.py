"""Turning a function of tensors into an op that also takes arrays, lists and numbers.

A parameter's annotation says what the function gets:

    Tensor            a tensor. Numbers and lists take the dtype of the op's first such operand,
                      unless they are of a higher kind.
    Indices           a tensor whose dtype is its own: integers are int32 by default.
    Sequence[Tensor]  a list of tensors; likewise Sequence[Indices]. Any may be `| None`.
    Known             a value that is known at trace time, with its dtype.
    anything else     a value that is known at trace time. Arrays arrive as numbers or nested lists,
                      bytes as str, and TensorFlow's dtypes as their names.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from .. import te
from ..driver.arrays import is_array, on_host, view
from ..driver.eager.jit import on_arrays
from ..driver.eager.tracing import Options
from ..driver.reference.evaluate import evaluate
from ..ir import operators
from ..ir.dtype import as_dtype
from ..ir.errors import ArgumentError, Error, ExpressionValueError, user_location
from ..ir.expr import Expr, constant
from ..ir.tensor import Tensor
from ..runtime.masks import unmasked
from ..topi.mistakes import SCALARS, explaining
from ..topi.stages import stage
from ..topi.utils import get_const_tuple, ravel_index

Indices: TypeAlias = Tensor
Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_CONSTANTS = 4096  # the elements of an array that may become part of an expression
_FITS_EVERY_FLOAT = 65504
_KINDS = {"b": 0, "i": 1, "u": 1, "c": 3}  # floats, whose bfloat16 has a kind of its own, are 2
_DEFAULT_DTYPES = ("bool", "int32", "float32", "complex128")


class Known(NamedTuple):
    """A number or nested lists of them, and the dtype that they have or would take.

    Lists cannot show the extents that follow an empty one, so the shape comes with them.
    """

    value: Any
    dtype: str
    shape: tuple[int, ...]


def _refuse(name: str, reason: str, remedy: str | None = None) -> ArgumentError:
    return ArgumentError(f"{name}: {reason}", remedy, user_location())


def _plain(name: str, role: str, value: Any) -> Any:
    """A value that is known at trace time, made of Python's own types."""
    if value is None or isinstance(value, str | int | type | Expr):
        return value
    if isinstance(value, Tensor):
        with contextlib.suppress(Error):  # it needs no input if it is, say, a static `Shape`
            return evaluate([], value)().tolist()
        reason = f"{role} is a tensor, but must be known when the op is traced"
        raise _refuse(name, reason, "give a number, a list or an array")
    if isinstance(value, list | tuple):
        return [_plain(name, role, each) for each in value]
    if isinstance(value, np.generic) or is_array(value):
        return (value if isinstance(value, np.generic) else on_host(value)).tolist()
    if hasattr(value, "as_numpy_dtype"):
        return value.name
    return value.decode() if isinstance(value, bytes) else value


def _has_dtype(value: Any) -> bool:
    return isinstance(value, (np.ndarray, Tensor, Expr, np.generic)) or is_array(value)


def _numpy_dtype(value: Any) -> np.dtype[Any]:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype
    own = value if isinstance(value, Tensor | Expr) else view(value, "an argument")
    return as_dtype(own.dtype).numpy


def _operand(name: str, role: str, value: Any, model: Any = None) -> Any:
    """A tensor, an expression or an array. Numbers follow the dtype of `model` if they can."""
    if isinstance(value, np.generic):
        return np.asarray(value)
    is_beside_floats = type(model) is np.ndarray and model.dtype.kind == "f"
    if type(value) is float and is_beside_floats and abs(value) < _FITS_EVERY_FLOAT:
        return np.asarray(value, model.dtype)  # an optimizer has many such settings in each call
    if value is None or _has_dtype(value):
        return value
    try:
        given = unmasked(value, f"{name}: {role}")
        if given.dtype.kind in "OSU":
            raise ValueError("it holds something else than numbers of up to 64 bits")
        kind = _KINDS.get(given.dtype.kind, 2) if given.size else 1
        dtype = None if model is None else _numpy_dtype(model)
        if dtype is None or _KINDS.get(dtype.kind, 2) < kind:
            is_long = kind == 1 and (given != given.astype(np.int32)).any()
            dtype = given.dtype if is_long else np.dtype(_DEFAULT_DTYPES[kind])
        with np.errstate(over="ignore"):
            return np.asarray(value, dtype)
    except (ValueError, OverflowError) as error:
        raise _refuse(name, f"{role} cannot be made a tensor: {error}") from None


def constant_tensor(name: str, array: Any) -> Tensor:
    """A tensor whose elements are written into its expression."""
    dtype, flat = as_dtype(array.dtype), array.ravel()
    if flat.tobytes() == flat[:1].tobytes() * flat.size:
        flat = flat[:1]
    if flat.size > _MOST_CONSTANTS:
        raise ExpressionValueError(
            f"{name} has {flat.size} elements, and an expression holds {_MOST_CONSTANTS} at most",
            "use a placeholder, and give the array to `tw.compile` among its `constants`",
        )

    def element(indices: list[Any]) -> Expr:
        place = operators.as_expr(ravel_index(indices, array.shape))
        pieces: list[Expr] = [constant(dtype, each) for each in flat.tolist() or [0]]
        while len(pieces) > 1:
            is_odd, place = (place % 2).equal(1), place // 2
            pairs = zip(pieces[::2], pieces[1::2], strict=False)
            joined = [operators.select(is_odd, odd, even) for even, odd in pairs]
            pieces = joined + pieces[2 * len(joined) :]
        return pieces[0]

    return stage(array.shape, element, name)


def _as_tensor(role: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_as_tensor(role, each) for each in value]
    if isinstance(value, Expr):
        return te.compute((), lambda: value, role)
    is_ready = value is None or isinstance(value, Tensor)
    return value if is_ready else constant_tensor(role, on_host(value))


class _Parameters:
    """What an op's annotations say about its arguments."""

    def __init__(self, function: Callable[..., Any]):
        self.name, self.signature = function.__name__, inspect.signature(function)
        parameters = self.signature.parameters.values()
        self.kinds = {x.name: str(x.annotation).removesuffix(" | None") for x in parameters}
        self.required = {x.name for x in parameters if x.default is x.empty}
        self.following = self._of_kind("Tensor", "Sequence[Tensor]")
        self.lists = self._of_kind("Sequence[Tensor]", "Sequence[Indices]")
        self.operands = {*self.following, *self.lists, *self._of_kind("Indices")}

    def _of_kind(self, *kinds: str) -> list[str]:
        return [role for role, kind in self.kinds.items() if kind in kinds]

    def bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        if arguments or not self.required <= keywords.keys() <= self.kinds.keys():
            try:
                keywords = dict(self.signature.bind(*arguments, **keywords).arguments)
            except TypeError as error:
                raise _refuse(self.name, str(error)) from None
        for role in self.lists:
            if not isinstance(keywords.get(role, []), list | tuple):
                raise _refuse(self.name, f"{role} must be a list of tensors or arrays")
        model = next(filter(_has_dtype, self.among(keywords, self.following)), None)
        if model is None and float in map(type, self.among(keywords, self.following)):
            model = np.float32(0)
        given: dict[str, Any] = {}
        for role, value in keywords.items():
            if value is None:  # as in TensorFlow, this asks for the default
                if role in self.required:
                    raise _refuse(self.name, f"{role} cannot be None")
            elif role in self.operands:
                like = model if role in self.following else None
                if role in self.lists:
                    given[role] = [_operand(self.name, role, each, like) for each in value]
                else:
                    given[role] = _operand(self.name, role, value, like)
            elif self.kinds[role] == "Known":
                plain, operand = _plain(self.name, role, value), _operand(self.name, role, value)
                shape = get_const_tuple(getattr(operand, "shape", ()))
                given[role] = Known(plain, _numpy_dtype(operand).name, shape)
            else:
                given[role] = _plain(self.name, role, value)
                wanted, types = SCALARS.get(self.kinds[role], ("", object))
                if not isinstance(given[role], types):
                    raise _refuse(self.name, f"{role} must be {wanted}, not {given[role]!r:.80}")
        return given

    def among(self, given: Mapping[str, Any], roles: Any) -> list[Any]:
        """The arguments for some parameters, with lists of tensors spread out."""
        groups = (given[x] if x in self.lists else [given[x]] for x in roles if x in given)
        return [each for group in groups for each in group]


def op_in(
    package: str,
    table: dict[str, Callable[..., Any]],
    *,
    outputs: str = "",
    sized: Mapping[str, tuple[str, Callable[[Any], Any]]] | None = None,
    finish: Callable[..., Any] | None = None,
) -> Callable[[Function], Function]:
    """Put a function in `table`, which `package` exports. It is left as it is for other ops.

    `outputs` names the fields of a result of several tensors. The other two serve results whose
    shape depends on data. `sized` maps a further parameter, which tensors need, to the operand
    that decides it and a function of that as an array. `finish` takes the arrays that were
    computed, such as a buffer and a count, and gives those that TensorFlow would.
    """

    def register(function: Function) -> Function:
        parameters = _Parameters(function)
        title = parameters.name
        at_once = on_arrays(explaining(title, function), Options(any_shape=True), always=True)
        measures = {x: (of, explaining(title, each)) for x, (of, each) in (sized or {}).items()}
        record: Any = cast(Any, namedtuple)(title, outputs) if outputs else None

        @functools.wraps(function)
        def call(*arguments: Any, name: Any = None, out: Any = None, **keywords: Any) -> Any:
            given = parameters.bind(arguments, keywords)
            for role, (source, measure) in measures.items():
                if role not in given:
                    arrays = parameters.among(given, [source])
                    if not all(map(is_array, arrays)):
                        reason = f"the shape of the result depends on {source}, which is a tensor"
                        raise _refuse(title, reason, f"give `{role}=`")
                    arrays = [on_host(each) for each in arrays]
                    given[role] = measure(arrays if source in parameters.lists else arrays[0])
            operands = parameters.among(given, parameters.operands)
            if any(isinstance(each, (Tensor, Expr)) for each in operands):
                given |= {x: _as_tensor(x, given[x]) for x in parameters.operands if x in given}
                result = at_once(**given, out=out)
            elif finish is None:
                result = at_once(**given, out=out)
            elif out is None:
                result = finish(*at_once(**given))
            else:
                raise _refuse(title, "it takes no `out`, as the shape of a result depends on data")
            if not isinstance(result, list | tuple):
                return result
            is_record = record is not None and len(result) == len(record._fields)
            return record(*result) if is_record else list(result)

        vars(call).update(finish=finish, sized=sized or {}, operands=parameters.operands)
        call.__module__ = package  # where pickle finds it
        table[title] = call
        return function

    return register

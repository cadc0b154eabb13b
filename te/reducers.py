"""Reducers: sum, min and max, and those that users define."""

from __future__ import annotations

import builtins
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..ir.complex_value import ComplexValue
from ..ir.complex_value import cast as complex_cast
from ..ir.dtype import DType
from ..ir.errors import ExpressionError
from ..ir.expr import TRUE, Expr, Reduce, TensorLoad, Var, constant
from ..ir.literals import in_one_reading
from ..ir.operators import as_condition, as_expr, binary, select, zero
from ..ir.tensor import IterVar, Reducer
from ..ir.traverse import memory_nodes
from .checks import as_list, check_name, check_scope, of_dtype


class CommReducer:
    """A way to fold values, called as `reducer(expr, axis, where=None, init=None)`.

    With a reduce axis, or a list of them, it folds `expr` over the points where `where` holds,
    starting from `init` or else its identity. With expressions, as in `te.max(a, b, c)`, it
    folds those.
    """

    def __init__(self, fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str):
        self._combine = fcombine
        self._identity = fidentity
        self.name = self.__name__ = name

    def __call__(
        self, expr: Any, *others: Any, axis: Any = None, where: Any = None, init: Any = None
    ) -> Any:
        if axis is None and others and _names_axes(others[0]):
            if len(others) > 3:
                raise ExpressionError(f"{self.name} takes a value, axes, where and init, no more")
            defaults = [None, where, init]
            defaults[: len(others)] = others
            axis, where, init = defaults
        elif others and axis is None and where is None and init is None:
            return functools.reduce(self._combine, others, expr)
        elif others or axis is None:
            raise ExpressionError(
                f"{self.name} needs either an axis or two or more values",
                f"write {self.name}(value, axis=k) or {self.name}(a, b)",
            )
        if self is sum and type(expr) is ComplexValue:
            start = None if init is None else complex_cast(init, expr.dtype)
            starts = (None, None) if start is None else (start.real, start.imag)
            parts = zip((expr.real, expr.imag), starts, strict=True)
            return ComplexValue(*(self(x, axis=axis, where=where, init=y) for x, y in parts))
        is_tuple = isinstance(expr, list | tuple)
        where, *source = in_one_reading([where, *as_list(expr)])
        results = self._reduce(list(map(as_expr, source)), is_tuple, axis, where, init)
        return tuple(results) if len(results) > 1 else results[0]

    def _reduce(
        self, source: Sequence[Expr], is_tuple: bool, axis: Any, where: Any, init: Any
    ) -> Sequence[Expr]:
        axes = _check_axes(as_list(axis), self.name)
        dtypes = [value.dtype for value in source]
        reducer = self.instantiate(dtypes, is_tuple)
        condition = TRUE if where is None else as_condition(where)
        if condition.dtype.lanes > 1:
            raise ExpressionError(f"the `where` of {self.name} must be a scalar condition")
        start = [] if init is None else matching(init, dtypes, f"the init of {self.name}")
        if axes:
            return [Reduce(reducer, source, axes, condition, start, n) for n in range(len(source))]
        start = start or list(reducer.identity_element)
        pairs = zip(reducer.combine(start, source), start, strict=True)
        return [select(condition, folded, first, "if_then_else") for folded, first in pairs]

    def instantiate(self, dtypes: Sequence[DType], is_tuple: bool) -> Reducer:
        """The reducer for values of `dtypes`, which the user's functions see as a tuple or not."""
        try:
            inspect.signature(self._identity).bind(*dtypes)
        except TypeError:
            raise ExpressionError(
                f"{self.name} got {len(dtypes)} values, but its identity takes another number"
            ) from None
        lhs, rhs = (
            tuple(Var(f"{side}{n}" if is_tuple else side, dtype) for n, dtype in enumerate(dtypes))
            for side in "xy"
        )
        identity = matching(self._identity(*dtypes), dtypes, f"the identity of {self.name}")
        is_tuple = is_tuple and not (len(dtypes) == 1 and self in (sum, min, max))
        combined = self._combine(lhs, rhs) if is_tuple else self._combine(lhs[0], rhs[0])
        result = matching(combined, dtypes, f"the result of {self.name}")
        check_scope([*result, *identity], (), f"the reducer {self.name}")
        if any(isinstance(node, TensorLoad) for node in memory_nodes([*result, *identity])):
            raise ExpressionError(
                f"the reducer {self.name} reads a tensor",
                "pass the element as one of the values to reduce, or as init",
            )
        return Reducer(self.name, lhs, rhs, tuple(result), tuple(identity))

    def __repr__(self) -> str:
        return f"CommReducer({self.name!r})"


def matching(values: Any, dtypes: Sequence[DType], role: str) -> list[Expr]:
    """One value of each dtype."""
    listed = as_list(values)
    if len(listed) != len(dtypes):
        raise ExpressionError(f"{role} has {len(listed)} values, but {len(dtypes)} are needed")
    return [of_dtype(value, dtype, role) for value, dtype in zip(listed, dtypes, strict=True)]


def _names_axes(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(each, IterVar) for each in value) or isinstance(value, list)
    return isinstance(value, IterVar) and value.iter_type == IterVar.CommReduce


def _check_axes(axes: Sequence[Any], name: str) -> Sequence[IterVar]:
    for axis in axes:
        if not isinstance(axis, IterVar) or axis.iter_type != IterVar.CommReduce or not axis.dom:
            raise ExpressionError(
                f"{name} cannot reduce over `{axis!r}`", "make the axis with te.reduce_axis"
            )
    if len(set(axes)) < len(axes):
        raise ExpressionError(f"{name} is given the same axis twice")
    return axes


def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> CommReducer:
    """A reducer that is called like `te.sum`.

    `fcombine(running, next)` takes two values, or two sequences when a tuple is reduced.
    `fidentity` takes the dtype of each value. Values are folded in order, unless `fcombine` is
    shown to be associative and commutative, with an identity that changes nothing.
    """
    if not callable(fcombine) or not callable(fidentity):
        raise ExpressionError("comm_reducer needs two functions: fcombine and fidentity")
    try:
        inspect.signature(fcombine).bind(None, None)
    except TypeError:
        raise ExpressionError("fcombine must take two parameters") from None
    return CommReducer(fcombine, fidentity, check_name(name))


def _extreme(choose: Callable[[Sequence[float]], float]) -> Callable[[DType], Expr]:
    return lambda dtype: constant(
        dtype, choose((-math.inf, math.inf) if dtype.is_float else dtype.limits)
    )


sum = CommReducer(functools.partial(binary, "add"), zero, "sum")
min = CommReducer(functools.partial(binary, "min"), _extreme(builtins.max), "min")
max = CommReducer(functools.partial(binary, "max"), _extreme(builtins.min), "max")
prod = CommReducer(functools.partial(binary, "mul"), lambda dtype: constant(dtype, 1), "prod")
# On bool these three are "all", "any" and parity.
reduce_and = CommReducer(functools.partial(binary, "and"), lambda dtype: ~zero(dtype), "reduce_and")
reduce_or = CommReducer(functools.partial(binary, "or"), zero, "reduce_or")
reduce_xor = CommReducer(functools.partial(binary, "xor"), zero, "reduce_xor")

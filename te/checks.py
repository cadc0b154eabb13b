"""Checks of what users give the front end. Each returns the checked value in its IR form."""

from __future__ import annotations

import math
import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from ..ir.dtype import FLOAT32, DType, as_dtype
from ..ir.errors import ExpressionError, ExpressionValueError
from ..ir.expr import Address, Call, Const, Expr, IntConst, Load, Reduce, Text, Var
from ..ir.literals import is_untyped
from ..ir.operand import Operand
from ..ir.operators import as_expr, cast
from ..ir.semantics import INDEX_LIMIT
from ..ir.tensor import IterVar, Tensor
from ..ir.traverse import post_order

MAXIMUM_RANK = 32

# An axis reaches a body as a plain Var, so only this tells a stray axis from a scalar argument.
_axis_variables: weakref.WeakValueDictionary[int, Var] = weakref.WeakValueDictionary()


def register_local(var: Var) -> Var:
    """Note that `var` has a value only inside the operation or the statement that binds it."""
    _axis_variables[var.serial] = var
    return var


def register_axis(axis: IterVar) -> IterVar:
    register_local(axis.var)
    return axis


def is_axis(var: Var) -> bool:
    return var.serial in _axis_variables


def check_name(name: Any) -> str:
    if not isinstance(name, str):
        raise ExpressionError(f"a name must be a string, not {name!r}")
    return str(name)


def check_attributes(attrs: Any) -> Mapping[str, Any] | None:
    if attrs is not None and not isinstance(attrs, Mapping):
        raise ExpressionError(f"attrs must be a dict, not {attrs!r}")
    return attrs


def element_dtype(dtype: Any, owner: str) -> DType:
    """A dtype that a tensor can hold. None means float32."""
    checked = FLOAT32 if dtype is None else as_dtype(dtype)
    if checked.kind in ("index", "handle", "complex"):
        raise ExpressionValueError(
            f"{owner} cannot hold elements of dtype {checked}", "use a number type or bool"
        )
    return checked


def as_list(value: Any) -> list[Any]:
    """The items of a list or a tuple; anything else is a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def check_tensors(values: Any, role: str) -> list[Tensor]:
    tensors = as_list(values)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise ExpressionError(f"{role} must be tensors, but one is a {type(tensor).__name__}")
    return tensors


def check_integer(value: Any, role: str) -> Expr:
    """A scalar integer. A NumPy integer counts as a Python one."""
    expr = as_expr(int(value) if isinstance(value, np.integer) else value)
    if not expr.dtype.is_integer or expr.dtype.lanes > 1:
        raise ExpressionError(f"{role} must be an integer, but `{expr}` is {expr.dtype}")
    return expr


def check_shape(shape: Any, owner: str) -> list[Expr]:
    """Extents made of constants and variables. One extent alone is a shape of rank 1."""
    if isinstance(shape, np.ndarray):
        shape = shape.tolist()
    if isinstance(shape, str | bytes | Mapping | set) or shape is None:
        raise ExpressionError(f"the shape of {owner} must be a tuple of extents, not {shape!r}")
    if isinstance(shape, Operand) or not isinstance(shape, Iterable):
        shape = [shape]
    extents = []
    for extent in shape:
        extents.append(_check_extent(extent, owner))
        if len(extents) > MAXIMUM_RANK:
            raise ExpressionValueError(f"{owner} has more than {MAXIMUM_RANK} dimensions")
    if math.prod(max(int(each), 1) for each in extents if isinstance(each, Const)) > INDEX_LIMIT:
        raise ExpressionValueError(
            f"the shape {tuple(extents)} of {owner} is too large: the limit is 2**48 elements"
        )
    return extents


def _check_extent(extent: Any, owner: str) -> Expr:
    if isinstance(extent, float | np.floating) and math.isfinite(extent):
        extent = math.trunc(float(extent))  # TVM programs write `N / block` in shapes
    expr = check_integer(extent, f"an extent of {owner}")
    if isinstance(expr, IntConst):
        if expr.value < 0:
            raise ExpressionValueError(f"{owner} has the negative extent {expr.value}")
        return expr if expr.dtype.is_signed and expr.dtype.bits >= 32 else as_expr(expr.value)
    if expr.reads_memory or any(map(is_axis, expr.variables)):
        raise ExpressionError(
            f"the extent `{expr}` of {owner} depends on an axis or on tensor elements",
            "build shapes from numbers and te.var; for a size that depends on data, "
            "use a tensor of fixed capacity and a count",
        )
    return expr


def check_scope(exprs: Iterable[Expr], axes: Collection[Var], role: str) -> None:
    """Refuse a value that uses any axis but `axes`, or that holds a reduction or an effect."""
    exprs = list(exprs)
    for node in post_order(exprs):
        if isinstance(node, Reduce):
            raise ExpressionError(
                f"{role} holds a reduction inside another expression",
                "a reduction must be the whole body of a te.compute: give it one of its own, "
                "and read that tensor here",
            )
        has_effect = isinstance(node, Call) and node.kind == "packed"
        if has_effect or isinstance(node, Load | Address | Text):
            raise ExpressionError(
                f"{role} uses a buffer, a string or a packed call", "use these in te.extern"
            )
    stray = {var for expr in exprs for var in expr.variables if is_axis(var)} - set(axes)
    if stray:
        name = min(stray, key=lambda var: var.serial).name
        raise ExpressionError(
            f"{role} uses the axis {name!r}, which has no value there",
            "reduce over it, as in te.sum(..., axis=...), or use only this operation's own axes",
        )


def of_dtype(value: Any, dtype: DType, role: str) -> Expr:
    """A value that must have `dtype`. A constant is converted, unless an integer cannot hold it."""
    expr = as_expr(value)
    is_convertible = isinstance(expr, Const) and (
        dtype.is_float or bool(cast(expr, dtype.scalar) == expr.value)
    )
    if is_convertible or expr.dtype is dtype.scalar or (dtype.is_float and is_untyped(value)):
        return cast(value, dtype)
    if expr.dtype is not dtype:
        raise ExpressionError(
            f"{role} is {expr.dtype}, but must be {dtype}", f'convert it with astype("{dtype}")'
        )
    return expr

"""Declaring tensors: inputs, and tensors that are a function of their indices."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..ir.complex_tensor import ComplexTensor
from ..ir.complex_value import promote
from ..ir.dtype import as_dtype
from ..ir.errors import ExpressionError
from ..ir.expr import Expr, Reduce, Var
from ..ir.literals import in_one_reading
from ..ir.operation import ComputeOp, Operation, PlaceholderOp
from ..ir.operators import as_expr, is_complex
from ..ir.tensor import IterVar, Tensor
from .axes import axes_for
from .checks import as_list, check_attributes, check_name, check_scope, check_shape, element_dtype
from .tag import resolve_tag


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """An input tensor, of float32 unless `dtype` says otherwise."""
    owner = f"placeholder {check_name(name)!r}"
    if dtype is not None and as_dtype(dtype).is_complex:
        pairs = placeholder([*check_shape(shape, owner), 2], as_dtype(dtype).part, name)
        return ComplexTensor(pairs)
    return PlaceholderOp(name, check_shape(shape, owner), element_dtype(dtype, owner)).output(0)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose element at (i, j, ...) is `fcompute(i, j, ...)`.

    The axes take the names of the function's parameters. A function that returns several values
    gives a tuple of tensors, which share one operation. A complex value gives a complex tensor.
    """
    owner = f"compute {check_name(name)!r}"
    tag, attrs = resolve_tag(tag), check_attributes(attrs)
    axes = axes_for(fcompute, check_shape(shape, owner), owner, varargs_names)
    variables = [axis.var for axis in axes]
    returned = fcompute(*variables)
    if is_complex(returned):
        (value,) = promote(returned)
        if not isinstance(value.real, Reduce):
            returned = [value.real, value.imag]
            return ComplexTensor(*_stage(name, axes, returned, tag, attrs))
        # As two reductions, each part is a plain sum, which the schedules know how to tile.
        imag = compute(shape, lambda *i: fcompute(*i).imag, f"{name}.imag", tag, attrs)
        return ComplexTensor(_stage(name, axes, value.real, tag, attrs), imag)
    return _stage(name, axes, returned, tag, attrs)


def _stage(name: str, axes: Sequence[IterVar], returned: Any, tag: str, attrs: Any) -> Any:
    owner, variables = f"compute {name!r}", [axis.var for axis in axes]
    body = as_body(returned, owner)
    if any(isinstance(value, Reduce) for value in body):
        _check_reduction(body, variables, owner)
    else:
        check_scope(body, variables, f"the body of {owner}")
    return results_of(ComputeOp(name, axes, body, tag, attrs))


def as_body(returned: Any, owner: str) -> list[Expr]:
    """The values that a user's function returned."""
    values = as_list(returned)
    if returned is None or not values:
        raise ExpressionError(f"the function of {owner} returned nothing", "return a value")
    body = [as_expr(value) for value in in_one_reading(values)]
    for value in body:
        element_dtype(value.dtype, owner)
    return body


def results_of(op: Operation) -> Any:
    return op.outputs[0] if op.num_outputs == 1 else op.outputs


def _check_reduction(body: Sequence[Expr], spatial: Sequence[Var], owner: str) -> None:
    first = next(value for value in body if isinstance(value, Reduce))
    is_whole = len(body) == len(first.source) and all(
        isinstance(value, Reduce) and value.combiner is first.combiner and value.value_index == n
        for n, value in enumerate(body)
    )
    if not is_whole:
        raise ExpressionError(
            f"the values of {owner} must be all the results of one reduction, in order",
            "use a te.compute for each reduction, or one te.comm_reducer over a tuple",
        )
    check_scope(first.init, spatial, f"the init of {owner}")
    known = list(spatial)
    for axis in first.axis:
        role = f"the range of axis {axis.name!r} in {owner}"
        check_scope([axis.range.min, axis.range.extent], known, role)
        known.append(axis.var)
    check_scope([*first.source, first.condition], known, f"the body of {owner}")

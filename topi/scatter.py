"""Operators that write at positions which another tensor holds.

Updates apply in row-major order, so of several that replace one element the last stays. An index
out of range raises BoundsError.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .. import te
from ..ir.dtype import INT32
from ..ir.errors import ExpressionValueError
from ..ir.expr import Expr
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from .indexing import fits_within, from_either_end, leading_count
from .operands import Operands, listed
from .reduction import product
from .roles import roles
from .stages import by_parts, narrowed, stage, widened
from .summation import IntegerMean, count_of, running_dtype

_REDUCERS = {"update": None, "add": te.sum, "mul": product, "min": te.min, "max": te.max}


def _scattered(
    name: str,
    data: Tensor,
    index: Callable[..., Any],
    updates: Tensor,
    domain: Any,
    mode: str,
    prepare: Callable[[Expr], Expr],
) -> Tensor:
    """`data` with the updates folded in, after `prepare` on the elements of both."""
    if data.dtype.is_complex and mode in ("update", "add"):
        return by_parts(
            lambda x, y: _scattered(name, x, index, y, domain, mode, prepare), data, updates
        )

    def held(value: Any) -> Any:
        return prepare(value.astype(data.dtype))

    result: Tensor = te.scatter(
        data.shape,
        domain,
        index,
        lambda *point: held(updates(*point)),
        _REDUCERS[mode],
        lambda *place: held(data(*place)),
        name=f"T_{name}",
        tag=name,
    )
    return result


def _accumulating(mode: str, most: Any) -> Callable[[Expr], Expr]:
    """What converts an element to the dtype in which `most` updates can be folded into it."""
    if mode == "add":
        return lambda value: value.astype(running_dtype(value.dtype, most))
    return widened if mode == "mul" else lambda value: value


@roles()
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str) -> Tensor:
    """`data` with the slices `data[indices[0, ...], indices[1, ...], ...]` changed by `updates`.

    `mode` is "update", "add", "mul", "min" or "max". Of several updates that replace one element
    the last stays. An index out of range, negative ones included, raises BoundsError.
    """
    operands = Operands("scatter_nd", data=data, indices=indices, updates=updates)
    shape = operands.shape("data")
    operands.choice("mode", mode, _REDUCERS)
    count = leading_count("scatter_nd", indices, shape)
    extents = operands.integers("indices")[1:]
    domain = [*extents, *shape[count:]]
    operands.expect("updates", domain)

    def index(*point: Any) -> list[Any]:
        return [*(indices(n, *point[: len(extents)]) for n in range(count)), *point[len(extents) :]]

    held = _accumulating(mode, count_of(extents))
    return narrowed(_scattered("scatter_nd", data, index, updates, domain, mode, held), data.dtype)


@roles(attributes="axis")
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "update"
) -> Tensor:
    """`data` changed by each element of `updates`, at the same place but its index on `axis`.

    `reduction` is "update", "add", "mul", "min", "max" or "mean", which averages an element with
    its updates. Of several updates that replace one element the last stays. A negative index
    counts from the end, and one out of range raises BoundsError.
    """
    name = "scatter_elements"
    operands = Operands(name, data=data, indices=indices, updates=updates)
    shape = operands.shape("data")
    operands.choice("reduction", reduction, [*_REDUCERS, "mean"])
    at = operands.axis("axis", axis, len(shape))
    domain = fits_within(name, indices, shape, at)
    operands.expect("updates", domain)

    def index(*point: Any) -> list[Any]:
        return [*point[:at], from_either_end(indices(*point), shape[at]), *point[at + 1 :]]

    mode, most = "add" if reduction == "mean" else reduction, exact(domain[at])
    folded = partial(_scattered, name, data, index, updates, domain, mode)
    if reduction != "mean":
        return narrowed(folded(_accumulating(mode, most)), data.dtype)
    operands.fits("a count", most + 1, INT32)
    counts = te.scatter(shape, domain, index, 1, te.sum, 1, name=f"{name}_count")
    if not data.dtype.part.is_float:
        means = IntegerMean(operands, data.dtype, most + 1, folded)
        return stage(shape, lambda i: means(i, counts(i), rounds_down=True), f"T_{name}_mean")
    totals = folded(_accumulating(mode, most))
    return stage(shape, lambda i: te.div(totals(i), counts(i)).astype(data.dtype), f"T_{name}_mean")


@roles(attributes="output_shape")
def sparse_to_dense(
    sparse_indices: Tensor, output_shape: Any, sparse_values: Tensor, default_value: Any = 0
) -> Tensor:
    """A tensor of `default_value`, with `sparse_values` at `sparse_indices`.

    The indices are a matrix with a row of coordinates for each value; for a vector as the result,
    also a vector or a scalar. One value of rank 0 serves them all. Of equal indices the last
    counts, and one out of range raises BoundsError.
    """
    name, shape = "sparse_to_dense", listed(output_shape)
    operands = Operands(
        name,
        sparse_indices=sparse_indices,
        sparse_values=sparse_values,
        default_value=default_value,
    )
    extents = operands.integers("sparse_indices")
    if len(extents) < 2 and len(shape) != 1:
        raise ExpressionValueError(
            f"{name}: sparse_indices of shape {extents} cannot index {shape}"
        )
    if len(extents) >= 2:
        operands.same_shape("sparse_indices", extents, [extents[0], len(shape)])
    count = extents[0] if extents else 1
    given = operands.shape("sparse_values")
    operands.same_shape("sparse_values", given, [count] if given else [])
    result: Tensor = te.scatter(
        shape,
        [count],
        lambda n: [sparse_indices([n, axis][: len(extents)]) for axis in range(len(shape))],
        lambda n: sparse_values([n] * len(given)),
        init=operands.scalar("default_value", sparse_values.dtype),
        name=f"T_{name}",
    )
    return result


@roles()
def invert_permutation(data: Tensor) -> Tensor:
    """The vector that has i at `data[i]`. An element out of range raises BoundsError."""
    operands = Operands("invert_permutation", data=data)
    shape = operands.integers("data", 1)
    operands.fits("a position", shape[0] - 1, data.dtype)
    inverse: Tensor = te.scatter(
        shape, shape, data, lambda i: i.astype(data.dtype), name="T_invert_permutation"
    )
    return inverse

"""Operators that make a tensor from numbers, shapes or coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import te
from ..ir import operators
from ..ir.dtype import FLOAT64, INT32, INT64, as_dtype
from ..ir.errors import ExpressionValueError
from ..ir.expr import Const, Expr, Var
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from . import tag
from .operands import Operands, listed
from .roles import roles
from .stages import picked, stage
from .summation import count_of
from .utils import prod


@roles(attributes="shape")
def full(shape: Any, dtype: Any, fill_value: Any) -> Tensor:
    """A tensor of `shape` and `dtype` in which every element is `fill_value`."""
    value = Operands("full", fill_value=fill_value).scalar("fill_value", dtype)
    return stage(listed(shape), lambda _: value, "T_full", tag.ELEMWISE)


@roles(operands="x fill_value")
def full_like(x: Tensor, fill_value: Any) -> Tensor:
    """A tensor with the shape and dtype of x in which every element is `fill_value`."""
    return full(Operands("full_like", x=x).shape("x"), x.dtype, fill_value)


@roles()
def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = "float32") -> Tensor:
    """An n by m matrix, square by default, of zeros with ones on the diagonal k above the main."""
    return stage([n, n if m is None else m], lambda i: i[1].equal(i[0] + k).astype(dtype), "T_eye")


@roles()
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = "float32") -> Tensor:
    """The values start, start + step, ... that come before `stop`. One bound alone is `stop`."""
    given = (0, start, step) if stop is None else (start, stop, step)
    is_whole = all(operators.as_expr(each).dtype.is_integer for each in given)
    first, last, stride = (operators.cast(each, INT64 if is_whole else FLOAT64) for each in given)
    constants = [each.value for each in (first, last, stride) if isinstance(each, Const)]
    if (isinstance(stride, Const) and not stride.value) or not all(map(math.isfinite, constants)):
        raise ExpressionValueError(f"arange cannot go from {first} to {last} in steps of {stride}")
    is_symbolic = is_whole and len(constants) < 3
    if is_symbolic:
        first, last, stride = map(operators.as_expr, given)
    count = -((first - last) // stride) if is_whole else te.ceil((last - first) / stride)
    length = te.max(count, 0)
    if isinstance(length, Const):
        length = int(length)
    elif not is_whole:
        length = length.astype(INT64)
    operands = Operands("arange")
    if is_whole:
        start, step = exact(first), exact(stride)
        operands.require(step != 0, f"it cannot go from {first} to {last} in steps of 0")
    if is_whole and as_dtype(dtype).is_integer and as_dtype(dtype).bits < 64:
        least, greatest = as_dtype(dtype).limits
        for end in (start, start + (exact(length) - 1) * step):
            fits = (exact(length) == 0) | ((least <= end) & (end <= greatest))
            operands.require(fits, f"{dtype} cannot hold the values from {first} to {last}")
    if is_symbolic and as_dtype(dtype) is not INT32:
        return stage([length], lambda i: (start + exact(i[0]) * step).astype(dtype), "T_arange")
    # Narrower arithmetic is faster, and serves where no value can leave it.
    if is_whole and len(constants) == 3 and max(map(abs, constants)) <= INT32.limits[1]:
        first, stride = first.astype(INT32), stride.astype(INT32)
    return stage([length], lambda i: (first + i[0] * stride).astype(dtype), "T_arange")


@roles()
def meshgrid(a_tuple: Sequence[Tensor], indexing: str) -> list[Tensor]:
    """For each vector or scalar, its coordinate at every point of the grid that they all span.

    With `indexing="ij"` vector n runs along dimension n; with "xy" the first two change places.
    """
    operands = Operands("meshgrid", a_tuple=a_tuple)
    shapes = operands.shapes("a_tuple")
    if max(map(len, shapes)) > 1:
        raise ExpressionValueError(f"meshgrid needs vectors or scalars, not the shapes {shapes}")
    axes = list(range(len(shapes)))
    if operands.choice("indexing", indexing, ("ij", "xy")) == "xy":
        axes[:2] = axes[1::-1]
    grid = [prod(shapes[axis]) for axis in axes]
    return [
        stage(grid, lambda i: vector([i[axis]] * vector.ndim), "T_meshgrid")
        for vector, axis in zip(a_tuple, axes, strict=True)
    ]


@roles(attributes="axis")
def one_hot(
    indices: Tensor, on_value: Any, off_value: Any, depth: Any, axis: int, dtype: Any
) -> Tensor:
    """A new dimension of `depth` at `axis`: `on_value` at each index, `off_value` elsewhere.

    An index outside range(depth) turns nothing on.
    """
    operands = Operands("one_hot", indices=indices, on_value=on_value, off_value=off_value)
    extents = operands.shape("indices")
    at = operands.axis("axis", axis, len(extents) + 1)
    on = operands.scalar("on_value", dtype)
    off = operands.scalar("off_value", dtype)

    def element(i: list[Var]) -> Expr:
        return operators.select(indices(*i[:at], *i[at + 1 :]).equal(i[at]), on, off)

    return stage([*extents[:at], depth, *extents[at:]], element, "T_one_hot")


@roles()
def shape(array: Tensor, dtype: Any = "int32") -> Tensor:
    """The extents of `array`, as a vector."""
    operands = Operands("shape", array=array)
    for extent in operands.shape("array"):
        if not as_dtype(dtype).is_float:
            operands.fits("an extent", extent, dtype)
    extents = [operators.cast(exact(extent), dtype) for extent in array.shape]
    options = extents or [operators.zero(as_dtype(dtype))]
    return stage([len(extents)], lambda i: picked(i[0], options), "T_shape")


@roles()
def ndarray_size(array: Tensor, dtype: Any = "int32") -> Tensor:
    """The number of elements of `array`, as a tensor of rank 0."""
    operands = Operands("ndarray_size", array=array)
    size = count_of(operands.shape("array"))
    if not as_dtype(dtype).is_float:
        operands.fits("the size", size, dtype)
    return stage([], lambda _: operators.cast(size, dtype), "T_ndarray_size")

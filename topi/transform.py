"""Operators that change the shape of a tensor, or move its elements in a fixed pattern."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Sequence
from typing import Any

from .. import te
from ..ir import operators
from ..ir.errors import ExpressionValueError
from ..ir.expr import Expr, Var
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from ..te.checks import MAXIMUM_RANK
from .operands import Operands, listed
from .roles import roles
from .slicing import strided_slice
from .stages import stage
from .utils import equal_const_int, get_const_int, get_const_tuple, prod, ravel_index

# TVM programs take the operator `unravel_index` from this module.
from .utils import unravel_index as unravel


@roles(attributes="axes")
def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """Dimension n of the result is dimension `axes[n]` of `a`. By default they are reversed."""
    operands = Operands("transpose", a=a)
    shape = operands.shape("a")
    order = operands.axes("axes", axes, a.ndim)[:: -1 if axes is None else 1]
    if len(order) != a.ndim:
        raise operands.refuse(f"{axes} does not list all {a.ndim} dimensions")
    return stage(
        [shape[axis] for axis in order],
        lambda indices: a([indices[order.index(axis)] for axis in range(a.ndim)]),
        "T_transpose",
    )


@roles(attributes="axis")
def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    """`a` with dimensions of extent 1 inserted at `axis`."""
    operands = Operands("expand_dims", a=a)
    shape = operands.shape("a")
    at, count = operands.axis("axis", axis, a.ndim + 1), get_const_int(num_newaxis)
    if not 0 <= count <= MAXIMUM_RANK:
        raise ExpressionValueError(f"expand_dims cannot insert {count} dimensions")
    expanded = [*shape[:at], *[1] * count, *shape[at:]]
    return stage(expanded, lambda i: a(*i[:at], *i[at + count :]), "T_expand_dims")


@roles(attributes="axis")
def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    """`a` without the given dimensions of extent 1; by default, without all of them."""
    operands = Operands("squeeze", a=a)
    shape = operands.shape("a")
    ones = [position for position, extent in enumerate(shape) if equal_const_int(extent, 1)]
    dropped = ones if axis is None else operands.axes("axis", axis, a.ndim)
    for each in dropped:
        operands.require(exact(shape[each]) == 1, f"the extent of axis {axis} in {shape} is not 1")
    kept = [position for position in range(a.ndim) if position not in dropped]
    return stage(
        [shape[position] for position in kept],
        lambda i: a([i[kept.index(each)] if each in kept else 0 for each in range(a.ndim)]),
        "T_squeeze",
    )


@roles(attributes="newshape")
def reshape(a: Tensor, newshape: Any) -> Tensor:
    """The elements of `a`, in row-major order, in another shape. One extent may be -1."""
    operands = Operands("reshape", a=a)
    shape, target = operands.shape("a"), list(get_const_tuple(listed(newshape)))
    size = prod(shape)
    unknown = [position for position, extent in enumerate(target) if equal_const_int(extent, -1)]
    if len(unknown) == 1:
        rest = prod(extent for position, extent in enumerate(target) if position != unknown[0])
        if not equal_const_int(rest, 0):
            target[unknown[0]] = size // rest
    operands.require(
        exact(size) == exact(prod(target)), f"the shape {shape} does not fit {newshape}"
    )
    if any(equal_const_int(extent, 0) for extent in shape):
        return stage(target, lambda _: operators.zero(a.dtype), "T_reshape")
    return stage(target, lambda i: a(unravel(ravel_index(i, target), shape)), "T_reshape")


@roles(attributes="axis")
def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    """The tensors, one after another along `axis`."""
    operands = Operands("concatenate", a_tuple=a_tuple)
    shapes = operands.shapes("a_tuple")
    shape = list(shapes[0])
    at = operands.axis("axis", axis, len(shape))
    starts = [0]
    for own in shapes:
        operands.agree("the numbers of dimensions", len(shape), len(own))
        for position, extent in enumerate(own):
            if position == at:
                starts.append(starts[-1] + extent)
            else:
                role = f"the extents of dimension {position}"
                shape[position] = operands.agree(role, shape[position], extent)
    shape[at] = starts[-1]

    def element(indices: list[Var]) -> Expr:
        index = indices[at]
        values = operators.promote(
            *(
                tensor(*indices[:at], index - start, *indices[at + 1 :])
                for tensor, start in zip(a_tuple, starts, strict=False)
            )
        )
        pieces = [
            (start, value)
            for start, value, tensor in zip(starts, values, a_tuple, strict=False)
            if not equal_const_int(tensor.shape[at], 0)
        ] or [(0, operators.zero(values[0].dtype))]
        # Joining neighbours makes a tree, so an element is found in a logarithmic number of tests.
        while len(pieces) > 1:
            joined = [
                (start, te.if_then_else(index < middle, left, right))
                for (start, left), (middle, right) in zip(pieces[::2], pieces[1::2], strict=False)
            ]
            pieces = joined + pieces[2 * len(joined) :]
        return pieces[0][1]

    return stage(shape, element, "T_concat")


@roles(attributes="axis")
def stack(a: Sequence[Tensor], axis: int) -> Tensor:
    """Tensors of one shape, side by side along a new dimension at `axis`."""
    operands = Operands("stack", a=a)
    first, *others = operands.shapes("a")
    for shape in others:
        operands.same_shape("every tensor", shape, first)
    at = operands.axis("axis", axis, len(first) + 1)
    return concatenate([expand_dims(tensor, at) for tensor in a], at)


@roles(attributes="axis")
def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`ary` cut along `axis`: into so many equal parts, or before each of a list of positions."""
    operands = Operands("split", ary=ary)
    shape = operands.shape("ary")
    at = operands.axis("axis", axis, len(shape))
    extent = shape[at]
    if isinstance(indices_or_sections, numbers.Integral | Expr):
        count = get_const_int(indices_or_sections)
        operands.require(
            count >= 1 and exact(extent) % count == 0,
            f"axis {axis} of the shape {shape} has no {count} equal sections",
        )
        cuts = [extent // count * section for section in range(1, count)]
    else:
        cuts = list(get_const_tuple(listed(indices_or_sections)))
    return [
        strided_slice(ary, [start], [stop], axes=[at])
        for start, stop in itertools.pairwise([None, *cuts, None])
    ]


@roles(attributes="axis")
def flip(a: Tensor, axis: Any = 0) -> Tensor:
    """`a` in reverse order along an axis, a list of them, or with None all."""
    operands = Operands("flip", a=a)
    shape, axes = operands.shape("a"), operands.axes("axis", axis, a.ndim)
    return stage(
        shape,
        lambda indices: a([shape[n] - 1 - i if n in axes else i for n, i in enumerate(indices)]),
        "T_flip",
    )


@roles(attributes="axis")
def expand_like(a: Tensor, shape_like: Tensor, axis: Sequence[int]) -> Tensor:
    """`a` in the shape of `shape_like`, repeated along the dimensions in `axis`, which it lacks."""
    operands = Operands("expand_like", a=a, shape_like=shape_like)
    own, shape = operands.shape("a"), operands.shape("shape_like")
    added = operands.axes("axis", axis, len(shape))
    kept = [position for position in range(len(shape)) if position not in added]
    if not kept and len(own) == 1:  # a scalar, held as a vector
        return stage(shape, lambda _: a[0], "T_expand_like")
    operands.same_shape(f"with axis={axis}, a", own, [shape[each] for each in kept])
    return stage(shape, lambda i: a([i[each] for each in kept]), "T_expand_like")


def _counts(name: str, role: str, given: Any) -> tuple[Any, ...]:
    counts = get_const_tuple(listed(given))
    if any(isinstance(count, int) and count < 0 for count in counts):
        raise ExpressionValueError(f"{name}: {role} cannot be negative, as in {given}")
    return counts


@roles(attributes="axis")
def repeat(a: Tensor, repeats: int, axis: int | None) -> Tensor:
    """Each element `repeats` times in a row along `axis`; with None, of the flattened tensor."""
    operands = Operands("repeat", a=a)
    shape = list(operands.shape("a"))
    if axis is None:
        shape, axis = [prod(shape)], 0
        a = reshape(a, shape)
    at, (count,) = operands.axis("axis", axis, a.ndim), _counts("repeat", "repeats", [repeats])
    shape[at] *= count
    return stage(shape, lambda i: a(*i[:at], i[at] // count, *i[at + 1 :]), "T_repeat")


@roles(attributes="reps")
def tile(a: Tensor, reps: Any) -> Tensor:
    """`a` as a whole, `reps[n]` times along dimension n. Shapes are aligned at their ends."""
    operands = Operands("tile", a=a)
    shape, counts = operands.shape("a"), _counts("tile", "reps", reps)
    result = expand_dims(a, 0, max(len(counts) - len(shape), 0))
    # Rows are built first, so that the outer dimensions copy them whole.
    for axis, count in zip(reversed(range(result.ndim)), reversed(counts), strict=False):
        extents = list(get_const_tuple(result.shape))
        period, extents[axis] = extents[axis], extents[axis] * count
        result = stage(
            extents, lambda i: result(*i[:axis], i[axis] % period, *i[axis + 1 :]), "T_tile"
        )
    return result


@roles(attributes="axis window_shape strides")
def sliding_window(data: Tensor, axis: int, window_shape: Any, strides: Any) -> Tensor:
    """Every window of `window_shape`, `strides` apart, over the dimensions from `axis` on.

    The result has the dimensions before `axis`, then those that pick a window, then the window's.
    """
    name = "sliding_window"
    operands = Operands(name, data=data)
    shape = operands.shape("data")
    at = operands.axis("axis", axis, len(shape))
    rank = len(shape) - at
    window = operands.counts("window_shape", window_shape, rank)
    steps = operands.counts("strides", strides, rank)
    counts = [
        (n - size) // step + 1 for n, size, step in zip(shape[at:], window, steps, strict=True)
    ]
    for count in counts:
        operands.require(exact(count) >= 1, f"window_shape {window} does not fit in {shape[at:]}")

    def element(i: list[Var]) -> Expr:
        return data(*i[:at], *(i[at + n] * steps[n] + i[at + rank + n] for n in range(rank)))

    return stage([*shape[:at], *counts, *window], element, "T_sliding_window")

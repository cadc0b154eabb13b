"""Operators that read at positions which another tensor holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import te
from ..ir import operators
from ..ir.broadcast import broadcast_element, broadcast_shape
from ..ir.dtype import INT32, INT64
from ..ir.errors import ExpressionValueError
from ..ir.expr import Expr, Var
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from . import utils
from .operands import Operands, listed
from .roles import roles
from .stages import clamped, picked, stage
from .summation import count_of
from .transform import reshape


def as_position(index: Expr) -> Expr:
    """An index in a signed dtype that can also hold an extent. Floats round toward zero."""
    if index.dtype == "uint64":
        index = te.min(index, (1 << 63) - 1)
    return index.astype(INT32 if index.dtype.bits < 32 or index.dtype is INT32 else INT64)


def from_either_end(index: Expr, extent: Any) -> Expr:
    """A position, where a negative index counts from the end."""
    position = as_position(index)
    return position + operators.select(position < 0, exact(extent), 0)


def leading_count(name: str, indices: Tensor, shape: Sequence[Any]) -> int:
    """How many dimensions of `shape` are addressed by `indices`, whose first dimension says so."""
    extents = Operands(name, indices=indices).shape("indices")
    if not extents or not isinstance(extents[0], int) or extents[0] > len(shape):
        raise ExpressionValueError(
            f"{name}: indices has the shape {extents}, which must begin with a constant number "
            f"of the dimensions in {tuple(shape)}"
        )
    return extents[0]


def fits_within(name: str, indices: Tensor, shape: Sequence[Any], axis: int) -> tuple[Any, ...]:
    """The shape of `indices`, which may exceed `shape` only along `axis`."""
    operands = Operands(name, indices=indices)
    extents = operands.integers("indices")
    reason = f"apart from axis {axis}, indices of shape {extents} must fit in {tuple(shape)}"
    operands.require(len(extents) == len(shape), reason)
    for position, (own, limit) in enumerate(zip(extents, shape, strict=True)):
        operands.require(position == axis or exact(own) <= exact(limit), reason)
    return extents


@roles(attributes="axis")
def take(
    a: Tensor, indices: Tensor, axis: int | None = None, batch_dims: int = 0, mode: str = "clip"
) -> Tensor:
    """The slices of `a` at `indices` along `axis`; with None, elements of the flattened tensor.

    The first `batch_dims` dimensions are shared by `a` and `indices`. An index out of range,
    negative ones included, is clamped by `mode="clip"`, taken modulo the extent by "wrap", and
    raises BoundsError with "fast".
    """
    if isinstance(single := indices, Expr):  # such as the counter of a loop
        indices = stage([], lambda _: single, "T_index")
    operands = Operands("take", a=a, indices=indices)
    shape, extents = operands.shape("a"), operands.shape("indices")
    operands.choice("mode", mode, ("clip", "wrap", "fast"))
    if axis is None:
        shape = (utils.prod(shape),)
        a, axis = a if a.ndim == 1 else reshape(a, shape), 0
    at, shared = operands.axis("axis", axis, len(shape)), utils.get_const_int(batch_dims)
    shared += len(extents) * (shared < 0)
    if not 0 <= shared <= min(at, len(extents)):
        raise ExpressionValueError(
            f"take: batch_dims {batch_dims} exceeds axis {at} or the rank of indices {extents}"
        )
    operands.same_shape("the batch of indices", extents[:shared], shape[:shared])
    after = at + len(extents) - shared

    def element(i: list[Var]) -> Expr:
        given = indices(*i[:shared], *i[at:after])
        position = as_position(given)
        if mode == "clip":
            position = clamped(position, shape[at])
        elif mode == "wrap" and given.dtype == "uint64":
            position = given % operators.cast(shape[at], given.dtype)
        elif mode == "wrap":
            position %= count_of([shape[at]])
        return a(*i[:at], position, *i[after:])

    return stage([*shape[:at], *extents[shared:], *shape[at + 1 :]], element, "T_take")


@roles(attributes="axis")
def gather(data: Tensor, axis: int, indices: Tensor) -> Tensor:
    """For each element of `indices`, that of `data` at the same place but that index on `axis`.

    An index out of range, negative ones included, raises BoundsError.
    """
    operands = Operands("gather", data=data, indices=indices)
    shape = operands.shape("data")
    at = operands.axis("axis", axis, len(shape))
    extents = fits_within("gather", indices, shape, at)
    return stage(extents, lambda i: data(*i[:at], indices(i), *i[at + 1 :]), "T_gather")


@roles()
def gather_nd(a: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """The slices `a[indices[0, ...], indices[1, ...], ...]`.

    The first `batch_dims` dimensions of `a` are not indexed, but run with those of each
    `indices[n]`. Floats round toward zero. An index out of range, negative ones included, raises
    BoundsError.
    """
    operands = Operands("gather_nd", a=a, indices=indices)
    shape, shared = operands.shape("a"), utils.get_const_int(batch_dims)
    count = leading_count("gather_nd", indices, shape[shared:])
    extents = operands.shape("indices")[1:]
    if not 0 <= shared <= len(extents):
        raise operands.refuse(f"batch_dims {shared} does not suit {indices.shape}")
    operands.same_shape("the batch of indices", extents[:shared], shape[:shared])

    def element(i: list[Var]) -> Expr:
        found = [indices(n, *i[: len(extents)]) for n in range(count)]
        if indices.dtype.is_float:
            found = [*map(as_position, found)]
        return a(*i[:shared], *found, *i[len(extents) :])

    return stage([*extents, *shape[shared + count :]], element, "T_gather_nd")


@roles()
def adv_index(data: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """NumPy's `data[indices[0], indices[1], ...]`, where the tensors of indices broadcast.

    A negative index counts from the end, and one out of range raises BoundsError.
    """
    operands = Operands("adv_index", data=data, indices=indices)
    shape, count = operands.shape("data"), len(operands.shapes("indices"))
    if count > len(shape):
        raise ExpressionValueError(f"adv_index: {count} indices are too many for the shape {shape}")
    if not all(each.dtype.is_integer for each in indices):
        raise operands.refuse("indices must be integers")
    extents = broadcast_shape("adv_index", [each.shape for each in indices])

    def element(i: list[Var]) -> Expr:
        found = [broadcast_element(each, i[: len(extents)]) for each in indices]
        return data(*map(from_either_end, found, shape), *i[len(extents) :])

    return stage([*extents, *shape[count:]], element, "T_adv_index")


@roles()
def unravel_index(indices: Tensor, shape: Any) -> Tensor:
    """The coordinates of row-major positions in `shape`, a vector or a list: a row for each axis.

    A position out of range is clamped.
    """
    operands = Operands("unravel_index", indices=indices, shape=shape)
    extents = operands.integers("indices")
    if isinstance(shape, Tensor):
        (rank,) = operands.integers("shape", 1)
        shape = [shape[axis] for axis in range(utils.get_const_int(rank))]
    sizes = [operators.cast(each, INT64) for each in listed(shape)]
    is_narrow = indices.dtype.limits[1] <= INT32.limits[1]
    unsigned = "uint32" if is_narrow else "uint64"
    # An extent beyond every position gives the same coordinates as any other such extent.
    radices = [(te.min(x, 1 << 31) if is_narrow else x).astype(unsigned) for x in sizes]

    def element(i: list[Var]) -> Expr:
        last = utils.prod(sizes) - 1
        # Unsigned, a division needs no corrections.
        given = as_position(indices(i[1:])).astype(INT64)
        position = te.max(te.min(given, last), 0).astype(unsigned)
        digits = utils.unravel_index(position, radices)
        return picked(i[0], digits or [position], "if_then_else").astype(indices.dtype)

    return stage([len(sizes), *extents], element, "T_unravel_index")

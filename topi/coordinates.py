"""Sparse tensors held as a matrix of coordinates, a row for each value."""

from __future__ import annotations

from typing import Any

from .. import te
from ..ir import operators
from ..ir.dtype import INT64
from ..ir.expr import Expr
from ..ir.tensor import Tensor
from .indexing import unravel_index
from .operands import Operands, listed
from .roles import roles
from .scan import cumsum
from .stages import stage
from .utils import get_const_int, get_const_tuple, prod, ravel_index


def _shape(name: str, role: str, given: Any, *wanted: Any) -> tuple[Any, ...]:
    """A shape that the caller gives. An extent that is wanted as None may be anything."""
    shape = get_const_tuple(listed(given))
    Operands(name).same_shape(f"the tensor that {role} describes", shape, wanted)
    return shape


@roles(attributes="new_sparse_indices_shape new_sparse_values_shape empty_row_indicator_shape")
def sparse_fill_empty_rows(
    sparse_indices: Tensor,
    sparse_values: Tensor,
    dense_shape: Tensor,
    default_value: Any,
    new_sparse_indices_shape: Any,
    new_sparse_values_shape: Any,
    empty_row_indicator_shape: Any,
) -> list[Tensor]:
    """Give each row that has no entry one of `default_value`, in its first column.

    The entries must be ordered by row. Returns the int64 coordinates, the values, and an int64
    that is 1 for each row that was empty. The last three arguments are their shapes, and the last
    gives the number of rows. Spare entries are zero, and too few raise BoundsError.
    """
    name = "sparse_fill_empty_rows"
    operands = Operands(
        name,
        sparse_indices=sparse_indices,
        sparse_values=sparse_values,
        dense_shape=dense_shape,
        default_value=default_value,
    )
    count, rank = operands.integers("sparse_indices", 2)
    operands.expect("sparse_values", [count])
    operands.same_shape("dense_shape", operands.integers("dense_shape"), [rank])
    (rows,) = _shape(name, "empty_row_indicator_shape", empty_row_indicator_shape, None)
    (capacity,) = _shape(name, "new_sparse_values_shape", new_sparse_values_shape, None)
    _shape(name, "new_sparse_indices_shape", new_sparse_indices_shape, capacity, rank)
    fill = operands.scalar("default_value", sparse_values.dtype)

    lengths = te.scatter([rows], [count], lambda n: sparse_indices[n, 0], 1, te.sum, name="lengths")
    empty = stage([rows], lambda i: lengths(i).equal(0).astype(INT64), "T_empty_rows")
    added, starts = cumsum(empty, dtype="int32", exclusive=1), cumsum(lengths, exclusive=1)

    def merged(label: str, inner: list[Any], old: Any, new: Any) -> Tensor:
        shape = [capacity, *inner]
        kept = te.scatter(
            shape,
            [count, *inner],
            lambda *i: (i[0] + added[sparse_indices[i[0], 0]], *i[1:]),
            old,
            name=f"{label}_kept",
        )
        result: Tensor = te.scatter(
            shape,
            [rows, *inner],
            lambda *i: (starts[i[0]] + added[i[0]], *i[1:]),
            new,
            init=kept,
            where=lambda *i: empty[i[0]] > 0,
            name=label,
        )
        return result

    coordinates = merged(
        "T_filled_indices",
        [rank],
        lambda n, axis: sparse_indices[n, axis].astype(INT64),
        lambda row, axis: operators.select(axis > 0, 0, row).astype(INT64),
    )
    return [coordinates, merged("T_filled_values", [], sparse_values, fill), empty]


@roles(attributes="new_sparse_indices_shape new_shape_shape")
def sparse_reshape(
    sparse_indices: Tensor,
    prev_shape: Tensor,
    new_shape: Tensor,
    new_sparse_indices_shape: Any,
    new_shape_shape: Any,
) -> list[Tensor]:
    """The coordinates after reshaping from `prev_shape` to `new_shape`, and that shape.

    Both shapes are vectors; one extent of the new may be -1, and is then worked out. The last two
    arguments are the shapes of the two results.
    """
    name = "sparse_reshape"
    operands = Operands(
        name, sparse_indices=sparse_indices, prev_shape=prev_shape, new_shape=new_shape
    )
    count, rank = operands.integers("sparse_indices", 2)
    (new_rank,) = operands.integers("new_shape", 1)
    operands.same_shape("prev_shape", operands.integers("prev_shape"), [rank])
    _shape(name, "new_sparse_indices_shape", new_sparse_indices_shape, count, new_rank)
    _shape(name, "new_shape_shape", new_shape_shape, new_rank)
    old = [prev_shape[axis].astype(INT64) for axis in range(get_const_int(rank))]
    known = prod(te.abs(new_shape[axis]).astype(INT64) for axis in range(get_const_int(new_rank)))

    def extent(i: list[Any]) -> Expr:
        whole = operators.select(new_shape(i) < 0, prod(old) // known, new_shape(i))
        return whole.astype(prev_shape.dtype)

    def position(i: list[Any]) -> Expr:
        coordinates = [sparse_indices(*i, axis).astype(INT64) for axis in range(len(old))]
        return operators.cast(ravel_index(coordinates, old), INT64)

    resolved = stage([new_rank], extent, "T_sparse_reshape_shape")
    rows = unravel_index(stage([count], position, "sparse_positions"), resolved)
    dtype = sparse_indices.dtype
    return [stage([count, new_rank], lambda i: rows(i[::-1]).astype(dtype), f"T_{name}"), resolved]

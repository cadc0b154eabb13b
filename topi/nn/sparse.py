"""Layers with a sparse matrix in CSR form, or in BSR form, which has a dense block for an entry.

The entries of row r are those from `sparse_indptr[r]` up to `sparse_indptr[r + 1]`, and
`sparse_indices` holds their columns. An index out of range raises BoundsError.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import te
from ...ir.expr import Expr, Var
from ...ir.operators import cast
from ...ir.requirements import exact
from ...ir.tensor import Tensor
from ...te import ir_builder
from ..operands import Operands
from ..roles import roles
from ..stages import stage, sum_of_products
from ..summation import product_dtype
from ..utils import prod, ravel_index, unravel_index

# An entry scales this many positions of the dense data at once, which are copied side by side.
_PANEL = 32


def _read_matrix(operands: Operands, ranks: Sequence[int]) -> tuple[Any, Any, Any]:
    """The number of rows of blocks, and the height and width of a block."""
    shape = operands.shape("sparse_data")
    if len(shape) not in ranks:
        raise operands.refuse(f"sparse_data must have {' or '.join(map(str, ranks))} dimensions")
    operands.integers("sparse_indices")
    operands.expect("sparse_indices", shape[:1])
    (offsets,) = operands.integers("sparse_indptr", 1)
    operands.require(exact(offsets) > 0, "sparse_indptr needs an element more than there are rows")
    height, width = (*shape[1:], 1, 1)[:2]
    return offsets - 1, height, width


def _operands(name: str, dense_data: Any, *matrix: Tensor) -> Operands:
    names = ("sparse_data", "sparse_indices", "sparse_indptr")
    return Operands(name, dense_data=dense_data, **dict(zip(names, matrix, strict=True)))


def _apply(operands: Operands, ranks: Sequence[int], axis: int, result_axis: int) -> Tensor:
    """The matrix times `axis` of the dense data. Its rows run along `result_axis`."""
    dense, values, columns, offsets = operands.tensors.values()
    (rows, height, width), shape = _read_matrix(operands, ranks), operands.shape("dense_data")
    operands.quotient(f"axis {axis} of dense_data", shape[axis], "the width of a block", width)
    name, rest = operands.name, [*shape[:axis], *shape[axis + 1 :]]
    count = prod(rest)
    size = min(max(count, 1), _PANEL) if isinstance(count, int) else _PANEL
    panels = (count + (size - 1)) // size

    def line(indices: list[Var]) -> Expr:
        position = indices[0] * size + indices[2]
        others = unravel_index(position, rest)
        value = dense(*others[:axis], indices[1], *others[axis:])
        return te.if_then_else(position < count, value, cast(0, dense.dtype))

    lines = stage([panels, shape[axis], size], line, f"{name}_panels")
    wide = product_dtype(dense.dtype, shape[axis], reuses=True)

    def product(indices: list[Var]) -> Any:
        panel, row, y, lane = indices
        entry = te.reduce_axis((offsets(row), offsets(row + 1)), "entry")
        x = te.reduce_axis((0, width), "c")
        value = lines(panel, columns(entry).astype("int64") * width + x, lane)
        return sum_of_products(values([entry, y, x][: values.ndim]), value, [entry, x], wide)

    blocks = stage([panels, rows, height, size], product, f"{name}_blocks", name)

    def element(indices: list[Var]) -> Expr:
        row = unravel_index(indices.pop(result_axis), [rows, height])
        panel, lane = unravel_index(ravel_index(indices, rest), [panels, size])
        return blocks(panel, *row, lane).astype(dense.dtype)

    return stage([*rest[:result_axis], rows * height, *rest[result_axis:]], element, name)


@roles()
def sparse_dense(
    dense_data: Tensor,
    sparse_data: Tensor,
    sparse_indices: Tensor,
    sparse_indptr: Tensor,
    sparse_lhs: bool = False,
) -> Tensor:
    """dense @ sparse.T, or sparse @ dense.T with `sparse_lhs`.

    `sparse_data` is (entries,) for CSR, and (blocks, height, width) for BSR.
    """
    operands = _operands("sparse_dense", dense_data, sparse_data, sparse_indices, sparse_indptr)
    operands.shape("dense_data", 2)
    return _apply(operands, (1, 3), 1, 0 if sparse_lhs else 1)


@roles()
def sparse_conv2d(
    dense_data: Tensor,
    sparse_data: Tensor,
    sparse_indices: Tensor,
    sparse_indptr: Tensor,
    layout: str = "NHWC",
    kernel_size: int = 1,
) -> Tensor:
    """A 1 x 1 convolution whose kernel is a sparse matrix, (outputs, inputs).

    `sparse_data` is (blocks, height, width), (blocks, height) or (entries,).
    """
    operands = _operands("sparse_conv2d", dense_data, sparse_data, sparse_indices, sparse_indptr)
    operands.shape("dense_data", 4)
    operands.choice("layout", layout, ("NHWC", "NCHW"))
    operands.choice("kernel_size", kernel_size, (1,))
    return _apply(operands, (1, 2, 3), layout.index("C"), layout.index("C"))


@roles()
def sparse_add(
    dense_data: Tensor, sparse_data: Tensor, sparse_indices: Tensor, sparse_indptr: Tensor
) -> Tensor:
    """The sum of a dense matrix and a CSR one, as a dense matrix."""
    operands = _operands("sparse_add", dense_data, sparse_data, sparse_indices, sparse_indptr)
    shape = operands.expect("dense_data", [_read_matrix(operands, (1,))[0], None])

    def body(ins: list[Any], outs: list[Any]) -> Any:
        ib = ir_builder.create()
        dense, values, columns, offsets, total = map(ib.buffer_ptr, [*ins, *outs])
        with ib.for_range(0, shape[0], "row", kind="parallel") as row:
            with ib.for_range(0, shape[1], "column", kind="vectorize") as column:
                total[row, column] = dense[row, column]
            with ib.for_range(offsets[row], offsets[row + 1], "entry") as entry:
                total[row, columns[entry]] += values[entry].astype(dense_data.dtype)
        return ib.get()

    inputs = list(operands.tensors.values())
    result: Tensor = te.extern([shape], inputs, body, operands.name, dense_data.dtype)
    return result


@roles()
def sparse_transpose(
    sparse_data: Tensor, sparse_indices: Tensor, sparse_indptr: Tensor
) -> list[Tensor]:
    """[data, indices, indptr] of the transpose of a square CSR matrix, with sorted rows."""
    matrix = [sparse_data, sparse_indices, sparse_indptr]
    operands = _operands("sparse_transpose", None, *matrix)
    rows, _, _ = _read_matrix(operands, (1,))
    operands.fits("a column", rows - 1, sparse_indices.dtype)
    zero, one = cast(0, sparse_indptr.dtype), cast(1, sparse_indptr.dtype)

    def body(ins: list[Any], outs: list[Any]) -> Any:
        ib = ir_builder.create()
        values, columns, offsets, moved, origins, starts = map(ib.buffer_ptr, [*ins, *outs])
        cursors = ib.allocate(sparse_indptr.dtype, [rows], "cursors")
        with ib.for_range(0, rows, "row") as row:
            cursors[row] = zero
        with ib.for_range(offsets[0], offsets[rows], "entry") as entry:
            cursors[columns[entry]] += one
        starts[0] = zero
        with ib.for_range(0, rows, "row") as row:
            starts[row + 1] = starts[row] + cursors[row]
            cursors[row] = starts[row]
        with ib.for_range(starts[rows], sparse_data.shape[0], "unused") as unused:
            moved[unused] = cast(0, sparse_data.dtype)
            origins[unused] = cast(0, sparse_indices.dtype)
        with (
            ib.for_range(0, rows, "row") as row,
            ib.for_range(offsets[row], offsets[row + 1], "entry") as entry,
        ):
            place = ib.let("place", cursors[columns[entry]])
            cursors[columns[entry]] = place + one
            moved[place] = values[entry]
            origins[place] = row.astype(sparse_indices.dtype)
        return ib.get()

    shapes, dtypes = [x.shape for x in matrix], [x.dtype for x in matrix]
    return list(te.extern(shapes, matrix, body, "sparse_transpose", dtypes))

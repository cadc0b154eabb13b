"""Products with a matrix in compressed sparse row (CSR) form.

The entries of row i are `data[indptr[i]:indptr[i + 1]]`, and `indices` holds their columns. A
position or a column out of range raises BoundsError.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import te
from ..ir.errors import ExpressionError, ExpressionValueError
from ..ir.expr import Expr
from ..ir.operators import common_dtype
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from . import tag
from .operands import Operands, listed
from .roles import roles
from .stages import narrowed, stage, sum_of_products
from .summation import product_dtype
from .utils import get_const_tuple

__all__ = ["CSRMatrix", "csrmm", "csrmv", "dense", "placeholder"]


@dataclass(frozen=True, eq=False)
class CSRMatrix:
    """A sparse matrix of `shape`, as three vectors with the meaning that they have in SciPy."""

    data: Tensor
    indices: Tensor
    indptr: Tensor
    shape: tuple[Any, ...]

    @property
    def dtype(self) -> str:
        return self.data.dtype


def placeholder(
    shape: Any,
    nonzeros: Any = None,
    dtype: Any = None,
    name: str = "placeholder",
    stype: Any = None,
) -> CSRMatrix:
    """A sparse input matrix. List its `data`, `indices` and `indptr` among a kernel's inputs.

    `nonzeros` is the number of entries, by default symbolic. The only `stype` is "csr".
    """
    extents = tuple(listed(shape))
    if len(extents) != 2 or stype not in (None, "csr"):
        raise ExpressionValueError(f'a sparse placeholder is a "csr" matrix, not {stype} {extents}')
    count = te.size_var("nonzeros") if nonzeros is None else nonzeros
    return CSRMatrix(
        te.placeholder([count], dtype, f"{name}_data"),
        te.placeholder([count], "int32", f"{name}_indices"),
        te.placeholder([extents[0] + 1], "int32", f"{name}_indptr"),
        extents,
    )


def _rows_of(name: str, matrix: Any, depth: Any) -> Any:
    if not isinstance(matrix, CSRMatrix):
        raise ExpressionError(
            f"{name} needs a sparse matrix, not a {type(matrix).__name__}",
            "make one with topi.sparse.placeholder",
        )
    rows, columns = get_const_tuple(matrix.shape)
    operands = Operands(name, data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
    entries = operands.shape("data", 1)
    operands.same_shape("indices", operands.integers("indices"), entries)
    operands.same_shape("indptr", operands.integers("indptr"), [rows + 1])
    operands.agree(f"the columns of the sparse {matrix.shape} and the inner extent", columns, depth)
    return rows


def _row_product(matrix: CSRMatrix, row: Any, other: Callable[[Expr], Expr], dtype: Any) -> Any:
    entry = te.reduce_axis((matrix.indptr[row], matrix.indptr[row + 1]), "entry")
    wide = product_dtype(dtype, exact(matrix.shape[1]), reuses=True)
    return sum_of_products(matrix.data[entry], other(matrix.indices[entry]), entry, wide)


def _biased(name: str, total: Tensor, bias: Tensor | None, axis: int, dtype: Any) -> Tensor:
    if bias is None:
        return narrowed(total, dtype)
    operands = Operands(name, total=total, bias=bias)
    ones = [1] * (len(operands.shape("bias")) > 1)
    operands.expect("bias", [operands.shape("total")[axis], *ones])
    return stage(
        total.shape,
        lambda i: (total(i) + bias(i[axis], *[0] * len(ones))).astype(dtype),
        f"T_{name}_bias",
        tag.BROADCAST,
    )


def _left_product(name: str, a: CSRMatrix, b: Tensor, bias: Tensor | None) -> Tensor:
    depth, *columns = Operands(name, b=b).shape("b")
    rows, dtype = _rows_of(name, a, depth), common_dtype(a.data.dtype, b.dtype)
    total = stage(
        [rows, *columns],
        lambda i: _row_product(a, i[0], lambda k: b(k, *i[1:]), dtype),
        f"T_{name}",
        name,
    )
    return _biased(name, total, bias, 0, dtype)


@roles(operands="x y")
def csrmv(a: CSRMatrix, x: Tensor, y: Tensor | None = None) -> Tensor:
    """a @ x + y for a sparse `a`. `x`, like the result, and `y` are vectors or single columns."""
    operands = Operands("csrmv", x=x)
    shape = operands.shape("x")
    operands.same_shape("x", shape, [None, *[1] * (len(shape) > 1)])
    return _left_product("csrmv", a, x, y)


@roles()
def csrmm(a: CSRMatrix, b: Tensor, c: Tensor | None = None) -> Tensor:
    """a @ b for a sparse `a` and a dense matrix `b`, with `c[i]` added to all of row i."""
    Operands("csrmm", b=b).shape("b", 2)
    return _left_product("csrmm", a, b, c)


@roles()
def dense(data: Any, weight: Any, bias: Tensor | None = None) -> Tensor:
    """data @ weight.T + bias, where either `data` or `weight` is sparse."""
    name = "sparse.dense"
    side = 1 if isinstance(data, Tensor) else 0
    matrix, other = (weight, data) if side else (data, weight)
    count, depth = Operands(name, data=data, weight=weight).shape("data" if side else "weight", 2)
    rows, dtype = _rows_of(name, matrix, depth), common_dtype(matrix.data.dtype, other.dtype)
    # With the dense rows innermost, each entry multiplies whole vectors.
    columns = stage([depth, count], lambda i: other(i[::-1]), "sparse_dense_columns")
    total = stage(
        [rows, count],
        lambda i: _row_product(matrix, i[0], lambda k: columns[k, i[1]], dtype),
        "T_sparse_dense",
        "dense",
    )
    if side:
        total = stage([count, rows], lambda i: total(i[::-1]), "T_sparse_dense_rows")
    return _biased(name, total, bias, 1, dtype)

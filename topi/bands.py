"""Diagonals of matrices, and products that have a few terms in a fixed pattern."""

from __future__ import annotations

from typing import Any

from .. import te
from ..ir.expr import Expr, Var
from ..ir.operators import select, zero
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from .operands import Operands, listed
from .roles import roles
from .stages import picked, stage, widened
from .utils import get_const_tuple


@roles(attributes="padding")
def matrix_diag_part(
    data: Tensor, k: Any = 0, padding: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """Diagonal `k` of each matrix, or with a pair, those from k[0] to k[1].

    They are laid out as `matrix_set_diag` takes them, with `padding` beside the short ones.
    """
    operands = Operands("matrix_diag_part", data=data, padding=padding)
    operands.choice("align", align, ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"))
    band = get_const_tuple(listed(k))
    if len(operands.shape("data")) < 2 or len(band) not in (1, 2) or band[0] > band[-1]:
        raise operands.refuse(f"it needs matrices, and an offset or a pair (low, high), not {k}")
    (*batch, rows, columns), low, high = operands.shape("data"), band[0], band[-1]
    for reach, extent in ((-low, rows), (high, columns)):
        is_inside = reach <= 0 or reach < exact(extent)
        operands.require(is_inside, f"the diagonals {k} lie outside the matrices")
    longest = te.min(rows + min(high, 0), columns - max(low, 0))
    above, below = (int(side == "RIGHT") for side in align.split("_"))
    fill = operands.scalar("padding", data.dtype)

    def element(i: list[Var]) -> Expr:
        if low == high:
            return data(*i[:-1], i[-1] - min(low, 0), i[-1] + max(low, 0))
        offset = high - i[-2]
        length = te.min(rows + te.min(offset, 0), columns - te.max(offset, 0))
        place = i[-1] - (longest - length) * select(offset >= 0, above, below)
        value = data(*i[:-2], place - te.min(offset, 0), place + te.max(offset, 0))
        return te.if_then_else(te.all(place >= 0, place < length), value, fill)

    return stage([*batch, *[high - low + 1] * (high > low), longest], element, "T_matrix_diag_part")


@roles()
def tridiagonal_matmul(upper: Tensor, main: Tensor, lower: Tensor, matrix: Tensor) -> Tensor:
    """The product of a tridiagonal matrix and `matrix`, for each of a batch.

    Each diagonal has an element for each row. The last of `upper` and the first of `lower` are
    unused.
    """
    operands = Operands("tridiagonal_matmul", upper=upper, main=main, lower=lower, matrix=matrix)
    if len(shape := operands.shape("matrix")) < 2:
        raise operands.refuse("matrix needs 2 or more dimensions")
    operands.optional(upper=shape[:-1], main=shape[:-1], lower=shape[:-1])

    def element(indices: list[Var]) -> Expr:
        *batch, row, column = indices

        def term(diagonal: Tensor, step: int, exists: Any) -> Expr:
            value = widened(diagonal(*batch, row)) * widened(matrix(*batch, row + step, column))
            return te.if_then_else(exists, value, zero(value.dtype))

        total = term(main, 0, True) + term(upper, 1, row + 1 < shape[-2]) + term(lower, -1, row > 0)
        return total.astype(matrix.dtype)

    return stage(shape, element, "T_tridiagonal_matmul")


@roles()
def cross(a: Tensor, b: Tensor) -> Tensor:
    """The cross products of the vectors of 3 along the last axis."""
    operands = Operands("cross", a=a, b=b)
    shape = operands.expect("a", [*operands.shape("a")[:-1], 3])
    operands.expect("b", shape)

    def element(i: list[Var]) -> Expr:
        x, y = ([widened(each(*i[:-1], n)) for n in range(3)] for each in (a, b))
        parts = [x[n - 2] * y[n - 1] - x[n - 1] * y[n - 2] for n in range(3)]
        return picked(i[-1], parts).astype(a.dtype)

    return stage(shape, element, "T_cross")

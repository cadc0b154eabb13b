"""Operators that treat elements by where they stand in a matrix or in a padded sequence."""

from __future__ import annotations

from typing import Any

from .. import te
from ..ir import operators
from ..ir.dtype import INT32, INT64
from ..ir.errors import ExpressionValueError
from ..ir.expr import Expr, Var
from ..ir.tensor import Tensor
from .integers import saturated
from .operands import Operands, listed
from .roles import roles
from .stages import clamped, stage
from .utils import get_const_int, get_const_tuple


def _matrices(name: str, data: Tensor) -> tuple[Any, ...]:
    shape = Operands(name, data=data).shape("data")
    if len(shape) < 2:
        raise ExpressionValueError(f"{name}: data needs 2 or more dimensions, not {shape}")
    return shape


@roles()
def trilu(data: Tensor, k: Any, upper: Any) -> Tensor:
    """The `upper` or else the lower triangle of each matrix, with zeros elsewhere.

    The triangle ends with the diagonal `k` above the main one. `k` may be a tensor of one element.
    """
    shape, operands = _matrices("trilu", data), Operands("trilu", data=data, k=k)
    offset = saturated(operands.scalar("k", INT64), INT32)

    def element(i: list[Var]) -> Expr:
        is_kept = i[-1] - i[-2] >= offset if upper else i[-1] - i[-2] <= offset
        return operators.select(is_kept, data(i), operators.zero(data.dtype))

    return stage(shape, element, "T_trilu")


@roles()
def matrix_set_diag(
    data: Tensor, diagonal: Tensor, k: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """`data` with diagonal `k` of each matrix replaced, or with a pair, those from k[0] to k[1].

    For a band, `diagonal` has a row for each, the uppermost first. `align` tells at which end of
    its row a short diagonal stands: first for those above the main one, then for those below.
    """
    name = "matrix_set_diag"
    *batch, rows, columns = shape = _matrices(name, data)
    sides = ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT")
    operands = Operands(name, data=data, diagonal=diagonal)
    above, below = operands.choice("align", align, sides).split("_")
    band = [get_const_int(each) for each in listed(k)]
    if len(band) not in (1, 2) or band[0] > band[-1]:
        raise operands.refuse(f"k must be an offset or a pair (low, high), not {k}")
    low, high = band[0], band[-1]
    longest = te.min(rows + min(high, 0), columns - max(low, 0))
    count = [high - low + 1] * (high > low)
    wanted = [*batch, *count, *get_const_tuple([longest])]
    operands.expect("diagonal", wanted)

    def element(indices: list[Var]) -> Expr:
        *outer, i, j = indices
        offset = j - i
        gap = longest - te.min(rows + te.min(offset, 0), columns - te.max(offset, 0))
        shift = operators.select(offset >= 0, gap * (above == "RIGHT"), gap * (below == "RIGHT"))
        place = [high - offset, te.min(i, j) + shift] if count else [i + min(low, 0)]
        value = diagonal(*outer, *place).astype(data.dtype)
        is_outside = te.any(offset < low, offset > high) if count else offset != low
        return te.if_then_else(is_outside, data(indices), value)

    return stage(shape, element, f"T_{name}")


@roles(attributes="axis")
def sequence_mask(data: Tensor, valid_length: Tensor, mask_value: Any = 0, axis: int = 0) -> Tensor:
    """`data` with `mask_value` in place of the steps from `valid_length` on in each sequence.

    Steps run along `axis`, 0 or 1, and the other of the first two dimensions is the batch.
    """
    name = "sequence_mask"
    operands = Operands(name, data=data, valid_length=valid_length, mask_value=mask_value)
    shape, at = _matrices(name, data), operands.choice("axis", get_const_int(axis), (0, 1))
    operands.expect("valid_length", [shape[1 - at]])
    fill = operands.scalar("mask_value", data.dtype)

    def element(i: list[Var]) -> Expr:
        length = valid_length[i[1 - at]]
        if length.dtype.is_float:  # which may not tell neighbouring positions apart
            length = te.ceil(length).astype(i[at].dtype)
        return operators.select(i[at] < length, data(i), fill)

    return stage(shape, element, f"T_{name}")


@roles()
def reverse_sequence(
    a: Tensor, seq_lengths: Tensor, seq_axis: int = 1, batch_axis: int = 0
) -> Tensor:
    """`a` with the first `seq_lengths[b]` steps of each sequence b in reverse order.

    Lengths are clamped to the extent of `seq_axis`.
    """
    name = "reverse_sequence"
    operands = Operands(name, a=a, seq_lengths=seq_lengths)
    shape = operands.shape("a")
    time = operands.axis("seq_axis", seq_axis, len(shape))
    batch = operands.axis("batch_axis", batch_axis, len(shape))
    operands.same_shape("seq_lengths", operands.integers("seq_lengths"), [shape[batch]])

    def element(i: list[Var]) -> Expr:
        length = te.min(seq_lengths[i[batch]].astype("int64"), shape[time]).astype(i[time].dtype)
        length = operators.select(seq_lengths[i[batch]] > 0, length, 0)
        mirrored = clamped(length - 1 - i[time], shape[time])
        return te.if_then_else(i[time] < length, a(*i[:time], mirrored, *i[time + 1 :]), a(i))

    return stage(shape, element, f"T_{name}")

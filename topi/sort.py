"""Sorting along an axis. NaN counts as greater than any number, as in NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import te
from ..ir import operators
from ..ir.dtype import INT32, INT64, DType, as_dtype
from ..ir.errors import ExpressionValueError
from ..ir.expr import Expr, Var, constant
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from .merge_sort import Rows, greatest, sorted_rows
from .operands import Operands
from .roles import roles
from .stages import clamped, stage
from .summation import count_of
from .utils import get_const_tuple, prod, ravel_index, unravel_index


def _signed(dtype: DType) -> DType:
    return as_dtype(f"int{max(dtype.bits, 8)}")


def _negative_nans(dtype: DType) -> Expr:
    """How many bit patterns lie below -inf, when floats are ordered by their bits."""
    fraction = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}[dtype]
    return constant(_signed(dtype), (1 << fraction) - 1)


def _mirror_negatives(bits: Expr) -> Expr:
    return bits ^ ((bits >> constant(bits.dtype, bits.dtype.bits - 1)) & greatest(bits.dtype))


def _encoded(value: Expr, ascends: Any) -> Expr:
    """A signed integer that sorts as `value` should, from which `_decoded` restores every bit."""
    dtype, signed = value.dtype, _signed(value.dtype)
    key = value.astype(signed)
    if dtype.is_float:
        # The subtraction wraps the NaNs that have a sign round to the top.
        key = _mirror_negatives(operators.reinterpret(value, signed)) - _negative_nans(dtype)
    elif dtype.kind == "uint":
        key = key ^ ~greatest(signed)
    return (key if ascends else ~key).astype(INT64 if dtype.bits == 64 else INT32)


def _decoded(key: Expr, dtype: DType, ascends: Any) -> Expr:
    signed = _signed(dtype)
    key = (key if ascends else ~key).astype(signed)
    if dtype.is_float:
        return operators.reinterpret(_mirror_negatives(key + _negative_nans(dtype)), dtype)
    return (key ^ ~greatest(signed) if dtype.kind == "uint" else key).astype(dtype)


def ordering_key(value: Expr, ascends: Any = True) -> Expr:
    """A signed integer that sorts as `value` should. The two zeros share one, as do all NaNs."""
    if not value.dtype.is_float:
        return _encoded(value, ascends)
    zero, nan = (_encoded(constant(value.dtype, each), ascends) for each in (0, math.inf))
    nan = nan + 1 if ascends else nan - 1
    key = operators.select(value.equal(operators.zero(value.dtype)), zero, _encoded(value, ascends))
    return operators.select(te.isnan(value), nan, key)


class _Along:
    """A tensor as rows along one of its axes."""

    def __init__(self, name: str, data: Tensor, axis: Any):
        operands = Operands(name, data=data)
        self.data, self.shape = data, operands.shape("data")
        self.axis = operands.axis("axis", axis, data.ndim)
        self.length = self.shape[self.axis]
        self.others = [*self.shape[: self.axis], *self.shape[self.axis + 1 :]]
        self.count = prod(self.others)

    def check_positions(self, operands: Operands, *dtypes: Any) -> None:
        """Require that `dtypes`, and that of the sort itself, tell all positions apart."""
        for dtype in (*dtypes, operators.as_expr(self.length).dtype):
            operands.fits("a position", self.length - 1, dtype)

    def element(self, row: Any, position: Any) -> Expr:
        indices = unravel_index(row, self.others)
        return self.data(*indices[: self.axis], position, *indices[self.axis :])

    def gathered(self, name: str, element: Rows, length: Any) -> Tensor:
        """The tensor whose rows are the first `length` of `element(row, position)`."""

        def value(indices: list[Var]) -> Expr:
            position = indices.pop(self.axis)
            return element(ravel_index(indices, self.others), position)

        return stage([*self.others[: self.axis], length, *self.others[self.axis :]], value, name)


def _stable_order(name: str, rows: Any, length: Any, key: Rows) -> Rows:
    """For each place in a row sorted by `key`, the position that its element came from.

    A word holds the position below as much of the key as fits. A longer key is sorted digit by
    digit, from the least significant.
    """
    dtype = operators.as_expr(length).dtype
    spare = 32 if dtype.bits <= 32 else 48
    bits = key(te.var(), te.var()).dtype.bits

    def refined(order: Rows, shift: int) -> Rows:
        def word(row: Any, place: Any) -> Expr:
            digit = key(row, order(row, place)).astype(INT64) >> shift << spare
            is_signed = shift + 64 - spare >= bits
            return (digit if is_signed else digit ^ ~greatest(INT64)) | operators.cast(place, INT64)

        words = sorted_rows(name, rows, length, word)
        return lambda row, i: order(row, (words(row, i) & ((1 << spare) - 1)).astype(dtype))

    def unsorted(row: Any, place: Any) -> Expr:
        return operators.as_expr(place)

    result: Rows = unsorted
    for shift in range(0, bits, 64 - spare):
        result = refined(result, shift)
    return result


def _least(rows: Any, length: Any, key: Rows, count: Any) -> Rows:
    """The first `count` places of the stable order.

    Cut into pieces, a row has its least keys in the `count` pieces whose own least are the least,
    so only those are sorted.
    """
    if not (isinstance(length, int) and isinstance(count, int) and 0 < 16 * count <= length):
        return _stable_order("topk", rows, length, key)
    size = 1 << math.isqrt(length // count).bit_length()
    pieces, k = -(-length // size), te.reduce_axis((0, size), "k")
    last = greatest(key(te.var(), te.var()).dtype)

    def padded(row: Any, position: Expr) -> Expr:
        return te.if_then_else(position < length, key(row, position), last)

    bests = stage([rows, pieces], lambda i: te.min(padded(i[0], i[1] * size + k), k), "topk_bests")
    chosen = sorted_rows("topk", rows, count, _stable_order("topk", rows, pieces, bests))

    def position(row: Any, place: Expr) -> Expr:
        return te.add(clamped(chosen(row, place // size), pieces) * size, place % size)

    order = _stable_order("topk", rows, count * size, lambda r, i: padded(r, position(r, i)))
    return lambda row, place: position(row, order(row, place))


@roles(attributes="axis")
def sort(data: Tensor, axis: int = -1, is_ascend: Any = 1) -> Tensor:
    """The elements in order along `axis`. When they ascend, -0.0 precedes 0.0 and NaN is last."""
    rows = _Along("sort", data, axis)
    keys = sorted_rows(
        "sort", rows.count, rows.length, lambda *at: _encoded(rows.element(*at), is_ascend)
    )
    return rows.gathered(
        "T_sort", lambda *at: _decoded(keys(*at), data.dtype, is_ascend), rows.length
    )


@roles(attributes="axis")
def argsort(
    data: Tensor,
    valid_count: Tensor | None = None,
    axis: int = -1,
    is_ascend: Any = 1,
    dtype: Any = "float32",
) -> Tensor:
    """The positions that sort `data` along `axis`. Equal elements keep their order.

    `valid_count` has an integer for each row: only so many leading elements are sorted, the others
    stay where they are, and the result is int32.
    """
    rows = _Along("argsort", data, axis)
    counts: Sequence[Any] = ()
    operands = Operands("argsort", data=data, valid_count=valid_count)
    if valid_count is not None:
        counts, dtype = operands.integers("valid_count"), INT32
        operands.require(
            count_of(counts) == exact(rows.count),
            f"valid_count must have a count for each of the {rows.count} rows along axis {axis}",
        )
    rows.check_positions(operands, dtype)

    def key(row: Any, position: Any) -> Expr:
        own = ordering_key(rows.element(row, position), is_ascend)
        if valid_count is None:
            return own
        is_valid = position < valid_count(unravel_index(row, counts))
        return operators.select(is_valid, own, greatest(own.dtype))

    order = _stable_order("argsort", rows.count, rows.length, key)
    return rows.gathered("T_argsort", lambda *at: order(*at).astype(dtype), rows.length)


@roles(attributes="axis")
def topk(
    data: Tensor,
    k: Any = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: Any = False,
    dtype: Any = "int64",
) -> Any:
    """The `k` greatest elements along `axis` in order, or with `is_ascend` the least.

    Of equal elements the earlier comes first. `k` is a number, of which any below 1 means all, or
    a size variable. `ret_type` is "values", "indices" (of `dtype`) or "both", which gives a list.
    """
    rows = _Along("topk", data, axis)
    operands = Operands("topk", data=data)
    operands.choice("ret_type", ret_type, ("both", "values", "indices"))
    if isinstance(k, Tensor):
        raise ExpressionValueError(
            "topk: k is a tensor, but a shape cannot depend on data", "use a te.size_var"
        )
    (count,) = get_const_tuple([k])
    if isinstance(count, int) and count < 1:
        count = rows.length
    operands.require(
        exact(count) <= exact(rows.length),
        f"k is {count}, but axis {axis} of the shape {rows.shape} is shorter",
    )
    rows.check_positions(operands, *[dtype] * (ret_type != "values"))
    order = _least(
        rows.count, rows.length, lambda *at: ordering_key(rows.element(*at), is_ascend), count
    )
    is_known = isinstance(count, int) and isinstance(rows.length, int)
    places, at = rows.gathered("topk_order", order, count if is_known else rows.length), rows.axis
    shape = [*rows.shape[:at], count, *rows.shape[at + 1 :]]
    values = stage(shape, lambda i: data(*i[:at], places(i), *i[at + 1 :]), "T_topk")
    indices = stage(shape, lambda i: places(i).astype(dtype), "T_topk_indices")
    return {"both": [values, indices], "values": values, "indices": indices}[ret_type]

"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from ... import te
from ...ir.broadcast import broadcast_element
from ...ir.expr import Expr, Var
from ...ir.operators import cast, select
from ...ir.stated import frozen
from ...ir.tensor import Tensor
from .. import tag
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, stage, sum_of_products

# Keys in a block: enough that merging blocks costs a few percent, with their scores still cached.
_BLOCK = 512
# So many neighbouring queries stop at the same key under a causal mask, so that vectors of them do.
_QUERY_GROUP = 64


@roles()
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """softmax(query @ key.T * scale + mask) @ value.

    `query` is (..., queries, depth), `key` is (..., keys, depth) and `value` is (..., keys, width);
    the leading dimensions broadcast. `scale` is by default 1 / sqrt(depth). `mask` broadcasts to
    (..., queries, keys): floats are added to the scores, and bools say which keys a query sees.
    With `causal`, query i sees only the keys up to i. A query that sees no key gives zeros.

    Keys are taken in blocks, under an online softmax, so scheduled for the CPU it never holds all
    the scores.
    """
    operands = Operands("attention", query=query, key=key, value=value, mask=mask)
    shapes = [operands.floats(argument) for argument in ("query", "key", "value")]
    if min(map(len, shapes)) < 2:
        raise operands.refuse("query, key and value must have at least 2 dimensions")
    (queries, depth), (keys, key_depth), (values, width) = (shape[-2:] for shape in shapes)
    depth = operands.agree("the depths of query and of key", depth, key_depth)
    keys = operands.agree("the lengths of key and of value", keys, values)
    batch = operands.broadcast("the leading dimensions", *(shape[:-2] for shape in shapes))
    shape, dtype = (*batch, queries, keys), accumulator(query.dtype)
    if mask is not None:
        stretched = operands.broadcast("mask and the scores", operands.shape("mask"), shape)
        if len(stretched) > len(shape) or not (mask.dtype.is_bool or mask.dtype.is_float):
            raise operands.refuse(f"mask must hold bools or floats, and broadcast to {shape}")
        for own, wanted in zip(stretched, shape, strict=True):
            operands.agree("the extents of mask and of the scores", own, wanted)
    factor = te.rsqrt(cast(te.max(depth, 1), dtype)) if scale is None else cast(scale, dtype)

    def scaled(indices: list[Var]) -> Expr:
        *outer, d, i = indices
        return broadcast_element(query, [*outer, i, d]).astype(dtype) * factor

    # Queries are the last dimension from here on. Vectors then run over them, so no sum crosses
    # lanes, and keys and values are read where they lie.
    columns = stage([*batch, depth, queries], scaled, "T_attention_query")
    blocks = _Blocks(columns, key, value, mask, causal, keys)
    _, total, mixed = te.compute(
        [*batch, width, queries], lambda *i: blocks.merged(list(i)), "T_attention_state"
    )

    def result(total: Tensor, mixed: Tensor, attrs: Any) -> Tensor:
        def element(*indices: Var) -> Expr:
            *outer, i, j = indices
            weight, nothing = total(*outer, j, i), cast(0, dtype)
            quotient = select(weight.equal(nothing), nothing, mixed(*outer, j, i) / weight)
            return quotient.astype(query.dtype)

        names = [f"ax{place}" for place in range(mixed.ndim)]
        shape = [*batch, queries, width]
        tensor: Tensor = te.compute(shape, element, "T_attention", tag.BROADCAST, attrs, names)
        return tensor

    plain_total, plain_mixed = blocks.summed(mixed.shape)
    return result(total, mixed, {"differentiate_as": result(plain_total, plain_mixed, None)})


def _block_size(keys: Any) -> int:
    if not isinstance(keys, int):
        return _BLOCK
    return max(-(-keys // max(-(-keys // _BLOCK), 1)), 1)


def _merge(left: Sequence[Expr], right: Sequence[Expr]) -> list[Expr]:
    """The online softmax: sums that are scaled by exp(-greatest score) are brought to one scale."""
    ratio, left_leads = te.exp(-te.abs(left[0] - right[0])), left[0] > right[0]
    sums = zip(left[1:], right[1:], strict=True)
    merged = (select(left_leads, a, b) + select(left_leads, b, a) * ratio for a, b in sums)
    return [te.max(left[0], right[0]), *merged]


_ONLINE_SOFTMAX = te.comm_reducer(
    _merge, lambda score, *sums: [te.min_value(score), *(cast(0, x) for x in sums)], "softmax"
)
# One block needs no rescaling.
_SUMS = te.comm_reducer(
    lambda left, right: [a + b for a, b in zip(left, right, strict=True)],
    lambda *dtypes: [cast(0, each) for each in dtypes],
)


class _Blocks:
    """Attention to each block of keys alone. Tensors are (..., block, row, query)."""

    def __init__(
        self, columns: Tensor, key: Tensor, value: Tensor, mask: Any, causal: bool, keys: Any
    ):
        *batch, depth, queries = columns.shape
        self.size, self.keys, self.causal = _block_size(keys), keys, causal
        self.count, dtype = (keys + (self.size - 1)) // self.size, columns.dtype
        self.is_single = isinstance(keys, int) and self.count == 1
        self.is_even = isinstance(keys, int) and keys % self.size == 0
        shape, hidden = [*batch, self.count, self.size, queries], cast(-math.inf, dtype)

        def product(indices: list[Var]) -> Any:
            (*outer, block, j, i), d = indices, te.reduce_axis((0, depth), "d")
            row = broadcast_element(key, [*outer, self._position(block, j), d])
            return sum_of_products(row, columns(*outer, d, i), d, dtype)

        def score(indices: list[Var]) -> Expr:
            (*outer, block, j, i), result = indices, products(indices)
            if mask is not None:
                entry = broadcast_element(mask, [*outer, i, self._position(block, j)])
                is_choice = mask.dtype.is_bool
                result = (
                    select(entry, result, hidden) if is_choice else result + entry.astype(dtype)
                )
            return select(block * self.size + j <= i, result, hidden) if causal else result

        def greatest(indices: list[Var]) -> Any:
            (*outer, block, i), j = indices, self._rows(*indices[-2:])
            # A finite start keeps a query that sees no key from becoming inf - inf.
            return te.max(scores(*outer, block, j, i), j, init=te.min_value(dtype))

        def power(indices: list[Var]) -> Expr:
            return te.exp(scores(indices) - frozen(self.greatest(*indices[:-2], indices[-1])))

        def total(indices: list[Var]) -> Any:
            j = self._rows(*indices[-2:])
            return te.sum(powers(*indices[:-1], j, indices[-1]), j)

        def mixed(indices: list[Var]) -> Any:
            (*outer, block, column, i), j = indices, self._rows(indices[-3], indices[-1])
            entry = broadcast_element(value, [*outer, block * self.size + j, column])
            return sum_of_products(entry, powers(*outer, block, j, i), j, dtype)

        each = [*batch, self.count, queries]
        products = stage(shape, product, "T_attention_products", "attention")
        scores = stage(shape, score, "T_attention_scores", tag.BROADCAST)
        self.greatest = stage(each, greatest, "T_attention_max", tag.COMM_REDUCE)
        powers = stage(shape, power, "T_attention_exp", tag.BROADCAST)
        self.total = stage(each, total, "T_attention_sum", tag.COMM_REDUCE)
        shape = [*batch, self.count, value.shape[-1], queries]
        self.mixed = stage(shape, mixed, "T_attention_values", "attention")

    def _position(self, block: Var, row: Var) -> Any:
        position = block * self.size + row
        return position if self.is_even else te.min(position, self.keys - 1)

    def _rows(self, block: Var, query: Var) -> Any:
        count = self.size if self.is_even else te.min(self.size, self.keys - block * self.size)
        if self.causal:
            count = te.min(count, (query // _QUERY_GROUP + 1) * _QUERY_GROUP - block * self.size)
        return te.reduce_axis((0, count), "j")

    def _seen(self, indices: Sequence[Var]) -> tuple[Any, list[Expr]]:
        """The axis over the blocks that a query sees, and each block's three results."""
        *outer, column, i = indices
        is_cut = self.causal and not self.is_single
        count = te.min(self.count, i // self.size + 1) if is_cut else self.count
        block = te.reduce_axis((0, count), "block")
        own = [*outer, block]
        return block, [self.greatest(*own, i), self.total(*own, i), self.mixed(*own, column, i)]

    def merged(self, indices: Sequence[Var]) -> Any:
        block, results = self._seen(indices)
        return (_SUMS if self.is_single else _ONLINE_SOFTMAX)(tuple(results), axis=block)

    def summed(self, shape: Sequence[Any]) -> list[Tensor]:
        """The last two results of `merged` as plain sums, which `te.gradient` can go through."""

        def greatest(indices: list[Var]) -> Any:
            block, results = self._seen(indices)
            return te.max(results[0], block)

        def weighted(place: int, indices: list[Var]) -> Any:
            block, results = self._seen(indices)
            return te.sum(results[place] * frozen(te.exp(results[0] - top(indices))), block)

        top = stage(shape, greatest, "T_attention_top")
        return [stage(shape, partial(weighted, place), "T_attention_total") for place in (1, 2)]

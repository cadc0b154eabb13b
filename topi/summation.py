"""Reductions over axes, and sums that stay right however many terms they have.

The error of a float total grows with every term, until it is so large that a term no longer moves
it. So no total takes more than a short run of terms in its own dtype. A long sum is cut into
blocks, whose totals are summed in turn; what cannot be cut, such as a scatter, runs in float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import te
from ..ir.complex_tensor import ComplexTensor
from ..ir.dtype import FLOAT64, INT32, INT64, UINT64, DType, as_dtype, complex_of
from ..ir.expr import Expr, Var
from ..ir.operators import cast, select
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from . import tag
from .dimensions import replaced
from .operands import Operands
from .stages import accumulator, narrowed, stage
from .utils import equal_const_int, get_const_tuple

# From the indices of an element and the reduce axes among them, to the reduction.
Fold = Callable[[list[Any], list[Any]], Any]
Term = Callable[[list[Any]], Expr]

# In the worst order, so many equal float32 terms lose less than 1e-4 of their sum.
LONGEST_RUN = 8192
# The terms in a block. Along the last dimension vector lanes share them, and must be added up.
_BLOCK, _CONTIGUOUS_BLOCK = 256, 1024
# A register tile takes several blocks, and one that is partly filled costs as much as a full one.
_BLOCKS_AT_ONCE = 4
# Beyond the depth of any layer, whose one stage is what tiling and tensor cores look for.
_LONGEST_CONTRACTION = 1 << 17


def count_of(extents: Sequence[Any]) -> Any:
    """The product of extents, which does not wrap."""
    return math.prod(map(exact, extents))


def is_long(count: Any) -> bool:
    return not isinstance(count, int) or count > LONGEST_RUN


def is_long_product(depth: Any, reuses: bool) -> bool:
    """Whether a sum of `depth` products is too long for one total of their dtype.

    One that `reuses` both operands is a matrix product, which stays one stage at a symbolic depth.
    """
    return depth > _LONGEST_CONTRACTION if isinstance(depth, int) else not reuses


def running_dtype(dtype: Any, count: Any) -> DType:
    """The dtype in which `count` values of `dtype` can be added one by one."""
    own = as_dtype(dtype)
    if not own.part.is_float or not is_long(count):
        return accumulator(own)
    return complex_of(FLOAT64) if own.is_complex else FLOAT64.with_lanes(own.lanes)


def product_dtype(dtype: Any, depth: Any, reuses: bool) -> DType:
    """The dtype in which one stage can add up `depth` products."""
    return running_dtype(dtype, depth) if is_long_product(depth, reuses) else accumulator(dtype)


def _reduction(
    name: str, shape: Sequence[Any], axes: Sequence[int], fold: Fold, keepdims: bool, op_tag: str
) -> Any:
    folded = {axis: te.reduce_axis((0, shape[axis]), f"k{axis}") for axis in sorted(axes)}
    kept = [axis for axis in range(len(shape)) if keepdims or axis not in folded]

    def element(indices: list[Var]) -> Any:
        index = {**dict(zip(kept, indices, strict=True)), **folded}
        return fold([index[axis] for axis in range(len(shape))], list(folded.values()))

    return stage([1 if axis in folded else shape[axis] for axis in kept], element, name, op_tag)


def reduce_over(
    name: str,
    shape: Sequence[Any],
    axes: Sequence[int],
    fold: Fold,
    keepdims: bool = False,
    op_tag: str = tag.COMM_REDUCE,
) -> Any:
    """The tensor of `fold(indices in shape, reduce axes)`: one stage, unless it is a long sum."""
    plain = _reduction(name, shape, axes, fold, keepdims, op_tag)
    shape, axes = get_const_tuple(shape), sorted(axes)
    if not isinstance(plain, Tensor) or not is_long(count_of([shape[axis] for axis in axes])):
        return plain
    if isinstance(plain, ComplexTensor):
        parts = (lambda *at: fold(*at).real, lambda *at: fold(*at).imag)
        return ComplexTensor(*(reduce_over(name, shape, axes, x, keepdims, op_tag) for x in parts))
    reduction = plain.op.reduction  # type: ignore[attr-defined]
    if not plain.dtype.is_float or reduction.combiner.name != te.sum.name:
        return plain

    def term(indices: list[Any]) -> Expr:
        source: Expr = fold(indices, reduction.axis).source[0]
        return source

    return _LongSum(name, axes, keepdims, op_tag).total(shape, term, plain.dtype)


class _LongSum(NamedTuple):
    name: str
    axes: Sequence[int]
    keepdims: bool
    tag: str

    def total(self, shape: Sequence[Any], term: Term, dtype: DType) -> Tensor:
        if all(isinstance(shape[axis], int) for axis in self.axes):
            return self._in_blocks(shape, term)
        if len(self.axes) == 1:
            return self._in_unknown_blocks(shape, term, dtype)
        if dtype.bits < 64:
            return self._in_float64(shape, term, dtype)
        rows = self._replace(name=f"{self.name}_rows", axes=self.axes[-1:]).total(
            shape, term, dtype
        )
        return self._replace(axes=self.axes[:-1]).total(get_const_tuple(rows.shape), rows, dtype)

    def _in_float64(self, shape: Sequence[Any], term: Term, dtype: DType) -> Tensor:
        wide = FLOAT64.with_lanes(dtype.lanes)
        return narrowed(self._direct(shape, lambda i: term(i).astype(wide)), dtype)

    def _in_unknown_blocks(self, shape: Sequence[Any], term: Term, dtype: DType) -> Tensor:
        """For one symbolic extent. A short one has no blocks, only the rest."""
        (axis,), group = self.axes, _CONTIGUOUS_BLOCK * _BLOCKS_AT_ONCE
        groups, rest = shape[axis] // group, shape[axis] % group
        partial = self._blocks(shape, term, {axis: (_CONTIGUOUS_BLOCK, groups * _BLOCKS_AT_ONCE)})
        return self._direct(
            replaced(shape, {axis: rest}),
            lambda i: term(replaced(i, {axis: i[axis] + groups * group})),
            self._in_float64(partial.shape, partial, dtype),
        )

    def _direct(self, shape: Sequence[Any], term: Term, start: Tensor | None = None) -> Tensor:
        def fold(indices: list[Any], folded: list[Any]) -> Any:
            kept = [
                0 if axis in self.axes else index
                for axis, index in enumerate(indices)
                if self.keepdims or axis not in self.axes
            ]
            return te.sum(term(indices), folded, init=None if start is None else start(kept))

        result: Tensor = _reduction(self.name, shape, self.axes, fold, self.keepdims, self.tag)
        return result

    def _blocks(
        self, shape: Sequence[Any], term: Term, blocks: Mapping[int, tuple[int, Any]]
    ) -> Tensor:
        """The total of each block. `blocks` gives their size and number along some axes."""

        def element(indices: list[Var]) -> Any:
            moved, folded = {}, []
            for axis, (size, count) in sorted(blocks.items()):
                start = 0 if equal_const_int(count, 1) else indices[axis].astype(INT64) * size
                folded.append(te.reduce_axis((0, size), f"k{axis}"))
                moved[axis] = start + folded[-1]
            return te.sum(term(replaced(indices, moved)), folded)

        counts = replaced(shape, {axis: count for axis, (_, count) in blocks.items()})
        return stage(counts, element, f"{self.name}_blocks", tag.COMM_REDUCE)

    def _in_blocks(self, shape: Sequence[Any], term: Term, start: Tensor | None = None) -> Tensor:
        """For fixed extents. Only whole blocks are made, since loops of one length run faster."""
        last = max((n for n, x in enumerate(shape) if not equal_const_int(x, 1)), default=0)
        room = _CONTIGUOUS_BLOCK if last in self.axes else _BLOCK
        blocks, inside = {}, 1
        for axis in reversed(self.axes):
            if inside * shape[axis] > 2 * room:
                break
            blocks[axis], inside = (shape[axis], 1), inside * shape[axis]
        else:
            return self._direct(shape, term, start)
        if (size := room // inside) > 1:
            count, rest = divmod(shape[axis], size)
            blocks[axis] = size, count
            if rest:

                def beyond(i: list[Any]) -> Expr:
                    return term(replaced(i, {axis: i[axis] + count * size}))

                start = self._in_blocks(replaced(shape, {axis: rest}), beyond, start)
        partial = self._blocks(shape, term, blocks)
        return self._in_blocks(get_const_tuple(partial.shape), partial, start)


class IntegerMean:
    """The exact means of groups of at most `most` integers of `dtype`, whose sums may not fit it.

    `add_up` takes a function that prepares an element, and gives the sums of the groups.
    """

    def __init__(
        self,
        operands: Operands,
        dtype: DType,
        most: Any,
        add_up: Callable[[Callable[[Expr], Expr]], Tensor],
    ):
        self.dtype = dtype
        wide = (UINT64 if dtype.kind == "uint" else INT64).with_lanes(dtype.lanes)
        largest = max(map(abs, dtype.limits)) if dtype.bits < 64 else 1 << 32
        if (limit := (1 << 63) // largest) < 1 << 48:
            operands.require(most <= limit, f"it averages at most {limit} values of {dtype}")
        if dtype.bits == 64:  # each half has room for the carries
            halves = (lambda x: x >> 32, lambda x: x & cast(2**32 - 1, dtype))
            self.totals = [add_up(half) for half in halves]
        else:
            is_short = isinstance(most, int) and most * largest <= INT32.limits[1]
            self.totals = [
                add_up(lambda x: x.astype(INT32.with_lanes(dtype.lanes) if is_short else wide))
            ]
        self.shape = self.totals[0].shape

    def __call__(self, indices: list[Any], count: Any, rounds_down: bool = False) -> Expr:
        """The mean of one group of `count`, rounded toward zero or else down."""
        total = self.totals[0](indices)
        divisor = cast(count, total.dtype)
        if len(self.totals) == 1:
            return (te.floordiv if rounds_down else te.truncdiv)(total, divisor).astype(self.dtype)
        unsigned = UINT64.with_lanes(total.dtype.lanes)
        rest = ((total % divisor << 32) + self.totals[1](indices)).astype(unsigned)
        whole, part = rest // divisor.astype(unsigned), rest % divisor.astype(unsigned)
        floor = (total // divisor << 32) + whole.astype(total.dtype)
        is_raised = (floor < cast(0, floor.dtype)) & (part > cast(0, unsigned))
        return floor if rounds_down else select(is_raised, floor + 1, floor)

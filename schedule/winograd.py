"""`winograd`: a 3 x 3 correlation with fewer multiplications.

The new stages keep channels innermost, so that all of them run on whole vectors.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

from ..ir.arith.analyzer import Analyzer
from ..ir.definition import Dimension
from ..ir.dtype import FLOAT32, FLOAT64, INDEX
from ..ir.expr import ONE, TRUE, ZERO, Const, Expr, TensorLoad, index_constant, operator_of
from ..ir.operation import ComputeOp
from ..ir.operators import all_of, cast, select
from ..ir.tensor import IterVar, Tensor
from ..ir.traverse import substitute
from . import rewriting
from .relations import ceiling_quotient
from .winograd_builder import TAPS, Axis, Builder, Layouts, Matrix, Point

if TYPE_CHECKING:
    from .stage import Stage

_TAPS = index_constant(TAPS)
# By tile size: 0, then pairs of opposite sign. With 5/8 and 3/2 the float32 error is several times
# less than with the usual 1 and 2, and the data's matrices stay exact.
_POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 0.625, -0.625, 1.5, -1.5)}


@dataclass(frozen=True, eq=False)
class Correlation:
    """sum(data[batch, channels, y + i, x + j] * weights[filters, channels, i, j])."""

    data: Expr
    weights: Expr
    positions: Sequence[Dimension]
    taps: Sequence[Dimension]
    batch: Sequence[Dimension]
    filters: Sequence[Dimension]
    channels: Sequence[Dimension]


class Stages(NamedTuple):
    """The tensors that `winograd` adds. Each transform is a pass down and then one across."""

    padded: Tensor  # [batch, y, x, channels]
    data_down: Tensor  # [batch, tile y, tile x, u, x in the tile, channels]
    data: Tensor  # [u, v, batch, tile y, tile x, channels]
    weights: Tensor  # [u, v, channels, filters]
    products: Tensor  # [u, v, batch, tile y, tile x, filters]
    result_down: Tensor  # [batch, tile y, tile x, y in the tile, v, filters]
    result: Tensor  # [batch, y, x, filters]


def find_correlation(op: ComputeOp) -> Correlation | None:
    definition = op.definition
    reducer, product = definition.reducer, definition.values[0]
    if reducer is None or op.num_outputs > 1 or definition.condition is not TRUE:
        return None
    total = reducer.result[0]
    is_sum = operator_of(total) == "add" and {*map(id, total.operands)} == {
        *map(id, (*reducer.lhs, *reducer.rhs))
    }
    if not (is_sum and operator_of(product) == "mul" and product.dtype in (FLOAT32, FLOAT64)):
        return None
    rank, variables = len(definition.elements), {each.var for each in definition.domain}
    spatial, reduced = definition.domain[:rank], definition.domain[rank:]
    if definition.initial[0] is not Const(product.dtype, 0) or any(
        x.start is not ZERO or x.extent.reads_memory or x.extent.variables & variables
        for x in reduced
    ):
        return None
    for data, weights in itertools.permutations(product.operands):
        same = Analyzer().simplify(data)
        pairs = [
            (position, tap)
            for position, tap in itertools.product(spatial, reduced)
            if tap.extent is _TAPS
            and position.var in data.variables - weights.variables
            and same
            is Analyzer().simplify(
                substitute(data, {position.var: position.var + tap.var, tap.var: ZERO})
            )
        ]
        positions, taps = ([pair[side] for pair in pairs] for side in (0, 1))
        others = [each for each in spatial if each not in positions]
        filters = [each for each in others if each.var in weights.variables]
        channels = [each for each in reduced if each not in taps]
        is_plane = len(pairs) == len({*positions}) == len({*taps}) == 2
        if is_plane and filters and channels and not any(x.var in data.variables for x in filters):
            batch = [each for each in others if each not in filters]
            return Correlation(data, weights, positions, taps, batch, filters, channels)
    return None


def _choose(place: Expr, options: Sequence[Expr]) -> Expr:
    """options[place]. Unrolling the loop over `place` leaves just one in each copy."""
    result = options[-1]
    for number in reversed(range(len(options) - 1)):
        result = select(place.equal(index_constant(number)), options[number], result)
    return result


def _weighted(coefficients: Sequence[float], values: Sequence[Expr]) -> Expr:
    # Terms that need no multiplication go first, so that each of the others is one multiply-add.
    terms = sorted(zip(coefficients, values, strict=True), key=lambda term: term[0] != 1)
    return reduce(
        add, (x if scale == 1 else x * Const(x.dtype, scale) for scale, x in terms if scale)
    )


def _transform_data(matrix: Matrix, place: Expr, values: Sequence[Expr]) -> Expr:
    first, *middle, last = matrix
    rows = [_weighted(first, values)]
    for row in middle[::2]:
        # Opposite points share their even and their odd terms.
        even, odd = (_weighted(row[start::2], values[start::2]) for start in (0, 1))
        rows += [even + odd, even - odd]
    return _choose(place, [*rows, _weighted(last, values)])


def _transform_result(matrix: Matrix, place: Expr, values: Sequence[Expr]) -> Expr:
    rows = []
    for power, row in enumerate(matrix):
        pairs = zip(values[1:-1:2], values[2:-1:2], strict=True)
        merged = [values[0], *(a - b if power % 2 else a + b for a, b in pairs), values[-1]]
        rows.append(_weighted([row[0], *row[1:-1:2], row[-1]], merged))
    return _choose(place, rows)


def winograd(stage: Stage, tile: int) -> Stages:
    op = stage.require_compute("use Winograd's method")
    if tile not in tuple(_POINTS):
        stage.refuse("use Winograd's method", f"the tile is {tile!r}", "give 2 or 4")
    found = find_correlation(op)
    if found is None or op.reduction is None:
        stage.refuse(
            "use Winograd's method",
            "it is not a float32 or float64 sum of data times weights, over channels and a 3 x 3 "
            "window of stride 1, with filters that all see the same data",
            "schedule it as it is",
        )
    stages = _Builder(stage, op, found, int(tile)).stages()
    axes = (*found.batch, *found.positions, *found.filters)
    copy = ComputeOp(op.name, op.axis, [TensorLoad(stages.result, [x.var for x in axes])], op.tag)
    stage.replace_op(copy, keep_loops=False)
    return stages


class _Builder(Builder):
    """Transforms are written out term by term, and the stages join the schedule."""

    def __init__(self, stage: Stage, op: ComputeOp, found: Correlation, tile: int):
        assert op.reduction is not None
        self.stage, self.op, self.like, self.found = stage, op, op.reduction, found
        self.made: dict[str, Tensor] = {}
        counts = Analyzer().simplify_all(
            ceiling_quotient(each.extent, index_constant(tile)) for each in found.positions
        )
        groups = (found.batch, found.channels, found.filters)
        axes = ([Axis(each.axis.name, each.extent) for each in group] for group in groups)
        super().__init__(_POINTS[tile], counts, *axes)

    def make_stage(self, role: str, axes: Sequence[Axis], body: Callable[..., Expr]) -> Tensor:
        own = [rewriting.new_axis(each.name, cast(each.extent, INDEX)) for each in axes]
        op = ComputeOp(f"{self.op.name}.{role}", own, [body(*(axis.var.index for axis in own))])
        op.location = self.op.location
        self.stage.schedule.insert(op, self.stage, after=False, scope="")
        self.made[role] = op.output(0)
        return op.output(0)

    def transform(self, matrix: Matrix, row: Expr, value: Callable[[Any], Expr]) -> Expr:
        values = [value(index_constant(column)) for column in range(len(matrix[0]))]
        apply = _transform_data if matrix is self.matrices.data else _transform_result
        return apply(matrix, row, values)

    def contract(self, factors: Callable[..., tuple[Expr, Expr]]) -> Expr:
        axes = [rewriting.new_axis(x.name, x.extent, IterVar.CommReduce) for x in self.channels]
        left, right = factors(*(axis.var.index for axis in axes))
        return rewriting.reduction_body(self.like, [left * right], axes, TRUE, ())[0]

    def stages(self) -> Stages:
        y, x, channels, filters = self.y, self.x, self.channels, self.filters
        self.build(
            self.add("padded", [*self.batch, y.input, x.input, *channels], self.padded),
            lambda: self.add("weights", [*self.basis, *channels, *filters], self.weights),
            Layouts(
                data_down=[*self.tiles, y.frequency, x.input_offset, *channels],
                result_down=[*self.tiles, y.output_offset, x.frequency, *filters],
                result=[*self.batch, y.output, x.output, *filters],
            ),
        )
        return Stages(**self.made)

    def padded(self, at: Point) -> Expr:
        found = self.found
        axes = (*found.batch, *found.positions, *found.channels)
        values = {each.var: index for each, index in zip(axes, at.values(), strict=True)}
        element = substitute(found.data, values | {tap.var: ZERO for tap in found.taps})
        inside = [
            values[each.var] < each.extent + (_TAPS - ONE)
            for each, side in zip(found.positions, (self.y, self.x), strict=True)
            if side.output.extent is not each.extent
        ]
        return rewriting.only_where(all_of(inside), element)

    def weights(self, at: Point) -> Expr:
        found, (u, v, *rest) = self.found, at.values()
        axes = (*found.channels, *found.filters, *found.taps)

        def tap(*offsets: int) -> Expr:
            indices = (*rest, *map(index_constant, offsets))
            values = {each.var: index for each, index in zip(axes, indices, strict=True)}
            return cast(substitute(found.weights, values), FLOAT64)

        def combined(place: Expr, values: Sequence[Expr]) -> Expr:
            columns = zip(*self.matrices.weights, strict=True)
            scales = (_choose(place, [Const(FLOAT64, x) for x in column]) for column in columns)
            return reduce(add, (x * y for x, y in zip(scales, values, strict=True)))

        rows = [combined(v, [tap(i, j) for j in range(TAPS)]) for i in range(TAPS)]
        return cast(combined(u, rows), found.weights.dtype)

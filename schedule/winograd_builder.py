"""The stages of Winograd's 3 x 3 correlation, for the `winograd` primitive and for TOPI.

Overlapping tiles of the data and the taps are each taken to a basis in which correlation is an
elementwise product. Summed over channels, that is a batch of matrix products. Each transform is a
pass down and then a pass across.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..ir.expr import Expr
from ..ir.tensor import Tensor

TAPS = 3
Matrix = tuple[tuple[float, ...], ...]


class Matrices(NamedTuple):
    """outputs = result @ ((weights @ taps) * (data @ inputs))."""

    data: Matrix
    weights: Matrix
    result: Matrix


def _with_roots(roots: Sequence[float]) -> tuple[float, ...]:
    """The coefficients of the monic polynomial with these roots, from the constant term up."""
    coefficients = [1.0]
    for root in roots:
        pairs = zip([0.0, *coefficients], [*coefficients, 0.0], strict=True)
        coefficients = [shifted - root * own for shifted, own in pairs]
    return tuple(coefficients)


def toom_cook(points: Sequence[float]) -> Matrices:
    """The transforms for interpolation at `points` and at infinity.

    With short binary fractions for points, only the divisions in `weights` round.
    """
    tile = len(points) + 2 - TAPS
    data, weights = [], []
    for point in points:
        others = [each for each in points if each != point]
        scale = math.prod(point - each for each in others)
        data.append((*_with_roots(others), 0.0))
        weights.append(tuple(point**power / scale + 0.0 for power in range(TAPS)))  # no -0.0
    result = ((*(x**power for x in points), float(power == tile - 1)) for power in range(tile))
    at_infinity = (*[0.0] * (TAPS - 1), 1.0)
    return Matrices((*data, _with_roots(points)), (*weights, at_infinity), tuple(result))


@dataclass(frozen=True, eq=False)
class Axis:
    name: str
    extent: Any


class Direction:
    """The axes along the height or the width. A stage has either a whole axis or its two parts."""

    def __init__(self, name: str, frequency: str, count: Any, step: int):
        side = step + TAPS - 1
        self.tile, self.frequency = Axis(f"tile_{name}", count), Axis(frequency, side)
        # input = tile * step + input_offset, and likewise for the output.
        self.input, self.input_offset = Axis(name, count * step + (TAPS - 1)), Axis(name, side)
        self.output, self.output_offset = Axis(name, count * step), Axis(name, step)


Point = dict[Axis, Any]
Read = Callable[[Point], Expr]


class Layouts(NamedTuple):
    """The axes of the stages that the builder does not fix."""

    data_down: Sequence[Axis]
    result_down: Sequence[Axis]
    result: Sequence[Axis]


class Builder(ABC):
    """A subclass says how stages and sums are written, and gives the data and the weights.

    Stored tuning records depend on the exact stages, so each subclass has its own layouts.
    """

    def __init__(
        self,
        points: Sequence[float],
        counts: Sequence[Any],
        batch: Sequence[Axis],
        channels: Sequence[Axis],
        filters: Sequence[Axis],
    ):
        self.matrices = toom_cook(points)
        self.step = len(self.matrices.result)
        self.y = Direction("y", "u", counts[0], self.step)
        self.x = Direction("x", "v", counts[1], self.step)
        self.batch, self.channels, self.filters = batch, channels, filters
        self.basis = [self.y.frequency, self.x.frequency]
        self.tiles = [*batch, self.y.tile, self.x.tile]

    @abstractmethod
    def make_stage(self, role: str, axes: Sequence[Axis], body: Callable[..., Expr]) -> Tensor:
        """The tensor whose element is `body(*indices)`."""

    @abstractmethod
    def transform(self, matrix: Matrix, row: Expr, value: Callable[[Any], Expr]) -> Expr:
        """The sum of `matrix[row][k] * value(k)`."""

    @abstractmethod
    def contract(self, factors: Callable[..., tuple[Expr, Expr]]) -> Expr:
        """The sum over the channels of the product of `factors(*channel)`."""

    def index(self, axis: Axis, at: Point) -> Any:
        """The index of an axis at a point, which may have the parts in place of the whole."""
        if axis in at:
            return at[axis]
        side = self.y if axis in (self.y.input, self.y.tile, self.y.output_offset) else self.x
        if axis is side.input:
            return self.index(side.tile, at) * self.step + at[side.input_offset]
        return at[side.output] // self.step if axis is side.tile else at[side.output] % self.step

    def add(self, role: str, axes: Sequence[Axis], body: Read) -> Read:
        tensor = self.make_stage(role, axes, lambda *at: body(dict(zip(axes, at, strict=True))))
        return lambda at: tensor(*(self.index(axis, at) for axis in axes))

    def _pass(self, matrix: Matrix, row: Axis, column: Axis, source: Read) -> Read:
        return lambda at: self.transform(
            matrix, self.index(row, at), lambda k: source(at | {column: k})
        )

    def build(self, padded: Read, make_weights: Callable[[], Read], layouts: Layouts) -> Read:
        """The result over whole tiles, from data that are padded to whole tiles.

        `make_weights` gives the transformed weights, over the basis, channels and filters.
        """
        y, x, (forward, _, back) = self.y, self.x, self.matrices
        down = self._pass(forward, y.frequency, y.input_offset, padded)
        data = self.add("data_down", layouts.data_down, down)
        across = self._pass(forward, x.frequency, x.input_offset, data)
        data = self.add("data", [*self.basis, *self.tiles, *self.channels], across)
        weights = make_weights()

        def product(at: Point) -> Expr:
            def factors(*channel: Any) -> tuple[Expr, Expr]:
                point = at | dict(zip(self.channels, channel, strict=True))
                return data(point), weights(point)

            return self.contract(factors)

        result = self.add("products", [*self.basis, *self.tiles, *self.filters], product)
        down = self._pass(back, y.output_offset, y.frequency, result)
        result = self.add("result_down", layouts.result_down, down)
        across = self._pass(back, x.output_offset, x.frequency, result)
        return self.add("result", layouts.result, across)

"""Numbers for the sizes of a computation, to plan with. They steer speed alone.

A symbolic size counts as a large prime, a different one for each variable, so that no two
dimensions agree by accident.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from ..ir.arith.analyzer import Analyzer
from ..ir.definition import Definition, Dimension
from ..ir.dtype import INDEX
from ..ir.expr import ONE, ZERO, Const, Expr, TensorLoad, Var, index_constant
from ..ir.indexing import to_index
from ..ir.operation import Operation
from ..ir.strides import StridePattern
from ..ir.tensor import IterVar, Tensor
from ..ir.traverse import memory_nodes, substitute

Item = TypeVar("Item")

_ASSUMED_SIZES = (1021, 1019, 1013, 1009, 997, 991, 983, 977)
_ASSUMED_DATA_EXTENT = 32
_ASSUMED_STEP = 61  # of a view's innermost dimension, if it is known only at run time


def ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def balanced(extent: int, factor: int, unit: int = 1) -> int:
    """The least multiple of `unit` that covers `extent` in as many blocks as `factor` would."""
    return ceiling(ceiling(extent, ceiling(extent, max(factor, unit))), unit) * unit


def lane_use(extent: int, lanes: int) -> float:
    """The share of the lanes that do work when vectors run along `extent` elements."""
    return extent / (ceiling(extent, lanes) * lanes)


class Sizes:
    """Numbers for symbolic extents, and the order in which dimensions are stored.

    `strided` has the arguments that are views.
    """

    def __init__(self, strided: Mapping[Tensor, StridePattern] | None = None) -> None:
        self.strided = strided or {}
        self.values: dict[Var, Expr] = {}
        self._shapes: dict[Tensor, list[int]] = {}
        self.limits: dict[IterVar, int] = {}
        self.orders: dict[Operation, Sequence[int]] = {}

    def assume(self, var: Var, value: int) -> None:
        self.values[var] = index_constant(value)

    def limit(self, tensor: Tensor, place: int, axis: IterVar | None, size: int) -> None:
        """Count only a block of so many elements along a dimension, which `axis` computes."""
        shape = self._shapes[tensor] = self.shape(tensor)
        shape[place] = size
        if axis is not None:
            self.limits[axis] = size

    def order(self, tensor: Tensor) -> Sequence[int] | None:
        """The dimensions from the outermost to the innermost, unless they are stored as written."""
        order = self.strided[tensor].order if tensor in self.strided else self.orders.get(tensor.op)
        return None if order is None or list(order) == sorted(order) else order

    def stored(self, tensor: Tensor, items: Sequence[Item]) -> list[Item]:
        """One item for each dimension, put in order from the outermost to the innermost."""
        return [items[place] for place in self.order(tensor) or range(len(items))]

    def stored_shape(self, tensor: Tensor) -> list[int]:
        """The shape of the compact array that holds a tensor. For a view, it includes the gaps."""
        shape, pattern = self.shape(tensor), self.strided.get(tensor)
        if pattern is None:
            return self.stored(tensor, shape)
        extents: list[int] = []  # from the innermost
        for place in reversed(pattern.order):
            step = pattern.steps[place]
            if step == 0:
                extents.append(1)
            elif not extents:
                extents.append(shape[place] * (step or _ASSUMED_STEP))
            else:
                # Rows with a gap, or that overlap, must not seem to continue each other.
                if step != math.prod(extents):
                    extents[-1] = max((step or 0) // math.prod(extents[:-1]), extents[-1] + 1)
                extents.append(shape[place])
        return extents[::-1]

    def stored_index(self, tensor: Tensor, indices: Sequence[Expr]) -> list[Expr]:
        """The place of an element in that array."""
        if (pattern := self.strided.get(tensor)) is None:
            return self.stored(tensor, indices)
        places = []
        for place, (index, extent) in enumerate(zip(indices, self.shape(tensor), strict=True)):
            step = pattern.steps[place]
            index = index_constant(extent - 1) - index if pattern.backward[place] else index
            if step == 0 or place == pattern.order[-1]:
                index = index * index_constant(_ASSUMED_STEP if step is None else step)
            places.append(index if step != 0 else ZERO)
        return self.stored(tensor, places)

    def concrete(self, expr: Expr, axes: Iterable[Var] = ()) -> Expr:
        if not (sizes := sorted(expr.variables.difference(axes), key=lambda var: var.serial)):
            return expr
        for var in sizes:
            if var not in self.values and var.dtype is INDEX:
                self.assume(var, _ASSUMED_SIZES[len(self.values) % len(_ASSUMED_SIZES)])
        return substitute(expr, {var: self.values[var] for var in sizes if var in self.values})

    def estimate(self, extent: Expr) -> int:
        if not isinstance(extent, Const):
            extent = Analyzer().simplify(self.concrete(extent))
        return max(int(extent), 1) if isinstance(extent, Const) else _ASSUMED_DATA_EXTENT

    def is_empty(self, extent: Expr) -> bool:
        """Whether the assumed sizes leave nothing of it, as of the whole blocks of a long sum."""
        return bool(extent.variables) and Analyzer().simplify(self.concrete(extent)) is ZERO

    def extents(self, definition: Definition, of_block: bool = True) -> dict[IterVar, int]:
        """An extent that depends on other axes counts as the largest that it can be."""
        found: dict[IterVar, int] = {}
        axes, analyzer = {each.var for each in definition.domain}, Analyzer()
        for each in definition.domain:
            largest: int | None
            if of_block and each.axis in self.limits:
                largest = self.limits[each.axis]
            elif each.extent.reads_memory:
                largest = self._mean_extent(each, definition, found)
            elif each.extent.variables.isdisjoint(axes):
                largest = self.estimate(each.extent)
            else:
                largest = analyzer.constant_bounds(self.concrete(each.extent, axes))[1]
            # A loop of one iteration may be put anywhere, and one that is ordered may not.
            least = 2 if each.axis.iter_type == IterVar.Ordered and each.extent is not ONE else 1
            found[each.axis] = _ASSUMED_DATA_EXTENT if largest is None else max(largest, least)
            if isinstance(each.start, Const):
                analyzer = analyzer.with_range(each.var, each.start, each.start + found[each.axis])
        return found

    def _mean_extent(
        self, dimension: Dimension, definition: Definition, found: Mapping[IterVar, int]
    ) -> int | None:
        """Ranges that data cuts out of one array, as for the rows of a sparse matrix, share it."""
        if not dimension.start.reads_memory:
            return None
        owners = (x for x in definition.domain if x.var in dimension.start.variables)
        ranges = math.prod(found.get(each.axis, 1) for each in owners)
        for load in (x for x in memory_nodes(definition.values) if isinstance(x, TensorLoad)):
            for index, extent in zip(load.operands, load.tensor.shape, strict=True):
                if index is dimension.var and isinstance(extent, Const) and int(extent) > ranges:
                    return ceiling(int(extent), ranges)
        return None

    def shape(self, tensor: Tensor) -> list[int]:
        if tensor not in self._shapes:
            self._shapes[tensor] = [self.estimate(to_index(extent)) for extent in tensor.shape]
        return list(self._shapes[tensor])

    def bytes(self, tensor: Tensor) -> int:
        return math.prod(self.shape(tensor)) * tensor.dtype.itemsize * tensor.dtype.lanes

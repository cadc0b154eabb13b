"""What the rules know about a stage: its extents, how it walks memory, and what a point costs.

Every number here is an estimate that steers speed alone. A symbolic size counts as a large
prime, a different one for each variable, so that no two dimensions agree by accident.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ...ir.arith.affine import affine
from ...ir.arith.analyzer import Analyzer
from ...ir.definition import Definition
from ...ir.dtype import INDEX
from ...ir.expr import ZERO, Apply, Call, Const, Expr, TensorLoad, Var, index_constant, operator_of
from ...ir.indexing import to_index
from ...ir.operation import Operation
from ...ir.semantics import APPROXIMATE
from ...ir.tensor import IterVar, Tensor
from ...ir.traverse import memory_nodes, post_order, substitute
from ..reassociation import may_reassociate
from ..stage import Stage
from .alternatives import choosing_axes

Item = TypeVar("Item")

_ASSUMED_SIZES = (1021, 1019, 1013, 1009, 997, 991, 983, 977)
_ASSUMED_DATA_EXTENT = 32
_DIVISIONS = ("div", "floordiv", "floormod", "truncdiv", "truncmod", "sqrt", "fmod")


class Sizes:
    """Numbers for symbolic extents, and the order in which dimensions are stored."""

    def __init__(self) -> None:
        self.values: dict[Var, Expr] = {}
        self._shapes: dict[Tensor, list[int]] = {}
        self.orders: dict[Operation, Sequence[int]] = {}

    def stored(self, tensor: Tensor, items: Sequence[Item]) -> list[Item]:
        """One item for each dimension, put in order from the outermost to the innermost."""
        return [items[place] for place in self.orders.get(tensor.op, range(len(items)))]

    def concrete(self, expr: Expr, axes: Iterable[Var] = ()) -> Expr:
        sizes = sorted(expr.variables.difference(axes), key=lambda var: var.serial)
        for var in sizes:
            if var not in self.values and var.dtype is INDEX:
                assumed = _ASSUMED_SIZES[len(self.values) % len(_ASSUMED_SIZES)]
                self.values[var] = index_constant(assumed)
        return substitute(expr, {var: self.values[var] for var in sizes if var in self.values})

    def estimate(self, extent: Expr) -> int:
        if not isinstance(extent, Const):
            extent = Analyzer().simplify(self.concrete(extent))
        return max(int(extent), 1) if isinstance(extent, Const) else _ASSUMED_DATA_EXTENT

    def is_empty(self, extent: Expr) -> bool:
        """Whether the assumed sizes leave nothing of it, as of the whole blocks of a long sum."""
        return bool(extent.variables) and Analyzer().simplify(self.concrete(extent)) is ZERO

    def extents(self, definition: Definition) -> dict[IterVar, int]:
        """An extent that depends on other axes counts as the largest that it can be."""
        found: dict[IterVar, int] = {}
        axes, analyzer = {each.var for each in definition.domain}, Analyzer()
        for each in definition.domain:
            if each.extent.reads_memory:
                largest = None
            elif each.extent.variables.isdisjoint(axes):
                largest = self.estimate(each.extent)
            else:
                largest = analyzer.constant_bounds(self.concrete(each.extent, axes))[1]
            found[each.axis] = _ASSUMED_DATA_EXTENT if largest is None else max(largest, 1)
            if isinstance(each.start, Const):
                analyzer = analyzer.with_range(each.var, each.start, each.start + found[each.axis])
        return found

    def shape(self, tensor: Tensor) -> list[int]:
        if tensor not in self._shapes:
            self._shapes[tensor] = [self.estimate(to_index(extent)) for extent in tensor.shape]
        return list(self._shapes[tensor])

    def bytes(self, tensor: Tensor) -> int:
        return math.prod(self.shape(tensor)) * tensor.dtype.itemsize * tensor.dtype.lanes


def loads_of(exprs: Iterable[Expr]) -> list[TensorLoad]:
    return [node for node in memory_nodes(exprs) if isinstance(node, TensorLoad)]


def operation_count(exprs: Sequence[Expr]) -> int:
    """Roughly how many instructions the values take, loads and plain index arithmetic aside."""
    count = 0
    for node in post_order(exprs):
        if isinstance(node, Call):
            count += 50
        elif isinstance(node, Apply):
            if node.dtype is INDEX:
                count += node.operator in _DIVISIONS
            elif node.operator in APPROXIMATE:
                count += 16
            elif node.operator in ("fma", "fmuladd"):
                count += 2  # the rules' thresholds count a product and a sum apart
            else:
                count += 6 if node.operator in _DIVISIONS else 1
    return count


@dataclass(frozen=True, eq=False)
class Access:
    """A read or the write. An axis that moves it has a stride in elements, None if irregular."""

    tensor: Tensor
    strides: dict[IterVar, int | None]

    def uses(self, axis: IterVar) -> bool:
        return axis in self.strides

    def is_contiguous(self, axis: IterVar) -> bool:
        return self.strides.get(axis) in (1, -1)


class View:
    """A compute stage, with its inlined producers expanded."""

    def __init__(self, stage: Stage, definition: Definition, sizes: Sizes):
        self.stage, self.definition, self.sizes = stage, definition, sizes
        self.name = stage.origin_op.name
        self.tensor = stage.origin_op.output(0)
        self.in_scan = False
        # Elements by which it should fetch its inputs ahead, on behalf of its group.
        self.lookahead = 0
        self.variables = {each.var: each.axis for each in definition.domain}
        self.extents = sizes.extents(definition)
        self.analyzer = Analyzer()
        for each in definition.domain:
            if self._is_fixed(each.extent) and isinstance(each.start, Const):
                stop = each.start + self.extents[each.axis]
                self.analyzer = self.analyzer.with_range(each.var, each.start, stop)
        self.spatial = sizes.stored(self.tensor, [each.axis for each in definition.elements])
        self.reduce = [each.axis for each in definition.domain[len(self.spatial) :]]
        if set(self.reduce) <= set(stage.leaf_iter_vars):  # rfactor keeps the loops' own order
            self.reduce.sort(key=stage.leaf_iter_vars.index)
        self.static = {x.axis for x in definition.domain if isinstance(x.extent, Const)}

    def _is_fixed(self, bound: Expr) -> bool:
        return not bound.reads_memory and bound.variables.isdisjoint(self.variables)

    @cached_property
    def bounding_axes(self) -> set[IterVar]:
        """The axes that the bounds of other axes depend on."""
        bounds = [bound for each in self.definition.domain for bound in (each.start, each.extent)]
        return {
            self.variables[x] for bound in bounds for x in bound.variables & self.variables.keys()
        }

    def shares_bounds(self, axis: IterVar, count: int) -> bool:
        """Whether runs of `count` positions along an axis have the same bounds on the others."""
        if axis not in self.bounding_axes:
            return True
        (var,) = (var for var, own in self.variables.items() if own is axis)
        run, place = Var("run"), Var("place")
        analyzer = self.analyzer.with_range(run, 0, None).with_range(place, 0, count)
        domain, position = self.definition.domain, {var: run * index_constant(count) + place}
        return not any(
            var in each.start.variables
            or each.extent.reads_memory
            or place in analyzer.simplify(substitute(each.extent, position)).variables
            for each in domain
        )

    @cached_property
    def is_rectangular(self) -> bool:
        return all(
            self._is_fixed(x.start) and self._is_fixed(x.extent) for x in self.definition.domain
        )

    def access(self, tensor: Tensor, indices: Sequence[Expr]) -> Access:
        flat: Expr = ZERO
        dimensions = list(zip(indices, self.sizes.shape(tensor), strict=True))
        for index, extent in self.sizes.stored(tensor, dimensions):
            flat = flat * index_constant(extent) + index
        return Access(tensor, self.strides(flat))

    def strides(self, index: Expr) -> dict[IterVar, int | None]:
        """How far each axis that moves an index moves it, None if irregularly."""
        form = affine(flat := self.sizes.concrete(index, self.variables))
        if any(type(atom) is not Var for atom, _ in form.terms):
            form = affine(self.analyzer.simplify(flat))
        strides: dict[IterVar, int | None] = {}
        for atom, scale in form.terms:
            for var in atom.variables & self.variables.keys():
                axis = self.variables[var]
                if self.extents[axis] > 1:
                    strides[axis] = scale if atom is var and axis not in strides else None
        return strides

    def accesses(self, exprs: Sequence[Expr]) -> list[Access]:
        return [self.access(load.tensor, load.operands) for load in loads_of(exprs)]

    @cached_property
    def reads(self) -> list[Access]:
        return self.accesses([*self.definition.values, self.definition.condition])

    @cached_property
    def write(self) -> Access:
        return self.access(self.tensor, self.definition.write_index)

    @cached_property
    def tested_axes(self) -> set[IterVar]:
        """The axes that are used as values or in conditions, not only as indices."""
        roots = [*self.definition.values, self.definition.condition]
        nodes = post_order(roots, lambda node: not isinstance(node, TensorLoad))
        return {self.variables[x] for x in nodes if type(x) is Var and x in self.variables}

    @cached_property
    def choosing(self) -> set[IterVar]:
        """The axes whose elements share their work: see alternatives.py."""
        return {self.variables[var] for var in choosing_axes(self.definition)}

    @cached_property
    def operations(self) -> int:
        reducer = self.definition.reducer
        values = [*self.definition.values, self.definition.condition]
        count = operation_count([*values, *(reducer.result if reducer else ())])
        count //= math.prod(self.extents[axis] for axis in self.choosing)
        return max(count - self.is_multiply_add, 1)

    @property
    def is_multiply_add(self) -> bool:
        reducer, value = self.definition.reducer, self.definition.values[0]
        adds = reducer is not None and operator_of(reducer.result[0]) == "add"
        return adds and value.dtype.is_float and operator_of(value) == "mul"

    @cached_property
    def is_narrow_product(self) -> bool:
        """Whether it sums products of 8- or 16-bit elements in 32 bits."""
        reducer, value = self.definition.reducer, self.definition.values[0]
        adds = reducer is not None and operator_of(reducer.result[0]) == "add"
        if not (adds and operator_of(value) == "mul" and value.dtype in ("int32", "uint32")):
            return False
        sources = [x.operands[0] if operator_of(x) == "cast" else x for x in value.operands]
        return all(x.dtype.is_integer and x.dtype.bits <= 16 for x in sources)

    @cached_property
    def itemsize(self) -> int:
        """The bytes of a lane of the widest result."""
        return max(x.dtype.itemsize * x.dtype.lanes for x in self.definition.values)

    @property
    def points(self) -> int:
        return math.prod(self.extents.values())

    @cached_property
    def may_reassociate(self) -> bool:
        return may_reassociate(self.definition)

    @property
    def may_accumulate(self) -> bool:
        """A tile starts from the identity, and is merged with an `init` that reads memory."""
        return self.may_reassociate or not any(x.reads_memory for x in self.definition.initial)

"""A stage as it will run: its extents, and how it walks memory once its producers are inlined."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..ir.arith.affine import affine
from ..ir.arith.analyzer import Analyzer
from ..ir.definition import Definition
from ..ir.dtype import INDEX
from ..ir.expr import ZERO, Apply, Call, Const, Expr, TensorLoad, Var, index_constant, operator_of
from ..ir.operation import ScatterOp
from ..ir.semantics import APPROXIMATE
from ..ir.tensor import IterVar, Tensor
from ..ir.traverse import memory_nodes, post_order, substitute
from ..schedule.reassociation import may_reassociate
from ..schedule.stage import Stage
from .alternatives import choosing_axes
from .footprint import Line, Linearizer, members_of
from .sizes import Sizes

_DIVISIONS = ("div", "floordiv", "floormod", "truncdiv", "truncmod", "sqrt", "fmod")
# With less work than this for each result, a register tile cannot repay its write-back.
_LEAST_DEPTH = 4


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
                count += 2  # the thresholds for inlining count a product and a sum apart
            else:
                count += 6 if node.operator in _DIVISIONS else 1
    return count


@dataclass(frozen=True, eq=False)
class Access:
    """A read or the write. An axis that moves it has a stride in elements, None if irregular.

    `lines` has the index of each dimension, from the outermost in storage to the innermost.
    """

    tensor: Tensor
    strides: dict[IterVar, int | None]
    lines: Sequence[Line]
    bordered: frozenset[IterVar]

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
        self.times: set[IterVar] = set()  # the axes that the scans around it hold at one position
        # Axes of the stage that it has in two: the outer one, the inner one and its extent.
        self.splits: dict[IterVar, tuple[IterVar, IterVar, int]] = {}
        # Each entry holds its indices, so that the ids in its key stay valid.
        self._accesses: dict[tuple[int, ...], tuple[Access, Sequence[Expr]]] = {}
        self.variables = {each.var: each.axis for each in definition.domain}
        self.extents = sizes.extents(definition)
        axes = [each.axis for each in definition.domain]
        # A scatter's axes run over its updates, and so are all spatial.
        self.is_scatter = isinstance(stage.op, ScatterOp)
        count = len(axes if self.is_scatter else definition.elements)
        self.spatial = axes if self.is_scatter else sizes.stored(self.tensor, axes[:count])
        self.reduce = axes[count:]
        if set(self.reduce) <= set(stage.leaf_iter_vars):  # rfactor keeps the loops' own order
            self.reduce.sort(key=stage.leaf_iter_vars.index)
        self.static = {x.axis for x in definition.domain if isinstance(x.extent, Const)}
        self.static.update(axis for axis in axes if axis in sizes.limits)

    @cached_property
    def axes(self) -> list[IterVar]:
        """Linear forms and plans number the axes by their places here."""
        return [*self.spatial, *self.reduce]

    @cached_property
    def analyzer(self) -> Analyzer:
        analyzer = Analyzer()
        for each in self.definition.domain:
            if self._is_fixed(each.extent) and isinstance(each.start, Const):
                stop = each.start + self.extents[each.axis]
                analyzer = analyzer.with_range(each.var, each.start, stop)
        return analyzer

    @cached_property
    def linearizer(self) -> Linearizer:
        places = {axis: place for place, axis in enumerate(self.axes)}
        linearizer = Linearizer([self.extents[axis] for axis in self.axes])
        for each in self.definition.domain:
            own = Line({places[each.axis]: 1} if self.extents[each.axis] > 1 else {})
            if each.start is not ZERO:
                own = own.plus(linearizer.line(self.sizes.concrete(each.start, self.variables)), 1)
            linearizer.lines[each.var] = own
        return linearizer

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
        key = (id(tensor), *map(id, indices))
        if key not in self._accesses:
            concrete = [self.sizes.concrete(index, self.variables) for index in indices]
            shape = self.sizes.stored_shape(tensor)
            access = self._access(tensor, self.sizes.stored_index(tensor, concrete), shape)
            self._accesses[key] = access, indices
        return self._accesses[key][0]

    def strides(self, index: Expr) -> dict[IterVar, int | None]:
        """How far each axis that moves an index moves it, None if irregularly."""
        return self._access(self.tensor, [self.sizes.concrete(index, self.variables)], [1]).strides

    def _access(self, tensor: Tensor, indices: Sequence[Expr], shape: Sequence[int]) -> Access:
        lines, flat = [self.linearizer.line(index) for index in indices], Line({})
        if any((x.period or x.patterned) and x.axes.bit_count() > 1 for x in lines):
            # A reshape takes remainders of several axes together, which often cancel.
            lines = [self.linearizer.line(x) for x in self.analyzer.simplify_all(indices)]
        irregular = 0
        for line, extent in zip(lines, shape, strict=True):
            flat = line.plus(flat, extent)
            irregular |= line.irregular
        if irregular:
            # The quotients and remainders of a reshape may add up to a plain index.
            address: Expr = ZERO
            for index, extent in zip(indices, shape, strict=True):
                address = address * index_constant(extent) + index
            irregular = 0
            form, flat = affine(self.analyzer.simplify(address)), flat._replace(scales={})
            for atom, scale in form.terms:
                flat = flat.plus(line := self.linearizer.line(atom), scale)
                irregular |= line.irregular
        axes = self.axes
        strides: dict[IterVar, int | None] = {axes[n]: int(x) for n, x in flat.scales.items()}
        strides |= {axes[place]: None for place in members_of(irregular | flat.scattered)}
        return Access(tensor, strides, lines, frozenset(axes[n] for n in members_of(flat.bordered)))

    def accesses(self, exprs: Sequence[Expr]) -> list[Access]:
        return [self.access(load.tensor, load.operands) for load in loads_of(exprs)]

    @cached_property
    def inputs(self) -> list[Tensor]:
        return list(dict.fromkeys(x.tensor for x in loads_of(self.definition.expressions())))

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

    def continues(self, outer: IterVar, inner: IterVar, accesses: Sequence[Access]) -> bool:
        """Whether all `accesses` walk two axes as if they were one."""
        if {outer, inner} & (self.tested_axes | self.bounding_axes):
            return False
        if inner in self.reduce and not self.is_rectangular:
            return False
        for access in accesses:
            first, second = (access.strides.get(axis, 0) for axis in (outer, inner))
            if first is None or second is None or first != second * self.extents[inner]:
                return False
            if not access.bordered.isdisjoint((outer, inner)):
                return False
        return True

    @cached_property
    def is_contraction(self) -> bool:
        """Whether one operand ignores a spatial axis that another follows, and the reverse."""
        if math.prod(self.extents[axis] for axis in self.reduce) < _LEAST_DEPTH:
            return False
        used = [{axis for axis in self.spatial if read.uses(axis)} for read in self.reads]
        has_reuse = any(one - other and other - one for one in used for other in used)
        return has_reuse and self.is_rectangular and self.may_reassociate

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

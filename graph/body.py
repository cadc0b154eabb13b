"""A stage's structure as plain numbers: its axes, its instructions and its footprints.

Plans are made for bodies, which name no tensor. Equal stages have one body, and are planned once.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from ..ir.expr import TRUE, Expr, TensorLoad, operator_of
from ..ir.operation import ComputeOp
from ..ir.semantics import APPROXIMATE
from ..ir.tensor import IterVar, Tensor
from ..ir.traverse import memory_nodes, post_order, substitute_all
from ..schedule.packing import accesses
from ..schedule.reassociation import is_plain
from ..schedule.tensor_cores import factors_of
from .context import Context
from .footprint import Axes, Index, index_of
from .instructions import Instructions, instructions_of, latency_of
from .views import Access, View, loads_of

NO_OPERAND = -1
_MOST_OPERANDS = 6
_TILE_WIDTHS = (128, 64, 32, 16, 8, 4)


class Work(NamedTuple):
    """The instructions on lanes of `itemsize` bytes whose values vary with just these axes."""

    axes: Axes
    itemsize: int
    operand: int  # whose pack would do them instead
    is_late: bool  # whether they belong to the epilogue
    instructions: Instructions


class Window(NamedTuple):
    """The accesses to one tensor that differ only by constants."""

    tensor: int  # its place in `Node.tensors`
    itemsize: int
    indices: tuple[Index, ...]
    strides: tuple[float | None, ...]  # in elements, for each axis; None if irregular
    axes: Axes
    is_bordered: bool
    rows: int  # the distinct offsets along all but the last dimension
    accesses: int
    operand: int
    is_late: bool

    @property
    def tensor_bytes(self) -> int:
        return self.itemsize * math.prod(index.extent for index in self.indices)


class Operand(NamedTuple):
    """A read in the stage's own expression, which a pack can replace."""

    axes: Axes
    itemsize: int
    is_constant: bool
    is_cold: bool  # whether it is one of more constants than a core's own caches hold


@dataclass(frozen=True, eq=False)
class Body:
    """The axes are the spatial ones, in the order of the result's storage, then the reduce axes."""

    extents: tuple[int, ...]
    spatial: int
    static: Axes
    ordered: Axes  # spatial axes whose iterations may meet in an element, as in a scatter
    choosing: Axes  # see alternatives.py
    bordered: Axes  # those with a border: a clamped or mirrored index, or a test of the position
    joined: Axes  # those that every access walks as a continuation of the axis before them
    # For an axis that bounds another, how many neighbours share their bounds; else 0.
    widest: tuple[int, ...]
    works: tuple[Work, ...]
    reads: tuple[Window, ...]
    write: Window
    operands: tuple[Operand, ...]
    itemsize: int  # of the widest lane
    accumulators: tuple[int, ...]  # the size of each value that is reduced
    latency: float  # from the loads to the value
    combine_latency: float
    may_reassociate: bool
    may_accumulate: bool
    is_rectangular: bool
    has_known_bounds: bool  # whether they depend on no data and on no reduce axis
    is_uneven: bool  # whether the work differs between elements, as in a triangle
    is_narrow_product: bool
    has_math: bool  # whether it calls a function such as exp
    is_output: bool
    is_scatter: bool
    in_scan: bool
    times: Axes  # those that the scans around it hold at one position
    commuting: Axes  # those of `ordered` whose updates may come in any order
    conditioned: Axes  # those on which it depends whether a term counts
    # If it sums in float32 the products of its two operands, their dtype before any widening.
    factors: str | None
    has_vector_dtypes: bool

    @property
    def points(self) -> int:
        return math.prod(self.extents)


@lru_cache(maxsize=4096)
def _interned(**fields: Any) -> Body:
    return Body(**fields)


@dataclass(eq=False)
class Node:
    """A stage with loops, and the elementwise stage that is computed in its write-back, if any."""

    view: View
    epilogue: View | None
    body: Body
    tensors: Sequence[Tensor]  # those that it reads, and then its result
    # For each operand, its tensor and its place among the reads of that tensor.
    operands: Sequence[tuple[Tensor, int]]

    @property
    def result(self) -> View:
        return self.epilogue or self.view


def _packable(context: Context, view: View) -> dict[tuple[Tensor, int], TensorLoad]:
    op = view.stage.op
    if not isinstance(op, ComputeOp) or not view.is_rectangular or view.splits:
        return {}
    direct = loads_of(op.definition.values)
    if len(direct) > _MOST_OPERANDS or view.stage in context.in_blocks:
        return {}
    in_indices = {id(x) for load in direct for x in loads_of(load.operands)}
    found = {}
    for tensor in dict.fromkeys(load.tensor for load in direct):
        loads = [load for load in direct if load.tensor is tensor]
        # Reads that the front end's spelling keeps apart cannot be told by their places here.
        if tensor.dtype.lanes == 1 and len(accesses(op, tensor)) == len(loads):
            for place, load in enumerate(loads):
                if not (id(load) in in_indices or any(x.reads_memory for x in load.operands)):
                    found[tensor, place] = load
    return found


def _stride(access: Access, axis: IterVar, place: int, shape: Sequence[int]) -> float | None:
    """The stride, with those of `x // 2` and of a remainder that seldom wraps filled in."""
    if (stride := access.strides.get(axis, 0)) is not None:
        return stride
    moved = [(n, line) for n, line in enumerate(access.lines) if line.axes >> place & 1]
    if not moved or any(line.scattered >> place & 1 for _, line in moved):
        return None
    dimension, line = moved[-1]
    scale, distance = line.scales.get(place, 0), math.prod(shape[dimension + 1 :])
    is_regular = line.period or (scale and len(moved) == 1 and distance == 1)
    return scale * distance if is_regular else None


def _window(view: View, group: Sequence[Access], **fields: Any) -> Window:
    first, axes = group[0], view.axes
    shape = view.sizes.stored_shape(first.tensor)
    lines = zip(*(access.lines for access in group), strict=True)
    return Window(
        itemsize=first.tensor.dtype.itemsize * first.tensor.dtype.lanes,
        indices=tuple(index_of(each, extent) for each, extent in zip(lines, shape, strict=True)),
        strides=tuple(_stride(first, axis, place, shape) for place, axis in enumerate(axes)),
        axes=_mask(axes, lambda axis: axis in first.strides or axis in first.bordered),
        is_bordered=any(each.bordered for each in group),
        rows=len({tuple(line.constant for line in each.lines[:-1]) for each in group}),
        **fields,
    )


def _mask(axes: Sequence[IterVar], holds: Callable[[IterVar], bool]) -> Axes:
    return sum(1 << place for place, axis in enumerate(axes) if holds(axis))


class _Describer:
    def __init__(self, context: Context, view: View, epilogue: View | None):
        self.context, self.view, self.epilogue = context, view, epilogue
        definition = view.definition
        self.early = definition.expressions()[
            0 if view.is_scatter else len(definition.write_index) :
        ]
        self.late: Sequence[Expr] = ()
        self.write = view.write
        if epilogue is not None:
            pairs = zip(epilogue.definition.elements, definition.elements, strict=True)
            renamed = {its.var: own.var for its, own in pairs}
            self.late = substitute_all(epilogue.definition.values, renamed)
            self.write = view.access(epilogue.tensor, definition.write_index)
        self.tensors: dict[Tensor, int] = {}
        self.accesses = [self.write]
        self._assign_operands()

    def _assign_operands(self) -> None:
        """An operand owns the nodes of its inlined producers, unless another shares a load."""
        direct = _packable(self.context, self.view)
        roots = self.context.expanded(list(direct.values()))
        parts = [post_order([root]) for root in roots]
        loads = [id(x) for nodes in parts for x in nodes if isinstance(x, TensorLoad)]
        self.owners: dict[int, int] = {}
        self.operands: dict[tuple[Tensor, int], Operand] = {}
        self.roots = roots  # keeps the ids valid
        for (key, load), nodes in zip(direct.items(), parts, strict=True):
            own = [id(node) for node in nodes if isinstance(node, TensorLoad)]
            if own and all(loads.count(each) == 1 for each in own):
                self.owners |= dict.fromkeys(map(id, nodes), len(self.operands))
                self.operands[key] = self._operand(load)

    def _operand(self, load: TensorLoad) -> Operand:
        context, axes = self.context, self.view.linearizer.axes_of(load)
        is_constant = load.tensor.op in context.constants
        is_cold = is_constant and context.has_many_constants
        if not is_constant and context.is_invariant(load, self.view.stage):
            is_constant = self.view.is_contraction
            is_cold = (
                is_constant and context.sizes.bytes(load.tensor) > context.target.cache_bytes[1]
            )
        return Operand(axes, load.tensor.dtype.itemsize, is_constant, is_cold)

    def reads(self) -> list[Window]:
        view = self.view
        groups: dict[Any, list[tuple[Access, int]]] = defaultdict(list)
        late = [x for x in loads_of(self.late) if x.tensor.op is not view.tensor.op]
        for is_late, loads in enumerate((loads_of(self.early), late)):
            for load in loads:
                access = view.access(load.tensor, load.operands)
                self.accesses.append(access)
                form = [
                    (*x.scales.items(), x.scattered, x.patterned, x.period) for x in access.lines
                ]
                owner = NO_OPERAND if is_late else self.owners.get(id(load), NO_OPERAND)
                groups[load.tensor, bool(is_late), *form].append((access, owner))
        windows = []
        for (tensor, is_late, *_), members in groups.items():
            group, owners = zip(*members, strict=True)
            windows.append(
                _window(
                    view,
                    group,
                    tensor=self.tensors.setdefault(tensor, len(self.tensors)),
                    accesses=len(group),
                    operand=owners[0] if len(set(owners)) == 1 else NO_OPERAND,
                    is_late=is_late,
                )
            )
        return windows

    def works(self) -> list[Work]:
        view, reducer = self.view, self.view.definition.reducer
        totals: dict[tuple[Axes, int, int, bool], Instructions] = {}
        masks: dict[frozenset[Any], Axes] = {}
        every = _mask(view.axes, lambda axis: view.extents[axis] > 1)
        fused = view.definition.values[0] if view.is_multiply_add else None
        for is_late, roots in (
            (False, self.early),
            (True, self.late),
            (None, reducer and reducer.result),
        ):
            for node in post_order(roots or ()):
                itemsize, cost = instructions_of(node)
                if cost is None or node is fused:
                    continue
                if node.variables not in masks:
                    masks[node.variables] = view.linearizer.axes_of(node)
                axes = every if is_late is None else masks[node.variables]
                key = (axes, itemsize, self.owners.get(id(node), NO_OPERAND), bool(is_late))
                totals[key] = totals[key].plus(cost) if key in totals else cost
        return [Work(*key, total) for key, total in totals.items()]

    def factors(self) -> str | None:
        op = self.view.stage.op
        if len(self.operands) != 2 or not isinstance(op, ComputeOp):
            return None
        pair = factors_of(op.definition)
        is_plain = pair is not None and all(isinstance(x, TensorLoad) for x in pair)
        return str(pair[0].dtype) if pair and is_plain else None

    def bordered(self) -> Axes:
        view = self.view
        axes = _mask(view.axes, lambda axis: any(axis in x.bordered for x in self.accesses))
        for node in memory_nodes(view.definition.values):
            if operator_of(node) == "if_then_else" and not node.operands[0].reads_memory:
                axes |= view.linearizer.axes_of(node.operands[0])
        return axes

    def joined(self) -> Axes:
        view, joined = self.view, 0
        tested = set() if self.epilogue is None else self._tested_by_epilogue(self.epilogue)
        for axes in () if view.is_scatter else (view.spatial, view.reduce):
            real = [axis for axis in axes if view.extents[axis] > 1]
            for outer, inner in pairwise(real):
                is_plain = (tested | view.choosing).isdisjoint((outer, inner))
                if is_plain and view.continues(outer, inner, self.accesses):
                    joined |= 1 << view.axes.index(inner)
        return joined

    def _tested_by_epilogue(self, epilogue: View) -> set[IterVar]:
        pairs = zip(epilogue.definition.elements, self.view.definition.elements, strict=True)
        return {own.axis for its, own in pairs if its.axis in epilogue.tested_axes}


def _widest(view: View, axis: IterVar) -> int:
    if axis not in view.bounding_axes:
        return 0
    return next((width for width in _TILE_WIDTHS if view.shares_bounds(axis, width)), 1)


def node_of(context: Context, view: View, epilogue: View | None = None) -> Node:
    if (view, epilogue) not in context.nodes:
        context.nodes[view, epilogue] = _node(context, view, epilogue)
    return context.nodes[view, epilogue]


def _node(context: Context, view: View, epilogue: View | None) -> Node:
    order = context.sizes.order
    if epilogue is not None and order(epilogue.tensor) != order(view.tensor):
        # The loops follow the storage that is written, which is the epilogue's.
        view = View(view.stage, view.definition, view.sizes)
        view.spatial = view.sizes.stored(
            epilogue.tensor, [x.axis for x in view.definition.elements]
        )
    describer, definition, axes = _Describer(context, view, epilogue), view.definition, view.axes
    reads, works, result = describer.reads(), describer.works(), epilogue or view
    reducer, outputs = definition.reducer, result.stage.origin_op.outputs
    write = _window(
        view,
        [describer.write],
        tensor=len(describer.tensors),
        accesses=len(outputs),
        operand=NO_OPERAND,
        is_late=True,
    )
    lanes = [x.itemsize for x in reads if x.axes and not x.is_late]
    lanes += [x.itemsize for x in works if x.axes and not x.is_late]
    body = _interned(
        extents=tuple(view.extents[axis] for axis in axes),
        spatial=len(view.spatial),
        static=_mask(axes, view.static.__contains__),
        ordered=_mask(view.spatial, lambda axis: axis.iter_type != IterVar.DataPar),
        choosing=_mask(axes, view.choosing.__contains__),
        bordered=describer.bordered(),
        joined=describer.joined(),
        widest=tuple(_widest(view, axis) for axis in axes),
        works=tuple(works),
        reads=tuple(reads),
        write=write,
        operands=tuple(describer.operands.values()),
        itemsize=max([view.itemsize, *lanes]),
        accumulators=tuple(x.dtype.itemsize * x.dtype.lanes for x in definition.values if reducer),
        latency=latency_of(definition.values),
        combine_latency=latency_of(reducer.result) if reducer else 0.0,
        may_reassociate=view.may_reassociate and not view.is_scatter,
        may_accumulate=view.may_accumulate and not view.is_scatter,
        is_rectangular=view.is_rectangular,
        has_known_bounds=view.bounding_axes.isdisjoint(view.reduce)
        and not any(x.start.reads_memory or x.extent.reads_memory for x in definition.domain),
        is_uneven=not view.is_rectangular or _is_triangular(view),
        is_narrow_product=view.is_narrow_product,
        has_math=any(operator_of(x) in APPROXIMATE for x in post_order(definition.values)),
        is_output=result.stage.is_output,
        is_scatter=view.is_scatter,
        in_scan=view.in_scan,
        times=_mask(axes, view.times.__contains__),
        commuting=_mask(view.spatial, lambda axis: _commutes(view, axis)),
        conditioned=view.linearizer.axes_of(definition.condition),
        factors=describer.factors(),
        has_vector_dtypes=any(x.tensor.dtype.lanes > 1 for x in describer.accesses)
        or any(x.dtype.lanes > 1 for x in definition.values),
    )
    return Node(view, epilogue, body, [*describer.tensors, outputs[0]], list(describer.operands))


def _commutes(view: View, axis: IterVar) -> bool:
    # The values of a tuple are updated one by one, so none may depend on another.
    reducer = view.definition.reducer
    are_apart = reducer is not None and (len(reducer.result) == 1 or is_plain(reducer))
    return axis.iter_type == IterVar.CommReduce and are_apart and view.may_reassociate


def _is_triangular(view: View) -> bool:
    condition = view.definition.condition
    axes = view.linearizer.axes_of(condition) if condition is not TRUE else 0
    return bool(axes & ((1 << len(view.spatial)) - 1))

"""Where the elements of a tensor live, and the statements that read and write them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from typing import NamedTuple

from ...ir.arith.analyzer import Analyzer
from ...ir.buffer import Buffer
from ...ir.dtype import INDEX, DType
from ...ir.errors import ExpressionError
from ...ir.expr import ONE, ZERO, Apply, Call, Expr, Load, TensorLoad, Var, index_constant
from ...ir.statement import Bind, For, Statement, Store, block
from ...ir.tensor import Tensor
from ...ir.traverse import rebuild, transform
from ...schedule.layout import Layout
from ...schedule.relations import decompose_positions, derive_extents, non_negative
from .spans import Span


class Element(NamedTuple):
    """An element of a buffer. One of a vector dtype fills the buffer's last dimension."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    lanes: int

    def load(self) -> Expr:
        if self.lanes == 1:
            return Load(self.buffer, self.indices)
        every_lane = Apply("ramp", INDEX.with_lanes(self.lanes), ZERO, ONE)
        return Load(self.buffer, (*self.indices, every_lane))


def new_buffer(name: str, dtype: DType, shape: Sequence[Expr], scope: str) -> Buffer:
    lanes = [index_constant(dtype.lanes)] if dtype.lanes > 1 else []
    return Buffer(name, dtype.scalar, (*shape, *lanes), scope or "global")


class Storage:
    """The buffer that holds a box of a tensor."""

    def __init__(
        self,
        name: str,
        dtype: DType,
        spans: Sequence[Span],
        layout: Layout | None,
        scope: str = "",
        sizes: Analyzer | None = None,
    ):
        """Scratch storage is given `sizes`, the facts that show its extents are not negative."""
        self.dtype, self.spans, self.layout = dtype, spans, layout
        self.is_part = False  # of a buffer that was made for another tensor
        shape = [span.size if sizes is None else non_negative(span.size, sizes) for span in spans]
        if layout is not None:
            roots = dict(zip(layout.roots, shape, strict=True))
            self.extents = derive_extents(layout.relations, roots, sizes or Analyzer())
            shape = [self.extents[axis] for axis in layout.axes]
        self.buffer = new_buffer(name, dtype, shape, scope)

    def align(self, alignments: Mapping[int, tuple[int, int]], sizes: Analyzer) -> None:
        """Pad each given dimension's stride to an offset modulo a factor."""
        strides: list[Expr] = []
        stride: Expr = ONE
        for place, extent in reversed(list(enumerate(self.buffer.shape))):
            if place in alignments:
                factor, offset = map(index_constant, alignments[place])
                stride = sizes.simplify(stride + (offset - stride) % factor)
            strides.insert(0, stride)
            stride = sizes.simplify(stride * extent)
        self.buffer.strides = tuple(strides)

    def shifted(self, origin: Sequence[Expr]) -> Storage:
        """The storage of a tensor that is the part of this one from `origin` on."""
        part = copy(self)
        part.spans = [span.from_element(x) for span, x in zip(self.spans, origin, strict=True)]
        part.is_part = True
        return part

    def element(self, indices: Sequence[Expr]) -> Element:
        local = [span.position(index) for index, span in zip(indices, self.spans, strict=True)]
        if (layout := self.layout) is not None:
            roots = dict(zip(layout.roots, local, strict=True))
            positions = decompose_positions(layout.relations, self.extents, roots)
            local = [positions[axis] for axis in layout.axes]
        return Element(self.buffer, tuple(local), self.dtype.lanes)


def resolve(
    exprs: Sequence[Expr], values: Mapping[Var, Expr], storages: Mapping[Tensor, Storage]
) -> list[Expr]:
    """Loop IR for expressions of a definition: axes take `values`, and tensors their storage."""

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if type(node) is Var:
            value = values.get(node, node)
            # The start of a reduce axis may be an element of a tensor.
            return resolve([value], {}, storages)[0] if value.reads_memory else value
        if type(node) is TensorLoad:
            return storages[node.tensor].element(operands).load()
        return rebuild(node, operands)

    return transform(exprs, visit)


def write(
    targets: Sequence[Element], values: Sequence[Expr], non_temporal: bool = False
) -> Statement:
    """Store each value in its target, as if all at once."""
    lanes = targets[0].lanes
    if any(target.lanes != lanes for target in targets):
        raise ExpressionError("the results of one operation must have the same number of lanes")
    if lanes > 1:
        lane = Var("lane")
        parts = [Element(each.buffer, (*each.indices, lane), 1) for each in targets]
        body = write(parts, _one_lane(values, lane), non_temporal)
        return For(lane, ZERO, index_constant(lanes), body, "vectorized")
    bindings = []
    if len(targets) > 1:
        bindings = [Bind(Var("value", value.dtype), value) for value in values]
        values = [binding.var for binding in bindings]
    stores = [
        Store(target.buffer, target.indices, value, non_temporal=non_temporal)
        for target, value in zip(targets, values, strict=True)
    ]
    return block([*bindings, *stores])


def _one_lane(values: Sequence[Expr], lane: Var) -> list[Expr]:
    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if isinstance(node, Call):
            return Call(node.dtype.scalar, node.name, operands, node.kind)
        if not isinstance(node, Apply):
            return rebuild(node, operands)
        if node.operator == "broadcast":
            return operands[0]
        if node.operator == "ramp":
            return operands[0] + operands[1] * lane.astype(node.dtype.scalar)
        return Apply(node.operator, node.dtype.scalar, *operands)

    return transform(values, visit, lambda node: node.dtype.lanes > 1)

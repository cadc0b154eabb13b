"""Tiles of a stage's operands in shared memory, which the threads of a block fetch together."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...graph.context import Context
from ...graph.views import Access, View, loads_of
from ...ir.definition import Definition
from ...ir.expr import TensorLoad
from ...ir.operation import ComputeOp
from ...ir.tensor import IterVar, Tensor
from ...schedule.packing import accesses
from ..loops import Axis, fuse, order, split
from .threads import bind

# A block's threads, as the width of each index from the fastest to the slowest.
Block = Mapping[str, int]


@dataclass(frozen=True, eq=False)
class Operand:
    """One of a stage's own reads, and what it reads in turn once its tensor is inlined."""

    load: TensorLoad
    number: int  # among the reads of that tensor
    axes: frozenset[IterVar]
    reads: Sequence[Access]

    @property
    def tensor(self) -> Tensor:
        return self.load.tensor

    @property
    def itemsize(self) -> int:
        return self.tensor.dtype.itemsize

    def is_contiguous(self, axis: IterVar) -> bool:
        return any(read.is_contiguous(axis) for read in self.reads)

    def stride(self, axis: IterVar) -> int:
        """How far a step of `axis` moves in memory. An irregular one counts as short."""
        steps = (abs(read.strides[axis] or 2) for read in self.reads if read.uses(axis))
        return min(steps, default=1 << 62)


def own_definition(view: View) -> Definition:
    """The stage's definition before anything is inlined into it."""
    assert isinstance(view.stage.op, ComputeOp)
    return view.stage.op.definition


def operands_of(context: Context, view: View) -> list[Operand]:
    """The reads that can be packed."""
    op = view.stage.op
    assert isinstance(op, ComputeOp)
    # The front end's indices may not be of dtype `index`; the definition has the same reads.
    found = []
    for tensor in op.input_tensors:
        written = accesses(op, tensor)
        normal = [x for x in loads_of(op.definition.values) if x.tensor is tensor]
        if len(written) != len(normal) or tensor.dtype.lanes > 1:
            continue
        for number, load in enumerate(normal):
            if not any(index.reads_memory for index in load.operands):
                axes = frozenset(view.variables[x] for x in load.variables & view.variables.keys())
                found.append(Operand(load, number, axes, view.accesses(context.expanded([load]))))
    return found


@dataclass(frozen=True)
class TileShape:
    """A tile is stored in rows of `across`, which is the loop that is contiguous in its source."""

    down: Axis
    across: Axis
    lanes: int
    padding: int = 0


def share_tile(
    context: Context, view: View, operand: Operand, at: Axis, shape: TileShape, block: Block
) -> Tensor:
    """Fetch an operand's tile in each iteration of `at`, inside which are just its two loops."""
    reader = view.stage
    order(reader, [shape.down, shape.across])
    tile: Tensor = reader.pack(operand.tensor, at.leaf, access=operand.number)
    stage = context.schedule[tile]
    stage.set_scope("shared")
    down, across = (
        Axis(own, own, each.extent, True)
        for own, each in zip(stage.op.axis[-2:], (shape.down, shape.across), strict=True)
    )
    if shape.padding:
        stage.storage_align(down.leaf, across.extent + shape.padding, 0)
    across, lane = split(stage, across, shape.lanes)
    if shape.lanes > 1:
        stage.vectorize(lane.leaf)
    threads = math.prod(block.values())
    steps, rest = split(stage, fuse(stage, [down, across]), threads)
    stage.unroll(steps.leaf)
    *faster, slowest = block
    for tag in faster:
        rest, part = split(stage, rest, block[tag])
        bind(stage, part, tag, block[tag])
    bind(stage, rest, slowest, block[slowest])
    return tile

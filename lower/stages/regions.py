"""Region inference: the box of a tensor that the loops inside one place read."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from ...ir.arith.analyzer import Analyzer
from ...ir.arith.interval import Interval
from ...ir.expr import ONE, Expr, Var
from ...ir.operation import ScatterOp
from ...ir.operators import binary
from ...ir.tensor import Tensor
from ..footprints import footprint, hull, loads_of
from .conditions import counted_ranges
from .graph import Node, enclosing
from .nest import Nest, zero_based
from .spans import Span


def _early_reads(nest: Nest) -> Iterator[tuple[Sequence[Expr], int, str]]:
    """The expressions that are evaluated outside some loops, with their level and their role."""
    yield nest.definition.initial, nest.barrier, "the initial value"
    if nest.node.epilogue is not None:
        yield nest.node.epilogue.values, nest.barrier, "the epilogue"
    for each in nest.domain:
        role = f"the bounds of {each.axis.name!r}"
        yield (each.start, each.extent), min(nest.leaves[each.axis]), role


def is_read_early(node: Node, parent: Nest) -> bool:
    """Whether `parent` reads the node anywhere but in the update of its reduction."""
    return any(loads_of(exprs, set(node.outputs)) for exprs, _, _ in _early_reads(parent))


def check_read_levels(node: Node, parent: Nest) -> None:
    """Refuse an attachment inside a loop if the parent reads the node before that loop."""
    for exprs, level, role in _early_reads(parent):
        if node.level > level and loads_of(exprs, set(node.outputs)):
            node.refuse(
                f"be computed at axis {parent.loops[node.level - 1].axis.name!r} of "
                f"{parent.node.name!r}",
                f"it is read by {role}, outside that loop",
                f"attach it outside axis {parent.loops[level].axis.name!r}",
                node.site.location if node.site else None,
            )


def _last_blocks(nest: Nest, level: int, values: Mapping[Var, Expr]) -> dict[Var, Interval]:
    """The ranges of the serial loops that the end of a symbolic extent cuts short.

    A pack has room for a whole block, of which a small problem may read very little.
    """
    ranges = {}
    for split in nest.remainders:
        extent, step = nest.extents[split.parent], nest.extents[split.inner]
        place = min(nest.leaves[split.inner])
        loop, var = nest.loops[place], values.get(split.inner.var.index)
        is_inside = max(nest.leaves[split.outer]) < level <= place and loop.axis is split.inner
        # A register tile may run its padding, but these loops always stop at their guards.
        stops = loop.kind == "serial" and (loop.reduces or place < nest.barrier)
        stops &= split.tail == "auto" and not extent.reads_memory
        is_symbolic = extent.variables and extent.variables.isdisjoint(nest.values)
        if is_inside and stops and is_symbolic and isinstance(var, Var):
            rest = extent - nest.positions[split.outer] * step
            ranges[var] = zero_based(binary("min", step, rest))
    return ranges


def read_region(
    tensors: Collection[Tensor],
    readers: Iterable[Node],
    parent: Node,
    level: int,
    nests: Mapping[Node, Nest],
    analyzer: Analyzer,
    windows: Mapping[Node, Sequence[Span]] | None = None,
) -> list[Interval]:
    """What `readers` read of `tensors` while the loops of `parent` inside `level` run.

    With `windows`, each reader attached there counts as computing that instead of its own box.
    """
    boxes = []
    for reader in readers:
        nest = nests[reader]
        ranges: dict[Var, Interval] = {}
        if reader is parent:
            values, ranges = nest.sweep(level)
            if all(x in nest.stage.loops.packs for x in tensors) and not nest.lockstep_ranges():
                ranges |= _last_blocks(nest, level, values)
        else:
            for outer, depth in enclosing(reader):
                ranges = nests[outer].loop_ranges(level if outer is parent else 0, depth) | ranges
                if outer is parent:
                    break
            values, own = nest.sweep(0, (windows or {}).get(reader))
            ranges |= own
        ranges = counted_ranges(nest, values, ranges, analyzer)
        if reader is not parent and isinstance(reader.stage.op, ScatterOp):
            for each, span in zip(nest.definition.elements, nest.box, strict=True):
                ranges[each.var] = Interval(span.origin, span.origin + span.count - ONE)
        exprs = [
            *nest.definition.expressions(),
            *(reader.epilogue.values if reader.epilogue else ()),
        ]
        boxes += [footprint(x.operands, ranges, analyzer, values) for x in loads_of(exprs, tensors)]
    return hull(boxes, analyzer)

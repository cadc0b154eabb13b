"""Attached stages that fill their whole tensor, a box in each iteration.

An output, or a stage with a reader outside the loop that it is attached to, is stored whole. That
is right if the boxes leave no element out, and if no two concurrent iterations write the same one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ...ir.arith.affine import constant_difference
from ...ir.arith.analyzer import Analyzer
from ...ir.arith.injectivity import determined_variables
from ...ir.definition import Dimension
from ...ir.expr import ONE, TRUE, ZERO, Expr, TensorLoad, Var
from ...ir.indexing import to_index
from ...ir.operation import ScanOp
from ...ir.traverse import memory_nodes
from .graph import Node, enclosing, is_inside
from .nest import Nest, zero_based
from .spans import Span


def _runs_through(index: Expr, extent: Expr, dimension: Dimension) -> bool:
    """Whether `index` takes each value in range(extent), forwards or backwards."""
    if dimension.start is not ZERO or constant_difference(dimension.extent, extent) != 0:
        return False
    return index is dimension.var or constant_difference(extent - dimension.var, index) == 1


def _reads_all(exprs: Iterable[Expr], domain: Sequence[Dimension], node: Node) -> bool:
    # A scan computes all its steps, whichever rows are read.
    time = node.stage.op.dimension if isinstance(node.stage.op, ScanOp) else None
    for load in memory_nodes(exprs):
        if not isinstance(load, TensorLoad) or load.tensor not in set(node.outputs):
            continue
        others = list(domain)
        for place, (index, size) in enumerate(zip(load.operands, load.tensor.shape, strict=True)):
            if place == time:
                continue
            extent = to_index(size)
            own = next((each for each in others if _runs_through(index, extent, each)), None)
            if own is not None:
                others.remove(own)
            elif not (extent is ONE and index is ZERO):
                break
        else:
            # If another axis is empty, its loop may hold the attachment and never run.
            rows = None if time is None else to_index(load.tensor.shape[time])
            if all(x.extent is rows or Analyzer().can_prove(x.extent >= ONE) for x in others):
                return True
    return False


def reads_every_element(reader: Node, node: Node) -> bool:
    """Whether `node` is asked for all its elements when `reader` computes all its own.

    A read under `if_then_else` counts, since regions do not depend on conditions.
    """
    definition = reader.definition
    if definition is None:
        return False
    if reader.epilogue and _reads_all(reader.epilogue.values, definition.elements, node):
        return True
    return definition.condition is TRUE and _reads_all(definition.values, definition.domain, node)


def is_covered(node: Node) -> bool:
    """Whether a chain of readers, each reading all of the last, leads to a stage at the root."""
    waiting, seen = [node], {node}
    while waiting:
        each = waiting.pop()
        if each.parent is None:
            return True
        if each.site is None or each.scan is not None or each.result.storage.slides:
            continue
        for reader in each.consumers:
            if reader in seen or not is_inside(reader, each.parent, each.level):
                continue
            if reads_every_element(reader, each):
                waiting.append(reader)
                seen.add(reader)
    return False


def check_disjoint(
    node: Node, spans: Sequence[Span], nests: Mapping[Node, Nest], analyzer: Analyzer
) -> None:
    """Refuse a parallel or vectorized loop around `node` whose iterations' boxes may overlap."""
    loops = [x for outer, depth in enclosing(node) for x in reversed(nests[outer].loops[:depth])]
    offsets = {Var("offset"): zero_based(span.extent) for span in spans}
    for var, span in zip(offsets, spans, strict=True):
        analyzer = analyzer.with_range(var, ZERO, span.extent)
    indices = [span.origin + var for span, var in zip(spans, offsets, strict=True)]
    ranges = offsets
    for loop in (each for each in loops if each.emitted):
        ranges = {loop.var: zero_based(loop.extent)} | ranges
        is_concurrent = loop.kind in ("parallel", "vectorized")
        if is_concurrent and loop.var not in determined_variables(indices, ranges, analyzer):
            node.refuse(
                f"be written whole from inside the {loop.kind} loop {loop.axis.name!r}",
                "two iterations may compute the same element",
                "make that loop serial, or use compute_root",
                node.location,
            )

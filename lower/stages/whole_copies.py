"""Filling the arguments whose stages compute only what their readers need.

An argument must come back whole, whatever the schedule. Where its stage is attached and may
leave elements out, it is computed once more, at the top of the kernel.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ...ir.expr import Expr, TensorLoad
from ...ir.operation import ComputeOp, PlaceholderOp, ScanOp
from ...ir.tensor import Tensor
from ...ir.traverse import rebuild, transform
from ...schedule.frozen import StoragePlan
from .coverage import reads_every_element
from .graph import Graph, Node


def _is_covered(node: Node, graph: Graph) -> bool:
    """Whether one serial reader asks for every element of the node in turn."""
    if len(node.consumers) != 1 or node.stage.storage.slides or isinstance(node.stage.op, ScanOp):
        return False
    (reader,) = node.consumers
    if reader.site is not None or any(isinstance(x.stage.op, ScanOp) for x in reader.consumers):
        return False
    if reader.stage.op in graph.in_steps or reader.stage.op in graph.clipped:
        return False
    if reader.stage.loops.threads or node.stage.loops.threads:
        return False
    if any(kind != "unrolled" for kind, _ in reader.stage.loops.kinds.values()):
        return False
    is_elementwise = isinstance(reader.stage.op, ComputeOp) and reader.stage.op.reduction is None
    return is_elementwise and reads_every_element(reader, node)


def _copy(node: Node, copies: Mapping[Tensor, Tensor]) -> Node:
    def visit(expr: Expr, operands: Sequence[Expr]) -> Expr:
        if isinstance(expr, TensorLoad):
            return TensorLoad(copies.get(expr.tensor, expr.tensor), operands)
        return rebuild(expr, operands)

    assert node.definition is not None
    if isinstance(node.stage.op, ScanOp):
        reason = "all of it is needed, for an argument of the kernel"
        remedy = "attach a copy of the scan made by s.cache_write, or use compute_root"
        node.refuse("be attached", reason, remedy, node.location)
    definition = node.definition.map(lambda exprs: transform(exprs, visit))
    stage = replace(node.stage.unscheduled(), storage=StoragePlan(layout=node.stage.storage.layout))
    outputs = tuple(PlaceholderOp(x.name, x.shape, x.dtype).output(0) for x in node.outputs)
    return Node(stage, stage, outputs, definition, is_copy=True)


def add_whole_copies(graph: Graph, arguments: Collection[Tensor]) -> dict[Tensor, Tensor]:
    """Add the nodes. Returns the tensor that fills each argument that needs one."""
    # A reduction with a fused epilogue never stores its own results.
    fused = {x for x in graph.nodes if (tile := x.stage.loops.accumulator) and tile.epilogue}
    # An attached output fills its whole tensor, or is refused.
    partial = fused | {x for x in graph.nodes if x.site and not x.stage.is_attached_output}
    scanned = {
        producer
        for node in graph.nodes
        if isinstance(node.stage.op, ScanOp)
        for producer in node.producers
    }
    needed = {
        node
        for node in partial | scanned
        if any(tensor in arguments for tensor in node.outputs)
        and (node in scanned or node in fused or not _is_covered(node, graph))
    }
    # An inlined argument has a node only to fill it, outside the loops that its producers are in.
    needed.update(
        node
        for node in graph.nodes
        if node.stage.storage.inlined
        and not node.consumers
        and not partial.isdisjoint(node.producers)
    )
    if not needed:
        return {}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(producer for producer in node.producers if producer in partial)
    copies: dict[Tensor, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        nodes.append(node)
        if node in needed:
            nodes.append(_copy(node, copies))
            copies.update(zip(node.outputs, nodes[-1].outputs, strict=True))
    graph.nodes = nodes
    return copies

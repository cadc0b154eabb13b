"""What a graph of stages needs before each of its roots can be a launch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...ir.expr import index_constant
from ...ir.operation import ComputeOp, IterateOp, Operation, topological_order
from ...ir.tensor import IterVar
from ...schedule.binding import thread_from_data
from ...schedule.frozen import LoopPlan
from ...schedule.reassociation import may_reassociate
from ...schedule.relations import fuse_axes, split_axis, unit_loop
from ..stages.graph import Graph, Node
from ..stages.nesting import Nesting
from .grid import DEFAULT_THREADS


def _give_threads(node: Node, axes: Sequence[IterVar], has_blocks: bool) -> None:
    stage = node.stage.unscheduled()
    if not axes:
        stage = stage.with_relation(unit_loop())
    for _ in axes[1:]:
        stage = stage.with_relation(fuse_axes(*stage.leaf_iter_vars[:2]))
    split = split_axis(stage.leaf_iter_vars[0], index_constant(DEFAULT_THREADS))
    tags = {split.inner: "threadIdx.x"} | ({split.outer: "blockIdx.x"} if has_blocks else {})
    threads = {axis: (thread_from_data(tag, None), None) for axis, tag in tags.items()}
    node.stage = replace(stage.with_relation(split), loops=LoopPlan(threads=threads))


def thread_for_each_element(node: Node) -> None:
    _give_threads(node, node.stage.op.axis, True)


def _is_unscheduled(node: Node) -> bool:
    stage = node.stage
    return (
        isinstance(stage.op, ComputeOp)
        and bool(stage.root_axes)
        and list(stage.leaf_iter_vars) == stage.root_axes
        and vars(stage.loops) == vars(LoopPlan())
        and not (node.parent or node.attached or node.starts or stage.storage.inlined)
    )


def _may_share_terms(node: Node) -> bool:
    definition = node.definition
    assert definition is not None
    axes = {each.var for each in definition.domain}
    bounds = [bound for each in definition.domain for bound in (each.start, each.extent)]
    return (
        may_reassociate(definition)
        and not any(bound.reads_memory or axes & bound.variables for bound in bounds)
        and all(value.dtype.lanes == 1 for value in definition.values)
    )


def _first_test(loop: IterateOp) -> set[Operation]:
    """What `until` computes from the init."""
    if loop.stop is None:
        return set()
    own = [x.op for n, x in enumerate(loop.init) if n not in (loop.stop, loop.frozen)]
    return set(topological_order([loop.init[loop.stop].op])).difference(topological_order(own))


def prepare_launches(graph: Graph, nesting: Nesting) -> None:
    """A loop has stages that its user never named, so those with no schedule get a plain one."""
    loops = [op for op in nesting.ops if isinstance(op, IterateOp)]
    unnamed = set(nesting.loops).union(*map(_first_test, loops))
    for node in graph.nodes:
        # Stages that share loops are still two launches.
        node.host, node.shared, node.guests = None, 0, []
        if (op := node.stage.op) in unnamed and _is_unscheduled(node):
            if not op.axis and _may_share_terms(node):
                _give_threads(node, op.reduce_axis, False)
            else:
                thread_for_each_element(node)

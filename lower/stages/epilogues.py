"""Merging a reduction with the elementwise stage that `cache_write` names as its epilogue."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NoReturn

from ...ir.definition import is_own_element
from ...ir.expr import Expr, TensorLoad, Var
from ...ir.tensor import Tensor
from ...ir.traverse import rebuild, substitute_all, transform
from .graph import Epilogue, Graph, Node


def fuse_epilogues(graph: Graph, wanted: Collection[Tensor]) -> None:
    """Each such pair becomes one node, with the reduction's loops and the epilogue's outputs."""
    merged: dict[Node, Node | None] = {}
    for node in graph.nodes:
        accumulator = node.stage.loops.accumulator
        if accumulator is not None and accumulator.epilogue is not None:
            last = _fuse(node, wanted, merged)
            merged[node], merged[last] = None, node
    graph.nodes = [kept for node in graph.nodes if (kept := merged.get(node, node)) is not None]


def _fuse(node: Node, wanted: Collection[Tensor], merged: Collection[Node]) -> Node:
    accumulator = node.stage.loops.accumulator
    assert accumulator is not None and accumulator.epilogue is not None
    op = accumulator.epilogue

    def refuse(reason: str, remedy: str) -> NoReturn:
        node.refuse(f"fuse the epilogue {op.name!r}", reason, remedy, accumulator.location)

    is_alone = len(node.consumers) == 1 and not node.consumers[0].stage.storage.inlined
    if [x.stage.origin_op for x in node.consumers if not x.is_copy] != [op] or not is_alone:
        names = ", ".join(repr(each.name) for each in node.consumers) or "nothing"
        refuse(f"it is read by {names}", "name its only reader, and inline the stages between")
    if any(tensor in wanted for tensor in node.outputs):
        refuse("the reduction itself is an argument or an output", "leave the epilogue out")
    (last,) = node.consumers
    stage = last.stage
    if last in merged:
        refuse("it is already the epilogue of another stage", "fuse it with one of them")
    if last.site is not None or stage.relations or stage.loops.kinds:
        refuse("it is scheduled, but will have no loops", f"schedule {node.name!r} instead")
    assert node.definition is not None and last.definition is not None
    own, its = node.definition.elements, last.definition.elements
    if [id(each.extent) for each in own] != [id(each.extent) for each in its]:
        refuse("their shapes differ", "leave the epilogue out")
    results = {tensor: Var(tensor.name, tensor.dtype) for tensor in node.outputs}

    def visit(expr: Expr, operands: Sequence[Expr]) -> Expr:
        if not (isinstance(expr, TensorLoad) and expr.tensor in results):
            return rebuild(expr, operands)
        if not is_own_element(expr, its):
            refuse(f"it reads `{expr}`, which is not its own element", "use compute_at")
        return results[expr.tensor]

    values = transform(last.definition.values, visit)
    values = substitute_all(values, {old.var: new.var for old, new in zip(its, own, strict=True)})
    node.epilogue = Epilogue(tuple(results.values()), tuple(values))
    node.result, node.outputs = stage, last.outputs
    return last

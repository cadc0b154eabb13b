"""`pack`: a cache of one read, whose dimensions are the reader's own loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..ir.expr import ONE, TRUE, ZERO, Const, Expr, TensorLoad, operator_of
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp
from ..ir.tensor import IterVar, Tensor
from ..ir.traverse import memory_nodes, rebuild, substitute, transform
from . import rewriting
from .relations import compose_positions, decompose_positions, find_roots

if TYPE_CHECKING:
    from .stage import Stage

# The innermost loop of a pack is vectorized when it is a register tile's side, not a whole row.
_MAXIMUM_LANES = 128


def accesses(op: ComputeOp, tensor: Tensor) -> list[TensorLoad]:
    """The distinct reads of `tensor` by the values that `op` computes or reduces."""
    values = rewriting.expand_lets(op.body if op.reduction is None else op.reduction.source)
    return [x for x in memory_nodes(values) if isinstance(x, TensorLoad) and x.tensor is tensor]


def pack(stage: Stage, tensor: Tensor, at: IterVar | None, access: Any) -> Any:
    op = stage.require_compute("pack")
    tensor = stage.schedule.origin(tensor)
    at = None if at is None else stage.require_leaf(at, "pack at")
    action = f"pack {tensor.name!r}"
    loads = accesses(op, tensor)
    if not loads:
        reason = "the values that the stage computes or reduces do not read it"
        stage.refuse(action, reason, "pack another of op.input_tensors, or use s.cache_read")
    if access is not None:
        if access not in range(len(loads)):
            reason = f"access is {access!r}, but the stage reads it in {len(loads)} ways"
            stage.refuse(action, reason, f"give 0 to {len(loads) - 1}")
        loads = [loads[access]]
    plans = [_plan(stage, op, load, action) for load in loads]
    replacements = {id(load): read for load, (_, _, read) in zip(loads, plans, strict=True)}

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        return replacements[id(node)] if id(node) in replacements else rebuild(node, operands)

    if (reduction := op.reduction) is None:
        body = transform(rewriting.expand_lets(op.body), visit)
    else:
        source = transform(rewriting.expand_lets(reduction.source), visit)
        body = rewriting.reduction_body(
            reduction, source, reduction.axis, reduction.condition, reduction.init
        )
    stage.replace_op(rewriting.rewrite_values(op, lambda _: body), keep_loops=True)
    for packed, leaves, _ in plans:
        stage.loops = replace(stage.loops, packs={**stage.loops.packs, packed.output(0): leaves})
        _schedule_copy(stage.schedule.insert(packed, stage, False, "global"), stage, leaves, at)
    results = tuple(packed.output(0) for packed, _, _ in plans)
    return results[0] if len(results) == 1 else results


def _plan(
    stage: Stage, op: ComputeOp, load: TensorLoad, action: str
) -> tuple[ComputeOp, tuple[IterVar, ...], Expr]:
    """The operation that fills a pack, the loops that index it, and the read of it."""
    domain = op.definition.domain
    used = {x.axis for x in domain if not load.variables.isdisjoint((x.var, x.axis.var))}
    roots = find_roots(stage.relations, stage.root_axes)
    leaves = tuple(leaf for leaf in stage.leaf_iter_vars if roots[leaf] & used)
    variables = {each.var for each in domain}
    for each in domain:
        varies = any(x.reads_memory or x.variables & variables for x in (each.start, each.extent))
        if varies and any(each.axis in roots[leaf] for leaf in leaves):
            stage.refuse(action, f"the bounds of {each.axis.name!r} vary", "use s.cache_read")
    extents = rewriting.full_extents(stage, op)
    axes = [rewriting.new_axis(leaf.name, extents[leaf]) for leaf in leaves]
    known = {leaf: axis.var.index for leaf, axis in zip(leaves, axes, strict=True)}
    positions, remainders = compose_positions(stage.relations, extents, known)
    element = substitute(load, rewriting.axis_values(op, {x: positions[x] for x in used}))
    # A part that overruns reads further along its axis, which the axis's own guard keeps in range.
    parts = {part for split in remainders for part in split.results}
    conditions = [each for split, each in remainders.items() if split.parent not in parts]
    if _is_conditional(op, load):
        # The pack is filled whether or not the stage goes on to read each element.
        if any(index.reads_memory for index in load.operands):
            reason = "it is read under a condition, at an index that depends on data"
            stage.refuse(action, reason, "use s.cache_read")
        for index, extent in zip(element.operands, load.tensor.shape, strict=True):
            conditions += [to_index(index) >= ZERO, to_index(index) < to_index(extent)]
    value = rewriting.only_where(rewriting.unproved(conditions, axes), element)
    packed = ComputeOp(f"{load.tensor.name}.packed", axes, [value])
    digits = decompose_positions(stage.relations, extents, rewriting.own_positions(op))
    return packed, leaves, TensorLoad(packed.output(0), [digits[leaf] for leaf in leaves])


def _is_conditional(op: ComputeOp, load: TensorLoad) -> bool:
    definition = op.definition
    variables = {each.var for each in definition.domain}
    if definition.condition is not TRUE or any(
        each.extent.reads_memory or each.extent.variables & variables for each in definition.domain
    ):
        return True
    values = rewriting.expand_lets(op.body if op.reduction is None else op.reduction.source)
    sides = [
        side
        for node in memory_nodes(values)
        if operator_of(node) == "if_then_else"
        for side in node.operands[1:]
    ]
    return any(node is load for node in memory_nodes(sides))


def _schedule_copy(
    copy: Stage, reader: Stage, leaves: Sequence[IterVar], at: IterVar | None
) -> None:
    """Attach the copy, and give it the vectors and the threads that its reader has so far."""
    outside: Sequence[IterVar] = ()
    if at is not None:
        copy.compute_at(reader, at)
        outside = reader.leaf_iter_vars[: reader.leaf_iter_vars.index(at) + 1]
    axes = [axis for leaf, axis in zip(leaves, copy.op.axis, strict=True) if leaf not in outside]
    extent = axes[-1].range.extent if axes else None
    if isinstance(extent, Const) and extent.value <= _MAXIMUM_LANES:
        copy.vectorize(axes.pop())
    threaded = [axis for axis, (kind, _) in reader.loops.kinds.items() if kind == "parallel"]
    shared = [axis for axis in axes if to_index(axis.range.extent) is not ONE]
    if shared and threaded and not any(axis in outside for axis in threaded):
        copy.parallel(shared[0])

"""`carry`: computing each element of a prefix from its neighbour, with one more term.

The stage stays the reduction that defines it, and is only marked. Lowering gives it its loops.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..ir.arith.affine import affine
from ..ir.definition import Definition
from ..ir.expr import ONE, TRUE, ZERO, Expr, TensorLoad, Var
from ..ir.operation import ComputeOp, ScanOp
from ..ir.tensor import spatial_axis
from ..ir.traverse import rebuild, substitute, substitute_all, transform
from . import absorption, rewriting
from .frozen import LoopPlan
from .prefix_blocks import in_blocks, may_have_blocks
from .prefixes import Prefix, as_prefix, prefix_of, reduce_axis
from .reassociation import objection

if TYPE_CHECKING:
    from .schedule import Schedule
    from .stage import Stage

_ACTION = "carry"


def regroups(definition: Definition, prefix: Prefix) -> bool:
    """Whether even one serial loop along the axis would group the terms otherwise."""
    follows = any(prefix.axis.var in value.variables for value in definition.initial)
    return follows or not prefix.appends or len(definition.domain) > len(definition.elements) + 1


def _step_of(schedule: Schedule, op: ScanOp) -> set[Stage]:
    return {schedule[x] for x in (*op.cell, *(state.op for state in op.state_placeholder))}


def has_private_cell(stage: Stage) -> bool:
    """Whether a scan's step is as it was written, and nothing else needs it or runs in it."""
    op, schedule = stage.op, stage.schedule
    assert isinstance(op, ScanOp)
    parts = _step_of(schedule, op)
    return (
        all(x.op is x.origin_op and not x.is_output for x in parts)
        and all(y is stage or y in parts for x in parts for y in schedule.readers_of(x))
        and not any(x.attach_stage in parts for x in schedule.stages if x not in parts)
        and not any(op in x.op.cell for x in schedule.stages if isinstance(x.op, ScanOp))
    )


def scan_stages(schedule: Schedule) -> set[Stage]:
    """Those that are computed into a scan's result, or a row at a time."""
    scans = [stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp)]
    return {schedule[x] for op in scans for x in op.parts}


def carry(stage: Stage, reader: Stage | None, block: Any) -> Stage:
    loops = stage.loops
    if stage.relations or stage.iter_var_attrs or loops.packs or loops.accumulator or loops.bands:
        stage.refuse(_ACTION, "its loops are scheduled already", "call carry first")
    op = as_prefix(stage.op)
    if op is None and isinstance(stage.op, ScanOp):
        reason = "its step is not `state[t - 1] (op) term` after one row, with an exact operator"
        remedy = "to let floats be regrouped, write a reduction over range(i + 1), or topi.cumsum"
        stage.refuse(_ACTION, reason, remedy)
    if op is None:
        reason = "along no axis does each element have the terms of its neighbour and one more"
        stage.refuse(_ACTION, reason, "reduce over range(i + 1) terms that do not use i")
    if isinstance(stage.op, ScanOp) and not has_private_cell(stage):
        reason = "its step is shared, has been rewritten, or runs in another scan"
        stage.refuse(_ACTION, reason, "call carry first, on a scan that stands alone")
    prefix = prefix_of(op.definition)
    assert prefix is not None
    is_regrouped = block is not None or regroups(op.definition, prefix)
    if is_regrouped and (fault := objection(op.definition, "regroup")):
        stage.refuse(_ACTION, fault, "leave this reduction as it is")
    if block is not None:
        action = f"carry in blocks of {block!r}"
        if not isinstance(block, int) or not 1 < block < 2**31 or reader is not None:
            stage.refuse(action, "that is no size, or a reader is given too", "give 2 or more")
        if not may_have_blocks(op.definition, prefix) or stage in scan_stages(stage.schedule):
            reason = "it starts with several terms, has several reduce axes, or is part of a scan"
            stage.refuse(action, reason, "leave the block out")
    moved = None if reader is None else reindexed(stage, op, reader)
    if reader is not None and moved is None:
        reason = "it is no unscheduled elementwise stage that reads each element at most once"
        stage.refuse(f"carry in the order of {reader.name!r}", reason, "leave the reader out")
    if isinstance(stage.op, ScanOp):
        _drop_cell(stage.schedule, stage.op)
    if block is not None:
        return _install_blocks(stage, op, block)
    _install(stage, op)
    if reader is None or moved is None:
        return stage
    added = stage.schedule.insert(moved[0], reader, after=False, scope="")
    _install(added, moved[0])
    reader.replace_op(moved[1], keep_loops=False)
    return added


def _drop_cell(schedule: Schedule, op: ScanOp) -> None:
    gone = _step_of(schedule, op)
    schedule.stages = [stage for stage in schedule.stages if stage not in gone]


def _install(stage: Stage, op: ComputeOp) -> None:
    if len(op.reduce_axis) > 1:
        inner, op = _nested(op)
        stage.schedule.insert(inner, stage, after=False, scope="")
    stage.replace_op(op, keep_loops=False)
    stage.loops = LoopPlan(carries=True)


def _nested(op: ComputeOp) -> tuple[ComputeOp, ComputeOp]:
    """A stage that reduces the other axes for each term, and the prefix of its results."""
    definition, prefix, reduction = op.definition, prefix_of(op.definition), op.reduction
    assert prefix is not None and reduction is not None
    count = affine(prefix.lead + prefix.axis.extent - ONE).to_expr()
    terms, place = prefix.terms, definition.elements.index(prefix.axis)
    lowest = affine(prefix.term(ZERO if prefix.appends else count - ONE)).to_expr()
    axes = list(op.axis)
    axes[place] = rewriting.new_axis(terms.axis.name, count)
    rewrite = rewriting.substitution({terms.var: lowest + axes[place].var.index})
    others = rewriting.rewrite_axes(op.reduce_axis[1:], rewrite)
    condition, *values = rewrite([definition.condition, *definition.values])
    body = rewriting.reduction_body(reduction, values, others, condition, ())
    inner = ComputeOp(f"{op.name}.terms", axes, body)
    inner.location = op.location
    index: list[Expr] = [each.var for each in definition.elements]
    index[place] = affine(terms.var - lowest).to_expr()
    loads = [TensorLoad(each, index) for each in inner.outputs]
    return inner, rewriting.with_domain(op, op.reduce_axis[:1], loads, TRUE)


def _install_blocks(stage: Stage, op: ComputeOp, size: int) -> Stage:
    within, before, joined = in_blocks(op, size)
    added = stage.schedule.insert(within, stage, after=False, scope="")
    _install(added, within)
    stage.schedule.insert(before, stage, after=False, scope="")
    stage.replace_op(joined, keep_loops=False)
    return added


def sole_readers(stage: Stage) -> list[Stage]:
    """The unscheduled elementwise stages that follow it, each the only reader of the one before."""
    chain: list[Stage] = []
    while not stage.is_output and len(readers := stage.schedule.readers_of(stage)) == 1:
        (stage,) = readers
        is_map = isinstance(stage.op, ComputeOp) and stage.op.reduction is None
        if not is_map or stage.relations or stage.iter_var_attrs or stage.loops.packs:
            break
        chain.append(stage)
    return chain


def _is_permutation(index: Sequence[Expr], reader: Definition) -> bool:
    """Whether each index follows an axis of its own, forwards or backwards, and all are used."""
    axes = {each.var for each in reader.elements}
    moving = [(x, x.variables & axes) for x in index if not axes.isdisjoint(x.variables)]
    used = [var for _, own in moving for var in own]
    return (
        len(used) == len(set(used)) == len(moving)
        and all(each.var in set(used) or each.extent is ONE for each in reader.elements)
        and all(abs(affine(x).coefficient(var)) == 1 for x, own in moving for var in own)
        and not any(affine(x).without(var).uses(var) for x, own in moving for var in own)
    )


def reindexed(stage: Stage, op: ComputeOp, reader: Stage) -> tuple[ComputeOp, ComputeOp] | None:
    """The prefix `op` of `stage` at the indices where `reader` needs it, and what is left of that.

    The stages between them become a part of the reader.
    """
    chain = sole_readers(stage)
    last = reader.op
    if reader not in chain or not isinstance(last, ComputeOp):
        return None
    values: Sequence[Expr] = last.definition.values
    for each in reversed([stage, *chain[: chain.index(reader)]]):
        source = op if each is stage else each.op
        assert isinstance(source, ComputeOp)
        reads = absorption.reads_of(values, each.origin_op)
        if not reads or not all(absorption.is_inside(x, last, source.definition) for x in reads):
            return None
        values = values if each is stage else absorption.with_values_of(values, each)
    index = [affine(each).to_expr() for each in reads[0].operands]
    indices = ([affine(each).to_expr() for each in load.operands] for load in reads)
    if not all(rewriting.are_same(each, index) for each in indices):
        return None
    if not _is_permutation(index, last.definition):
        return None
    moved = _at(op, last, index)
    if prefix_of(moved.definition) is None:
        return None
    own = [each.var for each in last.definition.elements]

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if isinstance(node, TensorLoad) and node.tensor.op is stage.origin_op:
            return TensorLoad(moved.output(node.tensor.value_index), own)
        return rebuild(node, operands)

    rest = ComputeOp(last.name, last.axis, transform(values, visit), last.tag, last.attrs)
    rest.location = last.location
    return moved, rest


def _at(op: ComputeOp, reader: ComputeOp, index: Sequence[Expr]) -> ComputeOp:
    """The elements `index` of a reduction, over axes like those of `reader`."""
    definition, reduction = op.definition, op.reduction
    assert reduction is not None
    axes = [spatial_axis(each.name, each.range.extent) for each in reader.axis]
    renamed: dict[Var, Expr] = {
        old.var.index: new.var.index for old, new in zip(reader.axis, axes, strict=True)
    }
    values: dict[Var, Expr] = {
        each.var: substitute(position, renamed)
        for each, position in zip(definition.elements, index, strict=True)
    }
    terms = []
    for each in definition.domain[len(definition.elements) :]:
        start, stop = substitute_all([each.start, each.start + each.extent], values)
        terms.append(reduce_axis(each.axis.name, start, stop))
        values[each.var] = terms[-1].var
    source, (condition,), init = (
        substitute_all(exprs, values)
        for exprs in (definition.values, [definition.condition], definition.initial)
    )
    body = rewriting.reduction_body(reduction, source, terms, condition, init)
    result = ComputeOp(f"{op.name}.carried", axes, body)
    result.location = op.location
    return result

"""`isolate_changes` and `crop`: computing only the part of a tensor that changes, or that is read.

A patch is an ordinary compute of the shape of a box, so every primitive applies to it. A scatter
pastes it into the old tensor, and lowering stores both in that tensor's memory where it can.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..ir.arith.analyzer import Analyzer
from ..ir.arith.interval import Interval, relax, union
from ..ir.arith.solve import inequalities, solve_for
from ..ir.changes import Path, changed_paths, copied_tensor, have_one_form, inside_of
from ..ir.definition import Definition, Dimension
from ..ir.dtype import INDEX
from ..ir.expr import ONE, TRUE, ZERO, Expr, TensorLoad, Var, operator_of
from ..ir.indexing import to_index
from ..ir.loops import enclosing_loops
from ..ir.operation import ComputeOp, IterateOp, Operation, ScanOp, ScatterOp
from ..ir.operators import all_of, binary, cast
from ..ir.tensor import IterVar, Range, Tensor
from ..ir.traverse import memory_nodes, rebuild, substitute, substitute_all, transform
from . import rewriting

if TYPE_CHECKING:
    from .schedule import Schedule
    from .stage import Stage

_MOST_PATCHES = 4
_DEEPEST_MASK = 8


class Box(NamedTuple):
    """An origin may depend on data, and may then lie outside the tensor."""

    origin: tuple[Expr, ...]
    counts: tuple[Expr, ...]


def known_in_steps(schedule: Schedule) -> dict[Operation, Analyzer]:
    """For each operation in a loop, the ranges of the counters around it, one object to a loop."""
    ops = {stage.origin_op: stage.op for stage in schedule.stages}
    loops, found = enclosing_loops(ops), dict[Operation, Analyzer]()
    inside: dict[Operation, Analyzer] = {}
    for key, loop in loops.items():  # a loop is listed before those inside it
        if loop not in inside:
            op = ops[loop]
            assert isinstance(op, IterateOp)
            outside = found.get(loop, Analyzer())
            inside[loop] = outside.with_range(op.counter.index, ZERO, to_index(op.count))
        found[key] = inside[loop]
    return found


def _box(intervals: Sequence[Interval], shape: Sequence[Expr], known: Analyzer) -> Box:
    origin: list[Expr] = []
    counts: list[Expr] = []
    for (low, high), extent in zip(intervals, shape, strict=True):
        if low is not None and low is high:
            origin.append(low)
            counts.append(ONE)
            continue
        start = known.simplify(ZERO if low is None else binary("max", low, ZERO))
        stop = extent if high is None else binary("min", high + ONE, extent)
        origin.append(start)
        counts.append(known.simplify(stop - start))
    return Box(tuple(origin), tuple(counts))


def _is_whole(box: Box, shape: Sequence[Expr]) -> bool:
    return all(x is ZERO for x in box.origin) and rewriting.are_same(box.counts, shape)


def _axes(dimensions: Sequence[Dimension], box: Box) -> list[IterVar]:
    pairs = zip(dimensions, box.counts, strict=True)
    return [rewriting.new_axis(each.axis.name, count) for each, count in pairs]


def _indices(box: Box, axes: Sequence[IterVar]) -> list[Expr]:
    return [start + axis.var.index for start, axis in zip(box.origin, axes, strict=True)]


def _inside(box: Box, shape: Sequence[Expr], known: Analyzer) -> Expr:
    """Only a single row can lie outside the tensor: a range is cut to it."""
    rows = [(x, n) for x, count, n in zip(*box, shape, strict=True) if count is ONE]
    sides = (side for row, extent in rows for side in (row >= ZERO, row < extent))
    return all_of(side for side in sides if not known.can_prove(side))


def _located(op: Operation, like: Operation) -> Operation:
    op.location = like.location
    return op


# ---------------------------------------------------------------------- what changes


def _with_masks(value: Expr) -> Expr:
    """The value, with the tensors that are a formula of their indices alone written out."""

    def formula(load: TensorLoad, depth: int) -> Expr | None:
        op = load.tensor.op
        if not isinstance(op, ComputeOp) or op.reduction is not None or depth > _DEEPEST_MASK:
            return None
        pairs = zip(op.definition.elements, load.operands, strict=True)
        own = op.definition.values[load.tensor.value_index]
        result = expand(substitute(own, {each.var: index for each, index in pairs}), depth + 1)
        return None if result.reads_memory else result

    def expand(root: Expr, depth: int) -> Expr:
        def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
            node = rebuild(node, operands)
            is_index = isinstance(node, TensorLoad) and not node.dtype.is_float
            is_plain = is_index and not any(each.reads_memory for each in operands)
            result = formula(node, depth) if is_plain else None  # type: ignore[arg-type]
            return node if result is None else result

        return transform([root], visit, lambda node: node.reads_memory)[0]

    return expand(value, 0)


def _exact(value: Expr) -> Expr:
    """An axis as it is compared with data, without its conversions."""
    while operator_of(value) == "cast" and value.dtype.is_signed and value.dtype.bits >= 32:
        value = value.operands[0]
    return value


def _is_readable(value: Expr, known: Analyzer) -> bool:
    """Whether it may be evaluated wherever the stage runs, whatever guarded it."""
    return all(
        known.can_prove((index >= ZERO) & (index < to_index(extent)))
        for node in memory_nodes([value])
        if isinstance(node, TensorLoad)
        for index, extent in zip(node.operands, node.tensor.shape, strict=True)
    )


def _limits(path: Path, elements: Sequence[Dimension], known: Analyzer) -> list[Interval]:
    """A box around the points of a path. An axis may be bounded through another, as in j <= i."""
    ranges = {each.var: Interval(ZERO, each.extent - ONE) for each in elements}
    rows: dict[Var, Expr] = {}
    for part in (each for each in path if operator_of(each) == "eq"):
        for axis, other in (part.operands, part.operands[::-1]):
            is_row = other.dtype.is_integer and other.variables.isdisjoint(ranges)
            if isinstance(var := _exact(axis), Var) and is_row and _is_readable(other, known):
                rows[var] = cast(other, INDEX)
    parts = [x for each in path if not each.reads_memory for x in inequalities(each)]
    for part in sorted(parts, key=lambda each: len(each.variables & ranges.keys())):
        for var in (each for each in ranges if each in part.variables):
            others = {x: ends for x, ends in ranges.items() if x is not var}
            first, last = solve_for(var, part, known) or (None, None)
            low, high = ranges[var]
            if first is not None and (end := relax(first, others, known).low) is not None:
                low = known.simplify(binary("max", low, end))
            if last is not None and (end := relax(last, others, known).high) is not None:
                high = known.simplify(binary("min", high, end))
            ranges[var] = Interval(low, high)
    return [Interval(rows[x], rows[x]) if x in rows else ends for x, ends in ranges.items()]


def _is_row(intervals: Sequence[Interval], elements: Sequence[Dimension]) -> bool:
    pairs = zip(intervals, elements, strict=True)
    return any(low is high and each.extent is not ONE for (low, high), each in pairs)


def changed_boxes(
    stage: Stage, steps: Mapping[Operation, Analyzer]
) -> tuple[Tensor, list[Box]] | None:
    """The tensor that a stage is a copy of outside some boxes, and those boxes."""
    op, schedule, known = stage.op, stage.schedule, steps.get(stage.origin_op, Analyzer())
    if not isinstance(op, ComputeOp) or op.num_outputs > 1 or op.reduction is not None:
        return None
    definition = op.definition
    bases = [tensor for tensor in op.input_tensors if have_one_form(tensor, op.output(0))]
    # Either side of a choice could be the old one. What the loop carries comes before the new.
    bases.sort(key=lambda x: (steps.get(x.op) is not known, schedule.stages.index(schedule[x])))
    if not bases:
        return None
    elements, value = definition.elements, _with_masks(definition.values[0])
    shape = [each.extent for each in elements]
    for base in bases:
        paths = changed_paths(value, elements, base, inside_of(elements, known))
        found = [_limits(path, elements, known) for path in paths]
        rows = [each for each in found if _is_row(each, elements)]
        wide = [each for each in found if not _is_row(each, elements)]
        # Only the first can be computed in place, as the others still read what it replaces.
        hull = [[union(sides, known) for sides in zip(*wide, strict=True)]] if wide else []
        distinct = {
            tuple(map(id, (*box.origin, *box.counts))): box
            for box in (_box(each, shape, known) for each in (*hull, *rows))
        }
        boxes = list(distinct.values())
        if 0 < len(boxes) <= _MOST_PATCHES and not any(_is_whole(box, shape) for box in boxes):
            return base, boxes
    return None


def _paste(like: Operation, base: Tensor, patch: Tensor, box: Box, inside: Expr) -> ScatterOp:
    elements = [rewriting.new_axis(f"ax{n}", to_index(x)) for n, x in enumerate(base.shape)]
    for axis, extent in zip(elements, like.outputs[0].shape, strict=True):
        axis.dom = Range(axis.range.min, extent)
    axes = [rewriting.new_axis(f"ax{place}", count) for place, count in enumerate(box.counts)]
    old, new = (
        x(*(axis.var.index for axis in own)) for x, own in ((base, elements), (patch, axes))
    )
    index = _indices(box, axes)
    op = ScatterOp(like.name, elements, [old], axes, index, [new], inside, None, like.tag)
    op.location = like.location
    return op


def _replace_by_patches(
    stage: Stage,
    base: Tensor,
    dimensions: Sequence[Dimension],
    boxes: Sequence[Box],
    value: Callable[[Sequence[Expr]], Expr],
    guard: Callable[[Box], Expr],
) -> list[Tensor]:
    schedule, op, patches = stage.schedule, stage.op, []
    for box in boxes:
        axes = _axes(dimensions, box)
        body = rewriting.only_where(guard(box), value(_indices(box, axes)))
        patch = _located(ComputeOp(f"{op.name}.changed", axes, [body]), op)
        patches.append(schedule.insert(patch, stage, False, "").op.output(0))
    for box, tensor in zip(boxes[:-1], patches, strict=False):
        paste = _paste(op, base, tensor, box, guard(box))
        base = schedule.insert(paste, stage, False, "").op.output(0)
    stage.replace_op(_paste(op, base, patches[-1], boxes[-1], guard(boxes[-1])), keep_loops=False)
    return patches


def shifted_box(op: ScatterOp) -> tuple[Tensor, Box] | None:
    """The init of a scatter that sends a box of values to an offset in it, and that box."""
    definition, result = op.definition, op.output(0)
    base = copied_tensor(definition.initial[0], definition.elements, result)
    if base is None or op.num_outputs > 1 or definition.condition is not TRUE:
        return None
    waiting, variables = list(definition.domain), {each.var for each in definition.domain}
    origin, counts = [], []
    for index in definition.write_index:
        own = waiting.pop(0) if waiting and waiting[0].var in index.variables else None
        origin.append(Analyzer().simplify(index - own.var + own.start if own else index))
        counts.append(own.extent if own else ONE)
    is_box = not waiting and not any(x.reads_memory for x in counts)
    if is_box and all(variables.isdisjoint(x.variables) for x in (*origin, *counts)):
        return base, Box(tuple(origin), tuple(counts))
    return None


def has_fixed_domain(definition: Definition) -> bool:
    variables = {each.var for each in definition.domain}
    bounds = (bound for each in definition.domain for bound in (each.start, each.extent))
    return not any(bound.reads_memory or bound.variables & variables for bound in bounds)


def _isolate_scatter(stage: Stage, op: ScatterOp) -> list[Tensor]:
    definition = op.definition
    if (found := shifted_box(op)) is not None:
        base, box = found

        def value(indices: Sequence[Expr]) -> Expr:
            points = {
                each.var: index - start + each.start
                for written, index, start in zip(
                    definition.write_index, indices, box.origin, strict=True
                )
                for each in definition.domain
                if each.var in written.variables
            }
            new = substitute_all(definition.values, points)
            return (
                definition.reducer.combine([base(*indices)], new) if definition.reducer else new
            )[0]

        return _replace_by_patches(stage, base, definition.elements, [box], value, lambda _: TRUE)
    if not has_fixed_domain(definition):
        stage.refuse("isolate_changes", "the bounds of its domain vary", "leave it as it is")
    axes = [rewriting.new_axis(each.axis.name, each.extent) for each in definition.domain]
    pairs = list(zip(definition.domain, axes, strict=True))
    guarded = [rewriting.only_where(definition.condition, x) for x in definition.values]
    body = substitute_all(guarded, {x.var: x.start + axis.var.index for x, axis in pairs})
    values = _located(ComputeOp(f"{op.name}.changed", axes, body), op)
    stage.schedule.insert(values, stage, False, "")
    sent = [tensor(*(x.var - x.start for x, _ in pairs)) for tensor in values.outputs]
    parts = op.elements, op.init, op.axis, op.index, sent, op.condition, op.combiner
    stage.replace_op(_located(ScatterOp(op.name, *parts, op.tag, op.attrs), op), keep_loops=True)
    return list(values.outputs)


def isolate_changes(stage: Stage, steps: Mapping[Operation, Analyzer]) -> list[Tensor]:
    known = steps.get(stage.origin_op, Analyzer())
    action, op = "isolate_changes", rewriting.unscheduled(stage, "isolate_changes")
    if stage.origin_op in parts_of_scans(stage.schedule):
        stage.refuse(action, "it is a part of a scan", "write the loop with te.iterate")
    if isinstance(op, ScatterOp):
        return _isolate_scatter(stage, op)
    if (found := changed_boxes(stage, steps)) is None:
        reason = "no box is found outside which it is a copy of one tensor"
        stage.refuse(action, reason, "choose between new and old by comparing the indices")
    definition, shape = op.definition, [each.extent for each in op.definition.elements]

    def value(indices: Sequence[Expr]) -> Expr:
        points = {x.var: index for x, index in zip(definition.elements, indices, strict=True)}
        return substitute(_with_masks(definition.values[0]), points)

    base, boxes = found
    patches = _replace_by_patches(
        stage, base, definition.elements, boxes, value, lambda box: _inside(box, shape, known)
    )
    for patch in (stage.schedule[each] for each in patches):
        assert isinstance(patch.op, ComputeOp)
        inside = inside_of(patch.op.definition.elements, known)
        simpler = rewriting.rewrite_values(patch.op, inside.simplify_all)
        patch.replace_op(simpler, keep_loops=True)
    return patches


def parts_of_scans(schedule: Schedule) -> set[Operation]:
    scans = (stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp))
    return {part for op in scans for part in (*op.cell, *(each.op for each in op.init))}


# ---------------------------------------------------------------------- what is read


def _footprints(definition: Definition, op: Operation, known: Analyzer) -> Iterator[list[Interval]]:
    ranges = {
        each.var: Interval(None, None)
        if each.start.reads_memory or each.extent.reads_memory
        else Interval(each.start, each.start + each.extent - ONE)
        for each in dict.fromkeys((*definition.elements, *definition.domain))
    }
    for load in memory_nodes(definition.expressions()):
        if isinstance(load, TensorLoad) and load.tensor.op is op:
            yield [
                Interval(None, None) if index.reads_memory else relax(index, ranges, known)
                for index in load.operands
            ]


def read_box(stage: Stage, readers: Sequence[Stage], known: Analyzer) -> Box | None:
    """The box that holds all that is read of a stage, if that is not all of it."""
    op, boxes = stage.op, list[list[Interval]]()
    if not isinstance(op, ComputeOp) or stage.is_output or not readers:
        return None
    if stage.origin_op in parts_of_scans(stage.schedule):
        return None
    for reader in (each.op for each in readers):
        if not isinstance(reader, ComputeOp | ScatterOp):
            return None
        if any(x.start.reads_memory or x.extent.reads_memory for x in reader.definition.domain):
            return None
        boxes += _footprints(reader.definition, stage.origin_op, known)
    shape = [each.extent for each in op.definition.elements]
    sides = [union(each, known) for each in zip(*boxes, strict=True)]
    box = _box(sides, shape, known)
    return None if _is_whole(box, shape) or _inside(box, shape, known) is not TRUE else box


def crop(stage: Stage, known: dict[Operation, Analyzer]) -> tuple[Tensor, ...]:
    schedule, op = stage.schedule, rewriting.unscheduled(stage, "crop")
    readers = schedule.readers_of(stage)
    # A box that follows the counter of a loop further in would draw the stage into that loop.
    is_level = all(known.get(x.origin_op) is known.get(stage.origin_op) for x in readers)
    box = read_box(stage, readers, known.get(stage.origin_op, Analyzer())) if is_level else None
    if box is None or not isinstance(op, ComputeOp):
        stage.refuse("crop", "no smaller box is found that holds all its reads", "leave it whole")
    axes = _axes(op.definition.elements, box)
    moved = dict(zip(op.axis, _indices(box, axes), strict=True))
    rewrite = rewriting.substitution(rewriting.axis_values(op, moved))
    if (reduction := op.reduction) is None:
        body = list(rewrite(op.body))
    else:
        condition, *source = rewrite([reduction.condition, *reduction.source])
        reduce_axes, init = rewriting.rewrite_axes(reduction.axis, rewrite), rewrite(reduction.init)
        body = rewriting.reduction_body(reduction, source, reduce_axes, condition, init)
    part = _located(ComputeOp(f"{op.name}.part", axes, body, op.tag), op)
    schedule.insert(part, stage, False, stage.scope)

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if not (isinstance(node, TensorLoad) and node.tensor.op is stage.origin_op):
            return rebuild(node, operands)
        local = [to_index(index) - start for index, start in zip(operands, box.origin, strict=True)]
        return TensorLoad(part.output(node.tensor.value_index), Analyzer().simplify_all(local))

    for reader in readers:
        assert isinstance(reader.op, ComputeOp | ScatterOp)
        redirected = rewriting.rewrite_values(reader.op, lambda exprs: transform(exprs, visit))
        reader.replace_op(redirected, keep_loops=True)
    schedule.remove([stage])
    return part.outputs

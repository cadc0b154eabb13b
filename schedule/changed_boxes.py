"""The boxes outside which an operation only copies another tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ..ir.arith.analyzer import Analyzer
from ..ir.arith.conditions import negate
from ..ir.arith.interval import Interval, relax, union
from ..ir.arith.solve import conjuncts, inequalities, solve_for
from ..ir.changes import Path, changed_paths, copied_tensor, have_one_form, inside_of
from ..ir.definition import Dimension
from ..ir.dtype import INDEX
from ..ir.expr import ONE, TRUE, ZERO, Const, Expr, TensorLoad, Var, operator_of
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp, Operation, ScatterOp
from ..ir.operators import all_of, binary, cast, select
from ..ir.tensor import Tensor
from ..ir.traverse import memory_nodes, rebuild, substitute, transform
from .boxes import Box, box_of, is_whole

if TYPE_CHECKING:
    from .stage import Stage

_MOST_PATCHES = 4
_DEEPEST_MASK = 8
# A box with at most this share of a dimension is kept apart from the others.
_THIN = 8


def _with_constant_part(load: TensorLoad) -> Expr | None:
    """The load, as a choice that shows where its tensor is a constant such as zero."""
    op = load.tensor.op
    if (
        not isinstance(op, ComputeOp)
        or op.num_outputs > 1
        or any(x.reads_memory for x in load.operands)
    ):
        return None
    definition, (value,) = op.definition, op.definition.values
    if definition.reducer is not None:
        reduced = {each.var for each in definition.domain[len(definition.elements) :]}
        parts = (x for x in conjuncts(definition.condition) if reduced.isdisjoint(x.variables))
        condition, other = all_of(x for x in parts if not x.reads_memory), definition.initial[0]
    elif operator_of(value) in ("select", "if_then_else"):
        condition, taken, other = value.operands
        if isinstance(taken, Const):
            condition, other = negate(condition), taken
    else:
        return None
    if (
        condition is TRUE
        or condition.reads_memory
        or condition.dtype.lanes > 1
        or not isinstance(other, Const)
    ):
        return None
    points = {each.var: x for each, x in zip(definition.elements, load.operands, strict=True)}
    return select(substitute(condition, points), load, other, "if_then_else")


def with_masks(value: Expr) -> Expr:
    """The value, with what its tensors' indices alone decide written out."""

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
            if result is None and isinstance(node, TensorLoad) and not depth:
                result = _with_constant_part(node)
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


def _is_thin(intervals: Sequence[Interval], elements: Sequence[Dimension], known: Analyzer) -> bool:
    return any(
        each.extent is not ONE
        if low is high
        else known.can_prove((high - low + ONE) * _THIN <= each.extent)
        for (low, high), each in zip(intervals, elements, strict=True)
        if low is not None and high is not None
    )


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
    elements, value = definition.elements, with_masks(definition.values[0])
    shape = [each.extent for each in elements]
    for base in bases:
        paths = changed_paths(value, elements, base, inside_of(elements, known))
        found = [_limits(path, elements, known) for path in paths]
        rows = [each for each in found if _is_thin(each, elements, known)]
        wide = [each for each in found if not any(each is row for row in rows)]
        rows.sort(key=lambda each: any(low is high for low, high in each))
        # Only the first can be computed in place, as the others still read what it replaces.
        hull = [[union(sides, known) for sides in zip(*wide, strict=True)]] if wide else []
        distinct = {
            tuple(map(id, (*box.origin, *box.counts))): box
            for box in (box_of(each, shape, known) for each in (*hull, *rows))
        }
        boxes = list(distinct.values())
        if 0 < len(boxes) <= _MOST_PATCHES and not any(is_whole(box, shape) for box in boxes):
            return base, boxes
    return None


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

"""`skip_unread`: a reduction leaves out the elements whose values nothing uses.

The demand on a tensor is a list of inequalities between its indices that hold of every element
that is used. Each read suggests those that it is made under, and they are kept if they can be
proved of all the reads. An elementwise stage passes its own demand on to what it reads.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..ir.arith.affine import affine
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.conditions import as_relation, negate
from ..ir.arith.solve import inequalities
from ..ir.definition import Definition
from ..ir.expr import Apply, Expr, TensorLoad, Var, operator_of
from ..ir.operation import ComputeOp
from ..ir.operators import all_of
from ..ir.traverse import memory_nodes, substitute
from . import rewriting
from .domains import has_varying_bounds, reduce_dimensions

if TYPE_CHECKING:
    from .schedule import Schedule
    from .stage import Stage

# Sets of conditions under which one node is used that are told apart.
_MOST_PATHS = 4

Path = tuple[Expr, ...]


class _Read(NamedTuple):
    load: TensorLoad
    reader: Definition
    conditions: Path


def _coupling(condition: Expr) -> Path:
    """The inequalities between two or more variables that `condition` implies."""
    if len(condition.variables) < 2:
        return ()
    return tuple(
        part
        for part in inequalities(condition)
        if len(part.variables) > 1 and not part.reads_memory and as_relation(part)
    )


def _reads(definition: Definition, demand: Path) -> Iterator[_Read]:
    """Each read, with conditions that hold wherever its value matters."""
    for each in reduce_dimensions(definition):
        if has_varying_bounds(each, definition):
            demand += _coupling((each.var >= each.start) & (each.var < each.start + each.extent))
    exprs, inside = definition.expressions(), demand + _coupling(definition.condition)
    nodes = memory_nodes(exprs)
    paths: dict[int, list[Path]] = defaultdict(list)

    def reach(node: Expr, path: Path) -> None:
        known = paths[id(node)]
        if not any(rewriting.are_same(other, path[: len(other)]) for other in known):
            known[:] = [*known, path] if len(known) < _MOST_PATHS else [()]

    first = len(definition.write_index)
    for place, expr in enumerate(exprs):
        reach(expr, inside if first <= place < first + len(definition.values) else ())
    for node in reversed(nodes):
        is_choice = operator_of(node) in ("select", "if_then_else")
        for path in paths[id(node)]:
            if isinstance(node, TensorLoad):
                yield _Read(node, definition, path)
            for place, operand in enumerate(node.operands):
                if not operand.reads_memory:
                    continue
                if not isinstance(node, Apply):
                    # An index is checked, and a call is made, even if the result is not used.
                    reach(operand, ())
                elif is_choice and place and len(node.operands[0].variables) > 1:
                    reach(operand, path + _side(node.operands[0], place == 1))
                else:
                    reach(operand, path)


def _side(condition: Expr, holds: bool) -> Path:
    return _coupling(condition if holds else negate(condition))


def _suggested(read: _Read, elements: Sequence[Var]) -> Iterator[Expr]:
    """The conditions of a read that can be written in the indices of the tensor that it reads."""
    axes = {each.var for each in read.reader.domain}
    inverse: dict[Var, Expr] = {}
    for index, element in zip(read.load.operands, elements, strict=True):
        form, used = affine(index), index.variables & axes
        if len(used) == 1 and not index.reads_memory:
            (var,) = used
            if abs(sign := form.coefficient(var)) == 1 and not form.without(var).uses(var):
                inverse[var] = ((affine(element) - form.without(var)) * sign).to_expr()
    for condition in read.conditions:
        used = condition.variables & axes
        if len(used) > 1 and used <= inverse.keys():
            yield substitute(condition, inverse)


def _holds_at(read: _Read, condition: Expr, elements: Sequence[Var]) -> bool:
    known = Analyzer()
    for each in read.reader.domain:
        known = known.with_range(each.var, each.start, each.start + each.extent)
    there = substitute(condition, dict(zip(elements, read.load.operands, strict=True)))
    return known.assuming(all_of(read.conditions)).can_prove(there)


def _common_demand(op: ComputeOp, reads: Sequence[_Read]) -> Path:
    elements = [each.var for each in op.definition.elements]
    suggested = {id(x): x for read in reads for x in _suggested(read, elements)}
    if not suggested:
        return ()
    known, kept = rewriting.within(op.axis), []
    for condition in suggested.values():
        is_new = not known.can_prove(condition)
        if is_new and all(_holds_at(read, condition, elements) for read in reads):
            kept.append(known.simplify(condition))
            known = known.assuming(condition)
    return tuple(kept)


def find_demands(schedule: Schedule, wanted: Collection[Stage]) -> dict[Stage, Path]:
    """The demand on those of `wanted` that have any, and on the elementwise stages after them."""
    followed = set(wanted)
    readers = []
    for stage in schedule.stages:
        reads_one = any(schedule.stage_map.get(x.op) in followed for x in stage.op.input_tensors)
        if reads_one and isinstance(stage.op, ComputeOp) and stage.op.reduction is None:
            followed.add(stage)
        if reads_one or stage in followed:
            readers.append(stage)
    reads: dict[Stage | None, list[_Read]] = defaultdict(list)
    whole: set[Stage | None] = set()
    demands: dict[Stage, Path] = {}
    for stage in reversed(readers):
        op = stage.op
        if not isinstance(op, ComputeOp):
            whole.update(schedule.stage_map.get(x.op) for x in op.input_tensors)
            continue
        is_scratch = stage in followed and not (stage in whole or stage.is_output)
        if is_scratch and (demand := _common_demand(op, reads[stage])):
            demands[stage] = demand
        passed = demands.get(stage, ()) if op.reduction is None else ()
        for read in _reads(op.definition, passed):
            reads[schedule.stage_map.get(read.load.tensor.op)].append(read)
    return demands


def skip_unread(schedule: Schedule, stages: Sequence[Stage]) -> None:
    for stage in stages:
        if stage.require_compute("skip_unread").reduction is None:
            stage.refuse("skip_unread", "it is not a reduction", "inline it into its readers")
    demands = find_demands(schedule, stages)
    for stage in stages:
        if stage not in demands:
            reason = "it is not proved that all its readers keep to one condition on its indices"
            reason = "it is an output" if stage.is_output else reason
            stage.refuse("skip_unread", reason, "leave this reduction as it is")
    for stage in dict.fromkeys(stages):
        op = stage.require_compute("skip_unread")
        condition = all_of([*demands[stage], op.definition.condition])
        result = rewriting.with_domain(op, op.reduce_axis, op.definition.values, condition)
        stage.replace_op(result, keep_loops=True)
    schedule.incomplete.update(stage.origin_op for stage in demands)

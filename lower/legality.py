"""Refuse a scan that reads ahead of itself, and a concurrent loop whose iterations conflict.

Both checks only inspect. Strides and intervals are tried first, then isl; what neither proves is
refused.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..ir.arith import integer_sets
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.conditions import negate
from ..ir.arith.injectivity import determined_variables
from ..ir.arith.interval import Interval, holds_somewhere, relax
from ..ir.arith.solve import conjuncts, solve_for
from ..ir.buffer import Buffer
from ..ir.definition import Definition
from ..ir.dtype import INDEX
from ..ir.errors import ExpressionError, ScheduleError
from ..ir.expr import (
    FALSE,
    ZERO,
    Call,
    Checked,
    Expr,
    Load,
    TensorLoad,
    Var,
    index_constant,
    operator_of,
)
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp, ExternOp, Operation, ScanOp, ScatterOp
from ..ir.operators import all_of, binary, select, zero
from ..ir.statement import Block, For, Statement, Store, buffers_used, walk
from ..ir.traverse import rebuild, substitute, substitute_all, transform
from ..schedule.scans import independent_dimensions
from .footprints import footprint, hull
from .scopes import (
    Scope,
    child_scopes,
    definition_scopes,
    memory_scopes,
    outermost_scope,
    statement_scopes,
)


def _narrowed(scope: Scope, outer: Scope, box: Mapping[Var, Interval]) -> dict[Var, Interval]:
    """The ranges of a scope's variables, within `box` and as far as its conditions limit them."""
    ranges = scope.ranges(outer)
    conditions = [part for each in scope.chain(outer) for part in conjuncts(each.condition)]
    later = set(ranges)
    for var, (low, high) in ranges.items():
        later.remove(var)
        usable = [each for each in conditions if later.isdisjoint(each.variables)]
        for limit in (box.get(var), *(solve_for(var, each, outer.analyzer) for each in usable)):
            if limit is not None and limit.low is not None:
                low = binary("max", low, limit.low)
            if limit is not None and limit.high is not None:
                high = binary("min", high, limit.high)
        ranges[var] = Interval(low, high)
    return ranges


def needed_elements(op: ScanOp) -> dict[Operation, Expr]:
    """For each stage of a scan's cell, a condition on its axes that holds of every element that
    some step needs. Raises unless step t reads only rows of the state that come before row t."""
    time = Var("step")
    outer = outermost_scope(tensor.shape for tensor in (*op.init, *op.update))
    rows = (ZERO, op.rows - op.given_rows) if op.reverse else (op.given_rows, op.rows)
    outer = outer.loop(time, *rows)
    states, unknown = {state.op for state in op.state_placeholder}, Interval(None, None)
    # The boxes of each operation that one step needs, in terms of the row that it writes.
    needs: dict[Operation, list[dict[int, Interval]]] = defaultdict(list)
    for update in op.update:
        needs[update.op].append({op.dimension: Interval(time, time)})
    cell = dict.fromkeys(op.cell)
    conditions: dict[Operation, Expr] = {}
    for stage in reversed(cell):
        rank = range(min(tensor.ndim for tensor in stage.outputs))
        sides = hull(([x.get(n, unknown) for n in rank] for x in needs[stage]), outer.analyzer)
        if isinstance(stage, ScanOp):
            for tensor in stage.input_tensors:
                needs[tensor.op].append({n: sides[n] for n in independent_dimensions(stage)})
            continue
        assert isinstance(stage, ComputeOp | ScatterOp)
        definition = stage.definition
        axes = {n: place for n in rank if (place := definition.axis_along(n)) is not None}
        box = {definition.elements[n].var: sides[n] for n in axes}
        conditions[stage] = _in_any_step(box, outer)
        box |= {definition.domain[place].var: sides[n] for n, place in axes.items()}
        for node, scopes in memory_scopes(definition_scopes(definition, outer)):
            if not isinstance(node, TensorLoad):
                continue
            for scope in scopes:
                if node.tensor.op in states:
                    _check_row(op, stage, node, _within(scope, box), time)
                elif node.tensor.op in cell:
                    read = footprint(node.operands, _narrowed(scope, outer, box), outer.analyzer)
                    needs[node.tensor.op].append(dict(enumerate(read)))
    return conditions


def _in_any_step(box: Mapping[Var, Interval], steps: Scope) -> Expr:
    parts = [low <= var for var, (low, _) in box.items() if low is not None]
    parts += [var <= high for var, (_, high) in box.items() if high is not None]
    return holds_somewhere(all_of(parts), steps.ranges(), Analyzer())


def only_where(definition: Definition, needed: Expr) -> Definition:
    """A definition that reads nothing for the elements that are not `needed`.

    A scan's update is written for all rows, though `state[t - 1]` means nothing in the first.
    """
    own = Analyzer()
    for each in definition.elements:
        own = own.with_range(each.var, each.start, each.start + each.extent)
    needed = own.simplify(needed)

    def guard(expr: Expr) -> Expr:
        return select(needed, expr, zero(expr.dtype), "if_then_else") if expr.reads_memory else expr

    pairs = zip(definition.elements, definition.write_index, strict=True)
    if not (indices := {each.var: index for each, index in pairs if index is not each.var}):
        return definition.map(lambda exprs: list(map(guard, exprs)))
    # A scatter skips the points that go to such elements.
    condition = select(substitute(needed, indices), definition.condition, FALSE, "if_then_else")
    return replace(definition, condition=condition, initial=tuple(map(guard, definition.initial)))


def _within(scope: Scope, box: Mapping[Var, Interval]) -> Scope:
    for var, (low, high) in box.items():
        scope = scope if low is None else scope.where(low <= var)
        scope = scope if high is None else scope.where(var <= high)
    return scope


def _check_row(op: ScanOp, stage: Operation, load: TensorLoad, scope: Scope, time: Var) -> None:
    row = load.operands[op.dimension]
    is_finished = row > time if op.reverse else row < time
    if scope.analyzer.can_prove(is_finished):
        return
    answer = integer_sets.satisfy([*scope.constraints(), negate(is_finished)])
    if answer.status != "empty":
        example = f" (as at {answer.describe()})" if answer.status == "found" else ""
        wrong, remedy = "a later", "earlier rows, as in state[t - 1], or clamp the row with te.min"
        if op.reverse:
            wrong, remedy = (
                "an earlier",
                "later rows, as in state[t + 1], or clamp the row with te.max",
            )
        raise ExpressionError(
            f"{stage.name!r} reads row `{row}` of {load.tensor.name!r}, the state of scan "
            f"{op.name!r}, which may be the row being written or {wrong} one{example}",
            f"read only {remedy}",
            stage.location,
        )


class _Access(NamedTuple):
    """A read or a write inside a concurrent loop, with indices that hold no loads."""

    indices: Sequence[Expr]
    is_write: bool
    scope: Scope


def _scalar_indices(
    indices: Sequence[Expr], scope: Scope, stable: dict[int, Var]
) -> tuple[list[Expr], Scope]:
    """Indices in which a variable stands for the lane, and one for each thing that is read.

    The new variables belong to the returned scope, except those in `stable`.
    """

    def unknown(node: Expr) -> Var:
        nonlocal scope
        var = Var("data", node.dtype)
        scope = Scope(scope, var, is_exact=False)
        return var

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if isinstance(node, Load | Call):
            return stable[id(node)] if id(node) in stable else unknown(node)
        return operands[0] if isinstance(node, Checked) else rebuild(node, operands)

    scalars = []
    for index in transform(indices, visit, lambda node: node.reads_memory):
        if operator_of(index) == "ramp":
            lane = Var("lane")
            scope = scope.loop(lane, index_constant(0), index_constant(index.dtype.lanes))
            index = index.operands[0] + index.operands[1] * lane
        scalars.append(index if index.dtype is INDEX else unknown(index_constant(0)))
    return scalars, scope


def _accesses(loop: For, inside: Scope) -> dict[Buffer, list[_Access]]:
    """The accesses of each buffer that the loop writes and that its iterations share."""
    written = {buffer for buffer, is_written in buffers_used(loop).items() if is_written}
    private = {b for each in walk(loop) if isinstance(each, Block) for b in each.buffers}
    stable: dict[int, Var] = {}  # loads that give the same value throughout the loop
    found: dict[Buffer, list[_Access]] = defaultdict(list)

    def note(buffer: Buffer, indices: Sequence[Expr], is_write: bool, scope: Scope) -> None:
        if buffer in written and buffer not in private:
            indices, scope = _scalar_indices(indices, scope, stable)
            found[buffer].append(_Access(indices, is_write, scope))

    for statement, scope in statement_scopes(loop.body, inside):
        for node, scopes in memory_scopes([(expr, scope) for expr in statement.expressions()]):
            if not isinstance(node, Load):
                continue
            is_fixed = node.variables.isdisjoint(scope.ranges(inside.parent))
            is_direct = not any(operand.reads_memory for operand in node.operands)
            if is_fixed and is_direct and node.buffer not in written | private:
                stable.setdefault(id(node), Var("data", node.dtype))
            for each in scopes:
                note(node.buffer, node.indices, False, each)
        if isinstance(statement, Store):
            note(statement.buffer, statement.indices, True, scope)
    return found


def _flat(buffer: Buffer, access: _Access) -> _Access:
    shape, strides = (tuple(map(to_index, each)) for each in (buffer.shape, buffer.strides))
    flat = replace(buffer, shape=shape, strides=strides).flat_index(access.indices)
    return access._replace(indices=[flat])


def _apart_by_strides(var: Var, inside: Scope, first: _Access, second: _Access) -> bool:
    pairs = list(zip(first.indices, second.indices, strict=True))
    if any(one is other is var for one, other in pairs):
        return True
    if first.scope is second.scope:
        shared = [one for one, other in pairs if one is other]
        ranges = first.scope.ranges(inside.parent)
        if var in determined_variables(shared, ranges, first.scope.analyzer):
            return True
    assert inside.bounds is not None
    other_var, analyzer = Var(var.name), inside.analyzer
    start, stop = inside.bounds
    orders = (
        analyzer.with_range(other_var, start, var),
        analyzer.with_range(other_var, var + 1, stop),
    )
    for one, other in pairs:
        here = relax(one, first.scope.ranges(inside), analyzer)
        there = relax(other, second.scope.ranges(inside), analyzer)
        if all(_disjoint(here, there, {var: other_var}, order) for order in orders):
            return True
    return False


def _disjoint(
    here: Interval, there: Interval, renamed: Mapping[Var, Expr], order: Analyzer
) -> bool:
    low, high = (None if end is None else substitute(end, renamed) for end in there)
    return any(
        last is not None and first is not None and order.can_prove(last < first)
        for last, first in ((here.high, low), (high, here.low))
    )


def _collision(var: Var, inside: Scope, first: _Access, second: _Access) -> integer_sets.Answer:
    """Whether two different iterations make the two accesses at one element."""
    ranges = second.scope.ranges(inside.parent)
    twins: dict[Var, Expr] = {each: Var(f"{each.name}'", each.dtype) for each in ranges}
    indices = substitute_all(second.indices, twins)
    return integer_sets.satisfy(
        [
            *first.scope.constraints(),
            *substitute_all(second.scope.constraints(inside.parent), twins),
            binary("ne", var, twins[var]),
            *(one.equal(other) for one, other in zip(first.indices, indices, strict=True)),
        ]
    )


def _pairs(buffer: Buffer, accesses: Sequence[_Access]) -> Iterator[tuple[_Access, _Access]]:
    """Each write with each access, itself included, both indexed in the same way."""
    distinct: dict[tuple[int, ...], _Access] = {}
    for access in sorted(accesses, key=lambda each: not each.is_write):
        distinct.setdefault((id(access.scope), *map(id, access.indices)), access)
    ordered = list(distinct.values())
    for position, first in enumerate(ordered):
        for second in ordered[position:] if first.is_write else ():
            is_alike = len(first.indices) == len(second.indices)
            yield (first, second) if is_alike else (_flat(buffer, first), _flat(buffer, second))


def check_concurrent_loops(op: ExternOp, body: Statement) -> None:
    """Raise unless the iterations of each parallel or vectorized loop of a normalized body
    keep to their own elements of every buffer that they share and write. Calls are trusted.
    """
    outer = outermost_scope(tensor.shape for tensor in (*op.outputs, *op.input_tensors))
    for loop, scope in statement_scopes(body, outer):
        if not isinstance(loop, For) or loop.kind not in ("parallel", "vectorized"):
            continue
        (inside,) = child_scopes(loop, scope)
        for buffer, accesses in _accesses(loop, inside).items():
            for first, second in _pairs(buffer, accesses):
                if _apart_by_strides(loop.var, inside, first, second):
                    continue
                answer = _collision(loop.var, inside, first, second)
                if answer.status == "empty":
                    continue
                is_real = (
                    answer.status == "found" and first.scope.is_exact and second.scope.is_exact
                )
                raise ScheduleError(
                    f"loop {loop.var.name!r} of {op.name!r} cannot be {loop.kind}: one iteration "
                    f"writes an element of {buffer.name!r} that another "
                    + ("" if is_real else "may ")
                    + ("write" if second.is_write else "read")
                    + (f"s (as at {answer.describe()})" if is_real else ""),
                    "make the loop serial, allocate the buffer inside it, or give each iteration "
                    "its own row of the buffer",
                    op.location,
                )

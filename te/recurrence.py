"""Scans: tensors whose rows are computed from their own earlier rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..ir.arith.analyzer import Analyzer
from ..ir.cloning import affected_by, clone, stack_steps
from ..ir.errors import ExpressionError, ExpressionValueError
from ..ir.expr import Apply, Const, Expr, IntConst, TensorLoad, Var
from ..ir.indexing import to_index
from ..ir.loops import counters_of
from ..ir.operation import (
    ComputeOp,
    ExternOp,
    IterateOp,
    Operation,
    PlaceholderOp,
    ScanOp,
    ScatterOp,
    topological_order,
)
from ..ir.requirements import attach, stated_by
from ..ir.tensor import IterVar, Tensor
from ..ir.traverse import memory_nodes
from ..schedule.scans import independent_dimensions
from .axes import as_range
from .checks import as_list, check_attributes, check_name, check_tensors, register_axis
from .declare import compute, results_of
from .tag import resolve_tag


class Rows(NamedTuple):
    """The part of a tensor that step t needs: along `dimension`, t plus each of `offsets`."""

    dimension: int
    offsets: tuple[int, ...]


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    *,
    axis: int = 0,
    reverse: bool = False,
) -> Any:
    """The tensor whose first rows are `init` and whose later rows are those of `update`.

    `update` reads earlier rows of the result through `state_placeholder`. Equally long lists of
    the three give a tuple of tensors that advance together. Rows are the positions along `axis`.
    With `reverse`, `init` gives the last rows, and row t reads later ones.

    A step may hold a scatter, a loop, or a scan along another axis, that treats each row by itself.
    """
    owner = f"scan {check_name(name)!r}"
    inits = check_tensors(init, f"the inits of {owner}")
    updates = check_tensors(update, f"the updates of {owner}")
    states = check_tensors(state_placeholder, f"the states of {owner}")
    outside = check_tensors([] if inputs is None else inputs, f"the inputs of {owner}")
    if not len(inits) == len(updates) == len(states) > 0:
        raise ExpressionValueError(f"{owner} needs one init and one update for each state")
    if not isinstance(reverse, bool | np.bool_):
        raise ExpressionError(f"`reverse` of {owner} must be True or False, not {reverse!r}")
    time, updates = _time_dimension(axis, states, owner), _without_loops(updates, states)
    _check_parts(inits, updates, states, time, owner)
    steps = as_range((inits[0].shape[time], updates[0].shape[time]), f"{name}.idx")
    step = register_axis(IterVar(steps, Var(f"{name}.idx", steps.extent.dtype), IterVar.Ordered))
    tag, attrs = resolve_tag(tag), check_attributes(attrs)
    op = ScanOp(name, step, inits, updates, states, outside, tag, attrs, time, bool(reverse))
    rows_per_step(op)
    return results_of(op)


def _without_loops(updates: Sequence[Tensor], states: Sequence[Tensor]) -> list[Tensor]:
    """The updates, with each loop in the step written as a scan, of which a part can be run."""
    while True:
        changing = {state.op for state in states}
        for op in topological_order(update.op for update in updates):
            if any(tensor.op in changing for tensor in op.input_tensors):
                changing.add(op)
                if isinstance(op, IterateOp):
                    break
        else:
            return list(updates)
        updates = clone(updates, _as_scan(op), {})


def _as_scan(loop: IterateOp) -> dict[Tensor, Tensor]:
    """For each result of a loop, the last row of a scan that has a row for each step."""
    states, counters = loop.state_placeholder, counters_of(loop)
    updates = [compute(x.shape, lambda *i: x(*i), f"{x.name}.step") for x in loop.update]
    updates = _without_loops(updates, states)
    step = affected_by(states, counters, updates)
    extents = (extent for op in step for extent in op.outputs[0].shape)
    if loop.stop is not None:
        _refuse_loop(loop, "but it has `until`")
    if any(isinstance(op, ExternOp | IterateOp) for op in step):
        _refuse_loop(loop, "but its own step holds an operation that has no rows")
    if any(not extent.variables.isdisjoint(counters) for extent in extents):
        _refuse_loop(loop, "but the shapes in its own step change")
    inits = [compute((1, *x.shape), lambda *i: x(*i[1:]), f"{x.name}.first") for x in loop.init]
    stacked, updates = stack_steps(loop, updates)
    rows = as_list(scan(inits, updates, stacked, name=loop.name))
    last = [compute(x.shape[1:], lambda *i: x(loop.count, *i), f"{x.name}.last") for x in rows]
    attach(stated_by([loop]), last)
    return dict(zip(loop.outputs, last, strict=True))


def _refuse_loop(loop: IterateOp, reason: str) -> NoReturn:
    raise ExpressionError(
        f"iterate {loop.name!r} runs in the step of a scan, {reason}",
        "write the outer loop with te.iterate too, whose step may hold any operation",
    )


def _time_dimension(axis: Any, states: Sequence[Tensor], owner: str) -> int:
    if not isinstance(axis, Integral | IntConst) or isinstance(axis, bool):
        remedy = "give one integer, and nest two scans for a recurrence over two axes"
        raise ExpressionError(f"the axis of {owner} is {axis!r}", remedy)
    for state in states:
        if not isinstance(state.op, PlaceholderOp) or state.ndim == 0:
            raise ExpressionError(
                f"the state {state.name!r} of {owner} must be a placeholder with a time dimension"
            )
        if not -state.ndim <= int(axis) < state.ndim:
            raise ExpressionValueError(
                f"the axis of {owner} is {axis}, but its state {state.name!r} has rank {state.ndim}"
            )
    if len(dimensions := {int(axis) % state.ndim for state in states}) > 1:
        raise ExpressionValueError(
            f"axis {axis} is not the same dimension in all the states of {owner}",
            "put time at the same place from the front in each",
        )
    return dimensions.pop()


def _check_parts(
    inits: Sequence[Tensor],
    updates: Sequence[Tensor],
    states: Sequence[Tensor],
    time: int,
    owner: str,
) -> None:
    parts = [*inits, *updates, *states]
    if len(set(map(id, parts))) < len(parts):
        raise ExpressionError(
            f"{owner} is given the same tensor twice", "give each state its own init and update"
        )
    for init, update, state in zip(inits, updates, states, strict=True):
        for part, first in ((init, inits[0]), (update, updates[0])):
            may_nest = part is update and isinstance(part.op, ScatterOp | ScanOp)
            if not (isinstance(part.op, ComputeOp) or may_nest):
                raise ExpressionError(
                    f"{part.name!r} in {owner} must be made by te.compute", "copy it with one"
                )
            shape = [*state.shape[:time], *first.shape[time : time + 1], *state.shape[time + 1 :]]
            if (
                part.dtype is not state.dtype
                or _differ(part.shape, shape)
                or (part is update and _differ(part.shape, state.shape))
            ):
                raise ExpressionError(
                    f"{part.name!r} in {owner} is {part.dtype}{part.shape}, which does not match "
                    f"the state {state.name!r}, {state.dtype}{state.shape}, or the other states",
                    f"let only the init differ from the state, and only along axis {time}",
                )
    given, total = inits[0].shape[time], updates[0].shape[time]
    if isinstance(given, Const) and isinstance(total, Const) and given.value > total.value:
        raise ExpressionError(f"the init of {owner} has more rows than its state")
    if not {state.op for state in states}.isdisjoint(topological_order(i.op for i in inits)):
        raise ExpressionError(f"an init of {owner} reads the state, which has no rows yet")


def _differ(first: Sequence[Expr], second: Sequence[Expr]) -> bool:
    return len(first) != len(second) or not all(
        Analyzer().can_prove(to_index(one).equal(to_index(other)))
        for one, other in zip(first, second, strict=True)
    )


def _offset(index: Expr, time: Var) -> int | None:
    """The constant c for which `index` is time + c, if it is written so."""
    offset = 0
    while isinstance(index, Apply):
        operator, first, last = index.operator, index.operands[0], index.operands[-1]
        if operator in ("add", "sub") and isinstance(last, IntConst):
            index, offset = first, offset + (last.value if operator == "add" else -last.value)
        elif operator == "add" and isinstance(first, IntConst):
            index, offset = last, offset + first.value
        elif operator == "cast" and index.dtype.is_signed and index.dtype.bits == 64:
            index = first
        else:
            return None
    return offset if index is time else None


# For each dimension of a tensor, the offsets from t at which it is read, if they are known.
_Read = list[set[int] | None]


def rows_per_step(op: ScanOp) -> dict[Operation, Rows | None]:
    """For each operation of the cell, producers first, what one step needs of it (None: all)."""
    states = {state.op for state in op.state_placeholder}
    updates = {update.op for update in op.update}
    reads: dict[Operation, list[_Read]] = defaultdict(list)
    for update in op.update:
        reads[update.op].append(_along(Rows(op.dimension, (0,)), update))
    plan: dict[Operation, Rows | None] = {}
    for each in reversed(op.cell):
        plan[each] = rows = _rows_read(each, reads[each])
        if rows is None and not isinstance(each, ComputeOp):
            _refuse_in_step(op, each)
        if rows is None and each in updates:
            raise ExpressionError(
                f"the update {each.name!r} of scan {op.name!r} is read at a row other than t",
                "read its state instead",
            )
        for tensor, read in _reads_of(each, rows):
            reads[tensor.op].append(read)
            if tensor.op in states:
                _check_order(op, each, tensor, read[op.dimension] or set())
    return dict(reversed(plan.items()))


def _refuse_in_step(op: ScanOp, stage: Operation) -> NoReturn:
    remedy = "write the loop with te.iterate, whose step may hold any operation"
    reason = "which cannot hold an extern"
    if isinstance(stage, ScatterOp):
        reason = "but the points that belong to row t cannot be told"
        remedy = f"make t an axis of its domain, and one of its indices; or {remedy}"
    elif isinstance(stage, ScanOp):
        reason = "but its part that belongs to row t cannot be told"
        remedy = f"let its steps read their own state in row t only; or {remedy}"
    raise ExpressionError(f"{stage.name!r} runs in the step of scan {op.name!r}, {reason}", remedy)


def _check_order(op: ScanOp, reader: Operation, state: Tensor, offsets: set[int]) -> None:
    if any(offset <= 0 if op.reverse else offset >= 0 for offset in offsets):
        wrong, right, sign = ("earlier", "later", "+") if op.reverse else ("later", "earlier", "-")
        example = ", ".join([*[":"] * op.dimension, f"t {sign} 1"])
        raise ExpressionError(
            f"step t of scan {op.name!r} reads row t or {wrong} of its state, "
            f"{state.name!r}, in {reader.name!r}",
            f"read only {right} rows, as in state[{example}]",
        )


def _along(rows: Rows, tensor: Tensor) -> _Read:
    return [set(rows.offsets) if n == rows.dimension else None for n in range(tensor.ndim)]


def _reads_of(op: Operation, rows: Rows | None) -> Iterator[tuple[Tensor, _Read]]:
    """What some rows of an operation read."""
    parts: list[tuple[Sequence[Expr], Var | None]] = []
    if isinstance(op, ComputeOp):
        bounds = [b for axis in op.reduce_axis for b in (axis.range.min, axis.range.extent)]
        parts = [([*op.body, *bounds], op.axis[rows.dimension].var if rows else None)]
    elif isinstance(op, ScatterOp):
        assert rows is not None
        place = op.definition.axis_along(rows.dimension)
        assert place is not None
        parts = [
            (op.init, op.elements[rows.dimension].var),
            ([*op.index, *op.body, op.condition], op.axis[place].var),
        ]
    else:
        assert rows is not None
        yield from ((tensor, _along(rows, tensor)) for tensor in op.input_tensors)
    for exprs, time in parts:
        for load in memory_nodes(exprs):
            if isinstance(load, TensorLoad):
                yield load.tensor, [_offsets_read(index, time, rows) for index in load.operands]


def _offsets_read(index: Expr, time: Var | None, rows: Rows | None) -> set[int] | None:
    if rows is None or time is None or (offset := _offset(index, time)) is None:
        return None
    return {offset + each for each in rows.offsets}


def _separable_dimensions(op: Operation) -> Sequence[int]:
    """Those along which one slice of an operation can be computed without the others."""
    dimensions = range(op.outputs[0].ndim)
    if isinstance(op, ScatterOp):
        return [each for each in dimensions if op.definition.axis_along(each) is not None]
    if isinstance(op, ScanOp):
        return independent_dimensions(op)
    return dimensions if isinstance(op, ComputeOp) else ()


def _rows_read(op: Operation, reads: Sequence[_Read]) -> Rows | None:
    for dimension in _separable_dimensions(op) if reads else ():
        offsets = [read[dimension] for read in reads]
        if None not in offsets:
            return Rows(dimension, tuple(sorted({x for each in offsets for x in each or ()})))
    return None

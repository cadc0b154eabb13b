"""The adjoint of a scan, which is a scan too.

The cell is written again with time reversed and the state known. Step s of that copy reads later
rows of the state, so its adjoint reads earlier rows of the state's adjoint: a recurrence.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NoReturn

from ...ir.arith.affine import affine
from ...ir.errors import ExpressionError
from ...ir.expr import FALSE, ONE, TRUE, ZERO, Expr, TensorLoad, Var
from ...ir.operation import ComputeOp, Operation, PlaceholderOp, ScanOp, ScatterOp
from ...ir.operators import select, zero
from ...ir.tensor import Tensor
from ...ir.traverse import rebuild, substitute_all, transform
from ..recurrence import Rows, rows_per_step, scan
from .contributions import Span, spans_of, spans_over, variables
from .stages import Stages

# From the adjoints of some tensors to those of the tensors that they are computed from. It is told
# the dimension of time in each stage whose steps must stay apart.
Backward = Callable[
    [Mapping[Tensor, Tensor], Sequence[Tensor], Mapping[Operation, int]], dict[Tensor, Tensor]
]


def _refuse(op: ScanOp, reason: str) -> NoReturn:
    raise ExpressionError(
        f"gradient: the scan {op.name!r} {reason}",
        "let each stage of the cell compute row t for step t, and read other rows from the state",
        op.location,
    )


class _Reversal:
    def __init__(self, op: ScanOp, stages: Stages):
        self.op, self.stages = op, stages
        self.rows, self.given = op.rows, op.given_rows
        self.steps = affine(self.rows - self.given).to_expr()
        self.times: dict[Operation, int] = {}
        self._states: dict[Tensor, Tensor] = {}
        self._copies: dict[tuple[Tensor, int], Tensor] = {}

    def mirror(self, row: Expr) -> Expr:
        """The row that is so many steps from the end of the scan, and also the converse."""
        return affine(self.rows - ONE - self.op.row(row)).to_expr()

    def at(self, row: Expr, others: Sequence[Expr], leading: int = 0) -> list[Expr]:
        """Indices into a result of the scan, or into its adjoint after `leading` dimensions."""
        time = leading + self.op.dimension
        return [*others[:time], row, *others[time:]]

    def row_shape(self, result: Tensor) -> list[Expr]:
        return [extent for n, extent in enumerate(result.shape) if n != self.op.dimension]

    def copy(
        self,
        name: str,
        shape: Sequence[Expr],
        rows: Expr,
        element: Callable[..., Expr],
        time: int = 0,
    ) -> Tensor:
        """A tensor of `element(row, *other indices)`: `rows` of that `shape`, along `time`."""
        row, others = spans_over([rows], "t")[0], spans_over(shape)
        value = element(row.var, *variables(others))
        return self.stages.compute(name, [*others[:time], row, *others[time:]], value)[0]

    def cell(self) -> tuple[list[Tensor], list[Tensor]]:
        """The states and the updates, both in reversed time."""
        op = self.op
        states = [
            self.copy(
                f"{x.name}.reversed",
                self.row_shape(x),
                self.rows,
                lambda t, *i: x(*self.at(self.mirror(t), i)),
                op.dimension,
            )
            for x in op.outputs
        ]
        self._states = dict(zip(op.state_placeholder, states, strict=True))
        plan = rows_per_step(op)
        for inner in op.nested_scans:
            self._copy_states(inner, plan[inner])
        for stage, rows in plan.items():
            if rows is not None:
                self.times[stage] = rows.dimension
            elif self.steps is not ONE:  # all of a stage may belong to the only step
                _refuse(op, f"reads {stage.name!r} at rows that are no fixed distance from t")
            for offset in rows.offsets if rows else (0,):
                if isinstance(stage, ScanOp):
                    self._copy_scan(stage, offset)
                else:
                    assert isinstance(stage, ComputeOp | ScatterOp)
                    self._copy_stage(stage, offset)
        return states, [self._copies[each, 0] for each in op.update]

    def _copy_states(self, inner: ScanOp, rows: Rows | None) -> None:
        """The placeholders of a nested scan, whose copies have a row for each step of this one."""
        assert rows is not None
        for state, offset in itertools.product(inner.state_placeholder, rows.offsets):
            shape = [self.steps if n == rows.dimension else x for n, x in enumerate(state.shape)]
            copy = self.stages.placeholder(f"{state.name}.reversed", shape, state.dtype)
            self.times[state.op], self._copies[state, offset] = rows.dimension, copy

    def _copy_scan(self, inner: ScanOp, offset: int) -> None:
        inits, updates, states = (
            [self._copies[each, offset] for each in part]
            for part in (inner.init, inner.update, inner.state_placeholder)
        )
        name = f"{inner.name}.reversed"
        copy = scan(inits, updates, states, name=name, axis=inner.dimension, reverse=inner.reverse)
        results = copy if len(inits) > 1 else [copy]
        self.times[results[0].op] = self.times[inner]
        self._copies.update(((x, offset), y) for x, y in zip(inner.outputs, results, strict=True))

    def _copy_stage(self, stage: ComputeOp | ScatterOp, offset: int) -> None:
        """Row s of the copy is the row of `stage` that lies `offset` from that step's own."""
        dimension, written = self.times.get(stage), stage.definition_with_slopes
        # A scatter has the dimension twice: among its elements, and in its domain.
        element = point = spans_over([ONE])[0]
        if dimension is not None:
            element = spans_of(written.elements)[dimension]
            point = spans_of(written.domain)[written.axis_along(dimension) or 0]
        time, row = element.var, affine(self.mirror(element.var) + offset).to_expr()
        rows = dict.fromkeys((element.var, point.var), row)
        definition = written.map(
            lambda exprs: transform(substitute_all(exprs, rows), partial(self._read, time))
        )
        elements, spans = (
            [Span(time, self.steps) if x.var in rows else x for x in spans_of(each)]
            for each in (definition.elements, definition.domain)
        )
        # A reader may guard its read of a row that does not exist.
        exists = (row >= 0) & (row < element.extent) if offset else TRUE

        def if_exists(value: Expr) -> Expr:
            return select(exists, value, zero(value.dtype), "if_then_else")

        count, name = len(elements), f"{stage.name}.reversed"
        where = definition.condition
        where = if_exists(where) if where.reads_memory else exists & where
        initial = [if_exists(x) if x.reads_memory else x for x in definition.initial]
        if isinstance(stage, ScatterOp):
            index = [time if n == dimension else x for n, x in enumerate(definition.write_index)]
            if point.extent is not element.extent:
                where = select(row < point.extent, where, FALSE, "if_then_else")
            outputs = self.stages.scatter(
                name, elements, spans, index, definition.reducer, definition.values, where, initial
            )
        elif definition.reducer is None:
            outputs = self.stages.compute(name, spans, *map(if_exists, definition.values))
        else:
            outputs = self.stages.reduce(
                name, elements, spans[count:], definition.reducer, definition.values, where, initial
            )
        if dimension is not None:
            self.times[outputs[0].op] = dimension
        for old, new in zip(stage.outputs, outputs, strict=True):
            self._copies[old, offset] = new

    def _read(self, time: Var, node: Expr, operands: Sequence[Expr]) -> Expr:
        """A node of a copy, which reads copies in place of the state and the cell's stages."""
        if not isinstance(node, TensorLoad):
            return rebuild(node, operands)
        if node.tensor in self._states:
            others = list(operands)
            row = others.pop(self.op.dimension)
            return self._states[node.tensor](*self.at(self.mirror(row), others))
        if (place := self.times.get(node.tensor.op)) is None:
            return self._copies.get((node.tensor, 0), node.tensor)(*operands)
        offset = affine(operands[place] - self.mirror(time)).constant
        return self._copies[node.tensor, offset](*operands[:place], time, *operands[place + 1 :])


def scan_adjoints(
    op: ScanOp,
    heads: Mapping[int, Tensor],
    varying: Collection[Tensor],
    stages: Stages,
    backward: Backward,
) -> list[tuple[Tensor, Tensor]]:
    """What the scan adds to the adjoints of its inits and of the tensors that its cell reads."""
    first = next(iter(heads))
    prefix = heads[first].shape[: heads[first].ndim - op.outputs[first].ndim]
    count, reversal = len(prefix), _Reversal(op, stages)
    (states, updates), time = reversal.cell(), count + op.dimension
    floats = [n for n, state in enumerate(states) if state.dtype.is_float]
    # The recurrence has time where the result has it, after the leading dimensions of an adjoint.
    # Where that is first it stays first, so that each step works on one run of memory.
    axis = time if op.dimension else 0
    shapes = {n: [*prefix, *reversal.row_shape(op.outputs[n])] for n in floats}
    unknown = {
        n: PlaceholderOp(
            f"{op.outputs[n].name}.grad.state",
            [*shape[:axis], states[n].shape[op.dimension], *shape[axis:]],
            states[n].dtype,
        ).output(0)
        for n, shape in shapes.items()
    }

    def read(rows: Tensor, t: Expr, *index: Expr) -> Expr:
        return rows(*index[:axis], t, *index[axis:])

    def seeds(rows: Mapping[int, Tensor]) -> dict[Tensor, Tensor]:
        return {
            updates[n]: reversal.copy(
                f"{updates[n].name}.grad", shapes[n], reversal.steps, partial(read, x), time
            )
            for n, x in rows.items()
        }

    # Both passes stop at the state, which the recurrence accounts for, and outside the cell.
    inputs = op.outside_inputs
    from_later = backward(seeds(unknown), [*states, *inputs], reversal.times)

    def row(n: int, is_first: bool) -> Callable[..., Expr]:
        def element(t: Expr, *index: Expr) -> Expr:
            terms = [heads[n](*reversal.at(reversal.mirror(t), index, count))] if n in heads else []
            if not is_first and states[n] in from_later:
                terms.append(from_later[states[n]](*reversal.at(t, index, count)))
            return sum(terms[1:], terms[0]) if terms else ZERO.astype(states[n].dtype)

        return element

    name = f"{op.name}.grad"
    inits = [reversal.copy(f"{name}.init", shapes[n], ONE, row(n, True), axis) for n in floats]
    steps = [
        reversal.copy(f"{name}.step", shapes[n], reversal.rows, row(n, False), axis) for n in floats
    ]
    results = scan(inits, steps, list(unknown.values()), name=name, axis=axis)
    known = dict(zip(floats, results if len(floats) > 1 else [results], strict=True))
    found = backward(seeds(known), [*states, *inputs], {})
    pairs = [(each, found[each]) for each in inputs if each in varying and each in found]
    for n, x in known.items():
        if op.init[n] in varying:
            label = f"{op.init[n].name}.grad"
            given = reversal.copy(
                label,
                shapes[n],
                reversal.given,
                lambda t, *i: read(x, reversal.mirror(t + op.first_given_row), *i),
                time,
            )
            pairs.append((op.init[n], given))
    return pairs

"""The adjoint of a scan, which is a scan too.

The cell is written again with time reversed and the state known. Step s of that copy reads later
rows of the state, so its adjoint reads earlier rows of the state's adjoint: a recurrence.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NoReturn

from ...ir.arith.affine import affine
from ...ir.errors import ExpressionError
from ...ir.expr import ONE, TRUE, ZERO, Expr, TensorLoad, Var
from ...ir.indexing import to_index
from ...ir.operation import ComputeOp, Operation, PlaceholderOp, ScanOp
from ...ir.operators import select, zero
from ...ir.tensor import Tensor
from ...ir.traverse import rebuild, substitute_all, transform
from ..recurrence import rows_per_step, scan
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
        self.rows = to_index(op.outputs[0].shape[0])
        self.given = to_index(op.init[0].shape[0])
        self.steps = affine(self.rows - self.given).to_expr()
        self.times: dict[Operation, int] = {}
        self._states: dict[Tensor, Tensor] = {}
        self._copies: dict[tuple[Tensor, int], Tensor] = {}

    def mirror(self, row: Expr) -> Expr:
        return affine(self.rows - ONE - row).to_expr()

    def copy(
        self, name: str, like: Tensor, rows: Expr, element: Callable[..., Expr], time: int = 0
    ) -> Tensor:
        """A tensor of `element(row, *other indices)`, with its `rows` along dimension `time`."""
        row, others = spans_over([rows], "t")[0], spans_over(like.shape[1:])
        value = element(row.var, *variables(others))
        return self.stages.compute(name, [*others[:time], row, *others[time:]], value)[0]

    def cell(self) -> tuple[list[Tensor], list[Tensor]]:
        """The states and the updates, both in reversed time."""
        op = self.op
        states = [
            self.copy(f"{x.name}.reversed", x, self.rows, lambda t, *i: x(self.mirror(t), *i))
            for x in op.outputs
        ]
        self._states = dict(zip(op.state_placeholder, states, strict=True))
        for stage, rows in rows_per_step(op).items():
            if rows is not None:
                self.times[stage] = rows.dimension
            elif self.steps is not ONE:  # all of a stage may belong to the only step
                _refuse(op, f"reads {stage.name!r} at rows that are no fixed distance from t")
            for offset in rows.offsets if rows else (0,):
                self._copy_stage(stage, offset)
        return states, [self._copies[each, 0] for each in op.update]

    def _copy_stage(self, stage: ComputeOp, offset: int) -> None:
        """Row s of the copy is the row of `stage` that lies `offset` from that step's own."""
        dimension = self.times.get(stage)
        axis = (
            spans_over([ONE])[0]
            if dimension is None
            else spans_of(stage.definition.elements)[dimension]
        )
        time, row = axis.var, affine(self.mirror(axis.var) + offset).to_expr()
        definition = stage.definition_with_slopes.map(
            lambda exprs: transform(substitute_all(exprs, {time: row}), partial(self._read, time))
        )
        spans = [
            Span(time, self.steps) if x.var is time else x for x in spans_of(definition.domain)
        ]
        # A reader may guard its read of a row that does not exist.
        exists = (row >= 0) & (row < axis.extent) if offset else TRUE

        def if_exists(value: Expr) -> Expr:
            return select(exists, value, zero(value.dtype), "if_then_else")

        count, name = len(definition.elements), f"{stage.name}.reversed"
        if definition.reducer is None:
            outputs = self.stages.compute(name, spans, *map(if_exists, definition.values))
        else:
            where = definition.condition
            outputs = self.stages.reduce(
                name,
                spans[:count],
                spans[count:],
                definition.reducer,
                definition.values,
                if_exists(where) if where.reads_memory else exists & where,
                [if_exists(x) if x.reads_memory else x for x in definition.initial],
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
            return self._states[node.tensor](self.mirror(operands[0]), *operands[1:])
        if (place := self.times.get(node.tensor.op)) is None:
            return self._copies.get((node.tensor, 0), node.tensor)(*operands)
        offset = affine(operands[place] - self.mirror(time)).constant
        return self._copies[node.tensor, offset](*operands[:place], time, *operands[place + 1 :])


def outside_inputs(op: ScanOp) -> list[Tensor]:
    """What the cell of a scan reads, other than its own stages and the state."""
    inside = {*op.cell, *(state.op for state in op.state_placeholder)}
    reads = (tensor for stage in op.cell for tensor in stage.input_tensors)
    return list(dict.fromkeys(tensor for tensor in reads if tensor.op not in inside))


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
    states, updates = reversal.cell()
    floats = [n for n, state in enumerate(states) if state.dtype.is_float]
    # Time comes first in a scan, and after the leading dimensions in an adjoint.
    carried = {
        n: PlaceholderOp(f"{x.name}.grad.state", [x.shape[0], *prefix, *x.shape[1:]], x.dtype)
        for n in floats
        for x in [op.outputs[n]]
    }
    unknown = {n: each.output(0) for n, each in carried.items()}

    def seeds(rows: Mapping[int, Tensor]) -> dict[Tensor, Tensor]:
        return {
            updates[n]: reversal.copy(f"{updates[n].name}.grad", x, reversal.steps, x, count)
            for n, x in rows.items()
        }

    # Both passes stop at the state, which the recurrence accounts for, and outside the cell.
    inputs = outside_inputs(op)
    from_later = backward(seeds(unknown), [*states, *inputs], reversal.times)

    def row(n: int, is_first: bool) -> Callable[..., Expr]:
        def element(t: Expr, *index: Expr) -> Expr:
            lead, rest = index[:count], index[count:]
            terms = [heads[n](*lead, reversal.mirror(t), *rest)] if n in heads else []
            if not is_first and states[n] in from_later:
                terms.append(from_later[states[n]](*lead, t, *rest))
            return sum(terms[1:], terms[0]) if terms else ZERO.astype(states[n].dtype)

        return element

    name = f"{op.name}.grad"
    inits = [reversal.copy(f"{name}.init", x, ONE, row(n, True)) for n, x in unknown.items()]
    steps = [
        reversal.copy(f"{name}.step", x, reversal.rows, row(n, False)) for n, x in unknown.items()
    ]
    results = scan(inits, steps, list(unknown.values()), name=name)
    known = dict(zip(floats, results if len(floats) > 1 else [results], strict=True))
    found = backward(seeds(known), [*states, *inputs], {})
    pairs = [(each, found[each]) for each in inputs if each in varying and each in found]
    for n, x in known.items():
        if op.init[n] in varying:
            label = f"{op.init[n].name}.grad"
            given = reversal.copy(
                label, x, reversal.given, lambda t, *i: x(reversal.mirror(t), *i), count
            )
            pairs.append((op.init[n], given))
    return pairs

"""Copies of operations that read other tensors, with other values for some variables."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace

from .buffer import Buffer
from .expr import TRUE, Address, Expr, Load, Reduce, TensorLoad, Var
from .loops import counters_of, variables_of
from .operation import (
    ComputeOp,
    ExternOp,
    IterateOp,
    Operation,
    PlaceholderOp,
    ScanOp,
    ScatterOp,
    topological_order,
)
from .operators import cast, select, zero
from .requirements import with_values
from .statement import Bind, Block, For, Prefetch, Statement, Store
from .tensor import IterVar, Range, Reducer, Tensor
from .traverse import rebuild, substitute_all, transform

# By the id of a read: a tensor to read in its place, and which of the indices that one takes.
Slices = Mapping[int, tuple[Tensor, Sequence[int]]]


def counter_values(counter: Var, value: Expr) -> dict[Var, Expr]:
    """The substitution that gives a loop's counter a `value` of dtype `index`."""
    return {counter.index: value, counter: cast(value, counter.dtype)}


def clone_compute(
    op: ComputeOp,
    name: str,
    tensors: Mapping[Tensor, Tensor],
    values: Mapping[Var, Expr],
    runs: Expr = TRUE,
) -> ComputeOp:
    """The copy has axes of its own, and the values that `op` has for the same inputs.

    Unless `runs` holds it reads nothing, and its values mean nothing.
    """
    replaced = dict(values)

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if isinstance(node, TensorLoad):
            return TensorLoad(tensors.get(node.tensor, node.tensor), operands)
        return replaced.get(node, node) if type(node) is Var else rebuild(node, operands)

    def cloned(exprs: Sequence[Expr]) -> list[Expr]:
        return [
            select(runs, x, zero(x.dtype), "if_then_else") if x.reads_memory else x
            for x in transform(exprs, visit)
        ]

    axes = []
    for each in (definition := op.definition).domain:
        bounds = each.axis.range
        if any(x.variables or x.reads_memory for x in (each.start, each.extent)):
            bounds = Range(*cloned([each.start, each.extent]))
        axes.append(IterVar(bounds, Var(each.axis.name, each.axis.dtype), each.axis.iter_type))
        replaced[each.var] = axes[-1].var.index
    rank = len(op.axis)
    for axis, own in zip(axes, op.axis, strict=False):
        if own.range.extent.variables.isdisjoint(values):
            axis.dom = own.range
    condition, *body = cloned([definition.condition, *definition.values])
    if (reduction := op.reduction) is not None:
        init = cloned(definition.initial) if reduction.init else []
        places, reducer = range(len(body)), reduction.combiner
        parts = (*reducer.result, *reducer.identity_element)
        if any(not x.variables.isdisjoint(values) for x in parts):
            folded = tuple(transform(parts, visit))
            reducer = replace(
                reducer, result=folded[: len(body)], identity_element=folded[len(body) :]
            )
        body = [Reduce(reducer, body, axes[rank:], condition, init, n) for n in places]
    result = ComputeOp(name, axes[:rank], body, op.tag)
    result.location = op.location
    return result


def sources_of(op: Operation) -> list[Tensor]:
    """What it reads, and the tensors that its attributes name, which a copy must follow too."""
    return [*op.input_tensors, *(each for each in op.attrs.values() if isinstance(each, Tensor))]


def affected_by(
    tensors: Collection[Tensor], variables: Iterable[Var], results: Iterable[Tensor]
) -> list[Operation]:
    """What the `results` need that changes with the tensors or the variables, producers first.

    A scan or a loop brings its states and all of its step, which no two of them may share.
    """

    def made(found: Iterable[Tensor]) -> Iterable[Operation]:
        return (each.op for each in found if each not in tensors)

    order = topological_order(made(results), lambda op: made(sources_of(op)))
    changing, used = set(variables), {op: variables_of(op) for op in order}
    affected: set[Operation] = set()
    opened: set[Operation] = set()
    while True:
        for op in order:
            reads = any(each in tensors or each.op in affected for each in sources_of(op))
            if reads or not changing.isdisjoint(used[op]):
                affected.add(op)
        if not (loops := [op for op in affected - opened if isinstance(op, ScanOp | IterateOp)]):
            return [op for op in order if op in affected]
        for loop in loops:
            opened.add(loop)
            affected.update(made([*loop.state_placeholder, *loop.update]))
            if isinstance(loop, ScanOp):
                affected.update(made(loop.init))
            else:
                changing.update(counters_of(loop))


def clone(
    results: Sequence[Tensor],
    tensors: Mapping[Tensor, Tensor],
    values: Mapping[Var, Expr],
    slices: Slices | None = None,
) -> list[Tensor]:
    """The `results` as they are when some tensors and variables are replaced.

    Only what changes is copied. The copies keep the derivatives that their formulas state.
    The reads in `slices` must be of `tensors`.
    """
    ops, copier = affected_by(tensors, values, results), _Copier(tensors, values, slices or {})
    for op in ops:
        if isinstance(op, IterateOp):
            copier.renew(op.counter)
    for op in ops:
        copier.add(op)
    return copier.mapped(results)


class _Copier:
    def __init__(
        self, tensors: Mapping[Tensor, Tensor], values: Mapping[Var, Expr], slices: Slices
    ):
        self.tensors, self.values, self.slices = dict(tensors), dict(values), slices
        self.buffers: dict[Buffer, Buffer] = {}

    def mapped(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        return [self.tensors.get(each, each) for each in tensors]

    def renew(self, var: Var) -> Var:
        fresh = Var(var.name, var.dtype, var.is_size)
        self.values |= {var: fresh, var.index: fresh.index}
        return fresh

    def add(self, op: Operation) -> None:
        made = self._operation(op)
        attrs = with_values(op.attrs, self.values)
        made.attrs = {
            x: self.mapped([y])[0] if isinstance(y, Tensor) else y for x, y in attrs.items()
        }
        made.tag, made.location = op.tag, op.location
        for old, new in zip(op.outputs, made.outputs, strict=True):
            self.tensors.setdefault(old, new)

    def _visit(self, node: Expr, operands: Sequence[Expr]) -> Expr:
        if id(node) in self.slices:
            part, dimensions = self.slices[id(node)]
            return TensorLoad(part, [operands[n] for n in dimensions])
        if isinstance(node, TensorLoad):
            return TensorLoad(self.tensors.get(node.tensor, node.tensor), operands)
        if isinstance(node, Load) and node.buffer in self.buffers:
            return Load(self.buffers[node.buffer], operands[:-1], operands[-1])
        if isinstance(node, Address) and node.buffer in self.buffers:
            shape = None if node.shape is None else operands[1:]
            return Address(self.buffers[node.buffer], operands[0], shape)
        return self.values.get(node, node) if type(node) is Var else rebuild(node, operands)

    def _exprs(self, exprs: Sequence[Expr]) -> list[Expr]:
        return transform(exprs, self._visit)

    def _axes(self, axes: Iterable[IterVar]) -> list[IterVar]:
        return [
            IterVar(
                Range(*self._exprs([x.range.min, x.range.extent])), self.renew(x.var), x.iter_type
            )
            for x in axes
        ]

    def _reducer(self, reducer: Reducer) -> Reducer:
        result, identity = self._exprs(reducer.result), self._exprs(reducer.identity_element)
        return replace(reducer, result=tuple(result), identity_element=tuple(identity))

    def _operation(self, op: Operation) -> Operation:
        if isinstance(op, PlaceholderOp):
            return PlaceholderOp(op.name, self._exprs(op.shape), op.dtype)
        if isinstance(op, ComputeOp):
            return self._compute(op)
        if isinstance(op, ScatterOp):
            elements, axes = self._axes(op.elements), self._axes(op.axis)
            init, index, body = map(self._exprs, (op.init, op.index, op.body))
            (condition,), combiner = self._exprs([op.condition]), op.combiner
            combiner = combiner and self._reducer(combiner)
            return ScatterOp(op.name, elements, init, axes, index, body, condition, combiner)
        if isinstance(op, ExternOp):
            ins = [self._buffer(each) for each in op.input_placeholders]
            outs = [self._buffer(each) for each in op.output_placeholders]
            return ExternOp(op.name, self.mapped(op.inputs), ins, outs, self._statement(op.body))
        assert isinstance(op, ScanOp | IterateOp)
        inits, updates, states = map(self.mapped, (op.init, op.update, op.state_placeholder))
        if isinstance(op, ScanOp):
            (axis,), inputs = self._axes([op.scan_axis]), self.mapped(op.inputs)
            scan = ScanOp(
                op.name, axis, inits, updates, states, inputs, "", None, op.dimension, op.reverse
            )
            scan.identity = op.identity
            return scan
        counter, count = self._exprs([op.counter, op.count])
        assert isinstance(counter, Var)
        return IterateOp(
            op.name, counter, count, inits, updates, states, op.stop, op.frozen, op.resume
        )

    def _compute(self, op: ComputeOp) -> ComputeOp:
        axes, folded = self._axes(op.axis), self._axes(op.reduce_axis)
        if (reduction := op.reduction) is None:
            return ComputeOp(op.name, axes, self._exprs(op.body))
        condition, *source = self._exprs([reduction.condition, *reduction.source])
        combiner, init = self._reducer(reduction.combiner), self._exprs(reduction.init)
        body = [Reduce(combiner, source, folded, condition, init, n) for n in range(len(source))]
        return ComputeOp(op.name, axes, body)

    def _buffer(self, buffer: Buffer) -> Buffer:
        made = self.buffers[buffer] = copy(buffer)
        made.shape, made.strides = (tuple(self._exprs(x)) for x in (buffer.shape, buffer.strides))
        (made.elem_offset,) = self._exprs([buffer.elem_offset])
        return made

    def _statement(self, statement: Statement) -> Statement:
        exprs = self._exprs(statement.expressions())
        if isinstance(statement, For | Bind):
            statement = replace(statement, var=self.renew(statement.var))
        elif isinstance(statement, Store | Prefetch):
            statement = replace(statement, buffer=self.buffers[statement.buffer])
        elif isinstance(statement, Block):
            buffers = tuple(map(self._buffer, statement.buffers))
            return Block(tuple(map(self._statement, statement.statements)), buffers)
        return statement.rebuilt(exprs, [self._statement(each) for each in statement.children()])


def stack_steps(loop: IterateOp, updates: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The states and the `updates` of a loop with a first dimension more, as those of a scan.

    Row k of an update is what step k - 1 gives. The step may hold no extern and no other loop, and
    its shapes may not depend on the counter.
    """
    stacker = _Stacker(loop, updates)
    for op in affected_by(loop.state_placeholder, counters_of(loop), updates):
        stacker.add(op)
    return stacker.mapped(loop.state_placeholder), stacker.mapped(updates)


class _Stacker(_Copier):
    def __init__(self, loop: IterateOp, updates: Sequence[Tensor]):
        super().__init__({}, {}, {})
        self.loop = loop
        # The row of step 0. What reads no state has no row before that, which nothing would guard.
        changing = affected_by(loop.state_placeholder, (), updates)
        self.firsts = dict.fromkeys([*changing, *(x.op for x in updates)], 1)
        self.step: Expr = loop.counter
        for state in loop.state_placeholder:
            shape = [loop.count + 1, *state.shape]
            self.tensors[state] = PlaceholderOp(state.name, shape, state.dtype).output(0)

    def _visit(self, node: Expr, operands: Sequence[Expr]) -> Expr:
        if isinstance(node, TensorLoad) and node.tensor in self.tensors:
            operands = [self.step + self.firsts.get(node.tensor.op, 0), *operands]
        return super()._visit(node, operands)

    def _rows(self, op: Operation) -> IterVar:
        """A new axis, in terms of which the next expressions are copied."""
        counter, first = self.loop.counter, self.firsts.get(op, 0)
        rows = Range(zero(counter.dtype), self.loop.count + first)
        axis = IterVar(rows, Var("step", counter.dtype), IterVar.DataPar)
        self.step = axis.var - first
        self.values |= {counter: self.step, counter.index: axis.var.index - first}
        return axis

    def _operation(self, op: Operation) -> Operation:
        axis, made = self._rows(op), super()._operation(op)
        if isinstance(made, ComputeOp):
            return ComputeOp(op.name, [axis, *made.axis], made.body)
        if isinstance(made, ScatterOp):
            element = IterVar(axis.range, Var("step", axis.dtype), IterVar.DataPar)
            own = {axis.var: element.var, axis.var.index: element.var.index}
            start = [element, *made.elements], substitute_all(made.init, own)
            points = [axis, *made.axis], [axis.var, *made.index]
            return ScatterOp(op.name, *start, *points, made.body, made.condition, made.combiner)
        if isinstance(made, ScanOp):
            made.dimension += 1
            return made
        assert isinstance(made, PlaceholderOp)
        return PlaceholderOp(op.name, [axis.range.extent, *made.shape], made.dtype)

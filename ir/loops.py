"""Which operations run inside a loop: those that depend on its state or on its counter.

Anything else that a step reads is computed once, before the loop.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from .errors import ExpressionError
from .expr import ZERO, Expr, Var
from .indexing import to_index
from .operation import (
    ComputeOp,
    ExternOp,
    IterateOp,
    Operation,
    ScanOp,
    ScatterOp,
    topological_order,
)
from .requirements import Requirement, stated_by
from .sizes import size_values
from .statement import Bind, Block, For, walk
from .tensor import Tensor


def variables_of(op: Operation) -> set[Var]:
    """The sizes, scalars and counters that an operation itself uses."""
    exprs: list[Expr] = [extent for tensor in op.outputs for extent in tensor.shape]
    own: set[Var] = set()
    if isinstance(op, ComputeOp | ScatterOp):
        definition = op.definition
        exprs += definition.expressions()
        own = {each.var for each in (*definition.elements, *definition.domain)}
        if definition.reducer is not None:
            exprs += definition.reducer.result
            own |= {*definition.reducer.lhs, *definition.reducer.rhs}
    elif isinstance(op, IterateOp):
        exprs.append(op.count)
    used = {var for expr in exprs for var in expr.variables} - own
    return used | _variables_of_extern(op) if isinstance(op, ExternOp) else used


def _variables_of_extern(op: ExternOp) -> set[Var]:
    buffers = [*op.input_placeholders, *op.output_placeholders]
    exprs = [x for each in buffers for x in (each.elem_offset, *each.shape, *each.strides)]
    bound = set(size_values([(expr, ZERO) for expr in exprs], {}))
    for statement in walk(op.body):
        exprs += statement.expressions()
        if isinstance(statement, For | Bind):
            bound.add(statement.var)
        elif isinstance(statement, Block):
            exprs += (x for each in statement.buffers for x in (*each.shape, *each.strides))
    return {var for x in exprs for var in x.variables} - bound - {var.index for var in bound}


def counters_of(loop: IterateOp) -> tuple[Var, Var]:
    return loop.counter, loop.counter.index


def within_steps(loop: IterateOp) -> Expr:
    """What holds of the counter at every step."""
    return (loop.counter.index >= ZERO) & (loop.counter.index < to_index(loop.count))


def enclosing_loops(ops: Mapping[Operation, Operation]) -> dict[Operation, Operation]:
    """The innermost loop around each operation that is in one.

    `ops` has each operation, producers first, with the one that computes its tensors now.
    """
    if not any(isinstance(op, IterateOp) for op in ops.values()):
        return {}
    # A loop comes after those inside it. A scan counts too, as its step must go where it goes.
    binders = {key: op for key, op in ops.items() if isinstance(op, IterateOp | ScanOp)}
    places = {key: place for place, key in enumerate(binders)}
    owners: dict[object, Operation] = {}
    for key, op in binders.items():
        owners |= {state.op: key for state in op.state_placeholder}
        if isinstance(op, IterateOp):
            owners |= dict.fromkeys([*counters_of(op), *(each.op for each in op.update)], key)
    free: dict[Operation, set[Operation]] = {}
    for key, each in ops.items():
        own = {owners[x] for x in (key, *variables_of(each)) if x in owners}
        free[key] = own.union(*(free.get(x.op, ()) for x in each.input_tensors)) - {key}
    found: dict[Operation, Operation] = {}
    for key in reversed(list(ops)):
        if free[key]:
            binder = min(free[key], key=places.__getitem__)
            loop = binder if isinstance(ops[binder], IterateOp) else found.get(binder)
            if loop is not None:
                found[key] = loop
    return found


def check_outside(
    loops: Mapping[Operation, Operation], results: Iterable[Tensor], given: Collection[object] = ()
) -> None:
    """Refuse results and `given` arguments that exist only in a step. See `enclosing_loops`."""
    remedy = "carry the value in the state, and use what te.iterate returns"
    for tensor in results if loops else ():
        if (loop := loops.get(tensor.op)) is not None:
            raise ExpressionError(
                f"{tensor.name!r} is a result, but depends on the state or the counter of "
                f"iterate {loop.name!r}, which exist only in its steps",
                remedy,
                tensor.op.location,
            )
    listed = set(given) if loops else set()
    for loop in (each for each in dict.fromkeys(loops.values()) if isinstance(each, IterateOp)):
        owned: list[Var | Tensor] = [loop.counter, *loop.state_placeholder]
        for own in owned:
            if own in listed:
                reason = f"{own.name!r} is an argument, but exists only in the steps of iterate"
                raise ExpressionError(f"{reason} {loop.name!r}", remedy, loop.location)


def depending_on(
    states: Sequence[Tensor], counter: Var, results: Sequence[Tensor]
) -> list[Operation]:
    """What the `results` need that depends on the states or the counter, producers first."""
    sources = {state.op for state in states}
    found: dict[Operation, None] = {}
    for op in topological_order(result.op for result in results):
        reads = any(x.op in found or x.op in sources for x in op.input_tensors)
        if reads or not variables_of(op).isdisjoint((counter, counter.index)):
            found[op] = None
    return list(found)


def dependents(loop: IterateOp) -> list[Operation]:
    """The updates, and all that depends on the state or the counter at any depth of loops."""
    found = depending_on(loop.state_placeholder, loop.counter, loop.update)
    updates = (x.op for x in loop.update if x not in set(loop.state_placeholder))
    return list(dict.fromkeys([*found, *updates]))


class LoopBody(NamedTuple):
    operations: list[Operation]  # producers first; a scan or a loop among them runs its own step
    captured: list[Tensor]  # what they read from outside


def body_of(loop: IterateOp) -> LoopBody:
    inside, needs = set(dependents(loop)), {}

    def producers(op: Operation) -> Iterable[Operation]:
        needs[op] = tensors_needed(op)
        return (tensor.op for tensor in needs[op] if tensor.op in inside)

    operations = topological_order((x.op for x in loop.update if x.op in inside), producers)
    read = dict.fromkeys(tensor for op in operations for tensor in needs[op])
    states = set(loop.state_placeholder)
    return LoopBody(operations, [x for x in read if x.op not in inside and x not in states])


def tensors_needed(op: Operation) -> list[Tensor]:
    """What must be known before `op` runs. A scan or a loop runs its own step."""
    if isinstance(op, IterateOp):
        return list(dict.fromkeys([*op.init, *body_of(op).captured]))
    if not isinstance(op, ScanOp):
        return op.input_tensors
    return list(dict.fromkeys([*op.init, *op.outside_inputs]))


def step_requirements(loop: IterateOp) -> list[Requirement]:
    """The conditions on sizes that can be tested only once the number of the step is known."""
    ops = dependents(loop)
    inner = {op.counter.index for op in ops if isinstance(op, IterateOp)}
    return [
        each
        for each in stated_by(ops)
        if loop.counter.index in each.condition.variables
        and inner.isdisjoint(each.condition.variables)
    ]

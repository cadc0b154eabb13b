"""Expressions evaluated at many points at once.

Every value is an array that broadcasts over the points, with a last dimension for vector lanes.
Both sides of an `if_then_else` are computed, so that each node is visited once. A read outside
its tensor gives a dummy value and a fault mark, which flows with the value; `if_then_else` drops
the marks of the side it does not take, and a mark that reaches a result raises BoundsError.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...ir.errors import BoundsError, ExpressionError
from ...ir.expr import Apply, Call, Const, Expr, TensorLoad, Var
from ...ir.operation import Operation
from ...ir.semantics import Array, evaluate_operator
from ...ir.tensor import Tensor
from ...ir.traverse import post_order
from .foreign import call_foreign

_MAXIMUM_POINTS = 1 << 18
_LIVE_VALUES = 1 << 23  # how many values all the temporaries of one run may hold


@dataclass
class Environment:
    """What is known so far. The array of a tensor has a last dimension for lanes, even for one."""

    scalars: dict[Var, Array] = field(default_factory=dict)
    arrays: dict[Tensor, Array] = field(default_factory=dict)
    # For the state of a running scan: its dimension of time, and the rows that may be read.
    finished: dict[Tensor, tuple[int, range]] = field(default_factory=dict)


class Program:
    """Computes `roots`, which belong to the operation `owner`."""

    def __init__(self, roots: Sequence[Expr], owner: Operation):
        self._owner = owner
        self._nodes = post_order(roots)
        slots = {id(node): slot for slot, node in enumerate(self._nodes)}
        self._operands = [[slots[id(each)] for each in node.operands] for node in self._nodes]
        self._results = [slots[id(root)] for root in roots]
        self._constants = {
            slot: np.full(1, node.value, node.dtype.numpy)
            for slot, node in enumerate(self._nodes)
            if isinstance(node, Const)
        }
        last_use = {used: slot for slot, uses in enumerate(self._operands) for used in uses}
        self._dying: list[list[int]] = [[] for _ in self._nodes]
        for used in last_use.keys() - self._results:
            self._dying[last_use[used]].append(used)
        live = np.cumsum([1 - len(dying) for dying in self._dying]).max(initial=1)
        lanes = max((node.dtype.lanes for node in self._nodes), default=1)
        # How many points one run should cover.
        self.capacity = max(1, min(_MAXIMUM_POINTS, _LIVE_VALUES // int(live)) // lanes)

    def run(self, environment: Environment, points: Mapping[Var, Array]) -> list[Array]:
        values: list[Array] = [None] * len(self._nodes)
        # For a node, 0 where its value is valid, or else 1 + the slot of an out-of-bounds read.
        faults: dict[int, Array] = {}
        bad_reads: dict[int, list[Array]] = {}
        for slot, node in enumerate(self._nodes):
            operands = [values[used] for used in self._operands[slot]]
            if faults:
                self._pass_faults_on(slot, operands, faults)
            if isinstance(node, Apply):
                values[slot] = _apply(node, operands)
            elif isinstance(node, Var):
                values[slot] = points[node] if node in points else environment.scalars[node]
            elif isinstance(node, Const):
                values[slot] = self._constants[slot]
            elif isinstance(node, TensorLoad):
                values[slot], outside = _read(node.tensor, operands, environment)
                if outside is not None:
                    earlier = faults.get(slot, 0)
                    faults[slot] = np.where(outside & (earlier == 0), np.int32(slot + 1), earlier)
                    bad_reads[slot] = operands
            elif isinstance(node, Call):
                values[slot] = call_foreign(node, operands)
            else:
                raise ExpressionError(f"`{node}` in {self._owner.name!r} cannot be evaluated")
            for used in self._dying[slot]:
                values[used] = None
                faults.pop(used, None)
        for slot in self._results:
            if slot in faults and faults[slot].any():
                raise self._report(faults[slot], bad_reads, environment)
        return [values[slot] for slot in self._results]

    def _pass_faults_on(self, slot: int, operands: list[Array], faults: dict[int, Array]) -> None:
        node, uses = self._nodes[slot], self._operands[slot]
        marks = [faults[used] for used in uses if used in faults]
        if marks and isinstance(node, Apply) and node.operator == "if_then_else":
            condition, taken, otherwise = (faults.get(used, np.int32(0)) for used in uses)
            marks = [np.where(operands[0], taken, otherwise), condition]
            if not any(mark.any() for mark in marks):
                return
        for mark in marks:
            faults[slot] = np.maximum(faults[slot], mark) if slot in faults else mark

    def _report(
        self, marks: Array, bad_reads: Mapping[int, list[Array]], environment: Environment
    ) -> BoundsError:
        slot = int(marks[marks != 0][0]) - 1
        load = self._nodes[slot]
        assert isinstance(load, TensorLoad)
        is_this_read, *indices = np.broadcast_arrays(marks == slot + 1, *bad_reads[slot])
        index = [int(each[is_this_read][0]) for each in indices]
        where = f"the shape {environment.arrays[load.tensor].shape[:-1]}"
        if load.tensor in environment.finished:
            where += f" or its finished rows, {environment.finished[load.tensor][1]}"
        return BoundsError(
            f"{self._owner.name!r} reads {load.tensor.name}{index}, outside {where}",
            "guard the read with te.if_then_else, or clamp the index",
            self._owner.location,
        )


def _apply(node: Apply, operands: Sequence[Array]) -> Array:
    if node.operator == "broadcast":
        return operands[0]
    if node.operator == "ramp":
        return operands[0] + operands[1] * np.arange(node.dtype.lanes).astype(node.dtype.numpy)
    return evaluate_operator(node.operator, node.dtype, *operands)


def locate(shape: Sequence[int], indices: Sequence[Array]) -> tuple[Array, Array | None]:
    """The flat position of each index, and which of them lie outside `shape`, if any do."""
    flat, outside = np.zeros(1, "int64"), None
    for extent, index in zip(shape, indices, strict=True):
        if index.min() < 0 or index.max() >= extent:
            is_bad = (index < 0) | (index >= extent)
            outside = is_bad if outside is None else outside | is_bad
            index = np.where(is_bad, 0, index)
        flat = flat * extent + index
    return flat, outside


def _gather(array: Array, indices: Sequence[Array]) -> tuple[Array, Array | None]:
    *shape, lanes = array.shape
    flat, outside = locate(shape, indices)
    if array.size == 0:
        return np.zeros(1, array.dtype), outside
    if lanes == 1:
        return array.reshape(-1).take(flat), outside
    return array.reshape(-1, lanes)[flat[..., 0]], outside


def _read(
    tensor: Tensor, indices: Sequence[Array], environment: Environment
) -> tuple[Array, Array | None]:
    values, outside = _gather(environment.arrays[tensor], indices)
    if tensor in environment.finished:
        dimension, rows = environment.finished[tensor]
        is_early = (indices[dimension] < rows.start) | (indices[dimension] >= rows.stop)
        if is_early.any():
            outside = is_early if outside is None else outside | is_early
    return values, outside


def integers(exprs: Sequence[Expr], owner: Operation, environment: Environment) -> list[int]:
    """The values of index expressions that use no axis."""
    constants = [int(expr) for expr in exprs if isinstance(expr, Const)]
    if len(constants) == len(exprs):
        return constants
    return [int(value[0]) for value in Program(exprs, owner).run(environment, {})]


def constants_of(environment: Environment) -> dict[Var, Expr]:
    return {var: Const(var.dtype, value.item()) for var, value in environment.scalars.items()}

"""Inputs to measure a computation on: seeded, and valid where they serve as indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..driver.reference.arguments import bind_arguments
from ..driver.reference.operations import shape_of as evaluated_shape
from ..ir.expr import Expr, TensorLoad, Var
from ..ir.operation import ComputeOp, IterateOp, ScatterOp, tensors_read, topological_order
from ..ir.tensor import Tensor
from ..ir.traverse import memory_nodes, post_order
from ..runtime.nd import aligned_empty
from .problem import Problem

_SMALL_INTEGERS = 100


def shape_of(problem: Problem, tensor: Tensor) -> tuple[int, ...]:
    """The shape of the array that holds `tensor`, at the problem's sizes and in a first step."""
    values = {var: problem.value_of(var) for var in problem.variables}
    values |= {loop.counter: 0 for loop in problem.loops_around(tensor.op)}
    shape = evaluated_shape(tensor, bind_arguments(list(values), list(values.values())))
    return (*shape, tensor.dtype.lanes) if tensor.dtype.lanes > 1 else shape


def aligned_copy(array: Any) -> Any:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def _index_inputs(problem: Problem) -> tuple[dict[Tensor, int], set[Tensor]]:
    """The least extent that each tensor's values select from, and the tensors that bound loops."""
    limits: dict[Tensor, int] = {}
    bounding: set[Tensor] = set()

    def sources(exprs: Sequence[Expr]) -> list[Tensor]:
        ops = topological_order(tensor.op for tensor in tensors_read(exprs))
        return [tensor for op in ops for tensor in op.outputs]

    for op in problem.operations:
        if not isinstance(op, ComputeOp | ScatterOp):
            continue
        definition = op.definition
        bounds = {x.var: sources([x.start, x.extent]) for x in definition.domain}
        bounding.update(*bounds.values())
        nodes = memory_nodes(definition.expressions())
        accesses = [(x.tensor, x.operands) for x in nodes if isinstance(x, TensorLoad)]
        for tensor, indices in [*accesses, (op.output(0), definition.write_index)]:
            for place, index in enumerate(indices):
                # What selects an element of a nested load is limited by that load's tensor.
                parts = post_order([index], lambda node: not isinstance(node, TensorLoad))
                selectors = [
                    x for var in parts if isinstance(var, Var) for x in bounds.get(var, ())
                ]
                loads = [x.tensor.op for x in parts if isinstance(x, TensorLoad)]
                selectors += [x for each in topological_order(loads) for x in each.outputs]
                if selectors:
                    extent = shape_of(problem, tensor)[place]
                    limits |= {x: min(limits.get(x, extent), extent) for x in selectors}
    # What a state is used for, its first value and its later ones are too.
    for loop in (op for op in reversed(problem.operations) if isinstance(op, IterateOp)):
        for state, *values in zip(loop.state_placeholder, loop.init, loop.update, strict=True):
            if (limit := limits.get(state)) is not None:
                ops = topological_order(value.op for value in values)
                limits |= {x: min(limits.get(x, limit), limit) for op in ops for x in op.outputs}
    return limits, bounding


def example_inputs(problem: Problem) -> Iterator[list[Any]]:
    """Values for `problem.inputs`, in ever narrower ranges, for the caller to try in turn.

    Floats are signed at first and then positive, which suits `log` and `sqrt`. Integers that
    select elements stay within the extent, then within a part of it.
    """
    limits, bounding = _index_inputs(problem)

    def draw(tensor: Tensor, attempt: int, random: np.random.Generator) -> Any:
        shape, dtype = shape_of(problem, tensor), tensor.dtype
        array: Any
        if dtype.is_float:
            array = random.random(shape, np.float64 if dtype.bits == 64 else np.float32)
            array = 0.1 + 0.8 * array if attempt else 2 * array - 1
        else:
            limit = min(limits.get(tensor, _SMALL_INTEGERS), dtype.limits[1] + 1)
            high = max([limit, limit // 2, min(limit, 2), 1][attempt], 1)
            signed = dtype.is_signed and not attempt and tensor not in limits
            array = random.integers(-high if signed else 0, high, shape, dtype.numpy)
            if tensor in bounding:  # such as the row offsets of a sparse matrix
                array = np.sort(array, axis=None).reshape(shape)
        return aligned_copy(np.asarray(array).astype(dtype.numpy, copy=False))

    for attempt in range(4):
        random = np.random.default_rng(attempt)
        yield [
            problem.value_of(each) if isinstance(each, Var) else draw(each, attempt, random)
            for each in problem.inputs
        ]

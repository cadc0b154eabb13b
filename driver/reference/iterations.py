"""Evaluating a loop: every operation of its step, whole, at each step."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...ir.indexing import to_index
from ...ir.loops import body_of, counters_of, step_requirements
from ...ir.operation import IterateOp, Operation
from .arguments import check_requirements
from .program import Environment, integers


def run_loop(
    op: IterateOp, environment: Environment, run: Callable[[Operation, Environment], None]
) -> None:
    (count,) = integers([to_index(op.count)], op, environment)
    arrays, operations = environment.arrays, body_of(op).operations
    states, requirements = [arrays[init] for init in op.init], step_requirements(op)
    for step in range(0 if op.resume is None else states[op.resume].item(), count):
        if op.stop is not None and states[op.stop].all():
            break
        for var in counters_of(op):
            environment.scalars[var] = np.array([step], var.dtype.numpy)
        arrays.update(zip(op.state_placeholder, states, strict=True))
        check_requirements(requirements, [op], environment)
        for each in operations:
            run(each, environment)
        states = [arrays[update] for update in op.update]
    arrays.update(zip(op.outputs, map(np.copy, states), strict=True))

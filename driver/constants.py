"""A kernel's constants: their values, their memory, and the stages that depend on them alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..graph.constants import constant_operations
from ..ir.errors import ArgumentError, user_location
from ..ir.expr import Const, Var
from ..ir.operation import PlaceholderOp, ScanOp, topological_order
from ..ir.tensor import Tensor
from ..runtime.device_array import as_device_array
from ..runtime.nd import ALIGNMENT, aligned_empty, view_of
from ..schedule.schedule import Schedule
from .arrays import Shape
from .reference.arguments import bind_arguments


def is_symbolic(constant: Tensor | Var) -> bool:
    """Whether a constant gives a variable its value. The kernel passes such a one at each call."""
    return isinstance(constant, Var) or not all(isinstance(x, Const) for x in constant.shape)


def constant_value(constant: Any, given: Any) -> Any:
    """The NumPy array for a placeholder, or the number for a variable."""
    if isinstance(constant, Var):
        return bind_arguments([constant], [given]).scalars[constant].item()
    if not (isinstance(constant, Tensor) and isinstance(constant.op, PlaceholderOp)):
        reason = f"the constant {constant!r} is not a placeholder or a variable"
        raise ArgumentError(reason, "leave it out", user_location())
    what, dtype = f"the constant {constant.name}", constant.dtype
    if isinstance(given, np.generic):
        given = np.asarray(given)
    elif isinstance(given, int | float) and not constant.shape:
        given = np.asarray(constant_value(Var(constant.name, dtype.scalar), given), dtype.numpy)
    on_gpu = as_device_array(given, what)
    array = on_gpu.numpy() if on_gpu else view_of(given, what)
    shape = [x.value if isinstance(x, Const) else x for x in constant.shape]
    shape += [dtype.lanes] * (dtype.lanes > 1)
    if array is None:
        got = f"a {type(given).__name__}"
    elif (array.dtype, array.ndim) == (dtype.numpy, len(shape)) and all(
        n == x for n, x in zip(array.shape, shape, strict=True) if isinstance(x, int)
    ):
        return array
    else:
        got = f"{array.dtype}{list(array.shape)}"
    raise ArgumentError(
        f"constant {constant.name}: expected {dtype}{shape}, but got {got}",
        "convert the array, or change the placeholder",
        user_location(),
    )


def in_one_block(layouts: Mapping[Tensor, tuple[Shape, np.dtype[Any]]]) -> dict[Tensor, Any]:
    """An aligned array for each. A large block gets huge pages, where many small ones would not."""
    sizes = (math.prod(shape) * dtype.itemsize for shape, dtype in layouts.values())
    *starts, end = itertools.accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
    block = aligned_empty([end], np.uint8)
    places = zip(layouts.items(), starts, strict=True)
    return {tensor: np.ndarray(*layout, block, start) for (tensor, layout), start in places}


def constant_frontier(schedule: Schedule, constants: Collection[Tensor]) -> list[Tensor]:
    """The constant tensors that the rest of the schedule reads: placeholders and whole stages."""
    known = constant_operations(schedule, constants)
    # These are computed inside the loops or the storage of another stage.
    entangled = set()
    for stage in schedule.stages:
        loops = stage.loops
        if loops.companion is not None and loops.companion.op is not None:
            entangled |= {stage, schedule[loops.companion.op]}
        if loops.accumulator is not None and loops.accumulator.epilogue is not None:
            if loops.accumulator.epilogue not in known:
                entangled.add(stage)
        elif isinstance(stage.op, ScanOp):
            entangled.update(schedule[tensor] for tensor in stage.op.input_tensors)
    whole = {
        op
        for op in known
        if op in schedule.stage_map
        and (
            isinstance(op, PlaceholderOp)
            or not (
                (stage := schedule[op]) in entangled
                or stage.storage.inlined
                or stage.storage.computed_at
                or stage.group
            )
        )
    }
    reached = topological_order(
        schedule.outputs,
        lambda op: () if op in whole else (tensor.op for tensor in schedule[op].op.input_tensors),
    )
    return [tensor for op in reached if op in whole for tensor in op.outputs]

"""`compile`: from tensors to a kernel, with no schedule written."""

from __future__ import annotations

import gc
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import te
from ..ir.errors import ArgumentError, user_location
from ..ir.expr import Const, Var
from ..ir.operation import PlaceholderOp
from ..ir.target import Target
from ..ir.tensor import Tensor
from ..runtime.device_array import as_device_array
from ..runtime.device_limits import resolve_target
from ..runtime.gate import return_free_memory
from ..runtime.nd import ALIGNMENT, aligned_empty, view_of
from ..runtime.threads import get_num_threads
from ..schedule.auto.planner import auto_schedule
from ..schedule.schedule import Schedule
from .build import build_schedule
from .complex_arrays import ComplexKernel, has_complex, real_constants, real_tensors
from .constants import constant_frontier
from .device_kernel import DeviceKernel
from .kernel import Kernel, dimensions
from .kernel_cache import cached_schedule
from .progress import begin_phase, compiling
from .recorded import build_recorded

__all__ = ["compile"]

Path = str | os.PathLike[str]

# Compiling and computing this many leaves enough free memory behind to be worth returning.
_LARGE_CONSTANT_BYTES = 16 << 20


def _refuse(reason: str, remedy: str) -> ArgumentError:
    return ArgumentError(reason, remedy, user_location())


def compile(
    inputs: Sequence[Tensor | Var],
    outputs: Tensor | Sequence[Tensor],
    target: Any = None,
    *,
    constants: Mapping[Tensor, Any] | None = None,
    records: Path | None = None,
    schedule: Schedule | None = None,
    check_bounds: bool = True,
    winograd: bool = False,
) -> Kernel:
    """A function from `inputs` to `outputs`, under the best tuning record or else `auto_schedule`.

    `constants` gives placeholders fixed values: they are copied, and whatever depends on them
    alone is computed now. `records` names a record file in place of the user's own store, and
    `schedule` overrides both. `winograd=True` allows Winograd's method, which rounds differently.
    """
    machine = resolve_target(target)
    values = _constant_values({} if constants is None else constants)
    parameters = _checked_inputs(real_tensors(inputs), values)
    results = _checked_outputs(real_tensors(outputs))

    def build(chosen: Schedule) -> Kernel:
        several = not isinstance(outputs, Tensor)
        real = compile_schedule(chosen, parameters, results, values, machine, several, check_bounds)
        return ComplexKernel(real, inputs, outputs) if has_complex(inputs, outputs) else real

    def plan() -> Schedule:
        return auto_schedule(results, machine, constants=list(values), winograd=winograd)

    if not isinstance(schedule, Schedule | None):
        raise _refuse(f"schedule is {schedule!r}", "give one from te.create_schedule")
    with compiling(results[0].name):
        if schedule is not None:
            return build(schedule)
        kernel = build_recorded(results, values, machine, records, build, winograd)
        options = [list(values), get_num_threads(), bool(winograd)]
        return kernel or build(cached_schedule(results, options, machine, plan))


def compile_schedule(
    schedule: Schedule,
    parameters: Sequence[Tensor | Var],
    results: Sequence[Tensor],
    constants: Mapping[Tensor, Any],
    machine: Target,
    returns_tuple: bool = True,
    check_bounds: bool = True,
    cache: bool = True,
) -> Kernel:
    """`compile`, on arguments that are checked already."""
    frontier = constant_frontier(schedule, constants) if constants else []
    computed = [tensor for tensor in frontier if tensor not in constants]
    module = build_schedule(
        schedule,
        [*parameters, *results, *frontier],
        machine,
        "default_function",
        check_bounds=check_bounds,
        cache=cache,
        supplied=computed or None,
    )
    # Only what the kernel itself reads is kept: a weight that is packed is not copied as well.
    arrays = _in_one_block(
        frontier, module.signatures[0].parameters[len(parameters) + len(results) :]
    )
    kept = dict(zip(frontier, arrays, strict=True))
    for tensor in kept.keys() & constants.keys():
        kept[tensor][...] = constants[tensor]
    if computed:
        begin_phase("computing constants")
        arguments = [*constants, *computed]
        precompute = build_schedule(
            schedule, arguments, machine, "precompute", (), check_bounds, cache, supplied=[]
        )
        precompute(*constants.values(), *(kept[tensor] for tensor in computed))
        if sum(array.nbytes for array in arrays) >= _LARGE_CONSTANT_BYTES:
            gc.collect()
            return_free_memory()
    kind = DeviceKernel if machine.is_gpu else Kernel
    return kind(module, schedule, parameters, results, arrays, returns_tuple)


def _checked_inputs(inputs: Any, constants: Mapping[Tensor, Any]) -> list[Tensor | Var]:
    listed = [inputs] if isinstance(inputs, Tensor) else inputs
    if not isinstance(listed, list | tuple):
        raise _refuse(f"inputs is {inputs!r}", "list the placeholders and scalar variables")
    seen = set(map(id, constants))
    for each in listed:
        if not (
            isinstance(each, Var)
            or (isinstance(each, Tensor) and isinstance(each.op, PlaceholderOp))
        ):
            raise _refuse(f"the input {each!r} is not a placeholder or a variable", "leave it out")
        if id(each) in seen:
            raise _refuse(
                f"{each.name!r} is given twice among inputs and constants", "give it once"
            )
        seen.add(id(each))
    return list(listed)


def _checked_outputs(outputs: Any) -> list[Tensor]:
    """The outputs, with a copy for any that is an input or is listed again."""
    listed = [outputs] if isinstance(outputs, Tensor) else outputs
    if not (
        isinstance(listed, list | tuple) and listed and all(isinstance(x, Tensor) for x in listed)
    ):
        raise _refuse(f"outputs is {outputs!r}", "give a tensor, or a list of them")
    results: dict[Tensor, None] = {}
    for tensor in listed:
        if tensor in results or isinstance(tensor.op, PlaceholderOp):
            tensor = _copy_of(tensor)
        results[tensor] = None
    return list(results)


def _copy_of(tensor: Tensor) -> Tensor:
    copy: Tensor = te.compute(tensor.shape, lambda *index: tensor(*index), f"{tensor.name}.copy")
    return copy


def _constant_values(constants: Any) -> dict[Tensor, Any]:
    if not isinstance(constants, Mapping):
        raise _refuse(f"constants is a {type(constants).__name__}", "map placeholders to arrays")
    values = {}
    for tensor, given in real_constants(constants).items():
        if not (isinstance(tensor, Tensor) and isinstance(tensor.op, PlaceholderOp)):
            raise _refuse(f"the constant {tensor!r} is not a placeholder", "leave it out")
        if not all(isinstance(extent, Const) for extent in tensor.shape):
            raise _refuse(f"the constant {tensor.name!r} has a symbolic shape", "give it numbers")
        shape = tuple(x.value for x in dimensions(tensor) if isinstance(x, Const))
        what = f"the constant {tensor.name}"
        on_gpu = as_device_array(given, what)
        array = on_gpu.numpy() if on_gpu else view_of(given, what)
        if array is None or array.shape != shape or array.dtype != tensor.dtype.numpy:
            got = (
                f"a {type(given).__name__}"
                if array is None
                else f"{array.dtype}{list(array.shape)}"
            )
            raise _refuse(
                f"constant {tensor.name}: expected {tensor.dtype}{list(shape)}, but got {got}",
                "convert the array, or change the placeholder",
            )
        values[tensor] = array
    return values


def _in_one_block(tensors: Sequence[Tensor], parameters: Sequence[Any]) -> list[Any]:
    """An aligned array for each. A large block gets huge pages, where many small ones would not."""
    layouts = [(tuple(x.shape), y.dtype.numpy) for x, y in zip(parameters, tensors, strict=True)]
    sizes = (math.prod(shape) * dtype.itemsize for shape, dtype in layouts)
    *starts, end = itertools.accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
    block = aligned_empty([end], np.uint8)
    return [np.ndarray(*x, block, start) for x, start in zip(layouts, starts, strict=True)]

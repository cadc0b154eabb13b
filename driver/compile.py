"""`compile`: from tensors to a kernel, with no schedule written."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .. import te
from ..ir.errors import ArgumentError, user_location
from ..ir.expr import Var
from ..ir.fingerprint import Fingerprints
from ..ir.operation import PlaceholderOp
from ..ir.strides import Patterns
from ..ir.target import Target
from ..ir.tensor import Tensor
from ..runtime.device_limits import resolve_target
from ..runtime.garbage import fewer_collections
from ..runtime.gate import return_free_memory
from ..runtime.threads import get_num_threads
from ..schedule.schedule import Schedule
from .build import build_schedule
from .caches.kernel_cache import cached_schedule
from .complex_arrays import ComplexKernel, has_complex, real_constants, real_tensors
from .constants import constant_frontier, constant_value, in_one_block, is_symbolic
from .device_kernel import DeviceKernel
from .kernel import Kernel
from .progress import begin_phase, compiling
from .replanning import replanned
from .tuned.kernel_records import load_kernel_choices
from .tuned.recorded import build_recorded, plan_recorded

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
    constants: Mapping[Any, Any] | None = None,
    records: Path | None = None,
    schedule: Schedule | None = None,
    check_bounds: bool = True,
    winograd: bool = False,
) -> Kernel:
    """A function from `inputs` to `outputs`, under the best tuning record or else `auto_schedule`.

    `constants` gives placeholders and variables fixed values: they are copied, and whatever has a
    fixed shape and depends on them alone is computed now. `records` names a record file in place
    of the user's own store, and `schedule` overrides both. `winograd=True` allows Winograd's
    method, which rounds differently.
    """
    machine = resolve_target(target)
    values = constant_values({} if constants is None else constants)
    parameters = checked_inputs(real_tensors(inputs), values)
    results = checked_outputs(real_tensors(outputs))
    computation = Fingerprints(list(dict.fromkeys(tensor.op for tensor in results)))

    def build(chosen: Schedule, is_planned: bool = False) -> Kernel:
        several, replan = not isinstance(outputs, Tensor), None
        if is_planned and not values:  # constants are stored as the first plan wants them
            arguments = [*parameters, *results]
            replan = partial(replanned, chosen, arguments, machine, get_num_threads())
        real = compile_schedule(
            chosen,
            parameters,
            results,
            values,
            machine,
            several,
            check_bounds,
            True,
            computation,
            replan,
        )
        return ComplexKernel(real, inputs, outputs) if has_complex(inputs, outputs) else real

    def plan() -> Schedule:
        recorded = load_kernel_choices(records, machine, threads := get_num_threads())
        return cached_schedule(
            computation,
            [list(values), threads, bool(winograd), recorded],
            machine,
            lambda: plan_recorded(results, values, machine, threads, recorded, winograd).schedule,
        )

    if not isinstance(schedule, Schedule | None):
        raise _refuse(f"schedule is {schedule!r}", "give one from te.create_schedule")
    with compiling(results[0].name), fewer_collections():
        if schedule is not None:
            return build(schedule)
        tuned = build_recorded(results, values, machine, records, build, winograd)
        return tuned or build(plan(), is_planned=True)


def compile_schedule(
    schedule: Schedule,
    parameters: Sequence[Tensor | Var],
    results: Sequence[Tensor],
    constants: Mapping[Any, Any],
    machine: Target,
    returns_tuple: bool = True,
    check_bounds: bool = True,
    cache: bool = True,
    computation: Fingerprints | None = None,
    replan: Callable[[Patterns], Schedule | None] | None = None,
) -> Kernel:
    """`compile`, on arguments that are checked already."""
    symbolic = {each: value for each, value in constants.items() if is_symbolic(each)}
    static = {each: value for each, value in constants.items() if each not in symbolic}
    frontier = constant_frontier(schedule, static) if static else []
    computed = [tensor for tensor in frontier if tensor not in static]
    module = build_schedule(
        schedule,
        [*parameters, *results, *frontier, *symbolic],
        machine,
        "default_function",
        check_bounds=check_bounds,
        cache=cache,
        supplied=computed or None,
        computation=computation,
        replan=replan,
    )
    # Only what the kernel itself reads is kept: a weight that is packed is not copied as well.
    stored: Any = module.signatures[0].parameters[len(parameters) + len(results) :]
    layouts = {x: (y.shape, x.dtype.numpy) for x, y in zip(frontier, stored, strict=False)}
    layouts |= {x: (y.shape, y.dtype) for x, y in symbolic.items() if isinstance(x, Tensor)}
    kept = in_one_block(layouts)
    for tensor in kept.keys() & constants.keys():
        kept[tensor][...] = constants[tensor]
    if computed:
        begin_phase("computing constants")
        arguments = [*static, *computed]
        precompute = build_schedule(
            schedule, arguments, machine, "precompute", (), check_bounds, cache, [], computation
        )
        precompute(*static.values(), *(kept[tensor] for tensor in computed))
        if sum(array.nbytes for array in kept.values()) >= _LARGE_CONSTANT_BYTES:
            gc.collect(1)  # the oldest generation holds little from this compile
            return_free_memory()
    kind = DeviceKernel if machine.is_gpu else Kernel
    fixed = {each: kept.get(each, symbolic.get(each)) for each in (*frontier, *symbolic)}
    return kind(module, schedule, parameters, results, fixed, returns_tuple)


def checked_inputs(inputs: Any, constants: Mapping[Any, Any]) -> list[Tensor | Var]:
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


def checked_outputs(outputs: Any) -> list[Tensor]:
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


def constant_values(constants: Any) -> dict[Any, Any]:
    if not isinstance(constants, Mapping):
        raise _refuse(f"constants is a {type(constants).__name__}", "map placeholders to arrays")
    return {each: constant_value(each, x) for each, x in real_constants(constants).items()}

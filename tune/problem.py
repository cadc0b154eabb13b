"""What is measured or tuned: a computation, with the machine and the sizes that it runs on."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..driver.compile import checked_inputs, checked_outputs, compile_schedule, constant_values
from ..driver.complex_arrays import real_tensors
from ..driver.constants import is_symbolic
from ..driver.kernel import Kernel
from ..driver.reference.arguments import bind_arguments
from ..driver.tuned.kernel_records import load_kernel_choices
from ..driver.tuned.recorded import build_recorded, plan_recorded
from ..driver.tuned.records import Place
from ..graph.choices import Choices
from ..ir.errors import ArgumentError, user_location
from ..ir.expr import Const, IntConst, Var
from ..ir.loops import enclosing_loops
from ..ir.operation import IterateOp, Operation, PlaceholderOp, topological_order
from ..ir.target import Target, as_target
from ..ir.tensor import Tensor
from ..ir.traverse import substitute_all
from ..plan.planner import Planning, plan_computation
from ..runtime.device import Device
from ..runtime.device_limits import device_for, resolve_target
from ..runtime.threads import get_num_threads
from ..schedule.schedule import Schedule

DEFAULT_SIZE = 256
_DEFAULT_FLOAT = 0.75


@dataclass(frozen=True, eq=False)
class Problem:
    """`sizes` gives variables their values, by name. `requested` is the target as the user gave
    it, before this machine's GPU completed it."""

    inputs: Sequence[Tensor | Var]
    outputs: Sequence[Tensor]
    target: Target
    name: str
    constants: Mapping[Tensor, Any] = field(default_factory=dict)
    sizes: Mapping[str, float] = field(default_factory=dict)
    threads: int = field(default_factory=get_num_threads)
    winograd: bool = False
    requested: Target | None = None

    def __post_init__(self) -> None:
        names = sorted({var.name for var in self.variables})
        for name, value in self.sizes.items():
            if name not in names:
                remedy = f"use one of {', '.join(names)}" if names else "its shapes are all fixed"
                raise ArgumentError(f"{self.name} has no variable {name!r}", remedy)
            whole = any(x.name == name and not x.dtype.is_float for x in self.variables)
            if not isinstance(value, numbers.Integral if whole else numbers.Real):
                kind = "an integer" if whole else "a number"
                raise ArgumentError(f"the variable {name!r} must be {kind}, not {value!r}")
        values = {var: Const(var.dtype, self.value_of(var)) for var in self.variables}
        for tensor in self.inputs:
            extents = substitute_all(tensor.shape, values) if isinstance(tensor, Tensor) else []
            if any(isinstance(each, IntConst) and each.value < 0 for each in extents):
                reason = f"the sizes give {tensor.name!r} the negative shape {tuple(extents)}"
                raise ArgumentError(reason)

    @property
    def device(self) -> Device:
        """Where it is measured."""
        return device_for(self.requested or self.target)

    @cached_property
    def operations(self) -> list[Operation]:
        return topological_order(tensor.op for tensor in self.outputs)

    @cached_property
    def _loops(self) -> Mapping[Operation, Operation]:
        return enclosing_loops({op: op for op in self.operations})

    def loops_around(self, op: Operation) -> Iterator[IterateOp]:
        """The innermost first."""
        while isinstance(loop := self._loops.get(op), IterateOp):
            yield (op := loop)

    @cached_property
    def variables(self) -> list[Var]:
        given = [*self.inputs, *self.constants]
        tensors = [each for each in given if isinstance(each, Tensor)]
        found = {each for each in given if isinstance(each, Var)}
        found.update(*(extent.variables for tensor in tensors for extent in tensor.shape))
        return sorted(found, key=lambda var: var.serial)

    def value_of(self, var: Var) -> float:
        default = _DEFAULT_FLOAT if var.dtype.is_float else min(DEFAULT_SIZE, var.dtype.limits[1])
        return self.sizes.get(var.name, default)

    def plan(self, choices: Choices | None = None) -> Planning:
        constants = list(self.constants)
        return plan_computation(
            self.outputs, self.target, constants, self.threads, choices, self.winograd
        )

    def compile(self, schedule: Schedule, cache: bool = True) -> Kernel:
        several = len(self.outputs) > 1
        return compile_schedule(
            schedule, self.inputs, self.outputs, self.constants, self.target, several, cache=cache
        )

    def recalled(self, records: Place | None) -> Planning | None:
        """The planning under the records of its kernels, if any of them has one."""
        if not (recorded := load_kernel_choices(records, self.target, self.threads)):
            return None
        planning = plan_recorded(
            self.outputs, self.constants, self.target, self.threads, recorded, self.winograd
        )
        return planning if planning.changes.recalled else None

    def recorded_kernel(self, records: Place | None) -> Kernel | None:
        """What `compile` gives, if any record bears on it."""
        kernel = build_recorded(
            self.outputs, self.constants, self.target, records, self.compile, self.winograd
        )
        if kernel is None and (planning := self.recalled(records)):
            return self.compile(planning.schedule)
        return kernel


def make_problem(
    inputs: Any,
    outputs: Any,
    target: Any = None,
    constants: Mapping[Tensor, Any] | None = None,
    sizes: Mapping[Var | str, float] | None = None,
    name: str | None = None,
    winograd: bool = False,
) -> Problem:
    """The problem that `compile` would be given, checked as `compile` checks it."""
    inputs, outputs = real_tensors(inputs), real_tensors(outputs)
    values = constant_values({} if constants is None else constants)
    parameters, results = checked_inputs(inputs, values), checked_outputs(outputs)
    if not isinstance(sizes, Mapping | None):
        raise ArgumentError(f"sizes is {sizes!r}", "map variables to numbers", user_location())
    named = {key.name if isinstance(key, Var) else key: x for key, x in (sizes or {}).items()}
    if symbolic := {each: value for each, value in values.items() if is_symbolic(each)}:
        fixed = bind_arguments(list(symbolic), list(symbolic.values())).scalars
        named |= {var.name: value.item() for var, value in fixed.items()}
    shape = " x ".join(map(str, results[0].shape))
    label = f"{results[0].name} {shape}".strip() if name is None else str(name)
    requested, machine = as_target(target), resolve_target(target)
    return Problem(
        parameters,
        results,
        machine,
        label,
        values,
        named,
        get_num_threads(),
        bool(winograd),
        requested,
    )


def split_arguments(arguments: Sequence[Tensor | Var]) -> tuple[list[Tensor | Var], list[Tensor]]:
    """The inputs and the outputs among a kernel's arguments."""
    arguments = real_tensors(list(arguments))
    outputs = [
        each
        for each in arguments
        if isinstance(each, Tensor) and not isinstance(each.op, PlaceholderOp)
    ]
    return [each for each in arguments if not any(each is x for x in outputs)], outputs

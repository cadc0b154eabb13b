"""`lower` and `build`: from a schedule to loop IR, and on to a callable module.

The passes and the backend are imported on first use, so that importing the package and loading
a cached kernel do not pay for them.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..ir.buffer import Buffer
from ..ir.errors import ArgumentError, user_location
from ..ir.expr import Var
from ..ir.fingerprint import Fingerprints
from ..ir.operation import topological_order
from ..ir.requirements import requirements_of
from ..ir.statement import Function
from ..ir.strides import Patterns
from ..ir.target import Target
from ..ir.tensor import Tensor
from ..lower.passes import report
from ..runtime.device_limits import resolve_target
from ..runtime.garbage import fewer_collections
from ..runtime.module import Module, Recompiler
from ..schedule.schedule import Schedule
from .caches.kernel_cache import cached_build
from .hooks import profilers
from .progress import begin_phase

if TYPE_CHECKING:
    from ..lower.lower_schedule import Lowered
    from .profiling.profile import Probes, Profiler

__all__ = ["IRModule", "build", "lower"]


class IRModule:
    """Functions in loop IR, by name. Print it, or pass it to `build`."""

    def __init__(self, lowered: Sequence[Lowered] = ()):
        self._lowered = {each.function.name: each for each in lowered}

    @property
    def functions(self) -> dict[str, Function]:
        return {name: each.function for name, each in self._lowered.items()}

    def __getitem__(self, name: str) -> Function:
        if name not in self._lowered:
            raise ArgumentError(f"there is no function {name!r}", f"use one of {list(self)}")
        return self._lowered[name].function

    def __iter__(self) -> Iterator[str]:
        return iter(self._lowered)

    def update(self, other: IRModule) -> None:
        """Add the functions of another module."""
        if repeated := self._lowered.keys() & other._lowered.keys():
            raise ArgumentError(
                f"two functions are named {min(repeated)!r}",
                "give each its own `name` in lower",
                user_location(),
            )
        self._lowered |= other._lowered

    def script(self, *style: Any, **options: Any) -> str:
        """The functions as Python-like text. The options of TVM's printers have no effect."""
        return "\n\n\n".join(each.script(with_called=True) for each in self.functions.values())

    def show(self, *style: Any, **options: Any) -> None:
        print(self.script())

    astext = __repr__ = script


def _refuse(reason: str, remedy: str) -> ArgumentError:
    return ArgumentError(reason, remedy, user_location())


def _arguments(
    schedule: Schedule, args: Any, binds: Mapping[Tensor, Buffer] | None
) -> tuple[list[Tensor | Var], list[Tensor]]:
    """The tensors and variables that `args` stands for, and the inputs that broadcast."""
    binds = {} if binds is None else binds
    if not isinstance(binds, Mapping) or not all(
        isinstance(tensor, Tensor) and isinstance(buffer, Buffer)
        for tensor, buffer in binds.items()
    ):
        raise _refuse(f"binds is {binds!r}", "map tensors to buffers from decl_buffer")
    for tensor, buffer in binds.items():
        if buffer.dtype is not tensor.dtype or len(buffer.shape) != tensor.ndim:
            raise _refuse(f"{buffer} cannot hold {tensor}", "match the tensor's dtype and rank")
    if not isinstance(args, list | tuple):
        raise _refuse(f"args is {args!r}", "list the kernel's tensors and scalar variables")
    tensors = {buffer: tensor for tensor, buffer in binds.items()}
    arguments: dict[int, Tensor | Var] = {}
    for place, given in enumerate(args):
        each = tensors.get(given, given) if isinstance(given, Buffer) else given
        if not isinstance(each, Tensor | Var):
            raise _refuse(
                f"argument {place} is {each!r}", "give a tensor, a variable or a buffer in `binds`"
            )
        if isinstance(each, Tensor) and each.op in schedule.stage_map:
            each = schedule.origin(each)
            if each.op in schedule.incomplete:
                reason = f"{each.name!r} is an argument, but skip_unread leaves parts of it out"
                raise _refuse(reason, "make it an output of the schedule")
        if id(each) in arguments:
            raise _refuse(f"{each.name!r} is listed twice among the arguments", "list it once")
        arguments[id(each)] = each
    return list(arguments.values()), [x for x, buffer in binds.items() if buffer.auto_broadcast]


def _check_name(name: Any) -> None:
    if not isinstance(name, str):
        raise _refuse(f"the function's name is {name!r}", "give a string")


def _lower(
    schedule: Schedule,
    arguments: Sequence[Tensor | Var],
    stretched: Sequence[Tensor],
    name: str,
    target: Target,
    check_bounds: bool,
    supplied: Sequence[Tensor] | None = None,
    probes: Probes | None = None,
    in_kernels: bool = False,
) -> Lowered:
    from ..lower.bind_arguments import with_requirements
    from ..lower.lower_schedule import lower_schedule
    from ..lower.pipeline import tidy

    begin_phase("lowering")
    start = time.thread_time()
    frozen = schedule.freeze()
    lowered = lower_schedule(
        frozen, arguments, name, target, stretched, check_bounds, supplied, probes, in_kernels
    )
    function = probes.completed(lowered.function) if probes else lowered.function
    requirements = requirements_of(topological_order(schedule.outputs), arguments)
    function = with_requirements(function, requirements, stretched)
    report("lower_schedule", function, start)
    return replace(lowered, function=tidy(function))


def lower(
    inp: Schedule | IRModule,
    args: Sequence[Any] | None = None,
    name: str = "main",
    binds: Mapping[Tensor, Buffer] | None = None,
    simple_mode: bool = False,
    *,
    check_bounds: bool = True,
) -> IRModule:
    """The loops that a schedule describes. `simple_mode` has no effect.

    An incomplete argument list or a read out of bounds is not refused until `build`, so that the
    loops can be looked at.
    """
    if isinstance(inp, IRModule):
        return inp
    if not isinstance(inp, Schedule):
        raise _refuse(f"cannot lower {inp!r}", "give a schedule from te.create_schedule")
    _check_name(name)
    arguments, stretched = _arguments(inp, [] if args is None else args, binds)
    return IRModule([_lower(inp, arguments, stretched, name, resolve_target(None), check_bounds)])


def final_functions(
    lowered: Sequence[Lowered], target: Target, patterns: Patterns = (), is_planned: bool = False
) -> list[Function]:
    """The loop IR that a backend takes. `for_views` explains the last two parameters."""
    from ..lower.in_place import with_in_place
    from ..lower.pipeline import finalize

    for each in lowered:
        for fault in (*(() if target.is_gpu else each.bound_threads), *each.faults):
            raise fault
    begin_phase("optimising loops")
    functions = [with_in_place(each.function) for each in lowered]
    if patterns:
        from .views import for_views

        functions = [for_views(function, patterns, target, is_planned) for function in functions]
    if target.is_gpu:
        from ..lower.gpu.pipeline import finalize_kernels

        return [finalize_kernels(function, target) for function in functions]
    return [finalize(function, target) for function in functions]


def _compile(
    lowered: Sequence[Lowered], target: Target, patterns: Patterns = (), is_planned: bool = False
) -> Module:
    functions = final_functions(lowered, target, patterns, is_planned)
    begin_phase("generating code")
    if target.is_cuda:
        from ..backends.ptx import compile as ptx

        return ptx.compile_functions(functions, target)
    if target.is_gpu:
        from ..backends.spirv import compile as spirv

        return spirv.compile_functions(functions, target, [each.warp_size for each in lowered])
    from ..backends.cpu.compile import compile_functions

    return compile_functions(functions, target)


def build(
    inputs: Any,
    args: Sequence[Any] | None = None,
    target: Any = None,
    target_host: Any = None,
    runtime: Any = None,
    name: str = "default_function",
    binds: Mapping[Tensor, Buffer] | None = None,
    *,
    check_bounds: bool = True,
    cache: bool = True,
) -> Module:
    """Compile a schedule, lowered modules, or a dictionary from target to lowered module.

    `args` gives the order of the kernel's arguments. With `check_bounds=False`, an index that
    depends on data is trusted. With `cache=False`, the disk cache is neither read nor written.
    """
    if isinstance(inputs, Mapping) and inputs:
        first, *others = (build(each, target=key) for key, each in inputs.items())
        for module in others:
            first.import_module(module)
        return first
    machine = resolve_target(target)
    if isinstance(inputs, Schedule):
        name = "default_function" if name is None else name
        _check_name(name)
        arguments, stretched = _arguments(inputs, args, binds)
        return build_schedule(inputs, arguments, machine, name, stretched, check_bounds, cache)
    modules = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if not modules or not all(isinstance(each, IRModule) and each.functions for each in modules):
        raise _refuse(f"cannot build {inputs!r}", "give a schedule, or what `lower` returned")
    merged = IRModule()
    for each in modules:
        merged.update(each)
    lowered = merged._lowered
    module = _compile(list(lowered.values()), machine)
    if not machine.is_gpu:
        module.allow_strides(Recompiler(lambda x, y: _compile([lowered[x]], machine, y), 1))
    return module


def build_schedule(
    schedule: Schedule,
    arguments: Sequence[Tensor | Var],
    target: Target,
    name: str,
    stretched: Sequence[Tensor] = (),
    check_bounds: bool = True,
    cache: bool = True,
    supplied: Sequence[Tensor] | None = None,
    computation: Fingerprints | None = None,
    replan: Callable[[Patterns], Schedule | None] | None = None,
) -> Module:
    """`build`, on arguments that are checked already. `lower_schedule` explains `supplied`.

    Builds of the same outputs share the work on their cache keys through `computation`. For
    arguments with strides, `replan` may give a schedule that suits them and computes the same bits.
    """

    @fewer_collections()
    def compile_schedule(
        copy: Schedule,
        probes: Probes | None = None,
        patterns: Patterns = (),
        is_planned: bool = False,
    ) -> Module:
        # A replayed schedule has caches of its own in place of any that were arguments.
        own = [_counterpart(each, schedule, copy) for each in arguments]
        ready = supplied and [_counterpart(each, schedule, copy) for each in supplied]
        in_kernels = probes is None  # the probes stand between the nests of one function
        lowered = _lower(
            copy, own, stretched, name, target, check_bounds, ready, probes, in_kernels
        )
        return _compile([lowered], target, patterns, is_planned)

    def built(
        chosen: Schedule,
        known: Fingerprints | None,
        patterns: Patterns = (),
        is_planned: bool = False,
    ) -> Module:
        make = partial(compile_schedule, patterns=patterns, is_planned=is_planned)
        if not cache:
            return make(chosen)
        own = [_counterpart(each, schedule, chosen) for each in arguments]
        ready = supplied and [_counterpart(each, schedule, chosen) for each in supplied]
        options = [own, stretched, name, bool(check_bounds), ready, patterns, is_planned]
        if known is None or known.outputs != chosen.outputs:
            known = Fingerprints(chosen.outputs)
        copy = partial(chosen.copy_at, len(chosen.steps))
        return cached_build(chosen, known, options, target, make, copy)

    # The user may go on changing the schedule, so later builds take it as it stands now.
    as_built = partial(schedule.copy_at, len(schedule.steps))

    def profiler() -> Profiler:
        return profilers.Profiler(lambda probes: compile_schedule(as_built(), probes))

    def variant(name: str, patterns: Patterns) -> Module:
        if replan is not None and (planned := replan(patterns)) is not None:
            result = built(planned, None, patterns, is_planned=True)
            # The caller may give one view for both of a pair, and counts on needing no copy.
            needed = {(i, j) for i, j in in_place if patterns[i] and patterns[i] == patterns[j]}
            if needed.issubset(result.signatures[0].in_place):
                return result
        return built(as_built(), None, patterns)

    module = built(schedule, computation)
    in_place = module.signatures[0].in_place
    if not target.is_gpu:
        module.make_profiler = profiler
        module.allow_strides(Recompiler(variant, len(schedule.stages)))
    return module


def _counterpart(argument: Tensor | Var, original: Schedule, copy: Schedule) -> Any:
    if isinstance(argument, Var) or argument.op not in original.stage_map:
        return argument
    stage: Any = copy.numbered[original[argument].number]
    return stage.origin_op.output(argument.value_index)

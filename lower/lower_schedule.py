"""From a schedule and its arguments to a function in early loop IR.

Requires nothing of the schedule, and does not change it. Guarantees that the function computes
what the operations define, or raises ScheduleError.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..ir.arith.analyzer import Analyzer
from ..ir.errors import ArgumentError, Error, TargetError
from ..ir.expr import ONE, ZERO, Const, Var
from ..ir.indexing import to_index
from ..ir.loops import check_outside
from ..ir.operation import PlaceholderOp, ScanOp
from ..ir.operators import all_of
from ..ir.statement import Assert, Function, Statement, block
from ..ir.target import Target
from ..ir.tensor import Tensor
from ..schedule.binding import is_virtual
from ..schedule.frozen import FrozenSchedule
from ..schedule.relations import Split
from .lower_kernels import lower_kernels
from .lower_stages import Probes, StageLowering, with_sizes_as_indices
from .split_schedule import split_schedule, stages_of_part
from .stages.graph import Graph, scan_steps
from .stages.nesting import Nesting
from .stages.spans import whole_span
from .stages.storage import Storage


@dataclass(frozen=True)
class Lowered:
    function: Function
    # Why it cannot be built, although its loops can be shown.
    faults: tuple[Error, ...]
    # Why it cannot be built for a CPU.
    bound_threads: tuple[Error, ...] = ()
    # The size of a warp that its shuffles assume.
    warp_size: int = 1


def lower_schedule(
    schedule: FrozenSchedule,
    arguments: Sequence[Tensor | Var],
    name: str,
    target: Target,
    stretched: Sequence[Tensor] = (),
    check_bounds: bool = True,
    supplied: Sequence[Tensor] | None = None,
    probes: Probes | None = None,
    in_kernels: bool = False,
) -> Lowered:
    """`stretched` are the inputs that broadcast along any dimension whose extent is 1.

    With `supplied`, only a part of the schedule is lowered: what the arguments need, given that
    those among them are computed already. `probes` gives statements to run before some nodes.
    With `in_kernels`, a repetitive or very long schedule becomes calls of its distinct kernels.
    """
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    scalars = [each for each in arguments if isinstance(each, Var)]
    ready = set(supplied or ())
    outputs = [x for x in tensors if not (isinstance(x.op, PlaceholderOp) or x in ready)]
    results = schedule.outputs if supplied is None else []
    wanted = {*outputs, *(tensor for op in results for tensor in op.outputs)}
    stages = stages_of_part(schedule, wanted, None if supplied is None else ready)
    bound_threads = _bound_threads(schedule)
    is_for_gpu = target.is_gpu or bool(bound_threads)
    nesting, steps = Nesting(schedule), scan_steps(schedule)
    check_outside(nesting.loops, wanted, arguments)
    nesting.check()
    lowering = StageLowering(target, is_for_gpu, nesting, steps, set(stretched), check_bounds)
    storages = {tensor: _argument_storage(schedule, tensor) for tensor in tensors}

    loops = None
    if in_kernels and len(stages) > 1:
        inputs = storages.keys() - set(outputs)
        if kernels := split_schedule(nesting, stages, wanted, inputs):
            loops = lower_kernels(kernels, schedule, lowering, storages, scalars, _sizes(storages))
    if loops is None:
        placed = lowering.place(stages, set(tensors), wanted)
        missing = _missing_inputs(schedule, placed.graph, set(tensors))
        arguments = [*arguments, *missing]
        storages |= {tensor: _argument_storage(schedule, tensor) for tensor in missing}
        loops = lowering.loops(placed, storages, outputs, _sizes(storages), probes)

    checks = {id(each.condition): each for each in reversed(loops.entry_checks)}
    prologue = [*_split_checks(schedule), *reversed(checks.values())]
    if supplied is not None and not supplied:
        # This part has no symbolic size. The rest of the schedule checks those, when it is called.
        prologue = [x for x in prologue if not (isinstance(x, Assert) and x.condition.variables)]
    function = Function(
        name,
        tuple(storages[x].buffer if isinstance(x, Tensor) else x for x in arguments),
        with_sizes_as_indices(block([*prologue, loops.body]), scalars),
        frozenset(storages[tensor].buffer for tensor in outputs),
        imports=tuple(dict.fromkeys(text for stage in schedule.stages for text in stage.imports)),
    )
    faults = (*_unscheduled(schedule, tensors), *loops.faults)
    return Lowered(function, faults, tuple(bound_threads), target.thread_warp_size)


def _sizes(arguments: Mapping[Tensor, Storage]) -> Analyzer:
    """What holds on entry: no array has a negative extent."""
    extents = {to_index(x): None for tensor in arguments for x in tensor.shape if x.variables}
    return Analyzer().assuming(all_of(x >= ZERO for x in extents if not isinstance(x, Const)))


def _argument_storage(schedule: FrozenSchedule, tensor: Tensor) -> Storage:
    stage = schedule.stage_map.get(tensor.op)
    spans = [whole_span(to_index(extent)) for extent in tensor.shape]
    layout = stage.storage.layout if stage else None
    applies = layout is not None and not layout.scratch_only
    return Storage(tensor.name, tensor.dtype, spans, layout if applies else None)


def _missing_inputs(schedule: FrozenSchedule, graph: Graph, given: set[Tensor]) -> list[Tensor]:
    scans = [stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp)]
    known = given.union(*(op.state_placeholder for op in scans))
    known.update(tensor for node in graph.nodes for tensor in node.outputs)
    missing = list({x: None for node in graph.nodes for x in node.inputs() if x not in known})
    for tensor in missing:
        reason = f"the placeholder {tensor.name!r} is read, but is not among the arguments"
        graph.faults.insert(0, ArgumentError(reason, "add it to the list", tensor.op.location))
    return missing


def _unscheduled(schedule: FrozenSchedule, tensors: Sequence[Tensor]) -> list[Error]:
    return [
        ArgumentError(
            f"the argument {tensor.name!r} is not computed by this schedule",
            "pass its op to create_schedule",
            tensor.op.location,
        )
        for tensor in tensors
        if not isinstance(tensor.op, PlaceholderOp) and tensor.op not in schedule.stage_map
    ]


def _bound_threads(schedule: FrozenSchedule) -> list[Error]:
    return [
        TargetError(
            f"stage {stage.name!r}: axis {axis.name!r} is bound to {thread.thread_tag}, "
            "which a CPU does not have",
            'use target="cuda", or parallel and vectorize',
            location,
        )
        for stage in schedule.stages
        for axis, (thread, location) in stage.loops.threads.items()
        if not is_virtual(thread.thread_tag)
    ]


def _split_checks(schedule: FrozenSchedule) -> list[Statement]:
    sizes = [
        relation.nparts if relation.factor is None else relation.factor
        for stage in schedule.stages
        for relation in stage.relations
        if isinstance(relation, Split)
    ]
    message = "the size of a split must be positive, but is {0}"
    return [
        Assert(size >= ONE, "ArgumentError", message, (size,))
        for size in sizes
        if size is not None and not isinstance(size, Const)
    ]

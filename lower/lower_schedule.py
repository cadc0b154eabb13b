"""From a schedule and its arguments to a function in early loop IR.

Requires nothing of the schedule, and does not change it. Guarantees that the function computes
what the operations define, or raises ScheduleError.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..ir.arith.analyzer import Analyzer
from ..ir.buffer import Buffer
from ..ir.dtype import INDEX
from ..ir.errors import ArgumentError, Error, TargetError
from ..ir.expr import ONE, ZERO, Const, Expr, Var
from ..ir.indexing import to_index
from ..ir.operation import PlaceholderOp, ScanOp
from ..ir.operators import all_of, cast
from ..ir.statement import Assert, Bind, Function, Statement, block, walk
from ..ir.target import Target
from ..ir.tensor import Tensor
from ..schedule.binding import is_virtual
from ..schedule.relations import Split
from ..schedule.schedule import Schedule
from .loop_tools import substitute_statement
from .stages.epilogues import fuse_epilogues
from .stages.generate import Generator
from .stages.graph import Graph, Node, build_graph, connect
from .stages.placement import place_nodes
from .stages.spans import whole_span
from .stages.storage import Storage
from .stages.whole_copies import add_whole_copies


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
    schedule: Schedule,
    arguments: Sequence[Tensor | Var],
    name: str,
    target: Target,
    stretched: Sequence[Tensor] = (),
    check_bounds: bool = True,
    supplied: Sequence[Tensor] | None = None,
    probes: Callable[[Graph], Mapping[Node, Statement]] | None = None,
) -> Lowered:
    """`stretched` are the inputs that broadcast along any dimension whose extent is 1.

    With `supplied`, only a part of the schedule is lowered: what the arguments need, given that
    those among them are computed already. `probes` gives statements to run before some nodes.
    """
    given = {each for each in arguments if isinstance(each, Tensor)}
    results = schedule.outputs if supplied is None else []
    wanted = given | {tensor for op in results for tensor in op.outputs}
    ready = set(supplied or ())
    graph = build_graph(schedule, given, set(stretched), check_bounds)
    graph.nodes = [node for node in graph.nodes if ready.isdisjoint(node.outputs)]
    connect(graph, wanted)
    copies = add_whole_copies(graph, given)
    wanted = {copies.get(tensor, tensor) for tensor in wanted}
    fuse_epilogues(graph, wanted)
    connect(graph, wanted)
    place_nodes(graph, wanted)

    arguments = [*arguments, *_missing_inputs(schedule, graph, given)]
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    storages = {tensor: _argument_storage(schedule, tensor) for tensor in tensors}
    extents = dict.fromkeys(to_index(extent) for tensor in tensors for extent in tensor.shape)
    sizes = Analyzer().assuming(all_of(x >= ZERO for x in extents if not isinstance(x, Const)))
    filled = {copies.get(tensor, tensor): storage for tensor, storage in storages.items()}
    bound_threads = _bound_threads(schedule)
    generator = _generator(target.is_gpu or bool(bound_threads))(graph, filled, sizes, target)
    generator.probes = probes(graph) if probes else {}
    body = generator.statement(check_bounds)

    outputs = [storages[x] for x in tensors if not (isinstance(x.op, PlaceholderOp) or x in ready)]
    checks = {id(each.condition): each for each in reversed(graph.entry_checks)}
    padding = map(generator.padding, outputs)
    prologue = [*_split_checks(schedule), *reversed(checks.values()), *padding]
    if supplied is not None and not supplied:
        # This part has no symbolic size. The rest of the schedule checks those, when it is called.
        prologue = [x for x in prologue if not (isinstance(x, Assert) and x.condition.variables)]
    parameters = tuple(storages[x].buffer if isinstance(x, Tensor) else x for x in arguments)
    function = Function(
        name,
        parameters,
        _with_sizes_as_indices(block([*prologue, body]), parameters),
        frozenset(storage.buffer for storage in outputs),
    )
    imports = dict.fromkeys(text for stage in schedule.stages for text in stage._imports)
    faults = (*_unscheduled(schedule, tensors), *graph.faults)
    function = replace(function, imports=tuple(imports))
    return Lowered(function, faults, tuple(bound_threads), target.thread_warp_size)


def _generator(is_for_gpu: bool) -> type[Generator]:
    if not is_for_gpu:
        return Generator
    from .gpu.generate import KernelGenerator

    return KernelGenerator


def _argument_storage(schedule: Schedule, tensor: Tensor) -> Storage:
    stage = schedule.stage_map.get(tensor.op)
    spans = [whole_span(to_index(extent)) for extent in tensor.shape]
    layout = stage._storage.layout if stage else None
    applies = layout is not None and not layout.scratch_only
    return Storage(tensor.name, tensor.dtype, spans, layout if applies else None)


def _missing_inputs(schedule: Schedule, graph: Graph, given: set[Tensor]) -> list[Tensor]:
    scans = [stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp)]
    known = given.union(*(op.state_placeholder for op in scans))
    known.update(tensor for node in graph.nodes for tensor in node.outputs)
    missing = list({x: None for node in graph.nodes for x in node.inputs() if x not in known})
    for tensor in missing:
        reason = f"the placeholder {tensor.name!r} is read, but is not among the arguments"
        graph.faults.insert(0, ArgumentError(reason, "add it to the list", tensor.op.location))
    return missing


def _unscheduled(schedule: Schedule, tensors: Sequence[Tensor]) -> list[Error]:
    return [
        ArgumentError(
            f"the argument {tensor.name!r} is not computed by this schedule",
            "pass its op to create_schedule",
            tensor.op.location,
        )
        for tensor in tensors
        if not isinstance(tensor.op, PlaceholderOp) and tensor.op not in schedule.stage_map
    ]


def _bound_threads(schedule: Schedule) -> list[Error]:
    return [
        TargetError(
            f"stage {stage._name!r}: axis {axis.name!r} is bound to {thread.thread_tag}, "
            "which a CPU does not have",
            'use target="cuda", or parallel and vectorize',
            location,
        )
        for stage in schedule.stages
        for axis, (thread, location) in stage._loops.threads.items()
        if not is_virtual(thread.thread_tag)
    ]


def _split_checks(schedule: Schedule) -> list[Statement]:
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


def _with_sizes_as_indices(body: Statement, parameters: Sequence[Buffer | Var]) -> Statement:
    """A size that is used as a value comes from its `index` twin, which the arguments bind."""
    used: set[Var] = set()
    bound = {each for each in parameters if isinstance(each, Var)}
    for statement in walk(body):
        used.update(*(expr.variables for expr in statement.expressions()))
        if isinstance(statement, Bind):
            bound.add(statement.var)
    values: Mapping[Var, Expr] = {
        var: cast(var.index, var.dtype)
        for var in used - bound
        if var.dtype is not INDEX and var.dtype.is_integer
    }
    return substitute_statement(body, values) if values else body

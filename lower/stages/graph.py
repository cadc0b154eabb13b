"""The stages that get loops, with their reads checked and their inlined producers expanded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from ...ir.definition import Definition, Dimension
from ...ir.errors import BoundsError, Error, Location
from ...ir.expr import ONE, TRUE, ZERO, Expr, TensorLoad, Var
from ...ir.indexing import to_index
from ...ir.inlining import MAXIMUM_EXPANSIONS, Inliner
from ...ir.operation import ComputeOp, IterateOp, Operation, ScanOp, ScatterOp, tensors_read
from ...ir.operators import all_of, select
from ...ir.statement import Assert
from ...ir.tensor import Tensor, spatial_axis
from ...ir.traverse import rebuild, transform
from ...schedule.frozen import FrozenSchedule, FrozenStage, Site
from ..legality import needed_elements, only_where
from ..memory_safety import check_reads
from .scan_steps import clip_reads, rewritten_in_steps

if TYPE_CHECKING:
    from .steps import Step


@dataclass(frozen=True, eq=False)
class Epilogue:
    """What is stored in place of a finished reduction, whose results are the `variables`."""

    variables: tuple[Var, ...]
    values: tuple[Expr, ...]


@dataclass(eq=False)
class Node:
    """One loop nest. `stage` gives its loops, and `result` the storage of its outputs."""

    stage: FrozenStage
    result: FrozenStage
    outputs: tuple[Tensor, ...]
    definition: Definition | None  # None for an extern or a loop
    site: Site | None = None
    epilogue: Epilogue | None = None
    changes: Expr = TRUE  # the elements that a reduction must store, if it overwrites a tensor
    step: Step | None = None  # a loop's
    # It runs inside the first `level` loops of `parent`.
    parent: Node | None = None
    level: int = 0
    attached: list[Node] = field(default_factory=list)  # those whose parent it is
    scan: Node | None = None  # the scan whose step it is a part of
    cell: list[Node] = field(default_factory=list)  # a scan's step, producers first
    starts: Node | None = None  # the scan whose init it is
    host: Node | None = None  # the node whose first `shared` loops it runs in
    shared: int = 0
    guests: list[Node] = field(default_factory=list)  # those whose host it is
    turn: int = 0  # the nodes of one place run in this order
    is_stored_whole: bool = False  # although it is attached: each iteration fills its part
    is_copy: bool = False  # added to fill an argument, so nobody has scheduled it
    producers: list[Node] = field(default_factory=list)
    consumers: list[Node] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.stage.origin_op.name

    @property
    def location(self) -> Location | None:
        """The user's line that attached it, or else the one that defined it."""
        return self.site.location if self.site else self.stage.origin_op.location

    @property
    def deepest_attachment(self) -> int:
        return max((each.level for each in self.attached), default=0)

    def inner_readers(self) -> list[Node]:
        """Those inside the loop that it is attached to, which decide what it computes there."""
        if not self.is_stored_whole or self.parent is None:
            return self.consumers
        return [x for x in self.consumers if is_inside(x, self.parent, self.level)]

    def inputs(self) -> list[Tensor]:
        if self.step is not None:
            return self.step.inputs()
        if self.definition is None or isinstance(self.stage.op, ScanOp):
            return self.stage.op.input_tensors
        extra = self.epilogue.values if self.epilogue else ()
        return list(dict.fromkeys(tensors_read([*self.definition.expressions(), *extra])))

    def refuse(
        self, action: str, reason: str, remedy: str, location: Location | None = None
    ) -> NoReturn:
        self.stage.refuse(action, reason, remedy, location)


def enclosing(node: Node) -> Iterator[tuple[Node, int]]:
    """The places that a node runs in, innermost first."""
    while node.parent is not None:
        yield node.parent, node.level
        node = node.parent


def is_inside(node: Node, parent: Node, level: int) -> bool:
    return node is parent or any(x is parent and depth >= level for x, depth in enclosing(node))


class Pasted(NamedTuple):
    """A patch that is computed straight into `whole`, from `origin` on."""

    whole: Tensor
    origin: tuple[Expr, ...]


@dataclass(eq=False)
class Overwrites:
    bases: dict[Tensor, Tensor] = field(default_factory=dict)  # what each tensor replaces
    patches: dict[Tensor, Pasted] = field(default_factory=dict)
    # The nodes at the root, if they must run in another order than the graph's.
    order: list[Node] | None = None

    def first(self, tensor: Tensor) -> Tensor:
        """The first of the tensors that share this one's memory."""
        while tensor in self.bases:
            tensor = self.bases[tensor]
        return tensor


@dataclass(eq=False)
class Graph:
    nodes: list[Node]  # producers first
    inlined: dict[Operation, FrozenStage] = field(default_factory=dict)
    entry_checks: list[Assert] = field(default_factory=list)
    # Faults that stop a build but leave the loops printable.
    faults: list[Error] = field(default_factory=list)
    # For the operations in a scan's step: which of their elements are ever needed.
    in_steps: dict[Operation, Expr] = field(default_factory=dict)
    # What the schedule has made of those operations.
    clipped: Collection[Operation] = ()
    known: Expr = TRUE  # of the counters of the loops whose step it is
    overwrites: Overwrites = field(default_factory=Overwrites)


def _scan_definition(op: ScanOp) -> Definition:
    steps = op.scan_axis.range
    time = Dimension(
        op.scan_axis, op.scan_axis.var.index, *map(to_index, (steps.min, steps.extent))
    )
    return Definition((), (time,), (), (), TRUE, None, ())


def _stretch(definition: Definition, tensors: Collection[Tensor]) -> Definition:
    """Read element 0 along each dimension of `tensors` whose extent turns out to be 1."""

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if isinstance(node, TensorLoad) and node.tensor in tensors:
            extents = map(to_index, node.tensor.shape)
            operands = [
                select(n.equal(ONE), ZERO, i) for n, i in zip(extents, operands, strict=True)
            ]
        return rebuild(node, operands)

    return definition.map(lambda exprs: transform(exprs, visit)) if tensors else definition


def _checked(
    op: ComputeOp | ScatterOp, graph: Graph, stretched: Collection[Tensor], check_bounds: bool
) -> Definition:
    definition = _stretch(op.definition, stretched)
    if op in graph.in_steps:
        definition = only_where(definition, graph.in_steps[op])
    elif op in graph.clipped:
        definition = clip_reads(definition)
    try:
        definition, checks = check_reads(op, definition, check_bounds, graph.known)
    except BoundsError as error:
        graph.faults.append(error)
    else:
        graph.entry_checks += checks
    return definition


class ScanSteps(NamedTuple):
    """The fields of `Graph` that come from all the scans of a schedule."""

    in_steps: dict[Operation, Expr]
    clipped: Collection[Operation]


def scan_steps(schedule: FrozenSchedule) -> ScanSteps:
    in_steps: dict[Operation, Expr] = {}
    for stage in schedule.stages:
        if isinstance(stage.op, ScanOp):
            for op, needed in needed_elements(stage.op).items():
                in_steps[op] = all_of([in_steps.get(op, TRUE), needed])
    return ScanSteps(in_steps, rewritten_in_steps(schedule, in_steps))


def build_graph(
    graph: Graph,
    stages: Sequence[FrozenStage],
    stored: Collection[Operation],
    arguments: Collection[Tensor],
    stretched: Collection[Tensor],
    check_bounds: bool,
    step_of: Callable[[FrozenStage, Sequence[Definition]], Step],
) -> None:
    """Add a node for each stage that is not inlined, and for each inlined one that is an argument.

    The `stored` operations are never inlined. `step_of` is given a loop and its first states.
    """
    inliner, present = Inliner(), {stage.origin_op for stage in stages}
    for stage in stages:
        op, origin, definition = stage.op, stage.origin_op, None
        if isinstance(op, IterateOp):
            starts = [_inlined(stage, _copy_of(init, stretched), inliner) for init in op.init]
            graph.nodes.append(
                Node(stage, stage, origin.outputs, None, step=step_of(stage, starts))
            )
            continue
        if isinstance(op, ScanOp):
            definition = _scan_definition(op)
        elif isinstance(op, ComputeOp | ScatterOp):
            if origin is not op and isinstance(origin, ComputeOp | ScatterOp):
                # Faults are reported against what the user wrote.
                _checked(origin, graph, stretched, check_bounds)
            definition = _checked(op, graph, stretched, check_bounds)
            if stage.storage.inlined and origin not in stored:
                graph.inlined[origin] = stage
                inliner.definitions.update(dict.fromkeys(origin.outputs, definition))
                if not any(tensor in arguments for tensor in origin.outputs):
                    continue
            definition = _inlined(stage, definition, inliner)
        movable = isinstance(op, ComputeOp | ScanOp) and not stage.storage.inlined
        site = stage.storage.computed_at if movable else None
        if site is not None and site.op not in present:
            site = None  # with constants, its parent is in the other part of the schedule
        graph.nodes.append(Node(stage, stage, origin.outputs, definition, site))


def _copy_of(tensor: Tensor, stretched: Collection[Tensor]) -> Definition:
    axes = [spatial_axis(f"ax{place}", extent) for place, extent in enumerate(tensor.shape)]
    return _stretch(ComputeOp(tensor.name, axes, [tensor(*axes)]).definition, stretched)


def _inlined(stage: FrozenStage, definition: Definition, inliner: Inliner) -> Definition:
    def too_large() -> NoReturn:
        stage.refuse(
            "inline its producers",
            f"that takes more than {MAXIMUM_EXPANSIONS:,} copies of their expressions",
            "use compute_root or compute_at for some of them",
            stage.origin_op.location,
        )

    return definition.map(lambda exprs: inliner.expand(exprs, too_large))


def connect(graph: Graph, wanted: Collection[Tensor]) -> None:
    """Link producers with consumers, and drop the nodes that lead to nothing `wanted`."""
    makers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    live = []
    for node in graph.nodes:
        node.consumers = []
    for node in reversed(graph.nodes):
        if node.consumers or any(tensor in wanted for tensor in node.outputs):
            live.append(node)
            node.producers = list(dict.fromkeys(makers[x] for x in node.inputs() if x in makers))
            for producer in node.producers:
                producer.consumers.append(node)
    graph.nodes = live[::-1]

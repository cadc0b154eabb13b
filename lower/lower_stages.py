"""The loops of some stages of a schedule: of all of it, or of one of its kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from ..ir.arith.analyzer import Analyzer
from ..ir.dtype import INDEX
from ..ir.errors import Error
from ..ir.expr import Expr, Var
from ..ir.operators import cast
from ..ir.statement import Assert, Bind, Statement, block, walk
from ..ir.target import Target
from ..ir.tensor import Tensor
from ..schedule.frozen import FrozenStage
from .loop_tools import substitute_statement
from .stages.epilogues import fuse_epilogues
from .stages.generate import Generator
from .stages.graph import Graph, Node, ScanSteps, build_graph, connect
from .stages.placement import place_nodes
from .stages.storage import Storage
from .stages.whole_copies import add_whole_copies

# Gives statements to run before some nodes.
Probes = Callable[[Graph], Mapping[Node, Statement]]


class Loops(NamedTuple):
    body: Statement
    entry_checks: Sequence[Assert]
    faults: Sequence[Error]


class Placed(NamedTuple):
    graph: Graph
    copies: Mapping[Tensor, Tensor]  # what fills each argument that its own stage does not


@dataclass(frozen=True)
class StageLowering:
    """What is the same for all the kernels of a program."""

    target: Target
    is_for_gpu: bool
    steps: ScanSteps
    stretched: Set[Tensor]
    check_bounds: bool

    def place(
        self, stages: Sequence[FrozenStage], given: Set[Tensor], wanted: Set[Tensor]
    ) -> Placed:
        """`given` are the tensors whose storage comes from outside."""
        graph = build_graph(stages, self.steps, given, self.stretched, self.check_bounds)
        connect(graph, wanted)
        copies = add_whole_copies(graph, given)
        wanted = {copies.get(tensor, tensor) for tensor in wanted}
        fuse_epilogues(graph, wanted)
        connect(graph, wanted)
        place_nodes(graph, wanted)
        return Placed(graph, copies)

    def loops(
        self,
        placed: Placed,
        storages: Mapping[Tensor, Storage],
        outputs: Sequence[Tensor],
        sizes: Analyzer,
        probes: Probes | None = None,
    ) -> Loops:
        graph, copies = placed
        filled = {copies.get(tensor, tensor): storage for tensor, storage in storages.items()}
        generator = self._generator()(graph, filled, sizes, self.target)
        generator.probes = probes(graph) if probes else {}
        body = generator.statement(self.check_bounds)
        padding = [generator.padding(storages[tensor]) for tensor in outputs]
        return Loops(block([*padding, body]), graph.entry_checks, graph.faults)

    def _generator(self) -> type[Generator]:
        if not self.is_for_gpu:
            return Generator
        from .gpu.generate import KernelGenerator

        return KernelGenerator


def with_sizes_as_indices(body: Statement, scalars: Collection[Var]) -> Statement:
    """A size that is used as a value comes from its `index` twin, which the arguments bind."""
    used: set[Var] = set()
    bound = set(scalars)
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

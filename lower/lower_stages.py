"""The loops of some stages of a schedule: of all of it, or of one of its kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ..ir.arith.analyzer import Analyzer
from ..ir.definition import Definition
from ..ir.dtype import INDEX
from ..ir.errors import Error
from ..ir.expr import TRUE, Expr, Var
from ..ir.loops import step_requirements, within_steps
from ..ir.operation import IterateOp, Operation
from ..ir.operators import cast
from ..ir.statement import Assert, Bind, Statement, block, walk
from ..ir.target import Target
from ..ir.tensor import Tensor
from ..schedule.frozen import FrozenStage
from ..schedule.independence import Independence, Places, carried
from .loop_tools import substitute_statement
from .stages.epilogues import fuse_epilogues
from .stages.generate import Generator
from .stages.graph import Graph, Node, ScanSteps, build_graph, connect
from .stages.iterations import is_array
from .stages.nesting import Nesting
from .stages.overwrites import find_overwrites
from .stages.placement import place_nodes
from .stages.steps import Step, assign_slots
from .stages.storage import Storage
from .stages.whole_copies import add_whole_copies
from .wavefronts.nodes import join_wavefronts

# Gives statements to run before some nodes.
Probes = Callable[[Graph], Mapping[Node, Statement]]


class Loops(NamedTuple):
    body: Statement
    entry_checks: Sequence[Assert]
    faults: Sequence[Error]


class Placed(NamedTuple):
    graph: Graph
    copies: Mapping[Tensor, Tensor]  # what fills each argument that its own stage does not
    wanted: Set[Tensor]


@dataclass(frozen=True)
class StageLowering:
    """What is the same for all the kernels of a program."""

    target: Target
    is_for_gpu: bool
    nesting: Nesting
    steps: ScanSteps
    stretched: Set[Tensor]
    check_bounds: bool

    def place(
        self, stages: Sequence[FrozenStage], given: Set[Tensor], wanted: Set[Tensor]
    ) -> Placed:
        """`given` are the tensors whose storage comes from outside."""
        return self._place(stages, None, TRUE, given, wanted, False)

    def _place(
        self,
        stages: Sequence[FrozenStage],
        loop: Operation | None,
        known: Expr,
        given: Set[Tensor],
        wanted: Set[Tensor],
        is_in_block: bool,
    ) -> Placed:
        graph = Graph([], in_steps=self.steps.in_steps, clipped=self.steps.clipped, known=known)
        own, stored = self.nesting.stages_in(loop, stages), self.nesting.stored
        step_of = partial(self._step, stages, known, is_in_block)
        build_graph(graph, own, stored, given, self.stretched, self.check_bounds, step_of)
        connect(graph, wanted)
        copies = add_whole_copies(graph, given)
        wanted = {copies.get(tensor, tensor) for tensor in wanted}
        fuse_epilogues(graph, wanted)
        connect(graph, wanted)
        join_wavefronts(graph, wanted)
        place_nodes(graph, wanted)
        if self.is_for_gpu and not is_in_block:
            from .gpu.launches import prepare_launches

            prepare_launches(graph, self.nesting)
        return Placed(graph, copies, wanted)

    def _step(
        self,
        stages: Sequence[FrozenStage],
        known: Expr,
        is_in_block: bool,
        stage: FrozenStage,
        starts: Sequence[Definition],
    ) -> Step:
        op, origin = stage.op, stage.origin_op
        assert isinstance(op, IterateOp) and isinstance(origin, IterateOp)
        blocks = {} if is_in_block else self._blocks(stage)
        # On a GPU even a block that is the whole state is one thread's.
        is_in_block |= stage.loops.blocks is not None if self.is_for_gpu else bool(blocks)
        places = carried(op) if is_in_block else range(len(op.outputs))
        wanted, known = {op.update[place] for place in places}, known & within_steps(op)
        graph, copies, _ = self._place(stages, origin, known, wanted, wanted, is_in_block)
        updates = {place: copies.get(op.update[place], op.update[place]) for place in places}
        states = [op.state_placeholder[place] for place in places]
        kept = list(updates.values())
        if stage.loops.wavefront is None:  # a table is made of the step as it was written
            graph.overwrites = find_overwrites(graph, set(kept), (), states, kept)
        slots = assign_slots(op, graph, updates, not is_in_block, not self.is_for_gpu)
        first = {place: starts[place] for place in places}
        return Step(op, graph, first, updates, slots, blocks, step_requirements(origin))

    def _blocks(self, stage: FrozenStage) -> dict[int, tuple[int, Places]]:
        if (blocks := stage.loops.blocks) is None:
            return {}
        independence, found = Independence(self.nesting.ops, stage.origin_op), {}
        for dimension, size in blocks.sizes.items():
            if (places := independence.places(dimension)) is None:
                stage.refuse(
                    f"run in blocks along dimension {dimension}",
                    "a step, as it is scheduled, reads other positions along it than its own",
                    "give None as that dimension's size",
                    blocks.location,
                )
            found[dimension] = size, places
        return found

    def loops(
        self,
        placed: Placed,
        storages: Mapping[Tensor, Storage],
        outputs: Sequence[Tensor],
        sizes: Analyzer,
        probes: Probes | None = None,
    ) -> Loops:
        graph, copies, _ = placed
        filled = {copies.get(tensor, tensor): storage for tensor, storage in storages.items()}
        unfit = {tensor for tensor, storage in filled.items() if not is_array(storage)}
        graph.overwrites = find_overwrites(graph, {*filled, *placed.wanted}, unfit)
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

"""Replacing the nodes of each recurrence that is to be a wavefront by one node, with its table.

Requires a connected graph whose nodes are not yet placed. The new node is opaque, like an extern.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from ...ir.cloning import counter_values
from ...ir.expr import ZERO, Var
from ...ir.operation import Operation, ScanOp
from ...ir.statement import NOTHING, Assert, For, Statement, block
from ...ir.tensor import Tensor
from ...schedule.frozen import FrozenStage, Wavefront
from ..loop_tools import substitute_statement
from ..stages.graph import Graph, Node, connect
from ..stages.nesting import hosts_of
from ..stages.steps import Step
from .describe import Part, describe_loop, describe_scan
from .tables import NoTableError, Table


class WavefrontOp(Operation):
    """It stands for a table in a graph of nodes, whose own tensors it fills. `checks` run first."""

    def __init__(self, name: str, table: Table, request: Wavefront, checks: Statement):
        super().__init__(name, [])
        self.table, self.request, self.checks = table, request, checks

    def _find_inputs(self) -> Iterable[Tensor]:
        return self.table.inputs()


def _is_tied(node: Node, graph: Graph) -> bool:
    """Whether it runs in the loops of another node, or lends its own to one."""
    sites = (x.stage.storage.stored_at or x.stage.loops.companion for x in graph.nodes)
    hosts = {*(x.op for x in sites if x), *(x.site.op for x in graph.nodes if x.site)}
    return bool(node.site or node.stage.loops.companion) or node.stage.origin_op in hosts


def _part(node: Node, may_join: bool) -> Part:
    op, body = node.stage.op, None if node.epilogue else node.definition
    return Part(node.outputs, op if isinstance(op, ScanOp) else body, node.inputs(), may_join)


def _may_join(node: Node, graph: Graph, scan: Node) -> bool:
    if isinstance(node.stage.op, ScanOp):
        return node.stage.loops.wavefront is not None and node.site is None
    is_plain = scan in node.producers and node.stage.storage.layout is None
    return is_plain and not node.stage.storage.alignments and not _is_tied(node, graph)


def _checks(step: Step, table: Table) -> Statement:
    """What each step would assert of its sizes."""
    checks = [
        *(
            Assert(x.condition, "ArgumentError", x.message, tuple(x.sizes))
            for x in step.requirements
        ),
        *step.graph.entry_checks,
    ]
    counter = Var(step.op.counter.name)
    body = substitute_statement(block(checks), counter_values(step.op.counter, counter))
    return For(counter, ZERO, table.rows, body) if checks else NOTHING


def _describe(node: Node, graph: Graph, wanted: Collection[Tensor]) -> tuple[Table, list[Node]]:
    """The table, and the nodes whose work it does."""
    if (step := node.step) is not None:
        if step.blocks or len(step.starts) < len(node.outputs):
            raise NoTableError("it runs in blocks")
        parts = [_part(each, False) for each in step.graph.nodes]
        starts, updates = list(step.starts.values()), list(step.updates.values())
        return describe_loop(step.op, node.outputs, starts, updates, parts), [node]
    if node.site is not None or node.stage.loops.bands is not None:
        raise NoTableError("it is attached or skewed")
    nodes = {each: _part(each, _may_join(each, graph, node)) for each in graph.nodes}
    table, joined = describe_scan(nodes[node], list(nodes.values()), wanted)
    return table, [each for each, part in nodes.items() if any(part is x for x in joined)]


def _check_apart(
    node: Node, joined: Sequence[Node], graph: Graph, wanted: Collection[Tensor]
) -> None:
    """Raise if the stages of the step are needed in any other way."""
    origins = {each.stage.origin_op for each in joined}
    for other in (each for each in graph.nodes if each not in joined):
        storage, companion = other.stage.storage, other.stage.loops.companion
        sites = (site.op for site in (storage.stored_at, companion) if site)
        if not origins.isdisjoint([*hosts_of(other.stage), *sites]):
            raise NoTableError(f"{other.name!r} is attached to loops that it would replace")
    inits = {x for each in joined if isinstance(op := each.stage.op, ScanOp) for x in op.init}
    for each in joined[: joined.index(node)]:
        is_needed = set(each.consumers).difference(joined) or any(x in wanted for x in each.outputs)
        if is_needed and inits.isdisjoint(each.outputs):
            raise NoTableError(f"{each.name!r} is read outside its step")


def join_wavefronts(graph: Graph, wanted: Collection[Tensor]) -> None:
    # Readers first, so that a scan is offered those inside it and those that feed it.
    for node in graph.nodes[::-1]:
        if (request := node.stage.loops.wavefront) is None or node not in graph.nodes:
            continue
        try:
            if any(
                node.stage.op in x.nested_scans
                for y in graph.nodes
                if isinstance(x := y.stage.op, ScanOp)
            ):
                raise NoTableError("it runs in the step of another scan")
            table, joined = _describe(node, graph, wanted)
            _check_apart(node, joined, graph, wanted)
        except NoTableError as error:
            if request.is_hint:
                continue
            node.refuse("run as a wavefront", str(error), "leave out wavefront", request.location)
        checks = NOTHING if node.step is None else _checks(node.step, table)
        graph.faults += node.step.graph.faults if node.step else []
        op = WavefrontOp(node.name, table, request, checks)
        stage = FrozenStage(node.stage.origin_op, op, ())
        folds = joined[joined.index(node) + 1 :]
        whole = Node(stage, stage, (*node.outputs, *(x for y in folds for x in y.outputs)), None)
        graph.nodes = [whole if x is node else x for x in graph.nodes if x not in folds]
        connect(graph, wanted)

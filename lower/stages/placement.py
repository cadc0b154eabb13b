"""Where each node runs: inside which loop of which other node, and in what order.

Guarantees that every reader of an attached node runs inside the loop that it is attached to, or
else that the node is stored whole and the reader runs after all of it is computed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NoReturn

from ...ir.operation import ComputeOp, Operation, ScanOp, ScatterOp, topological_order
from ...ir.tensor import Tensor
from ...schedule.frozen import Site
from .coverage import is_covered
from .graph import Graph, Node, enclosing, is_inside

# The inside of the first so many loops of a node, or with no node the top of the kernel.
Place = tuple[Node | None, int]


def nodes_by_operation(graph: Graph) -> dict[Operation, Node]:
    """The nodes that a `Site` may name."""
    named = (x for x in graph.nodes if not (x.is_copy or x.stage.storage.inlined))
    return {node.stage.origin_op: node for node in named}


def locate(node: Node, site: Site, action: str, nodes: Mapping[Operation, Node]) -> Place:
    if site.op is None or site.axis is None:
        return None, 0
    action = f"{action} axis {site.axis.name!r} of {site.op.name!r}"
    if site.op not in nodes:
        reason = f"{site.op.name!r} has no loops of its own: it is inlined, fused or unused"
        node.refuse(action, reason, "name the stage that it is a part of", site.location)
    stage = nodes[site.op].stage
    axis = stage.current_loop(site.axis)
    if axis is None:
        reason = "cache_write or rfactor has since replaced that loop"
        node.refuse(action, reason, "call this after them", site.location)
    return nodes[site.op], stage.leaf_iter_vars.index(axis) + 1


def place_nodes(graph: Graph, wanted: Collection[Tensor]) -> None:
    nodes = nodes_by_operation(graph)
    for node in graph.nodes:
        if node.site is not None:
            node.parent, node.level = locate(node, node.site, "compute_at", nodes)
    order = {node: place for place, node in enumerate(graph.nodes)}
    scans = [node for node in graph.nodes if isinstance(node.stage.op, ScanOp)]
    readers: dict[Tensor, list[Node]] = defaultdict(list)
    for node in graph.nodes if scans else ():
        for tensor in node.inputs():
            readers[tensor].append(node)
    for scan in scans:
        _find_inits(scan)
        scan.cell = sorted(_find_cell(scan, readers), key=order.__getitem__)
        _place_cell(scan, wanted)
    for scan in scans:
        _place_inits(scan)
    # Readers first: then the walk up from a reader is known to end.
    for node in reversed(graph.nodes):
        if node.parent is not None:
            _check_readers(node, node.parent, order, wanted)
    companions = [node for node in graph.nodes if node.stage.loops.companion is not None]
    for node in companions:
        _join(node, nodes)
    _reorder(graph, companions)
    # Stages that share loops run when the last of them would.
    turns = {node.host or node: turn for turn, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        node.turn = turns[node.host or node]
        if node.parent is not None:
            node.parent.attached.append(node)
        if node.host is not None:
            node.host.guests.append(node)


def _attachment(node: Node) -> str:
    assert node.parent is not None
    axis = node.parent.stage.leaf_iter_vars[node.level - 1]
    return f"be computed at axis {axis.name!r} of {node.parent.name!r}"


def _check_readers(
    node: Node, parent: Node, order: Mapping[Node, int], wanted: Collection[Tensor]
) -> None:
    action = _attachment(node)
    if order[parent] < order[node]:
        reason = f"{parent.name!r} does not read it"
        node.refuse(action, reason, "attach a producer to its reader", node.location)
    outside = [reader for reader in node.consumers if not is_inside(reader, parent, node.level)]
    is_result = node.site is not None and any(tensor in wanted for tensor in node.outputs)
    if not (outside or is_result):
        return
    node.is_stored_whole = is_covered(node)
    if not node.is_stored_whole:
        reason = "all of it is a result"
        remedy = "use compute_root, or attach a copy of it made by s.cache_write"
        if outside:
            reader = outside[0].name
            reason = f"{reader!r} reads it outside that loop"
            remedy = f"compute {node.name!r} further out, or attach {reader!r} inside that loop"
        reason += ", and the iterations may leave elements out"
        node.refuse(action, reason, remedy, node.location)


def _find_inits(scan: Node) -> None:
    assert isinstance(scan.stage.op, ScanOp)
    inits = set(scan.stage.op.init)
    for node in (each for each in scan.producers if inits.intersection(each.outputs)):
        if node.site is not None or node.starts is not None:
            reason = "it is computed straight into one scan's result, wherever that scan is"
            node.refuse("be attached or shared as an init", reason, "copy it", node.location)
        node.starts = scan


def _place_inits(scan: Node) -> None:
    """An init is computed straight into the scan's result, just before the first step."""
    for node in (each for each in scan.producers if each.starts is scan):
        others = [each for each in node.consumers if each is not scan]
        if scan.parent is not None and others:
            reason = f"{others[0].name!r} reads its init {node.name!r}, which would be cut with it"
            scan.refuse("be attached", reason, "give the scan a copy as its init", scan.location)
        node.parent, node.level = scan.parent, scan.level


def _find_cell(scan: Node, readers: Mapping[Tensor, list[Node]]) -> set[Node]:
    """The updates, all that reads them or the state, and the parts of the scans among those."""
    assert isinstance(scan.stage.op, ScanOp)
    updates = set(scan.stage.op.update)
    waiting = [each for each in scan.producers if updates.intersection(each.outputs)]
    waiting += [x for state in scan.stage.op.state_placeholder for x in readers.get(state, ())]
    cell = set()
    while waiting:
        if (node := waiting.pop()) is not scan and node not in cell:
            cell.add(node)
            waiting += node.consumers
    for inner in list(cell):
        cell.update(inner.cell, (each for each in inner.producers if each.starts is inner))
    return cell


def _place_cell(scan: Node, wanted: Collection[Tensor]) -> None:
    """Put the cell inside the innermost loop over time."""
    assert isinstance(scan.stage.op, ScanOp)
    updates, cell = set(scan.stage.op.update), set(scan.cell)
    innermost, action = len(scan.stage.leaf_iter_vars), f"run in a step of the scan {scan.name!r}"
    for node in scan.cell:
        if any(tensor in wanted for tensor in node.outputs):
            reason = "it is an argument, but exists only a row at a time"
            node.refuse(action, reason, "pass the scan's result instead", node.location)
    nested = {each.scan_axis for each in scan.stage.op.nested_scans}
    for node in (each for each in scan.cell if each.scan not in cell):
        op = node.stage.op
        is_nested = isinstance(op, ScanOp) and op.scan_axis in nested
        if not (is_nested or isinstance(op, ComputeOp | ScatterOp)) or node.scan is not None:
            reason = "only a compute, a scatter or a scan can, and only in one scan"
            node.refuse(action, reason, "write the loop with te.iterate", node.location)
        node.scan = scan
        if node.parent is None:
            node.parent, node.level = scan, innermost
        is_inner = node.parent in cell and updates.isdisjoint(node.outputs) and not is_nested
        if not is_inner and (node.parent, node.level) != (scan, innermost):
            reason = "it is attached where it would not run once for each step"
            node.refuse(action, reason, "use compute_root", node.location)


def _join(node: Node, nodes: Mapping[Operation, Node]) -> None:
    site = node.stage.loops.companion
    assert site is not None
    host, shared = locate(node, site, "compute_with at", nodes)
    assert host is not None
    action = f"compute_with {host.name!r}"
    if host.stage.loops.companion is not None:
        reason = "that stage shares the loops of another itself"
        node.refuse(action, reason, "name the same stage in each call", site.location)
    if (host.parent, host.level) != (node.parent, node.level):
        reason = "they are computed at different places"
        node.refuse(action, reason, "give both the same compute_at", site.location)
    if shared > len(node.stage.leaf_iter_vars):
        reason = f"it has fewer than the {shared} loops to be shared"
        node.refuse(action, reason, "name an axis further out", site.location)
    node.host, node.shared = host, shared


def _reorder(graph: Graph, guests: list[Node]) -> None:
    """Nodes that share loops follow all their producers, and come before all their readers. A
    reader of an attached stage that is stored whole follows the loops that fill it."""
    members: dict[Node, list[Node]] = {}
    for guest in guests:
        assert guest.host is not None
        members[guest] = members.setdefault(guest.host, [guest.host])
        members[guest].append(guest)
    fillers: dict[Node, dict[Node, Node]] = defaultdict(dict)
    for node in graph.nodes:
        if node.is_stored_whole:
            (parent, level), *_ = places = list(enclosing(node))
            for reader in (x for x in node.consumers if not is_inside(x, parent, level)):
                fillers[reader][places[-1][0]] = node
    if not (members or fillers):
        return

    def before(node: Node) -> list[Node]:
        group = members.get(node, [node])
        producers = (x for each in group for x in (*each.producers, *fillers.get(each, ())))
        return [each for producer in producers for each in members.get(producer, [producer])]

    ordered: list[Node] = topological_order(graph.nodes, before)  # type: ignore[arg-type,assignment]
    turns = {node: turn for turn, node in enumerate(ordered)}
    late = [node for node in ordered if any(turns[x] >= turns[node] for x in before(node))]
    if late:
        _refuse_cycle(late[0], members, fillers)
    graph.nodes = ordered


def _refuse_cycle(
    late: Node, members: Mapping[Node, list[Node]], fillers: Mapping[Node, Mapping[Node, Node]]
) -> NoReturn:
    # The search may close a cycle at any of its edges, so `late` is only the likeliest culprit.
    if late not in members and fillers:
        reader = late if late in fillers else next(iter(fillers))
        node = next(iter(fillers[reader].values()))
        node.refuse(
            _attachment(node),
            f"{reader.name!r} reads it outside that loop, and cannot wait until all of it is done",
            f"compute {node.name!r} further out, or attach {reader.name!r} inside that loop",
            node.location,
        )
    guest = members.get(late, next(iter(members.values())))[1]
    assert guest.host is not None and guest.stage.loops.companion is not None
    guest.refuse(
        f"compute_with {guest.host.name!r}",
        "one of the stages that would share loops needs the result of another",
        "use compute_at for a producer",
        guest.stage.loops.companion.location,
    )

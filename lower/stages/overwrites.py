"""Storing a result in the memory of a tensor that it replaces.

A scatter or a loop starts from its init where that lies. In a loop's step, a chain of such stages
and of computes leads from a state to its update. Guarantees that every other reader of a tensor
runs before it is overwritten, and that the writer reads no element that it has already changed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ...ir.arith import integer_sets
from ...ir.arith.affine import constant_difference
from ...ir.arith.analyzer import Analyzer
from ...ir.arith.conditions import as_relation
from ...ir.changes import changed_paths, copied_tensor, have_one_form, inside_of, is_at
from ...ir.definition import Definition, is_own_element
from ...ir.expr import TRUE, ZERO, Expr, TensorLoad, Var
from ...ir.operation import ComputeOp, ScanOp, ScatterOp, tensors_read, topological_order
from ...ir.operators import all_of, any_of
from ...ir.tensor import IterVar, Tensor
from ...ir.traverse import memory_nodes, substitute_all
from ...schedule.relations import Split
from ...schedule.rewriting import redirect
from ..scopes import Scope, definition_scopes, memory_scopes
from .graph import Graph, Node, Overwrites, Pasted, enclosing

# Distinct reads of an overwritten tensor for which isl is asked whether they meet the writes.
_MOST_READS = 32


def root_of(node: Node) -> Node:
    """The node at the root as a part of which it runs."""
    *_, outermost = node, *(parent for parent, _ in enclosing(node))
    return outermost.host or outermost


def _definition_of(node: Node) -> Definition:
    assert node.definition is not None
    return node.definition


def _reads(node: Node, tensor: Tensor, outer: Scope) -> Iterator[tuple[TensorLoad, Scope]]:
    definition = _definition_of(node)
    roots, elements = definition_scopes(definition, outer), outer
    for each in definition.elements if node.epilogue else ():
        elements = elements.loop(each.var, each.start, each.start + each.extent)
    roots += [(value, elements) for value in (node.epilogue.values if node.epilogue else ())]
    for load, scopes in memory_scopes(roots):
        if isinstance(load, TensorLoad) and load.tensor is tensor:
            yield from ((load, scope) for scope in scopes)


def _stores_partial_results(node: Node) -> bool:
    tile, leaves = node.stage.loops.accumulator, node.stage.leaf_iter_vars
    axis = None if tile is None else node.stage.current_loop(tile.axis)
    outside = leaves if axis is None else leaves[: leaves.index(axis) + 1]
    return any(leaf.iter_type != IterVar.DataPar for leaf in outside)


def _may_read_own_element(node: Node, base: Tensor) -> bool:
    """Whether each element is stored once, after all that it depends on has been read."""
    definition, stage = _definition_of(node), node.stage
    if any(isinstance(each, Split) and each.tail == "shift" for each in stage.relations):
        return False
    if isinstance(stage.op, ScatterOp):
        return all(each.axis.iter_type == IterVar.DataPar for each in definition.domain)
    if any(axis.iter_type != IterVar.DataPar for axis in stage.loops.threads):
        # One thread stores the result of a team, and no barrier need follow the others' reads.
        return base not in set(tensors_read(definition.expressions()))
    if definition.reducer is None or not _stores_partial_results(node):
        return True
    # With an epilogue, partial results are kept apart.
    return node.epilogue is not None or not _reads_after_starting(node, base)


def _reads_after_starting(node: Node, base: Tensor) -> bool:
    later = replace(_definition_of(node), initial=()).expressions()
    return any(isinstance(x, TensorLoad) and x.tensor is base for x in memory_nodes(later))


def _is_plain(node: Node) -> bool:
    """Whether its results are stored whole at the root, like arguments."""
    storage = node.result.storage
    return not (
        node.parent
        or node.starts
        or isinstance(node.stage.op, ScanOp)
        or storage.layout
        or storage.alignments
        or storage.stored_at
    )


class _Finder:
    def __init__(
        self,
        graph: Graph,
        kept: Collection[Tensor],
        states: Sequence[Tensor],
        unfit: Collection[Tensor],
    ):
        self.graph, self.kept, self.states, self.unfit = graph, kept, states, unfit
        self.outer = Scope().where(graph.known)
        self.makers = {tensor: node for node in graph.nodes for tensor in node.outputs}
        self.readers: dict[Tensor, list[Node]] = defaultdict(list)
        self.earlier: dict[Node, dict[Node, None]] = {root_of(x): {} for x in graph.nodes}
        self.changing = set(states)
        for node in graph.nodes:
            for tensor in node.inputs():
                self.readers[tensor].append(node)
                self.changing.update(node.outputs if tensor in self.changing else ())
            self.earlier[root_of(node)] |= dict.fromkeys(map(root_of, node.producers))
        self.found = Overwrites()
        self.replaced: set[Tensor] = set()
        self.pastes: set[Node] = set()
        self._conditions: dict[tuple[Tensor, Tensor], Expr | None] = {}
        self._lineages: dict[Tensor, set[Tensor]] = {state: {state} for state in states}

    # ------------------------------------------------------------------ legality

    def _is_free(self, tensor: Tensor) -> bool:
        """Whether its memory is this program's own, and nothing after the program needs it."""
        maker = self.makers.get(tensor)
        is_own = _is_plain(maker) if maker else tensor in set(self.states)
        return is_own and tensor not in self.kept and tensor not in self.replaced

    def _is_clear(self, writer: Node, base: Tensor, origin: Sequence[Expr], where: Expr) -> bool:
        """Whether `writer` can store element p at `origin` + p of `base`, at the points `where`."""
        definition = _definition_of(writer)
        if writer.stage.loops.tensorization or writer.stage.loops.fragments:
            return False
        written = [
            index + start for index, start in zip(definition.write_index, origin, strict=True)
        ]
        is_scatter = isinstance(writer.stage.op, ScatterOp)
        twins: dict[Var, Expr] = {each.var: Var(each.var.name) for each in definition.domain}
        points = self.outer
        for each in definition.domain if is_scatter else definition.elements:
            points = points.loop(each.var, each.start, each.start + each.extent)
        points = points.where(definition.condition if is_scatter else where)
        changed = substitute_all(points.constraints(), twins)
        others: list[tuple[TensorLoad, Scope]] = []
        for node in (x for x in self.readers[base] if root_of(x) is root_of(writer)):
            if node.definition is None or node.stage.loops.tensorization:
                return False
            if node is writer and is_scatter:
                node = replace(node, definition=replace(definition, initial=()))
            elif node is not writer:
                others += _reads(node, base, self.outer)
                continue
            for load, scope in _reads(node, base, self.outer):
                pairs = zip(load.operands, written, strict=True)
                is_own = all(constant_difference(*pair) == 0 for pair in pairs) or (
                    not is_scatter and is_at(load, definition.elements, origin)
                )
                if not (is_own and _may_read_own_element(node, base)):
                    others.append((load, scope))
        if len(others) > _MOST_READS:
            return False
        targets = substitute_all(written, twins)
        for load, scope in others:
            pairs = zip(load.operands, targets, strict=True)
            meet = [x.equal(y) for x, y in pairs if not (x.reads_memory or y.reads_memory)]
            if integer_sets.satisfy([*scope.constraints(), *changed, *meet]).status != "empty":
                return False
        return True

    def _condition(self, tensor: Tensor, base: Tensor) -> Expr | None:
        """Where a compute must store to turn `base` into `tensor`, or None if it cannot do so."""
        if (tensor, base) not in self._conditions:
            found = self._find_condition(self.makers[tensor], base, [ZERO] * base.ndim)
            self._conditions[tensor, base] = found
        return self._conditions[tensor, base]

    def _changes(self, node: Node, base: Tensor, origin: Sequence[Expr]) -> tuple[Expr, bool]:
        """Where a compute may differ from `base`, and whether only bounds say so.

        Bounds cut the loops short. Any other test costs more than storing the old value does.
        """
        definition = _definition_of(node)
        if len(node.outputs) > 1 or (definition.reducer and not node.epilogue):
            return TRUE, False
        (value,) = node.epilogue.values if node.epilogue else definition.values
        inside = inside_of(definition.elements, self.outer.analyzer)
        paths = changed_paths(value, definition.elements, base, inside, origin)
        results = set(node.epilogue.variables if node.epilogue else ())
        parts = [
            [x for x in path if not (x.reads_memory or results & x.variables)] for path in paths
        ]
        are_bounds = len(paths) <= 1 and all(
            each and each[0] != "ne" and all(isinstance(x, Var) for x in each[1].coefficients)
            for each in (as_relation(x) for path in parts for x in path)
        )
        return any_of(map(all_of, parts)), are_bounds

    def _find_condition(self, node: Node, base: Tensor, origin: Sequence[Expr]) -> Expr | None:
        where, are_bounds = self._changes(node, base, origin)
        # Skipping a reduction's tile skips what is attached to it, which must leave nothing behind.
        inside = (x for x in self.graph.nodes if node.epilogue and root_of(x) is root_of(node))
        if any(x.is_stored_whole or x.result.storage.slides or x.host for x in inside):
            where = TRUE
        if self._is_clear(node, base, origin, TRUE):
            return where if are_bounds else TRUE
        is_plain = where is not TRUE and node.epilogue is None
        return where if is_plain and self._is_clear(node, base, origin, where) else None

    def _wait_for_readers(self, writer: Node, bases: Sequence[Tensor]) -> bool:
        """Put `writer` after the others that read or make `bases`, unless one of them needs it."""
        root = root_of(writer)
        nodes = [x for base in bases for x in (*self.readers[base], self.makers.get(base)) if x]
        others = [each for each in dict.fromkeys(map(root_of, nodes)) if each is not root]
        if root in topological_order(others, self.earlier.__getitem__):  # type: ignore[arg-type,comparison-overlap]
            return False
        self.earlier[root] |= dict.fromkeys(others)
        return True

    def _is_made_apart(self, base: Tensor, writer: Node) -> bool:
        return base not in self.makers or root_of(self.makers[base]) is not root_of(writer)

    # ------------------------------------------------------------------ choices

    def _options(self, tensor: Tensor) -> list[Tensor]:
        """The tensors that it might replace."""
        node = self.makers.get(tensor)
        if node is None or not _is_plain(node) or tensor in self.unfit:
            return []
        place = tensor.value_index
        if node.step is not None:
            init = node.step.shared_init(place)
            # In a block, only what follows the state is sure to be stored as that block alone.
            found = [init if init in self.changing or not self.states else None]
        elif isinstance(node.stage.op, ScatterOp):
            definition = _definition_of(node)
            found = [copied_tensor(definition.initial[place], definition.elements, tensor)]
        elif isinstance(node.stage.op, ComputeOp) and self.states:
            found = [x for x in node.inputs() if have_one_form(x, tensor)]
        else:
            return []
        known = (each for each in found if each is not None)
        return [x for x in known if self._is_free(x) and self._is_made_apart(x, node)]

    def _lineage(self, tensor: Tensor) -> set[Tensor]:
        """The states in whose memory it could lie. Producers must be asked first."""
        node, found = self.makers[tensor], set[Tensor]()
        for base in (x for x in self._options(tensor) if self._lineages.get(x)):
            if not _is_compute(node) or self._condition(tensor, base) is not None:
                found |= self._lineages[base]
        return found

    def _take(self, tensor: Tensor, base: Tensor) -> None:
        self.found.bases[tensor] = base
        self.replaced.add(base)

    def _replace_by_compute(self, tensor: Tensor, state: Tensor) -> Tensor | None:
        node = self.makers[tensor]
        options = [x for x in self._options(tensor) if self._lineages.get(x)]
        options += [state] if self._is_free(state) and _is_plain(node) else []
        conditions = {x: y for x in options if (y := self._condition(tensor, x)) is not None}
        # A part is cheaper to store than the whole, and a state's own memory needs no rotation.
        ranks = {x: (y is TRUE, state not in self._lineages[x]) for x, y in conditions.items()}
        for base in sorted(ranks, key=ranks.__getitem__):
            if self._wait_for_readers(node, [base]):
                self._take(tensor, base)
                _store_only(node, conditions[base])
                return base
        return None

    def _replace_by_scatter(self, node: Node) -> None:
        definition, origin = _definition_of(node), [ZERO] * node.outputs[0].ndim
        bases = [base for tensor in node.outputs for base in self._options(tensor)]
        if (
            len(set(bases)) == len(node.outputs)
            and all(self._is_clear(node, base, origin, TRUE) for base in bases)
            and self._wait_for_readers(node, bases)
        ):
            for tensor, base in zip(node.outputs, bases, strict=True):
                self._take(tensor, base)
            node.definition = replace(definition, initial=())
        elif len(node.outputs) == 1 and node.outputs[0] not in self.unfit:
            self._read_own_copy(node)

    def _read_own_copy(self, node: Node) -> None:
        """Once the init is copied it is read no more, so that a caller may give it as `out`."""
        definition, (result,) = _definition_of(node), node.outputs
        base = copied_tensor(definition.initial[0], definition.elements, result)
        rest = replace(definition, initial=())
        reads = base is not None and _reads_after_starting(node, base)
        if base is not None and reads and self._is_clear(node, base, [ZERO] * base.ndim, TRUE):
            node.definition = replace(rest.map(redirect(base, result)), initial=definition.initial)

    def _paste_directly(self, node: Node, base: Tensor) -> None:
        """A scatter that only moves a patch to an offset needs no loops of its own."""
        definition, (value,) = _definition_of(node), _definition_of(node).values
        if not isinstance(value, TensorLoad) or definition.condition is not TRUE:
            return
        patch, domain, maker = value.tensor, definition.domain, self.makers.get(value.tensor)
        if (
            definition.reducer is not None
            or not is_own_element(value, domain)
            or len(domain) != base.ndim
            or maker is None
            or not (_is_compute(maker) and self._is_free(patch) and len(maker.outputs) == 1)
            or self.readers[patch] != [node]
            or patch in self.found.bases
            or node.attached
            or not self._is_made_apart(base, maker)
        ):
            return
        pairs = zip(definition.write_index, domain, strict=True)
        origin = Analyzer().simplify_all([index - each.var for index, each in pairs])
        variables = {each.var for each in domain}
        if any(x.reads_memory or not variables.isdisjoint(x.variables) for x in origin) or any(
            each.start is not ZERO or constant_difference(each.extent, own.extent) != 0
            for each, own in zip(domain, _definition_of(maker).elements, strict=True)
        ):
            return
        self.readers[base] = [each for each in self.readers[base] if each is not node]
        base = self._version_read(maker, base, origin)
        where = self._find_condition(maker, base, origin)
        if where is not None and self._wait_for_readers(maker, [base]):
            _store_only(maker, where)
            self.found.patches[patch] = Pasted(base, tuple(origin))
            self.replaced.add(patch)
            self.pastes.add(node)

    def _version_read(self, maker: Node, base: Tensor, origin: Sequence[Expr]) -> Tensor:
        """The earlier tensor that a patch reads, if the scatters since then leave its box alone.

        The patch can then be stored before they run.
        """
        tensor, readers, definition = base, self.readers[base], _definition_of(maker)
        box = self.outer
        for each in definition.elements:
            box = box.loop(each.var, each.start, each.start + each.extent)
        own = [each.var + start for each, start in zip(definition.elements, origin, strict=True)]
        while not readers and tensor in self.found.bases:
            link, tensor = self.makers[tensor], self.found.bases[tensor]
            if not isinstance(link.stage.op, ScatterOp) or _reads_after_starting(link, tensor):
                break
            (_, points), *_ = definition_scopes(written := _definition_of(link), self.outer)
            pairs = zip(written.write_index, own, strict=True)
            meet = [index.equal(element) for index, element in pairs if not index.reads_memory]
            if (
                integer_sets.satisfy([*points.constraints(), *box.constraints(), *meet]).status
                != "empty"
            ):
                break
            readers = [each for each in self.readers[tensor] if each is not link]
            if any(root_of(each) is root_of(maker) for each in readers):
                self.readers[tensor] = readers
                return tensor
        return base

    def _replace_by_loop(self, node: Node) -> None:
        for tensor in node.outputs:
            for base in self._options(tensor):
                if self._wait_for_readers(node, [base]):
                    self._take(tensor, base)

    def find(self, updates: Mapping[Tensor, Tensor]) -> Overwrites:
        for node in self.graph.nodes if self.states else ():
            self._lineages |= {tensor: self._lineage(tensor) for tensor in node.outputs}
        for node in reversed(self.graph.nodes):
            if node.step is not None:
                self._replace_by_loop(node)
            elif isinstance(node.stage.op, ScatterOp) and node.scan is None:
                self._replace_by_scatter(node)
        for update, state in updates.items():
            tensor: Tensor | None = update
            while tensor is not None and tensor in self.makers:
                if tensor not in self.found.bases and _is_compute(self.makers[tensor]):
                    self._replace_by_compute(tensor, state)
                tensor = self.found.bases.get(tensor)
        for node in self.graph.nodes:
            is_single = isinstance(node.stage.op, ScatterOp) and len(node.outputs) == 1
            if is_single and node.outputs[0] in self.found.bases:
                self._paste_directly(node, self.found.bases[node.outputs[0]])
        if self.found.bases:
            order = topological_order(self.earlier, self.earlier.__getitem__)  # type: ignore[arg-type]
            self.found.order = [x for x in order if x not in self.pastes]  # type: ignore[misc,comparison-overlap]
        return self.found


def _store_only(node: Node, where: Expr) -> None:
    if node.epilogue is not None:
        node.changes = where
    elif where is not TRUE:
        node.definition = replace(_definition_of(node), condition=where)


def _is_compute(node: Node) -> bool:
    return isinstance(node.stage.op, ComputeOp)


def find_overwrites(
    graph: Graph,
    kept: Collection[Tensor],
    unfit: Collection[Tensor] = (),
    states: Sequence[Tensor] = (),
    updates: Sequence[Tensor] = (),
) -> Overwrites:
    """The `kept` tensors outlive the graph, and the `unfit` among them are not plain arrays.

    The definitions of the nodes that overwrite are changed to store only what is new.
    """
    if not (states or any(x.step or isinstance(x.stage.op, ScatterOp) for x in graph.nodes)):
        return Overwrites()
    return _Finder(graph, kept, states, unfit).find(dict(zip(updates, states, strict=True)))

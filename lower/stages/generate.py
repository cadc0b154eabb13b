"""Laying out every node's loops and storage, readers first, and then nesting their statements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ...ir.arith.analyzer import Analyzer
from ...ir.arith.interval import Interval, union
from ...ir.buffer import Buffer
from ...ir.expr import TRUE, Expr, Var, index_constant
from ...ir.operation import ComputeOp, ScanOp, ScatterOp
from ...ir.statement import MAXIMUM_DEPTH, NOTHING, Origin, Statement, block
from ...ir.target import Target
from ...ir.tensor import Tensor
from ...ir.traverse import substitute
from ..footprints import footprint
from ..wavefronts.nodes import WavefrontOp
from ..wavefronts.rests import rest_loops
from ..wavefronts.strips import strips
from .carries import carried_outline
from .conditions import holds_inside, is_conditional
from .coverage import check_disjoint
from .externs import extern_statement
from .graph import Graph, Node, enclosing, is_inside
from .guards import Guards
from .iterations import Boxes, Iteration, in_vectors, spans_of
from .levels import Outline, only_if, scope, share_loops
from .nest import Nest
from .overwrites import root_of
from .placement import Place, locate, nodes_by_operation
from .prefetches import prefetch_box, prefetch_share
from .regions import check_read_levels, is_read_early, read_region
from .scan_storage import ScanStorage
from .sliding import slide
from .spans import Span, fit_span, whole_span, within_tensor
from .statements import Writer, direct_outline, fill_padding
from .storage import Storage
from .tensorize import tensorize
from .tiles import outer_reduce_loops, tiled_outline


def _confined(spans: Sequence[Span], block: Mapping[int, Span]) -> list[Span]:
    """An attached stage's box may stick out of its loop's block, where no state is stored."""
    ends = {place: (span.origin, span.origin + span.count) for place, span in block.items()}
    return [replace(x, limits=ends[n]) if n in ends else x for n, x in enumerate(spans)]


def _domain_spans(node: Node, box: Sequence[Span]) -> Sequence[Span]:
    """The first dimensions of a node's domain, cut to the points that write a box of its result."""
    if not isinstance(node.stage.op, ScatterOp):
        return box if isinstance(node.stage.op, ComputeOp) else ()
    definition = node.definition
    assert definition is not None
    cut = {
        place: span
        for n, (span, element) in enumerate(zip(box, definition.elements, strict=True))
        if (place := definition.axis_along(n)) is not None
        and (span.limits or not span.is_whole(element.extent))
    }
    first = definition.domain[: max(cut, default=-1) + 1]
    return [cut.get(place) or whole_span(each.extent) for place, each in enumerate(first)]


def _in_ring(spans: list[Span], node: Node, tensor: Tensor) -> list[Span]:
    """The storage of a wavefront's result, of which only the last rows may be read."""
    if isinstance(op := node.stage.op, WavefrontOp) and tensor in op.table.rings:
        place, count = op.table.rings[tensor]
        spans[place] = replace(spans[place], size=index_constant(count), folded=True)
    return spans


class Generator:
    def __init__(
        self, graph: Graph, arguments: Mapping[Tensor, Storage], sizes: Analyzer, target: Target
    ):
        self.graph, self.sizes, self.target = graph, sizes, target
        self.arguments, self.storages = arguments, dict(arguments)
        self.boxes: Boxes = {}
        self.check_bounds = True
        self.nests: dict[Node, Nest] = {}
        self.guards: dict[Node, Guards] = {}
        self.scans: dict[Node, ScanStorage] = {}
        self.depths: dict[Node | None, list[int]] = {None: [0]}
        self.partials: dict[Node, list[Storage]] = defaultdict(list)
        self.buffers: dict[Place, list[Buffer]] = defaultdict(list)
        self.loop_variables: set[Var] = set()
        self.probes: Mapping[Node, Statement] = {}  # each runs just before its node
        self.by_op = nodes_by_operation(graph)
        self.makers = {tensor: node for node in graph.nodes for tensor in node.outputs}
        # What each attached node would compute if nothing slid; kept only if something does.
        self.windows: dict[Node, Sequence[Span]] = {}
        self.any_slides = any(node.result.storage.slides for node in graph.nodes)
        self.shared_variables: dict[Node, list[Var]] = defaultdict(list)
        for node in graph.nodes:
            if node.host is not None:
                variables = self.shared_variables[node.host]
                leaves = node.host.stage.leaf_iter_vars[len(variables) : node.shared]
                variables += [Var(leaf.name) for leaf in leaves]

    # ------------------------------------------------------------------ readers first

    def plan(self, node: Node) -> None:
        # A copy that fills an argument has tensors of its own, but the same block.
        made = node.result.origin_op.output(0)
        spans: Sequence[Span] = spans_of(made, self.boxes if node.parent is None else {})
        outside, home = self.sizes, self._home(node)
        if isinstance(node.stage.op, ScanOp):
            self.scans[node] = ScanStorage(node, self.storages)
        if node.parent is not None:
            outside = self.guards[node.parent].contexts[node.level]
            if node in self.scans:
                self.scans[node].box = self._scan_box(node, node.parent, spans)
                spans = self.scans[node].cut(spans)
            elif node.starts is None:
                spans, home = self._attached_spans(node, node.parent, spans, home)
                spans = _confined(spans, self.boxes.get(made, {}))
        if node.starts is not None:
            spans = self.scans[node.starts].first_rows(spans)
        if node.is_stored_whole:
            check_disjoint(node, spans, self.nests, outside)
        if node in self.scans:
            self._shape_steps(node)
        if node.definition is not None:
            shared = self.shared_variables.get(node.host or node, [])[: node.shared or None]
            nest = self.nests[node] = self._nest(node, _domain_spans(node, spans), outside, shared)
            nest.box = spans
            nest.unroll_within_budgets(node.deepest_attachment)
            self.guards[node] = Guards(nest)
            self.loop_variables.update(loop.var for loop in nest.loops)
            self._check_depth(node)
        self._allocate(node, spans, home)

    def _shape_steps(self, scan: Node) -> None:
        self.scans[scan].shape_loops(self.target)

    def _nest(
        self, node: Node, spans: Sequence[Span], outside: Analyzer, shared: Sequence[Var]
    ) -> Nest:
        return Nest(node, spans, outside, shared)

    def _check_depth(self, node: Node) -> None:
        depths = self.depths[node] = []
        depth = self.depths[node.parent][node.level]
        for loop, guards in zip(
            [None, *self.nests[node].loops], self.guards[node].at, strict=False
        ):
            depth += bool(guards) if loop is None or not loop.emitted else 1
            depths.append(depth)
        if depth > MAXIMUM_DEPTH:
            reason = f"they would nest more than {MAXIMUM_DEPTH} deep"
            node.refuse(
                "have these loops", reason, "fuse loops, or attach further out", node.location
            )

    def _scan_box(self, scan: Node, parent: Node, whole: Sequence[Span]) -> dict[int, Span]:
        """What an attached scan's readers need along its independent dimensions."""
        if scan.scan is not None:
            return self._nested_box(scan, scan.scan, whole)
        check_read_levels(scan, self.nests[parent])
        analyzer, level = self.guards[parent].contexts[scan.level], scan.level
        regions = [
            read_region({result}, scan.inner_readers(), parent, level, self.nests, analyzer)
            for result in scan.outputs
        ]
        places = self.scans[scan].step.independent_dimensions()
        spans = [
            fit_span(
                union([region[place] for region in regions if region], analyzer),
                whole[place].count,
                analyzer,
                self.loop_variables,
            )
            for place in places
        ]
        spans = within_tensor(spans, [whole[place] for place in places], analyzer)
        pairs = zip(places, spans, strict=True)
        return {place: span for place, span in pairs if not span.is_whole(whole[place].count)}

    def _nested_box(self, scan: Node, outer: Node, whole: Sequence[Span]) -> dict[int, Span]:
        """What one step of a scan needs of another that runs inside it."""
        steps, time = self.scans[outer], self.nests[outer]
        if outer in scan.consumers:
            spans = steps.updated(scan, time, whole)
        else:
            analyzer, readers = self.guards[outer].contexts[scan.level], scan.consumers
            regions = [
                read_region({x}, readers, outer, scan.level, self._swept_nests(), analyzer)
                for x in scan.outputs
            ]
            spans = list(whole)
            for n, offsets in enumerate(steps.step.needs[scan.outputs[0]]):
                if offsets is not None:
                    needed = union([region[n] for region in regions if region], analyzer)
                    spans[n] = fit_span(needed, whole[n].count, analyzer, self.loop_variables)
            spans = steps.confine(scan, time, spans)
        box = {n: x for n, x in enumerate(spans) if x.limits or not x.is_whole(whole[n].count)}
        if not box.keys() <= set(self.scans[scan].step.independent_dimensions()):
            reason = "as its step is scheduled, its rows are not known to be independent"
            remedy = "leave out the caches and packs that mix the outer scan's axis with others"
            scan.refuse(f"run in a step of the scan {outer.name!r}", reason, remedy, scan.location)
        return box

    def _attached_spans(
        self, node: Node, parent: Node, whole: Sequence[Span], home: Place
    ) -> tuple[Sequence[Span], Place]:
        check_read_levels(node, self.nests[parent])
        analyzer = self.guards[parent].contexts[node.level]
        readers = [x for x in node.inner_readers() if not isinstance(x.stage.op, ScanOp)]

        def region(windows: Mapping[Node, Sequence[Span]] | None) -> list[Interval]:
            tensors, level = set(node.outputs), node.level
            return read_region(
                tensors, readers, parent, level, self._swept_nests(), analyzer, windows
            )

        def fit(box: Sequence[Interval]) -> list[Span]:
            pairs = zip(box, whole, strict=True)
            return [fit_span(x, span.count, analyzer, self.loop_variables) for x, span in pairs]

        if parent in node.consumers and isinstance(parent.stage.op, ScanOp):
            row = self.scans[parent].row(self.nests[parent])
            for bound in region(None)[parent.stage.op.dimension] if readers else ():
                if bound is None or not analyzer.can_prove(bound.equal(row)):
                    reason = "another stage reads a row of it other than the current one"
                    node.refuse("be a scan's update", reason, "read the state placeholder instead")
            return self.scans[parent].updated(node, self.nests[parent], whole), home
        if self.any_slides:
            self.windows[node] = fit(region(self.windows))
            if self._slides(node, parent):
                outside_loop = (parent, node.level - 1)
                spans = slide(self.windows[node], self.guards[parent], node.level)
                return spans, outside_loop if home == (parent, node.level) else home
        spans = within_tensor(fit(region(None)), whole, analyzer)
        if isinstance(node.stage.op, ScatterOp) and (definition := node.definition):
            spans = [
                whole[n] if definition.axis_along(n) is None else x for n, x in enumerate(spans)
            ]
        if node.scan is not None:
            spans = self.scans[node.scan].confine(node, self.nests[node.scan], spans)
        return spans, home

    def _swept_nests(self) -> Mapping[Node, Nest]:
        return self.nests

    def _slides(self, node: Node, parent: Node) -> bool:
        plan, loop = node.result.storage, self.nests[parent].loops[node.level - 1]
        if not plan.slides:
            return False
        if loop.kind in ("parallel", "vectorized") and loop.emitted:
            reason = f"that loop is {loop.kind}, so no iteration comes before another"
        elif node.scan is not None:
            reason = "it is part of a scan's step, so what it reads changes"
        else:
            return True
        if not plan.slide_is_hint:
            action = f"slide along axis {loop.axis.name!r} of {parent.name!r}"
            remedy = "split the loop, and attach the stage to its serial inner part"
            node.refuse(action, reason, remedy, plan.slide_location)
        return False

    def _home(self, node: Node) -> Place:
        """Where the node's storage is allocated."""
        site = node.result.storage.stored_at
        if site is None:
            return node.parent, node.level
        home = owner, level = locate(node, site, "store_at", self.by_op)
        action = "be stored " + (f"at axis {site.axis.name!r}" if site.axis else "at the root")
        if owner is not None and (owner is node or not is_inside(node, owner, level)):
            reason = "it is not computed inside that loop"
            node.refuse(action, reason, "compute_at that loop or one inside it", site.location)
        for outer, depth in enclosing(node):
            for loop in self.nests[outer].loops[level if outer is owner else 0 : depth]:
                if loop.kind in ("parallel", "vectorized") and loop.emitted:
                    reason = f"the {loop.kind} loop {loop.axis.name!r} would race on its storage"
                    node.refuse(action, reason, "store it inside that loop", site.location)
            if outer is owner:
                break
        return home

    def _allocate(self, node: Node, spans: Sequence[Span], home: Place) -> None:
        plan = node.result.storage

        def scratch(name: str, like: Tensor | Var, own: Sequence[Span], home: Place) -> Storage:
            storage = Storage(name, like.dtype, own, plan.layout, node.result.scope, self.sizes)
            if plan.alignments:
                storage.align(plan.alignments, self.sizes)
            self.buffers[home].insert(0, storage.buffer)
            return storage

        overwrites = self.graph.overwrites
        for tensor in reversed(node.outputs):
            if (patch := overwrites.patches.get(tensor)) is not None:
                whole = self.storages[overwrites.first(patch.whole)]
                self.storages[tensor] = whole.shifted(patch.origin)
            elif tensor not in self.storages and overwrites.first(tensor) in self.storages:
                self.storages[tensor] = self.storages[overwrites.first(tensor)]
            elif tensor not in self.storages:
                own = spans
                if node in self.scans:
                    own = self.scans[node].stored(tensor, self.target)
                elif node.is_stored_whole or not isinstance(node.stage.op, ComputeOp | ScatterOp):
                    own = _in_ring(spans_of(tensor, self.boxes), node, tensor)
                where = (None, 0) if node.is_stored_whole else home
                self.storages[tensor] = scratch(tensor.name, tensor, own, where)
            self.storages.setdefault(overwrites.first(tensor), self.storages[tensor])
        if isinstance(op := node.stage.op, ScanOp):
            for result, init, *parts in zip(
                node.outputs, op.init, op.update, op.state_placeholder, strict=True
            ):
                self.storages.update(dict.fromkeys(parts, self.storages[result]))
                self.storages[init] = self.scans[node].given(self.storages[result])
        nest = self.nests.get(node)
        if nest and node.epilogue and outer_reduce_loops(nest.loops, nest.barrier):
            variables = node.epilogue.variables
            # Partial results must not replace what the epilogue is yet to read.
            replaces = any(x in overwrites.bases or x in overwrites.patches for x in node.outputs)
            if replaces or [x.dtype for x in variables] != [x.dtype for x in node.outputs]:
                self.partials[node] = [scratch(x.name, x, spans, home) for x in variables]

    # ------------------------------------------------------------------ producers first

    def statement(self, check_bounds: bool) -> Statement:
        self.check_bounds = check_bounds
        for node in reversed(self.graph.nodes):
            self.plan(node)
        placed: dict[Place, list[Statement]] = defaultdict(list)
        outlines: dict[Node, Outline] = {}
        # The statements of each node at the root, in the order in which the last is made.
        roots: dict[Node, list[Statement]] = {}
        for node in self.graph.nodes:
            root = root_of(node)
            top = roots[root] = roots.pop(root, [])
            here = top if node.parent is None else placed[node.parent, node.level]
            if node in self.probes:
                here.append(self.probes[node])
            if node.definition is None:
                here.append(self._opaque(node, check_bounds))
                continue
            outline = outlines[node] = self._outline(node)
            for depth, level in enumerate(outline.levels):
                level.buffers = self.buffers.get((node, depth), [])
                level.producers[:0] = placed.pop((node, depth), [])
            if node.stage.loops.tensorization is not None:
                writer = Writer(self.guards[node], self.storages)
                outlines[node] = tensorize(outline, writer, self.nests, self.graph, check_bounds)
            if node.scan is None and not node.result.storage.slides:
                scratch = [tensor for tensor in node.outputs if tensor not in self.arguments]
                home = top if node.is_stored_whole else here
                home += [self.padding(self.storages[tensor], node) for tensor in scratch]
            host = node.host or node
            if all(each in outlines for each in (host, *host.guests)):
                here.append(only_if(self._needed(host), self._fold(host, outlines)))
        statements = (x for root in self.graph.overwrites.order or roots for x in roots[root])
        return scope(self.buffers[None, 0], statements, NOTHING)

    def _opaque(self, node: Node, check_bounds: bool) -> Statement:
        if not isinstance(op := node.stage.op, WavefrontOp):
            return self._loop(node) if node.step else self._extern(node, check_bounds)
        origin = Origin(node.name, op.request.location)
        rests = (rest_loops(each, self.storages, origin) for each in op.table.rests)
        copies = (self.elementwise(each, origin, False) for each in rests)
        return block([op.checks, *copies, self._wavefront(op, origin)])

    def _wavefront(self, op: WavefrontOp, origin: Origin) -> Statement:
        return strips(op.table, op.request, self.storages, self.target, origin)

    def _loop(self, node: Node) -> Statement:
        bases = self.graph.overwrites.bases
        read = {*self.arguments, *bases, *bases.values()}
        read.update(tensor for reader in node.consumers for tensor in reader.inputs())
        needed = [place for place, tensor in enumerate(node.outputs) if tensor in read]
        return self._iteration(node, needed).statement()

    def _iteration(self, node: Node, needed: Collection[int]) -> Iteration:
        return Iteration(self, node, needed)

    def step_statement(
        self, graph: Graph, storages: Mapping[Tensor, Storage], sizes: Analyzer, boxes: Boxes
    ) -> Statement:
        generator = type(self)(graph, storages, sizes, self.target)
        generator.boxes = boxes
        return generator.statement(self.check_bounds)

    def elementwise(self, nest: Statement, origin: Origin, may_use_threads: bool) -> Statement:
        """How to run perfectly nested loops that no stage has scheduled."""
        return in_vectors(nest, may_use_threads)

    def _needed(self, node: Node) -> Expr:
        """When to compute a node, such as a pack, that only a conditional reduction reads."""
        parent = node.parent
        if parent is None or node.consumers != [parent] or node.guests:
            return TRUE
        nest = self.nests[parent]
        if not is_conditional(nest) or not node.level <= nest.barrier < len(nest.loops):
            return TRUE
        if node.result.storage.slides or nest.lockstep_ranges() or is_read_early(node, nest):
            return TRUE
        return holds_inside(nest, node.level)

    def _extern(self, node: Node, check_bounds: bool) -> Statement:
        return extern_statement(node, self.storages, self.graph, check_bounds)

    def padding(self, storage: Storage, node: Node | None = None) -> Statement:
        """Fill the padding of a node's storage, or with no node that of an argument."""
        return fill_padding(storage)

    def _fold(self, host: Node, outlines: Mapping[Node, Outline]) -> Statement:
        return self._with_guests(host, outlines).fold()

    def _outline(self, node: Node) -> Outline:
        nest, writer = self.nests[node], Writer(self.guards[node], self.storages)
        if node.stage.loops.carries:
            return self._carried(node, writer)
        if nest.is_tiled:
            has_inner_stages = node.deepest_attachment > nest.barrier
            outline = tiled_outline(
                writer, self.partials[node], self.loop_variables, has_inner_stages
            )
        else:
            outline = direct_outline(writer)
        for tensor, axis, offset, spread in node.stage.loops.prefetches:
            level = max(nest.leaves[axis]) + 1
            inner = level if spread is None else max(level, max(nest.leaves[spread]) + 1)
            outline.levels[inner].producers.append(
                self._prefetch(node, tensor, level, offset, inner)
            )
        return outline

    def _carried(self, node: Node, writer: Writer) -> Outline:
        read = {*self.arguments, *self.graph.overwrites.bases.values()}
        read.update(tensor for reader in node.consumers for tensor in reader.inputs())
        return carried_outline(writer, self.target, self.loop_variables, set(node.outputs) - read)

    def _with_guests(self, host: Node, outlines: Mapping[Node, Outline]) -> Outline:
        outline = outlines[host]
        for guest in sorted(host.guests, key=lambda each: -each.shared):
            assert guest.stage.loops.companion is not None
            for own, its in zip(outlines[guest].loops[: guest.shared], outline.loops, strict=False):
                if own.kind != its.kind and {own.kind, its.kind} != {"serial", "unrolled"}:
                    reason = f"{own.axis.name!r} is {own.kind} but {its.axis.name!r} is {its.kind}"
                elif own.extent.reads_memory or its.extent.reads_memory:
                    reason = "the extent of a shared loop depends on data"
                elif own.kind == "vectorized" and (own.reduces or its.reduces):
                    reason = "a vectorized reduce loop cannot be shared"
                else:
                    continue
                remedy = "share fewer loops, or annotate both alike"
                location = guest.stage.loops.companion.location
                guest.refuse(f"compute_with {host.name!r}", reason, remedy, location)
            outline = share_loops(outline, outlines[guest], guest.shared)
        return outline

    def _inside(self, node: Node, level: int) -> list[Node]:
        """`node`, and all that runs inside its first `level` loops, in the order of the graph."""
        found = [each for each in node.attached if each.level >= level]
        for each in found:
            found += each.attached
        return sorted([*found, node], key=lambda each: each.turn)

    def _prefetch(
        self, node: Node, tensor: Tensor, level: int, offset: int, inner: int
    ) -> Statement:
        """Nothing if the tensor is inlined, or is stored or read only somewhere else."""
        nest = self.nests[node]
        analyzer = self.guards[node].contexts[level]
        is_own = tensor.op in (node.stage.origin_op, node.result.origin_op)
        storage = self.storages.get(node.outputs[0] if is_own else tensor)
        if storage is None:
            return NOTHING
        maker = self.makers.get(tensor, node)
        if maker is not node and maker.parent is not None:
            if not is_inside(node, maker.parent, maker.level):
                return NOTHING
            if maker.parent is node and maker.level >= level:
                return NOTHING
        if is_own and nest.definition.values:
            values, ranges = nest.sweep(level)
            box = footprint(nest.definition.write_index, ranges, analyzer, values)
        else:
            readers = [x for x in reversed(self._inside(node, level)) if tensor in set(x.inputs())]
            box = read_region({tensor}, readers, node, level, self.nests, analyzer)
        if not box:
            return NOTHING
        if inner > level:
            line, loops = self.target.cache_line_bytes, nest.loops[level:inner]
            return prefetch_share(storage, box, offset, loops, line, is_own, analyzer)
        var = nest.loops[level - 1].var
        later = {var: var + offset}
        ahead = [
            Interval(*(None if x is None else substitute(x, later) for x in ends)) for ends in box
        ]
        return prefetch_box(storage, ahead, self.target.cache_line_bytes, is_own, var, analyzer)

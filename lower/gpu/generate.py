"""From a graph of stages to kernels, and the host's loops around them.

Each stage that is not attached to another is one kernel. Guarantees that:

- every element of shared or global memory has one thread that writes it;
- a shared stage covers what all the threads of the block read, and a local one what its own
  thread reads. A stage whose threads each compute a part of it is shared, whatever it was called;
- all the threads of a block reach each stage that they work on together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ...ir.arith.analyzer import Analyzer
from ...ir.arith.interval import Interval, relax
from ...ir.buffer import Buffer
from ...ir.expr import ZERO, Expr, Var
from ...ir.operation import ScanOp
from ...ir.operators import all_of
from ...ir.statement import NOTHING, Origin, Statement, block
from ...ir.target import Target
from ...ir.tensor import IterVar, Tensor
from ...schedule.binding import is_virtual
from ..stages.generate import Generator
from ..stages.graph import Graph, Node, enclosing
from ..stages.guards import Guard, guarded
from ..stages.iterations import Iteration
from ..stages.levels import Outline, only_if
from ..stages.nest import Nest, zero_based
from ..stages.placement import Place
from ..stages.regions import check_read_levels, read_region
from ..stages.spans import Span, fit_span
from ..stages.statements import direct_outline, fill_padding
from ..stages.storage import Element, Storage
from ..stages.tiles import tiled_outline
from ..wavefronts.diagonals import diagonals
from ..wavefronts.nodes import WavefrontOp
from .all_reduce import all_reduce
from .double_buffer import double_buffer
from .externs import extern_kernels
from .fragments import with_fragments
from .fuse_steps import fuse_steps
from .grid import BLOCK_TAGS, THREAD_TAGS, Grid, spread
from .launches import thread_for_each_element
from .limits import unbound_stage
from .place_barriers import place_barriers
from .statements import Barrier
from .thread_loops import ThreadIteration
from .thread_nest import ThreadNest, bindings
from .virtual_threads import interleave_virtual_threads
from .writer import ThreadWriter


def _is_scan(node: Node | None) -> bool:
    return node is not None and isinstance(node.stage.op, ScanOp)


def _origin(node: Node) -> Origin:
    return Origin(node.name, node.stage.origin_op.location)


def _thread_tags(node: Node, iter_type: int) -> list[str]:
    tags = bindings(node).items()
    return [tag for axis, tag in tags if tag in THREAD_TAGS and axis.iter_type == iter_type]


def _is_inside_threads(node: Node) -> bool:
    return any(bindings(each) for each in (node, *(outer for outer, _ in enclosing(node))))


def _attached_scope(node: Node) -> str:
    declared = node.result.scope.partition(".")[0]
    if declared in ("shared", "warp") or _thread_tags(node, IterVar.DataPar):
        return "shared"
    if declared in ("local", "wmma") or _thread_tags(node, IterVar.CommReduce):
        return "local"
    around = (
        bindings(outer).get(axis, "")
        for outer, depth in enclosing(node)
        for axis in outer.stage.leaf_iter_vars[:depth]
    )
    return "local" if any(tag in THREAD_TAGS or is_virtual(tag) for tag in around) else "shared"


class KernelGenerator(Generator):
    def __init__(
        self, graph: Graph, arguments: Mapping[Tensor, Storage], sizes: Analyzer, target: Target
    ):
        for node in graph.nodes:
            if _is_scan(node) and node.parent is not node.scan:
                reason = "on a GPU the host runs a scan's steps"
                node.refuse("be attached", reason, "use compute_root", node.location)
            is_scratch = not all(tensor in arguments for tensor in node.outputs)
            if node.is_stored_whole and (is_scratch or _is_inside_threads(node)):
                reason = "it is needed outside that loop, and on a GPU only a kernel stores it"
                node.refuse("be attached", reason, "use compute_root", node.location)
            if node.is_copy or (node.stage.storage.inlined and not bindings(node)):
                thread_for_each_element(node)  # it is stored, although it has no loops of its own
        super().__init__(graph, arguments, sizes, target)
        self.thread_nests: dict[Node, ThreadNest] = {}
        self.grids: dict[Node, Grid] = {}
        self.scopes: dict[Node, str] = {}
        # The hardware indices whose ranges each node's contexts know.
        self.known: dict[Node | None, set[str]] = defaultdict(set)
        self.virtual: set[Var] = set()
        self.filled: set[Buffer] = set()
        self.copies: dict[Buffer, int] = {}
        # The innermost level of each node that all the threads of a block must reach.
        self.meeting: dict[Node, int] = {}
        self.is_bound: set[Node | None] = set()
        for node in graph.nodes:
            self._place_in_kernel(node)

    def _place_in_kernel(self, node: Node) -> None:
        tags = bindings(node)
        if not all(map(is_virtual, tags.values())) or node in self.is_bound:
            self.is_bound.update((node, node.parent))
        if node.parent is None or _is_scan(node.parent):
            self.scopes[node] = "global"
            return
        for axis, tag in tags.items():
            if tag in BLOCK_TAGS:
                reason = f"it is computed inside {node.parent.name!r}, and so by one block"
                action, location = (
                    f"bind {axis.name!r} to {tag}",
                    node.stage.loops.threads[axis][1],
                )
                node.refuse(action, reason, "use compute_root, or bind it to threadIdx", location)
        self.scopes[node] = _attached_scope(node)
        uses_threads = any(tag in THREAD_TAGS for tag in tags.values())
        if self.scopes[node] == "shared" or uses_threads or node in self.meeting:
            self.meeting[node.parent] = max(self.meeting.get(node.parent, 0), node.level)

    # ------------------------------------------------------------------ readers first

    def plan(self, node: Node) -> None:
        is_root = self.scopes[node] == "global"
        if node.parent is None or is_root:
            self.grids[node] = Grid(_origin(node))
        else:
            self.grids[node] = self.grids[node.parent]
        super().plan(node)
        if (nest := self.thread_nests.get(node)) is None:
            return
        self.virtual.update(loop.var for loop in nest.loops if loop.kind == "vthread")
        if nest.reduces_across_threads:
            self.meeting[node] = max(self.meeting.get(node, 0), nest.barrier)
        if (fragments := node.stage.loops.fragments) and self.target.has_tensor_cores:
            level = len(nest.loops) - len(fragments.loops)
            self.meeting[node] = max(self.meeting.get(node, 0), level)
        if node in self.meeting:
            self._forget_divergent_guards(node, nest)
        is_unbound = is_root and node not in self.is_bound and not node.stage.storage.inlined
        if is_unbound and any(loop.emitted for loop in nest.loops):
            self.graph.faults.append(unbound_stage(_origin(node)))

    def _with_threads(self, node: Node, analyzer: Analyzer) -> Analyzer:
        grid = self.grids[node]
        for tag in grid.variables:
            if tag not in self.known[node.parent]:
                analyzer = grid.enter(analyzer, tag)
        return analyzer

    def _shape_steps(self, scan: Node) -> None:
        """Each step is a launch, which has neither a cache nor registers to keep."""

    def _nest(
        self, node: Node, spans: Sequence[Span], outside: Analyzer, shared: Sequence[Var]
    ) -> Nest:
        if _is_scan(node):
            scan = Nest(node, spans, outside, ())
            scan.loops = [replace(loop, kind="serial") for loop in scan.loops]
            return scan
        grid, outside = self.grids[node], self._with_threads(node, outside)
        nest = self.thread_nests[node] = ThreadNest(node, spans, outside, grid, self.loop_variables)
        self.known[node] = set(grid.variables)
        return nest

    def _diverges(self, node: Node, expr: Expr) -> bool:
        varying = self.virtual.union(self.grids[node].threads.values())
        return not varying.isdisjoint(expr.variables)

    def _is_deferred(self, node: Node, guard: Guard) -> bool:
        return guard.condition.reads_memory or self._diverges(node, guard.condition)

    def _forget_divergent_guards(self, node: Node, nest: Nest) -> None:
        """The stages that are attached down to the meeting level run outside such guards."""
        guards, context = self.guards[node], nest.outside
        for level in range(self.meeting[node] + 1):
            loop = nest.loops[level - 1] if level else None
            if loop is not None and loop.emitted:
                if self._diverges(node, loop.extent):
                    node.refuse(
                        f"have its threads work together inside axis {loop.axis.name!r}",
                        f"the extent `{loop.extent}` differs between them",
                        "attach shared stages outside that loop, or make them local",
                        node.stage.origin_op.location,
                    )
                context = context.with_range(loop.var, ZERO, loop.extent)
            for guard in guards.at[level]:
                is_padded = nest.is_tiled and level > nest.barrier and not guard.reduces
                if not (is_padded or self._is_deferred(node, guard)):
                    context = context.assuming(guard.condition)
            guards.contexts[level] = context

    def _attached_spans(
        self, node: Node, parent: Node, whole: Sequence[Span], home: Place
    ) -> tuple[Sequence[Span], Place]:
        if _is_scan(parent):
            return super()._attached_spans(node, parent, whole, home)
        check_read_levels(node, self.nests[parent])
        spans = self._spans(node, parent, whole)
        threads = self.grids[node].threads
        teams = {threads[x] for x in _thread_tags(node, IterVar.CommReduce) if x in threads}
        if any(teams & (span.origin.variables | span.count.variables) for span in spans):
            # Threads that reduce together must agree on the element, so each needs the others'.
            self.scopes[node] = "shared"
            spans = self._spans(node, parent, whole)
        return spans, home

    def _spans(self, node: Node, parent: Node, whole: Sequence[Span]) -> list[Span]:
        analyzer = self._with_threads(node, self.guards[parent].contexts[node.level])
        is_shared, grid = self.scopes[node] == "shared", self.grids[node]
        around = {x for reader in node.consumers for x, _ in enclosing(reader) if not _is_scan(x)}
        nests = {x: self.thread_nests[x] for x in (*node.consumers, *around)}
        if is_shared:
            nests = {x: nest.across_threads for x, nest in nests.items()}
        box = read_region(set(node.outputs), node.consumers, parent, node.level, nests, analyzer)
        if is_shared:
            ranges = {var: zero_based(grid.widths[tag]) for tag, var in grid.threads.items()}
            for outer, depth in enclosing(node):
                loops = self.nests[outer].loops[:depth]
                ranges |= {x.var: zero_based(x.extent) for x in loops if x.kind == "vthread"}
            box = [
                Interval(
                    None if low is None else relax(low, ranges, analyzer).low,
                    None if high is None else relax(high, ranges, analyzer).high,
                )
                for low, high in box
            ]
        pairs = zip(box, whole, strict=True)
        return [fit_span(x, span.count, analyzer, self.loop_variables) for x, span in pairs]

    def _swept_nests(self) -> Mapping[Node, Nest]:
        """A part of a scan's step is a kernel of its own, and feeds all the threads of others."""
        return self.nests | {node: nest.across_grid for node, nest in self.thread_nests.items()}

    def _slides(self, node: Node, parent: Node) -> bool:
        return False

    def _home(self, node: Node) -> Place:
        """A kernel's memory is set aside once, so `store_at` has nothing to gain."""
        return node.parent, node.level

    def _allocate(self, node: Node, spans: Sequence[Span], home: Place) -> None:
        earlier = set(self.buffers[home])
        super()._allocate(node, spans, home)
        nest = self.thread_nests.get(node)
        for buffer in self.buffers[home]:
            if buffer not in earlier:
                buffer.scope = self.scopes[node]
                if nest is not None and nest.fills_box:
                    self.filled.add(buffer)
                if buffer.scope == "shared" and node.result.storage.copies > 1:
                    self.copies[buffer] = node.result.storage.copies

    # ------------------------------------------------------------------ producers first

    def _extern(self, node: Node, check_bounds: bool) -> Statement:
        return extern_kernels(super()._extern(node, check_bounds), _origin(node))

    def _iteration(self, node: Node, needed: Collection[int]) -> Iteration:
        is_on_host = node.stage.loops.blocks is None
        return (Iteration if is_on_host else ThreadIteration)(self, node, needed)

    def _wavefront(self, op: WavefrontOp, origin: Origin) -> Statement:
        return diagonals(op.table, self.storages, origin, lambda nest: spread(nest, origin))

    def elementwise(self, nest: Statement, origin: Origin, may_use_threads: bool) -> Statement:
        return spread(nest, origin)

    def _is_first_thread(self, node: Node, tags: Sequence[str] = THREAD_TAGS) -> Expr:
        """True in one of the threads that differ only in `tags` and would write the same memory."""
        threads = {} if self.scopes[node] == "local" else self.grids[node].threads
        return all_of(var.equal(ZERO) for tag, var in threads.items() if tag in tags)

    def padding(self, storage: Storage, node: Node | None = None) -> Statement:
        loops = fill_padding(storage)
        if node is None or self.scopes[node] == "global":
            return spread(loops, Origin(storage.buffer.name, None))
        return loops if loops is NOTHING else only_if(self._is_first_thread(node), loops)

    def _outline(self, node: Node) -> Outline:
        writer = ThreadWriter(self.guards[node], self.storages, self.filled)
        if (nest := self.thread_nests.get(node)) is None:
            return writer.outline(writer.guards.at, NOTHING)
        if node.scan is not None and node.parent is not node.scan:
            for scan in (outer for outer, _ in enclosing(node) if outer in self.scans):
                op, row = self.scans[scan].op, self.scans[scan].row(self.nests[scan])
                writer.steps |= dict.fromkeys(op.state_placeholder, (op, row))
        if node.stage.loops.carries:
            return self._carried(node, writer)
        if not nest.is_tiled:
            return direct_outline(writer)

        def across_threads(own: Sequence[Element]) -> Statement:
            assert nest.definition.reducer is not None
            tags = [loop.tag for loop in nest.shared_reduce_loops.values()]
            warp, to_all = self.target.thread_warp_size, self.scopes[node] == "local"
            return all_reduce(own, nest.definition.reducer, nest.grid, tags, warp, to_all)

        inputs = [self.storages[tensor].buffer for tensor in node.inputs()]
        outline = tiled_outline(
            writer,
            self.partials[node],
            self.loop_variables,
            node.deepest_attachment > nest.barrier,
            may_pad=self.filled.issuperset(inputs),
            across_threads=across_threads if nest.reduces_across_threads else None,
        )
        for tile in outline.levels[nest.barrier].tiles:
            tile.scope = "local"
        if node.stage.loops.fragments and self.target.has_tensor_cores:
            return with_fragments(outline, nest, writer.guards.contexts, self.filled)
        return outline

    def _fold(self, host: Node, outlines: Mapping[Node, Outline]) -> Statement:
        node, outline = host, outlines[host]
        if (nest := self.thread_nests.get(node)) is None:
            loops = outline.fold()
            is_fused = node.stage.loops.keeps_threads and node in self.scans
            return fuse_steps(loops, self.scans[node].op.dimension) if is_fused else loops
        if node.stage.storage.inlined and node not in self.is_bound:
            # It has loops only because it is an argument too, so nobody has scheduled them.
            return spread(outline.fold(), _origin(node))
        start: Statement = NOTHING
        scope = self.scopes[node]
        if nest.initializes_apart and nest.definition.initial and scope != "local":
            start = outline.levels[0].before.pop(0)
        body = self._guard_threads(node, nest, outline).fold()
        if scope != "global":
            first = only_if(self._is_first_thread(node), start)
            return body if start is NOTHING else block([first, Barrier(), body])
        body = double_buffer(interleave_virtual_threads(body), self.copies)
        return block([spread(start, _origin(node)), nest.grid.around(place_barriers(body))])

    def _guard_threads(self, node: Node, nest: ThreadNest, outline: Outline) -> Outline:
        """Keep all threads but one off each element, and let all reach the meeting level."""
        used = [
            loop.tag for loop in nest.bound_loops(THREAD_TAGS).values() if loop.lane is not ZERO
        ]
        is_owner = self._is_first_thread(node, [tag for tag in THREAD_TAGS if tag not in used])
        pending = [Guard(is_owner, 0, False)] if is_owner.variables else []
        if node not in self.meeting:
            outline.levels[0].guards[:0] = pending
            return outline
        meeting = self.meeting[node]
        for depth, level in enumerate(outline.levels[: meeting + 1]):
            pending += [guard for guard in level.guards if self._is_deferred(node, guard)]
            level.guards = [guard for guard in level.guards if guard not in pending]
            if nest.reduces_across_threads and depth == nest.barrier:
                tags = [loop.tag for loop in nest.shared_reduce_loops.values()]
                write_back = only_if(self._is_first_thread(node, tags), level.after[-1])
                level.after[-1] = guarded(pending, write_back)
            else:
                level.before = [guarded(pending, each) for each in level.before]
                level.after = [guarded(pending, each) for each in level.after]
        rest = outline.body
        if meeting < len(outline.loops):
            rest = outline.loops[meeting].around(outline.fold(meeting + 1))
        loops, levels = outline.loops[:meeting], outline.levels[: meeting + 1]
        return Outline(loops, levels, guarded(pending, rest))

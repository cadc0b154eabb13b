"""Putting a tensor intrinsic's statements in place of a node's inner loops.

Requires the node's ordinary outline. Guarantees that the intrinsic runs only on whole tiles that
its buffers describe; every other tile keeps the ordinary loops.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...ir.arith.analyzer import Analyzer
from ...ir.arith.interval import holds_everywhere
from ...ir.buffer import Buffer
from ...ir.errors import BoundsError
from ...ir.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Address,
    Apply,
    Expr,
    Load,
    Var,
    broadcast,
    index_constant,
    operator_of,
)
from ...ir.indexing import normalize_statement, to_index
from ...ir.operation import ExternOp
from ...ir.operators import all_of
from ...ir.statement import (
    NOTHING,
    If,
    Statement,
    Store,
    all_expressions,
    block,
    buffers_used,
    map_children,
    map_expressions,
)
from ...ir.tensor import Tensor
from ...ir.traverse import rebuild, substitute, transform
from ...schedule.relations import Split
from ...schedule.tensorizing import Tensorization
from ..legality import check_concurrent_loops
from ..loop_tools import replace_buffers, substitute_statement
from ..memory_safety import check_statement
from .graph import Graph, Node, enclosing
from .intrinsic_match import Match, Window
from .levels import Level, Outline
from .nest import Nest
from .statements import Writer
from .storage import write


def tensorize(
    outline: Outline, writer: Writer, nests: Mapping[Node, Nest], graph: Graph, check_bounds: bool
) -> Outline:
    """`outline`, cut off at the node's tensorized loop."""
    nest, request = writer.nest, writer.nest.stage.loops.tensorization
    assert request is not None
    level = min(nest.leaves[request.axis])
    _check_surroundings(nest, request, level)
    if writer.guards.contexts[-1].is_impossible:
        return outline  # there is no tile, and in an empty loop anything could be proved
    around = [nest, *(nests[outer] for outer, _ in enclosing(nest.node))]
    factors = [factor for each in around for factor in _clamped_factors(each)]
    match = Match(writer, request, level, _spatial_context(writer, level), factors)
    parts = _Parts(match, graph, check_bounds)
    if match.is_always_partial:
        return outline
    intrinsic, here = request.intrinsic, outline.levels[level]
    body = intrinsic.body if match.starts_alike else None
    outer = [loop for loop in nest.loops[:level] if loop.reduces]
    levels = [*outline.levels[:level], Level(here.guards, here.buffers, here.producers)]
    inside = Outline(outline.loops[level:], [Level(), *outline.levels[level + 1 :]], outline.body)
    ordinary, whole = inside.fold(), parts.is_whole(reduce_too=True)

    def if_whole(condition: Expr, taken: Statement, otherwise: Statement) -> Statement:
        return taken if condition is TRUE else If(condition, taken, otherwise, likely=True)

    has_steps = any(loop.emitted for loop in outer)
    if body is not None and not has_steps and not (outer and intrinsic.reduce_update):
        tile = if_whole(whole, parts.bind(body), block([*here.before, ordinary]))
        return Outline(outline.loops[:level], levels, tile)
    if intrinsic.reduce_update is None or nest.definition.reducer is None:
        reason = "the stage's reduction starts from another value than the intrinsic's"
        if has_steps or match.starts_alike:
            reason = f"{outer[0].axis.name!r} reduces outside it" if outer else "it has no body"
        match.refuse(reason, "give the intrinsic all of (body, reset, update)")
    step = parts.bind(intrinsic.reduce_update)
    targets = writer.targets(writer.resolve(nest.definition.write_index))
    start = write(targets, writer.resolve(nest.definition.initial))
    start = writer.guards.spatial_nest(start, outermost=level)
    if (reset := parts.usable_reset({loop.var for loop in outer})) is not None:
        start = if_whole(parts.is_whole(reduce_too=False), reset, start)
    elif body is not None and intrinsic.reduce_init is None:
        # The ordinary initialisation stays, for a first tile that is partial or never comes.
        step = If(all_of(loop.position.equal(ZERO) for loop in outer), parts.bind(body), step)
    first = min(nest.barrier, level)
    levels[first].before = [writer.guards.spatial_nest(start, first, innermost=level)]
    return Outline(outline.loops[:level], levels, if_whole(whole, step, ordinary))


def _check_surroundings(nest: Nest, request: Tensorization, level: int) -> None:
    node = nest.node
    inner = [x for x in node.attached if x.level > level]
    sharing = [x for x in (node, *node.guests) if x.shared > level]
    vectors = [x for x in nest.loops[:level] if x.kind == "vectorized" and x.emitted]
    if inner:
        reason, remedy = f"{inner[0].name!r} is computed inside it", "attach that stage outside"
    elif sharing:
        reason, remedy = "compute_with shares that loop", "share only the loops outside it"
    elif vectors:
        reason, remedy = f"{vectors[0].axis.name!r} is vectorized outside it", "do not vectorize it"
    elif nest.is_tiled:
        reason = "the stage accumulates in a tile, for cache_write at or a vectorized reduce axis"
        remedy = "tensorize a stage made by cache_write without `at`"
    elif nest.initializes_apart:
        reason, remedy = "a loop fuses a spatial axis with a reduce axis", "fuse axes of one kind"
    else:
        return
    action = f"tensorize axis {request.axis.name!r} with {request.intrinsic.name!r}"
    node.refuse(action, reason, remedy, request.location)


def _clamped_factors(nest: Nest) -> list[Expr]:
    splits = (each for each in nest.stage.relations if isinstance(each, Split))
    return [
        x.factor for x in splits if x.factor is not None and nest.extents[x.inner] is not x.factor
    ]


def _spatial_context(writer: Writer, level: int) -> Analyzer:
    """What holds at `level` even where the reduce loops are left out."""
    nest = writer.nest
    analyzer = writer.guards.contexts[min(level, nest.barrier)]
    for loop in nest.loops[nest.barrier : level]:
        if loop.emitted and not loop.reduces:
            analyzer = analyzer.with_range(loop.var, ZERO, loop.extent)
    return analyzer


class _Parts:
    """The intrinsic's statements over the stage's own storage, and when they may run."""

    def __init__(self, match: Match, graph: Graph, check_bounds: bool):
        self.match, self.graph, self.check_bounds = match, graph, check_bounds
        intrinsic = self.intrinsic = match.intrinsic
        # Each declared buffer with its variables replaced, and where it lies.
        self.views: dict[Buffer, Buffer] = {}
        self.windows: dict[Buffer, Window] = {}
        # Whether the inputs' offsets are multiples of their offset_factor, and the outputs'.
        self.aligned: tuple[list[Expr], list[Expr]] = ([], [])
        tensors = [*intrinsic.inputs, *intrinsic.op.outputs]
        for tensor, declared in zip(tensors, intrinsic.buffers, strict=True):
            self._lay_out(tensor, declared)

    def _lay_out(self, tensor: Tensor, declared: Buffer) -> None:
        match = self.match
        if (window := match.windows.get(tensor)) is None:
            match.refuse(f"its bounds read {tensor.name!r}", "give the intrinsic fixed bounds")
        shape = tuple(substitute(to_index(extent), match.values) for extent in tensor.shape)
        real = window.buffer.element_strides()
        compact = Buffer("", tensor.dtype, shape).element_strides()
        strides = []
        for place, dimension in enumerate(window.dimensions):
            stride = (
                compact[place] if dimension is None else match.spatial.simplify(real[dimension])
            )
            wanted = declared.strides[place] if declared.strides else compact[place]
            fits = match.bind(wanted, stride) if declared.strides else match.equal(wanted, stride)
            if not fits and shape[place] is not ONE and not match.is_always_partial:
                match.refuse(
                    f"dimension {place} of its buffer {declared.name!r} has the stride `{wanted}`, "
                    f"but the tile of {window.buffer.name!r} has `{stride}`",
                    "declare that stride as a te.var in decl_buffer, or copy with cache_read",
                )
            strides.append(stride)
        for given, extent in zip(declared.shape, shape, strict=True):
            if isinstance(given, Var):
                match.bind(given, extent)
        offset = match.spatial.simplify(_flat(window.buffer, window.origin))
        if isinstance(declared.elem_offset, Var) and not match.bind(declared.elem_offset, offset):
            reason = f"its buffer {declared.name!r} shares its offset `{declared.elem_offset}`"
            match.refuse(reason, "give each buffer an offset of its own")
        if (factor := getattr(declared, "offset_factor", 0)) > 1:
            aligned = match.spatial.simplify((offset % index_constant(factor)).equal(ZERO))
            if aligned is FALSE:
                match.refuse(
                    f"its buffer {declared.name!r} must start at a multiple of {factor} elements, "
                    f"but the tile of {window.buffer.name!r} starts at `{offset}`",
                    "declare the buffer with offset_factor=1",
                )
            self.aligned[tensor.op is self.intrinsic.op].append(aligned)
        kept = tuple(strides) if declared.strides else ()
        view = self.views[declared] = Buffer(declared.name, declared.dtype, shape, strides=kept)
        self.windows[view] = window

    def is_whole(self, reduce_too: bool) -> Expr:
        """Whether the tile is whole; or, for a reset, whether its spatial part is."""
        match = self.match
        nest, level, guards = match.nest, match.level, match.writer.guards
        conditions = [*self.aligned[1], *(extent >= ONE for extent in match.extents[0])]
        if reduce_too:
            conditions += [*self.aligned[0], *(extent >= ONE for extent in match.extents[1])]
        analyzer = guards.contexts[level] if reduce_too else _spatial_context(match.writer, level)
        for guard in (each for inner in guards.at[level + 1 :] for each in inner):
            # The intrinsic covers an axis that is split inside it exactly, whatever the factor.
            is_own = guard.split is not None and min(nest.leaves[guard.split.parent]) >= level
            if not is_own and (reduce_too or not guard.reduces):
                if guard.condition.reads_memory:
                    match.refuse("the extent of the tile depends on data", "tensorize further in")
                conditions.append(
                    holds_everywhere(guard.condition, nest.loop_ranges(level), analyzer)
                )
        return analyzer.simplify(all_of(conditions))

    def usable_reset(self, reduce_variables: set[Var]) -> Statement | None:
        """The reset, unless it needs something that exists only inside the reduce loops."""
        reset = self.intrinsic.reduce_init
        inputs = self.intrinsic.buffers[: len(self.intrinsic.inputs)]
        if reset is None or not self.match.starts_alike or buffers_used(reset).keys() & inputs:
            return None
        bound = self.bind(reset)
        outputs = {
            self.windows[self.views[x]].buffer for x in self.intrinsic.buffers[len(inputs) :]
        }
        used = {var for expr in all_expressions(bound) for var in expr.variables}
        stored = {storage.buffer for storage in self.match.writer.storages.values()} - outputs
        return None if used & reduce_variables or buffers_used(bound).keys() & stored else bound

    def bind(self, statement: Statement) -> Statement:
        body = replace_buffers(normalize_statement(statement), self.views)
        body = substitute_statement(body, self.match.values)
        # Its loads and stores are checked as an extern's are; its calls are trusted.
        op = ExternOp(self.intrinsic.name, (), (), (), NOTHING)
        op.location = self.intrinsic.op.location
        check_concurrent_loops(op, body)
        try:
            body, checks = check_statement(op, body, self.check_bounds)
        except BoundsError as error:
            self.graph.faults.append(error)
        else:
            body = block([*checks, body])
        return _move_accesses(body, self.windows)


def _flat(buffer: Buffer, indices: Sequence[Expr]) -> Expr:
    terms = (
        index * stride for index, stride in zip(indices, buffer.element_strides(), strict=True)
    )
    return sum(terms, start=ZERO)


def _moved(view: Buffer, window: Window, indices: Sequence[Expr]) -> tuple[Expr, ...]:
    """The indices in the window's buffer of an access to `view`."""
    if len(indices) == len(view.shape) and all(index.dtype.lanes == 1 for index in indices):
        moved = list(window.origin)
        for dimension, index in zip(window.dimensions, indices, strict=True):
            if dimension is not None:
                moved[dimension] = moved[dimension] + index
        return tuple(moved)
    (index,) = indices
    start = _flat(window.buffer, window.origin)
    scale = view.strides[0] if len(view.strides) == 1 else ONE
    if operator_of(index) == "ramp":
        base, step = index.operands
        return (Apply("ramp", index.dtype, start + base * scale, step * scale),)
    lanes = index.dtype.lanes
    return (broadcast(start, lanes) + index * broadcast(scale, lanes),)


def _move_accesses(root: Statement, windows: Mapping[Buffer, Window]) -> Statement:
    def visit_node(node: Expr, operands: Sequence[Expr]) -> Expr:
        if not isinstance(node, Load | Address) or (window := windows.get(node.buffer)) is None:
            return rebuild(node, operands)
        if isinstance(node, Load):
            return Load(window.buffer, _moved(node.buffer, window, operands[:-1]), operands[-1])
        offset = _flat(window.buffer, window.origin) + operands[0]
        return Address(window.buffer, offset, None if node.shape is None else operands[1:])

    def visit(statement: Statement) -> Statement:
        if isinstance(statement, Store) and (window := windows.get(statement.buffer)) is not None:
            indices = _moved(statement.buffer, window, statement.indices)
            return Store(window.buffer, indices, statement.value, statement.mask)
        return map_children(statement, visit)

    return visit(map_expressions(root, lambda exprs: transform(exprs, visit_node)))

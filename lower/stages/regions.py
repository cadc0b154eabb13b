"""Region inference: the box of a tensor that the loops inside one place read."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from ...ir.arith.analyzer import Analyzer
from ...ir.arith.interval import Interval, relax, union
from ...ir.dtype import INDEX
from ...ir.expr import ONE, ZERO, Const, Expr, TensorLoad, Var, operator_of
from ...ir.operators import binary, select
from ...ir.tensor import Tensor
from ...ir.traverse import memory_nodes, post_order, rebuild, substitute_all, transform
from .graph import Node, enclosing
from .nest import Nest
from .spans import Span

# Computing a shorter row whole, in loops of constant extent, costs less than finding its ends.
_SHORTEST_LONG_ROW = 64


def _loads(exprs: Iterable[Expr], tensors: Collection[Tensor]) -> list[TensorLoad]:
    return [x for x in memory_nodes(exprs) if isinstance(x, TensorLoad) and x.tensor in tensors]


def _early_reads(nest: Nest) -> Iterator[tuple[Sequence[Expr], int, str]]:
    """The expressions that are evaluated outside some loops, with their level and their role."""
    yield nest.definition.initial, nest.barrier, "the initial value"
    if nest.node.epilogue is not None:
        yield nest.node.epilogue.values, nest.barrier, "the epilogue"
    for each in nest.domain:
        role = f"the bounds of {each.axis.name!r}"
        yield (each.start, each.extent), min(nest.leaves[each.axis]), role


def is_read_early(node: Node, parent: Nest) -> bool:
    """Whether `parent` reads the node anywhere but in the update of its reduction."""
    return any(_loads(exprs, set(node.outputs)) for exprs, _, _ in _early_reads(parent))


def check_read_levels(node: Node, parent: Nest) -> None:
    """Refuse an attachment inside a loop if the parent reads the node before that loop."""
    for exprs, level, role in _early_reads(parent):
        if node.level > level and _loads(exprs, set(node.outputs)):
            node.refuse(
                f"be computed at axis {parent.loops[node.level - 1].axis.name!r} of "
                f"{parent.node.name!r}",
                f"it is read by {role}, outside that loop",
                f"attach it outside axis {parent.loops[level].axis.name!r}",
                node.site.location if node.site else None,
            )


def box_of(
    elements: Iterable[Sequence[Expr]],
    values: Mapping[Var, Expr],
    ranges: Mapping[Var, Interval],
    analyzer: Analyzer,
) -> list[list[Interval]]:
    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        node = rebuild(node, operands)
        return _within_lap(node, ranges, analyzer) if operator_of(node) == "floormod" else node

    return [
        [relax(x, ranges, analyzer) for x in transform(substitute_all(indices, values), visit)]
        for indices in elements
    ]


def _within_lap(remainder: Expr, ranges: Mapping[Var, Interval], analyzer: Analyzer) -> Expr:
    """An equal expression, whose bounds are tight in the iterations in which it does not wrap.

    A short run of a fused loop seldom holds the end of a row, so it need not compute whole rows.
    """
    value, divisor = remainder.operands
    if remainder.dtype is not INDEX or remainder.reads_memory:
        return remainder
    # The rows of outer dimensions, which are quotients, multiply those of the inner ones.
    is_inner = all(operator_of(node) != "floordiv" for node in post_order([value]))
    is_short = is_inner and isinstance(divisor, Const) and divisor.value < _SHORTEST_LONG_ROW
    if is_short or ranges.keys() & divisor.variables or not ranges.keys() & value.variables:
        return remainder
    low, high = relax(value, ranges, analyzer)
    if low is None or high is None or not analyzer.can_prove(divisor >= ZERO):
        return remainder
    is_one_lap = analyzer.simplify((low // divisor).equal(high // divisor))
    if isinstance(is_one_lap, Const) or analyzer.can_prove((high - low + ONE) * 2 > divisor):
        return remainder
    first = select(is_one_lap, low % divisor, ZERO)
    last = select(is_one_lap, high % divisor, binary("max", divisor - ONE, ZERO))
    return binary("min", binary("max", remainder, first), last)


def read_region(
    tensors: Collection[Tensor],
    readers: Iterable[Node],
    parent: Node,
    level: int,
    nests: Mapping[Node, Nest],
    analyzer: Analyzer,
    windows: Mapping[Node, Sequence[Span]] | None = None,
) -> list[Interval]:
    """What `readers` read of `tensors` while the loops of `parent` inside `level` run.

    With `windows`, each reader attached there counts as computing that instead of its own box.
    """
    boxes = []
    for reader in readers:
        nest = nests[reader]
        ranges: dict[Var, Interval] = {}
        if reader is parent:
            values, ranges = nest.sweep(level)
        else:
            for outer, depth in enclosing(reader):
                ranges = nests[outer].loop_ranges(level if outer is parent else 0, depth) | ranges
                if outer is parent:
                    break
            values, own = nest.sweep(0, (windows or {}).get(reader))
            ranges |= own
        exprs = [
            *nest.definition.expressions(),
            *(reader.epilogue.values if reader.epilogue else ()),
        ]
        boxes += box_of(
            (load.operands for load in _loads(exprs, tensors)), values, ranges, analyzer
        )
    return [union(intervals, analyzer) for intervals in zip(*boxes, strict=True)]

"""Give vectorized and unrolled loops the shape that the later passes expect.

Afterwards their bounds are constants, and a variable extent is a likely guard. A vectorized loop
is at most a few target vectors long, and holds no other vectorized loop, no parallel loop and
nothing that has to run one lane at a time.
"""

from __future__ import annotations

from dataclasses import replace
from math import gcd, lcm

from ..ir.arith.analyzer import Analyzer
from ..ir.arith.conditions import flatten
from ..ir.arith.interval import holds_somewhere
from ..ir.arith.solve import conjuncts
from ..ir.buffer import Buffer
from ..ir.dtype import INDEX, MAXIMUM_LANES
from ..ir.expr import TRUE, ZERO, Const, Expr, Load, Text, Var, index_constant, operator_of
from ..ir.operators import all_of
from ..ir.semantics import APPROXIMATE
from ..ir.statement import (
    NOTHING,
    Bind,
    Block,
    For,
    Function,
    If,
    Statement,
    Store,
    While,
    all_expressions,
    block,
    map_children,
    walk,
)
from ..ir.target import Target
from ..ir.traverse import post_order
from .limits import refusal
from .loop_tools import (
    constant_extent,
    enter_loop,
    entry_facts,
    has_effects,
    is_register_tile,
    layout_variables,
    loop_range,
    substitute_statement,
)
from .row_ends import find_rows

# Target vectors in one step of a long loop: enough to hide latency without spilling.
_VECTORS_PER_STEP = 4
_VECTORS_PER_STEP_OF_MATH = 2
_MOST_VECTORS_OF_ROWS = 7
# With more, the edges take up much of a row of an image.
_MOST_LANES_PER_STEP = 128
# With this many strided loads, or with several gathers, one vector of each fills the registers.
_MOST_STRIDED_LOADS = 8
_LANES_OF_A_LONE_GATHER = 32
# A vectorized loop around another is unrolled up to this extent, and serial beyond it.
_LONGEST_IMPLIED_UNROLL = 32
# A vectorized loop runs in steps, so it needs no bound on its extent.
_UNBOUNDED = 2**63


class _Shaper:
    def __init__(self, target: Target):
        self.target = target
        self.tiles: set[Buffer] = set()

    def visit(self, statement: Statement, analyzer: Analyzer) -> Statement:
        if isinstance(statement, For):
            body = self.visit(statement.body, enter_loop(analyzer, statement))
            loop = statement if body is statement.body else replace(statement, body=body)
            return self._shape(loop, analyzer) if loop.kind in ("vectorized", "unrolled") else loop
        if isinstance(statement, If):
            condition = statement.condition
            then = self.visit(statement.then, analyzer.assuming(condition))
            otherwise = statement.otherwise
            if otherwise is not NOTHING:
                otherwise = self.visit(otherwise, analyzer.assuming(condition, False))
            return If(condition, then, otherwise, statement.likely)
        if isinstance(statement, Block):
            self.tiles.update(b for b in statement.buffers if is_register_tile(b, self.target))
        return map_children(statement, lambda child: self.visit(child, analyzer))

    def _shape(self, loop: For, analyzer: Analyzer) -> Statement:
        extent = analyzer.simplify(loop.stop - loop.start)
        longest = analyzer.constant_bounds(extent)[1]
        if longest is None and loop.kind == "vectorized":
            longest = _UNBOUNDED
        elif longest is None:
            raise refusal(
                loop,
                f"its extent `{extent}` has no constant upper bound",
                "split the axis by a constant factor and annotate the inner part",
            )
        step = longest
        if loop.kind == "vectorized":
            inner = list(walk(loop.body))
            if any(isinstance(each, For) and each.kind == "vectorized" for each in inner):
                if longest > _LONGEST_IMPLIED_UNROLL:
                    return replace(loop, kind="serial")
                loop = replace(loop, kind="unrolled")
            else:
                nodes = post_order(all_expressions(loop.body))
                if _needs_scalar_lanes(loop, inner, nodes):
                    return replace(loop, kind="serial")
                loop = replace(loop, body=_without_parallel_loops(loop.body))
                step = self._step(loop, longest, inner, nodes, analyzer)
        bindings = []
        if loop.start.reads_memory or loop.stop.reads_memory:
            start, stop = Var(f"{loop.var.name}.start"), Var(f"{loop.var.name}.stop")
            bindings = [Bind(start, loop.start), Bind(stop, loop.stop)]
            loop = replace(loop, start=start, stop=stop)
        if step < longest:
            return block([*bindings, _in_steps(loop, step, analyzer)])
        return block([*bindings, _skip_if_idle(_fix_bounds(loop, longest, analyzer), analyzer)])

    def _step(
        self, loop: For, longest: int, inner: list[Statement], nodes: list[Expr], analyzer: Analyzer
    ) -> int:
        """How many iterations of a vectorized loop run at once."""
        stored = [each.buffer for each in inner if isinstance(each, Store)]
        dtypes = [node.dtype for node in nodes if node.reads_memory and node.dtype is not INDEX]
        dtypes += [buffer.dtype for buffer in stored]
        widest = max((dtype.itemsize for dtype in dtypes), default=4)
        lanes = self.target.vector_bytes // widest
        if stored and self.tiles.issuperset(stored):
            # A loop over the steps would index the registers.
            return min(longest, lanes * self.target.vector_registers, MAXIMUM_LANES)
        has_math = any(operator_of(node) in APPROXIMATE for node in nodes)
        step = min(longest, lanes * (_VECTORS_PER_STEP_OF_MATH if has_math else _VECTORS_PER_STEP))
        step = min(step, _MOST_LANES_PER_STEP)
        narrowest = min((dtype.itemsize for dtype in dtypes if not dtype.is_bool), default=1)
        most_lanes = self.target.vector_bytes // narrowest
        gathers, strided = _count_shuffled(nodes, loop.var)
        if gathers > 1 or strided >= _MOST_STRIDED_LOADS:
            step = min(step, most_lanes)
        elif gathers:
            step = min(step, max(most_lanes, _LANES_OF_A_LONE_GATHER))
        # Away from the edges, the quotient and the remainder of a clamped index cancel.
        clamps = (x for x in nodes if x.dtype is INDEX and operator_of(x) in ("min", "max"))
        may_lengthen = step < longest and not any(loop.var in clamp.variables for clamp in clamps)
        for _, length in find_rows(loop, analyzer) if step >= lanes else ():
            # Steps that divide a row never hold its end, and those of whole rows all end alike.
            if isinstance(length, Const) and gcd(step, int(length)) >= lanes:
                step = gcd(step, int(length))
            elif isinstance(length, Const) and step % int(length) and may_lengthen:
                whole = lcm(most_lanes, int(length))
                step = whole if whole <= min(longest, _MOST_VECTORS_OF_ROWS * most_lanes) else step
        return step


def _count_shuffled(nodes: list[Expr], var: Var) -> tuple[int, int]:
    """The loads whose lanes follow data or a float, and those whose lanes lie in different rows."""
    gathers = strided = 0
    for load in (node for node in nodes if isinstance(node, Load) and var in node.variables):
        moving = post_order(load.indices, lambda node: var in node.variables)
        gathers += any(var in x.variables and (x.reads_memory or x.dtype.is_float) for x in moving)
        strided += any(var in index.variables for index in load.indices[:-1])
    return gathers, strided


def _needs_scalar_lanes(loop: For, inner: list[Statement], nodes: list[Expr]) -> bool:
    if has_effects(nodes) or any(node.dtype.lanes > 1 or type(node) is Text for node in nodes):
        return True
    local = {loop.var, *(each.var for each in inner if isinstance(each, For | Bind))}
    return any(
        isinstance(each, While)
        or (isinstance(each, Block) and any(local & layout_variables(b) for b in each.buffers))
        for each in inner
    )


def _without_parallel_loops(statement: Statement) -> Statement:
    statement = map_children(statement, _without_parallel_loops)
    if isinstance(statement, For) and statement.kind == "parallel":
        return replace(statement, kind="serial")
    return statement


def _covering(loop: For, position: Expr, low: int, high: int, analyzer: Analyzer) -> For:
    """A loop over range(low, high) that runs the iteration `position` of `loop`, if it has one."""
    inside = [position >= start for start in flatten("max", loop.start)]
    inside += [position < stop for stop in flatten("min", loop.stop)]
    body = loop.body
    if position is not loop.var:
        body = substitute_statement(body, {loop.var: position})
    result = replace(loop, start=index_constant(low), stop=index_constant(high))
    guard = enter_loop(analyzer, result).simplify(all_of(inside))
    return replace(result, body=body if guard is TRUE else If(guard, body, likely=True))


def _fix_bounds(loop: For, longest: int, analyzer: Analyzer) -> For:
    if constant_extent(loop) is not None:
        return loop
    low, high = analyzer.constant_bounds(loop.start)[0], analyzer.constant_bounds(loop.stop)[1]
    if low is not None and high is not None and high - low <= longest:
        return _covering(loop, loop.var, low, high, analyzer)
    return _covering(loop, loop.start + loop.var, 0, longest, analyzer)


def _in_steps(loop: For, lanes: int, analyzer: Analyzer) -> Statement:
    step = Var(f"{loop.var.name}.step")
    count = analyzer.simplify((loop.stop - loop.start + (lanes - 1)) // lanes)
    analyzer = analyzer.with_range(step, ZERO, count)
    vector = _covering(loop, loop.start + step * lanes + loop.var, 0, lanes, analyzer)
    return For(step, ZERO, count, _skip_if_idle(vector, analyzer), "serial", loop.origin)


def _skip_if_idle(loop: For, analyzer: Analyzer) -> Statement:
    """Guard `loop` by "some iteration runs", which can move outward and shorten other loops."""
    body = loop.body
    needed = []
    while isinstance(body, If) and body.otherwise is NOTHING and not body.condition.reads_memory:
        needed += [part for part in conjuncts(body.condition) if loop.var in part.variables]
        body = body.then
    ranges = loop_range(loop)
    runs = analyzer.simplify(all_of(holds_somewhere(part, ranges, analyzer) for part in needed))
    return loop if runs is TRUE else If(runs, loop)


def shape_loops(function: Function, target: Target) -> Function:
    return function.with_body(_Shaper(target).visit(function.body, entry_facts(function)))

"""Read a window at the edge of a row from a padded copy of that part of the row.

Requires shaped loops, from whose steady state the edges have been cut. In an edge, each tap of
`A[clamp(x + r)]` is a gather over the lanes x. But the read depends on x and r only through their
sum, so it is made once for each value of the sum, into a small buffer, and the taps are contiguous
reads of that. A guarded read and its condition are staged in the same way.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from ..ir.arith.affine import affine
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.borders import Interior
from ..ir.arith.interval import holds_everywhere
from ..ir.buffer import Buffer
from ..ir.dtype import BOOL, INDEX
from ..ir.expr import ONE, ZERO, Apply, Const, Expr, Load, Var, index_constant, operator_of
from ..ir.operators import all_of
from ..ir.statement import (
    Bind,
    For,
    Function,
    If,
    Statement,
    Store,
    all_expressions,
    block,
    buffers_used,
    map_children,
    map_expressions,
    walk,
)
from ..ir.target import Target
from ..ir.traverse import memory_nodes, post_order, rebuild, substitute
from .border_reads import has_masked_loads, is_gather, read_safely
from .loop_tools import (
    constant_extent,
    enter_loop,
    entry_facts,
    is_reduction,
    loop_range,
    substitute_statement,
)
from .simplify_loops import Scope, Simplifier
from .stage_taps import stage_taps

_LONGEST_WINDOW = 256
_LARGEST_STAGE_BYTES = 8192
# Fewer taps than this are cheap enough as masked loads.
_MANY_TAPS = 8
# Where the edge's position is known only at run time, a vector across it is a gather. Short
# vectors keep that to few lanes.
_GATHERED_LANES = 16
_CHOICES = ("select", "if_then_else")


class _Window(NamedTuple):
    """The position `stride * lanes.var + dilation * taps.var`."""

    lanes: For
    taps: For
    stride: int
    dilation: int

    def position(self) -> Expr:
        return self.lanes.var * self.stride + self.taps.var * self.dilation

    def in_terms_of(self, position: Expr, node: Expr, analyzer: Analyzer) -> Expr | None:
        """`node` as a function of the position, if that is all it needs of the two variables."""
        lane, tap = self.lanes.var, self.taps.var
        if self.stride == 1:
            moved = substitute(node, {lane: position - tap * self.dilation})
        else:
            moved = substitute(node, {tap: (position - lane * self.stride) * self.dilation})
        moved = analyzer.simplify(moved)
        return moved if moved.variables.isdisjoint((lane, tap)) else None


def _find_window(node: Expr, lanes: For, loops: Sequence[For]) -> _Window | None:
    """The first sum in `node` of the lane and of the variable of one of `loops`."""
    for each in post_order([node], lambda each: lanes.var in each.variables):
        if each.dtype is not INDEX:
            continue
        form = affine(each)
        for atom, scale in form.coefficients.items():
            # The lanes of interleaved channels are divided by their number.
            is_divided = operator_of(atom) == "floordiv" and isinstance(atom.operands[1], Const)
            inner, divisor = map(affine, atom.operands if is_divided else (atom, ONE))
            stride = scale * inner.coefficient(lanes.var)
            for taps in loops if stride else ():
                if dilation := form.coefficient(taps.var) * divisor.constant:
                    common = gcd(stride, dilation) * (1 if stride > 0 else -1)
                    window = _Window(lanes, taps, stride // common, dilation // common)
                    return window if 1 in (window.stride, abs(window.dilation)) else None
    return None


def _candidates(lanes: For) -> list[Expr]:
    """The reads, choices and conditions that differ between lanes, outermost first."""
    nodes = post_order(all_expressions(lanes.body), lambda node: lanes.var in node.variables)
    return [
        node
        for node in reversed(nodes)
        if lanes.var in node.variables
        and node.dtype is not INDEX
        and (isinstance(node, Load) or operator_of(node) in _CHOICES or _is_limit(node))
    ]


def _is_limit(node: Expr) -> bool:
    return node.dtype is BOOL and not node.reads_memory


class _Stager:
    """Stages the windows whose outermost loop is `root`."""

    def __init__(self, root: For, analyzer: Analyzer, target: Target):
        self.root, self.analyzer, self.target = root, analyzer, target
        used = buffers_used(root)
        self.read = [buffer for buffer, is_written in used.items() if not is_written]
        self.inner = {each.var for each in walk(root) if isinstance(each, For | Bind)}
        self.buffers: list[Buffer] = []
        self.fills: list[Statement] = []

    def run(self) -> Statement:
        body = self._visit(self.root, (), self.analyzer)
        return block([*self.fills, body], self.buffers) if self.fills else self.root

    def _visit(self, statement: Statement, around: tuple[For, ...], known: Analyzer) -> Statement:
        if not isinstance(statement, For):
            return map_children(statement, lambda child: self._visit(child, around, known))
        if statement.kind == "parallel":
            return statement
        around, known = (*around, statement), enter_loop(known, statement)
        if statement.kind != "vectorized":
            return map_children(statement, lambda child: self._visit(child, around, known))
        within = [each for each in walk(statement.body) if isinstance(each, For)]
        if len({each.var for each in within}) < len(within):
            return statement
        for loop in within:
            known = enter_loop(known, loop)
        ranges = {loop.var: known.constant_bounds(loop.var) for loop in (*around, *within)}
        bounded = {
            var: range(low, high + 1)
            for var, (low, high) in ranges.items()
            if low is not None and high is not None and low <= high
        }
        # Facts about one inner loop need not hold beside it, so its range must be its own.
        if any(not isinstance(x, Const) for loop in within for x in loop.expressions()):
            return statement
        partners = within if statement is self.root else [self.root]
        return self._stage(statement, [x for x in partners if x.var in bounded], bounded)

    def _stage(self, lanes: For, partners: Sequence[For], ranges: Mapping[Var, range]) -> For:
        found = list(self._stageable(lanes, partners, ranges))
        if not any(self._gains(node, window, ranges) for node, window in found):
            return lanes
        reads: dict[int, Expr] = {}
        windows = {id(node): window for node, window in found}

        def descend(node: Expr) -> bool:
            if id(node) in windows and id(node) not in reads:
                reads[id(node)] = self._staged(node, windows[id(node)], ranges)
            return id(node) not in windows

        def rewrite(exprs: Sequence[Expr]) -> list[Expr]:
            done: dict[int, Expr] = {}
            for node in post_order(exprs, descend):
                if descend(node):
                    done[id(node)] = rebuild(node, [done[id(each)] for each in node.operands])
                else:
                    done[id(node)] = reads[id(node)]
            return [done[id(each)] for each in exprs]

        return replace(lanes, body=map_expressions(lanes.body, rewrite))

    def _stageable(
        self, lanes: For, partners: Sequence[For], ranges: Mapping[Var, range]
    ) -> Iterator[tuple[Expr, _Window]]:
        for node in _candidates(lanes) if lanes.var in ranges else ():
            window = _find_window(node, lanes, partners)
            if window is None or not self.inner & node.variables <= ranges.keys():
                continue
            taps, count = len(ranges[window.taps.var]), len(ranges[lanes.var])
            span = window.stride * count + abs(window.dilation) * taps
            others = (self.inner & node.variables) - {lanes.var, window.taps.var}
            size = span * prod(len(ranges[var]) for var in others) * node.dtype.itemsize
            if 2 * span > taps * count or size > _LARGEST_STAGE_BYTES:
                continue
            is_movable = all(map(self._is_movable, memory_nodes([node])))
            if is_movable and window.in_terms_of(Var("position"), node, self.analyzer) is not None:
                yield node, window

    def _is_movable(self, node: Expr) -> bool:
        if not isinstance(node, Load):
            return isinstance(node, Apply)
        is_plain = len(node.indices) == len(node.buffer.shape) and node.dtype.lanes == 1
        is_direct = not any(each.reads_memory for each in node.operands)
        return is_plain and is_direct and node.buffer in self.read

    def _gains(self, node: Expr, window: _Window, ranges: Mapping[Var, range]) -> bool:
        if not _is_limit(node):
            return is_gather(node, window.lanes.var)
        is_masked = all(has_masked_loads(each.dtype, self.target) for each in self.read)
        return not is_masked or len(ranges[window.taps.var]) >= _MANY_TAPS

    def _is_fixed(self, node: Expr, window: _Window) -> bool:
        """Whether the position of the border among the lanes is known before the kernel runs."""
        indices = post_order([node], lambda each: each.dtype is not INDEX)
        moving = [x for x in indices if x.dtype is INDEX and window.lanes.var in x.variables]
        return all(each.variables <= self.inner for each in moving)

    def _staged(self, node: Expr, window: _Window, ranges: Mapping[Var, range]) -> Expr:
        """Fill a buffer with `node` at every position, and return the read of it."""
        lanes, taps = ranges[window.lanes.var], ranges[window.taps.var]
        corners = product((lanes[0], lanes[-1]), (taps[0], taps[-1]))
        ends = [window.stride * lane + window.dilation * tap for lane, tap in corners]
        is_fixed, width = self._is_fixed(node, window), self.target.lanes(node.dtype)
        width = width if is_fixed else min(width, _GATHERED_LANES)
        steps = (max(ends) - min(ends)) // width + 1
        others = (self.inner & node.variables) - {window.lanes.var, window.taps.var}
        rows = sorted(others, key=lambda var: var.serial)
        shape = (*(len(ranges[var]) for var in rows), steps * width)
        buffer = Buffer("border", node.dtype, tuple(map(index_constant, shape)), "local")
        row = [var - ranges[var].start for var in rows]

        step, lane = Var("step"), Var("lane")
        value = window.in_terms_of(step * width + lane + min(ends), node, self.analyzer)
        assert value is not None
        store = Store(buffer, (*row, step * width + lane), read_safely(value))
        fill = For(lane, ZERO, index_constant(width), store, "vectorized")
        fill = For(step, ZERO, index_constant(steps), fill, "unrolled" if is_fixed else "serial")
        if not is_fixed:
            fill = _with_plain_steps(fill, self.analyzer)
        for var in reversed(rows):
            start, stop = map(index_constant, (ranges[var].start, ranges[var].stop))
            fill = For(var, start, stop, fill)
        self.buffers.append(buffer)
        self.fills.append(Simplifier().visit(fill, Scope(self.analyzer, {})))
        return Load(buffer, [*row, window.position() - min(ends)])


def _with_plain_steps(steps: For, analyzer: Analyzer) -> For:
    """A loop around one vector, with a copy of that for the steps that lie in the interior."""
    vector, known = steps.body, enter_loop(analyzer, steps)
    assert isinstance(vector, For)
    interior = Interior(enter_loop(known, vector), lambda x: (vector.var in x.variables) - 1)
    for node in post_order(all_expressions(vector.body)):
        interior.visit(node)
    is_plain = holds_everywhere(all_of(interior.conditions()), loop_range(vector), known)
    return replace(steps, body=If(is_plain, vector, vector))


def _in_short_steps(loop: For, analyzer: Analyzer) -> Statement:
    """A long vector whose taps meet a border somewhere, as short ones of which few do."""
    nodes, count = post_order(all_expressions(loop.body)), constant_extent(loop) or 0
    interior = Interior(enter_loop(analyzer, loop), lambda x: (loop.var in x.variables) - 1)
    borders = [x for x in nodes if interior.visit(x) and len(x.variables) > 1]
    # The steps would index an accumulator, which then could not stay in registers.
    stored = {each.buffer for each in walk(loop.body) if isinstance(each, Store)}
    accumulates = any(isinstance(node, Load) and node.buffer in stored for node in nodes)
    is_straight = not accumulates and not any(isinstance(each, For) for each in walk(loop.body))
    if len(borders) < 2 or count <= 2 * _GATHERED_LANES or count % _GATHERED_LANES:
        return loop
    if not is_straight or sum(is_gather(node, loop.var) for node in nodes) < 2:
        return loop
    step = Var(f"{loop.var.name}.step")
    body = substitute_statement(loop.body, {loop.var: step * _GATHERED_LANES + loop.var})
    vector = replace(loop, stop=loop.start + _GATHERED_LANES, body=body)
    steps = For(step, ZERO, index_constant(count // _GATHERED_LANES), vector)
    return Simplifier().visit(_with_plain_steps(steps, analyzer), Scope(analyzer, {}))


def _may_gain(loop: For) -> set[Var]:
    """The variables that share a bent index or a condition with the lanes of `loop`."""
    found: set[Var] = set()
    for node in _candidates(loop):
        if _is_limit(node) or is_gather(node, loop.var):
            found |= node.variables
    return found


def stage_borders(function: Function, target: Target) -> Function:
    suspects: set[Var] = set()
    for each in walk(function.body):
        if isinstance(each, For) and each.kind == "vectorized":
            suspects |= _may_gain(each)

    def visit(statement: Statement, analyzer: Analyzer) -> Statement:
        if isinstance(statement, If):
            sides = zip(statement.children(), (True, False), strict=True)
            children = [visit(x, analyzer.assuming(statement.condition, y)) for x, y in sides]
            return statement.rebuilt(statement.expressions(), children)
        if not isinstance(statement, For):
            return map_children(statement, lambda child: visit(child, analyzer))
        if statement.kind == "vectorized":
            if statement.var not in suspects:
                return statement
            result = _Stager(statement, analyzer, target).run()
            result = stage_taps(statement, analyzer, target) if result is statement else result
            return _in_short_steps(statement, analyzer) if result is statement else result
        loop = replace(statement, body=visit(statement.body, enter_loop(analyzer, statement)))
        longest = analyzer.constant_bounds(loop.stop - loop.start)[1] if loop.var in suspects else 0
        is_window = 1 < (longest or 0) <= _LONGEST_WINDOW and is_reduction(loop)
        return _Stager(loop, analyzer, target).run() if is_window else loop

    return function.with_body(visit(function.body, entry_facts(function))) if suspects else function

"""Take the edges of loops out of their steady state.

Requires shaped loops. Tail guards, short trip counts, padding conditions, clamps, mirrors and wraps
each give a comparison that should hold in the steady state, called a *wish* here. A wish moves
outward, strengthened to "for every iteration" at each window and each loop that is too short to be
worth partitioning, until it meets a loop that it depends on. That loop is cut into ranges, or its
body is versioned. Wishes only choose where to cut: each copy is simplified under what really holds
in it, so a poor choice costs speed and never changes the answer.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

from ..ir.arith.affine import affine, constant_difference
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.borders import Interior, unwrapped, usually_holds
from ..ir.arith.conditions import as_relation, flatten, negate
from ..ir.arith.interval import holds_everywhere
from ..ir.arith.solve import conjuncts, solve_for
from ..ir.buffer import Buffer
from ..ir.dtype import BOOL, INDEX
from ..ir.expr import FALSE, ONE, TRUE, Const, Expr, Load, Var, index_constant, operator_of
from ..ir.operators import all_of, binary
from ..ir.statement import (
    Assert,
    Bind,
    Block,
    For,
    Function,
    If,
    Statement,
    all_expressions,
    block,
    walk,
)
from ..ir.target import Target
from ..ir.traverse import memory_nodes, post_order, substitute
from .border_reads import is_slow_at_border
from .limits import MAXIMUM_PARTITIONED_SIZE
from .loop_tools import (
    constant_extent,
    enter_loop,
    entry_facts,
    has_stable_bounds,
    is_reduction,
    is_register_tile,
    loop_range,
)
from .row_ends import find_rows
from .simplify_loops import Scope, Simplifier, simplify_branch, simplify_loop

# A serial loop this short may be a window or a side of a tile.
_SHORT_LOOP = 16
# A loop of so many steps pays for the loop-invariant index arithmetic before it.
_SHORTEST_SWEEP = 4
# A longer reduction is a window too, if a wish holds for all its taps at most places.
_LONGEST_WINDOW = 256
# The most iterations of an edge that each get a copy, in which the border's lanes are constants.
_MOST_PEELED = 4
# Edges are cut again along inner loops only while the copies stay this few.
_MOST_COPIES = 9
_MOST_COPIES_OF_A_TILE = 4
_MOST_RANGES = 4
_MOST_PIECES = 64
_MOST_WISHES = 64
# Beside a reduction this long, a masked write-back costs too little to copy the reduction for.
_LONG_REDUCTION = 96

_ORDERINGS = ("lt", "le", "gt", "ge")


@dataclass
class _Survey:
    """What a statement wishes of the loops around it, and what copying it costs."""

    wishes: dict[int, Expr] = field(default_factory=dict)
    size: int = 0
    uncut_size: int = 0
    copies: int = 1
    holds_tile: bool = False
    steps: int = 1  # roughly how often the innermost serial loop's body runs

    def wish(self, conditions: Iterable[Expr]) -> None:
        for condition in conditions:
            for part in conjuncts(condition):
                comparison = operator_of(part) in (*_ORDERINGS, "ne")
                wanted = comparison and part.operands[0].dtype is INDEX and not part.reads_memory
                if wanted and len(self.wishes) < _MOST_WISHES:
                    self.wishes[id(part)] = part

    def include(self, other: _Survey) -> None:
        self.wish(other.wishes.values())
        self.size += other.size
        self.uncut_size += other.uncut_size
        self.copies = max(self.copies, other.copies)
        self.holds_tile |= other.holds_tile
        self.steps = max(self.steps, other.steps)


class _Place(NamedTuple):
    analyzer: Analyzer
    loops: tuple[Var, ...] = ()
    windows: frozenset[Var] = frozenset()  # short reduction loops
    in_tile: bool = False
    # The loops inside the tile that are not unrolled, once one of them is serial.
    running: frozenset[Var] = frozenset()
    # How many of `loops` are outside the innermost one that sweeps along a row.
    invariant: int = 0


class _Plan(NamedTuple):
    condition: Expr  # holds in the steady state
    cuts: tuple[Expr, ...]  # none if the body is versioned
    steady: int  # which of the ranges is the steady state
    cut_edges: bool = True  # whether loops inside the edges are cut too
    is_parted: bool = False  # whether each range keeps only its own part of the body
    peels: bool = False  # whether each iteration of a short edge gets a copy


class _Surveyor:
    def __init__(self, target: Target):
        self.target = target
        self.plans: dict[For, _Plan] = {}
        # The wishes that come from only some of the copies or lanes of a loop, by id.
        self.partial: dict[int, Expr] = {}
        # Statements that get a copy of their own for when a condition holds.
        self.versions: dict[Statement, Expr] = {}

    def visit(self, statement: Statement, place: _Place) -> _Survey:
        if isinstance(statement, For):
            return self._visit_loop(statement, place)
        nodes = post_order(statement.expressions())
        survey = _Survey(size=len(nodes), uncut_size=len(nodes))
        if place.loops:
            # A clamp that is fixed while a tile accumulates is worked out once, before it starts.
            moving = [x for x in nodes if not (place.running and _is_fixed_clamp(x, place.running))]
            survey.wish(_expression_wishes(moving, place))
            if isinstance(statement, If) and statement.likely:
                survey.wish([statement.condition])
            elif isinstance(statement, Assert):
                survey.wish(_range_checks(statement.condition, place.loops))
        is_tile = isinstance(statement, Block) and any(
            is_register_tile(buffer, self.target) for buffer in statement.buffers
        )
        if is_tile and place.loops:
            place = place._replace(in_tile=True)
        parts = {child: self.visit(child, place) for child in statement.children()}
        if is_tile:
            self._version_write_back(parts)
        for part in parts.values():
            survey.include(part)
        if isinstance(statement, Block):
            bound = {each.var for each in statement.statements if isinstance(each, Bind)}
            survey.wishes = {
                key: wish for key, wish in survey.wishes.items() if bound.isdisjoint(wish.variables)
            }
        if is_tile:
            survey.holds_tile, survey.copies = True, 1
        return survey

    def _version_write_back(self, parts: dict[Statement, _Survey]) -> None:
        """If a tile's long reduction has no edges, keep the edges of the rest from copying it."""
        long = [part for part in parts.values() if part.steps >= _LONG_REDUCTION]
        if not long or any(part.wishes for part in long):
            return
        for statement, part in parts.items():
            if edges := [wish for key, wish in part.wishes.items() if key in self.partial]:
                self.versions[statement] = all_of(edges)
                part.size *= 2
            part.wishes = {}

    def _visit_loop(self, loop: For, place: _Place) -> _Survey:
        analyzer = place.analyzer
        extent = constant_extent(loop)
        longest = analyzer.constant_bounds(loop.stop - loop.start)[1] if extent is None else extent
        expands = loop.kind in ("vectorized", "unrolled")
        short = loop.kind == "serial" and longest is not None and longest <= _SHORT_LOOP
        windows = place.windows | {loop.var} if short and is_reduction(loop) else place.windows
        loops = (*place.loops, loop.var)
        running = place.running
        if (place.in_tile and loop.kind == "serial") or (running and loop.kind == "vectorized"):
            running |= {loop.var}
        sweeps = loop.kind == "serial" and (longest is None or longest >= _SHORTEST_SWEEP)
        invariant = len(place.loops) if sweeps and not is_reduction(loop) else place.invariant
        known = enter_loop(analyzer, loop)
        inside = _Place(known, loops, windows, place.in_tile, running, invariant)
        survey = self.visit(loop.body, inside)
        wishes, survey.wishes = survey.wishes.values(), {}
        is_long_window = (
            loop.kind == "serial"
            and _SHORT_LOOP < (longest or 0) <= _LONGEST_WINDOW
            and survey.steps < _SHORT_LOOP
            and is_reduction(loop)
        )
        own = []
        for wish in wishes:
            if loop.var not in wish.variables:
                survey.wish([wish])
                continue
            if is_long_window and usually_holds(
                holds_everywhere(wish, loop_range(loop), analyzer), analyzer
            ):
                cuts, passes_on = False, True
            else:
                cuts, passes_on = self._treat(loop, wish, short, survey, inside)
            if passes_on:
                always = holds_everywhere(wish, loop_range(loop), analyzer)
                if expands or id(wish) in self.partial:
                    self.partial.update((id(part), part) for part in conjuncts(always))
                survey.wish([always])
                cuts |= not expands and always.variables.isdisjoint(place.loops)
            if cuts:
                own.append(wish)
        if loop.kind == "vectorized":
            survey.wish(_inside_one_row(loop, analyzer))
        elif loop.kind == "unrolled":
            survey.size *= extent or 1
            survey.uncut_size *= extent or 1
        if own and has_stable_bounds(loop):
            self._plan(loop, own, survey, inside, analyzer)
        is_inner = place.in_tile or loop.var in windows or survey.steps == 1
        if short and is_inner and extent is None and longest is not None:
            survey.wish(map(analyzer.simplify, _full_length(loop, longest)))
        if not expands:
            survey.steps *= _SHORT_LOOP if longest is None else max(longest, 2)
        return survey

    def _treat(
        self, loop: For, wish: Expr, short: bool, body: _Survey, inside: _Place
    ) -> tuple[bool, bool]:
        """Whether to partition `loop` on this condition, and whether outer loops should try."""
        if loop.kind in ("vectorized", "unrolled"):
            return False, True
        if not short:
            return True, False
        if loop.var in inside.windows and body.steps >= _SHORT_LOOP:
            # A window around a long loop can afford a branch. That settles a condition on the
            # whole tile; one on a part of it is constant only once the outer loop is cut too.
            return True, id(wish) in self.partial
        if inside.in_tile or not inside.windows.isdisjoint(wish.variables):
            return False, True
        # A few steps of straight code also gain from a constant trip count.
        return True, body.steps == 1

    def _plan(
        self, loop: For, wishes: list[Expr], survey: _Survey, inside: _Place, outside: Analyzer
    ) -> None:
        plan = _choose_cuts(loop, wishes, inside.analyzer, outside)
        if plan is None:
            return
        static = all(isinstance(cut, Const) for cut in plan.cuts)
        two_sided = len(plan.cuts) == 2 and plan.steady == 1
        # One branch for each run of a long body is free, and saves a copy of it.
        # Ranges are better where they give the edges constant masks, as far as copies allow.
        crowded = survey.holds_tile and survey.copies > 1
        if loop.kind == "parallel" or (two_sided and survey.steps > 1 and (crowded or not static)):
            plan = plan._replace(cuts=())
        edges = 3 if plan.is_parted else len(plan.cuts) or 1
        most = _MOST_COPIES_OF_A_TILE if survey.holds_tile else _MOST_COPIES
        size, copies = survey.size * (edges + 1), survey.copies * (edges + 1)
        if copies > most or size > MAXIMUM_PARTITIONED_SIZE:
            plan = plan._replace(cut_edges=False)
            size, copies = survey.size + survey.uncut_size * edges, survey.copies + edges
        if static and plan.cuts and _moves_a_border(loop, self.target):
            peeled = size + survey.size * edges * (_MOST_PEELED - 1)
            plan = plan._replace(peels=peeled <= MAXIMUM_PARTITIONED_SIZE)
        if size <= MAXIMUM_PARTITIONED_SIZE:
            self.plans[loop] = plan
            survey.size, survey.copies = size, copies


def _moves_a_border(loop: For, target: Target) -> bool:
    """Whether a vector inside `loop` is slow to read across a border, whose place `loop` sets."""
    return any(
        all(is_slow_at_border(node, var, target) for var in (each.var, loop.var))
        for each in walk(loop.body)
        if isinstance(each, For) and each.kind == "vectorized"
        for node in memory_nodes(all_expressions(each.body))
    )


def _full_length(loop: For, longest: int) -> Iterator[Expr]:
    for stop in flatten("min", loop.stop):
        for start in flatten("max", loop.start):
            yield stop - start >= index_constant(longest)


def _inside_one_row(loop: For, analyzer: Analyzer) -> Iterator[Expr]:
    lanes = constant_extent(loop) or 1
    inner = {each.var for each in walk(loop.body) if isinstance(each, For | Bind)}
    for offset, length in find_rows(loop, analyzer):
        is_long = not isinstance(length, Const) or int(length) >= 2 * lanes
        if is_long and inner.isdisjoint(offset.variables | length.variables):
            if unwrapped(affine(offset + loop.var), affine(length), enter_loop(analyzer, loop)):
                continue  # it wraps only at a border, which has wishes of its own
            yield analyzer.simplify((offset + loop.start) % length + lanes <= length)


def _is_fixed_clamp(node: Expr, running: frozenset[Var]) -> bool:
    return operator_of(node) in ("min", "max") and running.isdisjoint(node.variables)


def _expression_wishes(nodes: list[Expr], place: _Place) -> Iterator[Expr]:
    levels = {var: level for level, var in enumerate(place.loops)}

    def depth(expr: Expr) -> int:
        return max((levels.get(var, -1) for var in expr.variables), default=-1)

    interior = Interior(place.analyzer, depth)
    for node in nodes:
        # A clamp of the row is worked out before the sweep along it, so is not worth a copy.
        if node.dtype is INDEX and depth(node) < place.invariant:
            continue
        if interior.visit(node) or operator_of(node) not in ("select", "if_then_else"):
            continue
        condition, taken, otherwise = node.operands
        if condition.dtype.lanes == 1:
            shape = operator_of(condition)
            is_border = shape in ("or", "eq") or (
                shape not in ("and", "ne") and otherwise.reads_memory and not taken.reads_memory
            )
            if not is_border and usually_holds(condition, place.analyzer) is False:
                # A short part of a concatenation is no border: each part gets a range of its own.
                is_border = not _buffers(taken).isdisjoint(_buffers(otherwise))
            yield from map(negate, flatten("or", condition)) if is_border else [condition]
    yield from interior.conditions()


def _range_checks(condition: Expr, loops: tuple[Var, ...]) -> Iterator[Expr]:
    """The parts of a bounds check that are linear in the loops, and so hold over a range."""
    for node in post_order([condition], lambda node: node.dtype is BOOL):
        if not node.reads_memory and (relation := as_relation(node)) and relation[0] == "ge":
            atoms = relation[1].coefficients
            if all(isinstance(x, Var) or x.variables.isdisjoint(loops) for x in atoms):
                yield node


def _buffers(expr: Expr) -> set[Buffer]:
    return {node.buffer for node in memory_nodes([expr]) if isinstance(node, Load)}


def _as_ordering(wish: Expr, loop: For, analyzer: Analyzer) -> Expr:
    """`!=` is a condition on an edge only if it fails at the first or the last iteration."""
    if operator_of(wish) != "ne":
        return wish
    for edge, operator in ((loop.start, "gt"), (loop.stop - ONE, "lt")):
        if analyzer.simplify(substitute(wish, {loop.var: edge})) is FALSE:
            return binary(operator, loop.var, edge)
    return TRUE


def _choose_cuts(
    loop: For, wishes: list[Expr], inside: Analyzer, outside: Analyzer
) -> _Plan | None:
    granted: list[Expr] = []
    lows: list[Expr] = []
    highs: list[Expr] = []
    all_solved = True
    for wish in wishes:
        wish = inside.simplify(_as_ordering(wish, loop, outside))
        if isinstance(wish, Const):
            continue
        granted.append(wish)
        solved = solve_for(loop.var, wish, outside)
        all_solved &= solved is not None
        if solved is not None and solved.low is not None:
            lows.append(solved.low)
        if solved is not None and solved.high is not None:
            highs.append(solved.high + ONE)
    if not granted:
        return None
    condition = all_of(granted)
    if not all_solved:
        return _Plan(condition, (), 0)
    cuts = [
        outside.simplify(reduce(lambda left, right: binary(operator, left, right), bounds))
        for operator, bounds in (("max", lows), ("min", highs))
        if bounds
    ]
    steady = constant_difference(cuts[-1] if highs else loop.stop, cuts[0] if lows else loop.start)
    if steady is None or 2 * steady >= (constant_extent(loop) or 1):
        return _Plan(condition, tuple(cuts), int(bool(lows)))
    # No one range dominates, as in a concatenation: each gets its own loop.
    points = outside.simplify_all(lows + highs)
    values = sorted({int(point) for point in points if isinstance(point, Const)})
    is_row = {each.kind for each in walk(loop.body) if isinstance(each, For)} == {"vectorized"}
    if loop.kind == "serial" and is_row and not lows and 2 < len(values) < _MOST_PIECES:
        # So does the vector across each seam, whose masks are then constants.
        seams = sorted({*values, *(value + 1 for value in values)})
        return _Plan(TRUE, tuple(map(index_constant, seams)), -1, cut_edges=False, is_parted=True)
    if loop.kind == "serial" and 0 < len(values) < _MOST_RANGES:
        return _Plan(TRUE, tuple(map(index_constant, values)), -1)
    return _Plan(condition, tuple(cuts), int(bool(lows))) if steady > 0 else None


def _peeled(edge: For, scope: Scope) -> list[For]:
    start, stop = scope.simplify(edge.expressions())
    count = constant_extent(replace(edge, start=start, stop=stop))
    if count is None or count > _MOST_PEELED:
        return [edge]
    return [replace(edge, start=start + n, stop=start + (n + 1)) for n in range(count)]


class _Partitioner(Simplifier):
    def __init__(self, plans: dict[For, _Plan], versions: dict[Statement, Expr]):
        self.plans, self.versions = plans, versions

    def visit(self, statement: Statement, scope: Scope) -> Statement:
        if statement not in self.versions:
            return super().visit(statement, scope)
        both = If(self.versions[statement], statement, statement, likely=True)
        return simplify_branch(both, scope, Simplifier(), Simplifier())

    def visit_loop(self, loop: For, scope: Scope) -> Statement:
        plan = self.plans.get(loop)
        if plan is None:
            return super().visit_loop(loop, scope)
        edges = self if plan.cut_edges else Simplifier()
        if not plan.cuts:
            versions = If(plan.condition, loop.body, loop.body, likely=True)
            return simplify_loop(
                loop, scope, lambda inner: simplify_branch(versions, inner, self, edges)
            )

        def steady_body(inner: Scope) -> Statement:
            return self.visit(loop.body, inner.assuming(inner.simplify([plan.condition])[0]))

        def edge_body(inner: Scope) -> Statement:
            return edges.visit(loop.body, inner)

        ranges = []
        start = loop.start
        for position, cut in enumerate((*plan.cuts, loop.stop)):
            piece = replace(loop, start=start, stop=binary("min", loop.stop, cut))
            make_body = steady_body if position == plan.steady else edge_body
            pieces = _peeled(piece, scope) if plan.peels and position != plan.steady else [piece]
            ranges += [simplify_loop(each, scope, make_body) for each in pieces]
            start = binary("max", start, cut)
        return block(ranges)


def partition_loops(function: Function, target: Target) -> Function:
    analyzer = entry_facts(function)
    surveyor = _Surveyor(target)
    surveyor.visit(function.body, _Place(analyzer))
    if not surveyor.plans and not surveyor.versions:
        return function
    return function.with_body(
        _Partitioner(surveyor.plans, surveyor.versions).visit(function.body, Scope(analyzer, {}))
    )

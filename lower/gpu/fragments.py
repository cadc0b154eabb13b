"""Replace the loops that `use_tensor_cores` made by a warp's matrix instructions.

Requires the outline of a reduction into a tile. Guarantees that it is a sum of products of one
factor for each row and one for each column, that all of a warp reaches each instruction, and that
a term which a guard leaves out is zero in both factors, so that no infinity meets a zero.

A factor is spread over the warp in blocks of 8 x 8 (8 x 4 for tf32), one register for each. Where
it lies in aligned rows of shared memory, one instruction loads several blocks. Any other expression
is evaluated by the threads that hold it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from ...ir.arith.affine import affine
from ...ir.arith.analyzer import Analyzer
from ...ir.arith.solve import conjuncts
from ...ir.buffer import Buffer
from ...ir.dtype import FLOAT32, as_dtype
from ...ir.expr import FALSE, TRUE, ZERO, Apply, Call, Const, Expr, Load, Var, index_constant
from ...ir.operators import all_of, binary, cast, select, zero
from ...ir.statement import Bind, If, Statement, Store, block
from ...ir.traverse import memory_nodes, substitute, substitute_all
from ...schedule.tensor_cores import GROUPS, MEMBERS, WARP, Fragments, narrow_factors
from ..stages.guards import Guard, guarded
from ..stages.levels import Outline
from .thread_nest import BoundLoop, ThreadNest

_UINT16, _UINT32 = as_dtype("uint16"), as_dtype("uint32")
_ROW = 8  # elements of 16 bits in a row of a block
_MOST_FRAGMENTS = 64  # their sums fill a thread's registers


def _part(vector: Expr, lane: int) -> Expr:
    return Apply("extract", vector.dtype.scalar, vector, index_constant(lane))


def _in_order(conditions: Sequence[Expr]) -> Expr:
    """Their conjunction. One that reads memory is evaluated only if the earlier ones hold."""
    result: Expr = TRUE
    for each in conditions:
        result = select(result, each, FALSE, "if_then_else") if each.reads_memory else result & each
    return result


@dataclass(frozen=True, eq=False)
class _Factor:
    """`value` at position `place` along its side of the product, and at term `term`."""

    value: Expr
    place: Var
    blocks: int  # of eight positions
    exists: Expr  # whether the position is one of the result's


class _Rewriter:
    def __init__(self, nest: ThreadNest, outline: Outline, fragments: Fragments):
        self.nest, self.outline, self.fragments = nest, outline, fragments
        self.level = len(outline.loops) - len(fragments.loops)
        lane = next((x for x in nest.loops if x.axis is fragments.lane), None)
        if tuple(x.axis for x in outline.loops[self.level :]) != fragments.loops or lane is None:
            self.refuse("their loops have since been changed", "make this the last change to them")
        if (
            not isinstance(lane, BoundLoop)
            or lane.tag != "threadIdx.x"
            or lane.width is not index_constant(WARP)
        ):
            self.refuse(f"threadIdx.x is not one warp of {WARP}", "bind no more threads to it")
        inner = outline.levels[self.level + 1 :]
        if nest.barrier > self.level or any(x.producers for x in inner):
            self.refuse("a stage or a tile is attached inside them", "attach it further out")
        if nest.lanes or nest.reduces_across_threads:
            self.refuse("a reduce axis is vectorized or bound", "use s.rfactor on it first")
        if nest.stage.loops.tensorization is not None:
            self.refuse("the stage is tensorized too", "use one or the other")
        self.lane = lane.lane
        self.down, self.across, self.half, self.terms, self.pair = outline.loops[self.level :]
        counts = [x.extent.value for x in (self.down, self.across) if isinstance(x.extent, Const)]
        if len(counts) < 2 or counts[0] * counts[1] > _MOST_FRAGMENTS:
            self.refuse(
                f"a warp's {self.down.extent} x {self.across.extent} fragments of 16 x 8 are not a "
                f"constant number up to {_MOST_FRAGMENTS}",
                "split the rows and the columns by constants, and give the inner parts",
            )
        self.counts: list[int] = counts
        self.row, self.column, self.term = Var("row"), Var("column"), self.terms.var
        self.statements: list[Statement] = []

    def refuse(self, reason: str, remedy: str) -> NoReturn:
        self.nest.node.refuse("use tensor cores", reason, remedy, self.fragments.location)

    def in_block(self, exprs: Sequence[Expr], analyzer: Analyzer) -> Sequence[Expr]:
        """Expressions of a thread's loops, as functions of a row and a column of the warp's."""
        assert isinstance(self.lane, Var)
        row, column = self.row, self.column
        values = {
            self.lane: row % GROUPS * MEMBERS + column // 2 % MEMBERS,
            self.down.var: row // (2 * GROUPS),
            self.half.var: row // GROUPS % 2,
            self.across.var: column // (2 * MEMBERS),
            self.pair.var: column % 2,
        }
        return analyzer.simplify_all(substitute_all(exprs, values))

    def take_guards(self) -> tuple[list[Guard], Store]:
        """The guards that are not the same for a whole warp, and the update inside them."""
        taken: list[Guard] = []
        for depth, level in enumerate(self.outline.levels):
            own = [
                x for x in level.guards if depth > self.level or self.lane in x.condition.variables
            ]
            level.guards = [guard for guard in level.guards if guard not in own]
            taken += own
            level.after = [guarded(taken, each) for each in level.after]
        body = self.outline.body
        while isinstance(body, If):
            taken += [Guard(each, 0, True) for each in conjuncts(body.condition)]
            body = body.then
        assert isinstance(body, Store)
        return taken, body

    def factors(self, analyzer: Analyzer) -> tuple[_Factor, _Factor, Expr, Store]:
        """Also the condition under which a term is a part of the sums, and the update."""
        guards, update = self.take_guards()
        is_sum = [isinstance(x, Load) and x.buffer is update.buffer for x in update.value.operands]
        found = narrow_factors(update.value.operands[is_sum.index(False)])
        if found is None:
            self.refuse("its terms are not products", "sum the product of two factors")
        if (found[0].dtype is FLOAT32) != self.fragments.tf32:
            self.refuse(
                "tf32 is for float32 factors"
                if self.fragments.tf32
                else "its factors are not both widened from float16, or both from bfloat16",
                "give tf32=True just where float32 factors may be rounded to 11 bits",
            )
        nodes = memory_nodes(found)
        if any(isinstance(node, Load) and node.buffer.scope == "local" for node in nodes):
            self.refuse("a factor is in one thread's local memory", "stage it in shared memory")
        left, right = self.in_block(found, analyzer)
        if self.column in left.variables or self.row in right.variables:
            left, right = right, left
        if self.column in left.variables or self.row in right.variables:
            reason = "a factor depends on both the rows and the columns"
            self.refuse(reason, "give an axis of each factor that the other does not have")
        conditions: dict[Var | None, list[Expr]] = {self.row: [], self.column: [], None: []}
        simplified = self.in_block([guard.condition for guard in guards], analyzer)
        for guard, condition in zip(guards, simplified, strict=True):
            sides = [var for var in (self.row, self.column) if var in condition.variables]
            if sides and (guard.reduces or sides[1:]):
                reason = "which terms it sums differs between the elements of a fragment"
                self.refuse(reason, "multiply by a factor that is zero there instead")
            conditions[sides[0] if sides else None].append(condition)
        return (
            _Factor(left, self.row, 2 * self.counts[0], all_of(conditions[self.row])),
            _Factor(right, self.column, self.counts[1], all_of(conditions[self.column])),
            _in_order(conditions[None]),
            update,
        )

    def bound(self, name: str, value: Expr) -> Var:
        self.statements.append(Bind(var := Var(name, value.dtype), value))
        return var

    def registers(
        self, factor: _Factor, counts: Expr, analyzer: Analyzer, filled: Collection[Buffer]
    ) -> dict[tuple[int, int], Expr]:
        """The thread's register for each block of positions and each half of the terms."""
        group, member = self.lane // MEMBERS, self.lane % MEMBERS
        blocks = [(place, half) for place in range(factor.blocks) for half in range(2)]
        is_guarded = counts is not TRUE or factor.exists is not TRUE
        is_transposed = self._orientation(factor)
        if is_transposed is not None and (
            not is_guarded or _is_safe(factor.value, analyzer, filled)
        ):
            loaded = self._load_blocks(factor, blocks, is_transposed)
            if counts is TRUE:
                return loaded
            masks = [self._mask(counts, member * 2 + half * _ROW) for half in range(2)]
            return {key: binary("and", value, masks[key[1]]) for key, value in loaded.items()}
        wanted, dtype = all_of([factor.exists, counts]), factor.value.dtype
        value = select(wanted, factor.value, zero(dtype), "if_then_else")

        def element(place: int, term: Expr) -> Expr:
            position = {factor.place: group + place * GROUPS, self.term: term}
            return self.bound("factor", substitute(value, position))

        def register(place: int, half: int) -> Expr:
            if dtype is FLOAT32:
                return element(place, member + half * MEMBERS)
            low, high = (
                cast(
                    Apply("reinterpret", _UINT16, element(place, member * 2 + half * _ROW + x)),
                    _UINT32,
                )
                for x in range(2)
            )
            return binary("or", low, high * Const(_UINT32, 1 << 16))

        return {key: register(*key) for key in blocks}

    def _mask(self, counts: Expr, first: Expr) -> Expr:
        low, high = (
            select(
                substitute(counts, {self.term: first + x}),
                Const(_UINT32, 0xFFFF << 16 * x),
                zero(_UINT32),
            )
            for x in range(2)
        )
        return self.bound("mask", binary("or", low, high))

    def _orientation(self, factor: _Factor) -> bool | None:
        """Whether aligned rows of shared memory run along the positions, or along the terms."""
        load, own = factor.value, {factor.place, self.term}
        if not isinstance(load, Load) or load.buffer.scope != "shared" or load.dtype is FLOAT32:
            return None
        index, size = load.buffer.flat_index(load.indices), load.buffer.size()
        if index.reads_memory or not isinstance(size, Const) or size.value % _ROW:
            return None
        form = affine(index)
        if any(own & atom.variables and not isinstance(atom, Var) for atom, _ in form.terms):
            return None
        odd = [(atom, scale) for atom, scale in form.terms if scale % _ROW]
        if form.constant % _ROW or len(odd) != 1 or odd[0][1] != 1 or not own & odd[0][0].variables:
            return None
        return odd[0][0] is factor.place

    def _load_blocks(
        self, factor: _Factor, blocks: Sequence[tuple[int, int]], is_transposed: bool
    ) -> dict[tuple[int, int], Expr]:
        """Each run of eight lanes points at the rows of one block."""
        loaded: dict[tuple[int, int], Expr] = {}
        name = "load_blocks_transposed" if is_transposed else "load_blocks"
        for first in range(0, len(blocks), 4):
            keys = blocks[first : first + 4]
            number, line = self.lane // _ROW % len(keys), self.lane % _ROW
            # The instruction wants its registers adjacent, and the left factor's go down first.
            if factor.place is self.row:
                keys, down, deep = sorted(keys, key=lambda key: key[::-1]), number % 2, number // 2
            else:
                down, deep = number // 2, number % 2
            place, term = (down + keys[0][0]) * GROUPS, deep * _ROW
            start: Mapping[Var, Expr] = {
                factor.place: place if is_transposed else place + line,
                self.term: term + line if is_transposed else term,
            }
            row = substitute(factor.value, start)
            vector = self.bound("blocks", Call(_UINT32.with_lanes(len(keys)), name, [row], "warp"))
            loaded |= {key: _part(vector, lane) for lane, key in enumerate(keys)}
        return loaded

    def rewrite(self, outside: Analyzer, filled: Collection[Buffer]) -> Outline:
        analyzer = outside.with_range(self.term, ZERO, self.terms.extent)
        analyzer = analyzer.with_range(self.row, ZERO, self.down.extent * (2 * GROUPS))
        analyzer = analyzer.with_range(self.column, ZERO, self.across.extent * (2 * MEMBERS))
        left, right, counts, update = self.factors(analyzer)
        rows, columns = (self.registers(x, counts, analyzer, filled) for x in (left, right))
        name = f"multiply_{'tf32' if self.fragments.tf32 else left.value.dtype}"
        own = [self.down.var, self.across.var, self.half.var, self.pair.var]
        for down in range(self.counts[0]):
            for across in range(self.counts[1]):
                positions = ((down, across, half, pair) for half in range(2) for pair in range(2))
                places = [
                    substitute_all(
                        update.indices, dict(zip(own, map(index_constant, x), strict=True))
                    )
                    for x in positions
                ]
                operands = [
                    *(rows[2 * down + x, half] for half in range(2) for x in range(2)),
                    *(columns[across, half] for half in range(2)),
                    *(Load(update.buffer, indices) for indices in places),
                ]
                sums = self.bound("sums", Call(FLOAT32.with_lanes(4), name, operands, "warp"))
                self.statements += [
                    replace(update, indices=tuple(indices), value=_part(sums, lane))
                    for lane, indices in enumerate(places)
                ]
        outline, level = self.outline, self.level
        return Outline(outline.loops[:level], outline.levels[: level + 1], block(self.statements))


def _is_safe(load: Expr, analyzer: Analyzer, filled: Collection[Buffer]) -> bool:
    """Whether it stays in written memory without its guards."""
    assert isinstance(load, Load)
    pairs = zip(load.indices, load.buffer.shape, strict=True)
    within = all_of(limit for i, n in pairs for limit in (i >= ZERO, i < n))
    return load.buffer in filled and analyzer.can_prove(within)


def with_fragments(
    outline: Outline, nest: ThreadNest, contexts: Sequence[Analyzer], filled: Collection[Buffer]
) -> Outline:
    """`contexts` hold at each level, for all of a warp. `filled` buffers are written throughout."""
    assert nest.stage.loops.fragments is not None
    rewriter = _Rewriter(nest, outline, nest.stage.loops.fragments)
    return rewriter.rewrite(contexts[rewriter.level], filled)

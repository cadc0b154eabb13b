"""The statements of a prefix, whose running value is carried from one element to the next.

The loops outside its axis are the stage's own. Those inside it keep a tile of running values.
Along the axis itself:

- lanes fold a vector of terms in log2(lanes) steps, by Sklansky's method;
- threads take blocks, and go over each twice: for its total, and again for its elements.

Each element is then one fixed tree over all the terms, of which the later ones are left out. So
rounding does not make a running sum of positive floats fall, nor move it at a term of zero.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence, Set
from typing import Any, NamedTuple, NoReturn

from ...ir.buffer import Buffer
from ...ir.expr import ONE, TRUE, ZERO, Const, Expr, Var, index_constant, operator_of
from ...ir.operators import all_of, binary, select
from ...ir.statement import For, If, LoopKind, Origin, Statement, block
from ...ir.target import Target
from ...ir.tensor import Tensor
from ...ir.traverse import substitute_all
from ...schedule.carrying import regroups
from ...schedule.prefixes import neutral_values, prefix_of
from ...schedule.reassociation import is_plain, objection
from ...schedule.relations import ceiling_quotient, non_negative
from ...schedule.rewriting import are_same
from .guards import guarded
from .levels import Outline, only_if
from .nest import Loop
from .statements import Writer
from .storage import Element, new_buffer, write

Values = Sequence[Expr]
_MOST_LANES = 16
# With fewer, rounds cost more than threads save, so a length that turns out short takes one pass.
_FEWEST_BLOCKS = 6


class _Run(NamedTuple):
    """The steps from `first` to `stop`, whose terms are folded into `running`."""

    running: Sequence[Element]
    first: Expr
    stop: Expr
    stored: Expr | None = None  # the first step whose element is stored, if any is
    base: Values = ()  # the fold of all before `first`, unless `running` starts as that


class _Vectors(NamedTuple):
    """The statements of a run in lanes: before its loop, in it and after it."""

    carried: Sequence[Buffer]
    start: Statement
    step: Statement
    end: Statement


def _loads(elements: Sequence[Element]) -> list[Expr]:
    return [element.load() for element in elements]


def _at(buffers: Sequence[Buffer], *indices: Expr) -> list[Element]:
    return [Element(buffer, indices, 1) for buffer in buffers]


class _Carrier:
    def __init__(
        self, writer: Writer, target: Target, loop_variables: Set[Var], unread: Collection[Tensor]
    ):
        nest = self.nest = writer.nest
        self.writer, self.definition, self.unread = writer, nest.definition, unread
        prefix, reducer = prefix_of(nest.definition), nest.definition.reducer
        if prefix is None or reducer is None or len(nest.domain) > len(nest.spans) + 1:
            self._refuse("a later primitive has changed its terms", "leave out pack")
        self.prefix, self.reducer, self.neutral = prefix, reducer, neutral_values(reducer)
        places = sorted(nest.leaves[prefix.axis.axis])
        self.first, self.last = places[0], places[-1]
        self.own = nest.loops[self.first : self.last + 1]
        self.inner = [x for x in nest.loops[self.last + 1 :] if x.emitted and not x.reduces]
        self.origin: Origin = self.own[-1].origin
        self._check_loops()
        self.sides = [self._side(loop, loop_variables) for loop in self.inner]
        self.lanes = self._lanes(target)
        self.tasks = next((x for x in self.own if x.kind == "parallel" and x.emitted), None)
        self.is_in_order = self.lanes == 1 and prefix.appends and self.tasks is None
        is_regrouped = not self.is_in_order or regroups(self.definition, prefix)
        if is_regrouped and (reason := objection(self.definition, "regroup")):
            self._refuse(reason, f"leave axis {prefix.axis.axis.name!r} serial")
        initial = self.definition.initial
        follows = any(prefix.axis.var in value.variables for value in initial)
        is_first = prefix.appends or is_plain(reducer) or are_same(initial, self.neutral)
        # An initial value that cannot start the running value joins each result instead.
        self.starts_late = follows or not is_first

    def _refuse(self, reason: str, remedy: str) -> NoReturn:
        self.nest.node.refuse("carry", reason, remedy, self.nest.stage.origin_op.location)

    def _check_loops(self) -> None:
        nest, node, plan = self.nest, self.nest.node, self.nest.stage.loops
        axis, own = self.prefix.axis, set(range(self.first, self.last + 1))
        name = repr(axis.axis.name)
        if any(own & nest.leaves[each.axis] for each in nest.domain if each.var is not axis.var):
            reason = f"the loops of axis {name} are fused with others, or have others between them"
            self._refuse(reason, "keep them together")
        if min(nest.first_reduce, nest.barrier) <= self.first:
            self._refuse(f"its reduction starts outside axis {name}", "keep it innermost")
        if any(loop.axis in plan.threads for loop in nest.loops[self.first :]):
            self._refuse(f"a loop at or inside axis {name} is bound", "bind only outer loops")
        shared = max([node.shared, *(guest.shared for guest in node.guests)])
        if max(node.deepest_attachment, shared) > self.first:
            self._refuse(f"another stage runs inside axis {name}", "attach it further out")
        if plan.tensorization or plan.prefetches or plan.packs or plan.fragments:
            self._refuse("it is packed, prefetched or tensorized too", "leave that out")

    def _side(self, loop: Loop, loop_variables: Set[Var]) -> Expr:
        """The extent of the tile of running values along a loop."""
        if loop_variables.isdisjoint(loop.extent.variables):
            return non_negative(loop.extent, self.nest.outside)
        bound = self.writer.guards.contexts[-1].constant_bounds(loop.extent)[1]
        if bound is None:
            reason = f"the extent `{loop.extent}` of {loop.axis.name!r} has no constant upper bound"
            self._refuse(reason, "split that axis by a constant factor, or move it outward")
        return index_constant(max(bound, 1))

    def _lanes(self, target: Target) -> int:
        """A power of two, for which one vector holds the widest running value."""
        if self.inner or target.is_gpu or all(x.kind != "vectorized" for x in self.own):
            return 1
        widest = max(value.dtype.itemsize for value in self.definition.values)
        lanes, extent = min(target.vector_bytes // widest, _MOST_LANES), self.prefix.axis.extent
        while isinstance(extent, Const) and lanes >= 2 * max(extent.value, 1):
            lanes //= 2
        return max(lanes, 1)

    # ------------------------------------------------------------------ values

    def _resolve(self, exprs: Values, step: Expr, count: Expr = ZERO) -> list[Expr]:
        """At the element of a step, and at the term that follows `count` others."""
        prefix = self.prefix
        moved = {prefix.axis.var: prefix.element(step), prefix.terms.var: prefix.term(count)}
        return self.writer.resolve(substitute_all(exprs, moved))

    def _join(self, running: Values, new: Values) -> list[Expr]:
        pair = (running, new) if self.prefix.appends else (new, running)
        return self.reducer.combine(*pair)

    def _term(self, count: Expr, exists: Expr) -> tuple[Expr, list[Expr]]:
        """Whether a term counts, and its values."""
        condition = select(exists, self.definition.condition, False, "if_then_else")
        if not self.definition.condition.reads_memory:
            condition = all_of([exists, self.definition.condition])
        counts, *values = self._resolve([condition, *self.definition.values], ZERO, count)
        if self.is_in_order or is_plain(self.reducer):
            return counts, values
        # A reducer may prepare its second operand, as max(a, abs(b)) does.
        return counts, self.reducer.combine(self.neutral, values)

    def _fold_term(self, running: Sequence[Element], count: Expr, exists: Expr) -> Statement:
        counts, values = self._term(count, exists)
        return only_if(counts, write(running, self._join(_loads(running), values)), likely=True)

    def _store(self, step: Expr, values: Values, is_wanted: Expr) -> Statement:
        node, definition = self.nest.node, self.definition
        if self.starts_late:
            values = self.reducer.combine(self._resolve(definition.initial, step), values)
        if (epilogue := node.epilogue) is not None:
            given = dict(zip(epilogue.variables, values, strict=True))
            values = substitute_all(self._resolve(epilogue.values, step), given)
        targets = self.writer.targets(self._resolve(definition.write_index, step))
        kept = [n for n, tensor in enumerate(node.outputs) if tensor not in self.unread] or [0]
        store = write(
            [targets[n] for n in kept], [values[n] for n in kept], self.writer.non_temporal
        )
        return only_if(is_wanted, store, likely=True)

    # ------------------------------------------------------------------ loops

    def _buffers(self, role: str, *shape: Expr, scope: str = "local") -> list[Buffer]:
        name = f"{self.nest.node.name}.{role}"
        return [new_buffer(name, x.dtype, shape or (ONE,), scope) for x in self.definition.values]

    def _tile(self, buffers: Sequence[Buffer], *leading: Expr) -> list[Element]:
        return _at(buffers, *((*leading, *(loop.var for loop in self.inner)) or (ZERO,)))

    def _each(self, body: Statement) -> Statement:
        """`body` in the spatial loops inside the axis."""
        nest, along = self.nest, {loop.var for loop in self.own}
        for level in range(len(nest.loops), self.first, -1):
            guards = self.writer.guards.at[level]
            own = (x for x in guards if not x.reduces and along.isdisjoint(x.condition.variables))
            body = guarded(own, body)
            if nest.loops[level - 1] in self.inner:
                body = nest.loops[level - 1].around(body)
        return body

    def _in_lanes(self, lane: Var, body: Statement) -> Statement:
        return For(lane, ZERO, index_constant(self.lanes), body, "vectorized", self.origin)

    def _doubled(self, folds: Sequence[Buffer], lane: Var, half: int) -> list[Expr]:
        """From the prefixes within runs of `half` lanes, those within runs of twice as many."""
        mine, is_upper = _loads(_at(folds, lane)), lane % (2 * half) >= half
        lower = _loads(_at(folds, lane // (2 * half) * (2 * half) + (half - 1)))

        def chosen(taken: Values, otherwise: Values) -> list[Expr]:
            return [select(is_upper, *pair) for pair in zip(taken, otherwise, strict=True)]

        if is_plain(self.reducer):  # the choice then becomes a part of the shuffle
            return self._join(chosen(lower, self.neutral), mine)
        return chosen(self._join(lower, mine), mine)

    def _stores(self, run: _Run, step: Expr, values: Values) -> list[Statement]:
        if run.stored is None:
            return []
        is_wanted = all_of([step < run.stop, TRUE if run.stored is ZERO else step >= run.stored])
        return [self._store(step, self._join(run.base, values) if run.base else values, is_wanted)]

    def _newest(self, run: _Run, step: Expr) -> tuple[Expr, Expr]:
        """How many terms come before the one that a step adds, and whether it adds one."""
        (lead,) = self.writer.resolve([self.prefix.lead])
        return step + lead - ONE, all_of([step < run.stop, step + lead >= ONE])

    def _sweep(self, *runs: _Run) -> Statement:
        """One loop for all the runs, of which the first is the longest."""
        step, length = Var(self.prefix.axis.axis.name), runs[0].stop - runs[0].first
        if self.lanes > 1:
            parts = [self._vectors(run, step) for run in runs]
            count = ceiling_quotient(length, index_constant(self.lanes))
            loop = For(step, ZERO, count, block(x.step for x in parts), "serial", self.origin)
            statements = [*(x.start for x in parts), loop, *(x.end for x in parts)]
            return block(statements, (buffer for x in parts for buffer in x.carried))
        body = []
        for run in runs:
            body.append(self._fold_term(run.running, *self._newest(run, run.first + step)))
            body += self._stores(run, run.first + step, _loads(run.running))
        return For(step, ZERO, length, self._each(block(body)), "serial", self.origin)

    def _vectors(self, run: _Run, step: Var) -> _Vectors:
        lane, width = Var("lane"), index_constant(self.lanes)
        own = run.first + step * width + lane
        counts, terms = self._term(*self._newest(run, own))
        terms = [select(counts, *x, "if_then_else") for x in zip(terms, self.neutral, strict=True)]
        carried = self._buffers("carried", width)
        mine = _at(carried, lane)
        before = _loads(mine)
        if run.stored is None and self._may_total_by_lanes():
            start = self._in_lanes(lane, write(mine, self.neutral))
            add = self._in_lanes(lane, write(mine, self._join(before, terms)))
            end = write(run.running, self._join(_loads(run.running), before))
            return _Vectors(carried, start, add, For(lane, ZERO, width, end))
        scratch = [self._buffers("terms", width)]
        statements = [write(_at(scratch[0], lane), terms)]
        for level in range(self.lanes.bit_length() - 1):
            values = self._doubled(scratch[-1], lane, 1 << level)
            scratch.append(self._buffers("folds", width))
            statements.append(write(_at(scratch[-1], lane), values))
        folds, results = scratch[-1], self._buffers("results", width)
        statements.append(write(_at(results, lane), self._join(before, _loads(_at(folds, lane)))))
        statements += self._stores(run, own, _loads(_at(results, lane)))
        total = _loads(_at(results, width - ONE))
        if is_plain(self.reducer):
            # The same value, without a shuffle in the chain from one vector to the next.
            total = self._join(before, _loads(_at(folds, width - ONE)))
        statements.append(write(mine, total))
        buffers = (buffer for each in (*scratch, results) for buffer in each)
        return _Vectors(
            carried,
            self._in_lanes(lane, write(mine, _loads(run.running))),
            block((self._in_lanes(lane, each) for each in statements), buffers),
            write(run.running, _loads(_at(carried, ZERO))),
        )

    def _may_total_by_lanes(self) -> bool:
        """Whether a block's total may be folded in another order than its elements are.

        It must not round differently, unless only in digits that its terms never had.
        """
        pairs = zip(self.reducer.result, self.definition.values, strict=True)
        return is_plain(self.reducer) and all(
            not term.dtype.is_float
            or operator_of(result) in ("min", "max")
            or (operator_of(term) == "cast" and term.operands[0].dtype.bits < term.dtype.bits)
            for result, term in pairs
        )

    def _block_sizes(self, tasks: Loop) -> tuple[Expr, Expr | None]:
        """The steps in a block, and the blocks in a round if there are rounds."""
        place = self.own.index(tasks)
        extents = [loop.extent for loop in self.own[max(place, 1) :]]
        sizes = [max(int(extent), 1) for extent in extents if isinstance(extent, Const)]
        if len(sizes) < len(extents):
            self._refuse("its blocks have no constant size", "split the axis by constant factors")
        count = index_constant(sizes.pop(0)) if place else None
        return index_constant(math.prod(sizes)), count

    def _in_blocks(self, whole: _Run, tasks: Loop) -> Statement:
        """A task finds the total of its next block while it stores this one, so that reading and
        writing overlap as in one pass, and each block is still in the cache when its turn comes."""
        size, per_round = self._block_sizes(tasks)
        blocks = binary("max", ceiling_quotient(self.prefix.axis.extent, size), ONE)
        count = blocks if per_round is None else per_round
        turn, task, stride = Var("round"), Var(tasks.axis.name), count * size
        totals = self._buffers("totals", count, *self.sides, scope="")
        bases = self._buffers("bases", count, *self.sides, scope="")
        total, base = self._tile(totals, task), self._tile(bases, task)

        def over_tasks(origin: Expr, body: Statement, kind: LoopKind) -> Statement:
            busy = binary("min", ceiling_quotient(whole.stop - origin, size), count)
            return For(task, ZERO, busy, body, kind, self.origin)

        def on_threads(stored: Expr | None, totalled: Expr | None) -> Statement:
            """Store the round that starts at one step, and total the one that starts at another."""
            buffers: list[Buffer] = []
            starts, runs, ends = [], [], []

            def local(role: str, values: Values) -> list[Element]:
                buffers.extend(own := self._buffers(role, *self.sides))
                starts.append(self._each(write(self._tile(own), values)))
                return self._tile(own)

            def run(origin: Expr, *rest: Any) -> _Run:
                first = origin + task * size
                stop = binary("min", first + size, whole.stop)
                return _Run(local("running", self.neutral), first, stop, *rest)

            if stored is not None:
                runs.append(run(stored, whole.stored, _loads(local("base", _loads(base)))))
            if totalled is not None:
                runs.append(run(totalled))
                ends.append(self._each(write(total, _loads(runs[-1].running))))
            body = block([*starts, self._sweep(*runs), *ends], buffers)
            return over_tasks(ZERO if stored is None else stored, body, "parallel")

        origin = ZERO if per_round is None else turn * stride
        before = _loads(whole.running)
        advance = [write(base, before), write(whole.running, self._join(before, _loads(total)))]
        between = over_tasks(origin, self._each(block(advance)), "serial")
        body = block([between, on_threads(origin, None if per_round is None else origin + stride)])
        if per_round is not None:
            body = For(turn, ZERO, ceiling_quotient(whole.stop, stride), body)
        body = block([on_threads(None, ZERO), body], [*totals, *bases])
        least = size if per_round is None else size * _FEWEST_BLOCKS
        return If(whole.stop > least, body, self._sweep(whole))

    def _steps(self) -> tuple[Expr, Expr]:
        """The range of the steps whose elements are stored."""
        axis = self.prefix.axis
        span = self.nest.spans[self.definition.elements.index(axis)]
        low: Expr = ZERO
        high = axis.extent
        if not span.is_whole(axis.extent):
            low = binary("max", low, span.origin)
            high = binary("min", high, span.origin + span.count)
        if span.limits is not None:
            low, high = binary("max", low, span.limits[0]), binary("min", high, span.limits[1])
        ends = (low, high) if self.prefix.ascends else (axis.extent - high, axis.extent - low)
        first, stop = self.nest.outside.simplify_all(self.writer.resolve(ends))
        return first, stop

    def outline(self) -> Outline:
        stored, stop = self._steps()
        buffers = self._buffers("running", *self.sides)
        running, count = self._tile(buffers), Var(self.prefix.terms.axis.name)
        initial = self.neutral if self.starts_late else self._resolve(self.definition.initial, ZERO)
        (lead,) = self.writer.resolve([self.prefix.lead])
        before = For(count, ZERO, lead - ONE, self._fold_term(running, count, TRUE))
        start = self._each(block([write(running, initial), before]))
        whole = _Run(running, ZERO, stop, stored)
        steps = self._sweep(whole) if self.tasks is None else self._in_blocks(whole, self.tasks)
        body = only_if(stored < stop, block([start, steps], buffers))
        outer = self.writer.outline(self.writer.guards.at, body)
        return Outline(outer.loops[: self.first], outer.levels[: self.first + 1], body)


def carried_outline(
    writer: Writer, target: Target, loop_variables: Set[Var], unread: Collection[Tensor]
) -> Outline:
    """The `unread` results of a tuple are not stored, and so need not be carried."""
    return _Carrier(writer, target, loop_variables, unread).outline()

"""The statements of a prefix, whose running value is carried from one element to the next.

The loops outside its axis are the stage's own. Those inside it keep a tile of running values.
Along the axis itself:

- lanes fold a vector of terms in log2(lanes) steps, by Sklansky's method;
- threads take blocks, and go over each twice: for its total, and again for its elements.

Each element is then one fixed tree over all the terms, of which the later ones are left out. So a
running sum of positive floats never falls, and a term of zero leaves it as it is.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence, Set
from typing import NoReturn

from ...ir.buffer import Buffer
from ...ir.expr import ONE, TRUE, ZERO, Const, Expr, Var, index_constant
from ...ir.operators import all_of, binary, select
from ...ir.statement import For, If, Origin, Statement, block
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

    def _sweep(
        self,
        running: Sequence[Element],
        first: Expr,
        stop: Expr,
        stored: Expr | None,
        base: Values = (),
    ) -> Statement:
        """Fold the terms of some steps into `running`, and store the elements from step `stored`
        on, each after the `base` if there is one."""
        (lead,) = self.writer.resolve([self.prefix.lead])

        def store(step: Expr, values: Values, exists: Expr) -> list[Statement]:
            if stored is None:
                return []
            is_wanted = exists if stored is ZERO else all_of([exists, step >= stored])
            return [self._store(step, self._join(base, values) if base else values, is_wanted)]

        step = Var(self.prefix.axis.axis.name)
        if self.lanes == 1:
            update = self._fold_term(running, step + lead - ONE, step + lead >= ONE)
            body = self._each(block([update, *store(step, _loads(running), TRUE)]))
            return For(step, first, stop, body, "serial", self.origin)
        lane, width = Var("lane"), index_constant(self.lanes)
        own = first + step * width + lane
        counts, terms = self._term(own + lead - ONE, all_of([own < stop, own + lead >= ONE]))
        terms = [select(counts, *x, "if_then_else") for x in zip(terms, self.neutral, strict=True)]
        carried, scratch = self._buffers("carried", width), [self._buffers("terms", width)]
        statements = [write(_at(scratch[0], lane), terms)]
        for level in range(self.lanes.bit_length() - 1):
            values = self._doubled(scratch[-1], lane, 1 << level)
            scratch.append(self._buffers("folds", width))
            statements.append(write(_at(scratch[-1], lane), values))
        before, folds = _loads(_at(carried, lane)), scratch[-1]
        scratch.append(results := self._buffers("results", width))
        statements.append(write(_at(results, lane), self._join(before, _loads(_at(folds, lane)))))
        statements += store(own, _loads(_at(results, lane)), own < stop)
        total = _loads(_at(results, width - ONE))
        if is_plain(self.reducer):
            # The same value, without a shuffle in the chain from one vector to the next.
            total = self._join(before, _loads(_at(folds, width - ONE)))
        statements.append(write(_at(carried, lane), total))
        body = block(
            (self._in_lanes(lane, each) for each in statements), (x for y in scratch for x in y)
        )
        start = self._in_lanes(lane, write(_at(carried, lane), _loads(running)))
        loop = For(step, ZERO, ceiling_quotient(stop - first, width), body, "serial", self.origin)
        return block([start, loop, write(running, _loads(_at(carried, ZERO)))], carried)

    def _in_blocks(self, running: Sequence[Element], stop: Expr, stored: Expr) -> Statement:
        """Rounds of as many blocks as the parallel loop has, which find them still in the cache."""
        assert self.tasks is not None
        place = self.own.index(self.tasks)
        extents = [loop.extent for loop in self.own[place + bool(not place) :]]
        if not all(isinstance(extent, Const) for extent in extents):
            self._refuse("its blocks have no constant size", "split the axis by constant factors")
        sizes = [max(int(x), 1) for x in extents if isinstance(x, Const)]
        size = index_constant(math.prod(sizes[bool(place) :]))
        count = ceiling_quotient(self.prefix.axis.extent, size)
        count = index_constant(sizes[0]) if place else binary("max", count, ONE)
        turn, task = Var("round"), Var(self.tasks.axis.name)
        first = (turn * count + task) * size if place else task * size
        tasks = ceiling_quotient(stop - (turn * count * size if place else ZERO), size)
        tasks, end = binary("min", tasks, count), binary("min", first + size, stop)
        totals, bases = (
            self._buffers(x, count, *self.sides, scope="") for x in ("totals", "bases")
        )
        total, base = self._tile(totals, task), self._tile(bases, task)

        def on_threads(stores: bool) -> Statement:
            buffers = self._buffers("running", *self.sides)
            own = self._tile(buffers)
            statements = [self._each(write(own, self.neutral))]
            if stores:
                kept = self._buffers("base", *self.sides)
                statements.append(self._each(write(self._tile(kept), _loads(base))))
                statements.append(self._sweep(own, first, end, stored, _loads(self._tile(kept))))
                buffers += kept
            else:
                statements.append(self._sweep(own, first, end, None))
                statements.append(self._each(write(total, _loads(own))))
            return For(task, ZERO, tasks, block(statements, buffers), "parallel", self.origin)

        advance = write(running, self._join(_loads(running), _loads(total)))
        between = For(task, ZERO, tasks, self._each(block([write(base, _loads(running)), advance])))
        body = block([on_threads(False), between, on_threads(True)])
        if place:
            body = For(turn, ZERO, ceiling_quotient(stop, count * size), body)
        return If(
            stop > size, block([body], [*totals, *bases]), self._sweep(running, ZERO, stop, stored)
        )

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
        if self.tasks is None:
            steps = self._sweep(running, ZERO, stop, stored)
        else:
            steps = self._in_blocks(running, stop, stored)
        body = only_if(stored < stop, block([start, steps], buffers))
        whole = self.writer.outline(self.writer.guards.at, body)
        return Outline(whole.loops[: self.first], whole.levels[: self.first + 1], body)


def carried_outline(
    writer: Writer, target: Target, loop_variables: Set[Var], unread: Collection[Tensor]
) -> Outline:
    """The `unread` results of a tuple are not stored, and so need not be carried."""
    return _Carrier(writer, target, loop_variables, unread).outline()

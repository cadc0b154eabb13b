"""The stages that add up the contributions to one adjoint.

A contribution that can be solved is summed over its free variables into a dense tensor, which
the adjoint then gathers from. The others are scattered on top. In the step of a loop, so are those
that reach a small part of the adjoint: a scatter is done in place, and costs only that part.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter

from ...ir import operators
from ...ir.arith.affine import constant_difference
from ...ir.arith.analyzer import Analyzer
from ...ir.dtype import FLOAT32, DType
from ...ir.expr import FALSE, ONE, TRUE, ZERO, Const, Expr, TensorLoad, Var, index_constant
from ...ir.indexing import to_index
from ...ir.operation import tensors_read
from ...ir.tensor import Tensor
from ...ir.traverse import substitute, substitute_all
from .. import reducers
from .contributions import (
    Contribution,
    Guard,
    Span,
    guarded,
    scalars_read,
    spans_over,
    variables,
    within,
)
from .padding import Padder
from .phases import Addend, total_of
from .reindexing import Solution, Term, size_of, solve
from .stages import Stages

_FEWEST_LANES = 5
# A sum this short, such as one phase of a pool, is written out so that it can join its reader.
_MOST_UNROLLED = 4
# The share of an adjoint up to which a part is scattered, if it moves from step to step or not.
_LARGEST_MOVING_PART = 1 / 2
_LARGEST_FIXED_PART = 1 / 64


class _Assembler:
    def __init__(
        self, name: str, dtype: DType, shape: Sequence[Expr], stages: Stages, facts: Analyzer
    ):
        self.name, self.dtype = name, dtype
        self.stages, self.facts, self.elements = stages, facts, spans_over(shape)
        self.context = within(self.elements, facts)
        self.wide = FLOAT32 if dtype.bits == 16 else dtype

    def assemble(self, contributions: Sequence[Contribution], counters: Sequence[Var]) -> Tensor:
        solved, scattered = [], []
        for each in contributions:
            if counters and (parts := self._at_cursors(each)) is not None:
                scattered += parts
                continue
            if (solutions := solve(each, self.facts)) is None:
                scattered.append(each)
            for solution in solutions or ():
                if counters and self._is_partial(solution, counters):
                    scattered.append(self._through_part(solution))
                else:
                    solved.append(solution)
        summing = [each for each in solved if _summed(each)]
        padded = Padder(self.stages, self.facts).padded(
            [(each.contribution, _on_elements(each)) for each in summing]
        )
        if len(solved) == 1 and not summing and not scattered:
            self.wide = self.dtype  # there is nothing to add up
        terms = [self._gathered(each) for each in solved if not _summed(each)]
        for solution, contribution in zip(summing, padded, strict=True):
            is_all = len(solved) == 1 and not scattered and self.wide is self.dtype
            terms.append(self._reduced(solution, contribution, is_all))
        total = total_of([each for each in terms if each.condition is not FALSE], self.wide)
        if counters and scattered and solved:
            start = self._stored(f"{self.name}.dense", total)
            total = TensorLoad(start, variables(self.elements))
        for each in scattered:
            total = self._scattered(each, total, each is scattered[-1])
        return self._stored(self.name, operators.cast(total, self.dtype))

    def _stored(self, name: str, value: Expr) -> Tensor:
        if isinstance(value, TensorLoad) and self._is_whole(value):
            return value.tensor
        return self.stages.compute(name, self.elements, value)[0]

    def _at_cursors(self, given: Contribution) -> list[Contribution] | None:
        """The parts of a contribution to a row that data picks, as in `table[position(), j]`."""
        index, cursors = list(given.index), dict[Var, Expr]()
        for n, each in enumerate(given.index):
            if scalars_read(each) and each.variables.isdisjoint(variables(given.domain)):
                index[n] = cursor = Var("cursor")
                cursors[cursor] = each
        solutions = solve(replace(given, index=tuple(index)), self.facts) if cursors else None
        if solutions is None:
            return None
        parts = map(self._through_part, solutions)
        return [x.rebuilt(x.domain, substitute_all(x.expressions(), cursors)) for x in parts]

    def _is_partial(self, solution: Solution, counters: Sequence[Var]) -> bool:
        first_step = dict.fromkeys(counters, ZERO.as_expr())

        def size(spans: Sequence[Span]) -> int:
            return size_of(substitute(span.extent, first_step) for span in spans)

        kept = _kept(solution)
        places = [*solution.contribution.index, *(span.extent for span in kept)]
        moves = any(not each.variables.isdisjoint(counters) for each in places)
        share = _LARGEST_MOVING_PART if moves else _LARGEST_FIXED_PART
        return size(kept) <= share * size(self.elements)

    def _through_part(self, solution: Solution) -> Contribution:
        """The same contribution, from a tensor with one value for each element that it reaches.

        That can be computed before the adjoints that it reads are overwritten.
        """
        given, kept, summed = solution.contribution, _kept(solution), _summed(solution)
        name = f"{self.name}.part"
        if summed:
            (padded,) = Padder(self.stages, self.facts).padded([(given, _on_elements(solution))])
            where, value = _split(padded)
            adding = reducers.sum.instantiate([self.wide], False)
            values = [operators.cast(value, self.wide)]
            (part,) = self.stages.reduce(name, kept, summed, adding, values, where)
        else:
            (part,) = self.stages.compute(name, kept, guarded(given.guards, given.value))
        conditions = [guard.condition for guard in _on_elements(solution)]
        for index, span in zip(given.index, self.elements, strict=True):
            conditions += [index >= ZERO, index < span.extent]
        inside = within(kept, self.facts).simplify(operators.all_of(conditions))
        return Contribution(tuple(kept), given.index, (Guard(inside),), part(*variables(kept)))

    def reaches_all(self, contribution: Contribution) -> bool:
        solutions = solve(contribution, self.facts) or []
        return len(solutions) == 1 and (
            not _on_elements(solutions[0]) and self._inverse(solutions[0])[1] is TRUE
        )

    def _is_whole(self, read: TensorLoad) -> bool:
        return read.tensor.ndim == len(self.elements) and all(
            constant_difference(to_index(extent), span.extent) == 0
            and (index is span.var or span.extent is ONE)
            for index, extent, span in zip(
                read.operands, read.tensor.shape, self.elements, strict=True
            )
        )

    def _inverse(self, solution: Solution) -> tuple[dict[Var, Expr], Expr]:
        """The point that is sent to an element, and the condition that there is one."""
        values: dict[Var, Expr] = {}
        conditions = []
        for place, terms in solution.steps:
            origin = values | {term.span.var: ZERO for term in terms}
            rest: Expr = self.elements[place].var
            base = substitute(solution.contribution.index[place], origin)
            # Alone, a term keeps its offset apart, so that all phases share one quotient.
            if len(terms) != 1:
                rest, base = rest - base, ZERO
            for span, stride in terms:
                values[span.var] = value = self.context.simplify(rest // stride - base // stride)
                conditions += [value >= ZERO, value < span.extent]
                rest, base = rest % stride, base % stride
            conditions.append(rest.equal(base))
        return values, self.context.simplify(operators.all_of(conditions))

    def _gathered(self, solution: Solution) -> Addend:
        values, exists = self._inverse(solution)
        contribution = solution.contribution
        moved = contribution.rebuilt((), substitute_all(contribution.expressions(), values))
        where, value = _split(replace(moved, guards=(Guard(exists), *moved.guards)))
        return self._where(where, operators.cast(value, self.wide))

    def _where(self, condition: Expr, value: Expr) -> Addend:
        return Addend(*self.context.simplify_all([condition, value]))

    def _reduced(self, solution: Solution, contribution: Contribution, is_all: bool) -> Addend:
        """`contribution` is the solution's own, padded."""
        values, exists = self._inverse(solution)
        wanted = substitute_all([guard.condition for guard in _on_elements(solution)], values)
        exists = self.context.simplify(operators.all_of([exists, *wanted]))
        kept = [
            term.span
            for _, terms in sorted(solution.steps, key=itemgetter(0))
            for term in _by_length(terms)
        ]
        index = [values[span.var] for span in kept]
        extents = {id(span.var): span.extent for span in self.elements}
        is_direct = exists is TRUE and all(
            id(x) in extents and constant_difference(extents[id(x)], span.extent) == 0
            for x, span in zip(index, kept, strict=True)
        )
        if is_direct:
            moved = substitute_all(contribution.expressions(), values)
            contribution = contribution.rebuilt(contribution.domain, moved)
            kept, index = list(self.elements), list(variables(self.elements))
        summed = _summed(solution)
        where, value = _split(contribution)
        value = within([*kept, *summed], self.facts).simplify(operators.cast(value, self.wide))
        name = self.name if is_direct and is_all else f"{self.name}.sum"
        counts = [x.extent.value if isinstance(x.extent, Const) else math.inf for x in summed]
        if is_direct or math.prod(counts) > _MOST_UNROLLED:
            adding = reducers.sum.instantiate([self.wide], False)
            (partial,) = self.stages.reduce(name, kept, summed, adding, [value], where)
        else:
            context, addends = within(kept, self.facts), []
            for point in itertools.product(*(range(int(count)) for count in counts)):
                at = dict(zip(variables(summed), map(index_constant, point), strict=True))
                addends.append(Addend(*context.simplify_all(substitute_all([where, value], at))))
            (partial,) = self.stages.compute(name, kept, total_of(addends, self.wide))
        return self._where(exists, TensorLoad(partial, index))

    def _scattered(self, contribution: Contribution, start: Expr, is_last: bool) -> Expr:
        (result,) = self.stages.scatter(
            self.name if is_last and self.wide is self.dtype else f"{self.name}.sum",
            self.elements,
            contribution.domain,
            contribution.index,
            reducers.sum.instantiate([self.wide], False),
            [operators.cast(contribution.value, self.wide)],
            guarded(contribution.guards[:-1], contribution.guards[-1].condition)
            if contribution.guards
            else TRUE,
            [start],
        )
        return TensorLoad(result, variables(self.elements))


def _by_length(terms: Sequence[Term]) -> Sequence[Term]:
    """A dimension's variables by stride. A short last one would waste lanes, so it goes first."""
    last = terms[-1].span.extent if terms else None
    is_short = isinstance(last, Const) and last.value < _FEWEST_LANES
    return [terms[-1], *terms[:-1]] if is_short else terms


def _kept(solution: Solution) -> list[Span]:
    return [term.span for _, terms in sorted(solution.steps, key=itemgetter(0)) for term in terms]


def _summed(solution: Solution) -> list[Span]:
    kept = {term.span.var for _, terms in solution.steps for term in terms}
    return [span for span in solution.contribution.domain if span.var not in kept]


def _on_elements(solution: Solution) -> list[Guard]:
    """The guards that only say which sums are wanted. The gather tests them."""
    summed = set(variables(_summed(solution)))
    return [
        guard
        for guard in solution.contribution.guards
        if not guard.condition.reads_memory and summed.isdisjoint(guard.condition.variables)
    ]


def _split(contribution: Contribution) -> tuple[Expr, Expr]:
    """The guards on indices as one condition, and the value under the guards on data."""
    on_data = [guard for guard in contribution.guards if guard.condition.reads_memory]
    conditions = (x.condition for x in contribution.guards if not x.condition.reads_memory)
    return operators.all_of(conditions), guarded(on_data, contribution.value)


def assemble(
    name: str,
    dtype: DType,
    shape: Sequence[Expr],
    contributions: Sequence[Contribution],
    stages: Stages,
    loops: Sequence[Span] = (),
) -> Tensor:
    """The total of the contributions. An adjoint's `shape` has the leading dimensions first.

    `loops` are the counters of the loops in whose step it is.
    """
    facts = within(loops, _facts(shape, contributions))
    return _Assembler(name, dtype, shape, stages, facts).assemble(contributions, variables(loops))


def reaches_all(contribution: Contribution, shape: Sequence[Expr], stages: Stages) -> bool:
    """Whether the index is known to take each value in `shape`."""
    dtype, facts = contribution.value.dtype, _facts(shape, [contribution])
    return _Assembler("", dtype, shape, stages, facts).reaches_all(contribution)


def _facts(shape: Sequence[Expr], contributions: Sequence[Contribution]) -> Analyzer:
    facts = Analyzer()
    reads = tensors_read(expr for each in contributions for expr in each.expressions())
    extents = {
        id(x): x for x in (*shape, *(x for read in reads for x in read.shape)) if x.variables
    }
    for extent in extents.values():
        facts = facts.assuming(to_index(extent) >= ZERO)
    return facts

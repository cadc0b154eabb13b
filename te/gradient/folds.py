"""What each value, and each initial value, of a reduction or a scatter gets of its adjoint."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

from ...ir import operators
from ...ir.arith.affine import linear_in
from ...ir.dtype import INT32, INT64
from ...ir.errors import ExpressionError
from ...ir.expr import FALSE, ONE, Const, Expr, Var, operator_of
from ...ir.operation import ComputeOp, PlaceholderOp, ScatterOp
from ...ir.tensor import Reducer, Tensor
from ...ir.traverse import rebuild, substitute, substitute_all, transform
from .. import reducers
from ..reducers import CommReducer
from .contributions import Guard, Span, spans_of, variables
from .derivatives import Adjoint, Chain, absorbed
from .stages import Stages
from .ties import Ties

Seeds = list[tuple[Expr, Adjoint]]
Head = Callable[[Sequence[Expr]], Expr]  # the adjoint of one element of a result

# Among so many other zeros, a factor's share has all its derivatives. Among more, that many.
_MOST_ZEROS = 3


class Shares(NamedTuple):
    values: Seeds  # over the domain
    initial: Seeds  # over the elements


def kind_of(reducer: Reducer | None, n: int) -> str | None:
    """The plain operator by which result n folds its own values, if there is one."""
    if reducer is None:
        return "replace"
    result, own = reducer.result[n], {id(reducer.lhs[n]), id(reducer.rhs[n])}
    is_plain = operator_of(result) in ("add", "mul", "min", "max")
    return operator_of(result) if is_plain and set(map(id, result.operands)) == own else None


class Fold:
    def __init__(self, op: ComputeOp | ScatterOp, stages: Stages):
        self.op, self.stages, self.definition = op, stages, op.definition_with_slopes
        self.elements = spans_of(self.definition.elements)
        self.domain = spans_of(self.definition.domain)
        self.place, self.written = variables(self.elements), self.definition.write_index
        apart = {id(each) for each in self.written}
        self.folded = [span for span in self.domain if id(span.var) not in apart]

    def shares(self, heads: dict[int, Head]) -> Shares:
        kinds = {n: kind_of(self.definition.reducer, n) for n in heads}
        if None in kinds.values():
            return self._of_any_reducer(heads)
        shares = Shares([], [])
        for n, head in heads.items():
            value, start = self.definition.values[n], self.definition.initial[n]
            own, first = Adjoint((), head(self.written)), Adjoint((), head(self.place))
            if kinds[n] == "mul":
                own, first = self._of_product(value, start, own.value, first.value)
            elif kinds[n] != "add":
                own, first = self._of_winner(str(kinds[n]), value, start, own.value, first.value)
            shares.values.append((value, own))
            shares.initial.append((start, first))
        return shares

    def shares_in_place(self, heads: dict[int, Head], leading: Sequence[Span]) -> Shares | None:
        """For a scatter that replaces each element once at most: shares that cost only those.

        The init gets the head with zeros scattered into it, which a loop does in place.
        """
        definition, axes = self.definition, set(variables(self.domain))

        def is_told(var: Var) -> bool:
            lines = (linear_in(x, var) for x in self.written if x.variables & axes == {var})
            return any(x is not None and isinstance(x[1], Const) and x[1].value for x in lines)

        is_injective = all(is_told(x.var) or x.extent is ONE for x in self.domain)
        if definition.reducer is not None or not is_injective:
            return None
        shares, rows = Shares([], []), variables(leading)
        for n, head in heads.items():
            (rest,) = self.stages.scatter(
                f"{self.op.name}.grad.rest",
                [*leading, *self.elements],
                [*leading, *self.domain],
                [*rows, *self.written],
                None,
                [operators.zero(definition.values[n].dtype)],
                definition.condition,
                [head(self.place)],
            )
            shares.values.append((definition.values[n], Adjoint((), head(self.written))))
            shares.initial.append((definition.initial[n], Adjoint((), rest(*rows, *self.place))))
        return shares

    def _again(
        self, role: str, reducer: CommReducer, values: Sequence[Expr], initial: Sequence[Expr]
    ) -> Sequence[Tensor]:
        """Another fold over the same points."""
        name, condition = f"{self.op.name}.{role}", self.definition.condition
        combiner = reducer.instantiate([each.dtype for each in values], True)
        if isinstance(self.op, ScatterOp):
            return self.stages.scatter(
                name, self.elements, self.domain, self.written, combiner, values, condition, initial
            )
        return self.stages.reduce(
            name, self.elements, self.folded, combiner, values, condition, initial
        )

    def _position(self) -> list[Expr]:
        """Integers that order the points that meet in an element."""
        inner = {span.var for span in self.folded}
        if not all(inner.isdisjoint(span.extent.variables) for span in self.folded):
            return [operators.cast(span.var - span.start, INT64) for span in self.folded]
        extents = [span.extent for span in self.folded]
        count = math.prod(x.value if isinstance(x, Const) else math.inf for x in extents)
        dtype = INT32 if count < INT32.limits[1] else INT64
        position: Expr = Const(dtype, 0)
        for span in self.folded:
            extent, step = (operators.cast(x, dtype) for x in (span.extent, span.var - span.start))
            position = position * extent + step
        return [position]

    def _of_winner(
        self, kind: str, value: Expr, start: Expr, own: Expr, first: Expr
    ) -> tuple[Adjoint, Adjoint]:
        """The winner is found by position: a value computed twice may round differently."""
        position = self._position()
        before = [Const(each.dtype, -1) for each in position]
        if kind == "replace":
            winner = self._again("last", _LAST, position, before)
        else:
            extreme = _first_extreme(kind == "max")
            if isinstance(start, Const) and start.value == _worst(kind == "max"):
                before = [Const(x.dtype, x.dtype.limits[1]) for x in position]  # it is no value
            winner = self._again(f"arg{kind}", extreme, [value, *position], [start, *before])[1:]
        pairs = zip(winner, position, strict=True)
        wins = operators.all_of(each(*self.written).equal(mine) for each, mine in pairs)
        stays = winner[0](*self.place).equal(before[0])
        return Adjoint((Guard(wins, False),), own), Adjoint((Guard(stays, False),), first)

    def _of_product(
        self, value: Expr, start: Expr, own: Expr, first: Expr
    ) -> tuple[Adjoint, Adjoint]:
        """Zeros are counted apart, so that nothing is divided by one.

        The product of the other zeros is 0, but its derivatives are not. Newton's identities give
        it from the sums of the powers of the zeros, from which a factor's own is easily taken.
        """

        def parts(factor: Expr) -> list[Expr]:
            is_zero = factor.equal(Const(factor.dtype, 0))
            nonzero = operators.select(is_zero, Const(factor.dtype, 1), factor)
            return [nonzero, operators.cast(is_zero, INT64)]

        product, zeros = self._again("nonzero", _PRODUCT_AND_COUNT, parts(value), parts(start))

        def powers(factor: Expr) -> list[Expr]:
            nought = Const(factor.dtype, 0)
            zero = operators.select(factor.equal(nought), factor, nought)
            return list(itertools.accumulate([zero] * _MOST_ZEROS, mul))

        sums = [
            self.stages.zero_like(self._again("zeros", reducers.sum, [own], [first])[0])
            for own, first in zip(powers(value), powers(start), strict=True)
        ]

        def share(factor: Expr, head: Expr, index: Sequence[Expr]) -> Adjoint:
            nonzero, count = parts(factor)
            others = [each(*index) - own for each, own in zip(sums, powers(factor), strict=True)]
            remaining, nought = zeros(*index) - count, Const(factor.dtype, 0)
            of_zeros: Expr = nought
            for n, symmetric in enumerate(_symmetric_sums(others)):
                of_zeros = operators.select(remaining.equal(n), symmetric, of_zeros)
            slope = absorbed(of_zeros, product(*index) / nonzero * of_zeros)
            return Adjoint((), absorbed(head, head * slope))

        return share(value, own, self.written), share(start, first, self.place)

    def _of_any_reducer(self, heads: dict[int, Head]) -> Shares:
        """Each value is folded last, into the fold of all the others."""
        definition, reducer = self.definition, self.definition.reducer
        axes = set(variables(self.domain))
        bounds = [bound for span in self.folded for bound in (span.start, span.extent)]
        if isinstance(self.op, ScatterOp) or any(axes & each.variables for each in bounds):
            raise ExpressionError(
                f"gradient: {self.op.name!r} folds with a reducer of its own, in a scatter or "
                "over a range that varies",
                "use a sum, a product, a minimum or a maximum",
                self.op.location,
            )
        assert reducer is not None
        others = [Span(Var(span.var.name), span.extent, span.start) for span in self.folded]
        renamed: dict[Var, Expr] = dict(zip(variables(self.folded), variables(others), strict=True))
        own = [Span(Var(span.var.name), span.extent) for span in self.folded]
        elsewhere = operators.any_of(
            operators.binary("ne", other.var, mine.var + other.start)
            for other, mine in zip(others, own, strict=True)
        )
        rest = self.stages.reduce(
            f"{self.op.name}.others",
            [*self.elements, *own],
            others,
            reducer,
            substitute_all(definition.values, renamed),
            substitute(definition.condition, renamed) & elsewhere,
            definition.initial,
        )
        point = [*self.place, *(span.var - span.start for span in self.folded)]
        name, values = f"{self.op.name}.values", definition.values
        total = self.stages.reduce(
            name, self.elements, self.folded, reducer, values, definition.condition
        )
        return Shares(
            self._through(reducer, [each(*point) for each in rest], values, heads),
            self._through(reducer, [x(*self.place) for x in total], definition.initial, heads),
        )

    def _through(
        self, reducer: Reducer, rest: Sequence[Expr], last: Sequence[Expr], heads: dict[int, Head]
    ) -> Seeds:
        """The adjoints of `last` in `combine(rest, last)`."""
        stand_ins = {PlaceholderOp("value", (), each.dtype).output(0): each for each in last}
        results = reducer.combine(rest, [each() for each in stand_ins])
        seeds = [(results[n], Adjoint((), head(self.place))) for n, head in heads.items()]

        def restore(node: Expr, operands: Sequence[Expr]) -> Expr:
            return stand_ins.get(getattr(node, "tensor", None), rebuild(node, operands))  # type: ignore[arg-type]

        found = []
        chain = Chain(self.op, stand_ins, Ties((), results), is_masked=True)
        for read, (guards, value) in chain.adjoints_of_reads(seeds):
            value, *conditions = transform([value, *(x.condition for x in guards)], restore)
            found.append((stand_ins[read.tensor], Adjoint(tuple(map(Guard, conditions)), value)))
        return found


def _symmetric_sums(power_sums: Sequence[Expr]) -> list[Expr]:
    """For each n from 0, the sum of all products of n different values."""
    dtype = power_sums[0].dtype
    found: list[Expr] = [Const(dtype, 1)]
    for n in range(1, len(power_sums) + 1):
        terms = (found[n - 1 - k] * power_sums[k] * Const(dtype, (-1) ** k / n) for k in range(n))
        found.append(reduce(add, terms))
    return found


def _precedes(left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    result: Expr = FALSE
    for one, other in zip(reversed(left), reversed(right), strict=True):
        result = (one < other) | (one.equal(other) & result)
    return result


def _choose(condition: Expr, left: Sequence[Expr], right: Sequence[Expr]) -> list[Expr]:
    return [operators.select(condition, *pair) for pair in zip(left, right, strict=True)]


def _worst(greatest: bool) -> float:
    return -math.inf if greatest else math.inf


def _first_extreme(greatest: bool) -> CommReducer:
    def combine(left: Sequence[Expr], right: Sequence[Expr]) -> list[Expr]:
        a, b = left[0], right[0]
        a_is_nan, b_is_nan = (operators.function("isnan", each) for each in (a, b))
        beats = (a > b if greatest else a < b) | (a_is_nan & ~b_is_nan)
        ties = a.equal(b) | (a_is_nan & b_is_nan)
        return _choose(beats | (ties & _precedes(left[1:], right[1:])), left, right)

    def identity(dtype: Any, *positions: Any) -> list[Expr]:
        worst = Const(dtype, _worst(greatest))
        return [worst, *(Const(each, each.limits[1]) for each in positions)]

    return CommReducer(combine, identity, "argmax" if greatest else "argmin")


_LAST = CommReducer(
    lambda left, right: _choose(_precedes(left, right), right, left),
    lambda *dtypes: [Const(each, -1) for each in dtypes],
    "last",
)
_PRODUCT_AND_COUNT = CommReducer(
    lambda left, right: (left[0] * right[0], left[1] + right[1]),
    lambda factor, count: (Const(factor, 1), Const(count, 0)),
    "product_and_count",
)

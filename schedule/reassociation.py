"""Which orders of a reduction give the answer of its definition.

The compiler reorders a reducer by itself only if it is proved to commute and no trial shows
otherwise. A user's schedule is refused if a trial shows that it changes the answer. A trial folds
short rows of awkward values in order, and again in groups that are then merged.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from ..ir.definition import Definition
from ..ir.dtype import DType
from ..ir.expr import Apply, Const, Expr, TensorLoad, Var, operator_of
from ..ir.operation import ComputeOp, ScatterOp
from ..ir.semantics import evaluate_operator
from ..ir.tensor import IterVar, Reducer
from ..ir.traverse import post_order
from .commutation import commutes
from .relations import Fuse, Relation, Split

# "regroup" folds consecutive runs apart and merges them in order. "interleave" reorders values too,
# but may choose among equal ones: TVM's programs give their argmax to `rfactor` and to threads.
Change = Literal["regroup", "interleave", "reorder"]
# Where one of the reduced values comes from: a constant, the position, or data of some dtype.
_Source = Const | Literal["position"] | DType
# "tame" numbers are small and finite. "wild" ones add NaN and infinities, and "large" ones are far.
_Data = Literal["tame", "wild", "large"]
Array = Any

_ROWS, _LENGTH, _GROUPS = 384, 5, 3
_TOLERANCES = {16: 5e-2, 32: 1e-4, 64: 1e-9}
_LARGE = 1e4
_GREATEST_FLOATS = {16: 1e5, 32: 1e18, 64: 1e150}
_NEUTRAL = {"add": 0, "xor": 0, "mul": 1}
_IDEMPOTENT = ("min", "max", "and", "or")

REMEDY = (
    "keep the reduce loops serial and in order, or make the reducer associative and commutative, "
    "as an argmax is when a tie goes to the lower index"
)


def may_reassociate(definition: Definition) -> bool:
    """Whether any order and grouping gives the same answer on any data, but for rounding."""
    reducer = definition.reducer
    if reducer is None or is_plain(reducer):
        return reducer is not None
    return _is_proved(reducer, _sources(definition))


def may_regroup(definition: Definition) -> bool:
    """Whether any grouping of the values, in their own order, gives the same but for rounding."""
    reducer = definition.reducer
    if reducer is None or is_plain(reducer):
        return reducer is not None
    kinds: tuple[_Data, ...] = ("tame", "wild", "large")
    sources = _sources(definition)
    return _is_arithmetic(reducer) and all(_agrees(reducer, sources, "regroup", x) for x in kinds)


def objection(definition: Definition, change: Change) -> str | None:
    """Why `change` would alter the answer on finite data, if a trial shows that it would."""
    reducer = definition.reducer
    if reducer is None or is_plain(reducer) or not _is_arithmetic(reducer):
        return None
    if _agrees(reducer, _sources(definition), change, "tame"):
        return None
    what = "grouping" if change == "regroup" else "order"
    return f"the result of the reducer {reducer.name!r} depends on the {what} of its values"


def keeps_order(
    roots: Sequence[IterVar],
    relations: Sequence[Relation],
    leaves: Sequence[IterVar],
    extents: Mapping[IterVar, Expr],
) -> bool:
    """Whether the loops `leaves` visit the points of the axes `roots` in row-major order."""

    def moving(axes: Sequence[IterVar]) -> list[IterVar]:
        return [x for x in axes if not (isinstance(n := extents[x], Const) and n.value <= 1)]

    digits = moving(roots)
    for relation in relations:
        places = [digits.index(source) for source in relation.sources if source in digits]
        if isinstance(relation, Fuse) and len(places) == 2 and places[1] != places[0] + 1:
            return False
        if places and isinstance(relation, Split | Fuse):
            digits[places[0] : places[-1] + 1] = moving(relation.results)
    return digits == [leaf for leaf in leaves if leaf in digits]


def is_plain(reducer: Reducer) -> bool:
    """Whether each value is folded by itself with one operator, as in a sum."""
    parts = zip(reducer.result, reducer.lhs, reducer.rhs, reducer.identity_element, strict=True)
    return all(
        set(map(id, result.operands)) == {id(left), id(right)}
        and (
            (operator := operator_of(result)) in _IDEMPOTENT
            or (isinstance(identity, Const) and identity.value == _NEUTRAL.get(operator or ""))
        )
        for result, left, right, identity in parts
    )


def _is_arithmetic(reducer: Reducer) -> bool:
    nodes = post_order([*reducer.result, *reducer.identity_element])
    return all(isinstance(x, Var | Const | Apply) and x.dtype.lanes == 1 for x in nodes)


@lru_cache(maxsize=64)
def _is_proved(reducer: Reducer, sources: tuple[_Source, ...]) -> bool:
    return (
        _is_arithmetic(reducer)
        and commutes(reducer)
        and _agrees(reducer, sources, "reorder", "wild")
        and _agrees(reducer, sources, "reorder", "large")
    )


def _sources(definition: Definition) -> tuple[_Source, ...]:
    first, reducer, last = definition.values[0], definition.reducer, definition.domain[-1:]
    if isinstance(first, TensorLoad) and isinstance(op := first.tensor.op, ComputeOp | ScatterOp):
        # The partial results of `rfactor` are not arbitrary data, but folds of the original.
        earlier = op.definition.reducer
        if reducer is not None and earlier is not None and earlier.lhs[0] is reducer.lhs[0]:
            return _sources(op.definition)
    sources: list[_Source] = []
    for value in definition.values:
        while operator_of(value) == "cast":
            value = value.operands[0]
        if any(value is x.var and x.axis.iter_type == IterVar.CommReduce for x in last):
            sources.append("position")
        else:
            sources.append(value if isinstance(value, Const) else value.dtype)
    return tuple(sources)


def _pool(reducer: Reducer, dtype: DType, data: _Data) -> list[float]:
    """Some numbers, and those around the reducer's own constants, where its behaviour changes."""
    if dtype.is_bool:
        return [0, 1]
    constants = [x.value for x in post_order(reducer.result) if isinstance(x, Const)]
    numbers = [0, 1, 2, 3, 5, 7, *([0.5] if dtype.is_float else [])]
    if data != "large":
        constants = [x for x in constants if abs(x) < _LARGE]
    elif dtype.is_float:  # where squares overflow, any reducer would fail
        constants = [x for x in constants if _LARGE <= abs(x) < _GREATEST_FLOATS[dtype.bits]]
    else:
        constants = [x for x in constants if math.isfinite(x)]
        numbers = [0, *(3 << bit for bit in range(0, dtype.bits, 3)), *dtype.limits]
    numbers += [x for c in constants for x in (c - 1, c, c + 1, c // 2)]
    numbers += [-x for x in numbers]
    if data == "tame" and len(reducer.lhs) > 1:  # one of a tuple is often a count or a weight
        numbers = [x for x in numbers if x > 0]
    if not dtype.is_float:
        return sorted({int(x) for x in numbers if dtype.limits[0] <= x <= dtype.limits[1]})
    return [*sorted(set(numbers)), *((math.nan, math.inf, -math.inf) if data == "wild" else ())]


def _draw(pool: Sequence[float], has_ties: bool, generator: np.random.Generator) -> Array:
    shuffled = generator.permuted(np.tile(pool, (_ROWS, 1)), axis=1)
    if not has_ties and len(pool) >= _LENGTH:
        return shuffled[:, :_LENGTH].T
    # Each row draws on a few of the numbers, so that ties are common.
    variety = generator.integers(2, min(len(pool), _LENGTH + 1) + 1, (_ROWS, 1))
    return np.take_along_axis(shuffled, generator.integers(0, variety, (_ROWS, _LENGTH)), 1).T


def _evaluate(roots: Sequence[Expr], known: dict[int, Array]) -> list[Array]:
    for node in post_order(roots):
        if isinstance(node, Const):
            known[id(node)] = np.asarray(node.value, node.dtype.numpy)
        elif isinstance(node, Apply):
            operands = (known[id(operand)] for operand in node.operands)
            known[id(node)] = evaluate_operator(node.operator, node.dtype, *operands)
        elif id(node) not in known:  # a size, or another scalar argument of the kernel
            known[id(node)] = np.asarray(3).astype(node.dtype.numpy)
    return [np.broadcast_to(known[id(root)], _ROWS) for root in roots]


@lru_cache(maxsize=64)
@np.errstate(all="ignore")
def _agrees(reducer: Reducer, sources: tuple[_Source, ...], change: Change, data: _Data) -> bool:
    """The trial. On wild data a result must stay finite or stay not."""
    generator, variables = np.random.default_rng(0), (*reducer.lhs, *reducer.rhs)

    def column(source: _Source) -> Array:
        if isinstance(source, DType):
            return _draw(_pool(reducer, source, data), change != "interleave", generator)
        return np.arange(_LENGTH)[:, None] if isinstance(source, str) else source.value

    def combine(running: Sequence[Array], values: Sequence[Array]) -> list[Array]:
        return _evaluate(
            reducer.result, dict(zip(map(id, variables), (*running, *values), strict=True))
        )

    columns = [
        np.broadcast_to(column(source), (_LENGTH, _ROWS)).astype(var.dtype.numpy)
        for source, var in zip(sources, reducer.lhs, strict=True)
    ]
    groups = generator.integers(0, _GROUPS, (_LENGTH, _ROWS))
    groups = np.sort(groups, axis=0) if change == "regroup" else groups
    in_order = merged = identity = _evaluate(reducer.identity_element, {})
    for step in zip(*columns, strict=True):
        in_order = combine(in_order, step)
    for group in range(_GROUPS):
        partial = identity
        for chosen, *values in zip(groups == group, *columns, strict=True):
            pairs = zip(combine(partial, values), partial, strict=True)
            partial = [np.where(chosen, new, old) for new, old in pairs]
        merged = combine(merged, partial) if group else partial
    sizes = np.abs(np.concatenate([each.astype("float64") for each in columns]))
    scale = np.where(np.isfinite(sizes), sizes, 0).max(axis=0)
    return all(
        _are_close(one, other, var.dtype, scale, data == "wild")
        for one, other, var in zip(in_order, merged, reducer.lhs, strict=True)
    )


def _are_close(one: Array, other: Array, dtype: DType, scale: Array, is_wild: bool) -> bool:
    if not dtype.is_float:
        return bool(np.array_equal(one, other))
    one, other = one.astype("float64"), other.astype("float64")
    if is_wild and (np.isfinite(one) != np.isfinite(other)).any():
        return False
    tolerance = _TOLERANCES[dtype.bits] * (np.abs(one) + scale)
    return not (np.abs(one - other) > tolerance)[np.isfinite(one) & np.isfinite(other)].any()

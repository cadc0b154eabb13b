"""Prefixes: reductions in which each element along one axis has one more term than its neighbour.

A range such as `(0, i + 1)` or `(i, n)` says so, as does a `where=` or a term under `if_then_else`,
and a scan whose step is `state[t - 1] + x[t]`. Here each becomes a reduction over such a range.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from ..ir.arith.affine import affine, constant_difference
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.solve import inequalities, solve_for
from ..ir.definition import Definition, Dimension
from ..ir.dtype import DType
from ..ir.errors import InternalError
from ..ir.expr import ONE, TRUE, ZERO, Const, Expr, Reduce, TensorLoad, Var, apply, operator_of
from ..ir.inlining import Inliner
from ..ir.operation import ComputeOp, Operation, ScanOp, tensors_read
from ..ir.operators import all_of, unary
from ..ir.tensor import IterVar, Range, Reducer, Tensor, spatial_axis
from ..ir.traverse import memory_nodes, post_order, rebuild, substitute, substitute_all, transform
from . import rewriting
from .domains import reduce_dimensions, with_terms_as_conditions
from .reassociation import is_plain

_ASSOCIATIVE = ("add", "mul", "min", "max", "and", "or", "xor")
_LONGEST_CELL = 16
_MOST_OPERANDS = 32


class Prefix(NamedTuple):
    """How the range of `terms` grows along `axis`. Steps count elements from the shortest range."""

    axis: Dimension
    terms: Dimension
    ascends: bool  # whether the ranges grow with the axis
    appends: bool  # whether they grow at their end, so that the terms come in order

    def element(self, step: Expr) -> Expr:
        return step if self.ascends else self.axis.extent - ONE - step

    @property
    def lead(self) -> Expr:
        """How many terms the first step has."""
        first = substitute(self.terms.extent, {self.axis.var: self.element(ZERO)})
        return affine(first).to_expr()

    def term(self, count: Expr) -> Expr:
        """The term that joins after `count` others."""
        start, extent = self.terms.start, self.terms.extent
        return affine(start + count if self.appends else start + extent - ONE - count).to_expr()


def _slope(expr: Expr, var: Var) -> int | None:
    form = affine(expr)
    return None if form.without(var).uses(var) else form.coefficient(var)


def prefix_of(definition: Definition) -> Prefix | None:
    """Of a reduction whose first reduce axis has a growing range, and nothing else that changes."""
    terms, *others = reduce_dimensions(definition) or (None,)
    if terms is None or terms.start.reads_memory or terms.extent.reads_memory:
        return None
    rest = [*definition.values, definition.condition]
    rest += [bound for each in others for bound in (each.start, each.extent)]
    for axis in reversed(definition.elements):
        growth, motion = _slope(terms.extent, axis.var), _slope(terms.start, axis.var)
        is_alone = not any(axis.var in each.variables for each in rest)
        if growth is not None and abs(growth) == 1 and motion in (0, -growth) and is_alone:
            return Prefix(axis, terms, growth == 1, motion == 0)
    return None


def neutral_values(reducer: Reducer) -> list[Expr]:
    """Values that change no result. The identity of a sum would turn -0.0 into 0.0."""
    if not is_plain(reducer):
        return list(reducer.identity_element)
    return [_neutral(str(operator_of(result)), result.dtype) for result in reducer.result]


def _neutral(operator: str, dtype: DType) -> Expr:
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    values = {"mul": 1, "min": greatest, "max": least, "and": -1}
    return Const(dtype, values.get(operator, -0.0))


def reduce_axis(name: str, start: Expr, stop: Expr) -> IterVar:
    bounds = Range(affine(start).to_expr(), affine(stop - start).to_expr())
    return IterVar(bounds, Var(name), IterVar.CommReduce)


def _is_scalar(tensors: Sequence[Tensor]) -> bool:
    return all(tensor.dtype.lanes == 1 for tensor in tensors)


# ---------------------------------------------------------------------- from reductions


def _with_growing_range(
    op: ComputeOp, definition: Definition, terms: Dimension, axis: Dimension
) -> ComputeOp | None:
    """The reduction, with the one bound on `terms` that follows `axis` as an end of their range."""
    start, stop = terms.start, affine(terms.start + terms.extent).to_expr()
    parts = inequalities(all_of([terms.var >= start, terms.var < stop, definition.condition]))
    moving = [part for part in parts if axis.var in part.variables]
    solved = solve_for(terms.var, moving[0], Analyzer()) if len(moving) == 1 else None
    if solved is None or start.reads_memory or stop.reads_memory:
        return None
    start, stop = (
        start if solved.low is None else solved.low,
        stop if solved.high is None else solved.high + ONE,
    )
    others = [each for each in reduce_dimensions(definition) if each is not terms]
    if any(each.var in start.variables | stop.variables for each in others):
        return None
    grown = reduce_axis(terms.axis.name, start, stop)
    renamed: dict[Var, Expr] = {terms.var: grown.var}
    known = rewriting.within([*op.axis, grown])
    kept = substitute_all([part for part in parts if part is not moving[0]], renamed)
    inside = all_of(x for x in kept if not (x.reads_memory or known.can_prove(x)))
    on_data = all_of(part for part in kept if part.reads_memory)
    if on_data is not TRUE:  # its reads are safe only inside the original range
        on_data = rewriting.only_where(inside, on_data)
    rename = rewriting.substitution({**renamed, terms.axis.var: grown.var.astype(terms.axis.dtype)})
    axes = [grown, *rewriting.rewrite_axes([each.axis for each in others], rename)]
    values = substitute_all(definition.values, renamed)
    return rewriting.with_domain(op, axes, values, all_of([inside, on_data]))


def _from_reduction(op: ComputeOp) -> ComputeOp | None:
    written = op.definition
    if written.reducer is None:
        return None
    definition = with_terms_as_conditions(written)
    dimensions = reduce_dimensions(definition)
    # Another axis may go first only if the order of the terms is free.
    for terms in dimensions if is_plain(written.reducer) else dimensions[:1]:
        used = terms.start.variables | terms.extent.variables | definition.condition.variables
        for axis in (each for each in reversed(definition.elements) if each.var in used):
            result = _with_growing_range(op, definition, terms, axis)
            if result is not None and prefix_of(result.definition) is not None:
                return result
    return None


# ---------------------------------------------------------------------- from scans


def _steps(op: ScanOp, axes: Sequence[Expr]) -> list[Expr] | None:
    """The updates at `axes`, with the rest of the cell inlined."""
    inliner = Inliner()
    for each in op.cell:
        if not isinstance(each, ComputeOp) or each.reduction is not None:
            return None
        # A read of another stage at the same element needs no check, so none is lost with it.
        own = [x.var for x in each.definition.elements]
        for load in memory_nodes(each.definition.values):
            if isinstance(load, TensorLoad) and load.tensor.op in op.cell:
                shapes = zip(load.tensor.shape, each.outputs[0].shape, strict=False)
                if not rewriting.are_same(load.operands, own) or any(a is not b for a, b in shapes):
                    return None
        inliner.definitions.update(dict.fromkeys(each.outputs, each.definition))
    return inliner.expand([TensorLoad(update, axes) for update in op.update], _never)


def _never() -> NoReturn:
    raise InternalError("a short cell was too large to inline")


def _operands(step: Expr, operator: str) -> list[Expr]:
    """What `operator` folds in `step`, however they are bracketed."""
    found: list[Expr] = []
    pending = [step]
    while pending:
        node = pending.pop()
        is_short = len(found) + len(pending) < _MOST_OPERANDS
        if is_short and operator == "add" and operator_of(node) == "sub":
            pending += [unary("neg", node.operands[1]), node.operands[0]]
        elif is_short and operator_of(node) == operator:
            pending += reversed(node.operands)
        else:
            found.append(node)
    return found


def _plain_fold(step: Expr, earlier: Expr, may_round: bool) -> tuple[str, Expr] | None:
    """The operator and the term of a step that is `earlier (operator) term`."""
    operator = "add" if operator_of(step) == "sub" else operator_of(step)
    if operator not in _ASSOCIATIVE:
        return None
    rounds = step.dtype.is_float and operator in ("add", "mul")
    if rounds and not (may_round and operator_of(step) == operator):
        return None
    parts = step.operands if rounds else _operands(step, operator)
    terms = [part for part in parts if part is not earlier]
    if len(terms) != len(parts) - 1:
        return None
    return operator, functools.reduce(lambda left, right: apply(operator, left, right), terms)


def _declared_fold(op: ScanOp, step: Expr, earlier: Expr) -> tuple[Reducer, list[Expr]] | None:
    """The reducer of a step that is said to be associative, and that reads one element."""
    loads = [x for x in memory_nodes([step]) if isinstance(x, TensorLoad) and x is not earlier]
    if len(loads) != 1:
        return None
    term: Expr = loads[0]
    for node in post_order([step]):
        if operator_of(node) == "cast" and node.operands[0] is term:
            term = node
    left, right = Var("x", step.dtype), Var("y", step.dtype)
    names = {id(earlier): left, id(term): right}
    (result,) = transform(
        [step], lambda x, parts: names[id(x)] if id(x) in names else rebuild(x, parts)
    )
    if term.dtype is not step.dtype or result.reads_memory or result.variables - {left, right}:
        return None
    return Reducer(op.name, (left,), (right,), (result,), op.identity), [term]


def _fold(
    op: ScanOp, steps: Sequence[Expr], earlier: Sequence[Expr]
) -> tuple[Reducer, list[Expr]] | None:
    found = [_plain_fold(*pair, bool(op.identity)) for pair in zip(steps, earlier, strict=True)]
    folds = [each for each in found if each is not None]
    if len(folds) < len(found):
        return (
            _declared_fold(op, steps[0], earlier[0])
            if len(op.identity) == len(steps) == 1
            else None
        )
    left, right = (tuple(Var(name, step.dtype) for step in steps) for name in "xy")
    operators = [operator for operator, _ in folds]
    results = tuple(map(apply, operators, left, right))
    identity = tuple(map(_neutral, operators, (step.dtype for step in steps)))
    return Reducer(op.name, left, right, results, identity), [term for _, term in folds]


def _from_scan(op: ScanOp) -> ComputeOp | None:
    shape, time = op.outputs[0].shape, op.dimension
    are_alike = all(rewriting.are_same(each.shape, shape) for each in op.outputs)
    if op.given_rows is not ONE or not are_alike or len(op.cell) > _LONGEST_CELL:
        return None
    like = op.update[0].op
    names = [x.name for x in like.axis] if isinstance(like, ComputeOp) else ["i"] * len(shape)
    axes = [spatial_axis(name, extent) for name, extent in zip(names, shape, strict=True)]
    own: list[Expr] = [axis.var.index for axis in axes]
    row = own[time]
    terms = reduce_axis("k", ONE, op.row(row) + ONE)  # they are numbered as the steps are

    def at(position: Expr) -> list[Expr]:
        return [*own[:time], affine(position).to_expr(), *own[time + 1 :]]

    steps = _steps(op, at(op.row(terms.var)))
    if steps is None:
        return None
    states, before = set(op.state_placeholder), at(op.row(terms.var - ONE))
    earlier: list[Expr] = [TensorLoad(state, before) for state in op.state_placeholder]

    def canonical(node: Expr, operands: Sequence[Expr]) -> Expr:
        if not (isinstance(node, TensorLoad) and node.tensor in states):
            return rebuild(node, operands)
        is_own = all(constant_difference(*pair) == 0 for pair in zip(operands, before, strict=True))
        return TensorLoad(node.tensor, before if is_own else operands)

    fold = _fold(op, transform(steps, canonical), earlier)
    if fold is None or not states.isdisjoint(tensors_read(fold[1])):
        return None
    init = [TensorLoad(each, at(ZERO)) for each in op.init]
    body = [Reduce(*fold, [terms], TRUE, init, place) for place in range(len(init))]
    result = ComputeOp(op.name, axes, body, op.tag, op.attrs)
    result.location = op.location
    return result


def as_prefix(op: Operation) -> ComputeOp | None:
    """The same tensors as a reduction of which `prefix_of` holds, if there is such a one."""
    if not _is_scalar(op.outputs):
        return None
    if isinstance(op, ScanOp):
        return _from_scan(op)
    return _from_reduction(op) if isinstance(op, ComputeOp) else None

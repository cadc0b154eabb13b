"""The one internal form of compute, reduce and scatter operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from .arith.affine import affine
from .expr import ZERO, Const, Expr, TensorLoad, Var, index_constant
from .indexing import normalize, to_index
from .tensor import IterVar, Reducer


@dataclass(frozen=True, eq=False)
class Dimension:
    """An axis as an `index` variable over range(start, start + extent)."""

    axis: IterVar
    var: Var
    start: Expr
    extent: Expr


@dataclass(frozen=True, eq=False)
class Definition:
    """What an operation computes, with all index arithmetic in dtype `index`:

        for each element:   outputs[element] = initial                (if there is one)
        for each point of the domain, in order, where condition holds:
                            outputs[write_index] = combine(outputs[write_index], values)

    Without a reducer, the values replace the old ones. The values and the write index are
    evaluated only where the condition holds.
    """

    elements: tuple[Dimension, ...]
    domain: tuple[Dimension, ...]
    write_index: tuple[Expr, ...]
    values: tuple[Expr, ...]
    condition: Expr
    reducer: Reducer | None
    initial: tuple[Expr, ...]

    def expressions(self) -> list[Expr]:
        bounds = [bound for each in self.domain for bound in (each.start, each.extent)]
        return [*self.write_index, *self.values, self.condition, *self.initial, *bounds]

    def axis_along(self, dimension: int) -> int | None:
        """The place in the domain of the axis that is itself the index along a dimension, if any.

        A slice of the result then comes from a slice of the domain. A compute has one for each.
        """
        index, axes = self.write_index[dimension], {each.var for each in self.domain}
        if index is self.elements[dimension].var:
            return dimension
        if any(index is earlier for earlier in self.write_index[:dimension]):
            return None
        for place, each in enumerate(self.domain):
            if each.start is not ZERO or each.extent.reads_memory or axes & each.extent.variables:
                break
            if each.var is index:
                return place
        return None

    def map(self, visit: Callable[[Sequence[Expr]], Sequence[Expr]]) -> Definition:
        """The definition over `visit(self.expressions())`."""
        results = iter(visit(self.expressions()))
        return replace(
            self,
            write_index=tuple(next(results) for _ in self.write_index),
            values=tuple(next(results) for _ in self.values),
            condition=next(results),
            initial=tuple(next(results) for _ in self.initial),
            domain=tuple(
                Dimension(each.axis, each.var, next(results), next(results)) for each in self.domain
            ),
        )


def define(
    elements: Sequence[IterVar],
    domain: Sequence[IterVar],
    write_index: Sequence[Expr],
    values: Sequence[Expr],
    condition: Expr,
    reducer: Reducer | None,
    initial: Sequence[Expr],
    keeps_slopes: bool = False,
) -> Definition:
    """Build a Definition from front-end expressions."""
    axes = {axis.var for axis in (*elements, *domain)}

    def dimension(axis: IterVar) -> Dimension:
        start, extent = to_index(axis.range.min, axes), to_index(axis.range.extent, axes)
        if (
            axis not in elements
            and extent.operands
            and not extent.reads_memory
            and (form := affine(extent)).is_constant
        ):
            extent = index_constant(max(form.constant, 0))  # as in range(first, first + 8)
        return Dimension(axis, axis.var.index, start, extent)

    dimensions = {axis: dimension(axis) for axis in dict.fromkeys((*elements, *domain))}
    condition, *rest = normalize([condition, *values, *initial], axes, (), keeps_slopes)
    if reducer is not None:
        reducer = replace(
            reducer,
            result=tuple(normalize(reducer.result, (), (*reducer.lhs, *reducer.rhs), keeps_slopes)),
            identity_element=tuple(normalize(reducer.identity_element, ())),
        )
    return Definition(
        elements=tuple(dimensions[axis] for axis in elements),
        domain=tuple(dimensions[axis] for axis in domain),
        write_index=tuple(to_index(index, axes) for index in write_index),
        values=tuple(rest[: len(values)]),
        condition=condition,
        reducer=reducer,
        initial=tuple(rest[len(values) :]),
    )


def _equals(expr: Expr, number: int) -> bool:
    return isinstance(expr, Const) and expr.value == number


def is_own_element(
    load: TensorLoad, elements: Sequence[Dimension], broadcasts: bool = False
) -> bool:
    """Whether a load reads its tensor at the element being computed, as in `B[i, j] = A[i, j]`.

    The index of an axis of extent 1 may be written as 0. If it `broadcasts`, the tensor may also
    lack leading dimensions, or have an extent of 1 where the reader has more.
    """
    missing = len(elements) - len(load.operands)
    if missing < 0 or (missing and not broadcasts):
        return False
    for index, extent, own in zip(
        load.operands, load.tensor.shape, elements[missing:], strict=True
    ):
        is_single = _equals(own.extent, 1) or (broadcasts and _equals(extent, 1))
        if index is not own.var and not (is_single and _equals(index, 0)):
            return False
    return True

"""Where an operation's result may differ from a tensor that it otherwise copies."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from .arith.affine import constant_difference
from .arith.analyzer import Analyzer
from .arith.conditions import literals, negate
from .definition import Dimension, is_own_element
from .expr import ONE, ZERO, Const, Expr, TensorLoad, operator_of
from .indexing import to_index
from .operators import all_of
from .tensor import Tensor

# Conditions that all hold. A list of paths stands for the points at which one of them does.
Path = tuple[Expr, ...]

_EVERYWHERE: list[Path] = [()]
_MOST_PATHS = 16
_DEEPEST = 8


def have_one_form(first: Tensor, second: Tensor) -> bool:
    """Whether the two have the same dtype and shape, so that one could be stored in the other."""
    return (first.dtype, first.ndim) == (second.dtype, second.ndim) and all(
        constant_difference(to_index(one), to_index(other)) == 0
        for one, other in zip(first.shape, second.shape, strict=True)
    )


def copied_tensor(value: Expr, elements: Sequence[Dimension], result: Tensor) -> Tensor | None:
    """The tensor that `value` is the same element of, if `result` could be stored in it."""
    is_copy = isinstance(value, TensorLoad) and is_own_element(value, elements)
    return value.tensor if is_copy and have_one_form(value.tensor, result) else None  # type: ignore[attr-defined]


def is_at(load: TensorLoad, elements: Sequence[Dimension], origin: Sequence[Expr]) -> bool:
    """Whether a load reads the element being computed, counted from `origin`."""
    return all(
        constant_difference(index, start + own.var) == 0
        or (own.extent is ONE and constant_difference(index, start) == 0)
        for index, start, own in zip(load.operands, origin, elements, strict=True)
    )


def _both(first: Sequence[Path], second: Sequence[Path]) -> list[Path]:
    """Dropping conditions only adds points, which is the safe side."""
    if len(first) * len(second) > _MOST_PATHS:
        return list(first if len(first) < len(second) else second)
    return [one + other for one in first for other in second]


def _paths(condition: Expr, holds: bool, depth: int) -> list[Path]:
    paths = _EVERYWHERE
    for part, truth in literals(condition, holds):
        if isinstance(part, Const):
            own = _EVERYWHERE if bool(part.value) == truth else []
        elif operator_of(part) == ("or" if truth else "and") and depth < _DEEPEST:
            own = [x for side in part.operands for x in _paths(side, truth, depth + 1)]
        else:
            own = [(part if truth else negate(part),)]
        paths = _both(paths, own)
    return paths


def _leaves_unchanged(operator: str | None, value: Expr) -> bool:
    """Whether `x operator value` is x for every x. Adding 0.0 would turn -0.0 into 0.0."""
    if not isinstance(value, Const):
        return False
    if operator == "mul" or (operator == "div" and value.dtype.is_float):
        return bool(value.value == 1)
    if operator not in ("add", "sub") or value.value != 0:
        return False
    return not value.dtype.is_float or (math.copysign(1, value.value) > 0) == (operator == "sub")


class _Comparison:
    def __init__(self, elements: Sequence[Dimension], base: Tensor, origin: Sequence[Expr]):
        self.elements, self.base, self.origin = elements, base, origin

    def differs(self, value: Expr, depth: int, operator: str | None = None) -> list[Path]:
        """Where `value` is not the base's element, or with an `operator`, not its identity."""
        if operator_of(value) in ("select", "if_then_else") and depth < _DEEPEST:
            condition, *sides = value.operands
            taken, other = (self.differs(side, depth + 1, operator) for side in sides)
            if condition.dtype.lanes > 1 or not (all(taken) or all(other)):
                return _EVERYWHERE
            paths = _both(_paths(condition, True, 0), taken)
            paths += _both(_paths(condition, False, 0), other)
            return paths if len(paths) <= _MOST_PATHS else _EVERYWHERE
        if operator is not None:
            return [] if _leaves_unchanged(operator, value) else _EVERYWHERE
        if isinstance(value, TensorLoad):
            is_old = value.tensor is self.base and is_at(value, self.elements, self.origin)
            return [] if is_old else _EVERYWHERE
        if operator_of(value) in ("add", "sub", "mul", "div") and depth < _DEEPEST:
            old, change = value.operands
            if isinstance(old, TensorLoad) and not self.differs(old, depth):
                return self.differs(change, depth + 1, operator_of(value))
        return _EVERYWHERE


def changed_paths(
    value: Expr,
    elements: Sequence[Dimension],
    base: Tensor,
    inside: Analyzer,
    origin: Sequence[Expr] | None = None,
) -> list[Path]:
    """Paths outside which `value` is just the same element of `base`. An empty one holds always.

    With an `origin`, the elements are those of `base` from there on.
    """
    paths = _Comparison(elements, base, origin or [ZERO] * base.ndim).differs(value, 0)
    return _EVERYWHERE if not all(paths) else list(_possible(paths, inside))


def _possible(paths: Sequence[Path], inside: Analyzer) -> Iterator[Path]:
    for path in paths:
        known = [each for each in path if not each.reads_memory]
        if not any(
            inside.assuming(all_of(known[:place])).can_prove(negate(each))
            for place, each in enumerate(known)
        ):
            yield path


def inside_of(dimensions: Sequence[Dimension], outside: Analyzer) -> Analyzer:
    for each in dimensions:
        if not (each.start.reads_memory or each.extent.reads_memory):
            outside = outside.with_range(each.var, each.start, each.start + each.extent)
    return outside

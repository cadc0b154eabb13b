"""Operators on Python numbers, which are far quicker one at a time than NumPy's.

A scalar is a Python number and a vector a list of them. The common operators are written out
here; the rest go through `semantics`.
"""

from __future__ import annotations

import operator as python
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn

import numpy as np

from ..dtype import FLOAT32, FLOAT64, INDEX, DType
from ..expr import Apply, Const
from ..semantics import COMPARISONS, evaluate_operator

Operator = Callable[..., Any]


class _Undefined:
    """What was never written, or was computed from that. Any arithmetic on it is a TypeError."""

    def _refuse(self, *other: object) -> NoReturn:
        raise TypeError("an undefined value")

    __bool__ = __eq__ = __ne__ = _refuse


UNDEFINED: Any = _Undefined()

_EXACT_ON_INTEGERS: dict[str, Operator] = {
    "add": python.add,
    "sub": python.sub,
    "mul": python.mul,
    "neg": python.neg,
    "abs": abs,
    "and": python.and_,
    "or": python.or_,
    "xor": python.xor,
    "not": python.invert,
    "min": min,
    "max": max,
    "floordiv": lambda left, right: left // right if right else left * 0,
    "floormod": lambda left, right: left % right if right else left * 0,
}

# One side can settle these, whatever the other is.
_ON_BOOLS: dict[str, Operator] = {
    "and": lambda left, right: False if left is False or right is False else left & right,
    "or": lambda left, right: True if left is True or right is True else left | right,
    "xor": python.xor,
    "not": python.not_,
}


# In float64, which has the room to round these to float32 afterwards.
_ON_FLOATS: dict[str, Operator] = {
    "add": python.add,
    "sub": python.sub,
    "mul": python.mul,
    "neg": python.neg,
    "abs": abs,
    "fmuladd": lambda left, right, addend: left * right + addend,
    "accumulate": python.add,
    "min": lambda left, right: right if right < left or right != right else left,
    "max": lambda left, right: right if right > left or right != right else left,
}


def _to_single(function: Operator) -> Operator:
    cell = array("f", [0])

    def rounded(*operands: Any) -> float:
        cell[0] = function(*operands)
        return cell[0]

    return rounded


def _wrapping(function: Operator, dtype: DType) -> Operator:
    if dtype is INDEX:
        return function
    least, greatest = dtype.limits
    mask = greatest - least
    return lambda *operands: ((function(*operands) - least) & mask) + least


@cache
def _on_numbers(name: str, source: DType, dtype: DType) -> Operator | None:
    if name in COMPARISONS:
        return getattr(python, name)  # type: ignore[no-any-return]
    if name == "select":
        return lambda condition, taken, otherwise: taken if condition else otherwise
    if name == "cast":
        if dtype.is_integer and not source.is_float and (dtype is not INDEX or source.bits < 64):
            return _wrapping(int, dtype)
        if dtype in (FLOAT32, FLOAT64) and (source.bits < 64 or source.is_float):
            return _to_single(float) if dtype is FLOAT32 else float
        return None
    if dtype.is_bool:
        return _ON_BOOLS.get(name)
    if dtype.is_integer and name in _EXACT_ON_INTEGERS:
        return _wrapping(_EXACT_ON_INTEGERS[name], dtype)
    if dtype in (FLOAT32, FLOAT64) and name in _ON_FLOATS:
        return _to_single(_ON_FLOATS[name]) if dtype is FLOAT32 else _ON_FLOATS[name]
    return None


def _through_numpy(node: Apply) -> Operator:
    """The operator on lists, even where the node is a scalar."""
    types = [operand.dtype.numpy for operand in node.operands]

    def apply(*operands: Sequence[Any]) -> list[Any]:
        known = [
            all(each is not UNDEFINED for each in lane) for lane in zip(*operands, strict=True)
        ]
        arrays = [
            np.array([each if ok else 0 for each, ok in zip(operand, known, strict=True)], type_)
            for operand, type_ in zip(operands, types, strict=True)
        ]
        results = evaluate_operator(node.operator, node.dtype, *arrays).tolist()
        return [each if ok else UNDEFINED for each, ok in zip(results, known, strict=True)]

    return apply


def _by_lane(function: Operator) -> Operator:
    def one(*operands: Any) -> Any:
        try:
            return function(*operands)
        except TypeError:
            return UNDEFINED

    def every(*operands: Sequence[Any]) -> list[Any]:
        try:
            return list(map(function, *operands))
        except TypeError:
            return list(map(one, *operands))

    return every


def _ramp(dtype: DType) -> Operator:
    def step(base: Any, stride: Any, lane: int) -> Any:
        return base + stride * lane

    lanes, scalar = dtype.lanes, dtype.scalar
    exact = _wrapping(step, scalar) if dtype.is_integer else step
    every = _by_lane(_to_single(step) if scalar is FLOAT32 else exact)
    return lambda base, stride: every([base] * lanes, [stride] * lanes, range(lanes))


def _across_lanes(node: Apply) -> Operator | None:
    lanes, is_vector = node.dtype.lanes, node.operands[0].dtype.lanes > 1
    match node.operator:
        case "broadcast":
            return lambda value: [value] * lanes
        case "ramp":
            return _ramp(node.dtype)
        case "vector":
            return lambda *values: list(values)
        case "extract":
            return python.getitem if is_vector else lambda value, lane: value
        case "any_lane" | "max_lane" | "min_lane" if not is_vector:
            return lambda value: value
        case "any_lane":
            # It asks whether some lane needs more care, and a lane that is dropped needs none.
            return lambda mask: any(lane is True for lane in mask)
        case "max_lane" | "min_lane":
            return max if node.operator == "max_lane" else min
        case "lookup":
            entries = (each.operands[0] if each.operands else each for each in node.operands[1:])
            table = [each.value for each in entries if isinstance(each, Const)]

            def pick(position: int) -> Any:
                return table[position] if 0 <= position < len(table) else UNDEFINED

            chosen = _by_lane(pick) if is_vector else pick
            return lambda position, *entries: chosen(position)
    return None


def function_of(node: Apply) -> Operator:
    """A function of the operands' values. A TypeError from it means the scalar is undefined."""
    if across := _across_lanes(node):
        return across
    source = node.operands[0].dtype
    function = _on_numbers(node.operator, source.scalar, node.dtype.scalar)
    if node.dtype.lanes == 1:
        slow = _through_numpy(node)
        return function or (lambda *operands: slow(*([each] for each in operands))[0])
    every = _by_lane(function) if function else _through_numpy(node)
    if source.lanes == 1:  # a select on a scalar condition
        return lambda condition, *sides: every([condition] * node.dtype.lanes, *sides)
    return every

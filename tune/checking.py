"""What a kernel must give on the example inputs, and how far rounding may move it.

Integers must be equal. A schedule may reassociate reductions and fuse their products, so floats get
a tolerance, in two steps. The first allows for rounding at the scale of the results themselves.
That is too tight where a computation cancels, or has a jump (`floor`, `argmax`) after a sum; so
before a kernel is blamed, `widened` measures how far the reference itself moves when its inputs
move by a few units in the last place, and allows for that too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..driver.reference.evaluate import evaluate
from ..ir.dtype import DType, as_dtype
from ..ir.errors import ArgumentError, BoundsError
from ..ir.expr import Const
from ..ir.operation import ComputeOp, ExternOp, ScanOp, ScatterOp, topological_order
from ..ir.tensor import IterVar, Tensor
from ..ir.traverse import post_order
from .examples import aligned_copy, example_inputs, shape_of
from .problem import DEFAULT_SIZE, Problem

# From the values of the inputs to those of the outputs.
Oracle = Callable[[Sequence[Any]], Sequence[Any]]

_EPSILON = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "float64": 2.0**-52}
_NUDGE_UNITS = 64
# A loop that runs for longer settles, and forgets the rounding of its early steps.
_MOST_STEPS = 1000
_SAMPLE = 1 << 14
_CHUNK = 1 << 16


@dataclass(frozen=True, eq=False)
class Expectation:
    """One output. An element may be off by `relative * abs(value) + absolute`."""

    name: str
    value: Any
    relative: float = 0.0
    absolute: Any = 0.0  # a number, or one for each element
    is_partial: bool = False  # an extern operation need not write every element
    follows_sum: bool = False  # whether it is an integer that a sum of floats decides

    def blank(self) -> Any:
        """An array for a kernel to write into, in which no element is right by chance."""
        value = self.value
        if self.is_partial:
            return aligned_copy(np.zeros_like(value))
        if not _is_float(value):
            return aligned_copy(~value)
        return aligned_copy(np.where(np.isnan(value), 0, np.float32("nan")).astype(value.dtype))

    def mismatch(self, array: Any) -> str | None:
        """The first element of `array` that is wrong, in words."""
        if array.shape != self.value.shape or array.dtype != self.value.dtype:
            return f"{self.name} is {array.dtype}{list(array.shape)}"
        got, want = array.reshape(-1), self.value.reshape(-1)
        for start in range(0, got.size, _CHUNK):  # in pieces that stay in the cache
            part = slice(start, start + _CHUNK)
            unequal = got[part] != want[part]
            if not unequal.any():
                continue
            absolute = self.absolute.reshape(-1)[part] if np.ndim(self.absolute) else self.absolute
            left, right = _real(got[part]), _real(want[part])
            with np.errstate(invalid="ignore", over="ignore"):
                allowed = self.relative * np.abs(right) + absolute
                near = (np.abs(left - right) <= allowed) & (allowed > 0) & np.isfinite(right)
            wrong = unequal & ~near & ~(np.isnan(left) & np.isnan(right)) & ~np.isposinf(absolute)
            if wrong.any():
                first = start + int(np.argmax(wrong))
                index = ", ".join(map(str, np.unravel_index(first, array.shape)))
                return f"{self.name}[{index}] is {got[first]!s}, but should be {want[first]!s}"
        return None


@dataclass(frozen=True, eq=False)
class Case:
    """Inputs and what they must give. It is plain data, so it can go to another machine."""

    inputs: Sequence[Any]
    outputs: Sequence[Expectation]

    def mismatch(self, arrays: Sequence[Any]) -> str | None:
        pairs = zip(self.outputs, arrays, strict=True)
        return next(filter(None, (each.mismatch(array) for each, array in pairs)), None)


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name in _EPSILON


def _real(array: Any) -> Any:
    return array if array.dtype == np.float32 else array.astype(np.float64)


def _epsilon(dtype: DType) -> float:
    return _EPSILON.get(dtype.scalar, 0.0)


def _rounding(problem: Problem) -> tuple[float, float]:
    """The worst relative error of the operations on terms of one sign, and its usual size."""
    worst = usual = 0.0
    unknown = max([DEFAULT_SIZE, *map(problem.value_of, problem.variables)])
    for op in problem.operations:
        counts = (loop.count for loop in problem.loops_around(op))
        repeats = math.prod(
            min(int(x), _MOST_STEPS) if isinstance(x, Const) else unknown for x in counts
        )
        if isinstance(op, ExternOp | ScanOp):
            steps = max(shape_of(problem, op.output(0)), default=1) * repeats
            epsilon = max(_epsilon(tensor.dtype) for tensor in op.outputs)
            worst, usual = worst + steps * epsilon / 2, usual + 2 * math.sqrt(steps) * epsilon
        elif isinstance(op, ComputeOp | ScatterOp):
            definition = op.definition
            folded = [x.extent for x in definition.domain if x.axis.iter_type != IterVar.DataPar]
            terms = max(math.prod(int(x) if isinstance(x, Const) else unknown for x in folded), 0)
            terms *= repeats
            own = max(_epsilon(tensor.dtype) for tensor in op.outputs)
            coarsest = max(_epsilon(node.dtype) for node in post_order(definition.values))
            worst += terms * own / 2
            usual = math.hypot(usual, 2 * math.sqrt(terms) * own, 4 * coarsest)
    return min(worst, 0.25) + usual, usual


def _follows_float_sum(tensor: Tensor) -> bool:
    return any(
        isinstance(op, ComputeOp | ScatterOp)
        and op.definition.reducer is not None
        and op.output(0).dtype.is_float
        for op in topological_order([tensor.op])
    )


def _typical(array: Any) -> float:
    flat = array.reshape(-1)
    sample = np.abs(flat[:: flat.size // _SAMPLE | 1].astype(np.float64))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.median(sample)) if sample.size else 0.0


def reference(problem: Problem) -> Oracle:
    """The NumPy evaluator, which shares no code with schedules or backends."""
    function = evaluate([*problem.inputs, *problem.constants], list(problem.outputs))
    return lambda inputs: function(*inputs, *problem.constants.values())


def make_case(problem: Problem, oracle: Oracle, inputs: Sequence[Any] | None = None) -> Case:
    """The case for `inputs`, or else for the first example that gives finite results."""
    chosen, failure = None, None
    for attempt, values in enumerate(example_inputs(problem) if inputs is None else [inputs]):
        try:
            results = oracle(values)
        except BoundsError as error:
            failure = error
            continue
        share = min((np.isfinite(x).mean() for x in results if _is_float(x) and x.size), default=1)
        if chosen is None or share > chosen[0]:
            chosen = share, values, results
        if share == 1 or attempt:
            break
    if chosen is None:
        remedy = "if an index comes from an input, give valid arrays as `examples` to tw.tune"
        raise ArgumentError(f"{problem.name} fails on its example inputs: {failure}", remedy)
    relative, usual = _rounding(problem)
    expectations = []
    for tensor, value in zip(problem.outputs, map(np.asarray, chosen[2]), strict=True):
        each = Expectation(tensor.name, value, is_partial=isinstance(tensor.op, ExternOp))
        if tensor.dtype.is_float:
            each = replace(each, relative=relative, absolute=2 * usual * _typical(value))
        elif tensor.dtype.is_integer:
            each = replace(each, follows_sum=_follows_float_sum(tensor))
        expectations.append(each)
    return Case(chosen[1], expectations)


def widened(case: Case, oracle: Oracle) -> Case:
    """The case, with an allowance for how sensitive each element is to rounding."""
    random = np.random.default_rng(0)
    up, down = list(case.inputs), list(case.inputs)
    for place, value in enumerate(case.inputs):
        if _is_float(value):
            dtype = as_dtype(value.dtype)
            step = _epsilon(dtype) * (_NUDGE_UNITS if dtype.bits > 16 else 1)
            nudge = _real(value) * (step * (2 * random.integers(0, 2, value.shape, np.int8) - 1))
            up[place], down[place] = (
                np.asarray(value + x).astype(value.dtype) for x in (nudge, -nudge)
            )
    if not (floats := list(filter(_is_float, case.inputs))):
        # No input can be nudged, but a sum may still land on the other side of a whole number.
        return Case(
            case.inputs, [replace(x, absolute=1) if x.follows_sum else x for x in case.outputs]
        )
    try:
        neighbours = list(zip(oracle(up), oracle(down), strict=True))
    except BoundsError:
        return case
    largest = max(
        float(np.max(np.abs(x), initial=0, where=np.isfinite(x))) for x in map(_real, floats)
    )
    outputs = []
    for each, pair in zip(case.outputs, neighbours, strict=True):
        with np.errstate(invalid="ignore", over="ignore"):
            moves = [_distance(np.asarray(value), each.value) for value in pair]
            # A jump moves an element one way only, and excuses only that element.
            both, either = np.minimum(*moves), np.maximum(*moves)
            smooth = float(np.max(both, initial=0, where=np.isfinite(both)))
            shared: Any = 0
            if _is_float(each.value):
                # Equal products cancel exactly whatever the inputs, unless one of them is fused.
                residue = 16 * _EPSILON[each.value.dtype.name] * max(largest, largest * largest)
                shared = 2 * smooth + np.where(each.value == 0, residue, 0)
            outputs.append(replace(each, absolute=each.absolute + shared + 2 * either))
    return Case(case.inputs, outputs)


def _distance(moved: Any, value: Any) -> Any:
    left, right = _real(moved), _real(value)
    same = (moved == value) | (np.isnan(left) & np.isnan(right))
    return np.where(same, 0, np.nan_to_num(np.abs(left - right), nan=np.inf, posinf=np.inf))

"""Reading and replacing strided slices. Bounds mean what they do in Python."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from .. import te
from ..ir import operators
from ..ir.errors import ExpressionValueError
from ..ir.expr import Expr, Var
from ..ir.operators import as_expr
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from .operands import Operands, listed
from .roles import roles
from .stages import clamped, stage
from .utils import equal_const_int, get_const_int, get_const_tuple


def _choose(condition: Any, taken: Any, otherwise: Any) -> Any:
    if isinstance(condition, bool):
        return taken if condition else otherwise
    return operators.select(condition, taken, otherwise)


def _bound(extent: Any, bound: Any, step: Any, default: Any) -> Any:
    """A bound of a slice, counted from the start and clamped."""
    if bound is None:
        return default
    low, high = _choose(step > 0, 0, -1), _choose(step > 0, extent, extent - 1)
    if all(isinstance(each, int) for each in (extent, bound, step)):
        return max(extent + bound, low) if bound < 0 else min(bound, high)
    if isinstance(bound, int):
        limit = operators.as_expr(extent).dtype.limits[1]
        bound = max(-limit, min(bound, limit))
    return _choose(bound < 0, te.max(extent + bound, low), te.min(bound, high))


def _slice(extent: Any, begin: Any, end: Any, step: Any) -> tuple[Any, Any]:
    """The first index and the length of [begin:end:step]. Any of them may be an expression."""
    first = _bound(extent, begin, step, _choose(step > 0, 0, extent - 1))
    stop = _bound(extent, end, step, _choose(step > 0, extent, -1))
    span, stride = _choose(step > 0, stop - first, first - stop), _choose(step > 0, step, -step)
    count = (span + (stride - 1)) // stride
    return first, max(count, 0) if isinstance(count, int) else te.max(count, 0)


@roles(attributes="begin end strides axes")
def strided_slice(
    a: Tensor,
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[Any] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
    assume_inbound: bool = True,
) -> Tensor:
    """Python's [begin:end:stride] along each of `axes`, by default the leading dimensions.

    With `slice_mode="size"`, `end` holds lengths (a negative one takes the rest) and strides are
    1. Bounds are always clamped, whatever `assume_inbound` is.
    """
    operands = Operands("strided_slice", a=a)
    shape = list(operands.shape("a"))
    positions = operands.axes("axes", axes, a.ndim)
    if any(isinstance(each, Tensor) for each in (begin, end, strides)):
        raise ExpressionValueError(
            "strided_slice: a bound is a tensor, but a shape cannot depend on data",
            "use dynamic_strided_slice, which takes the shape of the result",
        )
    lists = [listed(begin), listed(end), [] if strides is None else listed(strides)]
    operands.choice("slice_mode", slice_mode, ("end", "size"))
    if max(map(len, lists)) > len(positions):
        raise operands.refuse(f"more bounds than the {len(positions)} axes")
    firsts, steps = [0] * a.ndim, [1] * a.ndim
    for axis, *bounds in itertools.zip_longest(positions, *lists):
        start, stop, step = (
            None if each is None else get_const_tuple([each])[0] for each in bounds
        )
        if slice_mode == "size":
            start, step = _bound(shape[axis], start, 1, 0), 1
            stop = None if stop is None or (isinstance(stop, int) and stop < 0) else start + stop
        operands.require(step is None or exact(step) != 0, "a stride cannot be 0")
        steps[axis] = 1 if step is None else step
        firsts[axis], shape[axis] = _slice(shape[axis], start, stop, steps[axis])
    return stage(
        shape,
        lambda indices: a([f + i * s for f, i, s in zip(firsts, indices, steps, strict=True)]),
        "T_strided_slice",
    )


def _slices(name: str, a: Tensor, begin: Any, end: Any, strides: Any) -> list[tuple[Any, Any, Any]]:
    """The first index, the length and the stride in each dimension, from lists or vectors."""
    operands = Operands(name, a=a, begin=begin, end=end, strides=strides)
    shape = operands.shape("a")
    columns = []
    for role, given in (("begin", begin), ("end", end), ("strides", strides)):
        if isinstance(given, Tensor):
            (count,) = operands.integers(role, 1)
            values = [given[position] for position in range(get_const_int(count))]
        else:
            values = [] if given is None else list(get_const_tuple(listed(given)))
        if len(values) > len(shape):
            raise ExpressionValueError(f"{name}: {role} has {len(values)} entries for {shape}")
        columns.append([*values, *[1 if role == "strides" else None] * (len(shape) - len(values))])
    if any(equal_const_int(step, 0) for step in columns[2]):
        raise operands.refuse("a stride cannot be 0")
    return [(*_slice(*each), each[-1]) for each in zip(shape, *columns, strict=True)]


def _checked(value: Any, fits: Any, extent: Expr) -> Expr:
    """A position in range(extent). Using it raises BoundsError unless the slice `fits`."""
    positions = stage([extent], lambda i: i[0], "the slice, which must fit its shape")
    return positions(operators.cast(_choose(fits, value, -1), extent.dtype))


@roles()
def dynamic_strided_slice(
    a: Tensor, begin: Any, end: Any, strides: Any, output_shape: Sequence[Any]
) -> Tensor:
    """A slice whose bounds and strides are vectors that are read when the kernel runs.

    `output_shape` is its shape. A slice that is smaller raises BoundsError.
    """
    name = "dynamic_strided_slice"
    slices, shape = _slices(name, a, begin, end, strides), get_const_tuple(listed(output_shape))
    operands, reason = Operands(name), f"output_shape {shape} does not suit {a.shape}"
    operands.require(len(shape) == a.ndim, reason)
    for wanted, extent in zip(shape, a.shape, strict=True):
        operands.require(exact(wanted) <= exact(extent), reason)

    firsts = [
        _checked(first, count >= length, extent)
        for (first, count, _), length, extent in zip(slices, shape, a.shape, strict=True)
    ]

    def element(indices: list[Var]) -> Expr:
        places = [
            clamped(first + i * operators.cast(step, first.dtype), extent)
            for i, first, (*_, step), extent in zip(indices, firsts, slices, a.shape, strict=True)
        ]
        if not places:
            return a()
        # The usual case reads whole vectors.
        start = clamped(firsts[-1], a.shape[-1] - shape[-1] + 1)
        is_dense = operators.as_expr(slices[-1][2]).equal(1)
        return te.if_then_else(is_dense, a(*places[:-1], start + indices[-1]), a(places))

    return stage(shape, element, f"T_{name}")


@roles()
def strided_set(a: Tensor, v: Tensor, begin: Any, end: Any, strides: Any = None) -> Tensor:
    """`a` with the slice [begin:end:strides] replaced by `v`. The bounds are vectors or lists.

    A `v` that is smaller than the slice raises BoundsError.
    """
    slices = _slices("strided_set", a, begin, end, strides)
    operands = Operands("strided_set", a=a, v=v)
    shape = operands.shape("v", a.ndim)
    lengths = [count for _, count, _ in slices]
    operands.same_shape("v", shape, [None if as_expr(x).reads_memory else x for x in lengths])

    def source(index: Var, first: Any, count: Any, step: Any, extent: Expr) -> Expr:
        place = (index - first) // step
        is_inside = te.all(place >= 0, place < count, (place * step + first).equal(index))
        return te.if_then_else(is_inside, _checked(place, True, extent), -1)

    sources = [
        stage([extent], lambda i: source(i[0], *each, own), "strided_set_source")
        for extent, each, own in zip(a.shape, slices, v.shape, strict=True)
    ]

    def element(indices: list[Var]) -> Expr:
        places = [each[index] for each, index in zip(sources, indices, strict=True)]
        inside = [place >= 0 for place in places]
        value = v(*map(clamped, places, v.shape)).astype(a.dtype)
        value = operators.select(operators.all_of(inside[-1:]), value, a(indices))
        is_reached = operators.all_of([*(extent > 0 for extent in v.shape), *inside[:-1]])
        return te.if_then_else(is_reached, value, a(indices))

    return stage(a.shape, element, "T_strided_set")

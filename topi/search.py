"""Operators that find elements: distinct ones, true ones, and places in a sorted sequence."""

from __future__ import annotations

from typing import Any

from .. import te
from ..ir import operators
from ..ir.dtype import INT32, INT64
from ..ir.expr import Expr, Var
from ..ir.tensor import Tensor
from ..te import tir
from .broadcast import truth
from .merge_sort import bit_length
from .operands import Operands, listed
from .roles import roles
from .scan import cumsum
from .sort import argsort, ordering_key
from .stages import clamped, picked, stage
from .summation import count_of
from .utils import get_const_tuple, prod, unravel_index


@roles()
def unique(data: Tensor, is_sorted: Any = True, return_counts: Any = False) -> list[Tensor]:
    """The distinct elements of a vector, ascending or else in the order that they first appear.

    Returns the elements, the first position of each, for each element of `data` its place among
    them, their number as a vector of one, and with `return_counts` how often each occurs. Beyond
    their number, elements and counts are 0 and positions are the length of `data`. All NaNs count
    as one element.
    """
    operands = Operands("unique", data=data)
    (length,) = shape = operands.shape("data", 1)
    operands.fits("a count", length, INT32)
    order = argsort(data, dtype=INT32)
    keys = stage(shape, lambda i: ordering_key(data[order(i)]), "unique_keys")

    def is_start(i: Any) -> Expr:
        return te.if_then_else(i > 0, keys[i] != keys[i - 1], True)

    starts = stage(shape, lambda i: is_start(*i).astype(INT32), "unique_starts")
    seen = cumsum(starts)
    groups = stage(shape, lambda i: seen(i) - 1, "unique_groups")

    def first_positions() -> Any:
        end = operators.cast(length, INT32)
        return te.scatter(shape, shape, groups, order, te.min, end, name="T_unique_indices")

    firsts = first_positions()
    if not is_sorted:
        earlier = cumsum(te.scatter(shape, shape, order, starts, name="unique_marks"), exclusive=1)
        groups = stage(shape, lambda i: earlier[firsts[groups(i)]], "unique_ranks")
        firsts = first_positions()
    zero, k = operators.zero(data.dtype), te.reduce_axis((0, length), "k")
    results = [
        stage(
            shape, lambda i: te.if_then_else(firsts(i) < length, data[firsts(i)], zero), "T_unique"
        ),
        firsts,
        te.scatter(shape, shape, order, groups, name="T_unique_inverse"),
        stage([1], lambda _: te.sum(starts[k], axis=k), "T_unique_number"),
    ]
    if return_counts:
        results.append(te.scatter(shape, shape, groups, 1, te.sum, name="T_unique_counts"))
    return results


@roles(attributes="output_shape")
def argwhere(output_shape: Any, condition: Tensor) -> Tensor:
    """The int32 coordinates of the elements that are not zero, a row for each in row-major order.

    `output_shape` is (capacity, rank). Spare rows hold -1, and too few raise BoundsError.
    """
    operands = Operands("argwhere", condition=condition)
    shape = operands.shape("condition")
    result = get_const_tuple(listed(getattr(output_shape, "shape", output_shape)))
    operands.same_shape("the result", result, [result[0] if result else None, len(shape)])
    size = prod(shape)
    operands.fits("a position", count_of(shape) - 1, INT32)

    def statements(ins: Any, outs: Any) -> Any:
        builder = tir.ir_builder.create()
        flags, slots = map(builder.buffer_ptr, [*ins, *outs])
        count = builder.allocate(INT64, 1, "count", scope="local")
        count[0] = 0
        # Every element writes the next free slot, which costs less than a branch on each. A running
        # sum and a scatter would take a second pass over a large tensor.
        with builder.for_range(0, size) as i:
            slots[count[0]] = i.astype(INT32)
            count[0] += truth(flags[i]).astype(INT64)
        slots[count[0]] = -1
        with builder.for_range(count[0], result[0]) as i:
            slots[i] = -1
        return builder.get()

    positions = te.extern([result[0] + 1], [condition], statements, "argwhere_positions", INT32)

    def element(i: list[Var]) -> Expr:
        position = positions[i[0]]
        coordinates = unravel_index(te.max(position, 0), shape) or [position]
        return operators.select(position < 0, position, picked(i[1], coordinates).astype(INT32))

    return stage(result, element, "T_argwhere")


@roles()
def searchsorted(
    sorted_sequence: Tensor, values: Tensor, right: Any = False, out_dtype: Any = "int64"
) -> Tensor:
    """For each value, the first place at which it could be inserted, or with `right` the last.

    The sequence ascends along its last dimension, with NaN last. Unless it is a vector, its other
    dimensions are the leading ones of `values`.
    """
    name = "searchsorted"
    operands = Operands(name, sorted_sequence=sorted_sequence, values=values)
    shape, extents = operands.shape("sorted_sequence"), operands.shape("values")
    if not shape:
        raise operands.refuse("sorted_sequence needs a dimension to search along")
    *batch, length = shape
    if batch:
        operands.same_shape("values", extents, [*batch, None])
    position = operators.as_expr(length).dtype
    for dtype in (position, out_dtype):
        operands.fits("a place", length, dtype)
    steps = bit_length(length)

    def precedes(element: Expr, value: Expr) -> Expr:
        first, second = (value, element) if right else (element, value)
        is_less = (first < second) | (te.isnan(second) & ~te.isnan(first))
        return ~is_less if right else is_less

    def advance(step: Expr, passed: Tensor) -> Tensor:
        stride = operators.cast(1, position) << (steps - 1 - step).astype(position)

        def element(i: list[Var]) -> Expr:
            probe = passed(i) + te.min(stride, length - passed(i))
            last = sorted_sequence(*i[: len(batch)], clamped(probe - 1, length))
            return operators.select(precedes(last, values(i)), probe, passed(i))

        return stage(extents, element, f"{name}_step")

    start = stage(extents, lambda _: operators.zero(position), f"{name}_start")
    found = te.iterate(advance, start, steps, name=f"{name}_places")
    return stage(extents, lambda i: found(i).astype(out_dtype), f"T_{name}", name)

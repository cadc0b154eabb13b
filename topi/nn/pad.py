"""Padding, around the elements and between them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ... import te
from ...ir.expr import Expr, Var
from ...ir.operators import all_of, as_expr, cast
from ...ir.requirements import exact
from ...ir.tensor import Tensor
from .. import tag
from ..operands import Operands, listed
from ..roles import roles
from ..stages import stage
from ..utils import equal_const_int, get_const_tuple


def _widths(operands: Operands, pad_before: Any, pad_after: Any) -> list[tuple[Any, ...]]:
    """The shape, and the widths on each side of it."""
    shape, before = operands.shape("data"), get_const_tuple(listed(pad_before))
    after = before if pad_after is None else get_const_tuple(listed(pad_after)) or before
    if not len(shape) == len(before) == len(after):
        raise operands.refuse(f"pad_before and pad_after need {len(shape)} widths each")
    for extent, *widths in zip(shape, before, after, strict=True):
        growth = sum(map(exact, widths))
        if not isinstance(growth, int) or growth < 0:
            reason = f"the widths {before} and {after} remove more than there is"
            operands.require(exact(extent) + growth >= 0, reason)
    return [shape, before, after]


@roles(attributes="pad_before pad_after")
def pad(
    data: Tensor,
    pad_before: Sequence[Any],
    pad_after: Sequence[Any] | None = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
    attrs: Mapping[str, Any] | None = None,
) -> Tensor:
    """`data` with `pad_value` before and after it in each dimension; by default equally."""
    operands = Operands("pad", data=data)
    shape, before, after = _widths(operands, pad_before, pad_after)
    dimensions = list(zip(shape, before, after, strict=True))

    def element(*indices: Var) -> Expr:
        inside = []
        for index, (extent, front, back) in zip(indices, dimensions, strict=True):
            if not equal_const_int(front, 0):
                inside.append(index >= front)
            if not equal_const_int(back, 0):
                inside.append(index < extent + front)
        value = data([index - front for index, front in zip(indices, before, strict=True)])
        return te.if_then_else(all_of(inside), value, cast(pad_value, data.dtype))

    padded = [extent + (front + back) for extent, front, back in dimensions]
    result: Tensor = te.compute(padded, element, name, f"{tag.INJECTIVE},pad", attrs)
    return result


@roles(attributes="pad_before pad_after")
def mirror_pad(
    data: Tensor,
    pad_before: Sequence[Any],
    pad_after: Sequence[Any] | None = None,
    mode: str = "SYMMETRIC",
    name: str = "MirrorPadInput",
) -> Tensor:
    """`data` padded with its mirror image: "SYMMETRIC" repeats the edge, "REFLECT" does not."""
    operands = Operands("mirror_pad", data=data)
    operands.choice("mode", mode, ("SYMMETRIC", "REFLECT"))
    dimensions = list(zip(*_widths(operands, pad_before, pad_after), strict=True))
    skipped = int(mode == "REFLECT")
    for extent, *widths in dimensions:
        widest = max(operands.counts("the widths", widths, 2, 0))
        operands.require(
            not widest or widest + skipped <= exact(extent),
            f"an extent of {extent} has no {widest} elements to mirror",
        )

    def mirrored(axis: int, index: Var, read: Callable[[Expr], Expr]) -> Expr:
        extent, front, back = dimensions[axis]
        inside = index - front
        value = read(inside)
        if back:
            value = te.if_then_else(inside < extent, value, read(2 * extent - 1 - skipped - inside))
        return te.if_then_else(index < front, read(skipped - 1 - inside), value) if front else value

    def element(indices: list[Var]) -> Expr:
        # Along the last axis a choice among three runs is faster than a gather.
        rows = [mirrored(axis, index, as_expr) for axis, index in enumerate(indices[:-1])]
        return mirrored(-1, indices[-1], lambda x: data(*rows, x)) if indices else data()

    shape = [extent + (front + back) for extent, front, back in dimensions]
    return stage(shape, element, name, f"{tag.INJECTIVE},pad")


@roles(attributes="strides")
def dilate(
    data: Tensor, strides: Sequence[int], dilation_value: Any = 0.0, name: str = "DilatedInput"
) -> Tensor:
    """`data` with its elements `strides` apart, and `dilation_value` between them."""
    operands = Operands("dilate", data=data)
    shape = operands.shape("data")
    steps = operands.counts("strides", strides, len(shape))

    def element(indices: list[Var]) -> Expr:
        pairs = list(zip(indices, steps, strict=True))
        is_kept = all_of((index % step).equal(0) for index, step in pairs if step > 1)
        value = data([index // step for index, step in pairs])
        return te.if_then_else(is_kept, value, cast(dilation_value, data.dtype))

    spread = [te.max((x - 1) * step + 1, 0) for x, step in zip(shape, steps, strict=True)]
    return stage(spread, element, name, f"{tag.INJECTIVE},dilate")

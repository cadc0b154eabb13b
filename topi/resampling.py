"""The one resize: a pass along each dimension, by a table of the taps of each position."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import te
from ..ir.dtype import FLOAT32, FLOAT64, DType
from ..ir.expr import Expr, Var
from ..ir.operators import all_of, cast, select
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from .dimensions import replaced
from .interpolation import (
    added,
    as_index,
    check_pixels,
    converted,
    cubic_taps,
    linear_taps,
    weighted,
    within,
    working_dtype,
)
from .operands import Operands, listed
from .stages import clamped, picked, stage

_MODES = (
    "half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round": te.round,
    "round_prefer_floor": lambda x: te.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: te.floor(x + 0.5),
    "floor": te.floor,
    "ceil": te.ceil,
}
_TAPS = {"nearest_neighbor": 1, "linear": 2, "cubic": 4}


class Resampling(NamedTuple):
    """The attributes of a resize."""

    method: str
    mode: str
    rounding: str = ""
    alpha: float = -0.5
    excludes_outside: Any = False
    extrapolation: Any = 0.0
    dtype: Any = None
    roi: Any = None
    is_single: bool = False  # whether positions are found in float32, by a rounded scale
    phases: int = 0  # if not zero, positions are rounded to so many between two pixels


def cropped_coordinate(index: Any, extent: Any, size: Any, start: Expr, end: Expr) -> Expr:
    """Where `index` of `size` falls when they span from `start` to `end`, as shares of `extent`."""
    last, steps = cast(extent - 1, start.dtype), cast(size - 1, start.dtype)
    moved = start * last + cast(index, start.dtype) * ((end - start) * last) / steps
    return select(steps > 0, moved, (start + end) * last / 2)


def _coordinate(mode: str, index: Var, extent: Any, size: Any, span: Sequence[Expr]) -> Expr:
    """One division of exact float64 values, so that whole and half positions come out exact."""
    x, old, new = (cast(each, FLOAT64) for each in (index, extent, size))
    if mode == "tf_crop_and_resize":
        return cropped_coordinate(x, extent, size, span[0], span[1])
    if mode == "align_corners":
        return x * (old - 1) / cast(te.max(new - 1, 1), FLOAT64)
    if mode == "asymmetric":
        return x * old / new
    centre = (x + 0.5) * old / new
    if mode == "tf_half_pixel_for_nn":
        return centre
    return centre - 0.5 if mode == "half_pixel" else select(new > 1, centre - 0.5, 0.0)


def _single_coordinate(mode: str, index: Var, extent: Any, size: Any) -> Expr:
    """The position as TensorFlow finds it. Its rounding decides which pixel is nearest."""
    x, old, new = (cast(each, FLOAT32) for each in (index, extent, size))
    scale = (old - 1) / te.max(new - 1, 1) if mode == "align_corners" else old / new
    moved = (x + 0.5 if "half_pixel" in mode else x) * scale
    return (moved - 0.5 if mode == "half_pixel" else moved).astype(FLOAT64)


def _spans(operands: Operands, roi: Any, count: int) -> list[list[Expr]]:
    """The start and the end of the region along each dimension."""
    if isinstance(roi, Tensor):
        Operands(operands.name, **operands.tensors, roi=roi).expect("roi", [2 * count])
    elif roi is None or len(listed(roi)) != 2 * count:
        raise operands.refuse(f"roi must be {count} starts and then {count} ends, not {roi!r}")
    return [[cast(roi[n], FLOAT64), cast(roi[n + count], FLOAT64)] for n in range(count)]


def _along(
    data: Tensor,
    axis: int,
    size: Any,
    coordinate: Callable[[Var], Expr],
    how: Resampling,
    name: str,
) -> Tensor:
    """`data` resized along one axis."""
    extent, count = data.shape[axis], _TAPS[how.method]
    dtype: DType = working_dtype(data.dtype)

    def taps(index: Var) -> list[tuple[Expr, Expr]]:
        x = coordinate(index)
        if how.phases:
            x = te.round(x * how.phases) / how.phases
        if count == 1:
            rounding = how.rounding or ("round" if how.mode == "align_corners" else "floor")
            return [(as_index(_ROUNDINGS[rounding](x)), x)]
        found = linear_taps(x) if count == 2 else cubic_taps(x, how.alpha)
        if count == 4 and how.excludes_outside:
            found = [(at, select(within(at, extent), weight, 0.0)) for at, weight in found]
            total = added(weight for _, weight in found)
            found = [(at, weight / total) for at, weight in found]
        return found

    firsts = stage([size], lambda i: taps(i[0])[0][0], f"{name}_index")
    weights = stage(
        [count, size],
        lambda i: picked(i[0], [weight for _, weight in taps(i[1])]).astype(dtype),
        f"{name}_weight",
    )

    def element(indices: list[Var]) -> Expr:
        at = indices[axis]
        values = [
            data(replaced(indices, {axis: clamped(firsts(at) + n, extent)})) for n in range(count)
        ]
        if count == 1:
            return values[0]
        return weighted([(x.astype(dtype), weights(n, at)) for n, x in enumerate(values)])

    return stage(replaced(data.shape, {axis: size}), element, name)


def resample(
    operands: Operands, axes: Sequence[int], size: Any, output_shape: Any, how: Resampling
) -> Tensor:
    """The operand `data` with the extents `size` along `axes`, or else with `output_shape`."""
    data, shape = operands.tensors["data"], operands.shape("data")
    how = how._replace(method=str(how.method).lower())
    operands.choice("method", how.method, _TAPS)
    operands.choice("coordinate_transformation_mode", how.mode, _MODES)
    operands.choice("rounding_method", how.rounding, ("", *_ROUNDINGS))
    if output_shape is not None:
        wanted = operands.sizes("output_shape", output_shape, len(shape))
        operands.expect("data", replaced(wanted, dict.fromkeys(axes)))
        size = [wanted[axis] for axis in axes]
    sizes = dict(zip(axes, operands.sizes("size", size, len(axes)), strict=True))
    for axis, extent in sizes.items():
        check_pixels(operands, shape[axis], unless=exact(extent) == 0)
    is_cropped = how.mode == "tf_crop_and_resize"
    spans = _spans(operands, how.roi, len(axes)) if is_cropped else [[]] * len(axes)

    def coordinate(axis: int, index: Var) -> Expr:
        if how.is_single:
            return _single_coordinate(how.mode, index, shape[axis], sizes[axis])
        return _coordinate(how.mode, index, shape[axis], sizes[axis], spans[axes.index(axis)])

    def turn(axis: int) -> tuple[bool, int]:
        """The innermost pass must gather, so it goes where there are fewest rows."""
        old, new = shape[axis], sizes[axis]
        grows = not (isinstance(old, int) and isinstance(new, int)) or new >= old
        return grows, -axis if grows else axis

    result = data
    for axis in sorted(axes, key=turn):
        name = f"{operands.name}_axis{axis}"
        result = _along(result, axis, sizes[axis], lambda x: coordinate(axis, x), how, name)
    dtype = data.dtype if how.dtype is None else how.dtype

    def element(indices: list[Var]) -> Expr:
        value = converted(result(indices), dtype)
        if not is_cropped:
            return value
        points = {axis: coordinate(axis, indices[axis]) for axis in axes}
        inside = all_of((x >= 0) & (x <= shape[axis] - 1) for axis, x in points.items())
        return select(inside, value, converted(cast(how.extrapolation, FLOAT64), dtype))

    return stage(result.shape, element, "resize")

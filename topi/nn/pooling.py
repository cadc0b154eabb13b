"""Pooling: the greatest or the average of each window."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ... import te
from ...ir.dtype import INT32, INT64, DType
from ...ir.expr import Expr, Var
from ...ir.operators import all_of, cast, select
from ...ir.requirements import exact
from ...ir.tensor import IterVar, Tensor
from .. import tag
from ..dimensions import read_layout, replaced, spatial_axes
from ..fixed_point import reciprocal_product
from ..ignoring_nan import over_numbers
from ..integers import saturated
from ..interpolation import within
from ..operands import Operands
from ..roles import roles
from ..stages import narrowed, stage, widened
from ..statistics import mean
from ..summation import IntegerMean, count_of, is_long, running_dtype
from ..utils import equal_const_int, get_const_tuple, prod, ravel_index, unravel_index
from .window import Window, lowest, padded, windows


def _extended(window: Window) -> Window:
    """The window of `ceil_mode`: one more position, unless that would start beyond the data."""
    last = te.min(
        (window.slack + (window.stride - 1)) // window.stride,
        (window.extent + (window.before - 1)) // window.stride,
    )
    last = te.max(last, window.slack // window.stride)
    extra = te.max(last * window.stride - window.slack, 0)
    return window._replace(after=window.after + (extra if extra.variables else int(extra)))


def _taps_counted(window: Window, overhang: Any, position: Var, include_padding: bool) -> Any:
    """How many taps at `position` fall on the data, or on the data and its padding."""
    front = 0 if include_padding else window.before
    back = overhang if include_padding else window.after + overhang
    start, count = position * window.stride, window.taps
    if not equal_const_int(back, 0):
        end = window.extent + (window.before + (window.after if include_padding else 0))
        count = te.min(count, (end - start + (window.dilation - 1)) // window.dilation)
    if front:
        count = count - te.max(0, (front + (window.dilation - 1) - start) // window.dilation)
    return count if isinstance(count, int) else te.max(count, 1)


def _sum_dtype(dtype: DType, terms: int) -> DType:
    if dtype.is_float or dtype.bits == 64:
        return running_dtype(dtype, terms)
    return INT32 if terms << dtype.bits <= 1 << 31 else INT64


class _Pool(NamedTuple):
    """The windows along some axes: as they were asked for, and with what `ceil_mode` adds."""

    asked: Mapping[int, Window]
    actual: Mapping[int, Window]

    def shape(self, data: Tensor) -> list[Any]:
        return replaced(data.shape, {axis: x.positions for axis, x in self.actual.items()})

    @property
    def size(self) -> int:
        return math.prod(x.taps for x in self.actual.values())

    def taps(self) -> list[IterVar]:
        return [te.reduce_axis((0, x.taps), f"rv{n}") for n, x in enumerate(self.actual.values())]

    def source(self, indices: list[Any], taps: list[Any]) -> list[Any]:
        """The indices of a tap in the padded data."""
        pairs = zip(self.actual.items(), taps, strict=True)
        return replaced(indices, {n: x.source(indices[n], tap) for (n, x), tap in pairs})

    def unpadded(self, indices: list[Any], taps: list[Any]) -> tuple[list[Any], Expr]:
        """The indices of a tap in the data, and whether it falls there."""
        source = self.source(indices, taps)
        moved = {axis: source[axis] - x.before for axis, x in self.actual.items()}
        inside = all_of(within(moved[axis], x.extent) for axis, x in self.actual.items())
        return replaced(source, moved), inside

    def divisor(self, indices: list[Any], include_padding: bool) -> Any:
        return prod(
            _taps_counted(x, self.actual[axis].after - x.after, indices[axis], include_padding)
            for axis, x in self.asked.items()
        )


def _read_pool(
    operands: Operands, letters: str, layout: str, kernel: Any, ceil_mode: bool, *sliding: Any
) -> _Pool:
    axes, shape = spatial_axes(operands, "data", layout, letters), operands.shape("data")
    taps = operands.counts("the kernel", kernel, len(letters))
    stride, dilation, padding = sliding
    found = windows(operands, [shape[n] for n in axes], taps, stride, padding, dilation, ceil_mode)
    asked = dict(zip(axes, found, strict=True))
    return _Pool(asked, {n: _extended(x) for n, x in asked.items()} if ceil_mode else asked)


def _fold(
    operands: Operands,
    pool_type: str,
    shape: list[Any],
    window: Callable[[list[Var]], tuple[Expr, list[IterVar]]],
    count: Callable[[list[Var]], Any],
    most: Any,
) -> Tensor:
    """`window` gives an element of the window at some indices, and the axes that run over it.

    No window has more than `most` elements.
    """
    operands.choice("pool_type", pool_type, ("max", "avg"))
    if pool_type == "max":
        return stage(shape, lambda i: te.max(*window(i)), "pool_max", "pool_max")
    dtype = operands.tensors["data"].dtype

    def add_up(prepare: Callable[[Expr], Expr]) -> Tensor:
        def summed(indices: list[Var]) -> Any:
            value, axes = window(indices)
            return te.sum(prepare(value), axes)

        return stage(shape, summed, "pool_sum", "pool_sum")

    if not dtype.part.is_float:
        means = IntegerMean(operands, dtype, most, add_up)
        return stage(shape, lambda i: means(i, count(i)), "pool_avg", tag.ELEMWISE)
    wide = running_dtype(dtype, most)
    total = add_up(lambda value: value.astype(wide))

    def average(indices: list[Var]) -> Expr:
        return te.div(total(indices), cast(count(indices), wide)).astype(dtype)

    return stage(shape, average, "pool_avg", tag.ELEMWISE)


def _pool(operands: Operands, pool: _Pool, pool_type: str, count_include_pad: bool) -> Tensor:
    data = source = operands.tensors["data"]
    if not all(equal_const_int(x.before + x.after, 0) for x in pool.actual.values()):
        source = padded(data, pool.actual, lowest(data.dtype) if pool_type == "max" else 0)
    taps = pool.taps()
    return _fold(
        operands,
        pool_type,
        pool.shape(data),
        lambda i: (source(pool.source(i, taps)), taps),
        lambda i: pool.divisor(i, count_include_pad),
        pool.size,
    )


@roles(attributes="stride dilation padding")
def pool1d(
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCW",
    count_include_pad: bool = True,
) -> Tensor:
    """`pool2d` along one dimension; `padding` is (left, right)."""
    operands = Operands("pool1d", data=data)
    pool = _read_pool(operands, "W", layout, kernel, ceil_mode, stride, dilation, padding)
    return _pool(operands, pool, pool_type, count_include_pad)


@roles(attributes="stride dilation padding")
def pool2d(
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> Tensor:
    """The "max" or the "avg" of each window; `padding` is (top, left, bottom, right).

    `ceil_mode` adds a last window that passes the end, unless it would hold only padding. The
    average of integers rounds toward zero. The layout may be packed, as NCHW8c is.
    """
    operands = Operands("pool2d", data=data)
    pool = _read_pool(operands, "HW", layout, kernel, ceil_mode, stride, dilation, padding)
    return _pool(operands, pool, pool_type, count_include_pad)


@roles(attributes="stride dilation padding")
def pool3d(
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCDHW",
    count_include_pad: bool = True,
) -> Tensor:
    """`pool2d` along three dimensions; `padding` is (front, top, left, back, bottom, right)."""
    operands = Operands("pool3d", data=data)
    pool = _read_pool(operands, "DHW", layout, kernel, ceil_mode, stride, dilation, padding)
    return _pool(operands, pool, pool_type, count_include_pad)


def _winners(data: Tensor, pool: _Pool, greatest: Tensor) -> Tensor:
    """The row-major place in each window of its first greatest element, or its first NaN.

    In a window that holds only padding it is `pool.size`, which is no place.
    """
    taps, sides = pool.taps(), [x.taps for x in pool.actual.values()]
    source = padded(data, pool.actual, lowest(data.dtype))

    def first(indices: list[Var]) -> Any:
        value, (_, inside) = source(pool.source(indices, taps)), pool.unpadded(indices, taps)
        wins = (value.equal(greatest(indices)) | te.isnan(value)) & inside
        return te.min(select(wins, ravel_index(taps, sides), prod(sides)), taps)

    return stage(greatest.shape, first, "pool_argmax", tag.COMM_REDUCE_IDX)


@roles(attributes="stride padding")
def pool_argmax(
    data: Tensor,
    kernel: Any,
    stride: Any,
    padding: Any,
    layout: str = "NCHW",
    counts_batch: bool = False,
) -> list[Tensor]:
    """[the greatest of each window of `pool2d`, the int64 position of the first such element].

    Positions count in row-major order through one image, or with `counts_batch` through `data`.
    That of a window which holds only padding is -1.
    """
    operands = Operands("pool_argmax", data=data)
    pool = _read_pool(operands, "HW", layout, kernel, False, stride, 1, padding)
    greatest, sides = _pool(operands, pool, "max", False), [x.taps for x in pool.actual.values()]
    winners, order = (
        _winners(data, pool, greatest),
        read_layout(operands, "data", layout, "NCHW")[0],
    )
    axes = [n for n, letter in enumerate(order.letters) if counts_batch or letter not in "Nn"]

    def position(indices: list[Var]) -> Expr:
        source, _ = pool.unpadded(indices, unravel_index(winners(indices), sides))
        flat = ravel_index([cast(source[n], INT64) for n in axes], [data.shape[n] for n in axes])
        return select(winners(indices) < pool.size, cast(flat, INT64), -1)

    return [greatest, stage(greatest.shape, position, "pool_position")]


def sum_of_ties(
    data: Tensor, greatest: Tensor, tolerance: float, layout: str, kernel: Any, *sliding: Any
) -> Tensor:
    """For each window of `pool3d`, the sum of the elements within `tolerance` of `greatest`.

    Its gradient is that of a max pooling in which every tied element wins.
    """
    operands = Operands("sum_of_ties", data=data, greatest=greatest)
    pool = _read_pool(operands, "DHW", layout, kernel, False, *sliding)
    shape, taps = operands.expect("greatest", get_const_tuple(pool.shape(data))), pool.taps()
    source = padded(data, pool.actual)

    def element(indices: list[Var]) -> Any:
        value = widened(source(pool.source(indices, taps)))
        is_tied = te.abs(value - widened(greatest(indices))) < tolerance
        return te.sum(select(is_tied, value, 0), taps)

    return narrowed(stage(shape, element, "pool_ties"), data.dtype)


@roles(attributes="stride padding")
def pool_grad(
    grads: Tensor,
    data: Tensor,
    kernel: Any,
    stride: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NCHW",
) -> Tensor:
    """The gradient of `pool2d` for `data`, given `grads` for its result.

    For "max" all of it goes to the first greatest element, or the first NaN, of each window.
    """
    operands = Operands("pool_grad", grads=grads, data=data)
    operands.choice("pool_type", pool_type, ("max", "avg"))
    pool = _read_pool(operands, "HW", layout, kernel, ceil_mode, stride, 1, padding)
    shape = operands.expect("grads", get_const_tuple(pool.shape(data)))
    sides, wide = [x.taps for x in pool.actual.values()], _sum_dtype(grads.dtype, pool.size)
    if pool_type == "max":
        winners = _winners(data, pool, _pool(operands, pool, "max", False))
        shares, domain = grads, shape

        def split(point: Sequence[Any]) -> tuple[list[Any], list[Any]]:
            return list(point), unravel_index(winners(point), sides)

        def is_counted(*point: Any) -> Expr:
            return winners(point) < pool.size

    else:
        # The taps come just after the rows and columns, so that later axes stay innermost.
        at = max(pool.actual) + 1
        domain = (*shape[:at], *sides, *shape[at:])
        shares = stage(
            shape,
            lambda i: te.div(grads(i).astype(wide), cast(pool.divisor(i, count_include_pad), wide)),
            "pool_share",
        )

        def split(point: Sequence[Any]) -> tuple[list[Any], list[Any]]:
            return [*point[:at], *point[at + 2 :]], list(point[at : at + 2])

        def is_counted(*point: Any) -> Expr:
            return pool.unpadded(*split(point))[1]

    total = te.scatter(
        data.shape,
        domain,
        lambda *point: pool.unpadded(*split(point))[0],
        lambda *point: shares(split(point)[0]).astype(wide),
        te.sum,
        where=is_counted,
        name="pool_grad",
    )
    return narrowed(total, grads.dtype)


def _adaptive(
    name: str, data: Tensor, letters: str, layout: str, size: Any, pool_type: str
) -> Tensor:
    operands = Operands(name, data=data)
    axes, shape = spatial_axes(operands, "data", layout, letters), operands.shape("data")
    sizes = dict(zip(axes, operands.sizes("output_size", size, len(axes)), strict=True))
    for axis in axes:
        operands.require(exact(shape[axis]) > 0, "data has nothing to pool")

    def cell(axis: int, index: Var) -> tuple[Any, Any]:
        """The start and the length of a window."""
        extent, count = shape[axis], sizes[axis]
        if equal_const_int(count, 1):
            return 0, extent
        if isinstance(extent, int) and isinstance(count, int) and extent % max(count, 1) == 0:
            return index * (extent // max(count, 1)), extent // max(count, 1)
        start = cast(index, INT64) * extent // count
        return start, ((cast(index, INT64) + 1) * extent + (count - 1)) // count - start

    def window(indices: list[Var]) -> tuple[Expr, list[IterVar]]:
        cells = {axis: cell(axis, indices[axis]) for axis in axes}
        taps = {x: te.reduce_axis((0, cells[x][1]), f"rv{n}") for n, x in enumerate(axes)}
        moved = {axis: cells[axis][0] + taps[axis] for axis in axes}
        return data(replaced(indices, moved)), list(taps.values())

    def count(indices: list[Var]) -> Any:
        return count_of([cell(axis, indices[axis])[1] for axis in axes])

    def longest(extent: Any, count: Any) -> Any:
        is_fixed = isinstance(extent, int) and isinstance(count, int)
        return min(extent // max(count, 1) + 2, extent) if is_fixed else extent

    most = count_of([longest(shape[axis], sizes[axis]) for axis in axes])
    is_global = all(equal_const_int(each, 1) for each in sizes.values())
    if pool_type == "avg" and is_global and is_long(most):
        return mean(data, axes, keepdims=True)
    return _fold(operands, pool_type, replaced(shape, sizes), window, count, most)


@roles()
def adaptive_pool(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCHW") -> Tensor:
    """The "max" or the "avg" of windows that give a result of `output_size`, (height, width).

    Of n results over m elements, number i covers floor(i * m / n) up to ceil((i + 1) * m / n).
    """
    return _adaptive("adaptive_pool", data, "HW", layout, output_size, pool_type)


@roles()
def adaptive_pool1d(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCW") -> Tensor:
    """`adaptive_pool` along one dimension."""
    return _adaptive("adaptive_pool1d", data, "W", layout, output_size, pool_type)


@roles()
def adaptive_pool3d(
    data: Tensor, output_size: Any, pool_type: str, layout: str = "NCDHW"
) -> Tensor:
    """`adaptive_pool` along three dimensions."""
    return _adaptive("adaptive_pool3d", data, "DHW", layout, output_size, pool_type)


@roles()
def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    """The "max" or the "avg" of each whole image, with a height and a width of 1."""
    return _adaptive("global_pool", data, "HW", layout, 1, pool_type)


@roles(attributes="stride padding")
def nanmax_pool2d(
    data: Tensor, kernel: Any, stride: Any, padding: Any, layout: str = "NCHW"
) -> Tensor:
    """The greatest element of each window of `pool2d` that is not NaN, or NaN if there is none."""
    pool = _read_pool(
        Operands("nanmax_pool2d", data=data), "HW", layout, kernel, False, stride, 1, padding
    )
    return over_numbers(
        data, lambda x: _pool(Operands("nanmax_pool2d", data=x), pool, "max", False)
    )


@roles(attributes="stride padding")
def fixed_point_avg_pool2d(
    data: Tensor,
    kernel: Any,
    stride: Any,
    padding: Any,
    input_zero: Any = 0,
    output_zero: Any = 0,
    layout: str = "NCHW",
) -> Tensor:
    """The average of each window of integers less `input_zero`, plus `output_zero`, saturated.

    The padding does not count. The sum is multiplied by a reciprocal of 31 bits, and rounded to
    nearest. A zero point is a number or a tensor of one element.
    """
    zeros = {"input_zero": input_zero, "output_zero": output_zero}
    operands = Operands("fixed_point_avg_pool2d", data=data, **zeros)
    operands.integers("data")
    before, after = (operands.scalar(each, INT64) for each in zeros)
    pool = _read_pool(operands, "HW", layout, kernel, False, stride, 1, padding)
    source, taps, wide = padded(data, pool.actual), pool.taps(), _sum_dtype(data.dtype, pool.size)
    total = stage(
        pool.shape(data),
        lambda i: te.sum(source(pool.source(i, taps)).astype(wide), taps),
        "pool_sum",
        "pool_sum",
    )

    def average(indices: list[Var]) -> Expr:
        count = pool.divisor(indices, False)
        mean = reciprocal_product(total(indices) - before * count, count)
        return saturated(mean + after, data.dtype)

    return stage(total.shape, average, "pool_avg", tag.ELEMWISE)

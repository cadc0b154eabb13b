"""The helpers of TVM's `topi.utils` that only its own programs need."""

from __future__ import annotations

import importlib
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .... import te
from ....ir.errors import ExpressionValueError
from ....ir.expr import Expr
from ....ir.operation import ComputeOp, Operation
from ....ir.operators import select
from ....ir.target import as_target
from ....ir.tensor import Tensor
from ....runtime.masks import unmasked
from ....schedule.schedule import Schedule
from ....topi import tag
from ....topi.nn.utils import get_pad_tuple
from ....topi.operands import listed
from ....topi.utils import (
    equal_const_int,
    get_const_float,
    get_const_int,
    get_const_tuple,
    ravel_index,
)

logger = logging.getLogger("topi")


class InvalidShapeError(ExpressionValueError):
    """For a program's own operator to raise on a shape that it does not handle."""


def traverse_inline(s: Schedule, final_op: Operation, callback: Callable[[Any], Any]) -> None:
    """Inline what is tagged injective, from `final_op` back, and pass producers first to
    `callback`. An operation with any other tag is passed too, and ends the walk."""
    seen: set[Operation] = set()

    def visit(op: Operation) -> None:
        seen.add(op)
        if tag.is_injective(op.tag):
            if op not in s.outputs:
                s[op].compute_inline()
            for tensor in op.input_tensors:
                if isinstance(tensor.op, ComputeOp) and tensor.op not in seen:
                    visit(tensor.op)
        callback(op)

    visit(final_op)


def const_matrix(matrix: Any, name: str = "const_matrix", attrs: Any = None) -> Tensor:
    """A tensor that holds the values of a small NumPy array."""
    array = unmasked(matrix, "the matrix")

    def element(*indices: Any) -> Expr:
        place, value = ravel_index(indices, array.shape), te.const(0, str(array.dtype))
        for position, each in enumerate(array.flat):
            value = select(place.equal(position), te.const(each.item(), value.dtype), value)
        return value

    result: Tensor = te.compute(array.shape, element, name, attrs=attrs)
    return result


def const_vector(vector: Any, name: str = "const_vector") -> Tensor:
    return const_matrix(vector, name)


def simplify(expr: Any) -> Any:
    """The expression itself: constants fold as it is built, and lowering does the rest."""
    return expr


def ceil_div(a: Any, b: Any) -> Any:
    return te.indexdiv(a + (b - 1), b)


def get_float_tuple(in_tuple: Iterable[Any]) -> tuple[float, ...]:
    return tuple(map(get_const_float, in_tuple))


def get_max_power2_factor(n: int, max_value: int | None = None) -> int:
    """The greatest power of two that divides `n` and is no more than `max_value`."""
    factor = int(n) & -int(n)
    return (
        factor if max_value is None else min(factor, 1 << max(int(max_value).bit_length() - 1, 0))
    )


def swap(arr: Sequence[Any], axis: int) -> list[Any]:
    """The list with one entry and the last exchanged."""
    result = list(arr)
    result[axis], result[-1] = result[-1], result[axis]
    return result


def is_empty_shape(shape: Iterable[Any]) -> bool:
    return any(equal_const_int(extent, 0) for extent in shape)


def is_dynamic_shape(shape: Iterable[Any]) -> bool:
    return any(isinstance(extent, Expr) for extent in get_const_tuple(shape))


def is_target(names: str | Iterable[str]) -> bool:
    """Whether the target in effect has one of these keys."""
    return not set(as_target(None).keys).isdisjoint([names] if isinstance(names, str) else names)


def get_shape(src_shape: Sequence[Any], src_layout: str, dst_layout: str) -> tuple[Any, ...]:
    """The shape in another order of the same dimensions."""
    shape = get_const_tuple(src_shape)
    if src_layout == dst_layout:
        return shape
    source, target = (re.findall(r"\d*[A-Za-z]", each) for each in (src_layout, dst_layout))
    if sorted(source) != sorted(target) or len(source) != len(shape):
        raise ExpressionValueError(f"the shape {shape} cannot go from {src_layout} to {dst_layout}")
    return tuple(shape[source.index(dimension)] for dimension in target)


def _layout_tests(start: str) -> tuple[Callable[[str], bool], Callable[[str], bool]]:
    def has_both_blocks(layout_info: str) -> bool:
        """Whether both the batch and the channels are in blocks, as in NCHW1n16c."""
        return layout_info.startswith(start) and {"n", "c"} <= set(layout_info)

    def has_channel_blocks(layout_info: str) -> bool:
        """Whether only the channels are in blocks, as in NCHW16c."""
        return re.fullmatch(rf"{start}\d+c", layout_info) is not None

    return has_both_blocks, has_channel_blocks


ncw_pack_layout, ncw_xc_layout = _layout_tests("NCW")
nchw_pack_layout, nchw_xc_layout = _layout_tests("NCHW")


def get_pad_tuple1d(padding: Any, kernel: Any) -> tuple[Any, ...]:
    return get_pad_tuple(padding, listed(kernel))


def get_pad_tuple_generic(padding: Any, kernel: Sequence[Any]) -> list[list[Any]]:
    """The widths before each dimension, and those after."""
    widths = list(get_pad_tuple(padding, kernel))
    return [widths[: len(kernel)], widths[len(kernel) :]]


def _growth(data: Tensor, padded: Tensor | None, axes: Iterable[int]) -> tuple[int, ...]:
    return tuple(
        0 if padded is None else get_const_int(padded.shape[n] - data.shape[n]) for n in axes
    )


def infer_pad(data: Tensor, data_pad: Tensor | None) -> tuple[int, ...]:
    """The padding on one side of the rows and of the columns of NCHW data."""
    return tuple(total // 2 for total in _growth(data, data_pad, (2, 3)))


def infer_pad3d(data: Tensor, data_pad: Tensor | None, layout: str) -> tuple[int, ...]:
    """The padding of the depth, the rows and the columns, on both sides together."""
    return _growth(data, data_pad, map(layout.index, "DHW"))


def infer_stride(data: Tensor, kernel: Tensor, out: Tensor) -> tuple[int, ...]:
    """The strides of an NCHW convolution without padding."""
    spatial = (get_const_tuple(each.shape[2:]) for each in (data, kernel, out))
    return tuple(
        (extent - taps) // (count - 1) if count > 1 else extent - taps + 1
        for extent, taps, count in zip(*spatial, strict=True)
    )


def random_bsr_matrix(m: int, n: int, bs_r: int, bs_c: int, density: float, dtype: Any) -> Any:
    """A SciPy matrix of (m, n), of which just over the share `density` is in random blocks."""
    grid = (m // bs_r, n // bs_c)
    count = int(density * m * n) // (bs_r * bs_c) + 1
    is_kept = np.random.permutation(grid[0] * grid[1]).reshape(grid) < count
    values = np.random.standard_normal((m, n)) * np.kron(is_kept, np.ones((bs_r, bs_c)))
    sparse = importlib.import_module("scipy.sparse")
    return sparse.bsr_matrix(values.astype(dtype), blocksize=(bs_r, bs_c))

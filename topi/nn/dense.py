"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import te
from ...ir.broadcast import broadcast_element
from ...ir.expr import Var
from ...ir.tensor import Tensor
from .. import tag
from ..operands import Operands
from ..roles import roles
from ..stages import narrowed, stage, sum_of_products
from ..summation import is_long_product, reduce_over
from ..utils import equal_const_int, get_const_tuple


def _product(operands: Operands, out_dtype: Any, transpose_a: bool, transpose_b: bool) -> Tensor:
    name, ((first, a), (second, b), (_, bias)) = operands.name, operands.tensors.items()
    left, right = operands.shape(first), operands.shape(second)
    if min(a.ndim, b.ndim) < 2:
        raise operands.refuse(f"{first} and {second} must be matrices")
    rows, depth = left[-2:][:: -1 if transpose_a else 1]
    other_depth, columns = right[-2:][:: -1 if transpose_b else 1]
    depth = operands.agree("the inner extents", depth, other_depth)
    k = te.reduce_axis((0, depth), "k")
    batch = operands.broadcast("the leading dimensions", left[:-2], right[:-2])
    dtype = a.dtype if out_dtype is None else out_dtype

    def element(indices: Sequence[Any], k: Any = k, axes: Any = k) -> Any:
        *outer, i, j = indices
        x = broadcast_element(a, [*outer, k, i] if transpose_a else [*outer, i, k])
        y = broadcast_element(b, [*outer, j, k] if transpose_b else [*outer, k, j])
        return sum_of_products(x, y, axes, dtype)

    names = ["b"] if len(batch) == 1 else [f"b{position}" for position in range(len(batch))]
    if is_long_product(depth, reuses=not any(equal_const_int(x, 1) for x in (rows, columns))):
        total = reduce_over(
            f"T_{name}",
            [*batch, depth, rows, columns],
            [len(batch)],
            lambda i, axes: element([*i[:-3], *i[-2:]], i[-3], axes),
        )
    else:
        total = stage([*batch, rows, columns], element, f"T_{name}", name, [*names, "i", "j"])
    if bias is None:
        return narrowed(total, dtype)
    operands.expect("bias", [columns])

    def biased(indices: list[Var]) -> Any:
        return (total(indices) + bias(indices[-1]).astype(total.dtype)).astype(dtype)

    return stage(total.shape, biased, f"T_{name}_bias", tag.BROADCAST, [*names, "i", "j"])


@roles(attributes="meta_schedule_original_shape")
def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> Tensor:
    """a @ b + bias, with broadcasting over the dimensions before the last two.

    The last two parameters belong to TVM's tuners, and have no effect.
    """
    operands = Operands("matmul", tensor_a=tensor_a, tensor_b=tensor_b, bias=bias)
    return _product(operands, out_dtype, transpose_a, transpose_b)


@roles(attributes="meta_schedule_original_shape")
def dense(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    out_dtype: Any = None,
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> Tensor:
    """data @ weight.T + bias, for a `weight` of shape (outputs, inputs).

    The last two parameters belong to TVM's tuners, and have no effect.
    """
    return _product(Operands("dense", data=data, weight=weight, bias=bias), out_dtype, False, True)


@roles(attributes="oshape meta_schedule_original_shape")
def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> Tensor:
    """A product for each batch. By default `tensor_b` has the shape (batch, columns, depth).

    A batch of 1 is broadcast. `oshape`, if given, must be the shape of the result. The last two
    parameters belong to TVM's tuners, and have no effect.
    """
    operands = Operands("batch_matmul", tensor_a=tensor_a, tensor_b=tensor_b, bias=None)
    operands.shape("tensor_a", 3)
    operands.shape("tensor_b", 3)
    result = _product(operands, out_dtype, transpose_a, transpose_b)
    if oshape is not None:
        wanted = operands.sizes("oshape", oshape, 3)
        for extent, own in zip(wanted, get_const_tuple(result.shape), strict=True):
            operands.agree("oshape and the shape of the product", extent, own)
    return result

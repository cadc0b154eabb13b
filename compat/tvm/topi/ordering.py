"""The scans and sorts of `topi.cuda`. None needs a `workspace`."""

from __future__ import annotations

from typing import Any

from .... import te, topi
from ....ir.tensor import Tensor
from ....topi.operands import Operands


def scanop(
    data: Tensor,
    binop: Any,
    identity_value: Any,
    axis: int | None = None,
    dtype: Any = None,
    exclusive: Any = None,
    workspace: Any = None,
) -> Tensor:
    return topi.scanop(data, binop, identity_value, "scan", axis, dtype, exclusive)


def inclusive_scan(
    data: Tensor,
    axis: int = -1,
    output_dtype: Any = None,
    binop: Any = te.add,
    identity_value: Any = 0,
    workspace: Any = None,
) -> Tensor:
    return scanop(data, binop, identity_value, axis, output_dtype)


def exclusive_scan(
    data: Tensor,
    axis: int = -1,
    return_reduction: bool = False,
    output_dtype: Any = None,
    binop: Any = te.add,
    identity_value: Any = 0,
    workspace: Any = None,
) -> Any:
    """The running total before each element; with `return_reduction`, also that of all."""
    before = scanop(data, binop, identity_value, axis, output_dtype, exclusive=True)
    if not return_reduction:
        return before
    at = axis % data.ndim

    def total(*others: Any) -> Any:
        last = (*others[:at], data.shape[at] - 1, *others[at:])
        value = binop(before(last), data(last).astype(before.dtype)).astype(before.dtype)
        return te.if_then_else(data.shape[at] > 0, value, te.const(identity_value, before.dtype))

    return before, te.compute([*data.shape[:at], *data.shape[at + 1 :]], total, "scan_total")


def sort_by_key(keys: Tensor, values: Tensor, axis: int = -1, is_ascend: Any = 1) -> Any:
    """Both tensors in the order of `keys`. Equal keys keep their order."""
    operands = Operands("sort_by_key", keys=keys, values=values)
    operands.expect("values", operands.shape("keys"))
    order = topi.argsort(keys, None, axis, is_ascend, "int64")
    return topi.gather(keys, axis, order), topi.gather(values, axis, order)


def argsort(
    data: Tensor,
    axis: int = -1,
    is_ascend: Any = 1,
    dtype: Any = "float32",
    ret_type: str = "indices",
    workspace: Any = None,
) -> Any:
    """The positions in sorted order; for any other `ret_type`, the sorted values and those."""
    order = topi.argsort(data, None, axis, is_ascend, dtype)
    return order if ret_type == "indices" else (topi.sort(data, axis, is_ascend), order)

"""`tvm.contrib.dlpack`. Kernels take any DLPack tensor as it is, so there is little to do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ....ir.errors import ArgumentError
from ....runtime.nd import share

__all__ = ["convert_func", "to_pytorch_func"]


def to_pytorch_func(tvm_func: Callable[..., Any]) -> Callable[..., Any]:
    """The kernel itself, which takes PyTorch tensors without a copy."""
    if not callable(tvm_func):
        raise ArgumentError(f"a {type(tvm_func).__name__} is not a kernel", "give a built module")
    return tvm_func


def convert_func(
    tvm_func: Callable[..., Any], tensor_type: type, to_dlpack_func: Callable[[Any], Any]
) -> Callable[..., Any]:
    """The kernel, for arguments of `tensor_type` that `to_dlpack_func` makes capsules of."""

    def call(*arguments: Any) -> Any:
        return tvm_func(
            *(share(to_dlpack_func(x), x) if isinstance(x, tensor_type) else x for x in arguments)
        )

    return call

"""The classes of tensors and operations, under the name that TVM programs find them by."""

from ..ir.operation import (
    ComputeOp,
    ExternOp,
    IterateOp,
    Operation,
    PlaceholderOp,
    ScanOp,
    ScatterOp,
)
from ..ir.tensor import Tensor, TensorSlice

__all__ = [
    "ComputeOp",
    "ExternOp",
    "IterateOp",
    "Operation",
    "PlaceholderOp",
    "ScanOp",
    "ScatterOp",
    "Tensor",
    "TensorSlice",
]

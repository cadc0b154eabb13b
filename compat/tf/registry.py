"""`op`, which turns a function of tensors into an op of `tilewright.compat.tf`.

To add an op, write it in the file of its family, which is imported automatically, with the name,
parameters and defaults that it has in `tf.raw_ops`, but for `name`:

    @op(outputs="values indices")
    def TopKV2(input: Tensor, k: int, sorted: bool = True) -> Any: ...

Then give it cases in tests/support/tf_cases/. compat/adapter.py tells what the parameters'
annotations mean.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ...ir.errors import ExpressionValueError
from ...ir.tensor import Tensor
from ..adapter import Indices, Known, constant_tensor, op_in

__all__ = ["OPS", "Indices", "Known", "constant_tensor", "define", "op", "same_dtype"]

OPS: dict[str, Callable[..., Any]] = {}
op = functools.partial(op_in, __package__, OPS)


def same_dtype(name: str, *tensors: Tensor) -> None:
    """TensorFlow converts no operand, where TOPI would."""
    if len(dtypes := dict.fromkeys(each.dtype for each in tensors)) > 1:
        raise ExpressionValueError(
            f"{name}: the operands are {' and '.join(dtypes)}", "convert them with `Cast`"
        )


def define(name: str, function: Callable[..., Any], **options: Any) -> None:
    """Register a function under another name: a version of an op, or one made by a factory."""

    @functools.wraps(function)
    def renamed(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    renamed.__name__ = renamed.__qualname__ = name
    op(**options)(renamed)

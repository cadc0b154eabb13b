"""Quantisation simulated in floats, with the integer dtype chosen when the kernel runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import te
from ...ir.dtype import as_dtype
from ...ir.expr import Expr, Var
from ...ir.operators import as_expr, cast, select
from ...ir.requirements import exact
from ...ir.tensor import Tensor
from .. import tag
from ..operands import Operands
from ..roles import roles
from ..stages import accumulator, picked, stage, widened
from ..utils import equal_const_int

SQNN_DTYPE_TO_CODE = {"disable": 0, "int8": 1, "uint8": 2, "int32": 3}


def _simulate(operands: Operands, axis: int, convert: Callable[..., Expr]) -> Tensor:
    """`convert` takes a value, its scale, its zero point and the code of the dtype."""
    (_, data), (selector, given), *parameters = operands.tensors.items()
    shape = operands.floats("data")
    if isinstance(given, str):
        operands.choice(selector, given, SQNN_DTYPE_TO_CODE)
    code = (
        as_expr(SQNN_DTYPE_TO_CODE[given])
        if isinstance(given, str)
        else operands.scalar(selector, "int32")
    )

    def parameter(argument: str, default: int, indices: list[Var]) -> Any:
        tensor = operands.tensors[argument]
        if not isinstance(tensor, Tensor):
            return default if tensor is None else tensor
        if all(equal_const_int(extent, 1) for extent in tensor.shape):
            return operands.scalar(argument, accumulator(data.dtype))
        at = operands.axis("axis", axis, len(shape))
        (count,) = operands.shape(argument, 1)
        # A symbolic extent may turn out to be 1.
        fits = (exact(count) == 1) | (exact(count) == exact(shape[at]))
        operands.require(fits, f"{argument} must have the shape {(shape[at],)}, not {(count,)}")
        return tensor(indices[at] if isinstance(count, int) else indices[at] % count)

    def element(indices: list[Var]) -> Expr:
        value = widened(data(indices))
        scale, zero_point = (
            cast(parameter(argument, default, indices), value.dtype)
            for (argument, _), default in zip(parameters, (1, 0), strict=True)
        )
        result = convert(value, scale, zero_point, code)
        return select((code >= 1) & (code <= 3), result, value).astype(data.dtype)

    return stage(shape, element, operands.name, tag.ELEMWISE)


@roles(attributes="axis")
def simulated_quantize(
    data: Tensor,
    out_dtype: Any,
    output_scale: Any = None,
    output_zero_point: Any = None,
    axis: int = -1,
) -> Tensor:
    """round(data / scale) + zero point, clipped to the range of an integer dtype, as floats.

    `out_dtype` is "int8", "uint8", "int32" or "disable", which copies; or it is a tensor that holds
    its code from `SQNN_DTYPE_TO_CODE`. The scale and the zero point have one element, or one for
    each position along `axis`. Ties round to even.
    """

    def convert(value: Expr, scale: Expr, zero_point: Expr, code: Expr) -> Expr:
        limits = [as_dtype(name).limits for name in list(SQNN_DTYPE_TO_CODE)[1:]]
        least, greatest = (
            picked(code - 1, [cast(each, value.dtype) for each in side])
            for side in zip(*limits, strict=True)
        )
        result: Expr = te.max(te.min(te.round(value / scale) + zero_point, greatest), least)
        return result

    parameters = {"output_scale": output_scale, "output_zero_point": output_zero_point}
    operands = Operands("simulated_quantize", data=data, out_dtype=out_dtype, **parameters)
    return _simulate(operands, axis, convert)


@roles(attributes="axis")
def simulated_dequantize(
    data: Tensor,
    in_dtype: Any,
    input_scale: Any = None,
    input_zero_point: Any = None,
    axis: int = -1,
) -> Tensor:
    """(data - zero point) * scale, which undoes `simulated_quantize` and has its arguments."""
    parameters = {"input_scale": input_scale, "input_zero_point": input_zero_point}
    operands = Operands("simulated_dequantize", data=data, in_dtype=in_dtype, **parameters)
    return _simulate(operands, axis, lambda value, scale, point, _: (value - point) * scale)

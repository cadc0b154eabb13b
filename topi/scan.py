"""Running totals along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import te
from ..ir import operators
from ..ir.complex_tensor import ComplexTensor
from ..ir.dtype import as_dtype
from ..ir.errors import ExpressionError
from ..ir.expr import Expr, Var
from ..ir.tensor import Tensor
from .arithmetic import logaddexp
from .operands import Operands
from .roles import roles
from .stages import accumulator, narrowed, stage
from .summation import running_dtype
from .transform import reshape
from .utils import prod


class Fold(NamedTuple):
    name: str
    binop: Callable[[Expr, Expr], Any]
    identity: Any
    is_associative: bool = True  # but for rounding, so that a schedule may regroup its terms
    is_sum: bool = False  # a long one then runs in float64, so that late terms still count


@roles(attributes="axis")
def scanop(
    data: Tensor,
    binop: Callable[[Expr, Expr], Any],
    identity_value: Any,
    op_name: str,
    axis: int | None = None,
    dtype: Any = None,
    exclusive: Any = None,
) -> Tensor:
    """Element i along `axis` folds the elements up to i with `binop`, in order.

    With `exclusive`, element i itself is left out, and the first is `identity_value`, which `binop`
    must ignore. Without an `axis`, `data` is flattened first.
    The result has `dtype`, by default that of `data`; 16-bit floats accumulate in float32.
    """
    fold = Fold(op_name, binop, identity_value, is_associative=False)
    return running_fold(data, fold, axis, dtype, exclusive)


def running_fold(data: Tensor, fold: Fold, axis: int | None, dtype: Any, exclusive: Any) -> Tensor:
    op_name, binop, identity_value, is_associative, is_sum = fold
    operands = Operands(op_name, data=data)
    shape = operands.shape("data")
    if not callable(binop):
        raise ExpressionError(f"{op_name}: binop must be a function of two values, not {binop!r}")
    if axis is None:
        shape = (prod(shape),)
        data, axis = data if data.ndim == 1 else reshape(data, shape), 0
    at = operands.axis("axis", axis, len(shape))
    result = as_dtype(dtype or data.dtype)
    running = running_dtype(result, shape[at]) if is_sum else accumulator(result)
    others = [*shape[:at], *shape[at + 1 :]]
    # An axis that may be empty gets a first row for the total of nothing.
    is_filled = isinstance(shape[at], int) and shape[at] > 0
    lag = 0 if is_filled and not exclusive else 1
    extents = [shape[at] + (not is_filled), *others]
    names = ["real", "imag"] if running.is_complex else ["state"]
    states = [te.placeholder(extents, running.part, f"{op_name}_{name}") for name in names]
    state = ComplexTensor(*states) if running.is_complex else states[0]

    def element(time: Any, rest: list[Var]) -> Expr:
        return data(*rest[:at], time, *rest[at:]).astype(result).astype(running)

    def start(i: list[Var]) -> Expr:
        return operators.cast(identity_value, running) if lag else element(0, i[1:])

    def step(i: list[Var]) -> Expr:
        return operators.cast(binop(state(i[0] - 1, *i[1:]), element(i[0] - lag, i[1:])), running)

    init = stage([1, *others], start, f"{op_name}_init")
    update = stage(state.shape, step, f"{op_name}_step")
    totals: Tensor
    start_value: Any = operators.cast(identity_value, running)
    if isinstance(init, ComplexTensor) and isinstance(update, ComplexTensor):
        parts = te.scan([init.real, init.imag], [update.real, update.imag], states, name=op_name)
        totals, scan = ComplexTensor(*parts), parts[0].op
        identity: tuple[Expr, ...] = (start_value.real, start_value.imag)
    else:
        totals = te.scan(init, update, state, [data], op_name)
        scan, identity = totals.op, (start_value,)
    scan.identity = identity if is_associative else ()
    if is_filled and at == 0:
        return narrowed(totals, result)
    shift = 0 if exclusive else lag
    return stage(
        shape, lambda i: totals(i[at] + shift, *i[:at], *i[at + 1 :]).astype(result), f"T_{op_name}"
    )


@roles(attributes="axis")
def cumsum(
    data: Tensor, axis: int | None = None, dtype: Any = None, exclusive: Any = None
) -> Tensor:
    """The running sum along `axis`, or of the flattened tensor, in `dtype` or that of `data`.

    With `exclusive`, each element is left out of its own sum. As in `sum`, floats may be added in
    groups. A `flip` on each side, to run it backwards, costs nothing.
    """
    return running_fold(data, Fold("cumsum", te.add, 0, is_sum=True), axis, dtype, exclusive)


@roles(attributes="axis")
def cumprod(
    data: Tensor, axis: int | None = None, dtype: Any = None, exclusive: Any = None
) -> Tensor:
    """The running product along `axis`, or of the flattened tensor, in `dtype` or that of `data`.

    With `exclusive`, each element is left out of its own product.
    """
    return running_fold(data, Fold("cumprod", te.multiply, 1), axis, dtype, exclusive)


@roles(attributes="axis")
def cummax(data: Tensor, axis: int | None = None, exclusive: Any = None) -> Tensor:
    """The running maximum, which stays NaN from the first NaN on. See `cumsum`."""
    return running_fold(data, _extreme("cummax", data, True), axis, None, exclusive)


@roles(attributes="axis")
def cummin(data: Tensor, axis: int | None = None, exclusive: Any = None) -> Tensor:
    """The running minimum, which stays NaN from the first NaN on. See `cumsum`."""
    return running_fold(data, _extreme("cummin", data, False), axis, None, exclusive)


def _extreme(name: str, data: Tensor, is_greatest: bool) -> Fold:
    operands = Operands(name, data=data)
    operands.shape("data")
    if data.dtype.is_complex:
        raise operands.refuse("complex numbers have no order")
    least, greatest = (-math.inf, math.inf) if data.dtype.is_float else data.dtype.limits
    return Fold(name, te.max, least) if is_greatest else Fold(name, te.min, greatest)


@roles(attributes="axis")
def logcumsumexp(data: Tensor, axis: int | None = None, exclusive: Any = None) -> Tensor:
    """log(cumsum(exp(data))), without overflow. See `cumsum`."""
    Operands("logcumsumexp", data=data).floats("data")
    fold = Fold("logcumsumexp", logaddexp, -math.inf, is_sum=True)
    return running_fold(data, fold, axis, None, exclusive)

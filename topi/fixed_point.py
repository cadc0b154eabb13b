"""Arithmetic on integers that stand for fractions, as in quantised networks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import te
from ..ir.dtype import INT32, INT64, as_dtype
from ..ir.expr import Expr, Var, constant
from ..ir.operators import cast, promote, select
from ..ir.tensor import Tensor
from . import tag
from .integers import saturated
from .operands import Operands
from .roles import roles
from .stages import clamped, elementwise, stage

_PLACES = 31


def nearest(value: Expr, places: Any) -> Expr:
    """An int64 over 2 ** places, with ties going up."""
    count = cast(places, INT64)
    return (value + ((constant(INT64, 1) << count) >> 1)) >> count


def _scaled(value: Any, multiplier: Any, left: Any, right: Any) -> Expr:
    product = (cast(value, INT64) << cast(left, INT64)) * cast(multiplier, INT64)
    return nearest(product, cast(right, INT64) + _PLACES).astype(INT32)


@roles(operands="x")
def fixed_point_multiply(x: Tensor, multiplier: Any, shift: Any) -> Any:
    """x * multiplier * 2 ** (shift - 31) as int32, to the nearest integer with ties going up."""
    Operands("fixed_point_multiply", x=x).integers("x")
    return elementwise(
        "fixed_point_multiply",
        lambda value, factor, power: _scaled(value, factor, te.max(power, 0), te.max(-power, 0)),
        x,
        multiplier,
        shift,
    )


@roles(operands="x y", attributes="axes")
def fixed_point_multiply_per_axis(
    x: Tensor,
    y: Tensor,
    lshift: Tensor,
    rshift: Tensor,
    is_lshift_required: Any,
    is_rshift_required: Any,
    axes: Sequence[int],
) -> Tensor:
    """x * y * 2 ** (lshift - rshift - 31) as int32, rounded like `fixed_point_multiply`.

    `y` and the shifts have the dimensions `axes` of x. `lshift` counts only with
    `is_lshift_required`; `is_rshift_required` is a hint, and `rshift` always counts.
    """
    name = "fixed_point_multiply_per_axis"
    operands = Operands(name, x=x, y=y, lshift=lshift, rshift=rshift)
    shape = operands.integers("x")
    chosen = operands.axes("axes", axes, len(shape))
    for role in ("y", "lshift", "rshift"):
        operands.same_shape(role, operands.integers(role), [shape[n] for n in chosen])

    def element(indices: list[Var]) -> Expr:
        own = [indices[axis] for axis in chosen]
        return _scaled(x(indices), y(own), lshift(own) if is_lshift_required else 0, rshift(own))

    return stage(shape, element, f"T_{name}", tag.BROADCAST)


@roles(operands="x y")
def rounding_right_shift(x: Any, y: Any) -> Any:
    """x >> y, to the nearest integer with ties going up. It cannot overflow."""

    def scalar(*given: Any) -> Expr:
        value, count = promote(*given)
        one = constant(value.dtype, 1)
        return select(count < one, value, (value >> count) + ((value >> (count - one)) & one))

    return elementwise("rounding_right_shift", scalar, x, y)


@roles(operands="x y")
def shifted_product(x: Any, y: Any, shift: Any) -> Any:
    """x * y / 2 ** shift, to the nearest integer with ties going up, wrapped to int32.

    The product is formed in 64 bits.
    """

    def scalar(first: Any, second: Any, places: Any) -> Expr:
        return nearest(cast(first, INT64) * cast(second, INT64), places).astype(INT32)

    return elementwise("shifted_product", scalar, x, y, shift)


@roles()
def rescale(
    data: Tensor,
    multiplier: Any,
    shift: Any,
    dtype: Any,
    input_zero: Any = 0,
    output_zero: Any = 0,
    double_round: bool = False,
) -> Any:
    """(data - input_zero) * multiplier / 2 ** shift + output_zero, saturated to `dtype`.

    The operands broadcast, the product is formed in 64 bits, and ties go up. With `double_round`
    a shift above 31 rounds as gemmlowp's two steps do: first by 31 places, then by the rest with
    ties going away from zero.
    """
    operands = Operands("rescale", data=data)
    operands.integers("data")
    if not as_dtype(dtype).is_integer:
        raise operands.refuse(f"the result must be of integers, not {dtype}")

    def scalar(*given: Any) -> Expr:
        value, factor, places, before, after = (cast(each, INT64) for each in given)
        product = (value - before) * factor
        if double_round:
            half = 1 << (_PLACES - 1)
            product += select(places > _PLACES, select(value < before, -half, half), 0)
        return saturated(nearest(product, places) + after, dtype)

    return elementwise("rescale", scalar, data, multiplier, shift, input_zero, output_zero)


def reciprocal_product(value: Expr, divisor: Any) -> Expr:
    """`value` over a positive `divisor`, by a product with a reciprocal of 31 bits."""
    places = 32 - te.clz(cast(divisor, INT32) - 1).astype(INT64)
    # The reciprocal errs upward, so that ties go away from zero.
    reciprocal = (constant(INT64, (1 << 30) + 1) << places) // cast(divisor, INT64)
    return nearest(value.astype(INT64) * reciprocal, places + 30)


@roles()
def lookup(data: Tensor, table: Tensor) -> Any:
    """The entry of `table` for each 8-bit integer. The first is that of the dtype's least value."""
    operands = Operands("lookup", data=data, table=table)
    operands.integers("data")
    if data.dtype.bits != 8:
        raise operands.refuse(f"data must have 8 bits, but is {data.dtype}")
    operands.expect("table", [256])
    least = data.dtype.limits[0]
    return elementwise("lookup", lambda x: table(clamped(x.astype(INT32) - least, 256)), data)


@roles()
def interpolated_lookup(data: Tensor, table: Tensor) -> Any:
    """A piecewise linear function of 16-bit integers, as int32 with 7 binary places.

    `table` has its 513 integer values at every 128th input, from the least of the dtype.
    """
    operands = Operands("interpolated_lookup", data=data, table=table)
    operands.integers("data")
    if data.dtype.bits != 16:
        raise operands.refuse(f"data must have 16 bits, but is {data.dtype}")
    operands.integers("table")
    operands.expect("table", [513])

    def scalar(value: Expr) -> Expr:
        place = value.astype(INT32) - data.dtype.limits[0]
        left, right = (table(clamped(place >> 7, 512) + n).astype(INT32) for n in (0, 1))
        result: Expr = left * 128 + (right - left) * (place & 127)
        return result

    return elementwise("interpolated_lookup", scalar, data)

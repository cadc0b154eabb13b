"""The correlation of two images, for optical flow."""

from __future__ import annotations

from typing import Any

from ... import te
from ...ir.dtype import INT64
from ...ir.expr import Expr, Var
from ...ir.operators import cast
from ...ir.tensor import Tensor
from ..interpolation import converted
from ..operands import Operands
from ..roles import roles
from ..stages import stage
from ..summation import count_of, running_dtype
from .window import padded, windows


@roles(attributes="padding")
def correlation_nchw(
    data1: Tensor,
    data2: Tensor,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    padding: Any,
    is_multiply: bool,
) -> Tensor:
    """FlowNet's comparison of each patch of `data1` with the displaced patches of `data2`.

    A patch has the odd side `kernel_size`, and one is taken every `stride1` pixels. Displacements
    are the multiples of `stride2` up to `max_displacement`; each pair (y, x) is a channel of the
    result. A value is the mean of the products, or else of the absolute differences.
    """
    operands = Operands("correlation_nchw", data1=data1, data2=data2)
    batch, channels, *extents = operands.expect("data2", operands.shape("data1", 4))
    side, step = operands.count("kernel_size", kernel_size), operands.count("stride2", stride2)
    reach = operands.count("max_displacement", max_displacement, 0)
    if side % 2 == 0:
        raise operands.refuse(f"kernel_size must be odd, not {side}")
    down, across = windows(operands, extents, [side + 2 * reach] * 2, stride1, padding, 1)
    first, second = (padded(each, {2: down, 3: across}) for each in (data1, data2))
    moves = 2 * (reach // step) + 1
    c, ry, rx = (
        te.reduce_axis((0, n), f"r{x}") for n, x in ((channels, "c"), (side, "y"), (side, "x"))
    )

    count = count_of([channels, side, side])
    wide = running_dtype(data1.dtype, count) if data1.dtype.is_float else INT64

    def compare(indices: list[Var]) -> Any:
        n, dy, dx, i, j = indices
        y, x = down.source(i, ry), across.source(j, rx)
        moved = (y + dy * step + reach % step, x + dx * step + reach % step)
        left = first(n, c, y + reach, x + reach).astype(wide)
        right = second(n, c, *moved).astype(wide)
        distance = (
            te.abs(left - right)
            if left.dtype.is_float
            else te.max(left, right) - te.min(left, right)
        )
        return te.sum(left * right if is_multiply else distance, axis=[c, ry, rx])

    positions = [down.positions, across.positions]
    total = stage([batch, moves, moves, *positions], compare, "correlation_sum", operands.name)

    def mean(indices: list[Var]) -> Expr:
        n, move, i, j = indices
        value = te.div(total(n, move // moves, move % moves, i, j), cast(count, wide))
        return converted(value, data1.dtype)

    return stage([batch, moves * moves, *positions], mean, operands.name)

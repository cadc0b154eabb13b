"""The reorganisation layer of YOLO."""

from __future__ import annotations

from ...ir.expr import Expr, Var
from ...ir.tensor import Tensor
from ..operands import Operands
from ..roles import roles
from ..stages import stage
from ..transform import reshape
from ..utils import unravel_index


@roles(attributes="stride")
def reorg(data: Tensor, stride: int) -> Tensor:
    """NCHW data with `stride` squared times the channels, and sides `stride` times shorter.

    The order is Darknet's: `nn.space_to_depth` of the same memory seen with sides `stride` times
    longer, and then reshaped.
    """
    operands = Operands("reorg", data=data)
    (batch, channels, height, width), step = (
        operands.shape("data", 4),
        operands.count("stride", stride),
    )
    fewer = operands.quotient("the channels", channels, "stride squared", step * step)
    sides = [operands.quotient("a side", each, "stride", step) for each in (height, width)]
    larger = reshape(data, [batch, fewer, height * step, width * step])

    def element(indices: list[Var]) -> Expr:
        n, c, y, x = indices
        row, column, channel = unravel_index(c, [step, step, fewer])
        return larger(n, channel, y * step + row, x * step + column)

    return reshape(stage(data.shape, element, "reorg"), [batch, channels * step * step, *sides])

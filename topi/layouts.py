"""Converting between named layouts, such as NCHW and NCHW8c."""

from __future__ import annotations

import re
from typing import Any

from .. import te
from ..ir import operators
from ..ir.errors import ExpressionValueError
from ..ir.expr import Expr, Var
from ..ir.tensor import Tensor
from .operands import Operands
from .roles import roles
from .stages import stage
from .utils import prod, ravel_index, unravel_index


def _digits(role: str, layout: Any) -> tuple[dict[str, list[int]], list[Any]]:
    """For each axis the dimensions that it is cut into, outermost first, and each block's size."""
    parts = re.findall(r"[A-Z]|[1-9][0-9]*[a-z]", layout) if isinstance(layout, str) else []
    places = {part: [place] for place, part in enumerate(parts) if part.isupper()}
    blocks = [place for place, part in enumerate(parts) if part[1:] and part[-1].upper() in places]
    if "".join(parts) != layout or len(places) + len(blocks) < len(parts):
        raise ExpressionValueError(
            f"layout_transform: {role} {layout!r} is not a layout",
            "name each axis once with a capital, and its blocks as in NCHW8c",
        )
    for place in blocks:
        places[parts[place][-1].upper()].append(place)
    return places, [None if part.isupper() else int(part[:-1]) for part in parts]


@roles()
def layout_transform(
    array: Tensor, src_layout: str, dst_layout: str, schedule_rule: str = "None"
) -> Tensor:
    """`array`, which is in `src_layout`, rearranged into `dst_layout`.

    A capital names an axis, and "8c" is a block of 8 cut from axis C. A last block is filled with
    zeros. `schedule_rule` is unused.
    """
    operands = Operands("layout_transform", array=array)
    shape = operands.shape("array")
    source, sizes = _digits("src_layout", src_layout)
    target, result = _digits("dst_layout", dst_layout)
    if source.keys() != target.keys() or len(sizes) != len(shape):
        raise ExpressionValueError(
            f"layout_transform cannot take the shape {shape} from {src_layout} to {dst_layout}"
        )
    wanted = [size or extent for size, extent in zip(sizes, shape, strict=True)]
    operands.same_shape(f"an array in {src_layout}", shape, wanted)
    totals = {axis: prod(shape[place] for place in places) for axis, places in source.items()}
    for axis, (outer, *blocks) in target.items():
        block = prod(result[place] for place in blocks)
        result[outer] = (totals[axis] + (block - 1)) // block

    def element(indices: list[Var]) -> Expr:
        read: dict[int, Any] = {}
        inside = []
        for axis, places in target.items():
            whole = ravel_index([indices[n] for n in places], [result[n] for n in places])
            parts = unravel_index(whole, [shape[n] for n in source[axis]])
            read.update(zip(source[axis], parts, strict=True))
            if prod(result[n] for n in places) != totals[axis]:
                inside.append(whole < totals[axis])
        value = array([read[place] for place in range(len(shape))])
        return te.if_then_else(operators.all_of(inside), value, operators.zero(array.dtype))

    return stage(result, element, "T_layout_transform")

"""The helpers of TVM's `topi.utils` that only its own programs need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .... import te
from ....ir.expr import Expr
from ....ir.operation import ComputeOp, Operation
from ....ir.operators import select
from ....ir.tensor import Tensor
from ....runtime.masks import unmasked
from ....schedule.schedule import Schedule
from ....topi import tag
from ....topi.utils import ravel_index


def traverse_inline(s: Schedule, final_op: Operation, callback: Callable[[Any], Any]) -> None:
    """Inline what is tagged injective, from `final_op` back, and pass producers first to
    `callback`. An operation with any other tag is passed too, and ends the walk."""
    seen: set[Operation] = set()

    def visit(op: Operation) -> None:
        seen.add(op)
        if tag.is_injective(op.tag):
            if op not in s.outputs:
                s[op].compute_inline()
            for tensor in op.input_tensors:
                if isinstance(tensor.op, ComputeOp) and tensor.op not in seen:
                    visit(tensor.op)
        callback(op)

    visit(final_op)


def const_matrix(matrix: Any, name: str = "const_matrix", attrs: Any = None) -> Tensor:
    """A tensor that holds the values of a small NumPy array."""
    array = unmasked(matrix, "the matrix")

    def element(*indices: Any) -> Expr:
        place, value = ravel_index(indices, array.shape), te.const(0, str(array.dtype))
        for position, each in enumerate(array.flat):
            value = select(place.equal(position), te.const(each.item(), value.dtype), value)
        return value

    result: Tensor = te.compute(array.shape, element, name, attrs=attrs)
    return result


def const_vector(vector: Any, name: str = "const_vector") -> Tensor:
    return const_matrix(vector, name)


def simplify(expr: Any) -> Any:
    """The expression itself: constants fold as it is built, and lowering does the rest."""
    return expr


def ceil_div(a: Any, b: Any) -> Any:
    return te.indexdiv(a + (b - 1), b)

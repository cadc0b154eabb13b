"""`use_tensor_cores`: giving a block of a matrix product to the threads of one warp.

The primitive only splits, fuses and binds loops, so that each thread owns the sums that the
hardware keeps in its registers. Those loops compute the product on any GPU. Where there are
tensor cores, lowering replaces the innermost of them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..ir.definition import Definition
from ..ir.dtype import FLOAT32
from ..ir.errors import Location, user_location
from ..ir.expr import Expr, operator_of
from ..ir.operation import ComputeOp
from ..ir.tensor import IterVar
from .binding import thread_from_data

if TYPE_CHECKING:
    from .stage import Stage

WARP = 32
FRAGMENT_ROWS, FRAGMENT_COLUMNS = 16, 8
# How many terms of each sum one instruction adds, by the format of its factors.
DEPTHS = {"float16": 16, "bfloat16": 16, "tf32": 8}
# A warp is eight groups of four threads. A group has two rows, and each member two columns of them.
GROUPS, MEMBERS = 8, 4


@dataclass(frozen=True, eq=False)
class Fragments:
    """The loops that one step of the tensor cores stands for."""

    lane: IterVar
    # Over fragments down and across, a thread's two rows, the terms, and its two columns.
    loops: tuple[IterVar, IterVar, IterVar, IterVar, IterVar]
    tf32: bool
    location: Location | None


def is_float32_sum(definition: Definition) -> bool:
    reducer = definition.reducer
    if reducer is None or [value.dtype for value in definition.values] != [FLOAT32]:
        return False
    (result,) = reducer.result
    terms = {id(reducer.lhs[0]), id(reducer.rhs[0])}
    return operator_of(result) == "add" and set(map(id, result.operands)) == terms


def narrow_factors(product: Expr) -> tuple[Expr, Expr] | None:
    """The two sides of a product: as 16-bit floats, if both are widened from one such dtype."""
    if operator_of(product) != "mul":
        return None
    first, second = product.operands
    if operator_of(first) == operator_of(second) == "cast":
        (left,), (right,) = first.operands, second.operands
        if left.dtype is right.dtype and str(left.dtype) in DEPTHS:
            return left, right
    return first, second


def factors_of(definition: Definition) -> tuple[Expr, Expr] | None:
    return narrow_factors(definition.values[0]) if is_float32_sum(definition) else None


def use_tensor_cores(
    stage: Stage, rows: IterVar, columns: IterVar, depth: IterVar, tf32: bool
) -> IterVar:
    action = "use tensor cores"
    op = stage.require_compute(action)
    given = rows, columns, depth = [stage.require_leaf(x, action) for x in (rows, columns, depth)]
    _check(stage, op, given, action)
    tiles_down, rows = stage.split(rows, FRAGMENT_ROWS, tail="round_up")
    half, group = stage.split(rows, GROUPS)
    tiles_across, columns = stage.split(columns, FRAGMENT_COLUMNS, tail="round_up")
    member, pair = stage.split(columns, FRAGMENT_COLUMNS // MEMBERS)
    steps, terms = stage.split(depth, DEPTHS["tf32" if tf32 else "float16"], tail="round_up")
    inner = (tiles_down, tiles_across, half, terms, pair)
    stage.reorder(group, member, steps, *inner)
    lane = stage.fuse(group, member)
    leaves = stage.leaf_iter_vars
    first = next(place for place, x in enumerate(leaves) if x.iter_type == IterVar.CommReduce)
    stage.reorder(lane, *(leaf for leaf in leaves[first:] if leaf is not lane))
    stage.bind(lane, thread_from_data("threadIdx.x", WARP))
    stage.vectorize(pair)
    if stage.loops.accumulator is None:
        stage.schedule.accumulate(stage, "local", lane, None)
    fragments = Fragments(lane, inner, bool(tf32), user_location())
    stage.loops = replace(stage.loops, fragments=fragments)
    return steps


def _check(stage: Stage, op: ComputeOp, given: list[IterVar], action: str) -> None:
    if not is_float32_sum(op.definition):
        remedy = 'sum the products a.astype("float32") * b.astype("float32")'
        stage.refuse(action, "it is not a sum of float32 terms", remedy)
    if [x.iter_type for x in given] != [IterVar.DataPar, IterVar.DataPar, IterVar.CommReduce]:
        reason = "they take two spatial axes and then a reduce axis"
        stage.refuse(action, reason, "give the rows, the columns and the depth")
    if set(given) != set(stage.leaf_iter_vars[-3:]) or len(set(given)) < 3:
        reason = "those axes are not its three innermost loops"
        stage.refuse(action, reason, "reorder them to the inside first")
    for axis in stage.leaf_iter_vars:
        thread = stage.loops.threads.get(axis)
        if thread and (axis in given or thread[0].thread_tag == "threadIdx.x"):
            reason = f"axis {axis.name!r} is bound to {thread[0].thread_tag}"
            remedy = "leave threadIdx.x to the warp, and bind only loops further out"
            stage.refuse(action, reason, remedy)

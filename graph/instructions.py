"""What each node of an expression comes to in machine instructions, roughly and on any target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..ir.dtype import INDEX
from ..ir.expr import Apply, Call, Const, Expr, TensorLoad
from ..ir.semantics import APPROXIMATE
from ..ir.traverse import post_order

_QUOTIENTS = ("floordiv", "floormod", "truncdiv", "truncmod")
# Vector lanes hold an index in 32 bits wherever its range allows.
_INDEX_BYTES = 4
_LOAD_LATENCY = 6


class Instructions(NamedTuple):
    total: float
    latency: float
    divisions: float = 0  # those that wait for the divider, which is not pipelined

    def plus(self, other: Instructions) -> Instructions:
        return Instructions(self.total + other.total, 0, self.divisions + other.divisions)


def _itemsize(node: Expr) -> int:
    dtypes = (x.dtype for x in (node, *node.operands) if not x.dtype.is_bool)
    return max((_INDEX_BYTES if x is INDEX else x.itemsize * x.lanes for x in dtypes), default=1)


def _is_addressing(node: Apply) -> bool:
    """Whether it costs nothing in a loop's interior: a plain index, or a test for a border."""
    if node.operator in ("select", "if_then_else"):
        return not node.operands[0].reads_memory
    if node.reads_memory or node.operator in _QUOTIENTS:
        return False
    return node.dtype is INDEX or node.dtype.is_bool


def instructions_of(node: Expr) -> tuple[int, Instructions | None]:
    """The bytes in a lane of the node's own instructions, and what they cost, if it has any."""
    if isinstance(node, Call):
        return _itemsize(node), Instructions(200, 50)
    if not isinstance(node, Apply) or _is_addressing(node):
        return 0, None
    operator, itemsize, is_float = node.operator, _itemsize(node), node.dtype.is_float
    if operator in APPROXIMATE:
        cost = Instructions(16, 56) if itemsize <= 4 else Instructions(28, 90)
    elif operator == "div" and isinstance(node.operands[1], Const):
        cost = Instructions(3, 16, 0.3)  # from a reciprocal, wherever the divider is the limit
    elif operator in ("div", "sqrt", "fmod"):
        cost = Instructions(1, 16, 1 if operator == "div" else 1.3)
    elif operator in _QUOTIENTS:
        is_cheap = isinstance(node.operands[1], Const)
        cost = (
            Instructions(1 if node.dtype is INDEX else 5, 6) if is_cheap else Instructions(30, 30)
        )
    elif operator in ("min", "max") and is_float:
        cost = Instructions(2, 6)  # NaNs take a second instruction
    elif operator == "mul" and not is_float:
        cost = Instructions(2, 6)
    else:
        cost = Instructions(1, 4 if is_float else 1)
    return itemsize, cost


def latency_of(roots: Sequence[Expr]) -> float:
    """The cycles of the longest chain of dependent instructions."""
    ready: dict[int, float] = {}
    for node in post_order(roots):
        own = instructions_of(node)[1]
        cycles = _LOAD_LATENCY if isinstance(node, TensorLoad) else own.latency if own else 0
        ready[id(node)] = cycles + max((ready[id(x)] for x in node.operands), default=0)
    return max((ready[id(root)] for root in roots), default=0)

"""Constant bounds on the integers that a kernel computes from data, and keeps in scratch buffers.

The prover in `ir.arith` reasons about indices. These bounds are for the types that wrap: a result
that may not fit its dtype has the dtype's whole range.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from ..ir.buffer import Buffer
from ..ir.dtype import INDEX, DType
from ..ir.expr import TRUE, Address, Apply, Const, Expr, Load, operator_of
from ..ir.statement import Block, For, Statement, Store, While, all_expressions
from ..ir.traverse import memory_nodes, post_order
from .lane_patterns import Pattern
from .loop_tools import constant_extent

# The least and the greatest value.
Range = tuple[int, int]
# Stores to a scratch buffer, each with how often it runs in the buffer's life, if that is known.
_Stores = list[tuple[Store, int | None]]

_MOVES = ("cast", "broadcast", "vector", "max_lane", "min_lane")


def is_data_integer(dtype: DType) -> bool:
    return dtype.is_integer and dtype.scalar is not INDEX


def union(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)


def holds(dtype: DType, bounds: Range) -> bool:
    return dtype.limits[0] <= bounds[0] and bounds[1] <= dtype.limits[1]


def _combined(operator: str, ranges: Sequence[Range]) -> Range | None:
    (low, high), (least, most) = ranges[0], ranges[-1]
    corners = [(x, y) for x in (low, high) for y in (least, most)]
    match operator:
        case "add":
            return low + least, high + most
        case "sub":
            return low - most, high - least
        case "neg":
            return -high, -low
        case "abs":
            return max(low, -high, 0), max(-low, high)
        case "min" | "max":
            pick = min if operator == "min" else max
            return pick(low, least), pick(high, most)
        case "and" if low >= 0 or least >= 0:
            return 0, min(y for x, y in ranges if x >= 0)
        case "or" | "xor" if low >= 0 and least >= 0:
            return 0, (1 << max(high, most).bit_length()) - 1
        case "floormod" if least > 0:
            return 0, most - 1
        case "truncmod" if least > 0 and low >= 0:
            return 0, most - 1
        case "mul":
            results = [x * y for x, y in corners]
        case "shl" | "shr" if least >= 0 and most < 64:
            results = [x << y if operator == "shl" else x >> y for x, y in corners]
        case "floordiv" if least > 0:
            results = [x // y for x, y in corners]
        case "truncdiv" if least > 0:
            results = [x // y if x >= 0 else -(-x // y) for x, y in corners]
        case _:
            return None
    return min(results), max(results)


class ValueRanges:
    """The ranges in one function of explicit vectors and flat indices."""

    def __init__(self, body: Statement):
        self.buffers: dict[Buffer, Range] = {}
        self._nodes: dict[int, Range] = {}
        self._body = body  # keeps the ids in the table valid
        lives: dict[Buffer, dict[Block, _Stores]] = {}
        self._find_stores(body, {}, lives)
        escaped = {x.buffer for x in memory_nodes(all_expressions(body)) if isinstance(x, Address)}
        # A buffer that is not settled yet has the range of its dtype, so every bound is sound.
        # In the order of their last stores, producers mostly come before their consumers.
        for buffer, scopes in lives.items():
            if buffer not in escaped:
                self._nodes = {}
                self.buffers[buffer] = union([self._stored(buffer, x) for x in scopes.values()])
        self._nodes = {}

    def _find_stores(
        self,
        statement: Statement,
        scopes: dict[Buffer, tuple[Block, int | None]],
        lives: dict[Buffer, dict[Block, _Stores]],
    ) -> None:
        """`scopes` has each buffer's Block, and how often `statement` runs in that, if known."""
        if isinstance(statement, Store) and statement.buffer in scopes:
            scope, repeats = scopes[statement.buffer]
            own = lives[statement.buffer] = lives.pop(statement.buffer, {})
            own.setdefault(scope, []).append((statement, repeats))
        elif isinstance(statement, Block):
            integers = (buffer for buffer in statement.buffers if is_data_integer(buffer.dtype))
            scopes = scopes | dict.fromkeys(integers, (statement, 1))
        elif isinstance(statement, For | While):
            trips = constant_extent(statement) if isinstance(statement, For) else None
            scopes = {x: (scope, n and trips and n * trips) for x, (scope, n) in scopes.items()}
        for child in statement.children():
            self._find_stores(child, scopes, lives)

    def _stored(self, buffer: Buffer, stores: _Stores) -> Range:
        """The values that are stored, and for a register tile all that its sums may add."""
        assigned: list[Range] = []
        losses: Counter[int] = Counter()
        gains: Counter[int] = Counter()
        for store, repeats in stores:
            value, pattern = store.value, Pattern.of(store.indices[0])
            is_sum = operator_of(value) == "add" and value.operands[0] is Load(
                buffer, store.indices
            )
            if is_sum and repeats and pattern and isinstance(pattern.base, Const):
                low, high = self.of(value.operands[1])
                for element in (int(pattern.base) + offset for offset in pattern.offsets):
                    losses[element] += max(-low, 0) * repeats
                    gains[element] += max(high, 0) * repeats
            else:
                assigned.append(self.of(value))
        low, high = union(assigned or [buffer.dtype.limits])
        bounds = low - max(losses.values(), default=0), high + max(gains.values(), default=0)
        return bounds if holds(buffer.dtype, bounds) else buffer.dtype.limits

    def of(self, root: Expr) -> Range:
        """The range of every lane of an integer, unless it comes from unwritten memory."""
        known = self._nodes

        def is_new(node: Expr) -> bool:
            return id(node) not in known and type(node) is Apply and is_data_integer(node.dtype)

        for node in post_order([root], is_new) if id(root) not in known else ():
            if id(node) not in known and (is_data_integer(node.dtype) or node.dtype.is_bool):
                bounds = self._measure(node)
                known[id(node)] = (
                    bounds if bounds and holds(node.dtype, bounds) else node.dtype.limits
                )
        return known[id(root)]

    def _measure(self, node: Expr) -> Range | None:
        if isinstance(node, Const):
            return int(node), int(node)
        if isinstance(node, Load) and node.buffer in self.buffers:
            stored = self.buffers[node.buffer]
            return stored if node.mask is TRUE else union([stored, (0, 0)])
        if not isinstance(node, Apply) or node.dtype.is_bool:
            return None
        operator, operands = node.operator, node.operands
        if operator in ("select", "if_then_else", "extract"):
            operator, operands = "vector", operands[:1] if operator == "extract" else operands[1:]
        if any(id(operand) not in self._nodes for operand in operands):
            return None
        ranges = [self._nodes[id(operand)] for operand in operands]
        return union(ranges) if operator in _MOVES else _combined(operator, ranges)

"""Footprints: which elements an access touches while its axes run over a tile.

Every index is reduced to a linear form. A clamp, a mirror and a guarded choice count as the side
that holds in the middle of the domain, so all spellings of a border have one footprint.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..ir.arith.affine import affine
from ..ir.dtype import INDEX
from ..ir.expr import Const, Expr, TensorLoad, Var, operator_of
from ..ir.traverse import memory_nodes, post_order

# A set of axes, with bit n for axis n.
Axes = int

# An index that wraps after this many elements is contiguous in most vectors.
_LONG_PERIOD = 16


class Line(NamedTuple):
    """`constant` plus each axis times its scale, which a quotient makes a fraction."""

    scales: Mapping[int, float]
    constant: float = 0
    scattered: Axes = 0  # these move it in a way that cannot be foreseen
    bordered: Axes = 0  # these take it to a border, beyond which the form does not hold
    period: int = 0  # the modulus, if it wraps
    # Those of the scattered axes that go through a table. A formula keeps neighbours near.
    looked_up: Axes = 0
    # A short remainder, as in x % 2, only adds up to `slack`, in a pattern along these axes.
    slack: float = 0
    patterned: Axes = 0

    @property
    def axes(self) -> Axes:
        irregular = self.scattered | self.bordered | self.patterned
        return irregular | sum(1 << axis for axis in self.scales)

    @property
    def irregular(self) -> Axes:
        """The axes that move it through a quotient or a remainder."""
        scales = self.scales.items()
        return self.patterned | sum(1 << axis for axis, x in scales if x % 1 or self.period)

    def plus(self, other: Line, scale: float) -> Line:
        scales = dict(self.scales)
        for axis, each in other.scales.items():
            scales[axis] = scales.get(axis, 0) + each * scale
        return Line(
            {axis: each for axis, each in scales.items() if each},
            self.constant + other.constant * scale + min(other.slack * scale, 0),
            self.scattered | other.scattered,
            self.bordered | other.bordered,
            self.period or other.period,
            self.looked_up | other.looked_up,
            self.slack + abs(other.slack * scale),
            self.patterned | other.patterned,
        )


_ORIGIN = Line({})


class Linearizer:
    """Gives indices their linear forms. `lines` has that of each variable."""

    def __init__(self, extents: Sequence[int]):
        self.extents = extents
        self.lines: dict[Var, Line] = {}

    def axes_of(self, expr: Expr) -> Axes:
        axes = 0
        for var in expr.variables & self.lines.keys():
            axes |= self.lines[var].axes
        return axes

    def line(self, index: Expr) -> Line:
        if type(index) is Var and index in self.lines:
            return self.lines[index]
        if isinstance(index, Const):
            return Line({}, index.value)
        form, total = affine(index), _ORIGIN
        for atom, scale in form.terms:
            total = total.plus(self._atom(atom), scale)
        return total._replace(constant=total.constant + form.constant)

    def _atom(self, atom: Expr) -> Line:
        if type(atom) is Var:
            return self.lines.get(atom, _ORIGIN)
        found: dict[int, Line] = {}
        for node in post_order([atom], lambda x: x.dtype is INDEX and operator_of(x) != "cast"):
            found[id(node)] = self._node(node, [found.get(id(x), _ORIGIN) for x in node.operands])
        return found[id(atom)]

    def _middle(self, line: Line) -> float:
        return line.constant + sum(x * (self.extents[n] - 1) / 2 for n, x in line.scales.items())

    def _node(self, node: Expr, operands: Sequence[Line]) -> Line:
        if isinstance(node, Const):
            return Line({}, node.value)
        if type(node) is Var:
            return self.lines.get(node, _ORIGIN)
        operator = operator_of(node) if node.dtype is INDEX else None
        first, last = (operands[0], operands[-1]) if operands else (_ORIGIN, _ORIGIN)
        if operator in ("add", "sub"):
            return first.plus(last, 1 if operator == "add" else -1)
        if operator == "neg":
            return _ORIGIN.plus(first, -1)
        is_known = [
            not (x.axes or y.reads_memory) for x, y in zip(operands, node.operands, strict=True)
        ]
        if operator == "mul" and any(is_known):
            return _ORIGIN.plus(
                *((first, last.constant) if is_known[1] else (last, first.constant))
            )
        if operator in ("floordiv", "truncdiv") and is_known[1] and last.constant:
            return _ORIGIN.plus(first, 1 / last.constant)
        if operator in ("floormod", "truncmod") and is_known[1] and last.constant:
            if (period := int(abs(last.constant))) < _LONG_PERIOD:
                return Line({}, slack=period - 1, patterned=first.axes)
            return first._replace(period=period)
        if operator in ("min", "max"):
            is_less = self._middle(first) <= self._middle(last)
            inside = first if is_less == (operator == "min") else last
            if first.scattered or last.scattered:  # where it lies is not known
                moving = max(first, last, key=lambda x: (bool(x.scales), bool(x.scattered)))
                inside = moving._replace(
                    scattered=first.scattered | last.scattered,
                    looked_up=first.looked_up | last.looked_up,
                )
        elif operator == "abs":
            inside = _ORIGIN.plus(first, 1 if self._middle(first) >= 0 else -1)
        elif operator in ("select", "if_then_else"):
            # A mirror's interior runs forward, and a clamp's is the side that moves.
            inside = max(operands[1:], key=lambda x: (sum(x.scales.values()), -abs(x.constant)))
        else:
            looked_up = 0
            for load in memory_nodes([node]):
                looked_up |= self.axes_of(load) if isinstance(load, TensorLoad) else 0
            return Line({}, scattered=self.axes_of(node), looked_up=looked_up)
        return inside._replace(bordered=inside.bordered | self.axes_of(node))


class Index(NamedTuple):
    """One dimension of reads that differ by constants: `taps` values from `low` to `high`."""

    scales: tuple[tuple[int, float], ...]
    low: float
    high: float
    taps: int
    scattered: tuple[int, ...]
    is_smooth: bool
    period: int
    extent: int


def index_of(lines: Sequence[Line], extent: int) -> Index:
    """The index that covers `lines`, which differ only in their constants."""
    first, constants = lines[0], {line.constant for line in lines}
    scales, scattered = tuple(sorted(first.scales.items())), members_of(first.scattered)
    low, high = min(constants), max(line.constant + line.slack for line in lines)
    taps = len(constants) + int(high - max(constants))
    return Index(scales, low, high, taps, scattered, not first.looked_up, first.period, extent)


def members_of(axes: Axes) -> tuple[int, ...]:
    return tuple(axis for axis in range(axes.bit_length()) if axes >> axis & 1)


def extent_of(index: Index, counts: Sequence[float]) -> tuple[float, float]:
    """How many values an index takes in a tile, and the length of the range that holds them."""
    points: float = index.taps
    span = index.high - index.low + 1
    for axis, scale in index.scales:
        points *= counts[axis]
        span += abs(scale) * (counts[axis] - 1)
    if index.scattered and index.is_smooth:
        reach = max(counts[axis] for axis in index.scattered)
        points, span = points * reach, span + reach - 1
    elif (spread := math.prod(counts[axis] for axis in index.scattered)) > 1:
        points, span = points * spread, index.extent
    span = min(span, index.extent, index.period or span)
    return min(points, span), span


class Footprint(NamedTuple):
    """`rows` contiguous runs of `run` bytes, of which neighbours are `pitch` bytes apart."""

    rows: float
    run: float
    pitch: int = 0


def footprint_of(
    indices: Sequence[Index], itemsize: int, counts: Sequence[float], line_bytes: int
) -> Footprint:
    """Elements that are less than a cache line apart count as one run."""
    rows, run, pitch, stride = 1.0, float(itemsize), 0, itemsize
    for index in reversed(indices):
        points, span = extent_of(index, counts)
        if points > 1:
            gap = (span - 1) / (points - 1) * stride
            if rows == 1 and gap - run < line_bytes:
                run += (span - 1) * stride
            else:
                rows, pitch = rows * points, pitch or round(gap)
        stride *= index.extent
    return Footprint(rows, run, pitch)


class Reach(NamedTuple):
    """Position p of a kernel's axis needs elements scale * p + low to scale * p + high."""

    axis: int
    scale: float
    low: float
    high: float

    def elements(self, positions: int) -> int:
        return math.ceil(abs(self.scale) * (positions - 1) + self.high - self.low) + 1

    @property
    def overlaps(self) -> bool:
        """Whether neighbouring positions need some of the same elements."""
        return self.high - self.low >= abs(self.scale) or abs(self.scale) < 1


def reach_of(index: Index, reaches: Mapping[int, Reach], extents: Sequence[int]) -> Reach | None:
    """What an index needs, if exactly one of its axes has a reach and the others run whole."""
    followed = [(reaches[axis], scale) for axis, scale in index.scales if axis in reaches]
    if len(followed) != 1 or index.scattered or index.period:
        return None
    low, high = index.low, index.high
    for axis, scale in index.scales:
        own = reaches.get(axis)
        ends = [scale * x for x in ((own.low, own.high) if own else (0, extents[axis] - 1))]
        low, high = low + min(ends), high + max(ends)
    ((own, scale),) = followed
    return Reach(own.axis, own.scale * scale, low, high)


def union_of(reaches: Sequence[Reach | None]) -> Reach | None:
    known = [each for each in reaches if each is not None]
    if len(known) < len(reaches) or len({(each.axis, each.scale) for each in known}) != 1:
        return None
    return known[0]._replace(low=min(x.low for x in known), high=max(x.high for x in known))

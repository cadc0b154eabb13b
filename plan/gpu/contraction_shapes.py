"""Recognising a contraction as a batch of matrix products, and choosing the size of its tiles."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...graph.context import Context
from ...graph.sizes import ceiling
from ...graph.views import View, loads_of
from ...ir.expr import TRUE
from ...ir.target import Target
from ...ir.tensor import IterVar
from ...schedule.tensor_cores import DEPTHS, FRAGMENT_COLUMNS, FRAGMENT_ROWS, WARP, factors_of
from .threads import power_above, power_below
from .tiles import Operand, operands_of, own_definition

_LEAST_SIDE = 4
_LEAST_DEPTH = 4
# The bytes of one row of shared memory's banks, and of one thread's widest access to them.
BANK_ROW_BYTES, ACCESS_BYTES = 128, 16
_TILINGS_OFFERED = 8
# Eight warps keep a multiprocessor's arithmetic busy, and leave each thread all its registers.
_MOST_THREADS = 256
_USUAL_RESIDENT_BLOCKS = 2
# A thread keeps an address in registers for each access with which it fetches a tile.
_MOST_FETCHES = 16
_FETCH_INSTRUCTIONS = 8


@dataclass(frozen=True, eq=False)
class Contraction:
    """The `left` operands ignore the columns, and the `right` ones ignore the rows."""

    view: View
    batch: list[IterVar]
    rows: list[IterVar]
    columns: list[IterVar]
    left: list[Operand]
    right: list[Operand]

    def extent(self, axes: Sequence[IterVar]) -> int:
        return math.prod(self.view.extents[axis] for axis in axes)

    @property
    def depth(self) -> int:
        return self.extent(self.view.reduce)

    @property
    def operands(self) -> list[Operand]:
        return [*self.left, *self.right]

    def fastest_axis(self, operand: Operand) -> IterVar:
        """Of the last axis of the operand's side and that of the depth, the closer in memory."""
        view, side = self.view, self.rows if operand in self.left else self.columns
        depth = [axis for axis in view.reduce if view.extents[axis] > 1][-1]
        return depth if operand.stride(depth) < operand.stride(side[-1]) else side[-1]

    def lies_along_depth(self, operand: Operand) -> bool:
        return self.fastest_axis(operand) in self.view.reduce

    def lanes(self, operand: Operand) -> int:
        """How many of its elements one aligned access can fetch."""
        fastest = self.fastest_axis(operand)
        if len(operand.reads) != 1 or not operand.is_contiguous(fastest):
            return 1
        strides = operand.reads[0].strides
        # The host checks symbolic strides before the launch, and estimates of them are odd.
        steps = [step or 1 for axis, step in strides.items() if axis is not fastest]
        is_known = self.view.static.issuperset(operand.axes)
        widest = max(ACCESS_BYTES // operand.itemsize, 1)
        return math.gcd(widest, *(step for step in steps if is_known or step < widest))


def as_contraction(context: Context, view: View) -> Contraction | None:
    definition = view.definition
    if not view.reduce or view.in_scan or not view.is_rectangular or len(definition.values) > 1:
        return None
    if definition.condition.reads_memory or definition.values[0].dtype.lanes > 1:
        return None
    if not view.may_reassociate:
        return None
    operands = operands_of(context, view)
    if len(operands) != len(loads_of(own_definition(view).values)) or len(operands) > 4:
        return None
    long = [x for x in view.spatial if view.extents[x] > 1 or x not in view.static]
    users = {axis: frozenset(x for x in operands if axis in x.axes) for axis in long}
    partial = [axis for axis in long if users[axis] and len(users[axis]) < len(operands)]
    if not partial:
        return None
    right = users[partial[-1]]
    columns = [axis for axis in partial if users[axis] == right]
    rows = [axis for axis in partial if users[axis] == frozenset(operands) - right]
    batch = [axis for axis in view.spatial if axis not in (*rows, *columns)]
    if not all(each.axes & set(view.reduce) for each in operands):
        return None
    sides = ([x for x in operands if (x in right) == is_right] for is_right in (False, True))
    found = Contraction(view, batch, rows, columns, *sides)
    is_worth_it = min(found.extent(rows), found.extent(columns)) >= _LEAST_SIDE
    return found if is_worth_it and found.depth >= _LEAST_DEPTH else None


def tensor_core_precision(contraction: Contraction, target: Target) -> str | None:
    """The format in which tensor cores can take the factors, if they can."""
    view = contraction.view
    if not target.has_tensor_cores or len(contraction.operands) != 2:
        return None
    own = own_definition(view)
    factors = factors_of(own)
    loads = {id(each.load) for each in contraction.operands}
    if factors is None or set(map(id, factors)) != loads:
        return None
    if own.condition is not TRUE and any(
        each.var in own.condition.variables
        for each in own.elements
        if each.axis not in contraction.batch
    ):
        return None
    dtype = str(factors[0].dtype)
    return dtype if dtype in DEPTHS else "tf32" if target.allows_tf32 else None


@dataclass(frozen=True)
class Tiling:
    """A block's tile, and the part of it that a thread has, or with tensor cores a warp."""

    rows: int
    columns: int
    part_rows: int
    part_columns: int
    precision: str | None = None

    @property
    def parts(self) -> tuple[int, int]:
        return self.rows // self.part_rows, self.columns // self.part_columns

    @property
    def threads(self) -> int:
        return math.prod(self.parts) * (WARP if self.precision else 1)

    @property
    def name(self) -> str:
        unit = "warp" if self.precision else "thread"
        return f"{self.rows}x{self.columns}, {self.part_rows}x{self.part_columns} a {unit}"


def _sides(extent: int, sides: Sequence[int]) -> list[int]:
    return [side for side in sides if side <= power_above(extent) or side == sides[0]]


def _thread_tilings(rows: int, columns: int, itemsize: int) -> Iterator[Tiling]:
    for height in _sides(rows, (4, 8, 16, 32, 64, 128)):
        for width in _sides(columns, (4, 8, 16, 32, 64, 128)):
            for part in ((8, 8), (4, 8), (4, 4), (2, 4), (2, 2), (1, 2), (1, 1)):
                # The sums take at most a quarter of a thread's registers.
                if part[0] <= height and part[1] <= width and math.prod(part) * itemsize <= 256:
                    yield Tiling(height, width, *part)


def _warp_tilings(rows: int, columns: int, precision: str) -> Iterator[Tiling]:
    for height in _sides(rows, (FRAGMENT_ROWS, 32, 64, 128, 256)):
        for width in _sides(columns, (FRAGMENT_COLUMNS, 16, 32, 64, 128, 256)):
            for part in ((64, 64), (64, 32), (32, 32), (16, 32), (32, 16), (16, 16), (16, 8)):
                if part[0] <= height and part[1] <= width:
                    yield Tiling(height, width, *part, precision)


def tile_bytes(contraction: Contraction, tiling: Tiling, depth: int) -> int:
    """A bound on one copy of the shared tiles, with their padding."""
    sides = [(tiling.rows, x) for x in contraction.left]
    sides += [(tiling.columns, x) for x in contraction.right]
    return sum(side * depth * x.itemsize + max(side, depth) * ACCESS_BYTES for side, x in sides)


def least_depth(tiling: Tiling) -> int:
    return DEPTHS[tiling.precision] if tiling.precision else _LEAST_DEPTH


def _fetches(contraction: Contraction, tiling: Tiling) -> float:
    """The accesses with which a block fetches one term of its tiles."""
    return sum(
        (tiling.rows if each in contraction.left else tiling.columns) / contraction.lanes(each)
        for each in contraction.operands
    )


def full_depth(contraction: Contraction, tiling: Tiling) -> int:
    """A whole row of banks is stored and read without conflicts, whichever way a tile lies."""
    size = max(each.itemsize for each in contraction.operands)
    affordable = power_below(int(_MOST_FETCHES * tiling.threads / _fetches(contraction, tiling)))
    depth = min(BANK_ROW_BYTES // size, power_above(contraction.depth), affordable)
    return max(depth, least_depth(tiling))


def _cycles(contraction: Contraction, tiling: Tiling, target: Target) -> float:
    """For one term of all the sums. In a cycle, a multiprocessor runs 128 lanes or multiplies
    2048 bytes of pairs, reads a row of banks, and gets a quarter of that from the L2 cache."""
    size = max(each.itemsize for each in contraction.operands)
    blocks = contraction.extent(contraction.batch)
    blocks *= ceiling(contraction.extent(contraction.rows), tiling.rows)
    blocks *= ceiling(contraction.extent(contraction.columns), tiling.columns)
    area, edge = tiling.rows * tiling.columns, tiling.rows + tiling.columns
    read = math.prod(tiling.parts) * (tiling.part_rows + tiling.part_columns) * size
    if tiling.precision:
        work = area * size / 2048 + read / BANK_ROW_BYTES / 2
    else:  # neighbours share most of what they read
        work = area * contraction.view.operations / 128 + read / BANK_ROW_BYTES / 4
    work += _fetches(contraction, tiling) * _FETCH_INSTRUCTIONS / 128
    work += edge * size / (BANK_ROW_BYTES / 4) / 2  # about half of it overlaps the rest
    depth = full_depth(contraction, tiling)
    if 2 * tile_bytes(contraction, tiling, depth) > target.max_shared_memory_per_block:
        work *= 1.2  # shallower tiles mean more barriers
    if depth * _fetches(contraction, tiling) > _MOST_FETCHES * tiling.threads:
        work *= 2  # its addresses would not fit in registers
    # The true number of multiprocessors may differ, so a last round that is part empty counts half.
    share = max(blocks / target.multiprocessors, 1)
    rounds = (share + math.ceil(share)) / 2
    resident = min(rounds, _USUAL_RESIDENT_BLOCKS) * tiling.threads
    return rounds * work / math.sqrt(min(resident / _MOST_THREADS, 1))


def choose_tiling(context: Context, contraction: Contraction) -> Tiling | None:
    """None if no tile fits, or if the choice is to run it as a plain reduction."""
    target, view = context.target, contraction.view
    rows, columns = contraction.extent(contraction.rows), contraction.extent(contraction.columns)
    precision = tensor_core_precision(contraction, target)
    if precision is not None and context.flag(view.stage, "tensor_cores", True):
        tilings = _warp_tilings(rows, columns, precision)
    else:
        tilings = _thread_tilings(rows, columns, max(view.itemsize, 4))
    fitting = [
        each
        for each in tilings
        if min(WARP, power_above(rows) * power_above(columns)) <= each.threads
        and each.threads <= min(_MOST_THREADS, target.max_num_threads)
        and 2 * tile_bytes(contraction, each, least_depth(each))
        <= target.max_shared_memory_per_block
    ]
    fitting.sort(key=lambda each: (_cycles(contraction, each, target), each.rows))
    ranked = {each.name: each for each in fitting[:_TILINGS_OFFERED]}
    if not ranked:
        return None
    tiling = ranked[context.pick(view.stage, "tile", next(iter(ranked)), ranked)]
    context.cycles += _cycles(contraction, tiling, target) * contraction.depth
    return tiling

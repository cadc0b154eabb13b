"""Turn gathers at the edge of an input into unmasked gathers of adjacent elements inside it.

Requires shaped gathers. Adjacent gathers cost one load for each lane, but three things keep an
interpolation from having them: a mask, a clamp on each tap, and pixels of three channels. In each
case the lanes read a short row that is moved to lie inside the buffer, and select from it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby, permutations

from ..ir.buffer import Buffer
from ..ir.dtype import BOOL, INDEX, INT32, UINT32
from ..ir.expr import (
    ONE,
    TRUE,
    Apply,
    Const,
    Expr,
    IntConst,
    Load,
    apply,
    broadcast,
    constant,
    index_constant,
    operator_of,
)
from ..ir.statement import Function
from ..ir.target import Target
from ..ir.traverse import memory_nodes
from .lane_patterns import is_resampling, split_gather
from .load_families import Family, find_families
from .loop_tools import has_effects
from .shuffle_networks import SHUFFLE_BYTES
from .straight_runs import Run, certain_nodes, expressions_of, map_runs, with_replaced

# A smaller table is held in registers, or may be.
_SMALLEST_BYTES = 1024
_LONGEST_ROW = 4

# The id of a load, and an expression of the same value.
Replacement = tuple[int, Expr]


def _position(load: Load) -> Expr:
    """The index in 32-bit lanes."""
    parts = split_gather(load.indices[0])
    assert parts is not None
    base, steps = parts
    assert isinstance(base, Const)
    return apply("add", steps, constant(steps.dtype, base.value)) if base.value else steps


def _row(load: Load, length: int) -> tuple[Expr, list[Load]]:
    """The start of a row that is as near to `load` as the buffer allows, and its elements."""
    position, size = _position(load), load.buffer.size()
    assert isinstance(size, Const)
    start = apply("min", position, constant(position.dtype, int(size) - length))
    if load.mask is not TRUE:
        start = apply("max", start, constant(position.dtype, 0))
    steps = Apply("cast", INDEX.with_lanes(load.dtype.lanes), start)
    bases = (broadcast(index_constant(offset), load.dtype.lanes) for offset in range(length))
    return start, [Load(load.buffer, [apply("add", base, steps)]) for base in bases]


def _masked(load: Load, value: Expr) -> Replacement:
    if load.mask is not TRUE:
        mask = broadcast(load.mask, load.dtype.lanes)
        value = apply("select", mask, value, constant(load.dtype, 0))
    return id(load), value


def _under_one_mask(loads: Sequence[Load]) -> Iterator[Replacement]:
    """Three elements are read as four, which at the end of the buffer start one earlier."""
    start, row = _row(loads[0], len(loads) + (len(loads) == 3))
    is_unmoved = apply("eq", start, _position(loads[0]))
    for place, load in enumerate(loads):
        moved = len(row) > len(loads)
        yield _masked(
            load, apply("select", is_unmoved, *row[place : place + 2]) if moved else row[place]
        )


def _under_two_masks(first: Load, second: Load) -> Iterator[Replacement]:
    """If the pair has to move, only one of the two is wanted, and it is in the other's place."""
    start, row = _row(first, 2)
    is_unmoved = apply("eq", start, _position(first))
    yield _masked(first, apply("select", is_unmoved, *row))
    yield _masked(second, apply("select", is_unmoved, *row[::-1]))


def _adjacent(cluster: Family) -> Iterator[Replacement]:
    single: Load | None = None
    for _, group in groupby(cluster.loads.values(), lambda load: id(load.mask)):
        loads = list(group)
        if len(loads) == 1 and single is not None:
            yield from _under_two_masks(single, loads[0])
            single = None
            continue
        single = loads[0] if len(loads) == 1 else None
        fits = len(loads) * cluster.dtype.itemsize <= SHUFFLE_BYTES
        if (
            fits
            and 1 < len(loads) <= _LONGEST_ROW
            and (loads[0].mask is not TRUE or len(loads) == 3)
        ):
            yield from _under_one_mask(loads)


def _bare(node: Expr) -> Expr:
    """`node` without conversions between integers, and a constant as a scalar index."""
    while operator_of(node) in ("cast", "broadcast") and node.operands[0].dtype.is_integer:
        node = node.operands[0]
    return index_constant(node.value) if isinstance(node, IntConst) else node


def _looks_one_further(first: Expr, second: Expr) -> bool:
    """Whether `second` is `first` with 1 added to a part that only sums and clamps enclose."""
    while True:
        first, second = _bare(first), _bare(second)
        if operator_of(second) == "add" and _bare(second.operands[0]) is first:
            return _bare(second.operands[1]) is ONE
        operator = operator_of(first)
        if operator not in ("add", "min", "max") or operator != operator_of(second):
            return False
        pairs = zip(first.operands, second.operands, strict=True)
        differing = [(left, right) for left, right in pairs if _bare(left) is not _bare(right)]
        if len(differing) != 1:
            return False
        first, second = differing[0]


def _clamped(first: Load, second: Load) -> Iterator[Replacement]:
    start, row = _row(first, 2)
    values = [apply("select", apply("eq", start, _position(x)), *row) for x in (first, second)]
    # The addition that the clamp encloses, or a conversion, may have wrapped.
    distance = Apply(
        "cast", UINT32.with_lanes(start.dtype.lanes), apply("sub", _position(second), start)
    )
    is_elsewhere = apply("gt", distance, constant(distance.dtype, 1))
    yield id(first), values[0]
    yield (
        id(second),
        apply("if_then_else", Apply("any_lane", BOOL, is_elsewhere), second, values[1]),
    )


def confine_gathers(function: Function, target: Target) -> Function:
    parameters = {each for each in function.parameters if isinstance(each, Buffer)}
    inputs = parameters - function.outputs

    def is_wanted(family: Family) -> bool:
        size, load = family.buffer.size(), next(iter(family.loads.values()))
        if not (family.is_gather and family.buffer in inputs and isinstance(size, Const)):
            return False
        # An unwanted lane of any other table of indices may be uninitialised.
        tables = {x.buffer for x in memory_nodes([family.steps]) if isinstance(x, Load)}
        return (
            family.steps.dtype.scalar is INT32
            and isinstance(family.base, Const)
            and _SMALLEST_BYTES <= int(size) * family.dtype.itemsize < 1 << 30
            and (tables <= inputs or all(x.mask is TRUE for x in family.loads.values()))
            and not (target.has_feature("avx2") and is_resampling(load, False))
        )

    def rewrite(run: Run) -> Run:
        families = filter(is_wanted, find_families(run, certain_nodes(run), with_masks=True))
        clusters = [cluster for family in families for cluster in family.clusters(1)]
        if not clusters or has_effects(expressions_of(run)):
            return run
        found = dict(pair for cluster in clusters for pair in _adjacent(cluster))
        alone = [x for each in clusters for x in each.loads.values() if len(each.loads) == 1]
        for first, second in permutations([x for x in alone if x.mask is TRUE][:32], 2):
            is_free = id(first) not in found and id(second) not in found
            if (
                is_free
                and first.buffer is second.buffer
                and _looks_one_further(_position(first), _position(second))
            ):
                found.update(_clamped(first, second))
        return with_replaced(run, found)

    return function.with_body(map_runs(function.body, rewrite))

"""Networks of cheap shuffles between records (RGBRGB...) and planes (RR..., GG..., BB...).

A network treats each block of lanes by itself, and the number of lanes in a block is a power of
two. Where shuffles across the 16-byte parts of a register are slow, a block is one such part, and
the loads or stores move the blocks.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.dtype import DType
from ..ir.expr import Expr
from ..ir.target import Target
from .lane_patterns import picked_lanes

# Shuffles that stay within this many bytes are the cheap ones on every target.
SHUFFLE_BYTES = 16


def block_lanes(dtype: DType, target: Target) -> int:
    """Among how many lanes of a vector one instruction can pick freely."""
    needed = {1: "avx512vbmi", 2: "avx512bw"}.get(dtype.itemsize, "avx512f")
    size = target.vector_bytes if target.has_feature(needed) else SHUFFLE_BYTES
    return min(size // dtype.itemsize, dtype.lanes)


def joined(parts: Sequence[Expr]) -> Expr:
    """The lanes of equal vectors, one after another."""
    if len(parts) == 1:
        return parts[0]
    return picked_lanes((part, lane) for part in parts for lane in range(part.dtype.lanes))


def lanes_from(vector: Expr, first: int, count: int) -> Expr:
    if count == vector.dtype.lanes:
        return vector
    return picked_lanes((vector, first + lane) for lane in range(count))


def _least_factor(number: int) -> int:
    return next(factor for factor in range(2, number + 1) if number % factor == 0)


def _within_blocks(vectors: Sequence[Expr], picks: Sequence[tuple[int, int]]) -> Expr:
    """In each block, the given lanes of the given vectors."""
    blocks = range(0, vectors[0].dtype.lanes, len(picks))
    return picked_lanes((vectors[row], start + lane) for start in blocks for row, lane in picks)


def _blended(vectors: Sequence[Expr], owners: Sequence[int]) -> Expr:
    """Each lane of a block from the same lane of the vector that owns it."""
    first, *others = sorted(set(owners))
    result = vectors[first]
    for row in others:
        picks = [(int(owner == row), lane) for lane, owner in enumerate(owners)]
        result = _within_blocks([result, vectors[row]], picks)
    return result


def _field(rows: Sequence[Expr], field: int, block: int) -> Expr:
    picks = [divmod(field + len(rows) * lane, block) for lane in range(block)]
    if len(rows) == 2:
        return _within_blocks(rows, picks)
    # In records of odd length a field is never in the same lane of two rows. So blends, which
    # run on more ports than shuffles, can collect it, and one shuffle puts it in order.
    collected = _blended(rows, [row for row, _ in sorted(picks, key=lambda pick: pick[1])])
    return _within_blocks([collected], [(0, lane) for _, lane in picks])


def _rows(planes: Sequence[Expr], block: int) -> list[Expr]:
    count = len(planes)
    places = [range(row * block, (row + 1) * block) for row in range(count)]
    if count == 2:
        return [_within_blocks(planes, [(at % 2, at // 2) for at in row]) for row in places]
    moved = []
    for field, plane in enumerate(planes):
        order = sorted(range(block), key=lambda lane: (field + count * lane) % block)
        moved.append(_within_blocks([plane], [(0, lane) for lane in order]))
    return [_blended(moved, [at % count for at in row]) for row in places]


def deinterleaved(rows: Sequence[Expr], block: int) -> list[Expr]:
    """The planes of records with as many fields as there are rows: a stage per prime factor."""
    if len(rows) == 1:
        return list(rows)
    radix = _least_factor(len(rows))
    groups = [rows[start : start + radix] for start in range(0, len(rows), radix)]
    phases = [
        deinterleaved([_field(group, phase, block) for group in groups], block)
        for phase in range(radix)
    ]
    return [phases[field % radix][field // radix] for field in range(len(rows))]


def interleaved(planes: Sequence[Expr], block: int) -> list[Expr]:
    """The inverse of `deinterleaved`. With as many planes as a block has lanes, it transposes."""
    if len(planes) == 1:
        return list(planes)
    radix = _least_factor(len(planes))
    phases = [interleaved(planes[phase::radix], block) for phase in range(radix)]
    return [row for group in zip(*phases, strict=True) for row in _rows(group, block)]

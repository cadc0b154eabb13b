"""What one vector of an access costs, by how its lanes lie in memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .frame import Frame, Stream

# The bytes that each row gives to a transposition in registers.
TRANSPOSED_BYTES = 16
# Cycles of shuffles for each such piece, and the gathers that a row outside any square is worth.
_TRANSPOSED_LOAD = 0.9
_TRANSPOSED_STORE = 1.6
_LOOSE_ROW = 2
_LONGEST_RECORD = 16
# A table in this many registers is read by permuting them.
_TABLE_REGISTERS = 8
# So many neighbouring elements are gathered as one.
_GATHERED_TOGETHER = 4


class Cost(NamedTuple):
    accesses: float  # loads, or stores
    shuffles: float  # cycles


class Tile(NamedTuple):
    """The accesses to a window in one iteration of the innermost loop."""

    vector: int  # the dimension of the lanes
    width: int  # its elements
    accesses: float  # the distinct ones, each of that width
    adjacent: float  # how many of those touch neighbouring elements
    unrolled: int  # the same, counting only the unrolled copies of a spatial loop


def vector_cost(frame: Frame, stream: Stream, tile: Tile) -> Cost:
    core = frame.machine.core
    ports = core.store_ports if stream.is_write else core.load_ports
    return min(_ways(frame, stream, tile), key=lambda x: x.accesses / ports + x.shuffles)


def _ways(frame: Frame, stream: Stream, tile: Tile) -> Iterator[Cost]:
    machine, window, stride = frame.machine, stream.window, stream.strides[tile.vector]
    core, full = machine.core, machine.lanes(window.itemsize)
    lanes = min(tile.width, full)
    # Scratch is aligned. An argument is not, so some of its vectors straddle two cache lines.
    straddling = lanes * window.itemsize / machine.line_bytes * (core.split_access - 1)
    whole = 1 + straddling * (0.5 if stream.is_write else 1)
    is_shifted = any(abs(x or 0) == 1 for n, x in enumerate(stream.strides) if n != tile.vector)
    is_ragged = window.indices[-1].extent % lanes and len(frame.dimensions[tile.vector]) == 1
    plain = 1 if window.tensor in frame.scratch and not (is_shifted or is_ragged) else whole
    if stride is not None and abs(stride) <= 1:
        if tile.adjacent == 1 or stride != 1:
            yield Cost(plain, stride not in (0, 1))
            return
        yield Cost(whole, 0)
        if core.shifts_vectors:  # the taps of a row are cut from the same loads
            yield Cost(plain * (1 + full / tile.width) / tile.adjacent, 1 - 1 / tile.adjacent)
        return
    together = min(tile.adjacent, _GATHERED_TOGETHER) if not stream.is_write else 1
    single = Cost(lanes / together, lanes * core.lane_cycles / together + (together > 1))
    yield single
    if stride is None:
        registers = window.tensor_bytes / machine.vector_bytes
        if not stream.is_write and registers <= _TABLE_REGISTERS:
            yield Cost(0, 1 + registers / 2)
        return
    if (size := abs(stride)) <= _LONGEST_RECORD:
        # The fields of short records share whole vectors, if they are all taken together.
        fields = min(frame.accesses_to(window.tensor, stream) * tile.accesses, size)
        picks = core.record_shuffles * (1 if size <= 2 else 2 if size <= 4 else 3.5)
        if tile.width > full and size * tile.width / full > machine.registers / 2:
            picks *= 2  # several vectors of records do not fit in the registers
        if fields == size or not stream.is_write:
            yield Cost(plain * size / fields, max(picks, (size - 1) / fields))
    # Lowering turns a square of stores only if it knows the distance between their rows.
    is_known = not (stream.is_write and window.axes & ~frame.body.static)
    if is_known and tile.unrolled * window.itemsize >= TRANSPOSED_BYTES:
        pieces = max(lanes * window.itemsize / TRANSPOSED_BYTES, 1)
        # Rows that make no whole square are moved one element at a time.
        loose = tile.unrolled % max(TRANSPOSED_BYTES // window.itemsize, 1) / tile.unrolled
        loose *= _LOOSE_ROW
        picks = pieces * (_TRANSPOSED_STORE if stream.is_write else _TRANSPOSED_LOAD)
        yield Cost(pieces + loose * single.accesses, picks + loose * single.shuffles)

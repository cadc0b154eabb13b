"""Starting points: nests that are good wherever they apply, from which the search sets out.

They come from the shape of the footprints alone. They compete on cost, and none wins by its place.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ..graph.sizes import balanced, ceiling
from .accesses import TRANSPOSED_BYTES
from .frame import Frame, Stream, frame_of, natural_dimensions
from .legality import LARGEST_WINDOW, is_legal, may_pack, may_vectorize
from .moves import plain_nest, with_block, with_lanes, with_order, with_pack, with_tile
from .plans import WHOLE, Job, Nest

# Short axes are unrolled in at most this many copies.
_MOST_CHANNELS = 16
# Independent chains of operations that keep a core's vector units busy.
_CHAINS = 8
_SHAPES_TRIED = 3
# Fewer rows than this do little to repay the pack that they share.
_MANY_ROWS = 256


def starting_nests(job: Job) -> list[Nest]:
    frame = frame_of(job, natural_dimensions(job))
    plain = plain_nest(frame)
    found: list[Nest] = []
    for dimension in (*reversed(frame.spatial), *reversed(frame.reduce)):
        if not may_vectorize(frame, dimension):
            continue
        if dimension in frame.reduce:
            found += _partial_sums(frame, plain, dimension)
        else:
            found += _register_tiles(frame, dimension)
            found += _transpositions(frame, plain, dimension)
            found += _maps(frame, plain, dimension)
    found += _shared_rows(frame)
    found += _with_channels(frame, plain)
    legal = (x for x in dict.fromkeys(found) if is_legal(frame_of(job, x.dimensions), x))
    return list(dict.fromkeys([*legal, plain]))


def _unrolled(frame: Frame, nest: Nest, dimensions: Sequence[int], most: int) -> Nest:
    """The nest with the innermost of these dimensions unrolled, in at most so many copies."""
    copies = 1
    for n in reversed(dimensions):
        is_whole = not frame.masks[n] & ~(frame.job.static & frame.job.whole)
        if n != nest.vector and is_whole and copies * frame.extents[n] <= most:
            copies *= frame.extents[n]
            nest = with_tile(frame, nest, n, frame.extents[n])
    return nest


def _with_channels(frame: Frame, nest: Nest) -> Iterator[Nest]:
    """The nest as it is, and with its short axes unrolled, so that they share their work."""
    if frame.depth() <= LARGEST_WINDOW:
        yield (unrolled := _unrolled(frame, nest, frame.reduce, LARGEST_WINDOW))
        yield _unrolled(frame, unrolled, frame.spatial, _MOST_CHANNELS)
    else:
        yield _unrolled(frame, nest, frame.spatial, _MOST_CHANNELS)
    yield nest


def _maps(frame: Frame, plain: Nest, vector: int) -> Iterator[Nest]:
    """Each lane owns a result."""
    needed = ceiling(frame.extents[vector], frame.lanes)
    most = max(_CHAINS // len(frame.body.accumulators), 1) if frame.depth() > LARGEST_WINDOW else 4
    is_last = vector == frame.spatial[-1]
    for vectors in {balanced(needed, n) for n in ((1, 2, most) if is_last else (1, 2))}:
        yield from _with_channels(frame, with_lanes(frame, plain, vector, vectors))
    if frame.depth() > LARGEST_WINDOW and frame.machine.core.shifts_vectors:
        taps = frame.reduce[-1]
        if any(x.strides[vector] == 1 and x.strides[taps] in (1, -1) for x in frame.reads):
            # Neighbouring taps of a long window are cut from the same loads.
            nest = with_lanes(frame, plain, vector, balanced(needed, min(most, 4)))
            yield with_tile(frame, nest, taps, balanced(frame.extents[taps], 7))
    if frame.depth() > LARGEST_WINDOW and needed > most:
        # Walking down a narrow column defeats the prefetchers; take a few long rows at a time.
        nest = _outside(frame, with_lanes(frame, plain, vector, most), frame.spatial)
        row = int(frame.machine.memories[0].capacity) // (2 * frame.body.itemsize)
        nest = with_block(frame, with_block(frame, nest, vector, row), frame.reduce[-1], 8)
        yield _outside(frame, nest, frame.reduce[:-1])


def _shared_rows(frame: Frame) -> Iterator[Nest]:
    """Neighbouring rows of a window read the same rows of its input, so several run at once."""
    if not frame.spatial or frame.depth() > LARGEST_WINDOW:
        return
    *outer, last = axes = frame.dimensions[place := frame.spatial[-1]]
    if outer:
        parts = (*frame.dimensions[:place], axes[:-1], (last,), *frame.dimensions[place + 1 :])
        frame, place = frame_of(frame.job, parts), place + 1
    row = frame.dimensions[place - 1][-1]
    indices = (x for stream in frame.reads for x in stream.window.indices if row in dict(x.scales))
    if place and may_vectorize(frame, place) and any(x.taps * len(x.scales) > 1 for x in indices):
        nest = with_tile(frame, with_lanes(frame, plain_nest(frame), place, 1), place - 1, 4)
        yield _unrolled(frame, nest, frame.reduce, LARGEST_WINDOW)


def _outside(frame: Frame, nest: Nest, dimensions: Sequence[int]) -> Nest:
    """The nest with all the loops of these dimensions among its blocks."""
    for n in dimensions:
        nest = with_block(frame, nest, n, nest.tiles.steps[n])
    return nest


def _partial_sums(frame: Frame, plain: Nest, vector: int) -> Iterator[Nest]:
    """Each lane keeps a partial result, for a few results at once."""
    plain = plain._replace(
        tiles=with_order(frame, plain.tiles, sorted(plain.tiles.order, key=vector.__eq__))
    )
    longest = max(min(frame.extents[vector] // (4 * frame.lanes), 4), 1)
    for vectors in {1, longest}:
        nest = with_lanes(frame, plain, vector, vectors)
        yield nest
        yield _unrolled(frame, nest, frame.spatial, _MOST_CHANNELS)
        if frame.spatial:
            yield with_tile(
                frame, with_lanes(frame, plain, vector, min(vectors, 2)), frame.spatial[-1], 4
            )
    rows = [n for n in frame.spatial[:-1] if _is_shared_along(frame, frame.spatial[-1], n)]
    if rows:
        # Beside the accumulators, the loads of one side and one of the other stay in registers.
        registers = frame.machine.registers // len(frame.body.accumulators)
        held = max(math.isqrt(max(registers - 1, 0)), 1)
        sides = ((rows[-1], max((registers - 1 - held) // held, 1)), (frame.spatial[-1], held))
        nest = with_lanes(frame, plain, vector, 1)
        for n, count in sides:
            nest = with_tile(frame, nest, n, balanced(frame.extents[n], count))
        yield nest


def _is_shared_along(frame: Frame, moving: int, other: int) -> bool:
    """Whether some read follows one dimension and ignores another."""
    return any(moving in x.used and other not in x.used for x in _operands(frame))


def _operands(frame: Frame) -> list[Stream]:
    return [stream for stream in frame.reads if not stream.window.is_late]


def _transpositions(frame: Frame, plain: Nest, vector: int) -> Iterator[Nest]:
    """Where the lanes cross an access's rows, square blocks of it are turned in registers."""
    memories, line = frame.machine.memories, frame.machine.line_bytes
    for stream in (*frame.reads, frame.write):
        across = [n for n in frame.spatial if stream.strides[n] == 1]
        if abs(stream.strides[vector] or 0) <= 4 or not across:
            continue
        row, itemsize = across[-1], stream.window.itemsize
        others = [n for n in frame.spatial if n not in (row, vector)]
        lanes = with_lanes(frame, _outside(frame, plain, others), vector, 1)
        nest = with_tile(frame, lanes, row, max(TRANSPOSED_BYTES // itemsize, 2))
        yield nest  # each sweep writes a few whole rows
        # Each cache line of the input is used up before the next is fetched.
        order = [*others, vector, row, *frame.reduce]
        blocks = with_order(frame, nest.blocks, [*others, row, vector, *frame.reduce])
        nest = nest._replace(tiles=with_order(frame, nest.tiles, order), blocks=blocks)
        yield with_block(frame, nest, row, max(line // itemsize, frame.lanes))
        pitch = int(abs(stream.strides[vector] or 0)) * itemsize
        is_crowded = math.gcd(pitch, memories[0].way_bytes) >= 8 * line
        is_large = stream.window.tensor_bytes > memories[2].capacity
        is_far = is_crowded or is_large or not (frame.static[row] and frame.static[vector])
        if (operand := stream.window.operand) >= 0 and is_far and not frame.reduce:
            # Through a cached block, memory is read and written in long runs. Its rows are an odd
            # number of vectors apart, so that they fall in different sets.
            side = math.isqrt(int(memories[1].capacity) // (2 * itemsize))
            nest = with_block(
                frame, lanes._replace(blocks=blocks), row, side // 2 // frame.lanes * frame.lanes
            )
            nest = with_block(frame, nest, vector, side)
            if (step := nest.blocks.steps[vector]) != WHOLE and step // frame.lanes % 2 == 0:
                nest = nest._replace(blocks=nest.blocks.with_step(vector, step + frame.lanes))
            yield with_pack(frame, nest, operand)


def _register_tiles(frame: Frame, vector: int) -> Iterator[Nest]:
    """Rows of accumulators share each vector that is loaded, as in a product of matrices."""
    if frame.depth() < 4 or not frame.body.may_accumulate:
        return
    streamed = [x for x in _operands(frame) if vector in x.used]
    rows = [n for n in frame.spatial if not any(n in x.used for x in streamed)]
    if not streamed or not any(n in x.used for x in _operands(frame) for n in rows):
        return
    yield from _Product(frame, vector, rows).nests()
    run = [axis for n in rows for axis in frame.dimensions[n]]
    if len(rows) > 1 and all(frame.job.whole >> axis & 1 for axis in run[1:]):
        # A tile's rows may run on into the next outer index, which leaves fewer of them idle.
        kept = [x for n, x in enumerate(frame.dimensions) if n not in rows[:-1]]
        fused = tuple(tuple(run) if x == frame.dimensions[rows[-1]] else x for x in kept)
        place = fused.index(frame.dimensions[vector])
        yield from _Product(frame_of(frame.job, fused), place, [fused.index(tuple(run))]).nests()


class _Product:
    def __init__(self, frame: Frame, vector: int, rows: Sequence[int]):
        self.frame, self.vector, self.rows = frame, vector, rows
        self.streamed = [x for x in _operands(frame) if vector in x.used]
        self.broadcast = [x for x in _operands(frame) if vector not in x.used]
        followed = [n for n in frame.spatial if n not in rows and n != vector]
        self.batch = [n for n in followed if any(n in x.used for x in self.broadcast)]
        self.columns = [*(n for n in followed if n not in self.batch), vector]
        self.operands = sorted({x.window.operand for x in self.streamed})

    def _shapes(self) -> list[tuple[int, int]]:
        """The numbers of rows and vectors that fill the registers and leave the fewest idle."""
        frame, body = self.frame, self.frame.body
        operations = sum(
            x.instructions.total for x in body.works if not x.is_late and x.operand < 0
        )
        temporaries = 1 if body.is_narrow_product else int(min(max(operations - 1, 0), 4))
        height, width = frame.extents[self.rows[-1]], frame.extents[self.vector]
        steps = {}
        for vectors in range(1, min(ceiling(width, frame.lanes), 6) + 1):
            free = frame.machine.registers - temporaries - vectors * len(self.operands) - 1
            most = min(max(free // (vectors * len(body.accumulators)), 1), 12)
            for rows in {balanced(height, n) for n in range(max(most - 2, 1), most + 1)}:
                loads = vectors * len(self.operands) + rows
                step = max(rows * vectors, loads, 9) + 0.1 * loads + 0.6 * max(rows - 8, 0)
                tiles = ceiling(height, rows) * ceiling(width, vectors * frame.lanes)
                steps[rows, vectors] = step * tiles
        return sorted(steps, key=steps.__getitem__)[:_SHAPES_TRIED]

    def nests(self) -> Iterator[Nest]:
        frame = self.frame
        plain, loops = plain_nest(frame), [*self.batch, *self.rows, *self.columns, *frame.reduce]
        blocks = with_order(
            frame, plain.blocks, [*self.batch, *self.columns, *self.rows, *frame.reduce]
        )
        plain = plain._replace(blocks=blocks, tiles=with_order(frame, plain.tiles, loops))
        is_direct = all(x.strides[self.vector] in (1, -1) for x in self.streamed)
        is_packable = all(x >= 0 and may_pack(frame, x) for x in self.operands)
        for rows, vectors in self._shapes():
            nest = with_lanes(frame, _outside(frame, plain, self.batch), self.vector, vectors)
            nest = self._with_window(with_tile(frame, nest, self.rows[-1], rows))
            if is_direct or not is_packable:
                yield self._blocked(nest)
            if is_packable:
                if frame.body.is_narrow_product:
                    nest = with_tile(frame, nest, frame.reduce[-1], 2)
                for operand in self.operands:
                    nest = with_pack(frame, nest, operand)
                yield (nest := self._blocked(nest))
                # An operand that lies along the rows would be read down its columns.
                for stream in self.broadcast:
                    if stream.strides[self.rows[-1]] == 1 and len(self.rows) == 1:
                        is_ahead = any(frame.has_block_loop(nest, n) for n in self.columns)
                        if stream.window.operand >= 0 and len(frame.reduce) == 1:
                            yield with_pack(frame, nest, stream.window.operand, is_ahead)

    def _with_window(self, nest: Nest) -> Nest:
        """Unroll a window, except along the tile's rows: there the copies would share their loads,
        which then wait in registers that the accumulators need."""
        frame, row = self.frame, self.rows[-1]
        reach = nest.tiles.steps[row]
        apart = [
            n
            for n in frame.reduce[1:]
            if not any(
                0 < abs(x.strides[n] or 0) <= abs(x.strides[row] or 0) * reach for x in frame.reads
            )
        ]
        return nest if frame.body.is_narrow_product else _unrolled(frame, nest, apart, 9)

    def _blocked(self, nest: Nest) -> Nest:
        """A strip of the broadcast rows stays in the first cache, and the panels in the second."""
        frame, tile = self.frame, nest.tiles.steps
        if not (frame.body.is_rectangular and frame.body.may_reassociate):
            return nest
        first, second = (int(memory.capacity) for memory in frame.machine.memories[:2])
        itemsizes = {x.window.operand: x.window.itemsize for x in self.streamed}
        panel = tile[self.vector] * sum(itemsizes.values())
        panels = math.prod(ceiling(frame.extents[n], tile[n]) for n in self.columns)
        if frame.write.strides[self.vector] != 1:
            points = 3 * second // (4 * panel)  # each pass over the result is a transposition
        elif nest.packed or frame.depth() * panel * panels <= second // 2:
            strip = tile[self.rows[-1]] * frame.body.itemsize
            points = min(3 * first // (4 * strip), second // (8 * panel))
        else:
            points = 16  # rows of an operand that is read in place, and hardly reused
        outermost = frame.reduce[0]
        inner = frame.depth() // frame.extents[outermost]
        nest = with_block(frame, nest, outermost, max(points // inner, 1))
        for n in frame.reduce[1:]:
            nest = nest if frame.static[n] else with_block(frame, nest, n, frame.extents[n])
        points = inner * min(nest.blocks.steps[outermost], frame.extents[outermost])
        rows = math.prod(frame.extents[n] for n in self.rows if not frame.is_unknown(n))
        # A pack is made fastest if its source fits beside it.
        share = 3 if nest.blocks.placed and rows < _MANY_ROWS else 2
        widest = max(second // (share * points * panel), 1)
        if any(frame.body.operands[n].is_cold for n in nest.packed_ahead):
            widest = max(widest // 2, 1)  # the next block arrives while this one is in use
        for n in reversed(self.columns):
            nest = with_block(frame, nest, n, max(widest, 1) * tile[n])
            widest //= ceiling(frame.extents[n], tile[n])
        return nest

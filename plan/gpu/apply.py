"""Turning a launch into a schedule, through the public primitives."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ...graph.body import Body, Node
from ...graph.views import View
from ...schedule.binding import thread_from_data
from ...schedule.schedule import Schedule
from ...schedule.stage import Stage
from ...schedule.tensor_cores import WARP
from ..loops import Axis, axes_of, fuse, order, split
from .axes import free_axes, instructions, runs_of
from .jobs import Job
from .plans import ACROSS, DEPTH, DOWN, OUTER, Cut, Launch
from .tiles import padding_of, tile_of

_UNROLLED_INSTRUCTIONS = 256
_UNROLLED_ROUNDS = 4


def apply_launch(schedule: Schedule, job: Job, nodes: Sequence[Node], launch: Launch) -> None:
    if launch.packed:
        _apply_tiles(schedule, job, nodes[0], launch)
    else:
        _apply_teams(schedule, job, nodes, launch)


def _bind(stage: Stage, axis: Axis, tag: str, width: int | None = None) -> None:
    stage.bind(axis.leaf, thread_from_data(tag, width))


def _loops(view: View, axes: Sequence[int]) -> list[Axis]:
    return axes_of(view, [view.axes[axis] for axis in axes])


def _flattened(stage: Stage, axes: Sequence[Axis]) -> Axis:
    """One loop for all of `axes`, even if there are none."""
    if axes:
        return fuse(stage, axes)
    unit = stage.fuse()
    return Axis(unit, unit, 1, True)


def merged_loops(view: View, body: Body, axes: Sequence[int]) -> list[Axis]:
    """A loop for each contiguous run of the axes, inside those that have a single iteration."""
    runs = runs_of(body, axes)
    long = [axis for run in runs for axis in run]
    order(view.stage, _loops(view, [*(axis for axis in axes if axis not in long), *long]))
    return [fuse(view.stage, _loops(view, run)) for run in runs]


def _with_lanes(stage: Stage, loops: Sequence[Axis], lanes: int) -> tuple[Axis, list[Axis]]:
    """The lanes come off before the loops are fused, so that no vector spans two rows."""
    if lanes == 1 or (loops[-1].static and loops[-1].extent < lanes):
        return _flattened(stage, loops), []
    last, lane = split(stage, loops[-1], lanes)
    stage.vectorize(lane.leaf)
    return fuse(stage, [*loops[:-1], last]), [lane]


def _apply_teams(schedule: Schedule, job: Job, nodes: Sequence[Node], launch: Launch) -> None:
    """A team of threads has a row. Producers are computed there, and stay in its registers."""
    host, body, cut = nodes[0].result, job.anchor, launch.cut(ACROSS)
    stage, is_along = host.stage, launch.threads.order[-1] == DEPTH
    tags = ("threadIdx.y", "threadIdx.x") if is_along else ("threadIdx.x", "threadIdx.y")
    others = [axis for axis in free_axes(body) if axis not in job.rows]
    order(stage, _loops(host, [*job.rows, *others]))
    loops = merged_loops(host, body, job.rows) if job.is_map else _loops(host, job.rows)
    rows, lanes = _with_lanes(stage, loops, cut.run)
    blocks, row = split(stage, rows, cut.threads)
    if cut.rounds > 1:
        blocks, rounds = split(stage, blocks, cut.rounds)
        order(stage, [blocks, row, rounds, *lanes])
        stage.unroll(rounds.leaf)
    _bind(stage, blocks, "blockIdx.x")
    _bind(stage, row, tags[0])
    for node, dimensions in zip(nodes, job.teamed, strict=True):
        for view in (x for x in (node.epilogue, node.view) if x is not None and x is not host):
            view.stage.compute_at(stage, row.leaf)
            view.stage.set_scope("local")
        _share_row(node, dimensions[DEPTH], launch, tags[1])
    is_plain = body.is_rectangular and body.may_accumulate and not body.in_scan
    if host.reduce and is_plain and len(nodes) == 1:
        schedule.cache_write(host.tensor, "local", at=row.leaf)


def _share_row(node: Node, axes: Sequence[int], launch: Launch, tag: str) -> None:
    """The threads of a team take the runs of a row in turn."""
    stage, (_, size, run) = node.view.stage, launch.cut(DEPTH)
    loops = merged_loops(node.view, node.body, axes)
    if not loops or (size * run == 1 and not launch.unrolls):
        return
    rounds, lanes = _with_lanes(stage, loops, run)
    if size > 1:
        rounds, thread = split(stage, rounds, size)
        order(stage, [thread, rounds, *lanes])
        _bind(stage, thread, tag, size)
    if launch.unrolls and rounds.extent > 1:  # several loads are then in flight
        spare = min(_UNROLLED_INSTRUCTIONS // (instructions(node.body) * run), _UNROLLED_ROUNDS)
        is_short = rounds.static and rounds.extent <= _UNROLLED_ROUNDS + spare
        stage.unroll((rounds if is_short else split(stage, rounds, _UNROLLED_ROUNDS)[1]).leaf)


def _apply_tiles(schedule: Schedule, job: Job, node: Node, launch: Launch) -> None:
    """For each tile of the result a block, which goes through the depth a tile at a time.

    Since each dimension's axes are fused, a convolution is a product whose tiles are gathered as
    they are fetched. Tiles are padded with zeros, so a ragged edge needs a guard only when it is
    fetched and written back.
    """
    view, stage = node.view, node.view.stage
    loops = [_loops(view, axes) for axes in launch.dimensions]
    order(stage, [axis for own in loops for axis in own])
    outer: dict[int, Axis] = {}
    inner: dict[int, Axis] = {}
    for n in (DOWN, ACROSS, DEPTH) if launch.is_product else (DOWN, ACROSS):
        outer[n], inner[n] = _split_exactly(stage, fuse(stage, loops[n]), launch.blocks.steps[n])
    order(stage, [*outer.values(), *inner.values()])
    widths = [WARP] * bool(launch.precision) + [launch.cut(n).threads for n in (ACROSS, DOWN)]
    block = {f"threadIdx.{name}": width for name, width in zip("xyz", widths, strict=False)}
    # A pack takes its read out of the expression, so later reads of that tensor go first.
    for operand in sorted(launch.packed, key=lambda n: -node.operands[n][1]):
        _fetch(schedule, job, node, launch, operand, [*outer.values()][-1], inner, block)
    _bind(stage, fuse(stage, [*loops[OUTER], outer[DOWN], outer[ACROSS]]), "blockIdx.x")
    threads: list[Axis] = []
    parts: dict[int, list[Axis]] = {}
    for n, tag in zip((DOWN, ACROSS), reversed(block), strict=False):
        thread, parts[n] = _divided(stage, inner[n], launch.cut(n))
        _bind(stage, thread, tag, block[tag])
        threads.append(thread)
    depth = [outer[DEPTH], inner[DEPTH]] if launch.is_product else []
    if launch.precision:
        order(stage, [*threads, depth[0], *parts[DOWN], *parts[ACROSS], depth[1]])
        keywords = {"tf32": True} if launch.precision == "tf32" else {}
        rows, columns = parts[DOWN][0].leaf, parts[ACROSS][0].leaf
        stage.unroll(stage.use_tensor_cores(rows, columns, depth[1].leaf, **keywords))
    else:
        depth[1:] = split(stage, depth[1], launch.cut(DEPTH).run) if depth else ()
        order(stage, [*threads, *depth, *parts[DOWN], *parts[ACROSS]])
        if launch.cut(ACROSS).run > 1:
            stage.vectorize(parts[ACROSS].pop().leaf)
        for axis in (*depth[1 if launch.unrolls else 2 :], *parts[DOWN], *parts[ACROSS]):
            stage.unroll(axis.leaf)
    if launch.is_product:
        epilogue = {} if node.epilogue is None else {"epilogue": node.epilogue.tensor}
        schedule.cache_write(view.tensor, "local", at=threads[-1].leaf, **epilogue)


def _split_exactly(stage: Stage, axis: Axis, factor: int) -> tuple[Axis, Axis]:
    """A tile keeps its size where the tensor is smaller, so that it divides among the threads."""
    if not axis.static or axis.extent >= factor:
        return split(stage, axis, factor)
    outer, inner = stage.split(axis.leaf, factor, tail="round_up")
    return Axis(outer, axis.root, 1, True, False), Axis(inner, axis.root, factor, True, False)


def _divided(stage: Stage, side: Axis, cut: Cut) -> tuple[Axis, list[Axis]]:
    """The loop over the threads along one side of a tile, and the loops of each thread."""
    own: list[Axis] = []
    if cut.run > 1:
        side, run = split(stage, side, cut.run)
        own = [run]
    if cut.rounds > 1:
        rounds, side = split(stage, side, cut.threads)
        own = [rounds, *own]
    return side, own


def _fetch(
    schedule: Schedule,
    job: Job,
    node: Node,
    launch: Launch,
    operand: int,
    at: Axis,
    sides: Mapping[int, Axis],
    block: Mapping[str, int],
) -> None:
    """All the threads of a block fetch an operand's tile, in each iteration of `at`."""
    tile, threads = tile_of(job.gpu, node.body, launch.dimensions, operand), launch.block_threads
    tensor, access = node.operands[operand]
    # A pack takes the order that its reader's loops have as it is made.
    order(node.view.stage, [sides[tile.outer], sides[tile.inner]])
    stage = schedule[node.view.stage.pack(tensor, at.leaf, access=access)]
    stage.set_scope("shared")
    rows, row = (
        Axis(own, own, sides[n].extent, True)
        for own, n in zip(stage.op.axis[-2:], (tile.outer, tile.inner), strict=True)
    )
    if padding := padding_of(job.gpu, launch, tile):
        stage.storage_align(rows.leaf, row.extent + padding, 0)
    lanes = math.gcd(tile.lanes, row.extent, max(tile.elements(launch) // threads, 1))
    rounds, rest = split(stage, _with_lanes(stage, [rows, row], lanes)[0], threads)
    stage.unroll(rounds.leaf)
    *faster, slowest = block
    for tag in faster:
        rest, part = split(stage, rest, block[tag])
        _bind(stage, part, tag, block[tag])
    _bind(stage, rest, slowest, block[slowest])
    if launch.copies > 1:
        stage.double_buffer(launch.copies)

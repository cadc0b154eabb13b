"""Prefetch the next tile of a fused kernel while the stages of this one compute.

Such a kernel uses memory in bursts: its first stage waits for the inputs, and its last for the
lines that it writes. With the requests spread over all the stages, it takes the longer of its
computation and its transfers in place of their sum.

Requires explicit vectors and flat indices. Adds only prefetches, so a wrong estimate costs time
and nothing else. A loop that the schedule prefetches for is left alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..ir.arith.affine import Affine, affine
from ..ir.buffer import Buffer
from ..ir.dtype import INDEX
from ..ir.expr import ONE, Const, Load, operator_of
from ..ir.operators import binary
from ..ir.semantics import APPROXIMATE
from ..ir.statement import (
    Block,
    For,
    Function,
    Prefetch,
    Statement,
    Store,
    all_expressions,
    block,
    buffers_used,
    map_children,
    walk,
)
from ..ir.target import Target
from ..ir.traverse import post_order, substitute
from .new_regions import Region, new_regions
from .prefetch_streams import is_large
from .sampled_loops import NotSampled, Points, Stretch, has_loop, stretches

_FEWEST_ITERATIONS = 4
_FEWEST_LINES = 8
_MOST_REGIONS = 16
_MOST_PLANES = 4
_DISTANCE_BYTES = 4096
# Stands for each symbolic size. A loop over all of it is too long to be sampled.
_SAMPLE_SIZE = 1 << 16
# With more instructions than this for each line, there is little waiting to hide.
_MOST_WORK_PER_LINE = 100
# A request in every iteration would slow a shorter loop, unless most ask for a new line.
_LEAST_WORK_PER_REQUEST = 16
_SMALLEST_SHARE = 1 / 32
_GATHER_WORK = 2  # for each lane
_SLOW_OPERATORS = dict.fromkeys((*APPROXIMATE, "div", "sqrt"), 12)


class _Host(NamedTuple):
    """An innermost loop that can carry requests."""

    part: Stretch
    work: int  # the instructions of one iteration

    @property
    def total(self) -> int:
        return self.work * self.part.points.count


def overlap_transfers(function: Function, target: Target) -> Function:
    def visit(statement: Statement, around: tuple[For, ...]) -> Statement:
        if not isinstance(statement, For):
            return map_children(statement, lambda child: visit(child, around))
        nest = (*around, statement)
        result = map_children(statement, lambda child: visit(child, nest))
        if result is not statement or not _is_fused(statement):
            return result
        try:
            return _with_requests(statement, _requests(nest, sizes, target))
        except NotSampled:
            return statement

    if target.architecture != "x86_64":
        return function
    shapes = ((*x.shape[:1], *x.strides) for x in function.parameters if isinstance(x, Buffer))
    size = np.array([_SAMPLE_SIZE])
    sizes = Points({var: size for shape in shapes for each in shape for var in each.variables})
    return function.with_body(visit(function.body, ()))


def _is_fused(loop: For) -> bool:
    """Whether it has inner loops for several tensors, and no prefetches yet."""
    inner = list(walk(loop.body))
    loops = [each for each in inner if isinstance(each, For) and not has_loop(each.body)]
    written = {x.buffer for each in loops for x in walk(each) if isinstance(x, Store)}
    has_stages = len(loops) > 1 and len(written) > 1
    return has_stages and not any(isinstance(each, Prefetch) for each in inner)


def _requests(nest: Sequence[For], sizes: Points, target: Target) -> dict[For, list[Prefetch]]:
    """The prefetches for each innermost loop in the last of `nest`."""
    var, line = nest[-1].var, target.cache_line_bytes
    scratch = {x for each in walk(nest[0]) if isinstance(each, Block) for x in each.buffers}
    point, parts = _typical_iteration(nest, sizes)
    found = new_regions(parts, var, point, line, lambda x: x not in scratch and _is_far(x))
    # What an outer loop sweeps again and again was tiled to stay in the cache.
    regions = [x for x in found if all(loop.var in x.start.variables for loop in nest)]
    lines = sum(_lines_per_row(each, line) * each.rows for each in regions)
    if not _FEWEST_LINES <= lines <= _most_lines(regions, target) or len(regions) > _MOST_REGIONS:
        return {}
    hosts = _hosts(parts, lines, target)
    needed_early = {buffer for host in hosts[:-1] for buffer in buffers_used(host.part.body)}

    def ahead(region: Region) -> Region:
        # The last stage's lines are still in time if they are fetched in its own iteration.
        is_late = region.is_written and region.buffer not in needed_early
        distance = -(-_DISTANCE_BYTES // (lines * line)) - is_late
        return replace(region, start=substitute(region.start, {var: var + distance}))

    requests: dict[For, list[Prefetch]] = {}
    for group in _side_by_side([ahead(each) for each in regions], hosts, line):
        for host, region, share in _shares(hosts, group, line):
            added = _spread(host.part, region, share, line)
            requests.setdefault(host.part.levels[-1].loop, []).extend(added)
    return requests


def _is_far(buffer: Buffer) -> bool:
    """A symbolic number of rows is taken to be large. Symbolic rows have no constant distance."""
    symbolic = [not isinstance(each, Const) for each in buffer.shape]
    return not any(symbolic[1:]) and (any(symbolic) or is_large(buffer))


def _most_lines(regions: Sequence[Region], target: Target) -> int:
    """Requests gain nothing unless the lines stay in a nearer cache than they come from."""
    first, second, _ = target.cache_bytes
    sizes = {each.buffer: math.prod(each.buffer.shape, start=ONE) for each in regions}
    total = sum(int(n) * x.dtype.itemsize for x, n in sizes.items() if isinstance(n, Const))
    # The other half holds the scratch and this tile's inputs.
    return (second if total > second else first) // 2 // target.cache_line_bytes


def _typical_iteration(nest: Sequence[For], sizes: Points) -> tuple[Points, list[Stretch]]:
    """An iteration away from the edges. Of two neighbouring tiles, at most one is ragged."""
    samples = []
    for shift in (1, 0):
        point = sizes
        for loop in nest:
            start, stop = point.evaluate(loop.start), point.evaluate(loop.stop)
            value = np.minimum(start + (stop - start - 1) // 3 + shift, stop - 1)
            point = point.binding(loop.var, value)
        if stop[0] - start[0] >= _FEWEST_ITERATIONS:
            samples.append((point, list(stretches(nest[-1].body, point))))
    if not samples:
        raise NotSampled
    return max(samples, key=lambda each: sum(part.points.count for part in each[1]))


def _hosts(parts: Sequence[Stretch], lines: int, target: Target) -> list[_Host]:
    """The loops that are worth giving a share of so many lines."""
    hosts = [_Host(each, _work(each.body, target)) for each in parts if each.is_whole_loop]
    work = sum(each.total for each in hosts)
    if work > lines * _MOST_WORK_PER_LINE:
        return []
    least = min(_LEAST_WORK_PER_REQUEST, work / lines / 2)
    return [each for each in hosts if each.work >= least and each.total >= work * _SMALLEST_SHARE]


def _work(body: Statement, target: Target) -> int:
    """Roughly how many instructions straight code takes."""
    work = 1
    nodes = post_order(all_expressions(body), lambda node: operator_of(node) != "ramp")
    stored = [each.value for each in walk(body) if isinstance(each, Store)]
    for node in (*nodes, *stored):
        operator = operator_of(node)
        if node.operands and operator not in ("ramp", "broadcast", "extract"):
            registers = -(-node.dtype.lanes * node.dtype.itemsize // target.vector_bytes)
            work += registers * _SLOW_OPERATORS.get(operator or "", 1)
        if isinstance(node, Load) and operator_of(node.indices[0]) != "ramp":
            work += _GATHER_WORK * (node.dtype.lanes - 1)
    return work


def _lines_per_row(region: Region, line: int) -> int:
    """A row may straddle one more line, unless the next iteration goes on from there."""
    size = region.length * region.buffer.dtype.itemsize
    return -(-size // line) + (abs(region.step) != region.length)


def _side_by_side(
    regions: Sequence[Region], hosts: Sequence[_Host], line: int
) -> Iterator[list[Region]]:
    """Groups of regions. The groups are fetched together, and each one's members in turn.

    Several streams move faster than one, and a stage may need all its planes from its start. But
    each stream costs a request in every iteration, so short ones are put end to end.
    """
    iterations = sum(each.part.points.count for each in hosts)
    short: list[Region] = []
    for region in regions:
        if region.rows > _MOST_PLANES or 2 * _lines_per_row(region, line) < iterations:
            short.append(region)
            continue
        for row in range(region.rows):
            yield [replace(region, start=region.start + row * region.pitch, rows=1)]
    for is_written in (False, True):
        yield [each for each in short if each.is_written == is_written]


def _shares(
    hosts: Sequence[_Host], regions: Sequence[Region], line: int
) -> Iterator[tuple[_Host, Region, range]]:
    """The lines of the regions, dealt out in order and in proportion to each loop's work."""
    waiting = [(each, range(_lines_per_row(each, line) * each.rows)) for each in regions]
    for place, host in enumerate(hosts):
        left = sum(len(lines) for _, lines in waiting)
        quota = round(left * host.total / sum(each.total for each in hosts[place:]))
        # Each piece costs an instruction in every iteration, so none is cut very small.
        slack = quota // 4 if place + 1 < len(hosts) else 0
        while waiting and quota > slack:
            region, lines = waiting.pop(0)
            if len(lines) > quota + slack:
                waiting.insert(0, (region, lines[quota:]))
                lines = lines[:quota]
            quota -= len(lines)
            yield host, region, lines


def _spread(part: Stretch, region: Region, lines: range, line: int) -> Iterator[Prefetch]:
    """Requests that cover those lines of the region in the course of the loops around `part`."""
    iteration, iterations = Affine(), 1
    for loop, extent in part.levels:
        iteration = iteration * extent + affine(loop.var) - affine(loop.start)
        iterations *= extent
    elements = line // region.buffer.dtype.itemsize
    row, step = _lines_per_row(region, line) * elements, -(-len(lines) * elements // iterations)
    first_row, last_row = lines[0] * elements // row, lines[-1] * elements // row
    for offset in range(0, step, elements):
        position = iteration * step + (lines[0] * elements + offset)
        rows = Affine(None, first_row)
        if first_row != last_row:
            rows = affine(binary("floordiv", position.to_expr(), Const(INDEX, row)))
        index = affine(region.start) + position + rows * (region.pitch - row)
        yield Prefetch(region.buffer, (index.to_expr(),), region.is_written)


def _with_requests(statement: Statement, requests: Mapping[For, Sequence[Prefetch]]) -> Statement:
    if isinstance(statement, For) and statement in requests:
        return replace(statement, body=block([*requests[statement], statement.body]))
    return map_children(statement, lambda child: _with_requests(child, requests))

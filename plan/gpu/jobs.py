"""Which kernels a GPU can run, and the launches that each takes.

Blocks cannot wait for one another, so stages share a launch only row by row: each producer has one
element for each position of some of the anchor's axes. A team of threads reduces a row, all of
them get the result, and the same team then writes the row, as in a softmax.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

from ...graph.body import Body
from ...graph.footprint import Reach
from ...graph.kernels import Kernel, Member
from ..frame import Dimensions
from .axes import (
    aligned_lanes,
    extent_of,
    free_axes,
    is_static,
    long_axes,
    may_share_terms,
    reduce_axes,
    runs_of,
    terms_of,
)
from .machine import Gpu
from .plans import ACROSS, DEPTH, Launch

_MOST_MEMBERS = 17


@dataclass(frozen=True, eq=False)
class Job:
    """What a launch is planned for. `rows` are the anchor's axes that any threads may share."""

    gpu: Gpu
    members: tuple[Member, ...]
    rows: tuple[int, ...]

    @property
    def anchor(self) -> Body:
        return self.members[0].body

    @cached_property
    def teamed(self) -> list[Dimensions]:
        """Each member's dimensions, if nothing is fetched into shared memory."""
        found: list[Dimensions] = []
        for member in self.members:
            body, follows = member.body, {x.axis: n for n, x in enumerate(member.reaches) if x}
            rows = tuple(follows[axis] for axis in self.rows) if found else self.rows
            row = terms_of(body) if may_share_terms(body) else ()
            if not found and len(self.members) > 1 and not row:
                row = tuple(axis for axis in free_axes(body) if axis not in rows)
            found.append(((), (), rows, row))
        return found

    def dimensions(self, launch: Launch) -> list[Dimensions]:
        return [launch.dimensions] if launch.packed else self.teamed

    @cached_property
    def length(self) -> int:
        """Of the longest row."""
        pairs = zip(self.members, self.teamed, strict=True)
        return max(extent_of(member.body, own[DEPTH]) for member, own in pairs)

    @cached_property
    def leader(self) -> Body:
        """The member with the longest reduction, whose reads decide how teams are laid out."""
        bodies = (member.body for member in self.members)
        return max(bodies, key=lambda body: extent_of(body, reduce_axes(body)))

    @property
    def is_map(self) -> bool:
        return len(self.members) == 1 and not (reduce_axes(self.anchor) or self.anchor.is_scatter)

    @cached_property
    def lanes(self) -> int:
        """The most elements in one access: along ACROSS for a map, and otherwise along DEPTH."""
        gpu, body = self.gpu, self.leader
        if self.is_map:
            runs = runs_of(body, self.teamed[0][ACROSS])
            return aligned_lanes(gpu, body, (body.write, *body.reads), runs)
        row, windows = terms_of(body), body.reads
        if not row:  # nothing reduces, so the anchor leads
            row, windows = self.teamed[0][DEPTH], (body.write, *body.reads)
        if self.length == 1 or extent_of(body, row) < gpu.warp:
            return 1
        rows = [[x] for x in free_axes(body) if body.extents[x] > 1 and x not in row]
        return aligned_lanes(gpu, body, windows, [*rows, *runs_of(body, row)])

    @property
    def most_teamed_threads(self) -> int:
        """Without warps to exchange registers, each thread's result goes through shared memory."""
        results = sum(sum(member.body.accumulators) for member in self.members)
        return min(self.gpu.shared_bytes // max(2 * results, 1), self.gpu.most_threads)


def _independent_axes(gpu: Gpu, body: Body) -> tuple[int, ...]:
    if not body.is_scatter:
        return free_axes(body)
    sizes = {body.write.itemsize, *body.accumulators}
    is_atomic = sizes.issubset(gpu.atomic_itemsizes) and not body.has_vector_dtypes
    ordered = body.ordered & ~body.commuting if is_atomic else body.ordered
    return tuple(x for x in range(body.spatial) if body.is_rectangular and not ordered >> x & 1)


def _shared_rows(kernel: Kernel) -> tuple[int, ...] | None:
    """The anchor's axes along which the producers lie, if each has one element for each row."""
    anchor, *producers = kernel.members
    if len(kernel.members) > _MOST_MEMBERS or kernel.step is not None:
        return None
    made = {member.tensors[-1] for member in producers}
    for member in kernel.members:
        body = member.body
        if body.in_scan or (reduce_axes(body) and not may_share_terms(body)):
            return None
        # A reach holds in the interior alone.
        if any(x.is_bordered for x in body.reads if member.tensors[x.tensor] in made):
            return None
    rows = tuple(kernel.tiled)
    wanted = {Reach(axis, 1, 0, 0) for axis in rows}
    for body, _, reaches, *_ in producers:
        own = [reaches[axis] for axis in long_axes(body, range(body.spatial))]
        if len(own) != len(rows) or set(own) != wanted:
            return None
    has_columns = len(long_axes(anchor.body, range(anchor.body.spatial))) > len(rows)
    return None if has_columns and reduce_axes(anchor.body) else rows


@lru_cache(maxsize=1024)
def jobs_of(gpu: Gpu, kernel: Kernel) -> tuple[Job, ...]:
    """No job at all, if the members cannot run together."""
    if len(kernel.members) == 1 or kernel.members[0].body.in_scan:
        return tuple(Job(gpu, (x,), _independent_axes(gpu, x.body)) for x in kernel.members)
    rows = _shared_rows(kernel)
    if rows is None:
        return ()
    # A row whose length is symbolic may be far longer than its estimate, so a few will not do.
    anchor = kernel.members[0].body
    is_unbounded = is_static(anchor, rows) and not is_static(anchor, range(anchor.spatial))
    are_few = 2 * extent_of(anchor, rows) < gpu.multiprocessors
    return () if is_unbounded and are_few else (Job(gpu, kernel.members, rows),)

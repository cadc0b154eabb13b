"""The part of its states that a scan computes, and the rows of them that it stores.

Guarantees that no stage of the step reads a state outside that part, and that a row in a ring is
overwritten only after its last read.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ...ir.definition import Definition
from ...ir.expr import ONE, ZERO, Const, Expr, index_constant
from ...ir.indexing import to_index
from ...ir.operation import ScanOp
from ...ir.operators import binary
from ...ir.target import Target
from ...ir.tensor import Tensor
from ...schedule.relations import Split, find_leaves, split_axis
from ...schedule.scans import CellStage, StepReads, StoredRows
from ...schedule.skewing import Skew, find_skew
from .bands import add_band_loops, band_of, needed_by_bands
from .graph import Node
from .nest import Nest
from .spans import Span, whole_span
from .storage import Storage

_LEAST_PADDED_LINES = 4
_MOST_UNROLLED_STEPS, _MOST_UNROLLED_STAGES = 4, 4


def _all_reads(node: Node) -> Definition:
    assert node.definition is not None
    extra = node.epilogue.values if node.epilogue else ()
    return replace(node.definition, values=(*node.definition.values, *extra))


def _cell_stages(scan: Node) -> list[CellStage]:
    stages = []
    for node in scan.cell:
        outermost = node
        while outermost.parent is not scan:
            assert outermost.parent is not None
            outermost = outermost.parent
        repeats = any(isinstance(x, Split) and x.tail == "shift" for x in node.stage.relations)
        reads = op if isinstance(op := node.stage.op, ScanOp) else _all_reads(node)
        stages.append(CellStage(node.outputs, reads, outermost.turn, repeats))
    return stages


def _fuses_last_axis(node: Node) -> bool:
    leaves = find_leaves(node.stage.relations, node.stage.leaf_iter_vars)
    axes = node.stage.op.axis
    return any(leaves[axis] & leaves[axes[-1]] for axis in axes[:-1])


def _in_whole_lines(span: Span, line: int) -> Span:
    """A ring stays in the caches, where a vector that straddles two lines costs twice as much."""
    if not isinstance(span.size, Const) or int(span.size) < _LEAST_PADDED_LINES * line:
        return span
    return replace(span, size=index_constant(int(span.size) + -int(span.size) % line))


class ScanStorage:
    def __init__(self, scan: Node, arguments: Collection[Tensor]):
        assert isinstance(scan.stage.op, ScanOp)
        self.scan, self.op = scan, scan.stage.op
        self.step = StepReads(self.op, _cell_stages(scan))
        self.rows = {x: self._live_rows(x) for x in scan.outputs if x not in arguments}
        self.skew: Skew | None = None
        # What an attached scan computes along each dimension that it does not compute whole.
        self.box: Mapping[int, Span] = {}

    def cut(self, whole: Sequence[Span]) -> list[Span]:
        """The part of a state, an init or an update that is computed."""
        return [self.box.get(place, span) for place, span in enumerate(whole)]

    def row(self, time: Nest) -> Expr:
        """The row that one iteration of the scan's loops writes."""
        return self.op.row(time.values[time.domain[0].var])

    def updated(self, node: Node, time: Nest, whole: Sequence[Span]) -> list[Span]:
        """The part of an update that one iteration of the scan's loops computes."""
        row, spans = self.row(time), self.cut(whole)
        spans[self.op.dimension] = Span(row, ONE, ONE, row, ONE)
        if self.skew is not None:
            update = next(each for each in node.outputs if each in self.skew.lags)
            start, rows = band_of(time, self.skew, update)
            spans[1] = Span(start, rows, rows, start, rows)
        return spans

    def first_rows(self, whole: Sequence[Span]) -> list[Span]:
        """The part of an init that is computed. A symbolic state may have fewer rows than it."""
        spans, op = self.cut(whole), self.op
        start = ZERO - op.first_given_row
        spans[op.dimension] = replace(spans[op.dimension], limits=(start, start + op.rows))
        return spans

    def given(self, result: Storage) -> Storage:
        """Where an init lies in the storage of its result."""
        op = self.op
        if not (op.dimension or op.reverse):
            return result
        places = range(len(result.spans))
        return result.shifted([op.first_given_row if n == op.dimension else ZERO for n in places])

    def confine(self, node: Node, time: Nest, spans: Sequence[Span]) -> list[Span]:
        """The spans of another stage of the step, limited to what the box or the band needs.

        Its own box may be larger, as at the ragged end of a split, and would then read the
        state where it is not stored, or not yet written.
        """
        confined = list(spans)
        for place, offsets in enumerate(self.step.needs[node.outputs[0]]):
            if offsets is not None and offsets.dimension in self.box:
                box = self.box[offsets.dimension]
                start, stop = box.origin, box.origin + box.count
                if box.limits is not None:
                    start = binary("max", start, box.limits[0])
                    stop = binary("min", stop, box.limits[1])
                limits = start + offsets.low, stop + offsets.high
                confined[place] = replace(spans[place], limits=limits)
            elif offsets is not None and offsets.dimension == 1 and self.skew is not None:
                confined[place] = replace(
                    spans[place], limits=needed_by_bands(node, place, time, self.skew)
                )
        return confined

    def stored(self, result: Tensor, target: Target) -> list[Span]:
        """The scratch storage of a result that is not an argument."""
        spans, time = [whole_span(to_index(extent)) for extent in result.shape], self.op.dimension
        if not self.scan.is_stored_whole:
            spans = self.cut(spans)
        if (rows := self.rows[result]) is not None:
            size = sum((series.size for series in rows.kept), index_constant(rows.ring))
            spans[time] = replace(spans[time], size=size, folded=True, kept=rows.kept)
            if (
                time < len(spans) - 1
                and not target.is_gpu
                and not any(map(_fuses_last_axis, self.scan.cell))
            ):
                line = target.cache_line_bytes // (result.dtype.itemsize * result.dtype.lanes)
                spans[-1] = _in_whole_lines(spans[-1], max(line, 1))
        return spans

    def shape_loops(self, target: Target) -> None:
        """Split the loop over time for the scan's skew, or else for its rings."""
        if self.scan.stage.loops.bands is None:
            self._unroll_small_rings(target)
            return
        for in_place in (True, False):
            self.rows = {x: self._live_rows(x, in_place) for x in self.rows}
            rings = [rows.ring if (rows := self.rows.get(x)) else None for x in self.scan.outputs]
            if (skew := find_skew(self.op, self.step.cell, rings)) is not None:
                break
        self.skew = add_band_loops(self.scan, skew, is_cut=1 in self.box)

    def _unroll_small_rings(self, target: Target) -> None:
        """Give each row of a ring a fixed place, so that a small one can live in registers."""
        scan, stage = self.scan, self.scan.stage
        if (
            any(node.result.storage.slides for node in scan.attached)
            or stage.relations
            or stage.loops.kinds
            or len(scan.cell) > _MOST_UNROLLED_STAGES
            or self.op.nested_scans
        ):
            return
        steps, size = 1, 0
        for result, rows in self.rows.items():
            if rows is not None:
                elements = math.prod((span.size for span in self.stored(result, target)), start=ONE)
                if not isinstance(elements, Const):
                    return
                steps = math.lcm(steps, rows.ring)
                size += int(elements) * result.dtype.itemsize * result.dtype.lanes
        if (
            1 < steps <= _MOST_UNROLLED_STEPS
            and size <= target.vector_registers * target.vector_bytes
        ):
            split = split_axis(self.op.scan_axis, index_constant(steps))
            loops = replace(stage.loops, kinds={split.inner: ("unrolled", None)})
            scan.stage = replace(stage.with_relation(split), loops=loops)
            for node in scan.attached:
                node.level += 1

    def _live_rows(self, result: Tensor, in_place: bool = True) -> StoredRows | None:
        scan, place = self.scan, result.value_index
        init = next(x for x in scan.producers if self.op.init[place] in set(x.outputs))
        readers = [x for x in scan.consumers if result in set(x.inputs())]
        # An init is read where it lies in the state, and an intrinsic needs rows at a fixed stride.
        if init.consumers != [scan] or any(
            node.definition is None or node.stage.loops.tensorization is not None
            for node in (init, *scan.cell, *readers)
        ):
            return None
        return self.step.stored_rows(result, map(_all_reads, readers), in_place)

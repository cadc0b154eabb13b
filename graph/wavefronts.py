"""Which recurrences run with one row in each lane, and how many rows at a time.

A scan along the last dimension is otherwise one chain of dependent instructions after another.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

from ..ir.arith.affine import constant_difference
from ..ir.definition import Definition
from ..ir.expr import TensorLoad
from ..ir.operation import ComputeOp, IterateOp, PlaceholderOp, ScanOp, ScatterOp, tensors_read
from ..ir.tensor import Tensor, spatial_axis
from ..ir.traverse import post_order
from ..lower.wavefronts.describe import Part, describe_loop, describe_scan
from ..lower.wavefronts.staging import with_staged_inputs
from ..lower.wavefronts.tables import NoTableError, Table, is_short
from ..schedule.scans import rows_read
from ..schedule.stage import Stage
from .context import Context
from .instructions import instructions_of
from .sizes import ceiling

_VECTOR_PORTS, _SCALAR_PORTS = 2, 3
# Cycles for a vector to move by a lane, and the instructions to transpose one.
_SHIFT, _TRANSPOSITION = 3, 8
_STORE_FORWARDING = 4
# A step at the edge of a table tests its lanes, and so takes this many times as long.
_EDGE = 2
_STRIP_CYCLES = 40
_LEAST_PARALLEL_CYCLES = 50_000
# With so many elements after the dimension of the columns, ordinary vectors run along those.
_SHORTEST_VECTOR = 4
_VECTORS = (1, 2, 4)
_LONGEST_RUN_BYTES = 1024


class _Estimate:
    """The cycles of one table, from the instructions and the longest chain of one step."""

    def __init__(self, context: Context, written: Table):
        table, staged = with_staged_inputs(written)
        self.timing, sizes = table.timing(), context.sizes
        self.rows = sizes.estimate(table.rows - table.first_row)
        self.columns = sizes.estimate(table.columns[1] - table.columns[0])
        self.tables = math.prod(map(sizes.estimate, table.batch.values()))
        self.lanes = min(context.target.lanes(each.dtype) for each in table.fields)
        self.registers = context.target.vector_registers
        nodes = post_order(each.value for each in table.fields if each not in staged)
        loads = [x for x in nodes if isinstance(x, TensorLoad) and table.column in x.variables]
        crossing = (x for x in loads if table.row in x.variables)
        gathers = sum(
            bool(self.timing.slope) or table.runs_along_columns(x.operands) for x in crossing
        )
        stored = [x for x in table.outputs if not (is_short(x.rows) or is_short(x.columns))]
        self.tiles = len(staged) + sum(table.runs_along_columns(x.indices) for x in stored)
        self.shifts = len({(read.field, read.back) for read in table.reads.values() if read.back})
        self.scalar = sum(cost.total for x in nodes if (cost := instructions_of(x)[1])) + len(loads)
        self.vector = self.scalar + self.shifts + gathers * self.lanes + self.tiles * _TRANSPOSITION
        self.live = len(table.reads)
        ready: dict[int, float] = {}
        for field in (each for each in table.fields if each not in staged):
            for var, read in table.reads_of(field):
                is_now = not self.timing.age(field, read)
                ready[id(var)] = ready.get(id(read.field.value), 0) if is_now else 0
            for node in post_order([field.value]):
                if waits := [ready[id(x)] for x in node.operands if id(x) in ready]:
                    cost = instructions_of(node)[1]
                    ready[id(node)] = max(waits) + (cost.latency if cost else 0)
        self.chain = max(ready.values(), default=0)

    def plain(self) -> float:
        each = max(self.chain + _STORE_FORWARDING, (self.scalar + self.tiles) / _SCALAR_PORTS)
        return self.tables * self.rows * self.columns * each

    def in_strips(self, rows: int) -> float:
        vectors = ceiling(rows, self.lanes)
        spills = 2 * max(vectors * self.live - self.registers, 0)
        work = (vectors * self.vector + spills) / _VECTOR_PORTS
        step = math.hypot(work, self.chain + _SHIFT * bool(self.shifts))
        steps = self.columns + self.timing.slope * rows * (2 * _EDGE - 1)
        return self.tables * ceiling(self.rows, rows) * (steps * step + _STRIP_CYCLES)

    def options(self) -> dict[int, float]:
        """The cycles for each number of rows, from the cheapest. 0 stands for no wavefront."""
        # Each row of a tile is a stream of its own, and the prefetchers follow only so many.
        most = 2 if self.tiles else _VECTORS[-1]
        heights = {self.lanes * n for n in _VECTORS if n <= most} | {max(self.lanes // 2, 2)}
        heights |= {self.rows} if 1 < self.rows < self.lanes else set()
        cycles = {0: self.plain()} | {rows: self.in_strips(rows) for rows in sorted(heights)}
        return dict(sorted(cycles.items(), key=lambda pair: pair[1]))


def _copy_of(tensor: Tensor) -> Definition:
    axes = [spatial_axis(f"ax{place}", extent) for place, extent in enumerate(tensor.shape)]
    return ComputeOp(tensor.name, axes, [tensor(*axes)]).definition


class _Finder:
    def __init__(self, context: Context):
        self.context, self.schedule = context, context.schedule
        self.scans = [stage for stage in self.schedule.stages if isinstance(stage.op, ScanOp)]

    @cached_property
    def parts(self) -> dict[Stage, Part]:
        parts = {}
        for stage in self.schedule.stages:
            op, outputs = stage.op, stage.origin_op.outputs
            if isinstance(op, ComputeOp | ScatterOp) and not stage.is_inlined:
                definition = op.definition.map(self.context.expanded)
                parts[stage] = Part(outputs, definition, tensors_read(definition.expressions()))
            elif not (stage.is_inlined or isinstance(op, PlaceholderOp)):
                parts[stage] = Part(
                    outputs, op if isinstance(op, ScanOp) else None, op.input_tensors
                )
        return parts

    def _has_lanes(self, scan: ScanOp, rows: int | None = None) -> bool:
        """Whether enough elements follow its time in memory, other than those of the `rows`."""
        shape = self.context.sizes.shape(scan.output(0))
        later = (extent for n, extent in enumerate(shape) if n > scan.dimension and n != rows)
        return math.prod(later) >= _SHORTEST_VECTOR and not self.context.target.is_gpu

    def _of_loop(self, stage: Stage, op: IterateOp) -> tuple[Table, list[Stage]] | None:
        scans = [x.op for x in self.scans if self.context.loops_around(x)[:1] == [op]]
        if not scans or any(isinstance(x, ScanOp) and self._has_lanes(x) for x in scans):
            return None
        inits = {self.schedule[x] for scan in scans if isinstance(scan, ScanOp) for x in scan.init}
        step = [x for x in self.parts if x in inits or op in self.context.loops_around(x)]
        starts, parts = list(map(_copy_of, op.init)), [self.parts[each] for each in step]
        return describe_loop(op, stage.origin_op.outputs, starts, op.update, parts), step

    def _of_scan(self, stage: Stage, op: ScanOp) -> tuple[Table, list[Stage]] | None:
        context, result = self.context, op.output(0)
        shape = context.sizes.shape(result)
        # With time outermost, each step would touch a few elements of each of many long rows.
        is_inner = (
            math.prod(shape[: op.dimension]) > 1
            and math.prod(shape[op.dimension + 1 :]) * result.dtype.itemsize <= _LONGEST_RUN_BYTES
            and not context.target.is_gpu
        )
        may_be_fed = not context.target.is_gpu and any(
            isinstance(x.op, ScanOp) and x.op.dimension == result.ndim - 1 > op.dimension
            for x in self.scans
        )
        if any(self._has_lanes(inner, op.dimension) for inner in op.nested_scans):
            return None
        has_steps = constant_difference(op.rows, op.given_rows) != 0
        if not (has_steps and (op.nested_scans or is_inner or may_be_fed)):
            return None
        loops = context.loops_around(stage)
        parts = {
            x: part._replace(may_join=context.loops_around(x) == loops and self._is_free(x))
            for x, part in self.parts.items()
        }
        kept = {tensor for output in self.schedule.outputs for tensor in output.outputs}
        table, joined = describe_scan(parts[stage], list(parts.values()), kept)
        stages = [x for x, part in parts.items() if any(part is each for each in joined)]
        if not (is_inner or sum(isinstance(x.op, ScanOp) for x in stages) > 1):
            return None
        # A wavefront stores only the last rows, or else all.
        readers = [x.body for x in parts.values() if isinstance(x.body, Definition)]
        read = (rows_read(op, x, readers) for x in stage.origin_op.outputs if x not in kept)
        return None if any(rows and rows.kept for rows in read) else (table, stages)

    def _is_free(self, stage: Stage) -> bool:
        return stage not in self.context.scheduled and stage.origin_op not in self.context.constants

    def found(self, stage: Stage) -> tuple[Table, list[Stage]] | None:
        """The table of a stage, and the stages whose loops a wavefront would replace."""
        try:
            if isinstance(stage.op, IterateOp):
                return self._of_loop(stage, stage.op)
            return self._of_scan(stage, stage.op) if isinstance(stage.op, ScanOp) else None
        except NoTableError:
            return None


def _candidates(
    context: Context, taken: set[Stage]
) -> Iterator[tuple[Stage, list[Stage], dict[int, float]]]:
    """Readers first. Each comes with the stages that it would replace, and with its options."""
    finder = _Finder(context)
    nested = {x for each in finder.scans if isinstance(each.op, ScanOp) for x in each.op.cell}
    for stage in reversed(context.schedule.stages) if finder.scans else ():
        if stage not in taken and stage.op not in nested and (found := finder.found(stage)):
            options = _Estimate(context, found[0]).options()
            if context.target.is_gpu:  # the alternative is a launch for each cell
                options = {1: min(options.values()), 0: options[0]}
            yield stage, found[1], options


def reserve_wavefronts(context: Context) -> set[Stage]:
    """Keep other rewrites off the stages of likely wavefronts. Returns the scans that feed one."""
    feeding: set[Stage] = set()
    for stage, replaced, options in _candidates(context, context.in_blocks):
        if next(iter(options)):
            context.in_blocks.update([stage, *replaced])
            feeding.update(_feeding(stage, replaced))
    return feeding


def _feeding(stage: Stage, replaced: Sequence[Stage]) -> list[Stage]:
    """The scans that run in the wavefront of another, although they are no part of its step."""
    if not isinstance(op := stage.op, ScanOp):
        return []
    return [x for x in replaced if isinstance(x.op, ScanOp) and x.op not in (op, *op.cell)]


def use_wavefronts(context: Context) -> None:
    """Requires that inlining is decided."""
    for stage, replaced, options in _candidates(context, context.scheduled):
        best, *others = options
        if rows := context.pick(stage, "wavefront", best, others):
            cycles = options[rows]
            for each in (stage, *_feeding(stage, replaced)):
                each.wavefront(rows, parallel=cycles >= _LEAST_PARALLEL_CYCLES, hint=True)
            context.scheduled.update([stage, *replaced])
            context.priced[stage] = f"a wavefront of {rows} rows", cycles

"""What a scan's step reads of its states: which dimensions are independent, which rows are live.

Reads are followed backwards from the updates, through the other stages of the cell. An index that
is not within a constant of one of the update's own indices is unknown, which is always safe.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from ..ir.arith.affine import affine, constant_difference
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.interval import Interval, relax
from ..ir.definition import Definition
from ..ir.expr import ONE, ZERO, Const, Expr, TensorLoad, Var, index_constant
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp, ScanOp, ScatterOp
from ..ir.operators import binary
from ..ir.tensor import Tensor
from ..ir.traverse import memory_nodes

if TYPE_CHECKING:
    from .schedule import Schedule

# A longer window is likely to be read in a vector loop, where a ring's modulo means a gather.
_LONGEST_RING = 8
# Finding the place of a row that may be kept costs more than storing a shorter one does.
_SHORTEST_KEPT_ROW = 16
_MOST_KEPT_SERIES = 8
# Each scan asks this of those inside it, which would take time exponential in the depth.
_independent: WeakKeyDictionary[ScanOp, list[int]] = WeakKeyDictionary()


class Offsets(NamedTuple):
    """An index that is the update's own along `dimension`, plus `low` to `high`."""

    dimension: int
    low: int
    high: int


# For each dimension of a tensor, what one element of an update needs. None is unknown.
Reach = tuple[Offsets | None, ...]


class Series(NamedTuple):
    """So many rows, `stride` apart."""

    first: Expr
    stride: int
    size: Expr


class StoredRows(NamedTuple):
    """The rows of a state that are `kept` have places of their own, and the others share a ring."""

    ring: int
    kept: tuple[Series, ...] = ()


class CellStage(NamedTuple):
    outputs: Sequence[Tensor]
    definition: Definition | ScanOp
    # In a step, it finishes before any stage of a later turn starts.
    turn: int = 0
    # Whether it may compute an element twice, or read an element after writing it.
    repeats: bool = False


def _loads(definition: Definition | ScanOp) -> Iterator[TensorLoad]:
    exprs = definition.expressions() if isinstance(definition, Definition) else ()
    return (x for x in memory_nodes(exprs) if isinstance(x, TensorLoad))


def _inside(definition: Definition) -> Analyzer:
    analyzer = Analyzer()
    for each in dict.fromkeys((*definition.elements, *definition.domain)):
        if not (each.start.reads_memory or each.extent.reads_memory):
            analyzer = analyzer.with_range(each.var, each.start, each.start + each.extent)
    return analyzer


def _offsets(index: Expr, known: Mapping[Var, Offsets], analyzer: Analyzer) -> Offsets | None:
    for var, own in known.items():
        if var in index.variables and not index.reads_memory:
            low, high = analyzer.constant_bounds(analyzer.simplify(index - var))
            if low is not None and high is not None:
                return Offsets(own.dimension, own.low + low, own.high + high)
    return None


def _union(first: Reach, second: Reach) -> Reach:
    return tuple(
        Offsets(one.dimension, min(one.low, other.low), max(one.high, other.high))
        if one and other and one.dimension == other.dimension
        else None
        for one, other in zip(first, second, strict=True)
    )


class StepReads:
    """The dependences of one step of `op`, whose `cell` is listed with its producers first.

    With `update`, they are those of that update alone, and end at the other updates that it reads.
    """

    def __init__(self, op: ScanOp, cell: Sequence[CellStage], update: Tensor | None = None):
        self.op, self.cell = op, cell
        # What the step reads of each tensor, and what it must compute of each stage's outputs.
        self.reads: dict[Tensor, Reach] = {}
        self.needs: dict[Tensor, Reach] = {}
        self.inside = {*op.state_placeholder, *(x for stage in cell for x in stage.outputs)}
        updates = set(op.update)
        for stage in reversed(cell):
            rank = min(tensor.ndim for tensor in stage.outputs)
            found = [self.reads[tensor][:rank] for tensor in stage.outputs if tensor in self.reads]
            if not updates.isdisjoint(stage.outputs):
                is_asked = update is None or update in set(stage.outputs)
                found = [tuple(Offsets(place, 0, 0) for place in range(rank))] * is_asked
            if not found and update is not None:
                continue
            reach = found[0] if found else (None,) * rank
            for other in found[1:]:
                reach = _union(reach, other)
            if isinstance(stage.definition, ScanOp):
                self._through_scan(stage.outputs, stage.definition, reach)
            else:
                self._through(stage.outputs, stage.definition, reach)

    def _read(self, tensor: Tensor, read: Reach) -> None:
        if tensor in self.inside:
            self.reads[tensor] = _union(read, self.reads.get(tensor, read))

    def _through(self, outputs: Sequence[Tensor], definition: Definition, reach: Reach) -> None:
        known: dict[Var, Offsets] = {}
        for dimension, own in enumerate(reach):
            if own and (place := definition.axis_along(dimension)) is not None:
                known[definition.elements[dimension].var] = known[definition.domain[place].var] = (
                    own
                )
        analyzer = _inside(definition)
        self.needs |= dict.fromkeys(outputs, tuple(known.get(x.var) for x in definition.elements))
        for load in _loads(definition):
            if load.tensor in self.inside:
                self._read(load.tensor, tuple(_offsets(x, known, analyzer) for x in load.operands))

    def _through_scan(self, outputs: Sequence[Tensor], scan: ScanOp, reach: Reach) -> None:
        """A nested scan is computed whole, except along its independent dimensions."""
        own = {place: reach[place] for place in independent_dimensions(scan)}
        for result, init, update in zip(outputs, scan.init, scan.update, strict=True):
            self.needs[result] = tuple(map(own.get, range(result.ndim)))
            self._read(init, self.needs[result])
            self._read(update, self.needs[result])

    def independent_dimensions(self) -> list[int]:
        """The dimensions along which no position ever needs another's."""
        op, updates = self.op, set(self.op.update)
        written = [x for each in self.cell if updates & set(each.outputs) for x in each.outputs]
        reads = [self.reads[x] for x in (*op.state_placeholder, *written) if x in self.reads]
        reads += [self.needs[tensor] for tensor in written]
        return [
            place
            for place in range(min(map(len, reads)))
            if place != op.dimension
            and len({id(to_index(x.shape[place])) for x in (*op.update, *op.init)}) == 1
            and all(read[place] == Offsets(place, 0, 0) for read in reads)
        ]

    def steps_back(self, tensor: Tensor) -> int | None:
        """How far into the past a state or an update is read, if that is known."""
        op = self.op
        time = (
            self.reads[tensor][op.dimension]
            if tensor in self.reads
            else Offsets(op.dimension, 0, 0)
        )
        if time is None or time.dimension != op.dimension:
            return None
        return time.high if op.reverse else -time.low

    def stored_rows(
        self, result: Tensor, readers: Iterable[Definition], in_place: bool = True
    ) -> StoredRows | None:
        """The rows of a `result` of the scan that must be stored at once, or None for all."""
        op, place = self.op, result.value_index
        back, read = self.steps_back(op.state_placeholder[place]), rows_read(op, result, readers)
        if back is None or read is None or not isinstance(given := op.given_rows, Const):
            return None
        ring = max(int(given), read.ring, 1)
        if not (in_place and ring == 1 and back == 1 and self._overwrites_in_place(place)):
            ring = max(ring, 1 + back)
        is_smaller = not isinstance(op.rows, Const) or ring < int(op.rows)
        return read._replace(ring=ring) if is_smaller and ring <= _LONGEST_RING else None

    def _overwrites_in_place(self, place: int) -> bool:
        """Whether each read of the previous row comes before the store that replaces it."""
        state, update = self.op.state_placeholder[place], self.op.update[place]
        writer = next(stage for stage in self.cell if update in set(stage.outputs))
        if not isinstance(update.op, ComputeOp) or isinstance(writer.definition, ScanOp):
            return False

        def others(indices: Sequence[Expr]) -> list[int]:
            return [id(x) for n, x in enumerate(indices) if n != self.op.dimension]

        own = others(writer.definition.write_index)
        is_single_store = not writer.repeats and writer.definition.reducer is None
        return all(
            is_single_store and others(load.operands) == own
            if stage is writer
            else stage.turn < writer.turn
            for stage in self.cell
            for load in _loads(stage.definition)
            if load.tensor is state
        )


def distance_from_end(steps: Expr, step: Expr, reader: Definition) -> int | None:
    """A bound on `steps - step`, where `step` is an index in `reader`."""
    back = constant_difference(steps, step)
    if back is None and not step.reads_memory:
        back = _inside(reader).constant_bounds(steps - step)[1]
    return back


def _series(index: Expr, reader: Definition) -> Series | None:
    """Evenly spaced rows, among which is each one that `index` names."""
    axes = {
        x.var: Interval(x.start, x.start + x.extent - ONE)
        for x in (*reader.elements, *reader.domain)
    }
    if index.reads_memory or any(
        x.start.reads_memory or x.extent.reads_memory for x in reader.domain
    ):
        return None
    form = affine(index)
    stride = math.gcd(*(scale for atom, scale in form.terms if axes.keys() & atom.variables)) or 1
    low, high = relax(index, axes, Analyzer())
    if low is None or high is None:
        return None
    # An end of the interval need not be one of the rows, but the terms that stay still give one.
    phase = (
        sum((x * n for x, n in form.terms if not axes.keys() & x.variables), ZERO) + form.constant
    )
    first = Analyzer().simplify(low + (phase - low) % stride)
    size = Analyzer().simplify(binary("max", (high - first) // stride + ONE, ZERO))
    return Series(first, stride, size)


def rows_read(op: ScanOp, result: Tensor, readers: Iterable[Definition]) -> StoredRows | None:
    """The last rows that are read, as a ring, and the others. None if they are too many to pick."""
    last, kept = 0, {}
    for reader in readers:
        for index in (x.operands[op.dimension] for x in _loads(reader) if x.tensor is result):
            back = distance_from_end(op.rows, op.row(index), reader)
            if back is not None and back <= _LONGEST_RING:
                last = max(last, back)
            elif (series := _series(index, reader)) is None:
                return None
            else:
                kept[id(series.first), series.stride, id(series.size)] = series
    if kept and not _is_worth_keeping(
        op, result, [*kept.values(), Series(ZERO, 1, index_constant(last))]
    ):
        return None
    return StoredRows(last, tuple(kept.values()))


def _is_worth_keeping(op: ScanOp, result: Tensor, kept: Sequence[Series]) -> bool:
    """Whether to store these rows alone, which must be at most half of all."""
    row = math.prod(
        (to_index(x) for n, x in enumerate(result.shape) if n != op.dimension), start=ONE
    )
    if len(kept) > _MOST_KEPT_SERIES or (isinstance(row, Const) and int(row) < _SHORTEST_KEPT_ROW):
        return False
    rows = max(int(op.rows), 1) if isinstance(op.rows, Const) else math.inf
    return (
        sum(int(x.size) / rows if isinstance(x.size, Const) else 1 / x.stride for x in kept) <= 0.5
    )


def written_cell(op: ScanOp) -> list[CellStage] | None:
    """The cell before any scheduling, or None if it holds what no scan may."""
    cell = [
        CellStage(x.outputs, x if isinstance(x, ScanOp) else x.definition)
        for x in op.cell
        if isinstance(x, ComputeOp | ScatterOp | ScanOp)
    ]
    return cell if len(cell) == len(op.cell) else None


def independent_dimensions(op: ScanOp) -> list[int]:
    """The dimensions of the states, which all of them have, along which the scan can be tiled."""
    if op not in _independent:
        cell, inits = written_cell(op), set(op.init)
        # An init is stored in the scan's own box, so the step cannot read the rest of it.
        is_whole = cell is None or any(inits.intersection(x.input_tensors) for x in op.cell)
        _independent[op] = [] if is_whole else StepReads(op, cell or ()).independent_dimensions()
    return _independent[op]


def live_rows(schedule: Schedule, op: ScanOp) -> int | None:
    """The longest ring that lowering makes of any state of `op`, or None if it stores all of one.

    It assumes that no result is a kernel's argument, but for the schedule's outputs.
    """
    scan = schedule[op]
    if scan.is_output or scan.op is not op:
        return None
    inside, own = set(op.state_placeholder), set(op.cell)
    cell: list[CellStage] = []
    readers = []
    for stage in schedule.stages:
        inputs, outputs = set(stage.op.input_tensors), stage.origin_op.outputs
        if stage is scan:
            continue
        is_reader = not inputs.isdisjoint(op.outputs)
        is_cell = stage.origin_op in own or not inside.isdisjoint(inputs)
        if not inputs.isdisjoint(op.init):
            return None
        if is_cell and isinstance(stage.op, ScanOp):
            inside.update(outputs)
            cell.append(CellStage(outputs, stage.op, len(cell)))
        elif not isinstance(stage.op, ComputeOp | ScatterOp):
            if is_reader or is_cell:
                return None
        elif is_reader:
            readers.append(stage.op.definition)
        elif is_cell:
            inside.update(outputs)
            is_whole = stage.attach_stage in (None, scan) and not stage.is_inlined
            turn = len(cell) if is_whole else len(schedule.stages)
            cell.append(CellStage(outputs, stage.op.definition, turn))
    step = StepReads(op, cell)
    rows = [step.stored_rows(result, readers) for result in op.outputs]
    return None if None in rows else max(each.ring for each in rows if each)

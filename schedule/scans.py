"""What a scan's step reads of its states: which dimensions are independent, which rows are live.

Reads are followed backwards from the updates, through the other stages of the cell. An index that
is not within a constant of one of the update's own indices is unknown, which is always safe.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..ir.arith.affine import constant_difference
from ..ir.arith.analyzer import Analyzer
from ..ir.definition import Definition
from ..ir.expr import Const, Expr, TensorLoad, Var
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp, ScanOp, ScatterOp
from ..ir.tensor import Tensor
from ..ir.traverse import memory_nodes

if TYPE_CHECKING:
    from .schedule import Schedule

# A longer window is likely to be read in a vector loop, where a ring's modulo means a gather.
_LONGEST_RING = 8


class Offsets(NamedTuple):
    """An index that is the update's own along `dimension`, plus `low` to `high`."""

    dimension: int
    low: int
    high: int


# For each dimension of a tensor, what one element of an update needs. None is unknown.
Reach = tuple[Offsets | None, ...]


class CellStage(NamedTuple):
    outputs: Sequence[Tensor]
    definition: Definition
    # In a step, it finishes before any stage of a later turn starts.
    turn: int = 0
    # Whether it may compute an element twice, or read an element after writing it.
    repeats: bool = False


def _loads(definition: Definition) -> Iterator[TensorLoad]:
    return (x for x in memory_nodes(definition.expressions()) if isinstance(x, TensorLoad))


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
        updates = set(op.update)
        inside = {*op.state_placeholder, *(x for stage in cell for x in stage.outputs)}
        for stage in reversed(cell):
            elements, analyzer = stage.definition.elements, _inside(stage.definition)
            found = [self.reads[tensor] for tensor in stage.outputs if tensor in self.reads]
            if not updates.isdisjoint(stage.outputs):
                is_asked = update is None or update in set(stage.outputs)
                found = [tuple(Offsets(place, 0, 0) for place in range(len(elements)))] * is_asked
            if not found and update is not None:
                continue
            reach = found[0] if found else (None,) * len(elements)
            for other in found[1:]:
                reach = _union(reach, other)
            self.needs.update(dict.fromkeys(stage.outputs, reach))
            known = {x.var: own for x, own in zip(elements, reach, strict=True) if own}
            for load in _loads(stage.definition):
                if load.tensor in inside:
                    read = tuple(_offsets(index, known, analyzer) for index in load.operands)
                    self.reads[load.tensor] = _union(read, self.reads.get(load.tensor, read))

    def independent_dimensions(self) -> list[int]:
        """The dimensions along which no position ever needs another's."""
        states, updates = self.op.state_placeholder, set(self.op.update)
        written = [x for each in self.cell if updates & set(each.outputs) for x in each.outputs]
        reads = [self.reads[tensor] for tensor in (*states, *written) if tensor in self.reads]
        return [
            place
            for place in range(1, min(state.ndim for state in states))
            if len({id(to_index(x.shape[place])) for x in (*self.op.update, *self.op.init)}) == 1
            and all(read[place] == Offsets(place, 0, 0) for read in reads)
        ]

    def live_rows(
        self, result: Tensor, readers: Iterable[Definition], in_place: bool = True
    ) -> int | None:
        """How many rows of a `result` of the scan must be stored at once, or None for all."""
        op, place = self.op, result.value_index
        state = op.state_placeholder[place]
        total, given = (to_index(each[place].shape[0]) for each in (op.update, op.init))
        back = self.reads[state][0] if state in self.reads else Offsets(0, 0, 0)
        last = _last_rows_read(result, readers)
        if back is None or back.dimension != 0 or last is None or not isinstance(given, Const):
            return None
        rows = max(int(given), last, 1)
        if not (in_place and rows == 1 and back.low == -1 and self._overwrites_in_place(place)):
            rows = max(rows, 1 - back.low)
        is_smaller = not isinstance(total, Const) or rows < int(total)
        return rows if is_smaller and rows <= _LONGEST_RING else None

    def _overwrites_in_place(self, place: int) -> bool:
        """Whether each read of the previous row comes before the store that replaces it."""
        state, update = self.op.state_placeholder[place], self.op.update[place]
        writer = next(stage for stage in self.cell if update in set(stage.outputs))
        own = [id(each.var) for each in writer.definition.elements[1:]]
        is_single_store = not writer.repeats and writer.definition.reducer is None
        return all(
            is_single_store and list(map(id, load.operands[1:])) == own
            if stage is writer
            else stage.turn < writer.turn
            for stage in self.cell
            for load in _loads(stage.definition)
            if load.tensor is state
        )


def _last_rows_read(result: Tensor, readers: Iterable[Definition]) -> int | None:
    total, rows = to_index(result.shape[0]), 0
    for reader in readers:
        for load in (each for each in _loads(reader) if each.tensor is result):
            back = constant_difference(total, load.operands[0])
            if back is None and not load.operands[0].reads_memory:
                back = _inside(reader).constant_bounds(total - load.operands[0])[1]
            if back is None:
                return None
            rows = max(rows, back)
    return rows


def written_cell(op: ScanOp) -> list[CellStage] | None:
    """The cell before any scheduling, or None if it holds what no scan may."""
    cell = [CellStage(x.outputs, x.definition) for x in op.cell if isinstance(x, ComputeOp)]
    return cell if len(cell) == len(op.cell) else None


def independent_dimensions(op: ScanOp) -> list[int]:
    """The dimensions of the states, which all of them have, along which the scan can be tiled."""
    cell, inits = written_cell(op), set(op.init)
    # An init is stored in the scan's own box, so the step cannot read the rest of it.
    if cell is None or any(inits.intersection(x.input_tensors) for x in op.cell):
        return []
    return StepReads(op, cell).independent_dimensions()


def live_rows(schedule: Schedule, op: ScanOp) -> int | None:
    """The most rows that lowering stores of any state of `op`, or None if it keeps all of one.

    It assumes that no result is a kernel's argument, but for the schedule's outputs.
    """
    scan = schedule[op]
    if scan.is_output or scan.op is not op:
        return None
    inside, updates = set(op.state_placeholder), set(op.update)
    cell: list[CellStage] = []
    readers = []
    for stage in schedule.stages:
        inputs, outputs = set(stage.op.input_tensors), stage.origin_op.outputs
        if stage is scan:
            continue
        is_reader = not inputs.isdisjoint(op.outputs)
        is_cell = not (inside.isdisjoint(inputs) and updates.isdisjoint(outputs))
        if not inputs.isdisjoint(op.init):
            return None
        if not isinstance(stage.op, ComputeOp | ScatterOp):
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
    rows = [step.live_rows(result, readers) for result in op.outputs]
    return None if None in rows else max(each or 0 for each in rows)

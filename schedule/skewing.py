"""Time skewing: running several steps of a scan on one band of rows while it is in the cache.

Rows are positions along dimension 1 of the states. In step n of a block of steps, band b of an
update is the rows from `b * rows - slope * n - lag`. A band runs all its steps before the next
starts, so the slope and the lags must make each read find its value already written, by this band
or an earlier one, and not yet overwritten in a ring.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ..ir.operation import ComputeOp, ScanOp
from ..ir.tensor import Tensor
from .scans import CellStage, StepReads, written_cell

Key = TypeVar("Key", bound=Hashable)


class Skew(NamedTuple):
    slope: int
    lags: Mapping[Tensor, int]  # for each update
    reads: Mapping[Tensor, StepReads]  # what each update needs, taken alone


class Constraint(NamedTuple):
    """lag[later] + slope * steps >= lag[earlier] + rows."""

    later: Hashable
    earlier: Hashable
    steps: int
    rows: int


def _constraints(
    op: ScanOp, reader: Tensor, step: StepReads, rings: Sequence[int | None]
) -> Iterator[Constraint | None]:
    """None stands for a read that is not within a fixed number of rows of the reader's own."""
    for state, update, ring in zip(op.state_placeholder, op.update, rings, strict=True):
        if update.op is reader.op:
            yield Constraint(reader, update, 0, 0)  # one stage computes both
        if any(x in step.reads for x in set(update.op.outputs).difference(op.update)):
            yield None  # an output that is no update is stored for one band only
        for tensor in (each for each in (state, update) if each in step.reads):
            rows = step.reads[tensor][1]
            if rows is None or rows.dimension != 1:
                yield None
                return
            yield Constraint(reader, update, int(tensor is state), rows.high)
            if ring is None:
                continue
            if (back := step.steps_back(tensor)) is None:
                yield None
                return
            yield Constraint(update, reader, ring - back, -rows.low)


def _least_lags(
    keys: Sequence[Key], constraints: Sequence[Constraint], slope: int
) -> dict[Key, int] | None:
    """Longest paths, by Bellman and Ford's method. None if they grow without end."""
    lags: dict[Any, int] = dict.fromkeys(keys, 0)
    for _ in range(len(keys) + 1):
        before = list(lags.values())
        for later, earlier, steps, rows in constraints:
            lags[later] = max(lags[later], lags[earlier] + rows - slope * steps)
        if before == list(lags.values()):
            return lags
    return None


def least_skew(
    keys: Sequence[Key], constraints: Sequence[Constraint]
) -> tuple[int, dict[Key, int]] | None:
    """The least slope that meets the constraints, with the lag of each key."""
    # If any slope is legal, one that outweighs all the distances together is.
    low, high = 0, sum(abs(each.rows) for each in constraints)
    while low < high:
        middle = (low + high) // 2
        is_legal = _least_lags(keys, constraints, middle) is not None
        low, high = (low, middle) if is_legal else (middle + 1, high)
    lags = _least_lags(keys, constraints, low)
    return None if lags is None else (low, lags)


def find_skew(op: ScanOp, cell: Sequence[CellStage], rings: Sequence[int | None]) -> Skew | None:
    """The least legal skew, where `rings` gives the rows that are stored of each state."""
    if op.dimension or any(state.ndim < 2 for state in op.state_placeholder):
        return None
    if not all(isinstance(each, ComputeOp) for each in op.cell):
        return None
    reads = {update: StepReads(op, cell, update) for update in op.update}
    found = [x for update, step in reads.items() for x in _constraints(op, update, step, rings)]
    constraints = [each for each in found if each is not None]
    if len(constraints) < len(found):
        return None
    least = least_skew(op.update, constraints)
    return None if least is None else Skew(*least, reads)


def skew_slope(op: ScanOp) -> int | None:
    """About how many rows `skew` moves a band back at each step, or None if it is not legal."""
    cell = written_cell(op)
    skew = None if cell is None else find_skew(op, cell, [None] * len(op.update))
    return None if skew is None else skew.slope

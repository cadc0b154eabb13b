"""Visiting the steps of a loop in reverse, in bounded memory, with loops and scatters alone.

If what the steps record fits, it is stored in a tape with a row for each. Otherwise the steps are
cut into segments, and each is run again from a checkpoint to fill a short tape. If even the
checkpoints do not fit, they are kept on a stack and placed by Griewank's binomial rule: s of them
serve C(s + r, r) segments, of which none is run more than r times.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...ir.arith.affine import affine, constant_difference
from ...ir.dtype import INDEX, INT64
from ...ir.expr import ONE, TRUE, ZERO, Const, Expr, index_constant
from ...ir.indexing import to_index
from ...ir.operators import binary, cast, zero
from ...ir.semantics import INDEX_LIMIT
from ...ir.tensor import Tensor
from .contributions import spans_over, variables
from .reindexing import size_of
from .stages import Stages

# Bytes for one loop. The tape and the checkpoints have half each, but never fewer rows than this.
BUDGET = 256 << 20
FEWEST_ROWS = 8
# Rows are cleared before they are used, so a loop that may turn out short gets fewer: this many,
# or more of them if they are tiny. So does one whose sizes are symbolic.
USUAL_ROWS = 32
_MOST_TINY_ROWS = 256
_TINY_BYTES = 64 << 10

Tensors = Sequence[Tensor]


@dataclass(frozen=True, eq=False)
class Sweep:
    """The steps in range(first, count), until the state at the place `stop` is true."""

    name: str
    first: Expr  # may read tensors
    count: Expr
    stop: int | None
    records: Tensors  # only their names, shapes and dtypes count
    # From the number of a step and the states before it: the next states, and its records.
    forward: Callable[[Expr, Tensors], tuple[Tensors, Tensors]]
    # From the number of a step, its records and the adjoints after it: those before it.
    backward: Callable[[Expr, Tensors, Tensors], Tensors]


def number_in(element: Expr) -> Expr:
    return cast(element, INDEX)


def _bytes_of(tensors: Tensors) -> int | None:
    if any(not isinstance(extent, Const) for each in tensors for extent in each.shape):
        return None
    return sum(size_of(x.shape) * x.dtype.itemsize * x.dtype.lanes for x in tensors)


def _capacity(sweep: Sweep, row: Tensors) -> int:
    """How many rows of these tensors half of the budget allows."""
    if (size := _bytes_of(row)) is None:
        return USUAL_ROWS
    most = max(BUDGET // 2 // max(size, 1), FEWEST_ROWS)
    if sweep.stop is None and isinstance(sweep.count, Const):
        return most
    return min(most, max(USUAL_ROWS, min(_TINY_BYTES // max(size, 1), _MOST_TINY_ROWS)))


def _times_larger(shape: Sequence[Expr], other: Sequence[Expr]) -> float:
    """About how many times one box holds another at most, whatever the symbolic sizes are."""
    rest, fixed = [to_index(extent) for extent in other], []
    for extent in map(to_index, shape):
        alike = [n for n, x in enumerate(rest) if constant_difference(x, extent) is not None]
        if isinstance(extent, Const):
            fixed.append(extent)
        elif alike:
            del rest[alike[0]]
        else:
            return math.inf
    return size_of(fixed) / max(size_of(x for x in rest if isinstance(x, Const)), 1)


def _beats_checkpoints(sweep: Sweep, states: Tensors) -> bool:
    """Whether a whole tape is no larger than the fewest checkpoints, as for a table of rows."""
    shapes = ([sweep.count, *each.shape] for each in sweep.records)
    ratios = (min((_times_larger(x, y.shape) for y in states), default=math.inf) for x in shapes)
    return sum(ratios) <= FEWEST_ROWS


def _is_within(count: Expr, limit: int) -> bool:
    return isinstance(count, Const) and count.value <= limit


def _least(first: Expr, second: Expr | int) -> Expr:
    return binary("min", first, second)


def _greatest(first: Expr, second: Expr | int) -> Expr:
    return binary("max", first, second)


class Reverser:
    def __init__(self, stages: Stages):
        self.stages = stages

    def reverse(self, sweep: Sweep, inits: Tensors, adjoints: Tensors) -> Tensors:
        """The adjoints before the first step, from the first states and the last adjoints."""
        length = _capacity(sweep, sweep.records)
        if _is_within(sweep.count, 2 * length) or _beats_checkpoints(sweep, inits):
            return self._from_tape(sweep, sweep.count, inits, adjoints)
        if sweep.stop is None and isinstance(sweep.count, Const):
            # Short tapes stay in the cache, and the square root takes least memory in all.
            enough = -(-sweep.count.value // _capacity(sweep, inits))
            length = min(length, max(math.isqrt(sweep.count.value), enough))
        if (whole := _bytes_of(inits)) and (part := _bytes_of(sweep.records)):
            # Where a step changes a row of a table, copying the table must not outweigh the steps.
            length = max(length, whole // part)
        segments = self._in_segments(sweep, inits, length)
        rows = _capacity(sweep, inits)
        if _is_within(segments.count, rows):
            return self._from_tape(segments, segments.count, inits, adjoints)
        return self._from_stack(segments, rows, inits, adjoints)

    # ------------------------------------------------------------------ rows

    def _number(self, name: str, value: Expr) -> Tensor:
        return self.stages.filled(name, (), cast(value, INT64))

    def _rows(self, name: str, rows: Expr, like: Tensor) -> Tensor:
        return self.stages.filled(name, [rows, *like.shape], zero(like.dtype))

    def _row(self, table: Tensor, row: Expr) -> Tensor:
        spans = spans_over(table.shape[1:])
        return self.stages.compute(f"{table.name}.row", spans, table(row, *variables(spans)))[0]

    def _with_row(self, table: Tensor, row: Expr, value: Tensor) -> Tensor:
        elements, domain = spans_over(table.shape), spans_over(value.shape)
        index, point = [row, *variables(domain)], value(*variables(domain))
        name, init = f"{value.name}.stored", table(*variables(elements))
        return self.stages.scatter(name, elements, domain, index, None, [point], TRUE, [init])[0]

    # ------------------------------------------------------------------ sweeps

    def _recorded(
        self, sweep: Sweep, inits: Tensors, tapes: Tensors
    ) -> tuple[Tensors, Expr | None]:
        """The filled tapes, and if the loop may stop, the first step that did not run."""
        name, count = f"{sweep.name}.record", len(inits)
        ends = [] if sweep.stop is None else [self._number(f"{name}.end.init", sweep.first)]
        if not (tapes or ends):
            return (), None

        def step(t: Expr, states: Tensors) -> Tensors:
            later, records = sweep.forward(t, states[:count])
            stored = [self._with_row(states[count + n], t, records[n]) for n in range(len(tapes))]
            return [*later, *stored, *(self._number(f"{name}.end", t + 1) for _ in ends)]

        starts = [*inits, *tapes, *ends]
        last = self.stages.iterate(name, sweep.count, starts, step, sweep.stop, sweep.first)
        return last[count : count + len(tapes)], number_in(last[-1]()) if ends else None

    def _downwards(
        self,
        sweep: Sweep,
        end: Expr | None,
        inits: Tensors,
        step: Callable[[Expr, Tensors], Tensors],
    ) -> Tensors:
        """A loop over the steps before `end`, from the last to the first."""
        count = sweep.count
        return self.stages.iterate(
            f"{sweep.name}.grad",
            count,
            inits,
            lambda r, states: step(affine(count - ONE - r).to_expr(), states),
            first=ZERO if end is None else count - end,
            end=None if sweep.first is ZERO else count - sweep.first,
        )

    def _from_tape(self, sweep: Sweep, rows: Expr, inits: Tensors, adjoints: Tensors) -> Tensors:
        blank = [self._rows(f"{each.name}.tape", rows, each) for each in sweep.records]
        tapes, end = self._recorded(sweep, inits, blank)

        def step(t: Expr, later: Tensors) -> Tensors:
            return sweep.backward(t, [self._row(each, t) for each in tapes], later)

        return self._downwards(sweep, end, adjoints, step)

    def _in_segments(self, sweep: Sweep, inits: Tensors, length: int) -> Sweep:
        """The sweep of which each step is `length` of the given ones, and records its states."""
        is_even = isinstance(sweep.count, Const) and sweep.count.value % length == 0

        def segment(number: Expr) -> Sweep:
            base = number * length
            return replace(
                sweep,
                first=ZERO if sweep.first is ZERO else _greatest(sweep.first - base, 0),
                count=index_constant(length) if is_even else _least(sweep.count - base, length),
                forward=lambda t, states: sweep.forward(base + t, states),
                backward=lambda t, records, later: sweep.backward(base + t, records, later),
            )

        def forward(number: Expr, states: Tensors) -> tuple[Tensors, Tensors]:
            part = segment(number)
            later = self.stages.iterate(
                f"{sweep.name}.replay",
                part.count,
                states,
                lambda t, now: part.forward(t, now)[0],
                part.stop,
                part.first,
            )
            return later, states

        def backward(number: Expr, states: Tensors, later: Tensors) -> Tensors:
            return self._from_tape(segment(number), _least(sweep.count, length), states, later)

        count = (sweep.count + (length - 1)) // length
        name, first = f"{sweep.name}.segments", sweep.first // length
        return Sweep(name, first, count, sweep.stop, inits, forward, backward)

    def _from_stack(self, sweep: Sweep, rows: int, inits: Tensors, adjoints: Tensors) -> Tensors:
        """For a sweep that records its states. Beside each on the stack is its step's number."""
        name, (_, end) = f"{sweep.name}.stack", self._recorded(sweep, inits, ())
        height = _greatest(_least(sweep.count, rows), 1)

        def peek(stack: Tensors) -> tuple[Expr, Expr, Tensors]:
            top = _greatest(_least(number_in(stack[0]()), height - 1), 0)
            return top, number_in(stack[1](top)), [self._row(each, top) for each in stack[2:]]

        def push(target: Expr, stack: Tensors) -> Tensors:
            top, position, states = peek(stack)
            stride = self._stride(name, target - position, height - 1 - top)
            reached = self._number(f"{name}.position", position + stride)
            later = self.stages.iterate(
                f"{sweep.name}.advance",
                sweep.count,
                states,
                lambda t, now: sweep.forward(t, now)[0],
                first=position,
                end=number_in(reached()),
            )
            row, pairs = _least(top + 1, height - 1), zip(stack[1:], [reached, *later], strict=True)
            return [
                self._number(f"{name}.top", row),
                *(self._with_row(x, row, y) for x, y in pairs),
            ]

        def step(t: Expr, states: Tensors) -> Tensors:
            def is_there(stack: Tensors) -> Tensor:
                return self.stages.filled(f"{name}.ready", (), peek(stack)[1] >= t)

            def nearer(_: Expr, old: Tensors) -> Tensors:
                return [is_there(new := push(t, old[1:])), *new]

            later, stack = states[: len(adjoints)], states[len(adjoints) :]
            _, *stack = self.stages.iterate(name, height, [is_there(stack), *stack], nearer, 0)
            top, _, records = peek(stack)
            popped = self._number(f"{name}.top", top - 1)
            return [*sweep.backward(t, records, later), popped, *stack[1:]]

        bottom = [self._number(f"{name}.position", sweep.first), *inits]
        stack = [self._with_row(self._rows(f"{x.name}.stack", height, x), ZERO, x) for x in bottom]
        starts = [*adjoints, self._number(f"{name}.top", ZERO), *stack]
        return self._downwards(sweep, end, starts, step)[: len(adjoints)]

    def _stride(self, name: str, distance: Expr, free: Expr) -> Expr:
        """How far to go towards a step before the next of the `free` checkpoints.

        It finds the greatest r with C(free + r - 1, r - 1) <= distance. Products stay in 64 bits
        for any loop that could end.
        """
        distance, free = cast(distance, INT64), cast(_greatest(free, 1), INT64)

        def following(reach: Expr, r: Expr) -> Expr:
            return reach * (free + r) // r

        def with_test(reach: Tensor, r: Tensor) -> Tensors:
            is_over = following(reach(), r()) > distance
            return [self.stages.filled(f"{name}.is_far", (), is_over), reach, r]

        def step(_: Expr, states: Tensors) -> Tensors:
            _, reach, r = (each() for each in states)
            further = self._number(f"{name}.reach", following(reach, r))
            return with_test(further, self._number(f"{name}.repeats", r + 1))

        starts = with_test(*(self._number(f"{name}.{x}", ONE) for x in ("reach", "repeats")))
        last = self.stages.iterate(f"{name}.stride", index_constant(INDEX_LIMIT), starts, step, 0)
        _, reach, r = (each() for each in last)
        return number_in(_least(reach, distance + 1 - reach * free // (free + r - 1)))

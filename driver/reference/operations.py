"""Evaluating compute, scatter and scan operations into an environment."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...ir.definition import Definition
from ...ir.errors import BoundsError
from ...ir.expr import FALSE, TRUE, ZERO, Const, Expr, Var, constant
from ...ir.indexing import to_index
from ...ir.operation import ComputeOp, Operation, ScanOp, ScatterOp
from ...ir.operators import select
from ...ir.semantics import Array
from ...ir.tensor import Tensor
from ...ir.traverse import substitute, substitute_all
from ...te.recurrence import rows_per_step
from .folding import Folder
from .program import Environment, Program, integers, locate
from .tiles import Tile, tiles

# A slice of a tensor: one position along each of some dimensions.
_Part = Mapping[int, int]
# For the operations in a scan's step, the positions along some dimensions that are needed.
_Needs = Mapping[Operation, Mapping[int, Sequence[int]]]


def _narrowed(box: Sequence[range], part: _Part) -> list[range]:
    return [
        range(part[n], part[n] + (part[n] in side)) if n in part else side
        for n, side in enumerate(box)
    ]


def shape_of(tensor: Tensor, environment: Environment) -> tuple[int, ...]:
    extents = integers([to_index(extent) for extent in tensor.shape], tensor.op, environment)
    return tuple(max(extent, 0) for extent in extents)


def allocate(op: Operation, environment: Environment) -> list[Array]:
    for tensor in op.outputs:
        shape = (*shape_of(tensor, environment), tensor.dtype.lanes)
        try:
            environment.arrays[tensor] = np.zeros(shape, tensor.dtype.numpy)
        except ValueError:  # NumPy's answer to a size beyond the address space
            raise MemoryError(
                f"tensor {tensor.name!r} of shape {shape[:-1]} is too large"
            ) from None
    return [environment.arrays[tensor] for tensor in op.outputs]


def _guarded(condition: Expr, value: Expr) -> Expr:
    otherwise = FALSE if value.dtype is FALSE.dtype else constant(value.dtype, 0)
    return select(condition, value, otherwise, "if_then_else")


class _Elements:
    """Fills the outputs of an operation with a function of their indices."""

    def __init__(self, op: Operation, definition: Definition, environment: Environment):
        self.environment = environment
        self.outputs = allocate(op, environment)
        self.box = [range(extent) for extent in self.outputs[0].shape[:-1]]
        self.variables = [dimension.var for dimension in definition.elements]
        self.program = Program(definition.initial or definition.values, op)

    def fill(self, box: Sequence[range]) -> None:
        for tile in tiles(box, self.capacity()):
            for output, value in zip(self.outputs, self.values(tile), strict=True):
                target = output[tile.slices]
                target[...] = value.reshape(target.shape)

    def capacity(self) -> int:
        return self.program.capacity

    def values(self, tile: Tile) -> list[Array]:
        values = self.program.run(self.environment, tile.points(self.variables))
        pairs = zip(values, self.outputs, strict=True)
        return [tile.flatten(value, output.shape[-1]) for value, output in pairs]


class _Reduction(_Elements):
    """Fills the outputs of a reduction.

    Each reduce axis counts from zero to the longest extent that it has anywhere in a tile of the
    elements; the points beyond its true extent are masked.
    """

    def __init__(self, op: ComputeOp, environment: Environment):
        definition = op.definition
        assert definition.reducer is not None
        super().__init__(op, definition, environment)
        self.folder = Folder(definition.reducer, op, environment)
        self.counters: list[Var] = []
        self.extents: list[Program] = []
        shifted: dict[Var, Expr] = {}
        inside: Expr = TRUE
        for dimension in definition.domain[len(definition.elements) :]:
            counter, extent = Var(dimension.var.name), substitute(dimension.extent, shifted)
            shifted[dimension.var] = substitute(dimension.start, shifted) + counter
            self.extents.append(Program([select(inside, extent, ZERO, "if_then_else")], op))
            if not extent.variables.isdisjoint([*self.variables, *self.counters]):
                inside = _guarded(inside, counter < extent)
            self.counters.append(counter)
        self.constant_extents = [
            range(dimension.extent.value) if isinstance(dimension.extent, Const) else None
            for dimension in definition.domain[len(definition.elements) :]
        ]
        condition, *values = substitute_all([definition.condition, *definition.values], shifted)
        condition = _guarded(inside, condition)
        self.body = Program([condition, *(_guarded(condition, value) for value in values)], op)

    def capacity(self) -> int:
        # Leaves room for several steps of the reduction in each run of the body.
        return max(1, min(self.program.capacity, self.body.capacity // 8))

    def values(self, tile: Tile) -> list[Array]:
        running = super().values(tile)
        points = tile.points(self.variables)
        trailing, capacity = len(tile.shape) + 1, self.body.capacity // tile.size

        def run(program: Program, steps: Tile) -> list[Array]:
            counters = steps.points(self.counters[: len(steps.ranges)], trailing)
            return program.run(self.environment, points | counters)

        def by_step(value: Array, steps: Tile, lanes: int) -> Array:
            whole = np.broadcast_to(value, (*steps.shape, *tile.shape, lanes))
            return whole.reshape(steps.size, tile.size, lanes)

        box: list[range] = []
        for extent, known in zip(self.extents, self.constant_extents, strict=True):
            longest = (int(run(extent, steps)[0].max()) for steps in tiles(box, capacity))
            box.append(range(max(longest, default=0)) if known is None else known)
        for steps in tiles(box, capacity):
            mask, *values = run(self.body, steps)
            rows = [
                by_step(value, steps, output.shape[-1])
                for value, output in zip(values, self.outputs, strict=True)
            ]
            running = self.folder.fold(
                running, rows, None if mask.all() else by_step(mask, steps, 1)
            )
        pairs = zip(running, self.outputs, strict=True)
        return [np.broadcast_to(value, (tile.size, output.shape[-1])) for value, output in pairs]


def _filler(op: ComputeOp, environment: Environment) -> _Elements:
    if op.reduction is None:
        return _Elements(op, op.definition, environment)
    return _Reduction(op, environment)


def run_compute(op: ComputeOp, environment: Environment) -> None:
    filler = _filler(op, environment)
    filler.fill(filler.box)


def _boxes(op: ScatterOp, environment: Environment) -> Iterator[list[range]]:
    """Boxes that cover the domain in order. An axis that bounds another takes one value in each."""
    domain = op.definition.domain
    axes = [each.var for each in domain]
    used = {var for each in domain for var in each.start.variables | each.extent.variables}
    fixed = max((n + 1 for n, var in enumerate(axes) if var in used), default=0)
    bounds = [Program([each.start, each.extent], op) for each in domain]
    pending: list[list[range]] = [[]]
    while pending:
        box = pending.pop()
        if len(box) == len(domain):
            yield box
            continue
        points = Tile(tuple(box[:fixed])).points(axes[: min(len(box), fixed)])
        first, count = (int(x.flat[0]) for x in bounds[len(box)].run(environment, points))
        whole = range(first, first + count)
        parts = [range(n, n + 1) for n in reversed(whole)] if len(box) < fixed else [whole]
        pending += [[*box, part] for part in parts]


def run_scatter(op: ScatterOp, environment: Environment) -> None:
    _scatter(op, _Elements(op, op.definition, environment), {})


def _scatter(op: ScatterOp, start: _Elements, part: _Part) -> None:
    definition, environment = op.definition, start.environment
    start.fill(_narrowed(start.box, part))
    points = {x: row for n, row in part.items() if (x := op.definition.axis_along(n)) is not None}
    shape = start.outputs[0].shape[:-1]
    targets = [output.reshape(-1, output.shape[-1]) for output in start.outputs]
    folder = definition.reducer and Folder(definition.reducer, op, environment)
    condition = definition.condition
    sent = [_guarded(condition, each) for each in (*definition.write_index, *definition.values)]
    program = Program([condition, *sent], op)
    boxes = (_narrowed(box, points) for box in _boxes(op, environment))
    for tile in (x for box in boxes for x in tiles(box, program.capacity)):
        mask, *results = program.run(environment, tile.points([d.var for d in definition.domain]))
        active = np.flatnonzero(tile.flatten(mask))
        if not active.size:
            continue
        indices = [tile.flatten(index)[active, 0] for index in results[: len(shape)]]
        positions, outside = locate(shape, indices)
        if outside is not None:
            index = [int(each[outside][0]) for each in indices]
            raise BoundsError(
                f"{op.name!r} writes element {index}, outside its shape {shape}",
                "skip such points with `where`, or clamp the index",
                op.location,
            )
        positions = np.broadcast_to(positions, active.shape)
        values = [
            tile.flatten(value, target.shape[-1])[active]
            for value, target in zip(results[len(shape) :], targets, strict=True)
        ]
        if folder:
            folder.fold_at(targets, positions, values)
            continue
        written, from_end = np.unique(positions[::-1], return_index=True)
        for target, value in zip(targets, values, strict=True):
            target[written] = value[::-1][from_end]


class _Steps:
    """Runs a scan and those that are nested in it, whose stages are all stored whole."""

    def __init__(self, op: ScanOp, environment: Environment):
        self.environment, self.arrays = environment, environment.arrays
        self.fillers: dict[Operation, _Elements] = {}
        for each in op.cell:
            if isinstance(each, ComputeOp):
                self.fillers[each] = _filler(each, environment)
            elif isinstance(each, ScatterOp):
                self.fillers[each] = _Elements(each, each.definition, environment)
        self.plans = {scan: rows_per_step(scan) for scan in (*op.nested_scans, op)}
        for scan in self.plans:
            states = allocate(scan, environment)
            self.arrays.update(zip(scan.state_placeholder, states, strict=True))

    @staticmethod
    def _parts(op: Operation, needs: _Needs) -> Iterator[_Part]:
        own = needs.get(op, {})
        return (dict(zip(own, rows, strict=True)) for rows in itertools.product(*own.values()))

    def _compute(self, op: Operation, needs: _Needs) -> None:
        if isinstance(op, ScanOp):
            for init in dict.fromkeys(each.op for each in op.init):
                self._compute(init, needs)
            self.run(op, needs)
            return
        for part in self._parts(op, needs):
            if isinstance(op, ScatterOp):
                _scatter(op, self.fillers[op], part)
            else:
                self.fillers[op].fill(_narrowed(self.fillers[op].box, part))

    def _store(
        self, op: ScanOp, sources: Sequence[Tensor], rows: range, first: int, needs: _Needs
    ) -> None:
        """Copy rows into the results, from tensors whose row 0 is row `first` there."""
        for part, (result, source) in itertools.product(
            self._parts(op, needs), zip(op.outputs, sources, strict=True)
        ):
            box = _narrowed(list(map(range, self.arrays[result].shape)), part)
            to, origin = ([slice(x.start, x.stop) for x in box] for _ in range(2))
            to[op.dimension] = slice(rows.start, rows.stop)
            origin[op.dimension] = slice(rows.start - first, rows.stop - first)
            self.arrays[result][tuple(to)] = self.arrays[source][tuple(origin)]

    def run(self, op: ScanOp, needs: _Needs) -> None:
        total, given = (self.arrays[x[0]].shape[op.dimension] for x in (op.outputs, op.init))

        def first_rows(count: int) -> range:
            return range(total - count, total) if op.reverse else range(count)

        self._store(op, op.init, first_rows(min(given, total)), first_rows(given).start, needs)
        cell = op.direct_cell
        for step in range(given, total):
            time, finished = total - 1 - step if op.reverse else step, first_rows(step)
            self.environment.finished |= dict.fromkeys(
                op.state_placeholder, (op.dimension, finished)
            )
            inner = dict(needs)
            for each, rows in self.plans[op].items():
                if rows is not None:
                    own = {rows.dimension: [time + offset for offset in rows.offsets]}
                    inner[each] = {**needs.get(each, {}), **own}
            for each in cell:
                self._compute(each, inner)
            self._store(op, op.update, range(time, time + 1), 0, needs)


def run_scan(op: ScanOp, environment: Environment) -> None:
    # The cell's stages hold only the rows that the steps needed, so nothing else may see them.
    inside = replace(
        environment, arrays=dict(environment.arrays), finished=dict(environment.finished)
    )
    _Steps(op, inside).run(op, {})
    environment.arrays.update((result, inside.arrays[result]) for result in op.outputs)

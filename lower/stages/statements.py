"""The stores of a node that computes straight into its storage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...ir.arith.solve import inequalities
from ...ir.expr import ZERO, Expr, Var, apply, constant, operator_of
from ...ir.operators import all_of
from ...ir.statement import NOTHING, For, If, Statement
from ...ir.tensor import Tensor
from ...schedule.relations import compose_positions
from .guards import Guard, Guards, guarded
from .levels import Level, Outline, only_if
from .nest import Nest
from .spans import whole_span
from .storage import Element, Storage, resolve, write


def _accumulation(combined: Expr, running: Expr, term: Expr) -> Expr:
    """Mark a float sum as the reduction's own, which is the only kind that may fuse."""
    adds = operator_of(combined) == "add" and combined.dtype.is_float and combined.dtype.bits > 16
    if adds and set(map(id, combined.operands)) == {id(running), id(term)}:
        return apply("accumulate", running, term)
    return combined


class Writer:
    """Turns the expressions of one node into loop IR."""

    def __init__(self, guards: Guards, storages: Mapping[Tensor, Storage]):
        self.nest: Nest = guards.nest
        self.guards, self.storages = guards, storages
        # What the update tests. A tile may leave a part of the condition to its write-back.
        self.condition = all_of(inequalities(self.nest.definition.condition))
        self.non_temporal = self.nest.node.result.storage.non_temporal

    def resolve(
        self, exprs: Sequence[Expr], values: Mapping[Var, Expr] | None = None
    ) -> list[Expr]:
        return resolve(exprs, self.nest.values if values is None else values, self.storages)

    def targets(self, indices: Sequence[Expr]) -> list[Element]:
        return [self.storages[tensor].element(indices) for tensor in self.nest.node.outputs]

    def outline(self, kept: Sequence[Sequence[Guard]], body: Statement) -> Outline:
        """The nest's loops and the `kept` guards around `body`."""
        loops = [
            replace(loop, extent=self.resolve([loop.extent], {})[0])
            if loop.extent.reads_memory
            else loop
            for loop in self.nest.loops
        ]
        *outer, innermost = (
            [
                replace(guard, condition=self.resolve([guard.condition], {})[0])
                if guard.condition.reads_memory
                else guard
                for guard in guards
            ]
            for guards in kept
        )
        return Outline(loops, [Level(guards) for guards in outer], guarded(innermost, body))

    def update(self, targets: Sequence[Element], values: Mapping[Var, Expr]) -> Statement:
        """Fold one point of the domain into `targets`."""
        definition = self.nest.definition
        condition, *results = self.resolve([self.condition, *definition.values], values)
        if definition.reducer is not None:
            running = [target.load() for target in targets]
            results = list(map(_accumulation, self.combine(running, results), running, results))
        is_final = definition.reducer is None
        store = write(targets, results, self.non_temporal and is_final)
        # A `where` on indices is an edge like any other, such as the tail that rfactor leaves.
        return only_if(condition, store, likely=True)

    def combine(self, running: Sequence[Expr], values: Sequence[Expr]) -> list[Expr]:
        assert self.nest.definition.reducer is not None
        return self.nest.definition.reducer.combine(running, values)


def direct_outline(writer: Writer) -> Outline:
    nest, definition = writer.nest, writer.nest.definition
    if not definition.values:  # a scan is only the loops around its cell
        return writer.outline(writer.guards.at, NOTHING)
    targets = writer.targets(writer.resolve(definition.write_index))
    outline = writer.outline(writer.guards.at, writer.update(targets, nest.values))
    if definition.initial and nest.initializes_apart:
        outline.levels[0].before.append(_initialize_apart(writer))
    elif definition.initial:
        start = write(targets, writer.resolve(definition.initial))
        outline.levels[nest.barrier].before.append(writer.guards.spatial_nest(start))
    return outline


def _initialize_apart(writer: Writer) -> Statement:
    """Initialise every element in loops of its own."""
    elements = writer.nest.definition.elements
    spans = writer.nest.box or [whole_span(each.extent) for each in elements]
    variables = [Var(each.axis.name) for each in elements]
    indices = [span.origin + var for span, var in zip(spans, variables, strict=True)]
    values = {each.var: index for each, index in zip(elements, indices, strict=True)}
    body = write(writer.targets(indices), writer.resolve(writer.nest.definition.initial, values))
    for each, span, var, index in reversed(
        list(zip(elements, spans, variables, indices, strict=True))
    ):
        inside = [index >= ZERO, index < each.extent]
        if span.limits is not None:
            inside += [index >= span.limits[0], index < span.limits[1]]
        body = For(var, ZERO, span.count, If(all_of(inside), body))
    return body


def fill_padding(storage: Storage) -> Statement:
    """Write a layout's pad value wherever its storage has no element."""
    layout = storage.layout
    if layout is None or layout.pad_value is None:
        return NOTHING
    variables = {axis: Var(axis.name) for axis in layout.axes}
    conditions = compose_positions(layout.relations, storage.extents, variables)[1]
    padding = Element(storage.buffer, tuple(variables.values()), storage.dtype.lanes)
    body = write([padding], [constant(storage.dtype, layout.pad_value)])
    body = If(~all_of(conditions.values()), body)
    for axis, var in reversed(variables.items()):
        body = For(var, ZERO, storage.extents[axis], body)
    return body

"""What to keep of each forward step of a loop, so that its adjoint can run later.

The rest of the step is computed again from these records.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...ir.cloning import affected_by, sources_of
from ...ir.expr import ZERO, Expr, TensorLoad
from ...ir.indexing import to_index
from ...ir.loops import counters_of, tensors_needed
from ...ir.operation import ComputeOp, IterateOp, Operation, ScanOp, ScatterOp, topological_order
from ...ir.operators import all_of
from ...ir.tensor import Tensor
from ...ir.traverse import memory_nodes
from .contributions import Guard, guarded, scalars_read, spans_over
from .reindexing import size_of
from .stages import Stages

# A reduction over this many values is kept rather than computed again.
_DEEPEST_REPEATED = 16
# How much larger than the state such a result may be. An LSTM's gates are twice its size.
_LARGEST_KEPT = 8
# Tensors that are this much smaller than what they are made from are kept in its place.
_LEAST_SAVING = 4


class Slice(NamedTuple):
    """The record at `place` has just the `dimensions` of a tensor along which a read varies."""

    place: int
    dimensions: Sequence[int]


class Records:
    """`results` can be computed from `tensors`, if each read in `slices` goes to its record."""

    def __init__(self, op: IterateOp, stages: Stages, results: Sequence[Tensor]):
        self.tensors: list[Tensor] = []
        self.slices: dict[int, Slice] = {}  # by the id of the read
        self.sliced: list[Tensor] = []
        self._op, self._stages, states = op, stages, set(op.state_placeholder)
        order = affected_by(states, counters_of(op), results)
        self._changing = {*states, *(tensor for each in order for tensor in each.outputs)}
        self._own = self._own_stages() | {state.op for state in states}
        readers: dict[Tensor, list[Operation]] = defaultdict(list)
        needed = set(results)
        for each in reversed([*(state.op for state in op.state_placeholder), *order]):
            for tensor in (x for x in each.outputs if readers[x] or x in needed):
                may_keep = each in self._own
                if may_keep and self._keep_slices(tensor, readers[tensor]):
                    self.sliced.append(tensor)
                elif tensor in states or (may_keep and self._is_worth_keeping(tensor)):
                    self.tensors.append(tensor)
                else:
                    for source in sources_of(each):
                        readers[source].append(each)

    def _own_stages(self) -> set[Operation]:
        """Those of the forward step that are no part of a scan or a loop within it."""
        op = self._op
        inside = set(affected_by(set(op.state_placeholder), counters_of(op), op.update))
        order = topological_order(
            (each.op for each in op.update),
            lambda reader: (each.op for each in tensors_needed(reader) if each.op in inside),
        )
        inits = (init.op for each in order if isinstance(each, ScanOp) for init in each.init)
        return {each for each in order if self._has_fixed_shape(each)}.difference(inits)

    def _has_fixed_shape(self, op: Operation) -> bool:
        extents = (extent for tensor in op.outputs for extent in tensor.shape)
        return all(each.variables.isdisjoint(counters_of(self._op)) for each in extents)

    def _is_worth_keeping(self, tensor: Tensor) -> bool:
        op, size = tensor.op, size_of(tensor.shape)
        reads = (size_of(each.shape) for each in op.input_tensors if each in self._changing)
        if size * _LEAST_SAVING <= max(reads, default=0):
            return True
        depth = size_of(axis.range.extent for axis in op.reduce_axis)
        is_costly = not isinstance(op, ComputeOp | ScatterOp) or depth >= _DEEPEST_REPEATED
        return is_costly and size <= _LARGEST_KEPT * sum(size_of(x.shape) for x in self._op.outputs)

    def _keep_slices(self, tensor: Tensor, readers: Sequence[Operation]) -> bool:
        """If all its reads are like `table[t - 1, j]`, keep just those rows or columns."""
        if not all(isinstance(x, ComputeOp | ScatterOp) for x in readers) or any(
            each is tensor for reader in readers for each in reader.attrs.values()
        ):
            return False
        counter = self._op.counter.index
        known = {counter, *(x.index for e in (self._op.count, *tensor.shape) for x in e.variables)}

        def is_fixed(index: Expr) -> bool:
            scalars = scalars_read(index)
            return (
                scalars is not None
                and all(x.op in self._own or x not in self._changing for x in scalars)
                and known.issuperset(var.index for var in index.variables)
            )

        groups: dict[tuple[int, ...], tuple[dict[int, Expr], list[TensorLoad]]] = {}
        for read in (x for reader in readers for x in _reads(reader) if x.tensor is tensor):
            fixed = {n: to_index(x) for n, x in enumerate(read.operands) if is_fixed(x)}
            key = tuple(id(fixed.get(n)) for n in range(tensor.ndim))
            groups.setdefault(key, (fixed, []))[1].append(read)
        size = sum(
            size_of(x for n, x in enumerate(tensor.shape) if n not in fixed)
            for fixed, _ in groups.values()
        )
        if not groups or size * _LEAST_SAVING > size_of(tensor.shape):
            return False
        for fixed, reads in groups.values():
            dimensions = [n for n in range(tensor.ndim) if n not in fixed]
            self.slices |= dict.fromkeys(map(id, reads), Slice(len(self.tensors), dimensions))
            self.tensors.append(self._slice(tensor, fixed))
        return True

    def _slice(self, tensor: Tensor, fixed: dict[int, Expr]) -> Tensor:
        """Zeros at a step that has no such slice, where its readers have guards of their own."""
        spans = spans_over(tensor.shape)
        inside = all_of((x >= ZERO) & (x < spans[n].extent) for n, x in fixed.items())
        element = tensor(*(fixed.get(n, span.var) for n, span in enumerate(spans)))
        others = [span for n, span in enumerate(spans) if n not in fixed]
        value = guarded([Guard(inside)], element)
        return self._stages.compute(f"{tensor.name}.slice", others, value)[0]


def _reads(op: Operation) -> Iterator[TensorLoad]:
    exprs = [x for axis in op.reduce_axis for x in (axis.range.min, axis.range.extent)]
    if isinstance(op, ScatterOp):
        exprs += [*op.init, *op.index, op.condition]
    assert isinstance(op, ComputeOp | ScatterOp)
    return (x for x in memory_nodes([*exprs, *op.body]) if isinstance(x, TensorLoad))

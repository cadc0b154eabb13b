"""The adjoint of a loop, which is a loop over the same steps in the opposite order.

One step is differentiated once, over the loop's own placeholders. That and the step itself are
then copied to wherever checkpoints.py runs them. Only what the adjoint reads is kept from the
forward steps, which is nothing at all if they are linear in what varies.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...ir.cloning import affected_by, clone, counter_values, sources_of
from ...ir.dtype import FLOAT32, DType
from ...ir.expr import ZERO, Expr
from ...ir.indexing import to_index
from ...ir.loops import counters_of, tensors_needed
from ...ir.operation import ComputeOp, IterateOp, Operation, ScanOp, ScatterOp, topological_order
from ...ir.tensor import Tensor
from .checkpoints import Reverser, Sweep, number_in
from .contributions import Span
from .reindexing import size_of
from .stages import Stages

# A reduction over this many values is kept rather than computed again.
_DEEPEST_REPEATED = 16
# How much larger than the state such a result may be. An LSTM's gates are twice its size.
_LARGEST_KEPT = 8
# A tensor that is this much smaller than what it is made from is kept in its place.
_LEAST_SAVING = 4


def wide_dtype(dtype: DType) -> DType:
    """The dtype of a sum over all the steps."""
    return FLOAT32 if dtype.bits == 16 else dtype


class Loop:
    def __init__(self, op: IterateOp, stages: Stages):
        self.op, self.stages = op, stages
        self.steps = Span(op.counter.index, to_index(op.count))
        self.updates = dict(zip(op.state_placeholder, op.update, strict=True))
        inside = affected_by(self.updates, counters_of(op), op.update)
        inside += (each.op for each in op.update if each not in self.updates)
        self.inside = set(inside)
        reads = dict.fromkeys(tensor for each in inside for tensor in sources_of(each))
        self.captured = [each for each in reads if not self._changes(each)]

    def _changes(self, tensor: Tensor) -> bool:
        return tensor.op in self.inside or tensor in self.updates

    def _own_stages(self) -> set[Operation]:
        """Those of the step that are no part of a scan or a loop within it."""
        order = topological_order(
            (each.op for each in self.op.update),
            lambda op: (each.op for each in tensors_needed(op) if each.op in self.inside),
        )
        inits = (init.op for op in order if isinstance(op, ScanOp) for init in op.init)
        return set(order).difference(inits)

    def _is_worth_keeping(self, tensor: Tensor) -> bool:
        op, size = tensor.op, size_of(tensor.shape)
        if any(not x.variables.isdisjoint(counters_of(self.op)) for x in tensor.shape):
            return False
        reads = (size_of(each.shape) for each in op.input_tensors if self._changes(each))
        if size * _LEAST_SAVING <= max(reads, default=0):
            return True
        depth = size_of(axis.range.extent for axis in op.reduce_axis)
        is_costly = not isinstance(op, ComputeOp | ScatterOp) or depth >= _DEEPEST_REPEATED
        return is_costly and size <= _LARGEST_KEPT * sum(size_of(x.shape) for x in self.updates)

    def _records_for(self, results: Sequence[Tensor]) -> list[Tensor]:
        """The states and stages of a forward step from which `results` can be computed."""
        own, seen, records = self._own_stages(), set[Tensor](), []
        dependent = set(affected_by(self.updates, counters_of(self.op), results))
        pending = list(results)
        while pending:
            if (tensor := pending.pop()) not in seen:
                seen.add(tensor)
                if tensor in self.updates or (tensor.op in own and self._is_worth_keeping(tensor)):
                    records.append(tensor)
                elif tensor.op in dependent:
                    pending += sources_of(tensor.op)
        return records

    def _states_for(self, results: Sequence[Tensor]) -> list[Tensor]:
        """The states that `results` depend on, in the same step or through earlier ones."""
        seen, pending = set[Tensor](), list(results)
        while pending:
            if (tensor := pending.pop()) not in seen and self._changes(tensor):
                seen.add(tensor)
                pending += (
                    [self.updates[tensor]] if tensor in self.updates else sources_of(tensor.op)
                )
        return [state for state in self.updates if state in seen]

    def _at_step(
        self, step: Expr, results: Sequence[Tensor], tensors: Mapping[Tensor, Tensor]
    ) -> list[Tensor]:
        return clone(results, tensors, counter_values(self.op.counter, step))

    def backwards(
        self, before: Sequence[Tensor], after: Sequence[Tensor], last: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        """What the adjoints `last` have become at the first step.

        The adjoint of one step turns the placeholders `before` into `after`.
        """
        op, records = self.op, self._records_for(after)
        stop = None if op.stop is None else op.state_placeholder[op.stop]
        states = self._states_for(records if stop is None else [*records, stop])
        inits = dict(zip(op.state_placeholder, op.init, strict=True))

        def forward(step: Expr, given: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            results = [*(self.updates[each] for each in states), *records]
            made = self._at_step(step, results, dict(zip(states, given, strict=True)))
            return made[: len(states)], made[len(states) :]

        def backward(step: Expr, kept: Sequence[Tensor], later: Sequence[Tensor]) -> list[Tensor]:
            tensors = dict(zip([*records, *before], [*kept, *later], strict=True))
            return self._at_step(step, after, tensors)

        sweep = Sweep(
            op.name,
            ZERO if op.resume is None else number_in(op.init[op.resume]()),
            self.steps.extent,
            next((n for n, each in enumerate(states) if each is stop), None),
            records,
            forward,
            backward,
        )
        return Reverser(self.stages).reverse(sweep, [inits[each] for each in states], last)

"""The adjoint of a loop, which is a loop over the same steps in the opposite order.

One step is differentiated once, over the loop's own placeholders. That and the step itself are
then copied to wherever checkpoints.py runs them. Only what the adjoint reads is kept from the
forward steps, which is nothing at all if they are linear in what varies.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.cloning import affected_by, clone, counter_values, sources_of
from ...ir.dtype import FLOAT32, DType
from ...ir.expr import ZERO, Expr
from ...ir.indexing import to_index
from ...ir.loops import counters_of
from ...ir.operation import IterateOp
from ...ir.tensor import Tensor
from .checkpoints import Reverser, Sweep, number_in
from .contributions import Span
from .records import Records
from .stages import Stages


def wide_dtype(dtype: DType) -> DType:
    """The dtype of a sum over all the steps."""
    return FLOAT32 if dtype.bits == 16 else dtype


class Loop:
    def __init__(self, op: IterateOp, stages: Stages):
        self.op, self.stages = op, stages
        self.steps = Span(op.counter.index, to_index(op.count))
        self.updates = dict(zip(op.state_placeholder, op.update, strict=True))
        inside = affected_by(self.updates, counters_of(op), op.update)
        for state, update in self.updates.items():
            if update not in self.updates and update.op not in inside:
                # It copies a captured tensor. The copy belongs to this loop alone.
                inside.append(update.op)
                (self.updates[state],) = update.op.input_tensors
        changing = {*inside, *(state.op for state in self.updates)}
        reads = dict.fromkeys(tensor for each in inside for tensor in sources_of(each))
        self.captured = [each for each in reads if each.op not in changing]

    def _states_for(self, results: Sequence[Tensor]) -> list[Tensor]:
        """The states that `results` depend on, in the same step or through earlier ones."""
        seen, pending, captured = set[Tensor](), list(results), set(self.captured)
        while pending:
            if (tensor := pending.pop()) not in seen and tensor not in captured:
                seen.add(tensor)
                pending += (
                    [self.updates[tensor]] if tensor in self.updates else sources_of(tensor.op)
                )
        return [state for state in self.updates if state in seen]

    def backwards(
        self, before: Sequence[Tensor], after: Sequence[Tensor], last: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        """What the adjoints `last` have become at the first step.

        The adjoint of one step turns the placeholders `before` into `after`.
        """
        op, needs = self.op, Records(self.op, self.stages, after)
        records = needs.tensors
        stop = None if op.stop is None else op.state_placeholder[op.stop]
        states = self._states_for(records if stop is None else [*records, stop])
        inits = dict(zip(op.state_placeholder, op.init, strict=True))

        def forward(step: Expr, given: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            results = [*(self.updates[each] for each in states), *records]
            tensors = dict(zip(states, given, strict=True))
            made = clone(results, tensors, counter_values(op.counter, step))
            return made[: len(states)], made[len(states) :]

        def backward(step: Expr, kept: Sequence[Tensor], later: Sequence[Tensor]) -> list[Tensor]:
            tensors = dict(zip([*records, *before], [*kept, *later], strict=True))
            tensors |= {each: each for each in needs.sliced}
            slices = {read: (kept[x.place], x.dimensions) for read, x in needs.slices.items()}
            return clone(after, tensors, counter_values(op.counter, step), slices)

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

"""The dimensions of a loop's state along which no position ever needs another's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ..ir.expr import TensorLoad
from ..ir.indexing import to_index
from ..ir.loops import enclosing_loops
from ..ir.operation import ComputeOp, IterateOp, Operation
from ..ir.tensor import Tensor
from ..ir.traverse import memory_nodes

# For each tensor of a step that follows a dimension of the state, which of its own does.
Places = Mapping[Tensor, int]


def carried(loop: IterateOp) -> list[int]:
    """The states that a block has a part of. It finds for itself whether all of it is frozen."""
    places = range(len(loop.outputs))
    return [place for place in places if loop.frozen is None or place != loop.stop]


class Independence:
    """`ops` has each operation of a schedule, producers first, with what computes it now."""

    def __init__(self, ops: Mapping[Operation, Operation], origin: Operation):
        self.ops, self.origin = ops, origin
        loops, inside = enclosing_loops(ops), {origin}
        for key in reversed(list(ops)):
            if loops.get(key) in inside:
                inside.add(key)
        self.inside = [key for key in ops if key in inside]
        loop_ops = (op for key in self.inside if isinstance(op := ops[key], IterateOp))
        self.changing = {state.op for op in loop_ops for state in op.state_placeholder}
        for key in self.inside:
            if any(tensor.op in self.changing for tensor in ops[key].input_tensors):
                self.changing.add(key)

    def places(self, dimension: int) -> Places | None:
        """None if some position along the dimension reads another."""
        outputs = self.origin.outputs
        if outputs[0].ndim <= dimension:
            return None
        extent = to_index(outputs[0].shape[dimension])
        # Where each operation is read at the reader's own position. None is any other read.
        reads: dict[Operation, set[int | None]] = defaultdict(set, {self.origin: {dimension}})
        found: dict[Tensor, int] = {}
        for key in reversed(self.inside):
            if not reads[key]:
                continue
            op, place = self.ops[key], next(iter(reads[key])) if len(reads[key]) == 1 else None
            tensors = list(key.outputs)
            if isinstance(op, IterateOp):
                tensors = [tensors[n] for n in carried(op)]
            if place is not None and not (
                all(x.ndim > place and to_index(x.shape[place]) is extent for x in tensors)
                and (isinstance(op, ComputeOp | IterateOp) or not op.input_tensors)
            ):
                place = None
            if place is None and key in self.changing:
                return None
            if place is not None:
                found |= dict.fromkeys(tensors, place)
            self._note_reads(op, place, reads)
        return found

    def _note_reads(
        self, op: Operation, place: int | None, reads: Mapping[Operation, set[int | None]]
    ) -> None:
        if isinstance(op, IterateOp):
            for n in carried(op):
                for tensor in (op.init[n], op.update[n], op.state_placeholder[n]):
                    reads[tensor.op].add(place)
        elif isinstance(op, ComputeOp) and place is not None:
            own = op.definition.elements[place].var
            for load in memory_nodes(op.definition.expressions()):
                if isinstance(load, TensorLoad):
                    places = [n for n, index in enumerate(load.operands) if index is own]
                    reads[load.tensor.op].add(places[0] if places else None)
        else:
            for tensor in op.input_tensors:
                reads[tensor.op].add(None)

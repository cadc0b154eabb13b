"""A program as calls of its kernels, of which each distinct one is lowered once.

The tensors between kernels are scratch buffers of one Block, so the backend plans their memory
together. The checks on sizes are returned for the program's entry: equal kernels share their size
variables, so the first of them, whose names the messages quote, is also the first to fail.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..ir.arith.analyzer import Analyzer
from ..ir.buffer import Buffer
from ..ir.errors import Error
from ..ir.expr import ZERO, Address, Call, Checked, Var
from ..ir.indexing import to_index
from ..ir.loops import step_requirements
from ..ir.operation import IterateOp
from ..ir.statement import (
    NOTHING,
    Assert,
    Function,
    Invoke,
    all_expressions,
    block,
    called_functions,
    walk,
)
from ..ir.tensor import Tensor
from ..ir.traverse import memory_nodes
from ..schedule.frozen import FrozenSchedule
from ..schedule.layout import Layout
from .bind_arguments import internal_function
from .kernel_keys import kernel_key
from .lower_stages import Loops, StageLowering, with_sizes_as_indices
from .split_schedule import KernelStages
from .stages.spans import whole_span
from .stages.storage import Storage

# So many kernels are lowered as one function if they all differ: a function for each would cost
# half a millisecond, and hide the ranges of their results from their readers. Past this, the steps
# that take more than linear time in the size of a function would cost more.
MOST_KERNELS_LOWERED_WHOLE = 256


@dataclass(eq=False)
class _Lowered:
    function: Function
    # Whether no message names a stage or a tensor, so that it can stand for any equal kernel.
    is_anonymous: bool
    scratch: set[int]


def _is_anonymous(function: Function) -> bool:
    if not all(map(_is_anonymous, called_functions(function.body))):
        return False
    return not any(isinstance(each, Assert) for each in walk(function.body)) and not any(
        isinstance(node, Checked) or (isinstance(node, Call) and node.kind == "packed")
        for node in memory_nodes(all_expressions(function.body))
    )


class _Program:
    def __init__(
        self,
        schedule: FrozenSchedule,
        lowering: StageLowering,
        arguments: Mapping[Tensor, Storage],
        scalars: Sequence[Var],
        sizes: Analyzer,
    ):
        self.schedule, self.lowering, self.arguments = schedule, lowering, arguments
        self.scalars, self.sizes = scalars, sizes
        extents = (extent for tensor in arguments for extent in tensor.shape)
        typed = {*scalars, *(var for extent in extents for var in extent.variables)}
        self.shared = typed | {var.index for var in typed}
        self.entry_checks: list[Assert] = []
        self.faults: list[Error] = []

    def _layout(self, tensor: Tensor) -> Layout | None:
        if tensor in self.arguments:
            return self.arguments[tensor].layout
        return self.schedule.stage_map[tensor.op].storage.layout

    def _storage(self, tensor: Tensor) -> Storage:
        spans = [whole_span(to_index(extent)) for extent in tensor.shape]
        sizes = None if tensor in self.arguments else self.sizes
        return Storage(tensor.name, tensor.dtype, spans, self._layout(tensor), sizes=sizes)

    def key(self, kernel: KernelStages) -> Hashable:
        def stored(tensor: Tensor) -> object:
            # Scratch of a negative extent is clamped to be empty, which an argument need not be.
            is_clamped = tensor not in self.arguments and any(x.variables for x in tensor.shape)
            return tensor, self._layout(tensor), is_clamped

        needed, clipped = self.lowering.steps
        ops = [op for stage in kernel.stages for op in (stage.origin_op, stage.op) if needed]
        extra = [
            list(map(stored, kernel.inputs)),
            list(map(stored, kernel.outputs)),
            [(needed.get(op), op in clipped) for op in ops],
            [
                step_requirements(x.origin_op)
                for x in kernel.stages
                if isinstance(x.origin_op, IterateOp)
            ],
        ]
        return kernel_key(kernel.stages, extra, self.shared, self.lowering.stretched)

    def lower(self, kernel: KernelStages) -> _Lowered:
        storages = {tensor: self._storage(tensor) for tensor in (*kernel.inputs, *kernel.outputs)}
        placed = self.lowering.place(kernel.stages, storages.keys(), set(kernel.outputs))
        loops = self.lowering.loops(placed, storages, kernel.outputs, self.sizes)
        self.entry_checks += loops.entry_checks
        self.faults += loops.faults
        function = internal_function(
            (kernel.outputs[-1].op if kernel.outputs else kernel.stages[-1].op).name,
            [storage.buffer for storage in storages.values()],
            with_sizes_as_indices(loops.body, self.scalars),
            (storages[tensor].buffer for tensor in kernel.outputs),
        )
        return _Lowered(function, _is_anonymous(function), set(range(len(storages))))

    def calls(self, kernels: Sequence[KernelStages], keys: Sequence[Hashable]) -> Loops:
        known: dict[Hashable, _Lowered] = {}
        buffers = {tensor: storage.buffer for tensor, storage in self.arguments.items()}
        scratch: list[Buffer] = []
        uses: list[tuple[_Lowered, list[Tensor]]] = []
        for kernel, key in zip(kernels, keys, strict=True):
            if (lowered := known.get(key)) is None or not lowered.is_anonymous:
                lowered = known[key] = self.lower(kernel)
            tensors = [*kernel.inputs, *kernel.outputs]
            for place, tensor in enumerate(tensors):
                if tensor in self.arguments:
                    lowered.scratch.discard(place)
                elif tensor not in buffers:
                    parameter = lowered.function.parameters[place]
                    assert isinstance(parameter, Buffer)
                    buffers[tensor] = replace(parameter, name=tensor.name)
                    scratch.append(buffers[tensor])
            uses.append((lowered, tensors))
        for lowered in {lowered for lowered, _ in uses}:
            lowered.function = replace(lowered.function, aligned=frozenset(lowered.scratch))
        calls = []
        for lowered, tensors in uses:
            if lowered.function.body is not NOTHING:
                addresses = [Address(buffers[tensor], ZERO) for tensor in tensors]
                scalars = [x for x in lowered.function.parameters if isinstance(x, Var)]
                calls.append(Invoke(lowered.function, (*addresses, *scalars)))
        return Loops(block(calls, scratch), self.entry_checks, self.faults)


def lower_kernels(
    kernels: Sequence[KernelStages],
    schedule: FrozenSchedule,
    lowering: StageLowering,
    arguments: Mapping[Tensor, Storage],
    scalars: Sequence[Var],
    sizes: Analyzer,
) -> Loops | None:
    """None if the kernels are few and all different, and so are better lowered as a whole."""
    count = sum(bool(kernel.outputs) for kernel in kernels)
    if count <= min(MOST_KERNELS_LOWERED_WHOLE, 1):
        return None
    program = _Program(schedule, lowering, arguments, scalars, sizes)
    keys = [program.key(kernel) for kernel in kernels]
    if count <= MOST_KERNELS_LOWERED_WHOLE and len(set(keys)) == len(keys):
        return None
    return program.calls(kernels, keys)

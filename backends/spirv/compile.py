"""Host statements and their kernels to a SPIR-V module. It needs no device and no Vulkan SDK."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from ...ir.buffer import Buffer
from ...ir.expr import ONE, ZERO, Const, Expr, Var
from ...ir.operators import binary
from ...ir.statement import Bind, Function, Origin, Statement, block, map_called, map_children
from ...ir.target import Target
from ...lower.gpu.kernels import Kernel, Launch
from ...lower.gpu.limits import check_shared, size_in_bytes
from ...runtime.device_module import DeviceModule
from ...runtime.signature import Check
from ...runtime.vulkan.interface import MACHINE
from ...runtime.vulkan.numbers import Capability, ExecutionMode, Op
from ..host_steps import device_function, kernel_symbol, shared_arrays
from .kernel import KernelEmitter
from .loop_limit import check_loop_limit
from .rounding import round_correctly
from .writer import Builder, Id, ModuleWriter, text_words

__all__ = ["compile_functions"]

_COMPUTE_SHADER = 5
# Without these a driver may round as it likes, and assume that no value is tiny, infinite or NaN.
_FLOAT_CONTROLS = ("DenormPreserve", "SignedZeroInfNanPreserve", "RoundingModeRTE")


class _Compiler:
    def __init__(self, target: Target):
        self.target, self.module = target, ModuleWriter()
        self._lengths: dict[Kernel, dict[Buffer, Var]] = {}
        self._entries: list[Id] = []

    def prepare(self, function: Function) -> Function:
        return map_called(function.with_body(self._prepare(function.body)), self.prepare)

    def _prepare(self, statement: Statement) -> Statement:
        """Vulkan's own passes. The lengths of shared buffers of symbolic size become scalars."""
        if not isinstance(statement, Launch):
            return map_children(statement, self._prepare)
        old = check_loop_limit(statement.kernel, self.target.max_loop_iterations)
        lengths = {x: Var("length") for x in old.shared if not isinstance(x.size(), Const)}
        kernel = replace(
            old, body=round_correctly(old.body), scalars=(*old.scalars, *lengths.values())
        )
        self._lengths[kernel] = lengths
        binds = [Bind(var, binary("max", buffer.size(), ONE)) for buffer, var in lengths.items()]
        return block([*binds, Launch(kernel, statement.grid)])

    def emit(
        self, warp: int, function: Function, kernel: Kernel, checks: dict[Check, int]
    ) -> tuple[str, Expr]:
        module, lengths = self.module, self._lengths[kernel]
        symbol = kernel_symbol(len(self._entries), kernel)
        emitter = KernelEmitter(kernel, module, checks, warp, self.target.thread_warp_size)
        interface, entry = emitter.function(symbol, shared_arrays(function), lengths)
        limit = self.target.max_shared_memory_per_block
        check_shared(list(kernel.shared), interface.shared_bytes, Origin(kernel.name, None), limit)
        self._entries.append(entry)
        operands = (*text_words(symbol), *emitter.builder.globals)
        module.entry_points.add(Op.EntryPoint, _COMPUTE_SHADER, entry, *operands)
        module.modes.add(Op.ExecutionMode, entry, ExecutionMode.LocalSize, interface.threads, 1, 1)
        module.strings.add(Op.String, module.new_id(), *text_words(interface.to_json()))
        return symbol, sum(map(size_in_bytes, lengths), ZERO.as_expr())

    def finish(self) -> bytes:
        module = self.module
        if not self._entries:  # a module must have an entry point
            entry = Builder(module).finish()
            module.entry_points.add(Op.EntryPoint, _COMPUTE_SHADER, entry, *text_words("nothing"))
            module.modes.add(Op.ExecutionMode, entry, ExecutionMode.LocalSize, 1, 1, 1)
        for name, bits in product(_FLOAT_CONTROLS, sorted(module.float_widths)):
            module.capabilities.add(Capability[name])
            for entry in self._entries:
                module.modes.add(Op.ExecutionMode, entry, ExecutionMode[name], bits)
        return module.to_bytes()


def compile_functions(
    functions: Sequence[Function], target: Target, warps: Sequence[int]
) -> DeviceModule:
    """Compile what `finalize_kernels` gives. `warps` has the size that each was lowered for."""
    compiler = _Compiler(target)
    programs = [
        device_function(compiler.prepare(function), partial(compiler.emit, warp))
        for function, warp in zip(functions, warps, strict=True)
    ]
    return DeviceModule(compiler.finish(), programs, MACHINE)

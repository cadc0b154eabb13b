"""Host statements and their kernels to a module of PTX. It needs no GPU and no CUDA toolkit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from ...ir.errors import InternalError
from ...ir.expr import Expr
from ...ir.large_stack import with_large_stack
from ...ir.statement import Function
from ...ir.target import Target
from ...lower.gpu.kernels import Kernel
from ...runtime.device_module import DeviceModule
from ...runtime.signature import Check, Machine
from ..host_steps import device_function, kernel_symbol, shared_arrays
from ..llvm.native import optimize, parsed, target_machine
from ..llvm.text import METADATA, ModuleText
from .kernel import KernelEmitter

__all__ = ["compile_functions"]

_TRIPLE = "nvptx64-nvidia-cuda"
_OLD_PARAMETER_BYTES = 4096  # the most that a kernel takes before PTX 8.1


def _machine(target: Target, kernels: Sequence[Kernel]) -> Machine:
    """The oldest PTX that has what we emit, so that old drivers can load it."""
    capability = target.compute_capability
    version = "+ptx70" if capability <= 80 else ""  # later GPUs imply their own
    if capability <= 90 and any(each.parameter_bytes > _OLD_PARAMETER_BYTES for each in kernels):
        version = "+ptx81"
    return Machine(_TRIPLE, target.cuda_architecture, version)


@contextmanager
def _optimized(text: str, machine: Machine) -> Iterator[tuple[Any, Any]]:
    generator = target_machine(machine.triple, machine.cpu, machine.features)
    try:
        with parsed(text, generator) as module:
            optimize(module, generator)
            yield module, generator
    except RuntimeError as error:
        raise InternalError(f"LLVM refused the generated code: {error}") from None


def _source(text: str, machine: Machine, fmt: str) -> str | bytes:
    with _optimized(text, machine) as (module, _):
        return bytes(module.as_bitcode()) if fmt == "bc" else str(module)


def compile_functions(functions: Sequence[Function], target: Target) -> DeviceModule:
    """Compile what `finalize_kernels` gives. Calling the module calls the first function."""
    module = ModuleText()
    kernels: list[Kernel] = []

    def emit(function: Function, kernel: Kernel, checks: dict[Check, int]) -> tuple[str, Expr]:
        symbol, aliased = kernel_symbol(len(kernels), kernel), shared_arrays(function)
        kernels.append(kernel)
        return symbol, KernelEmitter(kernel, module, target, checks).function(symbol, aliased)

    programs = [device_function(function, emit) for function in functions]
    text, machine = module.text() + METADATA, _machine(target, kernels)
    with _optimized(text, machine) as (optimized, generator):
        ptx = str(with_large_stack(generator.emit_assembly, optimized))
    return DeviceModule(ptx, programs, machine, partial(_source, text, machine))

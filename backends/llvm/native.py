"""From LLVM assembly to machine code, through llvmlite."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from ...ir.large_stack import with_large_stack
from ...runtime.machine import initialize_llvm


@cache
def target_machine(triple: str, cpu: str, features: str) -> Any:
    """The names must have been validated: LLVM ends the process on some that it does not know."""
    initialize_llvm()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=2, reloc="pic", codemodel="default"
    )


@contextmanager
def parsed(text: str, machine: Any, context: Any = None) -> Iterator[Any]:
    """A verified module for `machine`, since LLVM may hang on one that is not.

    It has a context of its own by default: the global one never frees its types and constants.
    """
    module = llvm.parse_assembly(text, context or llvm.create_context())
    try:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        yield module
    finally:
        module.close()


def optimize(module: Any, machine: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = True
    options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    _run_once(builder.getModulePassManager(), module, builder)


def inline_always(module: Any, machine: Any) -> None:
    """Inline the functions that are marked `alwaysinline`, and change nothing else."""
    manager = llvm.create_new_module_pass_manager()
    manager.add_always_inliner_pass()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    _run_once(manager, module, builder)


def _run_once(manager: Any, module: Any, builder: Any) -> None:
    """A pass manager can run only once, and llvmlite's own `close` fails to free it."""
    try:
        with_large_stack(manager.run, module, builder)
    finally:
        NewPassManager._dispose(manager)
        manager.detach()

"""Final loop IR to a module of native CPU kernels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from ...ir.errors import ArgumentError, InternalError, TargetError
from ...ir.large_stack import with_large_stack
from ...ir.processors import BASELINE, PROCESSORS
from ...ir.statement import Function
from ...ir.target import Target, as_target
from ...runtime.module import Module
from ...runtime.signature import Machine, Signature
from ..llvm.native import optimize, parsed, target_machine
from ..llvm.text import METADATA, ModuleText
from .imports import Import, prototypes, read_import
from .kernel import ATTRIBUTES, emit_kernel
from .masked_loads import fence_masked_loads

__all__ = ["compile_functions", "source_text"]

_FORMATS = {"": "ll", "ll": "ll", "asm": "asm", "s": "asm", "bc": "bc"}


class _Program(NamedTuple):
    text: str
    imports: list[Import]
    signatures: list[Signature]
    target: Target

    @property
    def machine(self) -> Any:
        target = self.target
        return target_machine(target.triple, BASELINE[target.architecture], target.features)


def _attributes(target: Target) -> str:
    # Without builtins, LLVM turns no loop into a call of memset or memcpy.
    attributes = ['nounwind "no-builtins"']
    if target.cpu in PROCESSORS[target.architecture]:
        attributes.append(f'"tune-cpu"="{target.cpu}"')
    if target.vector_bytes == 64:
        attributes.append('"prefer-vector-width"="512" "min-legal-vector-width"="512"')
    return f"attributes {ATTRIBUTES} = {{ {' '.join(attributes)} }}"


def _emit(functions: Sequence[Function], target: Target) -> _Program:
    sources = dict.fromkeys(source for function in functions for source in function.imports)
    imports = [read_import(source, target) for source in sources]
    imported = prototypes(imports, target)
    module, signatures = ModuleText(), []
    for position, function in enumerate(functions):
        symbol = f"tilewright_kernel{position}_{re.sub(r'[^A-Za-z0-9]', '_', function.name[:64])}"
        signatures.append(emit_kernel(function, symbol, module, target, imported))
    return _Program(module.text() + _attributes(target) + METADATA, imports, signatures, target)


def _link(module: Any, imports: list[Import], context: Any) -> None:
    linked: set[str] = set()
    # Programs import a revised file without withdrawing the old one, so the last definition wins.
    for each in reversed(imports):
        try:
            addition = llvm.parse_assembly(each.text, context)
            for function in addition.functions:
                if not function.is_declaration and function.linkage.name == "external":
                    if function.name in linked:
                        function.linkage = "linkonce_any"
                    linked.add(function.name)
            module.link_in(addition)
        except RuntimeError as error:
            raise TargetError(f"the imported LLVM code cannot be linked: {error}") from None
    names = {name for each in imports for name in each.functions}
    for function in module.functions if names else ():
        if function.name in names and not function.is_declaration:
            function.visibility, function.linkage = "default", "internal"


@contextmanager
def _optimized(program: _Program) -> Iterator[Any]:
    context = llvm.create_context()
    try:
        with parsed(program.text, program.machine, context) as module:
            _link(module, program.imports, context)
            optimize(module, program.machine)
            if program.target.has_feature("avx512f"):
                fence_masked_loads(module, program.machine, context)
            yield module
    except TargetError:
        raise
    except RuntimeError as error:
        raise InternalError(f"LLVM refused the generated code: {error}") from None


def _source(program: _Program, fmt: str) -> str | bytes:
    if fmt not in _FORMATS:
        raise ArgumentError(f"{fmt!r} is not a format of source code", 'use "ll", "asm" or "bc"')
    with _optimized(program) as module:
        if _FORMATS[fmt] == "asm":
            return str(with_large_stack(program.machine.emit_assembly, module))
        return bytes(module.as_bitcode()) if fmt == "bc" else str(module)


def compile_functions(functions: Sequence[Function], target: Target | str | None) -> Module:
    """Compile kernels into one module. Calling the module calls the first of them."""
    target = as_target(target)
    program = _emit(functions, target)
    with _optimized(program) as module:
        object_code = with_large_stack(program.machine.emit_object, module)
    machine = Machine(target.triple, target.cpu, target.features)
    return Module(object_code, program.signatures, machine, partial(_source, program))


def source_text(
    functions: Sequence[Function], target: Target | str | None, fmt: str = "ll"
) -> str | bytes:
    """The kernels as optimised LLVM assembly ("ll"), its bitcode ("bc") or machine "asm"."""
    return _source(_emit(functions, as_target(target)), fmt)

"""A module: compiled kernels that can be called, timed and saved."""

from __future__ import annotations

import copy
import functools
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from ..ir.errors import ArgumentError, TargetError
from ..ir.strides import Patterns
from .device import Device, device
from .machine import check_runs_here
from .paths import user_path
from .signature import Machine, Signature

if TYPE_CHECKING:
    from . import gate
    from .device_program import DeviceFunction
    from .timing import BenchmarkResult

__all__ = ["Function", "Module"]

_SOURCE_FORMATS = {"": "ll", "ll": "ll", "asm": "asm", "s": "asm"}
_TVM_ENTRY_NAME = "__tvm_main__"


class UnknownFunctionError(ArgumentError, AttributeError):
    """An ArgumentError where TVM programs catch AttributeError."""


class Launcher(Protocol):
    """Runs one function, on the CPU or on a GPU."""

    def function(self) -> Callable[..., None]: ...

    def timer(
        self, arguments: Sequence[Any], /
    ) -> tuple[Callable[[int], float], Callable[[], None]]: ...


class _NativeCallable:
    """Calling an instance calls its `_call`, with no Python frame between."""

    if TYPE_CHECKING:

        def __call__(self, *arguments: Any) -> None: ...

    else:
        __call__ = property(operator.attrgetter("_call"))


class Recompiler(NamedTuple):
    """How to compile the kernel of some name again, for arguments with patterns of strides."""

    build: Callable[[str, Patterns], Module]
    stages: int  # a measure of how long that takes


class _Code:
    """Object code, which is linked when one of its kernels is first called."""

    recompiler: Recompiler | None = None

    def __init__(self, object_code: bytes, signatures: Sequence[Signature], machine: Machine):
        self.object_code = object_code
        self.symbols = [signature.symbol for signature in signatures]
        self.machine = machine
        self.imports: dict[str, int] = {}
        self._linked: Any = None

    def launcher(self, signature: Signature, patterns: Patterns = ()) -> gate.Launcher:
        from . import gate
        from .jit import LinkedObject
        from .variants import Variants

        if self._linked is None:
            check_runs_here(self.machine)
            self._linked = LinkedObject(self.object_code, self.symbols, self.imports)
        variants = None
        if (recompiler := self.recompiler) is not None:
            make = functools.partial(_variant, recompiler, signature.name)
            variants = Variants(signature, make, recompiler.stages)
        return gate.Launcher(signature, self._linked, variants, patterns)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "imports": {}, "recompiler": None, "_linked": None}


def _variant(recompiler: Recompiler, name: str, patterns: Patterns) -> gate.Launcher:
    module = recompiler.build(name, patterns)
    return module._code.launcher(module.signatures[0], patterns)


class Function(_NativeCallable):
    """One kernel of a module. It writes into its output arguments and returns None."""

    def __init__(self, signature: Signature, launcher: Callable[[Signature], Launcher]):
        self.signature = signature
        self._make_launcher = launcher

    @functools.cached_property
    def launcher(self) -> Launcher:
        return self._make_launcher(self.signature)

    @functools.cached_property
    def _call(self) -> Callable[..., None]:
        return self.launcher.function()

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self.signature, self._make_launcher)

    def __repr__(self) -> str:
        return f"<Function {self.signature.name}>"


class Module(_NativeCallable):
    """Kernels that were compiled together. Calling the module calls the first of them.

    `source(format)` gives the code as "ll", "asm" or "bc". The machine code is freed when the
    module and its functions are dropped.
    """

    functions: tuple[DeviceFunction, ...] = ()  # the launch programs of a GPU module
    make_profiler: Callable[[], Callable[[Sequence[Any], float], Any]] | None = None

    def __init__(
        self,
        object_code: bytes,
        signatures: Sequence[Signature],
        machine: Machine,
        source: Callable[[str], str | bytes] | None = None,
    ):
        if not signatures:
            raise ArgumentError("a module needs at least one function")
        self.object_code = object_code
        self.signatures = tuple(signatures)
        self.machine = machine
        self.type_key = "llvm"
        self._imports: list[Module] = []
        self._source = source
        self._code = _Code(object_code, signatures, machine)
        self._functions = {s.name: Function(s, self._code.launcher) for s in signatures}

    @property
    def device(self) -> Device:
        """Where the kernels run, unless their arguments are on another device of its kind."""
        return device("cpu")

    @property
    def code_suffix(self) -> str:
        """That of a file with the kernels' code."""
        return "o"

    @property
    def imported_modules(self) -> list[Module]:
        return list(self._imports)

    @property
    def entry_name(self) -> str:
        return self.signatures[0].name

    @property
    def entry_func(self) -> Function:
        return self._functions[self.entry_name]

    @functools.cached_property
    def _call(self) -> Callable[..., None]:
        return self.entry_func._call

    def allow_strides(self, recompiler: Recompiler) -> None:
        """Without this, which must come before any call, strided arguments are always copied."""
        self._code.recompiler = recompiler

    def get_function(self, name: str, query_imports: bool = True) -> Function:
        """The kernel of that name, from this module or else one that it imports."""
        modules = list(self.with_all_imports()) if query_imports else [self]
        for module in modules:
            if name in module._functions:
                return module._functions[name]
        if name == _TVM_ENTRY_NAME:
            return self.entry_func
        known = ", ".join(repr(name) for module in modules for name in module._functions)
        raise UnknownFunctionError(f"the module has no function {name!r}; it has {known}")

    def __getitem__(self, name: str) -> Function:
        return self.get_function(name)

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        modules = self.with_all_imports() if query_imports else [self]
        return any(name in module._functions for module in modules)

    def import_module(self, module: Module) -> None:
        """Make another module's kernels part of this one, and of what it exports."""
        if not isinstance(module, Module):
            raise ArgumentError(f"only a Module can be imported, not a {type(module).__name__}")
        if self in module.with_all_imports():
            raise ArgumentError("a module cannot import itself, or a module that imports it")
        self._imports.append(module)

    def with_all_imports(self) -> Iterator[Module]:
        """This module and all that it imports, each once, depth first."""
        pending, seen = [self], set()
        while pending:
            if (module := pending.pop()) not in seen:
                seen.add(module)
                yield module
                pending += reversed(module._imports)

    def get_source(self, fmt: str = "") -> str:
        """The optimised LLVM IR ("ll", the default) or the assembly ("asm" or "s")."""
        if fmt not in _SOURCE_FORMATS:
            raise ArgumentError(f"a CPU module has no source format {fmt!r}", 'use "ll" or "asm"')
        text = self.generate_source(_SOURCE_FORMATS[fmt])
        return text if isinstance(text, str) else text.decode()

    def generate_source(self, fmt: str) -> str | bytes:
        if self._source is None:
            raise TargetError(
                "a module that was loaded holds only machine code", "build it again for its source"
            )
        return self._source(fmt)

    def time_evaluator(
        self,
        func_name: str,
        dev: Device | None = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        cache_flush_bytes: int = 0,
        f_preproc: str = "",
        *,
        ctx: Device | None = None,
    ) -> Callable[..., BenchmarkResult]:
        """A function that takes a kernel's arguments and times it.

        After one call to warm up, it takes `repeat` means of `number` calls each. `number` grows
        until a repeat lasts `min_repeat_ms`. Before each repeat, `cache_flush_bytes` of memory
        are swept and the function registered as `f_preproc` is called.
        """
        from .timing import TimeEvaluator

        device(ctx or dev or self.device).require()
        return TimeEvaluator(
            self.get_function(func_name),
            number,
            repeat,
            min_repeat_ms,
            limit_zero_time_iterations,
            cooldown_interval_ms,
            repeats_to_cooldown,
            cache_flush_bytes,
            f_preproc,
        )

    def profile(self, *arguments: Any, seconds: float = 0.3) -> Any:
        """The time of each stage, and its share of the machine's limits. The result prints.

        The kernel is built again with a clock between its stages, and called on `arguments` for
        about `seconds`. Each stage's least time is kept.
        """
        profiler = self._profiler
        self(*arguments)  # so that a mistake in the arguments is reported against this kernel
        return profiler(arguments, seconds)

    @functools.cached_property
    def _profiler(self) -> Callable[[Sequence[Any], float], Any]:
        if self.make_profiler is None:
            raise TargetError(
                "only a CPU kernel that was built from a schedule can be profiled",
                "time this one whole, with time_evaluator",
            )
        return self.make_profiler()

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """Write the code as "o", "s", "ll" or "bc", by default after the file's suffix.

        The object describes itself, so `load_module` opens it and any library it is linked into.
        """
        from .exporting import save

        save(self, user_path(file_name), fmt)

    def export_library(
        self,
        file_name: str | os.PathLike[str],
        fcompile: Callable[..., Any] | None = None,
        *,
        fpack_imports: None = None,
        addons: Sequence[str | os.PathLike[str]] | None = None,
        workspace_dir: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> None:
        """Write a ".tar", which needs no linker, or a shared library with a C header beside it.

        A library is linked, with the files in `addons`, by `fcompile(output, objects, **kwargs)`.
        The default is `create_shared`, which takes `cc=` and `options=`.
        """
        from .exporting import export_library

        if fpack_imports is not None:
            raise ArgumentError("fpack_imports is not supported", "imports are always packed")
        export_library(self, user_path(file_name), fcompile, addons or (), workspace_dir, kwargs)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _imports=list(self._imports))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Only the imports can be changed. Unlike a pickle, the copy keeps its source."""
        twin = self.__copy__()
        twin._imports = copy.deepcopy(self._imports, memo)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        from .module_format import version_of

        parts = self.object_code, self.functions or self.signatures, self.machine
        return (
            _unpickled,
            (version_of([self]), type(self), parts),
            {"_imports": list(self._imports)},
        )

    def __repr__(self) -> str:
        return f"<Module {', '.join(self._functions)} for {self.machine.cpu}>"


def _unpickled(version: int, kind: Callable[..., Module], parts: Sequence[Any]) -> Module:
    from .module_format import check_version

    check_version(version)
    return kind(*parts)

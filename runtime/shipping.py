"""Modules as files: objects, archives and shared libraries.

An object carries its module, serialised, in a section that a linker copies into any library made
from it. Loading reads that section and links the code with the JIT. So a damaged library never
reaches the system's loader, a rewritten one is seen afresh, and all kernels share one thread pool.
"""

from __future__ import annotations

import ctypes
import io
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from ..ir.errors import ArgumentError, TargetError
from . import elf
from .c_interface import HEADER_START, header_text, wrapper_text
from .device_module import DeviceModule, PtxFile
from .disk_cache import write_atomically
from .jit import find_symbol
from .linker import create_shared
from .machine import check_runs_here, host_machine, platform_of
from .module import Module
from .native import compile_text, runtime_text
from .paths import FileName, user_path
from .seal import SEAL_BYTES, is_sealed, sealed
from .serialize import describe, module_to_bytes, read_modules, rebuild

_SECTION = ".tilewright"
_MANIFEST = "manifest.json"
_PTX_START = re.compile(rb"(?:\s|//[^\n]*\n)*+\.version\s")
_TEXT_FORMATS = {"ll": "ll", "bc": "bc", "s": "asm", "asm": "asm"}


class LoadError(TargetError, ValueError):
    """A TargetError where TVM programs catch ValueError."""


def save(module: Module, path: Path, fmt: str) -> None:
    fmt = fmt or path.suffix[1:]
    if fmt in ("o", "obj"):
        write_atomically(path, _described_object(module, host_machine().triple))
    elif fmt in _TEXT_FORMATS or (isinstance(module, DeviceModule) and fmt == module.code_suffix):
        code = module._generate(_TEXT_FORMATS.get(fmt, fmt))
        write_atomically(path, code.encode() if isinstance(code, str) else code)
    else:
        raise ArgumentError(
            f"a module cannot be saved in the format {fmt!r}",
            "use o, s, ll or bc, or export_library for a .so or a .tar",
        )


def export_library(
    module: Module,
    path: Path,
    fcompile: Callable[..., Any] | None,
    addons: Sequence[FileName],
    workspace_dir: FileName | None,
    options: dict[str, Any],
) -> None:
    if path.suffix == ".tar" and not fcompile:
        if addons or any(options.values()):
            raise ArgumentError("a .tar is not linked, so it takes no addons or linker options")
        write_atomically(path, _archive(module))
        return
    if path.suffix in (".h", ".o", ".s", ".ll", ".bc"):
        raise ArgumentError(f"{path} does not name a library", "end it in .so or .tar, or use save")
    header = path.with_suffix(".h")
    if header.exists() and not header.read_bytes().startswith(HEADER_START.encode()):
        raise ArgumentError(
            f"the library's header would replace {header}, which Tilewright did not write",
            "give the library another name",
        )
    modules = list(module._with_imports())
    # C programs cannot call GPU functions: the library only carries them for `load_module`.
    native = [each for each in modules if not isinstance(each, DeviceModule)]
    signatures = [signature for each in native for signature in each.signatures]
    _check_linkable(native)
    triple = native[0].machine.triple if native else host_machine().triple
    if not fcompile and not options.get("cc"):
        options = {**options, "cc": _cross_compiler(triple)}
    runtime = compile_text(runtime_text(triple, "standalone") + wrapper_text(signatures), triple)
    with tempfile.TemporaryDirectory() as temporary:
        workspace = user_path(workspace_dir or temporary)
        objects = {
            workspace / f"lib{n}.o": _described_object(each, triple)
            for n, each in enumerate(modules)
        }
        objects[workspace / "runtime.o"] = runtime
        for name, contents in objects.items():
            write_atomically(name, contents)
        files = [str(user_path(name)) for name in (*objects, *addons)]
        (fcompile or create_shared)(str(path), files, **options)
    write_atomically(header, header_text(signatures).encode())


def load(file_name: FileName) -> Module:
    path = user_path(file_name)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise LoadError(f"cannot load {path}: {error.strerror}") from None
    if _PTX_START.match(data):
        return cast(Module, PtxFile(data.decode(errors="replace")))  # as far as import_module goes
    try:
        module = _read_binary(data) if elf.is_elf(data) else _read_archive(data)
    except TargetError as error:
        raise LoadError(f"cannot load {path}: {error}", "export the module again") from None
    for each in module._with_imports():
        if isinstance(each, DeviceModule):
            continue
        try:
            check_runs_here(each.machine)
        except TargetError as error:
            raise LoadError(f"cannot load {path}: {error}") from None
        each.type_key = "library"
        if elf.is_shared_library(data):
            each._code.imports = _addon_symbols(each, path, data)
    return module


def _described_object(module: Module, host_triple: str) -> bytes:
    alone: Module
    if isinstance(module, DeviceModule):
        alone = DeviceModule(module.object_code, module.functions, module.machine)
        carrier, triple = compile_text("", host_triple), host_triple
    else:
        alone = Module(module.object_code, module.signatures, module.machine)
        carrier, triple = module.object_code, module.machine.triple
    if not elf.is_elf(carrier):
        raise TargetError(f"objects for {triple} cannot be saved", "export a .tar")
    return sealed(elf.add_section(carrier, _SECTION, module_to_bytes(alone)))


def _check_linkable(modules: Sequence[Module]) -> None:
    if len({platform_of(module.machine.triple) for module in modules}) > 1:
        raise TargetError("modules for different architectures cannot share a library")
    symbols = set()
    for signature in (signature for module in modules for signature in module.signatures):
        if signature.symbol in symbols:
            raise ArgumentError(
                f"a library cannot hold two functions named {signature.name!r}",
                "build each with its own name=",
            )
        symbols.add(signature.symbol)


def _cross_compiler(triple: str) -> str | None:
    """None, for the default compiler, if the triple is this machine's."""
    if platform_of(triple) == platform_of(host_machine().triple):
        return None
    usual = f"{platform_of(triple)[0]}-linux-{triple.rpartition('-')[2]}-gcc"
    if not shutil.which(usual):
        raise TargetError(
            f"linking for {triple} needs a cross compiler, and {usual} was not found",
            "name one with cc=, or export a .tar, which needs none",
        )
    return usual


def _archive(module: Module) -> bytes:
    manifest, objects = describe(module)
    members = {_MANIFEST: manifest}
    for n, (each, code) in enumerate(zip(module._with_imports(), objects, strict=True)):
        members[f"lib{n}.{each.code_suffix if isinstance(each, DeviceModule) else 'o'}"] = code
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return sealed(stream.getvalue() + bytes(tarfile.BLOCKSIZE - SEAL_BYTES))


def _read_archive(data: bytes) -> Module:
    if not is_sealed(data):
        raise TargetError("it is damaged, or is not a Tilewright module")
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            manifest, *objects = (data[m.offset_data : m.offset_data + m.size] for m in archive)
    except (tarfile.TarError, ValueError) as error:
        raise TargetError(f"it is damaged: {error}") from None
    return rebuild(manifest, b"".join(objects))


def _read_binary(data: bytes) -> Module:
    is_sealed(data)  # another linker or `strip` leaves no seal; the section has its own checksum
    section = elf.read_section(data, _SECTION)
    if not section:
        raise TargetError("it is damaged, or holds no Tilewright module")
    first, *others = read_modules(section)
    for other in others:
        first.import_module(other)
    return first


def _addon_symbols(module: Module, path: Path, image: bytes) -> dict[str, int]:
    """The external functions of a kernel that come from its library, or one that it needs."""
    needed = elf.undefined_symbols(module.object_code)
    shared = set(filter(find_symbol, elf.undefined_symbols(image))) if needed else set()
    names = [name for name in needed if name not in shared]
    if not names:
        return {}
    try:
        library = ctypes.CDLL(_unused_spelling(path))
    except OSError as error:
        raise LoadError(f"cannot load {path}: {error}") from None
    return {name: address for name in names if (address := find_symbol(name, [library]))}


_opened: dict[Path, list[tuple[int, int]]] = {}


def _unused_spelling(path: Path) -> str:
    """A name that no earlier file at this path was opened by: the loader would return that one."""
    path, status = path.absolute(), path.stat()
    versions = _opened.setdefault(path, [])
    if (version := (status.st_ino, status.st_mtime_ns)) not in versions:
        versions.append(version)
    return f"{path.parent}{'/' * (1 + versions.index(version))}{path.name}"

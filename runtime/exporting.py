"""Writing modules as objects, archives and shared libraries.

An object carries its module, serialised, in a section that a linker copies into any library made
from it.
"""

from __future__ import annotations

import io
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..ir.errors import ArgumentError, TargetError
from . import elf
from .c_interface import HEADER_START, header_text, wrapper_text
from .disk_cache import write_atomically
from .linker import create_shared
from .machine import host_machine, platform_of
from .module_format import SECTION, describe, module_to_bytes
from .native import compile_text, runtime_text
from .paths import FileName, user_path
from .seal import SEAL_BYTES, sealed

if TYPE_CHECKING:
    from .module import Module

_MANIFEST = "manifest.json"
_TEXT_FORMATS = {"ll": "ll", "bc": "bc", "s": "asm", "asm": "asm"}


def save(module: Module, path: Path, fmt: str) -> None:
    fmt = fmt or path.suffix[1:]
    if fmt in ("o", "obj"):
        write_atomically(path, _described_object(module, host_machine().triple))
    elif fmt in _TEXT_FORMATS or fmt == module.code_suffix:
        code = module.generate_source(_TEXT_FORMATS.get(fmt, fmt))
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
    modules = list(module.with_all_imports())
    # C programs cannot call GPU functions: the library only carries them for `load_module`.
    native = [each for each in modules if each.device.is_host]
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


def _described_object(module: Module, host_triple: str) -> bytes:
    if module.device.is_host:
        carrier, triple = module.object_code, module.machine.triple
    else:
        carrier, triple = compile_text("", host_triple), host_triple
    if not elf.is_elf(carrier):
        raise TargetError(f"objects for {triple} cannot be saved", "export a .tar")
    return sealed(elf.add_section(carrier, SECTION, module_to_bytes(module, with_imports=False)))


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
    for n, (each, code) in enumerate(zip(module.with_all_imports(), objects, strict=True)):
        members[f"lib{n}.{each.code_suffix}"] = code
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return sealed(stream.getvalue() + bytes(tarfile.BLOCKSIZE - SEAL_BYTES))

"""Opening the files that `exporting` writes.

The module is read from its section and linked with the JIT. So a damaged library never reaches
the system's loader, a rewritten one is read again, and all kernels share one thread pool.
"""

from __future__ import annotations

import ctypes
import io
import re
import tarfile
from pathlib import Path
from typing import cast

from ..ir.errors import TargetError
from . import elf
from .device_module import DeviceModule, PtxFile
from .jit import find_symbol
from .machine import check_runs_here
from .module import Module
from .module_format import SECTION
from .paths import FileName, user_path
from .seal import is_sealed
from .serialize import read_modules, rebuild

_PTX_START = re.compile(rb"(?:\s|//[^\n]*\n)*+\.version\s")


class LoadError(TargetError, ValueError):
    """A TargetError where TVM programs catch ValueError."""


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
    for each in module.with_all_imports():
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
    section = elf.read_section(data, SECTION)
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

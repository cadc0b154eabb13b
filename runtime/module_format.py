"""A module as bytes: a JSON manifest and the object code, versioned and under a checksum.

    magic (8 bytes), format version (4), length of the body (8), SHA-256 of the body (32)
    body: length of the manifest (8), manifest, the objects in its order

Integers are little-endian. The version also covers signature.py and device_program.py. The object
of a GPU module is the code of its kernels, and its entry in the manifest has their programs too.
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, get_args

from ..ir.errors import TargetError
from .device_program import Argument, Read, Step, While

if TYPE_CHECKING:
    from .module import Module

FORMAT_VERSION = 1
# A file has this version only if it needs what that added: While, Read and the operator "same".
LATEST_VERSION = 2
SECTION = ".tilewright"  # of an object file, which holds these bytes
_MAGIC = b"\x89TWRIGHT"
_HEADER = struct.Struct("<8sIQ32s")
STEP_CLASSES = {kind.__name__: kind for kind in (Argument, *get_args(Step))}


def module_to_bytes(module: Module, with_imports: bool = True) -> bytes:
    manifest, objects = describe(module, with_imports)
    body = b"".join([len(manifest).to_bytes(8, "little"), manifest, *objects])
    version = version_of(module.with_all_imports() if with_imports else [module])
    return _HEADER.pack(_MAGIC, version, len(body), hashlib.sha256(body).digest()) + body


def read_sections(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """(manifest, objects) for each result of `module_to_bytes` that a linker has joined."""
    while data:
        if len(data) < _HEADER.size or not data.startswith(_MAGIC):
            raise TargetError("it is damaged, or is not a Tilewright module")
        _, version, length, checksum = _HEADER.unpack_from(data)
        check_version(version)
        body, data = data[_HEADER.size : _HEADER.size + length], data[_HEADER.size + length :]
        if len(body) != length or hashlib.sha256(body).digest() != checksum:
            raise TargetError("it is damaged: its checksum does not match")
        end = 8 + int.from_bytes(body[:8], "little")
        yield body[8:end], body[end:]


def check_version(version: object) -> None:
    if version not in range(1, LATEST_VERSION + 1):
        raise TargetError(
            f"it has format version {version}, and this Tilewright reads versions 1 to "
            f"{LATEST_VERSION}"
        )


def _is_recent(value: Any) -> bool:
    if isinstance(value, tuple):
        return value[:1] == ("same",) or any(map(_is_recent, value))
    is_step = type(value) in STEP_CLASSES.values()
    return isinstance(value, While | Read) or (is_step and _is_recent((*vars(value).values(),)))


def version_of(modules: Iterable[Module]) -> int:
    """The oldest that can hold them, so that as many releases as possible read the file."""
    is_recent = any(_is_recent(each.steps) for module in modules for each in module.functions)
    return LATEST_VERSION if is_recent else FORMAT_VERSION


def describe(module: Module, with_imports: bool = True) -> tuple[bytes, list[bytes]]:
    """The manifest of a module and its imports, and their objects."""
    modules = list(module.with_all_imports()) if with_imports else [module]
    entries = [
        {
            "machine": each.machine,
            "functions": each.signatures,
            "imports": [modules.index(imported) for imported in each._imports if with_imports],
            "object_bytes": len(each.object_code),
            **({"programs": _programs(each)} if each.functions else {}),
        }
        for each in modules
    ]
    manifest = json.dumps({"version": version_of(modules), "modules": entries}, default=vars)
    return manifest.encode(), [each.object_code for each in modules]


def _programs(module: Module) -> list[Any]:
    return [_encode((function.slots, function.steps)) for function in module.functions]


def _encode(value: Any) -> Any:
    """Steps as JSON, in which each object names its class."""
    if isinstance(value, tuple | list):
        return [_encode(item) for item in value]
    if type(value) in STEP_CLASSES.values():
        return {"is": type(value).__name__, **{k: _encode(v) for k, v in vars(value).items()}}
    return value

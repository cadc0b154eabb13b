"""Making modules again from the bytes that `module_format` describes."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..ir.errors import TargetError
from .device_module import DeviceModule
from .device_program import DeviceFunction
from .module import Module
from .module_format import STEP_CLASSES, check_version, module_to_bytes, read_sections
from .signature import ArrayParameter, Check, Machine, PackedCall, ScalarParameter, Signature

__all__ = ["module_from_bytes", "module_to_bytes"]


def module_from_bytes(data: bytes, source: Callable[[str], str | bytes] | None = None) -> Module:
    """The module that `module_to_bytes` wrote. Raises TargetError if the data is damaged."""
    modules = list(read_modules(data))
    if len(modules) != 1:
        raise TargetError("it is damaged: it does not hold exactly one module")
    modules[0]._source = source
    return modules[0]


def read_modules(data: bytes) -> Iterator[Module]:
    """The modules of several results of `module_to_bytes`, joined as a linker joins them."""
    return (rebuild(*section) for section in read_sections(data))


def rebuild(manifest: bytes, objects: bytes) -> Module:
    """The inverse of `describe`, from the objects joined."""
    try:
        document = json.loads(manifest)
        check_version(document["version"])
        modules: list[Module] = []
        start = 0
        for entry in document["modules"]:
            end = start + entry["object_bytes"]
            signatures = [_signature(function) for function in entry["functions"]]
            code, machine = objects[start:end], Machine(**entry["machine"])
            if "programs" in entry:
                functions = [
                    DeviceFunction(signature, *_decode(program))
                    for signature, program in zip(signatures, entry["programs"], strict=True)
                ]
                modules.append(DeviceModule(code, functions, machine))
            else:
                modules.append(Module(code, signatures, machine))
            start = end
        for module, entry in zip(modules, document["modules"], strict=True):
            for position in entry["imports"]:
                module.import_module(modules[position])
        return modules[0]
    except (ValueError, LookupError, TypeError) as error:
        raise TargetError(f"it is damaged: its manifest cannot be read ({error!r})") from None


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    if isinstance(value, dict):
        return STEP_CLASSES[value["is"]](**{k: _decode(v) for k, v in value.items() if k != "is"})
    return value


def _parameters(entries: Sequence[Any]) -> tuple[Any, ...]:
    def parameter(entry: Any) -> ArrayParameter | ScalarParameter | str:
        if isinstance(entry, str):
            return entry
        if "shape" in entry:
            return ArrayParameter(**{**entry, "shape": tuple(entry["shape"])})
        return ScalarParameter(**entry)

    return tuple(map(parameter, entries))


def _signature(entry: dict[str, Any]) -> Signature:
    return Signature(
        entry["name"],
        entry["symbol"],
        _parameters(entry["parameters"]),
        tuple(Check(**check) for check in entry["checks"]),
        tuple(
            PackedCall(call["name"], _parameters(call["arguments"]), call["result_dtype"])
            for call in entry["packed_calls"]
        ),
        tuple((source, output) for source, output in entry["in_place"]),
    )

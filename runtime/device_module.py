"""A module whose kernels run on a GPU."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ..ir.errors import ArgumentError
from .device import Device, cuda, vulkan
from .device_program import DeviceFunction
from .module import Function, Module
from .signature import Machine, Signature

if TYPE_CHECKING:
    from .device_call import DeviceLauncher, Image


def _first_device(machine: Machine) -> Device:
    return vulkan(0) if machine.triple.startswith("spirv") else cuda(0)


def _entries(ptx: str) -> dict[str, list[str]]:
    """The types of the parameters of each kernel."""
    found = re.findall(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)", re.sub(r"//.*", "", ptx))
    return {name: re.findall(r"\.param\s+(\.\w+)", parameters) for name, parameters in found}


class PtxFile:
    """Kernels without their launches, which the module that imports them supplies."""

    type_key = "cuda"

    def __init__(self, text: str):
        self.text = text
        self.entries = _entries(text)

    def get_source(self, fmt: str = "") -> str:
        return self.text

    def __call__(self, *arguments: Any) -> NoReturn:
        raise ArgumentError(
            "a PTX file does not say how to launch its kernels",
            "give it to import_module of the module that it was saved from, and call that",
        )

    __getitem__ = get_function = __call__


class _DeviceCode:
    """Kernels, which are loaded onto a device when they are first called there."""

    def __init__(self, code: bytes, functions: Sequence[DeviceFunction], machine: Machine):
        self._code = code
        self._functions = {function.signature.name: function for function in functions}
        self._machine = machine

    @functools.cached_property
    def _image(self) -> Image:
        from .device_call import Image

        return Image(self._code, self._machine, _first_device(self._machine))

    def launcher(self, signature: Signature) -> DeviceLauncher:
        from .device_call import DeviceLauncher

        return DeviceLauncher(self._functions[signature.name], self._image)

    def __reduce__(self) -> tuple[Any, ...]:
        return _DeviceCode, (self._code, list(self._functions.values()), self._machine)


class DeviceModule(Module):
    """GPU kernels, and the functions that launch them. Making one needs no device.

    `code` is PTX text, with a machine such as `Machine("nvptx64-nvidia-cuda", "sm_80", "")`, and
    `source("ll")` gives the LLVM IR that it came from. Or it is SPIR-V: see vulkan/interface.py.
    """

    def __init__(
        self,
        code: str | bytes,
        functions: Sequence[DeviceFunction],
        machine: Machine,
        source: Callable[[str], str | bytes] | None = None,
    ):
        code = code.encode() if isinstance(code, str) else code
        super().__init__(code, [function.signature for function in functions], machine, source)
        self.functions = tuple(functions)
        self.type_key = "cuda" if self.device == cuda(0) else "vulkan"
        self._is_device_part = False
        self._take_code(code)

    def _take_code(self, code: bytes) -> None:
        self.object_code = code
        kernels = _DeviceCode(code, self.functions, self.machine)
        self._functions = {s.name: Function(s, kernels.launcher) for s in self.signatures}
        for cached in ("_call", "_device_part"):
            vars(self).pop(cached, None)

    def import_module(self, module: Module | PtxFile) -> None:
        """As for any module. The kernels of a PTX file take the place of this module's own."""
        if not isinstance(module, PtxFile):
            return super().import_module(module)
        if self.type_key != "cuda":
            raise ArgumentError("a Vulkan module cannot import PTX")
        for name, parameters in _entries(self.object_code.decode()).items():
            if module.entries.get(name) != parameters:
                raise ArgumentError(
                    f"the PTX has no kernel {name!r} with the parameters that this module passes",
                    "import the PTX that was saved from the same build",
                )
        self._source = None  # the LLVM IR of the kernels that are replaced
        return self._take_code(module.text.encode())

    @property
    def device(self) -> Device:
        return _first_device(self.machine)

    @property
    def code_suffix(self) -> str:
        return "ptx" if self.type_key == "cuda" else "spv"

    @property
    def imported_modules(self) -> list[Module]:
        """TVM programs look for the device's code in the first import, so that is this code."""
        return list(self._imports) if self._is_device_part else [self._device_part, *self._imports]

    @functools.cached_property
    def _device_part(self) -> DeviceModule:
        part = copy.copy(self)
        part._imports, part._is_device_part = [], True
        return part

    def get_source(self, fmt: str = "") -> Any:
        """The PTX ("ptx", the default) or the optimised LLVM IR ("ll"); for Vulkan, the bytes of
        the SPIR-V ("spirv")."""
        if self.type_key == "vulkan":
            return self.generate_source(fmt)
        if fmt not in ("", "ptx", "asm", "s", "ll"):
            raise ArgumentError(f"a CUDA module has no source format {fmt!r}", 'use "ptx" or "ll"')
        text = self.generate_source(fmt)
        return text if isinstance(text, str) else text.decode()

    def with_ptx(self, text: str) -> DeviceModule:
        """A module that makes the same launches, of the kernels of the same names in `text`."""
        if self.type_key != "cuda":
            raise ArgumentError("a Vulkan module has no PTX")
        if not isinstance(text, str):
            raise ArgumentError(f"the PTX is a {type(text).__name__}", "give it as a string")
        return DeviceModule(text, self.functions, self.machine)

    def generate_source(self, fmt: str) -> str | bytes:
        if self.type_key == "vulkan" and fmt not in ("", "spirv", "spv"):
            raise ArgumentError(f"a Vulkan module has no source format {fmt!r}", 'use "spirv"')
        return super().generate_source(fmt) if fmt in ("ll", "bc") else self.object_code

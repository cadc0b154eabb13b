"""Which instruction sets this CPU has."""

from __future__ import annotations

import ctypes

from .processors import PROCESSORS, REQUIRED, Processor, with_implied

_AT_HWCAP, _AT_HWCAP2 = 16, 26
# The word of Linux's auxiliary vector that reports each feature, and the bits that it needs there
# (asm/hwcap.h). LLVM's own list omits most of these, and never marks one as absent.
_AARCH64_CAPABILITIES = {
    "fp-armv8": (_AT_HWCAP, [0]),
    "neon": (_AT_HWCAP, [1]),
    "crc": (_AT_HWCAP, [7]),
    "lse": (_AT_HWCAP, [8]),
    "fullfp16": (_AT_HWCAP, [9, 10]),
    "rdm": (_AT_HWCAP, [12]),
    "dotprod": (_AT_HWCAP, [20]),
    "i8mm": (_AT_HWCAP2, [13]),
    "bf16": (_AT_HWCAP2, [14]),
}


def _auxiliary_value(key: int) -> int:
    read = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return int(read(key))


def host_features(architecture: str, triple: str, cpu: str) -> dict[str, bool]:
    """Whether each feature is present, by LLVM's name. One that is not listed is absent."""
    from llvmlite import binding

    if architecture == "aarch64" and "linux" in triple:
        return {
            name: all(_auxiliary_value(word) >> bit & 1 for bit in bits)
            for name, (word, bits) in _AARCH64_CAPABILITIES.items()
        }
    try:
        return dict(binding.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot read them on every system
        named = PROCESSORS[architecture].get(cpu, Processor("")).features.split()
        return dict.fromkeys(with_implied(architecture, [*named, REQUIRED[architecture]]), True)

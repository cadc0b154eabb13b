"""The processors that a target may name, and the instruction sets that each one has.

Code is generated for an architecture's baseline plus the features listed here, and only tuned for
the named processor. So a target's features are exactly what its code may need, whatever else the
processor offers.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

KIB = 1024
MIB = 1024 * KIB


class Processor(NamedTuple):
    features: str
    cache_bytes: tuple[int, int, int] = (32 * KIB, 256 * KIB, 8 * MIB)
    # Whether its gather instruction beats a scalar load for each lane. From Skylake to Tiger Lake,
    # the microcode against Gather Data Sampling has ended that.
    has_fast_gathers: bool = False
    # Cycles between two divisions of whole vectors of float32, and of float64.
    division_cycles: tuple[float, float] = (4, 5)
    # Cycles for a load that straddles two cache lines.
    split_load_cycles: float = 1
    # What a vector must start on to be stored past the caches. NumPy's arrays are sure of only 16
    # bytes. But Intel's servers flush a cache line that is left partly written between steps, and
    # then plain stores are twice as fast.
    streaming_alignment: int = 16


# Each feature, with those that it implies. A host is used with the ones it has of these.
FEATURES: dict[str, dict[str, str]] = {
    "x86_64": {
        "sse": "", "sse2": "sse", "sse3": "sse2", "ssse3": "sse3", "sse4.1": "ssse3",
        "sse4.2": "sse4.1", "avx": "sse4.2", "avx2": "avx", "fma": "avx", "f16c": "avx",
        "popcnt": "", "lzcnt": "", "bmi": "", "bmi2": "", "movbe": "", "prfchw": "",
        "avxvnni": "avx2", "avx512f": "avx2 fma f16c", "avx512cd": "avx512f",
        "avx512bw": "avx512f", "avx512dq": "avx512f", "avx512vl": "avx512f",
        "avx512vnni": "avx512f", "avx512ifma": "avx512f", "avx512vpopcntdq": "avx512f",
        "avx512vbmi": "avx512bw", "avx512vbmi2": "avx512bw", "avx512bitalg": "avx512bw",
        "avx512bf16": "avx512bw", "avx512fp16": "avx512bw",
    },
    "aarch64": {
        "fp-armv8": "", "neon": "fp-armv8", "fullfp16": "fp-armv8", "dotprod": "neon",
        "i8mm": "neon", "bf16": "neon", "lse": "", "crc": "", "rdm": "neon",
    },
}  # fmt: skip

# Floats are passed in these registers, so they cannot be turned off.
REQUIRED = {"x86_64": "sse2", "aarch64": "neon"}
BASELINE = {"x86_64": "x86-64", "aarch64": "generic"}

_V2 = "sse4.2 popcnt"
_AVX = f"{_V2} avx"
_V3 = f"{_V2} avx2 fma f16c bmi bmi2 lzcnt movbe"
_V4 = f"{_V3} avx512cd avx512bw avx512dq avx512vl"
_ICELAKE = f"{_V4} prfchw avx512vnni avx512ifma avx512vbmi avx512vbmi2 avx512bitalg avx512vpopcntdq"
_ARMV82 = "crc lse rdm fullfp16 dotprod"


def _intel_avx512(features: str, cache_bytes: tuple[int, int, int]) -> Processor:
    return Processor(features, cache_bytes, False, (11, 16), 2, 64)


_FAMILIES: dict[str, dict[str, Processor]] = {
    "x86_64": {
        "x86-64 generic k8 opteron athlon64": Processor(""),
        "nocona amdfam10 barcelona": Processor("sse3"),
        "core2 atom bonnell btver1": Processor("ssse3"),
        "penryn": Processor("sse4.1"),
        "x86-64-v2 nehalem corei7 westmere silvermont slm goldmont goldmont-plus tremont": (
            Processor(_V2)
        ),
        "sandybridge corei7-avx bdver1": Processor(_AVX),
        "ivybridge core-avx-i btver2": Processor(f"{_AVX} f16c"),
        "bdver2 bdver3": Processor(f"{_AVX} f16c fma bmi lzcnt"),
        "x86-64-v3 haswell core-avx2 bdver4": Processor(_V3, division_cycles=(5, 8)),
        "broadwell skylake": Processor(f"{_V3} prfchw", division_cycles=(5, 8)),
        "znver1 znver2 znver3": Processor(f"{_V3} prfchw", (32 * KIB, 512 * KIB, 32 * MIB)),
        "alderlake raptorlake meteorlake arrowlake arrowlake-s lunarlake pantherlake gracemont "
        "sierraforest grandridge clearwaterforest": Processor(
            f"{_V3} prfchw avxvnni", (32 * KIB, 1280 * KIB, 24 * MIB), True, (5, 8)
        ),
        "knl knm": _intel_avx512(f"{_V3} avx512cd", (32 * KIB, 256 * KIB, 8 * MIB)),
        "x86-64-v4 skylake-avx512 skx cannonlake": _intel_avx512(_V4, (32 * KIB, MIB, 32 * MIB)),
        "cascadelake": _intel_avx512(f"{_V4} prfchw avx512vnni", (32 * KIB, MIB, 32 * MIB)),
        "cooperlake": _intel_avx512(
            f"{_V4} prfchw avx512vnni avx512bf16", (32 * KIB, MIB, 32 * MIB)
        ),
        "icelake-client rocketlake": _intel_avx512(_ICELAKE, (48 * KIB, 512 * KIB, 8 * MIB)),
        "icelake-server tigerlake": _intel_avx512(_ICELAKE, (48 * KIB, 1280 * KIB, 24 * MIB)),
        "sapphirerapids emeraldrapids graniterapids graniterapids-d diamondrapids": _intel_avx512(
            f"{_ICELAKE} avxvnni avx512bf16 avx512fp16", (48 * KIB, 2 * MIB, 64 * MIB)
        )._replace(has_fast_gathers=True),
        "znver4": Processor(f"{_ICELAKE} avx512bf16", (32 * KIB, MIB, 32 * MIB)),
        "znver5": Processor(f"{_ICELAKE} avxvnni avx512bf16", (48 * KIB, MIB, 32 * MIB)),
    },
    "aarch64": {
        "generic cyclone apple-a7 apple-a8 apple-a9 thunderx": Processor(""),
        "cortex-a34 cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73 falkor kryo "
        "thunderx2t99 apple-a10": Processor("crc", (32 * KIB, 512 * KIB, MIB)),
        "a64fx carmel apple-a11 apple-a12": Processor("crc lse rdm fullfp16"),
        "cortex-a55 cortex-a65 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-a78c "
        "cortex-a78ae cortex-x1 cortex-x1c neoverse-e1 tsv110": Processor(_ARMV82),
        "neoverse-n1 ampere1 ampere1a ampere1b": Processor(_ARMV82, (64 * KIB, MIB, 32 * MIB)),
        "cortex-a510 cortex-a520 cortex-a710 cortex-a715 cortex-a720 cortex-a725 cortex-x2 "
        "cortex-x3 cortex-x4 cortex-x925 neoverse-n2 neoverse-n3 neoverse-v1 neoverse-v2 "
        "neoverse-v3 neoverse-512tvb grace cobalt-100 oryon-1": Processor(
            f"{_ARMV82} i8mm bf16", (64 * KIB, MIB, 32 * MIB)
        ),
        "apple-a13 apple-a14 apple-m1": Processor(_ARMV82, (128 * KIB, 3 * MIB, 8 * MIB)),
        "apple-a15 apple-a16 apple-a17 apple-a18 apple-m2 apple-m3 apple-m4 apple-m5": Processor(
            f"{_ARMV82} i8mm bf16", (128 * KIB, 4 * MIB, 8 * MIB)
        ),
    },
}

PROCESSORS: dict[str, dict[str, Processor]] = {
    architecture: {name: each for names, each in families.items() for name in names.split()}
    for architecture, families in _FAMILIES.items()
}


def typical_processor(features: Collection[str]) -> Processor:
    """What to assume of a processor that the table does not name."""
    return PROCESSORS["x86_64"]["x86-64-v4"] if "avx512f" in features else Processor("")


def with_implied(architecture: str, features: Iterable[str]) -> set[str]:
    """The features, and all that they imply."""
    found: set[str] = set()
    pending = list(features)
    while pending:
        feature = pending.pop()
        if feature not in found:
            found.add(feature)
            pending.extend(FEATURES[architecture][feature].split())
    return found

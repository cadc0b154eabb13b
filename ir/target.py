"""What to compile for: TVM's target strings, and the facts about a machine that schedules use."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .dtype import as_dtype
from .errors import TargetError
from .host_features import host_features
from .processors import (
    BASELINE,
    FEATURES,
    PROCESSORS,
    REQUIRED,
    Processor,
    typical_processor,
    with_implied,
)

__all__ = ["Target", "TargetKind", "as_target"]

_KEYS = {
    "llvm": ("cpu",),
    "c": ("cpu",),
    "stackvm": ("cpu",),
    "cuda": ("cuda", "gpu"),
    "nvptx": ("cuda", "gpu"),
    "vulkan": ("vulkan", "gpu"),
}
# The CUDA architectures, and the most shared memory that one block can ask for on each.
_SHARED_KIBIBYTES = {
    "sm_70": 96, "sm_72": 96, "sm_75": 64, "sm_80": 163, "sm_86": 99, "sm_87": 163, "sm_89": 99,
    "sm_90": 227, "sm_90a": 227, "sm_100": 227, "sm_120": 99,
}  # fmt: skip
_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_TRIPLE = re.compile(r"(\w+)(?:-(?:unknown|pc|none))?-linux(?:-(gnu|musl))?")
# TVM's AArch64 targets name a revision of the architecture among their features.
_ARM_REVISION = re.compile(r"v[89](\.[0-9])?a")

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())
_described: ContextVar[str] = ContextVar("target_description", default="")

# Text that tells the innermost `with` block's target from any other, cheap enough for every call.
current_target_key = _described.get


class TargetKind(NamedTuple):
    name: str

    def __str__(self) -> str:
        return self.name


class _Machine(NamedTuple):
    triple: str
    architecture: str
    cpu: str
    features: frozenset[str]
    cache_bytes: tuple[int, int, int]
    cache_line_bytes: int = 64


def _host_caches(assumed: tuple[int, int, int]) -> tuple[tuple[int, int, int], int]:
    sizes, line = list(assumed), 64
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            level = int((folder / "level").read_text())
            size = (folder / "size").read_text().strip()
            size_bytes = int(size[:-1]) << {"K": 10, "M": 20}[size[-1]]
            if level <= 3 and size_bytes and (folder / "type").read_text().strip() != "Instruction":
                sizes[level - 1] = size_bytes
                line = int((folder / "coherency_line_size").read_text()) or line
        except (OSError, ValueError, LookupError):
            continue  # virtual machines often describe their caches only in part
    return (sizes[0], sizes[1], sizes[2]), line


@cache
def _host() -> _Machine:
    from llvmlite import binding

    triple, cpu = binding.get_process_triple(), binding.get_host_cpu_name()
    architecture = _ARCHITECTURES.get(triple.partition("-")[0])
    if architecture is None:
        raise TargetError(f"this machine is {triple}, but only x86-64 and AArch64 are supported")
    processor = PROCESSORS[architecture].get(cpu, Processor(""))
    present = [name for name, on in host_features(architecture, triple, cpu).items() if on]
    features = FEATURES[architecture].keys() & {*present, REQUIRED[architecture]}
    caches = _host_caches(processor.cache_bytes)
    return _Machine(triple, architecture, cpu, frozenset(features), *caches)


def _unknown(what: str, name: str, known: Collection[str]) -> TargetError:
    close = difflib.get_close_matches(name[:64], known)
    remedy = f"did you mean {' or '.join(close)}?" if close else f"use one of {', '.join(known)}"
    return TargetError(f"{name!r} is not a known {what}", remedy)


def _resolve(triple: str, cpu: str, attributes: list[str]) -> _Machine:
    """Check every name, because LLVM ends the process on some that it does not know."""
    machine = _host()
    architecture = machine.architecture
    if triple and triple != machine.triple:
        match = _TRIPLE.fullmatch(triple)
        if match is None or match[1] not in _ARCHITECTURES:
            raise TargetError(
                f"cannot compile for -mtriple={triple}",
                "use x86_64-linux-gnu or aarch64-linux-gnu",
            )
        architecture = _ARCHITECTURES[match[1]]
        triple = f"{architecture}-unknown-linux-{match[2] or 'gnu'}"
    if cpu == "native" and architecture != machine.architecture:
        raise TargetError(f"-mcpu=native means this machine, which is not {architecture}")
    if cpu != "native" and (cpu or triple):
        cpu = cpu or BASELINE[architecture]
        if cpu not in PROCESSORS[architecture]:
            raise _unknown(f"{architecture} CPU", cpu, PROCESSORS[architecture])
        processor = PROCESSORS[architecture][cpu]
        named = frozenset([*processor.features.split(), REQUIRED[architecture]])
        machine = _Machine(
            triple or machine.triple, architecture, cpu, named, processor.cache_bytes
        )
    features = with_implied(architecture, machine.features)
    for attribute in attributes:
        name = attribute[1:] if attribute[0] in "+-" else attribute
        if architecture == "aarch64" and _ARM_REVISION.fullmatch(name):
            continue
        if name not in FEATURES[architecture]:
            raise _unknown(f"{architecture} feature", name, FEATURES[architecture])
        if attribute[0] == "-":
            features = {each for each in features if name not in with_implied(architecture, [each])}
        else:
            features |= with_implied(architecture, [name])
    if REQUIRED[architecture] not in features:
        raise TargetError(f"{architecture} code cannot do without {REQUIRED[architecture]}")
    return machine._replace(features=frozenset(features))


def _parse(description: object) -> tuple[str, dict[str, str]]:
    if isinstance(description, Mapping):
        options = {
            str(key): ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            for key, value in description.items()
            if key != "host"
        }
        return options.pop("kind", ""), options
    if not isinstance(description, str):
        raise TargetError(f"a {type(description).__name__} is not a target", 'use "llvm"')
    kind, *words = description.split() or [""]
    options = {}
    key = None
    for word in words:
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            options[name] = value.strip("'\"") if equals else "1"
            key = None if equals else name
        elif key is not None:
            options[key], key = word, None
        else:
            raise TargetError(
                f"cannot read {word!r} in the target {description!r}",
                "write options as -name=value",
            )
    return kind, options


class Target:
    """A machine to compile for, such as `"llvm"` (this CPU) or `"llvm -mcpu=skylake-avx512"`.

    `-mcpu`, `-mtriple` and `-mattr` choose the CPU; other options are kept in `attrs`. Inside
    `with target:` it is the default. A GPU's vectors are its widest loads, of 16 bytes.
    """

    kind: TargetKind
    attrs: dict[str, str]
    host: Target | None
    _machine: _Machine

    def __init__(self, target: Target | str | Mapping[str, Any], host: Any = None):
        if isinstance(target, Target):
            kind, self.attrs, host = target.kind.name, dict(target.attrs), host or target.host
        else:
            kind, self.attrs = _parse(target)
            host = host or (target.get("host") if isinstance(target, Mapping) else None)
        if kind not in _KEYS:
            raise _unknown("kind of target", kind, _KEYS)
        self.kind = TargetKind(kind)
        self.host = None if host is None else Target(host)
        if self.is_gpu:
            self._machine = self.host._machine if self.host else _host()
        else:
            triple = self.attrs.get("mtriple", self.attrs.get("target", ""))
            self._machine = _resolve(triple, self.mcpu, self.mattr)

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of the innermost `with` block."""
        entered = _entered.get()
        if not entered and not allow_none:
            raise TargetError("no target is in effect", 'put this inside `with Target("llvm"):`')
        return entered[-1] if entered else None

    def __enter__(self) -> Target:
        _set_entered((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _set_entered(_entered.get()[:-1])

    def __str__(self) -> str:
        options = (f"-{key}={value}" for key, value in sorted(self.attrs.items()))
        return " ".join([self.kind.name, *options])

    def __repr__(self) -> str:
        return f"Target({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and (str(self), self.host) == (str(other), other.host)

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def is_gpu(self) -> bool:
        return "gpu" in _KEYS[self.kind.name]

    @property
    def keys(self) -> list[str]:
        if "keys" in self.attrs:
            return self.attrs["keys"].split(",")
        device = [self.attrs["device"]] if "device" in self.attrs else []
        return [*device, *_KEYS[self.kind.name]]

    @property
    def mcpu(self) -> str:
        """The `-mcpu` option as it was written; `cpu` is what it came to."""
        return self.attrs.get("mcpu", "")

    @property
    def mattr(self) -> list[str]:
        return [each for each in self.attrs.get("mattr", "").split(",") if each]

    @property
    def model(self) -> str:
        return self.attrs.get("model", "unknown")

    @property
    def libs(self) -> list[str]:
        """The `-libs` option, which changes nothing in the code."""
        return [each for each in self.attrs.get("libs", "").split(",") if each]

    @property
    def arch(self) -> str:
        return self.attrs.get("arch", "")

    @property
    def max_num_threads(self) -> int:
        """The most threads in one block of a GPU; 1 on a CPU."""
        default = {"cuda": 1024, "nvptx": 1024, "vulkan": 256}.get(self.kind.name, 1)
        given = self._number("max_num_threads", default)
        return min(given, default) if self.is_cuda else given

    def _number(self, option: str, default: int) -> int:
        given = self.attrs.get(option, str(default))
        if not given.isdecimal():
            raise TargetError(f"-{option}={given} is not a number")
        return int(given)

    @property
    def is_cuda(self) -> bool:
        return "cuda" in _KEYS[self.kind.name]

    @property
    def cuda_architecture(self) -> str:
        """A CUDA target's `-arch`: sm_80 by default, which later GPUs also run."""
        name = self.arch or self.mcpu or "sm_80"
        if name not in _SHARED_KIBIBYTES:
            raise _unknown("CUDA architecture", name, _SHARED_KIBIBYTES)
        return name

    @property
    def compute_capability(self) -> int:
        """The number in `cuda_architecture`."""
        return _capability(self.cuda_architecture)

    @property
    def thread_warp_size(self) -> int:
        """How many threads can exchange registers. 1 where that is not known."""
        return self._number("thread_warp_size", 1) if self.kind.name == "vulkan" else 32

    @property
    def max_shared_memory_per_block(self) -> int:
        """In bytes. Unless it is given, what every GPU has that the target's code runs on."""
        default = 16
        if self.is_cuda:
            own = self.cuda_architecture
            default = min(n for x, n in _SHARED_KIBIBYTES.items() if runs_on(own, _capability(x)))
        return self._number("max_shared_memory_per_block", default << 10)

    @property
    def max_loop_iterations(self) -> int:
        """After how many, in all, a Vulkan driver ends a thread's loops. 0 if it never does."""
        return self._number("max_loop_iterations", 0)

    @property
    def multiprocessors(self) -> int:
        """How many a GPU is taken to have. It steers schedules, and any value gives right ones."""
        return max(self._number("multiprocessors", 128 if self.is_cuda else 32), 1)

    @property
    def has_tensor_cores(self) -> bool:
        """Whether a warp can multiply 16 x 16 by 16 x 8 matrices in one instruction."""
        return self.is_cuda and self.compute_capability >= 80

    @property
    def allows_tf32(self) -> bool:
        """Whether `-tf32` lets the schedule rules round float32 factors for the tensor cores."""
        return self.has_tensor_cores and self._number("tf32", 0) > 0

    def has_atomic_updates(self, dtype: Any) -> bool:
        """Whether the threads of a GPU can update an element of `dtype` in one step."""
        element = as_dtype(dtype)
        has_64_bits = self.is_cuda or self._number("supports_int64_atomics", 0) > 0
        return element.lanes == 1 and element.bits in ((32, 64) if has_64_bits else (32,))

    @property
    def triple(self) -> str:
        return self._machine.triple

    @property
    def architecture(self) -> str:
        """Either "x86_64" or "aarch64"."""
        return self._machine.architecture

    @property
    def cpu(self) -> str:
        """The processor that code is tuned for."""
        return self._machine.cpu

    @property
    def processor(self) -> Processor:
        """The costs of the processor that code is tuned for."""
        features = self._machine.features
        known = PROCESSORS[self.architecture].get(self.cpu)
        if known is None or self.cpu == BASELINE[self.architecture]:
            return typical_processor(features)
        return known

    @property
    def features(self) -> str:
        """Every extension that the code may use, as LLVM writes them: "+avx,+avx2"."""
        return ",".join(f"+{name}" for name in sorted(self._machine.features))

    def has_feature(self, name: str) -> bool:
        return name in self._machine.features

    @property
    def vector_bytes(self) -> int:
        if self.is_gpu:
            return 16
        return 64 if self.has_feature("avx512f") else 32 if self.has_feature("avx") else 16

    @property
    def vector_registers(self) -> int:
        if self.is_gpu:
            return 64
        return 32 if self.has_feature("avx512f") or self.has_feature("neon") else 16

    @property
    def has_fma(self) -> bool:
        """Whether a multiply-add rounds only once. Vulkan leaves that to the driver."""
        return self.is_cuda if self.is_gpu else self.has_feature("fma") or self.has_feature("neon")

    @property
    def has_float16_conversion(self) -> bool:
        """Whether one instruction converts between float16 and float32."""
        return self.is_cuda if self.is_gpu else self.has_feature("f16c") or self.has_feature("neon")

    @property
    def has_masked_memory(self) -> bool:
        """Whether there are masked loads and stores of 32-bit and 64-bit lanes."""
        return self.has_feature("avx")

    @property
    def cache_line_bytes(self) -> int:
        return self._machine.cache_line_bytes

    @property
    def cache_bytes(self) -> tuple[int, int, int]:
        """The sizes of the L1 data, L2 and L3 caches; typical ones for a CPU given by name."""
        return self._machine.cache_bytes

    def lanes(self, dtype: Any) -> int:
        """How many elements of `dtype` fill a vector register."""
        return self.vector_bytes // as_dtype(dtype).itemsize


def _capability(architecture: str) -> int:
    return int("".join(filter(str.isdigit, architecture)) or 0)


def runs_on(architecture: str, capability: int) -> bool:
    """Whether PTX for an architecture runs on a CUDA device of that capability, such as 86.

    One with the suffix "a" has instructions that later GPUs drop.
    """
    own = _capability(architecture)
    return own == capability if architecture.endswith("a") else own <= capability


def _set_entered(targets: tuple[Target, ...]) -> None:
    _entered.set(targets)
    _described.set(f"{targets[-1]} on {targets[-1].host}" if targets else "")


def newest_architecture(capability: int) -> str | None:
    """The newest `-arch` whose code runs on a CUDA device of that capability, such as 86."""
    names = (f"sm_{number}" for number in range(capability, 0, -1))
    return next((name for name in names if name in _SHARED_KIBIBYTES), None)


def as_target(value: Target | str | Mapping[str, Any] | None) -> Target:
    """The target that `value` names. None means the one in effect, or else this CPU."""
    if value is None:
        return Target.current() or Target("llvm")
    return value if isinstance(value, Target) else Target(value)

"""Decorators that skip a test where something is absent."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

from ....ir.target import as_target
from ....runtime.device import cuda, enabled
from ..contrib.nvcc import parse_compute_version
from ..target import llvm_version_major, target_has_features


class Requirement:
    """Use it as `@requirement`, `@requirement()` or `marks=requirement.marks()`."""

    def __init__(self, what: str, is_met: Callable[[], bool]):
        self.what, self.is_met = what, is_met

    def marks(self, support_required: str = "compile-and-run") -> list[Any]:
        import pytest

        skips = support_required != "optional" and not self.is_met()
        return [pytest.mark.skipif(skips, reason=f"needs {self.what}")]

    def __call__(self, test: Any = None, *, support_required: str = "compile-and-run") -> Any:
        if test is None:
            return partial(self, support_required=support_required)
        if support_required == "optional" or self.is_met():
            return test  # so that a script that calls its tests itself runs without pytest
        return self.marks()[0](test)


def _device(*targets: str) -> Requirement:
    return Requirement(f"a {' or '.join(targets)} device", lambda: any(map(enabled, targets)))


requires_llvm = requires_cblas = uses_gpu = slow = Requirement("nothing", lambda: True)
requires_cuda = requires_nvptx = _device("cuda")
requires_gpu = _device("cuda", "vulkan")
requires_metal = _device("metal")
requires_opencl = _device("opencl")
requires_rocm = _device("rocm")
requires_vulkan = _device("vulkan")
requires_x86 = Requirement("an x86-64 CPU", lambda: as_target("llvm").architecture == "x86_64")
requires_aarch64 = Requirement("an Arm CPU", lambda: as_target("llvm").architecture == "aarch64")
requires_x86_avx512 = Requirement("AVX-512", lambda: target_has_features("avx512bw", "llvm"))
requires_x86_vnni = Requirement("VNNI", lambda: target_has_features("avx512vnni", "llvm"))
# Tests with these marks use TVM's own intrinsics, libraries or servers.
never = Requirement("a part of TVM that is not offered", lambda: False)
requires_cublas = requires_cudagraph = requires_cudnn = requires_tensorcore = never
requires_hexagon = requires_matrixcore = requires_micro = requires_rpc = never


def requires_cuda_compute_version(major_version: int, minor_version: int = 0) -> Requirement:
    wanted = (major_version, minor_version)
    return Requirement(
        f"a cuda device of version {major_version}.{minor_version}",
        lambda: enabled("cuda") and parse_compute_version(str(cuda().compute_version)) >= wanted,
    )


def requires_llvm_minimum_version(major_version: int) -> Requirement:
    return Requirement(f"LLVM {major_version}", lambda: llvm_version_major() >= major_version)


def requires_package(*packages: str) -> Requirement:
    def is_installed(package: str) -> bool:
        try:
            return importlib.util.find_spec(package) is not None
        except ModuleNotFoundError:
            return False

    return Requirement(" and ".join(packages), lambda: all(map(is_installed, packages)))


def skip_if_32bit(reason: Any) -> Any:
    """Skips nothing: every supported machine has 64 bits. Some tests give no reason."""
    return reason if callable(reason) else requires_llvm

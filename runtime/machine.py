"""The machine that this process runs on, and the one place where LLVM is initialised."""

from __future__ import annotations

import functools
import os
from contextlib import AbstractContextManager

from ..ir.errors import TargetError
from ..ir.host_features import host_features
from .signature import Machine

__all__ = ["check_runs_here", "host_machine", "initialize_llvm"]


@functools.cache
def initialize_llvm() -> None:
    """Register LLVM's targets. Call it before any use of `llvmlite.binding`."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # This pass aborts on the half of a wide masked store whose mask turns out to be full.
    llvm.set_option("tilewright", "-x86-disable-avoid-SFB")
    # This one takes minutes over a loop with a few hundred loads whose strides are symbolic.
    llvm.set_option("tilewright", "-opt-disable=loop-load-elim")
    # A fork while another thread compiles would leave the child with a lock that nobody releases.
    lock = llvm_lock()

    def release() -> None:
        lock.__exit__(None, None, None)

    os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)


def llvm_lock() -> AbstractContextManager[None]:
    """The re-entrant lock that llvmlite holds during each of its calls."""
    from llvmlite.binding import ffi

    lock: AbstractContextManager[None] = ffi.lib._lock
    return lock


@functools.cache
def host_machine() -> Machine:
    """This CPU, with its features in sorted order."""
    import llvmlite.binding as llvm

    initialize_llvm()
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    features = sorted(host_features(platform_of(triple)[0], triple, cpu).items())
    return Machine(triple, cpu, ",".join(("+" if on else "-") + name for name, on in features))


def platform_of(triple: str) -> tuple[str, str]:
    """The architecture and operating system of a triple, however it is spelled."""
    architecture, _, rest = triple.partition("-")
    architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(architecture, architecture)
    if "darwin" in rest or "macos" in rest:
        return architecture, "darwin"
    return architecture, "windows" if "windows" in rest else "linux"


def _features(machine: Machine) -> set[str]:
    return {feature[1:] for feature in machine.features.split(",") if feature.startswith("+")}


def check_runs_here(machine: Machine) -> None:
    """Raise TargetError unless code compiled for `machine` can run in this process."""
    host = host_machine()
    if machine == host:
        return
    remedy = 'build it with target="llvm" on this machine, or export it and run it on that one'
    if platform_of(machine.triple) != platform_of(host.triple):
        raise TargetError(
            f"this module was compiled for {machine.triple}, but this machine is {host.triple}",
            remedy,
        )
    if missing := sorted(_features(machine) - _features(host)):
        raise TargetError(
            f"this module was compiled for the CPU {machine.cpu}, and needs features that this "
            f"one ({host.cpu}) lacks: {', '.join(missing)}",
            remedy,
        )

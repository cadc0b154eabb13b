"""`tilewright info`."""

from __future__ import annotations

import importlib.util
import platform
from importlib.metadata import version
from typing import Annotated, Any

import typer

from . import common

_TARGETS = ("llvm", "cuda", "vulkan")
_EXTRAS = {"tune": ("matplotlib",), "cluster": ("distributed",)}


def _facts(again: bool) -> dict[str, Any]:
    from llvmlite.binding import llvm_version_info

    from ..driver.profiling.roofline import bandwidth, peak_operations
    from ..driver.tuned.records import as_path
    from ..ir.target import Target
    from ..runtime.device import cuda, enabled
    from ..runtime.disk_cache import cache_directory
    from ..runtime.threads import get_num_threads
    from ..tune.loading import describe_workloads

    host = Target("llvm")
    return {
        "version": version("tilewright"),
        "python": platform.python_version(),
        "llvm": ".".join(map(str, llvm_version_info)),
        "triple": host.triple,
        "cpu": host.cpu,
        "features": host.features.replace("+", "").split(","),
        "vector_bytes": host.vector_bytes,
        "vector_registers": host.vector_registers,
        "cache_bytes": host.cache_bytes,
        "threads": get_num_threads(),
        "peak_gflops": peak_operations(again=again) / 1e9,
        "gigabytes_per_second": bandwidth(again=again) / 1e9,
        "targets": {name: enabled(name) for name in _TARGETS},
        "cuda_emulator": cuda().is_emulator,
        "extras": {x: all(map(importlib.util.find_spec, names)) for x, names in _EXTRAS.items()},
        "cache": str(cache_directory()),
        "records": str(as_path(None)),
        "workloads": describe_workloads(),
    }


@common.plain_messages()
def command(
    remeasure: Annotated[
        bool, typer.Option("--remeasure", help="Measure the peak and the bandwidth again.")
    ] = False,
    as_json: common.AsJson = False,
) -> None:
    """Describe this machine, the usable targets and the built-in workloads."""
    facts = _facts(remeasure)
    if as_json:
        common.print_json(facts)
        return
    targets = [
        f"{x} ({'usable' if usable else 'no device'})" for x, usable in facts["targets"].items()
    ]
    if facts["cuda_emulator"]:
        targets[_TARGETS.index("cuda")] = "cuda (emulated)"
    extras = [
        f"{x} ({'installed' if on else 'not installed'})" for x, on in facts["extras"].items()
    ]
    caches = [f"L{level} {size >> 10} KiB" for level, size in enumerate(facts["cache_bytes"], 1)]
    lines = {
        "tilewright": "{version}, Python {python}, LLVM {llvm}".format_map(facts),
        "cpu": "{cpu} ({triple}), {threads} threads".format_map(facts),
        "vectors": "{vector_registers} registers of {vector_bytes} bytes".format_map(facts),
        "caches": ", ".join(caches),
        "peak": "{peak_gflops:.0f} GFLOP/s in float32, measured".format_map(facts),
        "memory": "{gigabytes_per_second:.0f} GB/s, measured".format_map(facts),
        "targets": ", ".join(targets),
        "extras": ", ".join(extras),
        "cache": facts["cache"],
        "records": facts["records"],
        "workloads": f"\n{'':12}".join(facts["workloads"]),
    }
    for name, text in lines.items():
        typer.echo(f"{name:12}{text}")

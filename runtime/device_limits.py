"""Completing a GPU target from the device, so that a kernel uses all that it has."""

from __future__ import annotations

import functools
import re
from typing import Any

from ..ir.errors import TargetError
from ..ir.target import Target, as_target, newest_architecture
from .device import Device, cpu, cuda, vulkan


@functools.cache
def _vulkan_options(device: Device) -> dict[str, str]:
    from .drivers import open_device
    from .vulkan.gpu import VulkanGpu

    gpu = open_device(device)
    assert isinstance(gpu, VulkanGpu)
    facts = gpu.properties
    return {
        "arch": "_".join(re.findall(r"[A-Za-z0-9]+", facts.name)),
        "max_loop_iterations": str(gpu.abilities.max_loop_iterations),
        "max_num_threads": str(facts.max_threads_per_block),
        "max_shared_memory_per_block": str(facts.max_shared_memory_per_block),
        "thread_warp_size": str(facts.warp_size),
        "supports_int64_atomics": str(int("shaderBufferInt64Atomics" in gpu.abilities.features)),
    }


def _cuda_options(device: Device) -> dict[str, str]:
    from .drivers import open_device

    gpu = open_device(device)
    facts = gpu.properties
    architecture = newest_architecture(int(facts.compute_version.replace(".", "")))
    if gpu.is_emulator or architecture is None:
        return {}
    return {
        "arch": architecture,
        "max_shared_memory_per_block": str(facts.max_shared_memory_per_block),
        "multiprocessors": str(facts.multi_processor_count),
    }


def device_for(target: Target) -> Device:
    """The device that a target stands for: the one in `-from_device`, or else the first."""
    if not target.is_gpu:
        return cpu()
    if not (number := target.attrs.get("from_device") or "0").isdecimal():
        raise TargetError(f"-from_device={number} is not a number")
    return (cuda if target.is_cuda else vulkan)(int(number))


def resolve_target(value: Any) -> Target:
    """`as_target`, with the options that a GPU target leaves open read from its device.

    That is `-from_device`, or else the first, if there is one. A CUDA target that names its
    architecture may be meant for another machine, so it is left as it is.
    """
    target = as_target(value)
    given = dict(target.attrs)
    number = given.pop("from_device", "")
    if not target.is_gpu or (target.is_cuda and (target.arch or target.mcpu) and not number):
        return target
    device = device_for(target)
    if not number and not device.exist:
        return target
    found = (_cuda_options if target.is_cuda else _vulkan_options)(device)
    return Target({**found, **given, "kind": target.kind.name}, target.host)

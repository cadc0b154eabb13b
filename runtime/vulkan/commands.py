"""One queue, whose commands take effect in order, and the life of the objects that they use.

Commands are recorded into a batch, which is submitted as soon as the device has nothing else to
do, when it is full, or when someone waits. A few batches take turns, so nothing grows.
"""

from __future__ import annotations

import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ...ir.errors import TargetError
from .instance import Instance

_BATCHES = 3
_COMMANDS_IN_A_BATCH = 64
_DESCRIPTORS_IN_A_BATCH = 4096
MOST_DESCRIPTORS = _DESCRIPTORS_IN_A_BATCH // 2  # of one command
_PATIENCE = 100_000_000  # nanoseconds between chances for Ctrl-C


def _all_or_none(*calls: Callable[[], int | None]) -> int:
    """Make native calls up to the first that gives an error, and return that or else zero.

    No Python code runs between them, so Ctrl-C cannot part a call from the note that it was made.
    """
    return next(filter(None, map(operator.call, calls)), 0)


class Batch:
    def __init__(self, queue: Queue, pool: Any):
        vk = queue.vk
        description = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
        self._array = queue.instance.call("vkAllocateCommandBuffers", queue.device, description)
        self.commands = self._array[0]
        self.submission = vk.VkSubmitInfo(pCommandBuffers=[self.commands])
        self.fence = queue.create("Fence", flags=vk.VK_FENCE_CREATE_SIGNALED_BIT)
        size = vk.VkDescriptorPoolSize(
            type=vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, descriptorCount=_DESCRIPTORS_IN_A_BATCH
        )
        self.descriptor_pool = queue.create(
            "DescriptorPool", maxSets=_COMMANDS_IN_A_BATCH, pPoolSizes=[size]
        )
        self.is_open = self.is_in_command = self.is_pending = False
        self.command_count = self.descriptor_count = 0


class Queue:
    def __init__(self, instance: Instance, device: Any, family: int):
        self.instance, self.device, self.vk = instance, device, instance.vk
        vk = instance.vk
        self.lock = threading.RLock()
        self._handle = vk.vkGetDeviceQueue(device, family, 0)
        flags = vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
        pool = self.create("CommandPool", flags=flags, queueFamilyIndex=family)
        self._batches = deque(Batch(self, pool) for _ in range(_BATCHES))  # the current one first
        self._dropped: deque[tuple[str, Any]] = deque()
        self._begin = vk.VkCommandBufferBeginInfo(
            flags=vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT
        )
        self._stages = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
        writes = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
        reads = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT
        self._barrier = vk.VkMemoryBarrier(
            srcAccessMask=writes, dstAccessMask=writes | reads | vk.VK_ACCESS_HOST_READ_BIT
        )

    def create(self, kind: str, **fields: Any) -> Any:
        description = getattr(self.vk, f"Vk{kind}CreateInfo")(**fields)
        return self.instance.call(f"vkCreate{kind}", self.device, description, None)

    def drop(self, function: str, handle: Any) -> None:
        """Destroy an object later, once no command uses it. A finalizer may call this anywhere."""
        self._dropped.append((function, handle))

    def destroy_dropped(self) -> None:
        if self._dropped:
            self.finish()

    def check_process(self) -> None:
        """The driver's threads do not survive a fork, so the child would wait for ever."""
        if os.getpid() != self.instance.process:
            raise TargetError(
                "Vulkan was opened before this process was forked",
                'start processes with multiprocessing\'s "spawn" method',
            )

    @contextmanager
    def recording(self, descriptors: int = 0) -> Iterator[Batch]:
        """What is recorded inside sees all that earlier commands wrote."""
        self.check_process()
        vk, call = self.vk, self.instance.call_directly
        with self.lock:
            self._end_command()  # Ctrl-C may have cut the last one short
            batch = self._batches[0]
            if not batch.is_open:
                self._wait(batch)
                call("vkResetDescriptorPool", self.device, batch.descriptor_pool, 0)
                batch.command_count = batch.descriptor_count = 0
                begin = partial(
                    vk.lib.vkBeginCommandBuffer, batch.commands, vk.ffi.addressof(self._begin)
                )
                if result := _all_or_none(begin, partial(setattr, batch, "is_open", True)):
                    raise self.instance.failure("vkBeginCommandBuffer", result)
            batch.is_in_command = True
            batch.command_count += 1
            batch.descriptor_count += descriptors
            try:
                yield batch
            finally:
                self._end_command()
            self.instance.raise_reports()

    def _end_command(self) -> None:
        vk, batch = self.vk, self._batches[0]
        if batch.is_open and batch.is_in_command:
            later, null = self._stages | vk.VK_PIPELINE_STAGE_HOST_BIT, vk.ffi.NULL
            barriers = (1, vk.ffi.addressof(self._barrier), 0, null, 0, null)
            vk.lib.vkCmdPipelineBarrier(batch.commands, self._stages, later, 0, *barriers)
            if (
                batch.command_count == _COMMANDS_IN_A_BATCH
                or batch.descriptor_count > _DESCRIPTORS_IN_A_BATCH - MOST_DESCRIPTORS
                or self._is_done(self._batches[-1])
            ):
                self._submit()
            batch.is_in_command = False

    def finish(self) -> None:
        """Wait for every command so far."""
        self.check_process()
        with self.lock:
            self._end_command()
            self._submit()
            for batch in self._batches:
                self._wait(batch)
            while self._dropped:
                function, handle = self._dropped.popleft()
                getattr(self.vk.lib, function)(self.device, handle, self.vk.ffi.NULL)
            self.instance.raise_reports()

    def _is_done(self, batch: Batch) -> bool:
        return not batch.is_pending or not self.vk.lib.vkGetFenceStatus(self.device, batch.fence)

    def _submit(self) -> None:
        batch, lib = self._batches[0], self.vk.lib
        if not batch.is_open:
            return
        self.instance.call_directly("vkResetFences", self.device, 1, [batch.fence])
        submission = self.vk.ffi.addressof(batch.submission)
        if result := _all_or_none(
            partial(setattr, batch, "is_open", False),
            partial(lib.vkEndCommandBuffer, batch.commands),
            partial(lib.vkQueueSubmit, self._handle, 1, submission, batch.fence),
            partial(setattr, batch, "is_pending", True),
            partial(self._batches.rotate, -1),
        ):
            raise self.instance.failure("vkQueueSubmit", result)

    def _wait(self, batch: Batch) -> None:
        vk, arguments = self.vk, (self.device, 1, [batch.fence], True, _PATIENCE)
        while batch.is_pending and (result := vk.lib.vkWaitForFences(*arguments)):
            if result != vk.VK_TIMEOUT:
                raise self.instance.failure("vkWaitForFences", result)
        batch.is_pending = False

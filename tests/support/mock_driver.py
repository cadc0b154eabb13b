"""A stand-in for NVIDIA's driver library, behind the real cuda-bindings and over the emulator.

It has the C interface of cuda.h, so the bindings convert every argument as they would for a GPU.
A stream runs nothing until something waits for it, so missing synchronisation gives stale data.
Loading it changes the process for good: use a new one.
"""

import collections
import ctypes
import itertools
import subprocess
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p

import numpy as np

import tilewright as tw
from tilewright.runtime.emulator import EmulatorError
from tilewright.runtime.emulator.gpu import EmulatedGpu

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, INVALID_PTX = 1, 2, 201, 218
NOT_FOUND, NOT_READY, ILLEGAL_ADDRESS = 500, 600, 700
TOTAL_BYTES, CONTEXT = 2**24, 0xC0
# By CUdevice_attribute.
COMMON = {1: 1024, 2: 1024, 3: 1024, 4: 64, 5: 2**31 - 1, 6: 65535, 7: 65535, 10: 32}
A100 = COMMON | {16: 108, 75: 8, 76: 0, 97: 166912}
H100 = COMMON | {16: 132, 75: 9, 76: 0, 97: 232448}
LIBRARY = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **out, int version, long flags, int *found) {
    *out = find(name);
    if (found) *found = !*out;
    return 0;
}"""
HANDLE, OUT_HANDLE, OUT_INT = c_uint64, POINTER(c_uint64), POINTER(c_int)


def exported(*types, needs_context=True):
    def mark(method):
        method.types, method.needs_context = types, needs_context
        return method

    return mark


class Queue:
    def __init__(self):
        self.pending, self.done = collections.deque(), 0

    def run(self, until=None):
        while self.pending and (until is None or self.done < until):
            self.pending.popleft()()
            self.done += 1


class MockDriver:
    def __init__(self, folder, devices=(A100,), total_bytes=TOTAL_BYTES):
        self.devices, self.total_bytes = list(devices), total_bytes
        self.gpu = EmulatedGpu(tw.cuda(0))
        self.calls = collections.Counter()
        self.failures = {}  # a status for the next call of each name
        self.lasting_error = 0  # that of every call with a context, as after a kernel's fault
        self.mistakes = []
        self.streams = collections.defaultdict(Queue)
        self.allocations, self.objects, self.contexts = {}, {}, []
        self.milliseconds = 0.0  # each launch takes one
        self._handles, self._callbacks = itertools.count(0x100), {}
        self._message = ctypes.create_string_buffer(b"as the mock was told")
        path = f"{folder}/libcuda.so.1"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libcuda.so.1", "-o", path]
        subprocess.run(command, input=LIBRARY, text=True, check=True)
        self._library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        self._find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._address)
        c_void_p.in_dll(self._library, "find").value = ctypes.cast(self._find, c_void_p).value

    def _address(self, name):
        name = name.decode()
        method = getattr(self, name, None)
        if method is None:
            return None

        def entry(*arguments):
            self.calls[name] += 1
            if method.needs_context and self.contexts[-1:] != [CONTEXT]:
                return INVALID_CONTEXT
            if method.needs_context and self.lasting_error and name != "cuCtxPopCurrent":
                return self.lasting_error
            try:
                return self.failures.pop(name, 0) or method(*arguments) or 0
            except Exception as error:
                self.mistakes.append(f"{name}: {error!r}")
                return ILLEGAL_ADDRESS

        callback = self._callbacks.setdefault(name, ctypes.CFUNCTYPE(c_int, *method.types)(entry))
        return ctypes.cast(callback, c_void_p).value

    def _new(self, out, value):
        out[0] = next(self._handles)
        self.objects[out[0]] = value

    def enqueue(self, stream, work):
        self.streams[stream or 1].pending.append(work)

    def order(self, first, second):
        queue = self.streams[first]
        end = queue.done + len(queue.pending)
        self.enqueue(second, lambda: queue.run(end))

    @exported(c_uint, needs_context=False)
    def cuInit(self, flags):
        assert flags == 0

    @exported(c_int, POINTER(c_void_p), needs_context=False)
    def cuGetErrorString(self, status, text):
        text[0] = ctypes.addressof(self._message)

    @exported(OUT_INT, needs_context=False)
    def cuDeviceGetCount(self, count):
        count[0] = len(self.devices)

    @exported(OUT_INT, c_int, needs_context=False)
    def cuDeviceGet(self, device, ordinal):
        device[0] = ordinal

    @exported(c_void_p, c_int, c_int, needs_context=False)
    def cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"Mock GPU\0junk", 13)

    @exported(OUT_INT, c_int, c_int, needs_context=False)
    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = self.devices[device][attribute]

    @exported(POINTER(c_size_t), c_int, needs_context=False)
    def cuDeviceTotalMem(self, size, device):
        size[0] = self.total_bytes

    @exported(OUT_HANDLE, c_int, needs_context=False)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = CONTEXT

    @exported(HANDLE, needs_context=False)
    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    @exported(OUT_HANDLE)
    def cuCtxPopCurrent(self, context):
        context[0] = self.contexts.pop()

    @exported()
    def cuCtxSynchronize(self):
        for queue in list(self.streams.values()):
            queue.run()

    @exported(HANDLE)
    def cuStreamSynchronize(self, stream):
        self.streams[stream or 1].run()

    @exported(OUT_HANDLE, c_size_t)
    def cuMemAlloc(self, address, size):
        assert size > 0
        if size + sum(each.owner.size for each in self.allocations.values()) > self.total_bytes:
            return OUT_OF_MEMORY
        memory = self.gpu.allocate(size)
        address[0], self.allocations[memory.address] = memory.address, memory

    @exported(HANDLE)
    def cuMemFree(self, address):
        del self.allocations[address]

    @exported(HANDLE, c_void_p, c_size_t, HANDLE)
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self.enqueue(stream, lambda: self.gpu.upload(target, host_bytes(source, size)))

    @exported(c_void_p, HANDLE, c_size_t, HANDLE)
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self.enqueue(stream, lambda: self.gpu.download(host_bytes(target, size), source))

    @exported(HANDLE, HANDLE, c_size_t, HANDLE)
    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self.enqueue(stream, lambda: self.gpu.copy(target, source, size))

    @exported(HANDLE, c_ubyte, c_size_t, HANDLE)
    def cuMemsetD8Async(self, target, byte, size, stream):
        self.enqueue(stream, lambda: self.gpu.upload(target, np.full(size, byte, "uint8")))

    @exported(OUT_HANDLE, c_uint)
    def cuEventCreate(self, event, flags):
        self._new(event, {"timed": not flags & 2})

    @exported(HANDLE)
    def cuEventDestroy(self, event):
        del self.objects[event]

    @exported(HANDLE, HANDLE)
    def cuEventRecord(self, handle, stream):
        event, queue = self.objects[handle], self.streams[stream or 1]
        self.enqueue(stream, lambda: event.update(time=self.milliseconds))
        end = queue.done + len(queue.pending)
        event["wait"] = lambda: queue.run(end)

    @exported(HANDLE)
    def cuEventSynchronize(self, event):
        self.objects[event]["wait"]()

    @exported(HANDLE, HANDLE, c_uint)
    def cuStreamWaitEvent(self, stream, event, flags):
        self.enqueue(stream, self.objects[event]["wait"])

    @exported(POINTER(c_float), HANDLE, HANDLE)
    def cuEventElapsedTime(self, milliseconds, start, stop):
        start, stop = self.objects[start], self.objects[stop]
        assert start["timed"] and stop["timed"]
        if "time" not in stop:
            return NOT_READY
        milliseconds[0] = stop["time"] - start["time"]

    @exported(OUT_HANDLE, c_char_p, c_uint, POINTER(c_int), POINTER(c_uint64))
    def cuModuleLoadDataEx(self, module, image, count, names, values):
        options = dict(zip(names[:count], values[:count], strict=True))
        try:
            self._new(module, self.gpu.load(image, None))
        except EmulatorError as error:
            log = str(error).encode()[: options[6] - 1] + b"\0"
            ctypes.memmove(options[5], log, len(log))
            return INVALID_PTX

    @exported(HANDLE)
    def cuModuleUnload(self, module):
        assert not any(queue.pending for queue in self.streams.values())
        del self.objects[module]

    @exported(OUT_HANDLE, HANDLE, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        try:
            kernel = self.objects[module](name.decode())
        except EmulatorError:
            return NOT_FOUND
        kernel.dynamic_limit = 48 * 1024 - kernel.static_shared_bytes
        self._new(function, kernel)

    @exported(OUT_INT, c_int, HANDLE)
    def cuFuncGetAttribute(self, value, attribute, function):
        value[0] = {1: self.objects[function].static_shared_bytes}[attribute]

    @exported(HANDLE, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == 8
        self.objects[function].dynamic_limit = value

    @exported(HANDLE, *[c_uint] * 7, HANDLE, POINTER(c_void_p), c_void_p)
    def cuLaunchKernel(self, function, *arguments):
        kernel, (*extents, shared_bytes, stream, pointers, extra) = (
            self.objects[function],
            arguments,
        )
        if shared_bytes > kernel.dynamic_limit or extra:
            return INVALID_VALUE
        words = [
            int.from_bytes(ctypes.string_at(pointers[n], parameter.size), "little")
            for n, parameter in enumerate(kernel.routine.parameters)
        ]

        def launch():
            self.milliseconds += 1
            kernel(tuple(extents[:3]), tuple(extents[3:]), shared_bytes, words)

        self.enqueue(stream, launch)


def host_bytes(address, size):
    return np.ctypeslib.as_array((c_ubyte * size).from_address(address))

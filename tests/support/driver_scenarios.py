"""What the runtime must do with a CUDA driver. Run as a script, it prints each one's outcome."""

import contextlib
import copy
import gc
import json
import sys
import traceback
import types
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support import mock_driver
from support.device_programs import check_example, example_module
from support.ptx_kernels import MACHINE, by_hand, module_of
from tilewright import te
from tilewright.compat.tvm.contrib.dlpack import convert_func
from tilewright.driver.arrays import target_for
from tilewright.runtime import dlpack
from tilewright.runtime.device_limits import resolve_target
from tilewright.runtime.device_module import DeviceModule
from tilewright.runtime.signature import Machine

SCENARIOS = {}
GPU, SIDE_STREAM = tw.cuda(0), 0x77


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


class Foreign:
    """Another library's tensor: a view of memory that is filled, lazily, on a stream of its own."""

    def __init__(self, driver, values, view=lambda array: array):
        self.driver, self.values = driver, values.copy()
        self.memory = driver.gpu.allocate(values.nbytes)
        driver.enqueue(SIDE_STREAM, lambda: driver.gpu.upload(self.memory.address, values))
        part = view(self.values)
        self.offset, self.layout = (
            part.ctypes.data - self.values.ctypes.data,
            dlpack.Layout.of(part),
        )
        self.shape, self.dtype = part.shape, part.dtype

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None, max_version=None):
        if stream is not None:
            self.driver.order(SIDE_STREAM, stream)
        memory = dlpack.describe(self.memory.address + self.offset, self.layout, self.memory)
        return dlpack.export_from_device(memory, False, (2, 0), max_version)

    def read(self):
        self.driver.streams[SIDE_STREAM].run()
        self.driver.gpu.download(self.values, self.memory.address)
        return self.values


class Parameter(Foreign):
    """What PyTorch's tensors refuse to export, and their version counter."""

    requires_grad = is_cuda = True
    __torch_dispatch__ = None
    device, current_device, is_neg = "cuda:0", "cuda:1", staticmethod(lambda: False)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.writes = []

    def detach(self):
        detached = copy.copy(self)
        detached.requires_grad = False
        return detached

    def __dlpack__(self, **options):
        if self.requires_grad or self.device != Parameter.current_device:
            raise BufferError("it needs a gradient, or is on another device")
        return super().__dlpack__(**options)


@contextlib.contextmanager
def pytorch(is_grad_enabled):
    torch = mock.Mock(Tensor=Parameter, is_grad_enabled=lambda: is_grad_enabled)
    torch.cuda.device = lambda device: mock.patch.object(Parameter, "current_device", device)
    torch.cuda.current_stream().cuda_stream = SIDE_STREAM
    torch.autograd.graph.increment_version = lambda tensor: tensor.writes.append(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torch", torch)
        yield


def numbers(count=8):
    return np.arange(count, dtype="float32")


@scenario
def properties_need_no_context(driver):
    assert (GPU.exist, GPU.is_emulator, tw.cuda(1).exist) == (True, False, False)
    assert (GPU.device_name, GPU.compute_version, GPU.warp_size) == ("Mock GPU", "8.0", 32)
    assert (GPU.max_threads_per_block, GPU.multi_processor_count) == (1024, 108)
    assert not driver.calls["cuDevicePrimaryCtxRetain"]


@scenario
def a_target_with_no_architecture_is_read_from_the_device(driver):
    target = resolve_target("cuda")
    assert (target.arch, target.multiprocessors) == ("sm_80", 108)
    assert resolve_target("cuda -multiprocessors=7").multiprocessors == 7
    assert resolve_target("cuda -arch=sm_75") == tw.Target("cuda -arch=sm_75")
    assert not driver.calls["cuDevicePrimaryCtxRetain"]


@scenario
def every_kind_of_step_runs(driver):
    module = example_module()
    check_example(module)
    with pytest.raises(tw.BoundsError, match=r"X\[7\] is negative"):
        module["repeat"](1, 6 - numbers(), numbers())


@scenario
def calls_neither_wait_nor_allocate(driver):
    module, x = example_module(), tw.nd.array(numbers(), GPU)
    y = tw.nd.empty(8, "float32", GPU)
    module["repeat"](2, x, y)
    driver.calls.clear()
    module(1.0, x, y)
    assert not driver.calls["cuStreamSynchronize"] and driver.streams[1].pending
    module["repeat"](3, x, y)
    assert not driver.calls["cuMemAlloc"] and not driver.calls["cuModuleLoadDataEx"]
    assert_array_equal(y.copyto(GPU).numpy(), 3 * numbers())


@scenario
def timing_uses_events(driver):
    y = numbers()
    result = example_module().time_evaluator("repeat", GPU, number=3, repeat=2)(2, numbers(), y)
    assert result.results == pytest.approx([4e-3] * 2)
    assert_array_equal(y, 2 * numbers())


@scenario
def large_shared_memory_is_asked_for(driver):
    body = (
        "st.shared.b32 [s+99996], 9; bar.sync 0; ld.shared.b32 %r1, [s+99996]; st.b32 [%e0], %r1;"
    )
    ptx, out = by_hand(body, 1, ".extern .shared .align 4 .b8 s[];"), np.zeros(32, "int32")
    module_of(ptx, ["int32"], shared_bytes=100_000)(out)
    assert (out == 9).all()
    with pytest.raises(tw.ArgumentError, match=r"needs 200000 bytes .* has 166912"):
        module_of(ptx, ["int32"], shared_bytes=200_000)(out)


@scenario
def every_status_is_checked(driver):
    def work():
        example_module().time_evaluator("repeat", GPU, 1)(1, numbers(), Foreign(driver, numbers()))
        tw.nd.array(numbers(), GPU).copyto(GPU).__dlpack__(stream=SIDE_STREAM)

    driver.calls.clear()
    work()
    finalizers = {"cuCtxSynchronize", "cuMemFree", "cuModuleUnload"}
    names = set(driver.calls) - finalizers - {"cuMemAlloc", "cuCtxPopCurrent"}
    assert len(names) >= 14
    for name in sorted(names):
        gc.collect(0)
        driver.failures[name] = mock_driver.INVALID_VALUE
        with pytest.raises(
            tw.TargetError, match=f"{name} failed with CUDA_ERROR_INVALID_VALUE: as"
        ):
            work()
        for queue in driver.streams.values():  # its copies point at host memory that is gone
            queue.pending.clear()


@scenario
def unusable_modules_are_explained(driver):
    functions = example_module().functions
    with pytest.raises(tw.TargetError, match=r"INVALID_PTX.*\ncannot read"):
        DeviceModule("junk", functions, MACHINE)(1.0, numbers(), numbers())
    with pytest.raises(tw.TargetError, match=r"(?s)for sm_90.*8\.0.*-arch=sm_80"):
        DeviceModule("", functions, Machine(MACHINE.triple, "sm_90", ""))(1.0, numbers(), numbers())


@scenario
def memory_and_modules_are_freed(driver):
    with pytest.raises(MemoryError, match=r"on cuda\(0\)"):
        tw.nd.empty(2**24, "float32", GPU)
    gc.collect()
    driver.calls.clear()
    for size in range(2**16, 2**21, 2**16):
        tw.nd.empty(size, "float32", GPU)
    assert driver.calls["cuMemFree"] >= driver.calls["cuMemAlloc"] - 4
    tw.nd.empty(2**24, "int8", GPU)  # all of the device, so the pool has to give way
    assert not driver.allocations
    check_example(example_module())
    gc.collect()
    assert driver.calls["cuModuleUnload"] == driver.calls["cuModuleLoadDataEx"] == 1


@scenario
def foreign_tensors_are_not_copied(driver):
    x, y, module = Foreign(driver, numbers()), Foreign(driver, numbers()), example_module()
    driver.calls.clear()
    module(2.0, x, y)
    assert_array_equal(y.read(), 3 * numbers())
    assert not any(name.startswith("cuMem") for name in driver.calls)
    shared = tw.nd.from_dlpack(x)
    module(1.0, shared, shared)
    assert shared.device == GPU
    assert_array_equal(x.read(), 2 * numbers())


@scenario
def a_library_with_a_current_stream_is_not_waited_for(driver):
    stream = types.SimpleNamespace(ptr=SIDE_STREAM)
    cupy = types.SimpleNamespace(ndarray=Foreign, cuda=types.SimpleNamespace())
    cupy.cuda.get_current_stream = lambda device: stream
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        x, module = Foreign(driver, numbers()), example_module()
        shared = tw.nd.from_dlpack(x)
        driver.enqueue(SIDE_STREAM, lambda: driver.gpu.upload(x.memory.address, -numbers()))
        driver.calls.clear()
        module(2.0, shared, shared)
    assert not driver.calls["cuStreamSynchronize"]
    assert_array_equal(x.read(), -3 * numbers())


@scenario
def a_bare_capsule_is_read_after_the_work_on_every_stream(driver):
    x, y = Foreign(driver, numbers()), tw.nd.array(numbers(), GPU)
    example_module()(2.0, x.__dlpack__(), y)
    assert_array_equal(y.numpy(), 3 * numbers())
    shared = tw.nd.from_dlpack(x.__dlpack__())
    driver.enqueue(SIDE_STREAM, lambda: driver.gpu.upload(x.memory.address, -numbers()))
    assert_array_equal(shared.numpy(), -numbers())


@scenario
def parameters_on_any_device_are_taken_while_gradients_are_off(driver):
    x, y, module = Parameter(driver, numbers()), Parameter(driver, numbers()), example_module()
    with pytorch(is_grad_enabled=True), pytest.raises(tw.ArgumentError, match="gradient"):
        module(2.0, x, y)
    with pytorch(is_grad_enabled=False):
        module(2.0, x, y)
        assert_array_equal(y.read(), 3 * numbers())
        module(2.0, x, shared := tw.nd.from_dlpack(y))
        shared.copyfrom(numbers())
        assert (len(x.writes), len(y.writes)) == (0, 3)


@scenario
def a_converted_function_follows_its_tensors_stream(driver):
    x, y = Parameter(driver, numbers()), Parameter(driver, numbers())
    function = convert_func(example_module(), Parameter, Foreign.__dlpack__)
    with pytorch(is_grad_enabled=True):
        gc.collect()
        driver.calls.clear()
        function(2.0, x, y)
        assert not driver.calls["cuCtxSynchronize"] and y.writes
        assert_array_equal(y.read(), 3 * numbers())


def another_gpu(driver, major, minor):
    driver.devices.append(mock_driver.A100 | {75: major, 76: minor, 97: 65536})
    return tw.cuda(len(driver.devices) - 1)


@scenario
def a_kernel_is_built_for_the_gpu_that_its_arrays_are_on(driver):
    older = another_gpu(driver, 7, 5)
    double = tw.jit(lambda x: x + x)
    for device in (GPU, older):
        x = tw.nd.array(numbers(), device)
        assert_array_equal(double(x).numpy(), 2 * numbers())
    assert resolve_target(target_for(x)).max_shared_memory_per_block == 65536


@scenario
def code_for_one_architecture_alone_is_refused_on_later_ones(driver):
    module = example_module()
    hopper = DeviceModule(
        module.object_code, module.functions, Machine(MACHINE.triple, "sm_90a", "")
    )
    device = another_gpu(driver, 9, 0)
    hopper(2.0, numbers(), y := tw.nd.array(numbers(), device))
    assert_array_equal(y.numpy(), 3 * numbers())
    device = another_gpu(driver, 10, 3)
    with pytest.raises(tw.TargetError, match=r'(?s)sm_90a.*10\.3.*-arch=sm_100"'):
        hopper(2.0, numbers(), tw.nd.array(numbers(), device))


@scenario
def strided_and_overlapping_tensors_go_through_copies(driver):
    module = example_module()
    x, y = (
        Foreign(driver, numbers(), lambda a: a[::-2]),
        Foreign(driver, numbers(), lambda a: a[::2]),
    )
    module(1.0, x, y)
    assert y.read().tolist() == [14, 1, 10, 3, 6, 5, 2, 7]
    x, y = Foreign(driver, numbers(), lambda a: a[:-1]), Foreign(driver, numbers(), lambda a: a[1:])
    y.memory = x.memory
    module(1.0, x, y)
    assert x.read().tolist() == [0, 0, 2, 4, 6, 8, 10, 12]
    with pytest.raises(tw.ArgumentError, match="writable"):
        module(1.0, numbers(), Foreign(driver, numbers(), lambda a: np.broadcast_to(a, 8)))


@scenario
def exported_arrays_are_ready_on_the_consumers_stream(driver):
    y, module = tw.nd.array(numbers(), GPU), example_module()
    module(1.0, y, y)
    address, capsule = y.memory.address, y.__dlpack__(stream=SIDE_STREAM, max_version=(1, 0))
    del y
    driver.streams[SIDE_STREAM].run()
    driver.gpu.download(seen := numbers(), address)
    assert_array_equal(seen, 2 * numbers())
    assert_array_equal(tw.nd.from_dlpack(capsule).numpy(), seen)
    assert address not in driver.allocations
    halves = tw.nd.array(numbers().astype(ml_dtypes.bfloat16), GPU)
    assert tw.nd.from_dlpack(halves.to_dlpack()).dtype == "bfloat16"
    assert_array_equal(np.from_dlpack(tw.nd.array(seen, GPU), device="cpu"), seen)


@scenario
def changing_the_stream_keeps_the_order(driver):
    y, module = tw.nd.array(numbers(), GPU), example_module()
    module(1.0, y, y)
    GPU.set_raw_stream(0x99)
    module(2.0, y, y)
    assert driver.streams[0x99].pending
    assert_array_equal(y.numpy(), 6 * numbers())
    GPU.set_raw_stream(None)
    with pytest.raises(tw.ArgumentError, match="handle"):
        GPU.set_raw_stream("fast")


@scenario
def compiled_kernels_keep_constants_and_results_on_the_device(driver):
    A, W = te.placeholder((8,), name="A"), te.placeholder((8,), name="W")
    B = te.compute((8,), lambda i: A[i] + W[i], name="B")
    s = te.create_schedule(B.op)
    s[B].bind(B.op.axis[0], te.thread_axis("threadIdx.x"))
    kernel, x = tw.compile([A], B, "cuda", schedule=s, constants={W: numbers()}), numbers()
    kernel(x)
    driver.calls.clear()
    tensor = Foreign(driver, x)
    tensor.__array_namespace__ = lambda: types.SimpleNamespace(from_dlpack=lambda array: [array])
    (result,) = kernel(tensor)
    assert not driver.calls["cuMemcpyHtoDAsync"] and not driver.calls["cuMemcpyDtoHAsync"]
    assert_array_equal(result.numpy(), 2 * x)


def main():
    driver, outcomes = mock_driver.MockDriver(sys.argv[1]), {}
    for name, function in SCENARIOS.items():
        try:
            function(driver)
            assert not driver.mistakes and not driver.contexts, driver.mistakes
            outcomes[name] = ""
        except (Exception, pytest.fail.Exception):
            outcomes[name] = f"{traceback.format_exc()}{driver.mistakes}"
        driver.mistakes.clear()
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main()

"""The Vulkan runtime: devices, arrays, limits, saving and loading."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support.commands import python, succeeded, tilewright
from support.gpus import bind, compile_for, spread, validated, vulkan_device, whole_numbers
from tilewright import te, topi
from tilewright.runtime.device_array import DeviceArray
from tilewright.runtime.device_limits import resolve_target
from tilewright.runtime.drivers import open_device
from tilewright.runtime.vulkan.instance import the_instance


@pytest.fixture(autouse=True)
def device():
    return vulkan_device()


def build(s, arguments, target="vulkan"):
    return validated(tw.build(s, arguments, target))


def incremented(dtype="float32", threads=32):
    A = te.placeholder((te.size_var("n"),), dtype, "A")
    B = te.compute(A.shape, lambda i: A[i] + 1, "B")
    s = te.create_schedule(B.op)
    spread(s[B], threads)
    return build(s, [A, B])


def row_sums(team, columns):
    A, k = te.placeholder((3, columns), name="A"), te.reduce_axis((0, columns), "k")
    S = te.compute((3,), lambda i: te.sum(A[i, k], axis=k), "S")
    s = te.create_schedule(S.op)
    bind(s[S], bx=S.op.axis[0], tx=s[S].split(k, team)[1])
    return s, [A, S]


def assert_sums_rows(module, columns):
    data, out = whole_numbers(3, columns), np.empty(3, "float32")
    module(data, out)
    np.testing.assert_array_equal(out, data.sum(1))


def in_process(program, **environment):
    prelude = f"import os; os.environ.update({environment!r})\n"
    return succeeded(python("-c", prelude + program))


@pytest.mark.parametrize("size", [0, 3, 4096, 65537, (8 << 20) + 5])
def test_arrays_come_back_whole(device, size):
    data = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    array = tw.nd.array(data, device)
    assert array.device == device == tw.runtime.vulkan(0) == tw.device("vulkan")
    np.testing.assert_array_equal(array.copyto(device).numpy(), data)
    array.memory.accelerator.zero(array.memory.address, size - size // 3)
    data[: size - size // 3] = 0
    np.testing.assert_array_equal(array.numpy(), data)


def test_the_target_takes_what_it_leaves_open_from_the_device(device):
    target = resolve_target("vulkan -max_num_threads=64")
    assert target.max_num_threads == 64 < device.max_threads_per_block
    assert target.max_shared_memory_per_block == device.max_shared_memory_per_block
    assert target.thread_warp_size == device.warp_size
    assert resolve_target(str(target)) == target
    with pytest.raises(tw.TargetError, match=r"vulkan\(99\) does not exist: Vulkan has"):
        resolve_target("vulkan -from_device=99")


def test_operators_and_jit_follow_their_arrays(device):
    data = whole_numbers(5, 7)
    array = tw.nd.array(data, device)
    for result in (topi.add(array, array), tw.jit(lambda x: x * 2.0)(array)):
        assert result.device == device
        np.testing.assert_array_equal(result.numpy(), 2 * data)


def test_arrays_of_another_kind_of_device_are_refused(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_EMULATOR", "1")
    array = tw.nd.array(whole_numbers(4), tw.cuda(0))
    with pytest.raises(tw.ArgumentError, match=r"built for vulkan\(0\).*on cuda\(0\)"):
        incremented()(array, array)


def test_threads_share_the_queue_and_launches_stay_in_order(device):
    module = incremented()

    def count(start):
        array = tw.nd.array(np.full(70, start, "float32"), device)
        for _ in range(100):
            module(array, array)
        return array.numpy().tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(count, range(3))) == [[100 + n] * 70 for n in range(3)]


def test_the_manuals_example():
    text = (Path(__file__).parents[2] / "docs" / "vulkan.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names := {})
    assert names["binary"][:4] == bytes.fromhex("03022307")


def test_timestamps(device):
    module, array = incremented(), tw.nd.array(np.zeros(9, "float32"), device)
    result = module.time_evaluator(module.entry_name, device, number=3, repeat=2)(array, array)
    assert len(result.results) == 2 and all(0 < each < 60 for each in result.results)
    assert array.numpy().min() >= 6


@pytest.mark.parametrize("suffix", ["tar", "o"])
def test_saving_and_loading(tmp_path, suffix):
    module, path = build(*row_sums(32, 70)), tmp_path / f"sums.{suffix}"
    (module.export_library if suffix == "tar" else module.save)(path)
    loaded = tw.runtime.load_module(path)
    assert_sums_rows(loaded, 70)
    module.save(tmp_path / "sums.spv")
    assert (tmp_path / "sums.spv").read_bytes() == loaded.get_source("spirv")
    with pytest.raises(tw.ArgumentError, match="no source format 'ptx'"):
        module.get_source("ptx")


def test_a_grid_beyond_the_limit_of_one_dispatch():
    data = whole_numbers(2 * 65535 + 9)
    incremented(threads=1)(data, out := np.empty_like(data))
    np.testing.assert_array_equal(out, data + 1)


def test_more_scalars_than_the_push_constants_hold():
    scalars = [te.var(f"x{n}", "int64" if n % 2 else "int16") for n in range(20)]
    B = te.compute((3,), lambda i: sum(x.astype("int64") * n for n, x in enumerate(scalars)) + i)
    s = te.create_schedule(B.op)
    spread(s[B])
    values = [-n << (40 if n % 2 else 3) for n in range(20)]
    build(s, [*scalars, B])(*values, out := np.empty(3, "int64"))
    np.testing.assert_array_equal(out, np.dot(values, range(20)) + np.arange(3))


def test_loops_that_were_lowered_for_another_size_of_warp():
    assert_sums_rows(validated(tw.build(tw.lower(*row_sums(64, 70)), target="vulkan")), 70)
    assert_sums_rows(build(*row_sums(64, 70), "vulkan -thread_warp_size=1"), 70)


def test_a_long_loop_is_right_or_raises():
    module = build(*row_sums(3, te.size_var("n")))
    assert_sums_rows(module, 150000)
    if resolve_target("vulkan").max_loop_iterations:
        with pytest.raises(tw.ArgumentError, match="'S' ran more than 65535 loop iterations"):
            assert_sums_rows(module, 3000000)
    else:
        assert_sums_rows(module, 3000000)


def test_each_limit_is_named(device, monkeypatch):
    abilities, data = open_device(device).abilities, whole_numbers(3, 256)
    module, array = incremented(), tw.nd.array(data[0], device)
    with pytest.raises(tw.TargetError, match="full subgroups of 256 threads"):
        assert_sums_rows(build(*row_sums(256, 256), "vulkan -thread_warp_size=256"), 256)
    with pytest.raises(MemoryError, match="maxMemoryAllocationSize"):
        tw.nd.empty((1 << 50,), "int8", device)
    shifted = copy(array.memory)
    shifted.address += 4
    if abilities.limits.minStorageBufferOffsetAlignment > 4:
        with pytest.raises(tw.TargetError, match="minStorageBufferOffsetAlignment"):
            module(*[DeviceArray(shifted, array.layout._replace(shape=(8,)))] * 2)
    monkeypatch.setattr(abilities, "largest_binding", 1000)
    with pytest.raises(tw.TargetError, match=r"1024 bytes for 'A'.*maxStorageBufferRange = 1000"):
        module(array, array)
    monkeypatch.setattr(abilities, "features", abilities.features - {"shaderFloat64"})
    with pytest.raises(tw.TargetError, match="needs shaderFloat64"):
        incremented("float64")(np.zeros(3), np.zeros(3))


def test_a_module_that_is_too_large_for_the_device(device):
    A = te.placeholder((device.max_shared_memory_per_block,), name="A")
    B = te.compute(A.shape, lambda i: A[A.shape[0] - 1 - i], "B")
    s = te.create_schedule(B.op)
    tile = s.cache_read(A, "shared", [B])
    s[tile].compute_at(s[B], block := s[B].split(B.op.axis[0], nparts=1)[0])
    bind(s[B], bx=block)
    with pytest.raises(tw.ScheduleError, match=f"the limit is {A.shape[0]}"):
        tw.build(s, [A, B], "vulkan")
    module = build(s, [A, B], f"vulkan -max_shared_memory_per_block={4 * A.shape[0]}")
    with pytest.raises(tw.TargetError, match="maxComputeSharedMemorySize"):
        module(*np.zeros((2, int(A.shape[0])), "float32"))


@pytest.mark.sweep
def test_float32_of_static_shapes_needs_no_optional_feature(device, monkeypatch):
    monkeypatch.setattr(open_device(device).abilities, "features", set())
    A, data = te.placeholder((40, 72)), whole_numbers(40, 72)
    got = compile_for("vulkan", [A], topi.nn.softmax(topi.nn.dense(A, A) / 999.0))(data)
    want = np.exp(data @ data.T / 999)
    np.testing.assert_allclose(got, want / want.sum(1, keepdims=True), rtol=1e-5)


def test_what_the_validation_layer_reports_is_raised(device):
    array = tw.nd.empty((8,), "float32", device)
    with pytest.raises(tw.InternalError, match="vkCmdCopyBuffer"):
        array.memory.accelerator.copy(array.memory.address, array.memory.address + 4, 16)
    device.sync()
    the_instance().raise_reports()


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("sys.modules['vulkan'] = None", "the package vulkan is not installed"),
        ("_cffi_backend.FFI = Missing", "the Vulkan loader"),
        ("os.environ['VK_ICD_FILENAMES'] = 'none.json'", "no Vulkan driver is installed"),
    ],
)
def test_without_a_device_the_reason_is_given_and_building_works(setup, reason):
    program = f"""
import sys, _cffi_backend
class Missing(_cffi_backend.FFI):
    def dlopen(self, name): raise OSError(name)
{setup}
import numpy as np, tilewright as tw
A = tw.te.placeholder((9,))
kernel = tw.compile([A], tw.topi.sum(A), "vulkan")
assert not tw.vulkan(0).exist
try:
    kernel(np.zeros(9, "float32"))
except tw.TargetError as error:
    print(error)
"""
    assert reason in in_process(program)


@pytest.mark.sweep
def test_subgroups_of_another_size():
    program = """
import numpy as np, tilewright as tw
A, data = tw.te.placeholder((5, 999), "int64"), np.arange(4995).reshape(5, 999) << 30
assert (tw.compile([A], tw.topi.sum(A, 1), "vulkan")(data) == data.sum(1)).all()
print(tw.vulkan(0).device_name, tw.vulkan(0).warp_size)
"""
    printed = in_process(program, LP_NATIVE_VECTOR_WIDTH="128")
    assert "llvmpipe" not in printed or printed.split()[-1] == "4"


@pytest.mark.sweep
def test_nothing_grows_over_10000_launches():
    """Counted as the bytes that malloc has handed out, and as Python's own blocks."""
    program = """
import ctypes, gc, sys, numpy as np, tilewright as tw
class Usage(ctypes.Structure):
    _fields_ = [(f"field{n}", ctypes.c_size_t) for n in range(10)]
mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Usage
A, device = tw.te.placeholder((64,)), tw.vulkan(0)
kernel, array = tw.compile([A], A + 1.0, "vulkan"), tw.nd.array(np.zeros(64, "float32"), device)
for count in (500, 10000):
    for _ in range(count):
        array = kernel(array)
    device.sync()
    gc.collect()
    print(mallinfo().field4 + mallinfo().field7, sys.getallocatedblocks())
assert (array.numpy() == 10500).all()
"""
    printed = in_process(program, TILEWRIGHT_VULKAN_VALIDATION="0")
    before, after = np.array(printed.split(), int).reshape(2, 2)
    assert (after - before < [200_000, 1000]).all()


def test_dropped_modules_are_destroyed(device, monkeypatch):
    queue, dropped = open_device(device)._queue, []
    gc.collect()
    drop = queue.drop
    monkeypatch.setattr(queue, "drop", lambda name, x: (dropped.append(name), drop(name, x)))
    s, arguments = row_sums(8, 9)
    assert_sums_rows(tw.build(s, arguments, "vulkan", cache=False), 9)
    gc.collect()
    device.sync()
    kinds = ("ShaderModule", "DescriptorSetLayout", "PipelineLayout", "Pipeline")
    assert {f"vkDestroy{kind}" for kind in kinds} <= set(dropped) and not queue._dropped


@pytest.mark.sweep
def test_a_forked_process_is_told_and_does_not_hang():
    program = """
import numpy as np, tilewright as tw
array = tw.nd.array(np.zeros(4), tw.vulkan(0))
if not os.fork():
    try:
        array.numpy()
    except tw.TargetError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert "forked" in in_process(program)


@pytest.mark.sweep
def test_tuning(tmp_path):
    log = tmp_path / "records.jsonl"
    command = ["tune", "matmul", "16", "16", "16", "--target", "vulkan", "--trials", "3"]
    succeeded(tilewright(*command, "--log", log))
    assert resolve_target("vulkan").arch in log.read_text()

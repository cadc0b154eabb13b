"""What a compiled kernel takes as constants and arguments, and how it is copied."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright import te, topi
from tilewright.compat import popops, tf, tosa


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


@pytest.fixture(params=["llvm", "cuda"])
def target(request, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_EMULATOR", "1")
    return request.param


def test_constants_beside_a_symbolic_length_are_precomputed_and_checked():
    x, places = te.placeholder((te.var("n"), 8), name="x"), te.placeholder((6, 8), name="places")
    w, table, weight = te.placeholder((5, 8), name="w"), numbers(6, 8), numbers(5, 8)
    y = topi.nn.dense(te.compute(x.shape, lambda i, j: x[i, j] + places[i, j]), topi.abs(w))
    kernel = tw.compile([x], y, constants={places: table, w: weight})
    assert_array_equal(kernel(table[:3]), 2 * table[:3] @ abs(weight).T)
    assert "fabs" not in kernel.get_source("ll")
    with pytest.raises(tw.Error, match="places"):
        kernel(numbers(7, 8))


def test_a_constant_stage_may_be_split_by_a_variable():
    x, w, factor = te.placeholder((9,)), te.placeholder((9,)), te.var("factor")
    doubled = w * 2.0
    y = x + doubled
    s = te.create_schedule(y.op)
    s[doubled].split(doubled.op.axis[0], factor)
    kernel = tw.compile([x, factor], y, constants={w: numbers(9)}, schedule=s)
    assert_array_equal(kernel(numbers(9), 4), 3 * numbers(9))


def test_a_constant_gives_its_symbolic_sizes_their_values(target):
    rows, depth, columns = te.var("rows"), te.var("depth"), te.var("columns")
    x, w = te.placeholder((rows, depth), name="x"), te.placeholder((columns, depth), name="w")
    weight = numbers(5, 3)
    kernel = tw.compile([x], topi.nn.dense(x, w), target, constants={w: weight})
    weight[...] = 0
    assert_array_equal(kernel(numbers(2, 3)), numbers(2, 3) @ numbers(5, 3).T)
    with pytest.raises(tw.ArgumentError, match="depth"):
        kernel(numbers(2, 4))


@pytest.mark.parametrize("number", [3, 3.0, np.float32(3), np.array(3, "float32")])
def test_numbers_are_constants(number, target):
    x, bias = te.placeholder((4,)), te.placeholder(())
    scale, count = te.var("scale", "float32"), te.var("count")
    y = te.compute((count,), lambda i: x[i] * scale + bias())
    kernel = tw.compile([x], y, target, constants={scale: number, bias: number, count: 2})
    assert_array_equal(kernel(numbers(4)), numbers(4)[:2] * 3 + 3)


def test_a_constant_number_must_fit_its_dtype():
    x = te.placeholder((4,), "int8")
    for constant in te.var("step", "int8"), te.placeholder((), "int8", "step"):
        for number in 2.5, 300:
            with pytest.raises(tw.ArgumentError, match=r"step.*int8"):
                tw.compile([x], x + constant, constants={constant: number})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_kernel_is_copied_after_a_call(duplicate, target):
    x, w = te.placeholder((te.var("n"), 40), name="x"), te.placeholder((50, 40), name="w")
    scale, data = te.var("scale", "float32"), numbers(3, 40)
    constants = {w: numbers(50, 40), scale: 2}
    kernel = tw.compile([x], topi.nn.dense(x, w) * scale, target, constants=constants)
    kernel(data)
    twin = duplicate(kernel)
    assert_array_equal(twin(data[:2]), 2 * data[:2] @ numbers(50, 40).T)
    assert twin.schedule is not kernel.schedule
    assert twin.schedule.to_python() == kernel.schedule.to_python()

    plain = tw.compile([x], x + 1.0, target)
    plain(data)
    duplicate(plain.module.entry_func)(data, result := np.empty_like(data))
    assert_array_equal(result, data + 1)


def test_a_jit_function_travels_by_value_before_and_after_a_call():
    cloudpickle = pytest.importorskip("cloudpickle")
    triple, data = tw.jit(lambda a: a * 3), numbers(3, 4)
    for _ in range(2):
        assert_array_equal(pickle.loads(cloudpickle.dumps(triple))(data), 3 * data)
        triple(data)


def test_timers_adapters_and_modules_are_copied():
    x, data = te.placeholder((3, 4)), numbers(3, 4)
    module = tw.compile([x], x + 1.0).module
    timer = module.time_evaluator(module.entry_name, tw.cpu())
    timer(data, data.copy())
    pickle.loads(pickle.dumps(timer))(data, result := np.empty_like(data))
    assert_array_equal(result, data + 1)
    for operator in tf.AddV2, tf.Sum, tosa.add:
        assert pickle.loads(pickle.dumps(operator)) is operator
    twin = copy.deepcopy(module)
    twin.import_module(module)
    assert twin.get_source() == module.get_source() and not module.imported_modules


def test_complex_kernels_and_deep_ones_are_pickled():
    z, x = te.placeholder((3,), "complex64"), te.placeholder((3,), "int32")
    deep = x
    for _ in range(200):
        deep = deep + 1
    values, whole = np.complex64([1j, 2, 3 + 1j]), np.int32([1, 2, 3])
    for given, result, array, wanted in (
        (z, z * z, values, values**2),
        (x, deep, whole, whole + 200),
    ):
        kernel = tw.compile([given], result)
        kernel(array)
        assert_array_equal(pickle.loads(pickle.dumps(kernel))(array), wanted)


@pytest.mark.parametrize("operator", [topi.subtract, tw.jit(lambda a, b: a - b)])
def test_a_target_block_holds_for_its_own_calls_only(operator):
    a = numbers(3, 7)
    other = "aarch64" if tw.Target("llvm").architecture == "x86_64" else "x86_64"
    for _ in range(2):
        with tw.Target(f"llvm -mtriple={other}-linux-gnu"), pytest.raises(tw.TargetError):
            operator(a, a)
        assert not operator(a, a).any()


A, B, STEP = te.placeholder((2,)), te.placeholder((2,)), te.var("step", "float32")
PLAIN, MASKED = np.float32([1, 2]), np.ma.array(np.float32([1e20, 2]), mask=[True, False])
MASKED_NUMBER = np.ma.array(np.float32(1e20), mask=True)


class Variable:
    """Like a variable in a netCDF file."""

    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize(
    "call",
    [
        lambda: tw.compile([A, B], A + B)(PLAIN, MASKED),
        lambda: tw.compile([A, B], A + B)(PLAIN, PLAIN, out=MASKED),
        lambda: tw.compile([A, B], A + B).module(PLAIN, MASKED, PLAIN.copy()),
        lambda: tw.compile([A, B], A + B, "cuda")(PLAIN, MASKED),
        lambda: tw.compile([A], A + B, constants={B: MASKED}),
        lambda: tw.compile([A, STEP], A + STEP)(PLAIN, MASKED_NUMBER),
        lambda: tw.evaluate([A, B], A + B)(PLAIN, MASKED),
        lambda: tw.evaluate([A, B], A + B)(PLAIN, Variable()),
        lambda: tw.evaluate([A, STEP], A + STEP)(PLAIN, MASKED_NUMBER),
        lambda: tw.jit(lambda x: x["a"] + 1.0)({"a": MASKED}),
        lambda: topi.add(PLAIN, np.ma.masked),
        lambda: topi.add(PLAIN, PLAIN, out=MASKED),
        lambda: tw.nd.array(MASKED),
        lambda: tw.nd.array([PLAIN, MASKED]),
        lambda: tw.nd.from_dlpack(MASKED),
        lambda: tw.nd.array(PLAIN).copyfrom(MASKED),
        lambda: tw.nd.array(PLAIN, tw.cuda()).copyfrom(MASKED),
        lambda: tf.AddV2(x=PLAIN, y=[PLAIN, MASKED]),
        lambda: tf.AddV2(x=A, y=MASKED),
        lambda: popops.add(PLAIN, MASKED),
    ],
)
def test_a_masked_array_is_refused(call, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_EMULATOR", "1")
    with pytest.raises(tw.ArgumentError, match="masked array"):
        call()


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_a_masked_tensor_is_refused():
    torch = pytest.importorskip("torch")
    masked = torch.masked.masked_tensor(torch.tensor([1e20, 2]), torch.tensor([False, True]))
    for function in topi.add, tw.compile([A, B], A + B), tw.evaluate([A, B], A + B):
        with pytest.raises(tw.ArgumentError, match="MaskedTensor"):
            function(PLAIN, masked)

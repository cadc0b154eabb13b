import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright import te, topi


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


def test_results_are_allocated_or_filled():
    x = te.placeholder((3, 5), name="x")
    kernel, array = tw.compile([x], [x + 1.0, topi.sum(x, 0)]), numbers(3, 5)
    first, second = kernel(array)
    assert_array_equal(first, array + 1)
    out = np.zeros_like(first), np.zeros_like(second)
    assert kernel(array, out=out)[1] is out[1]
    assert_array_equal(out[1], array.sum(0))


def test_an_input_or_a_repeated_tensor_may_be_an_output():
    x = te.placeholder((4,), name="x")
    y, array = x * 2.0, numbers(4)
    results = tw.compile([x], [x, y, y])(array)
    assert_array_equal(results, [array, 2 * array, 2 * array])
    assert not any(np.shares_memory(result, array) for result in results)


def test_symbolic_result_shapes_follow_from_arrays_and_scalars():
    n, extra, scale = te.var("n"), te.var("extra"), te.var("scale", "float32")
    x = te.placeholder((n + 2,), name="x")
    y = te.compute((n, extra * 2), lambda i, j: x[i + 2] * scale)
    kernel = tw.compile([x, extra, scale], y)
    for size, count in [(7, 1), (3, 4), (2, 2)]:
        array = numbers(size)
        assert_array_equal(kernel(array, count, 0.5), np.tile(array[2:, None] / 2, 2 * count))
    with pytest.raises(tw.ArgumentError, match="shape"):
        kernel(numbers(1), 1, 0.5)
    with pytest.raises(tw.ArgumentError, match="argument x"):
        kernel(numbers(2, 2), 1, 0.5)


def test_constants_are_copied_and_their_stages_run_once():
    x, w = te.placeholder((20, 40), name="x"), te.placeholder((50, 40), name="w")
    result = topi.nn.dense(x, topi.abs(w) * 3.0)
    data, weight = numbers(20, 40), numbers(50, 40)
    wanted = data @ (3 * abs(weight)).T
    kernel = tw.compile([x], result, constants={w: weight})
    weight[...] = 0
    assert_array_equal(kernel(data), wanted)
    assert "fabs" not in kernel.get_source("ll")


def test_an_output_may_depend_on_constants_alone():
    w, weight = te.placeholder((6,), name="w"), numbers(6)
    assert_array_equal(tw.compile([], w + 1.0, constants={w: weight})(), weight + 1)


def test_results_are_of_the_inputs_kind():
    x = te.placeholder((4,), name="x")
    kernel, array = tw.compile([x], x * 2.0), numbers(4)
    assert_array_equal(kernel(tw.nd.array(array)).numpy(), 2 * array)
    torch = pytest.importorskip("torch")
    assert torch.equal(kernel(torch.from_numpy(array)), torch.from_numpy(2 * array))


X, W = te.placeholder((4,), name="x"), te.placeholder((4,), name="w")


@pytest.mark.parametrize(
    "call,message",
    [
        (lambda: tw.compile([X], X + W), "'w' is read"),
        (lambda: tw.compile([X, X], X + 1.0), "twice"),
        (lambda: tw.compile([X + 1.0], X + 2.0), "not a placeholder"),
        (lambda: tw.compile([X], []), "outputs"),
        (lambda: tw.compile([X], X + W, constants={W: numbers(5)}), r"float32\[4\].*float32\[5\]"),
        (lambda: tw.compile([X], X + W, constants={W: numbers(4, dtype="int8")}), "int8"),
        (lambda: tw.compile([X], X + 1.0)(numbers(4), numbers(4)), "expected 1 inputs"),
        (lambda: tw.compile([X], X + 1.0)(numbers(4), out=numbers(3)), "expected"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tw.ArgumentError, match=message):
        call()


def test_jit_traces_once_for_each_shape_dtype_and_constant():
    traces = []

    @tw.jit
    def scaled(x, factor=2):
        traces.append(x.dtype)
        return x * factor

    calls = [((3,), "int32", 2), ((3,), "int32", 2.0), ((4,), "int32", 2), ((3,), "float32", 2)]
    for shape, dtype, factor in calls * 2:
        array = numbers(*shape, dtype=dtype)
        assert_array_equal(scaled(array, factor=factor), array * factor)
    assert len(traces) == len(calls)


def test_jit_functions_compose_and_return_tuples():
    double = tw.jit(lambda x: x * 2.0)
    both = tw.jit(target="llvm")(lambda x, y: (double(x) + y, topi.sum(x)))
    x, y = numbers(2, 3), numbers(3)
    total, whole = both(x, y=y)
    assert_array_equal(total, 2 * x + y)
    assert whole == x.sum()
    with pytest.raises(tw.ExpressionError, match="returned a NoneType"):
        tw.jit(lambda x: None)(x)


def test_a_lone_number_does_not_decide_the_kind_of_the_result():
    result = topi.multiply(np.array(2, "float32"), tw.nd.array(numbers(3)))
    assert_array_equal(result.numpy(), 2 * numbers(3))


def test_a_compile_restores_the_collectors_threshold():
    before, x = gc.get_threshold(), te.placeholder((3,))
    tw.compile([x], x + 1)
    with pytest.raises(tw.ArgumentError):
        tw.compile([], x + 2)
    assert gc.get_threshold() == before

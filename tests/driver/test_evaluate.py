import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright import te
from tilewright.driver.reference import program
from tilewright.driver.reference.evaluate import evaluate
from tilewright.ir.errors import ArgumentError, BoundsError


def ints(*shape, high=100):
    return np.random.default_rng(sum(shape)).integers(0, high, shape).astype("int32")


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def like(array, name="A"):
    return te.placeholder(array.shape, array.dtype, name)


@pytest.fixture(params=[7, 1 << 18])
def tile_size(request, monkeypatch):
    monkeypatch.setattr(program, "_MAXIMUM_POINTS", request.param)


argmax = te.comm_reducer(
    lambda x, y: (te.if_then_else(x[1] >= y[1], x[0], y[0]), te.max(x[1], y[1])),
    lambda index, value: (te.const(-1, index), te.min_value(value)),
)


def matmul(m, k, n, dtype):
    A, B = te.placeholder((m, k), dtype, "A"), te.placeholder((k, n), dtype, "B")
    r = te.reduce_axis((0, k))
    return evaluate([A, B], te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r)))


@pytest.mark.parametrize("m,k,n", [(3, 5, 4), (1, 1, 1), (0, 3, 2), (2, 0, 3), (9, 11, 1)])
def test_matmul_of_symbolic_shape(tile_size, m, k, n):
    a, b = ints(m, k), ints(k, n)
    assert_array_equal(matmul(te.var("m"), te.var("k"), te.var("n"), "int32")(a, b), a @ b)


def test_memory_is_bounded():
    a = floats(256, 256)
    tracemalloc.start()
    result = matmul(256, 256, 256, "float32")(a, a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(result, a @ a, atol=1e-3)
    assert peak < 16e6  # all the products would take 67 MB


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("width", [1, 200])
def test_float_sums_round_at_every_step_in_order(dtype, width):
    A = te.placeholder((300, width), dtype)
    a = (floats(300, width) * 50).astype(A.dtype.numpy)
    k = te.reduce_axis((0, 300))
    want = np.zeros(width, a.dtype)
    for row in a:
        want = want + row
    got = evaluate([A], te.compute((width,), lambda j: te.sum(A[k, j], k)))(a)
    assert got.tobytes() == want.tobytes()


@pytest.mark.parametrize("shape", [(3, 500), (200, 9)])
def test_tuple_reducer_keeps_the_first_maximum(shape):
    a = ints(*shape, high=20)
    A, k = like(a), te.reduce_axis((0, shape[1]))
    results = te.compute(shape[:1], lambda i: argmax((k, A[i, k]), k, where=k % 3 > 0))
    index, value = evaluate([A], results)(a)
    masked = np.where(np.arange(shape[1]) % 3 > 0, a, -1)
    assert_array_equal(index, masked.argmax(1))
    assert_array_equal(value, masked.max(1))


def test_reducer_that_is_not_associative_folds_in_order():
    horner = te.comm_reducer(lambda x, y: x * 3 + y, lambda dtype: te.const(0, dtype))
    a = ints(20, 15)
    A, p, q = like(a), te.reduce_axis((0, 20)), te.reduce_axis((0, 15))
    want = 0
    for value in a.flat:
        want = (want * 3 + int(value)) % 2**32
    assert evaluate([A], te.compute((), lambda: horner(A[p, q], [p, q])))(a).view("uint32") == want


def test_where_guards_the_read_and_init_starts_the_fold(tile_size):
    a, b = ints(4, 6), ints(4)
    A, B, k = like(a), like(b), te.reduce_axis((2, 9))
    C = te.compute((4,), lambda i: te.sum(A[i, k], k, where=k < 6, init=B[i]))
    assert_array_equal(evaluate([A, B], C)(a, b), a[:, 2:].sum(1) + b)


def test_bounds_from_data_and_from_other_axes(tile_size):
    starts, a = np.array([0, 3, 3, 10, 8], "int32"), ints(10)
    S, A = like(starts), like(a)

    def row(i):
        p = te.reduce_axis((S[i], S[i + 1]))
        q = te.reduce_axis((i, p))
        return te.sum(A[p] * A[q], [p, q])

    want = [sum(a[p] * a[i:p].sum() for p in range(*starts[i : i + 2])) for i in range(4)]
    assert_array_equal(evaluate([S, A], te.compute((4,), row))(starts, a), want)


def test_if_then_else_is_lazy_for_each_element(tile_size):
    a = ints(10)
    A = like(a)
    B = te.compute((14,), lambda i: te.if_then_else(te.all(i >= 2, i < 12), A[i - 2] + 1, -1))
    assert_array_equal(evaluate([A], B)(a), np.pad(a + 1, 2, constant_values=-1))


@pytest.mark.parametrize("bad", [-1, 10, 2**62])
def test_read_outside_names_the_index(bad):
    A, P = te.placeholder((10,), "int32", "A"), te.placeholder((3,), "int64")
    gather = evaluate([A, P], te.compute((3,), lambda i: A[A[P[i]] * 0], name="G"))
    with pytest.raises(BoundsError, match=rf"'G' reads A\[{min(bad, 2**48)}\].*\(10,\)"):
        gather(ints(10), np.array([0, bad, 9]))


def test_read_that_is_guarded_once_and_bare_once_is_an_error():
    A = te.placeholder((4,), "int32")
    B = te.compute((4,), lambda i: te.if_then_else(i < 3, A[i + 1], 0) + A[i + 1])
    with pytest.raises(BoundsError):
        evaluate([A], B)(ints(4))


def test_deep_and_shared_graphs():
    a = want = ints(8)
    A = T = like(a)
    for _ in range(1200):
        T = te.compute((8,), lambda i: T[7 - i] + 1)

    def diamonds(i):
        value = T[i]
        for _ in range(1200):
            value = te.if_then_else(value > 3, value - 3, 11 - value)
        return value

    want = a + 1200
    for _ in range(1200):
        want = np.where(want > 3, want - 3, 11 - want)
    assert_array_equal(evaluate([A], te.compute((8,), diamonds))(a), want)


def test_scalars_rank_zero_and_lists():
    n, scale = te.size_var("n"), te.var("scale", "float64")
    A = te.placeholder((), "float64")
    B = te.compute((n * 2,), lambda i: A() * scale + i)
    a = np.array(0.1)
    b, same = evaluate([n, A, scale], [B, A])(2, a, 0.3)
    assert_array_equal(b, 0.1 * 0.3 + np.arange(4))
    assert same == a and not np.shares_memory(same, a)


def test_intermediate_tensor_as_input():
    B = te.placeholder((3,), "int32") + 1
    assert_array_equal(evaluate([B], B * 2)(ints(3)), ints(3) * 2)


def test_vector_dtypes_have_a_last_dimension():
    a = floats(5, 3, 4)
    A, k = te.placeholder((5, 3), "float32x4"), te.reduce_axis((0, 3))
    B = te.compute((5,), lambda i: te.max(te.if_then_else(A[i, k] > 0.0, A[i, k], -1.0) + i, k))
    want = (np.where(a > 0, a, -1) + np.arange(5, dtype="float32")[:, None, None]).max(1)
    assert_array_equal(evaluate([A], B)(a), want)


@pytest.mark.parametrize(
    "arguments,message",
    [
        ((ints(3),), "expected 3 arguments"),
        ((floats(3), ints(4), 1), "'A' must have the dtype int32"),
        ((ints(3, 1), ints(4), 1), "'A' must have 1 dimensions"),
        ((ints(3), ints(3), 1), r"'B' must have the shape \(4,\)"),
        (([1, 2, 3], ints(4), 1), "'A' must be an array"),
        ((ints(3), ints(4), 1.5), "'x' must be a number of dtype int8"),
        ((ints(3), ints(4), 128), "'x' must be a number of dtype int8"),
    ],
)
def test_wrong_arguments(arguments, message):
    n, x = te.var("n"), te.var("x", "int8")
    A, B = te.placeholder((n,), "int32", "A"), te.placeholder((n + 1,), "int32", "B")
    with pytest.raises(ArgumentError, match=message):
        evaluate([A, B, x], te.compute((n,), lambda i: A[i] + B[i] + x))(*arguments)


def test_missing_inputs():
    A, x = te.placeholder((3,), name="A"), te.var("x")
    with pytest.raises(ArgumentError, match="placeholder 'A'"):
        evaluate([], A + 1)
    with pytest.raises(ArgumentError, match="variable 'x'"):
        evaluate([A], A + x)


@pytest.mark.parametrize("make", [evaluate, tw.compile])
def test_sizes_are_solved_as_compiled_kernels_solve_them(make):
    n, m = te.size_var("n"), te.var("m")
    A, B = te.placeholder((m + n,), "int32", "A"), te.placeholder((2 * n + 1,), "int32", "B")
    run = make([A, B], te.compute((n,), lambda i: B[2 * i + 1] * m + n))
    a, b = ints(8), ints(7)
    assert np.array_equal(run(a, b), b[1::2] * 5 + 3)
    for wrong in (ints(6), ints(0)):
        with pytest.raises(ArgumentError):
            run(a, wrong)


@pytest.mark.parametrize("make", [evaluate, tw.compile])
def test_the_sizes_in_the_buffer_of_an_extern_are_solved(make):
    m, A = te.var("m"), te.placeholder((7,), "int32", "A")
    declared = tw.tir.decl_buffer((2 * m + 1,), "int32")
    B = te.extern(
        (1,), [A], lambda i, o: o[0].vstore(0, i[0][m]), dtype="int32", in_buffers=[declared]
    )
    assert make([A], B)(a := ints(7))[0] == a[3]

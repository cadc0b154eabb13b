"""Kernels that no operator library has: the plan that each kind gets, and its answer."""

import numpy as np
import pytest

import tilewright as tw
from support.backend_kernels import AVX512
from tilewright import te, tir
from tilewright.plan.planner import plan_computation

HASWELL = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
RANDOM = np.random.default_rng(0)


def explanation(outputs, target=HASWELL):
    return plan_computation(outputs, target, (), 1).explanation()


def plan_lines(outputs, target=HASWELL):
    lines = explanation(outputs, target).splitlines()
    return [
        line.strip() for line in lines if line and "rejected" not in line and "cost" not in line
    ]


def blur_chain(image, stages, read):
    for _ in range(stages):
        last = image
        image = te.compute(
            last.shape,
            lambda y, x: sum(read(last, y + i, x + j) for i in (-1, 0, 1) for j in (-1, 0, 1)) / 9,
        )
    return image


def clamped(T, y, x):
    return T[te.clamp(y, 0, T.shape[0] - 1), te.clamp(x, 0, T.shape[1] - 1)]


def mirrored(T, y, x):
    h, w = T.shape
    return T[h - 1 - te.abs(h - 1 - te.abs(y)), w - 1 - te.abs(w - 1 - te.abs(x))]


def guarded(T, y, x):
    h, w = T.shape
    return te.if_then_else(te.all(y >= 0, y < h, x >= 0, x < w), T[y, x], 0.0)


@pytest.mark.parametrize(
    "read,mode", [(clamped, "edge"), (mirrored, "reflect"), (guarded, "constant")]
)
def test_a_pipeline_with_any_border_is_one_vectorized_kernel(read, mode):
    lines = plan_lines(blur_chain(te.placeholder((2000, 2000)), 3, read))
    assert sum(line.startswith("kernel") for line in lines) == 1
    assert sum("lanes x" in line for line in lines) == 3

    image, wanted = te.placeholder((37, 70)), RANDOM.random((37, 70), "float32")
    result = tw.compile([image], blur_chain(image, 2, read))(wanted)
    for _ in range(2):
        padded = np.pad(wanted, 1, mode)
        wanted = sum(padded[i : i + 37, j : j + 70] for i in range(3) for j in range(3)) / 9
    np.testing.assert_array_equal(result, wanted)


def test_short_inner_axes_are_unrolled_around_lanes_over_the_batch():
    A = te.placeholder((5000, 3, 3), name="A")
    square = te.compute(A.shape, lambda b, i, j: sum(A[b, i, k] * A[b, k, j] for k in range(3)))
    assert "unrolled i 3, j 3; lanes b" in plan_lines(square, AVX512)[-1]
    a = RANDOM.integers(0, 9, (5000, 3, 3)).astype("float32")
    np.testing.assert_array_equal(tw.compile([A], square)(a), a @ a)


def test_a_lone_gather_is_left_scalar_and_one_before_much_arithmetic_is_not():
    table, places = te.placeholder((100_000,)), te.placeholder((50_000,), "int32")
    alone = te.compute((50_000,), lambda i: table[places[i]])
    heavy = te.compute((50_000,), lambda i: te.exp(te.sin(table[places[i]])))
    assert "lanes" not in plan_lines(alone)[-1]
    assert "lanes i" in plan_lines(heavy)[-1]


@pytest.mark.parametrize("size", [3000, te.var("n")])
def test_an_axis_that_is_divided_by_a_constant_is_split(size):
    X, H = te.placeholder((size,), name="X"), te.placeholder((24,), name="H")
    k = te.reduce_axis((0, 8), "k")
    Y = te.compute(
        ((size - 8) * 3 // 2,), lambda i: te.sum(X[i * 2 // 3 + k] * H[i * 2 % 3 + 3 * k], k)
    )
    assert "unrolled i.inner 3" in plan_lines(Y)[-1]
    x, h = (RANDOM.integers(0, 9, n).astype("float32") for n in (3000, 24))
    i, taps = np.ogrid[: 2992 * 3 // 2, :8]
    wanted = (x[i * 2 // 3 + taps] * h[i * 2 % 3 + 3 * taps]).sum(1)
    np.testing.assert_array_equal(tw.compile([X, H], Y)(x, h), wanted)


def iterated(first, steps, step):
    """The last of `steps` rows, each of which is `step(previous row, *indices)`."""
    state = te.placeholder((steps + 1, *first.shape), first.dtype)
    start = te.compute((1, *first.shape), lambda _, *at: first(*at))
    update = te.compute(state.shape, lambda t, *at: step(lambda *x: state(t - 1, *x), *at))
    history = te.scan(start, update, state)
    return te.compute(first.shape, lambda *at: history(steps, *at))


def test_a_recurrence_runs_all_its_steps_on_one_tile_of_its_independent_axes():
    C = te.placeholder((600, 700), "int32")
    result = iterated(
        C, 50, lambda at, i, j: tir.Select(at(i, j) % 2 == 0, at(i, j) // 2, at(i, j) + 7)
    )
    assert sum(line.startswith("kernel") for line in plan_lines(result)) == 1
    given = wanted = RANDOM.integers(0, 1 << 20, (600, 700), "int32")
    for _ in range(50):
        wanted = np.where(wanted % 2 == 0, wanted // 2, wanted + 7)
    np.testing.assert_array_equal(tw.compile([C], result)(given), wanted)


def test_a_stencil_in_time_that_outgrows_the_cache_is_skewed():
    A = te.placeholder((900, 1000), "int32")

    def step(at, i, j):
        return te.if_then_else(te.all(i > 0, i < 899), at(i - 1, j) ^ at(i + 1, j), at(i, j))

    result = iterated(A, 30, step)
    assert "skewed bands" in explanation(result)
    wanted = RANDOM.integers(0, 1 << 20, (900, 1000), "int32")
    got = tw.compile([A], result)(wanted)
    for _ in range(30):
        wanted[1:-1] = wanted[:-2] ^ wanted[2:]
    np.testing.assert_array_equal(got, wanted)


def test_a_producer_runs_inside_the_steps_of_a_reduction_over_it():
    U, y, x = te.placeholder((3000, 3000)), te.reduce_axis((1, 2999)), te.reduce_axis((1, 2999))
    smooth = blur_chain(U, 1, clamped)
    residual = te.compute((), lambda: te.max(smooth[y, x + 1] - smooth[y, x - 1], axis=[y, x]))
    loops = str(tw.lower(tw.auto_schedule(residual), [U, residual]))
    assert "float32[3000, 3000])" not in loops and "float32[2998, 3000])" not in loops

"""Gradients through te.iterate, against central differences and loops that are written out."""

import numpy as np
import pytest
from loops.programs import PROGRAMS, relaxed
from numpy.testing import assert_allclose

import tilewright as tw
from support.gpus import some_gpu
from support.gradients import check_gradient, normal, placeholders
from tilewright import te, topi
from tilewright.te.gradient import checkpoints

CASES = {}
where = te.if_then_else


def case(*shapes):
    def register(function):
        CASES[function.__name__] = function, normal(*shapes)
        return function

    return register


@pytest.fixture
def little_memory(monkeypatch):
    """Five steps then need segments, and seven a stack of checkpoints."""
    for name, value in (("BUDGET", 0), ("FEWEST_ROWS", 3), ("USUAL_ROWS", 2)):
        monkeypatch.setattr(checkpoints, name, value)


def zeros(*shape, dtype="float64"):
    return topi.full(shape, dtype, 0)


@case((4,), (23, 4), ())
def forced(A, F, rate):
    def step(t, x):
        return te.compute(x.shape, lambda i: te.sin(x[i]) + rate() * F[t, i] * x[i] / (t + 2))

    return te.iterate(step, A, 23)


@case((5,), (5,))
def mixed_states(A, B):
    def step(t, state):
        x, y, count, flag = state
        new = topi.where(flag, x * y, topi.cos(x) + B) / count.astype("float64")
        return y, new, count + 1, new > 0.1

    return te.iterate(step, (A, B, 1, A > 0), 9)[1]


@case((3,), (3,))
def until_large(A, B):
    def step(t, state):
        return topi.sin(state[0]) + B * state[1], state[1] * 1.1

    return te.iterate(step, (A, 0.1), None, until=lambda state: state[1] > 1.5)[0]


@case((3,), (40, 3))
def until_or_count(A, F):
    def step(t, state):
        x = te.compute((3,), lambda i: te.sin(state[0][i]) * F[t, i] + 1)
        return x, state[1] + x * x

    return te.iterate(step, (A, zeros(3)), 40, until=lambda s: topi.sum(s[1]) > 70)[1]


@case((3,))
def stopped_at_once(A):
    return te.iterate(lambda t, x: x * x, A * A, 2**48, until=lambda x: topi.sum(x) > 0)


@case((3,), (3,))
def no_steps(A, B):
    return te.iterate(lambda t, x: x * x * B, A * A, 0)


@case((6,))
def square_roots(A):
    a = A * A * 100 + 0.1
    return te.iterate(lambda t, x: (x + a / x) / 2, a, None, lambda x: topi.abs(x * x - a) < 0.01)


@case((3,), (3,))
def nested_until(A, B):
    def step(t, x):
        def inner(_, state):
            return topi.sin(state[0]) * B + x, state[1] + 1

        return topi.tanh(te.iterate(inner, (x, 0), None, lambda s: s[1] > t % 4)[0])

    return te.iterate(step, A, 7)


@case((3,), (4, 4, 3))
def nested_triangle(A, F):
    def step(i, x):
        def inner(j, y):
            return te.compute((3,), lambda k: te.sin(y[k] + F[i, j, k]) + x[k])

        return te.iterate(inner, x * 0.5, i)

    return te.iterate(step, A, 4)


@case((9, 4), (4, 4))
def rows_by_scatter(H, W):
    def step(t, h):
        k = te.reduce_axis((0, 4))
        row = topi.tanh(te.compute((4,), lambda j: te.sum(h[t, k] * W[k, j], k)))
        return te.scatter(h.shape, (4,), lambda j: (t + 1, j), row, init=h)

    return te.iterate(step, H, 7)


@case((9, 5))
def rows_by_condition(H):
    def step(t, h):
        return te.compute(
            h.shape,
            lambda i, j: where(
                te.all(i == t + 1, j > 0), te.sin(h[t, j] * h[t, j - 1]) + h[i, j], h[i, j]
            ),
        )

    return te.iterate(step, H, 8)


@case((9, 4), (4, 4))
def rows_at_a_cursor(H, W):
    def step(t, state):
        (h, p), k = state, te.reduce_axis((0, 4))
        row = te.compute((4,), lambda j: te.sum(h[p(), k] * W[k, j], k))
        new = te.compute((4,), lambda j: te.sin(row[j] * where(p() > 0, h[p() - 1, j], 1.0)))
        return te.scatter(h.shape, (4,), lambda j: (p() + 1, j), new, init=h), p + 1

    return te.iterate(step, (H, 0), None, lambda state: state[1] == 8)[0]


@case((4,), (8, 6))
def colliding_scatters(A, V):
    def step(t, x):
        def value(i):
            return V[t, i] * te.cos(x[i % 4])

        added = te.scatter((4,), (6,), lambda i: (i * i + t) % 4, value, te.sum, init=x)
        return te.scatter((4,), (6,), lambda i: i // 4, value, init=added, where=lambda i: i != t)

    return te.iterate(step, A, 8)


@case((5,), (5,))
def scan_in_step(A, B):
    def step(t, x):
        row = te.placeholder((5,), "float64")
        cell = te.compute((5,), lambda j: te.sin(row[j - 1] * B[j] + x[j]))
        running = te.scan(te.compute((1,), lambda _: B[0] * 2), cell, row)
        return running + topi.cumsum(x) * 0.1

    return te.iterate(step, A, 7)


@case((3,), (10, 3), (3,))
def windows_and_lookups(A, F, W):
    def step(t, x):
        k, best = te.reduce_axis((0, 3)), topi.argmax(x)
        window = te.compute((3,), lambda i: te.sum(F[t + k, i] * W[k], k))
        return te.compute((3,), lambda i: te.sin(window[i] + x[i] * F[best(), i]))

    return te.iterate(step, A, 8)


@case((4,))
def sorted_in_step(A):
    def step(t, x):
        return topi.sin(topi.take(x, topi.argsort(x * x)) * 2)

    return te.iterate(step, A, 2)


@case((1, 1, 3, 2), (1, 1, 3, 2))
def stand_ins(Q, K):
    def step(t, q):
        return topi.nn.attention(q, K * 2, q + K) + topi.prod(q, 3, keepdims=True) * 0.1

    return te.iterate(step, Q, 3)


@case((3,), (3,))
def descent(W, X):
    """The step takes a gradient of its own."""

    def step(t, w):
        return w - te.gradient(topi.sum(topi.cos(w * X)), w)[0] * 0.1

    return te.iterate(step, W, 7)


@case((3,), (3,))
def reset_state(A, B):
    last = te.iterate(lambda t, s: (topi.sin(s[0] * s[1]), B), (A, A), 7)[0]
    return last * last


@case((3,))
def loops_in_a_row(A):
    first = te.iterate(lambda t, x: topi.sin(x) + A, A, 3)
    return te.iterate(lambda t, x: topi.cos(x * first), first, 3) * first


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_differences(name, little_memory):
    check_gradient(*CASES[name])


@pytest.mark.parametrize("name", ["forced", "until_or_count", "rows_by_scatter"])
def test_compiled_gradients_match_differences(name):
    check_gradient(*CASES[name], compiled=True)


def test_checkpoints_on_a_gpu(little_memory):
    function, arrays = CASES["until_large"]
    inputs = placeholders(arrays)
    slopes = te.gradient(topi.sum(function(*inputs)), inputs)
    with some_gpu():
        found = tw.compile(inputs, slopes, target="cuda")(*arrays)
    assert_allclose(found, tw.evaluate(inputs, slopes)(*arrays), 1e-9)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("cholesky_by_scatters", [8]), ("pivoted_lu", [7]), ("frozen_rows", [3]), ("leapfrog", [5])],
)
def test_solvers_match_differences(name, sizes, little_memory):
    program = PROGRAMS[name](*sizes)
    check_gradient(lambda *_: program.outputs[-1], program.arrays, inputs=program.inputs)


def slope_of(function):
    """A function of all the gradients, to be differentiated again."""

    def slope(*inputs):
        found = te.gradient(topi.sum(topi.sin(function(*inputs))), inputs)
        return sum(topi.sum(topi.sin(each)) for each in found)

    return slope


@pytest.mark.parametrize("name", ["rows_by_scatter", "square_roots"])
def test_second_derivatives(name):
    function, arrays = CASES[name]
    check_gradient(slope_of(function), arrays)


def test_a_symbolic_count_may_be_any(little_memory):
    count = te.var("count")
    A, F = te.placeholder((5,), "float64"), te.placeholder((te.var("rows"), 5), "float64")
    result = te.iterate(lambda t, x: te.compute((5,), lambda i: x[i] * x[i] + F[t, i]), A, count)
    kernel = tw.compile([A, F, count], te.gradient(topi.sum(result), [A, F]))
    a, f = (0.2 + each / 100 for each in normal((5,), (40, 5)))
    for steps in (0, 1, 2, 3, 8, 40):
        states, adjoint, by_f = [a], np.ones(5), np.zeros_like(f)
        for t in range(steps):
            states.append(states[-1] ** 2 + f[t])
        for t in reversed(range(steps)):
            by_f[t], adjoint = adjoint, adjoint * 2 * states[t]
        for got, expected in zip(kernel(a, f, steps), (adjoint, by_f), strict=True):
            assert_allclose(got, expected, 1e-9)
    with pytest.raises(tw.ArgumentError, match="must not be negative"):
        kernel(a, f, -1)


def test_a_long_loop_of_unknown_length():
    """x / (1 + x) after n steps is x / (1 + n x)."""
    A = te.placeholder((), "float64")
    last, steps = te.iterate(
        lambda t, s: (s[0] / (s[0] + 1), s[1] + 1), (A, 0), None, lambda s: s[0] < 2.1e-6
    )
    slope, n = tw.compile([A], [te.gradient(last, A)[0], steps])(np.array(0.5))
    assert n > 400_000
    assert_allclose(slope, 1 / (1 + n * 0.5) ** 2, 1e-8)


def test_a_jacobian():
    A, (a,) = te.placeholder((3,), "float64"), normal((3,))

    def step(t, x):
        return topi.sin(x) * topi.sum(x * A)

    looped, unrolled = te.iterate(step, A, 3), step(2, step(1, step(0, A)))
    found = tw.evaluate([A], [te.gradient(each, A)[0] for each in (looped, unrolled)])(a)
    assert_allclose(*found, 1e-12)


@pytest.mark.parametrize("run", [tw.evaluate, tw.compile])
def test_the_unused_step_of_a_frozen_element_gives_no_nan(run):
    X, M = te.placeholder((3, 2), "float64"), te.placeholder((3, 2, 2), "float64")

    def step(t, x):
        k = te.reduce_axis((0, 2))
        return topi.sqrt(te.compute((3, 2), lambda b, i: te.sum(M[b, i, k] * x[b, k], k)))

    result = te.iterate(step, X, None, until=lambda x: topi.max(x, 1) < 3)
    x, m = np.array([[16.0, 16], [-1, 0], [1, 1]]), np.stack([np.eye(2)] * 3)
    m[2] = np.nan
    by_x, by_m = run([X, M], te.gradient(topi.sum(result), [X, M]))(x, m)
    assert_allclose(by_x, [[1 / 32] * 2, [1, 1], [1, 1]])
    assert_allclose(by_m, np.array([1.5, 0, 0])[:, None, None] * np.ones((2, 2)))


def test_a_scatter_of_one_point():
    def changed(A):
        return te.scatter((3,), (), lambda: 1, lambda: A[0] * A[2], init=A)

    check_gradient(changed, normal((3,)), compiled=True)


def test_half_floats_are_added_up_in_float32():
    A = te.placeholder((2,), "float16")
    result = te.iterate(lambda t, x: x + A, zeros(2, dtype="float16"), 3000)
    (slope,) = tw.compile([A], te.gradient(topi.sum(result), A))(np.zeros(2, "float16"))
    assert list(slope) == [3000, 3000]


def stored_bytes(tensors):
    """The size of the largest tensor that they need."""
    pending, sizes = list(tensors), {}
    while pending:
        if (tensor := pending.pop()) not in sizes:
            sizes[tensor] = np.prod([int(each) for each in tensor.shape]) * tensor.dtype.itemsize
            pending += tensor.op.input_tensors
    return max(sizes.values())


def test_memory_is_bounded():
    A = te.placeholder((1300, 1300), "float64")

    def largest(step, count, until=None):
        return stored_bytes(te.gradient(te.iterate(step, A, count, until), A, A))

    assert largest(lambda t, u: relaxed(u), 1000) == stored_bytes([A])
    for count, until in ((1000, None), (10**9, None), (None, lambda u: topi.max(u) < 1)):
        assert largest(lambda t, u: relaxed(u * u), count, until) <= checkpoints.BUDGET / 2


def test_a_tensor_of_the_step_is_refused():
    A, inside = te.placeholder((3,)), []
    result = te.iterate(lambda t, x: inside.append(x * 2) or inside[0] + 1, A, 3)
    with pytest.raises(tw.ExpressionError, match="a part of the step of the loop 'iterate'"):
        te.gradient(result, inside)

"""Scatters whose points collide run on threads, each task with a copy of the result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright import te, topi
from tilewright.plan.planner import plan_computation

GENERATOR = np.random.default_rng(0)
DOUBLING = te.comm_reducer(lambda x, y: x * 2 + y, lambda dtype: te.const(0, dtype), "doubling")


def for_two_threads(inputs, result):
    return tw.compile(inputs, result, schedule=plan_computation(result, None, (), 2).schedule)


def has_copies(kernel):
    return "rfactor" in kernel.schedule.to_python()


def on_any_threads(kernel, *arrays):
    before = tw.get_num_threads()
    try:
        one, two = [(tw.set_num_threads(count), kernel(*arrays))[1] for count in (1, 2)]
    finally:
        tw.set_num_threads(before)
    assert_array_equal(one, two)
    return one


@pytest.mark.parametrize("length", [300_001, te.var("n")])
def test_weights_are_added_to_the_init_once(length):
    K, W = te.placeholder((length,), "int32"), te.placeholder((length,), "float64")
    B = te.placeholder((9,), "float64")
    kernel = for_two_threads(
        [K, W, B], te.scatter((9,), K.shape, K, W, te.sum, B, lambda p: K[p] >= 0)
    )
    i, w, b = GENERATOR.integers(-1, 9, 300_001, "int32"), GENERATOR.random(300_001), np.ones(9)
    assert has_copies(kernel)
    assert_allclose(on_any_threads(kernel, i, w, b), 1 + np.bincount(i + 1, w)[1:], 1e-12)
    i[-1] = 9
    with pytest.raises(tw.BoundsError):
        kernel(i, w, b)


def test_channels_and_rows():
    x = GENERATOR.integers(0, 16, (5, 30_001, 3), "uint8")
    X = te.placeholder(x.shape, "uint8")
    H = te.scatter((3, 16), X.shape, lambda y, z, c: (c, X[y, z, c]), 1, te.sum)
    kernel = for_two_threads([X], H)
    assert has_copies(kernel)
    assert_array_equal(on_any_threads(kernel, x), [np.bincount(x[..., c].flat) for c in range(3)])
    rows, ids = GENERATOR.random((30_001, 70), "float32"), GENERATOR.integers(0, 5, 30_001)
    R, K = te.placeholder(rows.shape), te.placeholder(ids.shape, "int64")
    kernel = for_two_threads([R, K], topi.segment.max(R, K, 5))
    assert has_copies(kernel)
    assert_array_equal(on_any_threads(kernel, rows, ids), [rows[ids == n].max(0) for n in range(5)])


@pytest.mark.parametrize(
    ("reducer", "reason"), [(DOUBLING, "depends on the grouping"), (None, "not a reduce axis")]
)
def test_an_order_that_matters_is_kept(reducer, reason):
    K = te.placeholder((300_000,), "int32")
    H = te.scatter((9,), K.shape, K, lambda p: K[p] + p, reducer)
    assert "rfactor" not in tw.auto_schedule(H).to_python()
    s = te.create_schedule(H.op)
    with pytest.raises(tw.ScheduleError, match=reason):
        s.rfactor(H, s[H].split(H.op.axis[0], 1000)[0])


def test_the_last_point_wins_beside_an_axis_of_one_position():
    K = te.placeholder((4, 1, 3), "int32")
    last = te.scatter((2,), K.shape, K, lambda i, j, k: i * 3 + k)
    assert_array_equal(
        tw.compile([K], last)(np.arange(12, dtype="int32").reshape(4, 1, 3) % 2), [10, 11]
    )

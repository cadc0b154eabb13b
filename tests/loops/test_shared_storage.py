"""Loops whose steps come close to overwriting, or to reading, what they must not."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import te

A = te.placeholder((600,), "int32", "A")
a = np.arange(600, dtype="int32")


def tiled(result, steps):
    schedule = te.create_schedule(result.op)
    schedule.tile_time(result, steps)
    return schedule


def test_one_step_that_also_reads_the_init_may_be_given_it_as_out():
    def step(t, u):
        return te.compute(u.shape, lambda i: u[te.max(i - 9, 0)] + A[i])

    given = a.copy()
    tw.compile([A], te.iterate(step, A, 1))(given, out=given)
    np.testing.assert_array_equal(given, np.maximum(a - 9, 0) + a)


def test_an_inner_loop_in_a_block_leaves_alone_an_init_that_is_needed_whole():
    def step(t, u):
        whole = te.compute(u.shape, lambda i: i + t, "whole")
        mixed = te.compute(u.shape, lambda i: u[i] + whole[599 - i], "mixed")
        return te.iterate(lambda _, x: x * 3, whole, 2) + mixed

    result = te.iterate(step, A, 4)
    schedule = te.create_schedule(result.op)
    schedule[result].block([8])
    expected = a + sum(599 - a + t + 9 * (a + t) for t in range(4))
    np.testing.assert_array_equal(tw.compile([A], result, schedule=schedule)(a), expected)


def test_a_tile_of_time_follows_no_index_beyond_the_last_step():
    links, first = te.placeholder((600,), "int32", "links"), te.compute((4,), lambda i: i + 2)
    result = te.iterate(lambda t, u: te.compute((4,), lambda i: links[u[i]]), first, 3)
    kernel = tw.compile([links], result, schedule=tiled(result, 2))
    assert list(kernel(a - 1)) == [-1, 0, 1, 2]


def test_each_step_of_a_tile_has_its_own_bounds_and_reducer():
    def step(t, u):
        k = te.reduce_axis((0, u[3] % 5), "k")
        capped = te.comm_reducer(lambda x, y: te.min(x + y, t * 50 + 20), lambda dtype: 0)
        return te.compute(u.shape, lambda i: capped(u[k] + i, k))

    result, u = te.iterate(step, A, 4), a
    for t in range(4):
        u = np.minimum(u[: u[3] % 5].sum() + u[3] % 5 * a, t * 50 + 20)
    np.testing.assert_array_equal(tw.compile([A], result, schedule=tiled(result, 2))(a), u)


@pytest.mark.parametrize("width", [0, 1])
def test_a_scatter_whose_last_ordered_axis_is_short_keeps_its_order(width):
    M, m = te.placeholder((20, 30), "int32", "M"), a.reshape(20, 30)
    result = te.scatter(M.shape, (10, width), lambda i, j: (i * 2, j + 7), M, init=M)
    expected = m.copy()
    expected[::2, 7 : 7 + width] = m[:10, :width]
    np.testing.assert_array_equal(tw.compile([M], result)(m), expected)

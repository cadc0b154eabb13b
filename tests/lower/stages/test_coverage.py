"""Outputs and shared stages that are filled from inside a reader's loop."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support.evaluation import ints
from support.schedules import loops, refused, run
from tilewright import te

a = ints(7, 6)
A = te.placeholder(a.shape, "int32", "A")
B = te.compute(a.shape, lambda i, j: A[i, j] * 3, "B")
k = te.reduce_axis((0, 7), "k")
T = te.compute((6,), lambda j: te.sum(B[k, j], k), "T")


@pytest.mark.parametrize("is_output", [True, False])
def test_a_stage_is_written_once_while_its_first_reader_runs(is_output):
    mirror = te.compute(a.shape, lambda i, j: B[6 - i, j] + 1, "mirror")
    results = [mirror, T, *[B] * is_output]
    s = te.create_schedule([each.op for each in results])
    outer, _ = s[T].split(T.op.axis[0], 4)
    s[T].parallel(outer)
    s[B].compute_at(s[T], outer)
    assert loops(s, [A, *results]).startswith("parallel j.outer:2(i:7(j:")
    got = run(s, [A, *results], a)
    for one, want in zip(got, [3 * a[::-1] + 1, 3 * a.sum(axis=0), 3 * a], strict=False):
        assert_array_equal(one, want)


def test_iterations_that_leave_elements_out_are_refused():
    part = te.compute((6, 6), lambda i, j: B[i, j] + 1, "part")
    s = te.create_schedule([B.op, part.op])
    s[B].compute_at(s[part], part.op.axis[0])
    with refused("B", "i", "may leave elements out", "compute_at("):
        tw.lower(s, [A, B, part])


def test_threads_that_would_write_one_element_are_refused():
    wide = te.compute((3, 7, 6), lambda n, i, j: B[i, j] + n, "wide")
    s = te.create_schedule([B.op, wide.op])
    s[B].compute_at(s[wide], wide.op.axis[1])
    assert_array_equal(run(s, [A, B, wide], a)[0], 3 * a)
    s[wide].parallel(wide.op.axis[0])
    with refused("B", "n", "may compute the same element", "compute_at("):
        tw.lower(s, [A, B, wide])


def test_a_constant_stage_is_attached_to_a_reader_that_is_computed_ahead():
    X = te.placeholder(a.shape, "int32", "X")
    result = te.compute(a.shape, lambda i, j: B[i, j] * X[i, j] + T[j], "result")
    s = te.create_schedule(result.op)
    s[B].compute_at(s[T], T.op.axis[0])
    kernel = tw.compile([X], result, schedule=s, constants={A: a})
    assert_array_equal(kernel(a), 3 * a * a + 3 * np.sum(a, axis=0))

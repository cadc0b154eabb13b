"""Recurrences that run with one row in each lane."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support import recurrences
from support.gpus import some_gpu
from support.recurrences import arrays_for, edit_distance, smoothing
from support.schedules import refused, run, scratch
from tilewright import te, topi

CASES = {
    "last axis": lambda n, m: smoothing((2, n, m), 2, reverse=True),
    "affine gaps": recurrences.local_alignment,
    "guarded reads": recurrences.time_warping,
    "slope of two": partial(recurrences.relaxation, reverse=True),
    "feeding scan": recurrences.summed_areas,
    "loop": recurrences.edit_distance_by_rows,
    "loop with a maximum": recurrences.alignment_by_rows,
    "maximum of shape (1,)": partial(recurrences.alignment_by_rows, starts_from_best=True),
    "loop over a grid": recurrences.relaxation_by_rows,
    "loop with a scatter": partial(recurrences.relaxation_by_rows, reverse=True, scatters=True),
}


@pytest.mark.parametrize("name", CASES)
def test_values_are_those_of_plain_loops(name):
    inputs, result, reference = CASES[name](7, 9)
    s, arrays = te.create_schedule(result.op), arrays_for(inputs)
    if name == "feeding scan":
        s[result.op.init[0].op.input_tensors[0]].wavefront(4)
    s[result].wavefront(4)
    want = np.asarray(reference(*arrays))
    got = np.zeros_like(want)
    tw.build(s, [*inputs, result])(*arrays, got)
    assert_array_equal(got, want)


@pytest.mark.parametrize("name", ["guarded reads", "loop with a maximum"])
def test_the_planner_chooses_one_for_any_lengths(name):
    n, m = te.size_var("n"), te.size_var("m")
    inputs, result, reference = CASES[name](n, m)
    kernel = tw.compile(inputs, result)
    # A hint that lowering declines would leave the step's stages, and no vector of fronts.
    assert "front" in str(tw.lower(kernel.schedule, [*inputs, result]))
    for rows, columns in ((2, 2), (5, 140), (70, 9)):
        arrays = arrays_for(inputs, [(n, rows), (m, columns)])
        assert_array_equal(kernel(*arrays), reference(*arrays))


@pytest.mark.parametrize(
    ("name", "kind"), [("loop with a maximum", "cuda"), ("affine gaps", "vulkan")]
)
def test_a_gpu_runs_a_diagonal_in_each_launch(name, kind):
    inputs, result, reference = CASES[name](6, 9)
    arrays = arrays_for(inputs)
    with some_gpu(kind) as gpu:
        kernel = tw.compile(inputs, result, target=kind)
        assert "wavefront" in kernel.schedule.to_python()
        got = kernel(*(tw.nd.array(each, gpu) for each in arrays)).numpy()
    assert_array_equal(got, reference(*arrays))


def test_few_rows_of_an_unknown_number_run_one_at_a_time():
    n = te.size_var("n")
    (X,), result, reference = smoothing((n, 9), 1)
    s = te.create_schedule(result.op)
    s[result].wavefront(8)
    kernel = tw.build(s, [X, result])
    for rows in (3, 4):
        (x,) = arrays_for([X], [(n, rows)])
        kernel(x, got := np.zeros_like(x))
        assert_array_equal(got, reference(x))


READERS = {
    "corner": (lambda D: te.compute((1,), lambda _: D[60, 50]), lambda d: d[-1:, -1]),
    "last column": (lambda D: te.compute((61,), lambda i: D[i, 50]), lambda d: d[:, -1]),
    "sum": (lambda D: topi.sum(D, keepdims=True), lambda d: d.sum(keepdims=True)),
    "least of each row": (lambda D: topi.min(D, 1), lambda d: d.min(1)),
    "greatest of each column": (lambda D: topi.max(D, 0), lambda d: d.max(0)),
}


@pytest.mark.parametrize("name", READERS)
def test_memory_is_linear_in_the_sides(name):
    (inputs, D, reference), (read, in_numpy) = edit_distance(60, 50), READERS[name]
    result, arrays = read(D), arrays_for(inputs)
    s = te.create_schedule(result.op)
    s[D].wavefront(4)
    assert max(map(np.prod, scratch(s, [*inputs, result]).values())) < 100
    want = in_numpy(reference(*arrays)).astype(result.dtype)
    tw.build(s, [*inputs, result])(*arrays, got := np.zeros_like(want))
    assert_array_equal(got, want)


def test_an_index_that_data_gives_is_still_checked():
    inputs, table, _ = recurrences.local_alignment(20, 20)
    s, (a, b, w) = te.create_schedule(table.op), arrays_for(inputs)
    s[table].wavefront(8)
    b[17] = 4
    with pytest.raises(tw.BoundsError, match="'cell' reads 'W'"):
        run(s, [*inputs, table], a, b, w)


def test_refusals():
    for case, reason in (
        (recurrences.substeps(4, 40), "no dimension for the rows"),
        (recurrences.three_deep(4, 4), "different directions"),
        (smoothing((9,), 0), "one dimension"),
    ):
        inputs, result, reference = case
        s, arrays = te.create_schedule(result.op), arrays_for(inputs)
        s[result].wavefront(4, hint=True)
        assert_array_equal(run(s, [*inputs, result], *arrays), reference(*arrays))
        s[result].wavefront(4)
        with refused(result.name, None, reason, "wavefront(4)"):
            tw.lower(s, [*inputs, result])
    with refused("step", None, "it is no loop", "wavefront(4)"):
        s[result.op.update[0]].wavefront(4)

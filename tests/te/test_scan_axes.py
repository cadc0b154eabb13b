"""Scans along any axis and in reverse, and steps that hold scans and scatters."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support import recurrences
from support.gradients import check_gradient
from support.recurrences import arrays_for, smoothing
from support.schedules import run, scratch
from tilewright import te

CASES = {
    "last axis": lambda n, m: smoothing((n, m), -1, dtype="float64"),
    "middle axis in reverse": lambda n, m: smoothing((n, m, 3), 1, True, "float64"),
    "edit distance": recurrences.edit_distance,
    "tuples": recurrences.local_alignment,
    "nested in reverse": partial(recurrences.relaxation, reverse=True),
    "three deep": recurrences.three_deep,
    "substeps": recurrences.substeps,
    "loop in the step": recurrences.implicit_steps,
    "scatter as the update": recurrences.moving_mass,
    "scatter in the step": partial(recurrences.moving_mass, is_update=False),
}


@pytest.mark.parametrize("name", CASES)
def test_evaluated_and_built(name):
    n, m = te.size_var("n"), te.size_var("m")
    inputs, result, reference = CASES[name](n, m)
    arrays = arrays_for(inputs, [(n, 5), (m, 7)])
    want, got = reference(*arrays), np.zeros_like(reference(*arrays))
    assert_array_equal(tw.evaluate(inputs, result)(*arrays), want)
    tw.build(te.create_schedule(result.op), [*inputs, result])(*arrays, got)
    assert_array_equal(got, want)


@pytest.mark.parametrize("name", ["middle axis in reverse", "three deep", "scatter as the update"])
def test_planned(name):
    inputs, result, reference = CASES[name](5, 7)
    arrays = arrays_for(inputs)
    assert_array_equal(tw.compile(inputs, result)(*arrays), reference(*arrays))


@pytest.mark.parametrize("name", [x for x in CASES if x not in ("edit distance", "tuples")])
def test_gradients(name):
    inputs, result, _ = CASES[name](4, 4)
    check_gradient(lambda *_: result, arrays_for(inputs), inputs=inputs)


def test_a_reversed_scan_is_scheduled_by_its_own_stages_and_keeps_a_ring():
    (X,), R, reference = smoothing((10, 9), 1, reverse=True)
    L = te.compute((10,), lambda i: R[i, 0], "L")
    s, (step,), (x,) = te.create_schedule(L.op), R.op.update, arrays_for([X])
    s[R].compute_at(s[L], s[L].split(L.op.axis[0], 4)[0])
    s[step].vectorize(step.op.axis[0])
    assert scratch(s, [X, L])["R"] == [4, 3]
    assert_array_equal(run(s, [X, L], x), reference(x)[:, 0])


def test_a_table_of_which_the_last_element_is_read_keeps_two_rows():
    inputs, D, reference = recurrences.edit_distance(30, 20)
    L = te.compute((1,), lambda _: D[30, 20], "L")
    s, arrays = te.create_schedule(L.op), arrays_for(inputs)
    assert scratch(s, [*inputs, L]) == {"table": [2, 21]}
    assert run(s, [*inputs, L], *arrays) == reference(*arrays)[-1, -1]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("count", "row", "kept"),
    [(10, lambda k: k * 9 + 4, 10), (20, lambda k: 40 - k, 20), (1, lambda k: 50, 1)],
)
def test_only_the_rows_that_are_read_later_are_kept(reverse, count, row, kept):
    (X,), R, reference = smoothing((100, 16), 0, reverse)
    end = 0 if reverse else 99
    L = te.compute((count, 16), lambda k, j: R[row(k), j] - R[end, j], "L")
    s, (x,) = te.create_schedule(L.op), arrays_for([X])
    assert scratch(s, [X, L])["R"] == [3 + kept, 16]
    want = reference(x)
    assert_array_equal(run(s, [X, L], x), want[[row(k) for k in range(count)]] - want[end])


def test_mistakes():
    S, R = te.placeholder((4, 4), name="S"), te.placeholder((4, 4), name="R")
    row, column = (te.compute(shape, lambda i, j: 0.0) for shape in ((1, 4), (4, 1)))
    down = te.compute((4, 4), lambda i, j: S[i - 1, j])
    crossing = te.compute((4, 4), lambda i, j: S[i - 1, j] + R[i - 1, j - 1])
    anywhere = te.scatter((4, 4), (4,), lambda k: (3 - k, 0), lambda k: S[0, k])
    for parts, options, message in [
        ((row, down, S), {"axis": 2}, "has rank 2"),
        ((row, down, S), {"axis": (0, 1)}, "nest two scans"),
        ((row, down, S), {"axis": 1}, "only along axis 1"),
        ((row, down, S), {"reverse": "yes"}, "True or False"),
        ((row, down, S), {"reverse": True}, r"row t or earlier(.|\n)*t \+ 1"),
        ((row, te.scan(column, crossing, R, axis=1), S), {}, "cannot be told(.|\n)*te.iterate"),
        ((row, te.iterate(lambda _, v: v / 2, down, 9, lambda v: v < 1), S), {}, "has `until`"),
        ((row, anywhere, S), {}, "cannot be told(.|\n)*te.iterate"),
    ]:
        with pytest.raises(tw.ExpressionError, match=message) as caught:
            te.scan(*parts, **options)
        assert __file__ in str(caught.value)


def test_a_reversed_scan_may_not_read_an_unfinished_row():
    S = te.placeholder((6,), name="S")
    R = te.scan(te.compute((1,), lambda t: 1.0), te.compute((6,), lambda t: S[3]), S, reverse=True)
    with pytest.raises(tw.BoundsError, match="finished rows"):
        tw.evaluate([], R)()
    with pytest.raises(tw.ExpressionError, match="an earlier one"):
        tw.build(te.create_schedule(R.op), [R])

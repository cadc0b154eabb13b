"""Each mistake in a loop, or in its schedule, is named with the user's line."""

import re
from contextlib import contextmanager

import numpy as np
import pytest

import tilewright as tw
from tilewright import te, topi

A, a = te.placeholder((8,), "float32", "A"), np.arange(8, dtype="float32")
count = te.var("count")
both_ways = pytest.mark.parametrize("make", [tw.evaluate, tw.compile])


@contextmanager
def refused(reason, kind=tw.Error):
    with pytest.raises(kind, match=re.escape(reason)) as raised:
        yield
    assert f"{__file__}:" in str(raised.value)


def add_one(t, u):
    return u + 1


def shifted(t, u):
    return te.compute(u.shape, lambda i: u[te.max(i - 1, 0)], "shifted")


@pytest.mark.parametrize(
    ("reason", "arguments"),
    [
        ("shape of its state, from float32[8] to float32[]", (lambda t, u: topi.sum(u), A, 3)),
        ("to float32[t]", (lambda t, u: te.compute((t,), lambda i: u[i]), A, 3)),
        ("dtype of its state[1], from int32[]", (lambda t, s: (s[0], topi.sum(s[0])), (A, 0), 3)),
        ("from float32[8] to nothing", (lambda t, u: None, A, 3)),
        ("from a tuple of 2 to a tuple of 1", (lambda t, s: s[:1], (A, A), 3)),
        ("is called with (t, state), but takes (u)", (lambda u: u, A, 3)),
        ("but takes (t, u, v)", (lambda t, u, v: (u, v), (A, A), 3)),
        ("is a Tensor, not a function", (A, add_one, 3)),
        ("holds a ndarray", (add_one, a, 3)),
        ("-1, must not be negative", (add_one, A, -1)),
        ("must be an integer, but `2.0`", (add_one, A, 2.0)),
        ("on tensor elements", (add_one, A, te.placeholder((), "int32"))),
        ("would never end", (add_one, A)),
        ("`until` of iterate 'iterate' is a Tensor", (add_one, A, 3, A > 0)),
        ("is called with (state), but takes (t, u)", (add_one, A, 3, lambda t, u: u > 0)),
        ("must give a tensor of bool, but gave float32[8]", (add_one, A, 3, lambda u: u)),
        ("has the shape [1], but", (add_one, A, 3, lambda u: topi.max(u, keepdims=True) > 0)),
        ("the truth of `t > 0`", (lambda t, u: u + 1 if t > 0 else u, A, 3)),
        ("the truth of `t == 0`", (lambda t, u: u + 1 if t == 0 else u, A, 3)),
        ("the truth of `t % 2 != 0`", (lambda t, u: u + 1 if t % 2 != 0 else u, A, 3)),
    ],
)
def test_a_loop_that_cannot_be_declared(reason, arguments):
    with refused(reason, tw.ExpressionError):
        te.iterate(*arguments)


@both_ways
@pytest.mark.parametrize("dtype", ["int32", "int8"])
def test_a_count_that_is_negative_at_run_time(make, dtype):
    steps = te.var("steps", dtype)
    with refused("must not be negative; here steps = -2", tw.ArgumentError):
        make([A, steps], te.iterate(add_one, A, steps))(a, -2)


@both_ways
def test_an_inner_count_that_is_negative_at_some_step(make):
    with refused("here t = 2", tw.ArgumentError):
        make([A], te.iterate(lambda t, u: te.iterate(add_one, u, 1 - t), A, 3))(a)


@both_ways
def test_symbolic_extents_are_compared_at_the_call(make):
    X, Y = te.placeholder((te.var("n"),), name="X"), te.placeholder((te.var("m"),), name="Y")
    function = make([X, Y], te.iterate(lambda t, x: Y + 1, X, 3, until=lambda x: x > 4))
    assert list(function(a, a[::-1])) == [8, 7, 6, 5, 4, 5, 6, 7]
    with pytest.raises(tw.ArgumentError, match=r"changes the shape.* m = 7"):
        function(a, a[:7])


@both_ways
def test_a_read_that_is_out_of_range_only_at_a_late_step(make):
    def step(t, total):
        return te.compute((), lambda: total + A[t], "total")

    function = make([A, count], te.iterate(step, 0.0, count, until=lambda total: total > 30))
    assert function(a, 8) == 28 and function(a * 2, 1000) == 42
    with refused("'total' reads", tw.BoundsError):
        function(a, 9)


@both_ways
def test_what_exists_only_in_a_step_cannot_be_used_outside(make):
    seen = []
    result = te.iterate(lambda t, u: seen.extend([t, u, u * 2]) or seen[-1] + 1, A, 3)
    for leaked in seen:
        with refused("depends on the state or the counter of iterate 'iterate'"):
            make([A], result + leaked)
    for leaked in seen[:2]:
        with refused("is an argument, but exists only in the steps"):
            make([A, leaked], result)


def scheduled(step, steps=4, until=None):
    result = te.iterate(step, A, steps, until)
    return te.create_schedule(result.op), result, result.op.update[0]


def test_blocks_are_refused_where_positions_need_each_other():
    s, result, update = scheduled(shifted)
    with refused("it is not a loop", tw.ScheduleError):
        s[update].block([4])
    with refused("a size", tw.ScheduleError):
        s[result].block([0])
    with refused("it has no axes of its own", tw.ScheduleError):
        s[result].fuse()
    s[result].block([4])
    with refused("reads other positions along it than its own", tw.ScheduleError):
        tw.lower(s, [A, result])


@pytest.mark.parametrize(
    ("reason", "step", "until", "steps"),
    [
        ("steps is 0", shifted, None, 0),
        ("`until` must be tested after every step", shifted, lambda u: u > 9, 2),
        ("more than computes", lambda t, u: te.iterate(shifted, u, 2), None, 2),
        (
            "a shape in its step depends on the counter",
            lambda t, u: u + topi.sum(te.compute((t,), lambda i: u[i])),
            None,
            2,
        ),
    ],
)
def test_a_tile_of_time_is_refused(reason, step, until, steps):
    s, result, _ = scheduled(step, 4, until)
    with refused(reason, tw.ScheduleError):
        s.tile_time(result, steps)


@pytest.mark.parametrize(
    ("primitive", "reason"),
    [
        ("isolate_changes", "no box is found outside which it is a copy"),
        ("merge_changes", "it is not a scatter of a box"),
        ("crop", "no smaller box is found"),
    ],
)
def test_a_step_that_changes_everything_has_no_box(primitive, reason):
    s, _, update = scheduled(shifted)
    with refused(reason, tw.ScheduleError):
        getattr(s, primitive)(update)


def test_a_stage_of_a_step_cannot_be_computed_after_the_loop():
    doubled = []
    result = te.iterate(lambda t, u: doubled.append(u * 2) or shifted(t, doubled[0]), A, 3) + 1
    s = te.create_schedule(result.op)
    s[doubled[0]].compute_at(s[result], result.op.axis[0])
    with refused("it runs at each step of 'iterate'", tw.ScheduleError):
        tw.lower(s, [A, result])

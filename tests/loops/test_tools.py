"""Loops under everything else that takes a computation: jit, files, the tuner and Ctrl-C."""

import json
import signal

import numpy as np
import pytest
from loops.programs import jacobi, mandelbrot, pivoted_lu, random, relaxed, relaxed_in_numpy

import tilewright as tw
from tilewright import te, topi
from tilewright.tune.checking import make_case, reference
from tilewright.tune.counting import count_work
from tilewright.tune.problem import make_problem


def test_a_complex_state_is_frozen_inside_jit():
    @tw.jit
    def escape(c):
        def step(t, state):
            return state[0] * state[0] + c, state[1] + 1

        first = c * 0, topi.full(c.shape, "int32", 0)
        return te.iterate(step, first, 12, until=lambda state: topi.abs(state[0]) > 2)

    c = np.linspace(-2, 1, 20) + 0.3j
    z, taken = np.zeros_like(c), np.zeros(20, int)
    for _ in range(12):
        z, taken = np.where(abs(z) > 2, z, z * z + c), taken + (abs(z) <= 2)
    results = escape(c)
    np.testing.assert_allclose(results[0], z)
    np.testing.assert_array_equal(results[1], taken)


def test_a_number_keeps_its_digits_beside_a_wide_state():
    A = te.placeholder((2,), "complex128")
    _, *numbers = te.iterate(lambda t, state: state, (A, 0.1, 0.1j), 1)
    assert tw.evaluate([A], numbers)(np.zeros(2, complex)) == (0.1, 0.1j)


def test_the_counter_takes_a_row_and_a_numpy_number_keeps_its_dtype():
    X, x = te.placeholder((3, 4), "int64"), np.arange(12).reshape(3, 4)
    total = te.iterate(lambda t, x: x + topi.sum(topi.take(X, t, axis=0)), np.int64(0), 2)
    assert tw.compile([X], total)(x) == x[:2].sum()


def test_the_printed_loops_show_a_step_that_is_called():
    program = jacobi()
    text = str(tw.lower(te.create_schedule(program.outputs), [*program.inputs, *program.outputs]))
    assert "def kernel_iterate_step(" in text and "* 0.25" in text


@pytest.mark.parametrize("make", [mandelbrot, pivoted_lu])
def test_a_plan_is_replayed_on_an_equal_loop_and_printed_as_python(make):
    def loops(schedule, program):
        return str(tw.lower(schedule, [*program.inputs, *program.outputs]))

    first, second = make(), make()
    planned, replayed = tw.auto_schedule(first.outputs), te.create_schedule(second.outputs)
    replayed.replay(json.loads(json.dumps(planned.trace())))
    exec(planned.to_python(), names := {"iterate": first.outputs[0]})
    assert loops(planned, first) == loops(replayed, second) == loops(names["s"], first)
    assert "cycles" in tw.explain(first.outputs)


def test_loops_that_differ_only_in_whose_counter_or_state_they_read_are_cached_apart():
    A, a = te.placeholder((4,), "int32"), np.arange(4, dtype="int32")
    for body in (
        lambda t, u, r, v: v * 2 + u + t,
        lambda t, u, r, v: v * 2 + u + r,
        lambda t, u, r, v: u * 2 + v + r,
    ):
        expected = a
        for t in range(3):
            expected = body(t, expected, 1, body(t, expected, 0, expected))
        result = te.iterate(lambda t, u: te.iterate(lambda r, v: body(t, u, r, v), u, 2), A, 3)
        np.testing.assert_array_equal(tw.compile([A], result)(a), expected)


def test_a_loop_is_profiled_saved_and_loaded(tmp_path):
    program, a = jacobi(), random(21, 19)
    kernel, result = tw.compile(program.inputs, program.outputs), np.zeros_like(a)
    assert "iterate" in str(kernel.profile(a))
    kernel.module.export_library(tmp_path / "jacobi.tar")
    tw.runtime.load_module(tmp_path / "jacobi.tar")(a, result)
    np.testing.assert_array_equal(result, relaxed_in_numpy(a, 5))


def test_the_tuner_counts_every_step():
    def step(t, u):
        return u + topi.sum(te.compute((t,), lambda i: u[i]))

    A = te.placeholder((8,))
    assert count_work(make_problem([A], te.iterate(step, A, 5))).operations == 5 * 8 + 10
    stopping = make_problem([A], te.iterate(step, A, 5, until=lambda u: u[0] > 1))
    assert count_work(stopping).operations is None
    assert count_work(stopping, at_most=True).operations == 5 * 8 + 10


def test_the_tuner_makes_up_valid_indices_for_a_state():
    links, first = te.placeholder((50,), "int32"), te.placeholder((40,), "int32")
    result = te.iterate(lambda t, u: te.compute((40,), lambda i: links[u[i]]), first, 5)
    problem = make_problem([links, first], result)
    assert all(2 < each.max() < 50 for each in make_case(problem, reference(problem)).inputs)


class Alarm(Exception):
    pass


def ring(number, frame):
    raise Alarm


@pytest.mark.parametrize("make", [tw.evaluate, tw.compile])
@pytest.mark.parametrize(
    "endless",
    [
        lambda A: te.iterate(lambda t, u: u * 0.5, A, until=lambda u: u > 5),
        lambda A: te.iterate(lambda t, u: relaxed(u), A, until=lambda u: u[0, 0] > 5),
        lambda A: te.iterate(lambda t, u: te.iterate(lambda _, v: 1 - v * v, u, 9), A, 1 << 45),
    ],
    ids=["in blocks", "rotating", "nested"],
)
def test_a_signal_stops_a_loop_that_never_ends(make, endless):
    A = te.placeholder((64, 64), "float64")
    function, before = make([A], endless(A)), signal.signal(signal.SIGALRM, ring)
    try:
        with pytest.raises(Alarm):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            function(random(64, 64))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)

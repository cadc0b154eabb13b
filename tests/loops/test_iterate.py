import numpy as np
import pytest
from loops.programs import PROGRAMS, symbolic_jacobi

import tilewright as tw
from tilewright import te


def check(program, function):
    given = [np.copy(x) if isinstance(x, np.ndarray) else x for x in program.arrays]
    for result, expected in zip(function(*given), program.expected, strict=True):
        np.testing.assert_allclose(result, expected, program.tolerance, program.tolerance)
    for array, original in zip(given, program.arrays, strict=True):
        np.testing.assert_array_equal(array, original)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_loop_gives_what_numpy_does(name):
    program = PROGRAMS[name]()
    inputs, outputs = program.inputs, program.outputs
    check(program, tw.evaluate(inputs, outputs))
    with tw.watch_passes(verify=True):
        check(program, tw.compile(inputs, outputs, schedule=te.create_schedule(outputs)))
        check(program, tw.compile(inputs, outputs))


def test_a_symbolic_count_may_be_zero_odd_or_even():
    first = symbolic_jacobi()
    kernel = tw.compile(first.inputs, first.outputs)
    for steps in range(11):
        check(symbolic_jacobi(steps), kernel)


@pytest.mark.parametrize("source", ["fixed", "counter", "state"])
def test_a_bad_index_is_found_at_whichever_step_it_first_occurs(source):
    picks = te.placeholder((40,), "int32")

    def step(t, x):
        def element(i):
            shift = {"fixed": 0, "counter": t, "state": (x[i] > 3).astype("int32")}[source]
            return x[picks[i] + shift] + 1

        return te.compute((40,), element)

    kernel = tw.compile([picks], te.iterate(step, te.compute((40,), lambda _: 0), 9))
    np.testing.assert_array_equal(kernel(np.zeros(40, "int32")), 9)
    with pytest.raises(tw.BoundsError, match="the index is 40"):
        kernel(np.full(40, 40 if source == "fixed" else 39, "int32"))

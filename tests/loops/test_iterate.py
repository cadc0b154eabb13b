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

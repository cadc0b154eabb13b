"""Transpositions whose register blocks hold many loads."""

import numpy as np
import pytest

import tilewright as tw
from support.backend_kernels import AVX512
from tilewright import te, topi


def compared(shape):
    inputs = [te.placeholder(shape), te.placeholder(shape)]
    return inputs, topi.transpose(topi.greater(*inputs))


def test_a_block_of_narrow_results_takes_few_loads_and_no_gather():
    inputs, result = compared((256, 256))
    code = tw.build(tw.auto_schedule(result, AVX512), [*inputs, result], AVX512).get_source("ll")
    assert code.count(" = load ") < 300 and "masked.gather" not in code


def test_a_comparison_of_symbolic_size():
    kernel = tw.compile(*compared((te.var("rows"), te.var("columns"))))
    a, b = np.random.default_rng(0).random((2, 70, 133), "float32")
    np.testing.assert_array_equal(kernel(a, b), (a > b).T)


@pytest.mark.sweep
def test_hundreds_of_loads_with_a_symbolic_stride():
    shape = te.var("rows"), te.var("columns")
    x, y, z = (te.placeholder(shape, "uint8") for _ in range(3))
    kernel = tw.compile([x, y, z], topi.transpose(x + y + z))
    a, b, c = np.random.default_rng(0).integers(0, 256, (3, 70, 133), "uint8")
    np.testing.assert_array_equal(kernel(a, b, c), (a + b + c).T)

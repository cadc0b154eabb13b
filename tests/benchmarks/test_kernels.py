"""The benchmarks' kernels at small sizes, against the evaluator. No test here needs a peer."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tilewright as tw

with mock.patch.object(sys, "path", [str(Path(__file__).parents[2]), *sys.path]):
    from benchmarks.custom.rows import ROWS


def check_small(row):
    inputs, results = row.tensors(**row.small)
    arrays = row.arrays(inputs)
    wanted = tw.evaluate(inputs, results)(*arrays)
    row.check("the kernel", tw.compile(inputs, results)(*arrays), wanted)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_a_custom_kernel(row):
    check_small(row)


@pytest.mark.parametrize("error", [1e-6, np.nan])
def test_a_wrong_result_is_refused(error):
    with pytest.raises(AssertionError, match="jacobi2d: numba is off by"):
        ROWS[0].check("numba", np.array([1.0, 2.0 + error]), np.array([1.0, 2.0]))

"""The benchmarks' kernels at small sizes, against the evaluator. No test here needs a peer."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tilewright as tw

with mock.patch.object(sys, "path", [str(Path(__file__).parents[2]), *sys.path]):
    from benchmarks.custom.rows import ROWS
    from benchmarks.custom.second.rows import ROWS as SECOND_ROWS
    from benchmarks.imaging.rows import ROWS as PIPELINES
    from benchmarks.loops.rows import ROWS as LOOPS
    from benchmarks.spellings.families import FAMILIES


def check_small(row):
    inputs, results = row.tensors(**row.small)
    arrays = row.arrays(inputs)
    wanted = tw.evaluate(inputs, results)(*arrays)
    row.check("the kernel", tw.compile(inputs, results)(*arrays), wanted)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_a_custom_kernel(row):
    check_small(row)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "row",
    [row for row in PIPELINES + SECOND_ROWS + LOOPS if row not in ROWS],
    ids=lambda row: row.name,
)
def test_a_pipeline_a_loop_or_a_kernel_of_the_second_set(row):
    check_small(row)


@pytest.mark.sweep
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_every_spelling_agrees_with_numpy(family):
    inputs, spellings, in_numpy = family.define(**family.small)
    arrays = family.arrays(inputs)
    for name, results in spellings.items():
        family.check(name, tw.compile(inputs, results)(*arrays), in_numpy(*arrays))


@pytest.mark.parametrize("error", [1e-6, np.nan])
def test_a_wrong_result_is_refused(error):
    with pytest.raises(AssertionError, match="jacobi2d: numba is off by"):
        ROWS[0].check("numba", np.array([1.0, 2.0 + error]), np.array([1.0, 2.0]))

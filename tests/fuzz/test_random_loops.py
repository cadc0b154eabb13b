"""The short form of the loop fuzzer."""

import pytest
from fuzz.iterations.cases import judge


@pytest.mark.parametrize("seed", range(12))
def test_a_loop_gives_the_evaluators_answer(seed):
    outcome = judge(seed)
    assert outcome.verdict != "failed", outcome.details

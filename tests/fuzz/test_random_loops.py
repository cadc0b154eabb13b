"""The short form of the loop fuzzer."""

import pytest
from fuzz.iterations.cases import draw, judge, mode_of
from fuzz.iterations.drawing import LoopScript
from fuzz.test_random_schedules import LOOP_PRIMITIVES


@pytest.mark.parametrize("seed", range(8))
def test_a_loop_gives_the_evaluators_answer(seed):
    outcome = judge(seed)
    assert outcome.verdict != "failed", outcome.details


def test_every_primitive_of_loops_is_drawn():
    missing, seeds = set(LOOP_PRIMITIVES), (x for x in range(400) if mode_of(x) == "by hand")
    while missing and (seed := next(seeds, None)) is not None:
        draw(script := LoopScript(seed), seed)
        missing -= {step.primitive for step in script.values["s"].steps}
    assert not missing

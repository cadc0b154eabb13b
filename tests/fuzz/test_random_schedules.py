"""The short form of the schedule fuzzer."""

from fuzz.cases import draw, judge
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tilewright.schedule.trace import _PRIMITIVES

LOOP_PRIMITIVES = {"block", "crop", "isolate_changes", "merge_changes", "tile_time"}
GPU_PRIMITIVES = {"bind", "use_tensor_cores", "env_threads", "set_store_predicate"}


# A failure shrinks its own program; a smaller seed would be another program altogether.
@settings(max_examples=120, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_a_schedule_never_changes_the_answer(seed):
    outcome = judge(seed)
    assert outcome.verdict != "failed", outcome.details


def test_every_primitive_is_drawn():
    missing = {name for _, name in _PRIMITIVES} - GPU_PRIMITIVES - {"winograd"}  # it rounds
    missing -= LOOP_PRIMITIVES  # see test_random_loops.py
    seeds = iter(range(1000))
    while missing and (seed := next(seeds, None)) is not None:
        missing -= {step.primitive for step in draw(seed)[1].s.steps}
    assert not missing

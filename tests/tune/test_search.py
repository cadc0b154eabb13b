"""Searches, on a space whose times are a formula."""

import itertools
import math

import pytest

from tilewright import te
from tilewright.tune import search as searches
from tilewright.tune.engine import beats
from tilewright.tune.problem import make_problem
from tilewright.tune.search import SEARCHES, make_search
from tilewright.tune.space import Candidate, PlanSpace


class Space:
    """The last knob exists only when the first is not 0, and its values 1 and 2 are one program."""

    def __init__(self, knobs, size, priorities=None):
        self.priorities = priorities or {}
        self.names, self.size = [f"knob{n}" for n in range(knobs)], size

    def candidate(self, given):
        names = self.names if given.get("knob0") else self.names[:-1]
        values = {name: given.get(name, 0) for name in names}
        program = [*values.values()]
        if given.get("knob0") and program[-1] == 2:
            program[-1] = 1
        changes = {name: value for name, value in values.items() if value}
        options = dict.fromkeys(names, range(self.size))
        return Candidate(str(program), program, changes, options, self.priorities)

    def sample(self, random):
        return self.candidate({name: random.randrange(self.size) for name in self.names})


def seconds(candidate):
    return 1 + sum(abs(value - 5) for value in candidate.recipe) / 10 + (len(candidate.recipe) < 6)


def run(space, name, seed, limit=math.inf, earlier=()):
    search, tried = make_search(space, name, seed), []
    search.remember({each.identity: (each.changes, seconds(each)) for each in earlier})
    while len(tried) < limit and (batch := search.propose(4, math.inf)):
        for each in batch:
            search.observe(each, seconds(each))
        tried += batch
    return tried


@pytest.mark.parametrize("name", SEARCHES)
def test_each_program_is_proposed_once_even_across_runs(name):
    space = Space(3, 4)
    points = (dict(zip(space.names, x, strict=True)) for x in itertools.product(range(4), repeat=3))
    first = run(space, name, 0, 20)
    both = [each.identity for each in first + run(space, name, 0, earlier=first)]
    assert sorted(both) == sorted({space.candidate(each).identity for each in points})


def test_evolution_finds_more_than_chance_does(monkeypatch):
    monkeypatch.setattr(searches, "_BREEDING_SECONDS", math.inf)

    def total(name):
        return sum(min(map(seconds, run(Space(6, 12), name, seed, 120))) for seed in range(3))

    assert total("analytic") < total("random") - 0.3


def test_knobs_are_changed_one_at_a_time_by_priority_and_gains_are_combined():
    space = Space(4, 6, {"knob0": 0.001, "knob1": 1, "knob2": 8})
    search, default = make_search(space, None, 0), space.candidate({})
    search.observe(default, 1.0)
    search.follow(default, 1.0)
    batch = search.propose(6, math.inf)
    assert [each.changes for each in batch] == [*({"knob2": n} for n in range(1, 6)), {"knob1": 1}]
    for each, time in zip(batch, [1, 0.5, 1, 1, 1, 0.9], strict=True):
        search.observe(each, time)
    search.follow(batch[1], 0.5)
    assert search.propose(1, math.inf)[0].changes == {"knob2": 2, "knob1": 1}


def test_structure_is_tried_before_numbers():
    x, k = te.placeholder((64, 300)), te.reduce_axis((0, 300))
    total = te.compute((64,), lambda i: te.sum(x[i, k], k))
    space = PlanSpace(make_problem([x], te.compute(x.shape, lambda i, j: x[i, j] / total[i])))
    search = make_search(space, "xgboost", 0)
    search.observe(space.candidate({}), 1.0)
    kinds = [name.partition(".")[2] for x in search.propose(6, math.inf) for name in x.changes]
    assert len(kinds) == 6 and set(kinds) - {"tiles"} == {"producers", "nest"}


@pytest.mark.parametrize(
    "challenger, wins",
    [
        ([9, 9, 9, 9, 30], True),
        ([5, 11, 11, 11, 11], False),  # one lucky round
        ([9.9] * 5, False),  # within the noise
        ([9, 9, 9, 11, 11], False),  # unsteady
    ],
)
def test_what_counts_as_a_win(challenger, wins):
    assert beats(challenger, [10] * 5) == wins

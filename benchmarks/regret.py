"""How well the cost function ranks plans: `python -m benchmarks.regret [NAME ...] [--write]`.

For each kernel, the chosen plan and others that the moves reach are built and timed. The regret is
the chosen plan's time over the best one's.
"""

from __future__ import annotations

import random
import statistics
from functools import partial

import numpy as np

import tilewright as tw
from tilewright.graph.choices import Choices
from tilewright.plan.planner import plan_computation
from tilewright.tune.workloads import WORKLOADS

from . import comparison
from .custom.rows import ROWS as CUSTOM_ROWS
from .row import Row
from .timing import least_times
from .workloads.rows import OTHER_ROWS

_CUSTOM = "fdtd2d vadv syrk trmm gemver spmv inverse_3x3 nbody mandelbrot harris unsharp pyramid"
_CUSTOM += " iir_blur max_filter kmeans_assign fir"
_FINALISTS = 4


def _workload(row):
    def define():
        return WORKLOADS[row.workload](*row.sizes)

    define.__name__ = row.label
    return Row(define, {})


def all_rows():
    """Custom kernels, and the first of the other shapes of each standard workload."""
    standard = {row.workload: row for row in reversed(OTHER_ROWS)}
    custom = [row for row in CUSTOM_ROWS if row.name in _CUSTOM.split()]
    return [*custom, *map(_workload, reversed(standard.values()))]


def plannings(results, options):
    """The chosen plan, and others that differ from it in one to three decisions."""
    generator, found = random.Random(0), {}

    def plan(given):
        choices = Choices(given)
        planning = plan_computation(results, options.target, (), options.threads, choices)
        found.setdefault(repr(planning.schedule.trace()), planning)
        return choices.options

    knobs = plan({})
    # Decisions with many options are those of structure, and are drawn more often.
    changes = [(name, value) for name, values in knobs.items() for value in values[1:]]
    for attempt in range(4 * options.plans):
        if changes and len(found) < options.plans:
            plan(dict(generator.choices(changes, k=1 + attempt % 3)))
    return list(found.values())


def _ranks(values):
    return np.argsort(np.argsort(values))


def measure(row, options):
    """(the number of plans, the rank correlation of their costs and times, the regret)"""
    inputs, results = row.tensors()
    arrays, plans = row.arrays(inputs), plannings(results, options)
    kernels = [tw.compile(inputs, results, options.target, schedule=x.schedule) for x in plans]
    out = kernels[0](*arrays)
    calls = {n: partial(kernel, *arrays, out=out) for n, kernel in enumerate(kernels)}

    def timed(places, rounds):
        # The second call finds the caches as that plan leaves them.
        twice = {(n, repeat): calls[n] for n in places for repeat in range(2)}
        times = least_times(twice, rounds, options.threads)
        return {n: times[n, 1] for n in places}

    times = timed(calls, 3)
    # The least of many noisy times flatters the winner, so the leaders are timed afresh.
    final = timed({0, *sorted(times, key=times.get)[:_FINALISTS]}, options.rounds)
    best = min(final, key=final.get)
    if options.explain:
        for place in dict.fromkeys((0, best)):
            print(f"{final[place] * 1e3:.3g} ms\n{plans[place].explanation()}\n")
    ranks = _ranks([each.cycles for each in plans]), _ranks(list(times.values()))
    return len(plans), np.corrcoef(*ranks)[0, 1], final[0] / final[best]


def table(rows, options):
    yield "| Kernel | plans | rank correlation | regret |"
    yield "|---|--:|--:|--:|"
    found = []
    for row in rows:
        found.append(measure(row, options))
        yield "| {} | {} | {:.2f} | {:.2f}x |".format(row.name, *found[-1])
    _, correlations, regrets = zip(*found, strict=True)
    middle = statistics.median
    yield f"| **median** | | **{middle(correlations):.2f}** | **{middle(regrets):.2f}x** |"
    yield f"| **worst** | | **{min(correlations):.2f}** | **{max(regrets):.2f}x** |"


def main():
    parser = comparison.option_parser(__doc__)
    parser.add_argument("--plans", type=int, default=24, help="how many to time for each kernel")
    parser.add_argument("--explain", action="store_true", help="show the chosen and the best plan")
    options = parser.parse_args()
    rows = comparison.chosen_rows(parser, options, all_rows())
    comparison.prepare(options)
    comparison.publish("regret", table(rows, options), options)


if __name__ == "__main__":
    main()

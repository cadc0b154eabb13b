"""Compare the tuner's searches under one time budget, and print the table of docs/tuning.md.

Each search runs once for each seed, with no earlier records. All the winners of a workload are then
timed in turn with the untuned kernel, so the table does not rest on the tuner's own timings.
"""

import argparse
import statistics
import tempfile

import xgboost  # noqa: F401  (loaded now, so that its first run is not charged for that)

from tilewright.runtime.timing import duration
from tilewright.tune.benchmark import benchmark
from tilewright.tune.loading import load_workload
from tilewright.tune.search import SEARCHES
from tilewright.tune.tuner import make_budget, tune_problem

WORKLOADS = ["matmul 512 512 512", "conv2d 64 64 28 3 1", "max_pool", "layer_norm 512 1024"]


def compare(workload, seconds, seeds):
    """The untuned time, and for each search its mean gain and its candidates a second."""
    name, *words = workload.split()
    problem = load_workload(name, words)
    kernels, rates = {"untuned": problem.compile(problem.plan().schedule)}, {}
    for seed in range(seeds):
        for search in SEARCHES:
            with tempfile.TemporaryDirectory() as records:
                result = tune_problem(
                    problem, make_budget(seconds, None, 10), records, search, seed
                )
            kernels[f"{search} {seed}"] = result.kernel
            rates.setdefault(search, []).append(len(result.trials) / result.elapsed)
    times = benchmark(problem, kernels, None, 2.0)
    gains = {
        search: statistics.geometric_mean(
            times["untuned"] / times[f"{search} {seed}"] for seed in range(seeds)
        )
        for search in SEARCHES
    }
    return problem.name, times["untuned"], gains, {x: statistics.mean(rates[x]) for x in SEARCHES}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help='such as "matmul 64 64 64"')
    parser.add_argument("--seconds", type=float, default=6.0, help="the budget of each run")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    print(f"| Workload | Untuned | {' | '.join(SEARCHES)} |\n|---|---|{'---|' * len(SEARCHES)}")
    results = []
    for workload in options.workloads:
        results.append(compare(workload, options.seconds, options.seeds))
        name, untuned, gains, _ = results[-1]
        cells = " | ".join(f"{gain:.2f}x" for gain in gains.values())
        print(f"| `{name}` | {duration(untuned)} | {cells} |", flush=True)
    means = (statistics.geometric_mean(each[2][search] for each in results) for search in SEARCHES)
    print(f"| Geometric mean | | {' | '.join(f'{mean:.2f}x' for mean in means)} |")
    name, _, _, rates = results[0]
    cells = " | ".join(f"{rate:.1f}" for rate in rates.values())
    print(f"| Candidates a second on `{name}` | | {cells} |")


if __name__ == "__main__":
    main()

"""The long form of the fuzzer. Run it with `make fuzz`.

schedules     a random computation under a random schedule, against tw.evaluate
graphs        a whole graph of operators under default settings, against NumPy
tuned-graphs  the same, with the auto-scheduler's decisions drawn as a tuner might make them
loops         te.iterate, planned or scheduled at random; `--count 1` shrinks a failure
"""

import argparse
import os
import sys
import time
from collections import Counter, defaultdict
from functools import partial

from . import cases
from .graphs import cases as graphs
from .iterations import cases as loops
from .workers import outcomes

PROGRESS_INTERVAL = 250


def options():
    parser = argparse.ArgumentParser(
        prog="python -m fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    kinds = ["schedules", "graphs", "tuned-graphs", "loops"]
    parser.add_argument("kind", nargs="?", choices=kinds, default=kinds[0], help="what to draw")
    parser.add_argument("--count", type=int, default=20_000, help="how many cases")
    parser.add_argument("--seed", type=int, default=0, help="the first case's seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="worker processes")
    parser.add_argument("--target", choices=cases.SCHEDULERS, default="llvm", help="what runs it")
    parser.add_argument("--refusals", action="store_true", help="print a program for each reason")
    given = parser.parse_args()
    if given.count < 1 or given.jobs < 1:
        parser.error("--count and --jobs must be positive")
    return given


def report_refusals(title, results, show_programs):
    reasons = defaultdict(list)
    for each in results:
        if each.verdict == "refused":
            reasons[each.reason].append(each)
    refused = sum(map(len, reasons.values()))
    print(f"\n{title}: {len(results)}, refused {refused} ({refused / max(len(results), 1):.1%})")
    for reason, alike in sorted(reasons.items(), key=lambda item: -len(item[1])):
        shortest = min(alike, key=lambda case: len(case.details))
        print(f"{len(alike):6}  {reason} (seed {shortest.seed})")
        if show_programs:
            print(f"\n{shortest.details}\n")
    steps = Counter(reason for each in results for reason in each.refused_steps)
    print(f"  primitives applied {sum(x.steps for x in results)}, refused at once {steps.total()}")
    for reason, count in steps.most_common():
        print(f"{count:6}  {reason}")


def slowest(results, count):
    ranked = sorted(results, key=lambda each: -each.seconds)[:count]
    return f"slowest seeds: {', '.join(f'{x.seed} ({x.seconds:.1f} s)' for x in ranked)}"


def main():
    given, start = options(), time.monotonic()
    module, setting = graphs, {"tuned": given.kind == "tuned-graphs", "target": given.target}
    if given.kind == "schedules":
        module, setting = cases, {"target": given.target}
    elif given.kind == "loops":
        module, setting = loops, {"target": given.target}
    judge, program = partial(module.judge, **setting), partial(module.program, **setting)
    if given.kind == "loops":
        judge = partial(judge, shrinks=given.count == 1)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each worker has one core
    results, failures = [], defaultdict(list)
    for outcome in outcomes(
        range(given.seed, given.seed + given.count), given.jobs, judge, program
    ):
        results.append(outcome)
        if outcome.verdict == "failed":
            failures[outcome.reason].append(outcome.seed)
            if len(failures[outcome.reason]) == 1:
                print(f"\n# Seed {outcome.seed} failed: {outcome.reason}")
                print(f"# `--seed {outcome.seed} --count 1` repeats it. With PYTHONPATH=tests:")
                print(outcome.details, flush=True)
            else:
                print(f"# Seed {outcome.seed} failed too: {outcome.reason}", flush=True)
        if len(results) % PROGRESS_INTERVAL == 0:
            failed, seconds = sum(map(len, failures.values())), time.monotonic() - start
            mean = sum(each.seconds for each in results) / len(results)
            progress = f"{len(results)} {given.kind} in {seconds:.0f} s, {mean:.3f} s of CPU each"
            print(
                f"{progress}, {failed} failed; {slowest(results[-PROGRESS_INTERVAL:], 2)}",
                flush=True,
            )
    if given.kind == "schedules":
        for title, reckless in (("Drawn to be legal", False), ("Drawn recklessly", True)):
            report_refusals(title, [x for x in results if x.reckless == reckless], given.refusals)
    elif given.kind == "loops":
        report_refusals("Drawn", results, given.refusals)
    verdicts = Counter(each.verdict for each in results)
    print(
        f"\n{len(results)} {given.kind} in {time.monotonic() - start:.0f} s: "
        f"{verdicts['passed']} passed, "
        f"{verdicts['refused']} refused ({verdicts['refused'] / len(results):.1%}), "
        f"{verdicts['failed']} failed"
    )
    print(f"{sum(each.seconds for each in results):.0f} s of CPU; {slowest(results, 5)}")
    for reason, seeds in failures.items():
        print(f"{len(seeds):6}  {reason} (seeds {', '.join(map(str, seeds[:8]))})")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())

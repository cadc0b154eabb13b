"""`tilewright tune`."""

from __future__ import annotations

import signal
import time
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from ..runtime.paths import user_path
from . import common

if TYPE_CHECKING:
    from ..driver.profiling.roofline import Roofline
    from ..tune.counting import Work
    from ..tune.tuner import Tuning


@common.plain_messages()
def command(
    workload: common.Workload,
    words: common.Words = None,
    seconds: Annotated[float | None, typer.Option(help="Time to spend.", show_default="10")] = None,
    trials: Annotated[int | None, typer.Option(help="New candidates to try.")] = None,
    target: common.TargetName = "llvm",
    threads: common.Threads = None,
    sizes: common.Sizes = None,
    log: common.Log = None,
    plot: Annotated[str | None, typer.Option(metavar="FILE", help="Draw the curve.")] = None,
    search: Annotated[str | None, typer.Option(help="analytic (the default) or random.")] = None,
    seed: Annotated[int | None, typer.Option(help="The seed of the search.")] = None,
    timeout: Annotated[float, typer.Option(help="Seconds allowed for one build or run.")] = 10.0,
    cluster: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Measure on this Dask scheduler's workers."),
    ] = None,
    winograd: common.Winograd = False,
    as_json: common.AsJson = False,
) -> None:
    """Search for a faster schedule, and record it for tw.compile and @tw.jit."""
    start = time.monotonic()
    from ..tune.counting import count_work, roofline
    from ..tune.engine import INTERRUPTED
    from ..tune.plotting import check_plot
    from ..tune.progress import progress_bar
    from ..tune.tuner import make_budget, tune_problem

    budget = make_budget(seconds, trials, timeout)
    problem = common.load(workload, words, target, threads, sizes, winograd)
    if plot is not None:
        check_plot(user_path(plot))
    with progress_bar(budget, problem.name, None) as watch:
        result = tune_problem(problem, budget, log, search, seed, cluster, None, watch, start)
    problem = result.problem  # a cluster completes the target
    work = count_work(problem)
    # This machine's limits say nothing about a cluster's.
    is_local = cluster is None and result.stopped != INTERRUPTED
    position = roofline(problem, work, result.seconds) if is_local else None
    if as_json:
        common.print_json(
            {"workload": problem.name, "target": str(problem.target), "threads": problem.threads}
            | common.speed(work, result.seconds)
            | {
                "untuned": common.speed(work, result.untuned_seconds),
                "tuned": common.speed(work, result.seconds),
                "speedup": result.speedup,
                "roofline": position and asdict(position),
                "trials": len(result.trials),
                "statuses": Counter(each.status for each in result.trials),
                "faults": [asdict(each) for each in result.faults],
                "resumed": result.resumed,
                "elapsed": result.elapsed,
                "search": result.search,
                "stopped": result.stopped,
                "records": str(result.records),
                "schedule": result.schedule.to_python(),
            }
        )
    else:
        typer.echo(common.headline(problem))
        _report(result, work, position)
    if plot is not None:
        result.plot(plot)
    if result.stopped == INTERRUPTED:
        raise typer.Exit(128 + signal.SIGINT)
    if not result.stopped.endswith("spent"):
        typer.echo(f"error: {result.stopped}", err=True)
        raise typer.Exit(1)


def _report(result: Tuning, work: Work, position: Roofline | None) -> None:
    common.print_speeds(work, {"untuned": result.untuned_seconds, "tuned": result.seconds})
    failures = Counter(each.status for each in result.trials if each.status != "ok")
    notes = [f"{count} {status}" for status, count in failures.items()]
    notes += [f"{result.resumed} more from earlier runs"] * bool(result.resumed)
    typer.echo(
        f"search: {result.search}, {len(result.trials)} trials in {result.elapsed:.1f} s"
        + (f" ({', '.join(notes)})" if notes else "")
        + f"; {result.stopped}"
    )
    gain = (
        f"{result.speedup:.2f}x" if result.speedup > 1 else "none; nothing beat the auto-schedule"
    )
    typer.echo(f"gain: {gain}")
    if position is not None:
        typer.echo(f"roofline: {position.bound} bound, {position}")
    typer.echo(f"checked: every candidate, against {result.checked_against}")
    typer.echo(f"records: {result.records}\n\n{result.schedule.to_python()}", nl=False)

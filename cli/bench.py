"""`tilewright bench`."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Annotated

import typer

from ..ir.errors import ArgumentError
from . import common


@common.plain_messages()
def command(
    workload: common.Workload,
    words: common.Words = None,
    target: common.TargetName = "llvm",
    threads: common.Threads = None,
    sizes: common.Sizes = None,
    log: common.Log = None,
    seconds: Annotated[float, typer.Option(help="How long to spend on timing.")] = 0.6,
    profile: Annotated[
        bool, typer.Option("--profile", help="Also show each stage's time and roofline.")
    ] = False,
    winograd: common.Winograd = False,
    as_json: common.AsJson = False,
) -> None:
    """Check and time a workload: untuned, tuned if it has a record, and in NumPy."""
    from ..tune.benchmark import NUMPY, benchmark
    from ..tune.counting import count_work, roofline
    from ..tune.examples import example_inputs
    from ..tune.measuring import require_timing
    from ..tune.numpy_peers import numpy_peer

    if not 0 < seconds < math.inf:
        raise ArgumentError(f"--seconds must be a positive number, not {seconds}")
    problem = common.load(workload, words, target, threads, sizes, winograd)
    require_timing(problem.target)
    kernels = {"untuned": problem.compile(problem.plan().schedule)}
    if (tuned := problem.recorded_kernel(log)) is not None:
        kernels["tuned"] = tuned
    work, peer = count_work(problem), None if ":" in workload else numpy_peer(problem.name)
    times = benchmark(problem, kernels, peer, seconds)
    ours = times["untuned" if tuned is None else "tuned"]
    position = roofline(problem, work, ours)
    best = kernels["untuned" if tuned is None else "tuned"]
    stages = best.profile(*next(example_inputs(problem)), seconds=seconds / 2) if profile else None
    if as_json:
        speeds = {name.lower(): common.speed(work, each) for name, each in times.items()}
        common.print_json(
            {"workload": problem.name, "target": str(problem.target), "threads": problem.threads}
            | common.speed(work, ours)
            | {"checked": True, "work": asdict(work), "roofline": position and asdict(position)}
            | {name: speeds.get(name) for name in ("untuned", "tuned", "numpy")}
            | ({"profile": asdict(stages)["stages"]} if stages else {})
        )
        return
    typer.echo(common.headline(problem))
    common.print_speeds(work, times)
    if work.operations is not None and work.bytes:
        operations = work.operations_formula or f"{work.operations:,}"
        size = work.bytes_formula or f"{work.bytes:,}"
        intensity = work.operations / work.bytes
        typer.echo(f"work: {operations} operations on {size} bytes, {intensity:.3g} for each byte")
    if position is not None:
        typer.echo(f"roofline: {position.bound} bound, {position}")
    typer.echo(f"checked: the results match {'NumPy' if NUMPY in times else 'the reference'}")
    if stages is not None:
        typer.echo(f"\n{stages}")

"""`tilewright show`."""

from __future__ import annotations

from typing import Annotated

import typer

from ..ir.errors import ArgumentError
from . import common


@common.plain_messages()
def command(
    workload: common.Workload,
    words: common.Words = None,
    schedule: Annotated[
        bool, typer.Option("--schedule", help="The schedule as Python (the default).")
    ] = False,
    loops: Annotated[bool, typer.Option("--loops", "--ir", help="The loop IR.")] = False,
    llvm: Annotated[bool, typer.Option("--llvm", help="The optimised LLVM IR.")] = False,
    asm: Annotated[bool, typer.Option("--asm", help="The assembly.")] = False,
    untuned: Annotated[bool, typer.Option("--untuned", help="Ignore tuning records.")] = False,
    target: common.TargetName = "llvm",
    threads: common.Threads = None,
    log: common.Log = None,
    winograd: common.Winograd = False,
    as_json: common.AsJson = False,
) -> None:
    """Print a workload's schedule, loop IR, LLVM IR or assembly."""
    from ..driver.build import build, lower

    problem = common.load(workload, words, target, threads, winograd=winograd)
    machine, arguments = problem.target, [*problem.inputs, *problem.outputs]
    if (llvm or asm) and machine.kind.name == "vulkan":
        raise ArgumentError("a Vulkan kernel has no LLVM IR or assembly", "use --loops")
    tuned = None if untuned else problem.recorded_kernel(log)
    plan = problem.auto_schedule() if tuned is None else tuned.schedule
    texts = {}
    if schedule or not (loops or llvm or asm):
        texts["schedule"] = plan.to_python()
    if loops:
        with machine:
            texts["loops"] = lower(plan, arguments).script()
    if llvm or asm:
        module = build(plan, arguments, machine, cache=False)
        formats = {"llvm": ("ll", llvm), "asm": ("asm", asm)}
        texts |= {name: module.get_source(x) for name, (x, wanted) in formats.items() if wanted}
    if as_json:
        common.print_json({"workload": problem.name, "tuned": tuned is not None, **texts})
    else:
        typer.echo("\n\n".join(text.rstrip("\n") for text in texts.values()))

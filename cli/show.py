"""`tilewright show`."""

from __future__ import annotations

from typing import Annotated

import typer

from ..ir.errors import ArgumentError
from . import common, show_passes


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
    passes: Annotated[bool, typer.Option("--passes", help="The names of the passes.")] = False,
    after: Annotated[
        list[str] | None,
        typer.Option("--after", metavar="PASS", help="The loop IR after a pass, or after `all`."),
    ] = None,
    timed: Annotated[bool, typer.Option("--time", help="The time that each pass takes.")] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Run the verifier after each pass.")
    ] = False,
    untuned: Annotated[bool, typer.Option("--untuned", help="Ignore tuning records.")] = False,
    target: common.TargetName = "llvm",
    threads: common.Threads = None,
    log: common.Log = None,
    winograd: common.Winograd = False,
    as_json: common.AsJson = False,
) -> None:
    """Print a workload's schedule, loop IR, passes, LLVM IR or assembly."""
    from ..driver.build import build, lower

    problem = common.load(workload, words, target, threads, winograd=winograd)
    machine, arguments = problem.target, [*problem.inputs, *problem.outputs]
    if (llvm or asm) and machine.kind.name == "vulkan":
        raise ArgumentError("a Vulkan kernel has no LLVM IR or assembly", "use --loops")
    tuned = None if untuned else problem.recorded_kernel(log)
    plan = problem.plan().schedule if tuned is None else tuned.schedule
    texts, facts = {}, {}
    watches = passes or after or timed or verify
    if schedule or not (loops or llvm or asm or watches):
        texts["schedule"] = plan.to_python()
    if loops:
        with machine:
            texts["loops"] = lower(plan, arguments).script()
    if watches:
        watched = show_passes.watch(
            lambda: build(plan, arguments, machine, cache=False), after or [], verify
        )
        wanted = {"passes": passes, "after": after, "time": timed, "verified": verify}
        facts = {name: x for name, x in watched.items() if wanted[name]}
    if llvm or asm:
        module = build(plan, arguments, machine, cache=False)
        formats = {"llvm": ("ll", llvm), "asm": ("asm", asm)}
        texts |= {name: module.get_source(x) for name, (x, asked) in formats.items() if asked}
    if as_json:
        common.print_json({"workload": problem.name, "tuned": tuned is not None, **texts, **facts})
    else:
        parts = [*texts.values(), *show_passes.as_texts(facts)]
        typer.echo("\n\n".join(text.rstrip("\n") for text in parts))

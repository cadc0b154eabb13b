"""`tilewright show`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from ..ir.errors import ArgumentError
from . import common, show_passes

if TYPE_CHECKING:
    from ..schedule.schedule import Schedule
    from ..tune.problem import Problem


@common.plain_messages()
def command(
    workload: common.Workload,
    words: common.Words = None,
    schedule: Annotated[
        bool, typer.Option("--schedule", help="The schedule as Python (the default).")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Each kernel's plan, its cost and its rivals.")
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
    """Print a workload's schedule, the reasons for it, its loop IR, passes, LLVM IR or assembly."""
    from ..driver.build import build, lower

    problem = common.load(workload, words, target, threads, winograd=winograd)
    machine, arguments = problem.target, [*problem.inputs, *problem.outputs]
    if (llvm or asm) and machine.kind.name == "vulkan":
        raise ArgumentError("a Vulkan kernel has no LLVM IR or assembly", "use --loops")
    tuned = None if untuned else problem.recorded_kernel(log)
    plan = problem.plan().schedule if tuned is None else tuned.schedule
    texts, facts = {}, {}
    watches = passes or after or timed or verify
    if explain:
        texts["explanation"] = _explanation(problem, None if tuned is None else plan, log)
    if schedule or not (explain or loops or llvm or asm or watches):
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


def _explanation(problem: Problem, tuned: Schedule | None, log: str | None) -> str:
    """A record holds no reasons, so its schedule is planned again from its choices."""
    from ..driver.tuned.records import allowed, best_record, key_of, load_records
    from ..graph.choices import Choices

    if tuned is None:
        return problem.plan().explanation()
    key = key_of(problem.outputs, problem.constants, problem.target, problem.threads)
    record = best_record(allowed(load_records(log, key, winners_suffice=True), problem.winograd))
    planning = problem.recalled(log) if record is None else problem.plan(Choices(record.choices))
    if planning is not None and planning.schedule.trace() == tuned.trace():
        return f"as tuned:\n\n{planning.explanation()}"
    note = "the tuning record's schedule is none of the planner's; without it:"
    return f"{note}\n\n{problem.plan().explanation()}"

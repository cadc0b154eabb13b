"""The arguments, options and output that several commands share."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..ir.errors import ArgumentError
from ..runtime.threads import set_num_threads

if TYPE_CHECKING:
    from ..tune.counting import Work
    from ..tune.problem import Problem

Workload = Annotated[
    str,
    typer.Argument(
        help="A built-in workload (`tilewright info` lists them), or FILE.py:FUNCTION.",
        show_default=False,
    ),
]
Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="[ARG]...", help="The workload's arguments.", show_default=False),
]
TargetName = Annotated[str, typer.Option("--target", help="What to compile for.")]
Threads = Annotated[
    int | None, typer.Option("--threads", help="The number of threads.", show_default="all")
]
Sizes = Annotated[
    list[str] | None,
    typer.Option("--size", metavar="NAME=N", help="The value of a variable in a symbolic shape."),
]
Log = Annotated[
    str | None,
    typer.Option("--log", metavar="FILE", help="A record file, in place of your own store."),
]
Winograd = Annotated[
    bool, typer.Option("--winograd", help="Allow Winograd's method, which rounds differently.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@contextlib.contextmanager
def plain_messages() -> Iterator[None]:
    """Print warnings without their source lines, and turn the system's refusals into errors."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"warning: {message}", err=True)
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise ArgumentError(f"{place}{error.strerror or error}") from None
        except MemoryError as error:
            raise ArgumentError(f"out of memory: {error}", "use smaller sizes") from None


def load(
    workload: str,
    words: Sequence[str] | None,
    target: str,
    threads: int | None,
    sizes: Sequence[str] | None = None,
    winograd: bool = False,
) -> Problem:
    from ..tune.loading import literal, load_workload

    if threads is not None:
        set_num_threads(threads)
    pairs = [each.rpartition("=") for each in sizes or ()]
    if not all(equals for _, equals, _ in pairs):
        raise ArgumentError("--size takes a name and a value", "write --size n=1024")
    values: dict[Any, float] = {name: literal(x) for name, _, x in pairs}
    return dataclasses.replace(
        load_workload(workload, words or (), target, values), winograd=winograd
    )


def print_json(value: Mapping[str, Any]) -> None:
    typer.echo(json.dumps(value))


def speed(work: Work, seconds: float) -> dict[str, float | None]:
    return {
        "seconds": seconds,
        "gflops": None if work.operations is None else work.operations / seconds / 1e9,
        "gigabytes_per_second": work.bytes / seconds / 1e9,
    }


def print_table(heading: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """Plain columns that read the same in a pipe. All but the first `left` hold numbers."""
    lines = [heading, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(line, widths, strict=True))
        ]
        typer.echo("  " + "   ".join(cells).rstrip())


def print_speeds(work: Work, times: Mapping[str, float]) -> None:
    """A row for each contender, with its speed relative to the first."""
    from ..runtime.timing import duration

    rows, first = [], next(iter(times.values()))
    for name, seconds in times.items():
        _, *rates = speed(work, seconds).values()
        texts = [f"{rate:.1f}" if rate else "-" for rate in rates]
        rows.append([name, duration(seconds), *texts, f"{first / seconds:.2f}x"])
    print_table(["", "time", "GFLOP/s", "GB/s", "speed"], rows)


def headline(problem: Problem) -> str:
    from ..driver.tuned.records import target_name

    sizes = [f"{var.name}={problem.value_of(var)}" for var in problem.variables]
    threads = f", {problem.threads} thread{'s' * (problem.threads > 1)}"
    where = target_name(problem.target) + ("" if problem.target.is_gpu else threads)
    return f"{' '.join([problem.name, *sizes])} on {where}"

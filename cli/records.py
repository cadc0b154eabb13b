"""`tilewright records`."""

from __future__ import annotations

from typing import Annotated

import typer

from ..ir.errors import ArgumentError
from . import common

_ACTIONS = ("list", "merge", "prune")


@common.plain_messages()
def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[list|merge|prune] [FILE]...",
            help="What to do, and to which record files. With no file, to your own store.",
            show_default=False,
        ),
    ] = None,
    into: Annotated[
        str | None,
        typer.Option("--into", "--output", "-o", metavar="FILE", help="Where merge appends."),
    ] = None,
    keep: Annotated[int, typer.Option(min=1, help="How many of each key prune leaves.")] = 1,
    log: common.Log = None,
    as_json: common.AsJson = False,
) -> None:
    """List the best tuning records, merge record files, or prune all but the best."""
    from ..tune import record_files

    given = list(words or ())
    action = given.pop(0) if given and given[0] in _ACTIONS else "list"
    if action == "merge":
        if not given:
            raise ArgumentError("merge needs record files", "write merge FILE... [--into FILE]")
        added = record_files.merge(given, into or log)
        _say({"added": added}, f"added {added} records to {into or log or 'your store'}", as_json)
        return
    if into is not None:
        raise ArgumentError("--into is an option of merge")
    places: list[str | None] = [*given, *([log] if log is not None or not given else [])]
    if action == "prune":
        for place in places:
            record_files.files_of(place)  # a mistyped name is found before anything is removed
        kept, removed = map(sum, zip(*(record_files.prune(x, keep) for x in places), strict=True))
        _say({"kept": kept, "removed": removed}, f"kept {kept}, removed {removed}", as_json)
    else:
        _list(places, as_json)


def _say(data: dict[str, int], text: str, as_json: bool) -> None:
    if as_json:
        common.print_json(data)
    else:
        typer.echo(text)


def _list(places: list[str | None], as_json: bool) -> None:
    from ..driver.tuned.records import best_record
    from ..runtime.timing import duration
    from ..tune.record_files import by_key, read_all

    entries, rows = [], []
    groups = by_key(read_all(places))
    for key, records in sorted(groups.items(), key=lambda pair: (pair[1][-1].name, pair[0])):
        best, name = best_record(records), records[-1].name
        seconds, trials = best and best.seconds, len({each.digest for each in records})
        entries.append({"workload": name, **key._asdict(), "trials": trials, "seconds": seconds})
        texts = [ascii(x)[1:-1] if not x.isprintable() else x for x in (name, key.target)]
        counts = [str(key.threads), str(trials), duration(seconds) if seconds else "-"]
        rows.append([texts[0], key.computation[:8], texts[1], *counts])
    if as_json:
        common.print_json({"records": entries})
    elif rows:
        common.print_table(["workload", "key", "target", "threads", "trials", "best"], rows, left=3)
    else:
        typer.echo("no records; `tilewright tune` makes them")

"""What `tilewright show` says about the passes of one build."""

from __future__ import annotations

import difflib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..ir.errors import ArgumentError
from ..lower.passes import PassRun, watch_passes

_EVERY_PASS = "all"
_REST = "code generation and all else"


def watch(build: Callable[[], object], after: Sequence[str], verify: bool) -> dict[str, Any]:
    """JSON values: the passes' names, the loop IR `after` some of them, and their times."""
    runs: list[PassRun] = []
    start = time.process_time()
    with watch_passes(runs.append, verify=verify):
        build()
    total = time.process_time() - start
    seconds: dict[str, float] = {}
    for run in runs:
        seconds[run.name] = seconds.get(run.name, 0.0) + run.seconds
    for name in after:
        if name != _EVERY_PASS and name not in seconds:
            close = difflib.get_close_matches(name, seconds, 1)
            remedy = f"did you mean {close[0]}?" if close else "--passes lists them"
            raise ArgumentError(f"there is no pass {name!r}", remedy)
    return {
        "passes": [run.name for run in runs if not run.function.is_internal],
        "after": list(_dumps(runs, after)),
        "time": seconds | {_REST: max(total - sum(seconds.values()), 0.0)},
        "verified": verify,
    }


def _dumps(runs: Sequence[PassRun], after: Sequence[str]) -> Iterator[dict[str, str]]:
    previous: dict[tuple[str, bool], str] = {}
    for run in runs:
        if run.name in after or _EVERY_PASS in after:
            text, owner = run.function.script(), (run.function.name, run.function.is_internal)
            if run.name in after or text != previous.get(owner):
                yield {"pass": run.name, "loops": text}
            previous[owner] = text


def as_texts(facts: Mapping[str, Any]) -> Iterator[str]:
    """The paragraphs that print some of what `watch` gave."""
    if "passes" in facts:
        yield "\n".join(facts["passes"])
    for dump in facts.get("after", ()):
        yield f"# after {dump['pass']}\n{dump['loops']}"
    if "time" in facts:
        rows = {**facts["time"], "total": sum(facts["time"].values())}
        width = max(map(len, rows))
        yield "\n".join(f"{name:{width}} {1e3 * x:9.1f} ms" for name, x in rows.items())
    if "verified" in facts:
        yield "the loop IR is valid after every pass"

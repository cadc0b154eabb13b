"""`tvm.autotvm.callback`: functions of (tuner, inputs, results), called after each trial."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from ....driver.tuned.json_lines import append_lines
from ....runtime.paths import user_path
from .entities import refuse
from .measure import MeasureInput, MeasureResult
from .record import LOG_LINES, check_protocol, encode

__all__ = ["log_to_file", "progress_bar"]

Callback = Callable[[Any, Sequence[MeasureInput], Sequence[MeasureResult]], None]

_PREFIXES = "yzafpnum kMGTPEZY"


def scale_of(si_prefix: str) -> float:
    if len(si_prefix) > 1 or (si_prefix or " ") not in _PREFIXES:
        raise refuse(f"{si_prefix!r} is not an SI prefix", 'use "M", "G" or "T"')
    return 1000.0 ** (_PREFIXES.index(si_prefix or " ") - _PREFIXES.index(" "))


def log_to_file(file_out: Any, protocol: str = "json") -> Callback:
    """Append each trial to a path or an open file."""
    check_protocol(protocol)
    path = None if hasattr(file_out, "write") else user_path(file_out)
    if path is not None:
        LOG_LINES.refuse_other_files(path)

    def log(tuner: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        lines = list(map(encode, inputs, results))
        if path is None:
            file_out.write("".join(line + "\n" for line in lines))
        else:
            append_lines(path, [line.encode() for line in lines])

    return log


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> Callback:
    """Keep one line of standard output up to date."""
    scale, start, done = scale_of(si_prefix), time.monotonic(), 0

    def show(tuner: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        nonlocal done
        done += len(results)
        rates = f"{tuner.task.flop / results[-1].mean / scale:7.2f}/{tuner.best_flops / scale:7.2f}"
        line = f"{prefix} Current/Best: {rates} {si_prefix}FLOPS | Progress: ({done}/{total})"
        ending = " Done.\n" if done == total else ""
        sys.stdout.write(f"\r{line} | {time.monotonic() - start:.2f} s{ending}")
        sys.stdout.flush()

    return show

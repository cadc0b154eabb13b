"""The tuning curve."""

from __future__ import annotations

import importlib.util
import itertools
from pathlib import Path
from typing import TYPE_CHECKING

from ..ir.errors import ArgumentError

if TYPE_CHECKING:
    from .tuner import Tuning

_FORMATS = (".png", ".svg", ".pdf", ".jpg")


def check_plot(path: Path) -> None:
    """Refuse a plot that could not be written, before any time is spent on its data."""
    if importlib.util.find_spec("matplotlib") is None:
        raise ArgumentError("plots need matplotlib", "pip install matplotlib")
    if path.suffix.lower() not in _FORMATS:
        remedy = f"end it in one of {', '.join(_FORMATS)}"
        raise ArgumentError(f"cannot tell the plot's format from {path}", remedy)
    if not path.parent.is_dir() or path.is_dir():
        raise ArgumentError(f"cannot write a plot to {path}", "name a file in a folder that exists")


def plot(result: Tuning, title: str, path: Path) -> None:
    check_plot(path)
    from matplotlib.figure import Figure

    points = [(x.elapsed, 1e3 * x.seconds) for x in result.trials if x.seconds is not None]
    moments, times = [x for x, _ in points], [y for _, y in points]
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.scatter(moments, times, s=12, color="0.65", label="trial")
    axes.step(moments, list(itertools.accumulate(times, min)), where="post", label="best so far")
    untuned, tuned = 1e3 * result.untuned_seconds, 1e3 * result.seconds
    axes.axhline(untuned, color="0.2", linestyle="--", linewidth=1, label="untuned")
    axes.plot([result.elapsed], [tuned], "*", markersize=12, label="winner, timed again")
    axes.set_ylim(0, min(max([untuned, *times]), 3 * untuned) * 1.05)
    axes.set_xlim(left=0)
    axes.set(xlabel="seconds of tuning", ylabel="milliseconds a call")
    axes.set_title(f"{title}: {result.speedup:.2f}x", parse_math=False)
    axes.legend(loc="lower left", ncols=4, frameon=False)
    figure.savefig(path)

"""What became of one seed."""

import re
import traceback
from typing import NamedTuple

import tilewright as tw


class Outcome(NamedTuple):
    seed: int
    verdict: str  # "passed", "refused" or "failed"
    reason: str = ""
    details: str = ""
    reckless: bool = False
    steps: int = 0
    refused_steps: tuple = ()
    seconds: float = 0.0  # of CPU time


def summary(error):
    """An error's first line without its names and numbers, so that alike ones can be counted."""
    text = re.sub(r"'[^']*'|`[^`]*`|\b[\w.]*\d[\w.]*", "_", str(error).partition("\n")[0])
    if isinstance(error, tw.ScheduleError):
        return text.removeprefix("stage _: ")[:150]
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {place.name}: {text[:100]}"

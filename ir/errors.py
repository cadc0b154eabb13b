"""The exceptions that Tilewright raises, and the user's source line that they point at."""

from __future__ import annotations

import linecache
import sys
from types import FrameType
from typing import NamedTuple


class Location(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def user_location() -> Location | None:
    """The innermost line on the call stack that is outside this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("tilewright.cli."):
            break  # beyond it there is only the parser of the command line
        if module.partition(".")[0] not in ("tilewright", "contextlib", "functools", "numpy"):
            return Location(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def is_called_by_user() -> bool:
    """Whether the function that asks was called straight from outside this package."""
    return not str(sys._getframe(2).f_globals.get("__name__")).startswith("tilewright.")


def explain(reason: str, remedy: str | None, location: Location | None) -> str:
    """Lay out a message: what is wrong, the line that asked for it, and a way forward."""
    lines = [reason]
    if location is not None:
        lines.append(f"  at {location}")
        if source := linecache.getline(*location).strip():
            lines.append(f"    {source}")
    if remedy:
        lines.append(f"  remedy: {remedy}")
    return "\n".join(lines)


class Error(RuntimeError):
    """The base of every error that Tilewright raises."""

    def __init__(self, reason: str, remedy: str | None = None, location: Location | None = None):
        super().__init__(explain(reason, remedy, location))


class ExpressionError(Error):
    """A tensor or an expression is ill-formed."""

    def __init__(self, reason: str, remedy: str | None = None, location: Location | None = None):
        super().__init__(reason, remedy, location or user_location())

    def __reduce__(self) -> tuple[object, ...]:
        # The message already holds its location; running __init__ again would add another.
        return (type(self).__new__, (type(self), *self.args))


class ExpressionValueError(ExpressionError, ValueError):
    """An ExpressionError where TVM programs catch ValueError."""


class ExpressionTypeError(ExpressionError, TypeError):
    """An ExpressionError where Python's protocols ask for TypeError."""


class ScheduleError(Error):
    """A schedule is illegal: it could change the answer, or it passes a stated limit."""


class UnknownStageError(ScheduleError, ValueError):
    """A ScheduleError where TVM programs catch ValueError."""


class ArgumentError(Error):
    """A kernel or a function was given the wrong arguments."""


class BoundsError(Error, IndexError):
    """An index lies outside its tensor."""


class TargetError(Error):
    """A target, device or saved kernel cannot be used here."""


class InternalError(Error):
    """The compiler broke one of its own rules. This is never the user's mistake."""

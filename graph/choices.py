"""The decisions that are taken for a computation. Together they are the tuner's search space."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

Value = bool | int | str
Option = TypeVar("Option", bool, int, str)


class Choices:
    """Gives each decision its value in `given` if that is an option, and else its default.

    Which decisions arise, and their options, may depend on earlier ones. After planning,
    `options` lists those that arose, with the default first, and `taken` their values.
    """

    def __init__(self, given: Mapping[str, Value] | None = None):
        self.given = dict(given or {})
        self.options: dict[str, Sequence[Value]] = {}
        self.taken: dict[str, Value] = {}

    def pick(self, name: str, default: Option, others: Iterable[Option] = ()) -> Option:
        options: list[Option] = [default]
        options += [each for each in dict.fromkeys(others) if each != default]
        given = self.given.get(name, default)
        chosen = options[options.index(given)] if given in options else default  # type: ignore[arg-type]
        if len(options) > 1:
            self.options[name], self.taken[name] = options, chosen
        return chosen

"""What a piece of code can read, as paths such as `CONFIG["layer"].scale`.

A path stops at any instruction that is not known here. All of the value at its end then counts as
read, so that the instructions of a new Python cost precision only.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, Literal, NamedTuple

Scope = Literal["global", "cell", "import", "local"]

_SCOPES: dict[str, Scope] = {
    "LOAD_GLOBAL": "global",
    "LOAD_NAME": "global",
    "LOAD_FROM_DICT_OR_GLOBALS": "global",
    "LOAD_DEREF": "cell",
    "LOAD_CLASSDEREF": "cell",
    "LOAD_FROM_DICT_OR_DEREF": "cell",
}
_ALIASES = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_SMALL_INT": "LOAD_CONST", "PRECALL": "CALL"}
_PADDING = ("EXTENDED_ARG", "NOP", "PUSH_NULL")

# Counting reads a value only to store it again: `x.n += 1` and `x[0] += 1`.
_COUNT_ATTRIBUTE = ("COPY", "LOAD_ATTR", "LOAD_CONST", "BINARY_OP", "SWAP", "STORE_ATTR")
_COUNT_ITEM = (
    "LOAD_CONST", "COPY", "COPY", "BINARY_SUBSCR", "LOAD_CONST", "BINARY_OP", "SWAP", "SWAP",
    "STORE_SUBSCR",
)  # fmt: skip


class Step(NamedTuple):
    key: Any
    is_item: bool = False  # `[key]`, and otherwise `.key`
    is_optional: bool = False  # whether the code goes on without it; an item is then `.get`'s key


class Path(NamedTuple):
    scope: Scope  # "local" stands for any value that the code has computed or been given
    name: str
    steps: tuple[Step, ...]
    is_read: bool  # False if the code only writes there


class _Instruction(NamedTuple):
    name: str
    argument: Any


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    for each in dis.get_instructions(code):
        if each.is_jump_target:  # in `(a if c else b).scale`, the attribute is not only b's
            yield _Instruction("LABEL", None)
        if each.opname == "BINARY_OP" and each.argrepr == "[]":
            yield _Instruction("BINARY_SUBSCR", None)
        elif each.opname not in _PADDING:
            yield _Instruction(_ALIASES.get(each.opname, each.opname), each.argval)


class _Reader:
    def __init__(self, code: CodeType):
        self._instructions = list(_instructions(code))
        self._names = tuple(each.name for each in self._instructions)
        self._catches = not {"AttributeError", "Exception"}.isdisjoint(code.co_names)

    def _at(self, place: int, *names: str) -> bool:
        return self._names[place : place + len(names)] == names

    def _argument(self, place: int) -> Any:
        return self._instructions[place].argument

    def _steps(self, place: int) -> tuple[tuple[Step, ...], bool, int]:
        """The steps from `place` on, whether their end is read, and the place after them."""
        steps: list[Step] = []
        while True:
            if self._at(place, *_COUNT_ATTRIBUTE):
                return (*steps, Step(self._argument(place + 1))), False, place + 6
            if self._at(place, *_COUNT_ITEM) or self._at(place, "LOAD_CONST", "STORE_SUBSCR"):
                return (*steps, Step(self._argument(place), True)), False, place + 1
            if self._at(place, "STORE_ATTR"):
                return (*steps, Step(self._argument(place))), False, place + 1
            if self._at(place, "LOAD_ATTR"):
                steps.append(Step(self._argument(place), False, self._catches))
                place += 1
            elif self._at(place, "LOAD_CONST", "BINARY_SUBSCR"):
                steps.append(Step(self._argument(place), True))
                place += 2
            elif steps and steps[-1][:2] == ("get", False) and self._ends_call(place, 0):
                return (*steps, Step(self._argument(place), True, True)), True, place + 1
            else:
                return tuple(steps), True, place

    def _ends_call(self, place: int, earlier: int) -> bool:
        """Whether one or two constants here end a call that has so many `earlier` arguments."""
        count = 2 if self._at(place, "LOAD_CONST", "LOAD_CONST") else 1
        is_call = self._at(place, *["LOAD_CONST"] * count, "CALL")
        return is_call and self._argument(place + count) == earlier + count

    def _probed_name(self, place: int) -> str | None:
        """The constant in `getattr(x.y, "name")` or `hasattr`, if such a call starts here."""
        if self._argument(place) not in ("getattr", "hasattr"):
            return None
        if not self._names[place + 1].startswith(("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF")):
            return None
        if not isinstance(self._argument(place + 1), str):
            return None  # it loads two variables at once
        _, _, end = self._steps(place + 2)
        return str(self._argument(end)) if self._ends_call(end, 1) else None

    def _is_counted(self, place: int) -> bool:
        store = self._names[place].replace("LOAD", "STORE")
        is_update = self._at(place + 1, "LOAD_CONST", "BINARY_OP", store)
        return is_update and self._argument(place + 3) == self._argument(place)

    def paths(self) -> Iterator[Path]:
        place = 0
        while place < len(self._names):
            name, argument = self._instructions[place]
            if scope := _SCOPES.get(name):
                probed, is_counted = self._probed_name(place), self._is_counted(place)
                steps, is_read, place = self._steps(place + 1)
                yield Path(scope, argument, steps, is_read and not (probed or is_counted))
                if probed:
                    yield Path("local", "", (Step(probed, False, True),), True)
            elif name == "IMPORT_NAME":
                yield Path("import", "." * self._argument(place - 2) + argument, (), True)
                place += 1
            elif name in ("IMPORT_FROM", "LOAD_SUPER_ATTR", "MATCH_CLASS"):
                attribute = "__dict__" if name == "MATCH_CLASS" else argument
                yield Path("local", "", (Step(attribute),), True)
                place += 1
            elif name == "LOAD_ATTR" or self._at(place, *_COUNT_ATTRIBUTE):
                steps, is_read, place = self._steps(place)
                yield Path("local", "", steps, is_read)
            else:
                place += 1


@functools.lru_cache(maxsize=1024)
def paths_of(code: CodeType) -> Sequence[Path]:
    """Every path in the code, on any branch. Functions defined in it have paths of their own."""
    return list(_Reader(code).paths())

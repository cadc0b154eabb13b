"""What a piece of code can read, as paths such as `CONFIG["layer"].scale`.

A path stops at any instruction that is not known here. All of the value at its end then counts as
read, so that the instructions of a new Python cost precision only.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator, Mapping, Sequence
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


# These end a path whose value is only tested with `is None`, or only given to `len`.
IS_NONE, LENGTH = Step(object(), True), Step(object(), True)
# This stands for the attributes that a native `==` may read.
COMPARED = Step("==")


class Path(NamedTuple):
    scope: Scope  # "local" stands for any value that the code has computed or been given
    name: str
    steps: tuple[Step, ...]
    is_read: bool  # False if the code only writes there


class _Instruction(NamedTuple):
    name: str
    argument: Any
    line: int | None


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    for each in dis.get_instructions(code):
        line = each.positions.lineno if each.positions else None
        if each.is_jump_target:  # in `(a if c else b).scale`, the attribute is not only b's
            yield _Instruction("LABEL", None, line)
        if each.opname == "BINARY_OP" and each.argrepr == "[]":
            yield _Instruction("BINARY_SUBSCR", None, line)
        elif each.opname not in _PADDING:
            yield _Instruction(_ALIASES.get(each.opname, each.opname), each.argval, line)


class _Reader:
    def __init__(self, code: CodeType):
        self._instructions = list(_instructions(code))
        self._names = tuple(each.name for each in self._instructions)
        self._catches = not {"AttributeError", "Exception"}.isdisjoint(code.co_names)
        self._calls_of_len: set[int] = set()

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
            elif self._tests_for_none(place):
                return (*steps, IS_NONE), True, place
            elif place in self._calls_of_len:
                return (*steps, LENGTH), True, place
            else:
                return tuple(steps), True, place

    def _tests_for_none(self, place: int) -> bool:
        if self._at(place, "LOAD_CONST", "IS_OP"):
            return self._argument(place) is None
        return self._names[place].startswith("POP_JUMP") and self._names[place].endswith("_NONE")

    def _compares_objects(self, place: int) -> bool:
        name, argument, _ = self._instructions[place]
        compares = name == "CONTAINS_OP" or (name == "COMPARE_OP" and argument in ("==", "!="))
        return compares and not self._at(place - 1, "LOAD_CONST")

    def _ends_call(self, place: int, earlier: int) -> bool:
        """Whether one or two constants here end a call that has so many `earlier` arguments."""
        count = 2 if self._at(place, "LOAD_CONST", "LOAD_CONST") else 1
        is_call = self._at(place, *["LOAD_CONST"] * count, "CALL")
        return is_call and self._argument(place + count) == earlier + count

    def _after_first_argument(self, place: int, *functions: str) -> int | None:
        """If a call of one of the functions starts here with a path, where that path ends."""
        if self._argument(place) not in functions:
            return None
        if not self._names[place + 1].startswith(("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF")):
            return None
        if not isinstance(self._argument(place + 1), str):
            return None  # it loads two variables at once
        return self._steps(place + 2)[2]

    def _probed_name(self, place: int) -> str | None:
        """The constant in `getattr(x.y, "name")` or `hasattr`, if such a call starts here."""
        end = self._after_first_argument(place, "getattr", "hasattr")
        return str(self._argument(end)) if end and self._ends_call(end, 1) else None

    def _note_call_of_len(self, place: int) -> None:
        end = self._after_first_argument(place, "len")
        if end and self._instructions[end][:2] == ("CALL", 1):
            self._calls_of_len.add(end)

    def _is_counted(self, place: int) -> bool:
        store = self._names[place].replace("LOAD", "STORE")
        is_update = self._at(place + 1, "LOAD_CONST", "BINARY_OP", store)
        return is_update and self._argument(place + 3) == self._argument(place)

    def paths(self) -> Iterator[tuple[int | None, Path]]:
        place = 0
        while place < len(self._names):
            name, argument, line = self._instructions[place]
            if scope := _SCOPES.get(name):
                self._note_call_of_len(place)
                probed, is_counted = self._probed_name(place), self._is_counted(place)
                steps, is_read, place = self._steps(place + 1)
                yield line, Path(scope, argument, steps, is_read and not (probed or is_counted))
                if probed:
                    yield line, Path("local", "", (Step(probed, False, True),), True)
            elif name == "IMPORT_NAME":
                yield line, Path("import", "." * self._argument(place - 2) + argument, (), True)
                place += 1
            elif name in ("IMPORT_FROM", "LOAD_SUPER_ATTR", "MATCH_CLASS"):
                attribute = "__dict__" if name == "MATCH_CLASS" else argument
                yield line, Path("local", "", (Step(attribute),), True)
                place += 1
            elif name == "LOAD_ATTR" or self._at(place, *_COUNT_ATTRIBUTE):
                steps, is_read, place = self._steps(place)
                yield line, Path("local", "", steps, is_read)
            else:
                if self._compares_objects(place):
                    yield line, Path("local", "", (COMPARED,), True)
                place += 1


@functools.lru_cache(maxsize=1024)
def paths_of(code: CodeType) -> Mapping[int | None, Sequence[Path]]:
    """Every path in the code, by the line where it starts. Inner functions have their own."""
    paths: dict[int | None, list[Path]] = {}
    for line, path in _Reader(code).paths():
        paths.setdefault(line, []).append(path)
    return paths

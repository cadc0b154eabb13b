"""Reading `names.tsv`, whose rows give a meaning to some names in some of TOPI's packages.

| Meaning | The name is |
|---|---|
| `module`, `module:attribute` | that attribute, by default the one of the same name. A module that begins with a dot is in this folder. |
| `schedule` | the auto-scheduler |
| `file` | a file of TVM's, through which programs import the names of its package |
| a key of `_REFUSALS` | an object that can be imported and put in a table, and raises when it is used |
"""  # noqa: E501

from __future__ import annotations

import importlib
from collections import defaultdict
from pathlib import Path
from typing import Any, NoReturn

from ....ir.errors import Error

_ROOT = __name__.partition(".")[0]

# TVM's packages of schedules, and the target of each when none of its kind is in effect. With
# None, any target will do.
VENDORS: dict[str, str | None] = {
    **dict.fromkeys(["arm_cpu", "x86"], "llvm"),
    **dict.fromkeys(["cuda", "gpu"], "cuda"),
    **dict.fromkeys(["adreno", "bifrost", "generic", "hexagon", "hls", "intel_graphics", "mali"]),
    **dict.fromkeys(["cpp", "rocm"]),
}

# What such a name is, and what to use instead.
_REFUSALS = {
    "C++": ("a binding of TVM's C++ library", "use the function of this name outside topi.cpp"),
    "Relay": ("a part of Relay, TVM's graph level", "write the operators with te and topi"),
    "TensorIR": ("a part of TensorIR scheduling", "use te.create_schedule or auto_schedule"),
    "intrinsic": (
        "a tensor intrinsic for one vendor's instructions",
        "use auto_schedule, or declare one with te.decl_tensor_intrin",
    ),
    "library": ("a call into a vendor's library", "use the operator of topi"),
    "step": (
        "a step inside one of TVM's operators or schedule templates",
        "call the whole operator, and schedule it with auto_schedule",
    ),
    "variant": (
        "an operator in the form that one vendor's template needs",
        "use the plain operator of topi.nn, whose operands need no packing or transforming",
    ),
}


def _read() -> tuple[dict[str, dict[str, str]], dict[str, list[str]]]:
    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    files: dict[str, list[str]] = defaultdict(list)
    for row in Path(__file__).with_suffix(".tsv").read_text().splitlines()[1:]:
        meaning, packages, names = row.split("\t")
        for package in packages.split():
            path = "topi" if package == "topi" else f"topi.{package}"
            if meaning == "file":
                files[path] += names.split()
            else:
                meanings[path] |= dict.fromkeys(names.split(), meaning)
    return dict(meanings), dict(files)


# Both are by the path of a package, such as "topi.cuda".
MEANINGS, FILES = _read()


class NotOfferedError(Error, AttributeError):
    """A name that can only be imported was called, or asked for an attribute."""


class Refusal:
    def __init__(self, path: str, kind: str):
        self.__qualname__, self.__name__ = f"tvm.{path}", path.rpartition(".")[2]
        self._kind = kind

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        what, remedy = _REFUSALS[self._kind]
        reason = f"Tilewright does not offer {self.__qualname__}, which is {what}"
        raise NotOfferedError(reason, remedy)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self()

    def __repr__(self) -> str:
        return f"<{self.__qualname__}, which is not offered>"


def look_up(package: str, name: str) -> Any:
    """What the table has for `name` in one of TOPI's packages, or None."""
    meanings, vendor = MEANINGS.get(package, {}), package.removeprefix("topi.")
    # Each release of TVM had other schedules, so a vendor answers for any.
    is_schedule = vendor in VENDORS and name.startswith("schedule_")
    meaning = meanings.get(name, "schedule" if is_schedule else None)
    if meaning is None:
        return None
    if meaning in _REFUSALS:
        return Refusal(f"{package}.{name}", meaning)
    if meaning == "schedule":
        from .schedules import automatic

        return automatic(name, VENDORS[vendor])
    path, _, attribute = meaning.partition(":")
    module = importlib.import_module(path if path[0] == "." else f"{_ROOT}.{path}", __package__)
    return getattr(module, attribute or name)

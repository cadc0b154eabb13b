"""The declared fields of IR objects, from which cache keys are derived.

A class declares a field by a slot or an annotation, so a new field enters every key by itself.
The exceptions are listed in the class's `incidental`: fields that follow from the others, or that
cannot change the generated code. An attribute that is declared in neither way is an error.
"""

from __future__ import annotations

import functools
import inspect

from .errors import InternalError


@functools.cache
def _declared(kind: type) -> tuple[tuple[str, ...], frozenset[str]]:
    """The fields that belong in a key, in order of declaration, and all known attributes."""
    names: dict[str, None] = {}
    incidental = {"__weakref__"}
    for base in reversed(kind.__mro__):
        own, annotations = vars(base), inspect.get_annotations(base)
        names |= dict.fromkeys(x for x, hint in annotations.items() if "ClassVar" not in str(hint))
        names |= dict.fromkeys(own.get("__slots__", ()))
        incidental.update(own.get("incidental", ()))
        incidental.update(x for x, y in own.items() if isinstance(y, functools.cached_property))
    if not kind.__module__.startswith(f"{__name__.partition('.')[0]}.") and not names:
        raise InternalError(f"a {kind.__name__} cannot be a part of a cache key")
    return tuple(x for x in names if x not in incidental), frozenset(names.keys() | incidental)


def class_fields(kind: type) -> tuple[str, ...]:
    """The names of the fields that tell the objects of a class apart."""
    return _declared(kind)[0]


def key_fields(value: object) -> tuple[str, ...]:
    """The `class_fields` of a value, which must have no undeclared attribute."""
    kind: type = type(value)
    names, known = _declared(kind)
    if hasattr(value, "__dict__") and not vars(value).keys() <= known:
        raise InternalError(
            f"{kind.__name__} has the undeclared attribute "
            f"{min(vars(value).keys() - known)!r}, which cache keys would miss",
            "annotate it in the class, or list it in the class's `incidental`",
        )
    return names

"""Python's floats keep their digits until they meet a typed float.

An expression such as `te.sqrt(i * 0.1)` has no float type of its own yet, so it is built twice: a
narrow reading in float32, and a wide one in float64. The user holds a copy of the narrow node that
carries both. Meeting float64 picks the wide reading, and anything else, `as_expr` included, the
narrow one. Conditions, integers and elements that are made from such a value carry both readings
too, so that a position and its fraction agree. No finished expression holds a copy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from .dtype import FLOAT64, DType, as_dtype
from .expr import Apply, Const, TensorLoad
from .hooks import complex_arithmetic
from .operand import Operand
from .stated import Stated

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_NARROW, _WIDE = 0, 1
_PYTHON_FLOATS = (float, complex)  # NumPy's float64 and complex128 derive from these


def _readings(value: Any) -> tuple[Any, Any] | None:
    return value.readings if isinstance(value, Operand) else None


def _reading(value: Any, which: int) -> Any:
    return value if (both := _readings(value)) is None else both[which]


def is_untyped(value: Any) -> bool:
    """Whether it is a float that has yet to meet a typed one."""
    both = _readings(value)
    return isinstance(value, _PYTHON_FLOATS) if both is None else both[0].dtype is not both[1].dtype


def _float_bits(value: Any) -> int:
    """The width of a typed float or of a float dtype, and 0 for anything else."""
    dtype = value if isinstance(value, DType) else getattr(value, "dtype", None)
    if dtype is None or is_untyped(value):
        return 0
    part = as_dtype(dtype).part
    return part.bits if part.is_float else 0


def _widened(value: Any) -> Any:
    if isinstance(value, complex):
        return complex_arithmetic.ComplexValue(
            Const(FLOAT64, value.real), Const(FLOAT64, value.imag)
        )
    return Const(FLOAT64, value) if isinstance(value, float) else _reading(value, _WIDE)


def with_readings(narrow: Any, wide: Any) -> Any:
    """One value that is `wide` beside float64, and otherwise `narrow`."""
    narrow, wide = _reading(narrow, _NARROW), _reading(wide, _WIDE)
    if narrow is wide or not isinstance(narrow, Operand):
        return narrow
    dtype: DType = narrow.dtype  # type: ignore[attr-defined]
    # A bool or an integer folded from constants takes the float64 result, as in Python.
    is_decided = isinstance(narrow, Const) and isinstance(wide, Const) and not dtype.is_float
    if is_decided or _float_bits(narrow) == 64:
        return wide
    if not (isinstance(narrow, Apply | Const | Stated | TensorLoad) or dtype.is_complex):
        return narrow  # a copy of a variable would be another variable
    both: Any = object.__new__(type(narrow))
    for base in type(narrow).__mro__[:-1]:
        for name in set(vars(base)["__slots__"]) - {"__weakref__"}:
            setattr(both, name, getattr(narrow, name))
    both.readings = (narrow, wide)
    return both


def in_one_reading(values: Sequence[Any]) -> list[Any]:
    """Values that belong together. If one is float64, the others follow its reading."""
    if not any(map(_readings, values)) or max(map(_float_bits, values)) < 64:
        return list(values)
    return [value if is_untyped(value) else _reading(value, _WIDE) for value in values]


def keeping_digits(build: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`build`, which makes a scalar from scalars, as a function that follows the rule above."""
    call: Callable[..., Any] = build

    @functools.wraps(build)
    def builder(*values: Any, **named: Any) -> Any:
        given = (*values, *named.values()) if named else values
        for value in given:
            if isinstance(value, _PYTHON_FLOATS) or _readings(value):
                break
        else:
            return call(*values, **named)

        def read(convert: Callable[[Any], Any]) -> Any:
            return call(*map(convert, values), **{x: convert(y) for x, y in named.items()})

        narrow, wide = (functools.partial(_reading, which=which) for which in (_NARROW, _WIDE))
        bits = max(map(_float_bits, given))
        if bits == 64:
            return read(wide)
        carriers = list(filter(_readings, given))
        if bits and (not carriers or any(map(is_untyped, carriers))):
            return read(narrow)
        return with_readings(read(narrow), read(wide if bits else _widened))

    return builder

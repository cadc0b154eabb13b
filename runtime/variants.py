"""When a kernel is compiled again for the strides of its arguments, and when they are copied.

A variant gives the very bits that the kernel gives on copies, so all of this concerns speed alone.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray as NumpyArray

from ..ir.errors import Error
from ..ir.strides import LONGEST_SHUFFLED_STEP, NeedsCompact, Patterns, StridePattern
from .signature import ArrayParameter, Signature

Variant = TypeVar("Variant")

# A variant is compiled once this much has been copied: at once for a large array, and else when
# calls have shown that they repeat. A program of many stages takes longer to compile.
_LEAST_COPIED_BYTES = 1 << 20
_COPIED_BYTES_FOR_A_STAGE = 1 << 16
_BYTES_FOR_A_CALL = 1 << 10
# So many variants have constant strides wherever a compact array would. Later ones serve any.
_MOST_SPECIFIC = 4
_MOST_VARIANTS = 16


class Tally:
    """Counts the copying that a compile would save."""

    def __init__(self, stages: int = 1):
        self._stages, self._copied, self._before = stages, 0, 0

    def add(self, size: int) -> bool:
        """Whether it is time to compile, given that a call would copy `size` bytes."""
        self._before, self._copied = self._copied, self._copied + size + _BYTES_FOR_A_CALL
        return self._copied >= max(_LEAST_COPIED_BYTES, self._stages * _COPIED_BYTES_FOR_A_STAGE)

    def withdraw(self) -> None:
        """Leave the latest call out."""
        self._copied = self._before

    def clear(self) -> None:
        self._copied = self._before = 0


def pattern_of(
    array: NumpyArray[Any], declared: Sequence[int | str], is_specific: bool
) -> StridePattern:
    strides = [x if n > 1 else 0 for n, x in zip(array.shape, array.strides, strict=True)]
    # Dimensions that do not move go outermost, where their order does not matter.
    order = sorted(range(array.ndim), key=lambda n: (strides[n] != 0, -abs(strides[n])))
    steps: list[int | None] = [None] * array.ndim
    for place in reversed(order):
        step, is_static = abs(strides[place]) // array.itemsize, isinstance(declared[place], int)
        is_known = is_static or array.shape[place] > 1
        if is_known and (is_specific or step <= LONGEST_SHUFFLED_STEP):
            steps[place] = step
        is_specific &= is_static
    return StridePattern(tuple(steps), tuple(x < 0 for x in strides), tuple(order))


class Variants(Generic[Variant]):
    """The variants of one kernel, the more specific ones first."""

    def __init__(self, signature: Signature, make: Callable[[Patterns], Variant], stages: int):
        self._signature, self._make = signature, make
        self.tally = Tally(stages)
        self.made: dict[Patterns, Variant] = {}
        self._compact: set[int] = set()  # the positions that are always copied
        self._compiling = threading.Lock()

    def _patterns(self, views: Mapping[int, NumpyArray[Any]], is_specific: bool) -> Patterns:
        return tuple(
            pattern_of(views[place], parameter.shape, is_specific)
            if place in views
            and place not in self._compact
            and isinstance(parameter, ArrayParameter)
            else None
            for place, parameter in enumerate(self._signature.parameters)
        )

    def find(
        self, views: Mapping[int, NumpyArray[Any]], may_compile: bool
    ) -> tuple[Patterns, Variant] | None:
        """One for the strided arrays at these positions. Those with no pattern must be copied."""
        for is_specific in (True, False):
            if (patterns := self._patterns(views, is_specific)) in self.made:
                self.tally.clear()
                return patterns, self.made[patterns]
        # While one thread compiles, the others copy.
        if not may_compile or not self._compiling.acquire(blocking=False):
            return None
        try:
            self.tally.clear()
            self._compile(views)
        finally:
            self._compiling.release()
        return self.find(views, False)

    def _compile(self, views: Mapping[int, NumpyArray[Any]]) -> None:
        patterns = self._patterns(views, len(self.made) < _MOST_SPECIFIC)
        if not any(patterns) or len(self.made) >= _MOST_VARIANTS:
            return
        try:
            self.made = {**self.made, patterns: self._make(patterns)}
        except NeedsCompact as refusal:
            self._compact |= refusal.positions
            self._compile(views)
        except Error as error:
            self._compact |= views.keys()
            reason = str(error).partition("\n")[0]
            message = f"{self._signature.name} copies its strided arguments, because {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

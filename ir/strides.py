"""Patterns of strides: what a kernel that is compiled for a view of an array knows about it."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from .errors import Error

# Vectors are loaded whole and shuffled at strides up to this, so those are always constants.
LONGEST_SHUFFLED_STEP = 4


class StridePattern(NamedTuple):
    """`a[::-1, 10:20:2].T` has the steps (2, None), is backward in dimension 1, and has the
    order (1, 0)."""

    # For each dimension, the elements between neighbours. None is passed at run time.
    steps: tuple[int | None, ...]
    backward: tuple[bool, ...]  # whether the addresses fall as the index rises
    order: tuple[int, ...]  # the dimensions, from the longest step to the shortest


# One for each parameter of a kernel. None stands for a scalar or a compact array.
Patterns = tuple[StridePattern | None, ...]


class NeedsCompact(Error):
    """The parameters at these positions are used in a way that strides cannot describe."""

    def __init__(self, positions: Collection[int]):
        super().__init__(f"the arguments at {sorted(positions)} must be compact")
        self.positions = frozenset(positions)

"""Solving for symbolic sizes, from equations between declared extents and actual ones.

An equation gives a size if that is its only unknown and the declared extent is linear in it, as
in `2 * n + 1`. The division rounds down, so the caller must still check the equation.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from .arith.affine import linear_in
from .arith.analyzer import Analyzer
from .dtype import INDEX
from .expr import Const, Expr, Var
from .indexing import to_index
from .operators import cast
from .traverse import substitute


class Solved(NamedTuple):
    """The extent at `position` is `base + stride * size`, where `base` uses only known sizes."""

    position: int
    size: Var
    base: Expr
    stride: Expr

    def value(self, actual: Expr) -> Expr:
        return (actual - self.base) // self.stride


class Determined(NamedTuple):
    """All the sizes in the extent at `position` are known, so it can be checked."""

    position: int


def _solve(position: int, extent: Expr, known: set[Var]) -> Solved | None:
    if len(unknown := extent.variables - known) != 1:
        return None
    (size,) = unknown
    line = linear_in(extent, size) if size.dtype is INDEX else None
    if line is None or not isinstance(line[1], Const) or line[1].value == 0:
        return None
    return Solved(position, size, *line)


def solving_steps(extents: Sequence[Expr], given: Collection[Var]) -> Iterator[Solved | Determined]:
    """The steps that solve and check declared extents of dtype `index`, in an order that works."""
    known = set(given)
    # Bare variables go first: they give a size directly, and need no check.
    waiting = sorted(enumerate(extents), key=lambda each: not isinstance(each[1], Var))
    while waiting:
        postponed = []
        for position, extent in waiting:
            if (solved := _solve(position, extent, known)) is not None:
                known.add(solved.size)
                yield solved
                if solved.size is extent:
                    continue
            if extent.variables <= known:
                yield Determined(position)
            else:
                postponed.append((position, extent))
        if len(postponed) == len(waiting):
            return
        waiting = postponed


def as_extent(declared: Expr) -> Expr:
    """A declared extent in dtype `index`. A bare variable may be of any integer dtype."""
    return declared.index if isinstance(declared, Var) else to_index(declared)


def size_values(
    equations: Sequence[tuple[Expr, Expr]], given: Mapping[Var, Expr]
) -> dict[Var, Expr]:
    """The values of the sizes that (declared, actual) pairs determine, besides the `given` ones.

    A declared extent is as the user wrote it, and an actual one has dtype `index`. The result has
    each size both as it was declared and in its `index` form.
    """
    extents = [as_extent(declared) for declared, _ in equations]
    found: dict[Var, Expr] = {}
    for step in solving_steps(extents, given):
        if isinstance(step, Solved):
            value = equations[step.position][1]
            if step.size is not extents[step.position]:
                base = substitute(step.base, {**given, **found})
                value = Analyzer().simplify(step._replace(base=base).value(value))
            found[step.size] = value
    written = (var for declared, _ in equations for var in declared.variables)
    return found | {var: cast(found[var.index], var.dtype) for var in written if var.index in found}

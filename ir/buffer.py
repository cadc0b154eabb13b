"""Buffers: the memory that loop statements read and write."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .dtype import DType
from .expr import ONE, ZERO, Expr


@dataclass(eq=False, repr=False)
class Buffer:
    """A block of elements, row-major and compact unless it has `strides`.

    Its identity is the object. In loop IR the shape and strides have dtype `index`, and the
    elements are scalars.
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    scope: str = "global"
    strides: tuple[Expr, ...] = ()
    # These two are set by `decl_buffer` alone; lowering resolves them.
    elem_offset: Expr = ZERO
    auto_broadcast: bool = False

    def element_strides(self) -> tuple[Expr, ...]:
        if self.strides or not self.shape:
            return self.strides
        strides: list[Expr] = [ONE]
        for extent in self.shape[:0:-1]:
            strides.append(strides[-1] * extent)
        return tuple(reversed(strides))

    def size(self) -> Expr:
        """How many elements it spans."""
        return self.shape[0] * self.element_strides()[0] if self.shape else ONE

    def flat_index(self, indices: Sequence[Expr]) -> Expr:
        if len(indices) == 1 and not (len(self.shape) == 1 and self.strides):
            return indices[0]
        flat: Expr = ZERO
        for index, stride in zip(indices, self.element_strides(), strict=True):
            flat = flat + index * stride
        return flat

    def __repr__(self) -> str:
        return f"Buffer({self.name!r}, {self.dtype}{list(self.shape)})"


@dataclass(eq=False, repr=False)
class ViewBuffer(Buffer):
    """An argument with any strides, none of them negative, whose address is its lowest element's.

    What lies between its elements is mapped, but belongs to someone else.
    """

    backward: tuple[bool, ...] = ()  # the dimensions that are stored from last to first

    def size(self) -> Expr:
        size: Expr = ONE
        for extent, stride in zip(self.shape, self.strides, strict=True):
            size = size + (extent - ONE) * stride
        return size

    def flat_index(self, indices: Sequence[Expr]) -> Expr:
        sides = zip(indices, self.shape, self.backward, strict=True)
        return super().flat_index([n - ONE - x if is_back else x for x, n, is_back in sides])

"""Dimensions by name: layouts such as NCHW, and packed ones such as NCHW8c."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .operands import Operands

Named = dict[str, Any]


@dataclass(frozen=True)
class Layout:
    """A letter for each dimension of a tensor. A small one counts within a block of its capital."""

    letters: str
    blocks: Mapping[str, int] = field(default_factory=dict)

    @property
    def capitals(self) -> str:
        return "".join(filter(str.isupper, self.letters))

    @property
    def spatial(self) -> str:
        return "".join(letter for letter in "DHW" if letter in self.letters)

    def extents(self, shape: Sequence[Any]) -> Named:
        """The whole extent of each named dimension."""
        own = dict(zip(self.letters, shape, strict=True))
        return {letter: own[letter] * self.blocks.get(letter, 1) for letter in self.capitals}

    def shape(self, extents: Mapping[str, Any]) -> list[Any]:
        own = {**extents, **{x: extents[x] // size for x, size in self.blocks.items()}}
        return [own[x] if x.isupper() else self.blocks[x.upper()] for x in self.letters]

    def position(self, indices: Sequence[Any]) -> Named:
        """The named position of the element at `indices`."""
        own = dict(zip(self.letters, indices, strict=True))
        return {
            x: own[x] * self.blocks[x] + own[x.lower()] if x in self.blocks else own[x]
            for x in self.capitals
        }

    def indices(self, position: Mapping[str, Any]) -> list[Any]:
        own = dict(position)
        for letter, size in self.blocks.items():
            own[letter], own[letter.lower()] = own[letter] // size, own[letter] % size
        return [own[letter] for letter in self.letters]


def read_layout(
    operands: Operands, argument: str, text: Any, capitals: str, packable: str = "NCOI"
) -> tuple[Layout, Named]:
    """The layout that `text` gives a tensor, and the extents of its named dimensions."""
    if text == "NCHWinic":  # how TVM programs write blocks of the batch and of the channels
        text = "NCHWnc"
    is_formed = isinstance(text, str) and re.fullmatch(r"(?:[A-Z]|\d{0,9}[a-z])*", text)
    parts = re.findall(r"(\d*)([A-Za-z])", text) if is_formed else []
    letters = "".join(letter for _, letter in parts)
    allowed = capitals + "".join(x.lower() for x in capitals if x in packable)
    if len(set(letters)) < len(letters) or not set(capitals) <= set(letters) <= set(allowed):
        raise operands.refuse(f"the layout of {argument}, {text!r}, is not an order of {capitals}")
    shape = operands.shape(argument)
    if len(shape) != len(letters):
        raise operands.refuse(f"{argument} must have {len(letters)} dimensions for layout {text!r}")
    blocks = {}
    for (digits, letter), extent in zip(parts, shape, strict=True):
        if letter.islower():
            role = f"the blocks of {argument} and of its layout {text!r}"
            size = operands.agree(role, extent, int(digits) if digits else extent)
            blocks[letter.upper()] = operands.count(f"the block of {argument}", size)
    layout = Layout(letters, blocks)
    return layout, layout.extents(shape)


def spatial_axes(operands: Operands, argument: str, text: Any, letters: str) -> list[int]:
    """Where the spatial dimensions, `letters`, stand in a tensor of the layout `text`."""
    layout, _ = read_layout(operands, argument, text, f"NC{letters}")
    return [layout.letters.index(letter) for letter in letters]


def replaced(values: Sequence[Any], changes: Mapping[int, Any]) -> list[Any]:
    """A shape or a list of indices with some of its entries changed."""
    return [changes.get(axis, value) for axis, value in enumerate(values)]

"""Storage layouts: index maps, read as the splits and fuses that they are made of."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..ir.arith.affine import affine
from ..ir.arith.analyzer import Analyzer
from ..ir.expr import Const, Expr, Var, index_constant, operator_of
from ..ir.indexing import to_index
from ..ir.operators import as_expr
from ..ir.tensor import IterVar
from ..ir.traverse import post_order
from .relations import Fuse, Relation, Split, derive_extents

_MAXIMUM_NODES = 200


class LayoutError(Exception):
    """An index map is not a layout. The stage turns this into a refusal."""


@dataclass(frozen=True, eq=False)
class Layout:
    """Dimension n of the storage is `axes[n]`, which `relations` derive from `roots`."""

    roots: tuple[IterVar, ...]
    relations: tuple[Relation, ...]
    axes: tuple[IterVar, ...]
    pad_value: float | None
    scratch_only: bool = False  # whether the tensor keeps its own shape as an argument

    @property
    def order(self) -> list[int] | None:
        """The tensor's dimensions from outermost to innermost, if it only permutes them."""
        return None if self.relations else list(map(self.roots.index, self.axes))


@dataclass(frozen=True)
class IndexMap:
    """An index map as data: each tree is a dimension's number, `["//", tree, n]`,
    `["%", tree, n]` or `["+", [tree, coefficient], ...]`."""

    rank: int
    trees: list[Any]

    def __repr__(self) -> str:
        names = ", ".join(f"i{place}" for place in range(self.rank))
        return f"lambda {names}: [{', '.join(map(_format, self.trees))}]"


def _format(tree: Any, nested: bool = False) -> str:
    if isinstance(tree, int):
        return f"i{tree}"
    if tree[0] == "+":
        text = " + ".join(f"{_format(term, True)} * {int(scale)}" for term, scale in tree[1:])
    else:
        text = f"{_format(tree[1], True)} {'//' if tree[0] == '//' else '%'} {int(tree[2])}"
    return f"({text})" if nested else text


def as_index_map(function: Callable[..., Any] | IndexMap, rank: int) -> IndexMap:
    if isinstance(function, IndexMap):
        return function
    variables = [Var(f"i{place}") for place in range(rank)]
    try:
        inspect.signature(function).bind(*variables)
    except TypeError:
        raise LayoutError(f"the index map must be a function of {rank} indices") from None
    results = function(*variables)
    results = results if isinstance(results, list | tuple) else [results]
    indices = [to_index(as_expr(each)) for each in results if not isinstance(each, str)]
    if len(post_order(indices)) > _MAXIMUM_NODES:
        raise LayoutError(f"the index map has more than {_MAXIMUM_NODES} operations")
    places = {id(var): place for place, var in enumerate(variables)}

    def tree(index: Expr) -> Any:
        if id(index) in places:
            return places[id(index)]
        operator = operator_of(index)
        if operator in ("floordiv", "floormod") and isinstance(index.operands[1], Const):
            symbol = "//" if operator == "floordiv" else "%"
            return [symbol, tree(index.operands[0]), index.operands[1].value]
        form = affine(index)
        if form.constant or not form.terms or any(atom is index for atom, _ in form.terms):
            raise LayoutError(f"`{index}` is not made by splitting and fusing the indices")
        terms = sorted(form.terms, key=lambda term: -term[1])
        return ["+", *([tree(atom), scale] for atom, scale in terms)]

    return IndexMap(rank, [tree(index) for index in indices])


class _Parser:
    def __init__(self, roots: Sequence[IterVar]):
        self.roots = roots
        self.relations: list[Relation] = []
        self.splits: dict[IterVar, Split] = {}
        self.fuses: dict[tuple[IterVar, IterVar], IterVar] = {}

    def extent(self, axis: IterVar) -> Expr:
        roots = {root: to_index(root.range.extent) for root in self.roots}
        return derive_extents(self.relations, roots, Analyzer())[axis]

    def axis(self, name: str) -> IterVar:
        return IterVar(None, Var(name, self.roots[0].dtype), IterVar.DataPar)

    def parse(self, tree: Any) -> IterVar:
        if isinstance(tree, int):
            return self.roots[tree]
        if tree[0] != "+":
            return self.divide(self.parse(tree[1]), int(tree[2]), tree[0] == "//")
        terms = [(self.parse(term), scale) for term, scale in tree[1:]]
        result, scale = terms.pop()
        if scale != 1:
            raise LayoutError(f"`{_format(tree)}` leaves gaps")
        for outer, scale in reversed(terms):
            if self.extent(result) is not index_constant(scale):
                raise LayoutError(f"`{_format(tree)}` leaves gaps or maps two elements to one")
            result = self.fuse(outer, result)
        return result

    def fuse(self, outer: IterVar, inner: IterVar) -> IterVar:
        if (outer, inner) not in self.fuses:
            self.fuses[outer, inner] = self.axis(f"{outer.name}.{inner.name}.fused")
            self.relations.append(Fuse(outer, inner, self.fuses[outer, inner]))
        return self.fuses[outer, inner]

    def divide(self, axis: IterVar, divisor: int, quotient: bool) -> IterVar:
        if divisor < 1:
            raise LayoutError(f"the divisor {divisor} is not positive")
        if axis not in self.splits:
            outer, inner = self.axis(f"{axis.name}.outer"), self.axis(f"{axis.name}.inner")
            self.splits[axis] = Split(axis, outer, inner, index_constant(divisor), exact=True)
            self.relations.append(self.splits[axis])
        split = self.splits[axis]
        assert isinstance(split.factor, Const)
        factor = split.factor.value
        if factor == divisor:
            return split.outer if quotient else split.inner
        if divisor % factor == 0:
            part = self.divide(split.outer, divisor // factor, quotient)
            return part if quotient else self.fuse(part, split.inner)
        if factor % divisor == 0:
            part = self.divide(split.inner, divisor, quotient)
            return self.fuse(split.outer, part) if quotient else part
        raise LayoutError(f"{axis.name} is divided by both {factor} and {divisor}")


def _divisions(tree: Any) -> list[Any]:
    if isinstance(tree, int):
        return []
    if tree[0] == "+":
        return [division for term, _ in tree[1:] for division in _divisions(term)]
    return [*_divisions(tree[1]), tree]


def parse_layout(
    index_map: IndexMap, roots: Sequence[IterVar], pad_value: float | None, scratch_only: bool
) -> Layout:
    """The layout that `index_map` describes. It must place each element exactly once."""
    if index_map.rank != len(roots):
        raise LayoutError(f"the index map must be a function of {len(roots)} indices")
    # Whether i // 8 is cut from i or from i // 4 depends on the divisions met before it.
    divisions = [division for tree in index_map.trees for division in _divisions(tree)]
    for order in (1, -1):
        parser = _Parser(roots)
        for division in sorted(divisions, key=lambda tree: order * tree[2]):
            parser.parse(division)
        axes = [parser.parse(tree) for tree in index_map.trees]
        used = [*axes, *(source for each in parser.relations for source in each.sources)]
        made = [*roots, *(result for each in parser.relations for result in each.results)]
        if len(used) == len(made) and set(used) == set(made):
            relations = tuple(parser.relations)
            return Layout(tuple(roots), relations, tuple(axes), pad_value, scratch_only)
    raise LayoutError("the index map drops or repeats a part of an index")

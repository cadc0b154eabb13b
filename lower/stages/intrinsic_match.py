"""Proving that the loops inside a level compute what a tensor intrinsic declares.

Guarantees, where it does not refuse, that in a whole tile the two apply the same operators to the
same elements, and says where in the stage's storage each of the intrinsic's buffers lies.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from ...ir.arith.affine import affine
from ...ir.arith.analyzer import Analyzer
from ...ir.arith.interval import Interval, relax
from ...ir.buffer import Buffer
from ...ir.definition import Definition, Dimension
from ...ir.dtype import INDEX
from ...ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Load,
    TensorLoad,
    Var,
    index_constant,
    operator_of,
)
from ...ir.operators import cast
from ...ir.sizes import as_extent, size_values
from ...ir.tensor import Tensor
from ...ir.traverse import post_order, substitute, substitute_all
from ...schedule.tensorizing import Tensorization
from .nest import zero_based
from .statements import Writer

_SAME_COMPUTATION = "declare the intrinsic with the stage's own expression, operands in order"


@dataclass(frozen=True, eq=False)
class Window:
    """Element i of an intrinsic's tensor is `buffer[origin + i]`, with i spread over `dimensions`.

    A dimension is None where the tensor is only ever read at one index in it.
    """

    buffer: Buffer
    origin: tuple[Expr, ...]
    dimensions: tuple[int | None, ...]


@dataclass(eq=False)
class _Side:
    """What the tile covers of one axis: `extent` values from `base`."""

    dimension: Dimension
    base: Expr
    extent: Expr


class Match:
    """`spatial` holds outside the reduce loops, and `analyzer` at the level itself."""

    def __init__(
        self,
        writer: Writer,
        request: Tensorization,
        level: int,
        spatial: Analyzer,
        clamped_factors: Sequence[Expr],
    ):
        self.writer, self.nest, self.request, self.level = writer, writer.nest, request, level
        self.intrinsic, self.clamped_factors = request.intrinsic, clamped_factors
        self.analyzer, self.spatial = writer.guards.contexts[level], spatial
        # The intrinsic's sizes, strides, offsets and scalars, in the terms of the stage's loops.
        self.values: dict[Var, Expr] = {}
        self.windows: dict[Tensor, Window] = {}
        # The extents of the tile's spatial and reduce axes.
        self.extents: tuple[list[Expr], list[Expr]] = ([], [])
        self.is_always_partial = False
        self.ranges: dict[Var, Interval] = {}
        self.scalars = {x for var in self.intrinsic.scalar_params for x in (var, var.index)}
        own, its = self.nest.node.definition, self.intrinsic.op.definition
        assert own is not None
        # Whether the stage evaluates its whole expression at each point, and so all loads in it.
        self.is_strict = own.condition is TRUE and not any(
            operator_of(node) == "if_then_else" for node in post_order(own.values)
        )
        self._match_definitions(own, its)

    def refuse(self, reason: str, remedy: str) -> NoReturn:
        action = f"tensorize axis {self.request.axis.name!r} with {self.intrinsic.name!r}"
        self.nest.node.refuse(action, reason, remedy, self.request.location)

    def bind(self, declared: Expr, real: Expr) -> bool:
        """Solve for the variable in `declared` that has no value yet; whether the two are equal."""
        self.values |= size_values([(declared, real)], self.values)
        return self.equal(substitute(as_extent(declared), self.values), real)

    def equal(self, left: Expr, right: Expr) -> bool:
        return left is right or self.analyzer.can_prove(left.equal(right))

    def _varies(self, expr: Expr) -> bool:
        return not expr.variables.isdisjoint(self.ranges)

    # ------------------------------------------------------------------ the tile

    def _sides(self, domain: Sequence[Dimension]) -> list[_Side]:
        nest = self.nest
        known = {loop.axis: loop.position for loop in nest.loops[: self.level]}
        counts: dict[Var, Expr] = {}
        analyzer = self.spatial
        for axis, places in nest.leaves.items():
            if places and min(places) >= self.level:
                count = substitute(nest.extents[axis], nest.values)
                known[axis] = ZERO
                if count is not ONE:
                    known[axis] = var = Var(axis.name)
                    counts[var], analyzer = count, analyzer.with_range(var, ZERO, count)
        inner = {loop.var for loop in nest.loops[self.level :]}
        positions, sides = nest.compose(known)[0], []
        taken: set[Expr] = set()
        for each, start in zip(domain, nest.starts, strict=True):
            start = substitute(start, nest.values)
            form = affine(analyzer.simplify(substitute(positions[each.axis], nest.values)))
            extent: Expr = ONE
            # The inner loops must be the digits of one number, which no other axis shares.
            digits = [(x, n) for x, n in form.terms if not x.variables.isdisjoint(counts)]
            is_box = True
            for atom, step in reversed(digits):
                is_box &= atom in counts and atom not in taken and extent is index_constant(step)
                if is_box and isinstance(atom, Var):
                    taken.add(atom)
                    form, extent = form.without(atom), analyzer.simplify(extent * counts[atom])
            base = start + form.to_expr()
            if not is_box or extent.reads_memory or inner & (base.variables | extent.variables):
                self.refuse(
                    f"the loops inside do not cover a fixed, unbroken run of {each.axis.name!r}",
                    "keep only the inner parts of splits inside, with bounds that are set outside",
                )
            sides.append(_Side(each, base, extent))
        return sides

    def _pair_axes(
        self, sides: Sequence[_Side], declared: Sequence[Dimension], kind: str
    ) -> list[tuple[_Side | None, Dimension]]:
        """The last axes with the intrinsic's, as in TVM; or else those longer than one."""
        spare = len(sides) - len(declared)
        if spare >= 0 and all(side.extent is ONE for side in sides[:spare]):
            pairs = list(zip(sides[spare:], declared, strict=True))
            if not any(side.extent is ONE and not self._fits_one(side, its) for side, its in pairs):
                return list(pairs)
        long = [side for side in sides if side.extent is not ONE]
        if len(long) != sum(each.extent is not ONE for each in declared):
            self._refuse_shape(sides, declared, kind)
        remaining = iter(long)
        return [(None if each.extent is ONE else next(remaining), each) for each in declared]

    def _fits_one(self, side: _Side, its: Dimension) -> bool:
        return not isinstance(its.extent, Const) or its.extent is ONE or self._is_cut(side, its)

    def _is_cut(self, side: _Side, its: Dimension) -> bool:
        """Whether the whole axis is shorter than the factor that was meant to fit the intrinsic."""
        return (
            side.extent is side.dimension.extent
            and any(its.extent is factor for factor in self.clamped_factors)
            and self.analyzer.can_prove(side.extent < its.extent)
        )

    def _refuse_shape(
        self, sides: Sequence[_Side], declared: Sequence[Dimension], kind: str
    ) -> NoReturn:
        own = ", ".join(f"{side.dimension.axis.name}: {side.extent}" for side in sides)
        its = ", ".join(f"{x.axis.name}: {substitute(x.extent, self.values)}" for x in declared)
        self.refuse(
            f"the tile's {kind} extents are ({own}), but the intrinsic's are ({its})",
            "split and reorder until the loops inside have the intrinsic's extents",
        )

    def _match_axes(self, own: Definition, its: Definition) -> dict[Var, Expr]:
        """Give both a variable for each axis of the tile. Returns the stage's axes' values."""
        sides = self._sides(own.domain)
        axes = {side.dimension.var: side.base for side in sides}
        rank, its_rank = len(own.elements), len(its.elements)
        groups = (
            ("spatial", sides[:rank], its.domain[:its_rank]),
            ("reduce", sides[rank:], its.domain[its_rank:]),
        )
        for (kind, group, declared), extents in zip(groups, self.extents, strict=True):
            for side, each in self._pair_axes(group, declared, kind):
                extent = ONE if side is None else side.extent
                if side is not None and self._is_cut(side, each):
                    self.is_always_partial, extent = True, each.extent
                if not self.bind(each.axis.range.extent, extent):
                    self._refuse_shape(group, declared, kind)
                step: Expr = ZERO
                if side is not None and extent is not ONE:
                    step = Var(each.axis.name)
                    self.ranges[step] = zero_based(extent)
                    axes[side.dimension.var] = side.base + step
                    self.analyzer = self.analyzer.with_range(step, ZERO, extent)
                    if kind == "spatial":
                        self.spatial = self.spatial.with_range(step, ZERO, extent)
                self.values[each.var] = substitute(each.start, self.values) + step
                extents.append(extent)
        return axes

    # ------------------------------------------------------------------ the expressions

    def _match_definitions(self, own: Definition, its: Definition) -> None:
        if (own.reducer is None) != (its.reducer is None):
            which = "the stage" if its.reducer is None else "the intrinsic"
            self.refuse(f"only {which} is a reduction", _SAME_COMPUTATION)
        if (dtypes := [x.dtype for x in own.values]) != [x.dtype for x in its.values]:
            given, declared = ", ".join(dtypes), ", ".join(x.dtype for x in its.values)
            reason = f"the stage computes {given}, but the intrinsic computes {declared}"
            self.refuse(reason, _SAME_COMPUTATION)
        axes = self._match_axes(own, its)
        indices = self.writer.resolve(own.write_index, axes)
        for tensor, target in zip(
            self.intrinsic.op.outputs, self.writer.targets(indices), strict=True
        ):
            self._place(tensor, its.write_index, target.load(), self.spatial)
        mine, theirs = [own.condition, *own.values], [its.condition, *its.values]
        reduction = self.intrinsic.op.reduction
        # Whether the intrinsic's body and reset start from the value that the stage does.
        self.starts_alike = True
        if own.reducer is not None and its.reducer is not None and reduction is not None:
            first, second = own.reducer, its.reducer
            folded = second.combine(first.lhs, first.rhs)
            if any(a is not b for a, b in zip(first.result, folded, strict=True)):
                reason = f"the stage reduces by {first.name}, but the intrinsic by {second.name}"
                self.refuse(reason, "use the same reducer in both")
            if reduction.init:
                mine, theirs = [*mine, *own.initial], [*theirs, *its.initial]
            else:
                self.starts_alike = all(
                    a is b for a, b in zip(own.initial, its.initial, strict=True)
                )
        self._match_values(self.writer.resolve(mine, axes), theirs)

    def _match_values(self, own: Sequence[Expr], its: Sequence[Expr]) -> None:
        pending = list(zip(own, its, strict=True))[::-1]
        seen: set[tuple[int, int]] = set()
        while pending:
            left, right = pending.pop()
            if (id(left), id(right)) in seen:
                continue
            seen.add((id(left), id(right)))
            if isinstance(right, TensorLoad) and isinstance(left, Load):
                alike = left.dtype is right.dtype
                if alike:
                    self._place(right.tensor, right.operands, left, self.analyzer)
            elif self._is_leaf(right):
                alike = left.dtype is right.dtype and self._match_leaf(left, right)
            elif alike := _label(left) == _label(right):
                pending += reversed(list(zip(left.operands, right.operands, strict=True)))
            if not alike:
                shown = self.analyzer.simplify(left)
                reason = f"the stage has `{shown}` where the intrinsic has `{right}`"
                if left.dtype is not right.dtype:
                    reason += f" ({left.dtype} and {right.dtype})"
                self.refuse(reason, _SAME_COMPUTATION)

    def _is_leaf(self, node: Expr) -> bool:
        if node.dtype is INDEX and not node.reads_memory:
            return all(var in self.values for var in node.variables & self.scalars) or not (
                node.operands
            )
        return isinstance(node, Var | Const)

    def _match_leaf(self, left: Expr, right: Expr) -> bool:
        if isinstance(right, Var) and right in self.scalars and right not in self.values:
            if self._varies(left) or (left.reads_memory and not self.is_strict):
                return False
            var = next(x for x in self.intrinsic.scalar_params if right is x or right is x.index)
            self.values[var] = cast(left, var.dtype)
            if var.dtype.is_integer:
                self.values[var.index] = cast(left, INDEX)
            return True
        right = substitute(right, self.values)
        if left.dtype is INDEX:
            return self.equal(left, right)
        return left is right or self.analyzer.simplify(left) is self.analyzer.simplify(right)

    def _place(self, tensor: Tensor, given: Sequence[Expr], load: Expr, analyzer: Analyzer) -> None:
        """Find the window in which the intrinsic's `tensor[given]` is the element `load`."""
        element = f"{tensor.name}[{', '.join(map(str, given))}]"
        if not isinstance(load, Load) or load.dtype.lanes > 1:
            self.refuse(f"`{element}` is a vector", "use tensors of scalars")
        own = analyzer.simplify_all(load.indices)
        its = analyzer.simplify_all(substitute_all(given, self.values))

        def window(dimensions: Sequence[int | None]) -> Window | None:
            origin = list(own)
            for place, index in zip(dimensions, its, strict=True):
                if place is not None:
                    origin[place] = analyzer.simplify(own[place] - index)
                elif index is not ZERO:
                    return None
            if any(self._varies(x) or (x.reads_memory and not self.is_strict) for x in origin):
                return None
            return Window(load.buffer, tuple(origin), tuple(dimensions))

        if (known := self.windows.get(tensor)) is not None:
            found = window(known.dimensions) if known.buffer is load.buffer else None
            if found and not all(map(self.equal, found.origin, known.origin)):
                found = None
        else:
            last = [x if x >= 0 else None for x in range(len(own) - len(its), len(own))]
            found = window(last) or window(self._dimensions(own, its, analyzer))
        if found is None:
            self.refuse(
                f"the stage has `{Load(load.buffer, own)}` where the intrinsic has `{element}`, "
                "and no fixed part of that storage makes them the same element",
                "index them alike, or copy the tensor into the intrinsic's layout with cache_read",
            )
        self.windows.setdefault(tensor, found)
        for extent, index in zip(tensor.shape, its, strict=True):
            if isinstance(extent, Var) and extent.index not in self.values:
                high = relax(index, self.ranges, analyzer).high
                if high is not None and tensor.op is not self.intrinsic.op:
                    self.bind(extent, analyzer.simplify(high + ONE))

    def _dimensions(
        self, own: Sequence[Expr], its: Sequence[Expr], analyzer: Analyzer
    ) -> list[int | None]:
        """For each of the intrinsic's indices, a dimension of the storage that moves with it."""
        free, found = list(range(len(own))), list[int | None]()
        for index in its:
            alike = [x for x in free if not self._varies(analyzer.simplify(own[x] - index))]
            found.append(alike[0] if alike and index is not ZERO else None)
            if found[-1] is not None:
                free.remove(alike[0])
        return found


def _label(node: Expr) -> object:
    """Everything about a node but its operands."""
    details = [getattr(node, field, None) for field in ("operator", "name", "kind", "value")]
    return type(node), node.dtype, details, len(node.operands)

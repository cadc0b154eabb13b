"""An axis whose index is divided by a constant, as the two axes that it stands for.

With `i = 3 * outer + inner`, `i // 3` is `outer` and `i % 3` is `inner`. Reads that were irregular
along `i` then have plain strides, as if the user had written the two axes.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ..ir.arith.affine import affine
from ..ir.arith.analyzer import Analyzer
from ..ir.definition import Dimension
from ..ir.dtype import INDEX
from ..ir.expr import ZERO, Const, Expr, Var, index_constant, operator_of
from ..ir.tensor import spatial_axis
from ..ir.traverse import post_order, substitute_all
from .sizes import ceiling
from .views import View

_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")
_LONGEST_PERIOD = 256


def _periods(view: View) -> Iterator[tuple[Dimension, int]]:
    """The spatial axes along which the remainders repeat at least twice, and how soon."""
    definition, periods = view.definition, defaultdict[Var, int](lambda: 1)
    for node in post_order([*definition.values, definition.condition]):
        if operator_of(node) in _DIVISIONS and node.dtype is INDEX and not node.reads_memory:
            dividend, divisor = node.operands
            if isinstance(divisor, Const) and int(divisor) > 1:
                for atom, scale in affine(dividend).terms:
                    if type(atom) is Var:
                        period = int(divisor) // math.gcd(scale, int(divisor))
                        periods[atom] = math.lcm(periods[atom], period)
    for each in definition.elements:
        period = periods.get(each.var, 1)
        if 1 < period <= _LONGEST_PERIOD and 2 * period <= view.extents[each.axis]:
            yield each, period


def split_periods(view: View) -> View | None:
    """The view with each such axis in two, or None if it has none."""
    if view.is_scatter or view.in_scan or not view.is_rectangular:
        return None
    if view.sizes.order(view.tensor) or not (periods := dict(_periods(view))):
        return None
    elements: list[Dimension] = []
    values: dict[Var, Expr] = {}
    splits = {}
    for each in view.definition.elements:
        if (period := periods.get(each)) is None:
            elements.append(each)
            continue
        count = (each.extent + (period - 1)) // period
        if isinstance(each.extent, Const):
            count = index_constant(ceiling(int(each.extent), period))
        for part, extent in (("outer", count), ("inner", index_constant(period))):
            axis = spatial_axis(f"{each.axis.name}.{part}", extent)
            elements.append(Dimension(axis, axis.var.index, ZERO, extent))
        outer, inner = elements[-2:]
        values[each.var] = outer.var * period + inner.var
        splits[each.axis] = (outer.axis, inner.axis, period)
    domain = (*elements, *view.definition.domain[len(view.definition.elements) :])
    analyzer = Analyzer()
    for each in domain:
        analyzer = analyzer.with_range(each.var, each.start, each.start + each.extent)
    definition = replace(view.definition, elements=tuple(elements), domain=domain)
    definition = definition.map(lambda exprs: analyzer.simplify_all(substitute_all(exprs, values)))
    split = View(view.stage, definition, view.sizes)
    split.splits = splits
    return split

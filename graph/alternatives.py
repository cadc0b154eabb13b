"""Stages whose element chooses, by its own position, among formulas that share their work.

A butterfly is one. Computed alone, each element would do the work of all, so such a stage is never
inlined, and the axes that choose are unrolled innermost, where the shared values are made once.
"""

from __future__ import annotations

import math

from ..ir.definition import Definition
from ..ir.expr import Const, TensorLoad, Var, operator_of
from ..ir.traverse import memory_nodes

_MOST_ALTERNATIVES = 32
_FEWEST_ALTERNATIVES = 4


def choosing_axes(definition: Definition) -> dict[Var, int]:
    """The short axes that select the value and move no read, with their extents."""
    value = definition.values[0]
    if definition.reducer is not None or operator_of(value) != "select":
        return {}
    extents = {x.var: int(x.extent) for x in definition.elements if isinstance(x.extent, Const)}
    loads = [node for node in memory_nodes(definition.values) if isinstance(node, TensorLoad)]
    moving = {var for load in loads for var in load.variables}
    choosing: dict[Var, int] = {}
    while operator_of(value) == "select":
        condition, value, _ = value.operands
        if condition.reads_memory or not condition.variables <= extents.keys() - moving:
            break
        choosing |= {var: extents[var] for var in condition.variables}
    count = math.prod(choosing.values())
    return choosing if moving and _FEWEST_ALTERNATIVES <= count <= _MOST_ALTERNATIVES else {}

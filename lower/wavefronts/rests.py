"""The rows of a loop's state that none of its steps replaces."""

from __future__ import annotations

from collections.abc import Mapping

from ...ir.expr import ZERO, Expr, Var
from ...ir.statement import For, If, Origin, Statement
from ...ir.tensor import Tensor
from ..stages.storage import Storage, resolve, write
from .tables import Rest


def rest_loops(rest: Rest, storages: Mapping[Tensor, Storage], origin: Origin) -> Statement:
    elements = rest.definition.elements
    variables = [Var(each.var.name) for each in elements]
    values: dict[Var, Expr] = {x.var: var for x, var in zip(elements, variables, strict=True)}
    where, value = resolve([rest.where, *rest.definition.values], values, storages)
    body: Statement = If(where, write([storages[rest.tensor].element(variables)], [value]))
    for each, var in zip(reversed(elements), reversed(variables), strict=True):
        body = For(var, ZERO, each.extent, body, origin=origin)
    return body

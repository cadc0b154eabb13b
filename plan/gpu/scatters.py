"""Scatters: a thread for each point that can be updated independently, or atomically."""

from __future__ import annotations

from ...graph.context import Context
from ...graph.views import View
from ...ir.tensor import IterVar
from ..loops import axes_of, order
from .threads import block_size, flattened, spread


def schedule_scatter(context: Context, view: View) -> None:
    first, *others = view.definition.values
    is_atomic = (
        not others and view.may_reassociate and context.target.has_atomic_updates(first.dtype)
    )
    kinds = (IterVar.DataPar, IterVar.CommReduce) if is_atomic else (IterVar.DataPar,)
    axes = axes_of(view, [each.axis for each in view.definition.domain])
    shared = [axis for axis in axes if axis.root.iter_type in kinds and view.is_rectangular]
    order(view.stage, [*shared, *(axis for axis in axes if axis not in shared)])
    spread(view.stage, flattened(view.stage, shared), block_size(context, view))

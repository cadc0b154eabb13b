"""The loops of a skewed scan: over blocks of steps, then over bands, then over a block's steps."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from ...ir.definition import Dimension
from ...ir.expr import ZERO, Expr, Var, index_constant
from ...ir.indexing import to_index
from ...ir.operation import ComputeOp, ScanOp
from ...ir.operators import binary
from ...ir.tensor import IterVar, Tensor
from ...schedule.relations import ceiling_quotient, split_axis
from ...schedule.skewing import Skew
from .graph import Node
from .nest import Nest


def add_band_loops(scan: Node, skew: Skew | None, is_cut: bool) -> Skew:
    """`is_cut` says whether the scan is attached for only a part of dimension 1."""
    stage, definition, bands = scan.stage, scan.definition, scan.stage.loops.bands
    assert bands is not None and definition is not None
    if skew is None:
        reason = "a step reads positions along dimension 1 that are no fixed distance from its own"
        assert isinstance(stage.op, ScanOp)
        if stage.op.dimension or not all(isinstance(x, ComputeOp) for x in stage.op.cell):
            reason = "only a scan along axis 0 whose step is made of computes can"
        scan.refuse("be skewed", reason, "leave out skew", bands.location)
    if stage.relations or stage.loops.kinds or is_cut:
        reason = "compute_at tiles dimension 1" if is_cut else "its loop over time is scheduled"
        scan.refuse("be skewed", f"{reason} already", "use one or the other", bands.location)
    (time,) = definition.domain
    split = split_axis(time.axis, index_constant(bands.steps))
    band = IterVar(None, Var("band", time.axis.dtype), IterVar.Ordered)
    rows = reduce(partial(binary, "max"), (to_index(each.shape[1]) for each in scan.outputs))
    last = binary("min", time.extent, index_constant(bands.steps)) - 1
    count = ceiling_quotient(
        rows + last * skew.slope + max(skew.lags.values()), index_constant(bands.rows)
    )
    scan.definition = replace(
        definition, domain=(time, Dimension(band, band.var.index, ZERO, count))
    )
    scan.stage = replace(stage, relations=(split,), leaf_iter_vars=(split.outer, band, split.inner))
    for node in scan.attached:
        node.level += 2
    return skew


def band_of(time: Nest, skew: Skew, update: Tensor) -> tuple[Expr, Expr]:
    """The first row that an update computes inside the scan's loops, and how many."""
    (_, band, step), bands = time.loops, time.stage.loops.bands
    assert bands is not None
    start = band.position * bands.rows - step.position * skew.slope - skew.lags[update]
    return start, index_constant(bands.rows)


def needed_by_bands(node: Node, place: int, time: Nest, skew: Skew) -> tuple[Expr, Expr]:
    """The range along dimension `place` of a stage of the step that the updates' bands read."""
    starts, stops = [], []
    for update, step in skew.reads.items():
        if (reach := step.needs.get(node.outputs[0])) and (offsets := reach[place]):
            start, rows = band_of(time, skew, update)
            starts.append(start + offsets.low)
            stops.append(start + rows + offsets.high)
    return reduce(partial(binary, "min"), starts), reduce(partial(binary, "max"), stops)

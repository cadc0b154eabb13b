"""The order in which each intermediate's dimensions are stored.

Vectors run along the innermost dimension, so a stage is fastest if that is the same axis in what
it reads and in what it writes. One sweep from the outputs finds what each choice would cost the
readers; one from the inputs then gives each stage the choice that is cheapest in all. Between
convolutions this mostly puts the channels innermost, and pads, pools and sums follow. Arguments
keep their order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from ..ir.expr import Expr
from ..ir.operation import topological_order
from ..ir.tensor import IterVar, Tensor
from ..schedule.stage import Stage
from .context import Context
from .dataflow import epilogue_of
from .sizes import lane_use
from .views import Access, View, loads_of

# Cycles for each element that is read other than in order.
_SHUFFLED, _TRANSPOSED, _GATHERED = 0.15, 0.5, 1.0
# Cycles for each vector operation of a tile whose operand lies all in one set of the cache.
_CROWDED = 0.2
# What a new order must save for each element, so that a tie keeps the order that was written.
_LEAST_GAIN = 0.05
_DOUBT = 1.08
# An operand that is read this many times over is worth a copy in its reader's order.
_LEAST_REUSE = 8

Costs = dict[IterVar, float]  # for each axis that could be innermost
# A stage's cycles at its best, for each axis along which its lanes could run.
Prices = Callable[[View], Costs]


def choose_layouts(
    context: Context,
    views: Mapping[Stage, View],
    readers: Mapping[Stage, Sequence[Stage]],
    prices: Prices,
) -> None:
    """Note the orders in the context's sizes, after which `views` and `readers` are out of date."""
    contractions = {view for view in views.values() if view.is_contraction and not view.in_scan}
    burdens: dict[View, Costs] = {}
    for view in reversed(list(views.values())):
        own = [views.get(reader) for reader in readers[view.stage]]
        known = [each for each in own if each is not None]
        if len(known) == len(own) and (options := _options(context, view, known)):
            costs = {
                axis: sum(
                    _contraction_burden(context, view, axis, reader, prices)
                    if reader in contractions
                    else _burden(view, axis, reader, burdens.get(reader, {}))
                    for reader in known
                )
                for axis in options
            }
            burdens[view] = {axis: cost - min(costs.values()) for axis, cost in costs.items()}
    settled: set[View] = set()
    for view in views.values():
        if view in settled:
            continue
        epilogue = epilogue_of(view, readers[view.stage], views) if view in contractions else None
        if epilogue is not None and epilogue.stage.origin_op in context.sizes.orders:
            # An earlier contraction has it, as in silu(x @ a) * (x @ b), and has fixed its order.
            if view in burdens:
                burdens[view] = _burdens_of_fixed_reader(view, burdens[view], epilogue)
            epilogue = None
        if epilogue is not None:
            settled.add(epilogue)
        if view not in burdens or (epilogue is not None and epilogue not in burdens):
            continue
        if view in contractions:
            _lay_out_contraction(context, view, epilogue, burdens[view], prices)
        else:
            _lay_out_map(context, view, burdens[view])


def apply_layouts(context: Context) -> None:
    """Store each stage in the order that was noted for it."""
    written = set(topological_order(context.schedule.outputs))
    for op, order in context.sizes.orders.items():
        # Nobody can ask for a stage that the planner made, so its layout holds everywhere.
        context.schedule[op].transform_layout(_permutation(order), scratch_only=op in written)


def _permutation(order: Sequence[int]) -> Callable[..., list[Expr]]:
    return lambda *indices: [indices[place] for place in order]


def _store_in_order(context: Context, stage: Stage, order: Sequence[int]) -> None:
    if list(order) != sorted(order):
        context.sizes.orders[stage.origin_op] = order


def _current(view: View) -> View:
    """The view under the orders chosen so far."""
    return View(view.stage, view.definition, view.sizes)


def _options(context: Context, view: View, readers: Sequence[View]) -> list[IterVar]:
    """The innermost axis and those that could take its place, or nothing if there is no choice."""
    stage, lanes = view.stage, context.lanes(view)
    if (
        stage.is_output
        or stage.relations
        or any(x.in_scan or x.is_scatter for x in (view, *readers))
    ):
        return []
    if stage.origin_op in context.constants or stage in context.in_blocks:
        return []
    axes = [axis for axis in reversed(view.spatial) if view.extents[axis] > 1]
    others = [axis for axis in axes[1:] if lane_use(view.extents[axis], lanes) >= 0.75]
    return [axes[0], *others] if others else []


def _elements(view: View) -> int:
    return math.prod(view.extents[axis] for axis in view.spatial)


def _innermost(view: View) -> IterVar | None:
    return next((x for x in reversed(view.spatial) if view.extents[x] > 1), None)


def _steps(view: View, axis: IterVar, reader: View) -> list[dict[IterVar, int]]:
    """For each read of `view`, how far the reader's axes move it along `axis`."""
    place, definition = view.spatial.index(axis), reader.definition
    loads = loads_of([*definition.values, definition.condition])
    found = (reader.strides(x.operands[place]) for x in loads if x.tensor.op is view.tensor.op)
    # An irregular step, such as that of x // 2, costs about as much as a stride of 2.
    return [{x: abs(step or 2) for x, step in each.items() if step != 0} for each in found]


def _contraction_burden(
    context: Context, view: View, axis: IterVar, reader: View, prices: Prices
) -> float:
    """A contraction packs or broadcasts from any order, though best along its innermost sum."""
    if axis is _innermost(view):
        return 0.0
    last, worst = [x for x in reader.reduce if reader.extents[x] > 1][-1], 0.0
    for steps in _steps(view, axis, reader):
        cost = (_SHUFFLED if last in steps else _TRANSPOSED if steps else _GATHERED) * _elements(
            view
        )
        if last not in steps:
            # Each tap of its window is on a line of its own, and rows a power of two apart crowd
            # into few sets of the cache.
            way = context.target.cache_bytes[0] // 8
            crowding = math.gcd(view.extents[axis] * view.itemsize, way) / way
            cost += _CROWDED * crowding * reader.points / context.lanes(reader)
        worst = max(worst, cost)
    if any(read.tensor.op in context.constants for read in reader.reads):
        return worst
    # With no weights that are packed ahead, its lanes may have nowhere else to run.
    orders, before = context.sizes.orders, min(prices(reader).values(), default=0)
    orders[view.tensor.op] = _with_last(len(view.spatial), view.spatial.index(axis))
    after = min(prices(_current(reader)).values(), default=0)
    del orders[view.tensor.op]
    return max(worst, after - before)


def _burden(view: View, axis: IterVar, reader: View, later: Costs) -> float:
    """What a reader, and those after it, pay if `view` is stored with `axis` innermost."""
    innermost, worst = _innermost(reader), 0.0
    as_written = later.get(innermost, 0.0) if innermost is not None else 0.0
    for steps in _steps(view, axis, reader):
        spatial = [x for x in steps if x in reader.spatial and steps[x] <= 4]
        if not spatial:
            cost = as_written + _GATHERED * reader.points * (1 not in steps.values())
        else:
            own = min(spatial, key=steps.__getitem__)
            across = as_written + _TRANSPOSED * reader.points * (own is not innermost)
            along = later.get(own, math.inf) + _SHUFFLED * reader.points * (steps[own] > 1)
            cost = min(across, along)
            # No loop order suits a reduction whose large operands run along different axes.
            large = (x for x in reader.reads if not _is_reused(reader, x))
            others = (x for x in large if x.tensor.op is not view.tensor.op)
            if any(x.uses(own) and any(map(x.is_contiguous, reader.reduce)) for x in others):
                cost += _GATHERED * reader.points * (axis is not _innermost(view))
        worst = max(worst, cost)
    return worst


def _burdens_of_fixed_reader(view: View, axes: Iterable[IterVar], reader: View) -> Costs:
    """For a reader of the same shape, which reads each element at its own position."""
    innermost = _innermost(_current(reader))
    own = dict(zip(view.spatial, reader.spatial, strict=True))
    return {axis: _TRANSPOSED * reader.points * (own[axis] is not innermost) for axis in axes}


def _is_reused(view: View, read: Access) -> bool:
    return math.prod(view.sizes.shape(read.tensor)) * _LEAST_REUSE <= view.points


def _is_worth_a_copy(view: View, read: Access, axis: IterVar) -> bool:
    """Such as the weights of a depthwise convolution, once its channels are innermost."""
    return (
        abs(read.strides.get(axis) or 0) > 1
        and _is_reused(view, read)
        and read.tensor in set(view.stage.op.input_tensors)
    )


def _reading_cycles(view: View, reads: Iterable[Access], axis: IterVar) -> float:
    """What a stage loses on those reads when its vectors run along `axis`."""
    strides = [read.strides.get(axis, 0) for read in reads]
    return view.points * sum(
        _GATHERED if x is None else _TRANSPOSED if abs(x) > 4 else _SHUFFLED * (abs(x) > 1)
        for x in strides
    )


def _cheapest(context: Context, view: View, costs: Costs) -> IterVar | None:
    """None for the order that was written, whose axis comes first in `costs`."""
    written = next(iter(costs))
    costs = costs | {written: costs[written] - _LEAST_GAIN * _elements(view)}
    ranked = sorted(costs, key=costs.__getitem__)
    close = [x for x in ranked if costs[x] - costs[ranked[0]] < _TRANSPOSED * view.points]
    best, *others = map(view.spatial.index, close)
    axis = view.spatial[context.pick(view.stage, "innermost", best, others)]
    return None if axis is written else axis


def _with_last(rank: int, place: int) -> list[int]:
    return [*(each for each in range(rank) if each != place), place]


def _lay_out_map(context: Context, view: View, burdens: Costs) -> None:
    view, costs, copied = _current(view), {}, {}
    for axis, burden in burdens.items():
        is_new = axis is not _innermost(view)
        copied[axis] = [x for x in view.reads if is_new and _is_worth_a_copy(view, x, axis)]
        direct = [read for read in view.reads if read not in copied[axis]]
        copying = sum(math.prod(view.sizes.shape(read.tensor)) for read in copied[axis])
        costs[axis] = burden + _reading_cycles(view, direct, axis) + _TRANSPOSED * copying
    if (chosen := _cheapest(context, view, costs)) is not None:
        order = _with_last(len(view.spatial), view.spatial.index(chosen))
        _store_in_order(context, view.stage, order)
        for tensor in dict.fromkeys(read.tensor for read in copied[chosen]):
            _read_through_copy(context, view, tensor, chosen)


def _read_through_copy(context: Context, view: View, tensor: Tensor, axis: IterVar) -> None:
    loads = [x for x in loads_of(view.definition.values) if x.tensor is tensor]
    indices = loads[0].operands if loads else ()
    places = [n for n, index in enumerate(indices) if view.strides(index).get(axis) == 1]
    if len(places) == 1:
        schedule = context.schedule
        copy = schedule[schedule.cache_read(tensor, "global", [view.stage.origin_op])]
        _store_in_order(context, copy, _with_last(tensor.ndim, places[0]))
        if tensor.op in context.constants:
            context.constants = {*context.constants, copy.origin_op}


def _lay_out_contraction(
    context: Context, view: View, epilogue: View | None, burdens: Costs, prices: Prices
) -> None:
    """An epilogue is stored in its place, so they take the same order."""
    orders, op, rank = context.sizes.orders, view.stage.origin_op, len(view.spatial)
    as_written, written = prices(context.view_of(view.stage)), next(iter(burdens))
    if (best := min(as_written, key=as_written.__getitem__, default=None)) is None:
        return
    costs = {written: as_written[best]}
    for axis in (each for each in burdens if each is not written):
        orders[op] = _with_last(rank, view.spatial.index(axis))
        # Tiles along different axes are not known well enough to trust a small difference.
        doubt = 1 if axis is best else _DOUBT
        costs[axis] = doubt * prices(_current(view)).get(axis, math.inf)
        del orders[op]
    for axis in costs:
        costs[axis] += burdens[axis]
        if epilogue is not None:
            own, last = epilogue.spatial[view.spatial.index(axis)], _current(epilogue)
            others = [read for read in last.reads if read.tensor.op is not op]
            costs[axis] += _reading_cycles(last, others, own)
    if (chosen := _cheapest(context, view, costs)) is not None:
        for each in [view] if epilogue is None else [view, epilogue]:
            _store_in_order(context, each.stage, _with_last(rank, view.spatial.index(chosen)))

"""One form for the spellings of a reduction, before anything is planned.

Requires a schedule on which no loop primitive has been called. Afterwards a reduction's bounds are
fixed ranges and a condition on its indices, unless they depend on data or move in steps; it reads
the operands of a broadcast itself; it leaves out the elements that nothing reads; and siblings are
one tuple reduction, of whose results the original stages are copies. `mirror_symmetric` then halves
the symmetric ones. No value changes, and every step is recorded in the trace.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from math import prod

from ..ir.arith.affine import affine
from ..ir.arith.analyzer import Analyzer
from ..ir.definition import Definition
from ..ir.dtype import INDEX
from ..ir.expr import ONE, TRUE, Const, Expr, TensorLoad, Var, operator_of
from ..ir.operation import ComputeOp, Operation, ScanOp, ScatterOp
from ..ir.traverse import memory_nodes, post_order, substitute
from ..schedule import absorption, domains, siblings, symmetry
from ..schedule.demand import find_demands
from ..schedule.reassociation import is_plain
from ..schedule.rewriting import are_same
from ..schedule.schedule import Schedule
from ..schedule.stage import Stage
from .alternatives import choosing_axes

# From this width, a register tile gains more from sharing its loads than it loses at a band's ends.
_WIDE_BAND = 16
# Accumulators of one merged reduction: each needs several registers to hide its latency.
_MOST_SIBLINGS = 6
# Reads of elementwise stages that are followed in search of what two reductions share.
_MOST_EXPANSIONS = 16
# An extent that changes by this much from one element to the next is that of a block.
_LEAST_STEP = 16
# An element's operations times the bytes of their lanes, from which half of them cost far more
# than a transposed copy does.
_LEAST_MIRRORED_WORK = 2048
# In a narrower matrix, most register tiles lie on the diagonal.
_NARROWEST_MIRRORED = 128
# The triangle is a second tensor of the same size.
_MOST_MIRRORED_BYTES = 64 << 20
_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")


def canonicalize(schedule: Schedule) -> None:
    """Rewrite the reductions and scatters of a fresh schedule into their canonical forms."""
    reductions = [
        stage
        for stage in schedule.stages
        if isinstance(stage.op, ComputeOp) and stage.op.reduction is not None
        if not stage.loops.carries
    ]
    stepped = {stage for stage in reductions if _moves_in_steps(stage.op)}
    for stage in reductions:
        if stage not in stepped:
            _make_rectangular(schedule, stage)
    _absorb_broadcasts(schedule, [stage for stage in reductions if len(stage.op.axis) > 1])
    bounded = _feeding(schedule, stepped)
    # An index condition relates two axes, so a vector has no demand.
    scratch = [x for x in reductions if len(x.op.axis) > 1 and not (x.is_output or x in bounded)]
    demands = find_demands(schedule, scratch) if scratch else {}
    if partly_read := [stage.origin_op.output(0) for stage in scratch if stage in demands]:
        schedule.skip_unread(partly_read)
    for group in _sibling_groups(schedule):
        schedule.merge_reductions([stage.origin_op.output(0) for stage in group])


def _moves_in_steps(op: Operation) -> bool:
    """Whether a range is cut to blocks or groups, as in blocked attention or an adaptive pool.

    It is then rectangular within each step already, or far shorter than the box around it.
    """
    assert isinstance(op, ComputeOp)
    axes = {each.var for each in op.definition.domain}
    dimensions = domains.reduce_dimensions(op.definition)
    extents = [Analyzer().simplify(each.extent) for each in dimensions if each.extent.variables]
    for node in post_order(extents):
        if node.dtype is INDEX and not axes.isdisjoint(node.variables):
            is_steep = any(abs(affine(node).coefficient(var)) >= _LEAST_STEP for var in axes)
            if is_steep or operator_of(node) in _DIVISIONS:
                return True
    return False


def _feeding(schedule: Schedule, stages: Collection[Stage]) -> set[Stage]:
    """`stages`, and what they read through elementwise stages. Attached to one of them, such a
    producer is bounded by its range, and a condition would only add guards."""
    found = set(stages)
    for stage in reversed(schedule.stages) if stages else ():
        if stage in stages or (stage in found and not stage.op.reduce_axis):
            found.update(schedule[tensor] for tensor in stage.op.input_tensors)
    return found


def mirror_symmetric(schedule: Schedule) -> None:
    """Compute only one triangle of each symmetric reduction that is deep and large enough."""
    for stage in list(schedule.stages):
        op = stage.op
        if not isinstance(op, ComputeOp) or op.reduction is None or not _repays_mirror(op):
            continue
        for first, second in symmetry.symmetric_axes(op.definition):
            side = op.definition.elements[first].extent
            is_wide = isinstance(side, Const) and side.value >= _NARROWEST_MIRRORED
            if is_wide and stage not in siblings.scan_states(schedule):
                schedule.mirror(stage.origin_op.output(0), first, second)
                break


def _repays_mirror(op: ComputeOp) -> bool:
    definition = op.definition
    sizes = [int(each.extent) for each in definition.domain if isinstance(each.extent, Const)]
    rank = len(definition.elements)
    if rank < 2 or len(sizes) < len(definition.domain) or definition.condition is not TRUE:
        return False
    if prod(sizes[:rank]) * sum(x.dtype.itemsize for x in op.outputs) > _MOST_MIRRORED_BYTES:
        return False
    nodes = memory_nodes(definition.values)
    loads = [node for node in nodes if isinstance(node, TensorLoad)]
    itemsize = min((load.dtype.itemsize for load in loads), default=0)
    operations = sum(operator_of(node) not in (None, "cast") for node in nodes)
    return prod(sizes[rank:]) * operations * itemsize >= _LEAST_MIRRORED_WORK


def _absorb_broadcasts(schedule: Schedule, reductions: Sequence[Stage]) -> None:
    """Write `sum(A[:, None, :] * B[None, :, :], 2)` as the product of matrices that it is."""
    readers: dict[Stage, set[Stage]] = defaultdict(set)
    for stage in schedule.stages if reductions else ():
        for tensor in stage.op.input_tensors:
            readers[schedule[tensor]].add(stage)
    for stage in reductions:
        for producer in _broadcast_chain(stage, readers):
            schedule.absorb(stage.origin_op.output(0), producer.origin_op.output(0))


def _broadcast_chain(stage: Stage, readers: Mapping[Stage, set[Stage]]) -> list[Stage]:
    """The stages that hold a value for each of a reduction's points and serve it alone, if what
    they read in the end are operands that its results share."""
    op = stage.op
    assert isinstance(op, ComputeOp)
    axes = {each.var for each in op.definition.domain if each.extent is not ONE}
    values: Sequence[Expr] = op.definition.values
    chain: list[Stage] = []
    while len(chain) < _MOST_EXPANSIONS:
        loads = [node for node in memory_nodes(values) if isinstance(node, TensorLoad)]
        whole = [load for load in loads if axes <= load.variables]
        if not whole:
            return chain if len(loads) > 1 else []
        producer = max((stage.schedule[x.tensor] for x in whole), key=stage.schedule.stages.index)
        source, reads = producer.op, absorption.reads_of(values, producer.origin_op)
        if not isinstance(source, ComputeOp) or source.reduction is not None or len(reads) > 1:
            break
        is_private = not producer.is_output and readers[producer] <= {stage, *chain}
        is_read_once = all(isinstance(index, Var | Const) for index in reads[0].operands)
        if not (
            is_private and is_read_once and absorption.is_inside(reads[0], op, source.definition)
        ):
            break
        if choosing_axes(source.definition):  # such a stage is never inlined
            break
        chain.append(producer)
        values = absorption.with_values_of(values, producer)
    return []


def _make_rectangular(schedule: Schedule, stage: Stage) -> None:
    op = stage.op
    assert isinstance(op, ComputeOp)
    definition = domains.with_terms_as_conditions(op.definition)
    dimensions = domains.reduce_dimensions(definition)
    is_varying = any(domains.has_varying_bounds(each, definition) for each in dimensions)
    if not is_varying and definition.condition is TRUE:
        return
    bands = {x.var: band for x in dimensions if (band := domains.find_band(x, definition))}
    follows_bands = bool(bands) and not _prefers_box(definition, bands)
    if (result := domains.rectangular(op, follows_bands)) is None:
        return
    if not are_same(result.definition.expressions(), op.definition.expressions()):
        schedule.rectangularize(stage.origin_op.output(0), bands=follows_bands)


def _prefers_box(definition: Definition, bands: Mapping[Var, domains.Band]) -> bool:
    """Whether it is a product with a wide band matrix, whose rows share reads of the other operand.

    In `B[k, j]` with k near i, counting k from the band's start would make each row read its own.
    """
    spatial = {each.var for each in definition.elements}
    loads = [x for x in memory_nodes(definition.values) if isinstance(x, TensorLoad)]
    for var, (start, width) in bands.items():
        is_wide = not isinstance(width, Const) or width.value >= _WIDE_BAND
        is_diagonal = all(abs(scale) == 1 for scale in affine(start).coefficients.values())
        others = [x.variables & spatial for x in loads if var in x.variables]
        is_shared = any(used and used.isdisjoint(start.variables) for used in others)
        if is_wide and is_diagonal and is_shared and len(others) > 1:
            return True
    return False


def _sibling_groups(schedule: Schedule) -> Iterator[list[Stage]]:
    """Stages to merge. Those of one group have equally many folds before them on their longest
    paths, so none depends on another, and no two groups depend on each other."""
    depths: dict[Stage | None, int] = {}
    alike: dict[Hashable, list[Stage]] = defaultdict(list)
    for stage in schedule.stages:
        op = stage.op
        inputs = (depths.get(schedule.stage_map.get(x.op), 0) for x in op.input_tensors)
        folds = isinstance(op, ScatterOp) or bool(op.reduce_axis)
        depths[stage] = max(inputs, default=0) + folds
        if not folds or stage.loops.carries or not isinstance(op, ComputeOp | ScatterOp):
            continue
        # With any other reducer, the merged one could not be reordered as its parts can.
        if (reducer := op.definition.reducer) is None or is_plain(reducer):
            shape = tuple(id(each.extent) for each in op.definition.elements)
            alike[depths[stage], shape, len(op.definition.domain)].append(stage)
    candidates = [stages for stages in alike.values() if len(stages) > 1]
    if not candidates:
        return
    scans = siblings.scan_states(schedule)
    # These are stored straight into a scan's result, so their copies could not be inlined.
    parts = {x.op for s in schedule.stages if isinstance(s.op, ScanOp) for x in s.op.input_tensors}
    for stages in candidates:
        yield from _sharing([each for each in stages if each.origin_op not in parts], scans)


def _sharing(
    stages: Sequence[Stage], scans: Mapping[Stage, frozenset[Operation]]
) -> Iterator[list[Stage]]:
    """The groups of stages over one domain that are linked by values which they have in common."""
    variables: list[Var] = []
    alive: list[object] = []  # keeps the ids in the keys valid
    owners: dict[Hashable, list[Stage]] = {}
    groups: list[list[Stage]] = []
    for stage in stages:
        op = stage.op
        assert isinstance(op, ComputeOp | ScatterOp)
        count = len(siblings.dimensions_of(op.definition))
        variables += [Var("axis") for _ in range(len(variables), count)]
        definition = siblings.renamed(op.definition, variables)
        own = dict(zip(siblings.dimensions_of(op.definition), variables, strict=False))
        moving = {
            var
            for each, var in own.items()
            if any(each.var is x.var for x in op.definition.domain)
            and not (isinstance(each.extent, Const) and each.extent.value == 1)
        }
        values = list(_values_of_each_point(definition, moving))
        alive += [definition, values]
        domain = siblings.domain_key(op, definition), scans.get(stage)
        keys = [(domain, id(value)) for value in values]
        group: list[Stage] = [stage]
        for other in (owners[key] for key in keys if key in owners):
            fits = sum(each.op.num_outputs for each in (*group, *other)) <= _MOST_SIBLINGS
            if other is not group and other and fits:
                group[:0] = other
                other.clear()
                owners.update({key: group for key, owner in owners.items() if owner is other})
        owners.update(dict.fromkeys(keys, group))
        groups.append(group)
    return (group for group in groups if len(group) > 1)


def _values_of_each_point(definition: Definition, moving: set[Var]) -> Iterator[Expr]:
    """What is read or computed from memory that changes along every axis.

    Only sharing such a value saves much. The operand that the projections to queries, keys and
    values have in common is not one: each reuses it across its own register tile.
    """
    pending = [*definition.values, *definition.write_index, definition.condition]
    expansions = 0
    while pending:
        nodes = [node for node in memory_nodes(pending) if moving <= node.variables]
        yield from nodes
        pending = []
        for node in nodes:
            if not isinstance(node, TensorLoad) or expansions >= _MOST_EXPANSIONS:
                continue
            if isinstance(op := node.tensor.op, ComputeOp) and op.reduction is None:
                expansions += 1
                indices = zip(op.definition.elements, node.operands, strict=True)
                value = op.definition.values[node.tensor.value_index]
                pending.append(substitute(value, {each.var: index for each, index in indices}))

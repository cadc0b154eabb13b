"""Which stages to inline: those that cost less to compute again than to store and load."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from ..ir.arith.affine import affine
from ..ir.arith.analyzer import Analyzer
from ..ir.definition import Definition
from ..ir.expr import Const, Expr, TensorLoad, Var, operator_of
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp, IterateOp, Operation, PlaceholderOp, ScatterOp
from ..ir.traverse import post_order, substitute_all
from ..schedule.independence import carried
from ..schedule.inlining import inlinable_stages
from ..schedule.stage import Stage
from .alternatives import choosing_axes
from .context import Context
from .views import loads_of, operation_count

# Instructions that a round trip through memory is worth, for each element.
_COST_OF_STORING = 6
# The same for a large tensor, if inlining it leaves a single pass whose arithmetic memory hides.
_COST_OF_A_SECOND_PASS = 12
# Up to this many positions of short axes are unrolled, and share what does not vary with them.
_MOST_SHARED = 16
_MOST_CHANNELS = 4
_LARGEST_WINDOW = 64
_LARGEST_MASKED_WINDOW = 9
_LONG_ROW_BYTES = 1024
# Instructions that a gathered vector is worth.
_GATHER = 20
# A GPU has far more arithmetic for each byte, and a stored stage is another launch.
_COST_ON_A_GPU = 64
# A reader's expression stops growing here, to keep its registers and its compile time in hand.
_LARGEST_EXPRESSION = 1_500
_MOST_DISTINCT_READS = 32

# The stage that will hold a read, and the indices there.
Use = tuple[Stage, Sequence[Expr]]


def inline_stages(context: Context) -> None:
    """Readers first, so that each stage knows every element that is asked of it, and by whom."""
    schedule, sizes = context.schedule, context.sizes
    candidates = set(inlinable_stages(schedule)) - context.stored
    reads: dict[Operation, dict[tuple[int, ...], Use]] = defaultdict(dict)
    points: dict[Stage, int] = {}
    idle: set[Stage] = set()
    weight: dict[Stage, int] = defaultdict(int)

    def note(host: Stage, load: TensorLoad, indices: Sequence[Expr]) -> None:
        indices = [affine(index).to_expr() for index in indices]
        reads[load.tensor.op][id(host), *map(id, indices)] = (host, indices)

    for stage in reversed(schedule.stages):
        if isinstance(stage.op, IterateOp) and stage.loops.blocks:
            # Each block can work out its own first state.
            points[stage] = math.prod(
                map(sizes.estimate, map(to_index, stage.op.output(0).shape))
            ) * context.repeats(stage)
            for init in (stage.op.init[place] for place in carried(stage.op)):
                position = [Var("position") for _ in init.shape]
                note(stage, TensorLoad(init, position), position)
                if _serves_only(schedule[init], stage):
                    candidates.add(schedule[init])
        elif isinstance(stage.op, IterateOp) and context.loops_around(stage):
            # A blank that was stored outside would have to be copied at each start.
            blanks = (schedule[x] for x in stage.op.init if not x.op.input_tensors)
            candidates.update(each for each in blanks if _serves_only(each, stage))
        if not isinstance(op := stage.op, ComputeOp | ScatterOp):
            continue
        definition, uses = op.definition, list(reads[stage.origin_op].values())
        extents = list(sizes.extents(definition, False).values())
        extents = extents[:-1] if stage.loops.carries else extents  # one new term for each element
        points[stage] = math.prod(extents) * context.repeats(stage)
        nodes, loads = len(post_order(definition.values)), loads_of(definition.expressions())
        fits = len(uses) <= _MOST_DISTINCT_READS and all(
            weight[host] + nodes * len(uses) <= _LARGEST_EXPRESSION for host, _ in uses
        )
        if stage in context.unread or any(sizes.is_empty(x.extent) for x in definition.elements):
            idle.add(stage)
        busy = [use for use in uses if use[0] not in idle or stage in idle]
        evaluations = sum(points[x[0]] / _sharing(context, *x) for x in busy) / points[stage]
        precomputed = stage.origin_op in context.constants and any(
            host.origin_op not in context.constants for host, _ in uses
        )
        if (
            stage in candidates
            and fits
            and not choosing_axes(definition)
            and not _is_gathered_transposition(definition, uses, evaluations)
            and _pays(context, stage, uses, evaluations, precomputed)
        ):
            stage.compute_inline()
            context.inliner.definitions.update(dict.fromkeys(stage.origin_op.outputs, definition))
            for host, indices in uses:
                weight[host] += nodes
                values = {each.var: x for each, x in zip(definition.elements, indices, strict=True)}
                for load in loads:
                    note(host, load, substitute_all(load.operands, values))
        else:
            for load in loads:
                note(stage, load, load.operands)


def _serves_only(init: Stage, loop: Stage) -> bool:
    """Whether it is elementwise, and no other stage needs it in memory."""
    readers = (each for each in init.schedule.readers_of(init) if each is not loop)
    is_elementwise = isinstance(init.op, ComputeOp) and init.op.reduction is None
    return (
        is_elementwise and not init.is_output and all(isinstance(x.op, ComputeOp) for x in readers)
    )


def _sharing(context: Context, host: Stage, indices: Sequence[Expr]) -> int:
    """How many of a reader's elements can share one evaluation, as the channels of a pixel do."""
    if context.target.is_gpu or not isinstance(host.op, ComputeOp):
        return 1
    used = {var for index in indices for var in index.variables}
    others = [x.extent for x in host.op.definition.elements if x.var not in used]
    copies = math.prod(int(x) for x in others if isinstance(x, Const) and _is_short(x))
    return copies if copies <= _MOST_SHARED else 1


def _is_gathered_transposition(
    definition: Definition, uses: Sequence[Use], evaluations: float
) -> bool:
    """Whether rows that data picks, many times over, would become columns. No pack undoes that."""
    if evaluations < 4 or not any(x.reads_memory for _, indices in uses for x in indices[:-1]):
        return False
    last = definition.elements[-1].var
    return any(
        last in x.variables for load in loads_of(definition.values) for x in load.operands[:-1]
    )


def _without_idle_divisions(definition: Definition) -> Sequence[Expr]:
    """The values as lowering will leave them: a reshape that only splits axes divides nothing."""
    if not any(operation_count(load.operands) for load in loads_of(definition.values)):
        return definition.values
    analyzer = Analyzer()
    for each in definition.domain:
        analyzer = analyzer.with_range(each.var, each.start, each.start + each.extent)
    return analyzer.simplify_all(definition.values)


def _budget(context: Context, stage: Stage, uses: Sequence[Use]) -> int:
    """The instructions that recomputing may add for each element."""
    if context.target.is_gpu:
        return _COST_ON_A_GPU
    is_large = context.sizes.bytes(stage.origin_op.output(0)) > context.target.cache_bytes[1]
    is_first = all(isinstance(tensor.op, PlaceholderOp) for tensor in stage.op.input_tensors)
    is_single = is_first and all(host.is_output for host, _ in uses)
    return _COST_OF_A_SECOND_PASS if is_large and is_single else _COST_OF_STORING


def _gathering(definition: Definition, uses: Sequence[Use]) -> int:
    """The instructions that an evaluation gains if data picks its column: each of its loads along
    the row becomes a gather, where storing it would leave one."""
    long = [n for n, x in enumerate(definition.elements) if not _is_short(x.extent)]
    if not long or not any(indices[long[-1]].reads_memory for _, indices in uses):
        return 0
    column = definition.elements[long[-1]].var
    return _GATHER * max(sum(column in x.variables for x in loads_of(definition.values)) - 1, 0)


def _is_gather(definition: Definition, load: TensorLoad) -> bool:
    """Whether data picks the element anew for each column."""
    inner = loads_of(load.operands)
    return any(each.var in x.variables for each in definition.elements[-1:] for x in inner)


def _is_cheap_border(context: Context, definition: Definition, evaluations: float) -> bool:
    """Whether it only pads rows for a window, and they are long or their ends cost little."""
    if context.target.is_gpu or not definition.elements or not 1 < evaluations <= _LARGEST_WINDOW:
        return False
    value = definition.values[0]
    while operator_of(value) in ("select", "if_then_else") and not value.operands[0].reads_memory:
        value = max(value.operands[1:], key=lambda side: side.reads_memory)
    is_copy = isinstance(value, TensorLoad) and len(loads_of(definition.values)) == 1
    row = context.sizes.estimate(definition.elements[-1].extent) * value.dtype.itemsize
    is_static = isinstance(definition.elements[-1].extent, Const)
    # Vectors of 64 bytes come with mask registers, under which a load costs hardly more.
    is_masked = value is not definition.values[0] and context.target.vector_bytes >= 64
    is_cheap = row >= _LONG_ROW_BYTES or (is_masked and evaluations <= _LARGEST_MASKED_WINDOW)
    return is_copy and is_static and is_cheap and not operation_count(value.operands)


def _is_short(extent: Expr) -> bool:
    """Whether an axis is one of channels, which are unrolled."""
    return isinstance(extent, Const) and 0 < int(extent) <= _MOST_CHANNELS


def _pays(
    context: Context, stage: Stage, uses: Sequence[Use], evaluations: float, precomputed: bool
) -> bool:
    assert isinstance(stage.op, ComputeOp)
    definition, budget = stage.op.definition, _budget(context, stage, uses)
    loads = len(loads_of(definition.values))
    cost = operation_count(_without_idle_divisions(definition)) + max(loads - 1, 0)
    cost += _GATHER * sum(_is_gather(definition, x) for x in loads_of(definition.values))
    if not loads:
        return cost * (evaluations - 1) <= _COST_OF_STORING or not definition.values[0].variables
    if precomputed:
        return cost == 0
    if _is_cheap_border(context, definition, evaluations):
        return context.flag(stage, "inline", True)
    extra = cost * (evaluations - 1) + _gathering(definition, uses) * evaluations
    if budget / 4 < extra < budget * 16:
        return context.flag(stage, "inline", extra <= budget)
    return extra <= budget

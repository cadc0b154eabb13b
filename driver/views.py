"""The loops of a kernel's variant for arguments with strides.

An input whose strides would slow the loops by more than a copy costs is first copied to scratch
memory, by loops that are planned for it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from .. import te
from ..graph.sizes import Sizes
from ..ir.arith.analyzer import Analyzer
from ..ir.buffer import Buffer
from ..ir.expr import ONE, ZERO, Load, index_constant
from ..ir.statement import For, Function, Invoke, Statement, Store, block
from ..ir.strides import LONGEST_SHUFFLED_STEP, NeedsCompact, Patterns, StridePattern
from ..ir.target import Target
from ..ir.traverse import memory_nodes
from ..lower.align_streams import align_streams
from ..lower.loop_tools import replace_buffers
from ..lower.lower_schedule import lower_schedule
from ..lower.pipeline import tidy
from ..lower.stride_arguments import require_strides_allowed, stride_arguments
from ..lower.walk_rows import walk_rows
from ..plan.planner import plan_computation
from ..runtime.threads import get_num_threads

# So many accesses to each element repay its copy, if their lanes must be shuffled, or if they cross
# the rows of the storage, where the schedule expects that and where it does not.
_MOST_SHUFFLED, _MOST_PLANNED_CROSSINGS, _MOST_CROSSINGS = 16, 3, 0.5
_ASSUMED_TRIPS = 32


def _runs(
    statement: Statement, sizes: Sizes, analyzer: Analyzer, loops: Sequence[For], count: int
) -> Iterator[tuple[Buffer, int, int]]:
    """Each access that is contiguous in a compact array: the dimension that it runs along, and
    roughly how often it is made."""
    if isinstance(statement, Invoke):
        function = statement.function
        passed = {function.parameters[at]: x for at, x in statement.buffers().items()}
        inner = _runs(function.body, sizes, analyzer, (), count)
        yield from ((passed[x], place, n) for x, place, n in inner if x in passed)
        return
    accesses: list[Load | Store] = [statement] if isinstance(statement, Store) else []
    accesses += (x for x in memory_nodes(statement.expressions()) if isinstance(x, Load))
    for access in accesses:
        used = {var for index in access.indices for var in index.variables}
        if moving := [x.var for x in loops if x.var in used and x.kind != "unrolled"]:
            place = max(n for n, x in enumerate(access.indices) if moving[-1] in x.variables)
            if all(extent is ONE for extent in access.buffer.shape[place + 1 :]):
                yield access.buffer, place, count
    if isinstance(statement, For):
        extent = sizes.concrete(statement.stop - statement.start, [x.var for x in loops])
        trips = max(analyzer.constant_bounds(extent)[1] or _ASSUMED_TRIPS, 1)
        analyzer = analyzer.with_range(statement.var, ZERO, index_constant(trips))
        loops, count = [*loops, statement], count * trips
    for child in statement.children():
        yield from _runs(child, sizes, analyzer, loops, count)


def _worth_a_copy(
    function: Function, views: Mapping[Buffer, StridePattern], is_planned: bool
) -> set[Buffer]:
    sizes, costs = Sizes(), defaultdict[Buffer, float](float)
    for buffer, place, count in _runs(function.body, sizes, Analyzer(), (), 1):
        if (pattern := views.get(buffer)) is None:
            continue
        step, shortest = pattern.steps[place], pattern.steps[pattern.order[-1]]
        if _is_long(step) and not _is_long(shortest) and buffer not in function.outputs:
            costs[buffer] += count / (_MOST_PLANNED_CROSSINGS if is_planned else _MOST_CROSSINGS)
        elif step not in (0, 1) or pattern.backward[place]:
            costs[buffer] += count / _MOST_SHUFFLED
    return {x for x, cost in costs.items() if cost >= math.prod(map(sizes.estimate, x.shape))}


def _is_long(step: int | None) -> bool:
    return step is None or step > LONGEST_SHUFFLED_STEP


def _through_copy(
    body: Statement, view: Buffer, pattern: StridePattern, target: Target
) -> Statement:
    source = te.placeholder(view.shape, view.dtype, view.name)
    copy = te.compute(view.shape, lambda *index: source(*index), f"{view.name}.compact")
    planning = plan_computation(copy, target, (), get_num_threads(), strided={source: pattern})
    lowered = lower_schedule(planning.schedule.freeze(), [source, copy], copy.name, target)
    function, compact = tidy(lowered.function), replace(view, name=copy.name)
    own = (each for each in function.parameters if isinstance(each, Buffer))
    copying = replace_buffers(function.body, dict(zip(own, (view, compact), strict=True)))
    return block([copying, replace_buffers(body, {view: compact})], [compact])


def for_views(function: Function, patterns: Patterns, target: Target, is_planned: bool) -> Function:
    """`function`, in early loop IR, for these patterns, which its schedule knew if it `is_planned`.

    Raises NeedsCompact for the arrays that the caller must copy.
    """
    require_strides_allowed(function, patterns)
    places = {x: n for n, x in enumerate(function.parameters) if isinstance(x, Buffer)}
    views = {x: pattern for x, n in places.items() if (pattern := patterns[n])}
    copied = _worth_a_copy(function, views, is_planned)
    if outputs := copied & function.outputs:
        raise NeedsCompact([places[each] for each in outputs])
    # An update in place may touch only a few elements.
    updated = {i for i, j in function.in_place if patterns[i] == patterns[j]}
    body = function.body
    for view, pattern in views.items():
        if view in copied and places[view] not in updated:
            body = _through_copy(body, view, pattern, target)
    return walk_rows(align_streams(stride_arguments(function.with_body(body), patterns), target))

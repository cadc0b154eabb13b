"""Row groups: a stage, and the reductions over its rows that it needs, in one kernel.

Softmax and the normalisations have this form. A team of threads reduces a row, each of its threads
gets the result, and the same team then writes the row, whose inputs are still in registers or in
the cache.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...graph.context import Context
from ...graph.views import View, loads_of
from ...ir.expr import Expr
from ...ir.tensor import IterVar
from ...schedule.stage import Stage
from ..loops import axes_of, merged
from .reductions import can_share, choose_teams, length_of, most_unrolled, reduce_loops, row_lanes
from .threads import filling_threads, flattened, most_threads

_MOST_MEMBERS = 16
# One team gets through a row of this length in about the time of a launch.
_SHORT_ROW = 1 << 14


@dataclass(eq=False)
class RowGroup:
    """Each member has one element for each position of the anchor's axes `rows`."""

    anchor: View
    rows: list[IterVar] = field(default_factory=list)
    # For each stage, the axis of the anchor that each of its own axes follows.
    follows: dict[View, dict[IterVar, IterVar]] = field(default_factory=dict)

    @staticmethod
    def around(anchor: View) -> RowGroup:
        return RowGroup(anchor, [], {anchor: {axis: axis for axis in anchor.spatial}})

    @property
    def members(self) -> list[View]:
        return [view for view in self.follows if view is not self.anchor]

    def _followed(self, view: View, readers: Sequence[View]) -> dict[IterVar, IterVar] | None:
        """None unless every read is at the same axes of the anchor."""
        found: set[tuple[IterVar | None, ...]] = set()

        def axis_of(reader: View, index: Expr) -> IterVar | None:
            own = next((axis for var, axis in reader.variables.items() if var is index), None)
            return None if own is None else self.follows[reader].get(own)

        long = [x.axis for x in view.definition.elements if not _is_unit(view, x.axis)]
        for reader in readers:
            for load in loads_of(reader.definition.expressions()):
                if load.tensor.op is view.tensor.op:
                    pairs = list(zip(view.definition.elements, load.operands, strict=True))
                    if any(index.reads_memory for index in load.operands):
                        return None
                    found.add(tuple(axis_of(reader, i) for x, i in pairs if x.axis in long))
        axes = [axis for axis in found.pop() if axis is not None] if len(found) == 1 else None
        if axes is None or len(set(axes)) != len(long):
            return None
        return dict(zip(long, axes, strict=True))

    def admit(self, context: Context, view: View, readers: Sequence[View]) -> bool:
        anchor, target = self.anchor, context.target
        if view.stage.is_output or view.in_scan or anchor.in_scan:
            return False
        if any(x.definition.reducer and not can_share(x) for x in (view, anchor)):
            return False
        follows = self._followed(view, readers)
        if follows is None or len(self.follows) > _MOST_MEMBERS:
            return False
        rows = [axis for axis in anchor.spatial if axis in follows.values()]
        if self.members and rows != self.rows:
            return False
        count = math.prod(anchor.extents[axis] for axis in rows)
        columns = [x for x in anchor.spatial if x not in rows and not _is_unit(anchor, x)]
        if anchor.reduce and columns:
            return False
        is_known = anchor.static.issuperset(columns) or not anchor.static.issuperset(rows)
        is_short = is_known and anchor.points <= _SHORT_ROW * count
        if not is_short and 2 * count * most_threads(target) < filling_threads(target):
            return False
        if not context.flag(view.stage, "fuse", True):
            return False
        self.rows, self.follows[view] = rows, follows
        return True


def _is_unit(view: View, axis: IterVar) -> bool:
    return axis in view.static and view.extents[axis] == 1


def find_row_groups(
    context: Context, loose: Sequence[View], readers: Mapping[Stage, Sequence[Stage]]
) -> list[RowGroup]:
    views = {view.stage: view for view in loose}
    groups: dict[Stage, RowGroup] = {}
    for view in reversed(loose):
        stages = readers[view.stage]
        homes = {groups.get(reader) for reader in stages}
        home = homes.pop() if len(homes) == 1 else None
        if (
            home is None
            or view.stage.origin_op in context.constants
            or not (view.reduce or home.members or _reads_reduction(view, views))
            or not home.admit(context, view, [views[reader] for reader in stages])
        ):
            home = RowGroup.around(view)
        groups[view.stage] = home
    return list(dict.fromkeys(groups.values()))


def _reads_reduction(view: View, views: Mapping[Stage, View]) -> bool:
    sources = (views.get(view.stage.schedule[read.tensor]) for read in view.reads)
    return any(source is not None and source.reduce for source in sources)


def schedule_row_group(context: Context, group: RowGroup) -> None:
    anchor, stage = group.anchor, group.anchor.stage
    loops = {view: reduce_loops(view) for view in group.follows if view.reduce}
    rows = flattened(stage, axes_of(anchor, group.rows))
    others = axes_of(anchor, [axis for axis in anchor.spatial if axis not in group.rows])
    stage.reorder(rows.leaf, *(axis.leaf for axis in others))
    columns = merged(anchor, others, [anchor.write, *anchor.reads])
    main = max(loops, key=length_of, default=anchor)
    length = max(length_of(main), math.prod(axis.extent for axis in columns))
    lanes = row_lanes(context, main, loops.get(main, []))
    views = [main, *(view for view in loops if view is not main)]
    teams = choose_teams(context, views, rows.extent, length, lanes)
    row = teams.take_rows(stage, rows)
    loops.setdefault(anchor, columns)
    for view in group.members:
        view.stage.compute_at(stage, row.leaf)
        view.stage.set_scope("local")
    for view, axes in loops.items():
        teams.take_row(view.stage, axes, most_unrolled(view, teams.lanes))

"""Sorting a schedule's stages by the loop that they run in. Each step is lowered as a program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...ir.loops import enclosing_loops
from ...ir.operation import ComputeOp, IterateOp, Operation, ScanOp, ScatterOp
from ...schedule.frozen import FrozenSchedule, FrozenStage


def hosts_of(stage: FrozenStage) -> Iterator[Operation]:
    """The operations in whose loops a stage runs."""
    site, tile = stage.storage.computed_at, stage.loops.accumulator
    if site is not None and site.op is not None:
        yield site.op
    if tile is not None and tile.epilogue is not None:
        yield tile.epilogue


class Nesting:
    def __init__(self, schedule: FrozenSchedule):
        self.schedule = schedule
        self.ops = {stage.origin_op: stage.op for stage in schedule.stages}
        self.loops = enclosing_loops(self.ops)
        # An extern and a scan need their inputs in memory, whatever was said about them.
        self.stored: set[Operation] = {
            tensor.op
            for op in self.ops.values()
            if not isinstance(op, ComputeOp | ScatterOp | IterateOp)
            for tensor in op.input_tensors
        }

    def around(self, op: Operation) -> list[Operation]:
        """The loops that an operation runs in, innermost first."""
        found = [op]
        while found[-1] in self.loops:
            found.append(self.loops[found[-1]])
        return found[1:]

    def check(self) -> None:
        for op, loop in self.loops.items():
            stage = self.schedule.stage_map[op]
            for host in hosts_of(stage):
                if loop not in (host, *self.around(host)):
                    reason = f"it runs at each step of {loop.name!r}, and {host.name!r} does not"
                    site = stage.storage.computed_at
                    location = site.location if site else op.location
                    stage.refuse("be computed there", reason, "use compute_root", location)

    def stages_in(self, loop: Operation | None, stages: Sequence[FrozenStage]) -> list[FrozenStage]:
        """Those of a loop's own step, or with no loop those outside all.

        A stage that does not change from step to step is among them if it is inlined or attached
        there, or is computed straight into a scan that is.
        """
        if loop is None:
            return [stage for stage in stages if stage.origin_op not in self.loops]
        readers: dict[Operation, list[Operation]] = defaultdict(list)
        found: dict[Operation, FrozenStage] = {}
        for stage in reversed(stages):
            key = stage.origin_op
            is_inlined = stage.storage.inlined and key not in self.stored
            if (
                self.loops.get(key) is loop
                or any(host in found and host is not loop for host in hosts_of(stage))
                or any(isinstance(self.ops[x], ScanOp) for x in readers[key])
                or (is_inlined and readers[key])
            ):
                found[key] = stage
                own = stage.op
                for tensor in own.init if isinstance(own, IterateOp) else own.input_tensors:
                    readers[tensor.op].append(key)
        return list(found.values())[::-1]

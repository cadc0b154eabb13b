"""The choices of a random schedule that belong to loops."""

from tilewright import te
from tilewright.ir.loops import enclosing_loops
from tilewright.ir.operation import tensors_read
from tilewright.schedule.independence import Independence

from ..cpu_schedules import CpuScheduler
from ..gpu_schedules import GpuScheduler, is_static
from ..schedules import is_compute

MOST_STAGES_TO_PAIR = 20


def is_loop(stage):
    return isinstance(stage.op, te.IterateOp)


class LoopChoices:
    """Mixed into a target's scheduler."""

    def __init__(self, script, arguments):
        super().__init__(script, arguments)
        self.in_blocks, self.updates, self.loops = set(), set(), (None, {})

    def operations(self):
        return {stage.origin_op: stage.op for stage in self.s.stages}

    def are_together(self, *stages):
        """Whether they run in the step of one loop, or in none."""
        if self.loops[0] != self.s.stages:
            self.loops = list(self.s.stages), enclosing_loops(self.operations())
        return len({self.loops[1].get(stage.origin_op) for stage in stages}) == 1

    def name(self, value):
        """The tensors of a step have no name in the script until they are needed."""
        if isinstance(value, te.Tensor) and super().name(value) is None:
            alike = [x.origin_op for x in self.s.stages if x.origin_op.name == value.op.name]
            place = f"{value.op.name!r}, {alike.index(value.op)}, {value.value_index}"
            self.script.assign("N", f"named_tensor(s, {place})")
        return super().name(value)

    def try_step(self, call, *results):
        lines = len(self.script.lines)
        super().try_step(call, *results)
        return len(self.script.lines) > lines

    def rewrite_loops(self):
        pick, chance = self.pick, self.chance
        for stage in list(self.s.stages):
            if isinstance(stage.op, te.ScatterOp) and chance(0.3):
                self.try_step(f"s.merge_changes({self.tensor(stage)})")
        for stage in filter(is_loop, list(self.s.stages)):
            if any(isinstance(x.op, te.ScanOp) for x in self.s.stages) and chance(0.7):
                self.wavefront(stage)
            elif chance(0.35):
                self.try_step(f"s.tile_time({self.tensor(stage)}, {pick([1, 2, 2, 3, 4])})")
        for stage in list(self.s.stages):
            if isinstance(stage.op, te.ComputeOp | te.ScatterOp) and chance(0.6):
                self.try_step(f"s.isolate_changes({self.tensor(stage)})")
        for stage in filter(is_compute, self.s.stages[::-1]):
            if stage not in self.arguments and chance(0.5):
                self.try_step(f"s.crop({self.tensor(stage)})")
        for stage in filter(is_loop, self.s.stages):
            analysis = Independence(self.operations(), stage.origin_op)
            sizes = [
                pick([None, 1, 2, 3, 4, 8, 16]) if self.allowed(analysis.places(n)) else None
                for n in range(stage.op.output(0).ndim)
            ]
            if any(sizes) and chance(0.7):
                self.apply(stage, "block", sizes, f"parallel={chance(0.5)}")
                self.in_blocks.update(self.s[op] for op in analysis.inside)
        # A state's next value is stored whole, like a result.
        loops = filter(is_loop, self.s.stages)
        self.scan_parts.update(self.s[x] for stage in loops for x in stage.op.update)

    def add_stages(self, stage):
        if stage not in self.in_blocks or self.chance(0.2):
            super().add_stages(stage)

    def cache_reads(self, stage):
        if not is_loop(stage):
            super().cache_reads(stage)

    def sites(self, stage):
        if any(map(is_loop, self.readers(stage))):
            return []
        return [x for x in super().sites(stage) if not is_loop(x[0])]

    def attach_whole(self, stage):
        if self.allowed(self.are_together(stage, *self.readers(stage))):
            super().attach_whole(stage)

    def needs(self, reader, stage):
        return not self.are_together(reader, stage) or super().needs(reader, stage)

    def share_loops(self, stage):
        if len(self.s.stages) <= MOST_STAGES_TO_PAIR:
            super().share_loops(stage)

    def is_read_early(self, stage, parent, depth):
        if isinstance(parent.op, te.ScatterOp):
            return stage.origin_op in {x.op for x in tensors_read(parent.op.init)}
        return super().is_read_early(stage, parent, depth)

    def epilogue_of(self, stage):
        parts, self.scan_parts = self.scan_parts, self.scan_parts - self.updates
        producer, self.scan_parts = super().epilogue_of(stage), parts
        is_beside = producer and self.are_together(producer, stage)
        return producer if self.allowed(is_beside) else None

    def schedule(self, stage):
        if not is_loop(stage):
            super().schedule(stage)

    def draw(self):
        in_scans = set(self.scan_parts)
        self.rewrite_loops()
        self.updates = self.scan_parts - in_scans
        super().draw()


class CpuLoopScheduler(LoopChoices, CpuScheduler):
    pass


class GpuLoopScheduler(LoopChoices, GpuScheduler):
    def rewrite_loops(self):
        super().rewrite_loops()
        for stage in filter(is_loop, self.s.stages):
            if stage not in self.in_blocks and is_static(stage) and self.chance(0.15):
                self.apply(stage, "block", [])
                analysis = Independence(self.operations(), stage.origin_op)
                self.in_blocks.update(self.s[op] for op in analysis.inside)

    def is_in_one_thread(self, stage):
        loops = enclosing_loops(self.operations())
        pending = [stage.origin_op, *(x.origin_op for x, _ in self.around(stage))]
        for op in pending:
            pending += [loops[op]] if op in loops else []
        return any(self.s[op].loops.blocks for op in pending)

    def bind_loops(self, stage):
        if self.allowed(not self.is_in_one_thread(stage)):
            super().bind_loops(stage)

"""The choices of a random schedule that belong to a GPU."""

from tilewright import te

from .cpu_schedules import CpuScheduler
from .schedules import has_fixed_bounds, is_compute, is_spatial, reduces

# The most threads along x, y and z.
BLOCKS = [(256, 2, 2), (64, 4, 4), (33, 10, 3), (32, 8, 4), (8, 8, 8), (3, 40, 2)]


def is_static(stage):
    return all(hasattr(extent, "value") for extent in stage.origin_op.output(0).shape)


class GpuScheduler(CpuScheduler):
    """It adds threads to the loop annotations that a GPU shares with the CPU."""

    is_cpu = False
    scopes = ("local", "shared", "shared", "global")

    def __init__(self, script, arguments):
        super().__init__(script, arguments)
        self.limits = dict(zip("xyz", self.pick(BLOCKS), strict=True))

    def shape(self, stage):
        self.shape_loops(stage, self.pick({0: 1, 1: 3, 2: 3, 3: 3, 4: 2}))

    def sites(self, stage):
        """A thread's memory has a fixed size, and all threads must reach what they share."""
        if not self.allowed(is_static(stage)):
            return []
        sites = super().sites(stage)
        return [x for x in sites if self.allowed(not x[0].op.reduce_axis or self.is_even(*x))]

    def is_even(self, parent, depth):
        return has_fixed_bounds(parent) or all(map(is_spatial, parent.leaf_iter_vars[:depth]))

    def is_kernel(self, stage):
        return stage not in self.places or isinstance(self.places[stage][0].op, te.ScanOp)

    def may_share(self, stage, axis):
        """Whether threads can combine their parts of a reduce axis."""
        tensor = stage.origin_op.output(0)
        if not is_compute(stage):
            return stage.op.num_outputs == 1 and tensor.dtype.bits >= 32
        leaves = stage.leaf_iter_vars
        first = min(place for place, leaf in enumerate(leaves) if reduces(leaf))
        is_tile_fixed = all(self.extent(stage, x) for x in leaves[first:] if is_spatial(x))
        is_inside = leaves.index(axis) >= self.tiles.get(stage, 0)
        return is_tile_fixed and is_inside and not stage.mixed_axes()

    def bind(self, stage, axis, tag):
        extent, width = self.extent(stage, axis), None
        if tag.startswith("thread") and (not extent or extent > self.limits[tag[-1]]):
            width = self.pick([self.limits[tag[-1]], 2])
        elif tag != "vthread" and self.chance(0.2):
            width = self.pick(range(self.limits[tag[-1]])) + 1
        bounds = "" if width is None else f"(0, {width}), "
        self.apply(stage, "bind", axis, f"te.thread_axis({bounds}{tag!r})")

    def bind_loops(self, stage):
        is_kernel = self.is_kernel(stage)
        threads = [f"threadIdx.{side}" for side in self.script.shuffled("xxxyyz")]
        blocks = [f"blockIdx.{side}" for side in self.script.shuffled("xyz")]
        threads, is_bound = list(dict.fromkeys(threads)), False
        for axis in self.script.shuffled(stage.leaf_iter_vars):
            if not self.allowed(
                is_spatial(axis) or (reduces(axis) and self.may_share(stage, axis))
            ):
                continue
            may_span = self.allowed(is_kernel and (is_spatial(axis) or not is_compute(stage)))
            kind = self.pick({"block": 3 * may_span, "thread": 4, "virtual": 1, "none": 3})
            tags = {"block": blocks, "thread": threads, "virtual": ["vthread"], "none": []}[kind]
            if tags:
                self.bind(stage, axis, tags.pop(0))
                is_bound |= kind != "virtual"
        if self.allowed(is_kernel) and not is_bound:
            (unit,) = self.apply(stage, "fuse", results=1)
            self.bind(stage, unit, "blockIdx.x")
            if stage in self.tiles:
                self.tiles[stage] += 1

    def annotate(self, stage):
        if isinstance(stage.op, te.ScanOp):
            if self.chance(0.5):
                self.apply(stage, "env_threads", '[te.thread_axis("threadIdx.x")]')
            return
        if self.chance(0.6) or stage in self.epilogues:
            super().annotate(stage)
        if self.is_kernel(stage) or self.chance(0.6):
            self.bind_loops(stage)
        if not self.is_kernel(stage) and self.chance(0.3):
            self.apply(stage, "double_buffer", self.pick([2, 2, 3]))

    def pack(self, stage):
        """A pack is a stage that this scheduler would not get to bind."""

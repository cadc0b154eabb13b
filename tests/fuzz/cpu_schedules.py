"""The choices of a random schedule that belong to the CPU."""

from tilewright import te
from tilewright.ir.expr import TRUE, ZERO, Const, TensorLoad
from tilewright.ir.traverse import memory_nodes
from tilewright.schedule.carrying import sole_readers
from tilewright.schedule.packing import accesses
from tilewright.schedule.prefixes import as_prefix, prefix_of
from tilewright.schedule.rewriting import full_extents
from tilewright.schedule.skewing import skew_slope

from .schedules import Scheduler, has_fixed_bounds, is_compute, is_spatial, reduces

LONGEST_UNROLLED = 5


def reads_all(reader, stage):
    """Whether each point of the reader's domain reads another element, and none is left out."""
    definition, shape = reader.definition, stage.op.definition.elements
    extents = {id(x.var): x.extent for x in definition.domain if x.start is ZERO}
    return definition.condition is TRUE and any(
        isinstance(load, TensorLoad)
        and load.tensor.op is stage.origin_op
        and len(set(map(id, load.operands))) == len(shape) == len(definition.domain)
        and all(extents.get(id(i)) is x.extent for i, x in zip(load.operands, shape, strict=True))
        for load in memory_nodes(definition.values)
    )


class CpuScheduler(Scheduler):
    is_cpu = True

    def __init__(self, script, arguments):
        super().__init__(script, arguments)
        self.companions, self.partners, self.epilogues, self.tiles = set(), {}, {}, {}

    def rewrite_domains(self):
        for stage in list(self.s.stages) if self.is_cpu else ():
            if stage in self.s.stages and as_prefix(stage.op) is not None and self.chance(0.8):
                self.carry(stage)
        super().rewrite_domains()

    def carry(self, stage):
        readers = [f", reader={self.tensor(x)}" for x in sole_readers(stage)[:2]]
        option = self.pick(["", "", *readers, *readers, f", block={self.pick([2, 3, 8])}"])
        self.try_step(f"s.carry({self.tensor(stage)}{option})")
        for place, each in enumerate(self.s.stages):
            for output in (x for x in each.origin_op.outputs if self.name(x) is None):
                self.script.assign("C", f"s.stages[{place}].origin_op.output({output.value_index})")

    def shape_prefix(self, stage):
        """Its own axis may have lanes and blocks, and the others may lie on either side of it."""
        along, others = prefix_of(stage.op.definition).axis.axis, []
        for axis in (x for x in stage.op.axis if x is not along):
            is_split = self.chance(0.3)
            others += self.apply(stage, "split", axis, 3, results=2) if is_split else [axis]
        own = [along]
        for _ in range(self.pick([0, 0, 1, 2])):
            own[:1] = self.apply(stage, "split", own[0], self.pick([2, 3, 20]), results=2)
        others, depth = self.script.shuffled(others), self.pick([len(others), 0, len(others) // 2])
        self.apply(stage, "reorder", *others[:depth], *own, *others[depth:])
        self.carried[stage] = depth
        if self.chance(0.7):
            self.apply(stage, "vectorize", [*own, *others[depth:]][-1])
        if loops := [*others[:depth], *own[:-1]]:
            self.apply(stage, "parallel", self.pick(loops))
        if stage in self.epilogues:
            at, last = self.axis(stage, own[-1]), self.tensor(self.epilogues[stage])
            self.step(f"s.cache_write({self.tensor(stage)}, 'local', at={at}, epilogue={last})")
        self.companions.add(stage)

    def shape(self, stage):
        if stage.loops.carries:
            return self.shape_prefix(stage)
        is_fresh = len(stage.op.reduce_axis) == 1 and not stage.relations
        is_product = stage.origin_op in self.script.products and stage.op.name == stage.name
        if not (is_product and is_fresh and self.chance(0.7)):
            return super().shape(stage)
        sizes = [self.pick([1, 2, 3, 4]) for _ in range(3)]
        *outer, rows, columns = self.apply(stage, "tile", *stage.op.axis, *sizes[:2], results=4)
        block, step = self.apply(stage, "split", stage.op.reduce_axis[0], sizes[2], results=2)
        self.apply(stage, "reorder", *self.script.shuffled([*outer, block]), rows, columns, step)
        intrinsic = f"product_intrinsic(*{sizes}, {str(stage.op.output(0).dtype)!r})"
        self.apply(stage, "tensorize", rows, intrinsic)
        self.tensorized[stage] = 3

    def place_scan(self, stage):
        is_scratch = not stage.is_output and stage not in self.arguments | self.cells
        if self.chance(0.7) and self.allowed(is_scratch and self.is_cpu):
            self.attach(stage)
        may_skew = stage not in self.places and not stage.relations
        if self.chance(0.7) and self.allowed(may_skew and skew_slope(stage.op) is not None):
            self.apply(stage, "skew", self.pick([1, 2, 3, 5, 40]), self.pick([1, 2, 3, 5]))
        super().place_scan(stage)

    def attach_whole(self, stage):
        """Attach a stage that must be stored whole to a serial reader that needs all of it."""
        readers = self.readers(stage)
        if stage in self.cells | self.scan_parts or not (is_compute(stage) and readers):
            return
        reader = self.pick(readers)
        is_free = reader not in self.places.keys() | self.cells | self.companions | self.scan_parts
        is_first = not any(self.needs(reader, each) for each in readers)
        if not (is_compute(reader) and self.allowed(is_free and is_first)):
            return
        sites = [x for x in self.around(reader) if not self.is_read_early(stage, *x)]
        if sites and self.allowed(reads_all(reader.op, stage)):
            site = self.pick(sites)
            if self.allowed(all(map(self.is_serial, sites[: sites.index(site) + 1]))):
                self.apply(stage, "compute_at", *self.site(site))
                self.places[stage] = site
                self.companions.add(reader)

    def annotate(self, stage):
        if stage.loops.carries:
            return
        is_shared = stage.is_output or len(self.readers(stage)) > 1
        if is_shared and stage not in self.places and self.is_cpu and self.chance(0.5):
            self.attach_whole(stage)
        leaves = stage.leaf_iter_vars
        if stage in self.tensorized and is_spatial(leaves[0]) and self.chance(0.3):
            self.mark(stage, leaves[0], "parallel")
        if not leaves or not self.allowed(stage not in self.tensorized):
            return
        is_tiled = stage in self.epilogues or (stage.op.reduce_axis and self.option("tile", 0.2))
        tile = len(leaves) if stage.mixed_axes() else 0
        if is_tiled and self.allowed(not tile):
            tile = self.accumulate(stage)
        if self.chance(0.45):
            axis = leaves[-1] if self.chance(0.8) else self.pick(leaves)
            if self.allowed(self.may_vectorize(stage, axis, tile)):
                self.mark(stage, axis, "vectorize")
        if self.chance(0.25):
            axis = leaves[0] if self.chance(0.7) else self.pick(leaves)
            if self.allowed(is_spatial(axis) and not self.overlaps(stage, axis)):
                self.mark(stage, axis, "parallel")
        if self.option("unroll", 0.15):
            axis = self.pick(leaves)
            extent = self.extent(stage, axis)
            if self.allowed(extent is not None) and (extent or 0) <= LONGEST_UNROLLED:
                self.mark(stage, axis, "unroll")
        if is_compute(stage):
            self.hint(stage)
            self.pack(stage)
            if self.allowed(has_fixed_bounds(stage)):
                self.share_loops(stage)

    def extent(self, stage, axis):
        if not isinstance(stage.op, te.ComputeOp | te.ScatterOp):
            return None
        extent = full_extents(stage, stage.op)[axis]
        return extent.value if isinstance(extent, Const) else None

    def may_vectorize(self, stage, axis, tile):
        if is_spatial(axis):
            return not self.overlaps(stage, axis)
        is_inside = stage.leaf_iter_vars.index(axis) >= tile
        return is_compute(stage) and is_inside and self.extent(stage, axis) is not None

    def mark(self, stage, axis, primitive):
        if primitive != "parallel" and self.chance(0.05):
            self.apply(stage, "pragma", axis, repr(primitive))
        else:
            self.apply(stage, primitive, axis)

    def accumulate(self, stage):
        """Give a reduction a tile. Returns how many loops are outside it."""
        depth = self.pick(range(len(stage.leaf_iter_vars))) + 1
        axis, name = self.axis(stage, stage.leaf_iter_vars[depth - 1]), self.tensor(stage)
        options = f"at={axis}"
        if stage in self.epilogues:
            options += f", epilogue={self.tensor(self.epilogues[stage])}"
        self.step(f"s.cache_write({name}, 'local', {options})")
        self.tiles[stage] = depth
        return depth

    def hint(self, stage):
        leaves, inputs = stage.leaf_iter_vars, stage.op.input_tensors
        if self.option("prefetch", 0.02):
            tensor = self.name(self.pick([*inputs, stage.origin_op.output(0)]))
            self.apply(stage, "prefetch", tensor, self.pick(leaves), self.pick([0, 1, 2]))
        if self.chance(0.04):
            self.apply(stage, "pragma", self.pick(leaves), "'auto_unroll_max_step'", 8)
        if self.chance(0.05):
            self.apply(stage, "store_non_temporal")
        if self.chance(0.04):
            self.apply(stage, "set_scope", repr(self.pick(self.scopes)))
        if self.chance(0.02) and not stage.is_output:
            self.apply(stage, "double_buffer")
        is_laid_out = stage.origin_op.output(0) in self.script.values["layouts"]
        may_align = not is_laid_out and not self.is_read_as_memory(stage)
        if self.option("storage_align", 0.02) and stage.op.axis and self.allowed(may_align):
            axis = f"{self.stage(stage)}.op.axis[{self.pick(range(len(stage.op.axis)))}]"
            self.apply(stage, "storage_align", axis, self.pick([2, 4, 16]), self.pick([0, 1, 3]))

    def pack(self, stage):
        inputs = [x for x in stage.op.input_tensors if self.allowed(accesses(stage.op, x))]
        is_wanted = self.option("pack", 0.15 if stage.op.reduce_axis else 0.01)
        if not (inputs and is_wanted and self.allowed(has_fixed_bounds(stage))):
            return
        sites = [(stage, n + 1) for n in range(len(stage.leaf_iter_vars))]
        at = self.site(self.pick(sites))[1] if self.chance(0.7) else None
        before = set(self.s.stages)
        self.apply(stage, "pack", self.name(self.pick(inputs)), at)
        for copy in self.s.stages:
            if copy not in before:
                self.script.assign("P", f"s.stages[{self.s.stages.index(copy)}].op.output(0)")
                self.finished.add(copy)
                self.cells.update([copy] * (stage in self.cells))
                if at is not None:
                    depth = stage.leaf_iter_vars.index(self.script.values[at]) + 1
                    self.places[copy] = stage, depth

    def needs(self, reader, stage):
        """Whether `reader` must run after `stage`, also for the loops that other stages share."""
        waiting, later = [stage], set()
        while waiting:
            found = {y for x in self.readers(waiting.pop()) for y in (x, self.partners.get(x, x))}
            waiting += found - later
            later |= found
        return reader in later

    def share_loops(self, stage):
        for host in self.s.stages:
            if host is stage or host not in self.finished or host in self.inlined:
                continue
            is_beside = self.places.get(host) == self.places.get(stage) and is_compute(host)
            unplaced = self.cells - self.places.keys()
            is_free = (self.companions | unplaced).isdisjoint((host, stage))
            is_independent = not (self.needs(host, stage) or self.needs(stage, host))
            is_free = is_free and host not in self.tensorized and has_fixed_bounds(host)
            if not self.allowed(is_beside and is_free and is_independent):
                continue
            depth = 0
            for own, its in zip(stage.leaf_iter_vars, host.leaf_iter_vars, strict=False):
                alike = self.kind(stage, depth + 1) == self.kind(host, depth + 1)
                is_plain = self.kind(host, depth + 1) != "vectorized" or not any(
                    map(reduces, (own, its))
                )
                if not self.allowed(alike and is_plain):
                    break
                depth += 1
            if depth and self.chance(0.5):
                self.apply(stage, "compute_with", *self.site((host, self.pick(range(depth)) + 1)))
                self.companions.update((host, stage))
                self.partners |= {host: stage, stage: host}
                return

    def schedule(self, stage):
        producer = self.epilogue_of(stage)
        if producer is None or not self.chance(0.6):
            return super().schedule(stage)
        # An epilogue has no loops of its own, so the reduction takes its place at the root.
        self.finished.add(producer)
        self.epilogues[producer] = stage
        if producer.loops.carries:
            self.shape_prefix(producer)
        else:
            self.shape_loops(producer, self.pick([1, 2, 3]), shifts=False)
        self.companions.update((stage, producer))
        self.annotate(producer)

    def readers(self, stage):
        fused = {last: first for first, last in self.epilogues.items() if first is not stage}
        return list(dict.fromkeys(fused.get(each, each) for each in super().readers(stage)))

    def is_read_early(self, stage, parent, depth):
        if parent in self.tiles:
            is_epilogue = self.epilogues.get(parent) in super().readers(stage)
            if depth > self.tiles[parent] and (is_epilogue or parent.op.body[0].init):
                return True
        return super().is_read_early(stage, parent, depth)

    def epilogue_of(self, stage):
        """The reduction of which the stage could be the epilogue."""
        if not is_compute(stage) or stage.op.reduce_axis or stage in self.cells | self.scan_parts:
            return None
        own = [id(each.var) for each in stage.op.definition.elements]
        for tensor in stage.op.input_tensors:
            producer = self.s[tensor]
            if not producer.op.reduce_axis or self.readers(producer) != [stage]:
                continue
            nodes = memory_nodes(stage.op.definition.values)
            loads = [x for x in nodes if isinstance(x, TensorLoad) and x.tensor.op is tensor.op]
            is_aligned = all(list(map(id, load.operands)) == own for load in loads)
            is_alike = list(map(id, tensor.shape)) == list(map(id, stage.op.output(0).shape))
            is_scratch = producer not in self.arguments and not producer.is_output
            if self.allowed(is_aligned and is_alike and is_scratch):
                return producer
        return None

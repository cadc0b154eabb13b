"""Random schedules: what every target shares.

Stages are added first. Then each gets its loops and its place, readers before producers, so that
the choices can be legal by construction. A *reckless* schedule ignores what makes them legal, and
must be refused or right. A target's own choices are made by a subclass, in `annotate`.
"""

from itertools import pairwise

import tilewright as tw
from tilewright import te
from tilewright.ir.tensor import IterVar
from tilewright.schedule.demand import find_demands
from tilewright.schedule.siblings import scan_states
from tilewright.schedule.symmetry import symmetric_axes

FACTORS = {1: 1, 2: 4, 3: 4, 4: 4, 5: 2, 7: 1, 8: 3, 16: 1, 40: 0.3}
TAILS = {"auto": 8, "guard": 1, "partition": 1, "pad": 1.5, "balance": 1, "shift": 1.5}
LAYOUTS = {
    1: ["i: [i // 4, i % 4]", "i: [i % 3, i // 3]"],
    2: ["i, j: [j, i]", "i, j: [j // 4, i, j % 4]", "i, j: [i // 2, j // 3, i % 2, j % 3]"],
    3: ["i, j, k: [k, i, j]", "i, j, k: [i, j // 2, k, j % 2]"],
}


def is_compute(stage):
    return isinstance(stage.op, te.ComputeOp)


def reduces(axis):
    return axis.iter_type == IterVar.CommReduce


def is_spatial(axis):
    return axis.iter_type == IterVar.DataPar


def has_fixed_bounds(stage):
    """Whether no reduce axis of the stage has bounds that use data or other axes."""
    axes = {axis.var for axis in (*stage.op.axis, *stage.op.reduce_axis)}
    bounds = [x for axis in stage.op.reduce_axis for x in (axis.dom.min, axis.dom.extent)]
    return not any(bound.reads_memory or bound.variables & axes for bound in bounds)


class Scheduler:
    scopes = ("global", "local")

    def __init__(self, script, arguments):
        self.script, self.s = script, script.values["s"]
        self.chance, self.option, self.pick = script.chance, script.option, script.pick
        self.reckless = script.chance(0.06)
        self.refused_steps = []
        self.arguments = {self.s[x] for x in self.tensors(arguments) if x.op in self.s.stage_map}
        self.places = {}  # stage -> (parent, how many of its loops are outside)
        self.inlined, self.finished = set(), set()
        self.tensorized = {}  # stage -> how many of its loops are outside the intrinsic
        self.carried = {}  # the same for the axis of a prefix
        self.shifted = set()  # loops whose iterations overlap
        scans = [stage.op for stage in self.s.stages if isinstance(stage.op, te.ScanOp)]
        self.cells = set()  # the stages that run in a scan's step
        self.scans_around = {}
        self.replaced = set()  # the stages that run in a wavefront
        self.states = {state.op for scan in scans for state in scan.state_placeholder}
        self.scan_parts = {self.s[x] for scan in scans for x in scan.input_tensors}

    # ------------------------------------------------------------------ writing lines

    def tensors(self, names):
        values = (self.script.values[name] for name in names)
        return [value for value in values if isinstance(value, te.Tensor)]

    def name(self, value):
        return next((key for key, each in self.script.values.items() if each is value), None)

    def tensor(self, stage):
        return self.name(stage.origin_op.output(0))

    def stage(self, stage):
        return f"s[{self.tensor(stage)}]"

    def axis(self, stage, axis):
        if self.name(axis) is None:
            place = stage.leaf_iter_vars.index(axis)
            self.script.assign("x", f"{self.stage(stage)}.leaf_iter_vars[{place}]")
        return self.name(axis)

    def step(self, call, results=0, prefix="x"):
        """Run a primitive. Returns its results, or None if it refused, which changes nothing."""
        names = [self.script.name(prefix) for _ in range(results)]
        try:
            self.script.run(f"{', '.join(names)} = {call}" if names else call)
        except tw.ScheduleError as error:
            self.script.lines.pop()
            self.refused_steps.append(error)
            return None
        return [self.script.values[name] for name in names]

    def apply(self, stage, primitive, *arguments, results=0):
        texts = [self.axis(stage, x) if isinstance(x, IterVar) else str(x) for x in arguments]
        return self.step(f"{self.stage(stage)}.{primitive}({', '.join(texts)})", results)

    def allowed(self, is_legal):
        return is_legal or (self.reckless and self.chance(0.5))

    # ------------------------------------------------------------------ the graph

    def readers(self, stage):
        """The stages whose loops read it, looking through the inlined ones."""
        found = []
        for each in self.s.stages:
            if any(tensor.op is stage.origin_op for tensor in each.op.input_tensors):
                found += self.readers(each) if each in self.inlined else [each]
        return list(dict.fromkeys(found))

    def around(self, stage, own=True):
        """Each (stage, depth) whose loop encloses the stage's statement, outermost first."""
        parent, depth = self.places.get(stage, (None, 0))
        outer = [] if parent is None else self.around(parent, False)
        outer += [(parent, n + 1) for n in range(depth)]
        whole = self.carried.get(stage, len(stage.leaf_iter_vars))
        depth = self.tensorized.get(stage, whole) if own else 0
        return outer + [(stage, n + 1) for n in range(depth)]

    def is_read_as_memory(self, stage):
        """Whether a reader needs it as a plain array."""
        return any(
            isinstance(each.op, te.ExternOp | te.ScanOp) or each in self.tensorized
            for each in self.readers(stage)
        )

    def overlaps(self, stage, axis):
        """Whether two iterations of the loop may meet in an element, for a shifted tail."""
        return not self.shifted.isdisjoint(stage.leaf_iter_vars[stage.leaf_iter_vars.index(axis) :])

    def kind(self, stage, depth):
        return stage.loops.kinds.get(stage.leaf_iter_vars[depth - 1], ("serial",))[0]

    def is_serial(self, site):
        return self.kind(*site) in ("serial", "unrolled")

    def site(self, site):
        stage, depth = site
        return self.stage(stage), self.axis(stage, stage.leaf_iter_vars[depth - 1])

    # ------------------------------------------------------------------ adding stages

    def rewrite_domains(self):
        folds = [x for x in self.s.stages if x.op.reduce_axis or isinstance(x.op, te.ScatterOp)]
        for stage in (x for x in folds if is_compute(x) and not x.loops.carries):
            if self.chance(0.4):
                self.try_step(f"s.rectangularize({self.tensor(stage)}, bands={self.chance(0.5)})")
            for producer in filter(is_compute, [self.s[x] for x in stage.op.input_tensors]):
                if self.chance(0.15):
                    self.try_step(f"s.absorb({self.tensor(stage)}, {self.tensor(producer)})")
            demands = find_demands(self.s, [stage])
            if stage in demands and self.arguments.isdisjoint(demands) and self.chance(0.8):
                self.step(f"s.skip_unread({self.tensor(stage)})")
            if stage.op.num_outputs == 1 and any(symmetric_axes(stage.op.definition)):
                first, second = next(symmetric_axes(stage.op.definition))
                self.try_step(f"s.mirror({self.tensor(stage)}, {first}, {second})", 1, "H")
        for pair in pairwise(folds):
            if any(stage.loops.carries for stage in pair):
                continue
            if pair[0].op is not pair[0].origin_op and not pair[0].op.reduce_axis:
                continue  # it has just been merged
            count = sum(stage.op.num_outputs for stage in pair)
            self.try_step(f"s.merge_reductions([{', '.join(map(self.tensor, pair))}])", count, "M")

    def try_step(self, *step):
        """A step whose legality is not known, so that a refusal does not count."""
        if self.step(*step) is None:
            self.refused_steps.pop()

    def add_stages(self, stage):
        count, name = stage.op.num_outputs, self.tensor(stage)
        if isinstance(stage.op, te.ScanOp) and self.option("cache_write", 0.3 * stage.is_output):
            outputs = ", ".join(map(self.name, stage.origin_op.outputs))
            call = f"s.cache_write({outputs if count == 1 else f'[{outputs}]'}, 'local')"
            self.step(call, count, "W")
        elif isinstance(stage.op, te.ScatterOp) and self.option("private_copies", 0.4):
            self.shape_loops(stage, self.pick([0, 1, 2]), shifts=False)
            if colliding := list(filter(reduces, stage.leaf_iter_vars)):
                axis, place = self.axis(stage, self.pick(colliding)), self.pick([0, 1, -1])
                self.try_step(f"s.rfactor({name}, {axis}, {place})", count, "F")
        elif not is_compute(stage) or stage.loops.carries:
            return
        elif (
            stage.op.reduce_axis
            and self.option("rfactor", 0.15)
            and self.allowed(has_fixed_bounds(stage))
        ):
            self.shape_loops(stage, self.pick([0, 1, 1, 2]), shifts=False)
            axis = self.axis(stage, self.pick(filter(reduces, stage.leaf_iter_vars)))
            place = self.pick(range(-1, len(stage.op.axis) + 1))
            self.step(f"s.rfactor({name}, {axis}, {place})", count, "F")
        elif self.option("cache_write", 0.08):
            self.shape_loops(stage, self.pick([0, 0, 1, 2]), shifts=False)
            outputs = (
                name if count == 1 else f"[{', '.join(map(self.name, stage.origin_op.outputs))}]"
            )
            call = f"s.cache_write({outputs}, {self.pick(self.scopes)!r})"
            self.step(call, count, "W")

    def cache_reads(self, stage):
        if isinstance(stage.op, te.ScanOp):
            return
        for tensor in stage.op.input_tensors:
            if self.option("cache_read", 0.03) and self.allowed(has_fixed_bounds(stage)):
                readers = [x for x in self.s.stages if tensor in set(x.op.input_tensors)]
                others = [x for x in readers if is_compute(x) and has_fixed_bounds(x)]
                chosen = dict.fromkeys([stage, *(x for x in others if self.chance(0.3))])
                call = f"s.cache_read({self.name(tensor)}, {self.pick(self.scopes)!r}, "
                self.step(f"{call}[{', '.join(map(self.tensor, chosen))}])", 1, "R")

    # ------------------------------------------------------------------ loops

    def shape_loops(self, stage, count, shifts=True):
        moves = {self.split: 5, self.fuse: 2, self.reorder: 3, self.tile: 1.5}
        for _ in range(count):
            self.pick(moves)(stage, shifts)

    def tail(self, stage, axis, shifts):
        tail = self.pick(TAILS)
        outer = stage.leaf_iter_vars[: stage.leaf_iter_vars.index(axis) + 1]
        is_plain = is_compute(stage) and not stage.mixed_axes()
        may_shift = shifts and is_plain and all(map(is_spatial, outer))
        return tail if tail != "shift" or self.allowed(may_shift) else "auto"

    def split(self, stage, shifts):
        if not stage.leaf_iter_vars:
            return self.apply(stage, "fuse", results=1)
        axis = self.pick(stage.leaf_iter_vars)
        tail, size = self.tail(stage, axis, shifts), self.pick(FACTORS)
        sizes = [x.name for x, n in self.script.values["data"].items() if n in range(1, 9)]
        if sizes and self.chance(0.05):
            size = self.pick(sizes)
        options = [f"{self.pick({'factor': 4, 'nparts': 1})}={size}"]
        options += [f"tail={tail!r}"] * (tail != "auto")
        parts = self.apply(stage, "split", axis, *options, results=2)
        if parts and (tail == "shift" or axis in self.shifted):
            self.shifted.update(parts if axis in self.shifted else parts[:1])

    def tile(self, stage, shifts):
        axes = [axis for axis in stage.leaf_iter_vars if self.allowed(is_spatial(axis))]
        if len(axes) >= 2 and self.shifted.isdisjoint(axes):
            x, y = self.script.shuffled(axes)[:2]
            sizes, tail = (self.pick(FACTORS), self.pick(FACTORS)), self.tail(stage, x, False)
            self.apply(stage, "tile", x, y, *sizes, f"tail={tail!r}", results=4)

    def fuse(self, stage, shifts):
        leaves = stage.leaf_iter_vars
        may_mix = shifts and is_compute(stage) and not self.shifted and self.option("mix", 0.1)
        pairs = [
            pair
            for pair in pairwise(leaves)
            if self.allowed(may_mix or pair[0].iter_type == pair[1].iter_type)
        ]
        if pairs and self.allowed(has_fixed_bounds(stage)):
            pair = self.pick(pairs)
            fused = self.apply(stage, "fuse", *pair, results=1)
            if fused and not self.shifted.isdisjoint(pair):
                self.shifted.update(fused)

    def reorder(self, stage, shifts):
        leaves = stage.leaf_iter_vars
        axes = [axis for axis in leaves if self.allowed(axis.iter_type != IterVar.Ordered)]
        if stage.op.reduce_axis and not self.reckless:
            axes = [axis for axis in axes if axis not in self.shifted]
            if not has_fixed_bounds(stage) or not self.shifted.isdisjoint(leaves):
                axes = list(filter(is_spatial, axes))
        if len(axes) >= 2:
            self.apply(stage, "reorder", *self.script.shuffled(axes))

    def lay_out(self, stage):
        tensor = stage.origin_op.output(0)
        is_static = all(hasattr(extent, "value") for extent in tensor.shape)
        stored_plainly = self.is_read_as_memory(stage) or stage in self.tensorized
        if stage.loops.carries:
            return
        if tensor.ndim not in LAYOUTS or (stage in self.arguments and not is_static):
            return
        if self.allowed(not stored_plainly and stage.op not in self.states):
            function, padding = f"lambda {self.pick(LAYOUTS[tensor.ndim])}", self.pick([None, 0, 7])
            done = self.apply(stage, "transform_layout", function, f"pad_value={padding}")
            for each in stage.origin_op.outputs if done is not None else ():
                self.script.lines[-1] += f"; layouts[{self.name(each)}] = {function}, {padding}"
                self.script.values["layouts"][each] = eval(function), padding

    # ------------------------------------------------------------------ places

    def sites(self, stage):
        """The loops that hold every read of a stage."""
        readers = self.readers(stage)
        if self.reckless and self.chance(0.3):
            others = [x for x in self.s.stages if x is not stage]
            return [site for each in others for site in self.around(each) if site[0] is each]
        if not readers or any(isinstance(x.op, te.ExternOp | te.ScanOp) for x in readers):
            return []
        sites = [x for x in self.around(readers[0]) if all(x in self.around(y) for y in readers)]
        if stage in self.cells:
            sites = [x for x in sites if self.allowed(x[0] in self.cells)]
        sites = [x for x in sites if x[0] not in self.replaced]
        return [site for site in sites if self.allowed(not self.is_read_early(stage, *site))]

    def is_read_early(self, stage, parent, depth):
        """Whether `parent` may need the stage before it enters its first `depth` loops."""
        if isinstance(parent.op, te.ScatterOp) or not parent.op.reduce_axis:
            return False
        early = parent.op.body[0].init or not has_fixed_bounds(parent)
        if early and parent.mixed_axes():
            return True
        return bool(early) and not all(map(is_spatial, parent.leaf_iter_vars[:depth]))

    def attach(self, stage):
        if not (sites := self.sites(stage)):
            return
        site = self.pick(sites)
        may_group = is_compute(stage) and not stage.is_output and stage.op.input_tensors
        if self.chance(0.05) and may_group:
            group = self.group(stage)
            done = self.step(f"{group}.compute_at({', '.join(self.site(site))})")
        else:
            done = self.apply(stage, "compute_at", *self.site(site))
        if done is None:
            return
        if self.chance(0.03) and stage.group is None:
            self.apply(stage, "compute_root")
            return
        if all(outer is not stage for outer, _ in self.around(site[0])):
            self.places[stage] = site
        if is_compute(stage):
            self.keep(stage, site)

    def group(self, stage):
        inputs = ", ".join(map(self.name, stage.op.input_tensors))
        return self.script.assign("g", f"s.create_group({self.tensor(stage)}, [{inputs}])")

    def keep(self, stage, site):
        """Choose where an attached stage is stored, and whether it slides."""
        outer = self.around(stage, own=False)
        if self.option("store_at", 0.15):
            count = len(outer)
            while count and self.allowed(self.is_serial(outer[count - 1])) and self.chance(0.7):
                count -= 1
            if count:
                self.apply(stage, "store_at", *self.site(outer[count - 1]))
            else:
                self.apply(stage, "store_root")
        if self.option("slide", 0.2) and self.allowed(not self.is_read_as_memory(stage)):
            may_slide = self.allowed(self.is_serial(site) and stage not in self.cells)
            self.apply(stage, "slide" if may_slide and self.chance(0.8) else "rolling_buffer")

    # ------------------------------------------------------------------ the whole

    def shape(self, stage):
        self.shape_loops(stage, self.pick({0: 3, 1: 4, 2: 3, 3: 2, 4: 1}))

    def annotate(self, stage):
        """Say how the stage's loops run on the target, once they are shaped and placed."""
        raise NotImplementedError

    def schedule(self, stage):
        if isinstance(stage.op, te.ExternOp):
            return
        if self.option("layout", 0.01) and (
            is_compute(stage) or isinstance(stage.op, te.PlaceholderOp)
        ):
            self.lay_out(stage)
        if isinstance(stage.op, te.PlaceholderOp):
            return
        is_free = not stage.is_output and stage not in self.scan_parts
        movable = self.allowed(is_compute(stage) and is_free)
        if movable and self.chance(0.2) and self.allowed(not stage.op.reduce_axis):
            is_stored = self.is_read_as_memory(stage)
            if self.allowed(not is_stored) and self.apply(stage, "compute_inline") is not None:
                self.inlined.add(stage)
                return
        self.shape(stage)
        if movable and self.chance(0.75):
            self.attach(stage)
        if stage in self.cells and stage not in self.places and not self.reckless:
            outer = [site for x in self.readers(stage) for site in self.around(x, own=False)]
            steps = [site for site in outer if site[0].op in self.scans_around[stage]]
            self.places.update((stage, site) for site in steps[-1:])
        if isinstance(stage.op, te.ScanOp) and stage not in self.cells and self.chance(0.4):
            self.wavefront(stage)
            Scheduler.place_scan(self, stage)
        elif isinstance(stage.op, te.ScanOp):
            self.place_scan(stage)
        self.annotate(stage)

    def wavefront(self, stage):
        rows, options = self.pick([1, 2, 3, 4, 8, 16, 32]), f"parallel={self.chance(0.5)}"
        self.apply(stage, "wavefront", rows, options, f"hint={not self.reckless}")
        # Nothing may be attached to the loops that it replaces.
        if isinstance(stage.op, te.ScanOp) and self.chance(0.8):
            self.replaced.update(self.s[op] for op in (*stage.op.parts, stage.origin_op))

    def place_scan(self, stage):
        """Note where its inits and its updates run."""
        if self.reckless:
            return  # it may be attached inside them
        self.places.update((self.s[x], (stage, len(stage.leaf_iter_vars))) for x in stage.op.update)
        if stage in self.places:
            self.places.update((self.s[x], self.places[stage]) for x in stage.op.init)

    def draw(self):
        self.rewrite_domains()
        for _ in range(self.pick({1: 8, 2: 1})):
            for stage in self.s.stages:
                self.add_stages(stage)
            for stage in self.s.stages:
                self.cache_reads(stage)
        self.scans_around = scan_states(self.s)
        self.cells = {x for x in self.scans_around if not isinstance(x.op, te.PlaceholderOp)}
        for stage in reversed(self.s.stages):
            if stage not in self.finished:
                self.finished.add(stage)
                self.schedule(stage)

"""Random programs of te.iterate, and chains of partial updates outside any loop."""

import contextlib
import textwrap

from ..computations import KINDS, named, texts
from ..script import Script
from ..tensors import DTYPES, Axis, Extent, Tensor, listed, shape_text
from .changes import LARGEST, Changes
from .sweeps import Sweep

HEADER = """\
from fuzz.iterations.checks import check, named_tensor, planned
from tilewright import topi
from tilewright.te import iterate"""
COUNTS = {0: 0.5, 1: 1, 2: 2, 3: 4, 4: 3, 5: 3, 7: 1}
# With no count, a state that counts ends the loop after at most so many steps.
MOST_STEPS = 4
MOST_LOOPS = 3
SWEEPS = 0.08


def value_of(extent):
    return extent.value


class LoopScript(Script):
    """The lines of a function are gathered, and then run as one."""

    def __init__(self, seed):
        super().__init__(seed)
        self.is_large = self.chance(0.15)
        self.bodies = []
        self.run(HEADER)

    def run(self, line):
        if self.bodies:
            self.bodies[-1].append(line)
        else:
            super().run(line)

    @contextlib.contextmanager
    def function(self, header):
        self.bodies.append(body := [])
        yield
        self.bodies.pop()
        self.run("\n".join([header, *(textwrap.indent(line, "    ") for line in body)]))

    @contextlib.contextmanager
    def at_top_level(self):
        bodies, self.bodies = self.bodies, []
        yield
        self.bodies = bodies


class Loops(Changes):
    def __init__(self, script):
        super().__init__(script)
        self.largest = 2000 if script.is_large else 50
        self.loops = 0
        self.counts = []  # the variables that may take any smaller value

    def extent(self, limit):
        with self.script.at_top_level():
            return super().extent(limit)

    def placeholder(self, shape, dtype=None, limits=None):
        with self.script.at_top_level():
            return super().placeholder(shape, dtype, limits)

    def shape(self):
        """In most shapes, a row is neither everything nor a single element."""
        script, side = self.script, int(self.largest**0.5) + 1
        if script.chance(0.35):
            return super().shape()
        first, second = (max(self.extent(side), self.extent(side), key=value_of) for _ in range(2))
        return first, first if script.chance(0.5) else second

    def count(self, shape):
        script = self.script
        if self.counters and script.chance(0.3):
            t, outer = self.counters[-1]
            return script.pick([t, f"{outer.text} - {t}"]), outer
        if (short := [x for x in shape if x.value <= 8]) and script.chance(0.3):
            return (count := script.pick(short)).text, count
        value = min(script.pick(COUNTS), 3 if self.counters else 9)
        if script.chance(0.7):
            return str(value), Extent.of(value)
        name = script.name("c")
        with script.at_top_level():
            script.run(f"{name} = te.var({name!r})")
            script.run(f"data[{name}] = {value}")
        self.counts.append(name)
        return name, Extent(name, value)

    def init(self, shape, dtype, earlier):
        script = self.script
        alike = [x for x in earlier if (x.shape, x.dtype) == (shape, dtype)]
        if alike and script.chance(0.25):
            return script.pick(alike)
        kind = script.pick({"input": 5, "computed": 2, "full": 1})
        if kind == "full":
            name = script.assign("T", f"topi.full({shape_text(shape)}, {dtype!r}, 3)")
            return Tensor(name, shape, dtype, LARGEST)
        given = self.placeholder(shape, dtype)
        self.all.append(given)
        return given if kind == "input" else self.changed(given, ANYTHING)

    def inits(self, first):
        script, found = self.script, [first]
        for _ in range(script.pick({0: 6, 1: 5, 2: 2, 3: 0.5})):
            shape = script.pick({first.shape: 6} | {first.shape[:-1]: 1, (): 0.5})
            dtype = first.dtype if script.chance(0.8) else script.pick(DTYPES)
            found.append(self.init(shape if script.chance(0.95) else self.shape(), dtype, found))
        return script.shuffled(found)

    def updates(self, states, kinds):
        script, latest = self.script, list(states)
        for _ in range(script.pick({1: 4, 2: 4, 3: 2, 4: 0.5})):
            place = script.pick(range(len(states)))
            source = latest[place] if script.chance(0.85) else states[place]
            latest[place] = self.changed(source, kinds)
        if script.chance(0.35):
            # States are then swapped, repeated, reset, or replaced by a step halfway.
            known = [*latest, *latest, *states, *(x for x in self.all if x.magnitude <= LARGEST)]
            for place, state in enumerate(states[: script.pick([1, 9, 9])]):
                alike = [x for x in known if (x.shape, x.dtype) == (state.shape, state.dtype)]
                latest[place] = script.pick(alike)
        elif len(states) > 1 and len({(x.shape, x.dtype) for x in states}) == 1:
            latest = latest[1:] + latest[:1] if script.chance(0.6) else latest
        return latest

    def until(self, states, shape, clock):
        """The name of a function whose result has the `shape`."""
        script, name, axes = self.script, self.script.name("until"), named(shape)
        with script.function(f"def {name}(state):"):
            script.run(f"{listed([x.name for x in states])} = state")
            tested = script.pick(states)
            rest = [self.index(extent, []) for extent in tested.shape[len(shape) :]]
            tests = (
                [f"{self.own(clock).text} >= {MOST_STEPS}"]
                if clock
                else ["te.const(False, 'bool')"]
            )
            if None not in rest:
                value = self.load(tested, [*texts(axes), *rest], "int32").text
                tests.append(f"{value} % 5 == {script.pick(range(5))}")
            (mask,) = self.compute(axes, f"te.any({', '.join(tests)})", [("bool", 1)])
            script.run(f"return {mask.name}")
        return name

    def loop(self, first):
        """The last state that starts as `first`. The others join the known tensors."""
        script, inits = self.script, self.inits(first)
        (count, steps), until, clock = self.count(first.shape), None, None
        if has_until := script.chance(0.3):
            shortest = min((x.shape for x in inits), key=len)
            may_freeze = all(x.shape[: len(shortest)] == shortest for x in inits)
            tested = shortest[: script.pick([0, 1, 9, 9])] if may_freeze else ()
            if script.chance(0.4):
                inits.append(self.placeholder(tested, "int32", (0, MOST_STEPS)))
                count, steps = "None", Extent.of(MOST_STEPS)
        states = [x._replace(name=script.name("S"), magnitude=LARGEST) for x in inits]
        step, t = script.name("step"), script.name("t")
        outside, axes = list(self.all), dict(self.reduce_axes)
        self.all += states
        self.counters.append(Axis(t, steps))
        with script.function(f"def {step}({t}, state):"):
            script.run(f"{listed([x.name for x in states])} = state")
            clock = states[-1] if count == "None" else None
            self.loops += 1
            kinds = script.pick(STYLES if self.loops < MOST_LOOPS else STYLES[:-2])
            updates = [x.name for x in self.updates(states[: -1 if clock else None], kinds)]
            script.run(f"return {listed(updates + ([f'{clock.name} + 1'] if clock else []))}")
        self.counters.pop()
        self.all, self.reduce_axes = outside, axes
        if has_until:
            until = self.until(states, tested, clock)
        results = inits
        for _ in range(1 if self.counters else script.pick({1: 12, 2: 1, 3: 0.5})):
            given, name = listed([x.name for x in results]), script.name("loop")
            results = [x._replace(name=script.name("L")) for x in states]
            call = f"iterate({step}, {given}, {count}, {until}, name={name!r})"
            script.run(f"{listed([x.name for x in results])} = {call}")
        self.all += results
        return results[inits.index(first)]


PARTIAL = {
    Changes.selected: 5,
    Changes.scattered: 3,
    Changes.bordered: 2,
    Changes.multiplied: 2,
    Changes.trailing: 2,
}
ANYTHING = {
    **PARTIAL,
    Changes.pointwise: 2,
    Changes.smoothed: 2,
    Changes.rearranged: 2,
    Changes.along_rows: 1,
    Changes.paired: 1.5,
    Changes.swept: 1,
    Changes.detour: 4,
}
STYLES = [
    {Changes.pointwise: 3, Changes.paired: 1, Changes.swept: 1},
    {Changes.pointwise: 2, Changes.along_rows: 1},
    {Changes.smoothed: 3, Changes.pointwise: 1},
    {Changes.smoothed: 3, Changes.selected: 1, Changes.bordered: 1, Changes.rearranged: 1},
    PARTIAL,
    PARTIAL,
    ANYTHING,
    ANYTHING | {Loops.loop: 8},
    {Changes.pointwise: 2, Changes.selected: 1, Loops.loop: 2},
]


def draw_loops(script):
    """Define the lists `outputs`, `arguments` and `counts`. Returns the names of the arguments."""
    loops = Loops(script)
    state = loops.init(loops.shape(), loops.dtype, [])
    if script.chance(0.1):
        for _ in range(script.pick([1, 2, 3])):
            state = loops.changed(state, {Changes.scattered: 3, Changes.selected: 1})
        outputs = [state]
    elif script.chance(SWEEPS):
        outputs = Sweep(loops).draw()
    else:
        state = loops.loop(state)
        outputs = [x for x in loops.all if x.name[0] == "L" and script.chance(0.5)]
        after = script.pick({"nothing": 6, "change": 2, "reader": 2, "loop": 1})
        if after == "change":
            state = loops.changed(state, ANYTHING)
        elif after == "loop":
            state = loops.loop(state)
        elif after == "reader":
            state = script.pick(KINDS)(loops, state)[-1]
        outputs.append(state)
    outputs += [x for x in loops.all if x.name[0] == "T" and script.chance(0.05)]
    results = list(dict.fromkeys(x.name for x in outputs))
    sizes = [*(x.text for x in loops.sizes), *loops.counts]
    arguments = [*(x.name for x in loops.inputs), *sizes, *results]
    script.run(f"outputs, counts = [{', '.join(results)}], [{', '.join(loops.counts)}]")
    script.run(f"arguments = [{', '.join(arguments)}]")
    return arguments

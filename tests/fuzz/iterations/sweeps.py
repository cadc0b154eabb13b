"""Random loops over the rows of a table, whose step holds a scan over the columns."""

from ..computations import named, texts
from ..tables import Table, Time
from ..tensors import Axis, Extent, Tensor, listed, shape_text
from .changes import LARGEST, bounded


class Sweep:
    def __init__(self, loops):
        script = self.script = loops.script
        self.loops, self.dtype = loops, loops.dtype
        columns, self.rows = (
            max(loops.extent(40), Extent.of(2), key=lambda x: x.value) for _ in "ab"
        )
        self.shape = (*[Extent.of(2)] * script.chance(0.2), columns)
        self.axes, self.t = named(self.shape), script.name("t")
        self.table = Table(loops, loops.placeholder(self.shape), self.axes)
        self.own, self.last = texts(self.axes), [len(self.shape) - 1]
        # The row of a grid that a step replaces, which may lie outside it.
        self.row = script.pick([self.t, f"{self.t} + 1", f"{self.rows.text} - 2 - {self.t}"])

    def state(self, shape):
        return Tensor(self.script.name("S"), shape, self.dtype, LARGEST)

    def of_state(self, state):
        if len(state.shape) <= len(self.shape):
            return self.table.near(state, self.own, self.last)
        moved = f"{self.row} + {self.script.pick([-2, -1, -1, 0, 1, 1])}"
        row = f"te.max(te.min({moved}, {self.rows.text} - 1), 0)"
        value = self.table.near(state._replace(name="@"), self.own, self.last)
        return value._replace(text=value.text.replace("@[", f"{state.name}[{row}, "))

    def value(self, states, times=()):
        loops, value = self.loops, self.table.value(times, ())
        for state in (self.script.pick(states) for _ in range(self.script.pick([1, 2, 3]))):
            value = loops.combine(value, self.of_state(state), self.dtype)
        return loops.mixed(value, [*self.axes, *loops.counters], self.dtype)

    def compute(self, axes, value):
        return self.loops.compute(axes, bounded(value, self.dtype), [(self.dtype, LARGEST)])[0]

    def scan(self, states):
        script, state = self.script, self.state(self.shape)
        time = Time(self.last[0], script.chance(0.3), script.pick([1, 1, 2]), [state])
        script.run(f"{state.name} = te.placeholder({shape_text(self.shape)}, {self.dtype!r})")
        first = [*self.axes[:-1], Axis(self.own[-1], Extent.of(time.lag))]
        init = self.compute(
            first, self.table.value((), ()) if time.is_reverse else self.value(states)
        )
        update = self.compute(self.axes, self.value(states, [time]))
        call = (
            f"te.scan({init.name}, {update.name}, {state.name}, axis=-1, reverse={time.is_reverse})"
        )
        return state._replace(name=script.assign("T", call))

    def update(self, state, row, states):
        script, point = self.script, ", ".join(self.own)
        if len(state.shape) < len(self.shape):
            return script.assign("T", f"topi.maximum({state.name}, topi.max({row.name}, -1))")
        if script.chance(0.4):
            value = self.table.near(row, self.own, self.last)
            row = self.compute(self.axes, self.loops.combine(value, self.value(states), self.dtype))
        if len(state.shape) == len(self.shape):
            return row.name
        shape, new = shape_text(state.shape), f"{row.name}[{point}]"
        if self.row == self.t and script.chance(0.5):
            index = f"lambda {point}: ({self.row}, {point})"
            parts = f"{shape}, {shape_text(self.shape)}, {index}, {row.name}"
            return script.assign("T", f"te.scatter({parts}, init={state.name})")
        value = f"te.if_then_else(y == {self.row}, {new}, {state.name}[y, {point}])"
        return script.assign("T", f"te.compute({shape}, lambda y, {point}: {value})")

    def draw(self):
        """The last states."""
        script, loops = self.script, self.loops
        shapes = [
            script.pick([self.shape, self.shape, (self.rows, *self.shape)])
            for _ in range(script.pick([1, 1, 2]))
        ]
        states = [self.state(shape) for shape in shapes]
        carried = states + [self.state(self.shape[:-1])] * script.chance(0.3)
        inits, step = [loops.placeholder(x.shape).name for x in carried], script.name("step")
        count, known = script.pick([self.rows.text, f"{self.rows.text} - 2"]), list(loops.all)
        loops.counters.append(Axis(self.t, self.rows))
        with script.function(f"def {step}({self.t}, state):"):
            script.run(f"{listed([x.name for x in carried])} = state")
            row = self.scan(states)
            script.run(f"return {listed([self.update(x, row, states) for x in carried])}")
        loops.counters.pop()
        results = [x._replace(name=script.name("L")) for x in carried]
        call = f"iterate({step}, {listed(inits)}, {count}, None, name={step!r})"
        script.run(f"{listed([x.name for x in results])} = {call}")
        loops.all = known + results
        return results

"""Random scans along any axis, in either direction, whose steps may hold scans and scatters."""

from typing import NamedTuple

from .tensors import EXACT, Axis, Extent, Tensor, Value, constant, limited, listed, shape_text


class Time(NamedTuple):
    """A scan that is being drawn."""

    place: int
    is_reverse: bool
    lag: int
    states: list


class Table:
    def __init__(self, computation, source, axes):
        self.computation, self.script = computation, computation.script
        self.source, self.axes, self.dtype = source, axes, source.dtype
        self.own = [axis.text for axis in axes]

    def near(self, tensor, index, places):
        """A read that may be moved along some dimensions, under a clamp or a guard."""
        script, index, guards = self.script, list(index), []
        for place in (each for each in places if script.chance(0.4)):
            axis = self.axes[place]
            index[place] = moved = f"{axis.text} + {script.pick([-2, -1, -1, 1, 1, 2])}"
            if script.chance(0.5):
                index[place] = f"te.max(te.min({moved}, {axis.extent.text} - 1), 0)"
            else:
                guards += [f"{moved} >= 0", f"{moved} < {axis.extent.text}"]
        text, magnitude = self.computation.load(tensor, index, self.dtype)
        if guards:
            text = (
                f"te.if_then_else(te.all({', '.join(guards)}), {text}, {constant(1, self.dtype)})"
            )
        return Value(text, magnitude)

    def earlier(self, time, places):
        index, back = list(self.own), self.script.pick([1, time.lag])
        index[time.place] += f" {'+' if time.is_reverse else '-'} {back}"
        return self.near(self.script.pick(time.states), index, places)

    def value(self, times, made):
        """It reads the innermost state, and perhaps those of the scans around it."""
        combine, script = self.computation.combine, self.script
        value = self.computation.load(self.source, self.own, self.dtype)
        value = self.computation.mixed(value, self.axes, self.dtype, 0.3)
        for depth, time in enumerate(times):
            # Each scan reads its own state only in the rows that those around it are at.
            fixed = {each.place for each in times[: depth + 1]}
            free = [n for n in range(len(self.axes)) if n not in fixed]
            free = [n for n in free if n in {x.place for x in times} or script.chance(0.1)]
            for _ in range(script.pick([1, 1, 2] if time is times[-1] else [0, 1, 2])):
                value = combine(value, self.earlier(time, free), self.dtype)
        for tensor in (each for each in made if script.chance(0.7)):
            value = combine(value, self.near(tensor, self.own, ()), self.dtype)
        return value

    def compute(self, axes, value):
        return self.computation.compute(axes, value.text, [(self.dtype, value.magnitude)])[0]

    def scatter(self, times, made):
        place = self.script.pick([n for n in range(len(self.axes)) if n != times[0].place])
        index, point = list(self.own), ", ".join(self.own)
        others = [axis for n, axis in enumerate(self.axes) if n != times[0].place]
        index[place] = self.computation.index(self.axes[place].extent, others)
        value, start = (self.value(times, made) for _ in range(2))
        name, shape = self.script.name("T"), shape_text(self.source.shape)
        self.script.run(
            f"{name} = te.scatter({shape}, {shape}, lambda {point}: {listed(index)}, "
            f"lambda {point}: {value.text}, {self.script.pick(['te.max', 'None'])}, "
            f"init=lambda {point}: {start.text}, name={name!r})"
        )
        return self.result(name)

    def result(self, name):
        return Tensor(name, self.source.shape, self.dtype, EXACT.get(self.dtype, 1))

    def scan(self, places, around, made):
        """A scan along the first of `places`, which holds one along each of the others."""
        script, (place, *inner) = self.script, places
        states = [self.result(script.name("S")) for _ in range(script.pick([1, 1, 1, 2]))]
        time = Time(place, script.chance(0.3), script.pick([1, 1, 1, 2]), states)
        times, shape = [*around, time], shape_text(self.source.shape)
        first = [
            *self.axes[:place],
            Axis(self.own[place], Extent.of(time.lag)),
            *self.axes[place + 1 :],
        ]
        inits, updates, made = [], [], list(made)
        for state in states:
            script.run(f"{state.name} = te.placeholder({shape}, {self.dtype!r}, {state.name!r})")
            inits.append(self.compute(first, self.value(around, ())))
        if script.chance(0.3):
            made.append(self.compute(self.axes, self.value(times, made)))
        nested = []
        if inner:
            nested = self.scan(inner, times, made)
        elif not around and len(self.axes) > 1 and script.chance(0.3):
            nested = [self.scatter(times, made)]
        made += nested
        for _ in states:
            is_direct = nested and script.chance(0.5)
            value = None if is_direct else limited(self.value(times, made), self.dtype, 1)
            updates.append(nested.pop() if is_direct else self.compute(self.axes, value))
        parts = ", ".join(listed([x.name for x in each]) for each in (inits, updates, states))
        names, axis = [script.name("T") for _ in states], place - script.pick([0, len(self.axes)])
        options = f"name={names[0]!r}, axis={axis}, reverse={time.is_reverse}"
        script.run(f"{', '.join(names)} = te.scan({parts}, {options})")
        return list(map(self.result, names))

    def part(self, results, places):
        """A reader of the rows at one end, of evenly spaced ones, or of the greatest elements."""
        script, axes, index = self.script, list(self.axes), list(self.own)
        place, kind = script.pick(places), script.pick({"end": 3, "spaced": 1, "greatest": 1})
        extent, folded = axes[place].extent, []
        if kind == "spaced":
            axes[place] = Axis(index[place], extent.derived("{} // 3"))
            index[place] += f" * 3 + {script.pick([0, 2])}"
        elif kind == "end":
            index[place] = script.pick(["0", "1", f"{extent.text} - 1", f"{extent.text} - 2"])
            del axes[place]
        for n in (
            sorted(script.pick([places, places[-1:]]), reverse=True) if kind == "greatest" else ()
        ):
            index[n] = script.assign("r", f"te.reduce_axis((0, {axes.pop(n).extent.text}), 'r')")
            folded.insert(0, index[n])
        value, *others = (self.computation.load(each, index, self.dtype) for each in results)
        for other in others:
            value = self.computation.combine(value, other, self.dtype)
        if folded:
            value = Value(f"te.max({value.text}, axis=[{', '.join(folded)}])", value.magnitude)
        return self.compute(axes, value)


def draw_table(computation, source, axes):
    script, table = computation.script, Table(computation, source, axes)
    places = script.shuffled(n for n, axis in enumerate(axes) if axis.extent.value > 1)
    places = places[: script.pick({1: 3, 2: 6, 3: 1})]
    results = table.scan(places, [], [])
    return results if script.chance(0.4) else [table.part(results, places)]

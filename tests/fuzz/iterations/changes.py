"""Random changes of a state: each gives a tensor of the same shape and dtype.

A float state holds whole numbers up to `LARGEST`, however many steps change it.
"""

from ..computations import KINDS, Computation, named, texts
from ..tensors import EXACT, Axis, Extent, Value, constant, limited, listed, shape_text, size

LARGEST = 9


def bounded(value, dtype):
    if dtype not in EXACT or value.magnitude <= LARGEST:
        return value.text
    whole = f"({limited(value, dtype, 1).text}).astype('int32')"
    return f"({whole} % {2 * LARGEST + 1} - {LARGEST}).astype({dtype!r})"


class Changes(Computation):
    def __init__(self, script):
        super().__init__(script)
        self.counters = []  # of the loops around, as axes

    def like(self, state, body):
        return self.compute(named(state.shape), body, [(state.dtype, LARGEST)])[0]

    def own(self, tensor, dtype=None):
        return self.load(tensor, texts(named(tensor.shape)), dtype or tensor.dtype)

    def peer(self, state):
        """A tensor of the same shape. A new one changes with the counter alone."""
        if self.counters and self.script.chance(0.08):
            formula = " + ".join(texts([*named(state.shape), self.counters[-1]]))
            self.all.append(self.like(state, f"(({formula}) % 7).astype({state.dtype!r})"))
            return self.all[-1]
        return self.script.pick([state, *(x for x in self.all if x.shape == state.shape)])

    def anywhere(self, tensor, axes, dtype):
        indices = [self.index(extent, axes) for extent in tensor.shape]
        if None in indices:
            return Value(constant(2, dtype), 2)
        return self.load(tensor, indices, dtype)

    # ------------------------------------------------------------------ places and values

    def pivot(self, extent):
        """An index into a dimension that is not empty. It is the same for all of a stage."""
        script, n = self.script, extent.text
        weights = {"counter": 8 * bool(self.counters), "fixed": 1, "table": 1, "data": 1.5}
        if (kind := script.pick(weights)) == "fixed":
            return script.pick(["0", f"({n} - 1)", f"({n} // 2)"])
        if kind == "table":
            return self.looked_up(self.counters, 0, extent.value - 1)
        if kind == "data":
            chosen = self.anywhere(self.some(), self.counters, "int32").text
            return f"{self.compute([], f'{chosen} % {n}', [('int32', 1)])[0].name}[()]"
        t, count = self.counters[-1] if script.chance(0.7) else script.pick(self.counters)
        if count.value <= extent.value and script.chance(0.8):
            return script.pick([t, t, t, f"({n} - 1 - {t})"])
        other = script.pick(self.counters).text
        return script.pick([f"({t} % {n})", f"te.min({t} * 2 + {other}, {n} - 1)"])

    def term(self, state, indices, pivots):
        """A read of the state, or of its like, by the element at `indices`."""
        script, places = self.script, list(indices)
        tensor = self.peer(state) if script.chance(0.3) else state
        kind = script.pick({"own": 3, "slice": 5, "near": 1, "turned": 1})
        place = script.pick(range(len(places)))
        if kind == "slice":
            for each in {place, script.pick(range(len(places))) if script.chance(0.3) else place}:
                places[each] = pivots[each]
        elif kind == "near":
            moved = f"{places[place]} + {script.pick([-1, 1])}"
            places[place] = f"te.max(te.min({moved}, {state.shape[place].text} - 1), 0)"
        elif kind == "turned" and state.shape[0] == state.shape[-1] and len(places) > 1:
            places.reverse()
        elif kind == "turned":
            places[place] = f"{state.shape[place].text} - 1 - ({places[place]})"
        return self.load(tensor, places, state.dtype)

    def new_value(self, state, indices, pivots, axes):
        value = self.term(state, indices, pivots)
        for _ in range(self.script.pick([0, 1, 1, 2])):
            value = self.combine(value, self.term(state, indices, pivots), state.dtype)
        return self.mixed(value, [*axes, *self.counters], state.dtype, 0.2)

    def pivots(self, state):
        found = {extent: self.pivot(extent) for extent in dict.fromkeys(state.shape)}
        return [found[extent] for extent in state.shape]

    def region(self, state, pivots):
        script, axes = self.script, texts(named(state.shape))
        place = script.pick(range(len(axes)))
        i, j, p, q = axes[place], axes[place - 1], pivots[place], pivots[place - 1]
        forms = {
            f"{i} == {p}": 5,
            f"{i} == {p} * 2 - 1": 1,
            f"{i} > {p}": 1,
            f"{i} <= {p}": 1,
            f"te.all({i} > {p}, {j} > {q})": 3,
            f"te.all({i} > {p}, {j} == {q})": 2,
            f"te.all({i} == {p}, {j} == {q})": 1,
            f"te.all({i} > {p}, {j} > {q}, {j} <= {i})": 1.5,
            f"te.all({i} >= {p} - 1, {i} < {p} + 2)": 1.5,
            f"te.any({i} == {p}, {j} == {q})": 1,
            f"te.any({i} == {p}, {i} == {p} + 2, {j} < 1)": 0.5,
            f"te.all({i} != {p}, {j} != {q})": 1,
            f"{j} < {i}": 0.5,
            f"({i} + {axes[0]} + {p}) % 2 == 0": 1,
            f"te.all({i} > {p}, {self.own(state, 'int32').text} % 3 > 0)": 1,
        }
        return script.pick(forms)

    # ------------------------------------------------------------------ all of a state

    def pointwise(self, state):
        script, dtype, value = self.script, state.dtype, self.own(state)
        for _ in range(script.pick([0, 1, 1, 2])):
            value = self.combine(value, self.own(self.peer(state), dtype), dtype)
        known, self.all = self.all, []  # so that only new inputs are read
        value = self.mixed(value, [*named(state.shape), *self.counters], dtype)
        self.all = known
        return self.like(state, bounded(value, dtype))

    def along_rows(self, state):
        """It mixes the last dimension alone, so that the others may be cut into blocks."""
        *rest, last = named(state.shape)
        k = Axis(self.script.assign("r", f"te.reduce_axis((0, {last.extent.text}))"), last.extent)
        value = self.load(state, texts([*rest, k]), state.dtype)
        total = self.compute(rest, *self.fold(value, state.dtype, rest, [k]))[-1]
        value = self.combine(self.own(state), self.own(total), state.dtype)
        return self.like(state, bounded(value, state.dtype))

    def smoothed(self, state):
        script, axes, dtype = self.script, named(state.shape), state.dtype
        reach, moving = script.pick([1, 1, 2]), [x for x in axes if script.chance(0.8)] or axes
        forms = {"{i}": 3, "te.max(te.min({i}, {n} - 1), 0)": 2, "({i}) % {n}": 1}
        form, value = script.pick(forms), self.own(self.peer(state), dtype)

        def tap(axis, offset):
            moved = form.format(i=f"{axis.text} + {offset}", n=axis.extent.text)
            return self.load(state, [moved if x is axis else x.text for x in axes], dtype)

        for axis in moving:
            for offset in script.pick([(-reach, reach), (-reach, reach), (-1,), (reach,)]):
                value = self.combine(value, tap(axis, offset), dtype)
        body = bounded(self.mixed(value, self.counters, dtype, 0.2), dtype)
        if form == "{i}":
            inside = ", ".join(f"{i} >= {reach}, {i} < {n.text} - {reach}" for i, n in moving)
            border = self.own(state).text if script.chance(0.8) else constant(1, dtype)
            body = f"te.if_then_else(te.all({inside}), {body}, {border})"
        return self.like(state, body)

    def rearranged(self, state):
        axes = named(state.shape)
        value = self.new_value(state, texts(axes), self.pivots(state), axes)
        return self.like(state, bounded(value, state.dtype))

    def multiplied(self, state):
        """A product with itself or with weights, which may start from the state, and its reader."""
        script, axes, dtype = self.script, named(state.shape), state.dtype
        pivots, depth = self.pivots(state), state.shape[-1]
        p, n = pivots[-1], depth.text
        bounds = script.pick([f"0, {n}", f"0, {p}", f"{p}, {n}", f"{p}, te.min({p} + 2, {n})"])
        k = script.assign("r", f"te.reduce_axis(({bounds}), 'k')")
        left = self.load(state, [*texts(axes[:-1]), k], dtype)
        if len(axes) == 2 and state.shape[0] == depth and script.chance(0.7):
            right = self.load(state, script.pick([[k, "j"], ["j", k], [pivots[0], k]]), dtype)
        else:
            right = self.load(self.placeholder((depth, depth), dtype), [k, axes[-1].text], dtype)
        term = limited(Value(f"{left.text} * {right.text}", LARGEST**2), dtype, depth.value + 1)
        start = f", init={self.own(state).text}" * script.chance(0.3)
        if is_limited := script.chance(0.3):
            start += f", where={self.region(state, pivots)}"
        results = [(dtype, term.magnitude * depth.value + LARGEST)]
        (total,) = self.compute(axes, f"te.sum({term.text}, {k}{start})", results)
        if dtype not in EXACT and script.chance(0.3):
            return total
        if dtype not in EXACT and is_limited:
            return state._replace(name=script.assign("T", f"{state.name} - {total.name}"))
        body = bounded(self.combine(self.own(state), self.own(total), dtype), dtype)
        if script.chance(0.6):
            body = f"te.if_then_else({self.region(state, pivots)}, {body}, {self.own(state).text})"
        return self.like(state, body)

    def swept(self, state):
        """A recurrence along the last dimension, which also reads the state, as a table's row."""
        script, axes, dtype = self.script, named(state.shape), state.dtype
        *rest, last = axes
        name, behind = script.name("S"), [*texts(rest), f"{last.text} - 1"]
        script.run(f"{name} = te.placeholder({shape_text(state.shape)}, {dtype!r}, {name!r})")
        start = self.mixed(self.own(state), self.counters, dtype)
        first = [*rest, Axis(last.text, Extent.of(1))]
        (init,) = self.compute(first, bounded(start, dtype), [(dtype, LARGEST)])
        value = self.load(state._replace(name=name), behind, dtype)
        value = self.combine(value, self.own(self.peer(state), dtype), dtype)
        if script.chance(0.6):
            value = self.combine(value, self.load(state, behind, dtype), dtype)
        update = self.like(state, bounded(self.mixed(value, self.counters, dtype), dtype))
        call = f"te.scan({init.name}, {update.name}, {name}, axis=-1)"
        return state._replace(name=script.assign("T", call))

    def paired(self, state):
        """One stage with two results, each of which may replace a state."""
        axes, pivots, other = named(state.shape), self.pivots(state), self.peer(state)
        new = self.new_value(state, texts(axes), pivots, axes) if self.script.chance(0.3) else None
        value = self.combine(new or self.own(state), self.own(other, state.dtype), state.dtype)
        values = [bounded(value, state.dtype), self.own(state).text]
        body = listed(self.script.shuffled(values))
        self.all += (results := self.compute(axes, body, [(state.dtype, LARGEST)] * 2))
        return results[0]

    def detour(self, state):
        """Any operation at all, whose result is then mixed into the state."""
        made = self.script.pick(KINDS)(self, state)
        self.all += made
        other = self.anywhere(made[-1], named(state.shape), state.dtype)
        if self.script.chance(0.7):
            other = self.combine(self.own(state), other, state.dtype)
        return self.like(state, bounded(other, state.dtype))

    # ------------------------------------------------------------------ a part of a state

    def selected(self, state):
        script, axes, dtype = self.script, named(state.shape), state.dtype
        pivots, old = self.pivots(state), self.own(state).text
        region = self.region(state, pivots)
        new = bounded(self.new_value(state, texts(axes), pivots, axes), dtype)
        if script.chance(0.25):
            new = self.own(self.like(state, new)).text
        weights = {"taken": 5, "other": 1, "twice": 2, "topi": 2, "less": 2 * (dtype not in EXACT)}
        if (form := script.pick(weights)) == "topi":
            (mask,) = self.compute(axes, region, [("bool", 1)])
            whole = self.like(state, new)
            name = script.assign("T", f"topi.where({mask.name}, {whole.name}, {state.name})")
            return state._replace(name=name)
        if form == "twice":
            pivots = self.pivots(state)
            second = bounded(self.new_value(state, texts(axes), pivots, axes), dtype)
            old = f"te.if_then_else({self.region(state, pivots)}, {second}, {old})"
        bodies = {
            "other": f"te.if_then_else(~({region}), {old}, {new})",
            "less": f"{old} - te.if_then_else({region}, {new}, {constant(0, dtype)})",
        }
        return self.like(state, bodies.get(form, f"te.if_then_else({region}, {new}, {old})"))

    def trailing(self, state):
        """A step of a blocked factorisation: a corner that shrinks, less a product of its edges."""
        if len(state.shape) != 2 or not self.counters:
            return self.multiplied(state)
        script, dtype, old = self.script, state.dtype, self.own(state).text
        (n, m), t = (x.text for x in state.shape), self.counters[-1].text
        width = script.pick([1, 2, 3, 8])
        first, end = (f"te.min({x}, {n}, {m})" for x in (f"{t} * {width}", f"({t} + 1) * {width}"))
        if self.counters[-1].extent.value * width <= min(x.value for x in state.shape):
            first, end = f"({t} * {width})", f"({t} * {width} + {width})"
        k = script.assign("r", f"te.reduce_axis(({first}, {end}), 'k')")
        is_cut = script.chance(0.4)
        i, j = (f"{end} + i", f"{end} + j") if is_cut else "ij"
        shape = [Extent(f"({x.text} - {end})", 1) if is_cut else x for x in state.shape]
        right = [j, k] if state.shape[0] == state.shape[1] and script.chance(0.4) else [k, j]
        product = " * ".join(self.load(state, at, dtype).text for at in ([i, k], right))
        region = f"te.all({i} >= {end}, {j} >= {end}{f', {j} <= {i}' * script.chance(0.5)})"
        where = f", where={region}" * script.chance(0.3)
        results = [(dtype, width * LARGEST**2)]
        (total,) = self.compute(named(shape), f"te.sum({product}, {k}{where})", results)
        before = self.load(state, [i, j], dtype).text
        new = bounded(Value(f"({before} - {total.name}[i, j])", total.magnitude + LARGEST), dtype)
        if not (where and dtype not in EXACT):
            new = f"te.if_then_else({region}, {new}, {before if is_cut else old})"
        (result,) = self.compute(named(shape), new, [(dtype, LARGEST)])
        if is_cut:
            places = f"{shape_text(state.shape)}, {shape_text(shape)}, lambda i, j: ({i}, {j})"
            call = f"te.scatter({places}, {result.name}, init={state.name})"
            return state._replace(name=script.assign("T", call))
        return result

    def bordered(self, state):
        """Several scatters in a row, whose values may come from before the first."""
        result, pivots = state, self.pivots(state)
        for _ in range(self.script.pick([2, 2, 3])):
            ends = [self.script.pick(["0", f"({x.text} - 1)"]) for x in state.shape]
            source = state if self.script.chance(0.7) else result
            result = self.scattered(source, result, self.script.pick([ends, pivots]))
        return result

    def scattered(self, state, init=None, pivots=None):
        """A row, a box that may follow the counter, or points that data chooses and that meet."""
        script, dtype, pivots = self.script, state.dtype, pivots or self.pivots(state)
        extents, letters, indices, whole = [], [], [], []
        for axis, p in zip(named(state.shape), pivots, strict=True):
            (i, n), is_known = (axis.text, axis.extent.text), "[" not in p
            kinds = {
                (n, i): 4,
                (None, p): 4,
                (f"{n} - {p}", f"{p} + {i}"): 2 * is_known,
                (p, i): is_known,
                (f"{n} - {p} - 1", f"{p} + 1 + {i}"): 2 * is_known,
                (f"({n} + 1) // 2", f"{i} * 2"): 0.5,
                (n, f"{n} - 1 - {i}"): 0.5,
                ("3", "data"): 1.5,
            }
            extent, index = script.pick(kinds)
            if index == "data":
                table = self.placeholder([Extent.of(3)], "int32", (0, axis.extent.value - 1))
                index = f"{table.name}[{i}]"
            extents += [extent] * (extent is not None)
            letters += [i] * (extent is not None)
            whole += [axis] * (extent == n)
            indices.append(index)
        point = f"lambda {', '.join(letters)}:"
        value = f"{point} {bounded(self.new_value(state, indices, pivots, whole), dtype)}"
        if script.chance(0.35):
            value = script.assign("T", f"te.compute({listed(extents)}, {value}, 'values')")
        options = script.pick({"None": 4, "te.max": 1, "te.sum": 2 * (dtype not in EXACT)})
        if script.chance(0.2):
            options += f", where={point} {self.term(state, indices, pivots).text} > 0"
        name = script.name("T")
        script.run(
            f"{name} = te.scatter({shape_text(state.shape)}, {listed(extents)}, "
            f"{point} {listed(indices)}, {value}, {options}, "
            f"init={(init or state).name}, name={name!r})"
        )
        return state._replace(name=name)

    def changed(self, state, kinds):
        is_plain = not state.shape or not all(extent.value for extent in state.shape)
        kind = Changes.pointwise if is_plain else self.script.pick(kinds)
        if kind in (Changes.multiplied, Changes.detour) and size(state.shape) > 2 * self.largest:
            kind = Changes.pointwise
        self.all.append(result := kind(self, state))
        return result

"""Random computations: graphs of every kind of operation, on awkward sizes."""

from .tables import draw_table
from .tensors import (
    DTYPES,
    EXACT,
    Axis,
    Extent,
    Tensor,
    Tensors,
    Value,
    constant,
    limited,
    listed,
    shape_text,
    size,
)

LETTERS = "ijklmpq"


def named(extents):
    return [Axis(letter, extent) for letter, extent in zip(LETTERS, extents, strict=False)]


def texts(axes):
    return [axis.text for axis in axes]


class Computation(Tensors):
    def __init__(self, script):
        super().__init__(script)
        self.reduce_axes = {}

    def result_dtype(self, source):
        return self.script.pick(DTYPES) if self.script.chance(0.1) else source.dtype

    def finish(self, axes, value, dtype):
        value = self.mixed(value, axes, dtype)
        if self.script.chance(0.05):
            other = self.operand(axes, "int32")
            results = [(dtype, value.magnitude), ("int32", 1)]
            return self.compute(axes, f"({value.text}, {other.text})", results)
        return self.compute(axes, value.text, [(dtype, value.magnitude)])

    # ------------------------------------------------------------------ pure stages

    def elementwise(self, source):
        axes, dtype = named(source.shape), self.result_dtype(source)
        return self.finish(axes, self.load(source, texts(axes), dtype), dtype)

    def transpose(self, source):
        """It may also broadcast along a new dimension."""
        axes, dtype = named(source.shape), self.result_dtype(source)
        value = self.load(source, texts(axes), dtype)
        if len(axes) < 2 or (len(axes) < 4 and self.script.chance(0.3)):
            axes.append(Axis("b", self.extent(2 * self.largest // size(source.shape))))
        return self.finish(self.script.shuffled(axes), value, dtype)

    def stencil(self, source):
        script, axes, reaches = self.script, [], []
        for axis in named(source.shape):
            reaches.append(min(script.pick([0, 1, 2, 2, 3]), axis.extent.value))
            axes.append(Axis(axis.text, axis.extent.derived(f"{{}} - {reaches[-1]}")))
        value = None
        for _ in range(script.pick([2, 3])):
            offsets = [script.pick([0, reach, reach // 2]) for reach in reaches]
            indices = [f"{x.text} + {n}" for x, n in zip(axes, offsets, strict=True)]
            tap = self.load(source, indices, source.dtype)
            value = tap if value is None else self.combine(value, tap, source.dtype)
        return self.finish(axes, value, source.dtype)

    def pad(self, source):
        axes, indices, inside = [], [], []
        for letter, extent in named(source.shape):
            before, after = (self.script.pick([0, 0, 1, 1, 2]) for _ in range(2))
            axes.append(Axis(letter, extent.derived(f"{{}} + {before + after}")))
            indices.append(f"{letter} - {before}")
            inside += [f"{letter} >= {before}"] * bool(before)
            inside += [f"{letter} < {extent.text} + {before}"] * bool(after)
        text, magnitude = self.load(source, indices, source.dtype)
        if inside:
            fill = constant(self.script.pick([0, 1]), source.dtype)
            text = f"te.if_then_else(te.all({', '.join(inside)}), {text}, {fill})"
        return self.finish(axes, Value(text, magnitude + 1), source.dtype)

    def resample(self, source):
        forms = [
            ("{}", "{i}"),
            ("{}", "{n} - 1 - {i}"),
            ("({} + 1) // 2", "2 * {i}"),
            ("{} // 3", "3 * {i} + 2"),
            ("{}", "({i} + 2) % {n}"),
            ("{}", "te.max({i} - 1, 0)"),
            ("{}", "{i} // 3 * 3"),
            ("{}", "te.min(te.abs({i} - 2), {n} - 1)"),
        ]
        if size(source.shape) <= self.largest // 2:
            forms += [("{} * 2", "{i} // 2"), ("{} * 2", "{i} % {n}")]
        axes, indices = [], []
        for letter, extent in named(source.shape):
            length, index = self.script.pick(forms if extent.value else forms[:1])
            axes.append(Axis(letter, extent.derived(length)))
            indices.append(index.format(i=letter, n=extent.text))
        return self.finish(axes, self.load(source, indices, source.dtype), source.dtype)

    def reshape(self, source):
        if not source.shape:
            return self.transpose(source)
        *others, last = named(source.shape)
        if others and self.script.chance(0.6):
            *others, row = others
            axes = [*others, Axis("f", row.extent.derived("{} * {}", last.extent))]
            indices = [f"f // {last.extent.text}", f"f % {last.extent.text}"]
        else:
            width = self.script.pick([2, 3, 4])
            rows = last.extent.derived(f"{{}} // {width}")
            axes = [*others, Axis("f", rows), Axis("g", Extent.of(width))]
            indices = [f"f * {width} + g"]
        value = self.load(source, [*texts(others), *indices], source.dtype)
        return self.finish(axes, value, source.dtype)

    def gather(self, source):
        if not source.shape or not source.shape[0].value:
            return self.elementwise(source)
        rows, *others = source.shape
        axes = named([self.extent(self.largest // size(others)), *others])
        margin = self.script.pick([0, 2])
        row = self.looked_up(axes, -margin, rows.value - 1 + margin)
        text, magnitude = self.load(source, [row, *texts(axes[1:])], source.dtype)
        if margin:
            inside = f"te.all({row} >= 0, {row} < {rows.text})"
            text = f"te.if_then_else({inside}, {text}, {constant(0, source.dtype)})"
        return self.finish(axes, Value(text, magnitude), source.dtype)

    def concatenate(self, source):
        if not source.shape or size(source.shape) > self.largest:
            return self.elementwise(source)
        other = self.script.pick([x for x in self.all if x.shape == source.shape])
        axes, place = named(source.shape), self.script.pick(range(len(source.shape)))
        letter, extent = axes[place]
        indices = texts(axes)
        first = self.load(source, indices, source.dtype)
        indices[place] = f"{letter} - {extent.text}"
        second = self.load(other, indices, source.dtype)
        axes[place] = Axis(letter, extent.derived("{} * 2"))
        text = f"te.if_then_else({letter} < {extent.text}, {first.text}, {second.text})"
        return self.finish(axes, Value(text, max(first.magnitude, second.magnitude)), source.dtype)

    # ------------------------------------------------------------------ reductions

    def reduce_axis(self, extent, spatial, earlier):
        """An axis within range(extent), and the binding that makes it inside the lambda, if any."""
        script, name, end = self.script, self.script.name("r"), extent.text
        kind = script.pick({"whole": 14, "late": 2, "dependent": 2, "data": 1.5})
        others = [*spatial, *earlier] if script.chance(0.3) else spatial
        if kind == "dependent" and others:
            other = script.pick(others).text
            bounds = script.pick(
                [
                    f"0, te.min({other} + 1, {end})",
                    f"te.min({other}, {end}), {end}",
                    f"te.min({other}, {end}), te.min({other} + 3, {end})",
                ]
            )
        elif kind == "data" and extent.value:
            begin = self.looked_up(spatial, 0, extent.value // 2) if script.chance(0.6) else "0"
            bounds = f"{begin}, {self.looked_up(spatial, 0, extent.value)}"
        else:
            begin = min(script.pick([1, 2]), extent.value) if kind == "late" else 0
            shared = self.reduce_axes.get((begin, end))
            if shared is None or shared in texts(earlier) or script.chance(0.5):
                script.run(f"{name} = te.reduce_axis(({begin}, {end}), {name!r})")
                shared = self.reduce_axes[begin, end] = name
            return Axis(shared, extent), None
        return Axis(name, extent), f"({name} := te.reduce_axis(({bounds}), {name!r}))"

    def reduction(self, source):
        """Sums over dimensions, windows and contractions."""
        if not source.shape:
            return self.transpose(source)
        script, spatial, plan = self.script, [], []
        forced = script.pick(range(len(source.shape)))
        for place, (letter, extent) in enumerate(named(source.shape)):
            role = script.pick({"kept": 6 * (place != forced), "reduced": 3, "window": 1.5})
            width = min(script.pick([2, 3]), extent.value + 1)
            if role == "window":
                spatial.append(Axis(letter, extent.derived(f"{{}} - {width - 1}")))
                plan.append((f"{letter} + {{}}", Extent.of(width)))
            elif role == "kept":
                spatial.append(Axis(letter, extent))
                plan.append((letter, None))
            else:
                plan.append(("{}", extent))
        if len(spatial) < 2 and script.chance(0.55):
            spatial.append(Axis("b", self.extent(4 * self.largest // size(source.shape))))
        reduced, bindings, indices = [], [], []
        for template, extent in plan:
            if extent is not None:
                axis, binding = self.reduce_axis(extent, spatial, reduced)
                reduced.append(axis)
                bindings += [binding] * bool(binding)
            indices.append(template.format(reduced[-1].text if reduced else ""))
        dtype = self.result_dtype(source)
        value = self.mixed(self.load(source, indices, dtype), [*spatial, *reduced], dtype, 0.65)
        body, results = self.fold(value, dtype, spatial, reduced)
        if bindings:
            body = f"[{', '.join(bindings)}, {body}][-1]"
        return self.compute(spatial, body, results)

    def product(self, source):
        """A plain matrix product, which a schedule may tensorize."""
        if len(source.shape) != 2 or source.magnitude * 1000 > EXACT.get(source.dtype, 2**62):
            return self.reduction(source)
        (rows, depth), dtype = source.shape, source.dtype
        other = self.placeholder((depth, self.extent(9)), dtype)
        k = self.script.assign("r", f"te.reduce_axis((0, {depth.text}), 'k')")
        body = f"te.sum({source.name}[i, {k}] * {other.name}[{k}, j], {k})"
        magnitude = source.magnitude * other.magnitude * depth.value
        results = self.compute(named([rows, other.shape[1]]), body, [(dtype, magnitude)])
        if (made := self.script.values.get(results[0].name)) is not None:  # not in a loop's step
            self.script.products.add(made.op)
        return results

    def limit(self, axes):
        """A condition on two of the axes, which makes a triangle or a band."""
        one, other = texts((self.script.shuffled(axes) * 2)[:2])
        forms = ["{} <= {}", "{} > {} + 1", "{} + {} < 5", "te.abs({} - {}) <= 1", "2 * {} >= {}"]
        return self.script.pick(forms).format(one, other)

    def triangle(self, source):
        """A reduction that is read only under a condition."""
        (*_, total) = results = self.script.pick([self.product, self.reduction])(source)
        if len(total.shape) < 2:
            return results
        axes = named(total.shape)
        value, nothing = self.load(total, texts(axes), total.dtype), constant(1, total.dtype)
        text = f"te.if_then_else({self.limit(axes)}, {value.text}, {nothing})"
        return self.compute(axes, text, [(total.dtype, value.magnitude + 1)])

    def pairwise(self, source):
        """A reduction over each pair of rows, which is symmetric unless its fold says otherwise."""
        if len(source.shape) != 2 or source.shape[0].value > 12:
            return self.reduction(source)
        (rows, depth), dtype = source.shape, source.dtype
        k = Axis(self.script.assign("r", f"te.reduce_axis((0, {depth.text}))"), depth)
        one, other = (self.load(source, [row, k.text], dtype) for row in "ij")
        form = self.script.pick(["{} + {}", "te.abs({} - {})", "{} - {}"])
        value = Value(f"({form.format(one.text, other.text)})", 2 * one.magnitude)
        axes = named([rows, rows])
        return self.compute(axes, *self.fold(value, dtype, axes, [k]))

    def prefix(self, source):
        """A fold that gains a term at each element, whose result may be read in another order."""
        if not source.shape:
            return self.elementwise(source)
        script, axes, dtype = self.script, named(source.shape), source.dtype
        place = script.pick(range(len(axes)))
        (i, extent), others = axes[place], [*axes[:place], *axes[place + 1 :]]
        n = extent.text
        if extent.value > 1 and script.chance(0.25):
            return self.moved(self.running(source, axes, place))
        ranges = ["0, {i} + 1", "0, {i}", "{i}, {n}", "{i} + 2, {n}", "0, {n} - {i}", "1, {i} - 1"]
        bounds = script.pick([*ranges, "{n} - 1 - {i}, {n}", "0, te.min({i} + 3, {n})"])
        k = Axis("q", extent)
        value = self.load(source, texts([*axes[:place], k, *axes[place + 1 :]]), dtype)
        value = self.mixed(value, [*others, k], dtype)
        if dtype not in EXACT and script.chance(0.2):
            body, results = f"affine(({value.text},) * 2, axis=q)", [(dtype, float("inf"))] * 2
        else:
            body, results = self.fold(value, dtype, axes if script.chance(0.5) else others, [k])
        binding = f"(q := te.reduce_axis(({bounds.format(i=i, n=n)}), 'k'))"
        return self.moved(self.compute(axes, f"[{binding}, {body}][-1]", results))

    def running(self, source, axes, place):
        """A scan whose step is one exact operator."""
        script, dtype, (i, extent) = self.script, source.dtype, axes[place]
        state, back = Tensor(script.name("S"), source.shape, dtype, 1), script.chance(0.3)
        script.run(f"{state.name} = te.placeholder({shape_text(state.shape)}, {dtype!r})")

        def at(tensor, row):
            return self.load(tensor, [*texts(axes[:place]), row, *texts(axes[place + 1 :])], dtype)

        first = [*axes[:place], Axis(i, Extent.of(1)), *axes[place + 1 :]]
        (init,) = self.compute(first, at(source, f"{extent.text} - 1").text, [(dtype, 1)])
        forms = ["te.max({}, {})", *(["{} - {}", "{1} ^ {0}"] if dtype not in EXACT else [])]
        step = script.pick(forms).format(at(state, f"{i} {'-+'[back]} 1").text, at(source, i).text)
        (update,) = self.compute(axes, step, [(dtype, 1)])
        call = f"te.scan({init.name}, {update.name}, {state.name}, axis={place}, reverse={back})"
        return [source._replace(name=script.assign("T", call))]

    def moved(self, results):
        """The last of the results, perhaps with its dimensions in reverse and one flipped."""
        if self.script.chance(0.6):
            return results
        axes, last = named(results[-1].shape[::-1]), results[-1]
        flipped = self.script.pick([*axes, None])
        index = [f"{x.extent.text} - 1 - {x.text}" if x is flipped else x.text for x in axes[::-1]]
        value = self.load(last, index, last.dtype)
        return self.compute(axes, value.text, [(last.dtype, last.magnitude)])

    def siblings(self, source):
        """Two reductions of one input over one domain."""
        if not source.shape:
            return self.transpose(source)
        *spatial, last = named(source.shape)
        results = []
        for _ in range(2):
            k = Axis(
                self.script.assign("r", f"te.reduce_axis((0, {last.extent.text}))"), last.extent
            )
            value = self.load(source, texts([*spatial, k]), source.dtype)
            value = self.mixed(value, [*spatial, k], source.dtype)
            results += self.compute(spatial, *self.fold(value, source.dtype, spatial, [k]))
        return results

    def window(self, source):
        """Taps that meet a border, which data may shift, as a reduction or written out."""
        if not source.shape or not source.shape[-1].value:
            return self.elementwise(source)
        script, axes, dtype = self.script, named(source.shape), source.dtype
        (letter, extent), reach = axes[-1], script.pick([1, 2, 4])
        forms = [
            "te.max(te.min({i}, {n} - 1), 0)",
            "te.min(te.abs({i}), {n} - 1)",
            "({i}) % {n}",
            "{i}",
        ]
        form = script.pick(forms)
        shift = f" + {self.looked_up(axes[:-1], -9, 9)}" if script.chance(0.3) else ""

        def tap(offset):
            place = f"{letter} + {offset}{shift}"
            value = self.load(
                source, [*texts(axes[:-1]), form.format(i=place, n=extent.text)], dtype
            )
            inside = f"te.all({place} >= 0, {place} < {extent.text})"
            guarded = f"te.if_then_else({inside}, {value.text}, {constant(0, dtype)})"
            return value._replace(text=guarded) if form == "{i}" else value

        if script.chance(0.4):
            taps = [tap(offset) for offset in range(-reach, reach + 1)]
            text = f"te.max({', '.join(each.text for each in taps)})"
            return self.finish(axes, Value(text, taps[0].magnitude), dtype)
        r = script.assign("r", f"te.reduce_axis((0, {2 * reach + 1}))")
        reduced = [Axis(r, Extent.of(2 * reach + 1))]
        return self.compute(axes, *self.fold(tap(f"{r} - {reach}"), dtype, axes, reduced))

    def fold(self, value, dtype, spatial, reduced):
        script, count = self.script, size(axis.extent for axis in reduced) + 1
        value = limited(value, dtype, 4 * count)
        options = f"axis=[{', '.join(texts(reduced))}]"
        limit = self.limit([*spatial, *reduced])
        if script.option("limit", 0.15):
            options += f", where={limit}"
        elif script.chance(0.15):
            one, other = (script.pick(axes).text for axes in (reduced, [*spatial, *reduced]))
            tested = self.operand([*spatial, *reduced], "int32").text if script.chance(0.4) else "1"
            options += f", where=({one} + {other} + {tested}) % 3 > 0"
        weights = {"te.sum": 12, "te.max": 2, "te.min": 1, "argmax": 1.5, "sum_and_max": 1}
        reducer = script.pick(weights | {"xor": dtype not in EXACT})
        if reducer in ("argmax", "sum_and_max"):
            first = f"{reduced[0].text}.var" if reducer == "argmax" else f"{reduced[0].text} * 3"
            # An empty maximum is far from exact, so its readers must clamp it.
            results = [("int32", 1), (dtype, float("inf"))]
            return f"{reducer}(({first}, {value.text}), {options})", results
        magnitude = value.magnitude * count if reducer == "te.sum" else float("inf")
        if script.chance(0.15):
            value = value._replace(
                text=f"te.if_then_else({limit}, {value.text}, {constant(0, dtype)})"
            )
        if script.chance(0.2):
            start = self.operand(spatial, dtype) if script.chance(0.6) else None
            start = limited(start or Value(constant(2, dtype), 2), dtype, 4)
            options += f", init={start.text}"
            magnitude += start.magnitude
        return f"{reducer}({value.text}, {options})", [(dtype, magnitude)]

    # ------------------------------------------------------------------ the other operations

    def scan(self, source):
        if not source.shape or source.shape[0].value < 2:
            return self.elementwise(source)
        script, dtype, axes = self.script, source.dtype, named(source.shape)
        row, rest, lag = texts(axes[1:]), axes[1:], script.pick([1, 1, 2])
        state = Tensor(script.name("S"), source.shape, dtype, EXACT.get(dtype, 1))
        shape = shape_text(state.shape)
        script.run(f"{state.name} = te.placeholder({shape}, {dtype!r}, {state.name!r})")
        start = self.load(source, texts(axes), dtype)
        (init,) = self.compute([Axis("i", Extent.of(lag)), *rest], start.text, [(dtype, 1)])
        if rest and script.chance(0.3):
            across = script.assign("r", f"te.reduce_axis((0, {rest[-1].extent.text}), 'r')")
            earlier = self.load(state, [f"i - {lag}", *row[:-1], across], dtype)
            value = limited(self.combine(earlier, start, dtype), dtype, rest[-1].extent.value + 1)
            body = f"te.sum({value.text}, axis={across})"
        else:
            place = [self.index(axis.extent, rest) for axis in rest]
            body = self.combine(self.load(state, [f"i - {lag}", *place], dtype), start, dtype).text
        (update,) = self.compute(axes, body, [(dtype, state.magnitude)])
        if script.chance(0.5):
            place = [self.index(axis.extent, rest) for axis in rest]
            value = self.load(update, ["i", *place], dtype)
            value = self.combine(value, self.load(state, ["i - 1", *row], dtype), dtype)
            (update,) = self.compute(axes, value.text, [(dtype, 1)])
        name = script.name("T")
        script.run(f"{name} = te.scan({init.name}, {update.name}, {state.name}, name={name!r})")
        return [Tensor(name, source.shape, dtype, float("inf") if dtype in EXACT else 1)]

    def recurrence(self, source):
        """States that read each other, mostly column by column, and a reader of some rows."""
        if not source.shape or source.shape[0].value < 3:
            return self.elementwise(source)
        script, dtype, axes = self.script, source.dtype, named(source.shape)
        rest, lag, shape = axes[1:], script.pick([1, 1, 1, 2]), shape_text(source.shape)
        coupled = [axis for axis in rest if script.chance(0.4)]

        is_stencil = script.chance(0.5)

        def other_place(axis):
            if not is_stencil:
                return self.index(axis.extent, rest)
            moved = f"{axis.text} + {script.pick([-2, -1, -1, 1, 1, 2])}"
            return f"te.max(te.min({moved}, {axis.extent.text} - 1), 0)"

        def read(tensor, row):
            place = [
                other_place(x) if x in coupled and script.chance(0.5) else x.text for x in rest
            ]
            return self.load(tensor, [row, *place], dtype)

        def step_value(state):
            value = self.combine(read(state, f"i - {script.pick([1, lag])}"), start, dtype)
            for other in [*states, *made]:
                if script.chance(0.35):
                    row = "i - 1" if other in states else "i"
                    value = self.combine(value, read(other, row), dtype)
            return value.text

        start, states, inits, updates, made = self.load(source, texts(axes), dtype), [], [], [], []
        for _ in range(script.pick([1, 1, 2, 3])):
            states.append(Tensor(script.name("S"), source.shape, dtype, EXACT.get(dtype, 1)))
            name = states[-1].name
            script.run(f"{name} = te.placeholder({shape}, {dtype!r}, {name!r})")
            inits += self.compute([Axis("i", Extent.of(lag)), *rest], start.text, [(dtype, 1)])
        results = [(dtype, states[0].magnitude)]
        if len(states) > 1 and script.chance(0.3):
            values = ", ".join(map(step_value, states))
            updates = self.compute(axes, f"({values})", results * len(states))
        for state in states[len(updates) :]:
            value = step_value(state)
            if script.chance(0.4):
                (between,) = self.compute(axes, value, results)
                value = self.combine(read(between, "i"), read(state, "i - 1"), dtype).text
            updates += self.compute(axes, value, results)
            made.append(updates[-1])
        parts = ", ".join(listed([x.name for x in each]) for each in (inits, updates, states))
        names = [script.name("T") for _ in states]
        script.run(f"{', '.join(names)} = te.scan({parts}, name={names[0]!r})")
        magnitude = float("inf") if dtype in EXACT else 1
        scanned = [Tensor(name, source.shape, dtype, magnitude) for name in names]
        if script.chance(0.3):
            return scanned
        end, value = source.shape[0].text, None
        for tensor in scanned:
            last = read(tensor, f"{end} - {script.pick([1, 1, 1, 2])}")
            value = last if value is None else self.combine(value, last, dtype)
        return self.compute(rest, value.text, [(dtype, value.magnitude)])

    def table(self, source):
        if not any(x.value > 1 for x in source.shape) or not all(x.value for x in source.shape):
            return self.elementwise(source)
        return draw_table(self, source, named(source.shape))

    def scatter(self, source):
        script, dtype, axes = self.script, source.dtype, named(source.shape)
        bins = self.extent(9)
        if not axes or not bins.value:
            return self.elementwise(source)
        kept = [axis for axis in axes[1:] if script.chance(0.6)]
        index = listed([self.index(bins, axes), *texts(kept)])
        shape = (bins, *(axis.extent for axis in kept))
        value = limited(self.load(source, texts(axes), dtype), dtype, size(source.shape) + 2)
        point, reducer = ", ".join(texts(axes)), script.pick(["te.sum", "te.max", "None"])
        options = f"{reducer}, init=2" if script.chance(0.5) else reducer
        if script.chance(0.3):
            options += f", where=lambda {point}: {self.operand(axes, 'int32').text} % 3 > 0"
        name = script.name("T")
        script.run(
            f"{name} = te.scatter({shape_text(shape)}, {shape_text(source.shape)}, "
            f"lambda {point}: {index}, lambda {point}: {value.text}, {options}, name={name!r})"
        )
        return [Tensor(name, shape, dtype, float("inf") if dtype in EXACT else 1)]

    def extern(self, source):
        body = self.script.pick(
            ["running_max", "reverse_rows('serial')", "reverse_rows('parallel')"]
        )
        name, shape = self.script.name("T"), shape_text(source.shape)
        self.script.run(f"{name} = te.extern({shape}, [{source.name}], {body}, {name!r})")
        return [source._replace(name=name)]


KINDS = {
    Computation.elementwise: 4,
    Computation.transpose: 2,
    Computation.stencil: 3,
    Computation.pad: 2,
    Computation.resample: 2,
    Computation.reshape: 1,
    Computation.gather: 1.5,
    Computation.concatenate: 1,
    Computation.reduction: 8,
    Computation.product: 1.5,
    Computation.triangle: 1.5,
    Computation.pairwise: 1,
    Computation.prefix: 2,
    Computation.siblings: 1,
    Computation.window: 2,
    Computation.scan: 0.7,
    Computation.recurrence: 1.3,
    Computation.table: 1.5,
    Computation.scatter: 0.8,
    Computation.extern: 0.4,
}


def draw_computation(script):
    """Define the schedule `s` and the list `arguments`. Returns the names of the arguments."""
    computation, results = Computation(script), []
    for _ in range(script.pick({1: 3, 2: 6, 3: 3, 4: 1, 5: 0.2})):
        made = script.pick(KINDS)(computation, computation.some())
        computation.all += made
        results += made
    tensors = {each.name: script.values[each.name] for each in results}
    ops = [value.op for value in script.values.values() if hasattr(value, "value_index")]
    read = {tensor.op for op in ops for tensor in op.input_tensors}
    outputs = [name for name, tensor in tensors.items() if tensor.op not in read]
    outputs += [name for name in tensors if name not in outputs and script.chance(0.04)]
    extra = [name for name in tensors if name not in outputs and script.chance(0.08)]
    dimensions = {extent for tensor in computation.inputs for extent in tensor.shape}
    sizes = [x.text for x in computation.sizes if x not in dimensions or script.chance(0.1)]
    arguments = [*(each.name for each in computation.inputs), *sizes, *outputs, *extra]
    arguments = script.shuffled(arguments) if script.chance(0.2) else arguments
    script.run(f"arguments = [{', '.join(arguments)}]")
    script.run(f"s = te.create_schedule([{', '.join(f'{name}.op' for name in outputs)}])")
    return arguments

"""The one convolution: any number of dimensions, any layout, in groups, forward or transposed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ... import te
from ...ir.expr import Expr, Var
from ...ir.operators import all_of, cast
from ...ir.tensor import Tensor
from ..dimensions import Layout, Named, read_layout
from ..operands import Operands
from ..stages import accumulator, narrowed, stage
from ..summation import count_of, product_dtype
from ..utils import equal_const_int, prod, ravel_index, unravel_index
from .window import Window, padded, windows


class Names(NamedTuple):
    """What the stages and axes are called, since TVM programs find them by name."""

    result: str
    tag: str
    padding: str = "pad_temp"
    axes: Sequence[str] = ("nn", "ff", "yy", "xx", "zz")
    taps: Sequence[str] = ("ry", "rx", "rz")


class Geometry(NamedTuple):
    """The sizes of a convolution. `inputs` and `outputs` count the channels of one group.

    `inputs` is None if a group has one channel, which then needs no axis.
    """

    layout: Layout
    batch: Any
    groups: Any
    inputs: Any
    outputs: Any
    sliding: Mapping[str, Window]

    def padded(self, data: Tensor, name: str = "pad_temp") -> Tensor:
        axes = {self.layout.letters.index(x): window for x, window in self.sliding.items()}
        return padded(data, axes, 0, name)

    def source(self, at: Named, tap: Named) -> list[Any]:
        """The indices of a tap in the padded data."""
        spatial = {x: window.source(at[x], tap[x]) for x, window in self.sliding.items()}
        return self.layout.indices({**at, **spatial})


def read_geometry(
    operands: Operands, layout: Layout, given: Named, kernel: Named, groups: Any, *sliding: Any
) -> Geometry:
    """From the named extents of the data and the kernel, a stride, a padding and a dilation."""
    groups, letters = operands.count("groups", groups), layout.spatial
    role = "the channels of the data and of the kernel" + (groups > 1) * f" in {groups} groups"
    operands.agree(role, given["C"], kernel["I"] * groups)
    outputs = operands.quotient("the number of filters", kernel["O"], "groups", groups)
    operands.quotient("the number of filters", kernel["O"], "a block", layout.blocks.get("C", 1))
    found = windows(operands, [given[x] for x in letters], [kernel[x] for x in letters], *sliding)
    along = dict(zip(letters, found, strict=True))
    return Geometry(layout, given["N"], groups, kernel["I"], outputs, along)


def sliding_sum(geometry: Geometry, term: Callable[[Named, Named], Expr], names: Names) -> Tensor:
    """The sum of `term(at, tap)` over each window and the channels of a group.

    `at` holds the batch N, the input channel C and the window's position. `tap` holds the filter
    O, its group G, the filter M and the channel I within the group, and the place in the window.
    """
    layout, batch, groups, inputs, outputs, sliding = geometry
    extents = {"N": batch, "C": groups * outputs, **{x: y.positions for x, y in sliding.items()}}
    is_single = equal_const_int(groups, 1)
    # With an axis of their own, the filters of a group visibly share their input: a contraction.
    is_split = not (is_single or inputs is None or equal_const_int(outputs, 1))
    own = Layout(layout.capitals.replace("C", "GC")) if is_split else layout
    folded = {
        letter: te.reduce_axis((0, window.taps), name)
        for (letter, window), name in zip(sliding.items(), names.taps, strict=False)
    }
    block = layout.blocks.get("C") if is_single else None
    if inputs is not None:
        folded["C"] = te.reduce_axis((0, inputs // (block or 1)), "rc")
    if block:
        folded["c"] = te.reduce_axis((0, block), "rc_block")
    depth = count_of([*(x.taps for x in sliding.values()), 1 if inputs is None else inputs])

    def element(indices: list[Var]) -> Any:
        at = own.position(indices)
        channel = folded["C"] * block + folded["c"] if block else folded.get("C", 0)
        if is_single or is_split:
            group, member = at.get("G", 0), at["C"]
        else:
            group, member = at["C"] // outputs, 0 if outputs == 1 else at["C"] % outputs
        number = group * outputs + member if is_split else at["C"]
        tap = {**folded, "O": number, "G": group, "M": member, "I": channel}
        at["C"] = channel if is_single else group * (1 if inputs is None else inputs) + channel
        value = term(at, tap)
        wide = product_dtype(value.dtype, depth, reuses=True)
        return te.sum(value.astype(wide), axis=[folded[x] for x in layout.letters if x in folded])

    called = dict(zip(f"NC{layout.spatial}", names.axes, strict=False))
    axis_names = [called.get(x, f"{x.lower()}_block") for x in own.letters]
    if not is_split:
        return stage(layout.shape(extents), element, names.result, names.tag, axis_names)
    shape = own.shape({**extents, "G": groups, "C": outputs})
    apart = stage(shape, element, f"{names.result}_groups", names.tag, axis_names)

    def joined(indices: list[Var]) -> Expr:
        at = layout.position(indices)
        return apart(own.indices({**at, "G": at["C"] // outputs, "C": at["C"] % outputs}))

    return stage(layout.shape(extents), joined, names.result)


def multiplied(left: Expr, right: Expr, dtype: Any) -> Expr:
    """A term of a sum whose result will have `dtype`."""
    return left.astype(accumulator(dtype)) * right.astype(accumulator(dtype))


def correlate(
    data: Tensor, weight: Callable[[Named], Expr], geometry: Geometry, dtype: Any, names: Names
) -> Tensor:
    """The convolution of `data` with the kernel whose element at a tap is `weight(tap)`."""
    dtype = data.dtype if dtype is None else dtype
    source = geometry.padded(data, names.padding)

    def term(at: Named, tap: Named) -> Expr:
        return multiplied(source(geometry.source(at, tap)), weight(tap), dtype)

    return narrowed(sliding_sum(geometry, term, names), dtype)


def default_kernel_layout(layout: Layout) -> str:
    spatial = layout.capitals.replace("N", "").replace("C", "")
    return f"OI{spatial}" if layout.capitals.replace("N", "")[0] == "C" else f"{spatial}IO"


def convolve(
    operands: Operands,
    letters: str,
    layouts: tuple[str, str],
    sliding: tuple[Any, Any, Any],
    groups: Any,
    out_dtype: Any,
) -> Tensor:
    """The convolution of two operands along `letters`, by a stride, a padding and a dilation."""
    (first, data), (second, weights) = operands.tensors.items()
    layout, given = read_layout(operands, first, layouts[0], f"NC{letters}")
    is_packed = bool(layout.blocks) and len(operands.shape(second)) == len(letters) + 4
    text = layouts[1] or default_kernel_layout(layout) + "io" * is_packed
    kernel_layout, kernel = read_layout(operands, second, text, f"OI{letters}")
    geometry = read_geometry(operands, layout, given, kernel, groups, *sliding)
    label = f"{'group_' * (geometry.groups > 1)}conv{len(letters)}d_{layouts[0].lower()}"

    def weight(tap: Named) -> Expr:
        element: Expr = weights(kernel_layout.indices(tap))
        return element

    return correlate(data, weight, geometry, out_dtype, Names(label, label))


class _Phases(NamedTuple):
    """The outputs p of a transposed window with (p + before) % stride in `remainders`.

    Each is reached by the same number of taps, a stride apart, so together they are a plain
    convolution, `window`, of the input.
    """

    remainders: range
    window: Window


def _phases(forward: Window, inputs: Any) -> list[_Phases]:
    stride, (taps, longer) = forward.stride, divmod(forward.taps, forward.stride)
    first, last = forward.before // stride, (forward.extent + (forward.before - 1)) // stride
    return [
        _Phases(remainders, Window(inputs, count, 1, 1, count - 1 - first, last + 1 - inputs))
        for remainders, count in ((range(longer), taps + 1), (range(longer, stride), taps))
        if remainders and count
    ]


def spread(
    data: Tensor, weight: Callable[[Named], Expr], geometry: Geometry, dtype: Any, name: str
) -> Tensor:
    """The transpose of the convolution by the windows of `geometry`, which lie on the result.

    No zeros are inserted: each output sums only the taps that reach it.
    """
    layout, batch, groups, inputs, outputs, sliding = geometry
    dtype = data.dtype if dtype is None else dtype
    given = layout.extents(Operands(name, data=data).shape("data"))
    kernel_layout = Layout(default_kernel_layout(layout))

    def part(phases: Sequence[_Phases], label: str) -> Tensor:
        """A convolution that has a filter for each output channel and each remainder."""
        along = dict(zip(sliding, phases, strict=True))
        counts = [len(each.remainders) for each in phases]

        def flipped(indices: list[Var]) -> Expr:
            tap = kernel_layout.position(indices)
            group, member, *places = unravel_index(tap["O"], [groups, outputs, *counts])
            for (x, (remainders, window)), place in zip(along.items(), places, strict=True):
                tap[x] = (window.taps - 1 - tap[x]) * sliding[x].stride + remainders[0] + place
            return weight({**tap, "G": 0 if groups == 1 else group, "M": member})

        plain = geometry._replace(
            outputs=outputs * prod(counts), sliding={x: y.window for x, y in along.items()}
        )
        extents = {"O": groups * plain.outputs, "I": 1 if inputs is None else inputs}
        extents |= {x: each.window.taps for x, each in along.items()}
        kernel = stage(kernel_layout.shape(extents), flipped, f"{label}_kernel")
        names = Names(label, name, f"{label}_pad")
        return correlate(data, lambda tap: kernel(kernel_layout.indices(tap)), plain, dtype, names)

    choices = list(itertools.product(*(_phases(y, given[x]) for x, y in sliding.items())))
    if all(window.stride == 1 for window in sliding.values()):
        return part(choices[0], name)
    parts = [part(phases, f"{name}_phase{n}") for n, phases in enumerate(choices)]

    def element(indices: list[Var]) -> Expr:
        at, value = layout.position(indices), None
        shifted = {x: at[x] + window.before % window.stride for x, window in sliding.items()}
        steps = {x: shifted[x] // window.stride for x, window in sliding.items()}
        if any(window.taps < window.stride for window in sliding.values()):
            value = cast(0, dtype)
        for phases, tensor in zip(choices, parts, strict=True):
            tests, places, counts = [], [at["C"]], [1]
            for (x, window), (remainders, _) in zip(sliding.items(), phases, strict=True):
                remainder = shifted[x] % window.stride
                tests += [remainder >= remainders.start] * (remainders.start > 0)
                tests += [remainder < remainders.stop] * (remainders.stop < window.stride)
                # The remainder keeps the read in range where the last test is left out.
                count = len(remainders)
                places.append((remainder - remainders.start) % count if count > 1 else 0)
                counts.append(count)
            read = tensor(layout.indices({**at, **steps, "C": ravel_index(places, counts)}))
            value = read if value is None else te.if_then_else(all_of(tests), read, value)
        assert value is not None
        return value

    extents = {"N": batch, "C": groups * outputs, **{x: y.extent for x, y in sliding.items()}}
    return stage(layout.shape(extents), element, name)

"""Steps that read a window around each element: convolutions, pools and stencils."""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .dtypes import ordered, wide
from .graph import require


class Window(NamedTuple):
    kernel: tuple
    stride: tuple = (1, 1)
    dilation: tuple = (1, 1)
    padding: tuple = (0, 0, 0, 0)  # top, left, bottom, right
    layout: str = "NCHW"

    @property
    def order(self):
        """The permutation that makes the layout NCHW."""
        return [self.layout.index(letter) for letter in "NCHW"]

    @property
    def spans(self):
        return [(k - 1) * step + 1 for k, step in zip(self.kernel, self.dilation, strict=True)]

    def positions(self, node):
        """How many there are along the height and the width."""
        padded = np.add(self.padding[:2], self.padding[2:]) + [
            node.shape[n] for n in self.order[2:]
        ]
        return ((padded - self.spans) // self.stride + 1).tolist()

    def taps(self, array, fill):
        """Indexed by batch, channel, the two positions and the two taps."""
        top, left, bottom, right = self.padding
        widths = [(0, 0), (0, 0), (top, bottom), (left, right)]
        padded = np.pad(array.transpose(self.order), widths, constant_values=fill)
        steps = (slice(None, None, step) for step in (*self.stride, *self.dilation))
        return sliding_window_view(padded, self.spans, (2, 3))[(..., *steps)]


def max_pool(graph, x, window):
    least = -np.inf if x.is_float else np.array(np.iinfo(x.dtype).min, x.dtype)

    def reference(a):
        return window.taps(ordered(a), least).max((4, 5)).transpose(np.argsort(window.order))

    text = f"topi.nn.pool2d({{0}}, *{window[:4]}, 'max', False, {window.layout!r})"
    return graph.add(text, [x], reference, work=x.size * math.prod(window.kernel), either_zero=True)


def convolve(graph, x, window, filters, groups=1, whole=True):
    """With whole weights the result is exact, and otherwise it keeps the scale of `x`."""
    channels, is_last = x.shape[window.order[1]] // groups, window.layout == "NHWC"
    depth = channels * math.prod(window.kernel)
    shape = [*window.kernel, channels, filters] if is_last else [filters, channels, *window.kernel]
    weights = graph.leaf(shape, x.dtype, whole, scale=depth**-0.5)
    x = graph.summable(x, 3 * depth) if whole else x

    def reference(a, b):
        taps, b = window.taps(wide(a), 0), wide(b.transpose(3, 2, 0, 1) if is_last else b)
        taps = taps.reshape(len(taps), groups, channels, *taps.shape[2:])
        b = b.reshape(groups, -1, *b.shape[1:])
        result = np.einsum("ngchwyx,gocyx->ngohw", taps, b, optimize=x.is_float)
        result = result.reshape(len(taps), filters, *result.shape[3:])
        return result.transpose(np.argsort(window.order))

    options = f"{window.stride}, {window.padding}, {window.dilation}"
    text = f"group_conv2d_{window.layout.lower()}({{0}}, {{1}}, {options}, {groups}, {x.dtype!r})"
    if groups == 1:
        text = f"conv2d({{0}}, {{1}}, {options}, {window.layout!r}, out_dtype={x.dtype!r})"
    points = x.shape[0] * math.prod(window.positions(x)) * depth
    work = points * max(filters * (1 if x.is_float else 6), 6 * groups)
    flags = {"either_zero": True, "approximate": not whole}
    return graph.add(f"topi.nn.{text}", [x, weights], reference, 3 * depth * x.bound, work, **flags)


def upsample(graph, x, window):
    height, width = window.order[2:]
    text = f"topi.nn.upsampling({{0}}, 2, 2, {window.layout!r})"
    return graph.add(text, [x], lambda a: a.repeat(2, height).repeat(2, width))


def slide(graph, x):
    if x.ndim == 3:
        x = graph.add("topi.expand_dims({0}, 0)", [x], lambda a: a[None])
    require(x.ndim == 4 and x.is_number and all(map(x.is_fixed, (1, 2, 3))))
    kernel = graph.pick([(1, 1), (3, 3), (3, 3), (2, 2), (5, 5), (1, 3), (7, 1)])
    window = Window(
        kernel,
        graph.pick([(1, 1), (1, 1), (2, 2), (1, 2), (3, 1)]),
        graph.pick({(1, 1): 4, (2, 2): 1}),
        tuple(graph.random.randint(0, k // 2) for k in kernel * 2),
        graph.pick({"NCHW": 3, "NHWC": 2}),
    )
    require(min(window.positions(x)) > 0)
    if window.dilation == (1, 1) and graph.chance(0.3):
        return max_pool(graph, x, window)
    if graph.chance(0.15):  # as a decoder does before its convolution
        x = upsample(graph, x, window)
    channels = x.shape[window.order[1]]
    divisor = graph.pick([each for each in (1, 2, 3, 4, 8) if channels % each == 0])
    groups = graph.pick([1, 1, 1, channels, divisor])
    each = graph.pick([1, 1, 2]) if groups == channels > 1 else graph.extent(65)
    return convolve(graph, x, window, groups * each, groups)


def _border(graph, x, axes, reach):
    """A mode of NumPy's `pad`. A mirror needs more elements than it reaches."""
    is_long = all(x.is_fixed(axis) and x.shape[axis] > reach for axis in axes)
    return graph.pick(["edge", "constant", "wrap", *(["reflect", "symmetric"] * is_long)])


def box(graph, x):
    require(x.is_number)
    axis, reach = graph.pick([graph.axis(x), x.ndim - 1]), graph.pick([1, 2, 4, 7, 15, 31])
    spelling = graph.pick({"window": 3, "range": 1, "where": 1})
    border = _border(graph, x, [axis], reach) if spelling == "window" else "constant"
    count = 2 * reach + 1
    x = graph.small(x, count)

    def reference(a):
        padded = np.pad(wide(a), [(reach * (n == axis),) * 2 for n in range(a.ndim)], border)
        return sliding_window_view(padded, count, axis).sum(-1)

    text = f"box({{0}}, {axis}, {reach}, {border!r}, {spelling!r})"
    return graph.add(text, [x], reference, count * x.bound, count * x.size, either_zero=True)


def stencil(graph, x):
    require(x.ndim and x.is_number)
    count, border = graph.random.randint(2, 5), _border(graph, x, range(x.ndim), 2)
    taps = [[graph.pick([0, 0, 0, 1, -1, 2]) for _ in x.shape] for _ in range(count)]
    weights = [graph.pick([1, 1, 3, 0.3 if x.is_float else 2]) for _ in taps]

    def term(a, tap, weight):
        widths = [(max(-step, 0), max(step, 0)) for step in tap]
        padded = np.pad(a, widths, border)
        cuts = (slice(after, after + n) for (_, after), n in zip(widths, a.shape, strict=True))
        return padded[tuple(cuts)] * a.dtype.type(weight)

    def reference(a):
        terms = (term(a, *each) for each in zip(taps, weights, strict=True))
        return functools.reduce(operator.add, terms)

    bound = math.inf if 0.3 in weights else 4 * count * x.bound
    return graph.add(f"stencil({{0}}, {taps}, {weights}, {border!r})", [x], reference, bound)


STEPS = {slide: 9, stencil: 3, box: 3}

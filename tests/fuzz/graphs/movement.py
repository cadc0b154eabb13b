"""Steps that move elements and compute nothing."""

import numpy as np

from .elementwise import unary
from .graph import replaced, require


def transpose(graph, x):
    require(x.ndim > 1)
    order = graph.shuffled(range(x.ndim))
    return graph.add(f"topi.transpose({{0}}, {order})", [x], lambda a: a.transpose(order))


def reshape(graph, x):
    n = graph.axis(x)
    if n + 1 < x.ndim and graph.chance(0.5):
        swaps = x.is_fixed(n) and x.is_fixed(n + 1) and graph.chance(0.3)
        middle, rest = f"s[{n + 1}], s[{n}]" if swaps else f"s[{n}] * s[{n + 1}]", n + 2
    else:
        require(x.is_fixed(n))
        factor = graph.pick([each for each in range(1, 66) if x.shape[n] % each == 0])
        middle, rest = "{}, {}".format(*graph.shuffled([factor, x.shape[n] // factor])), n + 1
    text = f"(lambda *s: [*s[:{n}], {middle}, *s[{rest}:]])"
    shape = eval(text)
    return graph.add(
        f"topi.reshape({{0}}, {text}(*{{0}}.shape))", [x], lambda a: a.reshape(shape(*a.shape))
    )


def strided_slice(graph, x):
    n, step = graph.axis(x, fixed=True), graph.pick([1, 1, 1, 2, 3, -1, -2])
    begin, dropped = (graph.random.randint(0, x.shape[n] // 3) for _ in range(2))
    end = x.shape[n] - dropped
    begin, end = (end - 1, begin) if step < 0 else (begin, end)
    cut = (slice(None),) * n + (slice(begin, end, step),)
    text = f"topi.strided_slice({{0}}, [{begin}], [{end}], [{step}], [{n}])"
    return graph.add(text, [x], lambda a: a[cut])


def pad(graph, x):
    require(x.ndim)
    before, after = ([graph.pick([0, 0, 0, 1, 1, 2, 5]) for _ in x.shape] for _ in range(2))
    widths = list(zip(before, after, strict=True))
    can_mirror = all(x.is_fixed(n) and x.shape[n] > max(widths[n]) for n in range(x.ndim))
    if can_mirror and graph.chance(0.25):
        mode = graph.pick(["SYMMETRIC", "REFLECT"])
        text = f"topi.nn.mirror_pad({{0}}, {before}, {after}, {mode!r})"
        return graph.add(text, [x], lambda a: np.pad(a, widths, mode.lower()))
    value = graph.pick([0, 0, 1])
    text = f"topi.nn.pad({{0}}, {before}, {after}, {value})"
    return graph.add(text, [x], lambda a: np.pad(a, widths, constant_values=value))


def concatenate(graph, x):
    n, parts = graph.axis(x), [x]
    for _ in range(graph.random.randint(1, 3)):
        if graph.chance(0.4):
            parts.append(x if graph.chance(0.5) else unary(graph, x))
        else:
            parts.append(graph.leaf(replaced(x.dimensions, n, graph.extent(32)), x.dtype))
    listed = ", ".join(f"{{{place}}}" for place in range(len(parts)))
    text = f"topi.concatenate([{listed}], {n})"
    return graph.add(text, graph.shuffled(parts), lambda *a: np.concatenate(a, n))


def rearrange(graph, x):
    n, count = graph.axis(x), graph.random.randint(2, 4)
    calls = [
        f"flip({{0}}, {n})",
        f"roll({{0}}, {count}, {n})",
        f"repeat({{0}}, {count}, {n})",
        f"tile({{0}}, {replaced([1] * x.ndim, n, count)})",
        f"stack([{{0}}] * {count}, {n})",
    ]
    call = graph.pick(calls)
    return graph.add(f"topi.{call}", [x], eval(f"lambda a: np.{call.format('a')}"))


def dilate(graph, x):
    require(x.ndim and x.is_number)
    steps = [graph.pick([1, 1, 2, 3]) for _ in x.shape]

    def reference(a):
        result = np.zeros([(n - 1) * k + 1 for n, k in zip(a.shape, steps, strict=True)], a.dtype)
        result[tuple(slice(None, None, step) for step in steps)] = a
        return result

    return graph.add(f"topi.nn.dilate({{0}}, {steps})", [x], reference)


def triangle(graph, x):
    require(x.ndim > 1)
    offset, is_upper = graph.pick([0, 0, 1, -3]), graph.chance(0.5)
    function = np.triu if is_upper else np.tril
    text = f"topi.trilu({{0}}, {offset}, {is_upper})"
    return graph.add(text, [x], lambda a: function(a, offset))


def gather(graph, x):
    n = graph.axis(x, fixed=True)
    shape = replaced(x.dimensions, n, graph.extent(65))
    places = graph.leaf(shape, graph.pick(["int32", "int64"]), limits=(0, x.shape[n] - 1))
    text = f"topi.gather({{0}}, {n}, {{1}})"
    return graph.add(text, [x, places], lambda a, i: np.take_along_axis(a, i, n), x.bound)


def take(graph, x):
    n, mode = graph.axis(x), graph.pick(["clip", "wrap"])
    dtype = graph.pick(["int32", "int32", "int64"])
    picks = graph.leaf([graph.extent(257)], dtype, limits=(-2, x.shape[n] + 1))
    text = f"topi.take({{0}}, {{1}}, {n}, mode={mode!r})"

    def reference(a, places):
        # NumPy wraps by subtracting again and again.
        return np.take(a, places % a.shape[n] if mode == "wrap" else places, n, mode="clip")

    return graph.add(text, [x, picks], reference, x.bound)


STEPS = {
    transpose: 4,
    reshape: 4,
    strided_slice: 2,
    pad: 3,
    concatenate: 2,
    rearrange: 2,
    dilate: 0.7,
    triangle: 0.7,
    gather: 0.5,
    take: 1,
}

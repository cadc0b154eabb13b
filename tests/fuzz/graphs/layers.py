"""The layers of networks, at the sizes of real models or at small and awkward ones.

They hold math functions and sums that round, so they are compared with a tolerance.
"""

import math

import numpy as np

from .dtypes import wide
from .windows import Window, convolve, max_pool

# A model's width, its heads and its MLP's width.
_TRANSFORMERS = [(128, 2, 512), (192, 3, 768), (256, 4, 1024), (384, 6, 1536), (384, 12, 1536),
                 (512, 8, 1376), (576, 9, 1536), (768, 12, 2048), (768, 12, 3072)]  # fmt: skip
_TOKENS = [1, 2, 7, 16, 32, 50, 64, 77, 100, 128, 197, 256]
# The channels and the side of an image.
_STAGES = [(3, 96), (16, 56), (24, 56), (32, 28), (64, 28), (96, 14), (128, 14), (256, 7)]
_ACTIVATIONS = {
    "topi.nn.relu({0})": lambda a: np.maximum(a, 0),
    "topi.nn.silu({0})": lambda a: a / (1 + np.exp(-a)),
    "topi.nn.gelu({0}, 'tanh')": lambda a: (
        a / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a * a * a)))
    ),
    "topi.tanh({0})": np.tanh,
}


def _add(graph, text, parents, function, work=0):
    def reference(*arrays):
        return function(*map(wide, arrays))

    return graph.add(text, parents, reference, math.inf, work, approximate=True)


def _softmax(a, axis=-1):
    powers = np.exp(a - a.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def normalize(graph, x, axis, names=("softmax", "log_softmax", "layer_norm", "rms_norm", "mean")):
    def scaled(a):
        return a / np.sqrt((a * a).mean(axis, keepdims=True) + 1e-5)

    def log_softmax(a):
        a = a - a.max(axis, keepdims=True)
        return a - np.log(np.exp(a).sum(axis, keepdims=True))

    text, function = {
        "softmax": (f"topi.nn.softmax({{0}}, {axis})", lambda a: _softmax(a, axis)),
        "log_softmax": (f"topi.nn.log_softmax({{0}}, {axis})", log_softmax),
        "layer_norm": (
            f"topi.nn.layer_norm({{0}}, None, None, [{axis}])",
            lambda a: scaled(a - a.mean(axis, keepdims=True)),
        ),
        "rms_norm": (f"topi.nn.rms_norm({{0}}, None, [{axis}])", scaled),
        "mean": (f"topi.mean({{0}}, {axis})", lambda a: a.mean(axis)),
    }[graph.pick(names)]
    return _add(graph, text, [x], function)


def _activate(graph, x):
    text = graph.pick(list(_ACTIVATIONS))
    return _add(graph, text, [x], _ACTIVATIONS[text])


def _shift(graph, x, shape, probability):
    if not graph.chance(probability):
        return x
    return _add(graph, "{0} + {1}", [x, graph.leaf(shape, x.dtype, whole=False)], np.add)


def _dense(graph, x, width):
    depth = x.shape[1]
    weights = graph.leaf([width, depth], x.dtype, whole=False, scale=depth**-0.5)
    y = _add(graph, "topi.nn.dense({0}, {1})", [x, weights], lambda a, b: a @ b.T, x.size * width)
    return _shift(graph, y, [width], 0.4)


def _transformer(graph, dtype, is_real, most_work):
    """The input, normalised or not, and the sizes of its model."""
    if is_real:
        width, heads, hidden = graph.pick(_TRANSFORMERS)
        tokens = graph.pick([each for each in _TOKENS if each * width * hidden <= most_work])
    else:
        heads, tokens, hidden = graph.pick([1, 2, 3]), graph.extent(129), graph.extent(129)
        width = heads * graph.pick([8, 12, 16, 17, 24, 32])
    is_symbolic = graph.mode == "compile" and graph.chance(0.25)
    x = graph.leaf([graph.size(tokens) if is_symbolic else tokens, width], dtype, False, False)
    y = normalize(graph, x, 1, ["layer_norm", "rms_norm"]) if graph.chance(0.3) else x
    return x, y, heads, hidden


def _residual(graph, x, y):
    return _add(graph, "{0} + {1}", [x, y], np.add) if graph.chance(0.5) else y


def perceptron(graph, dtype, is_real):
    x, y, _, hidden = _transformer(graph, dtype, is_real, 210_000_000)
    inner = _activate(graph, _dense(graph, y, hidden))
    if graph.chance(0.6):
        inner = _add(graph, "{0} * {1}", [inner, _dense(graph, y, hidden)], np.multiply)
    return _residual(graph, x, _dense(graph, inner, x.shape[1]))


def attention(graph, dtype, is_real):
    x, y, heads, _ = _transformer(graph, dtype, is_real, 120_000_000)
    width, depth = x.shape[1], x.shape[1] // heads
    split = f"topi.transpose(topi.reshape({{0}}, [{{0}}.shape[0], {heads}, {depth}]), [1, 0, 2])"
    query, key, value = (
        graph.add(split, [source], lambda a: a.reshape(-1, heads, depth).transpose(1, 0, 2))
        for source in (_dense(graph, y, width) if graph.chance(0.6) else y for _ in range(3))
    )
    work, is_causal = x.size * x.shape[0], graph.chance(0.5)

    def reference(q, k, v):
        seen = np.tri(q.shape[1], dtype=bool) | (not is_causal)
        return _softmax(np.where(seen, q @ k.transpose(0, 2, 1) * depth**-0.5, -np.inf)) @ v

    if graph.chance(0.5):
        text = f"topi.nn.attention({{0}}, {{1}}, {{2}}, causal={is_causal})"
        mixed = _add(graph, text, [query, key, value], reference, work)
    else:
        text = f"topi.nn.batch_matmul({{0}}, {{1}}) * te.const({depth**-0.5}, {dtype!r})"
        scores = _add(graph, text, [query, key], lambda q, k: q @ k.mT * depth**-0.5, work)
        text = "topi.nn.batch_matmul({0}, {1}, transpose_b=False)"
        mixed = _add(graph, text, [normalize(graph, scores, 2, ["softmax"]), value], np.matmul)
    text = f"topi.reshape(topi.transpose({{0}}, [1, 0, 2]), [{{0}}.shape[1], {width}])"
    joined = graph.add(text, [mixed], lambda a: a.transpose(1, 0, 2).reshape(-1, width))
    return _residual(graph, x, _dense(graph, joined, width))


def convolution_block(graph, dtype, is_real):
    """Plain, bottleneck or depthwise, perhaps with a shortcut that is a convolution too."""
    channels, side = graph.pick(_STAGES) if is_real else (graph.extent(33), graph.extent(17))
    layout, stride = graph.pick({"NCHW": 3, "NHWC": 1}), graph.pick([1, 1, 2])
    batch = graph.size(2) if graph.mode == "compile" and graph.chance(0.15) else 1
    extents = {"N": batch, "C": channels, "H": side, "W": side}
    x = graph.leaf([extents[letter] for letter in layout], dtype, False, False)

    def layer(source, size, filters, step=1, groups=1):
        window = Window((size, size), (step, step), (1, 1), (size // 2,) * 4, layout)
        y = convolve(graph, source, window, filters, groups, whole=False)
        return _shift(graph, y, [filters if letter == "C" else 1 for letter in layout], 0.6)

    if graph.chance(0.4):
        x = _activate(graph, layer(x, graph.pick([1, 3]), channels := max(channels, 16)))
    kind, filters = graph.pick(["plain", "bottleneck", "depthwise"]), channels * stride
    if kind == "plain":
        y = layer(_activate(graph, layer(x, 3, filters, stride)), 3, filters)
    else:
        inner = 4 * channels if kind == "depthwise" else -(-channels // 2)
        y = _activate(graph, layer(x, 1, inner))
        y = layer(y, 3, inner, stride, inner if kind == "depthwise" else 1)
        y = layer(_activate(graph, y), 1, filters)
    if graph.chance(0.7):
        shortcut = x if stride == 1 and graph.chance(0.7) else layer(x, 1, filters, stride)
        y = _activate(graph, _add(graph, "{0} + {1}", [y, shortcut], np.add))
    if graph.chance(0.25):
        return max_pool(graph, y, Window((3, 3), (2, 2), (1, 1), (1, 1, 1, 1), layout))
    return layer(y, 1, channels) if graph.chance(0.4) else y


LAYERS = {perceptron: 4, attention: 3, convolution_block: 3}

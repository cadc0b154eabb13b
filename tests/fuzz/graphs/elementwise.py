"""Elementwise steps. Their references compute in the node's own dtype, and give the very bits."""

import math

import numpy as np

from .dtypes import EXACT, converted, ordered
from .graph import require

# What rounding to a 16-bit float may add to a bound.
_SLACK = 1.01
_ON_NUMBERS = {"add": 3, "subtract": 2, "multiply": 3, "maximum": 1, "minimum": 1}
_ON_INTEGERS = {"floor_mod": 1, "floor_divide": 1, "bitwise_xor": 0.5, "bitwise_and": 0.5}
# Each offers a multiplication and an addition to fuse, or has a product with several readers.
_FORMULAS = [
    "x * y + z", "z - x * y", "x * y - z", "x * y + y * z", "x * y - x * y", "x * x - y * y",
    "(x * y + z) * x + y", "-(x * y) - z", "x * c(3) + y", "(x + y) * z - x * z",
]  # fmt: skip
_FLOAT_FORMULAS = ["x * c(0.3) + y", "x / c(0.7) + y * z", "(x * c(1.1) + c(0.1)) * c(0.9) - y"]


def binary(graph, x, y=None):
    y = y or graph.partner(x)
    if not x.is_number:
        name = graph.pick(["logical_and", "logical_or", "logical_xor"])
        return graph.add(f"topi.{name}({{0}}, {{1}})", [x, y], getattr(np, name))
    name = graph.pick(_ON_NUMBERS | ({"divide": 2} if x.is_float else _ON_INTEGERS))
    x, y = graph.shuffled([x, y])
    if name == "divide" and y.either_zero:  # its sign would become that of an infinity
        y = graph.add("topi.abs({0})", [y], np.abs, either_zero=False)
    bound = {"multiply": x.bound * y.bound, "divide": math.inf}.get(name, x.bound + y.bound)
    flags = {"either_zero": True} if name in ("maximum", "minimum") else {}
    function = getattr(np, name.removeprefix("floor_") if name == "floor_mod" else name)
    return graph.add(f"topi.{name}({{0}}, {{1}})", [x, y], function, bound * _SLACK, **flags)


def unary(graph, x):
    if not x.is_number:
        return graph.add("topi.logical_not({0})", [x], np.logical_not)
    name = graph.pick(["negative", "abs", "relu"] + ["sqrt", "floor"] * x.is_float)
    if name == "relu":
        return graph.add(
            "topi.nn.relu({0})", [x], lambda a: np.maximum(ordered(a), 0), either_zero=True
        )
    if name == "sqrt":
        return graph.add("topi.sqrt(topi.abs({0}))", [x], lambda a: np.sqrt(np.abs(a)), math.inf)
    return graph.add(f"topi.{name}({{0}})", [x], getattr(np, name))


def formula(graph, x):
    require(x.is_number)
    text = graph.pick(_FORMULAS + _FLOAT_FORMULAS * x.is_float)
    function = eval(f"lambda x, y, z, c: {text}")

    def reference(a, b, c):
        return np.broadcast_to(function(a, b, c, a.dtype.type), a.shape)

    parents = [x, graph.partner(x), graph.partner(x)]
    return graph.add(
        f"formula(lambda x, y, z, c: {text}, {{0}}, {{1}}, {{2}})", parents, reference, math.inf
    )


def distance_from_extreme(graph, x):
    """One product with two readers. A difference that is not exactly 0 somewhere gives a NaN."""
    require(x.is_float)
    product = graph.add("{0} * {1}", [x, graph.partner(x)], np.multiply, math.inf)
    name, axis = graph.pick(["max", "min"]), graph.axis(x)
    extreme = graph.add(
        f"topi.{name}({{0}}, {axis}, True)",
        [product],
        lambda a: getattr(np, name)(ordered(a), axis, keepdims=True),
        either_zero=True,
    )
    parents = [extreme, product] if name == "max" else [product, extreme]
    return graph.add("topi.sqrt({0} - {1})", parents, lambda a, b: np.sqrt(a - b))


def choose(graph, x):
    name = graph.pick(["greater", "less_equal", "equal", "not_equal"])
    test = graph.add(
        f"topi.{name}({{0}}, {{1}})",
        [x, graph.partner(x)],
        lambda a, b: getattr(np, name)(ordered(a), ordered(b)),
        either_zero=False,
    )
    if graph.chance(0.15):
        return test
    sides = graph.shuffled([x, graph.partner(x)])
    bound = max(each.bound for each in sides)
    return graph.add("topi.where({0}, {1}, {2})", [test, *sides], np.where, bound)


def cast(graph, x, dtype=None):
    dtype = dtype or graph.dtype()
    bound = x.bound * _SLACK if x.is_float else math.inf if x.is_number else 1
    if dtype in EXACT and x.is_number and not x.is_float and graph.chance(0.7):
        text, bound = "formula(lambda x, c: x % c(5), {0})", 5
        x = graph.add(text, [x], lambda a: a % a.dtype.type(5))
    return graph.add(f"topi.cast({{0}}, {dtype!r})", [x], lambda a: converted(a, dtype), bound)


STEPS = {binary: 6, unary: 2, formula: 3, distance_from_extreme: 1, choose: 1.5, cast: 2}

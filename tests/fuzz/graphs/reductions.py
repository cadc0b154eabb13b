"""Steps that reduce: along axes, in products of matrices, in scans and in segments."""

import itertools
import math

import numpy as np

from .dtypes import EXACT, ordered, wide
from .elementwise import binary, cast
from .graph import require

_LETTERS = "abcdef"
_WIDER = {"int8": "int32", "uint8": "int32", "int16": "int32", "float16": "float32",
          "bfloat16": "float32"}  # fmt: skip


def reduce(graph, x):
    require(x.ndim)
    names = {"sum": 4, "max": 1, "min": 1, "argmax": 1, "argmin": 1}
    name, keeps = graph.pick(names if x.is_number else ["any", "all"]), graph.chance(0.6)
    count = graph.pick([1, 1, graph.random.randint(1, x.ndim)])
    axes = tuple(sorted(graph.random.sample(range(x.ndim), count)))
    depth, source = 1, x
    if name == "sum":
        depth = math.prod(x.shape[n] for n in axes)
        source = graph.summable(x, depth)
    axis, view = axes[0] if name.startswith("arg") else axes, wide if name == "sum" else ordered
    result = graph.add(
        f"topi.{name}({{0}}, {axis}, {keeps})",
        [source],
        lambda a: getattr(np, name)(view(a), axis, keepdims=keeps),
        source.bound * depth,
        either_zero=True,
    )
    is_read_back = keeps and result.dtype == x.dtype and graph.chance(0.6)
    return binary(graph, x, result) if is_read_back else result


def contract(graph, x):
    require(x.ndim and x.is_number)
    left = list(_LETTERS[: x.ndim])
    summed = graph.random.sample(left, graph.pick([1, 1, 1, min(2, x.ndim)]))
    kept = [each for each in left if each not in summed]
    shared = summed + [each for each in kept if graph.chance(0.2)]
    extents = dict(zip(left, x.shape, strict=True))
    depth = math.prod(extents[each] for each in summed)
    if graph.chance(0.2):
        x = y = graph.summable(x, depth * (x.bound if x.bound < 50 else 50))
        require(not x.is_float or x.bound < 50)
        right = [each if each in shared else each.upper() for each in left]
        extents |= dict(zip(right, x.shape, strict=True))
    else:
        new = "yz"[: graph.pick([0, 1, 1, 1, 1, 2])]
        most = min(graph.most_work // x.size, graph.most_elements * depth // x.size)
        extents |= {each: graph.extent(min(most ** (1 / len(new)), 513)) for each in new}
        right, own = graph.shuffled([*shared, *new]), dict(zip(left, x.dimensions, strict=True))
        y = graph.leaf([(extents | own)[each] for each in right], x.dtype, whole=True)
        x = graph.summable(x, depth * y.bound)
    result = kept + [each for each in right if each not in left]
    result = result if graph.chance(0.6) else graph.shuffled(result)
    text = "{},{}->{}".format(*map("".join, (left, right, result)))
    bound, work = x.bound * y.bound * depth, math.prod(extents.values())

    def reference(a, b):
        # NumPy may sum one operand alone first, which infinity times zero would notice.
        return np.einsum(text, wide(a), wide(b), optimize=x.is_float and bool(result))

    def product(other):
        call, cost = f"topi.einsum({text!r}, {{0}}, {{1}})", work * (1 if x.is_float else 4)
        return graph.add(call, [x, other], reference, bound, cost, either_zero=True)

    if y is not x and graph.chance(0.25):  # two products with one reader, as in a gated layer
        return binary(graph, product(y), product(graph.leaf(y.dimensions, x.dtype, whole=True)))
    return product(y)


def semiring(graph, x):
    require(x.ndim == 2 and x.is_number)
    kind = graph.pick(["min", "max", "where", "init", "triangle", "masked", "band", "distance"])
    is_sum, columns = kind not in ("min", "max"), graph.extent(200)
    y = graph.leaf([x.dimension(1), columns], x.dtype, whole=is_sum or None)
    x = graph.small(x, 6 * x.shape[1]) if is_sum else x

    def reference(a, b):
        a, b = a[:, :, None], b[None]
        if not is_sum:
            return getattr(np, kind)(ordered(a + b if kind == "min" else a * b), 1)
        i, k, j = np.ogrid[: a.shape[0], : a.shape[1], :columns]
        limits = {"triangle": k <= i, "masked": k > j, "band": abs(k - i) < 12}
        seen = (k + j) % 3 > 0 if kind == "where" else limits.get(kind, True)
        terms = wide(abs(a - b) if kind == "distance" else a * b)
        return np.where(seen, terms, 0).sum(1) + 2 * (kind == "init")

    bound = 6 * x.bound * x.shape[1] if is_sum else math.inf
    text, work = f"semiring({{0}}, {{1}}, {kind!r})", 10 * x.size * columns
    result = graph.add(text, [x, y], reference, bound, work, either_zero=True)
    if graph.chance(0.7):
        return result
    return graph.add("lower_triangle({0})", [result], lambda a: np.where(np.tri(*a.shape), a, 1))


def siblings(graph, x):
    """Two reductions of one tensor along one axis."""
    require(x.is_number)
    n = graph.axis(x)
    x = graph.summable(x, x.shape[n])
    text, bound = f"topi.sum({{0}}, {n})", x.bound * x.shape[n]
    total = graph.add(text, [x], lambda a: wide(a).sum(n), bound, either_zero=True)
    top = graph.add(f"topi.max({{0}}, {n})", [x], lambda a: ordered(a).max(n), either_zero=True)
    return binary(graph, total, top)


def scan(graph, x):
    require(x.is_number)
    n = graph.axis(x)
    if graph.chance(0.3):
        text = f"topi.sort({{0}}, {n})"
        return graph.add(text, [x], lambda a: np.sort(ordered(a), n), either_zero=True)
    back = (n,) if graph.chance(0.3) else ()
    if graph.chance(0.2):
        name, accumulate, bound = "cummax", np.maximum.accumulate, x.bound
    else:
        x, name, accumulate = graph.summable(x, x.shape[n]), "cumsum", np.cumsum
        bound = x.bound * x.shape[n]

    def reference(a):
        return np.flip(accumulate(np.flip(wide(a), back), n), back)

    text = f"topi.{name}({{0}}, {n})"
    if back:
        text = f"topi.flip(topi.{name}(topi.flip({{0}}, {n}), {n}), {n})"
    return graph.add(text, [x], reference, bound, either_zero=True)


def recurrence(graph, x):
    require(x.ndim and x.is_number and x.shape[0] <= 5000)
    weight = 0.7 if x.is_float else 3

    def reference(a):
        rows = itertools.accumulate(a, lambda state, row: state * a.dtype.type(weight) + row)
        return np.array(list(rows), a.dtype).reshape(a.shape)

    return graph.add(f"recurrence({{0}}, {weight})", [x], reference, math.inf)


def widening_product(graph, x):
    """Narrow operands with a wide sum, as in a quantized layer."""
    require(x.ndim == 2)
    if x.dtype not in _WIDER:
        x = cast(graph, x, graph.pick(list(_WIDER)))
    dtype = x.dtype if x.is_float else graph.pick([x.dtype, "int8"])
    y = graph.leaf([graph.extent(129), x.dimension(1)], dtype, whole=True)
    x = graph.small(x, 3 * x.shape[1], dict.fromkeys(_WIDER, EXACT["float32"]))
    text = f"topi.nn.dense({{0}}, {{1}}, out_dtype={_WIDER[x.dtype]!r})"
    bound, work = 3 * x.bound * x.shape[1], 4 * x.size * y.shape[0]
    return graph.add(text, [x, y], lambda a, b: wide(a) @ wide(b).T, bound, work, either_zero=True)


def segment_sum(graph, x):
    require(x.ndim)
    count, x = graph.extent(128), graph.summable(x, x.shape[0])
    segments = graph.leaf([x.dimension(0)], "int32", limits=(0, count - 1))

    def reference(a, places):
        result = np.zeros((count, *a.shape[1:]), wide(a).dtype)
        np.add.at(result, places, wide(a))
        return result

    text, bound = f"topi.segment.sum({{0}}, {{1}}, {count})", x.bound * x.shape[0]
    return graph.add(text, [x, segments], reference, bound, either_zero=True)


STEPS = {
    reduce: 5,
    contract: 7,
    semiring: 4,
    siblings: 1,
    widening_product: 2,
    scan: 1,
    recurrence: 1,
    segment_sum: 1,
}

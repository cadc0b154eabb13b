"""Random arrays for a graph's leaves, NumPy's results on them, and the comparison with those."""

import math

import numpy as np

from .dtypes import numpy_dtype, ordered

_TOLERANCES = {"float16": 1e-2, "bfloat16": 8e-2, "float32": 1e-4, "float64": 1e-9}


def sample(node, shape, generator, extremes):
    """With `extremes`, integers span their dtype, and floats hold a few special values."""
    if node.limits is not None:
        return generator.integers(*node.limits, shape, node.dtype, endpoint=True)
    if not node.is_number:
        return np.asarray(generator.random(shape) < generator.choice([0.02, 0.5, 0.98]))
    if not node.is_float and extremes:
        limits = np.iinfo(node.dtype)
        return generator.integers(limits.min, limits.max, shape, node.dtype, endpoint=True)
    specials = [math.nan, math.inf, -math.inf, -0.0]
    if node.is_float and node.bound == math.inf:
        precision = "float64" if node.dtype == "float64" else "float32"
        array = np.asarray((generator.random(shape, precision) - 0.5) * (3.5 * node.scale))
        specials += [1e-7, -1e-40, 1e-310, 6e4, -3e38, 1e300]
    else:
        array = generator.integers(-3, 4, shape, "int8")
    array = np.array(array, numpy_dtype(node.dtype)) if node.is_float else array.astype(node.dtype)
    if extremes and generator.random() < 0.6:
        for place in (0, -1, *generator.integers(array.size, size=2)):
            if generator.random() < 0.4:
                array.reshape(-1)[place] = generator.choice(specials)
    return array


def evaluate(graph, leaves):
    """The value of every node."""
    values = dict(leaves)
    for node in graph.nodes:
        if node.parents:
            result = np.asarray(node.reference(*(values[each] for each in node.parents)))
            values[node] = result.astype(numpy_dtype(node.dtype), copy=False)
    return values


def compare(node, got, want, what):
    """Bit for bit, but for which NaN it is, unless the node's flags allow more."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        found = f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        raise AssertionError(f"wrong type from {what}\n{node.name} is {found}")
    if got.tobytes() == want.tobytes():
        return
    got, want = ordered(got), ordered(want)
    if node.approximate:
        tolerance = _TOLERANCES[node.dtype]
        typical = np.abs(want[np.isfinite(want)]).mean() if np.isfinite(want).any() else 0
        right = np.isclose(got, want, tolerance, tolerance * max(typical, 1), equal_nan=True)
    else:
        right = got == want
        if node.is_float:
            right &= (np.signbit(got) == np.signbit(want)) | node.either_zero
            right |= np.isnan(got) & np.isnan(want)
    if not right.all():
        place = tuple(map(int, np.argwhere(~right)[0]))
        raise AssertionError(
            f"wrong answer from {what}\n{np.sum(~right)} of {np.size(right)} elements differ, such "
            f"as {node.name}{list(place)}, which is {got[place]!r} and not {want[place]!r}"
        )

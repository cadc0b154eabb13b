"""Evaluating an operator or a scalar function on NumPy arrays."""

import numpy as np

from tilewright import te
from tilewright.driver.reference.evaluate import evaluate


def ints(*shape, low=0, high=100):
    return np.random.default_rng(sum(shape)).integers(low, high, shape).astype("int32")


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def like(array, name="A"):
    return te.placeholder(array.shape, array.dtype, name)


def apply(operator, *arrays, symbolic=False):
    """The value of `operator` on placeholders, whose extents are variables if `symbolic`."""
    tensors = [
        te.placeholder([te.size_var() for _ in a.shape], a.dtype) if symbolic else like(a)
        for a in arrays
    ]
    return evaluate(tensors, operator(*tensors))(*arrays)


def apply_each(function, *arrays):
    """The value of a scalar `function` on each element of equally long vectors."""
    return apply(
        lambda *tensors: te.compute(tensors[0].shape, lambda i: function(*(t[i] for t in tensors))),
        *arrays,
    )

"""A kernel to measure: its definition, its data and how closely its results must agree."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tilewright import te


def uniform(shape, dtype="float64", seed=0):
    """Floats from 0 to 1."""
    return np.random.default_rng([seed, *shape]).random(shape).astype(dtype)


def photo(shape, dtype="uint8", seed=0):
    """A smooth picture with noise. Floats run from 0 to 1, and integers over their whole range."""
    smooth = uniform([side // 32 + 2 if side > 4 else side for side in shape], seed=seed)
    for axis, side in enumerate(shape):
        if side > 4:
            smooth = np.moveaxis(smooth, axis, -1)
            cell, offset = np.divmod(np.arange(side), 32)
            smooth = smooth[..., cell] + offset / 32 * np.diff(smooth)[..., cell]
            smooth = np.moveaxis(smooth, -1, axis)
    top = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1
    return ((0.9 * smooth + 0.1 * uniform(shape, seed=seed)) * top).astype(dtype, order="C")


class Row(NamedTuple):
    define: Callable  # takes sizes, and returns the placeholders and then the results
    small: Mapping[str, int]  # the sizes for the tests
    fill: Callable = uniform  # makes each input from its shape, its dtype and a seed
    adjust: Callable | None = None  # from those arrays to ones that suit the kernel
    relative: float = 1e-9  # the error allowed, as a share of the largest value
    absolute: float | None = None  # replaces `relative`

    @property
    def name(self):
        return self.define.__name__

    def tensors(self, **sizes):
        """(the inputs, the results)"""
        tensors = self.define(**sizes)
        count = sum(isinstance(each.op, te.PlaceholderOp) for each in tensors)
        return tensors[:count], tensors[count:]

    def arrays(self, inputs):
        arrays = [
            self.fill(tuple(map(int, each.shape)), str(each.dtype), seed)
            for seed, each in enumerate(inputs)
        ]
        return list(self.adjust(*arrays)) if self.adjust else arrays

    def check(self, who, results, wanted):
        """Raise AssertionError unless they agree. Each is an array or a tuple of arrays."""
        results, wanted = (x if isinstance(x, tuple | list) else [x] for x in (results, wanted))
        for got, right in zip(results, wanted, strict=True):
            right = np.asarray(right, "float64").reshape(got.shape)
            limit = self.relative * np.abs(right).max() if self.absolute is None else self.absolute
            error = np.abs(got - right).max()
            if not error <= limit:
                raise AssertionError(f"{self.name}: {who} is off by {error:.3g}, over {limit:.3g}")

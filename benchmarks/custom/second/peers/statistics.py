"""Peers of the statistics."""

import math

import numpy as np
import scipy.spatial.distance
from numpy.lib.stride_tricks import sliding_window_view

from ...peers import compiled


def covariance(x):
    return {"numpy": lambda: np.cov(x, rowvar=False)}


@compiled
def _kernel_density(samples, points, bandwidth):
    out, rate = np.empty(len(points)), -0.5 / bandwidth**2
    for i in range(len(points)):
        total = 0.0
        for k in range(len(samples)):
            x, y = points[i, 0] - samples[k, 0], points[i, 1] - samples[k, 1]
            total += math.exp((x * x + y * y) * rate)
        out[i] = total / (2 * math.pi * bandwidth**2 * len(samples))
    return out


def kernel_density(samples, points, bandwidth=0.05):
    squares = np.empty((len(points), len(samples)))

    def with_scipy():
        scipy.spatial.distance.cdist(points, samples, "sqeuclidean", out=squares)
        np.exp(np.multiply(squares, -0.5 / bandwidth**2, out=squares), out=squares)
        return squares.mean(1) / (2 * math.pi * bandwidth**2)

    return {"scipy": with_scipy, "numba": lambda: _kernel_density(samples, points, bandwidth)}


@compiled
def _cityblock_distances(a, b, out):
    columns = b.T.copy()
    for i in range(len(a)):
        out[i] = 0
        for k in range(a.shape[1]):
            value = a[i, k]
            for j in range(len(b)):
                out[i, j] += abs(value - columns[k, j])
    return out


def cityblock_distances(a, b):
    first, second = np.empty((2, len(a), len(b)))
    return {
        "scipy": lambda: scipy.spatial.distance.cdist(a, b, "cityblock", out=first),
        "numba": lambda: _cityblock_distances(a, b, second),
    }


@compiled
def _rolling_zscore(x, window, out):
    """With running sums, as pandas and bottleneck do it."""
    total, squares = x[: window - 1].sum(0), (x[: window - 1] ** 2).sum(0)
    for t in range(len(out)):
        newest, oldest = x[t + window - 1], x[t]
        for s in range(len(total)):
            a, b = total[s] + newest[s], squares[s] + newest[s] ** 2
            mean = a / window
            out[t, s] = (newest[s] - mean) / math.sqrt(b / window - mean * mean)
            total[s], squares[s] = a - oldest[s], b - oldest[s] ** 2
    return out


def rolling_zscore(x, window=20):
    out, windows = x[window - 1 :].copy(), sliding_window_view(x, window, 0)
    return {
        "reference": lambda: (x[window - 1 :] - windows.mean(2)) / windows.std(2),
        "numba": lambda: _rolling_zscore(x, window, out),
    }

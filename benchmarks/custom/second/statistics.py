"""Covariances, densities, distances and rolling windows."""

import math

from tilewright import te

FLOAT64 = "float64"


def covariance(n=3000, features=200):
    X, k = te.placeholder((n, features), FLOAT64, "X"), te.reduce_axis((0, n), "k")
    total = te.compute((features,), lambda j: te.sum(X[k, j], axis=k), "total")
    D = te.compute(X.shape, lambda i, j: X[i, j] - total[j] / n, "centred")
    P = te.compute((features, features), lambda i, j: te.sum(D[k, i] * D[k, j], axis=k), "P")
    return [X, te.compute(P.shape, lambda i, j: P[i, j] / (n - 1), "covariance")]


def kernel_density(samples=2000, points=1000, bandwidth=0.05):
    """A Gaussian estimate in the plane."""
    S, P = te.placeholder((samples, 2), FLOAT64, "S"), te.placeholder((points, 2), FLOAT64, "P")
    k, scale = te.reduce_axis((0, samples), "k"), 1 / (2 * math.pi * bandwidth**2 * samples)

    def point(i):
        x, y = P[i, 0] - S[k, 0], P[i, 1] - S[k, 1]
        return te.sum(te.exp((x * x + y * y) * (-0.5 / bandwidth**2)), axis=k)

    total = te.compute((points,), point, "total")
    return [S, P, te.compute((points,), lambda i: total[i] * scale, "density")]


def cityblock_distances(n=700, m=600, features=50):
    A, B = te.placeholder((n, features), FLOAT64, "A"), te.placeholder((m, features), FLOAT64, "B")
    k = te.reduce_axis((0, features), "k")
    return [A, B, te.compute((n, m), lambda i, j: te.sum(te.abs(A[i, k] - B[j, k]), axis=k), "D")]


def rolling_zscore(days=5000, series=100, window=20):
    """How far each day is from the mean of the window that it ends, in standard deviations."""
    X, k = te.placeholder((days, series), FLOAT64, "X"), te.reduce_axis((0, window), "k")
    shape = (days - window + 1, series)
    total = te.compute(shape, lambda t, s: te.sum(X[t + k, s], axis=k), "total")
    squares = te.compute(shape, lambda t, s: te.sum(X[t + k, s] * X[t + k, s], axis=k), "squares")

    def score(t, s):
        mean = total[t, s] / window
        return (X[t + window - 1, s] - mean) / te.sqrt(squares[t, s] / window - mean * mean)

    return [X, te.compute(shape, score, "score")]

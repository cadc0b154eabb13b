"""Binning, clustering and filtering."""

from tilewright import te, topi

FLOAT64 = "float64"


def azimint(n=1_000_000, bins=1000):
    D, R = te.placeholder((n,), FLOAT64, "D"), te.placeholder((n,), FLOAT64, "R")
    top = topi.max(R)
    ring = te.compute((n,), lambda i: te.min((R[i] * (bins / top())).astype("int32"), bins - 1))
    sums, counts = [te.scatter((bins,), (n,), ring, value, te.sum) for value in (D, 1)]
    return [D, R, te.compute((bins,), lambda b: sums[b] / counts[b], "mean")]


def kmeans_assign(n=20_000, clusters=64, dims=16):
    X, C = te.placeholder((n, dims), name="X"), te.placeholder((clusters, dims), name="C")
    k = te.reduce_axis((0, dims), "k")
    D = te.compute((n, clusters), lambda i, j: te.sum(te.power(X[i, k] - C[j, k], 2), axis=k), "D")
    return [X, C, topi.argmin(D, axis=1)]


def fir(n=1_000_000, taps=63):
    X, K = te.placeholder((n,), name="X"), te.placeholder((taps,), name="K")
    k = te.reduce_axis((0, taps), "k")

    def point(i):
        return te.sum(X[i + taps - 1 - k] * K[k], axis=k)

    return [X, K, te.compute((n - taps + 1,), point, "Y")]

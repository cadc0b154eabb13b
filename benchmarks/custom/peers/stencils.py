"""Peers of the stencils."""

import numpy as np

from . import compiled


@compiled
def _jacobi2d(a0, a, b):
    n = len(a)
    a[:], b[:] = a0, a0
    for _ in range(100):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                b[i, j] = 0.2 * (a[i, j] + a[i, j - 1] + a[i, j + 1] + a[i - 1, j] + a[i + 1, j])
        a, b = b, a
    return a


def jacobi2d(a):
    p, q = a.copy(), a.copy()
    return {"numba": lambda: _jacobi2d(a, p, q)}


jacobi2d_chain = jacobi2d


@compiled
def _fdtd2d(ex, ey, hz, source):
    ex, ey, hz = ex.copy(), ey.copy(), hz.copy()
    nx, ny = ex.shape
    for t in range(len(source)):
        ey[0, :] = source[t]
        for i in range(1, nx):
            for j in range(ny):
                ey[i, j] -= 0.5 * (hz[i, j] - hz[i - 1, j])
        for i in range(nx):
            for j in range(1, ny):
                ex[i, j] -= 0.5 * (hz[i, j] - hz[i, j - 1])
        for i in range(nx - 1):
            for j in range(ny - 1):
                hz[i, j] -= 0.7 * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])
    return ex, ey, hz


def fdtd2d(*arrays):
    return {"numba": lambda: _fdtd2d(*arrays)}


@compiled
def _vadv(a, b, c, d, x):
    nx, ny, nz = a.shape
    cp, dp = np.empty(nz), np.empty(nz)
    for i in range(nx):
        for j in range(ny):
            cp[0], dp[0] = c[i, j, 0] / b[i, j, 0], d[i, j, 0] / b[i, j, 0]
            for k in range(1, nz):
                p = 1.0 / (b[i, j, k] - a[i, j, k] * cp[k - 1])
                cp[k], dp[k] = c[i, j, k] * p, (d[i, j, k] - a[i, j, k] * dp[k - 1]) * p
            x[i, j, nz - 1] = dp[nz - 1]
            for k in range(nz - 2, -1, -1):
                x[i, j, k] = dp[k] - cp[k] * x[i, j, k + 1]
    return x


def vadv(*arrays):
    x = np.empty_like(arrays[0])
    return {"numba": lambda: _vadv(*arrays, x)}

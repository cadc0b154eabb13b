"""Peers of the linear systems."""

import numpy as np
import scipy.linalg

from ...peers import compiled


@compiled
def _triangular_solve(low, b, x):
    for i in range(len(low)):
        row = b[i].copy()
        for k in range(i):
            weight = low[i, k]
            for j in range(len(row)):
                row[j] -= weight * x[k, j]
        x[i] = row / low[i, i]
    return x


def triangular_solve(low, b):
    x = np.empty_like(b)
    return {
        "scipy": lambda: scipy.linalg.blas.dtrsm(1.0, low.T, b.T, side=1).T,
        "numba": lambda: _triangular_solve(low, b, x),
    }


def symm(a, b, c):
    return {"scipy": lambda: scipy.linalg.blas.dsymm(1.5, a.T, b.T, 1.2, c.T, side=1).T}


@compiled
def _batched_solve(a, b, x):
    m = np.empty((4, 5))
    for s in range(len(a)):
        for i in range(4):
            for j in range(4):
                m[i, j] = a[s, i, j]
            m[i, 4] = b[s, i]
        for p in range(4):
            scale = 1.0 / m[p, p]
            for j in range(p + 1, 5):
                m[p, j] *= scale
            for i in range(4):
                if i != p:
                    for j in range(p + 1, 5):
                        m[i, j] -= m[i, p] * m[p, j]
        for i in range(4):
            x[s, i] = m[i, 4]
    return x


def batched_solve(a, b):
    x = np.empty_like(b)
    return {
        "numpy": lambda: np.linalg.solve(a, b[..., None])[..., 0],
        "numba": lambda: _batched_solve(a, b, x),
    }

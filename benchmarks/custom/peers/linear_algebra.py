"""Peers of the linear algebra kernels."""

import math

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy import float32

from . import compiled


@compiled
def _syrk(a, c):
    c = c.copy()
    for i in range(len(c)):
        for j in range(i + 1):
            s = 0.0
            for k in range(a.shape[1]):
                s += a[i, k] * a[j, k]
            c[i, j] = 1.2 * c[i, j] + 1.5 * s
    return c


def syrk(a, c):
    return {
        "scipy": lambda: scipy.linalg.blas.dsyrk(1.5, a.T, 1.2, c.T, trans=1).T,
        "numba": lambda: _syrk(a, c),
    }


@compiled
def _trmm(a, b):
    out = b.copy()
    for i in range(len(a)):
        for k in range(i + 1, len(a)):
            w = a[k, i]
            for j in range(b.shape[1]):
                out[i, j] += w * b[k, j]
    return 1.5 * out


def trmm(a, b):
    return {
        "scipy": lambda: scipy.linalg.blas.dtrmm(1.5, a.T, b.T, side=1, trans_a=1, diag=1).T,
        "numba": lambda: _trmm(a, b),
    }


@compiled
def _gemver(a, u1, v1, u2, v2, y, z, b):
    n, x, w = len(a), z.copy(), np.zeros(len(a))
    for i in range(n):
        for j in range(n):
            b[i, j] = a[i, j] + u1[i] * v1[j] + u2[i] * v2[j]
        for j in range(n):
            x[j] += 1.2 * b[i, j] * y[i]
    for i in range(n):
        s = 0.0
        for j in range(n):
            s += 1.5 * b[i, j] * x[j]
        w[i] = s
    return b, x, w


def gemver(a, *vectors):
    b = np.empty_like(a)
    return {"numba": lambda: _gemver(a, *vectors, b)}


@compiled
def _cholesky(a):
    low = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            s = a[i, j]
            for k in range(j):
                s -= low[i, k] * low[j, k]
            low[i, j] = math.sqrt(s) if i == j else s / low[j, j]
    return low.T


def cholesky(a):
    return {
        "scipy": lambda: scipy.linalg.cholesky(a, check_finite=False),
        "numba": lambda: _cholesky(a),
    }


@compiled
def _spmv(v, c, r, x):
    y = np.empty(len(x))
    for i in range(len(x)):
        s = 0.0
        for k in range(r[i], r[i + 1]):
            s += v[k] * x[c[k]]
        y[i] = s
    return y


def spmv(values, columns, starts, x):
    matrix = scipy.sparse.csr_array((values, columns, starts), shape=(len(x), len(x)))
    return {"scipy": lambda: matrix @ x, "numba": lambda: _spmv(values, columns, starts, x)}


@compiled
def _cofactor(a, n, i, j):
    p, q, r, s = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
    return a[n, p, r] * a[n, q, s] - a[n, p, s] * a[n, q, r]


@compiled
def _inverse_3x3(a, out):
    for n in range(len(a)):
        det = float32(0)
        for j in range(3):
            det += a[n, 0, j] * _cofactor(a, n, 0, j)
        for i in range(3):
            for j in range(3):
                out[n, i, j] = _cofactor(a, n, j, i) / det
    return out


def inverse_3x3(a):
    out = np.empty_like(a)
    return {"reference": lambda: np.linalg.inv(a), "numba": lambda: _inverse_3x3(a, out)}

"""Plain numba loops, with two buffers where the state needs them, and the libraries."""

from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from numba import njit


@njit
def _heat2d(a, first, second, steps):
    first[:], second[:] = a, a
    u, v = first, second
    for _ in range(steps):
        for i in range(1, len(a) - 1):
            for j in range(1, len(a) - 1):
                v[i, j] = 0.2 * (u[i, j] + u[i, j - 1] + u[i, j + 1] + u[i - 1, j] + u[i + 1, j])
        u, v = v, u
    return u


def heat2d(a, steps=24):
    return {"numba": partial(_heat2d, a, a.copy(), a.copy(), steps)}


@njit
def _heat3d(a, first, second, steps):
    first[:], second[:] = a, a
    u, v, n = first, second, len(a)
    for _ in range(steps):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                for k in range(1, n - 1):
                    around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                    around += u[i, j, k - 1] + u[i, j, k + 1]
                    v[i, j, k] = 0.4 * u[i, j, k] + 0.1 * around
        u, v = v, u
    return u


def heat3d(a, steps=12):
    return {"numba": partial(_heat3d, a, a.copy(), a.copy(), steps)}


@njit
def _wave2d(old, u, steps):
    quarter = np.float32(0.25)
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                around = u[i, j - 1] + u[i, j + 1] + u[i - 1, j] + u[i + 1, j]
                old[i, j] = u[i, j] - old[i, j] + quarter * around
        old[0], old[-1], old[:, 0], old[:, -1] = 0, 0, 0, 0
        old, u = u, old
    return old, u


def wave2d(old, now, steps=24):
    first, second = old.copy(), now.copy()

    def run():
        first[:], second[:] = old, now
        return _wave2d(first, second, steps)

    return {"numba": run}


@njit
def _floyd_warshall(d, new):
    for k in range(len(d)):
        for i in range(len(d)):
            through = d[i, k]
            for j in range(len(d)):
                new[i, j] = min(d[i, j], through + d[k, j])
        d, new = new, d
    return d


def floyd_warshall(a):
    spare = a.copy()
    return {"numba": lambda: _floyd_warshall(a.copy(), spare)}


@njit
def _edit_distance(a, b):
    above, row = np.arange(len(b) + 1).astype(np.int32), np.empty(len(b) + 1, np.int32)
    for i in range(len(a)):
        row[0] = i + 1
        for j in range(1, len(b) + 1):
            row[j] = min(min(above[j], row[j - 1]) + 1, above[j - 1] + (a[i] != b[j - 1]))
        above, row = row, above
    return above[-1]


def edit_distance(a, b):
    return {"numba": lambda: np.array(_edit_distance(a, b))}


@njit
def _mandelbrot(xs, ys, counts, limit):
    for i in range(len(ys)):
        for j in range(len(xs)):
            x, y, count = 0.0, 0.0, 0
            while count < limit and not x * x + y * y > 4:
                x, y, count = x * x - y * y + xs[j], 2 * x * y + ys[i], count + 1
            counts[i, j] = count
    return counts


def mandelbrot(xs, ys, limit=200):
    return {"numba": partial(_mandelbrot, xs, ys, np.empty((len(ys), len(xs)), "int32"), limit)}


@njit
def _lstm(x, w, u):
    one, width = np.float32(1), x.shape[2]
    hidden, cell = np.zeros_like(x[0]), np.zeros_like(x[0])
    for t in range(len(x)):
        gates = x[t] @ w + hidden @ u
        for b in range(len(hidden)):
            for i in range(width):
                enter = one / (one + np.exp(-gates[b, i]))
                forget = one / (one + np.exp(-gates[b, width + i]))
                cell[b, i] = forget * cell[b, i] + enter * np.tanh(gates[b, 2 * width + i])
                hidden[b, i] = np.tanh(cell[b, i]) / (one + np.exp(-gates[b, 3 * width + i]))
    return hidden


def lstm(x, w, u):
    import torch

    layer = torch.nn.LSTM(len(w), len(u), bias=False).requires_grad_(False)
    layer.weight_ih_l0[:], layer.weight_hh_l0[:] = torch.tensor(w.T), torch.tensor(u.T)
    return {
        "numba": partial(_lstm, x, w, u),
        "torch": lambda: layer(torch.from_numpy(x))[1][0][0].numpy(),
    }


def conjugate_gradients(values, columns, starts, b):
    matrix = scipy.sparse.csr_array((values, columns, starts))
    return {"scipy": lambda: scipy.sparse.linalg.cg(matrix, b, rtol=1e-8)[0]}


def _in_place(factor, a):
    """LAPACK overwrites a copy that is in its own order, as ours does."""
    source, work = np.asfortranarray(a), np.asfortranarray(a).copy("F")

    def run():
        work[:] = source
        return factor(work, overwrite_a=True)[0]

    return {"LAPACK": run}


def lu(a):
    return _in_place(scipy.linalg.lapack.dgetrf, a)


def cholesky(a):
    return _in_place(partial(scipy.linalg.lapack.dpotrf, lower=True), a)

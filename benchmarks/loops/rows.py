"""The kernels, with their data."""

import math

import numpy as np

from ..row import Row
from . import kernels


def _poisson(values, columns, starts, b):
    side = math.isqrt(len(b))
    y, x = np.divmod(np.arange(len(b)), side)
    present = np.stack([y > 0, x > 0, x >= 0, x < side - 1, y < side - 1], 1)
    neighbours = np.arange(len(b))[:, None] + [-side, -1, 0, 1, side]
    weights = np.broadcast_to([-1.0, -1, 4, -1, -1], present.shape)
    ends = np.cumsum([0, *present.sum(1)])
    return weights[present], neighbours[present].astype("int32"), ends.astype("int32"), b


def _dominant(a):
    return [a + a.T + 2 * len(a) * np.eye(len(a))]


def _letters(shape, dtype, seed):
    return np.random.default_rng(seed).integers(0, 4, shape, dtype)


def _plane(xs, ys):
    return np.linspace(-2.01, 0.75, len(xs)), np.linspace(-1.25, 1.25, len(ys))


STENCILS = [
    Row(kernels.heat2d, dict(n=21), absolute=0),
    Row(kernels.heat3d, dict(n=9), absolute=0),
    Row(kernels.wave2d, dict(n=21), absolute=0),
]
ROWS = [
    *STENCILS,
    Row(kernels.floyd_warshall, dict(n=21), absolute=0),
    Row(kernels.edit_distance, dict(n=37), _letters, absolute=0),
    Row(kernels.mandelbrot, dict(n=21), adjust=_plane, absolute=0),
    Row(
        kernels.lstm,
        dict(steps=3, batch=2, width=20),
        adjust=lambda x, w, u: (x, (w - 0.5) / 8, (u - 0.5) / 8),
        absolute=1e-4,
    ),
    Row(kernels.conjugate_gradients, dict(side=7), adjust=_poisson, relative=1e-6),
    Row(kernels.lu, dict(n=24, width=8), adjust=_dominant),
    Row(kernels.cholesky, dict(n=24, width=8), adjust=_dominant),
]

"""The first set of kernels."""

from __future__ import annotations

import numpy as np

from ..row import Row, photo, uniform
from . import data_analysis, imaging, linear_algebra, simulation, stencils

_SMALL_IMAGE = dict(h=40, w=72)


def _positive_definite(a):
    return [a @ a.T + len(a) * np.eye(len(a))]


def _sparse_matrix(values, _columns, _starts, x):
    n = len(x)
    places = np.sort(np.random.default_rng(0).choice(n * n, len(values), replace=False))
    starts = np.searchsorted(places, np.arange(n + 1) * n)
    return values, (places % n).astype("int32"), starts.astype("int32"), x


def _distances(shape, dtype, seed):
    return (uniform(shape, seed=seed) * 1000 + 1).astype(dtype)


def _complex_plane(cx, cy):
    return np.linspace(-2.01, 0.75, len(cx)), np.linspace(-1.25, 1.25, len(cy))


ROWS = [
    Row(stencils.jacobi2d, dict(n=21, steps=4)),
    Row(stencils.jacobi2d_chain, dict(n=21, steps=4)),
    Row(stencils.fdtd2d, dict(nx=11, ny=21, steps=4)),
    Row(stencils.vadv, dict(nx=5, ny=19, nz=7), adjust=lambda a, b, c, d: (a, b + 3, c, d)),
    Row(linear_algebra.syrk, dict(n=37, m=21)),
    Row(linear_algebra.trmm, dict(m=37, n=21)),
    Row(linear_algebra.gemver, dict(n=37)),
    Row(linear_algebra.cholesky, dict(n=21), adjust=_positive_definite),
    Row(linear_algebra.spmv, dict(n=50, nonzeros=400), adjust=_sparse_matrix),
    Row(
        linear_algebra.inverse_3x3,
        dict(n=37),
        adjust=lambda a: [a + 3 * np.eye(3, dtype=a.dtype)],
        relative=1e-5,
    ),
    Row(simulation.floyd_warshall, dict(n=21), _distances, absolute=0),
    Row(simulation.nbody, dict(n=37)),
    Row(simulation.mandelbrot, dict(n=21, limit=12), adjust=_complex_plane, absolute=0),
    Row(imaging.harris, _SMALL_IMAGE, photo, relative=1e-4),
    Row(imaging.unsharp, _SMALL_IMAGE, adjust=lambda p: [p + 0.1], relative=1e-5),
    # Multiples of 1/256 fall in the same level of the grid however a peer rounds.
    Row(
        imaging.bilateral_grid,
        _SMALL_IMAGE,
        photo,
        lambda image: [np.round(image * 256) / 256],
        relative=1e-4,
    ),
    Row(imaging.pyramid, _SMALL_IMAGE | dict(levels=2), photo, relative=1e-5),
    Row(imaging.iir_blur, _SMALL_IMAGE, photo, relative=1e-5),
    Row(imaging.max_filter, _SMALL_IMAGE, photo, absolute=0),
    Row(imaging.max_filter31, _SMALL_IMAGE, photo, absolute=0),
    Row(imaging.resize_bilinear, _SMALL_IMAGE | dict(new_h=29, new_w=51), photo, absolute=2),
    Row(data_analysis.azimint, dict(n=1000, bins=10)),
    # Whole coordinates make every distance exact, so that all agree on the nearest centre.
    Row(
        data_analysis.kmeans_assign,
        dict(n=37, clusters=9),
        adjust=lambda *points: [np.round(each * 64) for each in points],
        absolute=0,
    ),
    Row(data_analysis.fir, dict(n=300, taps=15), relative=1e-5),
]

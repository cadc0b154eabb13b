"""The second set of kernels."""

from __future__ import annotations

import numpy as np

from ...row import Row, photo, uniform
from . import dynamic_programming, imaging, linear_algebra, signals, statistics, stencils

_SMALL_IMAGE = dict(h=21, w=37)


def _dominant_diagonal(a, b):
    return a + a.shape[-1] * np.eye(a.shape[-1]), b


def _fluid_near_rest(f, *_):
    down, right, weight = np.array(stencils.LATTICE, "float32").T.copy()
    return (1 + f / 10) * weight[:, None, None], down.astype("int32"), right.astype("int32"), weight


def _hidden_markov_model(moves, emissions, seen):
    symbols = np.random.default_rng(0).integers(len(emissions), size=len(seen), dtype="int32")
    return np.log(moves + 1e-3), np.log(emissions + 1e-3), symbols


def _one_to_200(shape, dtype, seed):
    return (uniform(shape, seed=seed) * 200 + 1).astype(dtype)


def _market(spot, strike, growth):
    return 80 + 40 * spot, 80 + 40 * strike, 1.01 ** (np.arange(len(growth)) - len(growth) // 2)


def _rotation(image, _):
    return image, np.array([[0.94, 0.2, -30.3], [-0.2, 0.94, 140.6]], "float32")


def _resonators(x, coefficients):
    angles, radius = np.linspace(0.2, 2.9, len(coefficients)), 0.95
    coefficients[:, 3], coefficients[:, 4] = -2 * radius * np.cos(angles), radius**2
    return x - 0.5, coefficients


ROWS = [
    Row(linear_algebra.triangular_solve, dict(n=21, m=19), adjust=_dominant_diagonal),
    Row(linear_algebra.symm, dict(m=21, n=19)),
    Row(linear_algebra.batched_solve, dict(n=37), adjust=_dominant_diagonal),
    Row(stencils.wave3d, dict(n=18), relative=1e-5),
    Row(stencils.lattice_boltzmann, _SMALL_IMAGE, adjust=_fluid_near_rest, relative=1e-5),
    Row(stencils.hdiff, dict(nx=5, ny=6, nz=19)),
    Row(
        dynamic_programming.viterbi,
        dict(steps=9, states=19),
        adjust=_hidden_markov_model,
        relative=1e-5,
    ),
    Row(dynamic_programming.knapsack, dict(items=9, capacity=300), _one_to_200, absolute=0),
    Row(dynamic_programming.binomial_options, dict(options=5, steps=19), adjust=_market),
    Row(dynamic_programming.time_warping, dict(n=19), relative=1e-5),
    Row(imaging.median3x3, _SMALL_IMAGE, photo, absolute=0),
    Row(imaging.integral_image, _SMALL_IMAGE, photo, absolute=0),
    Row(imaging.warp_affine, dict(h=160, w=70), photo, _rotation, absolute=2),
    Row(signals.biquad_bank, dict(n=50, bands=19), adjust=_resonators, relative=1e-4),
    Row(signals.polyphase_resample, dict(n=100, taps=24), relative=1e-5),
    Row(signals.autocorrelation, dict(frames=3, length=70, lags=19), relative=1e-5),
    Row(statistics.covariance, dict(n=50, features=19)),
    Row(statistics.kernel_density, dict(samples=50, points=19)),
    Row(statistics.cityblock_distances, dict(n=21, m=19, features=9)),
    Row(statistics.rolling_zscore, dict(days=40, series=19)),
]

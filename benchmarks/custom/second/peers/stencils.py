"""Peers of the stencils."""

import numpy as np
from numpy import float32

from ...peers import compiled
from ..stencils import EIGHTH_ORDER

_WEIGHTS = tuple(map(float32, EIGHTH_ORDER))


@compiled
def _wave3d(u, before, speed, out):
    n = len(out)
    for i in range(n):
        for j in range(n):
            for k in range(n):
                centre = u[i + 4, j + 4, k + 4]
                total = float32(3) * _WEIGHTS[0] * centre
                for d in range(1, 5):
                    # Unsigned, so that numba does not test for a negative index.
                    low, high = np.uint64(4 - d), np.uint64(4 + d)
                    a, b, c = np.uint64(i), np.uint64(j), np.uint64(k)
                    total += _WEIGHTS[d] * (
                        u[a + low, j + 4, k + 4]
                        + u[a + high, j + 4, k + 4]
                        + u[i + 4, b + low, k + 4]
                        + u[i + 4, b + high, k + 4]
                        + u[i + 4, j + 4, c + low]
                        + u[i + 4, j + 4, c + high]
                    )
                out[i, j, k] = float32(2) * centre - before[i, j, k] + speed[i, j, k] * total
    return out


def wave3d(u, before, speed):
    out = np.empty_like(before)
    return {"numba": lambda: _wave3d(u, before, speed, out)}


@compiled
def _lattice_boltzmann(f, down, right, weight, out):
    _, h, w = f.shape
    s = np.empty((9, w), float32)
    density, v, u = np.empty(w, float32), np.empty(w, float32), np.empty(w, float32)
    for y in range(h):
        density[:], v[:], u[:] = 0, 0, 0
        for d in range(9):
            source, row, shift = f[d, (y - down[d]) % h], s[d], right[d]
            inner = source[1 - shift :]
            for x in range(w - 2):
                row[x + 1] = inner[x]
            row[0], row[w - 1] = source[-shift], source[(w - 1 - shift) % w]
            cy, cx = float32(down[d]), float32(shift)
            for x in range(w):
                density[x] += row[x]
                v[x] += cy * row[x]
                u[x] += cx * row[x]
        for x in range(w):
            v[x] /= density[x]
            u[x] /= density[x]
        for d in range(9):
            cy, cx, share = float32(down[d]), float32(right[d]), weight[d]
            for x in range(w):
                along = float32(3) * (cy * v[x] + cx * u[x])
                shape = float32(1) + along + float32(0.5) * along * along
                shape -= float32(1.5) * (u[x] * u[x] + v[x] * v[x])
                out[d, y, x] = s[d, x] + float32(1.2) * (share * density[x] * shape - s[d, x])
    return out


def lattice_boltzmann(f, *lattice):
    out = np.empty_like(f)
    return {"numba": lambda: _lattice_boltzmann(f, *lattice, out)}


@compiled
def _limited(step, slope):
    return 0.0 if step * slope > 0 else step


@compiled
def _hdiff(u, c, lap, out):
    nx, ny, nz = c.shape
    for i in range(nx + 2):
        for j in range(ny + 2):
            for k in range(nz):
                around = u[i + 2, j + 1, k] + u[i, j + 1, k] + u[i + 1, j + 2, k] + u[i + 1, j, k]
                lap[i, j, k] = 4.0 * u[i + 1, j + 1, k] - around
    for i in range(nx):
        for j in range(ny):
            for k in range(nz):
                here, value = lap[i + 1, j + 1, k], u[i + 2, j + 2, k]
                out[i, j, k] = value - c[i, j, k] * (
                    _limited(lap[i + 2, j + 1, k] - here, u[i + 3, j + 2, k] - value)
                    - _limited(here - lap[i, j + 1, k], value - u[i + 1, j + 2, k])
                    + _limited(lap[i + 1, j + 2, k] - here, u[i + 2, j + 3, k] - value)
                    - _limited(here - lap[i + 1, j, k], value - u[i + 2, j + 1, k])
                )
    return out


def hdiff(u, c):
    lap, out = u[2:, 2:].copy(), np.empty_like(c)
    return {"numba": lambda: _hdiff(u, c, lap, out)}

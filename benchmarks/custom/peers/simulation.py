"""Peers of the simulations."""

import math

import numpy as np

from . import compiled


@compiled
def _floyd_warshall(g):
    p, n = g.copy(), len(g)
    for k in range(n):
        row = p[k].copy()
        for i in range(n):
            via = p[i, k]
            for j in range(n):
                p[i, j] = min(p[i, j], np.int32(via + row[j]))
    return p


def floyd_warshall(g):
    return {"numba": lambda: _floyd_warshall(g)}


@compiled
def _nbody(p, m):
    out = np.empty_like(p)
    for i in range(len(p)):
        ax = ay = az = 0.0
        for j in range(len(p)):
            x, y, z = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
            r2 = x * x + y * y + z * z + 0.01
            w = m[j] / (r2 * math.sqrt(r2))
            ax, ay, az = ax + w * x, ay + w * y, az + w * z
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az
    return out


def nbody(p, m):
    return {"numba": lambda: _nbody(p, m)}


@compiled
def _mandelbrot(cx, cy):
    out = np.empty((len(cy), len(cx)), np.int32)
    for i in range(len(cy)):
        for j in range(len(cx)):
            x, y, count = 0.0, 0.0, 0
            while count < 100 and x * x + y * y < 4.0:
                x, y, count = x * x - y * y + cx[j], 2.0 * x * y + cy[i], count + 1
            out[i, j] = count
    return out


def mandelbrot(cx, cy):
    return {"numba": lambda: _mandelbrot(cx, cy)}

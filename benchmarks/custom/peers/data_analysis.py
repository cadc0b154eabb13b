"""Peers of the data analysis kernels."""

import cv2
import numpy as np
from numpy import float32

from . import compiled


@compiled
def _azimint(d, r):
    sums, counts, top = np.zeros(1000), np.zeros(1000, np.int32), 0.0
    for i in range(len(r)):
        top = max(top, r[i])
    for i in range(len(r)):
        b = min(int(r[i] * (1000 / top)), 999)
        sums[b] += d[i]
        counts[b] += 1
    return sums / counts


def azimint(d, r):
    return {"numba": lambda: _azimint(d, r)}


@compiled
def _kmeans_assign(x, c):
    out = np.empty(len(x), np.int32)
    for i in range(len(x)):
        best, least = 0, float32(1e30)
        for j in range(len(c)):
            s = float32(0)
            for k in range(x.shape[1]):
                s += (x[i, k] - c[j, k]) ** 2
            if s < least:
                best, least = j, s
        out[i] = best
    return out


def kmeans_assign(x, c):
    return {
        "numba": lambda: _kmeans_assign(x, c),
        "numpy": lambda: ((c * c).sum(1) - x @ (2 * c.T)).argmin(1),
    }


def fir(x, taps):
    flipped, out, half = taps[None, ::-1].copy(), np.empty_like(x[None]), len(taps) // 2
    return {
        "numpy": lambda: np.convolve(x, taps, "valid"),
        "opencv": lambda: cv2.filter2D(x[None], -1, flipped, out)[0, half:-half],
    }

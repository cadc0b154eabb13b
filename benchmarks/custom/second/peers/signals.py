"""Peers of the signal processing kernels."""

import numpy as np
import scipy.fft
import scipy.signal
from numpy import float32

from ...peers import compiled


@compiled
def _biquad_bank(x, coefficients, out):
    k = coefficients.T.copy()
    last, older = np.zeros(k.shape[1], float32), np.zeros(k.shape[1], float32)
    x1 = x2 = float32(0)
    for t in range(len(x)):
        x0 = x[t]
        for b in range(len(last)):
            y = k[0, b] * x0 + k[1, b] * x1 + k[2, b] * x2 - k[4, b] * older[b] - k[3, b] * last[b]
            older[b], last[b], out[t, b] = last[b], y, y
        x1, x2 = x0, x1
    return out


def biquad_bank(x, coefficients):
    out = np.empty((len(x), len(coefficients)), float32)
    sections = np.insert(coefficients, 3, 1, axis=1)
    return {
        "scipy": lambda: np.array([scipy.signal.sosfilt(each[None], x) for each in sections]).T,
        "numba": lambda: _biquad_bank(x, coefficients, out),
    }


@compiled
def _polyphase_resample(x, h, out):
    phases = h.reshape(-1, 3)[::-1].T.copy()
    taps = phases.shape[1]
    padded = np.concatenate((np.zeros(taps - 1, float32), x))
    for i in range(len(out)):
        newest, phase = divmod(2 * i, 3)
        total = float32(0)
        for k in range(taps):
            total += phases[phase, k] * padded[np.uint64(newest + k)]
        out[i] = total
    return out


def polyphase_resample(x, h):
    out = np.empty(len(x) * 3 // 2, float32)
    return {
        "scipy": lambda: scipy.signal.upfirdn(h, x, 3, 2)[: len(out)],
        "numba": lambda: _polyphase_resample(x, h, out),
    }


@compiled
def _autocorrelation(x, out):
    for f in range(len(x)):
        for lag in range(out.shape[1]):
            later, total = x[f, lag:], float32(0)
            for k in range(len(later)):
                total += x[f, k] * later[k]
            out[f, lag] = total
    return out


def autocorrelation(x, lags=64):
    out, size = np.empty((len(x), lags), float32), scipy.fft.next_fast_len(x.shape[1] + lags, True)

    def by_fft():
        spectrum = scipy.fft.rfft(x, size)
        return scipy.fft.irfft(spectrum * spectrum.conj(), size)[:, :lags]

    return {"scipy": by_fft, "numba": lambda: _autocorrelation(x, out)}

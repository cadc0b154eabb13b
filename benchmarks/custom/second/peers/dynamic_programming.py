"""Peers of the dynamic programs."""

import numpy as np
from numpy import float32

from ...peers import compiled
from ..dynamic_programming import FAR


@compiled
def _viterbi(moves, emissions, seen):
    scores = emissions[seen[0]].copy()
    best, n = np.empty_like(scores), len(scores)
    for t in range(1, len(seen)):
        best[:] = -FAR
        for k in range(n):
            score = scores[k]
            for j in range(n):
                best[j] = max(best[j], score + moves[k, j])
        for j in range(n):
            scores[j] = best[j] + emissions[seen[t], j]
    return scores


def viterbi(*arrays):
    return {"numba": lambda: _viterbi(*arrays)}


@compiled
def _knapsack(weights, values, capacity):
    old, new = np.zeros(capacity + 1, np.int32), np.zeros(capacity + 1, np.int32)
    for t in range(len(weights)):
        weight, value = weights[t], values[t]
        for c in range(weight):
            new[c] = old[c]
        kept, roomy = old[weight:], new[weight:]
        for c in range(len(kept)):
            roomy[c] = max(kept[c], np.int32(old[c] + value))
        old, new = new, old
    return old


def knapsack(weights, values):
    return {"numba": lambda: _knapsack(weights, values, 20_000)}


@compiled
def _binomial_options(spot, strike, growth):
    steps = len(growth) // 2
    prices, v, new = np.empty_like(spot), np.empty(steps + 1), np.empty(steps + 1)
    for o in range(len(spot)):
        s, k = spot[o], strike[o]
        for j in range(steps + 1):
            v[j] = max(k - s * growth[2 * j], 0.0)
        for t in range(1, steps + 1):
            level = growth[t:]
            for j in range(steps - t + 1):
                new[j] = max(0.5005 * v[j + 1] + 0.4994 * v[j], k - s * level[np.uint64(2 * j)])
            v, new = new, v
        prices[o] = v[0]
    return prices


def binomial_options(*arrays):
    return {"numba": lambda: _binomial_options(*arrays)}


@compiled
def _time_warping(a, b):
    row = np.full(len(b), FAR, float32)
    for i in range(len(a)):
        left, corner = float32(FAR), float32(FAR if i else 0)
        for j in range(len(b)):
            above = row[j]
            row[j] = left = abs(a[i] - b[j]) + min(min(above, corner), left)
            corner = above
    return row[-1:]


def time_warping(a, b):
    return {"numba": lambda: _time_warping(a, b)}

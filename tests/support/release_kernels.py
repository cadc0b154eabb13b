"""The computations whose records and saved kernels are in tests/fixtures/release_8bd5255.

A record is found by its computation's structure, so these definitions must not change.
Each returns its inputs, its result and a NumPy function.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilewright import te, topi


def matmul():
    A, B = te.placeholder((130, 300), name="A"), te.placeholder((300, 270), name="B")
    k = te.reduce_axis((0, 300), "k")
    C = te.compute((130, 270), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), "C")
    return [A, B], C, np.matmul


def _convolution(size, stride):
    def in_numpy(x, w):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::stride, ::stride]
        return np.maximum(np.einsum("ncyxij,ocij->noyx", windows, w, optimize=True), 0)

    X, W = te.placeholder((1, 32, size, size), name="X"), te.placeholder((32, 32, 3, 3), name="W")
    return [X, W], topi.nn.relu(topi.nn.conv2d_nchw(X, W, stride, 1, 1)), in_numpy


def strided_convolution():
    return _convolution(15, 2)


def convolution():
    return _convolution(28, 1)


def softmax():
    X = te.placeholder((70, 300), name="X")
    return [X], topi.nn.softmax(X), lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)


def stencils():
    def in_numpy(p):
        padded = np.pad(p, [(0, 0), (1, 1)], "edge")
        across = padded[:, :-2] + p + padded[:, 2:]
        return 10 * p[1:-1] - (across[:-2] + across[1:-1] + across[2:])

    P = te.placeholder((302, 500), name="P")
    X = te.compute(
        P.shape, lambda y, x: P[y, te.max(x - 1, 0)] + P[y, x] + P[y, te.min(x + 1, 499)], "across"
    )
    Y = te.compute((300, 500), lambda y, x: X[y, x] + X[y + 1, x] + X[y + 2, x], "down")
    return [P], te.compute(Y.shape, lambda y, x: 10 * P[y + 1, x] - Y[y, x], "sharp"), in_numpy


def scan():
    X, S = te.placeholder((200, 300), name="X"), te.placeholder((200, 300), name="S")
    first = te.compute((1, 300), lambda _, j: X[0, j], "first")
    step = te.compute(S.shape, lambda t, j: S[t - 1, j] + X[t, j], "step")
    return [X], te.scan(first, step, S), lambda x: x.cumsum(0)


def small_matmul():
    A, B = te.placeholder((40, 24), name="A"), te.placeholder((24, 36), name="B")
    k = te.reduce_axis((0, 24), "k")
    C = te.compute((40, 36), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), "C")
    return [A, B], C, np.matmul


def small_softmax():
    X = te.placeholder((6, 100), name="X")
    return [X], topi.nn.softmax(X), lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)


def arrays_for(inputs):
    random = np.random.default_rng(0)
    return [random.standard_normal(tuple(map(int, each.shape)), "float32") for each in inputs]

"""Each family returns its inputs, its results under each spelling, and a NumPy function."""

import numpy as np

from tilewright import te, topi

from ..row import Row


def _sums_up_to_the_diagonal(shape, term):
    """The sum of `term(k, i, ...)` over k <= i."""
    k = te.reduce_axis((0, shape[0]), "k")

    def in_range(i, *rest):
        r = te.reduce_axis((0, i + 1), "k")
        return te.sum(term(r, i, *rest), axis=r)

    return {
        "range": te.compute(shape, in_range),
        "where": te.compute(shape, lambda *p: te.sum(term(k, *p), axis=k, where=k <= p[0])),
        "if_then_else": te.compute(
            shape, lambda *p: te.sum(te.if_then_else(k <= p[0], term(k, *p), 0.0), axis=k)
        ),
    }


def triangular_matmul(n=512):
    A, B = (te.placeholder((n, n), name=name) for name in "AB")
    spellings = _sums_up_to_the_diagonal((n, n), lambda k, i, j: A[i, k] * B[k, j])
    return [A, B], spellings, lambda a, b: np.tril(a) @ b


def triangular_gemv(n=2000):
    A, x = te.placeholder((n, n), name="A"), te.placeholder((n,), name="x")
    spellings = _sums_up_to_the_diagonal((n,), lambda k, i: A[i, k] * x[k])
    return [A, x], spellings, lambda a, x: np.tril(a) @ x


def _filters(h, w, size, border, mode):
    """A filter with its border as a stage or in each read, and as a reduction or a Python sum."""
    P, K = te.placeholder((h, w), name="P"), te.placeholder((size, size), name="K")
    r, s = te.reduce_axis((0, size), "r"), te.reduce_axis((0, size), "s")
    half, taps = size // 2, list(np.ndindex(size, size))

    def read(y, x):
        return border(P, y - half, x - half)

    def in_numpy(p, k):
        padded = np.pad(p, half, mode)
        return sum(padded[i : i + h, j : j + w] * k[i, j] for i, j in taps)

    spellings = {}
    for name, at in ("pad stage", te.compute((h + 2 * half, w + 2 * half), read)), ("read", read):
        spellings[f"{name}, reduction"] = te.compute(
            (h, w), lambda y, x: te.sum(at(y + r, x + s) * K[r, s], axis=[r, s])
        )
        spellings[f"{name}, Python sum"] = te.compute(
            (h, w), lambda y, x: sum(at(y + i, x + j) * K[i, j] for i, j in taps)
        )
    return [P, K], spellings, in_numpy


def zero_border(h=1080, w=1920, size=3):
    def guarded(P, y, x):
        return te.if_then_else(te.all(y >= 0, y < h, x >= 0, x < w), P[y, x], 0.0)

    return _filters(h, w, size, guarded, "constant")


def clamped_border(h=1080, w=1920, size=5):
    def clamped(P, y, x):
        return P[te.clamp(y, 0, h - 1), te.clamp(x, 0, w - 1)]

    return _filters(h, w, size, clamped, "edge")


def _moments(shape, axis):
    X, k = te.placeholder(shape, name="X"), te.reduce_axis((0, shape[axis]), "k")
    both = te.comm_reducer(
        lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda s, t: (te.const(0, s), te.const(0, t))
    )

    def at(i):
        return X[i, k] if axis else X[k, i]

    kept = (shape[1 - axis],)
    spellings = {
        "tuple reducer": te.compute(kept, lambda i: both((at(i), at(i) * at(i)), axis=k)),
        "separate sums": [
            te.compute(kept, lambda i: te.sum(at(i), axis=k)),
            te.compute(kept, lambda i: te.sum(at(i) * at(i), axis=k)),
        ],
        "topi": [topi.sum(X, axis), topi.sum(X * X, axis)],
    }
    return [X], spellings, lambda x: (x.sum(axis), (x * x).sum(axis))


def row_moments(h=4096, w=1024):
    return _moments((h, w), 1)


def column_moments(h=4096, w=1024):
    return _moments((h, w), 0)


def depth_to_space(h=540, w=960):
    """Four planes woven into one of twice the height and width."""
    X = te.placeholder((2, 2, h, w), name="X")
    spellings = {
        "// and %": te.compute((2 * h, 2 * w), lambda y, x: X[y % 2, x % 2, y // 2, x // 2]),
        "split axes": te.compute((h, 2, w, 2), lambda y, i, x, j: X[i, j, y, x]),
        "transpose, reshape": topi.reshape(topi.transpose(X, (2, 0, 3, 1)), (2 * h, 2 * w)),
    }
    return [X], spellings, lambda x: x.transpose(2, 0, 3, 1)


def block_scales(h=1024, w=2048, block=32):
    """Each run of a row is multiplied by a scale of its own."""
    X, S = te.placeholder((h, w), name="X"), te.placeholder((h, w // block), name="S")
    blocks = (h, w // block, block)
    spellings = {
        "//": te.compute((h, w), lambda i, j: X[i, j] * S[i, j // block]),
        "flat index": te.compute((h * w,), lambda p: X[p // w, p % w] * S[p // w, p % w // block]),
        "split axes": te.compute(blocks, lambda i, b, j: X[i, b * block + j] * S[i, b]),
        "reshape": topi.reshape(topi.reshape(X, blocks) * topi.expand_dims(S, 2), (h, w)),
        "repeat": X * topi.repeat(S, block, 1),
    }
    return [X, S], spellings, lambda x, s: x * s.repeat(block, 1)


def transposed_matmul(n=512):
    A, B = (te.placeholder((n, n), name=name) for name in "AB")
    k, T = te.reduce_axis((0, n), "k"), topi.transpose(B)
    spellings = {
        "indices": te.compute((n, n), lambda i, j: te.sum(A[i, k] * B[j, k], axis=k)),
        "transpose stage": te.compute((n, n), lambda i, j: te.sum(A[i, k] * T[k, j], axis=k)),
        "broadcast, sum": topi.sum(topi.expand_dims(A, 1) * topi.expand_dims(B, 0), 2),
    }
    return [A, B], spellings, lambda a, b: a @ b.T


_IMAGE = dict(h=9, w=64)
FAMILIES = [
    Row(triangular_matmul, dict(n=21), relative=1e-5),
    Row(triangular_gemv, dict(n=37), relative=1e-5),
    Row(zero_border, _IMAGE, relative=1e-5),
    Row(clamped_border, _IMAGE | dict(size=3), relative=1e-5),
    Row(row_moments, _IMAGE, relative=1e-5),
    Row(column_moments, _IMAGE, relative=1e-5),
    Row(depth_to_space, _IMAGE, absolute=0),
    Row(block_scales, _IMAGE, relative=1e-7),
    Row(transposed_matmul, dict(n=21), relative=1e-5),
]

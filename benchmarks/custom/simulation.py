"""Shortest paths, gravity and an iterated map."""

from tilewright import te, tir

FLOAT64 = "float64"


def floyd_warshall(n=300):
    G, S = te.placeholder((n, n), "int32", "G"), te.placeholder((n + 1, n, n), "int32", "S")

    def relax(t, i, j):
        return te.min(S[t - 1, i, j], S[t - 1, i, t - 1] + S[t - 1, t - 1, j])

    first = te.compute((1, n, n), lambda _, i, j: G[i, j], "first")
    history = te.scan(first, te.compute(S.shape, relax, "relax"), S)
    return [G, te.compute((n, n), lambda i, j: history[n, i, j], "last")]


def nbody(n=1500):
    P, M = te.placeholder((n, 3), FLOAT64, "P"), te.placeholder((n,), FLOAT64, "M")
    j = te.reduce_axis((0, n), "j")

    def pull(i, c):
        d = [P[j, a] - P[i, a] for a in range(3)]
        r2 = d[0] * d[0] + d[1] * d[1] + d[2] * d[2] + 0.01
        return te.sum(M[j] * (P[j, c] - P[i, c]) / (r2 * te.sqrt(r2)), axis=j)

    return [P, M, te.compute((n, 3), pull, "acceleration")]


def mandelbrot(n=250, limit=100):
    """There is no early exit in a scan: points that escape are frozen."""
    cx, cy = te.placeholder((n,), FLOAT64, "cx"), te.placeholder((n,), FLOAT64, "cy")
    shape = (limit + 1, n, n)
    X, Y, N = states = [te.placeholder(shape, dtype) for dtype in (FLOAT64, FLOAT64, "int32")]

    def advance(t, i, j):
        x, y, count = X[t - 1, i, j], Y[t - 1, i, j], N[t - 1, i, j]
        news = (x * x - y * y + cx[j], 2.0 * x * y + cy[i], count + 1)
        return [
            tir.Select(x * x + y * y < 4.0, a, b) for a, b in zip(news, (x, y, count), strict=True)
        ]

    firsts = [te.compute((1, n, n), lambda _, i, j: te.const(0, s.dtype)) for s in states]
    counts = te.scan(firsts, te.compute(shape, advance, "advance"), states)[2]
    return [cx, cy, te.compute((n, n), lambda i, j: counts[limit, i, j], "count")]

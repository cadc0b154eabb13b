"""Triangular, symmetric and batched systems."""

from tilewright import te, tir

FLOAT64 = "float64"


def triangular_solve(n=400, m=300):
    """L X = B by forward substitution, a row for each step."""
    L, B = te.placeholder((n, n), FLOAT64, "L"), te.placeholder((n, m), FLOAT64, "B")
    X = te.placeholder((n, m), FLOAT64, "X")

    def earlier(t, j):
        k = te.reduce_axis((0, t), "k")
        return te.sum(L[t, k] * X[k, j], axis=k)

    P = te.compute((n, m), earlier, "P")
    first = te.compute((1, m), lambda _, j: B[0, j] / L[0, 0], "first")
    step = te.compute((n, m), lambda t, j: (B[t, j] - P[t, j]) / L[t, t], "step")
    return [L, B, te.scan(first, step, X)]


def symm(m=450, n=380):
    """Only the lower triangle of the symmetric matrix is stored."""
    A = te.placeholder((m, m), FLOAT64, "A")
    B, C = (te.placeholder((m, n), FLOAT64, name) for name in "BC")
    k = te.reduce_axis((0, m), "k")
    P = te.compute((m, n), lambda i, j: te.sum(A[tir.Max(i, k), tir.Min(i, k)] * B[k, j], axis=k))
    return [A, B, C, te.compute((m, n), lambda i, j: 1.5 * P[i, j] + 1.2 * C[i, j], "out")]


def batched_solve(n=100_000, size=4):
    """Small systems by Gauss-Jordan elimination, without pivoting."""
    A, b = te.placeholder((n, size, size), FLOAT64, "A"), te.placeholder((n, size), FLOAT64, "b")
    M = te.compute(
        (n, size, size + 1), lambda s, i, j: te.if_then_else(j < size, A[s, i, j], b[s, i]), "M"
    )
    for p in range(size):
        row = te.compute((n, size + 1), lambda s, j: M[s, p, j] / M[s, p, p], f"row{p}")
        M = te.compute(
            M.shape,
            lambda s, i, j: tir.Select(i == p, row[s, j], M[s, i, j] - M[s, i, p] * row[s, j]),
            f"M{p}",
        )
    return [A, b, te.compute((n, size), lambda s, i: M[s, i, size], "x")]

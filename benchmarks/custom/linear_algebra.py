"""Triangular, sparse and batched linear algebra."""

from tilewright import te

FLOAT64 = "float64"


def lower_update(C, P):
    def point(i, j):
        return te.if_then_else(j <= i, 1.2 * C[i, j] + 1.5 * P[i, j], C[i, j])

    return te.compute(C.shape, point, "out")


def syrk(n=500, m=400):
    A, C = te.placeholder((n, m), FLOAT64, "A"), te.placeholder((n, n), FLOAT64, "C")
    k = te.reduce_axis((0, m), "k")
    P = te.compute((n, n), lambda i, j: te.sum(A[i, k] * A[j, k], axis=k), "P")
    return [A, C, lower_update(C, P)]


def trmm(m=500, n=400):
    A, B = te.placeholder((m, m), FLOAT64, "A"), te.placeholder((m, n), FLOAT64, "B")

    def below(i, j):
        k = te.reduce_axis((i + 1, m), "k")
        return te.sum(A[k, i] * B[k, j], axis=k)

    P = te.compute((m, n), below, "P")
    return [A, B, te.compute((m, n), lambda i, j: 1.5 * (B[i, j] + P[i, j]), "out")]


def gemver(n=1500):
    A = te.placeholder((n, n), FLOAT64, "A")
    u1, v1, u2, v2, y, z = vectors = [te.placeholder((n,), FLOAT64) for _ in range(6)]
    k = te.reduce_axis((0, n), "k")
    B = te.compute((n, n), lambda i, j: A[i, j] + u1[i] * v1[j] + u2[i] * v2[j], "B")
    t = te.compute((n,), lambda i: te.sum(1.2 * B[k, i] * y[k], axis=k), "t")
    x = te.compute((n,), lambda i: t[i] + z[i], "x")
    w = te.compute((n,), lambda i: te.sum(1.5 * B[i, k] * x[k], axis=k), "w")
    return [A, *vectors, B, x, w]


def cholesky(n=500):
    """The upper factor, a row for each step."""
    A, U = te.placeholder((n, n), FLOAT64, "A"), te.placeholder((n, n), FLOAT64, "U")

    def earlier(t, j):
        k = te.reduce_axis((0, t), "k")
        return te.sum(U[k, t] * U[k, j], axis=k)

    def row(t, j):
        return te.if_then_else(j >= t, (A[t, j] - P[t, j]) / te.sqrt(A[t, t] - P[t, t]), 0.0)

    P = te.compute((n, n), earlier, "P")
    first = te.compute((1, n), lambda _, j: A[0, j] / te.sqrt(A[0, 0]), "first")
    return [A, te.scan(first, te.compute((n, n), row, "row"), U)]


def spmv(n=50_000, nonzeros=1_500_000):
    V, x = te.placeholder((nonzeros,), FLOAT64, "V"), te.placeholder((n,), FLOAT64, "x")
    C, R = te.placeholder((nonzeros,), "int32", "C"), te.placeholder((n + 1,), "int32", "R")

    def row(i):
        k = te.reduce_axis((R[i], R[i + 1]), "k")
        return te.sum(V[k] * x[C[k]], axis=k)

    return [V, C, R, x, te.compute((n,), row, "y")]


def inverse_3x3(n=200_000):
    A = te.placeholder((n, 3, 3), name="A")

    def cofactor(b, i, j):
        def at(r, c):
            return A[b, (i + r) % 3, (j + c) % 3]

        return at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1)

    det = te.compute((n,), lambda b: sum(A[b, 0, j] * cofactor(b, 0, j) for j in range(3)), "det")
    return [A, te.compute(A.shape, lambda b, i, j: cofactor(b, j, i) / det[b], "inverse")]

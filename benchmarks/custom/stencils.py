"""Stencils through time, and a sweep along one axis."""

from tilewright import te

FLOAT64 = "float64"


def interior(n, *axes):
    return te.all(*[te.all(i > 0, i < n - 1) for i in axes])


def jacobi_point(at, n, i, j):
    mean = 0.2 * (at(i, j) + at(i, j - 1) + at(i, j + 1) + at(i - 1, j) + at(i + 1, j))
    return te.if_then_else(interior(n, i, j), mean, at(i, j))


def jacobi2d(n=350, steps=100):
    A = te.placeholder((n, n), FLOAT64, "A")
    S = te.placeholder((steps + 1, n, n), FLOAT64, "S")
    first = te.compute((1, n, n), lambda _, i, j: A[i, j], "first")
    step = te.compute(
        S.shape, lambda t, i, j: jacobi_point(lambda y, x: S[t - 1, y, x], n, i, j), "step"
    )
    history = te.scan(first, step, S)
    return [A, te.compute((n, n), lambda i, j: history[steps, i, j], "last")]


def jacobi2d_chain(n=350, steps=100):
    """The same as a Python loop of stages."""
    A = B = te.placeholder((n, n), FLOAT64, "A")
    for t in range(steps):
        B = te.compute((n, n), lambda i, j: jacobi_point(B, n, i, j), f"step{t}")
    return [A, B]


def fdtd2d(nx=200, ny=240, steps=100):
    fields = [te.placeholder((nx, ny), FLOAT64, name) for name in ("ex0", "ey0", "hz0")]
    source = te.placeholder((steps,), FLOAT64, "source")
    shape = (steps + 1, nx, ny)
    EX, EY, HZ = states = [te.placeholder(shape, FLOAT64, name) for name in ("EX", "EY", "HZ")]

    def new_ex(t, i, j):
        moved = EX[t - 1, i, j] - 0.5 * (HZ[t - 1, i, j] - HZ[t - 1, i, j - 1])
        return te.if_then_else(j > 0, moved, EX[t - 1, i, j])

    def new_ey(t, i, j):
        moved = EY[t - 1, i, j] - 0.5 * (HZ[t - 1, i, j] - HZ[t - 1, i - 1, j])
        return te.if_then_else(i > 0, moved, source[t - 1])

    def new_hz(t, i, j):
        curl = ex[t, i, j + 1] - ex[t, i, j] + ey[t, i + 1, j] - ey[t, i, j]
        old = HZ[t - 1, i, j]
        return te.if_then_else(te.all(i < nx - 1, j < ny - 1), old - 0.7 * curl, old)

    ex, ey = te.compute(shape, new_ex, "ex"), te.compute(shape, new_ey, "ey")
    firsts = [te.compute((1, nx, ny), lambda _, i, j: f[i, j]) for f in fields]
    history = te.scan(firsts, [ex, ey, te.compute(shape, new_hz, "hz")], states)
    return [*fields, source, *[te.compute((nx, ny), lambda i, j: h[steps, i, j]) for h in history]]


def vadv(nx=96, ny=96, nz=60):
    """The core of vadv: a tridiagonal system along the last axis, by Thomas's method."""
    a, b, c, d = inputs = [te.placeholder((nx, ny, nz), FLOAT64, name) for name in "abcd"]
    CP, DP, X = [te.placeholder((nz, nx, ny), FLOAT64, name) for name in ("CP", "DP", "X")]
    pivot = te.compute(X.shape, lambda k, i, j: 1.0 / (b[i, j, k] - a[i, j, k] * CP[k - 1, i, j]))
    firsts = [te.compute((1, nx, ny), lambda _, i, j: v[i, j, 0] / b[i, j, 0]) for v in (c, d)]
    cp = te.compute(X.shape, lambda k, i, j: c[i, j, k] * pivot[k, i, j], "cp")
    dp = te.compute(
        X.shape, lambda k, i, j: (d[i, j, k] - a[i, j, k] * DP[k - 1, i, j]) * pivot[k, i, j], "dp"
    )
    cs, ds = te.scan(firsts, [cp, dp], [CP, DP], name="forward")
    top = te.compute((1, nx, ny), lambda _, i, j: ds[nz - 1, i, j], "top")
    back = te.compute(
        X.shape,
        lambda t, i, j: ds[nz - 1 - t, i, j] - cs[nz - 1 - t, i, j] * X[t - 1, i, j],
        "back",
    )
    xs = te.scan(top, back, X, name="backward")
    return [*inputs, te.compute((nx, ny, nz), lambda i, j, k: xs[nz - 1 - k, i, j], "x")]

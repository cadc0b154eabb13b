"""Each returns its placeholders and then its results."""

from tilewright import te, topi

FLOAT64 = "float64"
where = te.if_then_else


def interior(n, *axes):
    return te.all(*[te.all(i > 0, i < n - 1) for i in axes])


def heat2d(n=4000, steps=24):
    def step(t, u):
        def point(i, j):
            mean = 0.2 * (u[i, j] + u[i, j - 1] + u[i, j + 1] + u[i - 1, j] + u[i + 1, j])
            return where(interior(n, i, j), mean, u[i, j])

        return te.compute(u.shape, point, "heat")

    A = te.placeholder((n, n), FLOAT64, "A")
    return [A, te.iterate(step, A, steps)]


def heat3d(n=256, steps=12):
    def step(t, u):
        def point(i, j, k):
            around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
            around += u[i, j, k - 1] + u[i, j, k + 1]
            return where(interior(n, i, j, k), 0.4 * u[i, j, k] + 0.1 * around, u[i, j, k])

        return te.compute(u.shape, point, "heat")

    A = te.placeholder((n, n, n), FLOAT64, "A")
    return [A, te.iterate(step, A, steps)]


def wave2d(n=4000, steps=24):
    def step(t, state):
        old, u = state

        def point(i, j):
            around = u[i, j - 1] + u[i, j + 1] + u[i - 1, j] + u[i + 1, j]
            return where(interior(n, i, j), u[i, j] - old[i, j] + 0.25 * around, 0.0)

        return u, te.compute(u.shape, point, "wave")

    fields = [te.placeholder((n, n), "float32", name) for name in ("old", "now")]
    return [*fields, *te.iterate(step, fields, steps)]


def floyd_warshall(n=1000):
    def step(k, d):
        return te.compute((n, n), lambda i, j: te.min(d[i, j], d[i, k] + d[k, j]), "shorter")

    A = te.placeholder((n, n), "float32", "A")
    return [A, te.iterate(step, A, n)]


def edit_distance(n=3000):
    A, B = (te.placeholder((n,), "uint8", name) for name in "AB")

    def step(i, above):
        row = te.placeholder((n + 1,), "int32", "row")

        def cell(j):
            changed = above[j - 1] + (A[i] != B[j - 1]).astype("int32")
            return te.min(te.min(above[j], row[j - 1]) + 1, changed)

        return te.scan(te.compute((1,), lambda _: i + 1), te.compute((n + 1,), cell), row)

    last = te.iterate(step, te.compute((n + 1,), lambda j: j), n)
    return [A, B, te.compute((), lambda: last[n], "distance")]


def mandelbrot(n=600, limit=200):
    X, Y = (te.placeholder((n,), FLOAT64, name) for name in "XY")

    def step(t, state):
        x, y, count = state
        new = te.compute(
            (n, n),
            lambda i, j: (
                x[i, j] * x[i, j] - y[i, j] * y[i, j] + X[j],
                2 * x[i, j] * y[i, j] + Y[i],
            ),
        )
        return *new, count + 1

    zero, none = topi.full((n, n), FLOAT64, 0), topi.full((n, n), "int32", 0)
    *_, counts = te.iterate(
        step, (zero, zero, none), limit, until=lambda s: s[0] * s[0] + s[1] * s[1] > 4
    )
    return [X, Y, counts]


def lstm(steps=100, batch=16, width=256):
    X = te.placeholder((steps, batch, width), name="X")
    W, U = (te.placeholder((width, 4 * width), name=name) for name in "WU")

    def step(t, state):
        hidden, cell = state
        x = te.compute((batch, width), lambda b, i: X[t, b, i], "x")
        enter, forget, new, show = topi.split(topi.matmul(x, W) + topi.matmul(hidden, U), 4, 1)
        cell = topi.sigmoid(forget) * cell + topi.sigmoid(enter) * topi.tanh(new)
        return topi.sigmoid(show) * topi.tanh(cell), cell

    zero = topi.full((batch, width), "float32", 0)
    return [X, W, U, te.iterate(step, (zero, zero), steps)[0]]


def conjugate_gradients(side=300):
    """Poisson's equation on a square grid, as a general sparse matrix."""
    n, nonzeros = side * side, 5 * side * side - 4 * side
    values, B = te.placeholder((nonzeros,), FLOAT64, "values"), te.placeholder((n,), FLOAT64, "B")
    columns, starts = te.placeholder((nonzeros,), "int32"), te.placeholder((n + 1,), "int32")

    def step(t, state):
        x, r, p, size = state

        def row(i):
            k = te.reduce_axis((starts[i], starts[i + 1]), "k")
            return te.sum(values[k] * p[columns[k]], k)

        image = te.compute((n,), row, "image")
        alpha = size / topi.sum(p * image)
        r = r - alpha * image
        smaller = topi.sum(r * r)
        return x + alpha * p, r, r + smaller / size * p, smaller

    first = topi.sum(B * B)
    x, *_ = te.iterate(step, (B * 0, B, B, first), 10 * n, until=lambda s: s[3] < 1e-16 * first)
    return [values, columns, starts, B, x]


def changed(a, region, value, name):
    """`a`, with `value(i, j)` where all of `region(i, j)` hold."""
    return te.compute(
        a.shape, lambda i, j: where(te.all(*region(i, j)), value(i, j), a[i, j]), name
    )


def lu(n=1000, width=40):
    """Right-looking, with no pivoting: the matrix is diagonally dominant."""

    def block(b, a):
        first, end = b * width, b * width + width

        def eliminate(a, k, region):
            return changed(a, region, lambda i, j: a[i, j] - a[i, k] * a[k, j], "eliminated")

        def column(c, a):
            k = first + c
            scaled = changed(a, lambda i, j: (i > k, j == k), lambda i, j: a[i, k] / a[k, k], "l")
            return eliminate(scaled, k, lambda i, j: (i > k, j > k, j < end))

        def row(c, a):
            return eliminate(a, first + c, lambda i, j: (i > first + c, i < end, j >= end))

        a = te.iterate(row, te.iterate(column, a, width), width)
        k = te.reduce_axis((first, end), "k")
        product = te.compute((n, n), lambda i, j: te.sum(a[i, k] * a[k, j], k), "product")
        rest = lambda i, j: a[i, j] - product[i, j]  # noqa: E731
        return changed(a, lambda i, j: (i >= end, j >= end), rest, "trailing")

    A = te.placeholder((n, n), FLOAT64, "A")
    return [A, te.iterate(block, A, n // width)]


def cholesky(n=1000, width=40):
    """Right-looking, in the lower triangle."""

    def block(b, a):
        first, end = b * width, b * width + width

        def column(c, a):
            k = first + c
            root = te.compute((), lambda: te.sqrt(a[k, k]), "root")
            s = changed(a, lambda i, j: (i >= k, j == k), lambda i, j: a[i, k] / root(), "l")
            rest = lambda i, j: s[i, j] - s[i, k] * s[j, k]  # noqa: E731
            return changed(s, lambda i, j: (j > k, j < end, i >= j), rest, "panel")

        a = te.iterate(column, a, width)
        k = te.reduce_axis((first, end), "k")
        product = te.compute((n, n), lambda i, j: te.sum(a[i, k] * a[j, k], k), "product")
        rest = lambda i, j: a[i, j] - product[i, j]  # noqa: E731
        return changed(a, lambda i, j: (j >= end, i >= j), rest, "trailing")

    A = te.placeholder((n, n), FLOAT64, "A")
    lower = te.compute((n, n), lambda i, j: where(i >= j, A[i, j], 0.0), "lower")
    return [A, te.iterate(block, lower, n // width)]

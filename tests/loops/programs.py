"""Loops as users write them, each with its result worked out in NumPy."""

from typing import NamedTuple

import numpy as np

from tilewright import te, topi

PROGRAMS = {}
where = te.if_then_else


class Program(NamedTuple):
    inputs: list
    outputs: list
    arrays: list
    expected: list
    tolerance: float = 0


def program(make):
    PROGRAMS[make.__name__] = make
    return make


def random(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def given(array, name="A"):
    return te.placeholder(array.shape, str(array.dtype), name)


def relaxed(u):
    n, m = u.shape
    return te.compute(
        u.shape,
        lambda i, j: where(
            te.all(i > 0, j > 0, i < n - 1, j < m - 1),
            (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) * 0.25,
            u[i, j],
        ),
        "relaxed",
    )


def relaxed_in_numpy(u, steps=1):
    for _ in range(steps):
        old, u = u, u.copy()
        u[1:-1, 1:-1] = (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]) * 0.25
    return u


@program
def jacobi(n=21, m=19, steps=5):
    A = given(a := random(n, m))
    result = te.iterate(lambda t, u: relaxed(u), A, steps)
    return Program([A], [result], [a], [relaxed_in_numpy(a, steps)])


@program
def symbolic_jacobi(steps=4):
    count, a = te.var("count"), random(17, 23)
    A = te.placeholder((te.var("n"), te.var("m")), "float64", "A")
    result = te.iterate(lambda t, u: relaxed(u), A, count)
    return Program([A, count], [result], [a, steps], [relaxed_in_numpy(a, steps)])


@program
def leapfrog(n=20, steps=7):
    A, B, F = (
        given(a := random(n, n)),
        given(b := random(n, n, seed=1), "B"),
        given(f := random(steps), "F"),
    )

    def step(t, state):
        old, now = state
        mean = relaxed(now)
        return now, te.compute((n, n), lambda i, j: mean[i, j] * 2 - old[i, j] + F[t], "new")

    old, now = a, b
    for t in range(steps):
        old, now = now, relaxed_in_numpy(now) * 2 - old + f[t]
    return Program([A, B, F], list(te.iterate(step, (A, B), steps)), [a, b, f], [old, now])


@program
def shuffled_states(steps=5):
    """States that are swapped, repeated, left alone and reset."""
    arrays = [random(300, seed=seed) for seed in range(5)]
    inputs = [given(array, f"A{n}") for n, array in enumerate(arrays)]

    def step(t, s):
        total = s[0] + s[4]
        return s[1], s[0], total, total, s[4], inputs[2], s[2]

    state, x = [*arrays, arrays[0], arrays[0]], arrays
    for _ in range(steps):
        total = state[0] + state[4]
        state = [state[1], state[0], total, total, state[4], x[2], state[2]]
    return Program(inputs, list(te.iterate(step, (*inputs, inputs[0], inputs[0]), steps)), x, state)


@program
def converging_jacobi(tolerance=0.01):
    A = given(a := random(18, 18))

    def step(t, state):
        new = relaxed(state[0])
        return new, topi.max(topi.abs(new - state[0])), state[2] + 1

    u, _, steps = te.iterate(
        step, (A, np.float64(1), 0), None, until=lambda state: state[1] < tolerance
    )
    now, change, count = a, 1, 0
    while change >= tolerance:
        old, now = now, relaxed_in_numpy(now)
        change, count = abs(now - old).max(), count + 1
    return Program([A], [u, steps], [a], [now, count])


@program
def mandelbrot(n=9, m=75, limit=30):
    x, y = np.meshgrid(np.linspace(-2, 1, m), np.linspace(-1, 1, n))
    X, Y = given(x, "X"), given(y, "Y")

    def step(t, state):
        re, im, count = state
        return re * re - im * im + X, re * im * 2 + Y, count + 1

    zeros = topi.full((n, m), "float64", 0), topi.full((n, m), "int32", 0)
    _, _, counts = te.iterate(
        step, (zeros[0], zeros[0], zeros[1]), limit, until=lambda s: s[0] * s[0] + s[1] * s[1] > 4
    )
    re, im, count = np.zeros((n, m)), np.zeros((n, m)), np.zeros((n, m), "int32")
    for _ in range(limit):
        runs = ~(re * re + im * im > 4)
        re, im = np.where(runs, re * re - im * im + x, re), np.where(runs, re * im * 2 + y, im)
        count += runs
    return Program([X, Y], [counts], [x, y], [count])


@program
def chained_lookups(n=70):
    """A frozen element holds -1, which its step would use as an index."""
    links = np.arange(n, dtype="int32") // 2 - 1
    L, first = given(links, "L"), te.compute((n,), lambda i: i, "first")

    def step(t, state):
        return te.compute((n,), lambda i: L[state[0][i]], "next"), state[1] + 1

    _, length = te.iterate(step, (first, first * 0), None, until=lambda state: state[0] < 0)
    lengths = np.zeros(n + 1, "int32")
    for i in range(n):
        lengths[i] = lengths[links[i]] + 1
    return Program([L], [length], [links], [lengths[:n]])


@program
def frozen_rows(n=37):
    """Power iteration on each of a batch of matrices, until its own vector settles."""
    M, V = given(m := random(n, 3, 3), "M"), given(v := random(n, 3, seed=1), "V")

    def step(t, state):
        k = te.reduce_axis((0, 3), "k")
        w = te.compute((n, 3), lambda b, i: te.sum(M[b, i, k] * state[0][b, k], k), "w")
        new = w / topi.max(w, 1, keepdims=True)
        return new, topi.max(topi.abs(new - state[0]), 1)

    result, _ = te.iterate(step, (V, topi.full((n,), "float64", 1)), 50, lambda s: s[1] < 1e-3)
    expected = v.copy()
    for b in range(n):
        change = 1
        while change >= 1e-3:
            w = m[b] @ expected[b]
            change, expected[b] = abs(w / w.max() - expected[b]).max(), w / w.max()
    return Program([M, V], [result], [m, v], [expected], 1e-12)


@program
def floyd_warshall(n=70):
    A = given(a := random(n, n))
    result = te.iterate(
        lambda k, d: te.compute((n, n), lambda i, j: te.min(d[i, j], d[i, k] + d[k, j])), A, n
    )
    d = a
    for k in range(n):
        d = np.minimum(d, d[:, k, None] + d[k])
    return Program([A], [result], [a], [d])


def eliminated(a, k, rows, columns):
    """`a` less the product of its column and row k, below and to the right of them."""
    return te.compute(
        a.shape,
        lambda i, j: where(
            te.all(i > k, j > k, rows(i), columns(j)), a[i, j] - a[i, k] * a[k, j], a[i, j]
        ),
        "eliminated",
    )


def scaled(a, k):
    return te.compute(
        a.shape, lambda i, j: where(te.all(i > k, j == k), a[i, k] / a[k, k], a[i, j]), "scaled"
    )


def lu_in_numpy(a, pivots=False):
    a = a.copy()
    for k in range(len(a)):
        p = k + abs(a[k:, k]).argmax() if pivots else k
        a[[k, p]] = a[[p, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


@program
def pivoted_lu(n=24):
    A = given(a := random(n, n))

    def step(k, a):
        sizes = te.compute((n,), lambda i: where(i >= k, te.abs(a[i, k]), -1.0), "sizes")
        p = topi.argmax(sizes)
        swapped = te.compute(
            (n, n),
            lambda i, j: where(i == k, a[p(), j], where(i == p(), a[k, j], a[i, j])),
            "swapped",
        )
        return eliminated(scaled(swapped, k), k, lambda i: i < n, lambda j: j < n)

    return Program([A], [te.iterate(step, A, n)], [a], [lu_in_numpy(a, pivots=True)])


@program
def blocked_lu(n=40, width=8):
    A = given(a := random(n, n) + n * np.eye(n))

    def step(b, a):
        first, end = b * width, b * width + width

        def column(c, a):
            return eliminated(scaled(a, first + c), first + c, lambda i: i < n, lambda j: j < end)

        def row(c, a):
            return eliminated(a, first + c, lambda i: i < end, lambda j: j >= end)

        a = te.iterate(row, te.iterate(column, a, width), width)
        k = te.reduce_axis((first, end), "k")
        product = te.compute((n, n), lambda i, j: te.sum(a[i, k] * a[k, j], k), "product")
        return te.compute(
            (n, n), lambda i, j: where(te.all(i >= end, j >= end), a[i, j] - product[i, j], a[i, j])
        )

    return Program([A], [te.iterate(step, A, n // width)], [a], [lu_in_numpy(a)], 1e-12)


@program
def cholesky_by_scatters(n=30):
    """The step's tensors shrink from one step to the next."""
    a = random(n, n)
    A = given(a := a @ a.T + n * np.eye(n))

    def step(j, lower):
        k = te.reduce_axis((0, j), "k")
        dots = te.compute((n - j,), lambda i: te.sum(lower[j + i, k] * lower[j, k], k), "dots")
        rest = te.compute((n - j,), lambda i: A[j + i, j] - dots[i], "rest")
        column = rest / te.compute((), lambda: te.sqrt(rest[0]), "root")
        return te.scatter((n, n), column.shape, lambda i: (j + i, j), column, init=lower)

    result = te.iterate(step, topi.full((n, n), "float64", 0), n)
    return Program([A], [result], [a], [np.linalg.cholesky(a)], 1e-12)


@program
def lu_by_scatters(n=36, width=6):
    """Each part is worked out apart and then put back. The last reads the first matrix."""
    A = given(a := random(n, n) + n * np.eye(n))

    def put(a, top, left, part):
        return te.scatter(a.shape, part.shape, lambda i, j: (top + i, left + j), part, init=a)

    def step(b, a):
        first, end = b * width, b * width + width

        def column(c, p):
            return eliminated(scaled(p, c), c, lambda i: i >= 0, lambda j: j >= 0)

        panel = te.compute((n - first, width), lambda i, j: a[first + i, first + j])
        panel = te.iterate(column, panel, width)

        def row(c, u):
            return te.compute(
                u.shape, lambda i, j: where(i > c, u[i, j] - panel[i, c] * u[c, j], u[i, j])
            )

        rows = te.iterate(
            row, te.compute((width, n - end), lambda i, j: a[first + i, end + j]), width
        )
        k, shape = te.reduce_axis((0, width), "k"), (n - end, n - end)
        product = te.compute(shape, lambda i, j: te.sum(panel[width + i, k] * rows[k, j], k))
        rest = te.compute(shape, lambda i, j: a[end + i, end + j] - product[i, j])
        return put(put(put(a, first, first, panel), first, end, rows), end, end, rest)

    return Program([A], [te.iterate(step, A, n // width)], [a], [lu_in_numpy(a)], 1e-12)


@program
def blocked_cholesky(n=45, width=8):
    """The last block is narrower, and the product is zero outside a triangle."""
    a = random(n, n)
    A = given(a := a @ a.T + n * np.eye(n))

    def step(b, a):
        first, end = b * width, te.min(b * width + width, n)

        def column(c, a):
            def element(i, j):
                k = first + c
                rest = a[i, j] - a[i, k] * a[j, k] / a[k, k]
                later = where(te.all(j > k, j < end, i >= j), rest, a[i, j])
                return where(te.all(j == k, i >= k), a[i, k] / te.sqrt(a[k, k]), later)

            return te.compute((n, n), element, "panel")

        a, k = te.iterate(column, a, end - first), te.reduce_axis((first, end), "k")
        return a - te.compute(
            (n, n), lambda i, j: te.sum(a[i, k] * a[j, k], k, where=te.all(j >= end, i >= j))
        )

    expected = np.linalg.cholesky(a) + np.triu(a, 1)
    return Program([A], [te.iterate(step, A, -(-n // width))], [a], [expected], 1e-12)


@program
def periodic_field(n=420, m=410, steps=7):
    """It is large enough to be tiled in time, and its interior is written by a scatter."""
    A = given(a := random(n, m))

    def step(t, u):
        mixed = te.compute((n, m), lambda i, j: u[(i + n - 1) % n, j] - u[(i + 2) % n, (j + 1) % m])
        return te.scatter(
            (n, m), (n, m - 2), lambda i, j: (i, j + 1), lambda i, j: mixed[i, j] * 0.5 + t, init=u
        )

    u = a.copy()
    for t in range(steps):
        u[:, 1:-1] = (np.roll(u, 1, 0) - np.roll(u, (-2, -1), (0, 1)))[:, :-2] * 0.5 + t
    return Program([A], [te.iterate(step, A, steps)], [a], [u])


@program
def red_black(n=20, steps=3):
    A = given(a := random(n, n))

    def sweep(u, colour):
        mean = relaxed(u)
        return te.compute((n, n), lambda i, j: where((i + j) % 2 == colour, mean[i, j], u[i, j]))

    u, colours = a, np.add.outer(range(n), range(n)) % 2
    for colour in [0, 1] * steps:
        u = np.where(colours == colour, relaxed_in_numpy(u), u)
    return Program([A], [te.iterate(lambda t, u: sweep(sweep(u, 0), 1), A, steps)], [a], [u])


@program
def recurrent_network(steps=6, batch=5, width=24):
    X, W = given(x := random(steps, batch, width), "X"), given(w := random(width, width) - 0.5, "W")

    def step(t, state):
        hidden, history = state
        mixed = topi.matmul(hidden, W)
        new = te.compute((batch, width), lambda b, i: te.tanh(mixed[b, i] + X[t, b, i]), "new")
        return new, te.scatter(X.shape, new.shape, lambda b, i: (t, b, i), new, init=history)

    zeros = topi.full((batch, width), "float64", 0), topi.full(X.shape, "float64", 0)
    rows = [np.zeros((batch, width))]
    for t in range(steps):
        rows.append(np.tanh(rows[-1] @ w + x[t]))
    return Program(
        [X, W], list(te.iterate(step, zeros, steps)), [x, w], [rows[-1], rows[1:]], 1e-12
    )


@program
def k_means(n=90, groups=4, steps=3):
    """A histogram, a sort and a running sum in one step."""
    X = given(x := random(n), "X")

    def step(t, centres):
        distances = te.compute((n, groups), lambda i, c: te.abs(X[i] - centres[c]), "distances")
        nearest = topi.argmin(distances, 1)
        sums = te.scatter((groups,), (n,), nearest, X, te.sum, name="sums")
        counts = te.scatter((groups,), (n,), nearest, 1, te.sum, name="counts")
        means = topi.sort(sums / counts.astype("float64"))
        return means + topi.cumsum(means) * 0.01

    centres = x[:groups]
    for _ in range(steps):
        nearest = abs(x[:, None] - centres).argmin(1)
        means = np.sort(np.bincount(nearest, x) / np.bincount(nearest))
        centres = means + means.cumsum() * 0.01
    result = te.iterate(step, te.compute((groups,), lambda c: X[c], "first"), steps)
    return Program([X], [result], [x], [centres], 1e-12)


@program
def edit_distance(n=13, m=17):
    """A scan in each step."""
    first, second = (np.random.default_rng(k).integers(0, 4, k, "int32") for k in (n, m))
    A, B = given(first), given(second, "B")

    def step(i, above):
        row = te.placeholder((m + 1,), "int32", "row")
        cell = te.compute(
            (m + 1,),
            lambda j: te.min(
                te.min(above[j], row[j - 1]) + 1, above[j - 1] + (A[i] != B[j - 1]).astype("int32")
            ),
        )
        return te.scan(te.compute((1,), lambda _: i + 1), cell, row)

    table = np.add.outer(range(n + 1), range(m + 1))
    for i, j in np.ndindex(n, m):
        changed = table[i, j] + (first[i] != second[j])
        table[i + 1, j + 1] = min(table[i, j + 1] + 1, table[i + 1, j] + 1, changed)
    result = te.iterate(step, te.compute((m + 1,), lambda j: j), n)
    return Program([A, B], [result], [first, second], [table[-1]])


@program
def nested_smoothing(steps=3):
    """The inner loop's count is the outer loop's counter."""
    A = given(a := random(16, 20))
    result = te.iterate(
        lambda t, u: te.iterate(lambda _, v: relaxed(v) + u, u, t) * 0.5, A, steps + 1
    )
    u = a
    for t in range(steps + 1):
        v = u
        for _ in range(t):
            v = relaxed_in_numpy(v) + u
        u = v * 0.5
    return Program([A], [result], [a], [u])


@program
def conjugate_gradients(n=40):
    a = random(n, n)
    A, B = given(a := a @ a.T + n * np.eye(n)), given(b := random(n, seed=1), "B")

    def step(t, state):
        x, r, p, size = state
        image = topi.sum(A * p, 1)
        alpha = size / topi.sum(p * image)
        r = r - alpha * image
        smaller = topi.sum(r * r)
        return x + alpha * p, r, r + smaller / size * p, smaller

    x, *_ = te.iterate(step, (B * 0, B, B, topi.sum(B * B)), 200, until=lambda s: s[3] < 1e-26)
    return Program([A, B], [x], [a, b], [np.linalg.solve(a, b)], 1e-10)

"""Scans along any axis and recurrences over two, each with plain Python loops to compare it with.

A case takes extents, which may be symbolic, and gives its inputs, its result and that reference.
"""

import numpy as np

from tilewright import te, topi


def _table(shape, dtype, name):
    return te.placeholder(shape, dtype, name), te.placeholder(shape, dtype, f"{name}_row")


def smoothing(shape, axis, reverse=False, dtype="float32"):
    """A filter of second order along one axis."""
    X, S = te.placeholder(shape, dtype, "X"), te.placeholder(shape, dtype, "S")
    time, back = axis % len(shape), 1 if reverse else -1

    def moved(tensor, index, by):
        return tensor(*index[:time], index[time] + by, *index[time + 1 :])

    first = te.compute(
        (*shape[:time], 2, *shape[time + 1 :]),
        lambda *i: moved(X, i, shape[time] - 2 if reverse else 0) * 2,
        "first",
    )
    step = te.compute(
        shape, lambda *i: X(*i) + moved(S, i, back) * 0.5 - moved(S, i, 2 * back) * 0.25, "step"
    )

    def reference(x):
        result = x * 2
        rows, source = (np.moveaxis(each, time, 0)[::-back] for each in (result, x))
        for t in range(2, len(rows)):
            rows[t] = source[t] + rows[t - 1] * 0.5 - rows[t - 2] * 0.25
        return result

    return [X], te.scan(first, step, S, name="R", axis=axis, reverse=reverse), reference


def edit_distance(n, m):
    A, B = te.placeholder((n,), "uint8", "A"), te.placeholder((m,), "uint8", "B")
    D, R = _table((n + 1, m + 1), "int32", "D")

    def cell(i, j):
        kept = D[i - 1, j - 1] + (A[i - 1] != B[j - 1]).astype("int32")
        return te.min(te.min(D[i - 1, j], R[i, j - 1]) + 1, kept)

    left = te.compute((n + 1, 1), lambda i, _: i, "left")
    row = te.scan(left, te.compute(D.shape, cell, "cell"), R, name="row", axis=1)
    table = te.scan(te.compute((1, m + 1), lambda _, j: j, "top"), row, D, name="table")

    def reference(a, b):
        d = np.add.outer(np.arange(len(a) + 1), np.arange(len(b) + 1)).astype("int32")
        for i, j in np.ndindex(len(a), len(b)):
            d[i + 1, j + 1] = min(d[i, j + 1] + 1, d[i + 1, j] + 1, d[i, j] + (a[i] != b[j]))
        return d

    return [A, B], table, reference


def local_alignment(n, m):
    """Smith and Waterman's, with affine gaps and a table of scores."""
    A, B = te.placeholder((n,), "uint8", "A"), te.placeholder((m,), "uint8", "B")
    W, shape = te.placeholder((4, 4), "int32", "W"), (n + 1, m + 1)
    (H, H_row), (E, F_row) = _table(shape, "int32", "H"), _table(shape, "int32", "E")
    down = te.compute(shape, lambda i, j: te.max(H[i - 1, j] - 3, E[i - 1, j] - 1), "down")
    across = te.compute(shape, lambda i, j: te.max(H_row[i, j - 1] - 3, F_row[i, j - 1] - 1), "F")

    def cell(i, j):
        matched = H[i - 1, j - 1] + W[A[i - 1], B[j - 1]]
        return te.max(te.max(matched, 0), te.max(down[i, j], across[i, j]))

    def borders(shape):
        return te.compute(
            shape, lambda i, j: (te.const(0, "int32"), te.const(-99, "int32")), "edge"
        )

    steps = [te.compute(shape, cell, "cell"), across]
    row, _ = te.scan(borders((n + 1, 1)), steps, [H_row, F_row], name="row", axis=1)
    table, _ = te.scan(borders((1, m + 1)), [row, down], [H, E], name="table")

    def reference(a, b, w):
        h = np.zeros((len(a) + 1, len(b) + 1), "int32")
        e, f = h - 99, h - 99
        for i, j in np.ndindex(len(a), len(b)):
            e[i + 1, j + 1] = max(h[i, j + 1] - 3, e[i, j + 1] - 1)
            f[i + 1, j + 1] = max(h[i + 1, j] - 3, f[i + 1, j] - 1)
            h[i + 1, j + 1] = max(0, h[i, j] + w[a[i], b[j]], e[i + 1, j + 1], f[i + 1, j + 1])
        return h

    return [A, B, W], table, reference


def relaxation(n, m, reverse=False, dtype="float64"):
    """A Gauss-Seidel sweep that also reads the corner above and to the right."""
    U = te.placeholder((n, m), dtype, "U")
    (V, R), by = _table((n, m), dtype, "V"), 1 if reverse else -1

    def cell(i, j):
        near = V[i + by, j] + R[i, j + by] + U[i - by, j] + U[i, j - by] + V[i + by, j - by]
        return te.if_then_else(te.all(i > 0, i < n - 1, j > 0, j < m - 1), near * 0.2, U[i, j])

    left = te.compute((n, 1), lambda i, _: U[i, m - 1 if reverse else 0], "left")
    row = te.scan(left, te.compute((n, m), cell, "cell"), R, name="row", axis=-1, reverse=reverse)
    top = te.compute((1, m), lambda _, j: U[n - 1 if reverse else 0, j], "top")
    copy = te.compute((n, m), lambda i, j: row[i, j], "copy")

    def reference(u):
        result = u.copy()
        v = result[::-by, ::-by]
        for i in range(1, len(v) - 1):
            for j in range(1, v.shape[1] - 1):
                near = v[i - 1, j] + v[i, j - 1] + v[i + 1, j] + v[i, j + 1] + v[i - 1, j + 1]
                v[i, j] = near * 0.2
        return result

    return [U], te.scan(top, copy, V, name="table", reverse=reverse), reference


def three_deep(n, m):
    X = te.placeholder((n, 3, m), "float64", "X")
    A, B, C = (te.placeholder(X.shape, "float64", name) for name in "ABC")

    def face(*shape):
        return te.compute(shape, lambda i, j, k: X[i, j, k], "face")

    def cell(i, j, k):
        return X[i, j, k] + A[i - 1, j, k - 1] * 0.5 - B[i, j - 1, k] * 0.25 + C[i, j, k - 1] * 0.75

    line = te.scan(face(n, 3, 1), te.compute(X.shape, cell, "cell"), C, name="line", axis=2)
    plane = te.scan(face(n, 1, m), line, B, name="plane", axis=1)

    def reference(x):
        r = x.copy()
        for i, j, k in np.ndindex(x.shape):
            if i and j and k:
                r[i, j, k] += r[i - 1, j, k - 1] * 0.5
                r[i, j, k] = r[i, j, k] - r[i, j - 1, k] * 0.25 + r[i, j, k - 1] * 0.75
        return r

    return [X], te.scan(face(1, 3, m), plane, A, name="volume"), reference


def substeps(n, m):
    """Each step runs three of an inner scan, which has time in another dimension."""
    X, S = (te.placeholder((n, m), "float64", name) for name in "XS")
    Q = te.placeholder((4, n, m), "float64", "Q")
    start = te.compute((1, n, m), lambda _, t, x: S[t - 1, x], "start")
    mixed = te.compute(Q.shape, lambda k, t, x: Q[k - 1, t, m - 1 - x] * 0.5 + X[t, x], "mixed")
    inner = te.scan(start, mixed, Q, name="inner")
    step = te.compute((n, m), lambda t, x: inner[3, t, x] - S[t - 1, x], "step")

    def reference(x):
        r = x.copy()
        for t in range(1, len(x)):
            q = r[t - 1]
            for _ in range(3):
                q = q[::-1] * 0.5 + x[t]
            r[t] = q - r[t - 1]
        return r

    return [X], te.scan(te.compute((1, m), lambda t, x: X[t, x], "first"), step, S), reference


def implicit_steps(n, m, count=3):
    """Each step solves an equation by a loop, whose own step holds a scatter and another loop."""
    X, S = (te.placeholder((n, m), "float64", name) for name in "XS")

    def improve(k, state):
        u, earlier = state
        weight = te.compute((n, m), lambda t, x: X[t, x] * (k + 1), "weight")
        turned = te.scatter((n, m), (n, m), lambda t, x: (t, m - 1 - x), u)
        halved = te.iterate(lambda _, v: v * 0.5, turned, 2)
        return te.compute((n, m), lambda t, x: halved[t, x] + weight[t, x] - earlier[t, x]), u

    start = te.compute((n, m), lambda t, x: S[t - 1, x], "start")
    step, _ = te.iterate(improve, (start, X), count)

    def reference(x):
        r = x.copy()
        for t in range(1, len(x)):
            u, earlier = r[t - 1], x[t]
            for k in range(count):
                u, earlier = u[::-1] * 0.25 + x[t] * (k + 1) - earlier, u
            r[t] = u
        return r

    return [X], te.scan(te.compute((1, m), lambda t, x: X[t, x], "first"), step, S), reference


def moving_mass(n, m, is_update=True):
    """Each step scatters the previous row to places that data picks."""
    X, To = te.placeholder((n, m), "float64", "X"), te.placeholder((n, m), "uint8", "To")
    S = te.placeholder((n, m), "float64", "S")
    moved = te.scatter(
        (n, m),
        (n, m),
        lambda t, x: (t, To[t, x].astype("int32") % m),
        lambda t, x: S[t - 1, x],
        te.sum,
        init=lambda t, x: X[t, x] - S[t - 1, x],
        name="moved",
    )
    step = moved if is_update else te.compute((n, m), lambda t, x: moved[t, x], "step")

    def reference(x, to):
        r = x.copy()
        for t in range(1, len(x)):
            r[t] -= r[t - 1]
            np.add.at(r[t], to[t] % x.shape[1], r[t - 1])
        return r

    return [X, To], te.scan(te.compute((1, m), lambda t, x: X[t, x], "first"), step, S), reference


def arrays_for(inputs, sizes=()):
    """Whole numbers, from 0 to 3 where they have no sign. `sizes` pairs variables with values."""
    random, values = np.random.default_rng(0), {id(var): value for var, value in sizes}
    return [
        random.integers(
            0 if x.dtype == "uint8" else -3, 4, [values.get(id(n), n) for n in x.shape]
        ).astype(x.dtype)
        for x in inputs
    ]


def edit_distance_by_rows(n, m):
    """A loop over the rows. Its result is the last."""
    A, B = te.placeholder((n,), "uint8", "A"), te.placeholder((m,), "uint8", "B")

    def step(i, above):
        R = te.placeholder((m + 1,), "int32", "R")

        def cell(j):
            kept = above[j - 1] + (A[i] != B[j - 1]).astype("int32")
            return te.min(te.min(above[j], R[j - 1]) + 1, kept)

        return te.scan(te.compute((1,), lambda _: above[0] + 1), te.compute(R.shape, cell), R)

    result = te.iterate(step, te.compute((m + 1,), lambda j: j), n)
    return [A, B], result, lambda a, b: edit_distance(1, 1)[2](a, b)[-1]


def alignment_by_rows(n, m, starts_from_best=False):
    """The best score of `local_alignment`, carried through a loop with the last rows."""
    inputs, _, reference = local_alignment(n, m)
    A, B, W = inputs

    def step(i, state):
        H, E, best = state
        R, F = (te.placeholder((m + 1,), "int32", name) for name in "RF")
        down = te.compute(H.shape, lambda j: te.max(H[j] - 3, E[j] - 1), "down")

        def cell(j):
            across = te.max(R[j - 1] - 3, F[j - 1] - 1)
            matched = H[j - 1] + W[A[i], B[j - 1]]
            return te.max(te.max(matched, 0), te.max(down[j], across)), across

        row, _ = te.scan(borders(1), te.compute(H.shape, cell, "cell"), [R, F])
        if starts_from_best:
            k = te.reduce_axis((1, m + 1), "k")
            return row, down, te.compute((1,), lambda _: te.max(row[k], k, init=best[0]), "best")
        return row, down, topi.maximum(best, topi.max(row))

    def borders(count):
        return te.compute((count,), lambda _: (te.const(0, "int32"), te.const(-99, "int32")))

    first = topi.full((1,) * starts_from_best, "int32", 0)
    result = te.iterate(step, (*borders(m + 1), first), n)[2]
    return inputs, result, lambda *arrays: reference(*arrays).max().reshape((1,) * starts_from_best)


def relaxation_by_rows(n, m, reverse=False, scatters=False):
    """`relaxation` as a loop whose state is the grid, of which each step replaces a row."""
    (U,), _, reference = relaxation(n, m, reverse)
    by = 1 if reverse else -1

    def step(t, V):
        i, R = n - 2 - t if reverse else t + 1, te.placeholder((m,), "float64", "R")

        def cell(j):
            near = V[i + by, j] + R[j + by] + V[i - by, j] + V[i, j - by] + V[i + by, j - by]
            return te.if_then_else(te.all(j > 0, j < m - 1), near * 0.2, V[i, j])

        left = te.compute((1,), lambda _: V[i, m - 1 if reverse else 0])
        row = te.scan(left, te.compute((m,), cell, "cell"), R, reverse=reverse)
        if scatters:
            return te.scatter(V.shape, (m - 2,), lambda j: (i, j + 1), lambda j: row[j + 1], init=V)
        return te.compute(V.shape, lambda y, x: te.if_then_else(y == i, row[x], V[y, x]))

    return [U], te.iterate(step, U, n - 2), reference


def time_warping(n, m):
    """The table has no border, so the first row and column guard their reads."""
    A, B = te.placeholder((n,), "float32", "A"), te.placeholder((m,), "float32", "B")
    D, R = _table((n, m), "float32", "D")
    cost = te.compute((n, m), lambda i, j: te.abs(A[i] - B[j]), "cost")

    def cell(i, j):
        corner = te.if_then_else(j > 0, D[i - 1, j - 1], 1e30)
        return te.min(corner, D[i - 1, j])

    above, T = te.compute((n, m), cell, "above"), te.placeholder((1, m), "float32", "T")
    left = te.compute((n, 1), lambda i, j: cost[i, j] + above[i, j], "left")
    step = te.compute((n, m), lambda i, j: cost[i, j] + te.min(above[i, j], R[i, j - 1]), "step")
    top = te.scan(
        te.compute((1, 1), lambda i, j: cost[0, 0]),
        te.compute((1, m), lambda i, j: T[i, j - 1] + cost[0, j]),
        T,
        axis=1,
    )
    top = te.compute((1, m), lambda i, j: top[i, j], "top")
    table = te.scan(top, te.scan(left, step, R, axis=1), D)

    def reference(a, b):
        d = np.full((len(a) + 1, len(b) + 1), 1e30, "float32")
        d[0, 0] = 0
        for i, j in np.ndindex(len(a), len(b)):
            d[i + 1, j + 1] = abs(a[i] - b[j]) + min(d[i, j], d[i, j + 1], d[i + 1, j])
        return d[1:, 1:]

    return [A, B], table, reference


def summed_areas(n, m):
    """One scan feeds the next."""
    P, (S, R) = te.placeholder((n, m), "uint8", "P"), _table((n, m), "int32", "S")
    left = te.compute((n, 1), lambda y, x: P[y, x].astype("int32"))
    rows = te.scan(left, te.compute((n, m), lambda y, x: R[y, x - 1] + P[y, x]), R, axis=1)
    top = te.compute((1, m), lambda y, x: rows[y, x])
    table = te.scan(top, te.compute((n, m), lambda y, x: S[y - 1, x] + rows[y, x]), S)
    return [P], table, lambda p: p.cumsum(0).cumsum(1).astype("int32")

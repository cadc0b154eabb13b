"""Dynamic programming, as scans."""

from tilewright import te

FLOAT64 = "float64"
FAR = 1e30


def viterbi(steps=2000, states=96, symbols=20):
    """The score of the best path that ends in each state."""
    T, E = te.placeholder((states, states), name="T"), te.placeholder((symbols, states), name="E")
    seen, S = te.placeholder((steps,), "int32", "seen"), te.placeholder((steps, states), name="S")
    k = te.reduce_axis((0, states), "k")
    best = te.compute(S.shape, lambda t, j: te.max(S[t - 1, k] + T[k, j], axis=k), "best")
    first = te.compute((1, states), lambda _, j: E[seen[0], j], "first")
    scores = te.scan(first, te.compute(S.shape, lambda t, j: best[t, j] + E[seen[t], j]), S)
    return [T, E, seen, te.compute((states,), lambda j: scores[steps - 1, j], "last")]


def knapsack(items=500, capacity=20_000):
    weight, value = (te.placeholder((items,), "int32", name) for name in ("weight", "value"))
    S = te.placeholder((items + 1, capacity + 1), "int32", "S")

    def choose(t, c):
        taken = S[t - 1, c - weight[t - 1]] + value[t - 1]
        return te.if_then_else(c >= weight[t - 1], te.max(S[t - 1, c], taken), S[t - 1, c])

    first = te.compute((1, capacity + 1), lambda _, c: te.const(0, "int32"), "first")
    table = te.scan(first, te.compute(S.shape, choose, "choose"), S)
    return [weight, value, te.compute((capacity + 1,), lambda c: table[items, c], "best")]


def binomial_options(options=64, steps=400):
    """American puts on a Cox-Ross-Rubinstein tree. `growth[steps + n]` is n net moves up."""
    spot, strike = (te.placeholder((options,), FLOAT64, name) for name in ("spot", "strike"))
    growth = te.placeholder((2 * steps + 1,), FLOAT64, "growth")
    V = te.placeholder((steps + 1, options, steps + 1), FLOAT64, "V")

    def exercised(t, o, j):
        return strike[o] - spot[o] * growth[2 * j + t]

    def back(t, o, j):
        held = 0.5005 * V[t - 1, o, j + 1] + 0.4994 * V[t - 1, o, j]
        return te.if_then_else(j <= steps - t, te.max(held, exercised(t, o, j)), 0.0)

    first = te.compute((1, options, steps + 1), lambda _, o, j: te.max(exercised(0, o, j), 0.0))
    tree = te.scan(first, te.compute(V.shape, back, "back"), V)
    return [spot, strike, growth, te.compute((options,), lambda o: tree[steps, o, 0], "price")]


def time_warping(n=1500):
    """The DTW distance, an anti-diagonal for each step: `D[t, i]` is the cell (i, t - i)."""
    A, B = (te.placeholder((n,), name=name) for name in "AB")
    D = te.placeholder((2 * n + 1, n + 1), name="D")

    def cell(t, i):
        least = te.min(te.min(D[t - 1, i - 1], D[t - 1, i]), D[t - 2, i - 1])
        cost = te.abs(A[i - 1] - B[t - i - 1])
        return te.if_then_else(te.all(i >= 1, t - i >= 1, t - i <= n), cost + least, FAR)

    first = te.compute((2, n + 1), lambda t, i: te.if_then_else(t + i == 0, 0.0, FAR), "first")
    table = te.scan(first, te.compute(D.shape, cell, "cell"), D)
    return [A, B, te.compute((1,), lambda _: table[2 * n, n], "distance")]

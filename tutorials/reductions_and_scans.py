"""Reductions, three ways to make them parallel, a reducer of your own, and scans.

Run it with `python tutorials/reductions_and_scans.py`.
"""

import numpy as np

import tilewright as tw
from tilewright import te, tir

rows, columns = 37, 1001
a = np.random.default_rng(0).random((rows, columns), dtype="float32")
A = te.placeholder((rows, columns), name="A")


def run(title, s, result):
    print(f"# {title}\n{tw.lower(s, [A, result])}\n")
    out = np.empty([int(extent) for extent in result.shape], result.dtype)
    tw.build(s, [A, result])(a, out)
    return out


# ---------------------------------------------------------------- reductions

# A reduce axis is a loop whose iterations all fold into the same element.
k = te.reduce_axis((0, columns), name="k")
sums = te.compute((rows,), lambda i: te.sum(A[i, k], axis=k), name="sums")

# Rows are independent, so threads can share them. Vectorizing the reduce axis gives each lane a
# partial sum. That adds in another order, so floats may round differently.
s = te.create_schedule(sums.op)
s[sums].parallel(sums.op.axis[0])
s[sums].vectorize(s[sums].split(k, factor=16)[1])
np.testing.assert_allclose(run("row sums", s, sums), a.sum(axis=1), rtol=1e-5)

# A sum of everything has no spatial loop, and threads would race on its one element.
r = te.reduce_axis((0, rows), name="r")
total = te.compute((), lambda: te.sum(A[r, k], axis=[r, k]), name="total")
s = te.create_schedule(total.op)
try:
    s[total].parallel(r)
except tw.ScheduleError as error:
    print(f"refused: {error}\n")
else:
    raise AssertionError("a race was accepted")

# `rfactor` gives each iteration of a reduce loop a partial result of its own. The loop is then
# spatial, and a second, small reduction combines the parts.
part, _ = s[total].split(r, nparts=4)
parts = s.rfactor(total, part)
s[parts].parallel(parts.op.axis[0])
np.testing.assert_allclose(run("total", s, total), a.sum(), rtol=1e-5)


# `where` leaves terms out, and the bounds of an axis may depend on the element.
def sum_of_large_in_triangle(i):
    j = te.reduce_axis((0, i + 1), name="j")
    return te.sum(A[i, j], axis=j, where=A[i, j] > 0.5)


some = te.compute((rows,), sum_of_large_in_triangle, name="some")
want = np.tril(a * (a > 0.5)).sum(axis=1)
np.testing.assert_allclose(run("triangle", te.create_schedule(some.op), some), want, rtol=1e-5)


# A reducer of your own has a combining function and an identity, and may fold tuples. A schedule
# may reorder it only if order does not matter, so a tie goes to the lower index.
def keep_greater(x, y):
    wins = te.any(x[1] > y[1], te.all(x[1] == y[1], x[0] < y[0]))
    return tir.Select(wins, x[0], y[0]), tir.Select(wins, x[1], y[1])


argmax = te.comm_reducer(keep_greater, lambda index, value: (-1, te.min_value(value)), "argmax")
position, _ = te.compute((rows,), lambda i: argmax((k, A[i, k]), axis=k), name="best")
np.testing.assert_equal(run("argmax", te.create_schedule(position.op), position), a.argmax(axis=1))

# ---------------------------------------------------------------- scans

# In a scan, each row depends on earlier rows of the result, which `state` stands for.
# This one is a moving average down the columns.
state = te.placeholder((rows, columns), name="state")
first = te.compute((1, columns), lambda _, j: A[0, j], name="first")
step = te.compute(A.shape, lambda t, j: 0.9 * state[t - 1, j] + 0.1 * A[t, j], name="step")
average = te.scan(first, step, state, name="average")

# Time must run in order, but within one step the columns are independent.
s = te.create_schedule(average.op)
s[step].vectorize(s[step].split(step.op.axis[1], factor=8)[1])

want = a.copy()
for t in range(1, rows):
    want[t] = 0.9 * want[t - 1] + 0.1 * a[t]
np.testing.assert_allclose(run("moving average", s, average), want, rtol=1e-5)

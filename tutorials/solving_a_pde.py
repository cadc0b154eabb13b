"""Two equations with `te.iterate`: one stepped through time, and one solved to a tolerance.

Run it with `python tutorials/solving_a_pde.py`, or give a size and a number of steps:
`... 1024 10000`. With matplotlib installed, it draws both solutions in `pde.png`.
"""

import importlib.util
import sys
import time

import numpy as np

import tilewright as tw
from tilewright import te, topi

n, steps = map(int, sys.argv[1:] or (192, 4000))

# ---- The Gray-Scott equations: two chemicals that diffuse and react.
#
#     du/dt = 0.16 laplacian(u) - u v^2 + FEED (1 - u)
#     dv/dt = 0.08 laplacian(v) + u v^2 - (FEED + KILL) v
FEED, KILL = 0.037, 0.06


def laplacian(field, y, x):
    """Repeating the edge lets nothing flow through the walls."""
    above, below = field[te.max(y - 1, 0), x], field[te.min(y + 1, n - 1), x]
    left, right = field[y, te.max(x - 1, 0)], field[y, te.min(x + 1, n - 1)]
    return above + below + left + right - 4 * field[y, x]


def react(t, state):
    """This is called once. It describes a step, and `t` stands for the step's number."""
    u, v = state

    def point(y, x):
        made = u[y, x] * v[y, x] * v[y, x]
        return (
            u[y, x] + 0.16 * laplacian(u, y, x) - made + FEED * (1 - u[y, x]),
            v[y, x] + 0.08 * laplacian(v, y, x) + made - (FEED + KILL) * v[y, x],
        )

    return te.compute((n, n), point, name="reacted")


# The count is a variable, so one kernel runs any number of steps. Only the live state is stored.
U, V = (te.placeholder((n, n), "float64", name) for name in "UV")
count = te.var("count")
simulate = tw.compile([U, V, count], te.iterate(react, (U, V), count))

v = (np.random.default_rng(0).random((n // 8, n // 8)) < 0.03).repeat(8, 0).repeat(8, 1) * 0.25
v = np.pad(v, (0, n % 8))
u = 1 - 2 * v


def laplacian_in_numpy(field):
    edged = np.pad(field, 1, mode="edge")
    return edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:] - 4 * field


want_u, want_v = u, v
for _ in range(25):
    made = want_u * want_v * want_v
    want_u, want_v = (
        want_u + 0.16 * laplacian_in_numpy(want_u) - made + FEED * (1 - want_u),
        want_v + 0.08 * laplacian_in_numpy(want_v) + made - (FEED + KILL) * want_v,
    )
# However the steps are tiled and shared among threads, the bits are NumPy's.
np.testing.assert_array_equal(simulate(u, v, 25), (want_u, want_v))

start = time.perf_counter()
_, pattern = simulate(u, v, steps)
print(f"{steps} steps of a {n} x {n} reaction took {time.perf_counter() - start:.2f} s")

# ---- The steady heat that this pattern would give off: T - 100 laplacian(T) = source.
#
# Conjugate gradients carries three fields and two numbers. `until` is tested before each step.
source = te.placeholder((n, n), "float64", "source")


def descend(t, state):
    heat, residual, direction, error, taken = state
    image = te.compute((n, n), lambda y, x: direction[y, x] - 100 * laplacian(direction, y, x))
    length = error / topi.sum(direction * image)
    residual = residual - length * image
    smaller = topi.sum(residual * residual)
    turned = residual + smaller / error * direction
    return heat + length * direction, residual, turned, smaller, taken + 1


first = source * 0, source, source, topi.sum(source * source), 0
heat, *_, taken = te.iterate(descend, first, n * n, until=lambda state: state[3] < 1e-20)
temperature, iterations = tw.compile([source], [heat, taken])(pattern)
np.testing.assert_allclose(temperature - 100 * laplacian_in_numpy(temperature), pattern, atol=1e-9)
print(f"conjugate gradients took {iterations} steps")

if importlib.util.find_spec("matplotlib"):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4), layout="constrained")
    fields = {f"v after {steps} steps": pattern, "its steady heat": temperature}
    for axes, (title, field) in zip(figure.subplots(1, 2), fields.items(), strict=True):
        figure.colorbar(axes.imshow(field, cmap="magma"))
        axes.set_title(title)
    figure.savefig("pde.png")
    print("wrote pde.png")
else:
    print("for a plot, pip install matplotlib")

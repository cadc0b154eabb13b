"""Waves, fluids and weather."""

from tilewright import te

FLOAT64 = "float64"
EIGHTH_ORDER = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)
# The nine directions of the lattice, as (down, right, weight).
LATTICE = tuple(
    (i, j, (4 / 9, 1 / 9, 1 / 36)[i * i + j * j]) for i in (-1, 0, 1) for j in (-1, 0, 1)
)


def wave3d(n=128):
    """One step of the acoustic wave equation, of eighth order in space."""
    U = te.placeholder((n + 8,) * 3, name="U")
    before, speed = (te.placeholder((n,) * 3, name=name) for name in ("before", "speed"))

    def point(i, j, k):
        def at(a, b, c):
            return U[i + 4 + a, j + 4 + b, k + 4 + c]

        laplacian = 3 * EIGHTH_ORDER[0] * at(0, 0, 0)
        for d, weight in enumerate(EIGHTH_ORDER[1:], 1):
            laplacian += weight * sum(at(e, 0, 0) + at(0, e, 0) + at(0, 0, e) for e in (-d, d))
        return 2 * at(0, 0, 0) - before[i, j, k] + speed[i, j, k] * laplacian

    return [U, before, speed, te.compute((n,) * 3, point, "after")]


def lattice_boltzmann(h=400, w=600):
    """One periodic D2Q9 step: streaming, then BGK collision."""
    F = te.placeholder((9, h, w), name="F")
    down, right, weight = (te.placeholder((9,), dtype) for dtype in ("int32", "int32", "float32"))
    q = te.reduce_axis((0, 9), "q")
    S = te.compute(F.shape, lambda d, y, x: F[d, (y - down[d]) % h, (x - right[d]) % w], "streamed")
    density = te.compute((h, w), lambda y, x: te.sum(S[q, y, x], axis=q), "density")
    flow_y = te.compute((h, w), lambda y, x: te.sum(S[q, y, x] * down[q], axis=q), "flow_y")
    flow_x = te.compute((h, w), lambda y, x: te.sum(S[q, y, x] * right[q], axis=q), "flow_x")

    def collide(d, y, x):
        v, u = flow_y[y, x] / density[y, x], flow_x[y, x] / density[y, x]
        along = 3 * (down[d] * v + right[d] * u)
        shape = 1 + along + 0.5 * along * along - 1.5 * (u * u + v * v)
        return S[d, y, x] + 1.2 * (weight[d] * density[y, x] * shape - S[d, y, x])

    return [F, down, right, weight, te.compute(F.shape, collide, "collided")]


def hdiff(nx=128, ny=128, nz=60):
    """COSMO's horizontal diffusion, with limited fluxes."""
    U = te.placeholder((nx + 4, ny + 4, nz), FLOAT64, "U")
    C = te.placeholder((nx, ny, nz), FLOAT64, "C")

    def laplacian(i, j, k):
        around = U[i + 2, j + 1, k] + U[i, j + 1, k] + U[i + 1, j + 2, k] + U[i + 1, j, k]
        return 4.0 * U[i + 1, j + 1, k] - around

    def flux(a, b):
        def point(i, j, k):
            step = L[i + 1, j + 1, k] - L[i + 1 - a, j + 1 - b, k]
            slope = U[i + 2, j + 2, k] - U[i + 2 - a, j + 2 - b, k]
            return te.if_then_else(step * slope > 0, 0.0, step)

        return te.compute((nx + a, ny + b, nz), point)

    def diffused(i, j, k):
        divergence = X[i + 1, j, k] - X[i, j, k] + Y[i, j + 1, k] - Y[i, j, k]
        return U[i + 2, j + 2, k] - C[i, j, k] * divergence

    L = te.compute((nx + 2, ny + 2, nz), laplacian, "laplacian")
    X, Y = flux(1, 0), flux(0, 1)
    return [U, C, te.compute(C.shape, diffused, "out")]

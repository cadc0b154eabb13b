"""Filters, pyramids and resizing."""

import numpy as np

from tilewright import te, tir, topi

HEIGHT, WIDTH = 1080, 1920
_BELL = np.exp(-(np.arange(-3, 4) ** 2) / (2 * 1.5**2))
GAUSS7 = _BELL / _BELL.sum()


def clamp(x, low, high):
    return te.max(te.min(x, high), low)


def edge(T):
    """`T` with its edges repeated in the first two dimensions."""
    return lambda y, x, *c: T(clamp(y, 0, T.shape[0] - 1), clamp(x, 0, T.shape[1] - 1), *c)


def harris(h=HEIGHT, w=WIDTH):
    G = te.placeholder((h, w), name="G")

    def sobel(at):
        return (at(2, 0) - at(0, 0) + 2 * (at(2, 1) - at(0, 1)) + at(2, 2) - at(0, 2)) * (1 / 12)

    def box(P, Q):
        r, s = te.reduce_axis((0, 3), "r"), te.reduce_axis((0, 3), "s")
        return te.compute(
            (h - 4, w - 4), lambda y, x: te.sum(P[y + r, x + s] * Q[y + r, x + s], axis=[r, s])
        )

    def response(y, x):
        trace = xx[y, x] + yy[y, x]
        return xx[y, x] * yy[y, x] - xy[y, x] * xy[y, x] - 0.04 * trace * trace

    X = te.compute((h - 2, w - 2), lambda y, x: sobel(lambda a, b: G[y + b, x + a]), "Ix")
    Y = te.compute((h - 2, w - 2), lambda y, x: sobel(lambda a, b: G[y + a, x + b]), "Iy")
    xx, yy, xy = box(X, X), box(Y, Y), box(X, Y)
    return [G, te.compute((h - 4, w - 4), response, "response")]


def unsharp(h=HEIGHT, w=WIDTH):
    """Planar float RGB, with repeated edges."""
    P = te.placeholder((3, h, w), name="P")
    G = te.compute(
        (h, w), lambda y, x: 0.299 * P[0, y, x] + 0.587 * P[1, y, x] + 0.114 * P[2, y, x]
    )
    V = te.compute(
        (h, w), lambda y, x: sum(k * edge(G)(y + d - 3, x) for d, k in enumerate(GAUSS7))
    )
    B = te.compute(
        (h, w), lambda y, x: sum(k * edge(V)(y, x + d - 3) for d, k in enumerate(GAUSS7))
    )
    return [P, te.compute(P.shape, lambda c, y, x: (2 * G[y, x] - B[y, x]) / G[y, x] * P[c, y, x])]


def bilateral_grid(h=720, w=1280, cell=8, levels=10):
    image = te.placeholder((h, w), name="I")
    shape = [h // cell + 6, w // cell + 6, levels + 6, 2]

    def place(y, x, c):
        z = (clamp(image[y, x], 0.0, 1.0) * levels + 0.5).astype("int32")
        return (y + cell // 2) // cell + 2, (x + cell // 2) // cell + 2, z + 2, c

    def moved(T, p, axis, d):
        return T(*p[:axis], p[axis] + d, *p[axis + 1 :])

    G = te.scatter(
        shape, (h, w, 2), place, lambda y, x, c: tir.Select(c == 0, image[y, x], 1.0), te.sum
    )
    for axis in (2, 1, 0):
        shape[axis] -= 4
        G = te.compute(
            shape, lambda *p: sum(k * moved(G, p, axis, d) for d, k in enumerate((1, 4, 6, 4, 1)))
        )

    def lerp(at, f):
        return at(0) + f * (at(1) - at(0))

    def sliced(y, x, c):
        level = clamp(image[y, x], 0.0, 1.0) * levels
        z, fy, fx = level.astype("int32"), (y % cell) * (1 / cell), (x % cell) * (1 / cell)

        def at(a, b, d):
            return G[y // cell + a, x // cell + b, z + d, c]

        return lerp(lambda d: lerp(lambda a: lerp(lambda b: at(a, b, d), fx), fy), level - z)

    return [image, te.compute((h, w), lambda y, x: sliced(y, x, 0) / sliced(y, x, 1), "out")]


def pyramid(h=HEIGHT, w=WIDTH, levels=4):
    """cv2.pyrDown, repeatedly, in float32."""

    def mirror(i, n):
        return n - 1 - te.abs(n - 1 - te.abs(i))

    taps = list(enumerate((1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16), -2))
    out = [te.placeholder((h, w), name="I")]
    for _ in range(levels):
        image, h2, w2 = out[-1], (h + 1) // 2, (w + 1) // 2
        V = te.compute(
            (h2, w), lambda y, x: sum(k * image[mirror(2 * y + d, h), x] for d, k in taps)
        )
        out += [
            te.compute((h2, w2), lambda y, x: sum(k * V[y, mirror(2 * x + d, w)] for d, k in taps))
        ]
        h, w = h2, w2
    return out


def iir_blur(h=HEIGHT, w=WIDTH, alpha=0.1):
    """A first-order filter down, up, right and left."""

    def sweep(read, n, m):
        S = te.placeholder((n, m))
        step = te.compute((n, m), lambda t, x: (1 - alpha) * S[t - 1, x] + alpha * read(t, x))
        return te.scan(te.compute((1, m), lambda _, x: read(0, x)), step, S)

    def both_ways_transposed(T, n, m):
        down = sweep(T, n, m)
        up = sweep(lambda t, x: down[n - 1 - t, x], n, m)
        return te.compute((m, n), lambda x, y: up[n - 1 - y, x])

    image = te.placeholder((h, w), name="I")
    return [image, both_ways_transposed(both_ways_transposed(image, h, w), w, h)]


def max_filter(h=HEIGHT, w=WIDTH, size=15):
    image = te.placeholder((h, w), "uint8", "I")
    r = te.reduce_axis((-(size // 2), size // 2 + 1), "r")
    V = te.compute((h, w), lambda y, x: te.max(edge(image)(y + r, x), axis=r), "V")
    return [image, te.compute((h, w), lambda y, x: te.max(edge(V)(y, x + r), axis=r), "out")]


def max_filter31(h=HEIGHT, w=WIDTH):
    return max_filter(h, w, 31)


def resize_bilinear(h=HEIGHT, w=WIDTH, new_h=768, new_w=1366):
    image = te.placeholder((1, h, w, 3), "uint8", "I")
    return [image, topi.image.resize2d(image, (0, 0, 0, 0), (new_h, new_w), layout="NHWC")]

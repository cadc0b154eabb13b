"""The pipelines in te. Four more are among the custom kernels.

A Python integer is an int32 here, so each narrow stage ends in a cast.
"""

from tilewright import te, tir

HEIGHT, WIDTH = 1080, 1920
BINOMIAL = (1, 4, 6, 4, 1)
COLOUR_MATRIX = ((420, -120, -44), (-60, 380, -64), (-10, -150, 416))  # in 256ths


def edge(T):
    """`T` with its edges repeated in the last two dimensions."""
    h, w = T.shape[-2:]
    return lambda *p: T(*p[:-2], te.clamp(p[-2], 0, h - 1), te.clamp(p[-1], 0, w - 1))


def blur(h=HEIGHT, w=WIDTH):
    """A 3 x 3 box in 16 bits."""

    def mean(a, b, c):
        return ((a + b + c) // 3).astype("uint16")

    P = te.placeholder((h + 2, w + 2), "uint16", "P")
    X = te.compute((h + 2, w), lambda y, x: mean(P[y, x], P[y, x + 1], P[y, x + 2]), "across")
    return [P, te.compute((h, w), lambda y, x: mean(X[y, x], X[y + 1, x], X[y + 2, x]), "out")]


def stencil_chain(h=HEIGHT, w=WIDTH, stages=12):
    """5 x 5 stencils in 16 bits, which wrap. Only the input's edges are repeated."""
    P = te.placeholder((h, w), "uint16", "P")
    taps = [(i, j) for i in range(5) for j in range(5)]
    T = te.compute(
        (h + 4 * stages, w + 4 * stages), lambda y, x: edge(P)(y - 2 * stages, x - 2 * stages)
    )
    for left in reversed(range(stages)):
        T = te.compute(
            (h + 4 * left, w + 4 * left),
            lambda y, x: sum((i + 1) * (j + 1) * T[y + i, x + j] for i, j in taps).astype("uint16"),
        )
    return [P, T]


def downsample(T):
    def mean(at):
        return (at(-1) + 3 * (at(0) + at(1)) + at(2)) * 0.125

    *rest, h, w = T.shape
    V = te.compute(
        (*rest, (h + 1) // 2, w), lambda *p: mean(lambda d: edge(T)(*p[:-2], 2 * p[-2] + d, p[-1]))
    )
    return te.compute(
        (*V.shape[:-1], (w + 1) // 2), lambda *p: mean(lambda d: edge(V)(*p[:-1], 2 * p[-1] + d))
    )


def upsample(T, h, w):
    def between(at, i):
        return 0.25 * at(i // 2 - 1 + 2 * (i % 2)) + 0.75 * at(i // 2)

    X = te.compute((*T.shape[:-1], w), lambda *p: between(lambda x: edge(T)(*p[:-1], x), p[-1]))
    return te.compute(
        (*T.shape[:-2], h, w), lambda *p: between(lambda y: edge(X)(*p[:-2], y, p[-1]), p[-2])
    )


def gaussian_pyramid(T, levels):
    pyramid = [T]
    while len(pyramid) < levels:
        pyramid.append(downsample(pyramid[-1]))
    return pyramid


def laplacian_pyramid(T, levels):
    pyramid = gaussian_pyramid(T, levels)
    for level, fine in enumerate(pyramid[:-1]):
        smooth = upsample(pyramid[level + 1], *fine.shape[-2:])
        pyramid[level] = te.compute(fine.shape, lambda *p: fine(*p) - smooth(*p))
    return pyramid


def collapse(pyramid):
    T = pyramid[-1]
    for detail in reversed(pyramid[:-1]):
        smooth = upsample(T, *detail.shape[-2:])
        T = te.compute(detail.shape, lambda *p: smooth(*p) + detail(*p))
    return T


def pyramid_blend(h=HEIGHT, w=WIDTH, levels=5):
    """Burt and Adelson's blend of two pictures under a mask."""
    A, B, M = (te.placeholder((h, w), name=name) for name in "ABM")
    pyramids = laplacian_pyramid(A, levels), laplacian_pyramid(B, levels)
    blended = [
        te.compute(a.shape, lambda y, x: a[y, x] + m[y, x] * (b[y, x] - a[y, x]))
        for a, b, m in zip(*pyramids, gaussian_pyramid(M, levels), strict=True)
    ]
    return [A, B, M, collapse(blended)]


def local_laplacian(h=HEIGHT, w=WIDTH, levels=5, shades=8):
    """Local contrast by Aubry's fast local Laplacian filter, on planar 16-bit RGB."""
    P, top = te.placeholder((3, h, w), "uint16", "P"), 256 * (shades - 1)

    def boost(i):
        distance = (i - top).astype("float32") * (1 / 256)
        return distance * (1 / (shades - 1)) * te.exp(distance * distance * -0.5)

    def remapped(k, y, x):
        place = te.clamp((G[y, x] * top).astype("int32"), 0, top)
        return G[y, x] + table[place - 256 * k + top]

    def select(gray, details):
        def point(y, x):
            shade = gray[y, x] * (shades - 1)
            k = te.clamp(shade.astype("int32"), 0, shades - 2)
            return details[k, y, x] + (shade - k) * (details[k + 1, y, x] - details[k, y, x])

        return te.compute(gray.shape, point)

    def recoloured(c, y, x):
        value = F[c, y, x] * (new_gray[y, x] + 0.01) / (G[y, x] + 0.01)
        return (te.clamp(value, 0.0, 1.0) * 65535).astype("uint16")

    table = te.compute((2 * top + 1,), boost, "table")
    F = te.compute(P.shape, lambda c, y, x: P[c, y, x].astype("float32") * (1 / 65535), "F")
    G = te.compute(
        (h, w), lambda y, x: 0.299 * F[0, y, x] + 0.587 * F[1, y, x] + 0.114 * F[2, y, x], "gray"
    )
    details = laplacian_pyramid(te.compute((shades, h, w), remapped, "remapped"), levels)
    new_gray = collapse(list(map(select, gaussian_pyramid(G, levels), details)))
    return [P, te.compute(P.shape, recoloured, "out")]


def camera_pipe(h=HEIGHT, w=WIDTH):
    """From a 10-bit GRBG mosaic to planar 8-bit RGB: hot pixels, demosaic, colour and gamma."""
    R = te.placeholder((h + 12, w + 12), "int16", "raw")

    def suppressed(y, x):
        around = te.max(te.max(R[y, x + 2], R[y + 4, x + 2]), te.max(R[y + 2, x], R[y + 2, x + 4]))
        return te.min(R[y + 2, x + 2], around)

    D = te.compute((h + 8, w + 8), suppressed, "denoised")

    def green_at(row, column):
        """Green at the red or the blue site of each 2 x 2 cell, along the smoother direction."""

        def point(y, x):
            y, x = 2 * y + 2 + row, 2 * x + 2 + column
            up, down, left, right = D[y - 1, x], D[y + 1, x], D[y, x - 1], D[y, x + 1]
            is_level = te.abs(left - right) < te.abs(up - down)
            return ((tir.Select(is_level, left + right, up + down) + 1) >> 1).astype("int16")

        return te.compute((h // 2 + 2, w // 2 + 2), point)

    def at_red(y, x):
        return D[2 * y + 4, 2 * x + 5] - red_green[y + 1, x + 1]

    def at_blue(y, x):
        return D[2 * y + 5, 2 * x + 4] - blue_green[y + 1, x + 1]

    def mean(at, *cells):
        return (sum(at(*cell) for cell in cells) // len(cells)).astype("int16")

    def by_site(y, x, sites):
        top, bottom = (tir.Select(x % 2 == 0, *pair) for pair in (sites[:2], sites[2:]))
        return tir.Select(y % 2 == 0, top, bottom)

    def green(y, x):
        v, u = y // 2, x // 2
        corners = D[2 * v + 4, 2 * u + 4], D[2 * v + 5, 2 * u + 5]
        sites = corners[0], red_green[v + 1, u + 1], blue_green[v + 1, u + 1], corners[1]
        return by_site(y, x, sites)

    def red(y, x):
        v, u = y // 2, x // 2
        sites = (
            mean(at_red, (v, u - 1), (v, u)),
            at_red(v, u),
            mean(at_red, (v, u - 1), (v, u), (v + 1, u - 1), (v + 1, u)),
            mean(at_red, (v, u), (v + 1, u)),
        )
        return G[y, x] + by_site(y, x, sites)

    def blue(y, x):
        v, u = y // 2, x // 2
        sites = (
            mean(at_blue, (v - 1, u), (v, u)),
            mean(at_blue, (v - 1, u), (v - 1, u + 1), (v, u), (v, u + 1)),
            at_blue(v, u),
            mean(at_blue, (v, u), (v, u + 1)),
        )
        return G[y, x] + by_site(y, x, sites)

    def corrected(c, y, x):
        r, g, b = (
            sum(k * T[y, x].astype("int32") for k, T in zip(row, planes, strict=True)) >> 8
            for row in COLOUR_MATRIX
        )
        return tir.Select(c == 0, r, tir.Select(c == 1, g, b))

    def gamma(i):
        return (te.power(i.astype("float32") * (1 / 1023), 1 / 2.2) * 255 + 0.5).astype("uint8")

    red_green, blue_green = green_at(0, 1), green_at(1, 0)
    G = te.compute((h, w), green, "green")
    planes = te.compute((h, w), red, "red"), G, te.compute((h, w), blue, "blue")
    C, curve = te.compute((3, h, w), corrected, "corrected"), te.compute((1024,), gamma, "curve")
    return [R, te.compute(C.shape, lambda c, y, x: curve[te.clamp(C[c, y, x], 0, 1023)], "out")]


def sharpen_rgb(h=HEIGHT, w=WIDTH):
    """Interleaved 8-bit RGB, sharpened against a 5 x 5 binomial blur, with repeated edges."""
    P = te.placeholder((h, w, 3), "uint8", "P")

    def binomial(at):
        return sum(k * at(d) for d, k in enumerate(BINOMIAL, -2))

    def down(y, x, c):
        return binomial(lambda d: P[te.clamp(y + d, 0, h - 1), x, c]).astype("uint16")

    def across(y, x, c):
        total = binomial(lambda d: V[y, te.clamp(x + d, 0, w - 1), c])
        return ((total + 128) >> 8).astype("uint8")

    def sharpened(y, x, c):
        return te.clamp(2 * P[y, x, c] - B[y, x, c], 0, 255).astype("uint8")

    V = te.compute(P.shape, down, "down")
    B = te.compute(P.shape, across, "across")
    return [P, te.compute(P.shape, sharpened, "out")]


def rgb_to_yuv420(h=HEIGHT, w=WIDTH):
    """Interleaved 8-bit RGB to the three planes of BT.601."""
    P = te.placeholder((h, w, 3), "uint8", "P")

    def luma(y, x):
        r, g, b = (P[y, x, c] for c in range(3))
        return (((66 * r + 129 * g + 25 * b + 128) >> 8) + 16).astype("uint8")

    def halved(y, x, c):
        corners = [P[2 * y + i, 2 * x + j, c].astype("int16") for i in (0, 1) for j in (0, 1)]
        return ((sum(corners) + 2) >> 2).astype("uint8")

    def chroma(*weights):
        def point(y, x):
            mixed = sum(k * S[y, x, c] for c, k in enumerate(weights))
            return (((mixed + 128) >> 8) + 128).astype("uint8")

        return te.compute((h // 2, w // 2), point)

    S = te.compute((h // 2, w // 2, 3), halved, "halved")
    return [P, te.compute((h, w), luma, "Y"), chroma(-38, -74, 112), chroma(112, -94, -18)]


def non_local_means(h=HEIGHT // 2, w=WIDTH // 2, patch=7, search=7):
    """Planar float RGB, with repeated edges."""
    P, reach = te.placeholder((3, h, w), name="P"), search // 2 + patch // 2
    r = te.reduce_axis((0, patch), "r")
    dy, dx = te.reduce_axis((0, search), "dy"), te.reduce_axis((0, search), "dx")
    E = te.compute(
        (3, h + 2 * reach, w + 2 * reach), lambda c, y, x: edge(P)(c, y - reach, x - reach), "E"
    )

    def difference(v, u, y, x):
        gaps = [E[c, y + search // 2, x + search // 2] - E[c, y + v, x + u] for c in range(3)]
        return sum(gap * gap for gap in gaps)

    def weighted(c, y, x):
        colour = E[te.min(c, 2), y + dy + patch // 2, x + dx + patch // 2]
        return te.sum(W[dy, dx, y, x] * tir.Select(c < 3, colour, 1.0), axis=[dy, dx])

    D = te.compute((search, search, h + patch - 1, w + patch - 1), difference, "difference")
    V = te.compute(
        (search, search, h, w + patch - 1), lambda v, u, y, x: te.sum(D[v, u, y + r, x], axis=r)
    )
    B = te.compute((search, search, h, w), lambda v, u, y, x: te.sum(V[v, u, y, x + r], axis=r))
    W = te.compute(B.shape, lambda *p: te.exp(B(*p) * (-1 / (0.12 * patch) ** 2)), "weight")
    S = te.compute((4, h, w), weighted, "sums")
    return [P, te.compute(P.shape, lambda c, y, x: S[c, y, x] / S[3, y, x], "out")]

"""Rank filters, summed areas and warps."""

from tilewright import te

HEIGHT, WIDTH = 1080, 1920


def median3x3(h=HEIGHT, w=WIDTH):
    """In 16 bits, with repeated edges."""
    P = te.placeholder((h, w), "uint16", "P")

    def middle(a, b, c):
        return te.max(te.min(a, b), te.min(te.max(a, b), c))

    def least(a, b, c):
        return te.min(te.min(a, b), c)

    def greatest(a, b, c):
        return te.max(te.max(a, b), c)

    def point(y, x):
        columns = [
            [P[te.clamp(y + i, 0, h - 1), te.clamp(x + j, 0, w - 1)] for i in (-1, 0, 1)]
            for j in (-1, 0, 1)
        ]
        lows, middles, highs = ([f(*each) for each in columns] for f in (least, middle, greatest))
        return middle(greatest(*lows), middle(*middles), least(*highs))

    return [P, te.compute((h, w), point, "median")]


def integral_image(h=HEIGHT, w=WIDTH):
    P = te.placeholder((h, w), "uint8", "P")
    R, S = (te.placeholder((h, w), "int32", name) for name in "RS")
    left = te.compute((h, 1), lambda y, _: P[y, 0].astype("int32"))
    rows = te.scan(left, te.compute((h, w), lambda y, x: R[y, x - 1] + P[y, x]), R, axis=1)
    first = te.compute((1, w), lambda _, x: rows[0, x])
    return [P, te.scan(first, te.compute((h, w), lambda y, x: S[y - 1, x] + rows[y, x]), S)]


def warp_affine(h=720, w=1280):
    """Bilinear, on interleaved 8-bit RGB with repeated edges. `M` maps results to sources."""
    P, M = te.placeholder((h, w, 3), "uint8", "P"), te.placeholder((2, 3), name="M")

    def point(y, x, c):
        u, v = (M[i, 0] * x + M[i, 1] * y + M[i, 2] for i in range(2))
        left, top = te.floor(u), te.floor(v)

        def at(i, j):
            row, column = top.astype("int32") + i, left.astype("int32") + j
            return P[te.clamp(row, 0, h - 1), te.clamp(column, 0, w - 1), c].astype("float32")

        upper, lower = (at(i, 0) + (u - left) * (at(i, 1) - at(i, 0)) for i in range(2))
        return (upper + (v - top) * (lower - upper) + 0.5).astype("uint8")

    return [P, M, te.compute(P.shape, point, "warped")]

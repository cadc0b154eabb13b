"""The pipelines in Halide, with no schedules. Its dimensions are ours in reverse.

Each takes its inputs, then the height and the width of the first, and returns its outputs.
"""

import halide as hl

from ..custom.imaging import GAUSS7
from .pipelines import BINOMIAL, COLOUR_MATRIX

x, y, z, c, u, v = (hl.Var(name) for name in "xyzcuv")
f32 = hl.f32


def func(variables, value):
    defined = hl.Func()
    defined[variables] = value
    return defined


def total(terms):
    """`sum` would start from an integer zero."""
    first, *rest = terms
    return sum(rest, first)


def edge(f, h, w):
    return hl.BoundaryConditions.repeat_edge(f, [hl.Range(0, w), hl.Range(0, h)])


def gray_of(p):
    return func((x, y), f32(0.299) * p[x, y, 0] + f32(0.587) * p[x, y, 1] + f32(0.114) * p[x, y, 2])


def lerp(at, share):
    return hl.lerp(at(0), at(1), share)


def blur(p, h, w):
    across = func((x, y), (p[x, y] + p[x + 1, y] + p[x + 2, y]) / 3)
    return [func((x, y), (across[x, y] + across[x, y + 1] + across[x, y + 2]) / 3)]


def unsharp(p, h, w):
    taps = [(d, f32(float(k))) for d, k in enumerate(GAUSS7, -3)]
    gray = gray_of(edge(p, h, w))
    down = func((x, y), total(k * gray[x, y + d] for d, k in taps))
    across = func((x, y), total(k * down[x + d, y] for d, k in taps))
    ratio = func((x, y), (2 * gray[x, y] - across[x, y]) / gray[x, y])
    return [func((x, y, c), ratio[x, y] * p[x, y, c])]


def harris(g, h, w):
    def sobel(at):
        difference = at(2, 0) - at(0, 0) + 2 * (at(2, 1) - at(0, 1)) + at(2, 2) - at(0, 2)
        return func((x, y), difference * f32(1 / 12))

    def box(p, q):
        product = func((x, y), p[x, y] * q[x, y])
        return func((x, y), total(product[x + i, y + j] for i in range(3) for j in range(3)))[x, y]

    ix, iy = sobel(lambda a, b: g[x + a, y + b]), sobel(lambda a, b: g[x + b, y + a])
    xx, yy, xy = box(ix, ix), box(iy, iy), box(ix, iy)
    return [func((x, y), xx * yy - xy * xy - f32(0.04) * (xx + yy) * (xx + yy))]


def stencil_chain(p, h, w, stages=12):
    f, taps = edge(p, h, w), [(i, j) for i in range(5) for j in range(5)]
    for _ in range(stages):
        f = func((x, y), total((i + 1) * (j + 1) * f[x + j - 2, y + i - 2] for i, j in taps))
    return [f]


def _level_sizes(h, w, levels):
    return [(-(-h >> level), -(-w >> level)) for level in range(levels)]


def _rest(f):
    return (z,) * (f.dimensions() - 2)


def downsample(f, h, w):
    def mean(at):
        return func((x, y, *rest), (at(-1) + 3 * (at(0) + at(1)) + at(2)) * f32(0.125))

    rest, f = _rest(f), edge(f, h, w)
    down = mean(lambda d: f[x, 2 * y + d, *rest])
    return mean(lambda d: down[2 * x + d, y, *rest])


def upsample(f, h, w):
    """`h` and `w` are the size of `f`."""

    def between(at, i):
        near, far = at(i / 2), at(i / 2 - 1 + 2 * (i % 2))
        return func((x, y, *rest), f32(0.25) * far + f32(0.75) * near)

    rest, f = _rest(f), edge(f, h, w)
    across = between(lambda i: f[i, y, *rest], x)
    return between(lambda i: across[x, i, *rest], y)


def gaussian_pyramid(f, sizes):
    pyramid = [f]
    for size in sizes[:-1]:
        pyramid.append(downsample(pyramid[-1], *size))
    return pyramid


def laplacian_pyramid(f, sizes):
    pyramid, p = gaussian_pyramid(f, sizes), (x, y, *_rest(f))
    for level, size in enumerate(sizes[1:]):
        pyramid[level] = func(p, pyramid[level][p] - upsample(pyramid[level + 1], *size)[p])
    return pyramid


def collapse(pyramid, sizes):
    f = pyramid[-1]
    for detail, size in zip(pyramid[-2::-1], sizes[:0:-1], strict=True):
        f = func((x, y), upsample(f, *size)[x, y] + detail[x, y])
    return f


def pyramid_blend(first, second, mask, h, w, levels=5):
    sizes = _level_sizes(h, w, levels)
    pyramids = laplacian_pyramid(first, sizes), laplacian_pyramid(second, sizes)
    blended = [
        func((x, y), a[x, y] + m[x, y] * (b[x, y] - a[x, y]))
        for a, b, m in zip(*pyramids, gaussian_pyramid(mask, sizes), strict=True)
    ]
    return [collapse(blended, sizes)]


def local_laplacian(p, h, w, levels=5, shades=8):
    def select(gray, details):
        shade = gray[x, y] * (shades - 1)
        k = hl.clamp(hl.i32(shade), 0, shades - 2)
        return func((x, y), lerp(lambda d: details[x, y, k + d], shade - k))

    sizes, top, distance = _level_sizes(h, w, levels), 256 * (shades - 1), f32(x) / 256
    table = func(x, distance * f32(1 / (shades - 1)) * hl.exp(distance * distance * f32(-0.5)))
    floats = func((x, y, c), f32(p[x, y, c]) * f32(1 / 65535))
    gray = gray_of(floats)
    place = hl.clamp(hl.i32(gray[x, y] * top), 0, top)
    details = laplacian_pyramid(func((x, y, z), gray[x, y] + table[place - 256 * z]), sizes)
    new_gray = collapse(list(map(select, gaussian_pyramid(gray, sizes), details)), sizes)
    value = floats[x, y, c] * (new_gray[x, y] + f32(0.01)) / (gray[x, y] + f32(0.01))
    return [func((x, y, c), hl.u16(hl.clamp(value, 0, 1) * 65535))]


def camera_pipe(raw, h, w):
    def green_at(row, column):
        i, j = 2 * x + column, 2 * y + row
        up, down, left, right = d[i, j - 1], d[i, j + 1], d[i - 1, j], d[i + 1, j]
        is_level = hl.absd(left, right) < hl.absd(up, down)
        return func((x, y), hl.select(is_level, left + right + 1, up + down + 1) >> 1)

    def mean(f, *cells):
        return func((x, y), total(f[x + j, y + i] for i, j in cells) / len(cells))

    def interleave(*sites):
        top, bottom = (
            func((x, y), hl.select(x % 2 == 0, even[x / 2, y], odd[x / 2, y]))
            for even, odd in (sites[:2], sites[2:])
        )
        return func((x, y), hl.select(y % 2 == 0, top[x, y / 2], bottom[x, y / 2]))

    r = func((x, y), raw[x + 6, y + 6])
    around = hl.max(r[x, y - 2], r[x, y + 2], r[x - 2, y], r[x + 2, y])
    d = func((x, y), hl.min(r[x, y], around))
    red_green, blue_green = green_at(0, 1), green_at(1, 0)
    at_red = func((x, y), d[2 * x + 1, 2 * y] - red_green[x, y])
    at_blue = func((x, y), d[2 * x, 2 * y + 1] - blue_green[x, y])
    green = interleave(
        func((x, y), d[2 * x, 2 * y]), red_green, blue_green, func((x, y), d[2 * x + 1, 2 * y + 1])
    )
    red = interleave(
        mean(at_red, (0, -1), (0, 0)),
        at_red,
        mean(at_red, (0, -1), (0, 0), (1, -1), (1, 0)),
        mean(at_red, (0, 0), (1, 0)),
    )
    blue = interleave(
        mean(at_blue, (-1, 0), (0, 0)),
        mean(at_blue, (-1, 0), (-1, 1), (0, 0), (0, 1)),
        at_blue,
        mean(at_blue, (0, 0), (0, 1)),
    )
    planes = green[x, y] + red[x, y], green[x, y], green[x, y] + blue[x, y]
    mixed = [
        total(k * hl.i32(plane) for k, plane in zip(row, planes, strict=True)) >> 8
        for row in COLOUR_MATRIX
    ]
    corrected = func((x, y, c), hl.mux(c, mixed))
    curve = func(x, hl.u8(hl.pow(f32(x) * f32(1 / 1023), f32(1 / 2.2)) * 255 + f32(0.5)))
    return [func((x, y, c), curve[hl.clamp(corrected[x, y, c], 0, 1023)])]


def sharpen_rgb(p, h, w):
    def binomial(at):
        return total(k * at(d) for d, k in enumerate(BINOMIAL, -2))

    whole = hl.Range(hl.Expr(), hl.Expr())
    e = hl.BoundaryConditions.repeat_edge(p, [whole, hl.Range(0, w), hl.Range(0, h)])
    down = func((c, x, y), binomial(lambda d: hl.u16(e[c, x, y + d])))
    across = func((c, x, y), hl.u8((binomial(lambda d: down[c, x + d, y]) + 128) >> 8))
    return [func((c, x, y), hl.u8_sat(2 * hl.i16(p[c, x, y]) - hl.i16(across[c, x, y])))]


def rgb_to_yuv420(p, h, w):
    def chroma(*weights):
        mixed = total(k * hl.i16(halved[x, y, i]) for i, k in enumerate(weights))
        return func((x, y), hl.u8(((mixed + 128) >> 8) + 128))

    r, g, b = (hl.u16(p[i, x, y]) for i in range(3))
    corners = [hl.i16(p[c, 2 * x + j, 2 * y + i]) for i in (0, 1) for j in (0, 1)]
    halved = func((x, y, c), hl.u8((total(corners) + 2) >> 2))
    luma = func((x, y), hl.u8(((66 * r + 129 * g + 25 * b + 128) >> 8) + 16))
    return [luma, chroma(-38, -74, 112), chroma(112, -94, -18)]


def max_filter(p, h, w, size=15):
    r, e = hl.RDom([(-(size // 2), size)]), edge(p, h, w)
    down = func((x, y), hl.maximum(e[x, y + r.x]))
    return [func((x, y), hl.maximum(down[x + r.x, y]))]


def bilateral_grid(p, h, w, cell=8, levels=10):
    r = hl.RDom([(-(cell // 2), cell)] * 2)
    i, j = x * cell + r.x, y * cell + r.y
    value = edge(p, h, w)[i, j]
    inside = (i >= 0) & (i < w) & (j >= 0) & (j < h)
    grid = func((x, y, z, c), f32(0))
    place = hl.i32(hl.clamp(value, 0, 1) * levels + f32(0.5))
    grid[x, y, place, c] += hl.select(inside, hl.mux(c, [value, f32(1)]), f32(0))
    for dx, dy, dz in (0, 0, 1), (1, 0, 0), (0, 1, 0):
        taps = (k * grid[x + d * dx, y + d * dy, z + d * dz, c] for d, k in enumerate(BINOMIAL, -2))
        grid = func((x, y, z, c), total(taps))

    def at(a, b, d):
        return grid[x / cell + b, y / cell + a, hl.i32(level) + d, c]

    level, fx, fy = hl.clamp(p[x, y], 0, 1) * levels, f32(x % cell) / cell, f32(y % cell) / cell
    fz = level - hl.i32(level)
    sliced = func(
        (x, y, c), lerp(lambda d: lerp(lambda a: lerp(lambda b: at(a, b, d), fx), fy), fz)
    )
    return [func((x, y), sliced[x, y, 0] / sliced[x, y, 1])]


def non_local_means(p, h, w, patch=7, search=7):
    e, r = edge(p, h, w), hl.RDom([(-(patch // 2), patch)])
    s = hl.RDom([(-(search // 2), search)] * 2)
    gaps = [e[x, y, i] - e[x + u, y + v, i] for i in range(3)]
    difference = func((x, y, u, v), total(gap * gap for gap in gaps))
    down = func((x, y, u, v), hl.sum(difference[x, y + r.x, u, v]))
    across = func((x, y, u, v), hl.sum(down[x + r.x, y, u, v]))
    weight = func((x, y, u, v), hl.exp(across[x, y, u, v] * f32(-1 / (0.12 * patch) ** 2)))
    colour = func((x, y, c), hl.mux(c, [e[x, y, 0], e[x, y, 1], e[x, y, 2], f32(1)]))
    sums = func((x, y, c), f32(0))
    sums[x, y, c] += weight[x, y, s.x, s.y] * colour[x + s.x, y + s.y, c]
    return [func((x, y, c), sums[x, y, c] / sums[x, y, 3])]

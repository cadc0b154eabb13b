"""Peers of the imaging kernels."""

import cv2
import numpy as np
from numpy import float32

from ..imaging import GAUSS7, HEIGHT, WIDTH
from . import compiled


@compiled
def _harris(g, ix, iy, out):
    for y in range(HEIGHT - 2):
        for x in range(WIDTH - 2):
            a, b = g[y + 2, x + 2] - g[y, x], g[y, x + 2] - g[y + 2, x]
            ix[y, x] = (a + b + float32(2) * (g[y + 1, x + 2] - g[y + 1, x])) * float32(1 / 12)
            iy[y, x] = (a - b + float32(2) * (g[y + 2, x + 1] - g[y, x + 1])) * float32(1 / 12)
    for y in range(HEIGHT - 4):
        for x in range(WIDTH - 4):
            xx = yy = xy = float32(0)
            for r in range(3):
                for s in range(3):
                    p, q = ix[y + r, x + s], iy[y + r, x + s]
                    xx, yy, xy = xx + p * p, yy + q * q, xy + p * q
            out[y, x] = xx * yy - xy * xy - float32(0.04) * (xx + yy) * (xx + yy)
    return out


def harris(g):
    ix, iy, full, out = g.copy(), g.copy(), g.copy(), np.empty((HEIGHT - 4, WIDTH - 4), float32)
    return {
        "numba": lambda: _harris(g, ix, iy, out),
        "opencv": lambda: cv2.cornerHarris(g, 3, 3, 0.04, full)[2:-2, 2:-2],
    }


@compiled
def _unsharp(p, w, g, out):
    for y in range(HEIGHT):
        for x in range(WIDTH):
            g[y, x] = (
                float32(0.299) * p[0, y, x]
                + float32(0.587) * p[1, y, x]
                + float32(0.114) * p[2, y, x]
            )
    row, ratio = np.empty(WIDTH + 6, float32), np.empty(WIDTH, float32)
    for y in range(HEIGHT):
        for x in range(WIDTH):
            s = float32(0)
            for d in range(7):
                s += w[d] * g[min(max(y + d - 3, 0), HEIGHT - 1), x]
            row[x + 3] = s
        row[:3], row[WIDTH + 3 :] = row[3], row[WIDTH + 2]
        for x in range(WIDTH):
            s = float32(0)
            for d in range(7):
                s += w[d] * row[x + d]
            ratio[x] = (float32(2) * g[y, x] - s) / g[y, x]
        for c in range(3):
            for x in range(WIDTH):
                out[c, y, x] = ratio[x] * p[c, y, x]
    return out


def unsharp(p):
    weights, gray, out = GAUSS7.astype(float32), p[0].copy(), p.copy()
    return {"numba": lambda: _unsharp(p, weights, gray, out)}


@compiled
def _bilateral_grid(im):
    h, w = im.shape
    g, out = np.zeros((h // 8 + 6, w // 8 + 6, 16, 2), float32), np.empty_like(im)
    for y in range(h):
        for x in range(w):
            z = int(min(max(im[y, x], float32(0)), float32(1)) * float32(10) + float32(0.5))
            g[(y + 4) // 8 + 2, (x + 4) // 8 + 2, z + 2, 0] += im[y, x]
            g[(y + 4) // 8 + 2, (x + 4) // 8 + 2, z + 2, 1] += 1
    k4, k6 = float32(4), float32(6)
    g = g[:, :, :-4] + k4 * (g[:, :, 1:-3] + g[:, :, 3:-1]) + k6 * g[:, :, 2:-2] + g[:, :, 4:]
    g = g[:, :-4] + k4 * (g[:, 1:-3] + g[:, 3:-1]) + k6 * g[:, 2:-2] + g[:, 4:]
    g = g[:-4] + k4 * (g[1:-3] + g[3:-1]) + k6 * g[2:-2] + g[4:]
    for y in range(h):
        for x in range(w):
            level = min(max(im[y, x], float32(0)), float32(1)) * float32(10)
            z, top, bottom = int(level), float32(0), float32(0)
            fy, fx, fz = (
                float32(y % 8) / float32(8),
                float32(x % 8) / float32(8),
                level - float32(z),
            )
            for a in range(2):
                for b in range(2):
                    for d in range(2):
                        k = (fy if a else float32(1) - fy) * (fx if b else float32(1) - fx)
                        k *= fz if d else float32(1) - fz
                        top += k * g[y // 8 + a, x // 8 + b, z + d, 0]
                        bottom += k * g[y // 8 + a, x // 8 + b, z + d, 1]
            out[y, x] = top / bottom
    return out


def bilateral_grid(image):
    return {"numba": lambda: _bilateral_grid(image)}


def pyramid(image):
    def with_opencv():
        out = [image]
        for _ in range(4):
            out.append(cv2.pyrDown(out[-1]))
        return tuple(out[1:])

    return {"opencv": with_opencv}


@compiled
def _iir_blur(im, out):
    a, b = float32(0.1), float32(0.9)
    out[0] = im[0]
    for y in range(1, HEIGHT):
        for x in range(WIDTH):
            out[y, x] = b * out[y - 1, x] + a * im[y, x]
    for y in range(HEIGHT - 2, -1, -1):
        row, below = out[y], out[y + 1]
        for x in range(WIDTH):
            row[x] = b * below[x] + a * row[x]
    for y in range(HEIGHT):
        s = out[y, 0]
        for x in range(1, WIDTH):
            out[y, x] = s = b * s + a * out[y, x]
        for x in range(WIDTH - 2, -1, -1):
            out[y, x] = s = b * s + a * out[y, x]
    return out


def iir_blur(image):
    out = np.empty_like(image)
    return {"numba": lambda: _iir_blur(image, out)}


def max_filter(image, size=15):
    box, out = np.ones((size, size), "uint8"), np.empty_like(image)
    return {"opencv": lambda: cv2.dilate(image, box, out)}


def max_filter31(image):
    return max_filter(image, 31)


def resize_bilinear(images):
    image, out = images[0], np.empty((768, 1366, 3), "uint8")
    return {"opencv": lambda: cv2.resize(image, (1366, 768), out)}
